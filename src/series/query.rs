//! What a series request asks for, parsed once.

use super::points;
use super::statistic::Op;
use crate::cf::{Step, TimeFilter};
use crate::error::{Error, Result, listed};
use crate::locate::Area;

pub(crate) const MAX_POINTS: usize = 100_000;
/// A name is repeated in every row.
const MAX_LABEL_BYTES: usize = 1000;

/// Every parameter with a fixed name, and what it does.
pub(crate) const PARAMETERS: [(&str, &str); 18] = [
    ("var", "Variables, separated by commas. Left out, every variable on the grid."),
    ("lat", "Latitude in degrees. Repeat it, or give a list, for many points."),
    ("lon", "Longitude in degrees, in either convention."),
    ("start", "The first date, inclusive."),
    ("end", "The last date, inclusive: 2020 runs through 31 December."),
    ("months", "Only these months, 1 to 12."),
    ("hours", "Only these hours, 0 to 23."),
    ("format", "csv, json, arrow or parquet."),
    ("method", "nearest, or linear on a regular grid."),
    ("bbox", "An area as WEST,SOUTH,EAST,NORTH."),
    ("polygon", "An area as WKT."),
    ("op", "What to make of an area: mean, min, max, sum or count."),
    ("weights", "area, or none for a plain mean."),
    ("resample", "A period such as 1h, 1d, 1mo or 1y."),
    ("resample_op", "What to make of a period: mean, min, max, sum or count."),
    ("latitude", "The same as lat, as longitude is of lon."),
    ("start_date", "The same as start."),
    ("end_date", "The same as end."),
];

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, clap::ValueEnum)]
pub(crate) enum Format {
    #[default]
    Csv,
    Json,
    Arrow,
    Parquet,
}

impl Format {
    pub const ALL: [(Self, &str, &str); 4] = [
        (Self::Csv, "csv", "text/csv; charset=utf-8"),
        (Self::Json, "json", "application/json"),
        (Self::Arrow, "arrow", "application/vnd.apache.arrow.stream"),
        (Self::Parquet, "parquet", "application/vnd.apache.parquet"),
    ];

    pub fn media_type(self) -> &'static str {
        Self::ALL[self as usize].2
    }

    /// The best match for an `Accept` header.
    pub fn accepted(header: &str) -> Option<Self> {
        let offer = |offer: &str| {
            let (media, weight) = offer.split_once(';').unwrap_or((offer, ""));
            let weight = weight.split_once("q=").and_then(|(_, weight)| weight.trim().parse().ok()).unwrap_or(1.0f32);
            let known = Self::ALL.iter().find(|known| media.to_lowercase().contains(known.1))?;
            (weight > 0.0).then_some((known.0, weight))
        };
        header.rsplit(',').filter_map(offer).max_by(|a, b| a.1.total_cmp(&b.1)).map(|best| best.0)
    }
}

#[derive(Debug, Clone, PartialEq)]
pub(crate) struct Point {
    pub label: Option<String>,
    pub lat: f64,
    pub lon: f64,
}

impl Point {
    pub fn new(label: Option<String>, lat: f64, lon: f64) -> Result<Self> {
        if label.as_ref().is_some_and(|label| label.len() > MAX_LABEL_BYTES) {
            return Err(Error::request(format!(
                "a point's name is over the limit of {MAX_LABEL_BYTES} bytes; shorten it"
            )));
        }
        if lat.abs() <= 90.0 && lon.abs() <= 360.0 {
            return Ok(Self { label, lat, lon });
        }
        Err(Error::request(format!(
            "lat={lat}, lon={lon} is outside the globe: latitude runs from -90 to 90, longitude from -180 to 360"
        )))
    }
}

#[derive(Debug, Clone, Default, PartialEq)]
pub(crate) enum Place {
    /// The cell is picked by index or by native coordinates.
    #[default]
    Unstated,
    Points(Vec<Point>),
    Area(Area),
}

/// A position along some other dimension.
#[derive(Debug, Clone)]
pub(crate) struct Pick {
    pub dim: String,
    pub value: String,
    pub by_index: bool,
}

impl Pick {
    /// From the parameter `DIM` or `isel.DIM`.
    pub fn new(name: &str, value: &str) -> Self {
        let indexed = name.split_once('.').filter(|(prefix, _)| prefix.eq_ignore_ascii_case("isel"));
        Self { dim: indexed.map_or(name, |(_, dim)| dim).into(), value: value.into(), by_index: indexed.is_some() }
    }
}

#[derive(Debug, Clone, Default)]
pub(crate) struct Query {
    pub variables: Vec<String>,
    pub place: Place,
    pub filter: TimeFilter,
    pub format: Option<Format>,
    /// Label the points even if there is only one.
    pub(super) listed_points: bool,
    pub(super) picks: Vec<Pick>,
    pub(super) linear: bool,
    pub(super) op: Op,
    pub(super) unweighted: bool,
    pub(super) resample: Option<Step>,
    pub(super) resample_op: Op,
}

