//! Kerchunk's Parquet form: `.zmetadata`, and for each array `refs.N.parq` files of `record_size` rows in C order.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use base64::Engine;
use bytes::Bytes;
use serde_json::Value;

use super::table::{self, Footer, Group, MAX_ROWS};
use super::{Opening, metadata};
use crate::digest::{self, Digest};
use crate::error::{Context, Error, Result};
use crate::model::{ChunkRef, Dataset, Page, RefTable, Span, Stored};
use crate::source::{Archive, Location, Source, WHOLE_FILE};
use crate::{grid, pool};

const MAX_HEADER_BYTES: u64 = 256 << 20;
const MAX_FILES: u64 = 1_000_000;

/// The parsed `.zmetadata` and its digest.
pub(super) fn read_header(index: &Location, own: &Arc<Archive>) -> Result<(Value, Digest)> {
    let missing = || {
        Error::data("it does not exist, or has no .zmetadata; give the folder that kerchunk or `zarrgate index` wrote")
    };
    let bytes = Source::snapshot(index.join(".zmetadata")?, own)?.ok_or_else(missing)?.read_whole(MAX_HEADER_BYTES)?;
    Ok((metadata::parse_json(&bytes).map_err(|error| error.during(".zmetadata"))?, digest::of_bytes(&bytes)))
}

pub(super) fn load(index: &Location, header: &Value, mut digest: Digest, opening: &Opening) -> Result<Dataset> {
    let record_size = header["record_size"].as_u64().filter(|size| (1..=MAX_ROWS).contains(size));
    let record_size =
        record_size.ok_or_else(|| Error::data(format!(".zmetadata needs a record_size from 1 to {MAX_ROWS}")))?;
    let mut documents =
        header["metadata"].as_object().cloned().ok_or_else(|| Error::data(".zmetadata has no metadata"))?;
    for document in documents.values_mut() {
        if let Value::String(text) = document {
            *document = metadata::parse_json(text.as_bytes())?;
        }
    }
    let (header, _) = metadata::read_hierarchy(&documents)?;

    // Which files exist is settled now, so that one that goes later is an error and not missing chunks.
    let file_counts: Vec<u64> =
        header.arrays.iter().map(|array| grid::volume(&array.chunk_counts()).div_ceil(record_size)).collect();
    if file_counts.iter().fold(0, |sum, &count| count.saturating_add(sum)) > MAX_FILES {
        return Err(Error::data(format!("its arrays need more than the limit of {MAX_FILES} reference files")));
    }
    let names =
        file_counts.iter().enumerate().flat_map(|(array, &count)| (0..count).map(move |number| (array, number)));
    let found = pool::map(if index.is_remote() { pool::WAITING_THREADS } else { 1 }, names, |(array, number)| {
        let location = index.join(&format!("{}/refs.{number}.parq", header.arrays[array].path))?;
        Ok(Source::snapshot(location, &opening.own)?.map(|file| (array, number, file)))
    })?;
    let mut files = vec![BTreeMap::new(); header.arrays.len()];
    for (array, number, file) in found.into_iter().flatten() {
        digest = digest::join([digest, file.stamp()]);
        files[array].insert(number, file);
    }
    Ok(header.into_dataset(opening.sources.clone(), digest::join([digest, opening.resolver.digest()]), |at, array| {
        let (files, rows) = (std::mem::take(&mut files[at]), grid::volume(&array.chunk_counts()));
        let table = RefFiles { key: crate::memory::unique_id(), files, record_size, rows, opening: opening.clone() };
        Stored::whole(array.layout.clone(), &array.shape, Some(Arc::new(table)))
    }))
}

/// Inline bytes as both forms spell them.
pub(super) fn inline(bytes: &[u8]) -> Result<Bytes> {
    match bytes.strip_prefix(b"base64:") {
        Some(encoded) => base64::prelude::BASE64_STANDARD
            .decode(encoded)
            .map(Bytes::from)
            .context("an inline chunk is not valid base64"),
        None => Ok(Bytes::copy_from_slice(bytes)),
    }
}

struct RefFiles {
    key: u64,
    files: BTreeMap<u64, Arc<Source>>,
    record_size: u64,
    rows: u64,
    opening: Opening,
}

impl RefFiles {
    fn read(&self, file: &Arc<Source>, first_row: u64) -> Result<Page> {
        let (footer, needed) = (Footer::read(file)?, self.record_size.min(self.rows - first_row));
        let mut refs = Vec::new();
        for number in 0..footer.groups() {
            let left = (needed as usize).saturating_sub(refs.len());
            refs.extend(footer.with_group(file, number, |group| self.refs_of(group, left))?);
        }
        file.close();
        if (refs.len() as u64) < needed || footer.rows() > self.record_size {
            return Err(
                file.fault(format!("has {} rows where {needed} are needed; make the index again", footer.rows()))
            );
        }
        Ok(Page { rows: first_row..first_row + self.record_size, refs: refs.into() })
    }

    fn refs_of(&self, group: &Group, most: usize) -> Result<Vec<ChunkRef>> {
        if !group.has("path") && !group.has("raw") {
            return Err(Error::data("it has neither a path nor a raw column"));
        }
        let (paths, raws) = (group.blobs("path")?, group.blobs("raw")?);
        let (offsets, sizes) = (group.integers("offset")?, group.integers("size")?);
        let mut known: HashMap<&[u8], Arc<Source>> = HashMap::new();
        let reference = |row: usize| {
            if let Some(raw) = &raws[row] {
                return inline(raw.data()).map(ChunkRef::inline);
            }
            let Some(path) = paths[row].as_ref().filter(|path| !path.data().is_empty()) else {
                return Ok(ChunkRef::Missing);
            };
            if !known.contains_key(path.data()) {
                known.insert(
                    path.data(),
                    self.opening.sources.get(self.opening.resolver.resolve(table::text(path)?)?, None),
                );
            }
            let (offset, len) = match (offsets[row], sizes[row]) {
                (Some(0), Some(0)) => (0, WHOLE_FILE),
                (Some(offset @ 0..), Some(len @ 0..)) => (offset as u64, len as u64),
                _ => return Err(Error::data(format!("row {row} has a null or negative offset or size"))),
            };
            Ok(ChunkRef::InFile(Span { source: known.get(path.data()).cloned(), offset, len, skipped: 0 }))
        };
        (0..group.rows().min(most)).map(reference).collect()
    }
}

impl RefTable for RefFiles {
    fn page(&self, row: u64) -> Result<Page> {
        let number = row / self.record_size;
        let first_row = number * self.record_size;
        match self.files.get(&number) {
            Some(file) => self.opening.cache.pages.get_or_load((self.key, number), || self.read(file, first_row)),
            None => Ok(Page { rows: first_row..first_row + self.record_size, refs: Arc::default() }),
        }
    }

    fn page_now(&self, row: u64) -> Option<Page> {
        self.opening.cache.pages.get(&(self.key, row / self.record_size))
    }
}
