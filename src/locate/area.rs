//! Boxes and polygons in degrees. Edges are straight in latitude and longitude, as in GeoJSON.

use std::str::FromStr;

use crate::error::{Error, Result};

/// A centre this near an edge is on it, whatever the rounding of the coordinates.
const SLACK: f64 = 1e-6;

/// With west above east it crosses the seam of its longitude convention.
#[derive(Debug, Clone, Copy, PartialEq, serde::Serialize)]
pub(crate) struct Bbox {
    pub west: f64,
    pub south: f64,
    pub east: f64,
    pub north: f64,
}

impl FromStr for Bbox {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let numbers: Option<Vec<f64>> = text
            .split([',', '+'])
            .map(|number| number.trim().parse().ok().filter(|number: &f64| number.abs() <= 720.0))
            .collect();
        match numbers.as_deref() {
            Some(&[west, south, east, north]) if -90.0 <= south && south <= north && north <= 90.0 => {
                Ok(Self { west, south, east, north })
            }
            _ => Err(Error::request(format!(
                "{text:?} is not a bbox; write WEST,SOUTH,EAST,NORTH in degrees, with south below north"
            ))),
        }
    }
}

impl Bbox {
    /// The box around some points, in whichever longitude convention makes it narrower.
    pub fn around(points: impl Iterator<Item = (f64, f64)>) -> Option<Self> {
        let grow = |(low, high): (f64, f64), value: f64| (low.min(value), high.max(value));
        let empty = (f64::INFINITY, f64::NEG_INFINITY);
        let ((south, north), signed, unsigned) =
            points.fold((empty, empty, empty), |(lats, signed, unsigned), (lat, lon)| {
                let turned = |low: f64| lon - 360.0 * ((lon - low) / 360.0).floor();
                (grow(lats, lat), grow(signed, turned(-180.0)), grow(unsigned, turned(0.0)))
            });
        let (west, east) = if signed.1 - signed.0 <= unsigned.1 - unsigned.0 + 1.0 { signed } else { unsigned };
        (south <= north).then_some(Self { west, south, east, north })
    }

    /// This box, grown on its nearer sides until it holds a point.
    pub(super) fn including(self, lat: f64, lon: f64) -> Self {
        let (to_west, to_east) = ((self.west - lon).rem_euclid(360.0), (lon - self.east).rem_euclid(360.0));
        let (west, east) = match self.holds_lon(lon) {
            true => (self.west, self.east),
            false if to_west < to_east => (self.west - to_west, self.east),
            false => (self.west, self.east + to_east),
        };
        Self { west, south: self.south.min(lat), east, north: self.north.max(lat) }
    }

    pub fn width(&self) -> f64 {
        if self.east >= self.west { self.east - self.west } else { (self.east - self.west).rem_euclid(360.0) }
    }

    pub fn east_of_west(&self, lon: f64) -> f64 {
        (lon - self.west + SLACK).rem_euclid(360.0)
    }

    pub fn holds_lon(&self, lon: f64) -> bool {
        self.east_of_west(lon) <= self.width() + 2.0 * SLACK
    }

    pub fn holds_lat(&self, lat: f64) -> bool {
        (self.south - SLACK..=self.north + SLACK).contains(&lat)
    }

    /// In radians, how far apart that many cells are if they fill this box evenly.
    pub fn spacing(&self, cells: usize) -> f64 {
        let sphere = self.width().to_radians() * (self.north.to_radians().sin() - self.south.to_radians().sin());
        let along = self.width().max(self.north - self.south).to_radians();
        (sphere / cells as f64).sqrt().max(along / cells as f64)
    }
}

/// An outer ring and its holes, each as longitude and latitude pairs.
type Polygon = Vec<Vec<[f64; 2]>>;

#[derive(Debug, Clone, PartialEq)]
pub(crate) enum Area {
    Box(Bbox),
    Polygons(Vec<Polygon>),
}

impl Area {
    const MAX_VERTICES: usize = 100_000;

    pub fn polygons(polygons: Vec<Polygon>) -> Result<Self> {
        let vertices = || polygons.iter().flatten().flatten();
        let sound = polygons.iter().all(|rings| !rings.is_empty() && rings.iter().all(|ring| ring.len() >= 3));
        if polygons.is_empty() || !sound || !vertices().all(|[lon, lat]| lon.abs() <= 720.0 && lat.abs() <= 90.0) {
            return Err(Error::request(
                "a polygon needs at least three corners, each as longitude then latitude in degrees",
            ));
        }
        if vertices().count() > Self::MAX_VERTICES {
            return Err(Error::request(format!(
                "the polygon has more than the limit of {} corners; simplify it",
                Self::MAX_VERTICES
            )));
        }
        Ok(Self::Polygons(polygons))
    }

    /// Reads a WKT `POLYGON` or `MULTIPOLYGON`, or a bare list of longitudes and latitudes.
    pub fn from_text(text: &str) -> Result<Self> {
        let invalid = || Error::request("the polygon is not valid; write POLYGON((LON LAT, LON LAT, LON LAT, ...))");
        let ring = |text: &str| {
            let numbers: Vec<f64> = text
                .split([' ', ',', ';', '(', ')'])
                .filter(|word| !word.is_empty())
                .map(|word| word.parse().ok())
                .collect::<Option<_>>()?;
            let (pairs, odd) = numbers.as_chunks::<2>();
            odd.is_empty().then(|| pairs.to_vec())
        };
        let body =
            text.trim().to_uppercase().trim_start_matches("MULTI").trim_start_matches("POLYGON").replace(") ", ")");
        let rings = |polygon: &str| {
            polygon
                .split(')')
                .map(ring)
                .filter(|ring| ring.as_ref().is_none_or(|ring| !ring.is_empty()))
                .collect::<Option<Polygon>>()
        };
        let polygons: Vec<Polygon> = body.split("))").map(rings).collect::<Option<_>>().ok_or_else(invalid)?;
        Self::polygons(polygons.into_iter().filter(|rings| !rings.is_empty()).collect())
    }

    pub fn bounds(&self) -> Bbox {
        match self {
            Self::Box(bbox) => *bbox,
            Self::Polygons(polygons) => {
                let end = |k: usize, pick: fn(f64, f64) -> f64| {
                    polygons.iter().flatten().flatten().map(|vertex| vertex[k]).fold(f64::NAN, pick)
                };
                Bbox {
                    west: end(0, f64::min),
                    south: end(1, f64::min),
                    east: end(0, f64::max),
                    north: end(1, f64::max),
                }
            }
        }
    }
}
