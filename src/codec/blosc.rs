//! Blosc 1 frames: c-blosc for compressing and decompressing, and a header that wraps a stored chunk unchanged.

use std::ffi::CStr;

use super::{Codec, applied};
use crate::error::{Error, Result};

const FRAME_HEADER_BYTES: usize = 16;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Settings {
    pub compressor: &'static CStr,
    pub level: u8,
    /// 0 for none, 1 for bytes, 2 for bits.
    pub shuffle: u8,
}

impl Settings {
    /// For chunks made on request, where the time to encode matters most.
    pub const FAST: Self = Self { compressor: c"lz4", level: 3, shuffle: 1 };
}

pub(crate) fn compress(bytes: &[u8], cell_size: usize, settings: Settings) -> Result<Vec<u8>> {
    let mut out = Vec::<u8>::with_capacity(bytes.len() + FRAME_HEADER_BYTES);
    // SAFETY: both buffers are as long as stated, and the `_ctx` calls share no state.
    let written = unsafe {
        blosc_src::blosc_compress_ctx(
            settings.level.into(),
            settings.shuffle.into(),
            cell_size,
            bytes.len(),
            bytes.as_ptr().cast(),
            out.as_mut_ptr().cast(),
            out.capacity(),
            settings.compressor.as_ptr(),
            0,
            1,
        )
    };
    if written <= 0 {
        return Err(Error::data(format!("Blosc could not compress {} bytes; use smaller chunks", bytes.len())));
    }
    // SAFETY: Blosc wrote that many bytes.
    unsafe { out.set_len(written as usize) };
    Ok(out)
}

/// `None` if the frame is damaged or does not fit `out`.
pub(super) fn decompress(frame: &[u8], out: &mut [u8]) -> Option<usize> {
    // HDF5 may store padding behind the frame.
    let stated = u32::from_le_bytes(*frame.get(12..)?.first_chunk()?);
    let frame = frame.get(..stated as usize)?;
    let mut len = 0;
    // SAFETY: validation is what c-blosc asks for before it decompresses untrusted bytes, and `out` is as long as stated.
    let written = unsafe {
        if blosc_src::blosc_cbuffer_validate(frame.as_ptr().cast(), frame.len(), &raw mut len) != 0 || len > out.len() {
            return None;
        }
        blosc_src::blosc_decompress_ctx(frame.as_ptr().cast(), out.as_mut_ptr().cast(), out.len(), 1)
    };
    (usize::try_from(written) == Ok(len)).then_some(len)
}

/// What to put before a stored chunk to make it a Blosc frame, or `None` if its codecs do not allow that.
pub(crate) fn wrapping(
    codecs: &[Codec],
    skipped: u32,
    cell_size: usize,
    raw_len: u64,
    stored_len: u64,
) -> Option<Vec<u8>> {
    const SHUFFLED: u8 = 0x01;
    const COPIED: u8 = 0x02;
    const ONE_STREAM: u8 = 0x10;
    /// c-blosc refuses blocks much larger than this.
    const MAX_BLOCK_BYTES: u64 = 512 << 20;

    let mut steps = applied(codecs, skipped).peekable();
    let shuffled = steps.next_if_eq(&&Codec::Shuffle(cell_size as u32)).is_some();
    let flags = match (steps.next(), steps.next(), shuffled) {
        (Some(Codec::Blosc), None, false) => return Some(Vec::new()),
        (None, _, false) if stored_len == raw_len => COPIED,
        // Blosc takes a block as long as its content for an uncompressed one.
        _ if stored_len == raw_len => return None,
        (Some(Codec::Zlib), None, _) => 3 << 5,
        (Some(Codec::Zstd), None, _) => 4 << 5,
        _ => return None,
    };
    let cell_size = u8::try_from(cell_size).ok().filter(|_| raw_len.max(stored_len) <= MAX_BLOCK_BYTES)?;
    let (raw, stored) = (raw_len as u32, stored_len as u32);
    let fields: &[u32] = if flags == COPIED { &[raw, raw, stored + 16] } else { &[raw, raw, stored + 24, 20, stored] };
    let start = [2, 1, flags | ONE_STREAM | if shuffled { SHUFFLED } else { 0 }, cell_size];
    Some([&start, bytemuck::cast_slice(fields)].concat())
}
