//! From what a user asks for to the arrays that are written, whatever the format.

use std::collections::{BTreeMap, HashSet};
use std::iter::zip;
use std::ops::Range;
use std::sync::Arc;

use super::clip::{Clip, unwrap_longitudes};
use super::item::{Item, Supply};
use crate::catalog::Served;
use crate::cf::{Calendar, Instant, TimeFilter};
use crate::digest::{self, Digest};
use crate::error::{Error, Result};
use crate::grid::{self, Region};
use crate::locate::{Bbox, NO_TIME, Positions, Times};
use crate::model::{Dataset, Variable};
use crate::read::Route;
use crate::reduce::{Fate, Means, Reduction, Statistic, patch, statistic_chunks};
use crate::series::{Pick, picked};
use crate::values::Attrs;
use crate::zarr::{ChunkShape, default_chunks};

/// A statistic is computed for about this many pixels at a time.
const STATISTIC_PIXELS: u64 = 1 << 20;
/// A download of at most this many pixels at each step is read as a series is.
const SERIES_PIXELS: u64 = 256;

#[derive(Debug, Clone, Default)]
pub(crate) struct Selection {
    /// With none, all are written.
    pub variables: Vec<String>,
    pub filter: TimeFilter,
    pub bbox: Option<Bbox>,
    /// One position along other dimensions, such as a level.
    pub picks: Vec<Pick>,
    pub statistic: Option<Statistic>,
    pub chunks: ChunkShape,
}

impl Selection {
    /// The named variables with those that describe them.
    fn variables<'a>(&self, dataset: &'a Dataset) -> Result<Vec<&'a Arc<Variable>>> {
        let named = self.variables.iter().map(|name| dataset.named(name)).collect::<Result<Vec<_>>>()?;
        let kept: HashSet<u64> =
            named.iter().flat_map(|&one| dataset.companions(one).into_iter().chain([one])).map(|one| one.id).collect();
        Ok(dataset.variables.iter().filter(|variable| named.is_empty() || kept.contains(&variable.id)).collect())
    }

    /// The dataset without the steps that the filter leaves out, if a window could not leave them out.
    pub(super) fn sieved(&self, served: &Served) -> Result<Option<Served>> {
        let mut has_holes = false;
        for variable in self.variables(&served.dataset)? {
            has_holes |= self.steps(served, variable)?.is_some_and(|(_, runs)| runs.len() > 1);
        }
        has_holes.then(|| served.narrowed(&self.variables, &self.filter)).transpose()
    }

    /// A variable's time dimension and the runs of steps to keep, if the filter applies to it.
    fn steps(&self, served: &Served, variable: &Variable) -> Result<Option<(usize, Vec<Range<u64>>)>> {
        let time = served.dataset.time_dim(variable).filter(|_| !self.filter.is_empty());
        time.map(|time| Ok((time, served.times(variable)?.steps_in_or_fail(&self.filter)?))).transpose()
    }

    fn clip<'a>(&self, served: &Served, variables: &'a [&Arc<Variable>]) -> Result<Clip> {
        let (dataset, mut clip, mut on_grid) = (&served.dataset, Clip::default(), false);
        for variable in variables {
            match self.steps(served, variable)? {
                Some((time, runs)) if runs.len() <= 1 => {
                    clip.keep(dataset, variable, time, runs.first().cloned().unwrap_or_default());
                }
                Some(_) => {
                    return Err(Error::request(format!(
                        "{} can only be cut to one period; use start and end",
                        variable.path
                    )));
                }
                None => {}
            }
            if let Some(bbox) = self.bbox.filter(|_| Positions::of(dataset, variable).is_some()) {
                let grid = served.grid(variable)?;
                clip.keep_boxes(dataset, variable, &grid.dims, &grid.boxes(&bbox, variable)?);
                on_grid = true;
            }
        }
        for pick in &self.picks {
            let has_dim = |variable: &'a &Arc<Variable>| Some((variable, dataset.dim_named(variable, &pick.dim)?));
            let Some((variable, dim)) = variables.iter().find_map(has_dim) else { continue };
            if clip.has(dataset, variable, dim) {
                return Err(Error::request(format!("{} is chosen twice; choose it in one way", variable.dims[dim])));
            }
            let in_grid = served.grid(variable).is_ok_and(|grid| grid.dims.contains(&variable.dims[dim]));
            let at = picked(served, variable, dim, pick, in_grid)?;
            clip.keep(dataset, variable, dim, at..at + 1);
        }
        if self.bbox.is_some() && !on_grid {
            return Err(Error::request("no variable has a latitude and a longitude; leave out the bbox"));
        }
        Ok(clip)
    }
}

pub(super) struct Plan {
    pub groups: BTreeMap<String, Attrs>,
    pub items: Vec<Item>,
    /// Names the sources and the selection.
    pub digest: Digest,
}

