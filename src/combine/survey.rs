//! Scans one file, and reads the few values that combining needs: its times, and digests of what should not change.

use std::collections::HashMap;
use std::sync::Arc;

use xxhash_rust::xxh3::Xxh3;

use crate::cf::{Axis, Instant, TimeUnits, text_attr};
use crate::digest;
use crate::error::{Context, Error, Result};
use crate::grid;
use crate::index::native::{ArrayRecord, FileRecord, Recipe};
use crate::model::{ChunkRef, Dataset, Tables, Variable, find_time};
use crate::read::read_uncached;
use crate::scan::{Scan, StoreListing, Wanted};
use crate::source::{Archive, Identity, Location, Source, Sources, Vetted, Warden};
use crate::values::DType;

const MAX_TIME_CELLS: u64 = 1 << 24;
/// Data is compared between files only up to this size. Larger data without a time dimension is taken to differ.
const SMALL_BYTES: u64 = 1 << 20;

/// A file or a Zarr store to be indexed.
#[derive(Clone)]
pub(crate) struct Input {
    pub location: Location,
    pub is_store: bool,
    /// The time in its path.
    pub path_time: Option<Instant>,
    pub identity: Identity,
    /// The rules under which it is read.
    pub archive: Arc<Archive>,
}

/// With `compare`, it reads what must be compared with other files.
pub(crate) fn survey(input: &Input, recipe: &Recipe, compare: bool) -> Result<(FileRecord, Tables)> {
    let source =
        (!input.is_store).then(|| Source::new(input.location.clone(), Some(input.identity.clone()), &input.archive));
    let scan = match &source {
        Some(source) => Scan::file(source, Wanted(&recipe.variables))?,
        None => StoreListing::of(&input.location, &input.archive)?
            .ok_or_else(|| input.location.fault("is missing"))?
            .scan(Wanted(&recipe.variables))?,
    };
    let dataset = scan.dataset(source.as_ref(), &Sources::new(input.archive.clone()));
    let dim = joining_dim(&scan, recipe, input);
    let (mut arrays, mut signature) = (Vec::new(), 0);
    for ((spec, variable), refs) in scan.header.arrays.iter().zip(&dataset.variables).zip(&scan.tables) {
        let along = variable.dims.iter().any(|own| Some(own) == dim.as_ref());
        let is_time = match &dim {
            Some(dim) => variable.dims.first() == Some(dim) && dataset.is_axis(variable),
            None => variable.shape.is_empty() && Axis::of(variable.name(), &variable.attrs) == Some(Axis::Time),
        };
        let keeps_cells = is_time && variable.meaning.dtype.is_numeric() && variable.whole().cells() <= MAX_TIME_CELLS;
        let cells = keeps_cells.then(|| read_uncached(variable, &variable.whole())).transpose()?;
        let small = variable.whole().cells() * variable.meaning.dtype.size() as u64 <= SMALL_BYTES;
        let compared = match (along, &dim) {
            (true, _) => variable.shape.len() == 1 && small && !is_time && !input.location.is_remote(),
            (false, Some(_)) => true,
            (false, None) => {
                !is_data(&dataset, variable) || small && source.as_ref().is_some_and(|source| !source.is_remote())
            }
        };
        let value_digest = (compare && compared).then(|| value_digest(variable)).transpose()?;

        let refs = refs.as_deref().unwrap_or_default();
        let labels = ["units", "calendar"].map(|name| spec.attrs.get(name));
        let described = digest::of(&(&spec.path, &spec.dims, &spec.shape, &spec.layout, labels));
        let own = refs.iter().fold(described, |all, found| digest::join([all, found.digest()]));
        signature = digest::join([signature, own, cells.as_ref().map_or(0, |cells| digest::of_bytes(cells.bytes()))]);
        // The references of two stores look alike, and no one file tells them apart.
        let own = if input.is_store { digest::join([own, input.location.digest()]) } else { own };
        let stored_bytes = refs.iter().map(ChunkRef::stored_bytes).sum();
        arrays.push(ArrayRecord::new(Arc::new(spec.clone()), own as u64, stored_bytes, value_digest, cells.as_ref()));
    }
    let record = FileRecord {
        path: input.location.to_string(),
        identity: input.identity.clone(),
        signature: signature as u64,
        is_store: input.is_store,
        dim,
        path_time: input.path_time,
        groups: serde_json::value::to_raw_value(&scan.header.groups).context("its attributes cannot be kept")?,
        omitted: scan.header.omitted,
        arrays,
        compared: compare,
    };
    Ok((record, scan.tables))
}

