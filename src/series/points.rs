//! Reads a list of points, or an area, from CSV or GeoJSON as people save them.

use super::geojson;
use super::query::{MAX_POINTS, Place, Point};
use crate::error::{Error, Result};

const MAX_TITLE_ROWS: usize = 50;
const LATITUDES: [&str; 3] = ["lat", "latitude", "y"];
const LONGITUDES: [&str; 5] = ["lon", "longitude", "long", "lng", "x"];
pub(super) const LABELS: [&str; 7] = ["point", "name", "id", "label", "station", "site", "city"];

pub(super) fn parse(body: &[u8]) -> Result<Place> {
    let text = str::from_utf8(body)
        .map_err(|_| Error::request("the points are not UTF-8 text; save the file as CSV UTF-8"))?;
    let text = text.trim_start_matches('\u{feff}');
    match if text.trim_start().starts_with(['{', '[']) { geojson::parse(text) } else { table(text).map(Place::Points) }?
    {
        Place::Points(points) if points.is_empty() => {
            Err(Error::request("the list holds no point; add a row for each"))
        }
        place => Ok(place),
    }
}

pub(super) fn too_many() -> Error {
    Error::request(format!("there are more than the limit of {MAX_POINTS} points; send them in several requests"))
}

/// The column whose heading starts with one of `names`, the earlier name first: `Latitude (°N)` is `latitude`.
fn column(heading: &csv::StringRecord, names: &[&str]) -> Result<Option<usize>> {
    let word = |text: &str| {
        text.to_lowercase()
            .split(|letter: char| !letter.is_alphabetic())
            .find(|word| !word.is_empty())
            .map(String::from)
    };
    for name in names {
        let mut matches = heading.iter().enumerate().filter(|(_, text)| word(text).as_deref() == Some(name));
        match (matches.next(), matches.next()) {
            (Some((_, a)), Some((_, b))) if names != LABELS => {
                return Err(Error::request(format!("both {a:?} and {b:?} could be the {name} column; rename one")));
            }
            (Some((at, _)), _) => return Ok(Some(at)),
            _ => {}
        }
    }
    Ok(None)
}

/// The heading is the first row that names both columns, under whichever separator makes it so.
fn table(text: &str) -> Result<Vec<Point>> {
    for separator in [b',', b';', b'\t', b'|'] {
        let mut builder = csv::ReaderBuilder::new();
        builder.delimiter(separator).has_headers(false).flexible(true).trim(csv::Trim::All);
        let mut rows = builder.from_reader(text.as_bytes()).into_records().map_while(std::result::Result::ok);
        for _ in 0..MAX_TITLE_ROWS {
            let Some(heading) = rows.next() else { break };
            let (Some(lat), Some(lon)) = (column(&heading, &LATITUDES)?, column(&heading, &LONGITUDES)?) else {
                continue;
            };
            let label = column(&heading, &LABELS)?;
            let filled = rows.filter(|row| {
                *row != heading
                    && row.iter().any(|field| !field.is_empty())
                    && !(row[0].starts_with('#') && row.len() < heading.len())
            });
            let points: Vec<Point> = filled
                .take(MAX_POINTS + 1)
                .map(|row| point(&row, heading.len(), [lat, lon], label))
                .collect::<Result<_>>()?;
            return if points.len() > MAX_POINTS { Err(too_many()) } else { Ok(points) };
        }
    }
    Err(Error::request(if text.contains("\"coordinates\"") {
        "this looks like GeoJSON with other text before it; remove all that stands outside its braces"
    } else {
        "the list has no heading with lat and lon columns; add one, such as name,lat,lon"
    }))
}

fn point(row: &csv::StringRecord, width: usize, columns: [usize; 2], label: Option<usize>) -> Result<Point> {
    let line = format!("line {}", row.position().map_or(0, csv::Position::line));
    if row.iter().skip(width).any(|field| !field.is_empty()) {
        return Err(Error::request(format!(
            "{line} has more fields than the heading; put quotes around a value that holds the separator"
        )));
    }
    let number = |column: usize, [positive, negative]: [char; 2]| {
        let field = row.get(column).unwrap_or_default();
        // Degrees never need a thousands separator, so a comma is a decimal one.
        let text = field.to_uppercase().replace(',', ".").replace('−', "-").replace(['°', ' ', '\u{a0}'], "");
        let (sign, digits) = text
            .strip_suffix(negative)
            .filter(|rest| !rest.starts_with('-'))
            .map_or((1.0, text.trim_end_matches(positive)), |rest| (-1.0, rest));
        digits
            .parse()
            .map(|degrees: f64| sign * degrees)
            .map_err(|_| Error::request(format!("{field:?} is not a number of degrees; write it as in -7.25")))
    };
    let label = label.and_then(|column| row.get(column)).filter(|text| !text.is_empty()).map(String::from);
    number(columns[0], ['N', 'S'])
        .and_then(|lat| Point::new(label, lat, number(columns[1], ['E', 'W'])?))
        .map_err(|error| error.during(line))
}
