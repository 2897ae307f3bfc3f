//! What every request passes through: the Host check, tokens, timing, CORS, compression, and a net for panics.

use std::borrow::Cow;
use std::sync::Arc;
use std::time::Instant;

use axum::Router;
use axum::body::HttpBody;
use axum::extract::{MatchedPath, Request, State};
use axum::middleware::{Next, from_fn_with_state};
use axum::response::Response;
use futures::FutureExt;
use http::header::{self, HeaderName, HeaderValue};
use http::{Extensions, HeaderMap, Method, StatusCode, Uri, Version};
use subtle::ConstantTimeEq;
use tower_http::compression::predicate::SizeAbove;
use tower_http::compression::{CompressionLayer, CompressionLevel, Predicate};
use tower_http::cors::{AllowHeaders, AllowOrigin, CorsLayer, ExposeHeaders};

use super::reply::{self, refusal};
use super::{App, Settings};
use crate::series::Format;

pub(super) const CACHE_HEADER: HeaderName = HeaderName::from_static("zarrgate-cache");
pub(super) const TIMING_HEADER: HeaderName = HeaderName::from_static("server-timing");

struct Gate {
    app: Arc<App>,
    /// The routes that need no token.
    open: Vec<&'static str>,
}

pub(super) fn guard(router: Router<Arc<App>>, app: &Arc<App>, open: Vec<&'static str>) -> Router<Arc<App>> {
    let is_text = |_: StatusCode, _: Version, headers: &HeaderMap, _: &Extensions| {
        let media_type = headers.get(header::CONTENT_TYPE).map_or(&[][..], HeaderValue::as_bytes);
        media_type.starts_with(b"text/") || media_type.ends_with(b"json")
    };
    let compression =
        CompressionLayer::new().quality(CompressionLevel::Fastest).compress_when(is_text.and(SizeAbove::new(1024)));
    let router = router.layer(compression).layer(from_fn_with_state(Arc::new(Gate { app: app.clone(), open }), pass));
    if app.settings.cors_origins.is_empty() {
        return router;
    }
    let origins = &app.settings.cors_origins;
    let allowed = if origins.iter().any(|origin| origin == "*") {
        AllowOrigin::any()
    } else {
        AllowOrigin::list(origins.iter().filter_map(|origin| origin.parse().ok()))
    };
    let cors = CorsLayer::new().allow_origin(allowed).allow_methods([Method::GET, Method::HEAD, Method::POST]);
    let cors = cors.allow_headers(AllowHeaders::mirror_request()).expose_headers(ExposeHeaders::any());
    router.layer(cors)
}

async fn pass(State(gate): State<Arc<Gate>>, request: Request, next: Next) -> Response {
    let (started, route) = (Instant::now(), request.extensions().get::<MatchedPath>().cloned());
    let (route, settings) = (route.as_ref().map_or("other", MatchedPath::as_str), &gate.app.settings);
    let target = logged(&request);
    let mut response = if !host_is_allowed(settings, request.headers()) {
        refusal(
            StatusCode::FORBIDDEN,
            "this server answers only to its own address; name another with --allowed-host or --public-url",
        )
    } else if !settings.tokens.is_empty() && !gate.open.contains(&route) && !has_token(settings, request.headers()) {
        let mut response =
            refusal(StatusCode::UNAUTHORIZED, "a token is needed; send it as `Authorization: Bearer TOKEN`");
        response.headers_mut().insert(header::WWW_AUTHENTICATE, HeaderValue::from_static("Bearer"));
        response
    } else {
        let caught = std::panic::AssertUnwindSafe(next.run(request)).catch_unwind().await;
        caught.unwrap_or_else(|_| {
            refusal(StatusCode::INTERNAL_SERVER_ERROR, "the request failed inside the server; please report this")
        })
    };

    finish(&gate.app, &mut response, route.to_owned().into(), started, target);
    // Arrow's pieces are columns as they lie in memory, so there is nothing to make.
    let is_arrow = response.headers().get(header::CONTENT_TYPE).is_some_and(|kind| kind == Format::Arrow.media_type());
    if response.body().size_hint().exact().is_some() || is_arrow {
        return response;
    }
    response.map(|body| reply::made_aside(body, &gate.app.writers))
}

