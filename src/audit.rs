//! Guards an index that another tool made. It records nothing about its sources and is often silently wrong, so each
//! source's header is compared with it before that source's data is served.

mod census;
mod compare;

use std::collections::HashMap;
use std::sync::{Arc, Weak};

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use self::census::Census;
use self::compare::{Finding, Subject};
use crate::cache::DiskCache;
use crate::digest::{self, Digest};
use crate::error::{Error, Result};
use crate::model::{Dataset, Layout, Part, Slab, SlabSource, Stored, Variable};
use crate::pool;
use crate::source::{Identity, Location, Source, Vetted, Warden};

/// Part of the key of kept verdicts: raise it when the comparison changes.
const RULES_VERSION: u32 = 1;

struct Audit {
    /// As the index describes it.
    dataset: Dataset,
    /// By the variable's position.
    censuses: Vec<Mutex<Option<Arc<Census>>>>,
    /// The values of the index's coordinates, by the variable's id.
    coordinates: Mutex<HashMap<u64, Arc<compare::Coordinate>>>,
}

/// What was found in one source, by the variable's position.
type Findings = Vec<(usize, Finding)>;
/// A slab's start, end, digest, and the positions of its sources.
type NotedSlab = (u64, u64, u64, Vec<usize>);

/// What one start-up learned, kept in the cache folder for the next.
#[derive(Default, Serialize, Deserialize)]
struct Notes {
    index: Digest,
    /// Each source, with the identity that was examined and what was found.
    sources: Vec<(String, Option<Identity>, Findings)>,
    /// For each variable.
    slabs: Vec<Vec<NotedSlab>>,
}

/// Examines the local sources now and the remote ones at first use, and gives the dataset to serve.
pub(crate) fn guard(dataset: Dataset, index: &Location, disk: &DiskCache) -> Dataset {
    let censuses = dataset.variables.iter().map(|_| Mutex::default()).collect();
    let audit = Arc::new(Audit { dataset, censuses, coordinates: Mutex::default() });
    audit.dataset.sources.set_warden(Guard(Arc::downgrade(&audit)));
    let findings = if index.is_remote() { Vec::new() } else { audit.examine_local(index, disk) };

    let served = |(number, plain): (usize, &Arc<Variable>)| {
        let mut findings = findings.iter().filter(|found| found.0 == number).map(|found| &found.1);
        let mut stored = plain.parts[0].stored.clone();
        if let Some(stored) =
            stored.as_mut().filter(|_| findings.clone().any(|found| matches!(found, Finding::ZeroIsData)))
        {
            let mut layout = Layout::clone(&stored.layout);
            layout.meaning.packing.fill = None;
            *stored = Stored { layout: Arc::new(layout), ..stored.clone() };
        }
        let meaning = stored.as_ref().map_or(&plain.meaning, |stored| &stored.layout.meaning).clone();
        let parts = vec![Part { steps: plain.parts[0].steps.clone(), stored }];
        let mut variable = Variable::new(
            plain.path.clone(),
            plain.dims.clone(),
            plain.shape.clone(),
            plain.attrs.clone(),
            meaning,
            plain.axis,
            parts,
        );
        variable.slab_source = Some(Arc::new(SlabsOf(audit.clone(), number)));
        if let Some(fault) = findings.find_map(|found| found.fault(&plain.path)) {
            variable.fault = fault.into();
        }
        Arc::new(variable)
    };
    let Dataset { groups, variables, omitted, sources, digest } = &audit.dataset;
    Dataset {
        groups: groups.clone(),
        variables: variables.iter().enumerate().map(served).collect(),
        omitted: omitted.clone(),
        sources: sources.clone(),
        digest: *digest,
    }
}

/// The files that an index points to.
pub(crate) fn sources_of(dataset: &Dataset) -> Result<Vec<Arc<Source>>> {
    dataset.variables.iter().try_for_each(|variable| Census::take(variable).map(drop))?;
    Ok(dataset.sources.all())
}

impl Audit {
    fn census(&self, number: usize) -> Result<Arc<Census>> {
        let mut census = self.censuses[number].lock();
        if let Some(census) = &*census {
            return Ok(census.clone());
        }
        Ok(census.insert(Arc::new(Census::take(&self.dataset.variables[number])?)).clone())
    }

    /// Takes the censuses from the notes if they are of this index, and gives the earlier verdicts by location.
    fn recall(&self, notes: Notes) -> Option<HashMap<Digest, (Identity, Findings)>> {
        let known =
            notes.sources.iter().map(|source| Some(self.dataset.sources.get(Location::parse(&source.0).ok()?, None)));
        let known: Vec<Arc<Source>> = known.collect::<Option<_>>()?;
        for (census, slabs) in self.censuses.iter().zip(notes.slabs) {
            let slab = |(start, end, digest, sources): NotedSlab| {
                Some(Slab {
                    steps: start..end,
                    digest: digest.into(),
                    sources: sources.iter().map(|&at| known.get(at).cloned()).collect::<Option<_>>()?,
                })
            };
            *census.lock() = Some(Arc::new(Census::new(slabs.into_iter().map(slab).collect::<Option<_>>()?)));
        }
        Some(
            known
                .iter()
                .zip(notes.sources)
                .filter_map(|(source, (_, identity, findings))| Some((source.location.digest(), (identity?, findings))))
                .collect(),
        )
    }

