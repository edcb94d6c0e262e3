//! `POST /v1/logs`: OpenTelemetry's logs, in Protobuf or JSON. Each record becomes one JSON event, with
//! its resource and its scope.

mod event;
mod grpc;
mod messages;

use axum::body::Body;
use axum::extract::{Query, State};
use axum::http::request::Parts;
use axum::http::{HeaderName, header};
use axum::response::{IntoResponse, Response};
use lancer_wire::BatchBuilder;
use messages::{Answer, Encoded, PartialSuccess, Status, invalid};
use prost::Message;
use serde::Deserialize;

use super::body::{Upload, too_large};
use super::text_of;
use crate::store::Parcel;
use crate::{Gateway, Refusal};

const DEFAULT_STREAM: &str = "otlp";
const STREAM_HEADER: HeaderName = HeaderName::from_static("x-lancer-stream");

pub(super) async fn post(State(gateway): State<Gateway>, request: Parts, body: Body) -> Response {
    let is_json = !text_of(&request.headers, header::CONTENT_TYPE).contains("protobuf");
    let content_type =
        [(header::CONTENT_TYPE, if is_json { "application/json" } else { "application/x-protobuf" })];
    match take(gateway, request, body, is_json, Ok).await {
        Ok(answer) => (content_type, encode(&answer, is_json)).into_response(),
        Err(refusal) => {
            refusal.answer((content_type, encode(&Status { message: refusal.to_string() }, is_json)))
        }
    }
}

fn encode(message: &(impl Message + serde::Serialize), is_json: bool) -> Vec<u8> {
    if is_json { serde_json::json!(message).to_string().into() } else { message.encode_to_vec() }
}

/// `unwrap` takes the request's message out of its body.
async fn take(
    gateway: Gateway,
    request: Parts,
    body: Body,
    is_json: bool,
    unwrap: impl FnOnce(Upload) -> Result<Upload, Refusal> + Send + 'static,
) -> Result<Answer, Refusal> {
    #[derive(Deserialize)]
    struct InUrl {
        stream: String,
    }
    let in_header =
        request.headers.get(STREAM_HEADER).map(|name| String::from_utf8_lossy(name.as_bytes()).into_owned());
    let stream = in_header
        .or_else(|| Some(Query::<InUrl>::try_from_uri(&request.uri).ok()?.0.stream))
        .unwrap_or_else(|| DEFAULT_STREAM.into());
    let ((), upload, lease) =
        gateway.read_body(&request.headers, body, || gateway.admit_to(&request, &stream)).await?;
    let name = stream.clone();
    let unpack = move || {
        let body = unwrap(upload)?.unpack(false)?;
        let request = if is_json {
            Encoded::Json(body.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&body))
        } else {
            Encoded::Protobuf(&body)
        };
        let (events, rejected) = events_of(request)?;
        Ok((
            vec![Parcel { stream, events, are_logs: true, is_indivisible: true, ..Parcel::default() }],
            rejected,
        ))
    };
    let (stored, partial_success) = gateway.store(lease, true, unpack).await?;
    stored.into_iter().sum::<Result<u64, _>>()?;
    if let Some(PartialSuccess { rejected_log_records: rejected, .. }) = partial_success {
        // The other records are stored, so a failure here must not make the client resend them.
        let count = async {
            let stream = gateway.stream_of(&name, &lancer_model::Format::Json, true).await?;
            Result::<_, Refusal>::Ok(
                gateway.0.buffer.catalog().count_missing(&stream, rejected as u64).await?,
            )
        };
        if let Err(error) = count.await {
            tracing::warn!(
                "cannot count {rejected} rejected OTLP records of stream {name} as missing: {error}"
            );
        }
    }
    Ok(Answer { partial_success })
}

/// The events of an OTLP request's body, for a fuzzer.
pub fn otlp_events(body: &[u8], is_json: bool) -> Result<BatchBuilder, Refusal> {
    events_of(if is_json { Encoded::Json(body) } else { Encoded::Protobuf(body) }).map(|(events, _)| events)
}

/// Converts a request to events. An unreadable record is rejected alone; if all are unreadable, the request is not OTLP.
fn events_of(request: Encoded<'_>) -> Result<(BatchBuilder, Option<PartialSuccess>), Refusal> {
    let (mut events, mut event) = (BatchBuilder::default(), Vec::new());
    let (mut rejected, mut has_large) = (None::<PartialSuccess>, false);
    request.each(1, "resourceLogs", |of_resource| {
        let resource = of_resource.one(1, "resource")?;
        of_resource.each(2, "scopeLogs", |of_scope| {
            let scope = of_scope.one(1, "scope")?;
            of_scope.each(2, "logRecords", |record| {
                has_large |= record.is_too_large();
                match record.decode() {
                    Ok(record) => {
                        event.clear();
                        event::write(&record, &resource, &scope, &mut event);
                        events.push(&event).map_err(too_large)?;
                    }
                    Err(error_message) => {
                        rejected
                            .get_or_insert(PartialSuccess { rejected_log_records: 0, error_message })
                            .rejected_log_records += 1
                    }
                }
                Ok(())
            })
        })
    })?;
    match rejected {
        Some(rejected) if events.events() == 0 && !has_large => Err(invalid(rejected.error_message)),
        rejected => Ok((events, rejected)),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A request whose one attribute is so many maps, each inside the last.
    fn in_json(maps: usize) -> Vec<u8> {
        let (open, close) =
            (r#"{"kvlistValue":{"values":[{"key":"k","value":"#.repeat(maps), "}]}}".repeat(maps));
        let record =
            format!(r#"{{"attributes":[{{"key":"k","value":{open}{{"stringValue":"x"}}{close}}}]}}"#);
        format!(r#"{{"resourceLogs":[{{"scopeLogs":[{{"logRecords":[{record}]}}]}}]}}"#).into_bytes()
    }

    /// The same, by the numbers of the fields from the outside in.
    fn in_protobuf(maps: usize) -> Vec<u8> {
        let fields = [vec![1_u8, 2, 2, 6, 2], [6_u8, 1, 2].repeat(maps), vec![1]].concat();
        fields.into_iter().rev().fold(b"x".to_vec(), |inner, number| {
            let mut outer = vec![(number << 3) | 2];
            prost::encoding::encode_varint(inner.len() as u64, &mut outer);
            [outer, inner].concat()
        })
    }

    #[test]
    fn values_nest_30_deep_in_json_and_32_in_protobuf() {
        assert_eq!(events_of(Encoded::Json(&in_json(30))).unwrap().0.events(), 1);
        assert_eq!(events_of(Encoded::Protobuf(&in_protobuf(32))).unwrap().0.events(), 1);
        let (json, protobuf) = (in_json(31), in_protobuf(33));
        for request in [Encoded::Json(&json), Encoded::Protobuf(&protobuf)] {
            let refusal = events_of(request).err().unwrap().to_string();
            assert!(refusal.contains("recursion limit"), "{refusal}");
        }
    }
}
