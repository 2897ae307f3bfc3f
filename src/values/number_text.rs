//! Numbers as text, in the shortest form that reads back exactly.

use super::Number;

/// Appends a float, whole ones without a fraction. NaN and the infinities, which JSON lacks, are written as `missing`.
#[inline]
pub(crate) fn write_float<F: Number + zmij::Float>(value: F, missing: &[u8], out: &mut Vec<u8>) {
    let wide = value.as_f64();
    let whole = wide as i32;
    if f64::from(whole) == wide && (0..10_000).contains(&whole) {
        write_small(whole as u32, out);
    } else {
        write_other(value, missing, out);
    }
}

/// Most stored integers are this small. Their lengths vary at random, so this has no branch and no call.
#[inline]
fn write_small(number: u32, out: &mut Vec<u8>) {
    let (high, low) = (number / 100, number % 100);
    let digits = u32::from_le_bytes([(high / 10) as u8, (high % 10) as u8, (low / 10) as u8, (low % 10) as u8]);
    let zeros = (digits | 1 << 24).trailing_zeros() / 8;
    out.extend_from_slice(&((digits | u32::from_le_bytes(*b"0000")) >> (8 * zeros)).to_le_bytes());
    out.truncate(out.len() - zeros as usize);
}

#[inline(never)]
fn write_other<F: Number + zmij::Float>(value: F, missing: &[u8], out: &mut Vec<u8>) {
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn whole_numbers_are_spelled_as_the_standard_library_does() {
        for number in -20..10_020 {
            let mut out = b"x".to_vec();
            write_float(f64::from(number), b"", &mut out);
            assert_eq!(out, format!("x{number}").as_bytes());
        }
    }
}
