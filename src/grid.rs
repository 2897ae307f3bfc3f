//! Arithmetic on boxes and chunk grids. Nothing here does I/O.

mod copy;

use std::iter::zip;
use std::ops::Range;

use smallvec::SmallVec;

pub(crate) use copy::{Cells, Target, Walk, copy};

/// One number per dimension.
pub(crate) type Dims = SmallVec<[u64; 4]>;

/// The number of cells in a shape. It saturates, so that an absurd shape fails any limit.
pub(crate) fn volume(shape: &[u64]) -> u64 {
    shape.iter().fold(1, |cells, &len| cells.saturating_mul(len))
}

/// How many chunks lie along each dimension.
pub(crate) fn chunk_counts(shape: &[u64], chunks: &[u64]) -> Dims {
    zip(shape, chunks).map(|(len, &chunk)| len.div_ceil(chunk)).collect()
}

/// The distance between neighbours along each dimension, in C order.
pub(crate) fn strides(shape: &[u64]) -> Dims {
    (0..shape.len()).map(|dim| volume(&shape[dim + 1..])).collect()
}

pub(crate) fn dot(index: &[u64], strides: &[u64]) -> u64 {
    zip(index, strides).map(|(i, stride)| i * stride).sum()
}

/// The index of the cell at a position in C order.
pub(crate) fn unravel(mut position: u64, shape: &[u64]) -> Dims {
    let mut index = Dims::from_slice(shape);
    for i in index.iter_mut().rev() {
        (*i, position) = (position % *i, position / *i);
    }
    index
}

/// Reads a chunk key such as `3.0.1`; `None` unless it is the one spelling of a chunk inside `counts`.
pub(crate) fn parse_chunk_key(key: &str, separator: char, counts: &[u64]) -> Option<Dims> {
    let number = |text: &str| {
        let canonical = !text.starts_with('+') && (text == "0" || !text.starts_with('0'));
        text.parse().ok().filter(|_| canonical)
    };
    let index: Dims = key.split(separator).map(number).collect::<Option<_>>()?;
    (index.len() == counts.len() && zip(&index, counts).all(|(i, count)| i < count)).then_some(index)
}

/// Cuts leading dimensions first until a chunk has at most `max_cells`, so that it stays contiguous in C order.
pub(crate) fn shrink_leading(shape: &[u64], max_cells: u64) -> Dims {
    let fitting = |dim: usize| max_cells / volume(&shape[dim + 1..]).max(1);
    (0..shape.len()).map(|dim| shape[dim].min(fitting(dim)).max(1)).collect()
}

/// Repeats a chunk along the last dimensions first, within `shape`, for as long as it has at most `max_cells`.
pub(crate) fn grow_trailing(chunk: &[u64], shape: &[u64], max_cells: u64) -> Dims {
    let mut grown = Dims::from_slice(chunk);
    for dim in (0..grown.len()).rev() {
        grown[dim] = (grown[dim] * (max_cells / volume(&grown)).max(1)).min(shape[dim].max(1));
    }
    grown
}

/// A shape as people write it: `48×32×32`.
pub(crate) fn shown(shape: &[u64]) -> String {
    shape.iter().map(u64::to_string).collect::<Vec<_>>().join("×")
}

/// A box of cells. With no dimensions it is the one cell of a scalar.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub(crate) struct Region {
    pub start: Dims,
    pub shape: Dims,
}

impl FromIterator<Range<u64>> for Region {
    fn from_iter<I: IntoIterator<Item = Range<u64>>>(ranges: I) -> Self {
        let (start, shape) =
            ranges.into_iter().map(|range| (range.start, range.end.saturating_sub(range.start))).unzip();
        Self { start, shape }
    }
}

impl Region {
    pub fn whole(shape: &[u64]) -> Self {
        shape.iter().map(|&len| 0..len).collect()
    }

    pub fn cell(index: &[u64]) -> Self {
        index.iter().map(|&at| at..at + 1).collect()
    }

    /// One chunk of a regular grid, at full size even past the array's edge.
    pub fn chunk(index: &[u64], chunks: &[u64]) -> Self {
        Self { start: zip(index, chunks).map(|(i, chunk)| i * chunk).collect(), shape: chunks.into() }
    }

    pub fn range(&self, dim: usize) -> Range<u64> {
        self.start[dim]..self.start[dim] + self.shape[dim]
    }

    pub fn ranges(&self) -> impl Iterator<Item = Range<u64>> {
        zip(&self.start, &self.shape).map(|(&start, len)| start..start + len)
    }

    pub fn cells(&self) -> u64 {
        volume(&self.shape)
    }

    pub fn is_empty(&self) -> bool {
        self.shape.contains(&0)
    }

    /// The same box with another range along one dimension.
    pub fn with(&self, dim: usize, range: Range<u64>) -> Self {
        let mut region = self.clone();
        region.start[dim] = range.start;
        region.shape[dim] = range.end.saturating_sub(range.start);
        region
    }

