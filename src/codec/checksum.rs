//! Checksums stored behind a chunk.

use super::Codec;
use crate::error::{Error, Result};

/// As HDF5 has it: big-endian 16-bit words, an odd last byte taken as a high byte.
pub(super) fn fletcher32(bytes: &[u8]) -> u32 {
    // Sums are kept in 1..=65535 unless all is zero, as HDF5's end-around carry does.
    let fold = |sum: u64| if sum == 0 { 0 } else { (sum - 1) % 0xffff + 1 };
    let (mut low, mut high) = (0u64, 0u64);
    for block in bytes.chunks(1 << 16) {
        let (words, odd) = block.as_chunks::<2>();
        for word in words.iter().copied().chain(odd.first().map(|&byte| [byte, 0])) {
            low += u64::from(u16::from_be_bytes(word));
            high += low;
        }
        (low, high) = (fold(low), fold(high));
    }
    (high << 16 | low) as u32
}

pub(crate) fn crc32c(bytes: &[u8]) -> u32 {
    crc_fast::checksum(crc_fast::CrcAlgorithm::Crc32Iscsi, bytes) as u32
}

/// The bytes before the checksum, if it matches them.
pub(super) fn strip<'a>(codec: &Codec, bytes: &'a [u8]) -> Result<&'a [u8]> {
    let matching = bytes.split_last_chunk::<4>().filter(|(data, stored)| {
        if *codec == Codec::Crc32c {
            return crc32c(data).to_le_bytes() == **stored;
        }
        // HDF5 before 1.6.3 swapped the bytes of each half; the library still accepts both.
        let [a, b, c, d] = fletcher32(data).to_le_bytes();
        [[a, b, c, d], [b, a, d, c]].contains(stored)
    });
    matching.map(|(data, _)| data).ok_or_else(|| Error::data("the checksum does not match, so the data is damaged"))
}
