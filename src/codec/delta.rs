//! numcodecs' delta filter: each cell is stored as its difference from the one before.

use crate::values::{DType, Scalar};

/// Sums `stored` differences into cells of `dtype`. `None` if they do not fit `out`.
pub(super) fn undo(input: &[u8], stored: DType, dtype: DType, big_endian: bool, out: &mut [u8]) -> Option<usize> {
    let out = out.get_mut(..input.len() / stored.size() * dtype.size())?;
    let unused = if stored.with_sign(true) == stored { 0 } else { 64 - 8 * stored.size() };
    let mut sum = Scalar::default();
    for (difference, cell) in input.chunks_exact(stored.size()).zip(out.chunks_exact_mut(dtype.size())) {
        let difference = Scalar::from_bytes(difference, big_endian);
        sum = if dtype.is_float() {
            dtype.float(dtype.to_f64(sum) + stored.to_f64(difference))
        } else {
            let widened = difference.get::<i64>() << unused >> unused;
            Scalar::from_bytes(&sum.get::<i64>().wrapping_add(widened).to_le_bytes(), false)
        };
        cell.copy_from_slice(&sum.get::<u64>().to_le_bytes()[..cell.len()]);
        if big_endian {
            cell.reverse();
        }
    }
    Some(out.len())
}
