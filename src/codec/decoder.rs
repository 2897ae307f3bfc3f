//! Runs a pipeline backwards, in buffers that are reused.

use std::io::Read;

use smallvec::SmallVec;

use super::{Codec, applied, blosc, checksum, delta, lzf, shuffle};
use crate::error::{Context, Error, Result};
use crate::grid::Cells;
use crate::pool::Spares;

/// Larger buffers are freed after use, so that one huge chunk does not pin memory.
const KEPT_BYTES: usize = 32 << 20;

/// Text has no declared size, so these limits are tried in turn.
const TEXT_LIMITS: [usize; 3] = [1 << 20, 16 << 20, 256 << 20];

#[derive(Default)]
pub(crate) struct Decoder {
    /// The bytes so far are `current[..len]`. Both buffers only grow, which saves clearing them.
    current: Vec<u8>,
    len: usize,
    spare: Vec<u8>,
    deflate: libdeflater::Decompressor,
    zstd: zstd::bulk::Decompressor<'static>,
}

pub(crate) fn with_decoder<T>(work: impl FnOnce(&mut Decoder) -> T) -> T {
    static IDLE: Spares<Decoder> = Spares::new();
    IDLE.with(Decoder::default, |decoder| {
        let result = work(decoder);
        if decoder.current.len() + decoder.spare.len() > KEPT_BYTES {
            (decoder.current, decoder.spare) = (Vec::new(), Vec::new());
        }
        result
    })
}

fn at_least(buffer: &mut Vec<u8>, len: usize) -> &mut [u8] {
    if buffer.len() < len {
        *buffer = vec![0; len];
    }
    &mut buffer[..len]
}

impl Decoder {
    /// The place to put a chunk's stored bytes.
    pub fn input(&mut self, len: usize) -> &mut [u8] {
        self.len = len;
        at_least(&mut self.current, len)
    }

