//! What is kept between requests: decoded and stored chunks, tiles, and bytes fetched from remote stores.
//!
//! Keys derive from the identity of the sources, so nothing is ever invalidated: a changed file is simply never asked for.

mod disk;
mod flights;
mod shelf;
mod spans;
mod strips;
mod tiles;
mod writer;

use std::sync::Arc;

use bytes::Bytes;

pub(crate) use disk::{Area, DiskCache};
pub(crate) use flights::Flights;
pub(crate) use shelf::{Shelf, ShelfKey};
pub(crate) use spans::{Span, SpanFolders, SpanKey, Spans};
pub(crate) use strips::TileShape;
pub(crate) use tiles::{Tier, Tile, TileStore};
pub(crate) use writer::Writer;

use crate::digest::Digest;
use crate::memory::{MemoryCache, Shares};

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) enum ChunkKey {
    /// A variable's id, the chunk's part and row, and the stamp of its source.
    Decoded(u64, u64, u64, Digest),
    /// A board of the [`Shelf`].
    Board(u64),
    /// A chunk of a statistic: the variable's id, the dataset's version, and a digest of the statistic and the chunk.
    Reduced(u64, u64, Digest),
}

/// A chunk as its decoder left it, or as a statistic sends it.
#[derive(Clone, Default)]
pub(crate) struct DecodedChunk {
    pub bytes: Bytes,
    pub shuffled: bool,
    /// In place of a chunk, the room that a board takes.
    lease: Option<Arc<shelf::Lease>>,
}

impl DecodedChunk {
    pub fn new(bytes: Bytes, shuffled: bool) -> Self {
        Self { bytes, shuffled, lease: None }
    }

    fn memory_bytes(&self) -> usize {
        self.lease.as_ref().map_or(self.bytes.len(), |lease| lease.bytes)
    }
}

pub(crate) struct Caches {
    pub chunks: MemoryCache<ChunkKey, DecodedChunk>,
    pub shelf: Shelf,
    pub tiles: Arc<TileStore>,
    pub span_folders: SpanFolders,
    pub disk: Arc<DiskCache>,
    pub writer: Writer,
    pub flights: Flights,
    unwritten_fetches: Arc<parking_lot::Mutex<std::collections::HashMap<Digest, Bytes>>>,
}

impl Caches {
    pub fn new(shares: Shares, disk: DiskCache) -> Self {
        let (disk, chunks) = (Arc::new(disk), MemoryCache::new(shares.chunks, DecodedChunk::memory_bytes));
        Self {
            shelf: Shelf::new(chunks.clone()),
            chunks,
            tiles: Arc::new(TileStore::new(shares.tiles, disk.clone())),
            span_folders: SpanFolders::new(disk.clone()),
            disk,
            writer: Writer::new(shares.unwritten),
            flights: Flights::default(),
            unwritten_fetches: Arc::default(),
        }
    }

    /// Bytes that were fetched from a remote store before.
    pub fn fetched(&self, key: Digest) -> Option<Bytes> {
        let unwritten = self.unwritten_fetches.lock().get(&key).cloned();
        unwritten.or_else(|| disk::unsealed(self.disk.read(Area::Fetched, &fetched_name(key))?, key))
    }

    pub fn keep_fetched(&self, key: Digest, bytes: &[u8]) {
        if !self.disk.accepts_writes() {
            return;
        }
        // A copy, because a slice would keep its whole transfer in memory.
        let (bytes, disk, unwritten) =
            (Bytes::copy_from_slice(bytes), self.disk.clone(), self.unwritten_fetches.clone());
        unwritten.lock().insert(key, bytes.clone());
        self.writer.submit(bytes.len(), move || {
            let _ = disk.write(Area::Fetched, &fetched_name(key), &[&disk::seal(&bytes, key), &bytes]);
            unwritten.lock().remove(&key);
        });
    }
}

fn fetched_name(key: Digest) -> String {
    format!("{:02x}/{key:032x}", key as u8 % 64)
}
