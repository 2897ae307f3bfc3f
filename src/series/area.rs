//! Reduces an area to one value for each step, a block of source chunks at a time.

use super::select::Selection;
use super::statistic::{Op, Tally};
use crate::catalog::Served;
use crate::error::Result;
use crate::grid::{self, Region};
use crate::pool;
use crate::read::{self, Route, Ticket};
use crate::values::{Array, DType};

const BLOCK_BYTES: u64 = 1 << 20;
/// Blocks are read in rounds of this many, so that their tallies do not pile up.
const ROUND: usize = 512;
const REMOTE_BLOCKS_AT_ONCE: usize = 32;

fn width(served: &Served) -> usize {
    if served.dataset.sources.any_remote() { REMOTE_BLOCKS_AT_ONCE } else { pool::cores() }
}

pub(super) fn memory_bytes(selection: &Selection, steps: u64) -> u64 {
    let weights: usize = selection.weights.iter().map(Vec::len).sum();
    let cells: u64 = selection.regions.iter().map(Region::cells).sum();
    24 * steps
        + 16 * weights as u64
        + (cells * selection.variable.meaning.dtype.size() as u64).min(2 * BLOCK_BYTES * pool::cores() as u64)
}

pub(super) fn reduce(served: &Served, selection: &Selection, op: Op, ticket: &Ticket) -> Result<Array> {
    let (variable, time, route) = (selection.variable, selection.time, selection.route());
    let steps = selection.regions[0].range(time);
    let mut tallies = vec![Tally::default(); (steps.end - steps.start) as usize];
    for (region, weights) in selection.regions.iter().zip(&selection.weights).filter(|(region, _)| !region.is_empty()) {
        let (flat, weights) = (region.with(time, 0..1), Array::from_cells(DType::F64, weights));
        let fits_tiles = route == Route::Tiles && region.cells() <= 16 * BLOCK_BYTES;
        let blocks = if fits_tiles { vec![region.clone()] } else { read::blocks(variable, region, BLOCK_BYTES) };
        for round in blocks.chunks(ROUND) {
            let tallied = pool::map(width(served), round, |block| {
                let weights = weights.cut(&flat, &block.with(time, 0..1));
                if weights.cells::<f64>().iter().all(|&weight| weight == 0.0) {
                    return Ok(Vec::new());
                }
                let stored = served.reader.read(
                    &served.dataset,
                    variable,
                    block,
                    if fits_tiles { route } else { Route::Once },
                    ticket,
                )?;
                Ok(pool::compute(|| tally_steps(selection, block, &stored, weights.cells(), op)))
            })?;
            // Merged in order, so that the same request always gives the same last digit.
            for (block, tallied) in round.iter().zip(tallied) {
                let totals = &mut tallies[(block.start[time] - steps.start) as usize..];
                totals.iter_mut().zip(tallied).for_each(|(total, tally)| *total = op.merge(*total, tally));
            }
        }
    }
    Ok(op.results(tallies))
}

fn tally_steps(selection: &Selection, block: &Region, stored: &Array, weights: &[f64], op: Op) -> Vec<Tally> {
    /// Unpacked this many at a time, so that they are still in the processor's cache when tallied.
    const BATCH_CELLS: usize = 8192;
    let (meaning, steps) = (&selection.variable.meaning, block.shape[selection.time] as usize);
    let (run, float) = (grid::volume(&block.shape[selection.time + 1..]) as usize, meaning.float_dtype());
    let (mut tallies, batch) = (vec![Tally::default(); steps], BATCH_CELLS.next_multiple_of(run));
    for start in (0..stored.len()).step_by(batch) {
        let values = meaning.physical_of(stored, start..stored.len().min(start + batch), float);
        for (number, at) in (start / run..).zip((0..values.len()).step_by(run)) {
            let weights = &weights[number / steps * run..];
            let tally = if float == DType::F32 {
                op.tally(&values.cells::<f32>()[at..at + run], weights)
            } else {
                op.tally(&values.cells::<f64>()[at..at + run], weights)
            };
            tallies[number % steps] = op.merge(tallies[number % steps], tally);
        }
    }
    tallies
}
