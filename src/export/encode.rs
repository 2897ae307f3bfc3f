//! Compresses chunks for stores and files.
//!
//! c-blosc sets up a zstd context for every 32 KiB, which takes much of its time at low levels. So Blosc frames of zstd
//! are put together here, from contexts that are kept, and with each byte plane as a stream of its own.

use libdeflater::{CompressionLvl, Compressor};

use crate::codec::blosc::{self, Settings};
use crate::error::{Context, Result};
use crate::pool::Spares;

/// The cells in a Blosc block, so that a byte plane is one zstd block.
const BLOCK_CELLS: usize = 128 << 10;
/// Readers take blocks of fewer cells, or of wider ones, for a single stream.
const FEWEST_CELLS: usize = 128;
const WIDEST_CELL: usize = 16;

pub(super) struct Blosc {
    settings: Settings,
    contexts: Spares<(zstd::bulk::Compressor<'static>, Vec<u8>)>,
}

impl Blosc {
    pub fn new(settings: Settings) -> Self {
        Self { settings, contexts: Spares::new() }
    }

    pub fn compress(&self, bytes: &[u8], size: usize) -> Result<Vec<u8>> {
        const FAILED: &str = "zstd could not compress a chunk";
        /// Format 2, then zstd's version, then the flags for zstd with shuffled and split blocks.
        const START: [u8; 3] = [2, 1, 4 << 5 | 1];

        let Settings { compressor, level, shuffle } = self.settings;
        let usual = compressor == c"zstd" && shuffle == 1 && (1..9).contains(&level);
        if !usual || size > WIDEST_CELL || bytes.len() / size < FEWEST_CELLS {
            return blosc::compress(bytes, size, self.settings);
        }
        let block_bytes = bytes.len().min(BLOCK_CELLS * size);
        let word = |number: usize| (number as u32).to_le_bytes();
        let mut frame = [&START[..], &[size as u8], &word(bytes.len()), &word(block_bytes)].concat();
        frame.resize(16 + 4 * bytes.len().div_ceil(block_bytes), 0);
        self.contexts.with(Default::default, |(zstd, packed)| -> Result<()> {
            // The level is on Blosc's scale.
            zstd.set_compression_level(2 * i32::from(level) - 1).context(FAILED)?;
            packed.reserve(zstd::zstd_safe::compress_bound(block_bytes).saturating_sub(packed.len()));
            for (at, block) in bytes.chunks(block_bytes).enumerate() {
                let start = word(frame.len());
                frame[16 + 4 * at..][..4].copy_from_slice(&start);
                // A last, shorter block is never split.
                let stream_bytes = if block.len() == block_bytes { block_bytes / size } else { block.len() };
                for stream in shuffled(block, size).chunks(stream_bytes) {
                    zstd.compress_to_buffer(stream, packed).context(FAILED)?;
                    // A stream as long as its content is taken for uncompressed.
                    let stored = if packed.len() < stream.len() { &packed[..] } else { stream };
                    frame.extend(word(stored.len()));
                    frame.extend(stored);
                }
            }
            Ok(())
        })?;
        if frame.len() > bytes.len() + 16 {
            // No frame may be longer than a plain copy.
            return blosc::compress(bytes, size, Settings { level: 0, ..self.settings });
        }
        let len = word(frame.len());
        frame[12..16].copy_from_slice(&len);
        frame.shrink_to_fit();
        Ok(frame)
    }
}

/// HDF5's shuffle and deflate filters.
pub(super) struct Deflate {
    pub level: u8,
    pub shuffle: bool,
    contexts: Spares<Compressor>,
}

impl Deflate {
    pub fn new(level: u8, shuffle: bool) -> Self {
        Self { level, shuffle, contexts: Spares::new() }
    }

    pub fn compress(&self, bytes: &[u8], size: usize) -> Result<Vec<u8>> {
        let planes = self.shuffle.then(|| shuffled(bytes, size));
        let make = || Compressor::new(CompressionLvl::new(self.level.into()).unwrap_or_default());
        self.contexts.with(make, |deflate| {
            let mut packed = vec![0; deflate.zlib_compress_bound(bytes.len())];
            let len = deflate.zlib_compress(planes.as_deref().unwrap_or(bytes), &mut packed);
            packed.truncate(len.context("a chunk could not be deflated")?);
            Ok(packed)
        })
    }
}

/// Byte `k` of every cell, for each `k` in turn.
fn shuffled(bytes: &[u8], size: usize) -> Vec<u8> {
    let mut planes = Vec::with_capacity(bytes.len());
    // Shifts of whole words vectorise, which picking out every nth byte does not.
    macro_rules! plane {
        ($word:ty, $k:expr) => {
            planes.extend(bytes.as_chunks().0.iter().map(|&cell| (<$word>::from_le_bytes(cell) >> (8 * $k)) as u8))
        };
    }
    for k in 0..size {
        match size {
            2 => plane!(u16, k),
            4 => plane!(u32, k),
            8 => plane!(u64, k),
            _ => planes.extend(bytes.chunks_exact(size).map(|cell| cell[k])),
        }
    }
    planes
}

#[cfg(test)]
mod tests {
    use rstest::rstest;

    use super::*;
    use crate::codec::{Codec, with_decoder};

    #[rstest]
    fn c_blosc_reads_the_frames(
        #[values(1, 2, 3, 8)] size: usize,
        #[values(127, 128, 129, BLOCK_CELLS, BLOCK_CELLS + 1)] cells: usize,
        #[values(0, 1, 8)] noisy_planes: usize,
    ) {
        let noise = |at: usize| xxhash_rust::xxh3::xxh3_64(&at.to_le_bytes()) as u8;
        let bytes: Vec<u8> = (0..cells * size).map(|at| if at % size < noisy_planes { noise(at) } else { 7 }).collect();
        let frame = Blosc::new(Settings { compressor: c"zstd", level: 1, shuffle: 1 }).compress(&bytes, size).unwrap();
        assert!(frame.len() <= bytes.len() + 16);
        with_decoder(|decoder| {
            decoder.input(frame.len()).copy_from_slice(&frame);
            assert!(decoder.cells(&[Codec::Blosc], 0, cells, size).unwrap().bytes == bytes);
        });
    }
}
