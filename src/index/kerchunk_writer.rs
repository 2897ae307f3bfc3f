//! Writes the variables that kerchunk can express in its two forms, for fsspec and VirtualiZarr.

use std::collections::{BTreeMap, HashMap};
use std::io::Write;
use std::ops::Range;
use std::path::Path;
use std::sync::Arc;

use base64::Engine;
use parquet::data_type::ByteArray;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::table::{self, Column};
use crate::codec::Codec;
use crate::digest;
use crate::error::{Context, Error, Result};
use crate::grid::{self, Dims};
use crate::model::{ChunkRef, Dataset, Layout, RefCursor, Variable, join_path};
use crate::source::WHOLE_FILE;
use crate::values::DType;

const MAX_BLANK_BYTES: u64 = 1 << 20;

/// What was written, so that an update can keep the files that are still right.
#[derive(Debug, Default, Serialize, Deserialize)]
pub(crate) struct KerchunkFiles {
    pub record_size: u64,
    /// The digest of each file's rows, by its path in the index.
    files: BTreeMap<String, u64>,
}

/// A variable that is one regular Zarr array of its stored chunks.
struct Regular<'a> {
    variable: &'a Variable,
    layout: &'a Layout,
    counts: Dims,
    filters: Vec<Value>,
}

impl<'a> Regular<'a> {
    fn of(variable: &'a Variable) -> Option<Self> {
        let layout = &*variable.parts.first()?.stored.as_ref()?.layout;
        let len = layout.chunks.get(variable.axis).copied().unwrap_or(1);
        let fits = |part: &crate::model::Part| {
            let repeats = part.steps.end - part.steps.start > 1;
            let aligned = |skip: u64| skip.is_multiple_of(len) && part.steps.start.is_multiple_of(len);
            part.stored.as_ref().is_some_and(|stored| {
                *stored.layout == *layout && !(stored.repeated && repeats) && aligned(stored.skip)
            })
        };
        // numcodecs refuses to unshuffle what a checksum has left at an odd length.
        let odd_shuffle = layout.codecs.starts_with(&[Codec::Fletcher32, Codec::Shuffle(8)]);
        let text = (layout.meaning.dtype == DType::Text).then(|| Some(json!({"id": "vlen-utf8"})));
        let filters = text.into_iter().chain(layout.codecs.iter().map(Codec::to_numcodecs)).collect::<Option<_>>()?;
        let counts = grid::chunk_counts(&variable.shape, &layout.chunks);
        (variable.uniform && !odd_shuffle && variable.parts.iter().all(fits)).then_some(Self {
            variable,
            layout,
            counts,
            filters,
        })
    }

    fn rows(&self) -> u64 {
        grid::volume(&self.counts)
    }

    fn documents(&self) -> [(String, Value); 2] {
        let Variable { path, meaning, .. } = self.variable;
        let array = json!({
            "zarr_format": 2,
            "shape": self.variable.shape,
            "chunks": self.layout.chunks,
            "dtype": meaning.dtype.to_numpy(self.layout.big_endian),
            "fill_value": meaning.packing.fill.map(|fill| meaning.dtype.json(fill)),
            "order": if self.layout.fortran_order { "F" } else { "C" },
            "compressor": null,
            "filters": Some(&self.filters).filter(|filters| !filters.is_empty()),
        });
        let mut attrs = meaning.attrs_without_fill(&self.variable.attrs);
        attrs.insert("_ARRAY_DIMENSIONS".into(), json!(self.variable.dims));
        [(format!("{path}/.zarray"), array), (format!("{path}/.zattrs"), attrs.into())]
    }

