//! Blocks: the references of a run of files, ordered by place first and by time second.
//!
//! The references of one pixel in all of a block's files are neighbours, so a pixel decodes one small row group.

use std::collections::{BTreeMap, HashMap};
use std::path::PathBuf;
use std::sync::Arc;

use parking_lot::Mutex;
use parquet::basic::Encoding;
use parquet::data_type::ByteArray;
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::Xxh3;

use super::FileRecord;
use crate::error::{Cause, Error, Result};
use crate::grid::{self, Dims};
use crate::index::Opening;
use crate::index::table::{self, Column, Footer, Group};
use crate::model::{ChunkRef, MemoryTable, Page, RefTable, Span, Tables};
use crate::source::{Identity, Location, Source, WHOLE_FILE};

const GROUP_ROWS: usize = 8192;
/// A block closes at this many bytes of references in memory (about a million), or this many files.
const BLOCK_BYTES: usize = 32 << 20;
const BLOCK_FILES: usize = 2048;
/// With nowhere to write, this much stays in memory.
const MAX_UNWRITTEN_BYTES: usize = 64 << 20;

/// Where an array's references lie: a chunk's row is `first_row` plus its index times `row_strides`.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Placement {
    pub block: Arc<str>,
    pub first_row: u64,
    pub row_strides: Dims,
}

/// Opens the blocks in a folder, each once.
pub(crate) struct Blocks {
    folder: Location,
    opening: Opening,
    open: Mutex<HashMap<Arc<str>, Arc<dyn RefTable>>>,
}

impl Blocks {
    pub fn new(folder: Location, opening: Opening) -> Self {
        Self { folder, opening, open: Mutex::default() }
    }

    pub fn get(&self, name: &Arc<str>) -> Result<Arc<dyn RefTable>> {
        if let Some(table) = self.open.lock().get(name) {
            return Ok(table.clone());
        }
        if !name.chars().all(|letter| letter.is_ascii_alphanumeric() || ".-".contains(letter)) {
            return Err(Error::data("it names a table outside its folder"));
        }
        // A block is named after its content and checks every row group, so it needs no recorded identity.
        let file = Source::new(self.folder.join(name)?, None, &self.opening.own);
        let block = Arc::new(Block {
            name: name.clone(),
            key: crate::memory::unique_id(),
            file,
            opening: self.opening.clone(),
        });
        Ok(self.open.lock().entry(name.clone()).or_insert(block).clone())
    }
}

struct Block {
    name: Arc<str>,
    key: u64,
    file: Arc<Source>,
    opening: Opening,
}

/// A row as it is stored. `size` is -1 for a missing or inline chunk and for a whole file.
#[derive(Default, Hash)]
struct Row<'a> {
    offset: i64,
    size: i64,
    skipped: i64,
    raw: Option<&'a [u8]>,
    /// For a chunk that is a file of its own: its location and identity, as JSON.
    file: Option<&'a [u8]>,
}

fn checksum<'a>(block: &str, number: u64, rows: impl Iterator<Item = Row<'a>>) -> i64 {
    let mut hasher = Xxh3::with_seed(number);
    hasher.update(block.as_bytes());
    for Row { offset, size, skipped, raw, file } in rows {
        let len = |bytes: Option<&[u8]>| bytes.map_or(-1, |bytes| bytes.len() as i64);
        hasher.update(bytemuck::cast_slice(&[offset, size, skipped, len(raw), len(file)]));
        [raw, file].into_iter().flatten().for_each(|bytes| hasher.update(bytes));
    }
    hasher.digest() as i64
}

impl Block {
    fn refs_of(&self, group: &Group, number: u64) -> Result<Arc<[ChunkRef]>> {
        let [offsets, sizes, skips] = [group.integers("offset")?, group.integers("size")?, group.integers("skipped")?];
        let [raws, files] = [group.blobs("raw")?, group.blobs("file")?];
        let rows = || {
            (0..group.rows()).map(|at| Row {
                offset: offsets[at].unwrap_or(0),
                size: sizes[at].unwrap_or(0),
                skipped: skips[at].unwrap_or(0),
                raw: raws[at].as_ref().map(ByteArray::data),
                file: files[at].as_ref().map(ByteArray::data),
            })
        };
        if group.integers("check")?.first() != Some(&Some(checksum(&self.name, number, rows()))) {
            return Err(Error::data("its checksum does not match, so it is damaged"));
        }
        let reference = |row: Row| {
            Ok(match (row.raw, row.file) {
                (Some(raw), _) => ChunkRef::inline(raw.to_vec()),
                (_, Some(file)) => {
                    let (path, identity): (String, Identity) =
                        serde_json::from_slice(file).map_err(|_| Error::data("a row is not valid"))?;
                    let source = self.opening.sources.get(self.opening.resolver.resolve(&path)?, Some(identity));
                    ChunkRef::InFile(Span { source: Some(source), offset: 0, len: WHOLE_FILE, skipped: 0 })
                }
                _ if row.size < 0 => ChunkRef::Missing,
                _ => ChunkRef::at(row.offset as u64, row.size as u64, row.skipped as u32),
            })
        };
        rows().map(reference).collect()
    }
}

