//! The in-memory cache, bounded in bytes, and how one memory budget is shared out.

mod mirror;
#[cfg(target_os = "linux")]
mod resident;

use std::hash::Hash;
use std::sync::atomic::{AtomicU64, Ordering};

use moka::policy::EvictionPolicy;

#[cfg(target_os = "linux")]
pub(crate) use mirror::mirror_of;
pub(crate) use mirror::{LEAST_SENT_BYTES, Mirror, mirrored};
#[cfg(target_os = "linux")]
pub(crate) use resident::keep_resident_near;

use crate::error::{Error, Result};

/// What a cached value costs beyond its bytes.
pub(crate) const ENTRY_BYTES: usize = 300;

/// A number that this process has not used before, to name an object in cache keys.
pub(crate) fn unique_id() -> u64 {
    static NEXT: AtomicU64 = AtomicU64::new(0);
    NEXT.fetch_add(1, Ordering::Relaxed)
}

/// The parts of `--memory`, in bytes.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Shares {
    pub chunks: u64,
    pub tiles: u64,
    /// Tiles and fetched bytes on their way to the disk.
    pub unwritten: u64,
    pub references: u64,
    /// Tiles being cut.
    pub cutting: u64,
    /// Large and small replies being made or sent.
    pub working: u64,
    pub light: u64,
}

impl Shares {
    pub fn of(memory: u64) -> Self {
        let [chunks, tiles, unwritten, references, cutting, working, light] =
            [30, 15, 8, 3, 7, 25, 7].map(|percent| memory / 100 * percent);
        Self { chunks, tiles, unwritten, references, cutting, working, light }
    }
}

#[derive(Clone)]
pub(crate) struct MemoryCache<K, V>(moka::sync::Cache<K, V>);

impl<K: Hash + Eq + Send + Sync + 'static, V: Clone + Send + Sync + 'static> MemoryCache<K, V> {
    pub fn new(max_bytes: u64, bytes_of: fn(&V) -> usize) -> Self {
        let weigher = move |_: &K, value: &V| u32::try_from(bytes_of(value) + ENTRY_BYTES).unwrap_or(u32::MAX);
        Self(
            moka::sync::Cache::builder()
                .max_capacity(max_bytes)
                .weigher(weigher)
                .eviction_policy(EvictionPolicy::lru())
                .build(),
        )
    }

    pub fn get(&self, key: &K) -> Option<V> {
        self.0.get(key)
    }

    pub fn contains(&self, key: &K) -> bool {
        self.0.contains_key(key)
    }

    pub fn insert(&self, key: K, value: V) {
        self.0.insert(key, value);
    }

    pub fn remove(&self, key: &K) {
        self.0.invalidate(key);
    }

    /// Evicts and counts now, which moka otherwise does lazily.
    pub fn settle(&self) {
        self.0.run_pending_tasks();
    }

    /// Concurrent misses share one load, and an error is not kept.
    pub fn get_or_load(&self, key: K, load: impl FnOnce() -> Result<V>) -> Result<V> {
        let entry = self.0.entry(key).or_try_insert_with(load).map_err(|error| Error::clone(&error))?;
        if entry.is_fresh() {
            // Large entries would otherwise make a large overshoot.
            self.settle();
        }
        Ok(entry.into_value())
    }

    /// Whether it is far enough from full to take this much more without evicting.
    pub fn has_room(&self, bytes: u64) -> bool {
        self.0.weighted_size() + bytes < self.max_bytes() / 8 * 7
    }

    pub fn max_bytes(&self) -> u64 {
        self.0.policy().max_capacity().unwrap_or(u64::MAX)
    }

    pub fn bytes(&self) -> u64 {
        self.settle();
        self.0.weighted_size()
    }
}