impl Plan {
    pub fn new(served: &Served, selection: &Selection, max_chunk_bytes: u64, means: Means) -> Result<Self> {
        let (dataset, statistic) = (&served.dataset, selection.statistic.as_ref());
        selection.chunks.check(dataset)?;
        statistic.map_or(Ok(()), |statistic| statistic.check(served))?;
        let variables = selection.variables(dataset)?;
        let (clip, mut items) = (selection.clip(served, &variables)?, Vec::new());
        for variable in variables {
            variable.fault.get().cloned().map_or(Ok(()), Err)?;
            let asked = selection.chunks.chunks_of(dataset, variable, max_chunk_bytes)?;
            let is_default = asked == default_chunks(dataset, variable, max_chunk_bytes);
            let mut item = Item::of(variable, clip.window(dataset, variable, 0..variable.dims.len()), asked);
            if let Some(statistic) = statistic {
                (item.dims, item.attrs) = statistic.describe(dataset, variable);
                match statistic.fate(dataset, variable) {
                    Fate::Dropped => continue,
                    Fate::Kept => {}
                    Fate::Reduced { time, op } => {
                        let reduction = Reduction::new(variable, time, &statistic.steps(served, variable)?, op);
                        item.supply = Supply::Statistic(
                            Arc::new(reduction),
                            patch(variable, time, STATISTIC_PIXELS.min(means.memory / 64)),
                        );
                        item.window =
                            clip.window(dataset, variable, (0..variable.dims.len()).filter(|&dim| dim != time));
                        item.meaning = op.meaning();
                        item.chunks.remove(time);
                        if selection.chunks == ChunkShape::default() {
                            item.chunks = statistic_chunks(variable, time, max_chunk_bytes);
                        }
                    }
                }
            }
            item.clip_chunks(is_default && selection.chunks == ChunkShape::default());
            if !is_default {
                item.check_fits("chunks", &item.chunks, max_chunk_bytes)?;
            }
            unwrap_longitudes(&mut item, means)?;
            items.push(item);
        }
        let digest = digest::join([dataset.digest, digest::of(&format!("{selection:?}"))]);
        Ok(Self { groups: dataset.groups.clone(), items, digest })
    }

    /// Reads small boxes from tiles, so that warming and earlier series make them quick.
    pub fn through_tiles(mut self, means: Means) -> Self {
        for item in &mut self.items {
            let step = item.variable.within(&item.whole(), &(0..1));
            let is_small = step.cells() <= SERIES_PIXELS && item.bytes(item.shape()) <= means.memory / 2;
            if is_small && matches!(item.supply, Supply::Variable(_)) {
                item.supply = Supply::Variable(Route::Tiles);
            }
        }
        self
    }

    /// The size before compression.
    pub fn bytes(&self) -> u64 {
        self.items.iter().map(|item| item.bytes(item.shape())).fold(0, u64::saturating_add)
    }

    /// Tells the ticket what writing all of it will decode, which may be too much.
    pub fn announce(&self, means: Means) -> Result<()> {
        let (tiled, others): (Vec<&Item>, Vec<&Item>) =
            self.items.iter().partition(|item| matches!(item.supply, Supply::Variable(Route::Tiles)));
        let prices = others.iter().map(|item| item.price(&item.groups(&item.chunks, means), means));
        means.ticket.commit_to(prices.fold(0, u64::saturating_add))?;
        let sources = |item: &&Item| item.window.pieces(&item.whole()).into_iter().map(|piece| piece.0).collect();
        let boxes: Vec<Vec<Region>> = tiled.iter().map(sources).collect();
        let reads: Vec<_> = zip(&tiled, &boxes).map(|(item, boxes)| (&*item.variable, &boxes[..])).collect();
        means.reader.check_cost(means.dataset, &reads, Route::Tiles, means.ticket)
    }

    /// The one time axis by which files can be named.
    pub fn timeline(&self, served: &Served) -> Result<Timeline> {
        let along_time = |item: &Item| {
            item.dim_named(&served.dataset, "time").map(|dim| (item.dims[dim].clone(), item.variable.clone()))
        };
        let timed: BTreeMap<String, Arc<Variable>> = self.items.iter().rev().filter_map(along_time).collect();
        let mut timed = timed.into_iter();
        let (Some((dim, variable)), None) = (timed.next(), timed.next()) else {
            return Err(Error::request(
                "a pattern needs one time dimension; pick variables with --var, and leave out --reduce",
            ));
        };
        Ok(Timeline { dim, times: served.times(&variable)? })
    }

    /// The part of the plan at some steps along a dimension.
    pub fn during(&self, dim: &str, steps: &Range<u64>, means: Means) -> Self {
        let narrowed = |item: &Item| {
            let mut item = item.clone();
            if let Some(time) = item.dims.iter().position(|own| own == dim) {
                item.window.region = item.window.region.with(time, steps.clone());
                item.clip_chunks(false);
            }
            // The next file will want what is left of these stored chunks.
            let is_small = grid::volume(item.shape()) < means.memory / 64;
            if is_small
                && matches!(item.supply, Supply::Variable(_))
                && item.price(&[item.whole()], means) > 2 * item.bytes(item.shape())
            {
                item.supply = Supply::Variable(Route::Chunks);
            }
            item
        };
        Self { groups: self.groups.clone(), items: self.items.iter().map(narrowed).collect(), digest: self.digest }
    }
}

pub(super) struct Timeline {
    pub dim: String,
    times: Arc<Times>,
}

impl Timeline {
    pub fn instants(&self) -> Result<(Calendar, &[Instant])> {
        let undated = || Error::request("a pattern needs a date for every time step; write one file instead");
        self.times.instants().filter(|(_, instants)| !instants.contains(&NO_TIME)).ok_or_else(undated)
    }
}
