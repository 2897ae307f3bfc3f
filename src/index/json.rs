//! Kerchunk's JSON form, versions 0 and 1.

use std::borrow::Cow;
use std::collections::{BTreeMap, HashMap};
use std::io::Read;
use std::sync::Arc;

use bytes::Bytes;
use serde_json::Value;
use serde_json::value::RawValue;

use super::Opening;
use super::kerchunk::inline;
use super::metadata::{self, KeyStyle};
use crate::error::{Context, Error, Result};
use crate::model::{ArraySpec, ChunkRef, Dataset, MemoryTable, Span, Stored, lineage};
use crate::source::{Location, Source, WHOLE_FILE};
use crate::{digest, grid};

const MAX_BYTES: u64 = 1 << 30;

/// Values stay unparsed until their key says what they are.
type Entries<'a> = BTreeMap<Cow<'a, str>, &'a RawValue>;

fn read_text(location: &Location, opening: &Opening) -> Result<Bytes> {
    const PACKED: &str = "it cannot be decompressed";
    let stored = Source::snapshot(location.clone(), &opening.own)?
        .ok_or_else(|| Error::data("it does not exist"))?
        .read_whole(MAX_BYTES)?;
    let decoder = || -> std::io::Result<Option<Box<dyn Read>>> {
        Ok(match location.name().to_lowercase().rsplit('.').next() {
            Some("gz") => Some(Box::new(flate2::read::MultiGzDecoder::new(&stored[..]))),
            Some("zst") => Some(Box::new(zstd::Decoder::new(&stored[..])?)),
            _ => None,
        })
    };
    let (Some(trial), Some(mut decoder)) = (decoder().context(PACKED)?, decoder().context(PACKED)?) else {
        return Ok(stored.clone());
    };
    // Its length is found first, so that a small file cannot take a gigabyte only to be refused.
    let len = std::io::copy(&mut trial.take(MAX_BYTES + 1), &mut std::io::sink()).context(PACKED)?;
    if len > MAX_BYTES {
        return Err(Error::data("it is over the limit of 1 GiB for JSON; use the Parquet form"));
    }
    let mut text = vec![0; len as usize];
    decoder.read_exact(&mut text).context(PACKED).map(|()| text.into())
}

pub(super) fn load(location: &Location, opening: &Opening) -> Result<Dataset> {
    const INVALID: &str = "it is not a JSON object of references";
    let mut text = read_text(location, opening)?;
    if serde_json::from_slice::<serde::de::IgnoredAny>(&text).is_err() {
        text = metadata::quote_non_finite(&text).into();
    }
    let mut entries: Entries = serde_json::from_slice(&text).context(INVALID)?;
    let mut templates = HashMap::new();
    if let Some(version) = entries.get("version") {
        let field = |name: &str| entries.get(name).map_or("{}", |value| value.get());
        if version.get() != "1" {
            return Err(Error::data(format!("it has version {:.20}, and only 0 and 1 exist", version.get())));
        }
        if serde_json::from_str::<Vec<serde::de::IgnoredAny>>(field("gen")).is_ok_and(|rules| !rules.is_empty()) {
            return Err(Error::data(
                "it uses `gen`, which needs a template engine; expand it in fsspec, or run `zarrgate index` on the files",
            ));
        }
        templates = serde_json::from_str::<Option<_>>(field("templates"))
            .context("its templates are not plain text")?
            .unwrap_or_default();
        entries = serde_json::from_str(field("refs")).context(INVALID)?;
    }

    let mut documents = serde_json::Map::new();
    for (key, value) in entries.iter().filter(|(key, _)| metadata::is_metadata_key(key)) {
        let document = match serde_json::from_str(value.get()).context(INVALID)? {
            Value::String(text) => metadata::parse_json(&inline(text.as_bytes())?),
            Value::Array(_) => Err(Error::data("metadata must be in the index itself")),
            object => Ok(object),
        };
        documents.insert(key.to_string(), document.map_err(|error| error.during(key))?);
    }
    if documents.is_empty() {
        return Err(Error::data("it holds no Zarr metadata, so it is not a kerchunk index"));
    }
    let (mut header, styles) = metadata::read_hierarchy(&documents)?;
    let mut references = References { templates, opening, known: HashMap::new() };
    let mut tables = references.sort(&entries, &header.arrays, &styles)?;
    for at in (0..tables.len()).rev() {
        if let Some(why) = tables[at].misplaced(&header.arrays[at]) {
            tables.remove(at);
            header.omitted.insert(header.arrays.remove(at).path, why);
        }
    }
    let digest = digest::join([digest::of_bytes(&text), opening.resolver.digest()]);
    Ok(header.into_dataset(opening.sources.clone(), digest, |at, array| {
        let table = MemoryTable::sparse(std::mem::take(&mut tables[at].rows));
        Stored::whole(array.layout.clone(), &array.shape, Some(Arc::new(table)))
    }))
}

