//! Builds an index: scans what is new, combines, and swaps the finished folder into place.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::fs;
use std::path::Path;

use indicatif::ProgressBar;
use parking_lot::Mutex;

use super::{Combiner, File, Input, Overlap, inlined, restrict, survey};
use crate::cf::TimeFilter;
use crate::error::{Context, Error, Result};
use crate::index::native::{self, BlockWriter, Blocks, FileRecord, Index, Interner, Recipe};
use crate::index::{self, KerchunkFiles, Opening};
use crate::model::{Dataset, Variable};
use crate::pool;
use crate::source::Location;

const UNWRITABLE: &str = "the index cannot be written";
/// An irregular variable up to this size is copied into a JSON index.
const MAX_INLINED_BYTES: u64 = 1 << 20;

pub(crate) struct Indexer<'a> {
    /// In the order of their names.
    pub inputs: &'a [Input],
    pub grid: Option<&'a Input>,
    pub recipe: Recipe,
    pub overlap: Option<Overlap>,
    pub filter: TimeFilter,
    pub skip_bad: bool,
    pub opening: &'a Opening,
    pub progress: ProgressBar,
}

/// Who is to read an index.
#[derive(Clone, Copy)]
pub(crate) enum Readers {
    OnlyUs,
    /// Kerchunk's tables are written too.
    Kerchunk {
        record_size: Option<u64>,
    },
}

/// The index that an update starts from.
pub(crate) struct Previous {
    pub index: Index,
    /// Blocks that a server may still be reading.
    pub in_use: Vec<String>,
}

pub(crate) struct Outcome {
    pub dataset: Dataset,
    pub files: Vec<FileRecord>,
    pub scanned: usize,
    pub skipped: Vec<Error>,
}

