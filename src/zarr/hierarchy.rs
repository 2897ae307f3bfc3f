//! The keys of a store: its metadata documents, its folders and its chunks.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::OnceLock;

use bytes::Bytes;
use serde_json::{Map, Value, json};

use super::{ArrayNode, Version};
use crate::grid::Dims;
use crate::model::{join_path, lineage, split_path};
use crate::values::Attrs;

pub(crate) struct Hierarchy {
    groups: BTreeMap<String, Attrs>,
    pub arrays: Vec<ArrayNode>,
    by_path: BTreeMap<String, usize>,
    documents: [OnceLock<BTreeMap<String, Bytes>>; 2],
}

/// What a key names.
pub(crate) enum Node {
    Document(Bytes),
    /// The names in a folder, each with whether it is a folder too. Chunks are not listed.
    Folder(BTreeSet<(String, bool)>),
    /// An array's position in [`Hierarchy::arrays`], and the chunk's index.
    Chunk(usize, Dims),
}

impl Hierarchy {
    pub fn new(mut groups: BTreeMap<String, Attrs>, arrays: Vec<ArrayNode>) -> Self {
        for group in arrays.iter().flat_map(|array| lineage(split_path(&array.path).0)).chain([""]) {
            groups.entry(group.into()).or_default();
        }
        let by_path = arrays.iter().map(|array| array.path.clone()).zip(0..).collect();
        Self { groups, arrays, by_path, documents: Default::default() }
    }

    fn chunk(&self, version: Version, key: &str, counts: fn(&ArrayNode) -> Dims) -> Option<(usize, Dims)> {
        let (array, rest) =
            lineage(key).skip(1).find_map(|path| Some((*self.by_path.get(path)?, &key[path.len() + 1..])))?;
        Some((array, version.keys().parse(rest, &counts(&self.arrays[array]))?))
    }

    /// Whether a key would name a chunk if its array were larger.
    pub fn could_grow_to(&self, version: Version, key: &str) -> bool {
        self.chunk(version, key, |array| Dims::from_elem(u64::MAX, array.shape.len())).is_some()
    }

    pub fn get(&self, version: Version, key: &str) -> Option<Node> {
        if let Some((array, chunk)) = self.chunk(version, key, ArrayNode::counts) {
            return Some(Node::Chunk(array, chunk));
        }
        let documents = self.documents(version);
        if let Some(document) = documents.get(key) {
            return Some(Node::Document(document.clone()));
        }
        let folder = key.trim_end_matches('/');
        let inside = documents.keys().filter_map(|key| relative(key, folder));
        let names: BTreeSet<_> = inside
            .map(|rest| rest.split_once('/').map_or((rest.into(), false), |(name, _)| (name.into(), true)))
            .collect();
        (!names.is_empty()).then_some(Node::Folder(names))
    }

    /// Every metadata document by its key. Each group has consolidated metadata, since clients open groups directly.
    pub fn documents(&self, version: Version) -> &BTreeMap<String, Bytes> {
        self.documents[version as usize].get_or_init(|| {
            let documents = if version == Version::V2 { self.v2() } else { self.v3() };
            documents.into_iter().map(|(key, document)| (key, document.to_string().into())).collect()
        })
    }

    fn v2(&self) -> Map<String, Value> {
        let groups =
            self.groups.iter().map(|(path, attrs)| (path, ".zgroup", [json!({"zarr_format": 2}), json!(attrs)]));
        let nodes = groups.chain(self.arrays.iter().map(|array| (&array.path, ".zarray", array.v2())));
        let plain: Map<_, _> = nodes
            .flat_map(|(path, kind, [node, attrs])| {
                [(join_path(path, kind), node), (join_path(path, ".zattrs"), attrs)]
            })
            .collect();
        let consolidated = |group: &String| {
            (join_path(group, ".zmetadata"), json!({"zarr_consolidated_format": 1, "metadata": under(&plain, group)}))
        };
        self.groups.keys().map(consolidated).chain(plain.clone()).collect()
    }

    fn v3(&self) -> Map<String, Value> {
        let group = |attrs: &Attrs, members: Map<String, Value>| {
            let consolidated = json!({"kind": "inline", "must_understand": false, "metadata": members});
            json!({"zarr_format": 3, "node_type": "group", "attributes": attrs, "consolidated_metadata": consolidated})
        };
        let arrays = self.arrays.iter().map(|array| (array.path.clone(), array.v3()));
        let nodes: Map<_, _> =
            self.groups.iter().map(|(path, attrs)| (path.clone(), group(attrs, Map::new()))).chain(arrays).collect();
        let document = |(path, node): (&String, &Value)| {
            (
                join_path(path, "zarr.json"),
                self.groups.get(path).map_or_else(|| node.clone(), |attrs| group(attrs, under(&nodes, path))),
            )
        };
        nodes.iter().map(document).collect()
    }
}

/// The rest of a key that lies inside a folder.
fn relative<'a>(key: &'a str, folder: &str) -> Option<&'a str> {
    if folder.is_empty() { Some(key) } else { key.strip_prefix(folder)?.strip_prefix('/') }
        .filter(|rest| !rest.is_empty())
}

fn under(documents: &Map<String, Value>, folder: &str) -> Map<String, Value> {
    documents.iter().filter_map(|(key, document)| Some((relative(key, folder)?.into(), document.clone()))).collect()
}
