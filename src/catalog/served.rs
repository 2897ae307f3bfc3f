//! A loaded dataset, with what is worked out from it once and kept: time axes, grids and Zarr views.

use std::sync::Arc;

use crate::cf::TimeFilter;
use crate::combine::restrict;
use crate::error::{Error, Result};
use crate::grid::Region;
use crate::locate::{Grid, Positions, Times};
use crate::memory::MemoryCache;
use crate::model::{Dataset, Variable};
use crate::read::{Reader, Route, Ticket};
use crate::values::Array;
use crate::zarr::{ChunkShape, View};

pub(crate) struct Served {
    pub id: String,
    pub dataset: Dataset,
    pub reader: Arc<Reader>,
    /// The largest chunk that a view may have.
    pub max_chunk_bytes: u64,
    /// Keys hold the sources' drift, since a changed file may have other coordinates.
    times: MemoryCache<[u64; 3], Arc<Times>>,
    grids: MemoryCache<([u64; 2], u64), Arc<Grid>>,
    views: MemoryCache<ChunkShape, Arc<View>>,
    default_view: std::sync::OnceLock<Result<Arc<View>>>,
    /// Its files and variables belong to a dataset that outlives it.
    borrowed: bool,
}

impl Drop for Served {
    fn drop(&mut self) {
        if !self.borrowed {
            self.reader.forget(&self.dataset);
        }
    }
}

impl Served {
    pub fn new(id: String, dataset: Dataset, reader: Arc<Reader>, memory_bytes: u64) -> Self {
        // A dataset's one grid must stay however large it is, or every request would build it again.
        const AXIS_BYTES: u64 = 256 << 20;
        Self {
            id,
            dataset,
            reader,
            max_chunk_bytes: (memory_bytes / 8).clamp(32 << 20, 256 << 20),
            times: MemoryCache::new(AXIS_BYTES, |times| times.memory_bytes().min(AXIS_BYTES as usize / 2)),
            grids: MemoryCache::new(AXIS_BYTES, |grid| grid.memory_bytes().min(AXIS_BYTES as usize / 2)),
            views: MemoryCache::new(16 << 20, |view| (8192 * view.hierarchy.arrays.len()).clamp(64 << 10, 4 << 20)),
            default_view: std::sync::OnceLock::new(),
            borrowed: false,
        }
    }

    /// Some variables at the steps that pass a filter, for the length of one request.
    pub fn narrowed(&self, names: &[String], filter: &TimeFilter) -> Result<Self> {
        let mut narrowed =
            Self::new(self.id.clone(), restrict(self.dataset.clone(), names, filter)?, self.reader.clone(), 0);
        (narrowed.max_chunk_bytes, narrowed.borrowed) = (self.max_chunk_bytes, true);
        Ok(narrowed)
    }

    /// Reads a coordinate, outside any request's account.
    pub fn coordinate(&self, variable: &Variable, region: &Region) -> Result<Array> {
        self.reader.read(&self.dataset, variable, region, Route::Chunks, &Ticket::default())
    }

    pub fn times(&self, variable: &Variable) -> Result<Arc<Times>> {
        let dataset = &self.dataset;
        let dim = dataset
            .step_dim(variable)
            .ok_or_else(|| Error::request(format!("{} has no time dimension", variable.path)))?;
        let key = [
            Times::source(dataset, variable, dim).map_or(u64::MAX, |source| source.id),
            variable.shape[dim],
            dataset.sources.drift(),
        ];
        self.times.get_or_load(key, || {
            Times::of(dataset, variable, dim, &|of, region| self.coordinate(of, region)).map(Times::shared)
        })
    }

    pub fn grid(&self, variable: &Variable) -> Result<Arc<Grid>> {
        let unplaced = || {
            Error::request(format!(
                "{} has no latitude and longitude; pick its cell with isel.DIM=INDEX or DIM=VALUE",
                variable.path
            ))
        };
        let positions = Positions::of(&self.dataset, variable).ok_or_else(unplaced)?;
        let key = (positions.key(), self.dataset.sources.drift());
        self.grids.get_or_load(key, || {
            Grid::read(&self.dataset, &positions, &|of, region| self.coordinate(of, region)).map(Arc::new)
        })
    }

    /// `None` is the default view.
    pub fn view(&self, shape: Option<&ChunkShape>) -> Result<Arc<View>> {
        let make = |shape: &ChunkShape| View::new(&self.dataset, shape, self.max_chunk_bytes).map(Arc::new);
        match shape {
            Some(shape) => self.views.get_or_load(shape.clone(), || make(shape)),
            None => self.default_view.get_or_init(|| make(&ChunkShape::default())).clone(),
        }
    }
}
