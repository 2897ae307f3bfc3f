//! Statistics that can be gathered a few steps at a time: count, sum, spread and extremes of the stored numbers.

use super::Op;
use super::strip::Strips;
use crate::values::{Array, Number, Scalar, vectorised, with_number};

const LANES: usize = 16;

type Lanes = [f64; LANES];

/// What is known of one pixel so far.
#[derive(Debug, Clone, Copy, Default)]
pub(super) struct Moment {
    pub count: f64,
    /// The extreme for `min` and `max`, else the sum.
    pub value: f64,
    /// The sum of squared distances from the mean, for `std`.
    pub squares: f64,
}

impl Moment {
    #[inline(always)]
    pub fn merge(&mut self, other: Self, op: Op) {
        if self.count == 0.0 {
            *self = other;
        } else if other.count > 0.0 {
            if op == Op::Std {
                // Chan's update, which keeps its digits when the mean is far larger than the spread.
                let apart = other.value / other.count - self.value / self.count;
                self.squares += other.squares + apart * apart * self.count * other.count / (self.count + other.count);
            }
            self.count += other.count;
            self.value = match op {
                Op::Min => self.value.min(other.value),
                Op::Max => self.value.max(other.value),
                _ => self.value + other.value,
            };
        }
    }
}

/// Adds the wanted steps of a block to the moments of its pixels.
pub(super) fn add(moments: &mut [Moment], op: Op, block: &Array, strips: Strips, stored: &super::Stored) {
    with_number!(stored.dtype, T => add_cells::<T>(moments, op, block.cells(), strips, &stored.masks), ());
}

fn add_cells<T: Number>(moments: &mut [Moment], op: Op, cells: &[T], strips: Strips, masks: &[Scalar]) {
    let masks: Vec<f64> = masks.iter().map(|mask| mask.get::<T>().as_f64()).collect();
    vectorised(
        #[inline(always)]
        || {
            for (at, moments) in moments.chunks_mut(LANES).enumerate() {
                let strip = Strip { cells, strips, masks: &masks, first: at * LANES };
                // A comparison with NaN is false, so it passes over missing values.
                let (counts, values) = match op {
                    Op::Min => strip.fold(f64::INFINITY, |_, least, value| if value < least { value } else { least }),
                    Op::Max => strip.fold(f64::NEG_INFINITY, |_, most, value| if value > most { value } else { most }),
                    _ => strip.fold(0.0, |_, sum, value| sum + if value.is_nan() { 0.0 } else { value }),
                };
                let mut squares = [0.0; LANES];
                if op == Op::Std {
                    let means: Lanes = std::array::from_fn(|lane| values[lane] / counts[lane]);
                    let square = |lane: usize, value: f64| (value - means[lane]) * (value - means[lane]);
                    (_, squares) = strip
                        .fold(0.0, |lane, sum, value| sum + if value.is_nan() { 0.0 } else { square(lane, value) });
                }
                for (lane, moment) in moments.iter_mut().enumerate() {
                    moment.merge(Moment { count: counts[lane], value: values[lane], squares: squares[lane] }, op);
                }
            }
        },
    );
}

struct Strip<'a, T> {
    cells: &'a [T],
    strips: Strips<'a>,
    masks: &'a [f64],
    first: usize,
}

impl<T: Number> Strip<'_, T> {
    /// Each lane's count of values, and its values folded by `step(lane, so_far, value)`. A missing value is NaN.
    #[inline(always)]
    fn fold(&self, start: f64, step: impl Fn(usize, f64, f64) -> f64) -> (Lanes, Lanes) {
        let (mut counts, mut folded) = ([0u64; LANES], [start; LANES]);
        self.strips.walk(
            self.cells,
            self.first,
            #[inline(always)]
            |row: &[T; LANES]| {
                let mut values = [0.0; LANES];
                for lane in 0..LANES {
                    values[lane] = row[lane].as_f64();
                }
                for &mask in self.masks {
                    for value in &mut values {
                        // All ones is a NaN, and is what a vector comparison gives.
                        *value = f64::from_bits(value.to_bits() | if *value == mask { u64::MAX } else { 0 });
                    }
                }
                for lane in 0..LANES {
                    counts[lane] += u64::from(!values[lane].is_nan());
                    folded[lane] = step(lane, folded[lane], values[lane]);
                }
            },
        );
        (counts.map(|count| count as i64 as f64), folded)
    }
}