    /// Decodes the input to exactly `count` cells of `size` bytes. A first shuffle is left for the copy to undo.
    pub fn cells(&mut self, codecs: &[Codec], skipped: u32, count: usize, size: usize) -> Result<Cells<'_>> {
        let steps: SmallVec<[&Codec; 4]> = applied(codecs, skipped).collect();
        let shuffled = steps.first() == Some(&&Codec::Shuffle(size as u32));
        self.undo(&steps[usize::from(shuffled)..], count * size)?;
        if self.len != count * size {
            return Err(Error::data(format!("it holds {} bytes where its shape needs {}", self.len, count * size)));
        }
        Ok(Cells { bytes: &self.current[..self.len], size, shuffled, swapped: false })
    }

    /// Decodes the input to bytes whose length is not declared.
    pub fn text(&mut self, codecs: &[Codec]) -> Result<&[u8]> {
        let (steps, stored): (Vec<&Codec>, _) = (codecs.iter().collect(), self.current[..self.len].to_vec());
        let mut outcome = Ok(());
        for limit in TEXT_LIMITS {
            self.input(stored.len()).copy_from_slice(&stored);
            outcome = self.undo(&steps, limit);
            if outcome.is_ok() {
                break;
            }
        }
        outcome.map(|()| &self.current[..self.len])
    }

    fn undo(&mut self, steps: &[&Codec], decoded_len: usize) -> Result<()> {
        for (at, codec) in steps.iter().enumerate().rev() {
            let limit = steps[..at].iter().fold(decoded_len, |len, earlier| earlier.encoded_bound(len));
            self.undo_one(codec, limit).map_err(|error| error.during(codec.name()))?;
        }
        Ok(())
    }

    fn undo_one(&mut self, codec: &Codec, limit: usize) -> Result<()> {
        const BAD: &str = "the data is damaged or longer than its chunk";
        let input = &self.current[..self.len];
        let out = at_least(&mut self.spare, limit);
        let taken = |bytes: Vec<u8>, out: &mut [u8]| bytes.as_slice().read(out).context(BAD);
        self.len = match codec {
            Codec::Fletcher32 | Codec::Crc32c => {
                self.len = checksum::strip(codec, input)?.len();
                return Ok(());
            }
            Codec::Shuffle(size) => {
                shuffle::undo(input, *size as usize, out.get_mut(..input.len()).ok_or_else(|| Error::data(BAD))?);
                input.len()
            }
            Codec::Delta { dtype, stored, big_endian } => {
                delta::undo(input, *stored, *dtype, *big_endian, out).ok_or_else(|| Error::data(BAD))?
            }
            Codec::Zlib => self.deflate.zlib_decompress(input, out).context(BAD)?,
            Codec::Gzip => self.deflate.gzip_decompress(input, out).context(BAD)?,
            Codec::Zstd => self.zstd.decompress_to_buffer(input, out).context(BAD)?,
            Codec::Blosc => blosc::decompress(input, out).ok_or_else(|| Error::data(BAD))?,
            Codec::Bzip2 => {
                std::io::copy(&mut bzip2::read::BzDecoder::new(input), &mut &mut *out).context(BAD)? as usize
            }
            Codec::Lz4 => lz4_flex::block::decompress_into(input.get(4..).unwrap_or_default(), out).context(BAD)?,
            Codec::Lz4Frames => {
                taken(hdf5_reader::filters::lz4::decompress_with_limit(input, limit).context(BAD)?, out)?
            }
            Codec::Lzf => lzf::decompress(input, out).ok_or_else(|| Error::data(BAD))?,
            Codec::Szip(parameters) => {
                taken(hdf5_reader::filters::szip::decompress_with_limit(input, parameters, limit).context(BAD)?, out)?
            }
        };
        std::mem::swap(&mut self.current, &mut self.spare);
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use proptest::prelude::*;

    use super::*;
    use crate::grid::Region;

    fn encoded(codec: &Codec, bytes: &[u8]) -> Vec<u8> {
        let level = flate2::Compression::default();
        let mut out = Vec::new();
        match codec {
            Codec::Shuffle(size) => {
                let (size, count) = (*size as usize, bytes.len() / *size as usize);
                out.extend((0..count * size).map(|at| bytes[at % count * size + at / count]));
                out.extend(&bytes[count * size..]);
            }
            Codec::Fletcher32 => out = [bytes, &checksum::fletcher32(bytes).to_le_bytes()].concat(),
            Codec::Zlib => flate2::write::ZlibEncoder::new(&mut out, level).write_all(bytes).unwrap(),
            Codec::Gzip => flate2::write::GzEncoder::new(&mut out, level).write_all(bytes).unwrap(),
            Codec::Zstd => out = zstd::bulk::compress(bytes, 1).unwrap(),
            Codec::Lz4 => out = lz4_flex::block::compress_prepend_size(bytes),
            _ => out = blosc::compress(bytes, 4, blosc::Settings::FAST).unwrap(),
        }
        out
    }

    fn pipelines() -> impl Strategy<Value = Vec<Codec>> {
        use Codec::*;
        let codecs = vec![Shuffle(4), Shuffle(8), Fletcher32, Zlib, Gzip, Zstd, Lz4, Blosc];
        prop::collection::vec(prop::sample::select(codecs), 0..4)
    }

    fn decoded(codecs: &[Codec], stored: &[u8], count: usize) -> Result<Vec<u8>> {
        with_decoder(|decoder| {
            decoder.input(stored.len()).copy_from_slice(stored);
            let (mut out, all) = (vec![0; count * 8], Region::whole(&[count as u64]));
            decoder.cells(codecs, 0, count, 8)?.copy_to(&all.walk_to(&all), &mut out, &all.walk_to(&all), &all.shape);
            Ok(out)
        })
    }

    proptest! {
        #![proptest_config(crate::seeded())]
        #[test]
        fn a_pipeline_gives_its_input_back_and_no_other_size(codecs in pipelines(), cells in prop::collection::vec(0..900u64, 2..200)) {
            let bytes: &[u8] = bytemuck::cast_slice(&cells);
            let stored = codecs.iter().fold(bytes.to_vec(), |bytes, codec| encoded(codec, &bytes));
            prop_assert_eq!(decoded(&codecs, &stored, cells.len()).unwrap(), bytes);
            prop_assert!(decoded(&codecs, &stored, cells.len() - 1).is_err());
            prop_assert!(decoded(&codecs, &stored, cells.len() + 1).is_err());
        }

        #[test]
        fn noise_gives_an_error_or_a_whole_chunk(codecs in pipelines(), lzf: bool, noise: Vec<u8>) {
            let codecs = if lzf { vec![Codec::Lzf] } else { codecs };
            prop_assert!(decoded(&codecs, &noise, 5).map_or(true, |bytes| bytes.len() == 40));
        }
    }
}
