//! Codecs as Zarr v2 metadata spells them.

use serde_json::{Value, json};

use super::Codec;
use crate::error::{Error, Result};
use crate::values::DType;

impl Codec {
    pub fn from_numcodecs(config: &Value) -> Result<Self> {
        let id = config["id"].as_str().unwrap_or("(no id)");
        let invalid = || Error::data(format!("the codec {id:?} has settings that cannot be used"));
        let number_type = |value: &Value| value.as_str().and_then(DType::from_numpy).filter(|read| read.0.is_numeric());
        Ok(match id {
            "zlib" => Self::Zlib,
            "gzip" => Self::Gzip,
            "zstd" => Self::Zstd,
            "blosc" => Self::Blosc,
            "bz2" => Self::Bzip2,
            "lz4" => Self::Lz4,
            "fletcher32" => Self::Fletcher32,
            "shuffle" => {
                let size = config.get("elementsize").map_or(Some(4), Value::as_u64);
                Self::Shuffle(size.and_then(|size| u32::try_from(size.max(1)).ok()).ok_or_else(invalid)?)
            }
            "delta" => {
                let (dtype, big_endian) = number_type(&config["dtype"]).ok_or_else(invalid)?;
                let (stored, order) = number_type(&config["astype"]).unwrap_or((dtype, big_endian));
                if stored.is_float() && !dtype.is_float() || order != big_endian && stored.has_byte_order() {
                    return Err(invalid());
                }
                Self::Delta { dtype, stored, big_endian }
            }
            _ => {
                return Err(Error::data(format!(
                    "the codec {id:?} is not supported (zlib, gzip, zstd, blosc, bz2, lz4, shuffle, delta and fletcher32 are)"
                )));
            }
        })
    }

    /// `None` for a filter that numcodecs lacks. Levels do not matter for reading.
    pub fn to_numcodecs(&self) -> Option<Value> {
        let id = self.name();
        Some(match self {
            Self::Shuffle(size) => json!({"id": id, "elementsize": size}),
            Self::Delta { dtype, stored, big_endian } => {
                json!({"id": id, "dtype": dtype.to_numpy(*big_endian), "astype": stored.to_numpy(*big_endian)})
            }
            Self::Zlib | Self::Gzip | Self::Zstd | Self::Bzip2 => json!({"id": id, "level": 1}),
            Self::Blosc => json!({"id": id, "cname": "lz4", "clevel": 5, "shuffle": 1, "blocksize": 0}),
            Self::Lz4 => json!({"id": id, "acceleration": 1}),
            Self::Fletcher32 => json!({"id": id}),
            Self::Crc32c | Self::Lz4Frames | Self::Lzf | Self::Szip(_) => return None,
        })
    }
}