impl RefTable for Block {
    fn page(&self, row: u64) -> Result<Page> {
        let (cache, number) = (&self.opening.cache, row / GROUP_ROWS as u64);
        let page = cache.pages.get_or_load((self.key, number), || {
            let footer = cache.footers.get_or_load(self.key, || Footer::read(&self.file).map(Arc::new))?;
            let refs = footer.with_group(&self.file, number as usize, |group| self.refs_of(group, number))?;
            let first_row = number * GROUP_ROWS as u64;
            Ok(Page { rows: first_row..first_row + refs.len() as u64, refs })
        });
        // Without the block, the next start or reload scans its files again.
        let page = page.inspect_err(|error| {
            let damaged = self.opening.disposable && error.is(Cause::DamagedIndex);
            let _ = self.file.location.as_local().filter(|_| damaged).map(std::fs::remove_file);
        })?;
        if page.rows.contains(&row) {
            Ok(page)
        } else {
            Err(self.file.fault("has too few rows; make the index again").because(Cause::DamagedIndex))
        }
    }

    fn page_now(&self, row: u64) -> Option<Page> {
        self.opening.cache.pages.get(&(self.key, row / GROUP_ROWS as u64)).filter(|page| page.rows.contains(&row))
    }

    fn name(&self) -> Option<&str> {
        Some(&self.name)
    }
}

/// Writes references, in the order given, as the block `name`.
pub(super) fn write_block<'a>(
    folder: &std::path::Path,
    name: &str,
    refs: impl Iterator<Item = &'a ChunkRef> + Clone,
) -> Result<()> {
    // A block is named after its content, so one linked from the previous index is the same.
    if folder.join(name).exists() {
        return Ok(());
    }
    let is_file = |found: &ChunkRef| matches!(found, ChunkRef::InFile(Span { source: Some(_), .. }));
    let (mut any_raw, mut any_file, mut any_skipped) = (false, false, false);
    for found in refs.clone() {
        any_raw |= matches!(found, ChunkRef::Inline(_));
        any_file |= is_file(found);
        any_skipped |= matches!(found, ChunkRef::InFile(span) if span.skipped != 0);
    }
    let mut refs = refs.peekable();
    let groups = (0..).map_while(|number| {
        let refs: Vec<&ChunkRef> = refs.by_ref().take(GROUP_ROWS).collect();
        let file_of = |found: &&ChunkRef| match found {
            ChunkRef::InFile(Span { source: Some(source), .. }) => {
                serde_json::to_vec(&(source.location.to_string(), &source.recorded)).ok()
            }
            _ => None,
        };
        let files: Vec<Option<Vec<u8>>> = refs.iter().map(file_of).collect();
        let rows = || {
            refs.iter().zip(&files).map(|(found, file)| match found {
                ChunkRef::InFile(span) if file.is_none() => Row {
                    offset: span.offset as i64,
                    size: span.len as i64,
                    skipped: span.skipped.into(),
                    ..Row::default()
                },
                ChunkRef::Inline(bytes) => Row { size: -1, raw: Some(bytes), ..Row::default() },
                _ => Row { size: -1, file: file.as_deref(), ..Row::default() },
            })
        };
        let integers = |field: fn(&Row) -> i64| Column::Integers(rows().map(|row| field(&row)).collect());
        let mut columns = vec![("offset", integers(|row| row.offset)), ("size", integers(|row| row.size))];
        columns.push(("check", Column::Integers(vec![checksum(name, number, rows()); refs.len()])));
        columns.extend(any_skipped.then(|| ("skipped", integers(|row| row.skipped))));
        columns.extend(
            any_raw.then(|| ("raw", Column::Blobs(rows().map(|row| row.raw.map(|raw| raw.to_vec().into())).collect()))),
        );
        columns.extend(
            any_file.then(|| {
                ("file", Column::Texts(rows().map(|row| row.file.map(|file| file.to_vec().into())).collect()))
            }),
        );
        (!refs.is_empty()).then_some(columns)
    });
    let packed = |properties: parquet::file::properties::WriterPropertiesBuilder, column: &str| {
        properties.set_column_encoding(column.into(), Encoding::DELTA_BINARY_PACKED)
    };
    let properties = ["offset", "size", "check"].into_iter().fold(table::properties(), packed);
    super::write_file(&folder.join(name), |file| Ok(table::write(file, properties, groups)?))
}

/// A file and the references of each of its arrays, in C order.
type Pending = (FileRecord, Tables);

