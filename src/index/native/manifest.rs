//! The manifest and the tables of sources and parts: a combined dataset, written down and loaded again.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::io::Write;
use std::path::Path;
use std::sync::Arc;

use parquet::data_type::ByteArray;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::block::write_block;
use super::{Blocks, FOLDER, FORMAT_VERSION, FileRecord, HEADER_KEY, Interner, write_file};
use crate::digest;
use crate::error::{Context, Error, Result};
use crate::grid::{self, Dims, Region};
use crate::index::table::{self, Column, Footer, Group};
use crate::index::{KerchunkFiles, Opening};
use crate::model::{ChunkRef, Dataset, Layout, Part, RefCursor, Stored, Variable};
use crate::source::{Identity, Location, Source};
use crate::values::{Attrs, Meaning};

const MAX_TABLE_BYTES: u64 = 1 << 30;
const PART_COLUMNS: [&str; 8] = ["variable", "end", "storage", "source", "block", "first_row", "skip", "digest"];
const DAMAGED: &str = "its tables are damaged; make it again";

/// The options that decide what a scan records. A rescan must use the same.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Recipe {
    pub variables: Vec<String>,
    pub concat_dim: Option<String>,
}

#[derive(Serialize, Deserialize)]
struct Manifest {
    recipe: Recipe,
    groups: BTreeMap<String, Attrs>,
    omitted: BTreeMap<String, String>,
    variables: Vec<Described>,
    storages: Vec<Storage>,
    blocks: Vec<Arc<str>>,
    kerchunk: KerchunkFiles,
    /// The name of each table, which holds its digest.
    sources: String,
    parts: String,
    files: String,
}

#[derive(Serialize, Deserialize)]
struct Described {
    path: String,
    dims: Vec<String>,
    shape: Dims,
    attrs: Attrs,
    meaning: Meaning,
    axis: usize,
}

/// What many parts have in common.
#[derive(Clone, Serialize, Deserialize)]
struct Storage {
    layout: Arc<Layout>,
    repeated: bool,
    row_strides: Dims,
}

pub(crate) struct Index {
    pub dataset: Dataset,
    pub recipe: Recipe,
    /// Each source with its signature, and whether it is a Zarr store.
    pub files: Vec<(Arc<Source>, u64, bool)>,
    pub blocks: Blocks,
    pub kerchunk: KerchunkFiles,
    /// The files in our folder that this state of the index needs.
    pub tables: Vec<String>,
    folder: Location,
    files_table: String,
    opening: Opening,
}

fn named(kind: &str, ending: &str, bytes: &[u8]) -> String {
    format!("{kind}-{:016x}.{ending}", digest::of_bytes(bytes) as u64)
}

/// A file of our folder, whose name holds its digest.
fn checked(folder: &Location, name: &str, opening: &Opening) -> Result<(Arc<Source>, bytes::Bytes)> {
    let (kind, rest) = name.split_once('-').filter(|_| !name.contains('/')).ok_or_else(|| Error::data(DAMAGED))?;
    let file = Source::snapshot(folder.join(name)?, &opening.own)?
        .ok_or_else(|| Error::data(format!("its table {name} is missing; make it again")))?;
    let bytes = file.read_whole(MAX_TABLE_BYTES)?;
    if named(kind, rest.split_once('.').unwrap_or_default().1, &bytes) == name {
        Ok((file, bytes))
    } else {
        Err(Error::data(DAMAGED))
    }
}

fn read_table<T>(
    folder: &Location,
    name: &str,
    opening: &Opening,
    read: impl Fn(&Group) -> Result<Vec<T>>,
) -> Result<Vec<T>> {
    let (file, _) = checked(folder, name, opening)?;
    let (footer, mut rows) = (Footer::read(&file)?, Vec::new());
    (0..footer.groups())
        .try_for_each(|number| footer.with_group(&file, number, &read).map(|more| rows.extend(more)))?;
    Ok(rows)
}

