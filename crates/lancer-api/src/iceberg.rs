//! A read-only Iceberg REST catalog of the tables that Lancer keeps itself. It has the one namespace `lancer`.

use std::sync::Arc;

use axum::extract::{FromRequestParts, Path, State};
use axum::http::StatusCode;
use axum::http::request::Parts;
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use axum::{Json, Router};
use lancer_auth::{Caller, Door};
use lancer_iceberg::Address;
use lancer_model::access::Scope;
use lancer_model::{SinkType, Stream};
use serde_json::{Value, json};

use crate::Api;

const NAMESPACE: &str = "lancer";
/// The endpoints that this catalog advertises to its clients.
const ENDPOINTS: [&str; 6] = [
    "GET /v1/{prefix}/namespaces",
    "GET /v1/{prefix}/namespaces/{namespace}",
    "HEAD /v1/{prefix}/namespaces/{namespace}",
    "GET /v1/{prefix}/namespaces/{namespace}/tables",
    "GET /v1/{prefix}/namespaces/{namespace}/tables/{table}",
    "HEAD /v1/{prefix}/namespaces/{namespace}/tables/{table}",
];

/// An error in the protocol's format, which includes the name of an exception.
struct Failure(StatusCode, &'static str, String);

type Result<T> = std::result::Result<T, Failure>;

impl IntoResponse for Failure {
    fn into_response(self) -> Response {
        (self.0, Json(json!({"error": {"code": self.0.as_u16(), "type": self.1, "message": self.2}})))
            .into_response()
    }
}

/// A caller who may read some stream.
struct Reader(Caller);

impl FromRequestParts<Api> for Reader {
    type Rejection = Failure;

    async fn from_request_parts(parts: &mut Parts, api: &Api) -> Result<Self> {
        crate::guard::catch_up(api).await;
        let caller = api
            .access
            .admit(parts, Door::Management)
            .and_then(|caller| caller.require_any(Scope::Read).map(|()| caller));
        caller.map(Self).map_err(|denial| {
            let name = if denial.status() == StatusCode::UNAUTHORIZED {
                "NotAuthorizedException"
            } else {
                "ForbiddenException"
            };
            Failure(denial.status(), name, denial.to_string())
        })
    }
}

pub(crate) fn router() -> Router<Api> {
    let read_only =
        async || Failure(StatusCode::FORBIDDEN, "ForbiddenException", "Lancer's catalog is read-only".into());
    let unknown = async |method: axum::http::Method| match method.is_safe() {
        true => Failure(
            StatusCode::NOT_FOUND,
            "NotFoundException",
            "Lancer's catalog has only namespaces and tables".into(),
        ),
        false => Failure(StatusCode::FORBIDDEN, "ForbiddenException", "Lancer's catalog is read-only".into()),
    };
    let routes = Router::new()
        .route(
            "/config",
            get(async |_: Reader| Json(json!({"defaults": {}, "overrides": {}, "endpoints": ENDPOINTS}))),
        )
        .route("/namespaces", get(namespaces))
        .route(
            "/namespaces/{namespace}",
            get(namespace)
                .head(async |reader, path| namespace(reader, path).await.map(|_| StatusCode::NO_CONTENT)),
        )
        .route("/namespaces/{namespace}/tables", get(list))
        .route(
            "/namespaces/{namespace}/tables/{table}",
            get(load).head(async |api, reader, path| {
                load(api, reader, path).await.map(|_| StatusCode::NO_CONTENT)
            }),
        )
        .route(
            "/namespaces/{namespace}/tables/{table}/metrics",
            post(async |_: Reader| StatusCode::NO_CONTENT),
        )
        .method_not_allowed_fallback(read_only)
        .fallback(unknown);
    Router::new().nest("/iceberg/v1", routes)
}

/// Returns the name, stream and sink of each table that a caller may read. The table of a stream's oldest such sink has the
/// stream's name, and any other is called `STREAM__SINK`.
fn tables(api: &Api, caller: &Caller) -> Vec<(String, Arc<Stream>, String)> {
    let mut all = Vec::new();
    for stream in api.streams(caller) {
        let own = stream
            .spec
            .sinks
            .iter()
            .filter(|(_, spec)| spec.kind == SinkType::Iceberg && spec.has_directory());
        let mut own = Vec::from_iter(own);
        own.sort_by_key(|(sink, spec)| (stream.sink_added_at(sink), spec.filter.is_some()));
        let name =
            |at, sink| if at == 0 { stream.name().to_owned() } else { format!("{}__{sink}", stream.name()) };
        all.extend(
            own.into_iter().enumerate().map(|(at, (sink, _))| (name(at, sink), stream.clone(), sink.clone())),
        );
    }
    all.sort_by_key(|(name, stream, _)| name != stream.name());
    all
}

fn require_namespace(name: &str) -> Result<()> {
    let unknown = || {
        Failure(
            StatusCode::NOT_FOUND,
            "NoSuchNamespaceException",
            format!("the only namespace is {NAMESPACE}"),
        )
    };
    (name == NAMESPACE).then_some(()).ok_or_else(unknown)
}

#[derive(serde::Deserialize)]
struct Below {
    parent: Option<String>,
}

async fn namespaces(
    _: Reader,
    axum::extract::Query(Below { parent }): axum::extract::Query<Below>,
) -> Result<Json<Value>> {
    let parent =
        parent.filter(|parent| !parent.is_empty()).map(|parent| require_namespace(&parent)).transpose()?;
    Ok(Json(json!({"namespaces": Vec::from_iter(parent.is_none().then_some([NAMESPACE]))})))
}

async fn namespace(_: Reader, Path(name): Path<String>) -> Result<Json<Value>> {
    require_namespace(&name).map(|()| Json(json!({"namespace": [NAMESPACE], "properties": {}})))
}

async fn list(
    State(api): State<Api>,
    Reader(caller): Reader,
    Path(namespace): Path<String>,
) -> Result<Json<Value>> {
    let names =
        tables(&api, &caller).into_iter().map(|(name, ..)| json!({"namespace": [NAMESPACE], "name": name}));
    require_namespace(&namespace).map(|()| Json(json!({"identifiers": Vec::from_iter(names)})))
}

async fn load(
    State(api): State<Api>,
    Reader(caller): Reader,
    Path((namespace, name)): Path<(String, String)>,
) -> Result<Json<Value>> {
    let unknown = || {
        Failure(
            StatusCode::NOT_FOUND,
            "NoSuchTableException",
            format!("there is no table {namespace}.{name} that this token may read"),
        )
    };
    let (_, stream, sink) = tables(&api, &caller)
        .into_iter()
        .find(|(own, ..)| *own == name && namespace == NAMESPACE)
        .ok_or_else(unknown)?;
    let locations = api.collector.locations();
    let open = async {
        Address::of_sink(locations, &stream, &sink, &stream.spec.sinks[&sink])?
            .open(&locations.scratch())
            .await
    };
    let unavailable = |error: lancer_iceberg::Error| {
        Failure(StatusCode::SERVICE_UNAVAILABLE, "ServiceUnavailableException", error.to_string())
    };
    let table = open.await.map_err(unavailable)?.ok_or_else(unknown)?;
    Ok(Json(json!({"metadata-location": table.metadata_url(), "metadata": table.metadata(), "config": {}})))
}
