//! EDR's parameters, which are also xpublish-edr's, turned into those of a series.

use super::{CRS84, Pairs};
use crate::error::{Error, Result};
use crate::series::{Query, choice};

type Parameters = [(&'static str, &'static str); 7];

const fn parameters(place: (&'static str, &'static str)) -> Parameters {
    [
        place,
        ("parameter-name", "Variables, separated by commas. Left out, every variable on the grid."),
        ("datetime", "A date, or START/END with .. for an open end. It is inclusive and never snaps."),
        ("z", "One value of the vertical coordinate."),
        ("f", "cf_covjson (CoverageJSON, the default), csv or nc."),
        ("method", "nearest; or, for a position on a regular grid, linear."),
        ("crs", "CRS84 or EPSG:4326. Either way longitude comes first."),
    ]
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Kind {
    Position,
    Area,
    Cube,
}

impl Kind {
    /// The first says where.
    pub fn parameters(self) -> &'static Parameters {
        match self {
            Self::Position => const { &parameters(("coords", "Needed. POINT(LON LAT) or MULTIPOINT((LON LAT),...).")) },
            Self::Area => const { &parameters(("coords", "Needed. POLYGON((LON LAT,...)) or a MULTIPOLYGON.")) },
            Self::Cube => const { &parameters(("bbox", "Needed. WEST,SOUTH,EAST,NORTH.")) },
        }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Format {
    Coverage,
    Csv,
    Netcdf,
}

impl Format {
    pub const MEDIA_TYPES: [&str; 3] =
        ["application/prs.coverage+json", "text/csv; charset=utf-8", "application/x-netcdf"];

    /// The standard's name for each format comes first.
    pub(super) const NAMES: [(&str, Self); 9] = [
        ("CoverageJSON", Self::Coverage),
        ("csv", Self::Csv),
        ("NetCDF4", Self::Netcdf),
        ("cf_covjson", Self::Coverage),
        ("covjson", Self::Coverage),
        ("json", Self::Coverage),
        ("nc", Self::Netcdf),
        ("nc4", Self::Netcdf),
        ("netcdf", Self::Netcdf),
    ];

    pub fn media_type(self) -> &'static str {
        Self::MEDIA_TYPES[self as usize]
    }
}

pub(crate) struct Request {
    pub format: Format,
    /// The series that `pairs` ask for.
    pub query: Query,
    pub(super) pairs: Pairs,
    pub(super) z: Option<String>,
}

/// The longitudes and the latitudes of a WKT `POINT` or `MULTIPOINT`, each as a list.
fn points(text: &str) -> Option<[String; 2]> {
    let upper = text.to_uppercase();
    let body = upper.trim_start_matches("MULTI").strip_prefix("POINT")?.trim().strip_prefix('(')?.strip_suffix(')')?;
    let pair = |point: &str| {
        let numbers = point.trim().trim_matches(['(', ')']).split_whitespace().map(String::from);
        <[String; 2]>::try_from(numbers.collect::<Vec<_>>()).ok().map(<(String, String)>::from)
    };
    let (lons, lats): (Vec<_>, Vec<_>) = body.split(',').map(pair).collect::<Option<_>>()?;
    Some([lons.join(","), lats.join(",")])
}

impl Request {
    pub fn parse(kind: Kind, given: impl IntoIterator<Item = (impl AsRef<str>, impl AsRef<str>)>) -> Result<Self> {
        let (mut pairs, mut format, mut z) = (Vec::new(), Format::Coverage, None);
        let (place, hint) = kind.parameters()[0];
        let mut placed = false;
        for (name, value) in given {
            let (name, value) = (name.as_ref().trim(), value.as_ref().trim());
            let lower = name.to_lowercase();
            let mut pass = |name: &str, value: &str| pairs.push((name.to_owned(), value.to_owned()));
            placed |= lower == place;
            match (lower.as_str(), kind) {
                ("coords", Kind::Position) => {
                    let example = "put longitude first, as in POINT(7.7 45.1)";
                    let invalid =
                        || Error::request(format!("coords {value:?} is not a POINT or MULTIPOINT; {example}"));
                    let [lons, lats] = points(value).ok_or_else(invalid)?;
                    pass("lon", &lons);
                    pass("lat", &lats);
                }
                ("coords", Kind::Area) => pass("polygon", value),
                ("bbox", Kind::Cube) | ("method", _) => pass(&lower, value),
                ("parameter-name" | "parameter_names", _) => pass("var", value),
                ("datetime", _) if value.matches('/').count() > 1 => {
                    return Err(Error::request(format!("datetime must be a date or START/END, not {value:?}")));
                }
                ("datetime", _) => {
                    let (start, end) = value.split_once('/').unwrap_or((value, value));
                    let closed =
                        [("start", start), ("end", end)].into_iter().filter(|end| !["", ".."].contains(&end.1));
                    closed.for_each(|(name, date)| pass(name, date));
                }
                ("z", _) => z = Some(value.to_owned()),
                ("f", _) => format = choice("f", value, &Format::NAMES)?,
                ("crs", _) => choice("crs", value, &["CRS84", "OGC:CRS84", "EPSG:4326", CRS84].map(|name| (name, ())))?,
                _ if lower == "longitude" || crate::series::PARAMETERS.iter().any(|known| known.0 == lower) => {
                    let valid = crate::error::listed(kind.parameters().iter().map(|known| known.0));
                    return Err(Error::request(format!("{name} is a parameter of series; this query takes {valid}")));
                }
                _ => pass(name, value),
            }
        }
        if !placed {
            return Err(Error::request(format!("{place} is missing; give {}", hint.trim_start_matches("Needed. "))));
        }
        Ok(Self { format, query: Query::parse(pairs.iter().cloned(), None)?, pairs, z })
    }
}

#[cfg(test)]
mod tests {
    use rstest::rstest;

    use super::*;

    #[rstest]
    #[case("POINT(7.7 -45)", Some(["7.7", "-45"]))]
    #[case("multipoint ((1 2), (3 4))", Some(["1,3", "2,4"]))]
    #[case("MULTIPOINT(1 2,3 4)", Some(["1,3", "2,4"]))]
    #[case::empty("POINT()", None)]
    #[case::unclosed("POINT(1 2", None)]
    #[case::three_numbers("POINT(1 2 3)", None)]
    #[case::another_kind("LINESTRING(1 2,3 4)", None)]
    fn points_are_read_or_refused(#[case] text: &str, #[case] want: Option<[&str; 2]>) {
        assert_eq!(points(text), want.map(|lists| lists.map(String::from)));
    }
}