#[derive(Default)]
struct Rows {
    rows: Vec<(u64, ChunkRef)>,
    /// A key that names no chunk of the array.
    stray: Option<String>,
}

impl Rows {
    /// A stray key beside a full set does no harm. Beside missing chunks, it is their data.
    fn misplaced(&self, array: &ArraySpec) -> Option<String> {
        let key = self.stray.as_ref().filter(|_| (self.rows.len() as u64) < grid::volume(&array.chunk_counts()))?;
        Some(format!(
            "the index has the chunk key {key:?}, which lies outside the shape {}, so it is wrong; run `zarrgate index` on the files",
            grid::shown(&array.shape)
        ))
    }
}

struct References<'a> {
    templates: HashMap<String, String>,
    opening: &'a Opening,
    known: HashMap<String, Arc<Source>>,
}

impl References<'_> {
    fn sort(&mut self, entries: &Entries, arrays: &[ArraySpec], styles: &[KeyStyle]) -> Result<Vec<Rows>> {
        let positions: HashMap<&str, usize> =
            arrays.iter().enumerate().map(|(at, array)| (array.path.as_str(), at)).collect();
        let mut tables: Vec<Rows> = arrays.iter().map(|_| Rows::default()).collect();
        for (key, value) in entries.iter().filter(|(key, _)| !metadata::is_metadata_key(key)) {
            let Some((path, &at)) = lineage(key).skip(1).find_map(|path| positions.get_key_value(path)) else {
                continue;
            };
            let (name, counts) = (&key[path.len() + 1..], arrays[at].chunk_counts());
            // VirtualiZarr gives a scalar the empty key.
            let chunk = styles[at]
                .parse(name, &counts)
                .or_else(|| (name.is_empty() && counts.is_empty()).then(grid::Dims::new));
            match chunk {
                Some(chunk) => tables[at].rows.push((
                    grid::dot(&chunk, &grid::strides(&counts)),
                    self.parse(value).map_err(|error| error.during(key))?,
                )),
                None => tables[at].stray = Some(name.into()),
            }
        }
        Ok(tables)
    }

    fn parse(&mut self, value: &RawValue) -> Result<ChunkRef> {
        let invalid = || Error::data("a reference must be text, [url] or [url, offset, length]");
        let value: Value = serde_json::from_str(value.get()).map_err(|_| invalid())?;
        let (url, offset, len) = match (&value, value.as_array().map(Vec::as_slice)) {
            (Value::String(text), _) => return inline(text.as_bytes()).map(ChunkRef::inline),
            (_, Some([Value::String(url)])) => (url, Some(0), Some(WHOLE_FILE)),
            (_, Some([Value::String(url), offset, len])) => {
                (url, offset.as_u64(), len.as_u64().filter(|&len| len != WHOLE_FILE))
            }
            _ => return Err(invalid()),
        };
        if !self.known.contains_key(url) {
            let location = self.opening.resolver.resolve(&self.expand(url)?)?;
            self.known.insert(url.clone(), self.opening.sources.get(location, None));
        }
        let (offset, len) = offset.zip(len).ok_or_else(invalid)?;
        Ok(ChunkRef::InFile(Span { source: self.known.get(url).cloned(), offset, len, skipped: 0 }))
    }

    fn expand(&self, url: &str) -> Result<String> {
        const MAX_URL_BYTES: usize = 8192;
        let mut pieces = url.split("{{");
        let mut expanded = pieces.next().unwrap_or_default().to_owned();
        for piece in pieces {
            let found = piece.split_once("}}").and_then(|(name, rest)| Some([self.templates.get(name.trim())?, rest]));
            let found = found.filter(|[text, _]| !text.contains("{{") && expanded.len() + text.len() <= MAX_URL_BYTES);
            expanded
                .extend(found.ok_or_else(|| {
                    Error::data("only plain {{name}} templates that the index defines are supported")
                })?);
        }
        Ok(expanded)
    }
}
