//! A dataset as zarrgate sees it, whatever it was loaded from.
//!
//! A [`Variable`] is a run of [`Part`]s along one dimension, each stored in its own way. A plain kerchunk array or a
//! variable of one file is the case of one part.

mod axes;
mod header;
mod refs;
mod variable;

use std::collections::BTreeMap;
use std::sync::Arc;

pub(crate) use axes::{find_time, has_series, is_time_name};
pub(crate) use header::{ArraySpec, Header};
pub(crate) use refs::{ChunkRef, MemoryTable, Page, RefCursor, RefTable, Span, Tables};
pub(crate) use variable::{Layout, Part, Slab, SlabSource, Stored, Variable};

use crate::digest::Digest;
use crate::error::{Error, Kind, Result, listed};
use crate::source::Sources;
use crate::values::Attrs;

#[derive(Clone)]
pub(crate) struct Dataset {
    /// The attributes of each group by its path; the root is the empty path.
    pub groups: BTreeMap<String, Attrs>,
    pub variables: Vec<Arc<Variable>>,
    /// Variables that cannot be served, each with the reason.
    pub omitted: BTreeMap<String, String>,
    pub sources: Arc<Sources>,
    /// Names what was loaded. With the sources' drift it makes the version.
    pub digest: Digest,
}

/// The group and the name in a path such as `forecast/t2m`.
pub(crate) fn split_path(path: &str) -> (&str, &str) {
    path.rsplit_once('/').unwrap_or(("", path))
}

pub(crate) fn join_path(group: &str, name: &str) -> String {
    if group.is_empty() { name.into() } else { format!("{group}/{name}") }
}

/// A group and the groups above it, ending with the root.
pub(crate) fn lineage(group: &str) -> impl Iterator<Item = &str> {
    std::iter::successors(Some(group), |group| (!group.is_empty()).then(|| split_path(group).0))
}

/// Whether a user's word could mean the variable at `path`. Either may leave out the groups.
pub(crate) fn may_name(word: &str, path: &str) -> bool {
    [(word, path), (word, split_path(path).1), (split_path(word).1, path)]
        .iter()
        .any(|(a, b)| a.eq_ignore_ascii_case(b))
}

impl Dataset {
    pub fn get(&self, path: &str) -> Option<&Arc<Variable>> {
        self.variables.iter().find(|variable| variable.path == path)
    }

    /// A variable that a user named. Letter case and groups matter only where they tell two variables apart.
    pub fn named(&self, path: &str) -> Result<&Arc<Variable>> {
        let path = path.trim().trim_start_matches('/');
        self.check_not_omitted(path)?;
        let mut alike = self.variables.iter().filter(|variable| may_name(path, &variable.path));
        self.get(path).or_else(|| alike.next().filter(|_| alike.next().is_none())).ok_or_else(|| {
            let valid = listed(self.variables.iter().map(|variable| &variable.path));
            Error::request(format!("there is no variable {path:?}; the variables are {valid}"))
        })
    }

    pub fn check_not_omitted(&self, path: &str) -> Result<()> {
        self.omitted
            .get(path)
            .map_or(Ok(()), |why| Err(Error::new(Kind::Data, format!("{path} cannot be served: {why}"))))
    }

    /// What a name means from inside a variable's group: the nearest match on the way up.
    pub fn in_scope(&self, of: &Variable, name: &str) -> Option<&Arc<Variable>> {
        match name.strip_prefix('/') {
            Some(path) => self.get(path),
            None => lineage(of.group()).find_map(|group| self.get(&join_path(group, name))),
        }
    }

    /// Repeats a read of a variable during which a source was found changed, since its result may mix two states.
    pub fn steadily<T>(&self, variable: &Variable, mut read: impl FnMut() -> Result<T>) -> Result<T> {
        for _ in 0..4 {
            let (drift, result) = (self.sources.drift(), read()?);
            if self.sources.drift() == drift {
                return Ok(result);
            }
        }
        Err(Error::unavailable(format!("the files of {} keep changing; try again later", variable.path)))
    }

    /// Names this state of the dataset. Replicas on the same files agree on it.
    pub fn version(&self) -> u64 {
        (self.digest as u64).wrapping_add(self.sources.drift())
    }
}
