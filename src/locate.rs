//! From dates and places to indices: the decoded time axis and the horizontal grid of a variable.

mod area;
mod line;
mod mesh;
mod nearest;
mod projection;
mod sweep;
mod times;

use std::sync::Arc;

pub(crate) use area::{Area, Bbox};
pub(crate) use line::Line;
pub(crate) use mesh::{length, minus, vector};
pub(crate) use times::{NO_TIME, Times};

use self::mesh::Mesh;
use self::sweep::Sweep;
use crate::cf::{Axis, text_attr};
use crate::error::{Error, Result};
use crate::grid::{self, Dims, Region};
use crate::model::{Dataset, Variable};
use crate::pool;
use crate::read::Ticket;
use crate::values::{Array, DType};

/// The most cells in a grid whose positions are held in memory.
const MAX_CELLS: u64 = 1 << 26;

/// Reads a box of a coordinate.
pub(crate) type ReadFn<'a> = &'a dyn Fn(&Variable, &Region) -> Result<Array>;

pub(crate) fn numbers(variable: &Variable, region: &Region, read: ReadFn) -> Result<Vec<f64>> {
    if region.cells() > MAX_CELLS {
        return Err(Error::data(format!(
            "{} has more than the limit of {MAX_CELLS} values; select by index",
            variable.path
        )));
    }
    let stored = read(variable, region)?;
    let values = variable.meaning.physical(&stored, DType::F64);
    // A float32 45.1 means 45.1, not 45.099998. Spelling out each value is too slow for a whole mesh.
    let short = |value: &f64| zmij::Buffer::new().format(*value as f32).parse().unwrap_or(*value);
    let spelled = variable.meaning.dtype == DType::F32 && values.len() <= 100_000;
    Ok(if spelled { values.cells::<f64>().iter().map(short).collect() } else { values.cells().to_vec() })
}

/// One cell of a grid.
#[derive(Debug, Clone, PartialEq)]
pub(crate) struct Cell {
    pub lat: f64,
    pub lon: f64,
    /// Along each of the grid's dimensions.
    pub index: Dims,
}

pub(crate) struct Grid {
    /// The names of the horizontal dimensions; for a regular grid, latitude's and then longitude's.
    pub dims: Vec<String>,
    kind: Kind,
}

enum Kind {
    Regular {
        lat: Line,
        lon: Line,
    },
    /// Curvilinear, rotated, projected, unstructured or stations: every cell has its own position.
    Mesh(Mesh),
}

/// The variables that give a variable's cells their positions.
pub(crate) enum Positions<'a> {
    Geographic { lat: &'a Arc<Variable>, lon: &'a Arc<Variable> },
    Projected { mapping: &'a Arc<Variable>, y: &'a Arc<Variable>, x: &'a Arc<Variable> },
}

impl<'a> Positions<'a> {
    pub fn of(dataset: &'a Dataset, variable: &Variable) -> Option<Self> {
        let geographic =
            dataset.axis_variable(variable, Axis::Latitude).zip(dataset.axis_variable(variable, Axis::Longitude));
        let found = geographic
            .map(|(lat, lon)| Self::Geographic { lat, lon })
            .or_else(|| projection::find(dataset, variable))?;
        let [a, b] = found.variables();
        // A name that stands for two dimensions, as in a covariance, does not say which one a position is along.
        let is_single = |dim| [variable, a, b].iter().all(|of| of.dims.iter().filter(|&own| own == dim).count() <= 1);
        (a.id != b.id && a.dims.iter().chain(&b.dims).all(is_single)).then_some(found)
    }

    /// The same for variables on the same grid.
    pub fn key(&self) -> [u64; 2] {
        self.variables().map(|variable| variable.id)
    }

    fn variables(&self) -> [&'a Variable; 2] {
        let (Self::Geographic { lat: a, lon: b } | Self::Projected { y: a, x: b, .. }) = *self;
        [a, b]
    }
}

impl Grid {
    pub fn read(dataset: &Dataset, positions: &Positions, read: ReadFn) -> Result<Self> {
        let (lat, lon) = match *positions {
            Positions::Geographic { lat, lon } => (lat, lon),
            Positions::Projected { mapping, y, x } => {
                let (lats, lons) = projection::positions(mapping, y, x, read)?;
                return Ok(Self {
                    dims: vec![y.dims[0].clone(), x.dims[0].clone()],
                    kind: Kind::Mesh(Mesh::new(lats, lons, &[y.shape[0], x.shape[0]])),
                });
            }
        };
        let [(lat_dims, shape, lats), (lon_dims, _, lons)] =
            [fixed_positions(dataset, lat, read)?, fixed_positions(dataset, lon, read)?];
        if lat_dims == lon_dims {
            return Ok(Self { dims: lat_dims, kind: Kind::Mesh(Mesh::new(lats, lons, &shape)) });
        }
        if lat_dims.len() != 1 || lon_dims.len() != 1 {
            return Err(Error::request(format!(
                "{} and {} do not form a grid; select by index with isel.DIM",
                lat.path, lon.path
            )));
        }
        Ok(Self {
            dims: [lat_dims, lon_dims].concat(),
            kind: Kind::Regular { lat: Line::new(lats, false), lon: Line::new(lons, true) },
        })
    }

