//! Byte shuffling. Bytes after the last whole cell stay where they are, as in HDF5.

use crate::grid::{Cells, Region};

pub(crate) fn undo(input: &[u8], size: usize, out: &mut [u8]) {
    let count = input.len() / size;
    let (planes, rest) = input.split_at(count * size);
    let all = Region::whole(&[count as u64]);
    let walk = all.walk_to(&all);
    Cells { bytes: planes, size, shuffled: true, swapped: false }.copy_to(&walk, out, &walk, &all.shape);
    out[planes.len()..].copy_from_slice(rest);
}
