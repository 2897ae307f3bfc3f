//! Part of a dataset as a NetCDF download.

use std::fs::File;
use std::io::Read;

use axum::body::Body;
use axum::response::Response;
use http::header;

use super::visit::Visit;
use super::{Route, reply};
use crate::error::{Context, Error, Result, listed};
use crate::export::{Selection, subset};
use crate::model::Dataset;
use crate::series::Pick;

const NETCDF: &str = "application/x-netcdf";
const PIECE_BYTES: u64 = 1 << 20;
const PARAMETERS: [(&str, &str); 7] = [
    ("var", "Variables, separated by commas; by default all"),
    ("bbox", "WEST,SOUTH,EAST,NORTH in degrees"),
    ("start", "The first date to include"),
    ("end", "The last date to include"),
    ("months", "Only these months, 1 to 12"),
    ("hours", "Only these hours, 0 to 23"),
    ("isel.DIM", "One index along a dimension; DIM=VALUE picks by its coordinate, as in level=850"),
];

pub(super) fn routes() -> Vec<Route> {
    let route = Route::get("/datasets/{id}/subset", "Some variables, in a box and a period, as NetCDF-4", subset_route);
    vec![route.with_parameters(&PARAMETERS).giving(&[NETCDF])]
}

fn selection(dataset: &Dataset, pairs: &[(String, String)]) -> Result<Selection> {
    let (mut selection, mut seen) = (Selection::default(), Vec::new());
    for (given, value) in pairs {
        let (given, value) = (given.trim(), value.trim());
        let (name, pick) = (given.to_lowercase(), Pick::new(given, value));
        if seen.contains(&name) && ["bbox", "start", "end"].contains(&&*name) {
            return Err(Error::request(format!("{name} is given twice; give it once")));
        }
        match &*name {
            "var" => selection
                .variables
                .extend(value.split(',').map(str::trim).filter(|name| !name.is_empty()).map(Into::into)),
            "bbox" => selection.bbox = Some(value.parse()?),
            _ if selection.filter.set(&name, value)? => {}
            _ if dataset.check_dim_named(&pick.dim).is_ok() => selection.picks.push(pick),
            _ => {
                let known = listed(PARAMETERS.map(|parameter| parameter.0));
                return Err(Error::request(format!("there is no parameter {given:?}; the parameters are {known}")));
            }
        }
        seen.push(name);
    }
    Ok(selection)
}

async fn subset_route(visit: Visit) -> Result<Response> {
    let pairs = visit.query().into_owned().collect();
    download(visit, pairs).await
}

/// The reply to the parameters of `/subset`.
pub(super) async fn download(mut visit: Visit, pairs: Vec<(String, String)>) -> Result<Response> {
    let selection = selection(&visit.served.dataset, &pairs)?;
    if let Some(reply) = visit.not_modified() {
        return Ok(reply);
    }
    visit.remedy = Some("ask for a shorter period or a smaller box, or use `zarrgate export`".into());
    let file = visit.run(move |served, ticket| subset(served, &selection, ticket)).await?;
    let len = file.metadata().context("the subset cannot be read back")?.len();
    let mut response = visit.stream(NETCDF, body_of(file));
    reply::set(&mut response, header::CONTENT_LENGTH, len.to_string());
    // An id holds no quote or backslash.
    reply::set(&mut response, header::CONTENT_DISPOSITION, format!("attachment; filename=\"{}.nc\"", visit.served.id));
    Ok(response)
}

fn body_of(file: File) -> Body {
    Body::from_stream(futures::stream::try_unfold(file, async |file| {
        let next_piece = move || {
            let mut piece = Vec::with_capacity(PIECE_BYTES as usize);
            (&file).take(PIECE_BYTES).read_to_end(&mut piece).map(|len| (len > 0).then_some((piece, file)))
        };
        tokio::task::spawn_blocking(next_piece).await?
    }))
}
