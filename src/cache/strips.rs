//! A tile's bytes. Each pixel's steps lie together, and a few pixels are compressed as one strip, so that reading one
//! pixel touches little more than its own values.

use std::iter::zip;
use std::ops::Range;

use crate::codec::with_strip_codec;
use crate::grid::{self, Cells, Dims, Region, Walk};
use crate::pool::Spares;
use crate::values::{Array, DType};

const STRIP_BYTES: u64 = 16 << 10;

type Strips = Vec<Vec<u8>>;

/// Where a tile lies and how its cells are ordered.
#[derive(Debug, Clone)]
pub(crate) struct TileShape {
    pub region: Region,
    pub axis: usize,
    pub dtype: DType,
}

impl TileShape {
    pub fn steps(&self) -> u64 {
        self.region.shape[self.axis]
    }

    pub fn bytes(&self) -> u64 {
        self.region.cells() * self.dtype.size() as u64
    }

    fn pixels_per_strip(&self) -> u64 {
        (STRIP_BYTES / (self.steps() * self.dtype.size() as u64)).max(1)
    }

    pub fn strips(&self) -> u64 {
        (self.region.cells() / self.steps()).div_ceil(self.pixels_per_strip())
    }

    /// The positions of a strip's cells in the tile.
    pub fn cells_of(&self, strip: u64) -> Range<u64> {
        let len = self.pixels_per_strip() * self.steps();
        strip * len..((strip + 1) * len).min(self.region.cells())
    }

    pub fn strip_at(&self, position: u64) -> u64 {
        position / (self.pixels_per_strip() * self.steps())
    }

    /// Where the cells of a box lie in the tile.
    pub fn walk_to(&self, inner: &Region) -> Walk {
        let pixels = grid::strides(&self.region.with(self.axis, 0..1).shape);
        let mut strides: Dims = pixels.iter().map(|stride| stride * self.steps()).collect();
        strides[self.axis] = 1;
        self.region.walk_with(inner, strides)
    }

    /// How many tiles like this lie side by side in one line of the processor's cache, up to four.
    pub fn per_cache_line(&self) -> usize {
        let row = self.region.shape[self.region.shape.len() - 1] as usize * self.dtype.size();
        (64 / row).clamp(1, 4)
    }

    /// Cuts this tile from a C-order array that covers `frame`, and compresses its strips.
    pub fn pack(&self, array: &Array, frame: &Region) -> Option<Strips> {
        Self::pack_together(&[self], array, frame)?.pop()
    }

    /// Packs tiles of the same steps. Neighbours share cache lines, which are then fetched once for all of them.
    pub fn pack_together(tiles: &[&Self], array: &Array, frame: &Region) -> Option<Vec<Strips>> {
        static BUFFERS: Spares<Vec<u64>> = Spares::new();
        let (first, size) = (tiles.first()?, tiles.first()?.dtype.size());
        let room = tiles.iter().map(|tile| tile.bytes().div_ceil(8)).max()? as usize;
        BUFFERS.with(Vec::new, |words| {
            words.resize(words.len().max(room * tiles.len()), 0);
            let mut by_pixel: Vec<(&Self, &mut [u8])> = zip(tiles, words.chunks_mut(room))
                .map(|(&tile, words)| (tile, &mut bytemuck::cast_slice_mut(words)[..tile.bytes() as usize]))
                .collect();
            // A block of steps at a time, so that the rows being read stay in the processor's cache.
            for steps in first.region.divide(&first.region.with(first.axis, 0..64).shape) {
                for (tile, cells) in &mut by_pixel {
                    let block = tile.region.with(tile.axis, steps.range(tile.axis));
                    let (from, to) = (frame.walk_to(&block), tile.walk_to(&block));
                    Cells::plain(array.bytes(), size).copy_to(&from, cells, &to, &block.shape);
                }
            }
            by_pixel.iter().map(|(tile, cells)| tile.compress(cells)).collect()
        })
    }

    fn compress(&self, by_pixel: &[u8]) -> Option<Strips> {
        let size = self.dtype.size();
        let strips: Vec<&[u8]> = by_pixel.chunks(self.cells_of(0).count() * size).collect();
        with_strip_codec(|codec| {
            let order = codec.best_order(strips[strips.len() / 2], size);
            strips.iter().map(|cells| codec.pack(cells, size, order)).collect()
        })
    }

    /// The cells of a strip, or `None` if the bytes are not such a strip.
    pub fn unpack(&self, strip: u64, bytes: &[u8]) -> Option<Array> {
        with_strip_codec(|codec| codec.unpack(bytes, self.dtype, self.cells_of(strip).count()))
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::seeded())]
        #[test]
        fn a_packed_tile_holds_every_cell(
            shape in (1..900u64, 1..5u64, 1..5u64),
            axis in 0..3usize,
            dtype in prop::sample::select(vec![DType::U8, DType::I16, DType::F32, DType::F64]),
            rough: bool,
        ) {
            let mut shape = [shape.0, shape.1, shape.2];
            shape.swap(0, axis);
            let tile = TileShape { region: Region::whole(&shape), axis, dtype };
            let mut array = Array::zeroed(dtype, tile.region.cells() as usize);
            array.bytes_mut().iter_mut().enumerate().for_each(|(i, byte)| *byte = if rough { i * i % 251 } else { i / 99 } as u8);
            let packed = tile.pack(&array, &tile.region).unwrap();
            let strips: Vec<Array> = (0..).zip(&packed).map(|(strip, bytes)| tile.unpack(strip, bytes).unwrap()).collect();
            for (at, cell) in tile.region.split(&[1, 1, 1]).enumerate().step_by(7) {
                let position = tile.walk_to(&cell).first;
                let strip = tile.strip_at(position);
                prop_assert_eq!(strips[strip as usize].scalar((position - tile.cells_of(strip).start) as usize), array.scalar(at));
            }
        }
    }
}
