//! What an index may read. An index is data, so it cannot grant itself access.

use std::path::Path;

use super::{Archive, Location, Remote};
use crate::error::{Cause, Error, Result};

#[derive(Clone, Default)]
pub(crate) struct Confinement {
    /// Named by the operator: anything under these may be read.
    named: Vec<Location>,
    /// The folder that holds the index: only NetCDF and HDF5 files and Zarr chunks.
    home: Option<Location>,
}

pub(super) enum Access {
    Anything,
    DataFiles,
}

impl Confinement {
    pub fn new(named: impl IntoIterator<Item = Location>, home: Option<Location>) -> Self {
        let resolved = |location: Location| match location.as_local().map(Path::canonicalize) {
            Some(Ok(path)) => Location::Local(path),
            _ => location,
        };
        Self { named: named.into_iter().map(resolved).collect(), home: home.map(resolved) }
    }

    /// `location` must have its symlinks resolved.
    pub(super) fn access(&self, location: &Location) -> Option<Access> {
        if self.named.iter().any(|prefix| location.starts_with(prefix)) {
            return Some(Access::Anything);
        }
        self.home.as_ref().filter(|home| location.starts_with(home)).map(|_| Access::DataFiles)
    }

    /// Credentials given with an allowed prefix serve every URL under it.
    pub(super) fn secret_for(&self, remote: &Remote) -> Option<std::sync::Arc<url::Url>> {
        let inherited = self.named.iter().chain(&self.home).filter_map(|prefix| match prefix {
            Location::Remote(prefix) if remote.starts_with(prefix) => {
                Some((prefix.key.as_ref().len(), prefix.secret.clone()?))
            }
            _ => None,
        });
        remote.secret.clone().or_else(|| inherited.max_by_key(|found| found.0).map(|found| found.1))
    }
}

pub(super) fn refusal(location: &Location) -> Error {
    let why = "is not allowed: by default an index may read only NetCDF files and Zarr chunks under its own folder";
    location.fault(why).remedy("name the file's folder with --allow").because(Cause::NotAllowed)
}

impl Archive {
    /// No request is sent for a URL outside the allowed prefixes.
    pub(super) fn permit_remote(&self, remote: &Remote) -> Result<Access> {
        let location = Location::Remote(remote.clone());
        self.confinement
            .as_ref()
            .map_or(Ok(Access::Anything), |rules| rules.access(&location).ok_or_else(|| refusal(&location)))
    }

    /// Whether a file is NetCDF, HDF5, or named like a chunk of the Zarr array that it lies in.
    pub(super) fn is_data_file(
        &self,
        location: &Location,
        size: u64,
        read: impl Fn(u64, &mut [u8]) -> Result<()>,
    ) -> Result<bool> {
        let numbered = |name: &str| name.split('.').all(|part| part.parse::<u64>().is_ok());
        let name = location.name();
        if name == "c" || numbered(name.strip_prefix("c.").unwrap_or(&name)) {
            let mut folder = location.parent();
            loop {
                for marker in [".zarray", "zarr.json"] {
                    if self.look(&folder.join(marker)?).is_ok_and(|found| found.is_some()) {
                        return Ok(true);
                    }
                }
                if folder.name() != "c" && !numbered(&folder.name()) {
                    break;
                }
                folder = folder.parent();
            }
        }
        Ok(Format::detect(size, read)?.is_some())
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Format {
    /// With its version: 1, 2 or 5.
    Classic(u8),
    Hdf5,
}

impl Format {
    /// HDF5's signature is at 0 or, after a user block, at 512 times a power of two.
    pub fn detect(size: u64, read: impl Fn(u64, &mut [u8]) -> Result<()>) -> Result<Option<Self>> {
        let offsets = std::iter::once(0).chain((9..32).map(|power| 1 << power));
        for offset in offsets.take_while(|offset| offset + 8 <= size) {
            let mut start = [0; 8];
            read(offset, &mut start)?;
            match start {
                [b'C', b'D', b'F', version @ (1 | 2 | 5), ..] if offset == 0 => {
                    return Ok(Some(Self::Classic(version)));
                }
                _ if start == *b"\x89HDF\r\n\x1a\n" => return Ok(Some(Self::Hdf5)),
                _ => {}
            }
        }
        Ok(None)
    }
}