impl Index {
    pub(in crate::index) fn load(index: &Location, header: &Value, opening: &Opening) -> Result<Self> {
        if header["format"] != FORMAT_VERSION {
            return Err(Error::data(format!(
                "it has format version {}, which this zarrgate does not know; upgrade zarrgate",
                header["format"]
            )));
        }
        let (folder, name) = (index.join(FOLDER)?, header["manifest"].as_str().unwrap_or_default());
        let manifest: Manifest = serde_json::from_slice(&checked(&folder, name, opening)?.1).context(DAMAGED)?;
        let files = read_table(&folder, &manifest.sources, opening, |group| {
            let (paths, etags) = (group.blobs("path")?, group.blobs("etag")?);
            let [sizes, times, signatures, stores] =
                ["size", "modified", "signature", "is_store"].map(|name| group.integers(name));
            let (sizes, times, signatures, stores) = (sizes?, times?, signatures?, stores?);
            let file = |row: usize| {
                let etag = etags[row].as_ref().map(table::text).transpose()?.map(Into::into);
                let identity =
                    Identity { size: sizes[row].unwrap_or(0) as u64, modified: times[row].unwrap_or(0), etag };
                let location = opening.resolver.resolve(paths[row].as_ref().map_or(Ok(""), table::text)?)?;
                let is_store = stores[row] == Some(1);
                let source = if is_store {
                    Source::new(location, Some(identity), &opening.sources.archive)
                } else {
                    opening.sources.get(location, Some(identity))
                };
                Ok((source, signatures[row].unwrap_or(0) as u64, is_store))
            };
            (0..group.rows()).map(file).collect()
        })?;
        let rows = read_table(&folder, &manifest.parts, opening, |group| {
            let columns = PART_COLUMNS.iter().map(|name| group.integers(name)).collect::<Result<Vec<_>>>()?;
            Ok((0..group.rows())
                .map(|row| std::array::from_fn(|column| columns[column][row].unwrap_or(-1)))
                .collect::<Vec<[i64; 8]>>())
        })?;

        let blocks = Blocks::new(folder.clone(), opening.clone());
        let tables = manifest.blocks.iter().map(|name| blocks.get(name)).collect::<Result<Vec<_>>>()?;
        let mut parts: Vec<Vec<Part>> = vec![Vec::new(); manifest.variables.len()];
        for [variable, end, storage, source, block, first_row, skip, digest] in rows {
            let stored =
                manifest.storages.get(storage as usize).cloned().map(|Storage { layout, repeated, row_strides }| {
                    Stored {
                        layout,
                        repeated,
                        row_strides,
                        source: files.get(source as usize).map(|file| file.0.clone()),
                        table: tables.get(block as usize).cloned(),
                        first_row: first_row as u64,
                        skip: skip as u64,
                        digest: (digest as u64).into(),
                    }
                });
            let parts = parts.get_mut(variable as usize).ok_or_else(|| Error::data(DAMAGED))?;
            parts.push(Part { steps: parts.last().map_or(0, |last| last.steps.end)..end as u64, stored });
        }
        let variable = |(described, parts): (Described, Vec<Part>)| {
            let Described { path, dims, shape, attrs, meaning, axis } = described;
            check_parts(&dims, &shape, &meaning, axis, &parts)
                .map(|()| Arc::new(Variable::new(path, dims, shape, attrs, meaning, axis, parts)))
        };
        let variables = manifest.variables.into_iter().zip(parts).map(variable).collect::<Result<_>>()?;
        let digest = digest::of(&(&manifest.sources, &manifest.parts, name));
        let dataset = Dataset {
            groups: manifest.groups,
            variables,
            omitted: manifest.omitted,
            sources: opening.sources.clone(),
            digest,
        };
        let tables = manifest.blocks.iter().map(ToString::to_string).collect();
        Ok(Self {
            dataset,
            recipe: manifest.recipe,
            files,
            blocks,
            kerchunk: manifest.kerchunk,
            tables,
            folder,
            files_table: manifest.files,
            opening: opening.clone(),
        })
    }

    /// Whether the footer and the first rows of one of its tables are sound.
    pub fn is_readable(&self, table: &str) -> bool {
        self.blocks.get(&table.into()).and_then(|block| block.page(0)).is_ok()
    }