    /// The reference in a row, or `None` if kerchunk cannot say it.
    fn reference(&self, row: u64, cursor: &mut RefCursor) -> Result<Option<ChunkRef>> {
        let (variable, layout, mut chunk) = (self.variable, self.layout, grid::unravel(row, &self.counts));
        let step = chunk.get(variable.axis).map_or(0, |position| position * layout.chunks[variable.axis]);
        let Some((part, stored)) =
            variable.parts_in(&(step..step + 1)).first().and_then(|part| Some((part, part.stored.as_ref()?)))
        else {
            return Ok(None);
        };
        chunk
            .get_mut(variable.axis)
            .into_iter()
            .for_each(|position| *position = part.chunks_over(variable.axis, &(step..step + 1)).start);
        Ok(match cursor.get(stored, &chunk)? {
            ChunkRef::InFile(span) if span.skipped != 0 => None,
            // Clients fill a missing chunk with `fill_value`, or with zeros if there is none.
            ChunkRef::Missing if layout.meaning.packing.fill != Some(layout.blank) => {
                let mut cell = layout.blank.to_bytes(layout.meaning.dtype);
                if layout.big_endian {
                    cell.reverse();
                }
                let spelled_out = layout.is_raw() && layout.chunk_bytes() <= MAX_BLANK_BYTES && self.rows() <= 64;
                spelled_out.then(|| ChunkRef::inline(cell.repeat(grid::volume(&layout.chunks) as usize)))
            }
            other => Some(other),
        })
    }

    /// Changes whenever the references in some rows do. `None` if that cannot be told.
    fn digest(&self, rows: &Range<u64>) -> Option<u64> {
        let variable = self.variable;
        let step =
            |row: u64| grid::unravel(row, &self.counts).first().map_or(0, |position| position * self.layout.chunks[0]);
        let steps = if variable.axis == 0 { step(rows.start)..step(rows.end - 1) + 1 } else { return None };
        let parts = variable.parts_in(&steps).iter().map(|part| {
            let stored = part.stored.as_ref()?;
            Some((stored.digest, stored.source.as_ref()?.location.digest(), stored.skip, part.steps.start))
        });
        Some(digest::of(&(parts.collect::<Option<Vec<_>>>()?, rows)) as u64)
    }

    /// The columns of one reference file.
    fn columns(&self, rows: Range<u64>) -> Result<Option<Vec<(&'static str, Column)>>> {
        let (mut paths, mut offsets, mut sizes, mut raws) = (Vec::new(), Vec::new(), Vec::new(), Vec::new());
        let (mut cursor, mut spelled) = (RefCursor::default(), HashMap::new());
        for row in rows {
            let (path, offset, size, raw) = match self.reference(row, &mut cursor)? {
                None => return Ok(None),
                Some(ChunkRef::Missing) => (None, 0, 0, None),
                Some(ChunkRef::Inline(bytes)) if bytes.starts_with(b"base64:") => {
                    (None, 0, 0, Some(base64_text(&bytes).into_bytes().into()))
                }
                Some(ChunkRef::Inline(bytes)) => (None, 0, 0, Some(ByteArray::from(bytes::Bytes::clone(&bytes)))),
                Some(ChunkRef::InFile(span)) => {
                    let spell = |source: &Arc<crate::source::Source>| {
                        spelled
                            .entry(Arc::as_ptr(source))
                            .or_insert_with(|| ByteArray::from(source.location.to_string().as_str()))
                            .clone()
                    };
                    (
                        span.source.as_ref().map(spell),
                        span.offset,
                        if span.len == WHOLE_FILE { 0 } else { span.len },
                        None,
                    )
                }
            };
            paths.push(path);
            offsets.push(offset as i64);
            sizes.push(size as i64);
            raws.push(raw);
        }
        Ok(Some(vec![
            ("path", Column::Texts(paths)),
            ("offset", Column::Integers(offsets)),
            ("size", Column::Integers(sizes)),
            ("raw", Column::Blobs(raws)),
        ]))
    }
}

fn base64_text(bytes: &[u8]) -> String {
    format!("base64:{}", base64::prelude::BASE64_STANDARD.encode(bytes))
}

fn group_documents(dataset: &Dataset) -> serde_json::Map<String, Value> {
    let of_group = |(path, attrs): (&String, &crate::values::Attrs)| {
        [(join_path(path, ".zgroup"), json!({"zarr_format": 2})), (join_path(path, ".zattrs"), json!(attrs))]
    };
    dataset.groups.iter().flat_map(of_group).collect()
}

