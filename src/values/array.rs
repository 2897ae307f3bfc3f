//! A buffer of cells in C order.

use std::ops::Range;

use super::{DType, Number, Scalar, with_number};
use crate::grid::{Cells, Region};

#[derive(Debug, Clone, PartialEq)]
pub(crate) struct Array {
    dtype: DType,
    len: usize,
    /// Words rather than bytes, so that a slice of any numeric type is aligned.
    words: Vec<u64>,
    /// The strings of a [`DType::Text`] array. A cell holds a position here plus one; 0 is the empty string.
    pub texts: Vec<String>,
}

impl Array {
    pub fn zeroed(dtype: DType, len: usize) -> Self {
        Self { dtype, len, words: vec![0; (len * dtype.size()).div_ceil(8)], texts: Vec::new() }
    }

    pub fn filled(dtype: DType, len: usize, value: Scalar) -> Self {
        let mut array = Self::zeroed(dtype, len);
        with_number!(dtype, T => array.cells_mut::<T>().fill(value.get()), ());
        array
    }

    /// `T` must be the Rust type of `dtype`.
    pub fn from_cells<T: Number>(dtype: DType, cells: &[T]) -> Self {
        let mut array = Self::zeroed(dtype, cells.len());
        array.cells_mut().copy_from_slice(cells);
        array
    }

    pub fn dtype(&self) -> DType {
        self.dtype
    }

    pub fn len(&self) -> usize {
        self.len
    }

    pub fn bytes(&self) -> &[u8] {
        &bytemuck::cast_slice(&self.words)[..self.len * self.dtype.size()]
    }

    pub fn bytes_mut(&mut self) -> &mut [u8] {
        &mut bytemuck::cast_slice_mut(&mut self.words)[..self.len * self.dtype.size()]
    }

    pub fn cells<T: Number>(&self) -> &[T] {
        bytemuck::cast_slice(self.bytes())
    }

    pub fn cells_mut<T: Number>(&mut self) -> &mut [T] {
        bytemuck::cast_slice_mut(self.bytes_mut())
    }

    /// The bytes of one cell, as a value.
    #[cfg(test)]
    pub fn scalar(&self, at: usize) -> Scalar {
        Scalar::from_bytes(&self.bytes()[at * self.dtype.size()..][..self.dtype.size()], false)
    }

    /// A box of an array that covers `frame`. Where the box reaches past the frame, its cells are zero.
    pub fn cut(&self, frame: &Region, wanted: &Region) -> Self {
        let (mut out, shared) = (Self::zeroed(self.dtype, wanted.cells() as usize), frame.intersect(wanted));
        let cells = Cells::plain(self.bytes(), self.dtype.size());
        cells.copy_to(&frame.walk_to(&shared), out.bytes_mut(), &wanted.walk_to(&shared), &shared.shape);
        out.texts.clone_from(&self.texts);
        out
    }

    /// The cells in some runs, one after the other.
    pub fn select(&self, runs: &[Range<u64>]) -> Self {
        Self::joined(self.dtype, runs.iter().map(|run| (self, run.start as usize..run.end as usize)))
    }

    /// Runs of cells from arrays of one numeric type, one after the other.
    pub fn joined<'a>(dtype: DType, runs: impl Iterator<Item = (&'a Self, Range<usize>)> + Clone) -> Self {
        let (size, mut joined) = (dtype.size(), Self::zeroed(dtype, runs.clone().map(|run| run.1.len()).sum()));
        runs.fold(0, |at, (array, run)| {
            let bytes = &array.bytes()[run.start * size..run.end * size];
            joined.bytes_mut()[at..][..bytes.len()].copy_from_slice(bytes);
            at + bytes.len()
        });
        joined
    }

    /// Fixed-width strings in a wider type.
    pub fn padded_to(&self, dtype: DType) -> Self {
        let mut wider = Self::zeroed(dtype, self.len);
        let pairs = wider.bytes_mut().chunks_exact_mut(dtype.size()).zip(self.bytes().chunks_exact(self.dtype.size()));
        pairs.for_each(|(wide, narrow)| wide[..narrow.len()].copy_from_slice(narrow));
        wider
    }

    /// The cells of an array of any kind of text, without their padding.
    pub fn strings(&self) -> Vec<String> {
        let text = |cell: &[u8]| match self.dtype {
            DType::Text => {
                let position = Scalar::from_bytes(cell, false).get::<u32>().checked_sub(1);
                position.map(|at| self.texts[at as usize].clone()).unwrap_or_default()
            }
            DType::Unicode(_) => {
                let letters = cell.as_chunks().0.iter().filter_map(|&code| char::from_u32(u32::from_le_bytes(code)));
                letters.collect::<String>().trim_end_matches('\0').into()
            }
            _ => String::from_utf8_lossy(cell).trim_end_matches('\0').into(),
        };
        self.bytes().chunks_exact(self.dtype.size()).map(text).collect()
    }
}

impl AsRef<[u8]> for Array {
    fn as_ref(&self) -> &[u8] {
        self.bytes()
    }
}
