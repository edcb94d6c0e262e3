//! The management API: everything that the CLI and the console do, described at `/v1/openapi.json`.

mod agents;
mod alerts;
mod apply;
mod audit_log;
mod console;
mod editing;
mod erase;
mod error;
mod events;
mod failure;
mod guard;
mod health;
mod history;
mod iceberg;
mod ledger;
mod metrics;
mod openapi;
mod overview;
mod preview;
mod problems;
mod quarantine;
mod reading;
mod report;
mod results;
mod review;
mod revisions;
mod rules;
mod sign_in;
mod sinks;
mod sources;
mod streams;
mod templates;
mod tokens;
mod traffic;

use std::sync::Arc;

use axum::extract::{DefaultBodyLimit, FromRequestParts, Path, State};
use axum::http::request::Parts;
use axum::http::{HeaderMap, StatusCode, Uri};
use axum::routing::get;
use axum::{Extension, Json, Router};
use error::{Error, Result};
use lancer_auth::{Access, Caller};
use lancer_buffer::Buffer;
use lancer_collector::Collector;
use lancer_model::access::Scope;
use lancer_model::api::{CallerInfo, ServerInfo, TrafficPoint};
use lancer_model::cluster::{Role, Status};
use lancer_model::influx::BackendStatus;
use lancer_model::{Stream, suggest};
use lancer_query::Engine;
use lancer_tasks::Stop;
pub use review::validate;
use utoipa::OpenApi;
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

const MAX_REQUEST_BYTES: usize = 16 << 20;

/// What the API's handlers work with.
#[derive(Debug, Clone)]
pub struct Api {
    /// The buffer, and through it the catalog.
    pub buffer: Buffer,
    /// For the ledger and dead letters.
    pub collector: Collector,
    /// This node, and through it the others.
    pub node: lancer_cluster::Node,
    /// For queries and tails.
    pub engine: Engine,
    /// For the paths of rules, and the health of the InfluxDB servers.
    pub influx: Option<lancer_quality::Influx>,
    /// For testing receivers.
    pub notifier: lancer_alerts::Notifier,
    /// Whether a recording for an unknown stream creates it.
    pub creates_streams: bool,
    /// Who may do what.
    pub access: Access,
    /// For `/metrics`.
    pub gateway: Arc<lancer_gateway::Stats>,
    /// The LogStream address that clients are told.
    pub logstream: Option<String>,
    /// For the demo: makes up a stream's chart point for a time before the stream was created.
    pub made_up_history: Option<fn(&Stream, i64) -> Option<TrafficPoint>>,
    /// Cancelled when the server begins to stop.
    pub stop: Stop,
}

impl Api {
    /// Builds the API's router.
    pub fn router(self) -> Router {
        let (router, mut document) = OpenApiRouter::with_openapi(openapi::Document::openapi())
            .routes(routes!(server))
            .routes(routes!(caller))
            .routes(routes!(sign_in::options))
            .routes(routes!(sign_in::start))
            .routes(routes!(sign_in::finish))
            .routes(routes!(sign_in::sign_out))
            .routes(routes!(audit_log::list))
            .routes(routes!(templates::list))
            .routes(routes!(templates::delete))
            .routes(routes!(status))
            .routes(routes!(overview::overview))
            .routes(routes!(report::report))
            .routes(routes!(traffic::traffic))
            .routes(routes!(traffic::producers))
            .routes(routes!(revisions::list))
            .routes(routes!(revisions::columns))
            .routes(routes!(revisions::suggestion))
            .routes(routes!(rules::list))
            .routes(routes!(history::history))
            .routes(routes!(failure::failure))
            .routes(routes!(preview::preview))
            .routes(routes!(alerts::history))
            .routes(routes!(alerts::all_silences))
            .routes(routes!(apply::apply))
            .routes(routes!(streams::list))
            .routes(routes!(streams::get, streams::delete))
            .routes(routes!(streams::schema))
            .routes(routes!(streams::remove_columns))
            .routes(routes!(streams::format, streams::offer_format))
            .routes(routes!(ledger::flush))
            .routes(routes!(ledger::audit))
            .routes(routes!(ledger::dead_letters))
            .routes(routes!(sinks::replay))
            .routes(routes!(sinks::discard))
            .routes(routes!(quarantine::release))
            .routes(routes!(quarantine::discard))
            .routes(routes!(erase::erase))
            .routes(routes!(sinks::pause))
            .routes(routes!(sinks::resume))
            .routes(routes!(sinks::hour))
            .routes(routes!(events::query))
            .routes(routes!(events::search))
            .routes(routes!(events::tail))
            .routes(routes!(results::list, results::record))
            .routes(routes!(results::daily))
            .routes(routes!(results::memos))
            .routes(routes!(results::backtest))
            .routes(routes!(alerts::list))
            .routes(routes!(alerts::silences, alerts::silence))
            .routes(routes!(alerts::expected))
            .routes(routes!(alerts::receivers))
            .routes(routes!(alerts::receiver, alerts::delete_receiver))
            .routes(routes!(alerts::test_receiver))
            .routes(routes!(tokens::list, tokens::create))
            .routes(routes!(tokens::revoke))
            .routes(routes!(agents::list))
            .routes(routes!(agents::report))
            .routes(routes!(agents::forget))
            .routes(routes!(health::alive))
            .routes(routes!(health::ready))
            .routes(routes!(metrics::metrics))
            .split_for_parts();
        openapi::finish(&mut document);
        let has_pages = self.node.is(Role::Console);
        let unknown = async move |uri: Uri, headers: HeaderMap| {
            let page = console::not_found(&headers).filter(|_| has_pages && !uri.path().starts_with("/v1/"));
            let message = format!("there is no {}; /v1/openapi.json lists the routes", uri.path());
            page.ok_or(Error(StatusCode::NOT_FOUND, message))
        };
        let pages = match self.node.is(Role::Console) {
            true => console::router(),
            false => Router::new().route(
                "/",
                get(async || "Lancer is running. Its pages are on the nodes with the console role.\n"),
            ),
        };
        router
            .route("/v1/openapi.json", get(async move || Json(document)))
            .route_layer(axum::middleware::from_fn_with_state(self.clone(), guard::guard))
            .merge(pages)
            .fallback(unknown)
            .method_not_allowed_fallback(async || {
                Error(
                    StatusCode::METHOD_NOT_ALLOWED,
                    "this route does not take that method; /v1/openapi.json lists the routes".into(),
                )
            })
            .merge(iceberg::router())
            .layer(DefaultBodyLimit::max(MAX_REQUEST_BYTES))
            .layer(axum::middleware::map_response(error::as_failure))
            .with_state(self)
    }