    pub fn moved_by(&self, offset: &[u64]) -> Self {
        Self { start: zip(&self.start, offset).map(|(start, by)| start + by).collect(), shape: self.shape.clone() }
    }

    pub fn relative_to(&self, origin: &[u64]) -> Self {
        Self {
            start: zip(&self.start, origin).map(|(start, origin)| start - origin).collect(),
            shape: self.shape.clone(),
        }
    }

    /// The cells in both boxes, which may be none.
    pub fn intersect(&self, other: &Self) -> Self {
        zip(self.ranges(), other.ranges()).map(|(a, b)| overlap(&a, &b)).collect()
    }

    /// The indices of the chunks that this box touches, as a box.
    pub fn in_chunks(&self, chunks: &[u64]) -> Self {
        let touched = |(range, &chunk): (Range<u64>, &u64)| {
            if range.is_empty() { 0..0 } else { range.start / chunk..range.end.div_ceil(chunk) }
        };
        zip(self.ranges(), chunks).map(touched).collect()
    }

    /// Every index in the box, in C order.
    pub fn indices(&self) -> impl Iterator<Item = Dims> + use<> {
        let region = self.clone();
        std::iter::successors((!self.is_empty()).then(|| self.start.clone()), move |last| {
            let dim = (0..last.len()).rfind(|&dim| last[dim] + 1 < region.start[dim] + region.shape[dim])?;
            let mut next = last.clone();
            next[dim] += 1;
            next[dim + 1..].copy_from_slice(&region.start[dim + 1..]);
            Some(next)
        })
    }

    /// This box cut along the lines of a regular grid.
    pub fn split(&self, chunks: &[u64]) -> impl Iterator<Item = Self> + use<> {
        let (region, chunks) = (self.clone(), Dims::from_slice(chunks));
        self.in_chunks(&chunks).indices().map(move |index| Self::chunk(&index, &chunks).intersect(&region))
    }

    /// This box cut into pieces of one shape, counted from its own corner.
    pub fn divide(&self, piece: &[u64]) -> impl Iterator<Item = Self> + use<> {
        let corner = self.start.clone();
        Self::whole(&self.shape).split(piece).map(move |piece| piece.moved_by(&corner))
    }

    /// Where the cells of `inner` lie in a C-order buffer that holds this box.
    pub fn walk_to(&self, inner: &Self) -> Walk {
        self.walk_with(inner, strides(&self.shape))
    }

    /// The same, for a buffer in any order.
    pub fn walk_with(&self, inner: &Self, strides: Dims) -> Walk {
        let first = zip(zip(&inner.start, &self.start), &strides).map(|((a, b), stride)| (a - b) * stride).sum();
        Walk { first, strides }
    }
}

/// The part that two ranges share, which may be empty.
pub(crate) fn overlap(a: &Range<u64>, b: &Range<u64>) -> Range<u64> {
    let start = a.start.max(b.start);
    start..a.end.min(b.end).max(start)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use rstest::rstest;

    use super::*;
    use crate::seeded;

    #[rstest]
    #[case::first("0.0", Some(vec![0, 0]))]
    #[case::last("2.1", Some(vec![2, 1]))]
    #[case::past_the_end("3.0", None)]
    #[case::too_many("0.0.0", None)]
    #[case::signed("+1.0", None)]
    #[case::padded("01.0", None)]
    #[case::overflow("18446744073709551616.0", None)]
    fn a_key_names_a_chunk_only_inside_the_grid(#[case] key: &str, #[case] want: Option<Vec<u64>>) {
        assert_eq!(parse_chunk_key(key, '.', &[3, 2]).map(Dims::into_vec), want);
    }

    proptest! {
        #![proptest_config(seeded())]
        #[test]
        fn the_pieces_of_a_split_hold_each_cell_once(dims in prop::collection::vec((0..9u64, 0..7u64, 1..6u64), 0..4)) {
            let region: Region = dims.iter().map(|&(start, len, _)| start..start + len).collect();
            let chunks: Dims = dims.iter().map(|dim| dim.2).collect();
            let mut cells: Vec<Dims> = region.split(&chunks).flat_map(|piece| piece.indices()).collect();
            cells.sort();
            prop_assert_eq!(cells.len() as u64, region.cells());
            prop_assert_eq!(cells, region.indices().collect::<Vec<_>>());
            prop_assert!(region.split(&chunks).all(|piece| piece.in_chunks(&chunks).cells() == 1));
        }

        #[test]
        fn a_shrunk_chunk_fits_and_is_contiguous(shape in prop::collection::vec(1..40u64, 1..4), most in 1..3000u64) {
            let chunk = shrink_leading(&shape, most);
            prop_assert!(volume(&chunk) <= most);
            let first_long = chunk.iter().position(|&len| len > 1).unwrap_or(shape.len() - 1);
            prop_assert_eq!(&chunk[first_long + 1..], &shape[first_long + 1..]);
        }
    }
}
