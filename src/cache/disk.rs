//! The cache folder. Several processes may share it, and any failure here only costs speed.
//!
//! Entries are written under a temporary name and renamed. A ledger file, under a lock, holds the bytes in use.

use std::fs::{self, DirBuilder, File};
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, FileExt, MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::sync::Once;
use std::time::{Duration, SystemTime};

use bytes::{Buf, Bytes};
use xxhash_rust::xxh3::xxh3_64_with_seed;

use crate::digest::Digest;
use crate::error::{Context, Error, Result};

/// Only files with this ending are ever deleted.
const ENDING: &str = "zgc";
const BLOCK_BYTES: u64 = 4096;
/// An entry's time says when it was last used, to within this.
const TOUCH_AFTER: Duration = Duration::from_mins(1);

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Area {
    Tiles,
    /// Evicted first, and never at the cost of a tile.
    Fetched,
    /// Tiles from `warm`. This area and those below stand outside the size limit.
    Warm,
    Indexes,
    Scratch,
}

impl Area {
    const ALL: [Self; 5] = [Self::Tiles, Self::Fetched, Self::Warm, Self::Indexes, Self::Scratch];

    fn folder(self) -> &'static str {
        ["tiles", "fetched", "warm", "indexes", "scratch"][self as usize]
    }
}

pub(crate) struct DiskCache {
    /// `None` if there is no folder that is safely ours.
    root: Option<PathBuf>,
    max_bytes: u64,
    complaint: Once,
}

/// The checksum to store in front of an entry. It covers the key, so a file under the wrong name fails too.
pub(super) fn seal(bytes: &[u8], key: Digest) -> [u8; 8] {
    xxh3_64_with_seed(bytes, key as u64).to_le_bytes()
}

pub(super) fn unsealed(mut entry: Bytes, key: Digest) -> Option<Bytes> {
    let stored = entry.try_get_u64_le().ok()?.to_le_bytes();
    (stored == seal(&entry, key)).then_some(entry)
}

fn make_private(folder: &Path) -> io::Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(folder)
}

fn is_ours(path: &Path) -> bool {
    path.extension().is_some_and(|ending| ending == ENDING)
}

impl DiskCache {
    pub fn open(root: Option<PathBuf>, max_bytes: u64) -> Self {
        // Another user could plant tiles in a folder of theirs, or point a link at files to delete.
        let foreign = |root: &PathBuf| {
            let mut areas = Area::ALL.iter().filter_map(|area| root.join(area.folder()).symlink_metadata().ok());
            areas.any(|found| found.uid() != rustix::process::geteuid().as_raw())
        };
        if let Some(root) = root.as_ref().filter(|root| foreign(root)) {
            tracing::warn!(
                "{} belongs to another user, so nothing is cached on disk; use another --cache-dir",
                root.display()
            );
        }
        let cache = Self { root: root.filter(|root| !foreign(root)), max_bytes, complaint: Once::new() };
        // This creates the folder, and applies a limit that is lower than last time.
        if let Err(error) = cache.make_room(Area::Tiles, 0) {
            cache.complain(&error);
        }
        cache
    }

    pub fn accepts_writes(&self) -> bool {
        self.root.is_some() && self.max_bytes > 0
    }

    /// An area's folder, made if need be, for callers that cannot do without it.
    pub fn folder(&self, area: Area) -> Result<PathBuf> {
        let folder =
            self.area(area).ok_or_else(|| Error::data("there is no cache folder; give one with --cache-dir"))?;
        make_private(&folder).context_at("the cache folder cannot be made", &folder).map(|()| folder)
    }

    fn area(&self, area: Area) -> Option<PathBuf> {
        Some(self.root.as_ref()?.join(area.folder()))
    }

    fn path(&self, area: Area, name: &str) -> Option<PathBuf> {
        Some(self.area(area)?.join(format!("{name}.{ENDING}")))
    }

    pub fn contains(&self, area: Area, name: &str) -> bool {
        self.path(area, name).is_some_and(|path| path.exists())
    }

    /// An entry and its length.
    pub fn open_entry(&self, area: Area, name: &str) -> Option<(File, u64)> {
        let file = File::open(self.path(area, name)?).ok()?;
        let metadata = file.metadata().ok()?;
        if area != Area::Warm && metadata.modified().ok()?.elapsed().is_ok_and(|age| age > TOUCH_AFTER) {
            let _ = file.set_modified(SystemTime::now());
        }
        Some((file, metadata.len()))
    }

    pub fn read(&self, area: Area, name: &str) -> Option<Bytes> {
        let (file, len) = self.open_entry(area, name).filter(|entry| entry.1 <= crate::codec::MAX_CHUNK_BYTES)?;
        let mut bytes = vec![0; len as usize];
        file.read_exact_at(&mut bytes, 0).ok().map(|()| bytes.into())
    }

    /// A small record that is checked when read back.
    pub fn note(&self, key: Digest) -> Option<Bytes> {
        unsealed(self.read(Area::Indexes, &format!("{key:032x}"))?, key)
    }

    pub fn keep_note(&self, key: Digest, bytes: &[u8]) {
        let _ = self.write(Area::Indexes, &format!("{key:032x}"), &[&seal(bytes, key), bytes]);
    }

