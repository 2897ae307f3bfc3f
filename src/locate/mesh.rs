//! Cells that each have their own position. Distances are chords between unit vectors, so poles and seams are ordinary.

use std::sync::OnceLock;

use super::Bbox;
use super::nearest::Nearest;
use crate::grid::{self, Dims, Region};

/// About a quarter of a degree: how far from a lone station a point may be.
const LONE_REACH: f64 = 0.0044;

pub(super) type Vector = [f64; 3];

pub(super) struct Mesh {
    shape: Dims,
    lats: Vec<f64>,
    lons: Vec<f64>,
    /// Made for the first point; areas and maps do without.
    nearest: OnceLock<Nearest>,
    extent: Option<Bbox>,
}

fn is_position(lat: f64, lon: f64) -> bool {
    lat.abs() <= 90.001 && lon.abs() <= 1000.0
}

pub(crate) fn vector(lat: f64, lon: f64) -> Vector {
    let ((z, radius), (y, x)) = (lat.to_radians().sin_cos(), lon.to_radians().sin_cos());
    if is_position(lat, lon) { [radius * x, radius * y, z] } else { [f64::NAN; 3] }
}

pub(crate) fn minus(a: Vector, b: Vector) -> Vector {
    std::array::from_fn(|k| a[k] - b[k])
}

pub(crate) fn length(vector: Vector) -> f64 {
    vector.iter().map(|part| part * part).sum::<f64>().sqrt()
}

impl Mesh {
    pub fn new(lats: Vec<f64>, lons: Vec<f64>, shape: &[u64]) -> Self {
        let positions = lats.iter().copied().zip(lons.iter().copied());
        let extent = Bbox::around(positions.filter(|&(lat, lon)| is_position(lat, lon)));
        Self { shape: shape.into(), lats, lons, nearest: OnceLock::new(), extent }
    }

    pub fn len(&self) -> usize {
        self.lats.len()
    }

    pub fn extent(&self) -> Option<Bbox> {
        self.extent
    }

    pub fn position(&self, index: &[u64]) -> (f64, f64) {
        let at = index.iter().zip(&self.shape).fold(0, |at, (index, len)| at * len + index) as usize;
        (self.lats[at], self.lons[at])
    }

    /// The distance to the closest cell that is further than `beyond`, and its position.
    fn closest(&self, point: Vector, beyond: f64) -> Option<(f64, usize)> {
        let vectors = self.lats.iter().zip(&self.lons).map(|(&lat, &lon)| vector(lat, lon));
        self.nearest.get_or_init(|| Nearest::among(vectors)).closest(point, beyond)
    }

    /// The step from a cell to its neighbours along one dimension, averaged over those that have a position.
    fn step(&self, index: &[u64], dim: usize) -> Vector {
        let at = |offset: i64| {
            let mut index = Dims::from_slice(index);
            index[dim] = index[dim].checked_add_signed(offset).filter(|&moved| moved < self.shape[dim])?;
            let (lat, lon) = self.position(&index);
            Some((vector(lat, lon), offset)).filter(|found| !found.0[0].is_nan())
        };
        match at(1).or_else(|| at(0)).zip(at(-1).or_else(|| at(0))) {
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
            self.closest(vector(self.lats[at], self.lons[at]), 1e-6)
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
