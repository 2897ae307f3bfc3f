//! The Zarr stores: the default view, rechunked ones, and what any store's keys have in common.

use std::collections::BTreeSet;
use std::fmt::Write;
use std::sync::Arc;

use axum::handler::Handler;
use axum::response::Response;
use http::{Method, Request, StatusCode};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};

use super::reply::{self, BINARY, HTML, JSON};
use super::visit::Visit;
use super::{App, Route};
use crate::error::{Error, Kind, Result};
use crate::grid::Dims;
use crate::model::lineage;
use crate::zarr::{ChunkShape, Hierarchy, Node, Version};

const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'.').remove(b'-').remove(b'_');

/// The routes of a store in both versions. The handler reads the path parameter `key`.
macro_rules! store_routes {
    ($prefix:literal, $what:literal, $handler:path) => {{
        use $crate::zarr::Version::{V2, V3};
        let v3 = [concat!($prefix, "/zarr/{*key}"), concat!($prefix, "/zarr/"), concat!($prefix, "/zarr")];
        let v2 = [concat!($prefix, "/zarr2/{*key}"), concat!($prefix, "/zarr2/"), concat!($prefix, "/zarr2")];
        let v3 = $crate::http::zarr::routes_of_store(v3, concat!($what, ", as Zarr v3"), &|visit| $handler(visit, V3));
        let v2 = $crate::http::zarr::routes_of_store(v2, concat!($what, ", as Zarr v2"), &|visit| $handler(visit, V2));
        v3.into_iter().chain(v2).collect::<Vec<_>>()
    }};
}
pub(super) use store_routes;

/// Every method reaches the handler, because `object_store` lists with PROPFIND.
pub(super) fn routes_of_store<T: 'static>(
    paths: [&'static str; 3],
    summary: &'static str,
    handler: &impl Handler<T, Arc<App>>,
) -> [Route; 3] {
    std::array::from_fn(|at| Route {
        handler: axum::routing::any(handler.clone()),
        ..Route::get(paths[at], if at == 0 { summary } else { "" }, handler.clone()).giving(&[JSON, BINARY, HTML])
    })
}

pub(super) fn routes() -> Vec<Route> {
    let mut routes = store_routes!("/datasets/{id}", "The dataset", store);
    routes.extend(store_routes!("/datasets/{id}/rechunk/{shape}", "The dataset in another chunk shape", store));
    routes
}

/// What is left to do for a key.
pub(super) enum Lookup {
    Answered(Response),
    /// An array's position in the hierarchy, and the index of its chunk.
    Chunk(usize, Dims),
}

/// Answers all that a store's metadata can: documents, listings, absent keys, and clients that are up to date.
pub(super) fn look_up(visit: &Visit, hierarchy: &Hierarchy, version: Version) -> Result<Lookup> {
    let (key, listing) = (visit.param("key"), visit.method.as_str() == "PROPFIND");
    if !listing && visit.method != Method::GET && visit.method != Method::HEAD {
        let mut refusal = reply::refusal(StatusCode::METHOD_NOT_ALLOWED, "the store is read-only; use GET");
        reply::set(&mut refusal, http::header::ALLOW, "GET, HEAD, PROPFIND".into());
        return Ok(Lookup::Answered(refusal));
    }
    let Some(node) = hierarchy.get(version, key) else {
        lineage(key).try_for_each(|path| visit.served.dataset.check_not_omitted(path))?;
        // The client may have its metadata from a replica that is ahead, and would take a 404 for fill values.
        if visit.app.settings.follows_appends && hierarchy.could_grow_to(version, key) {
            return Err(Error::unavailable(format!(
                "the chunk {key:?} lies past the data that this server has so far; try again"
            )));
        }
        return Err(Error::new(Kind::NotFound, format!("the store has no key {key:?}")));
    };
    Ok(Lookup::Answered(match (node, visit.not_modified()) {
        (Node::Folder(names), _) if listing => webdav_listing(visit, &names),
        _ if listing => webdav_listing(visit, &BTreeSet::new()),
        (_, Some(reply)) => reply,
        (Node::Document(bytes), _) => visit.bytes(JSON, bytes),
        (Node::Folder(names), _) => visit.bytes(HTML, html_listing(visit, &names)),
        (Node::Chunk(array, chunk), _) => return Ok(Lookup::Chunk(array, chunk)),
    }))
}

