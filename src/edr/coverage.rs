//! A table as CoverageJSON, or as CSV with each row's position. Values keep the table's order: by place, then by time.

use std::iter::once;
use std::sync::Arc;

use bytes::Bytes;
use serde_json::{Map, Value, json};

use super::CRS84;
use super::collection::{parameter, time_system};
use crate::error::{Error, Result};
use crate::locate::{Bbox, Cell, NO_TIME};
use crate::model::Dataset;
use crate::series::{Pieces, Spot, Table, csv_field, csv_rows, joined, json_array, json_values};
use crate::values::Word;

const BATCH_ROWS: usize = 8192;

pub(super) enum Domain {
    Point,
    Points,
    /// Whole rows of a regular grid, in order.
    Grid {
        lats: Vec<f64>,
        lons: Vec<f64>,
    },
}

impl Domain {
    /// Sorts the cells of a regular grid from the south-west, and sees whether they fill a rectangle.
    pub fn arrange(cells: &mut [Cell], bounds: Bbox, regular: bool) -> Self {
        if !regular {
            return Self::Points;
        }
        let eastward = |cell: &Cell| bounds.east_of_west(cell.lon);
        cells.sort_by(|a, b| a.lat.total_cmp(&b.lat).then(eastward(a).total_cmp(&eastward(b))));
        let rows: Vec<&[Cell]> = cells.chunk_by(|a, b| a.lat == b.lat).collect();
        let same_columns = |row: &&[Cell]| row.iter().map(|cell| cell.lon).eq(rows[0].iter().map(|cell| cell.lon));
        if !rows.iter().all(same_columns) {
            return Self::Points;
        }
        // An axis must rise, so its longitudes are turned to run on from the west edge that was asked for.
        let turned = |cell: &Cell| cell.lon + 360.0 * ((bounds.west + eastward(cell) - cell.lon) / 360.0).round();
        Self::Grid { lats: rows.iter().map(|row| row[0].lat).collect(), lons: rows[0].iter().map(turned).collect() }
    }
}

fn lon_lat(spot: &Spot) -> [f64; 2] {
    spot.position.map_or([f64::NAN; 2], |(lat, lon)| [lon, lat])
}

pub(super) fn json(dataset: &Dataset, table: Table, domain: &Domain) -> Result<Pieces> {
    let dated = table.times.instants().filter(|(_, instants)| !instants[table.rows.clone()].contains(&NO_TIME));
    let (calendar, _) = dated.ok_or_else(|| Error::request("CoverageJSON needs a date for every step; use f=csv"))?;
    let (steps, [lon, lat]) = (table.rows.len(), lon_lat(&table.spots[0]));
    let (kind, axes, names, shape) = match domain {
        Domain::Point => {
            ("PointSeries", json!({"x": {"values": [lon]}, "y": {"values": [lat]}}), json!(["t"]), json!([steps]))
        }
        Domain::Points => {
            let positions: Vec<_> = table.spots.iter().map(lon_lat).collect();
            let axes = json!({"composite": {"dataType": "tuple", "coordinates": ["x", "y"], "values": positions}});
            ("MultiPointSeries", axes, json!(["composite", "t"]), json!([table.spots.len(), steps]))
        }
        Domain::Grid { lats, lons } => {
            let axes = json!({"x": {"values": lons}, "y": {"values": lats}});
            ("Grid", axes, json!(["y", "x", "t"]), json!([lats.len(), lons.len(), steps]))
        }
    };
    let referencing = json!([
        {"coordinates": ["x", "y"], "system": {"type": "GeographicCRS", "id": CRS84}},
        {"coordinates": ["t"], "system": {"type": "TemporalRS", "calendar": time_system(calendar)}},
    ]);
    let variables = table.columns.iter().filter_map(|column| dataset.get(&column.name));
    let parameters: Map<_, _> =
        variables.map(|found| (found.path.clone(), parameter(found, |text| json!({"und": text})))).collect();
    let domain = json!({"type": "Domain", "domainType": kind, "referencing": referencing});
    let coverage = json!({"type": "Coverage", "parameters": parameters});
    let opening =
        format!(r#"{},"domain":{},"axes":{},"t":{{"values""#, unclosed(&coverage), unclosed(&domain), unclosed(&axes));

    let table = Arc::new(table);
    let times = table.batches(BATCH_ROWS).take_while(|batch| batch.0 == 0).map({
        let table = table.clone();
        move |(_, rows)| {
            let steps = table.steps(&rows);
            let quoted = table.times.texts(&steps).flat_map(|time| [b"\"", time, b"Z\","]);
            Bytes::from(quoted.collect::<Vec<&[u8]>>().concat())
        }
    });
    let ranges = (0..table.columns.len()).flat_map(move |number| {
        let (table, before) = (table.clone(), if number == 0 { r#"}}},"ranges":{"# } else { "}," });
        let data_type = if table.columns[number].dtype().is_float() { "float" } else { "integer" };
        let range = json!({"type": "NdArray", "dataType": data_type, "axisNames": names, "shape": shape});
        let opening = format!(r#"{before}{}:{},"values""#, json!(table.columns[number].name), unclosed(&range));
        json_array(opening, json_values(table, number))
    });
    Ok(joined(json_array(opening, times).chain(ranges).chain(once(Bytes::from_static(b"}}}\n")))))
}

/// An object without its closing brace, so that members too large for a [`Value`] can follow.
fn unclosed(object: &Value) -> String {
    let mut text = object.to_string();
    text.pop();
    text
}

pub(super) fn csv(table: Table) -> Pieces {
    let names: Vec<String> = table.columns.iter().map(|column| csv_field(&column.name)).collect();
    let heading = format!("time,lat,lon,{}\n", names.join(","));
    let rows = csv_rows(Arc::new(table), |spot| {
        let [lon, lat] = lon_lat(spot).map(|degrees| Word::float(degrees, b""));
        [Vec::new(), [b",", lat.bytes(), b",", lon.bytes()].concat()]
    });
    joined(once(heading.into()).chain(rows))
}
