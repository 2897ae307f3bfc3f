//! The two-dimensional face of a variable, and which of its cells each pixel shows.

use std::sync::Arc;

use super::scatter::scatter;
use crate::grid::{self, Dims, Region};
use crate::locate::{Bbox, Grid, Line};

/// West, south, east and north, with east above west: in degrees, or in cells where there are no latitudes.
pub(super) type Bounds = [f64; 4];

/// How far past a lone cell a map reaches, in degrees.
const LONE_MARGIN: f64 = 0.25;

/// A rectangle cut into pixels, with row 0 at the top.
pub(super) struct Frame {
    pub bounds: Bounds,
    pub size: [usize; 2],
}

impl Frame {
    pub fn pixels(&self) -> usize {
        self.size[0] * self.size[1]
    }

    /// The centre of each column.
    pub fn xs(&self) -> impl Iterator<Item = f64> {
        centres(self.bounds[0], self.bounds[2], self.size[0])
    }

    pub fn ys(&self) -> impl Iterator<Item = f64> {
        centres(self.bounds[3], self.bounds[1], self.size[1])
    }
}

fn centres(from: f64, to: f64, count: usize) -> impl Iterator<Item = f64> {
    (0..count).map(move |at| from + (at as f64 + 0.5) * (to - from) / count as f64)
}

pub(super) struct Plane {
    /// Positions among the variable's dimensions: rows then columns, or those of a mesh.
    pub dims: Vec<usize>,
    shape: Dims,
    pub grid: Option<Arc<Grid>>,
    /// Without a grid: row 0 is at the top.
    pub flipped: bool,
    pub bounds: Bounds,
    /// How many pixels across and down show every cell.
    pub resolution: [f64; 2],
}

impl Plane {
    pub fn geographic(shape: Dims, dims: Vec<usize>, grid: Arc<Grid>, extent: Bbox) -> Self {
        let spans = [extent.width(), extent.north - extent.south];
        let steps = match grid.lines() {
            Some(_) => [spans[0] / (shape[1] - 1) as f64, spans[1] / (shape[0] - 1) as f64],
            None => [extent.spacing(grid::volume(&shape) as usize).to_degrees(); 2],
        };
        let [dx, dy] = steps.map(|step| if step.is_normal() { step / 2.0 } else { LONE_MARGIN });
        let [west, east] = [extent.west - dx, extent.west + spans[0] + dx];
        let [south, north] = [(extent.south - dy).max(-90.0), (extent.north + dy).min(90.0)];
        let resolution = match grid.lines() {
            Some(_) => [shape[1] as f64, shape[0] as f64],
            None => [(east - west) / dx, (north - south) / dy],
        };
        Self { dims, shape, grid: Some(grid), flipped: false, bounds: [west, south, east, north], resolution }
    }

    pub fn by_index(shape: Dims, dims: Vec<usize>, flipped: bool) -> Self {
        let [width, height] = [shape[1] as f64, shape[0] as f64];
        Self { dims, shape, grid: None, flipped, bounds: [0.0, 0.0, width, height], resolution: [width, height] }
    }

    pub fn is_mesh(&self) -> bool {
        self.grid.as_ref().is_some_and(|grid| grid.lines().is_none())
    }

    pub fn raster(&self, frame: &Frame) -> Raster {
        let Some(grid) = &self.grid else {
            let index = |at: f64, len: u64| (0.0..len as f64).contains(&at).then_some(at as u64);
            let turned = |row: u64| if self.flipped { self.shape[0] - 1 - row } else { row };
            let rows = frame.ys().map(|y| index(y, self.shape[0]).map(turned)).collect();
            return Raster::Separable([rows, frame.xs().map(|x| index(x, self.shape[1])).collect()]);
        };
        let separable = |(lat, lon): (&Line, &Line)| {
            let rows = frame.ys().map(|y| lat.nearest(y).or_else(|| lat.polar(y)).filter(|_| y.abs() <= 90.0));
            Raster::Separable([rows.collect(), frame.xs().map(|x| lon.nearest(x)).collect()])
        };
        grid.lines().map_or_else(|| scatter(grid, &self.shape, frame), separable)
    }
}

/// The cell under each pixel.
pub(super) enum Raster {
    /// The row for each row of pixels, and the column for each column.
    Separable([Vec<Option<u64>>; 2]),
    /// Each pixel's place in a list of cells.
    Scattered { cells: Vec<Dims>, pixels: Vec<Option<u32>> },
}

impl Raster {
    /// The smallest box over the plane's dimensions that holds every cell shown.
    pub fn hull(&self) -> Option<Region> {
        let span = |indices: &mut dyn Iterator<Item = u64>| {
            indices.map(|index| index..index + 1).reduce(|a, b| a.start.min(b.start)..a.end.max(b.end))
        };
        match self {
            Self::Separable(lines) => lines.iter().map(|line| span(&mut line.iter().flatten().copied())).collect(),
            Self::Scattered { cells, .. } => {
                (0..cells.first()?.len()).map(|dim| span(&mut cells.iter().map(|cell| cell[dim]))).collect()
            }
        }
    }

    /// Calls `visit` with each pixel's item and its cell's index times `strides`.
    pub fn zip<T>(&self, items: &mut [T], strides: &[u64], visit: impl Fn(&mut T, Option<u64>)) {
        match self {
            Self::Separable([rows, columns]) => {
                for (items, row) in items.chunks_mut(columns.len()).zip(rows) {
                    let offset = |column: &Option<u64>| Some((*row)? * strides[0] + (*column)? * strides[1]);
                    items.iter_mut().zip(columns).for_each(|(item, column)| visit(item, offset(column)));
                }
            }
            Self::Scattered { cells, pixels } => {
                let offset = |at: u32| grid::dot(&cells[at as usize], strides);
                items.iter_mut().zip(pixels).for_each(|(item, at)| visit(item, at.map(offset)));
            }
        }
    }
}
