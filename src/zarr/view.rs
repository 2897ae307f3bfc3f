//! A dataset in one chunk shape. A chunk that is exactly one stored chunk goes out as it is; any other is made anew.

use std::sync::Arc;

use bytes::Bytes;
use bytesize::ByteSize;

use super::{ArrayNode, ChunkShape, Compression, Encoding, Hierarchy, default_chunks};
use crate::cache::{ShelfKey, Tier};
use crate::codec::blosc;
use crate::error::{Error, Result};
use crate::grid::{self, Region};
use crate::model::{ChunkRef, Dataset, RefCursor, Span, Stored, Variable};
use crate::pool::{self, Held};
use crate::read::{Reader, Route, Ticket, whole_chunk};
use crate::source::WHOLE_FILE;
use crate::values::DType;

/// Larger reads would hold up the other connections of an async thread.
const MAX_IMMEDIATE_BYTES: u64 = 1 << 20;

pub(crate) struct View {
    id: u64,
    pub hierarchy: Hierarchy,
    /// In the order of the hierarchy's arrays, each with the caches that suit its chunks.
    variables: Vec<(Arc<Variable>, Route)>,
}

impl View {
    pub fn new(dataset: &Dataset, shape: &ChunkShape, max_bytes: u64) -> Result<Self> {
        shape.check(dataset)?;
        let (mut arrays, mut variables) = (Vec::new(), Vec::new());
        for variable in &dataset.variables {
            let (chunks, default) =
                (shape.chunks_of(dataset, variable, max_bytes)?, default_chunks(dataset, variable, max_bytes));
            let encoding = encoding_for(variable, &chunks);
            let array = ArrayNode::of(variable, chunks, encoding);
            if array.chunks != default && array.chunk_bytes() > max_bytes {
                return Err(too_large(variable, &array, max_bytes));
            }
            variables
                .push((variable.clone(), if array.chunks == default { Route::Chunks } else { Route::TilesAndChunks }));
            arrays.push(array);
        }
        Ok(Self {
            id: crate::memory::unique_id(),
            hierarchy: Hierarchy::new(dataset.groups.clone(), arrays),
            variables,
        })
    }

    /// The stored chunk that a served one equals, if its type and packing are those served.
    fn counterpart(&self, array: usize, chunk: &[u64]) -> Option<(&Stored, grid::Dims)> {
        let (node, variable) = (&self.hierarchy.arrays[array], &self.variables[array].0);
        let (stored, chunk) = whole_chunk(variable, &Region::chunk(chunk, &node.chunks))?;
        let layout = &stored.layout;
        let alike =
            (variable.uniform || layout.meaning == node.meaning) && layout.big_endian == node.encoding.big_endian;
        (alike && !layout.fortran_order && layout.meaning.dtype != DType::Text && variable.fault.get().is_none())
            .then_some((stored, chunk))
    }

    /// What goes before the stored bytes, if they can be sent at all.
    fn prefix(&self, array: usize, stored: &Stored, span: &Span, len: u64) -> Option<Vec<u8>> {
        let layout = &stored.layout;
        match self.hierarchy.arrays[array].encoding.compression {
            Compression::None => (layout.is_raw() && len == layout.chunk_bytes()).then(Vec::new),
            _ if len == 0 || len > 2 * layout.chunk_bytes() + (1 << 20) => None,
            _ => blosc::wrapping(&layout.codecs, span.skipped, layout.cell_size(), layout.chunk_bytes(), len),
        }
    }

    fn shelf_key(&self, dataset: &Dataset, array: usize, chunk: &[u64]) -> ShelfKey {
        let position = grid::dot(chunk, &grid::strides(&self.hierarchy.arrays[array].counts()));
        [self.id, array as u64, position, dataset.sources.drift()]
    }

    /// A chunk, if it can be had without waiting for anything. This is the path that competes with a static file server.
    pub fn chunk_now(&self, reader: &Reader, dataset: &Dataset, array: usize, chunk: &[u64]) -> Option<(Bytes, Tier)> {
        let key = self.shelf_key(dataset, array, chunk);
        if let Some(bytes) = reader.caches.shelf.get(&key) {
            return Some((bytes, Tier::ChunkInMemory));
        }
        let (stored, chunk) = self.counterpart(array, chunk)?;
        let ChunkRef::InFile(span @ Span { len: ..=MAX_IMMEDIATE_BYTES, .. }) = stored.ref_now(&chunk)? else {
            return None;
        };
        let mut bytes = self.prefix(array, stored, &span, span.len)?;
        span.source.as_ref()?.read_now(&self.variables[array].0.path, span.offset, span.len as usize, &mut bytes)?;
        let bytes = Bytes::from(bytes);
        Some((shelve(reader, dataset, key, &span, &bytes).unwrap_or(bytes), Tier::Source))
    }

