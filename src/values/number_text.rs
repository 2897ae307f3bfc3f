//! Numbers as text, in the shortest form that reads back exactly.

use super::Number;

/// Appends a float, whole ones without a fraction. NaN and the infinities, which JSON lacks, are written as `missing`.
#[inline]
pub(crate) fn write_float<F: Number + zmij::Float>(value: F, missing: &[u8], out: &mut Vec<u8>) {
    let wide = value.as_f64();
    let whole = wide as i32;
    if f64::from(whole) == wide {
        out.extend_from_slice(itoa::Buffer::new().format(whole).as_bytes());
    } else if wide.is_finite() {
        out.extend_from_slice(zmij::Buffer::new().format_finite(value).as_bytes());
    } else {
        out.extend_from_slice(missing);
    }
}
