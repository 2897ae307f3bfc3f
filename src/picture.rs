//! One time step of a variable as a PNG. Each pixel shows the cell at its centre; nothing is averaged.

mod paint;
mod plane;
mod request;
mod scatter;

use serde_json::{Map, Value, json};

pub(crate) use request::{PARAMETERS, Request};

use self::paint::PALETTES;
use self::plane::{Bounds, Plane, Raster};
use crate::catalog::Served;
use crate::error::{Error, Kind, Result, listed};
use crate::grid::{self, Dims, Region};
use crate::model::Variable;
use crate::read::{Route, Ticket};
use crate::values::{Array, DType, with_number};
use crate::{locate, pool, series};

/// A frame larger than this is read in bands.
const BAND_CELLS: u64 = 1 << 24;
/// What a pixel needs at most, from its cell's number to its colour.
const PIXEL_BYTES: u64 = 32;
/// What drawing a mesh needs at most for each of its cells.
const MESH_CELL_BYTES: u64 = 104;
/// A longer dimension is shown by its indices.
const MAX_LABELS: u64 = 10_000;

pub(crate) struct Picture {
    pub png: Vec<u8>,
    pub bounds: Bounds,
    /// The values at the two ends of the colours, unless nothing is in view.
    pub range: Option<[f64; 2]>,
    pub time: Option<String>,
}

/// A variable, seen as a stack of maps.
pub(crate) struct Layer<'a> {
    served: &'a Served,
    variable: &'a Variable,
    time: Option<usize>,
    plane: Option<Plane>,
}

impl<'a> Layer<'a> {
    pub fn open(served: &'a Served, name: Option<&str>) -> Result<Self> {
        let main = || served.main_variable().ok_or_else(|| Error::request("this dataset has no numbers to draw"));
        let variable = name.map_or_else(main, |name| served.dataset.named(name))?;
        if !variable.meaning.dtype.is_numeric() || variable.whole().is_empty() {
            return Err(Error::request(format!("{} holds no numbers to draw; name another var", variable.path)));
        }
        let mut layer = Self { served, variable, time: served.dataset.step_dim(variable), plane: None };
        layer.plane = layer.find_plane()?;
        Ok(layer)
    }

    /// The variable's grid; or, if it has none, its last two dimensions other than time.
    fn find_plane(&self) -> Result<Option<Plane>> {
        let (served, variable) = (self.served, self.variable);
        let shape = |dims: &[usize]| dims.iter().map(|&dim| variable.shape[dim]).collect::<Dims>();
        match served.grid(variable) {
            Ok(grid) => {
                let position = |name| variable.dims.iter().position(|own| own == name);
                let dims: Vec<usize> = grid.dims.iter().filter_map(position).collect();
                if let Some(extent) = grid.extent().filter(|_| !dims.is_empty()) {
                    return Ok(Some(Plane::geographic(shape(&dims), dims, grid, extent)));
                }
            }
            Err(error) if error.kind() != Kind::Request => return Err(error),
            Err(_) => {}
        }
        let others: Vec<usize> = (0..variable.dims.len()).filter(|&dim| Some(dim) != self.time).collect();
        let Some(dims) = others.last_chunk::<2>() else { return Ok(None) };
        let rows = served.dataset.coordinate(variable, dims[0]).filter(|rows| rows.meaning.dtype.is_numeric());
        let first_two = |rows: &Variable| {
            locate::numbers(rows, &Region::whole(&[rows.shape[0].min(2)]), &|of, region| served.coordinate(of, region))
        };
        let falling = rows.map(|rows| first_two(rows)).transpose()?.is_some_and(|ys| ys.first() > ys.last());
        Ok(Some(Plane::by_index(shape(dims), dims.into(), falling)))
    }

    /// The dimensions of which a picture shows one entry.
    fn stacked(&self) -> impl Iterator<Item = usize> {
        (0..self.variable.dims.len()).filter(|dim| self.plane.as_ref().is_none_or(|plane| !plane.dims.contains(dim)))
    }

    /// What a client needs to know to ask for pictures.
    pub fn describe(&self) -> Result<Value> {
        let (served, variable) = (self.served, self.variable);
        let plane = self.plane.as_ref().map(|plane| {
            let dims: Vec<_> = plane.dims.iter().map(|&dim| &variable.dims[dim]).collect();
            json!({"bbox": plane.bounds, "dims": dims, "geographic": plane.grid.is_some(), "flipped": plane.flipped})
        });
        let time = |dim: usize| {
            let times = served.times(variable)?;
            let [start, end] = times.ends().unwrap_or_default();
            let calendar = times.calendar.map_or("", crate::cf::Calendar::name);
            Ok::<_, Error>(json!({"dim": variable.dims[dim], "calendar": calendar, "start": start, "end": end}))
        };
        let dimension = |dim: usize| {
            let labelled = Some(dim) != self.time && variable.shape[dim] <= MAX_LABELS;
            let labels = if labelled { series::labels(served, variable, dim)? } else { None };
            Ok(json!({"name": variable.dims[dim], "size": variable.shape[dim], "labels": labels}))
        };
        Ok(json!({
            "plane": plane,
            "time": self.time.map(time).transpose()?,
            "dimensions": self.stacked().map(dimension).collect::<Result<Vec<_>>>()?,
            "palettes": PALETTES.iter().map(|(name, colors)| ((*name).into(), json!(colors.css()))).collect::<Map<_, _>>(),
        }))
    }

