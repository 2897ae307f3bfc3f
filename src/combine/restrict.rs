//! Narrows a dataset to some variables and some of its time steps.

use std::collections::hash_map::Entry;
use std::collections::{HashMap, HashSet};
use std::ops::Range;
use std::sync::Arc;

use crate::cf::TimeFilter;
use crate::digest;
use crate::error::Result;
use crate::grid;
use crate::locate::Times;
use crate::model::{Dataset, Part, Slab, SlabSource, Stored, Variable};
use crate::read::read_uncached;

/// The same variable with its values in memory, as one chunk.
pub(crate) fn inlined(variable: &Variable) -> Result<Variable> {
    let stored =
        Stored::inline(variable.meaning.clone(), &variable.shape, &read_uncached(variable, &variable.whole())?);
    Ok(Variable::single(
        variable.path.clone(),
        variable.dims.clone(),
        variable.shape.clone(),
        variable.attrs.clone(),
        variable.axis,
        stored,
    ))
}

/// Named variables keep their coordinates; with no names, all are kept.
pub(crate) fn restrict(mut dataset: Dataset, names: &[String], filter: &TimeFilter) -> Result<Dataset> {
    if !names.is_empty() {
        let named = names.iter().map(|name| dataset.named(name)).collect::<Result<Vec<_>>>()?;
        let kept: HashSet<u64> = named
            .iter()
            .flat_map(|variable| dataset.companions(variable).into_iter().chain([*variable]))
            .map(|variable| variable.id)
            .collect();
        dataset.variables.retain(|variable| kept.contains(&variable.id));
        dataset.omitted.clear();
    }
    if !filter.is_empty() {
        let mut known = HashMap::<_, Arc<[Range<u64>]>>::new();
        let mut narrowed = Vec::new();
        for variable in &dataset.variables {
            let Some(dim) = dataset.time_dim(variable).filter(|&dim| dim == variable.axis) else {
                narrowed.push(variable.clone());
                continue;
            };
            let key = (&variable.dims[dim], variable.shape[dim]);
            let runs = match known.entry(key) {
                Entry::Occupied(known) => known.get().clone(),
                Entry::Vacant(unknown) => unknown
                    .insert(Times::of(&dataset, variable, dim, &read_uncached)?.steps_in_or_fail(filter)?.into())
                    .clone(),
            };
            narrowed.push(Arc::new(if dataset.is_axis(variable) && variable.fault.get().is_none() {
                inlined(&in_runs(&Arc::new(inlined(variable)?), runs))?
            } else {
                in_runs(variable, runs)
            }));
        }
        dataset.variables = narrowed;
    }
    dataset.digest = digest::join([dataset.digest, digest::of(&(names, format!("{filter:?}")))]);
    Ok(dataset)
}

/// For each run, the run and where it starts once the steps between runs are gone.
fn placed(runs: &[Range<u64>]) -> impl Iterator<Item = (&Range<u64>, u64)> {
    runs.iter().scan(0, |next, run| Some((run, std::mem::replace(next, *next + run.end - run.start))))
}

fn moved(steps: &Range<u64>, run: &Range<u64>, to: u64) -> Range<u64> {
    let kept = grid::overlap(steps, run);
    kept.start - run.start + to..kept.end - run.start + to
}

fn in_runs(whole: &Arc<Variable>, runs: Arc<[Range<u64>]>) -> Variable {
    let cut = |part: &Part, run: &Range<u64>, to: u64| {
        let dropped = run.start.saturating_sub(part.steps.start);
        let stored = part
            .stored
            .clone()
            .map(|stored| Stored { skip: if stored.repeated { 0 } else { stored.skip + dropped }, ..stored });
        Part { steps: moved(&part.steps, run, to), stored }
    };
    let parts: Vec<Part> =
        placed(&runs).flat_map(|(run, to)| whole.parts_in(run).iter().map(move |part| cut(part, run, to))).collect();
    let mut shape = whole.shape.clone();
    shape[whole.axis] = parts.last().map_or(0, |last| last.steps.end);
    let mut narrowed = Variable::new(
        whole.path.clone(),
        whole.dims.clone(),
        shape,
        whole.attrs.clone(),
        whole.meaning.clone(),
        whole.axis,
        parts,
    );
    narrowed.slab_source =
        whole.slab_source.is_some().then(|| Arc::new(SlabsInRuns { whole: whole.clone(), runs }) as _);
    narrowed.fault = whole.fault.clone();
    narrowed
}

struct SlabsInRuns {
    whole: Arc<Variable>,
    runs: Arc<[Range<u64>]>,
}

impl SlabSource for SlabsInRuns {
    fn slabs(&self, _narrowed: &Variable) -> Result<Arc<[Slab]>> {
        let slabs = self.whole.slabs()?;
        let in_run = |(run, to): (&Range<u64>, u64)| {
            let touched = slabs[slabs.partition_point(|slab| slab.steps.end <= run.start)..]
                .iter()
                .take_while(|slab| slab.steps.start < run.end);
            let cut = |slab: &Slab| Slab {
                steps: moved(&slab.steps, run, to),
                digest: digest::join([slab.digest, run.start.saturating_sub(slab.steps.start).into()]),
                sources: slab.sources.clone(),
            };
            touched.map(cut).collect::<Vec<_>>()
        };
        Ok(placed(&self.runs).flat_map(in_run).collect())
    }
}
