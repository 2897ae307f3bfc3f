//! What the sources of one dataset share.

use std::collections::HashMap;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, OnceLock};

use parking_lot::Mutex;

use super::{Confinement, Identity, Location, Source, Stores, local};
use crate::error::{Cause, Result};
use crate::pool;

/// Decides whether an index's references hold for a file whose identity the index does not vouch for.
pub(crate) trait Warden: Send + Sync {
    fn vet(&self, source: &Arc<Source>, identity: &Identity, variable: &str) -> Result<Vetted>;
}

/// How far a warden's approval goes.
pub(crate) enum Vetted {
    Whole,
    Variable,
}

pub(crate) struct Archive {
    pub stores: Arc<Stores>,
    /// `None` for local files that the operator named.
    pub(super) confinement: Option<Arc<Confinement>>,
    /// What redirects may lead to, and where credentials come from.
    pub(super) allowed: Arc<Confinement>,
    pub(super) warden: OnceLock<Box<dyn Warden>>,
    pub(super) drift: AtomicU64,
}

impl Archive {
    /// For sources that the operator named.
    pub fn trusted(stores: &Arc<Stores>, allowed: Confinement) -> Arc<Self> {
        Self::new(stores, None, Arc::new(allowed))
    }

    /// For sources that an index named.
    pub fn confined(stores: &Arc<Stores>, allowed: Confinement) -> Arc<Self> {
        let allowed = Arc::new(allowed);
        Self::new(stores, Some(allowed.clone()), allowed)
    }

    fn new(stores: &Arc<Stores>, confinement: Option<Arc<Confinement>>, allowed: Arc<Confinement>) -> Arc<Self> {
        Arc::new(Self {
            stores: stores.clone(),
            confinement,
            allowed,
            warden: OnceLock::new(),
            drift: AtomicU64::new(0),
        })
    }

    /// A fresh archive under the same rules.
    pub fn without_warden(&self) -> Arc<Self> {
        Self::new(&self.stores, self.confinement.clone(), self.allowed.clone())
    }

    /// Every file under a folder or under a prefix of a bucket.
    pub fn list(&self, folder: &Location) -> Result<Vec<(Location, Identity)>> {
        match folder {
            Location::Local(path) => {
                local::list(path).map_err(|error| folder.fault(format!("cannot be listed: {error}")))
            }
            Location::Remote(remote) => self.permit_remote(remote).and_then(|_| self.stores.list(remote)),
        }
    }

    /// The identity of a file now, or `None` if it is absent.
    pub fn look(&self, location: &Location) -> Result<Option<Identity>> {
        match location {
            Location::Local(path) => local::look(path)
                .map_err(|error| location.fault(format!("cannot be read: {error}")).because(Cause::Unreadable)),
            Location::Remote(remote) => {
                self.permit_remote(remote)?;
                self.stores.head(remote, &self.allowed)
            }
        }
    }
}

/// The sources of one dataset, one object for each file.
pub(crate) struct Sources {
    pub archive: Arc<Archive>,
    known: Mutex<HashMap<Location, Arc<Source>>>,
    any_remote: AtomicBool,
}

impl Sources {
    pub fn new(archive: Arc<Archive>) -> Arc<Self> {
        Arc::new(Self { archive, known: Mutex::default(), any_remote: AtomicBool::new(false) })
    }

    pub fn get(&self, location: Location, recorded: Option<Identity>) -> Arc<Source> {
        self.any_remote.fetch_or(location.is_remote(), Ordering::Relaxed);
        let mut known = self.known.lock();
        known
            .entry(location)
            .or_insert_with_key(|location| Source::new(location.clone(), recorded, &self.archive))
            .clone()
    }

    pub fn all(&self) -> Vec<Arc<Source>> {
        self.known.lock().values().cloned().collect()
    }

    /// Whether any source met so far is remote.
    pub fn any_remote(&self) -> bool {
        self.any_remote.load(Ordering::Relaxed)
    }

    pub fn set_warden(&self, warden: impl Warden + 'static) {
        let _ = self.archive.warden.set(Box::new(warden));
    }

    /// Changes whenever a source is seen to change. The same files in the same state give the same number.
    pub fn drift(&self) -> u64 {
        self.archive.drift.load(Ordering::Relaxed)
    }

    /// Looks again at every local source, or at the remote ones in use. One that cannot be looked at counts as changed.
    pub fn recheck(&self, remote: bool) {
        let mut due = self.all();
        due.retain(|source| source.is_remote() == remote && (!remote || source.was_seen()));
        let _ = pool::for_each(pool::width(remote), due.chunks(if remote { 1 } else { 512 }), |batch| {
            batch.iter().filter(|source| source.look().is_err()).for_each(|source| source.note_seen(None));
            Ok(())
        });
    }
}