    /// An entry for which the limit leaves no room is dropped without an error.
    pub fn write(&self, area: Area, name: &str, pieces: &[&[u8]]) -> io::Result<()> {
        let write = || {
            let path = self.path(area, name).ok_or(io::ErrorKind::NotFound)?;
            let len = pieces.iter().map(|piece| piece.len() as u64).sum();
            let counted = matches!(area, Area::Tiles | Area::Fetched);
            if counted && !self.make_room(area, u64::next_multiple_of(len, BLOCK_BYTES))? {
                return Ok(());
            }
            let folder = path.parent().unwrap_or(&path);
            let create = || tempfile::Builder::new().suffix(&format!(".{ENDING}")).tempfile_in(folder);
            let mut file = create().or_else(|_| make_private(folder).and_then(|()| create()))?;
            pieces.iter().try_for_each(|piece| file.write_all(piece))?;
            Ok(file.persist(&path).map(drop)?)
        };
        write().inspect_err(|error| self.complain(error))
    }

    fn complain(&self, error: &io::Error) {
        if let Some(root) = &self.root {
            self.complaint.call_once(|| tracing::warn!("cannot write to the cache in {}: {error}", root.display()));
        }
    }

    pub fn remove(&self, area: Area, name: &str) {
        let _ = self.path(area, name).map(fs::remove_file);
    }

    /// The names of an area's folders.
    pub fn groups(&self, area: Area) -> Vec<String> {
        let entries = self.area(area).and_then(|folder| fs::read_dir(folder).ok()).into_iter().flatten().flatten();
        entries.filter_map(|entry| entry.file_name().into_string().ok()).collect()
    }

    /// Our files in one folder of an area, each with its time and size.
    fn entries(&self, area: Area, group: &str) -> Vec<(SystemTime, u64, PathBuf)> {
        let folder = self.area(area).map(|area| area.join(group)).filter(|folder| !folder.is_symlink());
        let files = folder.and_then(|folder| fs::read_dir(folder).ok()).into_iter().flatten().flatten();
        let described = |file: fs::DirEntry| {
            let metadata = file.metadata().ok().filter(fs::Metadata::is_file)?;
            Some((metadata.modified().ok()?, metadata.len().next_multiple_of(BLOCK_BYTES), file.path()))
        };
        files.filter_map(described).filter(|entry| is_ours(&entry.2)).collect()
    }

    /// Deletes a folder of entries, and says how many bytes that freed.
    pub fn remove_group(&self, area: Area, group: &str) -> u64 {
        self.entries(area, group).into_iter().filter(|entry| remove_entry(&entry.2)).map(|entry| entry.1).sum()
    }

    pub fn free_bytes(&self) -> Option<u64> {
        let space = rustix::fs::statvfs(self.root.as_ref()?).ok()?;
        Some(space.f_bavail.saturating_mul(space.f_frsize))
    }

    /// Books `bytes` in the ledger, evicting the longest unused entries if need be. False if they cannot fit.
    fn make_room(&self, area: Area, bytes: u64) -> io::Result<bool> {
        let Some(root) = &self.root else { return Ok(false) };
        let path = root.join(format!("ledger.{ENDING}"));
        let no_links = rustix::fs::OFlags::NOFOLLOW.bits() as i32;
        let open = || {
            File::options()
                .read(true)
                .write(true)
                .create(true)
                .truncate(false)
                .mode(0o600)
                .custom_flags(no_links)
                .open(&path)
        };
        let ledger = open().or_else(|_| make_private(root).and_then(|()| open()))?;
        ledger.lock()?;
        // Bytes of tiles, bytes fetched, and a check on the two.
        let mut used = [0u64; 3];
        let known =
            ledger.read_exact_at(bytemuck::cast_slice_mut(&mut used), 0).is_ok() && used[2] == !(used[0] ^ used[1]);
        let spared = if area == Area::Fetched && known { used[0] } else { 0 };
        if bytes > self.max_bytes.saturating_sub(spared) / 2 {
            return Ok(false);
        }
        if !known || used[0].saturating_add(used[1]).saturating_add(bytes) > self.max_bytes {
            [used[0], used[1]] = self.evict(area, bytes);
        }
        let fits = used[0] + used[1] + bytes <= self.max_bytes;
        used[area as usize] += if fits { bytes } else { 0 };
        used[2] = !(used[0] ^ used[1]);
        ledger.write_all_at(bytemuck::cast_slice(&used), 0).map(|()| fits)
    }

    /// Counts both areas afresh. If they are too full, it frees a tenth more than needed, so that this is rare.
    fn evict(&self, area: Area, wanted_bytes: u64) -> [u64; 2] {
        let mut listed = [Area::Tiles, Area::Fetched].map(|area| {
            let mut entries: Vec<_> = self.groups(area).iter().flat_map(|group| self.entries(area, group)).collect();
            entries.sort_unstable_by(|a, b| b.cmp(a));
            entries
        });
        let mut used = listed.each_ref().map(|entries| entries.iter().map(|entry| entry.1).sum::<u64>());
        let spared = if area == Area::Fetched { used[0].min(self.max_bytes) } else { 0 };
        let goal = (self.max_bytes - (self.max_bytes - spared) / 10).saturating_sub(wanted_bytes);
        let victims: &[Area] = if area == Area::Fetched { &[Area::Fetched] } else { &[Area::Fetched, Area::Tiles] };
        let too_full = used[0] + used[1] + wanted_bytes > self.max_bytes;
        for victim in victims.iter().filter(|_| too_full).map(|&victim| victim as usize) {
            while let Some((_, bytes, path)) = listed[victim].pop().filter(|_| used[0] + used[1] > goal) {
                used[victim] -= if remove_entry(&path) { bytes } else { 0 };
            }
        }
        used
    }
}

/// Its folder goes too, once empty.
fn remove_entry(path: &Path) -> bool {
    let removed = fs::remove_file(path).is_ok();
    let _ = path.parent().map(fs::remove_dir);
    removed
}
