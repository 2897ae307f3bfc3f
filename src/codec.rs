//! Turns stored bytes into cells and back. Nothing here does I/O.
//!
//! Every decoder writes into a buffer sized from the chunk's declared shape, so no input can make it allocate more.

pub(crate) mod blosc;
mod checksum;
mod decoder;
pub(crate) mod delta;
mod lzf;
mod numcodecs;
pub(crate) mod shuffle;
mod strip;
pub(crate) mod text;

use serde::{Deserialize, Serialize};

pub(crate) use checksum::crc32c;
pub(crate) use decoder::{Decoder, with_decoder};
pub(crate) use strip::with_strip_codec;

use crate::values::DType;

/// The most that one compressed chunk may hold, before or after decoding.
pub(crate) const MAX_CHUNK_BYTES: u64 = 1 << 30;

/// One step of a pipeline. Pipelines are listed in the order of encoding.
#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Codec {
    Shuffle(u32),
    Delta {
        dtype: DType,
        stored: DType,
        big_endian: bool,
    },
    Fletcher32,
    Crc32c,
    Zlib,
    Gzip,
    Zstd,
    Blosc,
    Bzip2,
    /// A block behind its length, as numcodecs writes it.
    Lz4,
    /// The framed blocks of HDF5's LZ4 filter.
    Lz4Frames,
    Lzf,
    /// With the parameters of the HDF5 filter.
    Szip(Vec<u32>),
}

impl Codec {
    pub fn name(&self) -> &'static str {
        match self {
            Self::Shuffle(_) => "shuffle",
            Self::Delta { .. } => "delta",
            Self::Fletcher32 => "fletcher32",
            Self::Crc32c => "crc32c",
            Self::Zlib => "zlib",
            Self::Gzip => "gzip",
            Self::Zstd => "zstd",
            Self::Blosc => "blosc",
            Self::Bzip2 => "bz2",
            Self::Lz4 | Self::Lz4Frames => "lz4",
            Self::Lzf => "lzf",
            Self::Szip(_) => "szip",
        }
    }

    /// The most bytes that encoding `len` bytes gives.
    fn encoded_bound(&self, len: usize) -> usize {
        match self {
            Self::Shuffle(_) => len,
            Self::Delta { dtype, stored, .. } => len / dtype.size() * stored.size(),
            Self::Fletcher32 | Self::Crc32c => len + 4,
            _ => len + len / 4 + 1024,
        }
    }
}

/// The codecs that a chunk really went through: bit `i` of HDF5's filter mask says that filter `i` was skipped.
pub(crate) fn applied(codecs: &[Codec], skipped: u32) -> impl Iterator<Item = &Codec> {
    codecs.iter().zip(0..).filter(move |(_, bit)| skipped.checked_shr(*bit).unwrap_or(0) & 1 == 0).map(|pair| pair.0)
}
