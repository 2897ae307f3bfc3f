//! The datasets of a running server, and how they follow their sources.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use parking_lot::{Mutex, RwLock};

use super::{Engine, Loader, Served, Spec};
use crate::digest::Digest;
use crate::error::{Error, Kind, Result, listed, unpanicked};
use crate::model::{Slab, Variable};

const REMOTE_RECHECK: Duration = Duration::from_hours(1);

#[derive(Clone)]
pub(crate) enum Status {
    Loading,
    Ready(Arc<Served>),
    Broken(Error),
}

#[derive(Clone)]
struct Entry {
    spec: Spec,
    status: Status,
    /// The state of the sources when they were last tried.
    fingerprint: Option<Digest>,
}

pub(crate) struct Catalog {
    pub engine: Arc<Engine>,
    entries: RwLock<Vec<Entry>>,
    /// One load at a time.
    loading: Mutex<()>,
    started: AtomicBool,
}

impl Catalog {
    /// The datasets are listed at once, and ready after [`Self::load`].
    pub fn new(engine: Arc<Engine>, specs: &[Spec]) -> Self {
        let entries =
            specs.iter().map(|spec| Entry { spec: spec.clone(), status: Status::Loading, fingerprint: None }).collect();
        Self { engine, entries: RwLock::new(entries), loading: Mutex::new(()), started: AtomicBool::new(false) }
    }

    /// Whether the first load is over. A dataset that a reload adds does not make the server unready.
    pub fn has_started(&self) -> bool {
        self.started.load(Ordering::Relaxed)
    }

    pub fn statuses(&self) -> Vec<(String, Status)> {
        self.entries.read().iter().map(|entry| (entry.spec.id.clone(), entry.status.clone())).collect()
    }

    pub fn ready(&self) -> Vec<Arc<Served>> {
        self.statuses()
            .into_iter()
            .filter_map(|(_, status)| if let Status::Ready(served) = status { Some(served) } else { None })
            .collect()
    }

    pub fn get(&self, id: &str) -> Result<Arc<Served>> {
        let entries = self.entries.read();
        match entries.iter().find(|entry| entry.spec.id == id).map(|entry| &entry.status) {
            Some(Status::Ready(served)) => Ok(served.clone()),
            Some(Status::Loading) => {
                Err(Error::unavailable(format!("the dataset {id} is still loading; try again shortly")))
            }
            Some(Status::Broken(why)) => {
                Err(Error::unavailable(format!("the dataset {id} could not be loaded: {}", why.message())))
            }
            None => Err(Error::new(
                Kind::NotFound,
                format!(
                    "there is no dataset {id:?}; the datasets are {}",
                    listed(entries.iter().map(|entry| &entry.spec.id))
                ),
            )),
        }
    }

    /// Makes these the datasets. One that fails to load keeps what it had, and does not affect the others.
    pub fn load(&self, specs: &[Spec]) {
        let _turn = self.loading.lock();
        let old = self.entries.read().clone();
        let entry = |spec: &Spec| {
            let status =
                old.iter().find(|entry| entry.spec.id == spec.id).map_or(Status::Loading, |entry| entry.status.clone());
            Entry { spec: spec.clone(), status, fingerprint: None }
        };
        *self.entries.write() = specs.iter().map(entry).collect();
        let _ = crate::pool::for_each(4, 0..specs.len(), |at| {
            self.refresh(at, false);
            Ok(())
        });
        self.started.store(true, Ordering::Relaxed);
    }

    /// Takes up the files that have appeared since, where they only add steps.
    pub fn take_appends(&self) {
        let _turn = self.loading.lock();
        let entries = self.entries.read().clone();
        for (at, entry) in entries.iter().enumerate() {
            let fingerprint = Loader::new(&self.engine, &entry.spec).and_then(|loader| loader.fingerprint()).ok();
            if fingerprint.is_some() && fingerprint != entry.fingerprint {
                self.entries.write()[at].fingerprint = fingerprint;
                self.refresh(at, true);
            }
        }
    }

