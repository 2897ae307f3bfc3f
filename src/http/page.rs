//! The explorer's files, which are part of the binary. They hold no data, so they need no token.

use axum::extract::{Path, rejection::PathRejection};
use axum::response::Response;
use http::{HeaderValue, header};
use include_dir::{Dir, include_dir};

use super::Route;
use super::reply::{self, HTML};
use crate::error::{Error, Kind, Result};

static FILES: Dir = include_dir!("$CARGO_MANIFEST_DIR/src/http/explorer");

const MEDIA_TYPES: [(&str, &str); 4] = [
    (".html", HTML),
    (".js", "text/javascript; charset=utf-8"),
    (".css", "text/css; charset=utf-8"),
    (".svg", "image/svg+xml"),
];
/// Even if a name from a file became markup, it could run no script and reach no other host.
const POLICY: &str = "default-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'self'";

pub(super) fn routes() -> Vec<Route> {
    let asset = async |name: Result<Path<String>, PathRejection>| file(name.as_ref().map_or("", |name| &name.0));
    let routes = [
        Route::get("/", "The explorer page", async || file("index.html")),
        Route::get("/docs", "This description as a page", async || file("docs.html")),
        Route::get("/explorer/{file}", "", asset),
    ];
    routes.map(|route| route.giving(&[HTML]).open()).into()
}

fn file(name: &str) -> Result<Response> {
    let found = FILES.get_file(name).zip(MEDIA_TYPES.iter().find(|known| name.ends_with(known.0)));
    let (file, (_, media_type)) =
        found.ok_or_else(|| Error::new(Kind::NotFound, "the explorer has no such file; open /"))?;
    let mut response = reply::typed(media_type, file.contents());
    response.headers_mut().insert(header::CONTENT_SECURITY_POLICY, HeaderValue::from_static(POLICY));
    response.headers_mut().insert(header::CACHE_CONTROL, HeaderValue::from_static("no-cache"));
    Ok(response)
}
