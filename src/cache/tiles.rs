//! Tiles in memory and on disk.
//!
//! A tile's file is the end offset of each strip as a `u32`, then the strips, each behind its checksum.

use std::collections::HashMap;
use std::io;
use std::os::unix::fs::FileExt;
use std::sync::Arc;

use bytes::Bytes;
use parking_lot::Mutex;

use super::disk::{seal, unsealed};
use super::{Area, DiskCache, Span, SpanKey, TileShape, Writer};
use crate::digest::{self, Digest};
use crate::grid::Region;
use crate::memory::MemoryCache;
use crate::values::Array;

/// Where an answer came from, fastest first.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Tier {
    TileInMemory,
    TileOnDisk,
    ChunkInMemory,
    FetchedOnDisk,
    Source,
}

impl Tier {
    pub fn name(self) -> &'static str {
        ["tile-memory", "tile-disk", "chunk-memory", "fetched-disk", "source"][self as usize]
    }
}

#[derive(Clone)]
pub(crate) struct Tile {
    pub shape: TileShape,
    pub key: Digest,
    span: SpanKey,
}

impl Tile {
    /// `chunk_files` names the state of the files under this patch alone, if there are such.
    pub(super) fn new(span: &Span, key: SpanKey, patch: &Region, chunk_files: Digest) -> Self {
        let shape = TileShape { region: patch.with(span.axis, span.steps.clone()), axis: span.axis, dtype: span.dtype };
        // Leaves out the position in time, which a prepended file changes.
        let place = patch.with(span.axis, 0..0);
        let place = digest::of_bytes(bytemuck::cast_slice(&[&place.start[..], &place.shape].concat()));
        Self { shape, key: digest::join([key.state, place, chunk_files]), span: key }
    }

    fn name(&self) -> String {
        format!("{}/{:032x}", self.span, self.key)
    }

    fn strip_key(&self, strip: u64) -> Digest {
        self.key.wrapping_add(strip.into())
    }
}

pub(crate) struct TileStore {
    strips: MemoryCache<Digest, Bytes>,
    /// Tiles as they were cut, in C order, until the writer has packed them.
    unpacked: Mutex<HashMap<Digest, Arc<Array>>>,
    disk: Arc<DiskCache>,
}

impl TileStore {
    pub(super) fn new(max_bytes: u64, disk: Arc<DiskCache>) -> Self {
        Self { strips: MemoryCache::new(max_bytes, Bytes::len), unpacked: Mutex::default(), disk }
    }

    pub fn memory_bytes(&self) -> u64 {
        self.strips.bytes()
    }

    pub fn unpacked(&self, tile: &Tile) -> Option<Arc<Array>> {
        self.unpacked.lock().get(&tile.key).cloned()
    }

    pub fn contains(&self, tile: &Tile) -> bool {
        self.unpacked(tile).is_some()
            || [Area::Warm, Area::Tiles].iter().any(|&area| self.disk.contains(area, &tile.name()))
            || (0..tile.shape.strips()).all(|strip| self.strips.contains(&tile.strip_key(strip)))
    }

    /// The cells of one strip. A damaged file is deleted, so that it gets rebuilt.
    pub fn strip(&self, tile: &Tile, strip: u64) -> Option<(Array, Tier)> {
        let key = tile.strip_key(strip);
        if let Some(bytes) = self.strips.get(&key) {
            return Some((tile.shape.unpack(strip, &bytes)?, Tier::TileInMemory));
        }
        let name = tile.name();
        [Area::Warm, Area::Tiles].into_iter().find_map(|area| {
            let (file, len) = self.disk.open_entry(area, &name)?;
            let read = || {
                let mut ends = [0u32; 2];
                let entries = if strip == 0 { &mut ends[1..] } else { &mut ends[..] };
                file.read_exact_at(bytemuck::cast_slice_mut(entries), 4 * strip.saturating_sub(1)).ok()?;
                let mut bytes = vec![0; ends[1].checked_sub(ends[0]).filter(|_| u64::from(ends[1]) <= len)? as usize];
                file.read_exact_at(&mut bytes, 4 * tile.shape.strips() + u64::from(ends[0])).ok()?;
                let bytes = unsealed(bytes.into(), key)?;
                Some((tile.shape.unpack(strip, &bytes)?, bytes))
            };
            let Some((cells, bytes)) = read() else {
                self.disk.remove(area, &name);
                return None;
            };
            self.strips.insert(key, bytes);
            Some((cells, Tier::TileOnDisk))
        })
    }

    /// Takes a tile just cut. It can be read at once; packing and writing happen later.
    pub fn keep(self: &Arc<Self>, tile: Tile, cells: Array, writer: &Writer) {
        let (store, cells) = (self.clone(), Arc::new(cells));
        self.unpacked.lock().insert(tile.key, cells.clone());
        writer.submit(cells.bytes().len(), move || {
            if let Some(strips) = tile.shape.pack(&cells, &tile.shape.region) {
                let _ = store.write(Area::Tiles, &tile, &strips);
                (0..).zip(strips).for_each(|(number, strip)| {
                    store.strips.insert(tile.strip_key(number), Bytes::copy_from_slice(&strip))
                });
            }
            store.unpacked.lock().remove(&tile.key);
        });
    }

    pub fn is_pinned(&self, tile: &Tile) -> bool {
        self.disk.contains(Area::Warm, &tile.name())
    }

    /// Cuts tiles of one span from an array that covers `frame`, and writes them where nothing evicts them. Gives their size.
    pub fn pin(&self, tiles: &[Tile], array: &Array, frame: &Region) -> io::Result<u64> {
        let shapes: Vec<&TileShape> = tiles.iter().map(|tile| &tile.shape).collect();
        let packed = TileShape::pack_together(&shapes, array, frame).ok_or(io::ErrorKind::OutOfMemory)?;
        tiles.iter().zip(packed).map(|(tile, strips)| self.write(Area::Warm, tile, &strips)).sum()
    }

    fn write(&self, area: Area, tile: &Tile, strips: &[Vec<u8>]) -> io::Result<u64> {
        let (mut ends, mut body) = (Vec::new(), Vec::with_capacity(strips.iter().map(|strip| strip.len() + 8).sum()));
        for (number, strip) in (0..).zip(strips) {
            body.extend(seal(strip, tile.strip_key(number)));
            body.extend(strip);
            ends.extend((body.len() as u32).to_le_bytes());
        }
        self.disk.write(area, &tile.name(), &[&ends, &body]).map(|()| (ends.len() + body.len()) as u64)
    }
}
