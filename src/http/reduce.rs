//! The Zarr store of a statistic.

use axum::response::Response;

use super::Route;
use super::reply::BINARY;
use super::visit::Visit;
use super::zarr::{Lookup, look_up, store_routes};
use crate::error::Result;
use crate::reduce::{Statistic, StatisticView};
use crate::zarr::Version;

pub(super) fn routes() -> Vec<Route> {
    store_routes!("/datasets/{id}/reduce/{options}", "Every variable reduced over time, for each pixel", store)
}

async fn store(mut visit: Visit, version: Version) -> Result<Response> {
    let statistic: Statistic = visit.param("options").parse()?;
    let view = visit.run(move |served, _| StatisticView::new(served, statistic)).await?;
    let (array, chunk) = match look_up(&visit, &view.hierarchy, version)? {
        Lookup::Answered(reply) => return Ok(reply),
        Lookup::Chunk(array, chunk) => (array, chunk),
    };
    let options = shlex::try_quote(visit.param("options")).unwrap_or_default();
    visit.remedy = Some(format!("ask for a shorter period, or run `zarrgate export SOURCE OUT --reduce {options}`"));
    let bytes = visit.run_chunk(move |served, ticket| view.chunk(served, array, &chunk, ticket)).await?;
    Ok(visit.bytes(BINARY, bytes))
}
