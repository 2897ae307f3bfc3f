//! Points and polygons from GeoJSON. Members stay text until they are needed, and are counted before they are parsed,
//! since a parsed document takes many times its size.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde_json::value::RawValue;
use smallvec::SmallVec;

use super::points::{LABELS, too_many};
use super::query::{MAX_POINTS, Place, Point};
use crate::error::{Error, Result};
use crate::locate::Area;

/// Collections may hold collections.
const MAX_DEPTH: usize = 16;

#[derive(Deserialize)]
struct Node<'a> {
    #[serde(rename = "type", default)]
    kind: String,
    #[serde(borrow)]
    coordinates: Option<&'a RawValue>,
    #[serde(borrow, alias = "features")]
    geometries: Option<&'a RawValue>,
    #[serde(borrow)]
    geometry: Option<&'a RawValue>,
    #[serde(borrow)]
    properties: Option<&'a RawValue>,
    #[serde(borrow)]
    id: Option<&'a RawValue>,
}

/// Longitude, latitude, and perhaps a height.
#[derive(Deserialize)]
#[serde(try_from = "SmallVec<[f64; 4]>")]
struct Position([f64; 2]);

impl TryFrom<SmallVec<[f64; 4]>> for Position {
    type Error = &'static str;

    fn try_from(numbers: SmallVec<[f64; 4]>) -> Result<Self, Self::Error> {
        numbers.first_chunk().copied().map(Self).ok_or("a position must be [longitude, latitude]")
    }
}

fn read<'a, T: Deserialize<'a>>(what: &str, text: Option<&'a RawValue>) -> Result<T> {
    let text = text.ok_or_else(|| Error::request(format!("the GeoJSON lacks {what} where it needs some")))?;
    serde_json::from_str(text.get())
        .map_err(|error| Error::request(format!("the GeoJSON has {what} that cannot be used: {error}")))
}

#[derive(Default)]
struct Found {
    points: Vec<Point>,
    polygons: Vec<Vec<Vec<[f64; 2]>>>,
    /// The lists among the coordinates so far: positions, and at most as many again to hold them.
    lists: usize,
}

pub(super) fn parse(text: &str) -> Result<Place> {
    let document = serde_json::from_str(text)
        .map_err(|error| Error::request(format!("the GeoJSON is not valid JSON: {error}")))?;
    let mut found = Found::default();
    found.add(Some(document), None, 0)?;
    match (found.points.len(), found.polygons.len()) {
        (0, 1..) => Area::polygons(found.polygons).map(Place::Area),
        (..=MAX_POINTS, 0) => Ok(Place::Points(found.points)),
        (_, 0) => Err(too_many()),
        _ => Err(Error::request("the GeoJSON mixes points and polygons; send one kind")),
    }
}

impl Found {
    fn add(&mut self, text: Option<&RawValue>, label: Option<&str>, depth: usize) -> Result<()> {
        let node: Node = read("geometry", text)?;
        self.lists += node.coordinates.map_or(0, |lists| lists.get().bytes().filter(|&byte| byte == b'[').count());
        if self.lists > 2 * MAX_POINTS || depth > MAX_DEPTH {
            return Err(Error::request(format!(
                "the GeoJSON is over the limit of {MAX_POINTS} positions or {MAX_DEPTH} levels; simplify it, or send it in parts"
            )));
        }
        let point = |Position([lon, lat])| Point::new(label.map(String::from), lat, lon);
        let polygon = |rings: Vec<Vec<Position>>| {
            rings.into_iter().map(|ring| ring.into_iter().map(|at| at.0).collect()).collect()
        };
        match node.kind.to_lowercase().as_str() {
            "point" => self.points.push(point(read("coordinates", node.coordinates)?)?),
            "multipoint" => {
                let positions: Vec<Position> = read("coordinates", node.coordinates)?;
                self.points.extend(positions.into_iter().map(point).collect::<Result<Vec<_>>>()?);
            }
            "polygon" => self.polygons.push(polygon(read("coordinates", node.coordinates)?)),
            "multipolygon" => {
                self.polygons.extend(read::<Vec<_>>("coordinates", node.coordinates)?.into_iter().map(polygon))
            }
            "featurecollection" | "geometrycollection" => {
                let members: Vec<&RawValue> = read("members", node.geometries)?;
                members.into_iter().try_for_each(|member| self.add(Some(member), label, depth + 1))?;
            }
            "feature" => self.add(node.geometry, node.label().as_deref(), depth + 1)?,
            other => {
                return Err(Error::request(format!(
                    "the GeoJSON type {other:.40?} is not supported; send points or polygons"
                )));
            }
        }
        Ok(())
    }
}

impl Node<'_> {
    fn label(&self) -> Option<String> {
        let properties: BTreeMap<String, Option<&RawValue>> = read("properties", self.properties).unwrap_or_default();
        let property = |name: &&str| *properties.iter().find(|(key, _)| key.eq_ignore_ascii_case(name))?.1;
        let value = LABELS.iter().find_map(property).or(self.id)?;
        Some(read("a name", Some(value)).unwrap_or_else(|_| value.get().into()))
    }
}
