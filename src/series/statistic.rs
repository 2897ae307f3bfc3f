//! The simple statistics of areas and periods. Missing values are skipped.

use std::iter::zip;

use crate::values::{Array, DType, Number};

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(crate) enum Op {
    #[default]
    Mean,
    Min,
    Max,
    Sum,
    Count,
}

/// A statistic so far. It has seen no value while `weight` is 0.
#[derive(Debug, Clone, Copy, Default)]
pub(super) struct Tally {
    value: f64,
    weight: f64,
}

impl Op {
    pub const ALL: [(&str, Self); 5] =
        [("mean", Self::Mean), ("min", Self::Min), ("max", Self::Max), ("sum", Self::Sum), ("count", Self::Count)];

    /// A weight of 0 leaves a value out. Only a mean heeds the other weights.
    pub(super) fn tally<F: Number>(self, values: &[F], weights: &[f64]) -> Tally {
        match self {
            Self::Mean => fold(values, weights, 0.0, |sum, value, weight| (sum + value * weight, weight), |a, b| a + b),
            Self::Sum | Self::Count => fold(values, weights, 0.0, |sum, value, _| (sum + value, 1.0), |a, b| a + b),
            Self::Min => fold(
                values,
                weights,
                f64::INFINITY,
                |low, value, _| (if value < low { value } else { low }, 1.0),
                f64::min,
            ),
            Self::Max => fold(
                values,
                weights,
                f64::NEG_INFINITY,
                |high, value, _| (if value > high { value } else { high }, 1.0),
                f64::max,
            ),
        }
    }

    pub(super) fn merge(self, a: Tally, b: Tally) -> Tally {
        let value = match self {
            _ if a.weight == 0.0 => b.value,
            Self::Min => a.value.min(b.value),
            Self::Max => a.value.max(b.value),
            Self::Mean | Self::Sum | Self::Count => a.value + b.value,
        };
        if b.weight == 0.0 { a } else { Tally { value, weight: a.weight + b.weight } }
    }

    /// With no value at all, a count is 0 and the others are missing.
    pub(super) fn results(self, tallies: Vec<Tally>) -> Array {
        Array::from_cells(DType::F64, &tallies.into_iter().map(|tally| self.result(tally)).collect::<Vec<_>>())
    }

    fn result(self, tally: Tally) -> f64 {
        match self {
            Self::Count => tally.weight,
            _ if tally.weight == 0.0 => f64::NAN,
            Self::Mean => tally.value / tally.weight,
            Self::Min | Self::Max | Self::Sum => tally.value,
        }
    }
}

/// Independent lanes let the compiler use vector instructions, which one running sum would not.
fn fold<F: Number>(
    values: &[F],
    weights: &[f64],
    start: f64,
    step: impl Fn(f64, f64, f64) -> (f64, f64),
    join: fn(f64, f64) -> f64,
) -> Tally {
    const LANES: usize = 8;
    let (mut results, mut totals) = ([start; LANES], [0.0; LANES]);
    let mut add = |values: &[F], weights: &[f64]| {
        for (lane, (value, &weight)) in zip(values, weights).enumerate() {
            let counts = !value.as_f64().is_nan() & (weight > 0.0);
            let (result, added) = step(results[lane], value.as_f64(), weight);
            results[lane] = if counts { result } else { results[lane] };
            totals[lane] += if counts { added } else { 0.0 };
        }
    };
    let ((values, last_values), (weights, last_weights)) =
        (values.as_chunks::<LANES>(), weights[..values.len()].as_chunks::<LANES>());
    zip(values, weights).for_each(|(values, weights)| add(values, weights));
    add(last_values, last_weights);
    Tally { value: results.into_iter().fold(start, join), weight: totals.iter().sum() }
}
