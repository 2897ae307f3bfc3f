//! The OpenAPI description, made from the table that also makes the router, so the two cannot drift apart.

use std::sync::Arc;

use axum::extract::State;
use axum::response::Response;
use http::{HeaderMap, Method};
use serde_json::{Map, Value, json};

use super::reply::{JSON, typed};
use super::{App, Route};

const ABOUT: &str = "Serves NetCDF archives as Zarr, series and maps. Series, maps and EDR also take any other \
    dimension as a parameter: by value (level=850) or by index (isel.level=2).";

const PATH_PARAMETERS: [(&str, &str); 4] = [
    ("id", "A dataset from /datasets. ID@VERSION names one state of it."),
    ("shape", "A chunk shape such as time=-1,lat=4,lon=4, or timeseries."),
    ("options", "What to reduce, such as op=p95,months=6+7+8."),
    ("key", "A Zarr key, such as zarr.json or SIS/c/3/1/1."),
];

/// Each status of an error, and whether only a route that names a dataset gives it.
const ERRORS: [(&str, &str, bool); 7] = [
    ("400", "The request must change.", true),
    ("401", "The server needs a token.", false),
    ("403", "The server does not answer to this host name.", false),
    ("404", "Nothing has that name. A failed read is never this.", true),
    ("410", "That version has been replaced.", true),
    ("500", "A source or the server failed.", false),
    ("503", "Loading, broken or overloaded; the same request may work later.", false),
];

pub(super) fn routes() -> Vec<Route> {
    vec![Route::get("/openapi.json", "This description", describe).open()]
}

async fn describe(State(app): State<Arc<App>>, headers: HeaderMap) -> Response {
    let needs_token = !app.settings.tokens.is_empty();
    let path = |route: Route| {
        let method = |method: &Method| (method.as_str().to_lowercase(), operation(&route, method, needs_token));
        (route.path.replace("{*", "{"), route.methods.iter().map(method).collect())
    };
    let error = json!({"type": "object", "required": ["error"], "properties": {"error": {"type": "string"}}});
    let description = json!({
        "openapi": "3.1.0",
        "info": {"title": "zarrgate", "version": env!("CARGO_PKG_VERSION"), "description": ABOUT},
        "servers": [{"url": app.root_url(&headers)}],
        "paths": super::routes().into_iter().filter(|route| !route.summary.is_empty()).map(path).collect::<Map<_, _>>(),
        "components": {"schemas": {"Error": error}, "securitySchemes": {"token": {"type": "http", "scheme": "bearer"}}},
    });
    typed(JSON, description.to_string())
}

fn operation(route: &Route, method: &Method, needs_token: bool) -> Value {
    let parameter = |place: &str, name: &str, about: &str| {
        let required = place == "path" || about.starts_with("Needed.");
        let about = about.trim_start_matches("Needed. ");
        json!({"name": name, "in": place, "required": required, "description": about, "schema": {"type": "string"}})
    };
    let in_path = route.path.split('/').filter_map(|part| part.strip_suffix('}')).map(|part| {
        let name = part.trim_start_matches(['{', '*']);
        parameter("path", name, PATH_PARAMETERS.iter().find(|known| known.0 == name).map_or("", |known| known.1))
    });
    let in_query = route.parameters.iter().map(|(name, about)| parameter("query", name, about));

    let essence = |media_type: &str| media_type.split(';').next().unwrap_or_default().to_owned();
    let content: Map<_, _> = route.media_types.iter().map(|media_type| (essence(media_type), json!({}))).collect();
    let mut responses = json!({"200": {"description": route.summary, "content": content}});
    for (status, about, _) in ERRORS.iter().filter(|error| !error.2 || route.path.contains("{id}")) {
        responses[status] =
            json!({"description": about, "content": {JSON: {"schema": {"$ref": "#/components/schemas/Error"}}}});
    }
    let parameters: Vec<Value> = in_path.chain(in_query).collect();
    let mut operation = json!({"summary": route.summary, "parameters": parameters, "responses": responses});
    if method == Method::POST {
        let bodies =
            json!({"text/csv": {"schema": {"type": "string"}}, "application/geo+json": {"schema": {"type": "object"}}});
        operation["requestBody"] = json!({"content": bodies});
    }
    if needs_token && !route.open {
        operation["security"] = json!([{"token": []}]);
    }
    operation
}