/// Answers without the router where that is quick and needs nothing of its layers.
pub(super) fn shortcut<B>(app: &Arc<App>, request: &mut Request<B>) -> Option<Response> {
    let (started, settings, headers) = (Instant::now(), &app.settings, request.headers());
    let admitted = host_is_allowed(settings, headers) && (settings.tokens.is_empty() || has_token(settings, headers));
    let target = logged(request);
    let (mut response, route) =
        (admitted && settings.cors_origins.is_empty()).then(|| super::zarr::shortcut(app, request))??;
    finish(app, &mut response, route.into(), started, target);
    Some(response)
}

fn logged<B>(request: &Request<B>) -> Option<(Method, Uri)> {
    tracing::enabled!(target: "zarrgate::access", tracing::Level::DEBUG)
        .then(|| (request.method().clone(), request.uri().clone()))
}

/// Adds the headers that every reply has, and counts it.
fn finish(
    app: &App,
    response: &mut Response,
    route: Cow<'static, str>,
    started: Instant,
    target: Option<(Method, Uri)>,
) {
    let (micros, status) = (started.elapsed().as_micros() as u64, response.status().as_u16());
    let earlier = response
        .headers()
        .get(TIMING_HEADER)
        .and_then(|value| value.to_str().ok())
        .map(|value| format!(", {value}"))
        .unwrap_or_default();
    reply::set(response, TIMING_HEADER, format!("total;dur={}.{:03}{earlier}", micros / 1000, micros % 1000));
    let headers = response.headers_mut();
    headers.insert(header::X_CONTENT_TYPE_OPTIONS, HeaderValue::from_static("nosniff"));
    // Compressed bytes are not the ones that a strong tag promises.
    if let Some(tag) = headers
        .get(header::ETAG)
        .filter(|_| headers.contains_key(header::CONTENT_ENCODING))
        .and_then(|tag| tag.to_str().ok())
    {
        let weak = format!("W/{tag}");
        reply::set(response, header::ETAG, weak);
    }
    app.metrics.count_request(route, status, micros);
    if let Some((method, uri)) = target {
        tracing::debug!(target: "zarrgate::access", %method, path = uri.path(), status, micros, "request");
    }
}

/// A web page can reach a loopback server through a name that it controls, so such a server checks the name.
fn host_is_allowed(settings: &Settings, headers: &HeaderMap) -> bool {
    let (Some(allowed), Some(host)) = (&settings.hosts, headers.get(header::HOST)) else { return true };
    let host = host.to_str().unwrap_or_default();
    let name = host
        .rsplit_once(':')
        .filter(|(_, port)| port.bytes().all(|byte| byte.is_ascii_digit()))
        .map_or(host, |(name, _)| name);
    let loopback = name == "127.0.0.1"
        || name.eq_ignore_ascii_case("localhost")
        || name.trim_matches(['[', ']']).parse().is_ok_and(|address: std::net::IpAddr| address.is_loopback());
    loopback || allowed.iter().any(|allowed| allowed.eq_ignore_ascii_case(name) || allowed.eq_ignore_ascii_case(host))
}

fn has_token(settings: &Settings, headers: &HeaderMap) -> bool {
    let offered = headers.get(header::AUTHORIZATION).and_then(|value| value.to_str().ok()?.split_once(' '));
    let offered = offered.filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer")).map(|(_, token)| token.trim());
    offered.is_some_and(|offered| settings.tokens.iter().any(|token| token.as_bytes().ct_eq(offered.as_bytes()).into()))
}

#[cfg(test)]
mod tests {
    use clap::Parser;
    use hyper::service::Service;

    use super::*;
    use crate::catalog::{Catalog, Engine, EngineOptions};
    use crate::http::{Route, router};

    #[derive(Parser)]
    struct Options {
        #[command(flatten)]
        engine: EngineOptions,
    }

    #[tokio::test]
    async fn a_panic_costs_one_request() {
        async fn fails() -> &'static str {
            panic!("on purpose")
        }
        let cache = tempfile::tempdir().unwrap();
        let engine =
            Engine::new(&Options::parse_from(["test", "--cache-dir", cache.path().to_str().unwrap()]).engine).unwrap();
        let app = App::new(Arc::new(Catalog::new(engine, &[])), Settings::default(), tokio::runtime::Handle::current());
        let routes = vec![Route::get("/fails", "", fails), Route::get("/works", "", async || "yes")];
        let service = hyper_util::service::TowerToHyperService::new(router(&app, routes));
        for (path, status) in [("/fails", 500), ("/works", 200)] {
            let reply = service.call(Request::get(path).body(axum::body::Body::empty()).unwrap()).await.unwrap();
            assert_eq!(reply.status(), status);
        }
    }
}