    /// A source that cannot be examined now is left to its first read, which then reports why.
    fn examine_local(&self, index: &Location, disk: &DiskCache) -> Findings {
        let key = digest::join([index.digest(), RULES_VERSION.into()]);
        let notes = disk.note(key).and_then(|bytes| serde_json::from_slice::<Notes>(&bytes).ok());
        let recalled = notes.filter(|notes| notes.index == self.dataset.digest).and_then(|notes| self.recall(notes));
        let censuses: Vec<_> = (0..self.censuses.len()).map(|number| self.census(number).ok()).collect();
        let mut sources = self.dataset.sources.all();
        self.dataset.sources.recheck(false);
        let earlier = |source: &Source| {
            recalled
                .as_ref()?
                .get(&source.location.digest())
                .filter(|earlier| source.identity().is_ok_and(|now| now == earlier.0))
        };
        let is_due = |source: &Source| !source.is_remote() && source.size().is_some() && earlier(source).is_none();
        let mut verdicts: HashMap<Digest, _> = HashMap::new();
        let due: Vec<_> = sources.iter().filter(|source| is_due(source)).collect();
        let examined = pool::map(pool::cores(), due, |source| {
            let verdict = source
                .identity()
                .and_then(|identity| Ok((self.examine(source, &identity, 0..self.censuses.len())?, identity)));
            Ok(verdict.ok().map(|(findings, identity)| (source.location.digest(), (identity, findings))))
        });
        verdicts.extend(examined.into_iter().flatten().flatten());
        let fresh = recalled.is_none() || !verdicts.is_empty();
        let verdict_of = |source: &Source| verdicts.get(&source.location.digest()).or_else(|| earlier(source));

        let mut findings = Vec::new();
        for (source, (identity, found)) in
            sources.iter().filter(|source| !source.is_remote()).filter_map(|source| Some((source, verdict_of(source)?)))
        {
            // A variable with a fault is refused as a whole, so the source is sound for all that remains.
            source.trust(identity);
            findings.extend(found.iter().cloned());
        }
        findings.sort();
        if let Some(censuses) = censuses.into_iter().collect::<Option<Vec<_>>>().filter(|_| fresh) {
            sources.sort_by(|a, b| a.location.cmp(&b.location));
            let numbers: HashMap<_, _> = sources.iter().map(Arc::as_ptr).zip(0..).collect();
            let slab = |slab: &Slab| {
                (
                    slab.steps.start,
                    slab.steps.end,
                    slab.digest as u64,
                    slab.sources.iter().map(|source| numbers[&Arc::as_ptr(source)]).collect(),
                )
            };
            let noted = |source: &Arc<Source>| {
                let (identity, found) = (!source.is_remote()).then(|| verdict_of(source).cloned()).flatten().unzip();
                (source.location.to_string(), identity, found.unwrap_or_default())
            };
            let slabs = censuses.iter().map(|census| census.slabs.iter().map(slab).collect()).collect();
            let notes = Notes { index: self.dataset.digest, sources: sources.iter().map(noted).collect(), slabs };
            disk.keep_note(key, &serde_json::to_vec(&notes).unwrap_or_default());
        }
        findings
    }

    fn examine(
        &self,
        source: &Arc<Source>,
        identity: &Identity,
        variables: std::ops::Range<usize>,
    ) -> Result<Findings> {
        let Some(subject) = Subject::scan(source, identity)? else { return Ok(Vec::new()) };
        let mut findings = Vec::new();
        for number in variables {
            if let Ok(census) = self.census(number) {
                findings.extend(
                    subject.compare(self, &self.dataset.variables[number], &census)?.map(|found| (number, found)),
                );
            }
        }
        Ok(findings)
    }
}

struct SlabsOf(Arc<Audit>, usize);

impl SlabSource for SlabsOf {
    fn slabs(&self, _variable: &Variable) -> Result<Arc<[Slab]>> {
        Ok(self.0.census(self.1)?.slabs.clone())
    }
}

/// Weak, because the audit's variables hold the sources that hold this.
struct Guard(Weak<Audit>);

impl Warden for Guard {
    fn vet(&self, source: &Arc<Source>, identity: &Identity, variable: &str) -> Result<Vetted> {
        let audit = self.0.upgrade().ok_or_else(|| Error::unavailable("the dataset was replaced; try again"))?;
        let number = audit.dataset.variables.iter().position(|known| known.path == variable).unwrap_or(0);
        audit.census(number)?;
        let findings = audit.examine(source, identity, number..number + 1)?;
        findings
            .iter()
            .find_map(|found| found.1.fault(variable))
            .map_or(Ok(Vetted::Variable), |fault| Err(fault.note(&source.location)))
    }
}
