//! One array of an export, and where its cells come from.
//!
//! Positions here are those of the output. A *unit* is what is written in one go: a chunk, or a shard of them.

use std::iter::zip;
use std::sync::Arc;

use bytesize::ByteSize;

use crate::error::{Error, Result};
use crate::grid::{self, Cells, Dims, Region};
use crate::model::{Dataset, Variable};
use crate::read::{Form, Route, Transpose, price};
use crate::reduce::{Means, Reduction};
use crate::values::{Array, Attrs, DType, Meaning};

/// The most that is read at once outside the transpose, unless one unit is larger.
const DIRECT_BYTES: u64 = 32 << 20;

#[derive(Clone)]
pub(super) struct Item {
    pub variable: Arc<Variable>,
    pub path: String,
    pub dims: Vec<String>,
    pub attrs: Attrs,
    pub meaning: Meaning,
    pub chunks: Dims,
    pub window: Window,
    pub supply: Supply,
}

#[derive(Clone)]
pub(super) enum Supply {
    /// [`Route::Once`] stands for the transpose.
    Variable(Route),
    /// With the shape of the areas that suit it.
    Statistic(Arc<Reduction>, Dims),
    /// The whole output.
    Cells(Arc<Array>),
}

/// The box of a variable that is exported. Along one dimension it may run past the end, and go on from the start.
#[derive(Debug, Clone)]
pub(super) struct Window {
    pub region: Region,
    /// That dimension, and the length after which it starts again.
    pub seam: Option<(usize, u64)>,
}

impl Window {
    /// The boxes of the source that make up a box of the output, each with its place there.
    pub fn pieces(&self, wanted: &Region) -> Vec<(Region, Region)> {
        let source = wanted.moved_by(&self.region.start);
        let Some((dim, len)) = self.seam else { return vec![(source, wanted.clone())] };
        let turn = |first: u64| {
            let held = grid::overlap(&source.range(dim), &(first..first + len));
            let place = source.with(dim, held.clone()).relative_to(&self.region.start);
            (source.with(dim, held.start - first..held.end - first), place)
        };
        [0, len].into_iter().map(turn).filter(|(piece, _)| !piece.is_empty()).collect()
    }

    /// The output, cut at whole units on both sides of the seam.
    fn zones(&self, unit: &[u64]) -> Vec<Region> {
        let whole = Region::whole(&self.region.shape);
        let Some((dim, len)) = self.seam else { return vec![whole] };
        let (seam, end) = (len - self.region.start[dim], whole.shape[dim]);
        let (before, after) = (seam - seam % unit[dim], seam.next_multiple_of(unit[dim]).min(end));
        [0..before, before..after, after..end].map(|range| whole.with(dim, range)).into()
    }
}

impl Item {
    /// A window on a variable, as it is.
    pub fn of(variable: &Arc<Variable>, window: Window, chunks: Dims) -> Self {
        let (path, dims, attrs) = (variable.path.clone(), variable.dims.clone(), variable.attrs.clone());
        let (meaning, supply) = (variable.meaning.clone(), Supply::Variable(Route::Once));
        Self { variable: variable.clone(), path, dims, attrs, meaning, chunks, window, supply }
    }

    pub fn dim_named(&self, dataset: &Dataset, word: &str) -> Option<usize> {
        let name = &self.variable.dims[dataset.dim_named(&self.variable, word)?];
        self.dims.iter().position(|own| own == name)
    }

    /// A shape of the variable, without the dimension that a statistic removes.
    pub fn along_own_dims(&self, shape: &[u64]) -> Dims {
        zip(&self.variable.dims, shape).filter(|(dim, _)| self.dims.contains(dim)).map(|(_, &len)| len).collect()
    }

    /// Cuts the chunks down to the window. With `keep_size` they make up for that along the files' dimension.
    pub fn clip_chunks(&mut self, keep_size: bool) {
        let (cells, axis) = (grid::volume(&self.chunks), self.variable.axis);
        let clipped =
            |chunks: &[u64], shape: &[u64]| zip(chunks, shape).map(|(&chunk, &len)| chunk.min(len).max(1)).collect();
        self.chunks = clipped(&self.chunks, self.shape());
        if keep_size && self.dims == self.variable.dims && axis < self.chunks.len() {
            self.chunks[axis] *= cells / grid::volume(&self.chunks);
            self.chunks = clipped(&self.chunks, self.shape());
        }
    }

    /// Refuses chunks or shards that would not fit in memory.
    pub fn check_fits(&self, what: &str, shape: &[u64], max_bytes: u64) -> Result<()> {
        let (size, limit) = (ByteSize(self.bytes(shape)), ByteSize(max_bytes));
        if size <= limit {
            return Ok(());
        }
        let problem = format!("{what} of {} would be {} or {size}", self.path, grid::shown(shape));
        Err(Error::request(format!(
            "{problem}, over the limit of {limit} (a quarter of --memory, up to 1 GiB); give smaller --{what}"
        )))
    }

    pub fn shape(&self) -> &Dims {
        &self.window.region.shape
    }

    pub fn whole(&self) -> Region {
        Region::whole(self.shape())
    }

    pub fn bytes(&self, shape: &[u64]) -> u64 {
        grid::volume(shape).saturating_mul(self.meaning.dtype.size() as u64)
    }

    /// The cell for the parts of chunks that lie past the edge.
    pub fn padding(&self) -> Vec<u8> {
        self.meaning.missing_cell().unwrap_or_default().to_bytes(self.meaning.dtype)
    }