    pub fn memory_bytes(&self) -> usize {
        match &self.kind {
            Kind::Regular { lat, lon } => 24 * (lat.values.len() + lon.values.len()),
            Kind::Mesh(mesh) => 34 * mesh.len(),
        }
    }

    /// The axes of a regular grid: latitude, then longitude.
    pub fn lines(&self) -> Option<(&Line, &Line)> {
        if let Kind::Regular { lat, lon } = &self.kind { Some((lat, lon)) } else { None }
    }

    /// From the first to the last cell centre. West is above east where it crosses the seam.
    pub fn extent(&self) -> Option<Bbox> {
        match &self.kind {
            Kind::Regular { lat, lon } => {
                lat.ends().zip(lon.ends()).map(|((south, north), (west, east))| Bbox { west, south, east, north })
            }
            Kind::Mesh(mesh) => mesh.extent(),
        }
    }

    pub fn cell(&self, index: &[u64]) -> Cell {
        let (lat, lon) = match &self.kind {
            Kind::Regular { lat, lon } => (lat.values[index[0] as usize], lon.values[index[1] as usize]),
            Kind::Mesh(mesh) => mesh.position(index),
        };
        Cell { lat, lon, index: index.into() }
    }

    fn outside(&self, what: impl std::fmt::Display) -> Error {
        let bounds = self.extent().map_or("has no valid positions".into(), |Bbox { west, south, east, north }| {
            let [west, south, east, north] = [west, south, east, north].map(|degrees| degrees as f32);
            format!("covers latitudes {south} to {north} and longitudes {west} to {east}")
        });
        Error::request(format!("{what} is outside the grid, which {bounds}"))
    }

    /// The cell that holds a point. A far point is an error, never the edge.
    pub fn nearest(&self, lat: f64, lon: f64) -> Result<Cell> {
        self.index_at(lat, lon)
            .map(|index| self.cell(&index))
            .ok_or_else(|| self.outside(format_args!("lat={lat}, lon={lon}")))
    }

    /// The index of the cell that holds a point, if one does.
    pub fn index_at(&self, lat: f64, lon: f64) -> Option<Dims> {
        match &self.kind {
            Kind::Regular { lat: rows, lon: columns } => rows
                .nearest(lat)
                .or_else(|| rows.polar(lat))
                .zip(columns.nearest(lon))
                .map(|(row, column)| Dims::from_slice(&[row, column])),
            Kind::Mesh(mesh) => mesh.nearest(lat, lon),
        }
    }

    /// The cells around a point, each with its share in a bilinear interpolation.
    pub fn around(&self, lat: f64, lon: f64) -> Result<Vec<(Dims, f64)>> {
        let (rows, columns) =
            self.lines().ok_or_else(|| Error::request("method=linear needs a regular grid; use method=nearest"))?;
        let (rows, columns) = rows
            .around(lat)
            .zip(columns.around(lon))
            .ok_or_else(|| self.outside(format_args!("for interpolation, lat={lat}, lon={lon}")))?;
        let corners = rows
            .into_iter()
            .flat_map(|row| columns.map(|column| (Dims::from_slice(&[row.0, column.0]), row.1 * column.1)));
        Ok(corners.filter(|corner| corner.1 > 0.0).collect())
    }

    /// Boxes over the grid's dimensions that hold every cell whose centre is in `bbox`; two where it crosses the seam.
    fn own_boxes(&self, bbox: &Bbox) -> Result<Vec<Region>> {
        let boxes: Vec<Region> = match &self.kind {
            Kind::Regular { lat, lon } => {
                let columns = lon.runs(|lon| bbox.holds_lon(lon).then(|| bbox.east_of_west(lon)));
                let rows = lat.runs(|lat| bbox.holds_lat(lat).then_some(lat));
                rows.iter()
                    .flat_map(|rows| {
                        columns.iter().map(|columns| [rows.clone(), columns.clone()].into_iter().collect())
                    })
                    .collect()
            }
            Kind::Mesh(mesh) => mesh.hull(bbox).into_iter().collect(),
        };
        if boxes.is_empty() { Err(self.outside("the area holds no cell centre, or")) } else { Ok(boxes) }
    }

