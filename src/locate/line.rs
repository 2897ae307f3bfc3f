//! One coordinate axis, in any order. A longitude axis is a circle, so either convention finds the same cell.

use std::ops::Range;

/// How far from a lone value a point may be, since it has no spacing to go by.
const LONE_REACH: f64 = 0.25;
/// A circle's widest gap is outside the grid if it is this many times wider than those beside it.
const HOLE: f64 = 2.5;

pub(crate) struct Line {
    pub values: Vec<f64>,
    /// The distinct finite values, rising, each with its index. On a circle they are in 0..360.
    sorted: Vec<(f64, u64)>,
    circular: bool,
    even: bool,
    /// Where a grid does not go all round the circle, the position of its eastern end.
    hole: Option<i64>,
}

impl Line {
    pub fn new(values: Vec<f64>, circular: bool) -> Self {
        let known = values.iter().zip(0..).filter(|(value, _)| value.is_finite());
        let mut sorted: Vec<(f64, u64)> =
            known.map(|(&value, index)| (if circular { value.rem_euclid(360.0) } else { value }, index)).collect();
        sorted.sort_by(|a, b| a.0.total_cmp(&b.0));
        sorted.dedup_by_key(|entry| entry.0);
        let mut line = Self { values, sorted, circular, even: false, hole: None };
        let gap = |position: i64| line.gap(position).unwrap_or(f64::INFINITY);
        let widest = (0..line.sorted.len() as i64).filter(|_| circular).max_by(|&a, &b| gap(a).total_cmp(&gap(b)));
        line.hole = widest.filter(|&at| gap(at) >= HOLE * gap(at - 1).max(gap(at + 1)));
        let gaps = || (1..line.values.len()).map(|at| line.distance(line.values[at], line.values[at - 1]));
        line.even = gaps().fold(0.0, f64::max) <= 1.01 * gaps().fold(f64::INFINITY, f64::min);
        line
    }

    fn distance(&self, a: f64, b: f64) -> f64 {
        if self.circular { ((a - b + 180.0).rem_euclid(360.0) - 180.0).abs() } else { (a - b).abs() }
    }

    /// The entry at a position that may be past either end, where a circle goes on.
    fn at(&self, position: i64) -> Option<(f64, u64)> {
        let len = self.sorted.len() as i64;
        if !self.circular || len == 0 {
            return self.sorted.get(usize::try_from(position).ok()?).copied();
        }
        let (value, index) = self.sorted[position.rem_euclid(len) as usize];
        Some((value + 360.0 * position.div_euclid(len) as f64, index))
    }

    /// From the entry at `position` to the next.
    fn gap(&self, position: i64) -> Option<f64> {
        Some(self.at(position + 1)?.0 - self.at(position)?.0).filter(|_| self.sorted.len() > 1)
    }

    /// The same, unless it is the hole or lies past the ends.
    fn step(&self, position: i64) -> Option<f64> {
        self.gap(position)
            .filter(|_| self.hole.is_none_or(|hole| (position - hole).rem_euclid(self.sorted.len() as i64) != 0))
    }

    /// The value on this axis's scale, and the position of the last entry at or below it.
    fn below(&self, value: f64) -> (f64, i64) {
        let value = if self.circular { value.rem_euclid(360.0) } else { value };
        (value, self.sorted.partition_point(|entry| entry.0 <= value) as i64 - 1)
    }

    /// The index of the cell that holds a value. An outer cell reaches as far out as it does in.
    pub fn nearest(&self, value: f64) -> Option<u64> {
        let (value, low) = self.below(value);
        let candidate = |(position, behind): (i64, i64)| {
            let (at, index) = self.at(position)?;
            let reach = self.step(low).or_else(|| self.gap(behind)).map_or(LONE_REACH, |step| step / 2.0);
            Some(((at - value).abs(), index)).filter(|found| found.0 <= reach * 1.001)
        };
        // A tie goes to the larger value, as in pandas.
        [(low + 1, low + 1), (low, low - 1)]
            .into_iter()
            .filter_map(candidate)
            .min_by(|a, b| a.0.total_cmp(&b.0))
            .map(|found| found.1)
    }

    /// On a latitude axis that stops less than a step short of a pole, the last row covers the cap.
    pub fn polar(&self, lat: f64) -> Option<u64> {
        let last = self.sorted.len() as i64 - 1;
        let ((edge, index), step) =
            if lat > 0.0 { self.at(last).zip(self.gap(last - 1)) } else { self.at(0).zip(self.gap(0)) }?;
        (90.0 - edge.abs() < step && lat.abs() >= edge.abs() && lat * edge > 0.0).then_some(index)
    }

    /// The two indices around a value, with their shares.
    pub fn around(&self, value: f64) -> Option<[(u64, f64); 2]> {
        if let Some(index) =
            self.nearest(value).filter(|&index| self.distance(self.values[index as usize], value) < 1e-9)
        {
            return Some([(index, 1.0), (index, 0.0)]);
        }
        let (value, low) = self.below(value);
        let share = (value - self.at(low)?.0) / self.step(low)?;
        Some([(self.at(low)?.1, 1.0 - share), (self.at(low + 1)?.1, share)])
    }

    /// The first and the last value, as stored. On a circle they are the ends of its hole, if it has one.
    pub fn ends(&self) -> Option<(f64, f64)> {
        match self.hole {
            Some(hole) => Some((self.values[self.at(hole + 1)?.1 as usize], self.values[self.at(hole)?.1 as usize])),
            None => self.values.iter().copied().reduce(f64::min).zip(self.values.iter().copied().reduce(f64::max)),
        }
    }

    /// The runs of indices whose values have a rank, ordered by the rank of their first.
    pub fn runs(&self, rank: impl Fn(f64) -> Option<f64>) -> Vec<Range<u64>> {
        let chosen: Vec<(u64, f64)> =
            (0..).zip(&self.values).filter_map(|(index, &value)| Some((index, rank(value)?))).collect();
        let mut runs: Vec<_> = chosen.chunk_by(|a, b| a.0 + 1 == b.0).collect();
        runs.sort_by(|a, b| a[0].1.total_cmp(&b[0].1));
        runs.iter().map(|run| run[0].0..run[0].0 + run.len() as u64).collect()
    }

    /// A cell's width relative to the others.
    pub fn width(&self, index: u64) -> f64 {
        if self.even {
            return 1.0;
        }
        let (low, high) = (index.saturating_sub(1) as usize, (index as usize + 1).min(self.values.len() - 1));
        self.distance(self.values[high], self.values[low]) / (high - low) as f64
    }
}

#[cfg(test)]
mod tests {
    use rstest::rstest;

    use super::*;

    #[rstest]
    #[case::wraps_east(vec![0.0, 90.0, 180.0, 270.0], 359.0, Some(0))]
    #[case::other_convention(vec![0.0, 90.0, 180.0, 270.0], -100.0, Some(3))]
    #[case::across_the_seam(vec![358.0, 359.0, 0.0, 1.0], -0.6, Some(1))]
    #[case::half_a_cell_out(vec![10.0, 11.0, 12.0], 12.5, Some(2))]
    #[case::further_out(vec![10.0, 11.0, 12.0], 12.6, None)]
    #[case::in_the_hole(vec![0.0, 1.0, 358.0, 359.0], 180.0, None)]
    #[case::lone(vec![7.0], 8.0, None)]
    fn longitudes_are_found_on_the_circle(#[case] values: Vec<f64>, #[case] lon: f64, #[case] want: Option<u64>) {
        assert_eq!(Line::new(values, true).nearest(lon), want);
    }
}
