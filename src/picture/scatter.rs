//! Draws cells that each have their own position. Every cell claims the pixels within its reach, and the nearest claim
//! wins. That costs the cells plus the pixels, where a search for each pixel would cost far more.

use std::ops::Range;

use super::plane::{Frame, Raster};
use crate::grid::{self, Dims, Region};
use crate::locate::{Grid, length, minus, vector};

/// Crowded stations are drawn smaller, until a pixel has no more claims than this on average.
const MAX_CLAIMS: usize = 32;

struct Spot {
    position: usize,
    lat: f64,
    lon: f64,
    /// In radians.
    reach: f64,
}

impl Spot {
    /// The rows, and the columns for each turn of the globe, that may be within reach.
    fn window(&self, frame: &Frame) -> (Range<usize>, [Range<usize>; 3]) {
        let ([west, south, east, north], reach) = (frame.bounds, self.reach.to_degrees());
        let covered = |centre: f64, reach: f64, span: f64, count: usize| {
            let pixel = |at: f64| ((at / span * count as f64 - 0.5).ceil() as usize).min(count);
            pixel(centre - reach)..pixel(centre + reach)
        };
        let rows = covered(north - self.lat, reach, north - south, frame.size[1]);
        if rows.is_empty() {
            return Default::default();
        }
        let across = (reach / (self.lat.abs() + reach).min(90.0).to_radians().cos()).min(180.0);
        let lon = (self.lon - west).rem_euclid(360.0);
        (rows, [lon - 360.0, lon, lon + 360.0].map(|lon| covered(lon, across, east - west, frame.size[0])))
    }

    fn claims(&self, frame: &Frame) -> usize {
        let (rows, columns) = self.window(frame);
        rows.len() * columns.iter().map(Range::len).sum::<usize>()
    }
}

/// A little over half the longer diagonal of a cell in a mesh of rows and columns.
fn half_diagonal(vectors: &[[f64; 3]], at: usize, width: usize) -> f64 {
    let down = if at + width < vectors.len() { at + width } else { at - width };
    let across = if (at + 1).is_multiple_of(width) { at - 1 } else { at + 1 };
    let [down, across] = [down, across].map(|other| minus(vectors[other], vectors[at]));
    0.55 * length(minus(down, across)).max(length(minus(down, across.map(|part| -part))))
}

pub(super) fn scatter(grid: &Grid, shape: &[u64], frame: &Frame) -> Raster {
    let cells = || Region::whole(shape).indices().map(|index| grid.cell(&index));
    let vectors: Vec<[f64; 3]> = cells().map(|cell| vector(cell.lat, cell.lon)).collect();
    let spacing = grid.extent().map_or(0.0, |extent| extent.spacing(vectors.len()));
    let reach = |position: usize| {
        let own = match *shape {
            [height, width] if height > 1 && width > 1 => half_diagonal(&vectors, position, width as usize),
            _ => 0.0,
        };
        [own, spacing].into_iter().find(|&reach| reach > 0.0).unwrap_or(0.25f64.to_radians())
    };
    let placed = cells().enumerate().filter(|(position, _)| !vectors[*position][0].is_nan());
    let spots = placed.map(|(position, cell)| Spot { position, lat: cell.lat, lon: cell.lon, reach: reach(position) });
    let mut spots: Vec<Spot> = spots.filter(|spot| spot.claims(frame) > 0).collect();
    while spots.iter().map(|spot| spot.claims(frame)).sum::<usize>() > MAX_CLAIMS * frame.pixels() + spots.len() {
        for spot in &mut spots {
            spot.reach /= 2.0;
        }
    }

    let lats: Vec<(f64, f64)> = frame.ys().map(|lat| lat.to_radians().sin_cos()).collect();
    let lons: Vec<(f64, f64)> = frame.xs().map(|lon| lon.to_radians().sin_cos()).collect();
    let (mut pixels, mut nearest) = (vec![None; frame.pixels()], vec![f64::INFINITY; frame.pixels()]);
    for (spot, number) in spots.iter().zip(0..) {
        let (rows, columns) = spot.window(frame);
        for row in rows {
            for column in columns.iter().cloned().flatten() {
                let ((z, radius), (y, x), pixel) = (lats[row], lons[column], row * lons.len() + column);
                let distance = length(minus([radius * x, radius * y, z], vectors[spot.position]));
                if distance <= spot.reach && distance < nearest[pixel] {
                    (pixels[pixel], nearest[pixel]) = (Some(number), distance);
                }
            }
        }
    }
    let cells: Vec<Dims> = spots.iter().map(|spot| grid::unravel(spot.position as u64, shape)).collect();
    Raster::Scattered { cells, pixels }
}