    fn refresh(&self, at: usize, only_appends: bool) {
        let Entry { spec, status, .. } = self.entries.read()[at].clone();
        let old = if let Status::Ready(old) = status { Some(old) } else { None };
        let tables = old
            .iter()
            .flat_map(|old| &old.dataset.variables)
            .flat_map(|variable| variable.stored().filter_map(|(stored, _)| stored.table.as_ref()?.name()));
        let in_use = tables.collect::<std::collections::BTreeSet<_>>().into_iter().map(String::from).collect();
        let loaded = unpanicked(|| Loader::new(&self.engine, &spec)?.load(in_use));
        let status = match (loaded, old) {
            (Ok(new), Some(old)) if only_appends && new.version_number() == old.version_number() => return,
            (Ok(new), Some(old)) => match only_appends.then(|| why_not_an_append(&old, &new)).flatten() {
                Some(why) => {
                    return tracing::warn!(
                        "{}: the new files are not taken up, because {why}; send SIGHUP to reload",
                        spec.id
                    );
                }
                None => {
                    tracing::info!("{}: reloaded as version {}", spec.id, new.version());
                    Status::Ready(Arc::new(new))
                }
            },
            (Ok(new), None) => Status::Ready(Arc::new(new)),
            (Err(error), Some(_)) => {
                // The cause may pass while the files stay the same.
                self.entries.write()[at].fingerprint = None;
                return tracing::error!("{}: the reload failed, so the old dataset stays: {error}", spec.id);
            }
            (Err(error), None) => {
                tracing::error!("{}: {error}", spec.id);
                Status::Broken(error)
            }
        };
        self.entries.write()[at].status = status;
    }

    /// Looks at the sources again and again, so that nothing cached outlives a change for long. Never returns.
    pub fn keep_rechecking(&self) {
        let (mut pause, mut remote_due) = (Duration::from_secs(1), Instant::now() + REMOTE_RECHECK);
        loop {
            std::thread::sleep(pause);
            let started = Instant::now();
            self.ready().iter().for_each(|served| served.dataset.sources.recheck(false));
            // As often as costs half a percent of the time, within the promised minute.
            pause = (started.elapsed() * 200).clamp(Duration::from_secs(1), Duration::from_secs(30));
            if started >= remote_due {
                remote_due = started + REMOTE_RECHECK;
                let datasets = self.ready();
                std::thread::spawn(move || datasets.iter().for_each(|served| served.dataset.sources.recheck(true)));
            }
        }
    }
}

/// A client that opened `old` must read the same values at the same keys of `new`.
fn why_not_an_append(old: &Served, new: &Served) -> Option<String> {
    let (Ok(old_view), Ok(new_view)) = (old.view(None), new.view(None)) else {
        return Some("they cannot be served".into());
    };
    for (before, node) in old.dataset.variables.iter().zip(&old_view.hierarchy.arrays) {
        let found = new
            .dataset
            .variables
            .iter()
            .zip(&new_view.hierarchy.arrays)
            .find(|(variable, _)| variable.path == before.path);
        let Some((after, new_node)) = found else { return Some(format!("{} would go", before.path)) };
        let same_grid = before.dims == after.dims
            && before.within(&before.whole(), &(0..0)) == after.within(&after.whole(), &(0..0));
        if !same_grid || before.meaning != after.meaning || before.attrs.get("units") != after.attrs.get("units") {
            return Some(format!("the grid, type, packing or units of {} would change", before.path));
        }
        let is_axis = old.dataset.is_axis(before);
        let tilings = |variable: &Variable| {
            variable
                .stored()
                .map(|(stored, _)| variable.within(&crate::grid::Region::whole(&stored.layout.chunks), &(0..0)))
                .collect::<std::collections::HashSet<_>>()
        };
        if !is_axis
            && ((&node.chunks, node.encoding) != (&new_node.chunks, new_node.encoding)
                || !tilings(after).is_subset(&tilings(before)))
        {
            return Some(format!("the chunks of {} would change", before.path));
        }
        let values = |served: &Served, variable: &Variable| served.coordinate(variable, &before.whole()).ok();
        let marks = |slab: &Slab| {
            (
                slab.steps.clone(),
                slab.digest,
                slab.sources
                    .iter()
                    .map(|source| (source.location.clone(), source.recorded.clone()))
                    .collect::<Vec<_>>(),
            )
        };
        let kept = match (before.slabs(), after.slabs()) {
            _ if is_axis || before.whole().cells() <= 64 && before.shape == after.shape => {
                values(old, before).is_some_and(|cells| Some(cells) == values(new, after))
            }
            (Ok(before), Ok(after)) => before.iter().map(marks).eq(after.iter().take(before.len()).map(marks)),
            _ => false,
        };
        if !kept {
            return Some(format!("earlier steps of {} would change or move", before.path));
        }
    }
    None
}
