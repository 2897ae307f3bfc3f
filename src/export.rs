//! Writes a dataset, or a statistic of it, as a Zarr store or as NetCDF-4.
//!
//! A [`Plan`] lists the arrays to write. Their cells come through the blocked transpose in whole chunks, and are cut
//! and compressed on all cores. Nothing appears under its final name before it is whole.

mod attributes;
mod clip;
mod compression;
mod cut;
mod destination;
mod encode;
mod files;
mod item;
mod netcdf;
mod plan;
mod shards;
mod share;
mod store;
mod zarr;

use std::fs::File;

use bytesize::ByteSize;

pub(crate) use compression::Compression;
pub(crate) use plan::Selection;
pub(crate) use shards::Shards;
pub(crate) use share::Share;

use self::plan::Plan;
use crate::cache::Area;
use crate::catalog::Served;
use crate::error::{Context, Error, Result};
use crate::read::Ticket;
use crate::reduce::Means;
use crate::source::Location;
use crate::zarr::Version;

/// The most that a download may hold before compression.
const MAX_SUBSET_BYTES: u64 = 4 << 30;

pub(crate) struct Export {
    pub selection: Selection,
    pub version: Version,
    pub shards: Shards,
    pub compression: Compression,
    pub share: Share,
    pub overwrite: bool,
    pub memory_bytes: u64,
    /// The sources as the user named them, which must never be overwritten.
    pub sources: Vec<Location>,
}

pub(crate) enum Outcome {
    Finished,
    /// This share is written, and others are not.
    Waiting {
        missing: usize,
    },
    /// This share is empty.
    Idle,
}

impl Export {
    pub fn run(&self, served: &Served, out: &Location, ticket: &Ticket) -> Result<Outcome> {
        // The rest is for compressed chunks, references and the program itself.
        let means =
            Means { reader: &served.reader, dataset: &served.dataset, memory: self.memory_bytes / 5 * 2, ticket };
        let plan = Plan::new(served, &self.selection, self.max_unit_bytes(), means)?;
        let name = out.to_string();
        let is_netcdf = [".nc", ".nc4"].iter().any(|ending| name.to_lowercase().ends_with(ending));
        match (out.as_local(), is_netcdf, name.contains("{time")) {
            (_, false, false) => self.to_store(&plan, out, means),
            (_, false, true) => {
                Err(Error::request("only NetCDF is written as a file for each period; end the pattern in .nc"))
            }
            (None, ..) => Err(Error::request("NetCDF is written to the local disk only; give a path, or write Zarr")),
            (Some(path), _, false) => self.to_file(&plan, path, means),
            (Some(_), _, true) => self.to_files(served, &plan, &name, means),
        }
    }

    /// The largest chunk or shard.
    fn max_unit_bytes(&self) -> u64 {
        (self.memory_bytes / 4).min(crate::codec::MAX_CHUNK_BYTES)
    }
}

/// A selection as a NetCDF-4 file that has no name, and is gone once it is closed.
pub(crate) fn subset(served: &Served, selection: &Selection, ticket: &Ticket) -> Result<File> {
    const FAILED: &str = "the scratch folder cannot be written; give the server a --cache-dir";
    let sieved = selection.sieved(served)?;
    let (served, reader) = (sieved.as_ref().unwrap_or(served), &served.reader);
    let means = Means { reader, dataset: &served.dataset, memory: reader.working.bytes() / 4, ticket };
    let plan = Plan::new(served, selection, served.max_chunk_bytes.min(means.memory), means)?.through_tiles(means);
    let folder = reader.caches.disk.folder(Area::Scratch).unwrap_or_else(|_| std::env::temp_dir());
    if plan.bytes() > MAX_SUBSET_BYTES {
        let (size, limit) = (ByteSize(plan.bytes()), ByteSize(MAX_SUBSET_BYTES));
        return Err(Error::request(format!(
            "that is {size}, over the limit of {limit}; ask for less, or use `zarrgate export`"
        )));
    }
    plan.announce(means)?;
    // Downloads hold their files for as long as their clients take.
    if reader.caches.disk.free_bytes().is_some_and(|free| plan.bytes() > free / 2) {
        return Err(Error::unavailable("the server's scratch folder is too full for that; ask for less, or try later"));
    }
    let _memory = reader.reserve(plan.bytes().min(means.memory) * 2);
    let file = tempfile::NamedTempFile::new_in(&folder).or_else(|_| tempfile::NamedTempFile::new());
    let file = file.context_at(FAILED, &folder)?;
    netcdf::write(file.path(), &plan, &Compression::default().for_netcdf()?, means)?;
    File::open(file.path()).context_at(FAILED, &folder)
}
