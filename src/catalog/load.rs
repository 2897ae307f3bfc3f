//! Loads a dataset from an index, or from files through an index that is kept in the cache folder.

use std::path::Path;
use std::sync::Arc;

use indicatif::{ProgressBar, ProgressStyle};

use super::expand::{expand, put_in_order};
use super::pattern::fixed_part;
use super::{EngineOptions, Served, Spec};
use crate::cache::{Area, DiskCache};
use crate::cf::TimeFilter;
use crate::combine::{Indexer, Input, Outcome, Previous, Readers, Rescan, restrict};
use crate::digest::{self, Digest};
use crate::error::{Cause, Error, Result, listed};
use crate::index::native::{Index, Recipe};
use crate::index::{self, Loaded, Opening, PageCache, Resolver};
use crate::memory::Shares;
use crate::model::Dataset;
use crate::read::Reader;
use crate::source::{Archive, Confinement, Location, Sources, StoreSettings, Stores};

/// What the datasets of one process share.
pub(crate) struct Engine {
    pub reader: Arc<Reader>,
    pub stores: Arc<Stores>,
    pub memory_bytes: u64,
    pages: PageCache,
}

impl Engine {
    pub fn new(options: &EngineOptions) -> Result<Arc<Self>> {
        let memory_bytes = options.memory_bytes()?;
        #[cfg(target_os = "linux")]
        crate::memory::keep_resident_near(memory_bytes);
        let settings = StoreSettings {
            instance_credentials: options.instance_credentials,
            requests_per_host: options.requests_per_host.into(),
            stall: options.stall_timeout,
        };
        let reader = Arc::new(Reader::new(memory_bytes, DiskCache::open(options.cache_folder(), options.cache_size)));

        // A read of whole frames goes over every page of a block for each step, so one block must fit.
        let pages = PageCache::new(Shares::of(memory_bytes).references.max((48 << 20).min(memory_bytes / 4)));
        Ok(Arc::new(Self { reader, stores: Stores::new(settings), memory_bytes, pages }))
    }

    pub fn load(&self, spec: &Spec) -> Result<Served> {
        Loader::new(self, spec)?.load(Vec::new())
    }

    /// A bar on stderr that counts decoded bytes. It shows only on a terminal.
    pub fn progress(verb: &str) -> ProgressBar {
        bar(&format!("{verb} {{wide_bar}} {{bytes}}/{{total_bytes}}, {{eta}} left"))
    }
}

fn bar(template: &str) -> ProgressBar {
    ProgressBar::new(0)
        .with_style(ProgressStyle::with_template(template).unwrap_or_else(|_| ProgressStyle::default_bar()))
}

pub(crate) struct Loader<'a> {
    pub engine: &'a Engine,
    pub spec: &'a Spec,
    /// For what the operator named.
    trusted: Arc<Archive>,
}

/// The files of a dataset.
pub(crate) struct Files {
    pub inputs: Vec<Input>,
    pub grid: Option<Input>,
    pub absent: Vec<Location>,
}

impl Files {
    fn digest(&self) -> Digest {
        digest::of(
            &self
                .inputs
                .iter()
                .chain(&self.grid)
                .map(|input| (input.location.to_string(), &input.identity, input.path_time))
                .collect::<Vec<_>>(),
        )
    }
}

impl<'a> Loader<'a> {
    pub fn new(engine: &'a Engine, spec: &'a Spec) -> Result<Self> {
        // A remote source's folder is where it may redirect to, and carries its credentials.
        let folder = |source: &String| {
            let location = Location::parse(source).ok().filter(Location::is_remote)?;
            let depth = fixed_part(source)
                .map_or(0, |fixed| source[fixed.len()..].split('?').next().unwrap_or_default().matches('/').count());
            Some((0..=depth).fold(location, |location, _| location.parent()))
        };
        let mut folders: Vec<Location> = spec.sources.iter().chain(&spec.options.grid).filter_map(folder).collect();
        folders.dedup();
        let allowed = Confinement::new(spec.options.allowed()?.into_iter().chain(folders), None);
        Ok(Self { engine, spec, trusted: Archive::trusted(&engine.stores, allowed) })
    }

