//! The list of datasets, their descriptions, and the server's own state.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use axum::extract::State;
use axum::response::Response;
use http::HeaderMap;
use serde_json::json;

use super::reply::{JSON, document, typed};
use super::visit::Visit;
use super::{App, Route, metrics};
use crate::catalog::Status;
use crate::error::{Error, Result};

const TEXT: &str = "text/plain; charset=utf-8";
const OPEN_METRICS: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

pub(super) fn routes() -> Vec<Route> {
    vec![
        Route::get("/healthz", "Whether the server is alive", async || typed(TEXT, "ok\n")).giving(&[TEXT]).open(),
        Route::get("/readyz", "Whether the datasets are loaded", ready).giving(&[TEXT]).open(),
        Route::get("/metrics", "Prometheus metrics", async |State(app): State<Arc<App>>| {
            typed(OPEN_METRICS, metrics::render(&app))
        })
        .giving(&[OPEN_METRICS]),
        Route::get("/datasets", "The datasets", list),
        Route::get("/datasets/", "", list),
        Route::get("/datasets/{id}", "One dataset's variables, extent, time range and URLs", describe),
        Route::get("/datasets/{id}/", "", describe),
    ]
}

/// A broken dataset does not take the others down, so one that is ready is enough.
async fn ready(State(app): State<Arc<App>>) -> Result<Response> {
    let statuses = app.catalog.statuses();
    let problems = [
        (app.draining.load(Ordering::Relaxed), "the server is shutting down"),
        (!app.catalog.has_started(), "the datasets are still loading"),
        (
            !statuses.iter().any(|(_, status)| matches!(status, Status::Ready(_))),
            "no dataset could be loaded; see /datasets",
        ),
    ];
    problems
        .iter()
        .find(|problem| problem.0)
        .map_or_else(|| Ok(typed(TEXT, "ready\n")), |problem| Err(Error::unavailable(problem.1)))
}

async fn list(State(app): State<Arc<App>>, headers: HeaderMap) -> Response {
    let root = app.root_url(&headers);
    let entry = |(id, status): (String, Status)| {
        let url = format!("{root}/datasets/{id}");
        match status {
            Status::Ready(served) => json!({"id": id, "status": "ready", "version": served.version(), "url": url}),
            Status::Loading => json!({"id": id, "status": "loading", "version": null, "url": url}),
            Status::Broken(why) => {
                json!({"id": id, "status": "broken", "version": null, "url": url, "error": why.message()})
            }
        }
    };
    document(&headers, &json!({"datasets": app.catalog.statuses().into_iter().map(entry).collect::<Vec<_>>()}))
}

async fn describe(mut visit: Visit) -> Result<Response> {
    if let Some(reply) = visit.not_modified() {
        return Ok(reply);
    }
    let root = visit.root_url();
    let description = visit.run(move |served, _| Ok(served.describe(&root))).await?;
    Ok(visit.bytes(JSON, format!("{description:#}\n")))
}