    /// A chunk that was never written is sent filled, since old clients would read garbage for an absent one.
    pub fn chunk(
        &self,
        reader: &Reader,
        dataset: &Dataset,
        array: usize,
        chunk: &[u64],
        ticket: &Ticket,
    ) -> Result<Bytes> {
        let (node, (variable, route)) = (&self.hierarchy.arrays[array], &self.variables[array]);
        if let Some((stored, own)) = self.counterpart(array, chunk)
            && let ChunkRef::InFile(span) = RefCursor::default().get(stored, &own)?
            && let Some(len) = span.source.as_ref().map_or(Some(span.len), |source| {
                if span.len == WHOLE_FILE { source.identity().ok().map(|file| file.size) } else { Some(span.len) }
            })
            && let Some(prefix) = self.prefix(array, stored, &span, len)
        {
            // A transfer is copied behind the prefix, where a local file is read straight there.
            let copies = if span.source.as_ref().is_some_and(|source| source.is_remote()) { 2 } else { 1 };
            let (memory, key) = (reader.reserve(copies * len), self.shelf_key(dataset, array, chunk));
            let bytes = reader.stored_bytes(variable, &span, &prefix, ticket)?;
            if (bytes.len() - prefix.len()) as u64 == len {
                return Ok(
                    shelve(reader, dataset, key, &span, &bytes).unwrap_or_else(|| Held::bytes(bytes, memory, len))
                );
            }
        }
        let region = Region::chunk(chunk, &node.chunks);
        reader.check_cost(dataset, &[(variable, std::slice::from_ref(&region))], *route, ticket)?;
        let memory = reader.reserve(2 * node.chunk_bytes());
        let cells = reader.read(dataset, variable, &region, *route, ticket)?;
        let bytes = pool::compute(|| node.encoding.encode(cells))?;
        Ok(Held::bytes(bytes, memory, node.chunk_bytes()))
    }
}

/// Keeps bytes that were read since `key` was made, unless a file changed meanwhile. Only a local file is cheap to check.
fn shelve(reader: &Reader, dataset: &Dataset, key: ShelfKey, span: &Span, bytes: &Bytes) -> Option<Bytes> {
    let [.., drift] = key;
    let source = span.source.as_ref().filter(|source| !source.is_remote() && drift == dataset.sources.drift())?;
    reader.caches.shelf.put(key, bytes, source)
}

/// Follows the parts that can pass through, so that their bytes need no change.
fn encoding_for(variable: &Variable, chunks: &[u64]) -> Encoding {
    let layouts = || {
        variable
            .stored()
            .map(|(stored, steps)| (&stored.layout, steps))
            .filter(|(layout, _)| layout.chunks[..] == *chunks && layout.meaning == variable.meaning)
    };
    let steps =
        |big: bool| layouts().filter(|(layout, _)| layout.big_endian == big).map(|(_, steps)| steps).sum::<u64>();
    let raw = layouts().next().is_some() && layouts().all(|(layout, _)| layout.is_raw());
    Encoding {
        compression: if raw { Compression::None } else { Encoding::FAST.compression },
        big_endian: steps(true) > steps(false),
    }
}

/// Suggests the shape that is left after halving the longest sides, time last.
fn too_large(variable: &Variable, array: &ArrayNode, max_bytes: u64) -> Error {
    let mut fitting = array.clone();
    while fitting.chunk_bytes() > max_bytes {
        let chunks = &mut fitting.chunks;
        let Some(dim) =
            (0..chunks.len()).filter(|&dim| chunks[dim] > 1).max_by_key(|&dim| (dim != variable.axis, chunks[dim]))
        else {
            break;
        };
        chunks[dim] = chunks[dim].next_power_of_two() / 2;
    }
    let (size, limit) = (ByteSize(array.chunk_bytes()), ByteSize(max_bytes));
    let what = format!(
        "chunks of {} would be {} or {size}, over the limit of {limit}",
        variable.path,
        grid::shown(&array.chunks)
    );
    Error::request(format!("{what}; try rechunk/{}", ChunkShape::describing(variable, &fitting.chunks)))
}
