//! Variables, their parts, and how each part is stored.

use std::ops::Range;

use std::sync::{Arc, OnceLock};

use serde::{Deserialize, Serialize};

use super::{ChunkRef, MemoryTable, RefTable, Span, split_path};
use crate::codec::{Codec, MAX_CHUNK_BYTES, text};
use crate::digest::{self, Digest};
use crate::error::{Error, Result};
use crate::grid::{self, Dims, Region};
use crate::source::Source;
use crate::values::{Array, Attrs, DType, Meaning, Scalar};

/// Far above any real array, and low enough that sums and products of positions cannot overflow.
const MAX_BYTES: u64 = 1 << 60;
const MAX_DIMENSIONS: usize = 32;

/// How an array's cells lie in its chunks.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Layout {
    pub meaning: Meaning,
    pub big_endian: bool,
    pub chunks: Dims,
    pub codecs: Vec<Codec>,
    /// What a chunk that was never written reads as.
    pub blank: Scalar,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub fortran_order: bool,
    /// Text is in numcodecs' JSON form instead of `vlen-utf8`.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub json_text: bool,
}

impl Layout {
    /// Uncompressed, little-endian and in C order.
    pub fn plain(meaning: Meaning, chunks: &[u64]) -> Self {
        let blank = meaning.missing_cell().unwrap_or(meaning.dtype.default_fill());
        let chunks = chunks.iter().map(|&len| len.max(1)).collect();
        Self { meaning, big_endian: false, chunks, codecs: Vec::new(), blank, fortran_order: false, json_text: false }
    }

    pub fn cell_size(&self) -> usize {
        self.meaning.dtype.size()
    }

    pub fn chunk_bytes(&self) -> u64 {
        grid::volume(&self.chunks).saturating_mul(self.cell_size() as u64)
    }

    /// Whether any range of a chunk's bytes can be read by itself.
    pub fn is_raw(&self) -> bool {
        self.codecs.is_empty() && self.meaning.dtype != DType::Text
    }

    /// The distance between neighbouring cells in a decoded chunk.
    pub fn cell_strides(&self) -> Dims {
        if self.fortran_order {
            (0..self.chunks.len()).map(|dim| grid::volume(&self.chunks[..dim])).collect()
        } else {
            grid::strides(&self.chunks)
        }
    }

    /// Refuses what the arithmetic and the decoders are not built for. Every layout from a file passes through here.
    pub fn check(&self, shape: &[u64]) -> Result<()> {
        let padded =
            shape.iter().zip(&self.chunks).map(|(len, chunk)| len.saturating_add(*chunk).saturating_sub(1).max(1));
        let problem = if shape.len() != self.chunks.len() || self.chunks.contains(&0) || self.cell_size() == 0 {
            format!("its chunks {:?} do not fit its shape {shape:?}", self.chunks)
        } else if shape.len() > MAX_DIMENSIONS {
            format!("it has {} dimensions, over the limit of {MAX_DIMENSIONS}", shape.len())
        } else if padded.fold(self.cell_size() as u64, u64::saturating_mul) > MAX_BYTES {
            format!("its shape {} is over the limit of 1 EiB", grid::shown(shape))
        } else if self.chunk_bytes() > MAX_CHUNK_BYTES && !self.is_raw() || self.cell_size() > 1 << 20 {
            format!("its chunks of {} are over the limit of 1 GiB (1 MiB a cell)", grid::shown(&self.chunks))
        } else if self.codecs.contains(&Codec::Shuffle(0)) || self.codecs.len() > 32 {
            "its filters cannot be used".into()
        } else {
            return Ok(());
        };
        Err(Error::data(problem))
    }
}