    /// A box over the grid's dimensions as a box of a variable: `rest` in all its other dimensions.
    pub fn embed(&self, own: &Region, variable: &Variable, rest: &Region) -> Region {
        let range = |(dim, name): (usize, &String)| {
            self.dims.iter().position(|own| own == name).map_or(rest.range(dim), |at| own.range(at))
        };
        variable.dims.iter().enumerate().map(range).collect()
    }

    /// The boxes of a variable that cover `bbox`, from west to east. There are two where it crosses the grid's seam.
    pub fn boxes(&self, bbox: &Bbox, variable: &Variable) -> Result<Vec<Region>> {
        Ok(self.own_boxes(bbox)?.iter().map(|own| self.embed(own, variable, &variable.whole())).collect())
    }

    /// As [`Self::boxes`], with the cells that hold the box's corners, which a request for a point inside it may need.
    pub fn boxes_or_nearest(&self, bbox: &Bbox, variable: &Variable) -> Result<Vec<Region>> {
        let corners = [bbox.south, bbox.north]
            .into_iter()
            .flat_map(|lat| [bbox.west, bbox.east].map(|lon| self.nearest(lat, lon).ok()));
        let grown = corners.flatten().fold(*bbox, |bbox, cell| bbox.including(cell.lat, cell.lon));
        self.boxes(&grown, variable)
    }

    /// Boxes over the grid's dimensions, with each cell's relative area (1 unless `by_area`), and 0 outside `area`.
    pub fn weights(&self, area: &Area, by_area: bool, ticket: &Ticket) -> Result<Vec<(Region, Vec<f64>)>> {
        let size = |cell: &Cell| match &self.kind {
            _ if !by_area => 1.0,
            Kind::Regular { lat, lon } => {
                cell.lat.to_radians().cos().abs() * lat.width(cell.index[0]) * lon.width(cell.index[1])
            }
            Kind::Mesh(mesh) => mesh.area(&cell.index),
        };
        let sweep = Sweep::of(area);
        let of_block = |block: Region| {
            let mut holds = sweep.tester();
            let weight = |index: Dims| {
                let cell = ticket.check().map(|()| self.cell(&index))?;
                Ok(if holds(cell.lat, cell.lon) { size(&cell).max(f64::MIN_POSITIVE) } else { 0.0 })
            };
            pool::compute(|| block.indices().map(weight).collect::<Result<Vec<f64>>>())
        };
        let weigh = |own: Region| {
            let blocks = own.divide(&grid::shrink_leading(&own.shape, 1 << 14));
            pool::map(pool::cores(), blocks, of_block).map(|weights| (own, weights.concat()))
        };
        let boxes = self.own_boxes(&area.bounds())?;
        if boxes.iter().map(Region::cells).sum::<u64>() > MAX_CELLS {
            return Err(Error::request(format!(
                "the area has more than the limit of {MAX_CELLS} cells; ask for a smaller one"
            )));
        }
        let weighed: Vec<(Region, Vec<f64>)> = boxes.into_iter().map(weigh).collect::<Result<_>>()?;
        let any = weighed.iter().flat_map(|each| &each.1).any(|&weight| weight > 0.0);
        if any { Ok(weighed) } else { Err(self.outside("the area holds no cell centre, or")) }
    }
}

/// A position variable without its time dimension, which WRF gives it although the grid stands still.
fn fixed_positions(dataset: &Dataset, variable: &Variable, read: ReadFn) -> Result<(Vec<String>, Dims, Vec<f64>)> {
    let (mut dims, mut shape, whole) = (variable.dims.clone(), variable.shape.clone(), variable.whole());
    let in_radians = text_attr(&variable.attrs, "units").is_some_and(|units| units.to_lowercase().starts_with("rad"));
    let degrees = |region: &Region| {
        Ok::<Vec<f64>, Error>(
            numbers(variable, region, read)?
                .into_iter()
                .map(|value| if in_radians { value.to_degrees() } else { value })
                .collect(),
        )
    };
    let Some(time) = dataset.time_dim(variable).filter(|&time| shape[time] > 0) else {
        return Ok((dims, shape, degrees(&whole)?));
    };
    let steps = shape.remove(time);
    dims.remove(time);
    let at = |step: u64| degrees(&whole.with(time, step..step + 1));
    let first = at(0)?;
    for step in [steps / 2, steps - 1].into_iter().filter(|&step| step > 0) {
        if first.iter().zip(at(step)?).any(|(a, b)| (a - b).abs() > 1e-4) {
            return Err(Error::request(format!(
                "{} changes over time, so a place has no one cell; select by index with isel.DIM",
                variable.path
            )));
        }
    }
    Ok((dims, shape, first))
}
