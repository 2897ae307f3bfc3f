//! Our own tables, in the `.zarrgate` folder of a Parquet index. `docs/index-format.md` is their specification.
//!
//! They describe every variable, regular or not, so zarrgate never reads the kerchunk tables of its own index.

mod block;
mod files;
mod manifest;

use std::fs::File;
use std::path::Path;

pub(crate) use block::{BlockWriter, Blocks, Placement};
pub(crate) use files::{ArrayRecord, FileRecord, Interner};
pub(crate) use manifest::{Index, Recipe, write};

use crate::error::{Context, Result};

/// The key in `.zmetadata` that marks an index as ours.
pub(super) const HEADER_KEY: &str = "zarrgate";
pub(crate) const FOLDER: &str = ".zarrgate";
const FORMAT_VERSION: u64 = 1;

/// Creates a file that is on the disk before the index that names it is.
pub(super) fn write_file(
    path: &Path,
    write: impl FnOnce(&File) -> Result<(), Box<dyn std::error::Error>>,
) -> Result<()> {
    let written = || -> Result<(), Box<dyn std::error::Error>> {
        let file = File::create_new(path)?;
        write(&file)?;
        Ok(file.sync_all()?)
    };
    written().context_at("the index cannot be written", path)
}