async fn store(mut visit: Visit, version: Version) -> Result<Response> {
    let shape: Option<ChunkShape> =
        Some(visit.param("shape")).filter(|text| !text.is_empty()).map(str::parse).transpose()?;
    let view = visit.served.view(shape.as_ref())?;
    let (array, chunk) = match look_up(&visit, &view.hierarchy, version)? {
        Lookup::Answered(reply) => return Ok(reply),
        Lookup::Chunk(array, chunk) => (array, chunk),
    };
    if let Some((bytes, tier)) = view.chunk_now(&visit.served.reader, &visit.served.dataset, array, &chunk) {
        visit.cost = (Some(tier), 0);
        return Ok(visit.bytes(BINARY, bytes));
    }
    let name = shlex::try_quote(&view.hierarchy.arrays[array].path).unwrap_or_default();
    visit.remedy = Some(format!("use smaller chunks, or run `zarrgate warm SOURCE --var {name}` on the server"));
    let bytes = visit
        .run_chunk(move |served, ticket| view.chunk(&served.reader, &served.dataset, array, &chunk, ticket))
        .await?;
    Ok(visit.bytes(BINARY, bytes))
}

/// The reply to a plain request for a chunk that is at hand, with its route. Routing costs as much as the rest of such a reply.
pub(super) fn shortcut<B>(app: &Arc<App>, request: &mut Request<B>) -> Option<(Response, &'static str)> {
    let (name, rest) =
        request.uri().path().strip_prefix("/datasets/").filter(|_| request.method() == Method::GET)?.split_once('/')?;
    let (version, route, key) = match rest.split_once('/')? {
        ("zarr", key) => (Version::V3, "/datasets/{id}/zarr/{*key}", key),
        ("zarr2", key) => (Version::V2, "/datasets/{id}/zarr2/{*key}", key),
        _ => return None,
    };
    let (served, pinned) = Visit::find(app, name).ok().filter(|_| !key.contains('%'))?;
    let view = served.view(None).ok()?;
    let Node::Chunk(array, chunk) = view.hierarchy.get(version, key)? else { return None };
    let (bytes, tier) = view.chunk_now(&served.reader, &served.dataset, array, &chunk)?;
    let mut visit = Visit::new(
        app,
        (served, pinned),
        Method::GET,
        std::mem::take(request.uri_mut()),
        std::mem::take(request.headers_mut()),
    );
    visit.cost = (Some(tier), 0);
    Some((visit.not_modified().unwrap_or_else(|| visit.bytes(BINARY, bytes)), route))
}

/// Each name's path. They are percent-encoded, so that no name can be markup.
fn links<'a>(visit: &'a Visit, names: &'a BTreeSet<(String, bool)>) -> impl Iterator<Item = (String, String, bool)> {
    let behind_proxy = visit
        .app
        .settings
        .public_url
        .as_deref()
        .and_then(|url| url.splitn(4, '/').nth(3))
        .map(|prefix| format!("/{prefix}"));
    let folder = visit
        .uri
        .path()
        .trim_end_matches('/')
        .replace('&', "%26")
        .replace('"', "%22")
        .replace('<', "%3C")
        .replace('>', "%3E");
    let folder = behind_proxy.unwrap_or_default() + &folder;
    names.iter().map(move |(name, is_folder)| {
        let name = utf8_percent_encode(name, ESCAPED).to_string();
        (format!("{folder}/{name}"), name, *is_folder)
    })
}

fn html_listing(visit: &Visit, names: &BTreeSet<(String, bool)>) -> String {
    links(visit, names).fold("<!doctype html>\n<title>Zarr store</title>\n".into(), |mut page, (path, name, _)| {
        let _ = writeln!(page, "<a href=\"{path}\">{name}</a><br>");
        page
    })
}

fn webdav_listing(visit: &Visit, names: &BTreeSet<(String, bool)>) -> Response {
    let mut body = String::from("<?xml version=\"1.0\"?>\n<multistatus xmlns=\"DAV:\">\n");
    for (path, _, is_folder) in links(visit, names) {
        let kind = if is_folder { "<collection/>" } else { "" };
        let unknown =
            "<getlastmodified>Thu, 01 Jan 1970 00:00:00 GMT</getlastmodified><getcontentlength>0</getcontentlength>";
        let properties =
            format!("<prop><resourcetype>{kind}</resourcetype>{unknown}</prop><status>HTTP/1.1 200 OK</status>");
        let _ = writeln!(body, "<response><href>{path}</href><propstat>{properties}</propstat></response>");
    }
    let mut response = reply::typed("application/xml", body + "</multistatus>\n");
    *response.status_mut() = StatusCode::MULTI_STATUS;
    response
}
