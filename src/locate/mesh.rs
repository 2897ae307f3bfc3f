//! Cells that each have their own position. Distances are chords between unit vectors, so poles and seams are ordinary.

use super::Bbox;
use crate::grid::{self, Dims, Region};

/// Cells that follow each other in the file share a bounding box, which lets a search pass over most of them.
const RUN: usize = 128;
/// About a quarter of a degree: how far from a lone station a point may be.
const LONE_REACH: f64 = 0.0044;

type Vector = [f64; 3];

pub(super) struct Mesh {
    shape: Dims,
    lats: Vec<f64>,
    lons: Vec<f64>,
    /// Single precision places a cell to within a metre.
    vectors: Vec<[f32; 3]>,
    /// The lowest and highest corner of each run.
    runs: Vec<[[f32; 3]; 2]>,
    extent: Option<Bbox>,
}

pub(crate) fn vector(lat: f64, lon: f64) -> Vector {
    let ((z, radius), (y, x)) = (lat.to_radians().sin_cos(), lon.to_radians().sin_cos());
    if lat.abs() <= 90.001 && lon.abs() <= 1000.0 { [radius * x, radius * y, z] } else { [f64::NAN; 3] }
}

pub(crate) fn minus(a: Vector, b: Vector) -> Vector {
    std::array::from_fn(|k| a[k] - b[k])
}

pub(crate) fn length(vector: Vector) -> f64 {
    vector.iter().map(|part| part * part).sum::<f64>().sqrt()
}

impl Mesh {
    pub fn new(lats: Vec<f64>, lons: Vec<f64>, shape: &[u64]) -> Self {
        let vectors: Vec<[f32; 3]> =
            lats.iter().zip(&lons).map(|(&lat, &lon)| vector(lat, lon).map(|part| part as f32)).collect();
        let corner = |run: &[[f32; 3]], pick: fn(f32, f32) -> f32| {
            std::array::from_fn(|k| run.iter().map(|cell| cell[k]).fold(f32::NAN, pick))
        };
        let runs = vectors.chunks(RUN).map(|run| [corner(run, f32::min), corner(run, f32::max)]).collect();
        let valid = (0..vectors.len()).filter(|&at| !vectors[at][0].is_nan());
        let extent = Bbox::around(valid.map(|at| (lats[at], lons[at])));
        Self { shape: shape.into(), lats, lons, vectors, runs, extent }
    }

    pub fn len(&self) -> usize {
        self.lats.len()
    }

    pub fn extent(&self) -> Option<Bbox> {
        self.extent
    }

    pub fn position(&self, index: &[u64]) -> (f64, f64) {
        let at = grid::dot(index, &grid::strides(&self.shape)) as usize;
        (self.lats[at], self.lons[at])
    }

    /// The distance to the closest cell that is further than `beyond`, and its position.
    fn closest(&self, point: Vector, beyond: f64) -> Option<(f64, usize)> {
        let to_run = |[low, high]: &[[f32; 3]; 2]| {
            length(std::array::from_fn(|k| point[k] - point[k].max(low[k].into()).min(high[k].into())))
        };
        let bounds: Vec<f64> =
            self.runs.iter().map(|run| if run[0][0].is_nan() { f64::INFINITY } else { to_run(run) }).collect();
        let likeliest = (0..bounds.len()).min_by(|&a, &b| bounds[a].total_cmp(&bounds[b]));
        let mut best: Option<(f64, usize)> = None;
        for run in likeliest.into_iter().chain(0..bounds.len()) {
            for at in (run * RUN..self.len().min((run + 1) * RUN))
                .take(if best.is_none_or(|best| bounds[run] <= best.0) { RUN } else { 0 })
            {
                let distance = length(minus(point, self.vectors[at].map(f64::from)));
                if distance > beyond && best.is_none_or(|best| (distance, at) < best) {
                    best = Some((distance, at));
                }
            }
        }
        best
    }

    /// The step from a cell to its neighbours along one dimension, averaged over those that have a position.
    fn step(&self, index: &[u64], dim: usize) -> Vector {
        let at = |offset: i64| {
            let mut index = Dims::from_slice(index);
            index[dim] = index[dim].checked_add_signed(offset).filter(|&moved| moved < self.shape[dim])?;
            let (lat, lon) = self.position(&index);
            Some((vector(lat, lon), offset)).filter(|found| !found.0[0].is_nan())
        };
        match at(1).or(at(0)).zip(at(-1).or(at(0))) {
            Some(((high, a), (low, b))) if a != b => minus(high, low).map(|part| part / (a - b) as f64),
            _ => [0.0; 3],
        }
    }

    pub fn nearest(&self, lat: f64, lon: f64) -> Option<Dims> {
        let (distance, at) = self.closest(vector(lat, lon), -1.0)?;
        let (index, extent) = (grid::unravel(at as u64, &self.shape), self.extent?);
        let reach = if self.shape.iter().filter(|&&len| len > 1).count() > 1 {
            // Half the cell's longer diagonal, and a little for its curvature.
            let (down, across) = (self.step(&index, index.len() - 2), self.step(&index, index.len() - 1));
            0.55 * length(minus(down, across)).max(length(minus(down, across.map(|part| -part))))
        } else if extent.holds_lat(lat) && extent.holds_lon(lon) && distance < 4.0 * extent.spacing(self.len()) {
            f64::INFINITY
        } else {
            self.closest(self.vectors[at].map(f64::from), 1e-6)
                .map_or(LONE_REACH, |other| other.0.min(extent.spacing(self.len()).max(LONE_REACH)))
        };
        (distance <= reach + 1e-6).then_some(index)
    }

    /// A cell's area relative to the others. Stations and unstructured cells count alike.
    pub fn area(&self, index: &[u64]) -> f64 {
        if index.len() != 2 {
            return 1.0;
        }
        let (a, b) = (self.step(index, 0), self.step(index, 1));
        length(std::array::from_fn(|k| a[(k + 1) % 3] * b[(k + 2) % 3] - a[(k + 2) % 3] * b[(k + 1) % 3]))
    }

    /// The smallest box of indices around the cells in `bbox`.
    pub fn hull(&self, bbox: &Bbox) -> Option<Region> {
        let inside = (0..self.len()).filter(|&at| bbox.holds_lat(self.lats[at]) && bbox.holds_lon(self.lons[at]));
        let cells = inside.map(|at| Region::cell(&grid::unravel(at as u64, &self.shape)));
        cells.reduce(|hull, cell| {
            hull.ranges().zip(cell.ranges()).map(|(a, b)| a.start.min(b.start)..a.end.max(b.end)).collect()
        })
    }
}