fn is_data(dataset: &Dataset, variable: &Variable) -> bool {
    variable.shape.len() > 1 && !dataset.is_axis(variable) && Axis::of(variable.name(), &variable.attrs).is_none()
}

/// The dimension that was asked for, else time, else one that can grow.
fn joining_dim(scan: &Scan, recipe: &Recipe, input: &Input) -> Option<String> {
    let arrays = &scan.header.arrays;
    let mut dims: Vec<String> = arrays.iter().flat_map(|array| array.dims.iter().cloned()).collect();
    let coordinate =
        |dim: &str| arrays.iter().find(|array| array.is_coordinate() && array.name() == dim).map(|array| &array.attrs);
    match &recipe.concat_dim {
        Some(asked) if dims.contains(asked) => Some(asked.clone()),
        Some(asked) if Axis::from_alias(asked) != Some(Axis::Time) => None,
        asked => {
            let growing = scan
                .unlimited
                .first()
                .filter(|dim| asked.is_none() && input.path_time.is_none() && dims.contains(dim))
                .cloned();
            find_time(&dims, coordinate).map(|at| dims.swap_remove(at)).or(growing)
        }
    }
}

/// Equal for equal physical values, however they are typed, packed, chunked or dated.
fn value_digest(variable: &Variable) -> Result<u64> {
    let (meaning, mut hasher) = (&variable.meaning, Xxh3::new());
    let units = TimeUnits::from_attrs(&variable.attrs);
    // The same grid is often written once as float32 and once as float64, or with noise in its last digits.
    let rough =
        meaning.dtype.is_float() && (variable.is_coordinate() || Axis::of(variable.name(), &variable.attrs).is_some());
    for block in variable.whole().split(&grid::shrink_leading(&variable.shape, 1 << 21)) {
        let cells = read_uncached(variable, &block)?;
        if !meaning.dtype.is_numeric() {
            hasher.update(&digest::of(&cells.strings()).to_le_bytes());
        } else if let Some(units) = units {
            hasher.update(&digest::of(&units.decode(&cells, meaning)).to_le_bytes());
        } else {
            let mut numbers = meaning.unpack(&cells, DType::F64);
            let canonical = |number: f64| {
                if number.is_nan() {
                    f64::NAN
                } else if rough {
                    f64::from(number as f32) + 0.0
                } else {
                    number + 0.0
                }
            };
            numbers.cells_mut::<f64>().iter_mut().for_each(|number| *number = canonical(*number));
            hasher.update(numbers.bytes());
            if !meaning.dtype.is_float() && numbers.cells::<f64>().iter().any(|number| number.abs() > 9e15) {
                hasher.update(cells.bytes());
            }
        }
    }
    hasher.update(text_attr(&variable.attrs, "calendar").filter(|_| units.is_none()).unwrap_or_default().as_bytes());
    Ok(hasher.digest())
}

/// Guards our own index: a file whose identity has changed is served only if a new scan finds the same.
pub(crate) struct Rescan {
    pub recipe: Recipe,
    /// The signature of each file and store.
    pub signatures: HashMap<Location, u64>,
}

impl Rescan {
    pub fn check(&self, input: &Input) -> Result<()> {
        let changed = || {
            input
                .location
                .fault("has changed since it was indexed")
                .remedy("run `zarrgate index --update`, then reload the server")
        };
        // Which dimension a file joins along can depend on whether its path gave a time, which is not recorded.
        for path_time in [None, Some(0)] {
            let (record, _) = survey(&Input { path_time, ..input.clone() }, &self.recipe, false)
                .map_err(|error: Error| error.remedy("restore it, or run `zarrgate index --update`"))?;
            if self.signatures.get(&input.location) == Some(&record.signature) {
                return Ok(());
            }
        }
        Err(changed())
    }
}

impl Warden for Rescan {
    fn vet(&self, source: &Arc<Source>, identity: &Identity, _variable: &str) -> Result<Vetted> {
        // A chunk of a Zarr store answers to its store.
        let location = source
            .location
            .ancestors()
            .find(|at| self.signatures.contains_key(at))
            .ok_or_else(|| source.fault("is not in the index"))?;
        let is_store = location != source.location;
        let input = Input {
            location,
            is_store,
            path_time: None,
            identity: identity.clone(),
            archive: source.archive().without_warden(),
        };
        self.check(&input).map(|()| Vetted::Whole)
    }
}
