//! Reads the header and the chunk positions of one NetCDF or HDF5 file, or of one Zarr store.

mod blocks;
mod btree;
mod classic;
mod hdf5;
mod hdf5_storage;
mod hdf5_types;
mod store;

use std::sync::Arc;

pub(crate) use store::{StoreListing, is_store};

use self::blocks::BlockReader;
use crate::error::{Cause, Error, Result, unpanicked};
use crate::grid::{self, Dims};
use crate::model::{ArraySpec, ChunkRef, Dataset, Header, MemoryTable, Stored, Tables, may_name};
use crate::source::{Format, Source, Sources};
use crate::values::DType;

/// The most chunks in one variable of one file. A day of SARAH-3 stored by the row has 124,800.
const MAX_CHUNKS: u64 = 1 << 25;
/// Uncompressed data is split into chunks of at most this size.
const SPLIT_BYTES: u64 = 4 << 20;

#[derive(Default)]
pub(crate) struct Scan {
    pub header: Header,
    pub tables: Tables,
    /// Dimensions that can grow.
    pub unlimited: Vec<String>,
}

/// Which variables to scan. Those of fewer than three dimensions may be coordinates, so they always are.
#[derive(Clone, Copy)]
pub(crate) struct Wanted<'a>(pub &'a [String]);

impl Wanted<'_> {
    fn includes(self, path: &str, rank: usize) -> bool {
        let position = ["lat", "lon"].iter().any(|word| crate::model::split_path(path).1.to_lowercase().contains(word));
        self.0.is_empty() || rank < 3 || position || self.0.iter().any(|word| may_name(word, path))
    }
}

impl Scan {
    /// `source` must be held to one identity.
    pub fn file(source: &Arc<Source>, wanted: Wanted) -> Result<Self> {
        Self::try_file(source, wanted)?.map_err(|error| source.fault(format!("cannot be indexed: {}", error.message())))
    }

    /// The outer error is a failed read; the inner one says what is wrong with the bytes.
    pub fn try_file(source: &Arc<Source>, wanted: Wanted) -> Result<Result<Self>> {
        let reader = Arc::new(BlockReader::new(source.clone())?);
        let scanned = unpanicked(|| {
            match Format::detect(reader.len(), |offset, buffer| {
                reader.read(offset, buffer.len()).map(|bytes| buffer.copy_from_slice(&bytes))
            })? {
                Some(Format::Classic(version)) => classic::scan(&reader, version, wanted),
                Some(Format::Hdf5) => hdf5::scan(&reader, wanted),
                None => Err(Error::data("it is neither NetCDF nor HDF5")),
            }
        });
        // The parser can swallow a failed read, and would blame the file for it.
        let scanned =
            scanned.map_err(|error| if reader.was_overrun() { error.because(Cause::CutShort) } else { error });
        reader.take_failure().map_or(Ok(scanned), Err)
    }

    /// Adds an array, or names it among the omitted ones.
    fn add(&mut self, path: &str, array: Result<(ArraySpec, Option<Vec<ChunkRef>>)>) {
        match array {
            Ok((spec, refs)) => {
                self.header.arrays.push(spec);
                self.tables.push(refs.map(Into::into));
            }
            Err(why) => drop(self.header.omitted.insert(path.into(), why.message().into())),
        }
    }

    /// This file alone as a dataset. `source` is the file, and `None` for a store.
    pub fn dataset(&self, source: Option<&Arc<Source>>, sources: &Arc<Sources>) -> Dataset {
        let header = Header { arrays: self.header.arrays.clone(), ..Header::default() };
        header.into_dataset(sources.clone(), 0, |at, array| {
            let table = self.tables[at].clone().map(|refs| Arc::new(MemoryTable::dense(refs)) as _);
            Stored { source: source.cloned(), ..Stored::whole(array.layout.clone(), &array.shape, table) }
        })
    }
}

/// Room for an array's references, unless there are too many.
fn empty_table(spec: &ArraySpec) -> Result<Vec<ChunkRef>> {
    match grid::volume(&spec.chunk_counts()) {
        count @ ..=MAX_CHUNKS => Ok(vec![ChunkRef::Missing; count as usize]),
        count => Err(Error::data(format!("it has {count} chunks in one file, over the limit of {MAX_CHUNKS}"))),
    }
}

/// A chunk for uncompressed data: contiguous, and dividing the shape, because Zarr has no short chunks.
fn split_contiguous(shape: &[u64], dtype: DType) -> Dims {
    let mut chunks = grid::shrink_leading(shape, (SPLIT_BYTES / dtype.size() as u64).max(1));
    if let Some(dim) = (0..shape.len()).rfind(|&dim| chunks[dim] < shape[dim]) {
        let too_small = |len: u64| len * grid::volume(&shape[dim + 1..]) < 1024;
        let divisor = (1..=chunks[dim]).rev().find(|&len| shape[dim].is_multiple_of(len));
        chunks[dim] = divisor.filter(|&len| !too_small(len)).unwrap_or(shape[dim]);
    }
    chunks
}

/// Names that would break a Zarr key or a path in the index.
fn check_name(name: &str) -> Result<()> {
    let reserved = name.is_empty() || name.starts_with('.') || name == "zarr.json" || name.contains(['/', '\\', '\0']);
    if reserved { Err(Error::data("its name cannot be a Zarr key")) } else { Ok(()) }
}

/// Text in files is meant to be UTF-8, and is read as netCDF4-python reads it.
fn attribute_text(bytes: &[u8]) -> String {
    String::from_utf8_lossy(bytes).replace('\0', "")
}

/// One value stands alone, and several are a list.
fn attribute_value(mut values: Vec<serde_json::Value>) -> serde_json::Value {
    if values.len() == 1 { values.remove(0) } else { values.into() }
}