/// A stored array that supplies a part.
#[derive(Clone)]
pub(crate) struct Stored {
    pub layout: Arc<Layout>,
    /// The part begins this many steps into the array.
    pub skip: u64,
    /// The array is one step long, and stands for every step of the part.
    pub repeated: bool,
    /// The file of references that name none. A Zarr store has none: each of its chunks is a file.
    pub source: Option<Arc<Source>>,
    /// `None` if no chunk was ever written.
    pub table: Option<Arc<dyn RefTable>>,
    pub first_row: u64,
    pub row_strides: Dims,
    /// Names the references and their decoding, for cache keys. 0 where the table is not of one file.
    pub digest: Digest,
}

impl Stored {
    /// A whole array whose table is in C order.
    pub fn whole(layout: Arc<Layout>, shape: &[u64], table: Option<Arc<dyn RefTable>>) -> Self {
        let row_strides = grid::strides(&grid::chunk_counts(shape, &layout.chunks));
        Self { layout, skip: 0, repeated: false, source: None, table, first_row: 0, row_strides, digest: 0 }
    }

    /// An array held in memory, as one chunk.
    pub fn inline(meaning: Meaning, shape: &[u64], cells: &Array) -> Self {
        let bytes = if meaning.dtype == DType::Text { text::encode(&cells.strings()) } else { cells.bytes().to_vec() };
        let table = MemoryTable::dense([ChunkRef::inline(bytes)]);
        Self::whole(Arc::new(Layout::plain(meaning, shape)), shape, Some(Arc::new(table)))
    }

    pub fn row(&self, chunk: &[u64]) -> u64 {
        self.first_row + grid::dot(chunk, &self.row_strides)
    }

    pub(super) fn with_source(&self, found: ChunkRef) -> ChunkRef {
        match found {
            ChunkRef::InFile(span @ Span { source: None, .. }) => {
                ChunkRef::InFile(Span { source: self.source.clone(), ..span })
            }
            other => other,
        }
    }

    /// A reference, if finding it takes no I/O.
    pub fn ref_now(&self, chunk: &[u64]) -> Option<ChunkRef> {
        let row = self.row(chunk);
        Some(self.with_source(self.table.as_ref()?.page_now(row)?.get(row)))
    }
}

#[derive(Clone)]
pub(crate) struct Part {
    pub steps: Range<u64>,
    /// `None` for a gap, which reads as missing.
    pub stored: Option<Stored>,
}

impl Part {
    /// Whether both are cut from one stored array.
    pub fn shares_array(&self, other: &Self) -> bool {
        let array = |part: &Self| {
            let stored = part.stored.as_ref()?;
            Some((Arc::as_ptr(stored.table.as_ref()?).addr(), stored.first_row, Arc::as_ptr(&stored.layout)))
        };
        array(self).is_some_and(|own| Some(own) == array(other))
    }

    /// The positions along the axis of the stored chunks that hold some steps.
    pub fn chunks_over(&self, axis: usize, steps: &Range<u64>) -> Range<u64> {
        let steps = grid::overlap(&self.steps, steps);
        let Some(stored) = self.stored.as_ref().filter(|_| !steps.is_empty()) else { return 0..0 };
        let Some(&len) = stored.layout.chunks.get(axis).filter(|_| !stored.repeated) else { return 0..1 };
        (steps.start - self.steps.start + stored.skip) / len..(steps.end - self.steps.start + stored.skip).div_ceil(len)
    }
}

/// A stretch of steps with what its values depend on. Tiles are keyed by these.
#[derive(Clone)]
pub(crate) struct Slab {
    pub steps: Range<u64>,
    pub digest: Digest,
    pub sources: Vec<Arc<Source>>,
}

/// Finds the slabs of a variable whose one part spans many files.
pub(crate) trait SlabSource: Send + Sync {
    fn slabs(&self, variable: &Variable) -> Result<Arc<[Slab]>>;
}

