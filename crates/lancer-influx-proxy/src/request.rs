//! Reading a client's request, and refusing it, as InfluxDB does.

use std::collections::BTreeMap;
use std::io::Read;
use std::time::Duration;

use axum::Json;
use axum::body::Body;
use axum::http::request::Parts;
use axum::http::{HeaderName, StatusCode, header};
use axum::response::{IntoResponse, Response};
use futures::StreamExt;
use lancer_influx::basic;
use tokio::sync::SemaphorePermit;
use tokio::time::timeout;

use crate::{PATIENCE, Proxy};

/// InfluxDB's own default. It applies both before and after decompression.
pub(crate) const MAX_BODY_BYTES: usize = 25_000_000;
const BODY_LIMIT: &str = "a body must be at most 25 MB, before and after gzip";
/// The memory limit for all request bodies together.
pub(crate) const MEMORY_BYTES: usize = 8 * MAX_BODY_BYTES;
/// A client that stops for this long in the middle of a body is cut off.
const STALL_TIMEOUT: Duration = Duration::from_secs(30);

#[derive(Debug, Clone)]
pub(crate) struct Refusal(pub(crate) StatusCode, pub(crate) String);

impl Refusal {
    pub(crate) fn invalid(why: impl ToString) -> Self {
        Self(StatusCode::BAD_REQUEST, why.to_string())
    }

    pub(crate) fn unavailable(why: impl ToString) -> Self {
        Self(StatusCode::SERVICE_UNAVAILABLE, why.to_string())
    }

    /// InfluxDB's words, and then the limit.
    pub(crate) fn too_large(limit: &str) -> Self {
        Self(StatusCode::PAYLOAD_TOO_LARGE, format!("Request Entity Too Large: {limit}"))
    }
}

impl IntoResponse for Refusal {
    fn into_response(self) -> Response {
        (self.0, Json(serde_json::json!({"error": self.1}))).into_response()
    }
}

/// A request's parameters. The first of each name counts.
#[derive(Default)]
pub(crate) struct Parameters(pub(crate) BTreeMap<String, String>);

impl Parameters {
    pub(crate) fn add(&mut self, form: &[u8]) {
        form_urlencoded::parse(form)
            .into_owned()
            .for_each(|(name, value)| _ = self.0.entry(name).or_insert(value));
    }

    pub(crate) fn take(&mut self, name: &str) -> String {
        self.0.remove(name).unwrap_or_default()
    }

    /// Returns the credentials as an `Authorization` header, and removes `u` and `p`, so that no forwarded URL has them.
    pub(crate) fn take_authorization(&mut self, request: &Parts) -> Option<String> {
        match (self.take("u"), self.take("p")) {
            (user, password) if !user.is_empty() && !password.is_empty() => Some(basic(&user, &password)),
            _ => text_of(request, header::AUTHORIZATION).map(str::to_owned),
        }
    }
}

pub(crate) fn text_of(request: &Parts, name: HeaderName) -> Option<&str> {
    request.headers.get(name)?.to_str().ok()
}

/// A body as it was sent, and its room in the proxy's memory.
pub(crate) async fn read_body<'a>(
    proxy: &'a Proxy,
    request: &Parts,
    body: Body,
) -> Result<(Vec<u8>, Option<SemaphorePermit<'a>>), Refusal> {
    let length = text_of(request, header::CONTENT_LENGTH).and_then(|length| length.parse().ok());
    if length > Some(MAX_BODY_BYTES) {
        return Err(Refusal::too_large(BODY_LIMIT));
    }
    let (mut chunks, mut bytes, mut room) =
        (body.into_data_stream(), Vec::new(), None::<SemaphorePermit<'_>>);
    let stalled = |_| Refusal::unavailable("the body paused for over the limit of 30 s; send it again");
    while let Some(chunk) = timeout(STALL_TIMEOUT, chunks.next()).await.map_err(stalled)? {
        let chunk = chunk.map_err(Refusal::invalid)?;
        if bytes.len() + chunk.len() > MAX_BODY_BYTES {
            return Err(Refusal::too_large(BODY_LIMIT));
        }
        let more =
            timeout(PATIENCE, proxy.memory.acquire_many(chunk.len() as u32)).await.ok().and_then(Result::ok);
        let mut more = more.ok_or_else(|| Refusal::unavailable("the proxy has too many writes under way"))?;
        room.take().into_iter().for_each(|held| more.merge(held));
        room = Some(more);
        bytes.extend_from_slice(&chunk);
    }
    Ok((bytes, room))
}

pub(crate) fn gunzip(bytes: &[u8]) -> Result<Vec<u8>, Refusal> {
    let (mut text, mut reader) =
        (Vec::new(), flate2::read::MultiGzDecoder::new(bytes).take(MAX_BODY_BYTES as u64 + 1));
    match reader.read_to_end(&mut text) {
        Ok(length) if length > MAX_BODY_BYTES => Err(Refusal::too_large(BODY_LIMIT)),
        read => read.map(|_| text).map_err(|error| Refusal::invalid(format!("gzip: {error}"))),
    }
}
