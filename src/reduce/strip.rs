//! Walks a block through time, a few neighbouring pixels at once.
//!
//! Blocks stay in the order of their files. Each pixel is one lane of a vector register, so nothing is transposed.

use bytemuck::Pod;

use crate::grid;

/// Where the pixels and the wanted steps of a C-order block lie.
#[derive(Clone, Copy)]
pub(super) struct Strips<'a> {
    pub pixels: usize,
    /// The wanted steps, counted from the start of the variable.
    pub steps: &'a [u64],
    first_step: u64,
    len: usize,
    /// The cells from one step to the next.
    stride: usize,
}

impl<'a> Strips<'a> {
    /// `steps` is sorted, and may reach past the block.
    pub fn new(block: &grid::Region, time: usize, steps: &'a [u64]) -> Self {
        let held = block.range(time);
        let [first, end] = [held.start, held.end].map(|edge| steps.partition_point(|&step| step < edge));
        Self {
            pixels: block.with(time, 0..1).cells() as usize,
            steps: &steps[first..end],
            first_step: held.start,
            len: block.shape[time] as usize,
            stride: grid::volume(&block.shape[time + 1..]) as usize,
        }
    }

    /// Visits the `LANES` pixels from `first` at each wanted step. Lanes past the last pixel repeat it.
    #[inline(always)]
    pub fn walk<T: Pod, const LANES: usize>(&self, cells: &[T], first: usize, mut visit: impl FnMut(&[T; LANES])) {
        let (starts, adjacent) = (self.starts(first), first % self.stride + LANES <= self.stride);
        for step in self.steps {
            let cells = &cells[(step - self.first_step) as usize * self.stride..];
            let gathered;
            visit(if let Some(row) = cells[starts[0]..].first_chunk().filter(|_| adjacent) {
                row
            } else {
                gathered = gather(cells, &starts);
                &gathered
            });
        }
    }

    /// Where each lane's pixel is at the first step. Like `gather`, it would only bloat every loop that it is inlined in.
    #[inline(never)]
    fn starts<const LANES: usize>(&self, first: usize) -> [usize; LANES] {
        let (mut starts, mut outer, mut inner) = ([0; LANES], first / self.stride, first % self.stride);
        for (pixel, start) in (first..).zip(&mut starts) {
            *start = outer * self.stride * self.len + inner;
            if pixel + 1 < self.pixels {
                (outer, inner) = if inner + 1 < self.stride { (outer, inner + 1) } else { (outer + 1, 0) };
            }
        }
        starts
    }
}

#[inline(never)]
fn gather<T: Pod, const LANES: usize>(cells: &[T], places: &[usize; LANES]) -> [T; LANES] {
    places.map(|place| cells[place])
}
