//! The HTTP interface. Handlers parse, delegate and respond; only this layer knows axum.

mod datasets;
mod edr;
mod gate;
mod listen;
mod metrics;
mod openapi;
mod page;
mod picture;
mod reduce;
mod reply;
mod series;
#[cfg(target_os = "linux")]
mod socket;
mod subset;
mod visit;
mod zarr;

use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use axum::Router;
use axum::handler::Handler;
use axum::routing::MethodRouter;
use http::{HeaderMap, Method, header};
use tokio::runtime::Handle;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

pub(crate) use listen::listen;

use self::metrics::Metrics;
use crate::catalog::Catalog;
use crate::error::{Error, Kind, Result};

/// Who may ask, and for how much.
#[derive(Debug, Clone, Default)]
pub(crate) struct Settings {
    pub max_decode: u64,
    pub max_requests: usize,
    pub follows_appends: bool,
    pub tokens: Vec<String>,
    pub cors_origins: Vec<String>,
    pub public_url: Option<String>,
    /// The host names that requests may carry, beside those of loopback; `None` for any.
    pub hosts: Option<Vec<String>>,
}

pub(crate) struct App {
    pub catalog: Arc<Catalog>,
    pub settings: Settings,
    pub draining: AtomicBool,
    /// One for each request whose work is under way or waiting.
    slots: Arc<Semaphore>,
    /// The threads that spell out and compress long replies.
    writers: Handle,
    metrics: Metrics,
}

impl App {
    pub fn new(catalog: Arc<Catalog>, settings: Settings, writers: Handle) -> Arc<Self> {
        let slots = Arc::new(Semaphore::new(settings.max_requests));
        Arc::new(Self { catalog, settings, draining: AtomicBool::new(false), slots, writers, metrics: Metrics::new() })
    }

    fn take_slot(&self) -> Result<OwnedSemaphorePermit> {
        self.slots
            .clone()
            .try_acquire_owned()
            .map_err(|_| Error::unavailable("the server is overloaded; try again shortly"))
    }

    /// The server's address as this client knows it, without a final slash.
    fn root_url(&self, headers: &HeaderMap) -> String {
        let host = || headers.get(header::HOST)?.to_str().ok()?.parse::<http::uri::Authority>().ok();
        self.settings
            .public_url
            .clone()
            .unwrap_or_else(|| format!("http://{}", host().as_ref().map_or("localhost", |host| host.as_str())))
    }
}

/// A handler with what `/openapi.json` says of it.
struct Route {
    /// In axum's syntax.
    path: &'static str,
    /// Empty for a route that the API description leaves out.
    summary: &'static str,
    methods: Vec<Method>,
    /// Query parameters, each with its description.
    parameters: &'static [(&'static str, &'static str)],
    media_types: Vec<&'static str>,
    /// Served without a token.
    open: bool,
    handler: MethodRouter<Arc<App>>,
}

impl Route {
    /// Answers GET and HEAD with JSON.
    fn get<T: 'static>(path: &'static str, summary: &'static str, handler: impl Handler<T, Arc<App>>) -> Self {
        let (methods, media_types) = (vec![Method::GET], vec![reply::JSON]);
        Self { path, summary, methods, parameters: &[], media_types, open: false, handler: axum::routing::get(handler) }
    }

    fn with_parameters(self, parameters: &'static [(&'static str, &'static str)]) -> Self {
        Self { parameters, ..self }
    }

    fn giving(self, media_types: &[&'static str]) -> Self {
        Self { media_types: media_types.into(), ..self }
    }

    fn open(self) -> Self {
        Self { open: true, ..self }
    }
}

fn routes() -> Vec<Route> {
    let modules = [
        datasets::routes,
        zarr::routes,
        series::routes,
        reduce::routes,
        subset::routes,
        picture::routes,
        edr::routes,
        openapi::routes,
        page::routes,
    ];
    modules.into_iter().flat_map(|routes| routes()).collect()
}

fn router(app: &Arc<App>, routes: Vec<Route>) -> Router {
    let open = routes.iter().filter(|route| route.open).map(|route| route.path).collect();
    let router = routes.into_iter().fold(Router::new(), |router, route| router.route(route.path, route.handler));
    let router = router
        .fallback(async || {
            Error::new(Kind::NotFound, "nothing is served at this path; see /datasets and /openapi.json")
        })
        .method_not_allowed_fallback(async || {
            reply::refusal(http::StatusCode::METHOD_NOT_ALLOWED, "this method is not allowed here; use GET")
        });
    gate::guard(router, app, open).with_state(app.clone())
}
