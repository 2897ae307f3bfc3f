//! The folder or bucket prefix that an export writes to. An object is there whole or not at all.

use std::collections::HashSet;
use std::io::{ErrorKind, Write};
use std::path::Path;

use tempfile::NamedTempFile;

use crate::error::{Context, Result};
use crate::source::{Location, Stores};

const UNWRITABLE: &str = "the output cannot be written; check its permissions and free space";
/// A file that is still being written has its name, some random letters, and this.
const PARTIAL: &str = ".zarrgate-partial";
const RANDOM_LETTERS: usize = 6;

pub(super) struct Store<'a> {
    pub root: &'a Location,
    pub stores: &'a Stores,
}

impl Store<'_> {
    /// The key of every object. A link is an object, and is not followed.
    pub fn keys(&self) -> Result<HashSet<String>> {
        match self.root {
            Location::Local(root) if !root.exists() => Ok(HashSet::new()),
            Location::Local(root) => {
                let key = |path: &Path| path.strip_prefix(root).unwrap_or(path).to_string_lossy().into_owned();
                let entries = walkdir::WalkDir::new(root).into_iter().filter_map(|entry| match entry {
                    Ok(entry) => (!entry.file_type().is_dir() && entry.depth() > 0).then(|| Ok(key(entry.path()))),
                    Err(error) if error.io_error().is_some_and(|error| error.kind() == ErrorKind::NotFound) => None,
                    Err(error) => Some(Err(error)),
                });
                entries.collect::<Result<_, _>>().context_at("the output cannot be listed", root)
            }
            Location::Remote(root) => {
                let key = |(location, _)| match location {
                    Location::Remote(object) => {
                        Some(object.key.as_ref().strip_prefix(root.key.as_ref())?.trim_start_matches('/').to_owned())
                    }
                    Location::Local(_) => None,
                };
                Ok(self.stores.list(root)?.into_iter().filter_map(key).collect())
            }
        }
    }

    pub fn put(&self, key: &str, pieces: &[impl AsRef<[u8]>]) -> Result<()> {
        let pieces: Vec<&[u8]> = pieces.iter().map(AsRef::as_ref).collect();
        match self.root.join(key)? {
            Location::Remote(remote) => self.stores.put(&remote, &pieces.concat().into()),
            Location::Local(path) => {
                let file = partial_file(&path)?;
                let mut writer = std::io::BufWriter::with_capacity(64 << 10, file.as_file());
                let written = pieces.iter().try_for_each(|piece| writer.write_all(piece)).and_then(|()| writer.flush());
                written.context_at(UNWRITABLE, &path)?;
                drop(writer);
                put_in_place(file, &path)
            }
        }
    }

    /// Another part of the same export may have been quicker, so an absent object is no error.
    pub fn delete(&self, key: &str) -> Result<()> {
        match self.root.join(key)? {
            Location::Remote(remote) => self.stores.delete(&remote),
            Location::Local(path) => match std::fs::remove_file(&path) {
                Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
                outcome => outcome.context_at(UNWRITABLE, &path),
            },
        }
    }

    /// Removes the folders that deleting has left empty.
    pub fn prune(&self) {
        let walk = |root| walkdir::WalkDir::new(root).min_depth(1).contents_first(true);
        for entry in self.root.as_local().into_iter().flat_map(walk).flatten() {
            let _ = std::fs::remove_dir(entry.path());
        }
    }
}

/// A file beside `path` that is removed unless it is put in place.
pub(super) fn partial_file(path: &Path) -> Result<NamedTempFile> {
    use std::os::unix::fs::PermissionsExt;

    let folder = path.parent().unwrap_or(path);
    let mut builder = tempfile::Builder::new();
    // The umask narrows this, as for any other new file.
    builder
        .prefix(path.file_name().unwrap_or_default())
        .rand_bytes(RANDOM_LETTERS)
        .suffix(PARTIAL)
        .permissions(std::fs::Permissions::from_mode(0o666));
    let again = |_| std::fs::create_dir_all(folder).and_then(|()| builder.tempfile_in(folder));
    builder.tempfile_in(folder).or_else(again).context_at(UNWRITABLE, path)
}

/// The name that a partial file was to get; `None` for any other file.
pub(super) fn meant_as(name: &str) -> Option<&str> {
    let start = name.strip_suffix(PARTIAL)?;
    start.get(..start.len().checked_sub(RANDOM_LETTERS)?)
}

/// Removes what interrupted runs have left of these files.
pub(super) fn remove_partial_files(paths: &HashSet<&Path>) {
    let folders: HashSet<&Path> = paths.iter().filter_map(|path| path.parent()).collect();
    for path in folders.into_iter().flat_map(std::fs::read_dir).flatten().flatten().map(|entry| entry.path()) {
        if path.to_str().and_then(meant_as).is_some_and(|meant| paths.contains(Path::new(meant))) {
            let _ = std::fs::remove_file(path);
        }
    }
}

pub(super) fn put_in_place(file: NamedTempFile, path: &Path) -> Result<()> {
    file.persist(path).map(drop).context_at(UNWRITABLE, path)
}
