//! Writes a Zarr store: every chunk or shard first, and the metadata once all are there.

use std::collections::HashSet;
use std::iter::zip;

use parking_lot::Mutex;

use super::cut::Cutter;
use super::destination::{Destination, Guard};
use super::encode::Blosc;
use super::item::Item;
use super::plan::Plan;
use super::store::{Store, meant_as};
use super::{Export, Outcome, Shards, Share, shards};
use crate::digest;
use crate::error::{Error, Result};
use crate::grid::Region;
use crate::model::join_path;
use crate::pool;
use crate::reduce::Means;
use crate::source::Location;
use crate::values::Array;
use crate::zarr::{ArrayNode, Compression, Hierarchy, Version};

impl Export {
    pub(super) fn to_store(&self, plan: &Plan, root: &Location, means: Means) -> Result<Outcome> {
        if matches!(root, Location::Remote(remote) if remote.is_web()) {
            return Err(Error::request("a web server cannot be written to; give a folder or an s3:// prefix"));
        }
        let hierarchy = self.hierarchy(plan, means)?;
        let outputs: Vec<Output> = zip(&plan.items, &hierarchy.arrays)
            .map(|(item, node)| Output { item, node, version: self.version })
            .collect();
        let mut groups: Vec<Vec<Region>> =
            outputs.iter().map(|output| self.share.groups(output.item, output.unit(), means)).collect();
        if self.share != Share::ALL && groups.iter().all(Vec::is_empty) {
            return Ok(Outcome::Idle);
        }
        let documents = hierarchy.documents(self.version);
        let digest =
            documents.values().fold(plan.digest, |sum, document| digest::join([sum, digest::of_bytes(document)]));
        let destination = Destination::new(Store { root, stores: &means.dataset.sources.archive.stores }, digest);
        let (written, store) =
            (destination.claim(self.overwrite, &Guard::new(means.dataset, &self.sources))?, &destination.store);

        for (output, groups) in zip(&outputs, &mut groups) {
            groups.retain(|group| output.missing(group, &written).next().is_some());
            means.ticket.commit_to(output.item.price(groups, means))?;
        }
        zip(&outputs, &groups).try_for_each(|(output, groups)| output.write(groups, store, &written, means))?;

        let written = destination.written()?;
        let missing = outputs.iter().map(|output| output.missing(&output.item.whole(), &written).count()).sum();
        if missing > 0 && self.share == Share::ALL {
            return Err(Error::data(format!(
                "{missing} files have gone from {root} while it was written; run the export again"
            )));
        } else if missing > 0 {
            return Ok(Outcome::Waiting { missing });
        }
        // The root comes last, since it is what readers look for.
        let (inner, outer): (Vec<_>, Vec<_>) = documents.iter().partition(|(key, _)| key.contains('/'));
        pool::for_each(pool::width(root.is_remote()), inner, |(key, document)| store.put(key, &[document]))?;
        outer.into_iter().try_for_each(|(key, document)| store.put(key, &[document]))?;
        // Another part may be writing the metadata just now.
        let is_left_over = |key: &&String| {
            meant_as(key).is_some_and(|meant| self.share == Share::ALL || !documents.contains_key(meant))
        };
        written.iter().filter(is_left_over).try_for_each(|key| store.delete(key))?;
        destination.unmark().map(|()| Outcome::Finished)
    }

    fn hierarchy(&self, plan: &Plan, means: Means) -> Result<Hierarchy> {
        let encoding = self.compression.for_zarr()?;
        let shards = match (&self.shards, self.version) {
            (Shards::Shape(_), Version::V2) => {
                return Err(Error::request("shards need Zarr version 3; leave out --shards"));
            }
            (_, Version::V2) => &Shards::None,
            (shards @ Shards::Shape(shape), _) => shape.check(means.dataset).map(|()| shards)?,
            (shards, _) => shards,
        };
        let node = |item: &Item| {
            let Item { path, dims, attrs, meaning, chunks, .. } = item.clone();
            let shard = shards.of(means.dataset, item, self.max_unit_bytes())?;
            Ok(ArrayNode { path, dims, shape: item.shape().clone(), chunks, shard, meaning, attrs, encoding })
        };
        Ok(Hierarchy::new(plan.groups.clone(), plan.items.iter().map(node).collect::<Result<_>>()?))
    }
}

/// One array of the store.
struct Output<'a> {
    item: &'a Item,
    node: &'a ArrayNode,
    version: Version,
}

impl Output<'_> {
    /// The shape under one key.
    fn unit(&self) -> &[u64] {
        self.node.shard.as_ref().unwrap_or(&self.node.chunks)
    }

    fn key(&self, index: &[u64]) -> String {
        join_path(&self.node.path, &self.version.keys().key(index))
    }

    /// The units in a box that are yet to be written, each at full size and with its key.
    fn missing<'a>(
        &'a self,
        within: &Region,
        written: &'a HashSet<String>,
    ) -> impl Iterator<Item = (Region, String)> + use<'a> {
        let units =
            within.in_chunks(self.unit()).indices().map(|index| (Region::chunk(&index, self.unit()), self.key(&index)));
        units.filter(|(_, key)| !written.contains(key))
    }

    fn write(&self, groups: &[Region], store: &Store, written: &HashSet<String>, means: Means) -> Result<()> {
        let (ArrayNode { encoding, chunks: chunk, .. }, dtype) = (self.node, self.node.meaning.dtype);
        let blosc =
            if let Compression::Blosc(settings) = encoding.compression { Some(Blosc::new(settings)) } else { None };
        let encode = |bytes: &[u8]| {
            if let Some(blosc) = &blosc {
                return blosc.compress(bytes, dtype.size());
            }
            let mut cells = Array::zeroed(dtype, bytes.len() / dtype.size());
            cells.bytes_mut().copy_from_slice(bytes);
            encoding.encode(cells).map(Vec::from)
        };
        let padding = &self.item.padding();
        self.item.run(groups, self.unit(), means, |frame, cells| {
            let (cutter, mut missing) = (Cutter { frame, cells, chunk, padding }, self.missing(frame, written));
            if !dtype.is_numeric() {
                return missing
                    .try_for_each(|(unit, key)| store.put(&key, &[encoding.encode(cells.cut(frame, &unit))?]));
            }
            if self.node.shard.is_none() {
                let put = |key: String, bytes| if written.contains(&key) { Ok(()) } else { store.put(&key, &[bytes]) };
                let width = pool::width(store.root.is_remote());
                return cutter.run(frame, width, encode, |index, bytes| put(self.key(&index), bytes));
            }
            missing.try_for_each(|(shard, key)| {
                let chunks = Mutex::new(Vec::new());
                cutter.run(&shard.intersect(frame), pool::cores(), encode, |index, bytes| {
                    chunks.lock().push((index, bytes));
                    Ok(())
                })?;
                store.put(&key, &shards::laid_out(&shard.in_chunks(chunk), chunks.into_inner()))
            })
        })
    }
}