    /// For an index that the operator named, which may read only what it is allowed to.
    pub fn opening(&self, index: &Location) -> Result<Opening> {
        let options = &self.spec.options;
        let archive =
            Archive::confined(&self.engine.stores, Confinement::new(options.allowed()?, Some(index.parent())));
        let base = options.base.as_deref().map_or_else(|| Ok(index.parent()), Location::parse)?;
        let resolver = Resolver { base, remaps: options.remaps()? };
        Ok(Opening {
            own: self.trusted.clone(),
            sources: Sources::new(archive),
            resolver,
            cache: self.engine.pages.clone(),
            disposable: false,
        })
    }

    /// For an index that this process makes of files that the operator named.
    pub fn own_opening(&self) -> Opening {
        let resolver = Resolver { base: Location::Local("/".into()), remaps: Vec::new() };
        Opening {
            own: self.trusted.clone(),
            sources: Sources::new(self.trusted.without_warden()),
            resolver,
            cache: self.engine.pages.clone(),
            disposable: false,
        }
    }

    /// With `{var}` in a source, the names are those of files and not of variables.
    fn variables(&self) -> &[String] {
        if self.spec.sources.iter().any(|source| source.contains("{var}")) { &[] } else { &self.spec.options.var }
    }

    pub fn files(&self) -> Result<Files> {
        let options = &self.spec.options;
        let mut found = expand(&self.spec.sources, options, &self.trusted)?;
        for index in &found.indexes {
            found.inputs.extend(self.files_of_index(index)?);
        }
        put_in_order(&mut found.inputs);
        if found.inputs.is_empty() {
            return Err(Error::request("none of the files exists; check the pattern, --start and --end")
                .note(listed(found.absent.iter().take(3))));
        }
        let grid = options
            .grid
            .as_ref()
            .map(|grid| expand(std::slice::from_ref(grid), &super::SourceOptions::default(), &self.trusted))
            .transpose()?;
        Ok(Files {
            inputs: found.inputs,
            grid: grid.and_then(|grid| grid.inputs.into_iter().next()),
            absent: found.absent,
        })
    }

    /// The files that an index points to. They stay confined, since the operator did not name them.
    fn files_of_index(&self, location: &Location) -> Result<Vec<Input>> {
        let opening = self.opening(location)?;
        let sources = match index::load(location, &opening)? {
            Loaded::Native(index) => index.files.into_iter().map(|file| file.0).collect(),
            Loaded::Foreign(dataset) => crate::audit::sources_of(&dataset)?,
        };
        if sources.is_empty() {
            return Err(location.fault("holds all its data itself and points to no file; serve it as it is"));
        }
        crate::pool::map(crate::pool::width(opening.sources.any_remote()), &sources, |source| {
            source.confirm()?;
            source.close();
            Ok(Input {
                location: source.location.clone(),
                is_store: false,
                path_time: None,
                identity: source.identity()?,
                archive: source.archive().without_warden(),
            })
        })
    }

    pub fn indexer<'f>(&self, files: &'f Files, opening: &'f Opening, filter: TimeFilter) -> Indexer<'f> {
        let options = &self.spec.options;
        Indexer {
            inputs: &files.inputs,
            grid: files.grid.as_ref(),
            recipe: Recipe { variables: self.variables().to_vec(), concat_dim: options.concat_dim.clone() },
            overlap: options.overlap,
            filter,
            skip_bad: options.skip_bad,
            opening,
            progress: bar("scanning {wide_bar} {pos}/{len} files, {eta} left"),
        }
    }

    /// Changes when loading again could give another dataset.
    pub fn fingerprint(&self) -> Result<Digest> {
        match self.spec.index() {
            Some(index) => {
                Ok(digest::of(&[self.trusted.look(&index)?, self.trusted.look(&index.join(".zmetadata")?)?]))
            }
            None => Ok(self.files()?.digest()),
        }
    }

    /// `in_use` are the blocks of the kept index that a dataset still being served reads.
    pub fn load(&self, in_use: Vec<String>) -> Result<Served> {
        let (id, disk) = (&self.spec.id, &self.engine.reader.caches.disk);
        let (dataset, names) = match self.spec.index() {
            Some(location) => {
                let dataset = match index::load(&location, &self.opening(&location)?)? {
                    Loaded::Native(index) => guarded(index),
                    Loaded::Foreign(dataset) => crate::audit::guard(dataset, &location, disk),
                };
                super::hints::probe(self.spec, &location, &dataset);
                (dataset, self.variables())
            }
            None => (self.through_kept_index(in_use)?, &[][..]),
        };
        let dataset = restrict(dataset, names, &self.spec.options.filter()?)?;
        dataset
            .omitted
            .iter()
            .for_each(|(path, why)| tracing::warn!("{id}: {path:?} is left out: {}", Error::data(why)));
        dataset
            .variables
            .iter()
            .filter_map(|variable| variable.fault.get())
            .for_each(|fault| tracing::warn!("{id}: {fault}"));
        Ok(Served::new(id.clone(), dataset, self.engine.reader.clone(), self.engine.memory_bytes))
    }