pub(crate) struct Variable {
    /// Unique in this process, for memory cache keys.
    pub id: u64,
    pub path: String,
    pub dims: Vec<String>,
    pub shape: Dims,
    /// Without the packing attributes, which `meaning` stands for.
    pub attrs: Attrs,
    /// How the variable as a whole is described. Parts that differ from it are unpacked.
    pub meaning: Meaning,
    /// The dimension that parts run along. A scalar has one part of one step.
    pub axis: usize,
    /// In order, and covering the axis.
    pub parts: Vec<Part>,
    /// Every part is stored, with the variable's own meaning.
    pub uniform: bool,
    /// What decoding all of it costs.
    pub decoded_bytes: u64,
    pub slab_source: Option<Arc<dyn SlabSource>>,
    /// Set once the index is shown to be wrong about this variable.
    pub fault: OnceLock<Error>,
}

impl Variable {
    pub fn new(
        path: String,
        dims: Vec<String>,
        shape: Dims,
        attrs: Attrs,
        meaning: Meaning,
        axis: usize,
        parts: Vec<Part>,
    ) -> Self {
        let id = crate::memory::unique_id();
        let uniform =
            parts.iter().all(|part| part.stored.as_ref().is_some_and(|stored| stored.layout.meaning == meaning));
        let part_bytes = |part: &Part| {
            let stored = part.stored.as_ref()?;
            let mut counts = grid::chunk_counts(&shape, &stored.layout.chunks);
            counts
                .get_mut(axis)
                .into_iter()
                .for_each(|count| *count = part.chunks_over(axis, &part.steps).count() as u64);
            Some(grid::volume(&counts).saturating_mul(stored.layout.chunk_bytes()))
        };
        let decoded_bytes = parts.iter().filter_map(part_bytes).fold(0, u64::saturating_add);
        Self {
            id,
            path,
            dims,
            shape,
            attrs,
            meaning,
            axis,
            parts,
            uniform,
            decoded_bytes,
            slab_source: None,
            fault: OnceLock::new(),
        }
    }

    /// A variable of one part.
    pub fn single(path: String, dims: Vec<String>, shape: Dims, attrs: Attrs, axis: usize, stored: Stored) -> Self {
        let (meaning, steps) = (stored.layout.meaning.clone(), 0..shape.get(axis).copied().unwrap_or(1));
        Self::new(path, dims, shape, attrs, meaning, axis, vec![Part { steps, stored: Some(stored) }])
    }

    pub fn name(&self) -> &str {
        split_path(&self.path).1
    }

    pub fn group(&self) -> &str {
        split_path(&self.path).0
    }

    pub fn whole(&self) -> Region {
        Region::whole(&self.shape)
    }

    /// Whether it is a 1-D variable named after its dimension.
    pub fn is_coordinate(&self) -> bool {
        self.dims == [self.name()]
    }

    /// The range of a box along the axis.
    pub fn steps_of(&self, region: &Region) -> Range<u64> {
        if region.shape.is_empty() { 0..1 } else { region.range(self.axis) }
    }

    /// The box narrowed to some steps.
    pub fn within(&self, region: &Region, steps: &Range<u64>) -> Region {
        if region.shape.is_empty() {
            region.clone()
        } else {
            region.with(self.axis, grid::overlap(&region.range(self.axis), steps))
        }
    }

    pub fn parts_in(&self, steps: &Range<u64>) -> &[Part] {
        let first = self.parts.partition_point(|part| part.steps.end <= steps.start);
        &self.parts[first..self.parts.partition_point(|part| part.steps.start < steps.end).max(first)]
    }

    /// The stored arrays, each with its number of steps.
    pub fn stored(&self) -> impl Iterator<Item = (&Stored, u64)> {
        self.parts.iter().filter_map(|part| Some((part.stored.as_ref()?, part.steps.end - part.steps.start)))
    }

    pub fn slabs(&self) -> Result<Arc<[Slab]>> {
        if let Some(finder) = &self.slab_source {
            return finder.slabs(self);
        }
        let slab = |part: &Part| Slab {
            steps: part.steps.clone(),
            digest: part.stored.as_ref().map_or(0, |stored| digest::join([stored.digest, stored.skip.into()])),
            sources: part.stored.iter().filter_map(|stored| stored.source.clone()).collect(),
        };
        Ok(self.parts.iter().map(slab).collect())
    }
}
