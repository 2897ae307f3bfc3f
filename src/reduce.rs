//! Statistics over time for each pixel.
//!
//! The work is done on stored numbers, and only its results are unpacked. Moments are gathered as the files go by.
//! Percentiles need each pixel's whole history at once, so they go through the blocked transpose.

#![expect(clippy::inline_always, reason = "only inlined code is compiled for the wider vectors")]

mod moments;
mod op;
mod rank;
mod statistic;
mod steps;
mod strip;
mod view;

use std::iter::zip;

use parking_lot::Mutex;

pub(crate) use op::Op;
pub(crate) use statistic::{Fate, Statistic};
pub(crate) use view::{StatisticView, statistic_chunks};

use self::moments::Moment;
use self::rank::Bracket;
use self::steps::Selection;
use self::strip::Strips;
use crate::error::Result;
use crate::grid::{self, Cells, Dims, Region};
use crate::model::{Dataset, Variable};
use crate::pool;
use crate::read::{Form, Reader, Route, Ticket, Transpose, price};
use crate::values::{Array, DType, Meaning, Packing, Scalar};

/// A read of this size is still in the processor's cache when it is summed.
const SLAB_BYTES: u64 = 8 << 20;
/// The pixels whose moments are gathered together, unless one stored chunk has more.
const COLUMN_PIXELS: u64 = 1 << 16;
/// Time is summed in this many shares, whatever the number of cores, so that rounding is the same on every machine.
const SHARES: u64 = 32;
/// The keys that one job makes for percentiles.
const JOB_BYTES: usize = 4 << 20;

/// A variable's cells as the statistics see them.
struct Stored {
    dtype: DType,
    masks: Vec<Scalar>,
    /// Unpacks a stored number that is held as a float.
    unpacking: Meaning,
}

impl Stored {
    fn of(meaning: &Meaning) -> Self {
        let dtype = meaning.true_dtype();
        let default_fill = matches!(dtype, DType::F32 | DType::F64).then(|| dtype.default_fill());
        let mut masks: Vec<Scalar> = meaning.packing.masks().chain(default_fill).collect();
        masks.retain(|&mask| !dtype.to_f64(mask).is_nan());
        masks.dedup();
        let Packing { scale, offset, single, .. } = meaning.packing;
        let packing = Packing { scale, offset, single, ..Packing::default() };
        Self { dtype, masks, unpacking: Meaning { dtype: meaning.float_dtype(), packing } }
    }

    fn scale(&self) -> f64 {
        self.unpacking.packing.scale.unwrap_or(1.0)
    }

    /// Whether unpacking reverses the order of the values.
    fn descends(&self) -> bool {
        self.scale() < 0.0
    }

    /// The physical values of stored numbers, to the last bit as any other read gives them.
    fn unpack(&self, numbers: impl Iterator<Item = f64>) -> Array {
        let numbers = Array::from_cells(DType::F64, &numbers.collect::<Vec<f64>>());
        self.unpacking.unpack(&Meaning::plain(DType::F64).unpack(&numbers, self.unpacking.dtype), DType::F64)
    }
}

/// What a statistic is read through, and within.
#[derive(Clone, Copy)]
pub(crate) struct Means<'a> {
    pub reader: &'a Reader,
    pub dataset: &'a Dataset,
    pub memory: u64,
    pub ticket: &'a Ticket,
}

/// One statistic of one variable. An area is a box of the variable without its time dimension.
pub(crate) struct Reduction {
    op: Op,
    time: usize,
    selection: Selection,
    stored: Stored,
}

impl Reduction {
    /// `steps` are the sorted positions along `time` that count.
    pub fn new(variable: &Variable, time: usize, steps: &[u64], op: Op) -> Self {
        Self { op, time, selection: Selection::new(variable, time, steps), stored: Stored::of(&variable.meaning) }
    }

    fn through_time(&self, area: &Region) -> Region {
        let mut ranges: Vec<_> = area.ranges().collect();
        ranges.insert(self.time, self.selection.hull());
        ranges.into_iter().collect()
    }

    fn flattened(&self, region: &Region) -> Region {
        region.ranges().enumerate().filter(|(dim, _)| *dim != self.time).map(|(_, range)| range).collect()
    }

    fn transpose<'a>(&'a self, area: &Region, means: Means<'a>) -> Transpose<'a> {
        let (Means { reader, ticket, .. }, region) = (means, self.through_time(area));
        let unit = region.shape.iter().enumerate().map(|(dim, &len)| if dim == self.time { len } else { 1 }).collect();
        // The rest is for keys and results.
        let memory = means.memory / 4 * 3;
        Transpose { reader, variable: &self.selection.variable, region, unit, form: Form::Served, memory, ticket }
    }

    /// The bytes that [`Self::compute`] decodes.
    pub fn price(&self, area: &Region, means: Means) -> u64 {
        let boxes: Vec<Region> = match self.op {
            _ if self.through_time(area).is_empty() => Vec::new(),
            Op::Percentile(_) => self.transpose(area, means).groups().collect(),
            _ => vec![self.through_time(area)],
        };
        boxes.chunks(1).map(|one| price(&self.selection.variable, one)).fold(0, u64::saturating_add)
    }