    fn transpose<'a>(&'a self, zone: &Region, unit: &[u64], means: Means<'a>) -> Option<Transpose<'a>> {
        let (Supply::Variable(Route::Once), [(region, _)]) = (&self.supply, &self.window.pieces(zone)[..]) else {
            return None;
        };
        let Means { reader, memory, ticket, .. } = means;
        let (variable, region, unit) = (&*self.variable, region.clone(), unit.into());
        (variable.meaning.dtype != DType::Text).then(|| Transpose {
            reader,
            variable,
            region,
            unit,
            form: Form::Served,
            memory,
            ticket,
        })
    }

    /// The boxes of whole units that are each best read in one go.
    pub fn ideal_groups(&self, unit: &[u64], means: Means) -> Vec<Region> {
        let zones = self.window.zones(unit).into_iter().filter(|zone| !zone.is_empty());
        zones.flat_map(|zone| zone.divide(&self.group_shape(&zone, unit, means))).collect()
    }

    /// The same, cut down to fit the scratch folder at the price of decoding the sources again.
    pub fn groups(&self, unit: &[u64], means: Means) -> Vec<Region> {
        let room = means.reader.caches.disk.free_bytes().map_or(u64::MAX, |free| (free / 2).max(means.memory));
        let fitted = |group: Region| {
            let shapes = std::iter::successors(Some(group.shape.clone()), |shape| halved(shape, unit));
            let fitting = shapes.into_iter().find(|shape| self.bytes(shape) <= room);
            group.divide(fitting.as_deref().unwrap_or(unit))
        };
        self.ideal_groups(unit, means).into_iter().flat_map(fitted).collect()
    }

    fn group_shape(&self, zone: &Region, unit: &[u64], means: Means) -> Dims {
        if let Some(first) = self.transpose(zone, unit, means).and_then(|transpose| transpose.groups().next()) {
            return first.shape;
        }
        if let Supply::Statistic(_, patch) = &self.supply {
            return zip(patch, unit).map(|(len, &unit)| len.next_multiple_of(unit)).collect();
        }
        let most = DIRECT_BYTES.min(means.memory / 2) / self.bytes(unit);
        zip(grid::shrink_leading(&grid::chunk_counts(&zone.shape, unit), most), unit).map(|(n, len)| n * len).collect()
    }

    /// The bytes that reading these groups decodes.
    pub fn price(&self, groups: &[Region], means: Means) -> u64 {
        let of_piece = |(piece, _)| match &self.supply {
            Supply::Variable(_) => price(&self.variable, &[piece]),
            Supply::Statistic(reduction, _) => reduction.price(&piece, means),
            Supply::Cells(_) => 0,
        };
        groups.iter().flat_map(|group| self.window.pieces(group)).map(of_piece).fold(0, u64::saturating_add)
    }

    /// Hands the cells of some groups to `sink`, in blocks of whole units.
    pub fn run(
        &self,
        groups: &[Region],
        unit: &[u64],
        means: Means,
        sink: impl Fn(&Region, &Array) -> Result<()> + Sync,
    ) -> Result<()> {
        for zone in self.window.zones(unit).iter().filter(|zone| !zone.is_empty()) {
            let mut inside = groups.iter().filter(|group| !group.intersect(zone).is_empty());
            let Some(transpose) = self.transpose(zone, unit, means) else {
                inside.try_for_each(|group| sink(group, &self.read(group, means)?))?;
                continue;
            };
            let corner = &transpose.region.start;
            let sources: Vec<Region> = inside.map(|group| group.relative_to(&zone.start).moved_by(corner)).collect();
            transpose.run(&sources, |block, cells| sink(&block.relative_to(corner).moved_by(&zone.start), cells))?;
        }
        Ok(())
    }

    pub fn read(&self, wanted: &Region, means: Means) -> Result<Array> {
        let (sources, places): (Vec<Region>, Vec<Region>) = self.window.pieces(wanted).into_iter().unzip();
        let mut pieces = match &self.supply {
            Supply::Variable(route) => {
                means.reader.read_many(means.dataset, &self.variable, &sources, *route, means.ticket)?
            }
            Supply::Statistic(reduction, _) => {
                sources.iter().map(|area| reduction.compute(area, means)).collect::<Result<_>>()?
            }
            Supply::Cells(cells) => return Ok(cells.cut(&self.whole(), wanted)),
        };
        if pieces.len() == 1 {
            return Ok(pieces.remove(0));
        }
        let mut joined = Array::zeroed(self.meaning.dtype, wanted.cells() as usize);
        for (place, mut piece) in zip(places, pieces) {
            if !piece.texts.is_empty() {
                let earlier = joined.texts.len() as u32;
                piece.cells_mut::<u32>().iter_mut().filter(|text| **text > 0).for_each(|text| *text += earlier);
                joined.texts.append(&mut piece.texts);
            }
            let cells = Cells::plain(piece.bytes(), self.meaning.dtype.size());
            cells.copy_to(&place.walk_to(&place), joined.bytes_mut(), &wanted.walk_to(&place), &place.shape);
        }
        Ok(joined)
    }
}

/// A shape of whole units with its side of most units cut in two; `None` for a single unit.
pub(super) fn halved(shape: &[u64], unit: &[u64]) -> Option<Dims> {
    let counts = grid::chunk_counts(shape, unit);
    let dim = (0..shape.len()).rev().max_by_key(|&dim| counts[dim]).filter(|&dim| counts[dim] > 1)?;
    Some(Region::whole(shape).with(dim, 0..counts[dim].div_ceil(2) * unit[dim]).shape)
}
