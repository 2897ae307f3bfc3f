//! Decides whether an export may write where it was told to, and whether it goes on from an earlier run.
//!
//! A marker, named after the sources and options, stands beside the output for as long as that is unfinished.

use std::collections::HashSet;
use std::path::Path;
use std::sync::OnceLock;

use super::store::{Store, meant_as};
use crate::digest::Digest;
use crate::error::{Error, Result};
use crate::model::{ChunkRef, Dataset, RefCursor};
use crate::pool;
use crate::source::Location;

const MARKER: &str = ".zarrgate-export-";
/// What makes a folder a Zarr store, in the order in which readers look.
const ROOT_KEYS: [&str; 4] = ["zarr.json", ".zmetadata", ".zgroup", ".zarray"];

pub(super) fn exists(place: &Location) -> Error {
    Error::request(format!("{place} exists; give --overwrite to replace it, or choose another name"))
}

/// Keeps `--overwrite` from the sources. They are looked for only once something is about to be replaced.
pub(super) struct Guard<'a> {
    dataset: &'a Dataset,
    named: &'a [Location],
    /// Every source, and every folder that holds one.
    places: OnceLock<Result<HashSet<Location>>>,
}

impl<'a> Guard<'a> {
    pub fn new(dataset: &'a Dataset, named: &'a [Location]) -> Self {
        Self { dataset, named, places: OnceLock::new() }
    }

    pub fn check(&self, target: &Location) -> Result<()> {
        let places = self.places.get_or_init(|| self.places()).as_ref().map_err(Error::clone)?;
        if spellings(target).iter().any(|spelling| places.contains(spelling)) {
            return Err(Error::request(format!("{target} is or holds a source of this export; choose another name")));
        }
        Ok(())
    }

    fn places(&self) -> Result<HashSet<Location>> {
        let (mut sources, mut cursor) = (self.dataset.sources.all(), RefCursor::default());
        for variable in self.dataset.variables.iter().filter(|variable| variable.fault.get().is_none()) {
            sources.extend(variable.slabs()?.iter().flat_map(|slab| slab.sources.clone()));
            // A Zarr store is known only by the files of its chunks.
            for (stored, _) in variable.stored().filter(|(stored, _)| stored.source.is_none()) {
                if let ChunkRef::InFile(span) = cursor.get(stored, &vec![0; variable.shape.len()])? {
                    sources.extend(span.source);
                }
            }
        }
        let files: HashSet<&Location> = sources.iter().map(|source| &source.location).chain(self.named).collect();
        let mut places = HashSet::new();
        for mut place in files.into_iter().flat_map(spellings) {
            while places.insert(place.clone()) {
                place = place.parent();
            }
        }
        Ok(places)
    }
}

/// A place as it is given, and with its links resolved.
fn spellings(location: &Location) -> [Location; 2] {
    let resolved = location.as_local().and_then(|path| path.canonicalize().ok()).map(Location::Local);
    [location.clone(), resolved.unwrap_or_else(|| location.clone())]
}

pub(super) struct Destination<'a> {
    pub store: Store<'a>,
    marker: String,
}

impl<'a> Destination<'a> {
    pub fn new(store: Store<'a>, digest: Digest) -> Self {
        Self { store, marker: format!("{MARKER}{digest:032x}") }
    }

    pub fn mark(&self) -> Result<()> {
        self.store.put(&self.marker, &["An unfinished `zarrgate export`. Run it again to finish it.\n"])
    }

    pub fn unmark(&self) -> Result<()> {
        self.store.delete(&self.marker)
    }

    pub fn is_marked_locally(&self) -> bool {
        self.store.root.as_local().is_some_and(|root| root.join(&self.marker).exists())
    }

    /// Claims the whole store. Gives the keys that an earlier run of the same export has written.
    pub fn claim(&self, overwrite: bool, guard: &Guard) -> Result<HashSet<String>> {
        let root = self.store.root;
        if root.as_local().is_some_and(|path| path.exists() && !path.is_dir()) {
            return Err(Error::request(format!("{root} is not a folder; choose another name")));
        }
        let mut keys = self.store.keys()?;
        if keys.contains(&self.marker) && !overwrite {
            return Ok(self.without_empty(keys));
        }
        // Another part may be writing its marker just now.
        keys.retain(|key| meant_as(key).is_none());
        let unfinished = keys.iter().any(|key| key.starts_with(MARKER));
        if !keys.is_empty() {
            if !unfinished && !ROOT_KEYS.iter().any(|key| keys.contains(*key)) {
                return Err(Error::request(format!("{root} holds files and is not a Zarr store; choose another name")));
            }
            match (overwrite, unfinished) {
                (true, _) => guard.check(root).and_then(|()| self.clear(&keys))?,
                (false, false) => return Err(exists(root)),
                (false, true) => {
                    return Err(Error::request(format!(
                        "{root} holds an unfinished export of other sources or options; give --overwrite to start again"
                    )));
                }
            }
        }
        self.mark().map(|()| HashSet::new())
    }

    /// The keys of the objects that are finished.
    pub fn written(&self) -> Result<HashSet<String>> {
        self.store.keys().map(|keys| self.without_empty(keys))
    }

    /// After a power cut a file can be in place with nothing in it.
    fn without_empty(&self, mut keys: HashSet<String>) -> HashSet<String> {
        if let Some(root) = self.store.root.as_local() {
            keys.retain(|key| meant_as(key).is_some() || has_content(&root.join(key)));
        }
        keys
    }

    /// At any moment in this, the store neither opens nor resumes, and can still be overwritten.
    fn clear(&self, keys: &HashSet<String>) -> Result<()> {
        let clearing = Self::new(Store { ..self.store }, 0);
        clearing.mark()?;
        let describes = |key: &&String| key.starts_with(MARKER) || ROOT_KEYS.iter().any(|name| key.ends_with(name));
        let (first, rest): (Vec<_>, Vec<_>) = keys.iter().filter(|key| **key != clearing.marker).partition(describes);
        for keys in [first, rest] {
            pool::for_each(pool::width(self.store.root.is_remote()), keys, |key| self.store.delete(key))?;
        }
        self.store.prune();
        clearing.unmark()
    }
}

pub(super) fn has_content(path: &Path) -> bool {
    path.metadata().is_ok_and(|metadata| metadata.len() > 0)
}
