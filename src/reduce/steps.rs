//! Narrows a variable to the stored chunks that hold wanted steps, so that the others are never read.

use std::ops::Range;

use crate::model::{Part, Stored, Variable};

pub(super) struct Selection {
    pub variable: Variable,
    /// The wanted steps, as positions in `variable`.
    pub steps: Vec<u64>,
    /// The steps at which a read can begin without decoding a chunk that the read before it decoded.
    pub cuts: Vec<u64>,
}

impl Selection {
    /// `wanted` is sorted.
    pub fn new(of: &Variable, time: usize, wanted: &[u64]) -> Self {
        let rebuilt = |shape, parts| {
            let (path, dims, attrs) = (of.path.clone(), of.dims.clone(), of.attrs.clone());
            let variable = Variable::new(path, dims, shape, attrs, of.meaning.clone(), of.axis, parts);
            Variable { fault: of.fault.clone(), ..variable }
        };
        if time != of.axis {
            let len = of.stored().map(|(stored, _)| chunk_len(stored, time)).max().unwrap_or(1);
            let cuts = wanted.chunk_by(|a, b| a / len == b / len).map(|run| run[0]).collect();
            return Self { variable: rebuilt(of.shape.clone(), of.parts.clone()), steps: wanted.into(), cuts };
        }
        let (mut parts, mut steps, mut cuts) = (Vec::<Part>::new(), Vec::new(), Vec::new());
        let mut len = 0;
        for part in &of.parts {
            // A gap holds nothing to count.
            let Some(stored) = &part.stored else { continue };
            let position = |step: u64| step - part.steps.start + stored.skip;
            let chunk = |step: u64| position(step) / chunk_len(stored, time);
            let mut last_end = None;
            for run in within(wanted, &part.steps).chunk_by(|&a, &b| chunk(a) == chunk(b)) {
                let (first, end) = (run[0], run[run.len() - 1] + 1);
                let placed = len..len + end - first;
                len = placed.end;
                cuts.push(placed.start);
                steps.extend(run.iter().map(|step| step - first + placed.start));
                if let Some(adjoining) = parts.last_mut().filter(|_| last_end == Some(first)) {
                    adjoining.steps.end = placed.end;
                } else {
                    let skip = if stored.repeated { stored.skip } else { position(first) };
                    parts.push(Part { steps: placed, stored: Some(Stored { skip, ..stored.clone() }) });
                }
                last_end = Some(end);
            }
        }
        Self { variable: rebuilt(of.whole().with(time, 0..len).shape, parts), steps, cuts }
    }

    /// From the first wanted step to the last.
    pub fn hull(&self) -> Range<u64> {
        self.steps.first().zip(self.steps.last()).map_or(0..0, |(&first, last)| first..last + 1)
    }

    /// The hull in stretches of whole chunks, each of at most `most` steps unless one chunk is longer.
    pub fn slabs(&self, most: u64) -> Vec<Range<u64>> {
        let mut slabs: Vec<Range<u64>> = Vec::new();
        let ends = self.cuts.iter().copied().skip(1).chain([self.hull().end]);
        for (&start, end) in self.cuts.iter().zip(ends) {
            match slabs.last_mut().filter(|slab| end - slab.start <= most) {
                Some(slab) => slab.end = end,
                None => slabs.push(start..end),
            }
        }
        slabs
    }
}

/// The steps that can only be read together.
fn chunk_len(stored: &Stored, time: usize) -> u64 {
    if stored.layout.is_raw() || stored.repeated { 1 } else { stored.layout.chunks[time] }
}

fn within<'a>(steps: &'a [u64], range: &Range<u64>) -> &'a [u64] {
    &steps[steps.partition_point(|&step| step < range.start)..steps.partition_point(|&step| step < range.end)]
}
