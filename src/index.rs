//! Indexes on disk: kerchunk's Parquet and JSON forms, and our own tables inside the Parquet form.

mod json;
mod kerchunk;
mod kerchunk_writer;
pub(crate) mod metadata;
pub(crate) mod native;
mod resolve;
pub(crate) mod table;

use std::sync::Arc;

pub(crate) use kerchunk_writer::{KerchunkFiles, write_json, write_parquet};
pub(crate) use resolve::{Remap, Resolver};

use crate::error::Result;
use crate::memory::MemoryCache;
use crate::model::{Dataset, Page};
use crate::source::{Archive, Location, Sources};

/// Pages of references and Parquet footers, shared by every index, so that memory does not follow their size.
#[derive(Clone)]
pub(crate) struct PageCache {
    /// By the table's id and the page's number. Pages hold the sources of one dataset, so no two tables share them.
    pages: MemoryCache<(u64, u64), Page>,
    footers: MemoryCache<u64, Arc<table::Footer>>,
}

impl PageCache {
    pub fn new(max_bytes: u64) -> Self {
        let page_bytes = |page: &Page| page.refs.iter().map(crate::model::ChunkRef::weight).sum();
        Self {
            pages: MemoryCache::new(max_bytes / 8 * 7, page_bytes),
            footers: MemoryCache::new(max_bytes / 8, |footer| footer.memory_bytes()),
        }
    }
}

/// What loading an index needs.
#[derive(Clone)]
pub(crate) struct Opening {
    /// For the index's own files.
    pub own: Arc<Archive>,
    /// For the files that it points to.
    pub sources: Arc<Sources>,
    pub resolver: Resolver,
    pub cache: PageCache,
    /// The index is one that we keep in the cache folder.
    pub disposable: bool,
}

#[expect(clippy::large_enum_variant, reason = "there is one for each load, and it is taken apart at once")]
pub(crate) enum Loaded {
    Native(native::Index),
    /// Made by another tool, so it records nothing about its sources.
    Foreign(Dataset),
}

pub(crate) fn is_json_name(name: &str) -> bool {
    [".json", ".json.gz", ".json.zst"].iter().any(|ending| name.to_lowercase().ends_with(ending))
}

pub(crate) fn is_parquet_name(name: &str) -> bool {
    [".parq", ".parquet"].iter().any(|ending| name.to_lowercase().ends_with(ending))
}

/// Whether a location is an index, by its name or, for a local folder, by what it holds.
pub(crate) fn is_index(location: &Location) -> bool {
    let holds_index =
        |folder: &std::path::Path| folder.join(".zmetadata").is_file() && !folder.join(".zgroup").exists();
    is_json_name(&location.name()) || is_parquet_name(&location.name()) || location.as_local().is_some_and(holds_index)
}

pub(crate) fn load(location: &Location, opening: &Opening) -> Result<Loaded> {
    let loaded = || {
        if is_json_name(&location.name()) && !location.as_local().is_some_and(std::path::Path::is_dir) {
            return json::load(location, opening).map(Loaded::Foreign);
        }
        let (header, digest) = kerchunk::read_header(location, &opening.own)?;
        match header.get(native::HEADER_KEY) {
            Some(ours) => native::Index::load(location, ours, opening).map(Loaded::Native),
            None => kerchunk::load(location, &header, digest, opening).map(Loaded::Foreign),
        }
    };
    loaded().map_err(|error| error.during(format!("the index {} cannot be loaded", location.name())).note(location))
}
