//! Bodies, ranges, and the one place that turns errors into HTTP.

use std::ops::Range;

use axum::body::Body;
use axum::response::{IntoResponse, Response};
use bytes::Bytes;
use futures::StreamExt;
use http::{HeaderMap, HeaderValue, StatusCode, header};
use serde_json::json;

use crate::digest::{self, Digest};
use crate::error::{Error, Kind, unpanicked};
use crate::series::Pieces;

pub(super) const JSON: &str = "application/json";
pub(super) const HTML: &str = "text/html; charset=utf-8";
pub(super) const BINARY: &str = "application/octet-stream";

impl IntoResponse for Error {
    fn into_response(self) -> Response {
        // Zarr clients read a 404 as fill values, so a failed read is never one.
        let status = match self.kind() {
            Kind::Request => StatusCode::BAD_REQUEST,
            Kind::NotFound => StatusCode::NOT_FOUND,
            Kind::Gone => StatusCode::GONE,
            Kind::Data => StatusCode::INTERNAL_SERVER_ERROR,
            Kind::Unavailable => StatusCode::SERVICE_UNAVAILABLE,
        };
        if self.kind() == Kind::Data {
            tracing::error!("{self}");
        }
        refusal(status, self.message())
    }
}

pub(super) fn refusal(status: StatusCode, message: &str) -> Response {
    let mut response = typed(JSON, json!({"error": message}).to_string() + "\n");
    *response.status_mut() = status;
    response.headers_mut().insert(header::CACHE_CONTROL, HeaderValue::from_static("no-store"));
    if status == StatusCode::SERVICE_UNAVAILABLE {
        response.headers_mut().insert(header::RETRY_AFTER, HeaderValue::from_static("2"));
    }
    response
}

pub(super) fn typed(media_type: &'static str, body: impl Into<Body>) -> Response {
    let mut response = Response::new(body.into());
    response.headers_mut().reserve(10);
    response.headers_mut().insert(header::CONTENT_TYPE, HeaderValue::from_static(media_type));
    response
}

/// Sets a header, unless the text cannot be one.
pub(super) fn set(response: &mut Response, name: impl header::IntoHeaderName, value: String) {
    if let Ok(value) = HeaderValue::try_from(value) {
        response.headers_mut().insert(name, value);
    }
}

pub(super) fn etag(digest: Digest) -> String {
    format!("\"{:016x}\"", digest as u64)
}

/// The empty reply for a client that has the answer with this tag.
pub(super) fn not_modified(request: &HeaderMap, etag: &str) -> Option<Response> {
    let known = request.get(header::IF_NONE_MATCH)?.to_str().ok()?;
    let matches = known.split(',').any(|tag| ["*", etag].contains(&tag.trim().trim_start_matches("W/")));
    matches.then(|| StatusCode::NOT_MODIFIED.into_response())
}

/// JSON that belongs to no one version of a dataset, so it is tagged by its content.
pub(super) fn document(request: &HeaderMap, value: &serde_json::Value) -> Response {
    let text = format!("{value:#}\n");
    let etag = etag(digest::of_bytes(text.as_bytes()));
    let mut response = not_modified(request, &etag).unwrap_or_else(|| typed(JSON, text));
    set(&mut response, header::ETAG, etag);
    response.headers_mut().insert(header::CACHE_CONTROL, HeaderValue::from_static("no-cache"));
    response
}

/// Bytes, or the one range of them that was asked for.
pub(super) fn ranged(media_type: &'static str, bytes: Bytes, request: &HeaderMap, etag: &str) -> Response {
    let current = request.get(header::IF_RANGE).is_none_or(|tag| tag == etag);
    let (len, range) = (
        bytes.len(),
        request.get(header::RANGE).filter(|_| current).and_then(|value| byte_range(value.to_str().ok()?, bytes.len())),
    );
    let mut response = match range {
        None => typed(media_type, bytes),
        Some(range) if range.is_empty() => {
            let mut response = refusal(
                StatusCode::RANGE_NOT_SATISFIABLE,
                &format!("the range starts past the end of these {len} bytes"),
            );
            set(&mut response, header::CONTENT_RANGE, format!("bytes */{len}"));
            response
        }
        Some(range) => {
            let mut response = typed(media_type, bytes.slice(range.clone()));
            *response.status_mut() = StatusCode::PARTIAL_CONTENT;
            set(&mut response, header::CONTENT_RANGE, format!("bytes {}-{}/{len}", range.start, range.end - 1));
            response
        }
    };
    response.headers_mut().insert(header::ACCEPT_RANGES, HeaderValue::from_static("bytes"));
    response
}

/// `None` for a header to ignore, which HTTP allows for malformed and multiple ranges.
fn byte_range(header: &str, len: usize) -> Option<Range<usize>> {
    let (first, last) = header.strip_prefix("bytes=")?.trim().split_once('-')?;
    match (first.parse::<usize>(), last.parse::<usize>()) {
        (Ok(first), Ok(last)) => (first <= last).then(|| first..len.min(last.saturating_add(1))),
        (Ok(first), _) => last.is_empty().then_some(first..len),
        (_, Ok(suffix)) => first.is_empty().then(|| len.saturating_sub(suffix)..len),
        _ => None,
    }
}

/// A body whose pieces are made as the client takes them. A failure aborts it, so that it cannot pass for complete.
pub(super) fn streamed(pieces: Pieces) -> Body {
    /// After this much, other connections on the thread get a turn.
    const TURN_BYTES: usize = 2 << 20;
    let pieces = futures::stream::unfold((pieces, 0), async |(mut pieces, mut sent)| {
        if sent > TURN_BYTES {
            sent = 0;
            tokio::task::yield_now().await;
        }
        let piece = unpanicked(|| pieces.next().transpose()).transpose()?;
        sent += piece.as_ref().map_or(0, |bytes| bytes.len().max(if bytes.is_empty() { TURN_BYTES } else { 0 }));
        Some((piece, (pieces, sent)))
    });
    // The compressor asks again after the end.
    Body::from_stream(pieces.fuse())
}

/// The same body, made on other threads while its last pieces are being sent.
pub(super) fn made_aside(body: Body, threads: &tokio::runtime::Handle) -> Body {
    let (sender, receiver) = futures::channel::mpsc::channel(1);
    // The end is a message of its own, so that a task that dies aborts the body.
    threads.spawn(body.into_data_stream().map(Some).chain(futures::stream::iter([None])).map(Ok).forward(sender));
    let aborted = futures::stream::once(async { Some(Err(axum::Error::new("the reply was cut off"))) });
    Body::from_stream(receiver.chain(aborted).scan((), |(), piece| std::future::ready(piece)))
}
