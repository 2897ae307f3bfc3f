//! `--codec`, `--level` and `--shuffle`, and what they mean for each kind of output.

use super::encode::Deflate;
use crate::codec::blosc::Settings;
use crate::error::{Error, Result};
use crate::zarr::{self, Encoding};

#[derive(Debug, Clone, Copy, Default, clap::Args)]
pub(crate) struct Compression {
    /// How chunks are compressed [default: blosc-zstd; gzip for netCDF]
    #[arg(long, ignore_case = true)]
    codec: Option<Codec>,
    /// 0 to 9, or up to 22 for plain zstd [default: 1]
    #[arg(long, value_name = "N")]
    level: Option<u8>,
    /// How Blosc and netCDF reorder a chunk before compressing it [default: byte]
    #[arg(long, ignore_case = true, num_args = 0..=1, default_missing_value = "byte")]
    shuffle: Option<Shuffle>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
enum Codec {
    #[value(alias = "blosc")]
    BloscZstd,
    #[value(alias = "lz4")]
    BloscLz4,
    BloscLz4hc,
    BloscZlib,
    Zstd,
    #[value(aliases = ["zlib", "deflate"])]
    Gzip,
    None,
}

/// In the order of Blosc's numbers.
#[derive(Debug, Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
enum Shuffle {
    #[value(aliases = ["noshuffle", "0"])]
    None,
    #[value(aliases = ["shuffle", "1"])]
    Byte,
    #[value(aliases = ["bitshuffle", "2"])]
    Bit,
}

impl Compression {
    fn level(self) -> Result<u8> {
        let most = if self.codec == Some(Codec::Zstd) { 22 } else { 9 };
        let too_high = || Error::request(format!("--level is at most {most} for this codec"));
        Some(self.level.unwrap_or(1)).filter(|&level| level <= most).ok_or_else(too_high)
    }

    pub(super) fn for_zarr(self) -> Result<Encoding> {
        let (level, shuffle) = (self.level()?, self.shuffle.unwrap_or(Shuffle::Byte) as u8);
        let blosc = |compressor| zarr::Compression::Blosc(Settings { compressor, level, shuffle });
        let compression = match self.codec.unwrap_or(Codec::BloscZstd) {
            Codec::BloscZstd => blosc(c"zstd"),
            Codec::BloscLz4 => blosc(c"lz4"),
            Codec::BloscLz4hc => blosc(c"lz4hc"),
            Codec::BloscZlib => blosc(c"zlib"),
            _ if self.shuffle.is_some_and(|shuffle| shuffle != Shuffle::None) => {
                return Err(Error::request(
                    "in Zarr only Blosc shuffles; leave out --shuffle, or use --codec blosc-zstd",
                ));
            }
            Codec::Zstd => zarr::Compression::Zstd(level.into()),
            Codec::Gzip => zarr::Compression::Gzip(level.into()),
            Codec::None => zarr::Compression::None,
        };
        Ok(Encoding { compression, big_endian: false })
    }

    pub(super) fn for_netcdf(self) -> Result<Deflate> {
        match (self.codec, self.shuffle) {
            (_, Some(Shuffle::Bit)) => Err(Error::request("NetCDF has no bit shuffle; use --shuffle byte or none")),
            (Some(Codec::None), _) => Ok(Deflate::new(0, false)),
            (Some(Codec::Gzip) | None, shuffle) => Ok(Deflate::new(self.level()?, shuffle != Some(Shuffle::None))),
            _ => Err(Error::request("most NetCDF readers lack that codec; use --codec zlib or none")),
        }
    }
}
