//! OGC API EDR, under each dataset as xpublish-edr has it, and under `/edr` as the standard does.

use std::sync::Arc;

use axum::extract::State;
use axum::response::Response;
use http::HeaderMap;

use super::reply::{self, document};
use super::visit::Visit;
use super::{App, Route};
use crate::edr::{self, Format, Kind, Request};
use crate::error::{Context, Result};

const QUERIES: [(Kind, &str, [&str; 2]); 3] = [
    (
        Kind::Position,
        "EDR: the series at one or more points",
        ["/datasets/{id}/edr/position", "/edr/collections/{id}/position"],
    ),
    (Kind::Area, "EDR: every cell in a polygon", ["/datasets/{id}/edr/area", "/edr/collections/{id}/area"]),
    (Kind::Cube, "EDR: every cell in a box", ["/datasets/{id}/edr/cube", "/edr/collections/{id}/cube"]),
];

pub(super) fn routes() -> Vec<Route> {
    let landing = async |State(app): State<Arc<App>>, headers: HeaderMap| {
        document(&headers, &edr::landing(&app.root_url(&headers)))
    };
    let mut routes = vec![
        Route::get("/edr", "EDR: the landing page, for OGC clients", landing),
        Route::get("/edr/", "", landing),
        Route::get("/edr/conformance", "EDR: the conformance classes", async |headers: HeaderMap| {
            document(&headers, &edr::conformance())
        }),
        Route::get("/edr/collections", "EDR: the datasets", collections),
        Route::get("/edr/collections/{id}", "EDR: one dataset", collection),
        Route::get("/datasets/{id}/edr", "EDR: one dataset", collection),
        Route::get("/datasets/{id}/edr/", "", collection),
    ];
    for (kind, summary, paths) in QUERIES {
        let route = |path| Route::get(path, summary, move |visit| query(visit, kind));
        routes.extend(paths.map(|path| route(path).with_parameters(kind.parameters()).giving(&Format::MEDIA_TYPES)));
    }
    routes
}

async fn collections(State(app): State<Arc<App>>, headers: HeaderMap) -> Result<Response> {
    let slot = app.take_slot()?;
    let list = move || {
        let _slot = slot;
        document(&headers, &edr::collections(&app.catalog.ready(), &app.root_url(&headers)))
    };
    tokio::task::spawn_blocking(list).await.context("the datasets cannot be listed")
}

async fn collection(mut visit: Visit) -> Result<Response> {
    let root = visit.root_url();
    visit.run(move |served, _| edr::collection(served, &root)).await.map(|value| document(&visit.headers, &value))
}

async fn query(mut visit: Visit, kind: Kind) -> Result<Response> {
    let request = Request::parse(kind, visit.query())?;
    if let Some(reply) = visit.not_modified() {
        return Ok(reply);
    }
    if request.format == Format::Netcdf {
        let pairs = visit.run(move |served, _| request.subset(served)).await?;
        return super::subset::download(visit, pairs).await;
    }
    visit.remedy = Some(super::series::warm_command(&request.query));
    let media_type = request.format.media_type();
    let pieces = visit.run(move |served, ticket| request.answer(served, ticket)).await?;
    Ok(visit.stream(media_type, reply::streamed(pieces)))
}
