//! Stored chunks as a view sends them, so that sending one again needs no read.
//!
//! Many lie in memory files, which cannot be reused in part. So chunks fill one board after another, and leave a board
//! at a time. Boards take only the room that decoded chunks leave, and give way to them.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use bytes::Bytes;
use parking_lot::{Mutex, RwLock};

use super::{ChunkKey, DecodedChunk};
use crate::memory::{ENTRY_BYTES, LEAST_SENT_BYTES, MemoryCache, Mirror, unique_id};
use crate::source::Source;

/// The sizes that go out sooner from a file. Past one packet, the receiver gains more from a fresh copy than that costs.
const MIRRORED_BYTES: Range<usize> = LEAST_SENT_BYTES..64 << 10;
/// Each board is an open file.
const MOST_BOARDS: u64 = 32;
/// Boards are replaced, so that the shelf follows what is asked for, but not so soon that filling them costs much.
const LEAST_AGE: Duration = Duration::from_mins(1);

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

impl Lease {
    fn end(&self) {
        let mut entries = self.entries.write();
        let gone: Vec<_> = entries.extract_if(|_, entry| entry.board == self.board).collect();
        let spare = 2 * entries.len();
        entries.shrink_to(spare);
        // Dropping a source can drop a cache, and with it another lease.
        drop(entries);
        drop(gone);
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        self.end();
    }
}

struct Board {
    mirror: Option<Mirror>,
    lease: Arc<Lease>,
    room: usize,
}

#[derive(Default)]
struct Boards {
    filling: Option<Board>,
    /// Oldest first, with when each was begun.
    all: VecDeque<(Weak<Lease>, Instant)>,
}

pub(crate) struct Shelf {
    entries: Arc<Entries>,
    boards: Mutex<Boards>,
    chunks: MemoryCache<ChunkKey, DecodedChunk>,
    board_bytes: usize,
}

impl Shelf {
    pub(super) fn new(chunks: MemoryCache<ChunkKey, DecodedChunk>) -> Self {
        let board_bytes = (chunks.max_bytes() / MOST_BOARDS).clamp(2 << 20, 1 << 30) as usize;
        Self { entries: Arc::default(), boards: Mutex::default(), chunks, board_bytes }
    }

    /// A chunk, if it is here and its file is still the same.
    pub fn get(&self, key: &ShelfKey) -> Option<Bytes> {
        let (bytes, source) = self.entries.read().get(key).map(|entry| (entry.bytes.clone(), entry.source.clone()))?;
        source.is_unchanged_now().then_some(bytes)
    }

    /// Keeps a chunk if there is room, and gives the kept bytes. It never waits for another thread's copy.
    pub fn put(&self, key: ShelfKey, bytes: &Bytes, source: &Arc<Source>) -> Option<Bytes> {
        let cost = Some(bytes.len() + ENTRY_BYTES).filter(|&cost| cost <= self.board_bytes / 2)?;
        let Boards { filling, all } = &mut *self.boards.try_lock()?;
        if let Some(entry) = self.entries.read().get(&key) {
            return Some(entry.bytes.clone());
        }
        if filling.as_ref().is_none_or(|board| board.room < cost) {
            *filling = self.new_board(all);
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
    fn new_board(&self, all: &mut VecDeque<(Weak<Lease>, Instant)>) -> Option<Board> {
        let bytes = self.board_bytes;
        while !self.chunks.has_room(bytes as u64) {
            let (oldest, _) = all.pop_front_if(|(_, begun)| begun.elapsed() >= LEAST_AGE)?;
            if let Some(lease) = oldest.upgrade() {
                self.chunks.remove(&ChunkKey::Board(lease.board));
                self.chunks.settle();
                // The cache drops what it removes only some time later.
                lease.end();
            }
        }
        let lease = Arc::new(Lease { bytes, board: unique_id(), entries: self.entries.clone() });
        let stand_in = || Ok(DecodedChunk { lease: Some(lease.clone()), ..DecodedChunk::default() });
        self.chunks.get_or_load(ChunkKey::Board(lease.board), stand_in).ok()?;
        all.retain(|(lease, _)| lease.strong_count() > 0);
        all.push_back((Arc::downgrade(&lease), Instant::now()));
        Some(Board { mirror: Mirror::new(bytes), lease, room: bytes })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::source::{Archive, Confinement, Location, StoreSettings, Stores};

    #[test]
    fn a_full_shelf_takes_more_only_in_place_of_its_oldest_board() {
        let shelf = Shelf::new(MemoryCache::new(8 << 20, DecodedChunk::memory_bytes));
        let stores = Stores::new(StoreSettings { instance_credentials: false, requests_per_host: 1, stall: LEAST_AGE });
        let source =
            Source::new(Location::Local("/a.nc".into()), None, &Archive::trusted(&stores, Confinement::default()));
        let put = |position| shelf.put([0, 0, position, 0], &vec![1; 1_000_000].into(), &source).is_some();
        let kept = || (0..10).filter(|&at| shelf.entries.read().contains_key(&[0, 0, at, 0])).collect::<Vec<_>>();
        assert_eq!((0..10).filter(|&position| put(position)).count(), 6);

        shelf.boards.lock().all.iter_mut().for_each(|(_, begun)| *begun -= LEAST_AGE);
        assert!(put(9));
        assert_eq!(kept(), [2, 3, 4, 5, 9]);
    }
}
