//! Source files, local or remote: where they are, whether they may be read, and whether they are still the same.
//!
//! No byte leaves a [`Source`] unless the file's identity at the time of the read is one that has been vetted.

mod archive;
mod confine;
mod local;
mod location;
mod remote;
mod transport;

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use bytes::Bytes;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

pub(crate) use archive::{Archive, Sources, Vetted, Warden};
pub(crate) use confine::{Confinement, Format};
pub(crate) use local::prepare_for_many_files;
pub(crate) use location::{Location, Remote};
pub(crate) use remote::{StoreSettings, Stores};

use crate::digest::{self, Digest};
use crate::error::{Error, Result};

/// As a length: up to the end of the file.
pub(crate) const WHOLE_FILE: u64 = u64::MAX;

/// What tells one state of a file from another.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Identity {
    pub size: u64,
    /// Nanoseconds since 1970; 0 where there is an ETag.
    pub modified: i64,
    pub etag: Option<Arc<str>>,
}

pub(crate) struct Source {
    pub location: Location,
    /// What the index says of this file, if it says anything.
    pub recorded: Option<Identity>,
    archive: Arc<Archive>,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    /// The file as last seen: `None` before the first look, `Some(None)` if it was absent.
    #[expect(clippy::option_option, reason = "the three states are used just as nested options are")]
    seen: Option<Option<Identity>>,
    stamp: Digest,
    /// The variables whose references are known to hold for the file as last seen.
    vetted: Vec<Digest>,
    vetted_whole: bool,
    /// It is known to pass the confinement rules.
    permitted: bool,
    open: Option<Arc<local::OpenFile>>,
}

impl std::fmt::Debug for Source {
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(out, "{}", self.location)
    }
}

impl Source {
    /// With a `recorded` identity and no warden in the archive, any change to the file makes reads fail.
    pub fn new(location: Location, recorded: Option<Identity>, archive: &Arc<Archive>) -> Arc<Self> {
        let stamp = stamp(&location, recorded.as_ref());
        let state = Mutex::new(State { stamp, ..State::default() });
        Arc::new(Self { location, recorded, archive: archive.clone(), state })
    }

    /// The file as it is now, held to that state. `None` if it is absent.
    pub fn snapshot(location: Location, archive: &Arc<Archive>) -> Result<Option<Arc<Self>>> {
        Ok(archive.look(&location)?.map(|identity| Self::new(location, Some(identity), archive)))
    }

    /// This file held to one identity, for a warden to examine.
    pub fn pinned(&self, identity: &Identity) -> Arc<Self> {
        Self::new(self.location.clone(), Some(identity.clone()), &self.archive.without_warden())
    }

    pub fn archive(&self) -> &Arc<Archive> {
        &self.archive
    }

    /// Names this state of this file in cache keys.
    pub fn stamp(&self) -> Digest {
        self.state.lock().stamp
    }

    pub fn is_remote(&self) -> bool {
        matches!(self.location, Location::Remote(_))
    }

    pub fn was_seen(&self) -> bool {
        self.state.lock().seen.is_some()
    }

    /// The size as last seen or recorded.
    pub fn size(&self) -> Option<u64> {
        let state = self.state.lock();
        state.seen.as_ref().map_or(self.recorded.as_ref(), Option::as_ref).map(|identity| identity.size)
    }

    /// Looks at the file again. A change moves its stamp, so nothing cached from it is found any more.
    pub fn look(&self) -> Result<Option<Identity>> {
        let identity = self.archive.look(&self.location)?;
        self.note_seen(identity.as_ref());
        Ok(identity)
    }

    /// The identity as last seen, looking only if it never was.
    pub fn identity(&self) -> Result<Identity> {
        let seen = self.state.lock().seen.clone().flatten();
        seen.map_or_else(|| self.look()?.ok_or_else(|| self.absent()), Ok)
    }

    /// Fails unless the file exists and may be read. Data cached by an earlier run must pass this.
    pub fn confirm(self: &Arc<Self>) -> Result<()> {
        match &self.location {
            Location::Remote(remote) => self.permit(remote)?,
            Location::Local(_) if self.archive.confinement.is_some() && !self.state.lock().permitted => {
                drop(self.open()?)
            }
            Location::Local(_) => {}
        }
        self.identity().map(drop)
    }

    fn note_seen(&self, identity: Option<&Identity>) {
        let mut state = self.state.lock();
        if state.seen.as_ref().is_some_and(|seen| seen.as_ref() == identity) {
            return;
        }
        // Remote files are first seen long after start-up, which must not count as a change.
        let first_remote = self.is_remote() && state.seen.is_none() && self.recorded.is_none();
        let stamp = stamp(&self.location, identity);
        if !first_remote {
            self.archive.drift.fetch_add((stamp as u64).wrapping_sub(state.stamp as u64), Ordering::Relaxed);
        }
        let vetted_whole = identity.is_some() && identity == self.recorded.as_ref();
        *state = State { seen: Some(identity.cloned()), stamp, vetted_whole, ..State::default() };
    }

