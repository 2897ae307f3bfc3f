//! The series route.

use std::sync::LazyLock;
use std::time::Duration;

use axum::body::Body;
use axum::response::Response;
use futures::StreamExt;
use http::{HeaderValue, Method, header};

use super::visit::Visit;
use super::{Route, reply};
use crate::catalog::Served;
use crate::error::{Error, Result};
use crate::pool::{Budget, Reservation};
use crate::read::Ticket;
use crate::series::{Format, PARAMETERS, Place, Query, Table};

const MAX_BODY_BYTES: usize = 16 << 20;
/// A series of up to this many values is sent whole, which is quicker than handing on its pieces.
const WHOLE_VALUES: usize = 4096;

pub(super) fn routes() -> Vec<Route> {
    let summary = "Time series at points or over an area. POST takes the points or the area as CSV or GeoJSON";
    let route = Route::get("/datasets/{id}/series", summary, series)
        .with_parameters(&PARAMETERS)
        .giving(&Format::ALL.map(|format| format.2));
    vec![Route { methods: vec![Method::GET, Method::POST], handler: route.handler.clone().post(series), ..route }]
}

/// A posted body, and its share of the memory for uploads. That is taken as it arrives, so a slow client holds little.
async fn posted(visit: &Visit, body: Body) -> Result<(Vec<u8>, Vec<Reservation>)> {
    static UPLOADS: LazyLock<Budget> = LazyLock::new(|| Budget::new(2 * MAX_BODY_BYTES as u64));
    let too_large = || Error::request("the body is over the limit of 16 MiB, or broke off; send fewer points at once");
    let busy = || Error::unavailable("the server is taking too many uploads; try again shortly");
    let stated = visit.headers.get(header::CONTENT_LENGTH).and_then(|value| value.to_str().ok()?.parse::<usize>().ok());
    if stated.is_some_and(|len| len > MAX_BODY_BYTES) {
        return Err(too_large());
    }
    let (mut pieces, mut bytes, mut memory) = (body.into_data_stream(), Vec::new(), Vec::new());
    let receive = async {
        while let Some(piece) = pieces.next().await {
            let piece = piece.ok().filter(|piece| bytes.len() + piece.len() <= MAX_BODY_BYTES).ok_or_else(too_large)?;
            memory.push(Some(UPLOADS.try_reserve(piece.len() as u64).ok_or_else(busy)?));
            bytes.extend_from_slice(&piece);
        }
        Ok((bytes, memory))
    };
    tokio::time::timeout(Duration::from_mins(1), receive).await.map_err(|_| too_large())?
}

async fn series(mut visit: Visit, body: Body) -> Result<Response> {
    let body = if visit.method == Method::POST { Some(posted(&visit, body).await?) } else { None };
    let pairs: Vec<(String, String)> = visit.query().into_owned().collect();
    let query = match body.filter(|body| !body.0.is_empty()) {
        Some((body, _memory)) => visit.run(move |_, _| Query::parse(pairs, Some(&body))).await?,
        None => Query::parse(pairs, None)?,
    };
    let format = query
        .format
        .or_else(|| Format::accepted(visit.headers.get(header::ACCEPT)?.to_str().ok()?))
        .unwrap_or_default();
    visit.variant = format as u64;
    if let Some(reply) = visit.not_modified() {
        return Ok(reply);
    }
    visit.remedy = Some(warm_command(&query));
    let answer = move |served: &Served, ticket: &Ticket| {
        let table = Table::read(served, &query, served.reader.working.bytes(), ticket)?;
        let cell = if let [only] = &table.spots[..] { Some(only.json().to_string()) } else { None };
        let is_short = table.rows.len() * table.spots.len() * table.columns.len() <= WHOLE_VALUES;
        let pieces = table.encode(format)?;
        Ok((cell, if is_short { pieces.collect::<Result<Vec<_>>>()?.concat().into() } else { reply::streamed(pieces) }))
    };
    let (cell, body) = visit.run(answer).await?;
    let mut response = visit.stream(format.media_type(), body);
    cell.into_iter().for_each(|cell| reply::set(&mut response, "zarrgate-cell", cell));
    response.headers_mut().append(header::VARY, HeaderValue::from_static("accept"));
    Ok(response)
}

/// What to tell a client whose request costs too much.
pub(super) fn warm_command(query: &Query) -> String {
    let bounds = match &query.place {
        Place::Points(points) => crate::locate::Bbox::around(points.iter().map(|point| (point.lat, point.lon))),
        Place::Area(area) => Some(area.bounds()),
        Place::Unstated => None,
    };
    let names = query.variables.join(",");
    let variables = shlex::try_quote(&names)
        .ok()
        .filter(|_| !names.is_empty())
        .map(|names| format!(" --var {names}"))
        .unwrap_or_default();
    let bbox = bounds
        .map(|bbox| format!(" --bbox {},{},{},{}", bbox.west, bbox.south, bbox.east, bbox.north))
        .unwrap_or_default();
    format!("ask for a shorter period, or run `zarrgate warm SOURCE{variables}{bbox}` on the server")
}
