//! Stored chunks as a view sends them, so that sending one again needs no read.
//!
//! Many lie in memory files, which cannot be reused in part. So chunks fill one board after another, and leave a board
//! at a time. Boards take only the room that decoded chunks leave, and age out among them.

use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use parking_lot::{Mutex, RwLock};

use super::{ChunkKey, DecodedChunk};
use crate::memory::{LEAST_SENT_BYTES, MemoryCache, Mirror, unique_id};
use crate::source::Source;

/// The sizes that go out sooner from a file. Past one packet, the receiver gains more from a fresh copy than that costs.
const MIRRORED_BYTES: Range<usize> = LEAST_SENT_BYTES..64 << 10;
/// Each board is an open file.
const MOST_BOARDS: u64 = 32;
/// What a chunk costs beyond its bytes.
const ENTRY_BYTES: usize = 300;

/// The view's id, the array, the chunk's position, and the drift of the sources.
pub(crate) type ShelfKey = [u64; 4];

type Entries = RwLock<foldhash::HashMap<ShelfKey, Entry>>;

struct Entry {
    bytes: Bytes,
    source: Arc<Source>,
    board: u64,
}

/// Stands for a board in the cache of chunks, and takes the board's chunks with it when it is evicted.
pub(crate) struct Lease {
    pub bytes: usize,
    board: u64,
    entries: Arc<Entries>,
}

impl Drop for Lease {
    fn drop(&mut self) {
        let mut entries = self.entries.write();
        let gone: Vec<_> = entries.extract_if(|_, entry| entry.board == self.board).collect();
        let spare = 2 * entries.len();
        entries.shrink_to(spare);
        // Dropping a source can drop a cache, and with it another lease.
        drop(entries);
        drop(gone);
    }
}

struct Board {
    mirror: Option<Mirror>,
    lease: Arc<Lease>,
    room: usize,
}

pub(crate) struct Shelf {
    entries: Arc<Entries>,
    filling: Mutex<Option<Board>>,
    chunks: MemoryCache<ChunkKey, DecodedChunk>,
    board_bytes: usize,
}

impl Shelf {
    pub(super) fn new(chunks: MemoryCache<ChunkKey, DecodedChunk>) -> Self {
        let board_bytes = (chunks.max_bytes() / MOST_BOARDS).clamp(2 << 20, 1 << 30) as usize;
        Self { entries: Arc::default(), filling: Mutex::default(), chunks, board_bytes }
    }

    /// A chunk, if it is here and its file is still the same.
    pub fn get(&self, key: &ShelfKey) -> Option<Bytes> {
        let (bytes, source) = self.entries.read().get(key).map(|entry| (entry.bytes.clone(), entry.source.clone()))?;
        source.is_unchanged_now().then_some(bytes)
    }

    /// Keeps a chunk if there is room, and gives the kept bytes. It never waits for another thread's copy.
    pub fn put(&self, key: ShelfKey, bytes: &Bytes, source: &Arc<Source>) -> Option<Bytes> {
        let cost = Some(bytes.len() + ENTRY_BYTES).filter(|&cost| cost <= self.board_bytes / 2)?;
        let mut filling = self.filling.try_lock()?;
        if let Some(entry) = self.entries.read().get(&key) {
            return Some(entry.bytes.clone());
        }
        if filling.as_ref().is_none_or(|board| board.room < cost) {
            *filling = self.new_board();
        }
        let board = filling.as_mut()?;
        let mirror = board.mirror.as_mut().filter(|_| MIRRORED_BYTES.contains(&bytes.len()));
        let bytes = mirror.and_then(|mirror| mirror.append(bytes)).unwrap_or_else(|| bytes.clone());
        board.room -= cost;
        self.entries
            .write()
            .insert(key, Entry { bytes: bytes.clone(), source: source.clone(), board: board.lease.board });
        Some(bytes)
    }

    /// A board saves only copies, which is not worth evicting a decoded chunk for.
    fn new_board(&self) -> Option<Board> {
        let bytes = Some(self.board_bytes).filter(|&bytes| self.chunks.has_room(bytes as u64))?;
        let lease = Arc::new(Lease { bytes, board: unique_id(), entries: self.entries.clone() });
        let stand_in = || Ok(DecodedChunk { lease: Some(lease.clone()), ..DecodedChunk::default() });
        self.chunks.get_or_load(ChunkKey::Board(lease.board), stand_in).ok()?;
        Some(Board { mirror: Mirror::new(bytes), lease, room: bytes })
    }
}