    pub fn draw(&self, request: &Request, ticket: &Ticket) -> Result<Picture> {
        let Self { served, variable, .. } = *self;
        let flat =
            || Error::request(format!("{} has no map, since it is not on a grid; ask for its series", variable.path));
        let plane = self.plane.as_ref().ok_or_else(flat)?;
        let (slice, frame) = (self.slice(request)?, request.frame(plane));
        let cell_bytes = variable.meaning.dtype.size() as u64;
        let mesh_bytes = if plane.is_mesh() { slice.cells() * MESH_CELL_BYTES } else { 0 };
        let band_bytes = slice.cells().min(BAND_CELLS) * cell_bytes;
        let _memory = served.reader.reserve(frame.pixels() as u64 * PIXEL_BYTES + band_bytes + mesh_bytes);

        let raster = pool::compute(|| plane.raster(&frame));
        let stored = self.sample(plane, &raster, &slice, frame.pixels(), ticket)?;
        let (png, range) = pool::compute(|| {
            let mut values = variable.meaning.physical(&stored, DType::F64);
            let blank = |value: &mut f64, cell: Option<u64>| *value = cell.map_or(f64::NAN, |_| *value);
            raster.zip(values.cells_mut(), &vec![0; plane.dims.len()], blank);
            let range = request.range(paint::extremes(values.cells()));
            let levels = paint::levels(values.cells(), range.unwrap_or_default());
            paint::encode(&levels, frame.size, request.palette).map(|png| (png, range))
        })?;
        let label = |dim: usize| {
            let step = slice.start[dim] as usize;
            Ok::<_, Error>(served.times(variable)?.texts(&(step..step + 1)).map(String::from_utf8_lossy).collect())
        };
        Ok(Picture { png, bounds: frame.bounds, range, time: self.time.map(label).transpose()? })
    }

    /// The whole plane, at one entry of every other dimension.
    fn slice(&self, request: &Request) -> Result<Region> {
        let Self { served, variable, .. } = *self;
        let mut chosen: Vec<Option<u64>> = vec![None; variable.dims.len()];
        if !request.period.is_empty() {
            let runs = served.times(variable)?.steps_in_or_fail(&request.period)?;
            self.time.into_iter().for_each(|dim| chosen[dim] = runs.first().map(|run| run.start));
        }
        for pick in &request.picks {
            let named =
                served.dataset.dim_named(variable, &pick.dim).filter(|dim| self.stacked().any(|own| own == *dim));
            let dim = named.ok_or_else(|| {
                let fixed = PARAMETERS.iter().map(|known| known.0.into());
                let valid = listed(fixed.chain(self.stacked().map(|dim| format!("isel.{}", variable.dims[dim]))));
                Error::request(format!("there is no parameter {:?}; the parameters are {valid}", pick.dim))
            })?;
            if chosen[dim].replace(series::picked(served, variable, dim, pick, false)?).is_some() {
                return Err(Error::request(format!("{} is chosen twice; choose it in one way", variable.dims[dim])));
            }
        }
        self.stacked().try_fold(variable.whole(), |slice, dim| {
            let (path, name) = (&variable.path, &variable.dims[dim]);
            let first = (Some(dim) == self.time || variable.shape[dim] == 1).then_some(0);
            let unpicked =
                || Error::request(format!("pick one {name} of {path}, with {name}=VALUE or isel.{name}=INDEX"));
            chosen[dim].or(first).map(|at| slice.with(dim, at..at + 1)).ok_or_else(unpicked)
        })
    }

    /// The stored value under each pixel. Only the box around the cells in view is read.
    fn sample(&self, plane: &Plane, raster: &Raster, slice: &Region, pixels: usize, ticket: &Ticket) -> Result<Array> {
        let (Served { dataset, reader, .. }, variable) = (self.served, self.variable);
        let mut sampled = Array::zeroed(variable.meaning.dtype, pixels);
        let Some(hull) = raster.hull() else { return Ok(sampled) };
        let region =
            plane.dims.iter().zip(hull.ranges()).fold(slice.clone(), |region, (&dim, range)| region.with(dim, range));
        let bands = region.divide(&grid::shrink_leading(&region.shape, BAND_CELLS));
        reader.check_cost(dataset, &[(variable, std::slice::from_ref(&region))], Route::Chunks, ticket)?;
        let all_strides = grid::strides(&region.shape);
        let strides: Dims = plane.dims.iter().map(|&dim| all_strides[dim]).collect();
        for band in bands {
            let stored = reader.read(dataset, variable, &band, Route::Chunks, ticket)?;
            // Bands are runs of the box in C order, so one subtraction finds a cell in its band.
            let first = grid::dot(&hull.start, &strides) + region.walk_to(&band).first;
            pool::compute(|| {
                with_number!(stored.dtype(), T => copy_cells::<T>(raster, &strides, first, stored.cells(), sampled.cells_mut()), ());
            });
        }
        Ok(sampled)
    }
}

fn copy_cells<T: Copy>(raster: &Raster, strides: &[u64], first: u64, band: &[T], pixels: &mut [T]) {
    raster.zip(pixels, strides, |pixel, offset| {
        if let Some(cell) = offset.and_then(|offset| band.get(offset.wrapping_sub(first) as usize)) {
            *pixel = *cell;
        }
    });
}
