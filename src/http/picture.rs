//! Maps as PNG, and what a client needs to ask for them.

use axum::response::Response;

use super::Route;
use super::reply::{self, JSON};
use super::visit::Visit;
use crate::error::Result;
use crate::picture::{Layer, PARAMETERS, Request};

const PNG: &str = "image/png";

pub(super) fn routes() -> Vec<Route> {
    let about = "A variable's bounds on the map, the dimensions to pick from, and the palettes";
    vec![
        Route::get("/datasets/{id}/map.png", "One time step as a map", picture)
            .with_parameters(&PARAMETERS)
            .giving(&[PNG]),
        Route::get("/datasets/{id}/map.json", about, layer).with_parameters(const { PARAMETERS.split_at(1).0 }),
    ]
}

async fn picture(mut visit: Visit) -> Result<Response> {
    let request = Request::parse(visit.query())?;
    if let Some(reply) = visit.not_modified() {
        return Ok(reply);
    }
    visit.remedy = Some("ask for a smaller bbox, or raise the limit".into());
    let picture = visit
        .run(move |served, ticket| Layer::open(served, request.variable.as_deref())?.draw(&request, ticket))
        .await?;
    let list = |numbers: &[f64]| numbers.iter().map(f64::to_string).collect::<Vec<_>>().join(",");
    let headers = [
        ("zarrgate-bbox", Some(list(&picture.bounds))),
        ("zarrgate-range", picture.range.map(|range| list(&range))),
        ("zarrgate-time", picture.time),
    ];
    let mut response = visit.bytes(PNG, picture.png);
    for (name, value) in headers.into_iter().filter_map(|(name, value)| Some((name, value?))) {
        reply::set(&mut response, name, value);
    }
    Ok(response)
}

async fn layer(mut visit: Visit) -> Result<Response> {
    let name = Request::parse(visit.query())?.variable;
    let description = visit.run(move |served, _| Layer::open(served, name.as_deref())?.describe()).await?;
    Ok(visit.bytes(JSON, format!("{description}\n")))
}
