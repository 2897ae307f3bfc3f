//! LZF, which h5py offers. A control byte starts either a run of literals or a back reference.

pub(super) fn decompress(mut input: &[u8], out: &mut [u8]) -> Option<usize> {
    let mut len = 0;
    while let Some(&control) = input.split_off_first() {
        let (kind, low) = (usize::from(control >> 5), usize::from(control & 31));
        if kind == 0 {
            out.get_mut(len..=len + low)?.copy_from_slice(input.split_off(..=low)?);
            len += low + 1;
            continue;
        }
        let longer = if kind == 7 { *input.split_off_first()? } else { 0 };
        let distance = (low << 8 | usize::from(*input.split_off_first()?)) + 1;
        for _ in 0..kind + usize::from(longer) + 2 {
            *out.get_mut(len)? = out[len.checked_sub(distance)?];
            len += 1;
        }
    }
    Some(len)
}