/// Writes the reference files into `folder`, linking those of `previous` that are unchanged. Gives the metadata too.
pub(crate) fn write_parquet(
    dataset: &Dataset,
    folder: &Path,
    record_size: Option<u64>,
    previous: Option<(&Path, &KerchunkFiles)>,
) -> Result<(KerchunkFiles, Value)> {
    let regular: Vec<Regular> = dataset.variables.iter().filter_map(|variable| Regular::of(variable)).collect();
    // One file for a small array. For a large one, files that a client loads in a moment.
    let fitting = regular.iter().map(Regular::rows).max().unwrap_or(0).clamp(1000, 100_000);
    let record_size = record_size
        .or(previous.map(|previous| previous.1.record_size).filter(|&size| size >= fitting / 10))
        .unwrap_or(fitting);
    let (mut written, mut documents) =
        (KerchunkFiles { record_size, files: BTreeMap::new() }, group_documents(dataset));
    for array in &regular {
        let own_folder = folder.join(&array.variable.path);
        std::fs::create_dir_all(&own_folder).context_at("the index cannot be written", &own_folder)?;
        let files = crate::pool::map(crate::pool::cores().min(4), 0..array.rows().div_ceil(record_size), |number| {
            let (name, rows) = (
                format!("{}/refs.{number}.parq", array.variable.path),
                number * record_size..array.rows().min((number + 1) * record_size),
            );
            let (path, digest) = (folder.join(&name), array.digest(&rows));
            let unchanged = previous.filter(|(_, old)| digest.is_some() && old.files.get(&name) == digest.as_ref());
            if unchanged.is_none_or(|(old_folder, _)| std::fs::hard_link(old_folder.join(&name), &path).is_err()) {
                let Some(columns) = array.columns(rows)? else { return Ok(None) };
                super::native::write_file(&path, |file| Ok(table::write(file, table::properties(), [columns])?))?;
            }
            Ok(Some((name, digest)))
        })?;
        match files.into_iter().collect::<Option<Vec<_>>>() {
            Some(files) => {
                written.files.extend(files.into_iter().filter_map(|(name, digest)| Some((name, digest?))));
                documents.extend(array.documents());
            }
            None => std::fs::remove_dir_all(&own_folder).context_at("the index cannot be written", &own_folder)?,
        }
    }
    Ok((written, documents.into()))
}

/// Writes version 1 JSON. `inlined` may make an irregular variable regular by reading it; else that is an error.
pub(crate) fn write_json(
    dataset: &Dataset,
    out: &mut impl Write,
    inlined: impl Fn(&Variable) -> Result<Option<Variable>>,
) -> Result<()> {
    let entries = |variable: &Variable| {
        let Some(array) = Regular::of(variable) else { return Ok(None) };
        let mut entries: Vec<(String, Value)> =
            array.documents().map(|(key, document)| (key, document.to_string().into())).into();
        let mut cursor = RefCursor::default();
        for row in 0..array.rows() {
            let value = match array.reference(row, &mut cursor)? {
                None => return Ok(None),
                Some(ChunkRef::Missing) => continue,
                Some(ChunkRef::Inline(bytes)) => base64_text(&bytes).into(),
                Some(ChunkRef::InFile(span)) => {
                    let path = span.source.map(|source| source.location.to_string());
                    if span.len == WHOLE_FILE { json!([path]) } else { json!([path, span.offset, span.len]) }
                }
            };
            entries.push((
                format!("{}/{}", variable.path, super::metadata::KeyStyle::V2.key(&grid::unravel(row, &array.counts))),
                value,
            ));
        }
        Ok::<_, Error>(Some(entries))
    };
    let mut refs: serde_json::Map<String, Value> =
        group_documents(dataset).into_iter().map(|(key, document)| (key, document.to_string().into())).collect();
    for variable in &dataset.variables {
        let found = match entries(variable)? {
            None => inlined(variable)?.map(|small| entries(&small)).transpose()?.flatten(),
            found => found,
        };
        refs.extend(found.ok_or_else(|| {
            let why = "its files differ in chunks, filters, type or packing, which kerchunk JSON cannot express";
            Error::request(format!(
                "{} cannot be written: {why}; write a .parq index, or choose others with --var",
                variable.path
            ))
        })?);
    }
    serde_json::to_writer(out, &json!({"version": 1, "refs": refs})).context("the index cannot be written")
}
