//! Zarr stores, v2 and unsharded v3. Every chunk is a file with an identity of its own.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use serde_json::Value;

use super::{Scan, Wanted, empty_table};
use crate::digest;
use crate::error::{Context, Error, Result};
use crate::grid::Region;
use crate::index::metadata::{self, KeyStyle};
use crate::model::{ArraySpec, ChunkRef, Span, join_path, lineage, may_name, split_path};
use crate::pool;
use crate::source::{Archive, Identity, Location, Source, WHOLE_FILE};

const MAX_DOCUMENT_BYTES: u64 = 64 << 20;

/// Whether a location is a Zarr group or lies in one, by what a local folder holds or by a URL's name.
pub(crate) fn is_store(location: &Location) -> bool {
    match location.as_local() {
        Some(folder) => [".zgroup", "zarr.json"].iter().any(|name| folder.join(name).is_file()),
        None => location
            .to_string()
            .split('/')
            .skip(3)
            .any(|segment| segment.rsplit_once('.').is_some_and(|(_, ending)| ending.eq_ignore_ascii_case("zarr"))),
    }
}

/// The files of a store by their keys.
pub(crate) struct StoreListing {
    root: Location,
    archive: Arc<Archive>,
    files: BTreeMap<String, Identity>,
    /// A web server cannot list, so there only the metadata is known, and chunks are asked for one by one.
    complete: bool,
}

impl StoreListing {
    /// `None` if there is no such store.
    pub fn of(root: &Location, archive: &Arc<Archive>) -> Result<Option<Self>> {
        let complete = !matches!(root, Location::Remote(remote) if remote.is_web());
        let mut files = BTreeMap::new();
        if complete {
            let skip = root.to_string().len() + 1;
            files.extend(
                archive.list(root)?.into_iter().map(|(file, identity)| (file.to_string()[skip..].to_owned(), identity)),
            );
        } else {
            for name in [".zmetadata", "zarr.json"] {
                files.extend(archive.look(&root.join(name)?)?.map(|identity| (name.to_owned(), identity)));
            }
            if files.is_empty() && archive.look(&root.join(".zgroup")?)?.is_some() {
                return Err(root.fault("has no consolidated metadata, and a web server cannot list it; consolidate it"));
            }
        }
        Ok((!files.is_empty()).then(|| Self { root: root.clone(), archive: archive.clone(), files, complete }))
    }

    /// Changes when any listed file does.
    pub fn identity(&self) -> Identity {
        let etag = format!("{:032x}", digest::of(&self.files));
        Identity { size: self.files.values().map(|file| file.size).sum(), modified: 0, etag: Some(etag.into()) }
    }

    fn document(&self, key: &str) -> Result<Value> {
        let file = Source::new(self.root.join(key)?, self.files.get(key).cloned(), &self.archive);
        metadata::parse_json(&file.read_whole(MAX_DOCUMENT_BYTES)?).map_err(|error| error.during(key))
    }

    /// Every metadata document by its key. A listed store is read file by file, since consolidated metadata can be stale.
    fn documents(&self) -> Result<serde_json::Map<String, Value>> {
        if !self.complete && self.files.contains_key(".zmetadata") {
            return serde_json::from_value(self.document(".zmetadata")?["metadata"].take())
                .context(".zmetadata is not valid");
        }
        let keys = self.files.keys().filter(|key| metadata::is_metadata_key(key));
        let width = if self.root.is_remote() { 16 } else { 1 };
        let mut documents: serde_json::Map<_, _> =
            pool::map(width, keys, |key| Ok((key.clone(), self.document(key)?)))?.into_iter().collect();
        if !self.complete {
            let nodes = documents["zarr.json"]["consolidated_metadata"]["metadata"].as_object().cloned();
            let nodes =
                nodes.ok_or_else(|| Error::data("it has no consolidated metadata, and a web server cannot list it"))?;
            documents.extend(nodes.into_iter().map(|(path, node)| (join_path(&path, "zarr.json"), node)));
        }
        Ok(documents)
    }

    pub fn scan(&self, wanted: Wanted) -> Result<Scan> {
        let about = |error: Error| self.root.fault(format!("cannot be indexed: {}", error.message()));
        let (header, styles) =
            self.documents().and_then(|documents| metadata::read_hierarchy(&documents)).map_err(about)?;
        let mut scan = Scan::default();
        (scan.header.groups, scan.header.omitted) = (header.groups, header.omitted);
        // Each of HRRR's hundred variables has its own copy of the coordinates, in a group of its own.
        let named = header.arrays.iter().filter(|spec| wanted.0.iter().any(|word| may_name(word, &spec.path)));
        let groups: BTreeSet<String> =
            named.flat_map(|spec| lineage(split_path(&spec.path).0)).map(String::from).collect();
        for (spec, style) in header.arrays.into_iter().zip(styles) {
            // In a store for each step, even data has only two dimensions.
            let rank = if spec.shape.len() == 2 && !spec.path.contains("bnds") && !spec.path.contains("bounds") {
                3
            } else {
                spec.shape.len()
            };
            if wanted.includes(&spec.path, rank) && (groups.is_empty() || groups.contains(split_path(&spec.path).0)) {
                let refs = self.refs(&spec, style)?;
                scan.add(&spec.path.clone(), Ok((spec, Some(refs).filter(|refs| !refs.is_empty()))));
            }
        }
        Ok(scan)
    }

    fn refs(&self, spec: &ArraySpec, style: KeyStyle) -> Result<Vec<ChunkRef>> {
        empty_table(spec)?;
        let width = if self.complete { 1 } else { 16 };
        let counts = spec.chunk_counts();
        pool::map(width, Region::whole(&counts).indices(), |chunk| {
            let key = format!("{}/{}", spec.path, style.key(&chunk));
            let location = self.root.join(&key)?;
            let identity = if self.complete { self.files.get(&key).cloned() } else { self.archive.look(&location)? };
            let source = identity.map(|identity| Source::new(location, Some(identity), &self.archive));
            Ok(source.map_or(ChunkRef::Missing, |source| {
                ChunkRef::InFile(Span { source: Some(source), offset: 0, len: WHOLE_FILE, skipped: 0 })
            }))
        })
    }
}