    /// Takes the references of every variable as right for this identity.
    pub fn trust(&self, identity: &Identity) {
        let mut state = self.state.lock();
        state.vetted_whole |= state.seen.as_ref().is_some_and(|seen| seen.as_ref() == Some(identity));
    }

    fn is_vetted(&self, variable: &str) -> bool {
        let state = self.state.lock();
        state.vetted_whole || state.vetted.contains(&digest::of_bytes(variable.as_bytes()))
    }

    /// Makes sure that the references of `variable` hold for the file with this identity.
    fn vet(self: &Arc<Self>, identity: &Identity, variable: &str) -> Result<()> {
        if self.is_vetted(variable) || self.recorded.as_ref() == Some(identity) {
            return Ok(());
        }
        let scope = match self.archive.warden.get() {
            Some(warden) => warden.vet(self, identity, variable)?,
            None if self.recorded.is_none() => Vetted::Whole,
            None => return Err(self.fault("changed after it was opened; load it again")),
        };
        let mut state = self.state.lock();
        if state.seen.as_ref().is_some_and(|seen| seen.as_ref() == Some(identity)) {
            match scope {
                Vetted::Whole => state.vetted_whole = true,
                Vetted::Variable => state.vetted.push(digest::of_bytes(variable.as_bytes())),
            }
        }
        Ok(())
    }

    /// Vets the file as last seen, before bytes cached from it are used.
    pub fn admit(self: &Arc<Self>, variable: &str) -> Result<()> {
        self.vet(&self.identity()?, variable)
    }

    /// The bytes that a reference names, checked against the file's size before anything is allocated.
    pub fn locate(self: &Arc<Self>, offset: u64, len: u64) -> Result<Range<u64>> {
        let within = |size: u64| {
            let end = if len == WHOLE_FILE { Some(size) } else { offset.checked_add(len) };
            end.filter(|&end| offset <= end && end <= size).map(|end| offset..end)
        };
        if let Some(range) = self.size().and_then(within).filter(|_| len != WHOLE_FILE || self.recorded.is_some()) {
            return Ok(range);
        }
        let size = self.look()?.ok_or_else(|| self.absent())?.size;
        within(size).ok_or_else(|| self.cut_short())
    }

    /// Fills `buffer` from `offset`, for `variable`.
    pub fn read_into(self: &Arc<Self>, variable: &str, offset: u64, buffer: &mut [u8]) -> Result<()> {
        if self.is_remote() {
            buffer.copy_from_slice(&self.read(variable, offset..offset + buffer.len() as u64)?);
            return Ok(());
        }
        self.until_steady(|| self.read_local(variable, offset, buffer))
    }

    pub fn read(self: &Arc<Self>, variable: &str, range: Range<u64>) -> Result<Bytes> {
        match &self.location {
            Location::Remote(remote) => self.until_steady(|| self.read_remote(remote, variable, range.clone())),
            Location::Local(_) => {
                let mut bytes = vec![0; (range.end - range.start) as usize];
                self.read_into(variable, range.start, &mut bytes).map(|()| bytes.into())
            }
        }
    }

    pub fn read_whole(self: &Arc<Self>, max_bytes: u64) -> Result<Bytes> {
        let range = self.locate(0, WHOLE_FILE)?;
        if range.end > max_bytes {
            return Err(self.fault(format!("is over the limit of {}", bytesize::ByteSize(max_bytes))));
        }
        self.read("", range)
    }

    /// Repeats an attempt that found the file changed, so that the new state gets vetted.
    fn until_steady<T>(&self, mut attempt: impl FnMut() -> Result<Option<T>>) -> Result<T> {
        let changing = || Error::unavailable(format!("{} keeps changing; try again later", self.location.name()));
        (0..3).find_map(|_| attempt().transpose()).unwrap_or_else(|| Err(changing()))
    }

    /// An error about this file. Clients get its name; its full location is for the operator.
    pub fn fault(&self, what: impl std::fmt::Display) -> Error {
        self.location.fault(what)
    }

    fn cut_short(&self) -> Error {
        self.fault(
            "is shorter than its index says, so it was cut or replaced; restore it, or run `zarrgate index` again",
        )
    }

    fn absent(&self) -> Error {
        self.fault("is missing; restore it, or use --remap if the archive has moved")
    }
}

fn stamp(location: &Location, identity: Option<&Identity>) -> Digest {
    let state = identity.map_or(0, |Identity { size, modified, etag }| {
        let etag = etag.as_ref().map_or(0, |etag| digest::of_bytes(etag.as_bytes()));
        digest::join([(*size).into(), *modified as u128, etag])
    });
    digest::join([location.digest(), state])
}
