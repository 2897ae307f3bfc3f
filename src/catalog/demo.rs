//! The sample archive, which is part of the binary.

use std::path::{Path, PathBuf};

use include_dir::{Dir, include_dir};

use super::Engine;
use crate::cache::Area;
use crate::error::{Context, Result};

static SAMPLE: Dir = include_dir!("$CARGO_MANIFEST_DIR/sample");

/// Writes the sample to the cache folder or, failing that, to a temporary one that lasts as long as the guard.
pub(crate) fn demo_folder(engine: &Engine) -> Result<(PathBuf, Option<tempfile::TempDir>)> {
    let content =
        SAMPLE.files().fold(0, |all, file| crate::digest::join([all, crate::digest::of_bytes(file.contents())]));
    let kept = engine
        .reader
        .caches
        .disk
        .folder(Area::Indexes)
        .map(|folder| folder.join(format!("sample-{:016x}", content as u64)));
    if let Some(folder) = kept.ok().filter(|folder| unpack(folder).is_ok()) {
        return Ok((folder, None));
    }
    let scratch = tempfile::tempdir().or_else(|_| tempfile::tempdir_in("/dev/shm"));
    let unpacked =
        scratch.and_then(|scratch| unpack(scratch.path()).map(|()| (scratch.path().to_owned(), Some(scratch))));
    unpacked.context("the sample has nowhere to go; give a writable --cache-dir")
}

/// A file that is already right is left alone, so that its tiles stay valid.
fn unpack(folder: &Path) -> std::io::Result<()> {
    std::fs::create_dir_all(folder)?;
    for file in
        SAMPLE.files().filter(|file| std::fs::read(folder.join(file.path())).ok().as_deref() != Some(file.contents()))
    {
        let mut fresh = tempfile::NamedTempFile::new_in(folder)?;
        std::io::Write::write_all(&mut fresh, file.contents())?;
        fresh.persist(folder.join(file.path()))?;
    }
    Ok(())
}
