//! Chunk shapes: the one a variable is served in by default, and those that users ask for.

use std::fmt::{self, Display};
use std::str::FromStr;

use crate::error::{Error, Result};
use crate::grid::{self, Dims};
use crate::model::{Dataset, Part, Variable};

/// Mixed chunks are served in at least about this size.
const MIXED_BYTES: u64 = 1 << 20;
/// Uncompressed data is served in at most this size.
const RAW_BYTES: u64 = 16 << 20;
const TIMESERIES_BYTES: u64 = 1 << 20;

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub(crate) enum ChunkShape {
    /// Lengths by dimension; `None` is the whole dimension. With none named, it is the default.
    Named(Vec<(String, Option<u64>)>),
    Timeseries,
}

impl Default for ChunkShape {
    fn default() -> Self {
        Self::Named(Vec::new())
    }
}

impl FromStr for ChunkShape {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        if text.trim().eq_ignore_ascii_case("timeseries") {
            return Ok(Self::Timeseries);
        }
        let entry = |entry: &str| {
            let (dim, len) = entry.rsplit_once('=')?;
            let len = if len.trim() == "-1" { None } else { Some(len.trim().parse().ok().filter(|&len| len > 0)?) };
            Some((dim.trim().to_owned(), len))
        };
        let invalid = || {
            Error::request(format!(
                "{text:?} is not a chunk shape; write time=-1,lat=4,lon=4 (lengths from 1, or -1 for all), or timeseries"
            ))
        };
        text.split(',').map(entry).collect::<Option<_>>().map(Self::Named).ok_or_else(invalid)
    }
}

impl Display for ChunkShape {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let Self::Named(lens) = self else { return out.write_str("timeseries") };
        let entries: Vec<String> =
            lens.iter().map(|(dim, len)| format!("{dim}={}", len.map_or(-1, i128::from))).collect();
        out.write_str(&entries.join(","))
    }
}

impl ChunkShape {
    /// Some variable's chunks by name.
    pub fn describing(variable: &Variable, chunks: &[u64]) -> Self {
        let named = variable.dims.iter().zip(chunks).zip(&variable.shape);
        Self::Named(named.map(|((dim, &chunk), &len)| (dim.clone(), (chunk < len).then_some(chunk))).collect())
    }

    /// Fails if it names a dimension that no variable has.
    pub fn check(&self, dataset: &Dataset) -> Result<()> {
        let Self::Named(lens) = self else { return Ok(()) };
        lens.iter().try_for_each(|(dim, _)| dataset.check_dim_named(dim))
    }

    /// A variable's chunks in this shape. Only those that nobody asked for are cut down to `max_bytes`.
    pub fn chunks_of(&self, dataset: &Dataset, variable: &Variable, max_bytes: u64) -> Result<Dims> {
        let mut chunks = default_chunks(dataset, variable, max_bytes);
        match (self, dataset.time_dim(variable)) {
            _ if dataset.is_axis(variable) => {}
            (Self::Timeseries, Some(time)) => chunks = timeseries_chunks(variable, time, max_bytes),
            (Self::Timeseries, None) => {}
            (Self::Named(lens), _) => {
                let mut set = vec![false; chunks.len()];
                for (dim, len) in lens.iter().filter_map(|(word, len)| Some((dataset.dim_named(variable, word)?, len)))
                {
                    let len = len.unwrap_or(u64::MAX).min(variable.shape[dim]).max(1);
                    if std::mem::replace(&mut set[dim], true) && chunks[dim] != len {
                        return Err(Error::request(format!(
                            "the chunk shape gives the dimension {} twice; give it once",
                            variable.dims[dim]
                        )));
                    }
                    chunks[dim] = len;
                }
            }
        }
        Ok(chunks)
    }
}

fn cells_in(bytes: u64, variable: &Variable) -> u64 {
    (bytes / variable.meaning.dtype.size() as u64).max(1)
}

/// The stored shape. Where parts differ, the shape that passes most data through, grown if it is small.
pub(crate) fn default_chunks(dataset: &Dataset, variable: &Variable, max_bytes: u64) -> Dims {
    // For each stored shape: the steps that could pass through in it, and all its steps.
    let mut shapes: Vec<(&Dims, [u64; 2])> = Vec::new();
    for (part, stored) in variable.parts.iter().filter_map(|part| Some((part, part.stored.as_ref()?))) {
        let (chunks, steps) = (&stored.layout.chunks, part.steps.end - part.steps.start);
        let len = chunks.get(variable.axis).copied().unwrap_or(1);
        let passes =
            stored.layout.meaning == variable.meaning && part.steps.start % len == stored.skip % len && len <= steps;
        let at = shapes.iter().position(|known| known.0 == chunks).unwrap_or(shapes.len());
        shapes.resize(shapes.len().max(at + 1), (chunks, [0, 0]));
        shapes[at].1 = [shapes[at].1[0] + if passes { steps } else { 0 }, shapes[at].1[1] + steps];
    }
    let best = shapes.iter().rev().max_by_key(|shape| shape.1).filter(|_| !dataset.is_axis(variable));
    let Some(mut chunks) = best.map(|best| best.0.clone()) else {
        return grid::shrink_leading(&variable.shape, cells_in(max_bytes.max(64 << 20), variable));
    };
    if variable.parts.len() > 1 {
        // A choice of hours cuts a file into many short parts.
        let files = variable.parts.chunk_by(Part::shares_array);
        let steps = |parts: &[Part]| parts[parts.len() - 1].steps.end - parts[0].steps.start;
        let longest = files.filter(|parts| parts[0].stored.is_some()).map(steps).max().unwrap_or(1).max(1);
        chunks[variable.axis] = chunks[variable.axis].min(longest);
    }
    let raw = variable.stored().all(|(stored, _)| stored.layout.is_raw());
    // NetCDF-3 stores each record by itself, which can be thousands of chunks of a few bytes.
    let crumbs = raw
        && grid::volume(&chunks) < cells_in(1024, variable)
        && grid::volume(&grid::chunk_counts(&variable.shape, &chunks)) > 1000;
    if (shapes.len() > 1 || crumbs) && grid::volume(&chunks) < cells_in(MIXED_BYTES, variable) {
        chunks = grid::grow_trailing(&chunks, &variable.shape, cells_in(MIXED_BYTES, variable));
    }

    let most = cells_in(if raw { RAW_BYTES.min(max_bytes) } else { max_bytes }, variable);
    if grid::volume(&chunks) > most {
        chunks = grid::shrink_leading(
            &chunks.iter().zip(&variable.shape).map(|(chunk, len)| *chunk.min(len)).collect::<Dims>(),
            most,
        );
    }
    chunks
}

/// All of time, and a small square of the last two other dimensions.
pub(crate) fn timeseries_chunks(variable: &Variable, time: usize, max_bytes: u64) -> Dims {
    let mut chunks: Dims = variable.shape.iter().map(|_| 1).collect();
    chunks[time] = variable.shape[time].clamp(1, cells_in(max_bytes, variable));
    let plane: Vec<usize> = (0..chunks.len()).rev().filter(|&dim| dim != time).take(2).collect();
    let pixels = cells_in(TIMESERIES_BYTES, variable) / chunks[time];
    let side = if plane.len() == 2 { pixels.isqrt() } else { pixels };
    for dim in plane {
        chunks[dim] = (1 << side.clamp(1, 16).ilog2()).min(variable.shape[dim].max(1));
    }
    chunks
}