/// One of some words, in any letter case.
pub(crate) fn choice<T: Copy>(name: &str, value: &str, options: &[(&str, T)]) -> Result<T> {
    let found = options.iter().find(|option| option.0.eq_ignore_ascii_case(value.trim()));
    found.map(|option| option.1).ok_or_else(|| {
        Error::request(format!(
            "{name} cannot be {value:?}; use one of {}",
            listed(options.iter().map(|option| option.0))
        ))
    })
}

impl Query {
    /// `body` is a list of points or an area, as CSV or GeoJSON.
    pub fn parse(
        pairs: impl IntoIterator<Item = (impl AsRef<str>, impl AsRef<str>)>,
        body: Option<&[u8]>,
    ) -> Result<Self> {
        let (mut query, mut degrees, mut places) = (Self::default(), [Vec::new(), Vec::new()], Vec::new());
        let mut seen: Vec<String> = Vec::new();
        for (given, value) in pairs {
            let (given, value) = (given.as_ref().trim(), value.as_ref().trim());
            let lower = given.to_lowercase();
            let name = [("latitude", "lat"), ("longitude", "lon"), ("start_date", "start"), ("end_date", "end")]
                .iter()
                .find(|alias| alias.0 == lower)
                .map_or(&*lower, |alias| alias.1);
            if seen.iter().any(|earlier| earlier == name) && !["var", "lat", "lon", "months", "hours"].contains(&name) {
                return Err(Error::request(format!("{given:?} is given twice; give it once")));
            }
            seen.extend((!seen.iter().any(|earlier| earlier == name)).then(|| name.to_owned()));
            match name {
                "var" => query
                    .variables
                    .extend(value.split(',').map(str::trim).filter(|name| !name.is_empty()).map(String::from)),
                "lat" | "lon" => {
                    let number = |text: &str| {
                        text.trim()
                            .parse::<f64>()
                            .map_err(|_| Error::request(format!("{name} must be a number of degrees, not {text:?}")))
                    };
                    degrees[usize::from(name == "lon")]
                        .extend(value.split(',').map(number).collect::<Result<Vec<_>>>()?);
                }
                "format" => query.format = Some(choice(name, value, &Format::ALL.map(|known| (known.1, known.0)))?),
                "method" => query.linear = choice(name, value, &[("nearest", false), ("linear", true)])?,
                "weights" => query.unweighted = choice(name, value, &[("area", false), ("none", true)])?,
                "op" => query.op = choice(name, value, &Op::ALL)?,
                "resample_op" => query.resample_op = choice(name, value, &Op::ALL)?,
                "resample" => query.resample = Some(value.parse().map_err(|error: Error| error.during(name))?),
                "bbox" => places.push(Place::Area(Area::Box(value.parse()?))),
                "polygon" if value.starts_with('{') => places.push(points::parse(value.as_bytes())?),
                "polygon" => places.push(Place::Area(Area::from_text(value)?)),
                _ if query.filter.set(name, value)? => {}
                _ if query.picks.len() >= 32 => return Err(Error::request("there are too many parameters")),
                _ => query.picks.push(Pick::new(given, value)),
            }
        }
        let [lats, lons] = degrees;
        if lats.len() != lons.len() || lats.len() > MAX_POINTS {
            return Err(Error::request(format!(
                "give one lon for each lat, up to {MAX_POINTS}; there are {} and {}",
                lons.len(),
                lats.len()
            )));
        }
        if !lats.is_empty() {
            query.listed_points = lats.len() > 1;
            places.push(Place::Points(
                lats.into_iter().zip(lons).map(|(lat, lon)| Point::new(None, lat, lon)).collect::<Result<_>>()?,
            ));
        }
        if let Some(body) = body {
            query.listed_points = true;
            places.push(points::parse(body)?);
        }
        query.place = places.pop().unwrap_or_default();
        let (has, is_area) =
            (|name: &str| seen.iter().any(|given| given == name), matches!(query.place, Place::Area(_)));
        let clashes = [
            (!places.is_empty(), "give only one of lat and lon, bbox, polygon and a posted file"),
            (
                (has("op") || has("weights")) && !is_area,
                "op and weights apply to an area; give a bbox or a polygon, or use resample_op",
            ),
            (
                query.linear && !matches!(query.place, Place::Points(_)),
                "method=linear applies to points; give lat and lon",
            ),
            (
                has("resample_op") && query.resample.is_none(),
                "resample_op needs a period; add resample=1d, for example",
            ),
        ];
        clashes.iter().find(|clash| clash.0).map_or(Ok(query), |clash| Err(Error::request(clash.1)))
    }
}
