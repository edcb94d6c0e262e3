//! The HTTP listener, and the routes by which events come in.

mod body;
mod bulk;
mod connection;
mod elasticsearch;
mod events;
mod otlp;

use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use axum::extract::{Request, State};
use axum::http::{HeaderMap, HeaderValue, Method, StatusCode, header};
use axum::middleware::{Next, from_fn_with_state};
use axum::response::{IntoResponse, Response};
use axum::routing::{any, post};
use axum::{Json, Router};
pub use elasticsearch::Elasticsearch;
use lancer_model::api::Failure;
use lancer_tasks::Stop;
pub use otlp::otlp_events;

use crate::listener::Connection;
use crate::{Door, Gateway, Listener, Refusal};

/// Longer than the usual load balancer keeps a connection, so that it never reuses a closed one.
const IDLE_TIMEOUT: Duration = Duration::from_secs(120);

impl Gateway {
    /// Serves the ingestion routes and `others` until asked to stop, and then finishes the requests under way.
    pub async fn serve_http(self, listener: Listener, others: Router, stop: Stop) {
        let others = others.layer(from_fn_with_state(self.longest_pause(), body::limit_pauses));
        let (router, stopped, idle) =
            (others.merge(self.router()), stop.clone(), self.0.settings.idle_timeout.unwrap_or(IDLE_TIMEOUT));
        let converse = move |Connection { socket, .. }| {
            connection::converse(socket, router.clone(), idle, stopped.clone())
        };
        self.accept("http", listener, &stop, excuse, converse).await;
    }

    fn router(&self) -> Router {
        Router::new()
            .route("/v1/streams/{stream}/events", post(events::post).fallback(only_post))
            .route("/v1/logs", post(otlp::post).fallback(only_post))
            .route_layer(from_fn_with_state(self.clone(), cors))
            .route("/elasticsearch", any(elasticsearch::answer))
            .route("/elasticsearch/", any(elasticsearch::answer))
            .route("/elasticsearch/{*path}", any(elasticsearch::answer))
            .route_layer(from_fn_with_state(self.clone(), count_refusals))
            .with_state(self.clone())
    }
}

fn excuse(refusal: &Refusal) -> Vec<u8> {
    let body = serde_json::json!(Failure { error: refusal.to_string() }).to_string();
    format!("HTTP/1.1 {}\r\nContent-Type: application/json\r\nContent-Length: {}\r\nConnection: close\r\n\r\n{body}", refusal.status(), body.len()).into()
}

async fn only_post() -> (StatusCode, Json<Failure>) {
    (StatusCode::METHOD_NOT_ALLOWED, Json(Failure { error: "events are sent with POST".into() }))
}

async fn count_refusals(State(gateway): State<Gateway>, request: Request, next: Next) -> Response {
    let response = if gateway.0.settings.takes_events {
        next.run(request).await
    } else {
        Refusal::Unavailable("this node does not have the gateway role; send events to a gateway node".into())
            .into_response()
    };
    gateway.0.stats.refused.fetch_add(
        (!response.status().is_success() && response.status() != StatusCode::TOO_MANY_REQUESTS).into(),
        Relaxed,
    );
    response
}

/// Lets pages of other origins send events and read the answer. Whether they may is decided by their token.
async fn cors(State(gateway): State<Gateway>, request: Request, next: Next) -> Response {
    let Some(origin) = request.headers().get(header::ORIGIN).cloned() else { return next.run(request).await };
    if let Err(refusal) = gateway.0.access.check_page(request.headers(), Door::Ingest) {
        return refusal.into_response();
    }
    let mut headers = HeaderMap::from_iter([(header::ACCESS_CONTROL_ALLOW_ORIGIN, origin)]);
    // A beacon is always sent with credentials.
    headers.insert(header::ACCESS_CONTROL_ALLOW_CREDENTIALS, HeaderValue::from_static("true"));
    headers.insert(header::VARY, HeaderValue::from_static("Origin"));
    if request.method() != Method::OPTIONS {
        return (headers, [(header::ACCESS_CONTROL_EXPOSE_HEADERS, "Retry-After")], next.run(request).await)
            .into_response();
    }
    headers.extend(
        request
            .headers()
            .get(header::ACCESS_CONTROL_REQUEST_HEADERS)
            .map(|asked| (header::ACCESS_CONTROL_ALLOW_HEADERS, asked.clone())),
    );
    (
        StatusCode::NO_CONTENT,
        headers,
        [(header::ACCESS_CONTROL_ALLOW_METHODS, "POST"), (header::ACCESS_CONTROL_MAX_AGE, "86400")],
    )
        .into_response()
}

fn text_of(headers: &HeaderMap, name: header::HeaderName) -> String {
    headers.get(name).and_then(|value| value.to_str().ok()).unwrap_or_default().to_lowercase()
}