    fn through_kept_index(&self, in_use: Vec<String>) -> Result<Dataset> {
        let (files, opening, options) = (self.files()?, self.own_opening(), &self.spec.options);
        self.report_absent(&files);
        let indexer = self.indexer(&files, &opening, TimeFilter::default());
        // A shell expands a glob to other files every day, so a list is known by its first file.
        let first = if self.spec.sources.len() > 1 {
            files.inputs[0].location.clone()
        } else {
            Location::parse(&self.spec.sources[0])?
        };
        let key = digest::of(&(
            first.to_string(),
            &indexer.recipe,
            options.overlap,
            [&options.start, &options.end],
            [&options.months, &options.hours, &options.var],
        ));
        let Some((folder, _lock)) = self.kept_folder(key) else {
            let Outcome { dataset, files: records, skipped, .. } = indexer.in_memory()?;
            self.report_skipped(&skipped);
            let signatures =
                records.iter().filter_map(|file| Some((Location::parse(&file.path).ok()?, file.signature))).collect();
            dataset.sources.set_warden(Rescan { recipe: indexer.recipe, signatures });
            dataset.sources.recheck(false);
            return Ok(dataset);
        };
        let load = || match index::load(
            &Location::Local(folder.clone()),
            &Opening { disposable: true, ..self.own_opening() },
        )? {
            Loaded::Native(index) => Ok(index),
            Loaded::Foreign(_) => Err(Error::data("the kept index is not ours")),
        };
        let previous = match load() {
            Ok(index) if is_current(&index, &files, &folder) => return Ok(guarded(index)),
            other => other.ok().map(|index| Previous { index, in_use }),
        };
        // The kept index is only a cache, so a damaged one is made afresh.
        let outcome = match indexer.write(&folder, previous.as_ref(), Readers::OnlyUs) {
            Err(error) if previous.is_some() && error.is(Cause::DamagedIndex) => {
                indexer.write(&folder, None, Readers::OnlyUs)
            }
            outcome => outcome,
        };
        self.report_skipped(&outcome?.skipped);
        load().map(guarded)
    }

    /// Where an index is kept, locked against other processes; `None` if nothing can be written.
    fn kept_folder(&self, key: Digest) -> Option<(std::path::PathBuf, std::fs::File)> {
        const LEAST_FREE_BYTES: u64 = 4 << 20;
        let disk = &self.engine.reader.caches.disk;
        let folder = disk
            .folder(Area::Indexes)
            .ok()
            .filter(|_| disk.free_bytes().is_none_or(|free| free > LEAST_FREE_BYTES))?
            .join(format!("{key:032x}.parq"));
        let lock = std::fs::File::create(folder.with_extension("lock")).ok()?;
        lock.lock().ok().map(|()| (folder, lock))
    }

    pub fn report_absent(&self, files: &Files) {
        if !files.absent.is_empty() {
            tracing::warn!("{}: {} files are absent: {}", self.spec.id, files.absent.len(), listed(&files.absent));
        }
    }

    pub fn report_skipped(&self, skipped: &[Error]) {
        skipped.iter().for_each(|error| tracing::warn!("{}: skipped: {error}", self.spec.id));
    }
}

fn is_current(index: &Index, files: &Files, folder: &Path) -> bool {
    let inputs = files.inputs.iter().chain(&files.grid).map(|input| (&input.location, Some(&input.identity)));
    let exists = |name: &String| folder.join(index::native::FOLDER).join(name).exists();
    let whole = index.tables.iter().all(exists) && index.tables.iter().take(8).all(|name| index.is_readable(name));
    whole && inputs.eq(index.files.iter().map(|(source, ..)| (&source.location, source.recorded.as_ref())))
}

/// The dataset of one of our indexes, with changed files checked by a new scan.
pub(super) fn guarded(index: Index) -> Dataset {
    let signatures = index.files.iter().map(|(source, signature, _)| (source.location.clone(), *signature)).collect();
    index.dataset.sources.set_warden(Rescan { recipe: index.recipe, signatures });
    index.dataset.sources.recheck(false);
    index.dataset
}