    /// What was recorded of each file, for an update.
    pub fn records(&self, interner: &Interner) -> Result<Vec<FileRecord>> {
        read_table(&self.folder, &self.files_table, &self.opening, |group| {
            let record = |text: &ByteArray| {
                let mut record: FileRecord = serde_json::from_slice(text.data()).context(DAMAGED)?;
                interner.share(&mut record);
                Ok(record)
            };
            group.blobs("record")?.iter().flatten().map(record).collect()
        })
    }
}

/// An index is data: even with right checksums, its parts must be ones that the read path can follow.
fn check_parts(dims: &[String], shape: &[u64], meaning: &Meaning, axis: usize, parts: &[Part]) -> Result<()> {
    Layout::plain(meaning.clone(), &vec![1; shape.len()]).check(shape)?;
    let sound = |part: &Part| {
        let stored_soundly = |stored: &Stored| {
            let (own, whole) = (stored.layout.meaning.dtype, meaning.dtype);
            let widens = matches!((own, whole), (crate::values::DType::Bytes(own), crate::values::DType::Bytes(whole)) if own <= whole);
            let converts = stored.layout.meaning == *meaning
                || own.is_numeric() && whole.is_float() && whole.size() >= 4
                || widens;
            let small = [stored.first_row, stored.skip, grid::volume(&stored.row_strides).min(1 << 40)]
                .iter()
                .all(|&number| number <= 1 << 40);
            converts && small && stored.row_strides.len() == shape.len() && stored.layout.check(shape).is_ok()
        };
        part.steps.start <= part.steps.end && part.stored.as_ref().is_none_or(stored_soundly)
    };
    let covered = parts.last().map_or(0, |last| last.steps.end) == shape.get(axis).copied().unwrap_or(1);
    if dims.len() == shape.len() && axis < shape.len().max(1) && covered && parts.iter().all(sound) {
        Ok(())
    } else {
        Err(Error::data(DAMAGED))
    }
}

/// Gives each distinct value a position in a list.
fn position<K: std::hash::Hash + Eq, V>(
    known: &mut HashMap<K, i64>,
    list: &mut Vec<V>,
    key: K,
    value: impl FnOnce() -> V,
) -> i64 {
    *known.entry(key).or_insert_with(|| {
        list.push(value());
        list.len() as i64 - 1
    })
}