    fn influx_backends(&self) -> Vec<BackendStatus> {
        self.influx.iter().flat_map(lancer_quality::Influx::backends).collect()
    }

    /// Returns a caller's name, or `None` if the server has no tokens.
    fn name_of(&self, caller: &Caller) -> Option<String> {
        self.access.needs_tokens().then(|| caller.grant.name.clone())
    }

    /// The streams that a caller may read.
    fn streams(&self, caller: &Caller) -> Vec<Arc<Stream>> {
        self.buffer
            .catalog()
            .streams()
            .values()
            .filter(|stream| caller.grant.may(Scope::Read, stream.name()))
            .cloned()
            .collect()
    }

    /// Looks up a stream. The caller's access to it must already have been checked.
    fn stream(&self, name: &str, caller: &Caller) -> Result<Arc<Stream>> {
        let streams = self.buffer.catalog().streams();
        let hint = || suggest(name, self.streams(caller).iter().map(|stream| stream.name()));
        streams
            .get(name)
            .cloned()
            .ok_or_else(|| Error(StatusCode::NOT_FOUND, format!("there is no stream `{name}`{}", hint())))
    }
}

/// The stream that a route's path names.
struct Named(Arc<Stream>);

impl FromRequestParts<Api> for Named {
    type Rejection = Error;

    async fn from_request_parts(parts: &mut Parts, api: &Api) -> Result<Self> {
        let Path(name) = Path::<String>::from_request_parts(parts, api).await.map_err(Error::invalid)?;
        let Extension(caller) =
            Extension::from_request_parts(parts, api).await.map_err(Error::unavailable)?;
        api.stream(&name, &caller).map(Self)
    }
}

/// Returns the server's version and its LogStream address.
#[utoipa::path(get, path = "/v1/server", responses((status = OK, body = ServerInfo)))]
async fn server(State(api): State<Api>) -> Json<ServerInfo> {
    Json(ServerInfo { version: env!("CARGO_PKG_VERSION").to_owned(), logstream: api.logstream })
}

/// Returns the name and permissions of this request's token.
#[utoipa::path(get, path = "/v1/caller", responses((status = OK, body = CallerInfo)))]
async fn caller(State(api): State<Api>, Extension(caller): Extension<Caller>) -> Json<CallerInfo> {
    Json(CallerInfo {
        name: api.name_of(&caller),
        is_session: caller.session().is_some(),
        also: caller.grant.also,
        scopes: caller.grant.scopes,
        streams: caller.grant.streams,
    })
}

/// Returns the nodes, and for each stream its placement, lag and degradation.
#[utoipa::path(get, path = "/v1/status", responses((status = OK, body = Status)))]
async fn status(State(api): State<Api>, Extension(caller): Extension<Caller>) -> Result<Json<Status>> {
    let mut status = api.node.status(|stream| caller.grant.may(Scope::Read, stream.name())).await?;
    let (streams, outside) = (api.streams(&caller), overview::Outside::load(&api).await?);
    let failures = std::collections::BTreeSet::from_iter(
        streams.iter().flat_map(|stream| outside.failing_receivers(stream)),
    );
    status.warnings.extend(failures.into_iter().map(|(_, failure)| failure));
    let unheard = streams.iter().filter(|stream| outside.has_only_silent_agents(stream));
    status
        .warnings
        .extend(unheard.map(|stream| format!("every agent of stream {} is silent", stream.name())));
    Ok(Json(Status { influx: api.influx_backends(), ..status }))
}
