//! Reads of local files, through a bounded set of open ones.

use std::collections::VecDeque;
use std::fs::File;
use std::io::{self, ErrorKind};
use std::os::fd::OwnedFd;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::sync::{Arc, LazyLock, Weak};

use parking_lot::Mutex;
use rustix::fs::{FileType, Mode, OFlags, Stat, fstat, stat};
use rustix::process::{Resource, getrlimit, setrlimit};

use super::confine::{Access, refusal};
use super::{Identity, Location, Source};
use crate::error::{Cause, Result};

/// Half of the process's limit, so that sockets have the rest.
static MOST_OPEN: LazyLock<usize> =
    LazyLock::new(|| getrlimit(Resource::Nofile).current.map_or(8192, |most| most / 2).min(8192) as usize);
/// The sources that hold an open file, oldest first.
static OPEN: Mutex<VecDeque<Weak<Source>>> = Mutex::new(VecDeque::new());

/// Without NONBLOCK, opening a named pipe would wait for a writer.
const READING: OFlags = OFlags::RDONLY.union(OFlags::CLOEXEC).union(OFlags::NONBLOCK);

/// Raises the limit on open files. Call it before any thread starts.
pub(crate) fn prepare_for_many_files() {
    let limit = getrlimit(Resource::Nofile);
    let _ = setrlimit(Resource::Nofile, rustix::process::Rlimit { current: limit.maximum, ..limit });
    // Once threads share the descriptor table, Linux stalls for milliseconds each time it grows.
    let _ = rustix::io::fcntl_dupfd_cloexec(io::stderr(), (*MOST_OPEN * 5 / 4) as i32);
}

pub(super) struct OpenFile {
    file: File,
    identity: Identity,
}

impl OpenFile {
    /// Asked after a read, so that a write during the read shows. A replaced or deleted file has no links.
    fn is_unchanged(&self) -> bool {
        fstat(&self.file).is_ok_and(|now| now.st_nlink > 0 && identity_of(&now).as_ref() == Some(&self.identity))
    }
}

/// `None` unless it is a regular file.
fn identity_of(stat: &Stat) -> Option<Identity> {
    let modified = stat.st_mtime.saturating_mul(1_000_000_000).saturating_add(stat.st_mtime_nsec as _);
    FileType::from_raw_mode(stat.st_mode).is_file().then_some(Identity {
        size: stat.st_size as u64,
        modified,
        etag: None,
    })
}

/// Opens a path that has no link or `..` to resolve. That is one system call, where resolving takes one for each name.
#[cfg(target_os = "linux")]
fn open_if_resolved(path: &Path) -> Option<OwnedFd> {
    use rustix::fs::{CWD, ResolveFlags, openat2};
    let plain = path.is_absolute() && !path.components().any(|name| name == std::path::Component::ParentDir);
    plain.then(|| openat2(CWD, path, READING, Mode::empty(), ResolveFlags::NO_SYMLINKS).ok())?
}

#[cfg(not(target_os = "linux"))]
fn open_if_resolved(_path: &Path) -> Option<OwnedFd> {
    None
}

pub(super) fn look(path: &Path) -> io::Result<Option<Identity>> {
    match stat(path).map_err(io::Error::from) {
        Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) => Ok(None),
        other => other.map(|stat| identity_of(&stat)),
    }
}

/// Follows links. A folder that is absent is empty.
pub(super) fn list(folder: &Path) -> io::Result<Vec<(Location, Identity)>> {
    let mut files = Vec::new();
    for entry in walkdir::WalkDir::new(folder).follow_links(true).min_depth(1) {
        match entry {
            Ok(entry) if entry.file_type().is_dir() => {}
            Ok(entry) => {
                files.extend(look(entry.path())?.map(|identity| (Location::Local(entry.into_path()), identity)))
            }
            Err(error) if error.loop_ancestor().is_some() || error.depth() == 0 && !folder.exists() => {}
            Err(error) => return Err(error.into()),
        }
    }
    Ok(files)
}

