//! Finds the nearest of many points in space.
//!
//! Points are sorted along a Z-order curve, so that neighbours in the list are near each other whatever the order of
//! the file. Runs of them have bounding boxes, and so do runs of boxes, which lets a search pass over nearly all.

use super::mesh::{Vector, length, minus};

const FAN: usize = 16;

/// Single precision places a cell to within a metre.
type Point = [f32; 3];
/// The lowest and the highest corner.
type Bounds = [Point; 2];

pub(super) struct Nearest {
    /// Each with its position in the list that was given.
    points: Vec<(Point, u32)>,
    /// The boxes around runs of points, then those around runs of these, up to a single box.
    levels: Vec<Vec<Bounds>>,
}

fn hull(boxes: impl Iterator<Item = Bounds>) -> Bounds {
    boxes.fold([[f32::INFINITY; 3], [f32::NEG_INFINITY; 3]], |[low, high], [a, b]| {
        [std::array::from_fn(|k| low[k].min(a[k])), std::array::from_fn(|k| high[k].max(b[k]))]
    })
}

/// Puts two zeros between each of twelve bits.
fn spread(bits: u64) -> u64 {
    [(16, 0xff00_00ff), (8, 0x0f00_f00f), (4, 0xc30c_30c3), (2, 0o111_111_111_111)]
        .iter()
        .fold(bits, |bits, (by, mask): &(u32, u64)| (bits | bits << by) & mask)
}

impl Nearest {
    /// Points that are NaN are left out. There must be fewer than 2^28.
    pub fn among(vectors: impl Iterator<Item = Vector>) -> Self {
        let all: Vec<Point> = vectors.map(|vector| vector.map(|part| part as f32)).collect();
        let [low, high] = hull(all.iter().map(|&point| [point; 2]));
        let scale = 4095.0 / (0..3).map(|k| high[k] - low[k]).fold(f32::MIN_POSITIVE, f32::max);
        let curve =
            |point: &Point| (0..3).map(|k| spread((((point[k] - low[k]) * scale) as u64).min(4095)) << k).sum::<u64>();
        let known = all.iter().zip(0u64..).filter(|(point, _)| !point[0].is_nan());
        let mut order: Vec<u64> = known.map(|(point, at)| curve(point) << 28 | at).collect();
        order.sort_unstable();
        let points: Vec<_> =
            order.into_iter().map(|key| key % (1 << 28)).map(|at| (all[at as usize], at as u32)).collect();
        let lowest: Vec<Bounds> = points.chunks(FAN).map(|run| hull(run.iter().map(|point| [point.0; 2]))).collect();
        let above = |level: &Vec<Bounds>| {
            (level.len() > 1).then(|| level.chunks(FAN).map(|run| hull(run.iter().copied())).collect())
        };
        Self { levels: std::iter::successors(Some(lowest), above).collect(), points }
    }

    /// The distance to the closest point that is further than `beyond`, and its position. A tie goes to the first.
    pub fn closest(&self, to: Vector, beyond: f64) -> Option<(f64, usize)> {
        let mut best = (f64::INFINITY, usize::MAX);
        self.search(self.levels.len() - 1, 0, to, beyond, &mut best);
        Some(best).filter(|best| best.0.is_finite())
    }

    /// Looks in the `run`-th run of points if `level` is 0, else of the boxes one level down, the nearest box first.
    fn search(&self, level: usize, run: usize, to: Vector, beyond: f64, best: &mut (f64, usize)) {
        let Some(below) = level.checked_sub(1) else {
            for (point, at) in self.points.iter().skip(run * FAN).take(FAN) {
                let found = (length(minus(to, point.map(f64::from))), *at as usize);
                *best = if found.0 > beyond && found < *best { found } else { *best };
            }
            return;
        };
        let gap = |[low, high]: &Bounds| {
            length(std::array::from_fn(|k| to[k] - to[k].max(low[k].into()).min(high[k].into())))
        };
        let boxes = self.levels[below].iter().enumerate().skip(run * FAN).take(FAN);
        let mut gaps: smallvec::SmallVec<[(f64, usize); FAN]> = boxes.map(|(at, bounds)| (gap(bounds), at)).collect();
        gaps.sort_unstable_by(|a, b| a.0.total_cmp(&b.0));
        for (gap, at) in gaps {
            if gap <= best.0 {
                self.search(below, at, to, beyond, best);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn bits_spread_to_every_third_place() {
        (0..12).for_each(|bit| assert_eq!(spread(1 << bit), 1 << (3 * bit)));
        assert_eq!(spread(4095), 0o111_111_111_111);
    }

    proptest! {
        #![proptest_config(crate::seeded())]
        #[test]
        fn the_search_finds_what_trying_every_point_does(
            points in prop::collection::vec(prop::option::weighted(0.9, [-9..9i8, -9..9i8, -9..9i8]), 0..600),
            to in [-12..12i8, -12..12i8, -12..12i8],
            beyond in prop::sample::select(vec![-1.0, 1e-6]),
        ) {
            let vectors = || points.iter().map(|point| point.map_or([f64::NAN; 3], |point| point.map(f64::from)));
            let distances = vectors().map(|vector| length(minus(to.map(f64::from), vector))).zip(0..);
            let wanted = distances.filter(|found| found.0 > beyond).min_by(|a, b| a.0.total_cmp(&b.0));
            prop_assert_eq!(Nearest::among(vectors()).closest(to.map(f64::from), beyond), wanted);
        }
    }
}
