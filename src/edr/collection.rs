//! The documents by which an EDR client finds its way: the landing page, conformance, and a collection for each dataset.

use std::sync::Arc;

use serde_json::{Map, Value, json};

use super::{CRS84, Format, vertical};
use crate::catalog::Served;
use crate::cf::{Calendar, text_attr};
use crate::error::{Error, Kind, Result};
use crate::locate::Positions;
use crate::model::{Variable, has_series};
use crate::series::labels;

fn link(href: &str, rel: &str, media_type: &str) -> Value {
    json!({"href": href, "rel": rel, "type": media_type})
}

fn json_link(href: &str, rel: &str) -> Value {
    link(href, rel, "application/json")
}

/// `root` is the server's address as the client knows it.
pub(crate) fn landing(root: &str) -> Value {
    let links = [
        json_link(&format!("{root}/edr"), "self"),
        json_link(&format!("{root}/edr/conformance"), "conformance"),
        json_link(&format!("{root}/edr/collections"), "data"),
        json_link(&format!("{root}/openapi.json"), "service-desc"),
        link(&format!("{root}/docs"), "service-doc", "text/html"),
    ];
    json!({"title": "zarrgate", "description": "Position, area and cube queries on gridded datasets", "links": links})
}

pub(crate) fn conformance() -> Value {
    let classes = [
        "ogcapi-common-1/1.0/conf/core",
        "ogcapi-common-2/1.0/conf/collections",
        "ogcapi-edr-1/1.1/conf/core",
        "ogcapi-edr-1/1.1/conf/collections",
        "ogcapi-edr-1/1.1/conf/json",
        "ogcapi-edr-1/1.1/conf/covjson",
    ];
    json!({"conformsTo": classes.map(|class| format!("http://www.opengis.net/spec/{class}"))})
}

/// Datasets that have no place on the Earth are left out.
pub(crate) fn collections(datasets: &[Arc<Served>], root: &str) -> Value {
    let described = |served: &Arc<Served>| match collection(served, root) {
        Err(error) if error.kind() != Kind::Request => {
            tracing::warn!("{} is left out of the EDR collections: {error}", served.id);
            None
        }
        other => other.ok(),
    };
    let collections: Vec<Value> = datasets.iter().filter_map(described).collect();
    json!({"links": [json_link(&format!("{root}/edr/collections"), "self")], "collections": collections})
}

/// The standards name only the Gregorian calendar, and want a URI for any other.
pub(super) fn time_system(calendar: Calendar) -> String {
    match calendar {
        Calendar::Standard | Calendar::ProlepticGregorian => "Gregorian".into(),
        other => format!("urn:x-cf:calendar:{}", other.name()),
    }
}

/// `words` wraps text for people, which CoverageJSON keys by language and a collection does not.
pub(super) fn parameter(variable: &Variable, words: impl Fn(&str) -> Value) -> Value {
    let attribute = |name| text_attr(&variable.attrs, name).filter(|text| !text.is_empty());
    let label = attribute("long_name").or(attribute("standard_name")).unwrap_or(&variable.path);
    let mut parameter = json!({"type": "Parameter", "observedProperty": {"label": words(label)}});
    if let Some(name) = attribute("standard_name") {
        parameter["observedProperty"]["id"] = name.into();
    }
    if let Some(units) = attribute("units") {
        parameter["unit"] = json!({"symbol": units});
    }
    parameter
}

pub(crate) fn collection(served: &Served, root: &str) -> Result<Value> {
    let dataset = &served.dataset;
    let unfit = || {
        Error::request(format!(
            "EDR needs latitudes, longitudes and times, which {} lacks; use its Zarr or series",
            served.id
        ))
    };
    let fits = |variable: &&Arc<Variable>| has_series(dataset, variable) && Positions::of(dataset, variable).is_some();
    let main = served.main_variable().filter(fits).ok_or_else(unfit)?;
    let bounds = served.grid(main)?.extent().ok_or_else(unfit)?;
    let variables: Vec<_> = dataset.variables.iter().filter(fits).collect();

    let mut extent =
        json!({"spatial": {"bbox": [[bounds.west, bounds.south, bounds.east, bounds.north]], "crs": CRS84}});
    let times = served.times(main)?;
    if let Some((ends, calendar)) = times.ends().zip(times.calendar) {
        let ends = ends.map(|time| time + "Z");
        extent["temporal"] = json!({"interval": [ends], "values": [ends.join("/")], "trs": time_system(calendar)});
    }
    let levels = variables.iter().find_map(|variable| vertical(dataset, variable));
    let height_units = levels.and_then(|levels| text_attr(&levels.attrs, "units"));
    if let Some(values) =
        levels.map(|levels| labels(served, levels, 0)).transpose()?.flatten().filter(|values| !values.is_empty())
    {
        let interval = [[values.first(), values.last()]];
        extent["vertical"] = json!({"interval": interval, "values": values, "vrs": height_units.unwrap_or("unknown")});
    }

    let url = format!("{root}/edr/collections/{}", served.id);
    let formats: Vec<&str> = Format::NAMES[..Format::MEDIA_TYPES.len()].iter().map(|known| known.0).collect();
    let query = |kind: &str| {
        let mut link = link(&format!("{url}/{kind}"), "data", Format::Coverage.media_type());
        link["variables"] = json!({"query_type": kind, "output_formats": formats, "default_output_format": formats[0]});
        if kind == "cube" {
            link["variables"]["height_units"] = json!(height_units.as_slice());
        }
        (kind.to_owned(), json!({"link": link}))
    };
    let title = dataset.groups.get("").and_then(|attrs| text_attr(attrs, "title")).filter(|title| !title.is_empty());
    let parameters = variables.iter().map(|variable| (variable.path.clone(), parameter(variable, |text| text.into())));
    Ok(json!({
        "id": served.id,
        "title": title.unwrap_or(&served.id),
        "links": [json_link(&url, "self")],
        "extent": extent,
        "data_queries": Map::from_iter(["position", "area", "cube"].map(query)),
        "crs": ["CRS84"],
        "output_formats": formats,
        "parameter_names": parameters.collect::<Map<_, _>>(),
    }))
}
