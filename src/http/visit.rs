//! One request for one dataset: finding it, doing its work off the async threads, and labelling its reply.

use std::sync::Arc;
use std::time::Duration;

use axum::body::Body;
use axum::extract::{FromRequestParts, RawPathParams};
use axum::response::Response;
use bytes::Bytes;
use http::request::Parts;
use http::{HeaderMap, HeaderValue, Method, Uri, header};

use super::{App, reply};
use crate::cache::Tier;
use crate::catalog::Served;
use crate::digest;
use crate::error::{Error, Kind, Result};
use crate::read::Ticket;

/// Old Zarr clients turn their own timeout into fill values, so we give up first.
pub(super) const CHUNK_TIMEOUT: Duration = Duration::from_mins(2);

pub(super) struct Visit {
    pub app: Arc<App>,
    pub served: Arc<Served>,
    pub method: Method,
    pub uri: Uri,
    pub headers: HeaderMap,
    /// What to suggest to a request that costs too much.
    pub remedy: Option<String>,
    /// Tells apart replies to the same URL, such as formats chosen by `Accept`.
    pub variant: u64,
    /// The slowest place that the answer came from, and the bytes decoded for it.
    pub cost: (Option<Tier>, u64),
    params: Option<RawPathParams>,
    pinned: Option<u64>,
}

impl FromRequestParts<Arc<App>> for Visit {
    type Rejection = Error;

    async fn from_request_parts(parts: &mut Parts, app: &Arc<App>) -> Result<Self> {
        let params = RawPathParams::from_request_parts(parts, app)
            .await
            .map_err(|_| Error::request("the path is not valid UTF-8"))?;
        let name = params.iter().find(|param| param.0 == "id").map_or("", |param| param.1);
        let visit = Self::new(
            app,
            Self::find(app, name)?,
            parts.method.clone(),
            parts.uri.clone(),
            std::mem::take(&mut parts.headers),
        );
        Ok(Self { params: Some(params), ..visit })
    }
}

fn check_pin(served: &Served, pinned: Option<u64>) -> Result<()> {
    if pinned.is_none_or(|pinned| pinned == served.version_number()) {
        return Ok(());
    }
    let (id, now) = (&served.id, served.version());
    Err(Error::new(
        Kind::Gone,
        format!("that version of {id} has been replaced; open {id}@{now}, or {id} for the newest"),
    ))
}

struct CancelOnDrop(Arc<Ticket>);

impl Drop for CancelOnDrop {
    fn drop(&mut self) {
        self.0.cancel();
    }
}

impl Visit {
    /// The dataset that `id` or `id@version` names, and the version if there is one.
    pub fn find(app: &App, name: &str) -> Result<(Arc<Served>, Option<u64>)> {
        let (id, version) = name.split_once('@').map_or((name, None), |(id, version)| (id, Some(version)));
        let (served, pinned) =
            (app.catalog.get(id)?, version.map(|version| u64::from_str_radix(version, 16).unwrap_or(0)));
        check_pin(&served, pinned).map(|()| (served, pinned))
    }

    pub fn new(
        app: &Arc<App>,
        (served, pinned): (Arc<Served>, Option<u64>),
        method: Method,
        uri: Uri,
        headers: HeaderMap,
    ) -> Self {
        Self {
            app: app.clone(),
            served,
            method,
            uri,
            headers,
            remedy: None,
            variant: 0,
            cost: (None, 0),
            params: None,
            pinned,
        }
    }

    /// A parameter of the path; empty if the route has none of that name.
    pub fn param(&self, name: &str) -> &str {
        self.params.iter().flatten().find(|param| param.0 == name).map_or("", |param| param.1)
    }

    pub fn query(&self) -> form_urlencoded::Parse<'_> {
        form_urlencoded::parse(self.uri.query().unwrap_or_default().as_bytes())
    }

    /// The server's address as this client knows it.
    pub fn root_url(&self) -> String {
        self.app.root_url(&self.headers)
    }

    /// Runs blocking work on a thread of its own. It is told to stop when the client leaves.
    pub async fn run<T: Send + 'static>(
        &mut self,
        work: impl FnOnce(&Served, &Ticket) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let slot = self.app.take_slot()?;
        let remedy =
            self.remedy.take().unwrap_or_else(|| "ask for less, or run `zarrgate warm SOURCE` on the server".into());
        let (app, served, ticket) =
            (self.app.clone(), self.served.clone(), Arc::new(Ticket::limited(self.app.settings.max_decode, remedy)));
        let guard = CancelOnDrop(ticket.clone());
        let outcome = tokio::task::spawn_blocking(move || {
            let outcome = ticket.check().and_then(|()| work(&served, &ticket));
            app.metrics.count_work(ticket.tier(), ticket.decoded_bytes());
            drop(slot);
            outcome
        });
        let outcome =
            outcome.await.map_err(|_| Error::data("the request failed inside the server; please report this"))??;
        self.cost = (self.cost.0.max(guard.0.tier()), self.cost.1 + guard.0.decoded_bytes());
        // The work may have found a source changed.
        check_pin(&self.served, self.pinned).map(|()| outcome)
    }

    /// As [`Self::run`], but it gives 503 after [`CHUNK_TIMEOUT`].
    pub async fn run_chunk(
        &mut self,
        work: impl FnOnce(&Served, &Ticket) -> Result<Bytes> + Send + 'static,
    ) -> Result<Bytes> {
        let late = || {
            Error::unavailable(
                "the chunk is not finished after two minutes; ask again, since finished tiles are kept, or ask for less",
            )
        };
        tokio::time::timeout(CHUNK_TIMEOUT, self.run(work)).await.map_err(|_| late())?
    }

    fn etag(&self) -> String {
        let target = digest::of_bytes(self.uri.path_and_query().map_or("", |target| target.as_str()).as_bytes());
        reply::etag(digest::join([self.served.version_number().into(), target, self.variant.into()]))
    }

    /// The reply for a client that already has this answer.
    pub fn not_modified(&self) -> Option<Response> {
        let is_conditional = self.method != Method::POST && self.headers.contains_key(header::IF_NONE_MATCH);
        let etag = is_conditional.then(|| self.etag())?;
        Some(self.label(reply::not_modified(&self.headers, &etag)?, etag))
    }

    /// A whole answer, or the range of it that was asked for.
    pub fn bytes(&self, media_type: &'static str, bytes: impl Into<Bytes>) -> Response {
        let etag = self.etag();
        self.label(reply::ranged(media_type, bytes.into(), &self.headers, &etag), etag)
    }

    pub fn stream(&self, media_type: &'static str, body: Body) -> Response {
        self.label(reply::typed(media_type, body), self.etag())
    }

    fn label(&self, mut response: Response, etag: String) -> Response {
        if self.method != Method::POST && !response.status().is_client_error() {
            reply::set(&mut response, header::ETAG, etag);
            let caching = match (self.pinned, self.app.settings.tokens.is_empty()) {
                (None, _) => "no-cache",
                (Some(_), true) => "public, max-age=31536000, immutable",
                (Some(_), false) => "private, max-age=31536000, immutable",
            };
            response.headers_mut().insert(header::CACHE_CONTROL, HeaderValue::from_static(caching));
        }
        if let (Some(tier), decoded_bytes) = self.cost {
            response.headers_mut().insert(super::gate::CACHE_HEADER, HeaderValue::from_static(tier.name()));
            if decoded_bytes > 0 {
                reply::set(
                    &mut response,
                    super::gate::TIMING_HEADER,
                    format!("decoded;desc=\"{decoded_bytes} bytes\""),
                );
            }
        }
        response
    }
}
