//! Shares one export among several machines.

use std::str::FromStr;

use super::item::{Item, halved};
use crate::grid::Region;
use crate::reduce::Means;

/// Shares are cut as if every machine had this memory, so that all of them agree whatever they have.
const PLANNING_MEMORY: u64 = 256 << 20;

/// `--part I/N`. Parts may be counted from 0 or from 1, because part N is part 0.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Share {
    index: usize,
    count: usize,
}

impl FromStr for Share {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let numbers =
            text.split_once('/').and_then(|(index, count)| index.parse::<usize>().ok().zip(count.parse().ok()));
        match numbers {
            Some((index, count @ 1..=100_000)) if index <= count => Ok(Self { index: index % count, count }),
            _ => Err("write I/N with I from 0 to N and N from 1 to 100000, as in 2/8".into()),
        }
    }
}

impl Share {
    pub const ALL: Self = Self { index: 0, count: 1 };

    /// This part's jobs. Each part takes the next job in turn.
    pub(super) fn of<T>(self, jobs: impl IntoIterator<Item = T>) -> impl Iterator<Item = T> {
        jobs.into_iter().skip(self.index).step_by(self.count)
    }

    /// This part's boxes of an array, each of whole units and no larger than one of the array's groups.
    pub(super) fn groups(self, item: &Item, unit: &[u64], means: Means) -> Vec<Region> {
        let own = item.groups(unit, means);
        if self == Self::ALL {
            return own;
        }
        let mut jobs = item.ideal_groups(unit, Means { memory: PLANNING_MEMORY, ..means });
        while jobs.len() < self.count && jobs.iter().any(|job| halved(&job.shape, unit).is_some()) {
            let halves = |job: &Region| job.divide(&halved(&job.shape, unit).unwrap_or_else(|| job.shape.clone()));
            jobs = jobs.iter().flat_map(halves).collect();
        }
        let within_own = |job: Region| own.iter().map(move |group| group.intersect(&job));
        self.of(jobs).flat_map(within_own).filter(|piece| !piece.is_empty()).collect()
    }
}
