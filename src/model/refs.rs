//! References: where each chunk's bytes are. Tables hand them out a page at a time, so that they can load lazily.

use std::collections::BTreeMap;
use std::sync::Arc;

use bytes::Bytes;

use super::Stored;
use crate::error::Result;
use crate::source::Source;

#[derive(Debug, Clone, Default)]
pub(crate) enum ChunkRef {
    #[default]
    Missing,
    Inline(Arc<Bytes>),
    InFile(Span),
}

#[derive(Debug, Clone)]
pub(crate) struct Span {
    /// `None` for the file of the part that the row belongs to.
    pub source: Option<Arc<Source>>,
    pub offset: u64,
    /// May be [`crate::source::WHOLE_FILE`].
    pub len: u64,
    /// HDF5's filter mask.
    pub skipped: u32,
}

impl ChunkRef {
    pub fn inline(bytes: impl Into<Bytes>) -> Self {
        Self::Inline(Arc::new(bytes.into()))
    }

    /// Bytes in the part's own file.
    pub fn at(offset: u64, len: u64, skipped: u32) -> Self {
        Self::InFile(Span { source: None, offset, len, skipped })
    }

    /// Of where the bytes are within their file, whatever that file is called.
    pub fn digest(&self) -> crate::digest::Digest {
        match self {
            Self::Missing => 0,
            Self::Inline(bytes) => crate::digest::of_bytes(bytes),
            Self::InFile(span) => {
                (u128::from(span.offset) << 64 | u128::from(span.len)) ^ u128::from(span.skipped) << 40
            }
        }
    }

    /// Bytes in its file, as far as they are known.
    pub fn stored_bytes(&self) -> u64 {
        match self {
            Self::Missing => 0,
            Self::Inline(bytes) => bytes.len() as u64,
            Self::InFile(span) if span.len != crate::source::WHOLE_FILE => span.len,
            Self::InFile(span) => span.source.as_ref().and_then(|source| source.size()).unwrap_or(0),
        }
    }

    /// Bytes of memory that it holds.
    pub fn weight(&self) -> usize {
        size_of::<Self>() + if let Self::Inline(bytes) = self { bytes.len() + 64 } else { 0 }
    }
}

/// For each array of a file, its references in C order; `None` if nothing was ever written.
pub(crate) type Tables = Vec<Option<Arc<[ChunkRef]>>>;

/// A run of rows. Those past the end of `refs` are missing chunks.
#[derive(Clone)]
pub(crate) struct Page {
    pub rows: std::ops::Range<u64>,
    pub refs: Arc<[ChunkRef]>,
}

impl Page {
    pub fn get(&self, row: u64) -> ChunkRef {
        self.refs.get((row - self.rows.start) as usize).cloned().unwrap_or_default()
    }
}

pub(crate) trait RefTable: Send + Sync {
    /// The page that holds a row.
    fn page(&self, row: u64) -> Result<Page>;

    /// The same, if that takes no I/O.
    fn page_now(&self, row: u64) -> Option<Page>;

    /// The file's name, for a table in an index of ours.
    fn name(&self) -> Option<&str> {
        None
    }
}

/// A table held whole, as runs of rows, so that a sparse one is small.
#[derive(Default)]
pub(crate) struct MemoryTable(BTreeMap<u64, Arc<[ChunkRef]>>);

impl MemoryTable {
    pub fn dense(refs: impl Into<Arc<[ChunkRef]>>) -> Self {
        Self(BTreeMap::from([(0, refs.into())]))
    }

    pub fn sparse(mut rows: Vec<(u64, ChunkRef)>) -> Self {
        rows.sort_by_key(|row| row.0);
        rows.dedup_by_key(|row| row.0);
        let runs = rows.chunk_by(|a, b| a.0 + 1 == b.0);
        Self(runs.map(|run| (run[0].0, run.iter().map(|row| row.1.clone()).collect())).collect())
    }
}

impl RefTable for MemoryTable {
    fn page(&self, row: u64) -> Result<Page> {
        let end = self.0.range(row + 1..).next().map_or(u64::MAX, |next| *next.0);
        let (start, refs) = self.0.range(..=row).next_back().map_or((0, Arc::default()), |run| (*run.0, run.1.clone()));
        Ok(Page { rows: start..end, refs })
    }

    fn page_now(&self, row: u64) -> Option<Page> {
        self.page(row).ok()
    }
}

/// Looks up references, keeping the last page because the next row is usually on it.
#[derive(Default)]
pub(crate) struct RefCursor(Option<(Arc<dyn RefTable>, Page)>);

impl RefCursor {
    /// A reference of a part, with its source filled in.
    pub fn get(&mut self, stored: &Stored, chunk: &[u64]) -> Result<ChunkRef> {
        let Some(table) = &stored.table else { return Ok(ChunkRef::Missing) };
        let row = stored.row(chunk);
        let found = match &self.0 {
            Some((held, page)) if Arc::ptr_eq(held, table) && page.rows.contains(&row) => page.get(row),
            _ => self.0.insert((table.clone(), table.page(row)?)).1.get(row),
        };
        Ok(stored.with_source(found))
    }
}