    /// The statistic of each pixel of an area, in the type that [`Op::meaning`] names.
    pub fn compute(&self, area: &Region, means: Means) -> Result<Array> {
        let nothing = if matches!(self.op, Op::Sum | Op::Count) { 0.0 } else { f64::NAN };
        let result = Mutex::new(Array::filled(DType::F64, area.cells() as usize, DType::F64.float(nothing)));
        let keep = |block: &Region, values: Vec<f64>| {
            let (piece, cells) = (self.flattened(block), Cells::plain(bytemuck::cast_slice(&values), 8));
            cells.copy_to(&piece.walk_to(&piece), result.lock().bytes_mut(), &area.walk_to(&piece), &piece.shape);
            Ok(())
        };
        match self.op {
            _ if self.through_time(area).is_empty() => {}
            Op::Percentile(percent) => {
                let transpose = self.transpose(area, means);
                transpose.run(&transpose.groups().collect::<Vec<_>>(), |block, cells| {
                    keep(block, self.percentiles(block, cells, percent, means)?)
                })?;
            }
            _ => {
                let mut column = patch(&self.selection.variable, self.time, COLUMN_PIXELS);
                column.insert(self.time, self.selection.hull().end);
                let mut columns = self.through_time(area).split(&column);
                columns.try_for_each(|column| keep(&column, self.moments(&column, means)?))?;
            }
        }
        let result = result.into_inner();
        let counts = || result.cells::<f64>().iter().map(|&count| count as i64).collect::<Vec<_>>();
        Ok(if self.op == Op::Count { Array::from_cells(DType::I64, &counts()) } else { result })
    }

    fn percentiles(&self, block: &Region, cells: &Array, percent: f64, means: Means) -> Result<Vec<f64>> {
        let strips = Strips::new(block, self.time, &self.selection.steps);
        let strip_bytes = strips.steps.len().max(1) * rank::ROW_BYTES;
        let job_pixels = JOB_BYTES.div_ceil(strip_bytes) * rank::ROW_BYTES / cells.dtype().size();
        let width = pool::cores().min(means.memory as usize / 8 / strip_bytes);
        let jobs = pool::map(width, (0..strips.pixels).step_by(job_pixels), |first| {
            means.ticket.check()?;
            let mut brackets = vec![Bracket::NONE; job_pixels.min(strips.pixels - first)];
            pool::compute(|| rank::find(&mut brackets, first, percent / 100.0, cells, strips, &self.stored));
            let ends = self.stored.unpack(brackets.iter().flat_map(|bracket| bracket.values));
            // numpy interpolates from the nearer end.
            let between = |(bracket, &[low, high]): (&Bracket, &[f64; 2])| match bracket.fraction {
                ..0.5 => low + (high - low) * bracket.fraction,
                _ => high - (high - low) * (1.0 - bracket.fraction),
            };
            Ok(zip(&brackets, ends.cells::<f64>().as_chunks().0).map(between).collect::<Vec<f64>>())
        })?;
        Ok(jobs.concat())
    }

    fn moments(&self, column: &Region, means: Means) -> Result<Vec<f64>> {
        let op = match self.op {
            Op::Min if self.stored.descends() => Op::Max,
            Op::Max if self.stored.descends() => Op::Min,
            op => op,
        };
        let pixels = self.flattened(column).cells();
        let step_bytes = pixels * self.stored.dtype.size() as u64;
        let slabs = self.selection.slabs(SLAB_BYTES / step_bytes);
        let slab_bytes = step_bytes * slabs.iter().map(|slab| slab.end - slab.start).max().unwrap_or(1);
        let shares = SHARES.min(means.memory / 2 / (pixels * size_of::<Moment>() as u64)).max(1);
        let width = pool::cores().min((means.memory / 2 / slab_bytes) as usize);
        let shares = pool::map(width, slabs.chunks(slabs.len().div_ceil(shares as usize)), |share| {
            let mut moments = vec![Moment::default(); pixels as usize];
            for steps in share {
                let (slab, variable) = (column.with(self.time, steps.clone()), &self.selection.variable);
                let cells = means.reader.read(means.dataset, variable, &slab, Route::Once, means.ticket)?;
                let strips = Strips::new(&slab, self.time, &self.selection.steps);
                pool::compute(|| moments::add(&mut moments, op, &cells, strips, &self.stored));
            }
            Ok(moments)
        })?;
        let merged = shares.into_iter().reduce(|mut merged, share| {
            zip(&mut merged, share).for_each(|(moment, other)| moment.merge(other, op));
            merged
        });
        Ok(self.finished(&merged.unwrap_or_default()))
    }

    fn finished(&self, moments: &[Moment]) -> Vec<f64> {
        let (scale, offset) = (self.stored.scale(), self.stored.unpacking.packing.offset.unwrap_or(0.0));
        let value = |&Moment { count, value, squares }| match self.op {
            Op::Count => count,
            Op::Sum => value * scale + offset * count,
            _ if count == 0.0 => f64::NAN,
            Op::Mean => value / count * scale + offset,
            Op::Std => (squares / count).sqrt() * scale.abs(),
            Op::Min | Op::Max | Op::Percentile(_) => value,
        };
        let values = moments.iter().map(value);
        if matches!(self.op, Op::Min | Op::Max) {
            self.stored.unpack(values).cells().to_vec()
        } else {
            values.collect()
        }
    }
}

/// An area's shape that is made of whole stored chunks, and has at most `pixels` if one chunk does.
pub(crate) fn patch(variable: &Variable, time: usize, pixels: u64) -> Dims {
    let flat = |shape: &[u64]| -> Dims { [&shape[..time], &shape[time + 1..]].concat().into() };
    let (shape, mut grain) = (flat(&variable.shape), Dims::from_elem(1, variable.shape.len() - 1));
    // Any range of an uncompressed chunk can be read alone.
    for (stored, _) in variable.stored().filter(|(stored, _)| !stored.layout.is_raw()) {
        zip(&mut grain, flat(&stored.layout.chunks)).for_each(|(widest, len)| *widest = len.max(*widest));
    }
    let counts = grid::shrink_leading(&grid::chunk_counts(&shape, &grain), pixels / grid::volume(&grain));
    zip(zip(counts, grain), shape).map(|((count, len), most)| (count * len).min(most).max(1)).collect()
}