/// Collects scanned files, and writes a block whenever enough have come.
pub(crate) struct BlockWriter<'a> {
    /// `None` keeps the blocks in memory.
    folder: Option<PathBuf>,
    blocks: &'a Blocks,
    pending: Vec<Pending>,
    pending_bytes: usize,
    unwritten_bytes: usize,
    done: Vec<FileRecord>,
}

impl<'a> BlockWriter<'a> {
    pub fn new(folder: Option<PathBuf>, blocks: &'a Blocks) -> Self {
        Self { folder, blocks, pending: Vec::new(), pending_bytes: 0, unwritten_bytes: 0, done: Vec::new() }
    }

    /// Whether the files of an existing block leave room for more.
    pub fn has_room(files: &[FileRecord]) -> bool {
        let arrays = files.iter().flat_map(|file| &file.arrays).filter(|array| array.placement.is_some());
        let rows: u64 = arrays.map(|array| grid::volume(&array.spec.chunk_counts())).sum();
        files.len() < BLOCK_FILES && (rows as usize) * size_of::<ChunkRef>() < BLOCK_BYTES
    }

    pub fn add(&mut self, file: FileRecord, tables: Tables) -> Result<()> {
        self.pending_bytes += tables.iter().flatten().flat_map(|refs| refs.iter()).map(ChunkRef::weight).sum::<usize>();
        self.pending.push((file, tables));
        if self.pending_bytes >= BLOCK_BYTES || self.pending.len() >= BLOCK_FILES { self.close_block() } else { Ok(()) }
    }

    /// The files, each with the placement of its arrays.
    pub fn finish(mut self) -> Result<Vec<FileRecord>> {
        self.close_block().map(|()| self.done)
    }

    fn close_block(&mut self) -> Result<()> {
        let (mut files, tables): (Vec<_>, Vec<_>) = std::mem::take(&mut self.pending).into_iter().unzip();
        let content: Vec<_> =
            files.iter().map(|file: &FileRecord| (file.signature, &file.path, &file.identity)).collect();
        let name: Arc<str> = format!("block-{:016x}.parq", crate::digest::of(&content) as u64).into();

        // Arrays of one variable that are cut alike in space share their places.
        let mut alike: BTreeMap<(String, usize, Dims), Vec<Member>> = BTreeMap::new();
        for (file, (record, tables)) in files.iter().zip(&tables).enumerate() {
            for (array, (described, refs)) in record.arrays.iter().zip(tables).enumerate() {
                let Some(refs) = refs else { continue };
                let (mut places, axis) = (described.spec.chunk_counts(), record.axis_of(described).unwrap_or(0));
                let along = places.get_mut(axis).map_or(1, |count| std::mem::replace(count, 1));
                alike.entry((described.spec.path.clone(), axis, places)).or_default().push(Member {
                    file,
                    array,
                    along,
                    refs,
                });
            }
        }
        let mut first_row = 0;
        for ((_, axis, places), members) in &alike {
            let per_place: u64 = members.iter().map(|member| member.along).sum();
            let mut row_strides: Dims = grid::strides(places).iter().map(|stride| stride * per_place).collect();
            row_strides.get_mut(*axis).into_iter().for_each(|stride| *stride = 1);
            members.iter().fold(first_row, |first_row, member| {
                files[member.file].arrays[member.array].placement =
                    Some(Placement { block: name.clone(), first_row, row_strides: row_strides.clone() });
                first_row + member.along
            });
            first_row += per_place * grid::volume(places);
        }
        let ordered = alike.iter().flat_map(|((_, axis, places), members)| {
            let inner = grid::volume(places.get(axis + 1..).unwrap_or_default());
            (0..grid::volume(places)).flat_map(move |place| {
                members.iter().flat_map(move |Member { along, refs, .. }| {
                    (0..*along).map(move |at| &refs[((place / inner * along + at) * inner + place % inner) as usize])
                })
            })
        });
        let bytes = std::mem::take(&mut self.pending_bytes);
        match &self.folder {
            _ if first_row == 0 => {}

            Some(folder) => write_block(folder, &name, ordered)?,
            None => {
                self.unwritten_bytes += bytes;
                if self.unwritten_bytes > MAX_UNWRITTEN_BYTES {
                    let why = "the index is too large for memory, and there is nowhere to write it";
                    return Err(Error::data(why)
                        .remedy("give a writable --cache-dir, or run `zarrgate index` and serve its result"));
                }
                self.blocks
                    .open
                    .lock()
                    .insert(name, Arc::new(MemoryTable::dense(ordered.cloned().collect::<Vec<_>>())));
            }
        }
        self.done.extend(files);
        Ok(())
    }
}

struct Member<'a> {
    file: usize,
    array: usize,
    /// Chunks along the axis.
    along: u64,
    refs: &'a [ChunkRef],
}
