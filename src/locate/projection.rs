//! Positions for grids that give only a CF `grid_mapping` and projected coordinates. Datum shifts are not applied.

use std::fmt::Write;

use proj4rs::Proj;

use super::{MAX_CELLS, Positions, ReadFn, numbers};
use crate::cf::text_attr;
use crate::error::{Error, Result};
use crate::model::{Dataset, Variable};
use crate::values::{Attrs, json_float};

const ROTATED: &str = "rotated_latitude_longitude";
const PROJECTIONS: [(&str, &str); 9] = [
    ("lambert_conformal_conic", "lcc"),
    ("polar_stereographic", "stere"),
    ("stereographic", "stere"),
    ("lambert_azimuthal_equal_area", "laea"),
    ("albers_conical_equal_area", "aea"),
    ("transverse_mercator", "tmerc"),
    ("mercator", "merc"),
    ("geostationary", "geos"),
    ("sinusoidal", "sinu"),
];
const PARAMETERS: [(&str, &str); 7] = [
    ("latitude_of_projection_origin", "lat_0"),
    ("longitude_of_central_meridian", "lon_0"),
    ("longitude_of_projection_origin", "lon_0"),
    ("straight_vertical_longitude_from_pole", "lon_0"),
    ("scale_factor_at_central_meridian", "k"),
    ("scale_factor_at_projection_origin", "k"),
    ("perspective_point_height", "h"),
];

pub(super) fn find<'a>(dataset: &'a Dataset, variable: &Variable) -> Option<Positions<'a>> {
    let mapping = dataset.in_scope(variable, text_attr(&variable.attrs, "grid_mapping")?.split(':').next()?)?;
    let name = text_attr(&mapping.attrs, "grid_mapping_name")?;
    let coordinate = |letter: &str, rotated: &str| {
        let is_it = |found: &&std::sync::Arc<Variable>| {
            let (standard, axis) = (
                text_attr(&found.attrs, "standard_name").unwrap_or(found.name()),
                text_attr(&found.attrs, "axis").unwrap_or(found.name()),
            );
            standard == rotated
                || standard.starts_with(&format!("projection_{letter}"))
                || axis.eq_ignore_ascii_case(letter)
        };
        (0..variable.dims.len()).filter_map(|dim| dataset.coordinate(variable, dim)).find(is_it)
    };
    let known = name == ROTATED || PROJECTIONS.iter().any(|known| known.0 == name);
    known.then_some(Positions::Projected {
        mapping,
        y: coordinate("y", "grid_latitude")?,
        x: coordinate("x", "grid_longitude")?,
    })
}

/// The latitude and the longitude of every cell, row by row; NaN off the globe.
pub(super) fn positions(mapping: &Variable, y: &Variable, x: &Variable, read: ReadFn) -> Result<(Vec<f64>, Vec<f64>)> {
    if y.shape[0].saturating_mul(x.shape[0]) > MAX_CELLS {
        return Err(Error::request(format!(
            "the grid has over {MAX_CELLS} cells; select by {} and {}",
            x.name(),
            y.name()
        )));
    }
    let (attrs, ys, xs) = (&mapping.attrs, numbers(y, &y.whole(), read)?, numbers(x, &x.whole(), read)?);
    let number = |name: &str| attrs.get(name).and_then(json_float);
    let cells = ys.iter().flat_map(|&y| xs.iter().map(move |&x| (y, x)));
    if text_attr(attrs, "grid_mapping_name") == Some(ROTATED) {
        let pole =
            [number("grid_north_pole_latitude").unwrap_or(90.0), number("grid_north_pole_longitude").unwrap_or(180.0)];
        return Ok(cells
            .map(|(y, x)| unrotate(y, x - number("north_pole_grid_longitude").unwrap_or(0.0), pole))
            .unzip());
    }
    let unusable = |why: &dyn std::fmt::Display| {
        Error::request(format!(
            "the projection {} cannot be used ({why}); select by {} and {}",
            mapping.path,
            x.name(),
            y.name()
        ))
    };
    let metres = match text_attr(&x.attrs, "units").unwrap_or("m") {
        "m" | "meter" | "meters" | "metre" | "metres" => 1.0,
        "km" | "kilometer" | "kilometers" | "kilometre" | "kilometres" => 1000.0,
        "rad" | "radian" | "radians" => number("perspective_point_height").unwrap_or(f64::NAN),
        other => return Err(unusable(&format!("its coordinates are in {other:?}"))),
    };
    let figure = figure(attrs);
    let proj = |text: String| Proj::from_proj_string(&text).map_err(|error| unusable(&error));
    let (from, to) = (proj(definition(attrs) + &figure)?, proj(format!("+proj=longlat{figure}"))?);
    // CF gives the false origin in the units of the coordinates.
    let origin = ["false_easting", "false_northing"].map(|name| number(name).unwrap_or(0.0));
    let inverse = |(y, x): (f64, f64)| {
        let mut point = ((x - origin[0]) * metres, (y - origin[1]) * metres, 0.0);
        proj4rs::transform::transform(&from, &to, &mut point)
            .map_or((f64::NAN, f64::NAN), |()| (point.1.to_degrees(), point.0.to_degrees()))
    };
    Ok(cells.map(inverse).unzip())
}

fn definition(attrs: &Attrs) -> String {
    let name = PROJECTIONS
        .iter()
        .find(|known| Some(known.0) == text_attr(attrs, "grid_mapping_name"))
        .map_or("", |known| known.1);
    let parallels: Vec<f64> = match attrs.get("standard_parallel") {
        Some(serde_json::Value::Array(values)) => values.iter().filter_map(json_float).collect(),
        one => one.and_then(json_float).into_iter().collect(),
    };
    let keys: &[&str] = if matches!(name, "lcc" | "aea") { &["lat_1", "lat_2"] } else { &["lat_ts"] };
    let named =
        PARAMETERS.iter().filter_map(|(attribute, key)| Some((key, attrs.get(*attribute).and_then(json_float)?)));
    let mut text = format!("+proj={name}");
    for (key, value) in named.chain(keys.iter().zip(parallels.into_iter().cycle())) {
        let _ = write!(text, " +{key}={value}");
    }
    text + if text_attr(attrs, "sweep_angle_axis") == Some("x") { " +sweep=x" } else { "" }
}

fn figure(attrs: &Attrs) -> String {
    let number = |name: &str| attrs.get(name).and_then(json_float).filter(|value| *value > 0.0);
    match (
        number("semi_major_axis").or(number("earth_radius")),
        number("semi_minor_axis"),
        number("inverse_flattening"),
    ) {
        (Some(a), None, Some(flattening)) => format!(" +a={a} +rf={flattening}"),
        (Some(a), b, _) => format!(" +a={a} +b={}", b.unwrap_or(a)),
        _ => " +ellps=WGS84".into(),
    }
}

fn unrotate(lat: f64, lon: f64, [pole_lat, pole_lon]: [f64; 2]) -> (f64, f64) {
    let [(sin_lat, cos_lat), (sin_lon, cos_lon), (sin_pole, cos_pole)] =
        [lat, lon, pole_lat].map(|degrees| degrees.to_radians().sin_cos());
    let north = (sin_pole * sin_lat + cos_pole * cos_lat * cos_lon).clamp(-1.0, 1.0).asin();
    let east = (cos_lat * sin_lon).atan2(sin_pole * cos_lat * cos_lon - cos_pole * sin_lat).to_degrees() + pole_lon;
    (north.to_degrees(), east.rem_euclid(360.0) - 180.0)
}
