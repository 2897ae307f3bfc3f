//! A tile's bytes. Each pixel's steps lie together, and a few pixels are compressed as one strip, so that reading one
//! pixel touches little more than its own values.
//!
//! A strip is a flag, then zstd of the byte planes of its cells. With the flag set, the cells are differences in time.

use std::ops::Range;

use parking_lot::Mutex;

use crate::grid::{self, Cells, Dims, Region, Walk};
use crate::values::{Array, DType};

const STRIP_BYTES: u64 = 16 << 10;

/// Compressors are kept, because setting one up costs as much as packing a strip.
static PACKERS: Mutex<Vec<zstd::bulk::Compressor<'static>>> = Mutex::new(Vec::new());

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

    /// Cuts this tile from a C-order array that covers `frame`, and compresses its strips.
    pub fn pack(&self, array: &Array, frame: &Region) -> Option<Vec<Vec<u8>>> {
        let size = self.dtype.size();
        let mut by_pixel = Array::zeroed(self.dtype, self.region.cells() as usize);
        // A block of steps at a time, so that the rows being read stay in the processor's cache.
        let all = self.region.range(self.axis);
        for start in all.clone().step_by(128) {
            let block = self.region.with(self.axis, start..all.end.min(start + 128));
            Cells::plain(array.bytes(), size).copy_to(
                &frame.walk_to(&block),
                by_pixel.bytes_mut(),
                &self.walk_to(&block),
                &block.shape,
            );
        }
        let mut planes = vec![0; self.cells_of(0).end as usize * size];
        let idle = PACKERS.lock().pop();
        let mut packer = idle.or_else(|| zstd::bulk::Compressor::new(1).ok())?;
        let mut strip = |number: u64, differences: bool| {
            let cells = self.cells_of(number);
            let cells = &by_pixel.bytes()[cells.start as usize * size..cells.end as usize * size];
            let planes = &mut planes[..cells.len()];
            by_width!(size, to_planes(cells, differences, planes));
            let mut out = vec![u8::from(differences)];
            // Each plane has statistics of its own, so each gets its own frame.
            for plane in planes.chunks(cells.len() / size) {
                out.extend(packer.compress(plane).ok()?);
            }
            Some(out)
        };
        let sample = self.strips() / 2;
        let differences = strip(sample, true)?.len() < strip(sample, false)?.len();
        let strips = (0..self.strips()).map(|number| strip(number, differences)).collect();
        PACKERS.lock().push(packer);
        strips
    }

    /// The cells of a strip, or `None` if the bytes are not such a strip.
    pub fn unpack(&self, strip: u64, bytes: &[u8]) -> Option<Array> {
        let (&differences, frames) = bytes.split_first()?;
        let mut cells = Array::zeroed(self.dtype, self.cells_of(strip).count());
        crate::codec::with_decoder(|decoder| {
            decoder.input(frames.len()).copy_from_slice(frames);
            let planes = decoder.cells(&[crate::codec::Codec::Zstd], 0, cells.len(), self.dtype.size()).ok()?;
            crate::codec::shuffle::undo(planes.bytes, planes.size, cells.bytes_mut());
            Some(())
        })?;
        if differences != 0 {
            by_width!(self.dtype.size(), sum_differences(cells.bytes_mut()));
        }
        Some(cells)
    }
}

macro_rules! by_width {
    ($size:expr, $function:ident($($argument:expr),*)) => {
        match $size {
            1 => one::$function($($argument),*),
            2 => two::$function($($argument),*),
            4 => four::$function($($argument),*),
            _ => eight::$function($($argument),*),
        }
    };
}
use by_width;

/// Differences are taken of the bits, so they are exact for floats too. Zigzag coding keeps small ones small.
macro_rules! width {
    ($name:ident, $bits:ty) => {
        mod $name {
            pub fn to_planes(cells: &[u8], differences: bool, planes: &mut [u8]) {
                let cells: &[$bits] = bytemuck::cast_slice(cells);
                let zigzag = |step: $bits| step << 1 ^ (step >> (<$bits>::BITS - 1)).wrapping_neg();
                for (k, plane) in planes.chunks_exact_mut(cells.len()).enumerate() {
                    let byte = |cell: $bits| (cell >> (8 * k)) as u8;
                    if differences {
                        plane[0] = byte(zigzag(cells[0]));
                        let pairs = cells[1..].iter().zip(cells);
                        plane[1..]
                            .iter_mut()
                            .zip(pairs)
                            .for_each(|(out, (now, before))| *out = byte(zigzag(now.wrapping_sub(*before))));
                    } else {
                        plane.iter_mut().zip(cells).for_each(|(out, cell)| *out = byte(*cell));
                    }
                }
            }

            pub fn sum_differences(cells: &mut [u8]) {
                let cells: &mut [$bits] = bytemuck::cast_slice_mut(cells);
                cells.iter_mut().for_each(|cell| *cell = *cell >> 1 ^ (*cell & 1).wrapping_neg());
                let mut sum: $bits = 0;
                for cell in cells {
                    sum = sum.wrapping_add(*cell);
                    *cell = sum;
                }
            }
        }
    };
}
width!(one, u8);
width!(two, u16);
width!(four, u32);
width!(eight, u64);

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
