//! The options that apply wherever a source is read.

use std::path::PathBuf;
use std::time::Duration;

use bytesize::ByteSize;

use crate::cf::TimeFilter;
use crate::combine::Overlap;
use crate::error::{Error, Result};
use crate::index::Remap;
use crate::source::Location;

/// How one dataset is found and combined.
#[derive(Debug, Clone, Default, clap::Args)]
#[command(next_help_heading = "Sources")]
pub(crate) struct SourceOptions {
    /// Only these variables and their coordinates; also what {var} stands for in a pattern
    #[arg(long, value_name = "NAME", value_delimiter = ',')]
    pub var: Vec<String>,
    /// The first date to include
    #[arg(long, value_name = "DATE")]
    pub start: Option<String>,
    /// The last date to include (2020 runs through 31 December)
    #[arg(long, value_name = "DATE")]
    pub end: Option<String>,
    /// The time between the files of a pattern, such as 6h, 1d or 1mo [default: its finest field]
    #[arg(long, value_name = "PERIOD")]
    pub step: Option<String>,
    /// Only these months, 1 to 12
    #[arg(long, value_name = "LIST", value_delimiter = ',')]
    pub months: Vec<String>,
    /// Only these hours, 0 to 23
    #[arg(long, value_name = "LIST", value_delimiter = ',')]
    pub hours: Vec<String>,
    /// The dimension to join files along [default: time]
    #[arg(long, value_name = "DIM")]
    pub concat_dim: Option<String>,
    /// Which file supplies a step that several hold [default: that is an error]
    #[arg(long)]
    pub overlap: Option<Overlap>,
    /// List files that cannot be indexed, and go on without them
    #[arg(long)]
    pub skip_bad: bool,
    /// A file or Zarr store with the 2-D latitude and longitude that the sources lack
    #[arg(long, value_name = "SOURCE")]
    pub grid: Option<String>,
    /// A folder or URL prefix that indexes and redirects may lead to
    #[arg(long, value_name = "PREFIX")]
    pub allow: Vec<String>,
    /// What an index's relative paths count from [default: the folder that holds it]
    #[arg(long, value_name = "DIR")]
    pub base: Option<String>,
    /// Look for an index's files under NEW instead of OLD
    #[arg(long, value_name = "OLD=NEW")]
    pub remap: Vec<String>,
}

impl SourceOptions {
    pub fn filter(&self) -> Result<TimeFilter> {
        let mut filter = TimeFilter::default();
        let values = [
            ("start", self.start.as_slice()),
            ("end", self.end.as_slice()),
            ("months", &self.months),
            ("hours", &self.hours),
        ];
        values
            .iter()
            .try_for_each(|(name, values)| values.iter().try_for_each(|value| filter.set(name, value).map(drop)))?;
        Ok(filter)
    }

    pub(super) fn remaps(&self) -> Result<Vec<Remap>> {
        self.remap.iter().map(|text| text.parse()).collect()
    }

    /// The places that the operator has allowed, by --allow or by naming them.
    pub(super) fn allowed(&self) -> Result<Vec<Location>> {
        let named = self.allow.iter().chain(&self.base).map(|text| Location::parse(text));
        named.chain(self.remaps()?.into_iter().map(|remap| Ok(remap.new))).collect()
    }
}

/// What all datasets of a process share.
#[derive(Debug, Clone, clap::Args)]
#[command(next_help_heading = "Resources")]
pub(crate) struct EngineOptions {
    /// Memory for caches and work [default: 2GiB, or half of a container's limit]
    #[arg(long, value_name = "SIZE", value_parser = size)]
    pub memory: Option<u64>,
    /// The folder for tiles and indexes [default: zarrgate in the user's cache folder]
    #[arg(long, value_name = "DIR")]
    pub cache_dir: Option<PathBuf>,
    /// The most disk for cached tiles and fetched bytes; 0 turns that cache off
    #[arg(long, value_name = "SIZE", value_parser = size, default_value = "10GiB")]
    pub cache_size: u64,
    /// Let remote stores be reached with this machine's cloud role
    #[arg(long)]
    pub instance_credentials: bool,
    /// The most requests in flight to one remote host
    #[arg(long, value_name = "N", default_value = "128", value_parser = clap::value_parser!(u16).range(1..))]
    pub requests_per_host: u16,
    /// How long a remote transfer may go without a byte
    #[arg(long, value_name = "TIME", default_value = "30s", value_parser = duration)]
    pub stall_timeout: Duration,
}

impl EngineOptions {
    pub(super) fn memory_bytes(&self) -> Result<u64> {
        const LEAST: u64 = 16 << 20;
        match self.memory.unwrap_or_else(|| container_limit().map_or(2 << 30, |limit| (limit / 2).max(LEAST))) {
            ..LEAST => Err(Error::request("--memory must be at least 16MiB; give it with a unit, as in 512MiB")),
            bytes => Ok(bytes),
        }
    }

    pub(super) fn cache_folder(&self) -> Option<PathBuf> {
        let variable = |name| std::env::var_os(name).map(PathBuf::from).filter(|path| path.is_absolute());
        let usual =
            || Some(variable("XDG_CACHE_HOME").or_else(|| Some(variable("HOME")?.join(".cache")))?.join("zarrgate"));
        std::path::absolute(self.cache_dir.clone().or_else(usual)?).ok()
    }
}

pub(crate) fn size(text: &str) -> Result<u64> {
    text.trim()
        .parse::<ByteSize>()
        .map(|size| size.0)
        .map_err(|_| Error::request("write a size with its unit, as in 512MiB or 10GB"))
}

pub(crate) fn duration(text: &str) -> Result<Duration> {
    let parsed = text
        .parse()
        .ok()
        .and_then(|seconds| Duration::try_from_secs_f64(seconds).ok())
        .or_else(|| humantime::parse_duration(text).ok());
    parsed
        .filter(|time| !time.is_zero() && time.as_secs() < 1 << 30)
        .ok_or_else(|| Error::request("write a time with its unit, as in 30s or 5min"))
}

/// The lowest memory limit of this process's control groups, v1 or v2.
fn container_limit() -> Option<u64> {
    let groups = std::fs::read_to_string("/proc/self/cgroup").ok()?;
    let limits = groups.lines().filter_map(|line| match line.splitn(3, ':').collect::<Vec<_>>()[..] {
        [_, "", path] => Some(("/sys/fs/cgroup", path, "memory.max")),
        [_, "memory", path] => Some(("/sys/fs/cgroup/memory", path, "memory.limit_in_bytes")),
        _ => None,
    });
    let files = limits.flat_map(|(root, path, file)| {
        std::path::Path::new(path).ancestors().map(move |group| format!("{root}{}/{file}", group.display()))
    });
    // v1 spells "no limit" as a number near 2^63.
    files
        .filter_map(|file| std::fs::read_to_string(file).ok()?.trim().parse().ok())
        .filter(|&limit: &u64| limit < 1 << 60)
        .min()
}