fn write_table(
    folder: &Path,
    kind: &str,
    groups: impl IntoIterator<Item = Vec<(&'static str, Column)>>,
) -> Result<String> {
    let mut bytes = Vec::new();
    table::write(&mut bytes, table::properties(), groups).context("the index cannot be written")?;
    write_named(folder, named(kind, "parq", &bytes), &bytes)
}

fn write_named(folder: &Path, name: String, bytes: &[u8]) -> Result<String> {
    write_file(&folder.join(&name), |mut file| Ok(file.write_all(bytes)?)).map(|()| name)
}

/// Completes an index in `root`, whose blocks are already there. `kerchunk` is its kerchunk side, with the metadata.
pub(crate) fn write(
    root: &Path,
    dataset: &Dataset,
    files: &[FileRecord],
    recipe: &Recipe,
    kerchunk: (KerchunkFiles, Value),
) -> Result<()> {
    let folder = root.join(FOLDER);
    let sources: HashMap<&str, i64> = files.iter().map(|file| file.path.as_str()).zip(0..).collect();
    let (mut storages, mut blocks, mut computed) = (Vec::new(), Vec::<Arc<str>>::new(), Vec::<ChunkRef>::new());
    let (mut known_storages, mut known_blocks) = (HashMap::new(), HashMap::new());
    let mut columns = PART_COLUMNS.map(|_| Vec::new());
    for (number, variable) in (0..).zip(&dataset.variables) {
        for part in &variable.parts {
            let mut row = [number, part.steps.end as i64, -1, -1, -1, 0, 0, 0];
            if let Some(mut stored) = part.stored.clone() {
                // What was computed while combining, such as the time coordinate, goes into a block of its own.
                if stored.table.as_ref().is_some_and(|table| table.name().is_none()) {
                    let (mut cursor, first_row) = (RefCursor::default(), computed.len() as u64);
                    for chunk in Region::whole(&grid::chunk_counts(&variable.shape, &stored.layout.chunks)).indices() {
                        computed.push(cursor.get(&stored, &chunk)?);
                    }
                    stored.first_row = first_row;
                }
                let Stored { layout, repeated, row_strides, .. } = stored.clone();
                let key = (Arc::as_ptr(&layout), repeated, row_strides.clone());
                row[2] =
                    position(&mut known_storages, &mut storages, key, || Storage { layout, repeated, row_strides });
                row[3] = stored
                    .source
                    .and_then(|source| sources.get(source.location.to_string().as_str()).copied())
                    .unwrap_or(-1);
                let block = stored.table.as_ref().map(|table| Arc::<str>::from(table.name().unwrap_or_default()));
                row[4] = block.map_or(-1, |name| position(&mut known_blocks, &mut blocks, name.clone(), || name));
                [row[5], row[6], row[7]] = [stored.first_row as i64, stored.skip as i64, stored.digest as i64];
            }
            columns.iter_mut().zip(row).for_each(|(column, value)| column.push(value));
        }
    }
    if let Some(name) = blocks.iter_mut().find(|name| name.is_empty()) {
        let content = computed.iter().fold(0, |content, found| digest::join([content, found.digest()]));
        *name = format!("computed-{:016x}.parq", content as u64).into();
        write_block(&folder, name, computed.iter())?;
    }
    let unused: BTreeSet<_> =
        files.iter().flat_map(|file| &file.arrays).filter_map(|array| Some(&array.placement.as_ref()?.block)).collect();
    blocks.extend(unused.into_iter().filter(|name| !known_blocks.contains_key(*name)).cloned());

    let integers = |field: fn(&FileRecord) -> i64| Column::Integers(files.iter().map(field).collect());
    let texts = |field: fn(&FileRecord) -> Option<&str>| {
        Column::Texts(files.iter().map(|file| field(file).map(ByteArray::from)).collect())
    };
    let sources = vec![
        ("path", texts(|file| Some(&file.path))),
        ("size", integers(|file| file.identity.size as i64)),
        ("modified", integers(|file| file.identity.modified)),
        ("etag", texts(|file| file.identity.etag.as_deref())),
        ("signature", integers(|file| file.signature as i64)),
        ("is_store", integers(|file| file.is_store.into())),
    ];
    let records = |files: &[FileRecord]| {
        vec![(
            "record",
            Column::Texts(files.iter().map(|file| serde_json::to_vec(file).ok().map(ByteArray::from)).collect()),
        )]
    };
    let describe = |variable: &Arc<Variable>| {
        let Variable { path, dims, shape, attrs, meaning, axis, .. } = &**variable;
        Described {
            path: path.clone(),
            dims: dims.clone(),
            shape: shape.clone(),
            attrs: attrs.clone(),
            meaning: meaning.clone(),
            axis: *axis,
        }
    };
    let manifest = Manifest {
        recipe: recipe.clone(),
        groups: dataset.groups.clone(),
        omitted: dataset.omitted.clone(),
        variables: dataset.variables.iter().map(describe).collect(),
        storages,
        blocks,
        sources: write_table(&folder, "sources", [sources])?,
        parts: write_table(&folder, "parts", [PART_COLUMNS.into_iter().zip(columns.map(Column::Integers)).collect()])?,
        files: write_table(&folder, "files", files.chunks(256).map(records))?,
        kerchunk: kerchunk.0,
    };
    let bytes = serde_json::to_vec(&manifest).context("the index cannot be written")?;
    let ours =
        json!({"format": FORMAT_VERSION, "manifest": write_named(&folder, named("manifest", "json", &bytes), &bytes)?});
    let header = json!({"metadata": kerchunk.1, "record_size": manifest.kerchunk.record_size, HEADER_KEY: ours});
    write_named(root, ".zmetadata".into(), header.to_string().as_bytes()).map(drop)
}