impl Indexer<'_> {
    /// Builds the dataset with its references in memory.
    pub fn in_memory(&self) -> Result<Outcome> {
        self.build(&Blocks::new(self.opening.resolver.base.clone(), self.opening.clone()), None, Vec::new())
    }

    /// Writes `out`, replacing it in one step.
    pub fn write(&self, out: &Path, previous: Option<&Previous>, readers: Readers) -> Result<Outcome> {
        let staging = staging_beside(out)?;
        let folder = staging.path().join(native::FOLDER);
        let mut known = Vec::new();
        if let Some(Previous { index, in_use }) = previous {
            for name in index.tables.iter().chain(in_use).filter(|name| !name.contains('/')) {
                let (from, to) = (out.join(native::FOLDER).join(name), folder.join(name));
                let _ = fs::hard_link(&from, &to)
                    .or_else(|error| if to.exists() { Err(error) } else { fs::copy(&from, &to).map(drop) });
            }
            known = if index.recipe == self.recipe {
                index.records(&Interner::default()).unwrap_or_default()
            } else {
                Vec::new()
            };
            // The files of a block that is lost or damaged are scanned again.
            for name in index.tables.iter().filter(|name| !index.is_readable(name)) {
                let _ = fs::remove_file(folder.join(name));
                known.retain(|file| {
                    file.arrays.iter().filter_map(|array| array.placement.as_ref()).all(|place| *place.block != **name)
                });
            }
        }
        let outcome =
            self.build(&Blocks::new(Location::Local(folder.clone()), self.opening.clone()), Some(&folder), known)?;
        let kerchunk = match readers {
            Readers::Kerchunk { record_size } => index::write_parquet(
                &outcome.dataset,
                staging.path(),
                record_size,
                previous.map(|old| (out, &old.index.kerchunk)),
            )?,
            Readers::OnlyUs => (KerchunkFiles::default(), serde_json::json!({})),
        };
        native::write(staging.path(), &outcome.dataset, &outcome.files, &self.recipe, kerchunk)?;
        // After the swap the staging folder holds the old index, and is deleted with it.
        let exchange = || {
            rustix::fs::renameat_with(
                rustix::fs::CWD,
                staging.path(),
                rustix::fs::CWD,
                out,
                rustix::fs::RenameFlags::EXCHANGE,
            )
        };
        if exchange().is_err() {
            let aside = staging_beside(out)?;
            let moved = fs::rename(out, aside.path().join("old")).is_ok();
            fs::rename(staging.path(), out)
                .inspect_err(|_| drop(moved.then(|| fs::rename(aside.path().join("old"), out))))
                .context_at(UNWRITABLE, out)?;
        }
        Ok(outcome)
    }

    /// Writes kerchunk JSON, compressed if the name says so.
    pub fn write_json(&self, out: &Path) -> Result<Outcome> {
        let staging = staging_beside(out)?;
        let folder = staging.path().join(native::FOLDER);
        let outcome =
            self.build(&Blocks::new(Location::Local(folder.clone()), self.opening.clone()), Some(&folder), Vec::new())?;
        let small =
            |variable: &Variable| variable.whole().cells() * variable.meaning.dtype.size() as u64 <= MAX_INLINED_BYTES;
        let mut text = Vec::new();
        index::write_json(&outcome.dataset, &mut text, |variable| {
            small(variable).then(|| inlined(variable)).transpose()
        })?;
        let write = || {
            use std::io::Write;
            let path = staging.path().join("index");
            let mut file = fs::File::create(&path)?;
            match out.extension().and_then(|ending| ending.to_str()) {
                Some("zst") => zstd::stream::copy_encode(&text[..], &file, 0)?,
                Some("gz") => std::io::copy(
                    &mut flate2::read::GzEncoder::new(&text[..], flate2::Compression::default()),
                    &mut file,
                )
                .map(drop)?,
                _ => file.write_all(&text)?,
            }
            file.sync_all().and_then(|()| fs::rename(path, out))
        };
        write().context_at(UNWRITABLE, out).map(|()| outcome)
    }

    fn build(&self, blocks: &Blocks, folder: Option<&Path>, known: Vec<FileRecord>) -> Result<Outcome> {
        let inputs: Vec<&Input> = self.inputs.iter().chain(self.grid).collect();
        let compare = self.inputs.len() > 1;
        let wanted: HashMap<String, &Input> = inputs.iter().map(|input| (input.location.to_string(), *input)).collect();
        let mut files = known;
        files.retain(|file| {
            wanted.get(&file.path).is_some_and(|input| {
                input.identity == file.identity && input.path_time == file.path_time && file.compared >= compare
            })
        });
        let kept: HashSet<&str> = files.iter().map(|file| file.path.as_str()).collect();
        let due: Vec<&Input> =
            inputs.iter().copied().filter(|input| !kept.contains(input.location.to_string().as_str())).collect();

        let mut writer = BlockWriter::new(folder.map(Path::to_owned), blocks);
        // New files join the last block if it has room, so that daily appends do not leave a block each.
        let block_of =
            |file: &FileRecord| file.arrays.iter().find_map(|array| Some(array.placement.as_ref()?.block.clone()));
        if let Some(last) = files.last().and_then(block_of).filter(|_| !due.is_empty()) {
            let (in_last, others): (Vec<_>, Vec<_>) =
                files.into_iter().partition(|file| block_of(file).as_ref() == Some(&last));
            files = others;
            if BlockWriter::has_room(&in_last) {
                in_last
                    .into_iter()
                    .try_for_each(|file| file.tables(blocks).and_then(|tables| writer.add(file, tables)))?;
            } else {
                files.extend(in_last);
            }
        }
        let skipped = self.scan(&due, compare, &mut writer)?;
        files.extend(writer.finish()?);
        let rank: HashMap<String, usize> = inputs.iter().map(|input| input.location.to_string()).zip(0..).collect();
        files.sort_by_cached_key(|file| rank.get(&file.path).copied());

        let sources = &self.opening.sources;
        let with_source = |record| {
            let record: &FileRecord = record;
            let source = (!record.is_store)
                .then(|| sources.get(wanted[&record.path].location.clone(), Some(record.identity.clone())));
            File { record, source }
        };
        let mut combined: Vec<File> = files.iter().map(with_source).collect();
        let grid = self.grid.and_then(|_| combined.pop());
        if combined.is_empty() {
            return Err(skipped
                .into_iter()
                .next()
                .unwrap_or_else(|| Error::request("there is no file to index"))
                .during("no file is usable"));
        }
        let combiner = Combiner { blocks, sources, overlap: self.overlap, new_dim: self.recipe.concat_dim.as_deref() };
        let dataset = restrict(combiner.combine(&combined, grid.as_ref())?, &self.recipe.variables, &self.filter)?;
        Ok(Outcome { dataset, scanned: due.len() - skipped.len(), files, skipped })
    }

    /// Scans in parallel, and adds to the writer in order, so that the same files always give the same blocks.
    fn scan(&self, due: &[&Input], compare: bool, writer: &mut BlockWriter) -> Result<Vec<Error>> {
        self.progress.set_length(due.len() as u64);
        let (interner, skipped) = (Interner::default(), Mutex::new(Vec::new()));
        let queue = Mutex::new((0, BTreeMap::new(), writer));
        let remote = due.iter().any(|input| input.location.is_remote());
        let whole = Recipe::default();
        pool::for_each(pool::width(remote), due.iter().enumerate(), |(at, &input)| {
            let is_grid = self.grid.is_some_and(|grid| std::ptr::eq(grid, input));
            let surveyed = match survey(input, if is_grid { &whole } else { &self.recipe }, compare) {
                Ok((mut file, tables)) => {
                    interner.share(&mut file);
                    Some((file, tables))
                }
                Err(error) if self.skip_bad && !is_grid => {
                    skipped.lock().push(error);
                    None
                }
                Err(error) => return Err(error.remedy("leave it out, or use --skip-bad")),
            };
            self.progress.inc(1);
            let (next, waiting, writer) = &mut *queue.lock();
            waiting.insert(at, surveyed);
            while let Some(ready) = waiting.remove(next) {
                *next += 1;
                ready.map_or(Ok(()), |(file, tables)| writer.add(file, tables))?;
            }
            Ok(())
        })?;
        self.progress.finish_and_clear();
        Ok(skipped.into_inner())
    }
}

/// A hidden folder on the same file system as `out`, deleted unless it is moved.
fn staging_beside(out: &Path) -> Result<tempfile::TempDir> {
    let make = || {
        use std::os::unix::fs::PermissionsExt;
        let parent = out.parent().unwrap_or(out);
        fs::create_dir_all(parent)?;
        let staging = tempfile::Builder::new()
            .prefix(".zarrgate-")
            .permissions(fs::Permissions::from_mode(0o777))
            .tempdir_in(parent)?;
        fs::create_dir(staging.path().join(native::FOLDER)).map(|()| staging)
    };
    make().context_at(UNWRITABLE, out)
}
