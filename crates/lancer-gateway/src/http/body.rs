//! Reading a request's body, within the limits on its size and its time.

use std::io::{Cursor, Read};
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use axum::body::Body;
use axum::extract::{Request, State};
use axum::http::{HeaderMap, header};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use flate2::read::ZlibDecoder;
use futures::StreamExt;
use lancer_framing::{Events, InputError, Packing};
use lancer_wire::{MAX_BATCH_BYTES, TooLarge};
use tokio::time::timeout;

use super::text_of;
use crate::{Gateway, Lease, Refusal, STALL_TIMEOUT};

/// A request's body, as it was sent.
pub(super) struct Upload {
    pub(super) bytes: Vec<u8>,
    encoding: String,
    pub(super) content_type: String,
}

impl Gateway {
    /// Reads a body. `admit` is called both before and after, because a token may be revoked meanwhile.
    pub(super) async fn read_body<T>(
        &self,
        headers: &HeaderMap,
        body: Body,
        admit: impl Fn() -> Result<T, Refusal>,
    ) -> Result<(T, Upload, Lease), Refusal> {
        let (encoding, content_type) =
            (text_of(headers, header::CONTENT_ENCODING), text_of(headers, header::CONTENT_TYPE));
        let stated = text_of(headers, header::CONTENT_LENGTH).parse::<usize>().ok();
        let (mut chunks, mut bytes, mut lease) = (body.into_data_stream(), Vec::new(), self.0.memory.lease());
        let mut has_stalled = false;
        let read = async {
            admit()?;
            check(&encoding, &content_type, stated)?;
            while let Some(chunk) = lease
                .in_time(self.longest_pause(), chunks.next())
                .await
                .inspect_err(|_| has_stalled = true)?
            {
                let chunk = chunk
                    .map_err(|error| Refusal::Invalid(format!("the request body was cut short: {error}")))?;
                if bytes.len() + chunk.len() > MAX_BATCH_BYTES {
                    return Err(too_large(TooLarge));
                }
                lease.grow(bytes.len() + chunk.len(), stated.unwrap_or(MAX_BATCH_BYTES)).await;
                if bytes.len() + chunk.len() > 64 << 10 {
                    bytes.reserve_exact(stated.unwrap_or(0).saturating_sub(bytes.len()));
                }
                bytes.extend_from_slice(&chunk);
            }
            admit()
        };
        let outcome = read.await;
        // Most clients read no answer until they have sent everything, so the rest is read and discarded for a while.
        if outcome.is_err() && !has_stalled && !headers.contains_key(header::EXPECT) {
            tokio::spawn(timeout(
                STALL_TIMEOUT,
                chunks.take_while(|chunk| std::future::ready(chunk.is_ok())).count(),
            ));
        }
        Ok((outcome?, Upload { bytes, encoding, content_type }, lease))
    }
}

/// Refuses a request whose body stalls, for the routes that read their bodies themselves.
pub(super) async fn limit_pauses(
    State(longest_pause): State<Duration>,
    request: Request,
    next: Next,
) -> Response {
    let ((parts, body), has_stalled) = (request.into_parts(), Arc::new(AtomicBool::new(false)));
    let start = (body.into_data_stream(), has_stalled.clone());
    let chunks = futures::stream::unfold(start, move |(mut chunks, has_stalled)| async move {
        let chunk = timeout(longest_pause, chunks.next()).await.unwrap_or_else(|late| {
            has_stalled.store(true, Relaxed);
            Some(Err(axum::Error::new(late)))
        });
        chunk.map(|chunk| (chunk, (chunks, has_stalled)))
    });
    let response = next.run(Request::from_parts(parts, Body::from_stream(chunks.fuse()))).await;
    if has_stalled.load(Relaxed) { Refusal::stalled(longest_pause).into_response() } else { response }
}

fn check(encoding: &str, content_type: &str, stated: Option<usize>) -> Result<(), Refusal> {
    if !["", "identity", "gzip", "x-gzip", "deflate", "zstd", "utf-8"].contains(&encoding) {
        Err(Refusal::Invalid(format!("Content-Encoding {encoding:?} is not supported; use gzip or zstd")))
    } else if content_type.starts_with("multipart/") {
        Err(Refusal::invalid(
            "send the events as the body itself, not as a form; with curl, use --data-binary @FILE",
        ))
    } else if stated > Some(MAX_BATCH_BYTES) {
        Err(too_large(TooLarge))
    } else {
        Ok(())
    }
}

impl Upload {
    /// The message of a gRPC call, which has a flag for its compression and its length before it.
    pub(super) fn into_message(mut self, encoding: String) -> Result<Self, Refusal> {
        let flag = match self.bytes.split_first_chunk::<5>() {
            Some(([flag, length @ ..], rest)) if u32::from_be_bytes(*length) as usize == rest.len() => *flag,
            _ => return Err(Refusal::invalid("the body is not one gRPC message")),
        };
        self.bytes.drain(..5);
        check(&encoding, "", None)?;
        Ok(Self { encoding: if flag == 0 { String::new() } else { encoding }, ..self })
    }

    /// Returns a reader of the body. It undoes `deflate`, the only compression that cannot be detected from the bytes.
    fn into_reader(self) -> Box<dyn Read + Send> {
        let bytes = Cursor::new(self.bytes);
        if self.encoding == "deflate" { Box::new(ZlibDecoder::new(bytes)) } else { Box::new(bytes) }
    }

    /// Opens the body's text, to be cut into events.
    pub(super) fn into_events(self) -> Result<Events<'static>, Refusal> {
        let events = match self.encoding.as_str() {
            "deflate" => Events::open(self.into_reader(), MAX_BATCH_BYTES),
            _ => Events::of_bytes(self.bytes, MAX_BATCH_BYTES),
        };
        Ok(events.map_err(unreadable)?.up_to(MAX_BATCH_BYTES as u64))
    }

    /// Returns the whole body, decompressed. Unless `may_be_anything`, compression is also detected from the first bytes.
    pub(super) fn unpack(self, may_be_anything: bool) -> Result<Vec<u8>, Refusal> {
        let is_compressed = ["gzip", "x-gzip", "deflate", "zstd"].contains(&self.encoding.as_str())
            || (!may_be_anything && Packing::of(&self.bytes).is_some_and(Packing::is_read));
        if !is_compressed {
            return Ok(self.bytes);
        }
        let mut bytes = Vec::new();
        let read = lancer_framing::unpacked(self.into_reader())
            .and_then(|source| source.take(MAX_BATCH_BYTES as u64 + 1).read_to_end(&mut bytes));
        match read.map_err(|error| unreadable(error.into()))? {
            ..=MAX_BATCH_BYTES => Ok(bytes),
            _ => Err(unreadable(InputError::TooLarge(MAX_BATCH_BYTES as u64))),
        }
    }
}

pub(super) fn too_large(cause: impl std::fmt::Display) -> Refusal {
    Refusal::TooLarge(format!(
        "the request is too large, and none of it was stored: {cause}; split it, or use `lancer send`"
    ))
}

pub(super) fn unreadable(error: InputError) -> Refusal {
    match error {
        InputError::EventTooLarge(_) | InputError::TooLarge(_) => too_large(error),
        _ => Refusal::Invalid(format!("cannot read the body, and none of it was stored: {error}")),
    }
}
