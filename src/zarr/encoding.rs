//! How the chunks of a served or exported array are compressed.

use bytes::Bytes;
use serde_json::{Value, json};

use crate::codec::{self, blosc};
use crate::error::{Context, Result};
use crate::values::{Array, DType};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Compression {
    None,
    /// A Blosc frame names its own compressor and shuffle, so one array's chunks may differ in both.
    Blosc(blosc::Settings),
    Zstd(i32),
    Gzip(u32),
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Encoding {
    pub compression: Compression,
    pub big_endian: bool,
}

impl Encoding {
    pub const FAST: Self = Self { compression: Compression::Blosc(blosc::Settings::FAST), big_endian: false };

    /// One whole chunk.
    pub fn encode(self, mut cells: Array) -> Result<Bytes> {
        let dtype = cells.dtype();
        if self.big_endian {
            let unit = if matches!(dtype, DType::Unicode(_)) { 4 } else { dtype.size() };
            cells.bytes_mut().chunks_exact_mut(unit).for_each(<[u8]>::reverse);
        }
        let bytes =
            if dtype == DType::Text { codec::text::encode(&cells.strings()).into() } else { Bytes::from_owner(cells) };
        let compressed = match self.compression {
            Compression::None => return Ok(bytes),
            Compression::Blosc(settings) => blosc::compress(&bytes, type_size(dtype), settings)?,
            Compression::Zstd(level) => zstd::bulk::compress(&bytes, level).context("zstd failed")?,
            Compression::Gzip(level) => {
                let mut compressor =
                    libdeflater::Compressor::new(libdeflater::CompressionLvl::new(level as i32).unwrap_or_default());
                let mut out = vec![0; compressor.gzip_compress_bound(bytes.len())];
                let len = compressor.gzip_compress(&bytes, &mut out).context("gzip failed")?;
                out.truncate(len);
                out
            }
        };
        Ok(compressed.into())
    }

    pub(super) fn v2_compressor(self) -> Value {
        match self.compression {
            Compression::None => Value::Null,
            Compression::Blosc(blosc::Settings { compressor, level, shuffle }) => {
                json!({"id": "blosc", "cname": compressor.to_string_lossy(), "clevel": level, "shuffle": shuffle, "blocksize": 0})
            }
            Compression::Zstd(level) => json!({"id": "zstd", "level": level}),
            Compression::Gzip(level) => json!({"id": "gzip", "level": level}),
        }
    }

    pub(super) fn v3_codecs(self, dtype: DType) -> Vec<Value> {
        let codec = |name: &str, configuration: Value| json!({"name": name, "configuration": configuration});
        let to_bytes = match dtype {
            DType::Text => codec("vlen-utf8", json!({})),
            _ => codec("bytes", json!({"endian": if self.big_endian { "big" } else { "little" }})),
        };
        let compressor = match self.compression {
            Compression::None => None,
            Compression::Blosc(blosc::Settings { compressor, level, shuffle }) => {
                let shuffle = ["noshuffle", "shuffle", "bitshuffle"][usize::from(shuffle.min(2))];
                let settings = json!({"cname": compressor.to_string_lossy(), "clevel": level, "shuffle": shuffle, "typesize": type_size(dtype), "blocksize": 0});
                Some(codec("blosc", settings))
            }
            Compression::Zstd(level) => Some(codec("zstd", json!({"level": level, "checksum": false}))),
            Compression::Gzip(level) => Some(codec("gzip", json!({"level": level}))),
        };
        [to_bytes].into_iter().chain(compressor).collect()
    }
}

fn type_size(dtype: DType) -> usize {
    if dtype.is_numeric() { dtype.size() } else { 1 }
}
