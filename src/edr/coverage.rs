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
use crate::series::{Pieces, Table, csv_field, json_array};
use crate::values::write_float;

const BATCH_ROWS: usize = 8192;
/// A short series makes a tiny piece, and an area has many, so pieces are joined up to this size.
const PIECE_BYTES: usize = 64 << 10;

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

fn joined(mut pieces: impl Iterator<Item = Bytes> + Send + 'static) -> Pieces {
    Box::new(std::iter::from_fn(move || {
        let mut out = Vec::from(pieces.next()?);
        while out.len() < PIECE_BYTES
            && let Some(piece) = pieces.next()
        {
            out.extend_from_slice(&piece);
        }
        Some(Ok(out.into()))
    }))
}

fn lon_lat(table: &Table, spot: usize) -> [f64; 2] {
    table.spots[spot].position.map_or([f64::NAN; 2], |(lat, lon)| [lon, lat])
}

pub(super) fn json(dataset: &Dataset, table: Table, domain: &Domain) -> Result<Pieces> {
    let dated = table.times.instants().filter(|(_, instants)| !instants[table.rows.clone()].contains(&NO_TIME));
    let (calendar, _) = dated.ok_or_else(|| Error::request("CoverageJSON needs a date for every step; use f=csv"))?;
    let (steps, [lon, lat]) = (table.rows.len(), lon_lat(&table, 0));
    let (kind, axes, names, shape) = match domain {
        Domain::Point => {
            ("PointSeries", json!({"x": {"values": [lon]}, "y": {"values": [lat]}}), json!(["t"]), json!([steps]))
        }
        Domain::Points => {
            let positions: Vec<_> = (0..table.spots.len()).map(|spot| lon_lat(&table, spot)).collect();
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
        let values = table.batches(BATCH_ROWS).map(move |(spot, rows)| {
            let batch = table.columns[number].batch(spot, rows.clone());
            let (values, mut out) = (batch.typed(), Vec::new());
            for row in 0..rows.len() {
                values.write(row, b"null", &mut out);
                out.push(b',');
            }
            out.into()
        });
        json_array(opening, values)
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
    joined(once(heading.into()).chain(table.batches(BATCH_ROWS.div_ceil(names.len())).map(move |(spot, rows)| {
        let (mut place, mut out) = (Vec::new(), Vec::new());
        for degrees in lon_lat(&table, spot).into_iter().rev() {
            place.push(b',');
            write_float(degrees, b"", &mut place);
        }
        let batches: Vec<_> = table.columns.iter().map(|column| column.batch(spot, rows.clone())).collect();
        for (row, time) in table.times.texts(&table.steps(&rows)).enumerate() {
            out.extend_from_slice(time);
            out.extend_from_slice(&place);
            for batch in &batches {
                out.push(b',');
                batch.typed().write(row, b"", &mut out);
            }
            out.push(b'\n');
        }
        out.into()
    })))
}
