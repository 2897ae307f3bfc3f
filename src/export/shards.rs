//! Zarr v3 shards: choosing their shape, and laying one out.

use std::iter::zip;
use std::str::FromStr;

use super::item::Item;
use crate::codec::crc32c;
use crate::error::{Error, Result};
use crate::grid::{self, Dims, Region};
use crate::model::Dataset;
use crate::zarr::{ChunkShape, default_chunks};

/// Chunks of this size are worth a file each.
const LARGE_CHUNK_BYTES: u64 = 4 << 20;
const SHARD_BYTES: u64 = 64 << 20;
/// A reader fetches 16 bytes of index for each chunk in a shard before it can read one.
const USUAL_CHUNKS: u64 = 1 << 12;
const MAX_CHUNKS: u64 = 1 << 20;

#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) enum Shards {
    Auto,
    None,
    /// Dimensions that it does not name are one chunk long.
    Shape(ChunkShape),
}

impl FromStr for Shards {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        match (text, text.parse()) {
            ("auto", _) => Ok(Self::Auto),
            ("none", _) => Ok(Self::None),
            (_, Ok(shape @ ChunkShape::Named(_))) => Ok(Self::Shape(shape)),
            _ => Err(Error::request("write auto, none, or a shape such as lat=32,lon=32")),
        }
    }
}

impl Shards {
    /// The shape of an array's shards, or `None` if its chunks stand alone.
    pub(super) fn of(&self, dataset: &Dataset, item: &Item, max_bytes: u64) -> Result<Option<Dims>> {
        let most = grid::chunk_counts(item.shape(), &item.chunks);
        let shape_of = |counts: &[u64]| -> Dims { zip(counts, &item.chunks).map(|(count, len)| count * len).collect() };
        let mut counts = Dims::from_elem(1, most.len());
        match self {
            _ if !item.meaning.dtype.is_numeric() || grid::volume(&most) <= 1 => {}
            Self::Shape(ChunkShape::Named(lens)) => {
                for (word, len) in lens {
                    let Some(dim) = item.dim_named(dataset, word) else { continue };
                    let (len, chunk) = (len.filter(|&len| len < item.shape()[dim]), item.chunks[dim]);
                    if len.is_some_and(|len| len % chunk != 0) {
                        let what = format!("the shards of {} along {word}", item.path);
                        return Err(Error::request(format!(
                            "{what} must be a multiple of its chunks, which are {chunk} long"
                        )));
                    }
                    counts[dim] = len.map_or(most[dim], |len| len / chunk);
                }
                if grid::volume(&counts) > MAX_CHUNKS {
                    return Err(Error::request(format!("a shard may hold {MAX_CHUNKS} chunks; give smaller --shards")));
                }
                item.check_fits("shards", &shape_of(&counts), max_bytes)?;
            }
            Self::Auto if item.bytes(&item.chunks) < LARGE_CHUNK_BYTES => {
                let stored = item.along_own_dims(&default_chunks(dataset, &item.variable, max_bytes));
                let fits = |counts: &Dims| {
                    item.bytes(&shape_of(counts)) <= SHARD_BYTES.min(max_bytes / 3 * 2)
                        && grid::volume(counts) <= USUAL_CHUNKS
                };
                // Sides that cut through a stored chunk are doubled first, and then the shortest.
                let urgency = |counts: &Dims, dim: usize| (shape_of(counts)[dim] < stored[dim], u64::MAX - counts[dim]);
                let doubled = |counts: &Dims, dim: usize| {
                    Region::whole(counts).with(dim, 0..most[dim].min(2 * counts[dim])).shape
                };
                while let Some(dim) = (0..most.len())
                    .filter(|&dim| counts[dim] < most[dim] && fits(&doubled(&counts, dim)))
                    .max_by_key(|&dim| urgency(&counts, dim))
                {
                    counts = doubled(&counts, dim);
                }
            }
            _ => {}
        }
        Ok((grid::volume(&counts) > 1).then(|| shape_of(&counts)))
    }
}

/// The pieces of a shard's file: its chunks in C order, then their index. `grid` is the shard, counted in chunks.
pub(super) fn laid_out(grid: &Region, mut chunks: Vec<(Dims, Vec<u8>)>) -> Vec<Vec<u8>> {
    const ABSENT: [u64; 2] = [u64::MAX; 2];
    chunks.sort_unstable_by(|a, b| a.0.cmp(&b.0));
    let (mut places, mut offset) = (vec![ABSENT; grid.cells() as usize], 0);
    for (index, bytes) in &chunks {
        places[grid.walk_to(&Region::cell(index)).first as usize] = [offset, bytes.len() as u64];
        offset += bytes.len() as u64;
    }
    let index: &[u8] = bytemuck::cast_slice(&places);
    chunks.into_iter().map(|chunk| chunk.1).chain([[index, &crc32c(index).to_le_bytes()].concat()]).collect()
}