impl Source {
    pub(super) fn open(self: &Arc<Self>) -> Result<Arc<OpenFile>> {
        if let Some(open) = &self.state.lock().open {
            return Ok(open.clone());
        }
        let open = Arc::new(self.open_permitted()?);
        self.note_seen(Some(&open.identity));
        let mut state = self.state.lock();
        (state.open, state.permitted) = (Some(open.clone()), true);
        drop(state);
        let mut queue = OPEN.lock();
        queue.push_back(Arc::downgrade(self));
        let oldest = if queue.len() > *MOST_OPEN { queue.pop_front() } else { None };
        drop(queue);
        if let Some(source) = oldest.and_then(|source| source.upgrade()) {
            source.close();
        }
        Ok(open)
    }

    /// Lets go of the open file, which the next read opens again.
    pub fn close(&self) {
        self.state.lock().open = None;
    }

    fn unreadable(&self, error: &io::Error) -> crate::error::Error {
        if error.kind() == ErrorKind::NotFound {
            self.note_seen(None);
            return self.absent();
        }
        self.fault(format!("cannot be read: {error}")).because(Cause::Unreadable)
    }

    fn open_permitted(&self) -> Result<OpenFile> {
        let path = self.location.as_local().ok_or_else(|| self.fault("is not a local file"))?;
        let open = |path: &Path, flags| {
            rustix::fs::open(path, READING | flags, Mode::empty()).map_err(|error| self.unreadable(&error.into()))
        };
        let (file, resolved, access) = match &self.archive.confinement {
            None => (open(path, OFlags::empty())?, self.location.clone(), Access::Anything),
            Some(rules)
                if let Some(access) = rules.access(&self.location)
                    && let Some(file) = open_if_resolved(path) =>
            {
                (file, self.location.clone(), access)
            }
            Some(rules) => {
                let path = path.canonicalize().map_err(|error| self.unreadable(&error))?;
                let resolved = Location::Local(path.clone());
                let access = rules.access(&resolved).ok_or_else(|| refusal(&resolved))?;
                (open(&path, OFlags::NOFOLLOW)?, resolved, access)
            }
        };
        let file = File::from(file);
        let stat = fstat(&file).map_err(|error| self.unreadable(&error.into()))?;
        let identity = identity_of(&stat).ok_or_else(|| self.fault("is not a regular file"))?;
        let read =
            |offset, buffer: &mut [u8]| file.read_exact_at(buffer, offset).map_err(|error| self.unreadable(&error));
        if matches!(access, Access::DataFiles) && !self.archive.is_data_file(&resolved, identity.size, read)? {
            return Err(refusal(&resolved));
        }
        Ok(OpenFile { file, identity })
    }

    /// `None` if the file changed since it was opened.
    pub(super) fn read_local(self: &Arc<Self>, variable: &str, offset: u64, buffer: &mut [u8]) -> Result<Option<()>> {
        let open = self.open()?;
        let outcome = self.vet(&open.identity, variable).and_then(|()| {
            open.file.read_exact_at(buffer, offset).map_err(|error| match error.kind() {
                ErrorKind::UnexpectedEof => self.cut_short(),
                _ => self.unreadable(&error),
            })
        });
        if open.is_unchanged() {
            return outcome.map(Some);
        }
        self.close();
        Ok(None)
    }

    /// Whether the file is open, and still as it was when opened.
    pub fn is_unchanged_now(&self) -> bool {
        let open = self.state.lock().open.clone();
        open.is_some_and(|open| open.is_unchanged())
    }

    /// Appends the bytes to `out` if that needs no waiting: the file is open and vetted, and they are in the page cache.
    #[cfg(target_os = "linux")]
    pub fn read_now(&self, variable: &str, offset: u64, len: usize, out: &mut Vec<u8>) -> Option<()> {
        let open = self.state.lock().open.clone().filter(|open| len as u64 <= open.identity.size)?;
        let start = out.len();
        out.reserve_exact(len);
        out.resize(start + len, 0);
        let buffers = &mut [io::IoSliceMut::new(&mut out[start..])];
        let read = rustix::io::preadv2(&open.file, buffers, offset, rustix::io::ReadWriteFlags::NOWAIT).ok()?;
        (read == len && self.is_vetted(variable) && open.is_unchanged()).then_some(())
    }

    #[cfg(not(target_os = "linux"))]
    pub fn read_now(&self, _variable: &str, _offset: u64, _len: usize, _out: &mut Vec<u8>) -> Option<()> {
        None
    }
}
