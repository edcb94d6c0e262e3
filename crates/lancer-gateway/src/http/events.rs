//! `POST /v1/streams/{stream}/events`.

use axum::Json;
use axum::body::Body;
use axum::extract::{Path, Query, State};
use axum::http::request::Parts;
use lancer_formats::is_likely_json;
use lancer_framing::{Events, FirstRow, Framing, Wrapper, layout_of};
use lancer_model::access::Scope;
use lancer_model::api::Accepted;
use lancer_model::{Csv, Format};
use lancer_wire::{BatchBuilder, MAX_BATCH_BYTES, Origin, ProducerId};

use super::body::{Upload, too_large, unreadable};
use crate::store::{Identity, Parcel};
use crate::{Door, Gateway, Refusal};

pub(super) async fn post(
    State(gateway): State<Gateway>,
    Path(stream): Path<String>,
    request: Parts,
    body: Body,
) -> Result<Json<Accepted>, Refusal> {
    let admit = || gateway.admit_to(&request, &stream).and_then(|()| numbering(&request));
    let (numbered, upload, lease) = gateway.read_body(&request.headers, body, admit).await?;
    let catalog = gateway.0.buffer.catalog();
    let existing = catalog.stream(&stream);
    let known = existing.as_ref().map(|stream| stream.spec.format.clone());
    let known = known.or_else(|| catalog.templates().format_for(&stream));
    let producer_prefix = existing.filter(|_| numbered.is_some()).and_then(|stream| stream.id_prefix());
    let producer_prefix = producer_prefix.map(hex::encode);
    let unpack = move || {
        let (events, format) = match known {
            Some(format) if format.is_binary() => (split_binary(upload)?, format),
            known => split_text(upload, known)?,
        };
        let key = request.headers.get("idempotency-key").filter(|key| !key.is_empty());
        Ok(Parcel {
            identity: numbered.or_else(|| key.map(|key| keyed(&stream, key.as_bytes(), &events))),
            stream,
            events,
            format: Some(format),
            ..Parcel::default()
        })
    };
    Ok(Json(Accepted { accepted: gateway.store_one(lease, unpack).await?, producer_prefix }))
}

impl Gateway {
    /// Fails unless a request may send events to a stream of this name.
    pub(super) fn admit_to(&self, request: &Parts, stream: &str) -> Result<(), Refusal> {
        let caller = self.0.access.admit(request, Door::Ingest)?;
        lancer_wire::check_name(stream).map_err(Refusal::invalid)?;
        Ok(caller.require(Scope::Ingest, stream)?)
    }
}

/// A body is one event, unless its content type says that it is `delimited`.
fn split_binary(upload: Upload) -> Result<BatchBuilder, Refusal> {
    let is_delimited =
        upload.content_type.contains("delimited") && !upload.content_type.contains("delimited=false");
    let (body, mut events) = (upload.unpack(true)?, BatchBuilder::default());
    if body.starts_with(b"Obj\x01") {
        return Err(Refusal::invalid("this is an Avro file, not a record; send it with `lancer send`"));
    } else if !is_delimited {
        return events.push(&body).map(|()| events).map_err(too_large);
    }
    let mut input = Events::binary(Box::new(&body[..]), MAX_BATCH_BYTES);
    while let Some(event) = input.next(Framing::Delimited).map_err(unreadable)? {
        events.push(event).map_err(too_large)?;
    }
    Ok(events)
}

/// Cuts a body into events by its stream's format. A new stream is `json` unless both the content type
/// and the body say otherwise.
fn split_text(upload: Upload, known: Option<Format>) -> Result<(BatchBuilder, Format), Refusal> {
    let (content_type, mut events) =
        (upload.content_type.clone(), BatchBuilder::with_capacity(upload.bytes.len()));
    let mut input = upload.into_events()?;
    let format = match (
        known,
        content_type.split(';').next().unwrap_or_default().trim(),
        input.head().map_err(unreadable)?,
    ) {
        (Some(format), ..) => format,
        (None, "text/plain", head) if !is_likely_json(head) => Format::Text,
        (None, "text/csv", head) if !is_likely_json(head) => Format::Csv(layout_of(head).ok_or_else(|| Refusal::invalid("CSV for a new stream must start with a header line of column names; `lancer send` reads other layouts"))?),
        _ => Format::Json,
    };
    if format == Format::Log {
        input.cut_as(&format, Wrapper::None, None, false);
    }
    let mut layout = if let Format::Csv(layout) = &format { Some(layout) } else { None };
    while let Some(event) = input.next((&format).into()).map_err(unreadable)? {
        match layout.take().map(|layout| (FirstRow::of(event, layout), layout)) {
            Some((FirstRow::Header, _)) => {}
            Some((FirstRow::OtherHeader, Csv { columns, .. })) => {
                return Err(Refusal::Invalid(format!(
                    "the CSV header does not match the stream's columns, which are {}; `lancer send` matches columns by name",
                    columns.join(", ")
                )));
            }
            _ => events.push(event).map_err(too_large)?,
        }
    }
    Ok((events, format))
}

/// The identity that a producer has given a request's events.
fn numbering(request: &Parts) -> Result<Option<Identity>, Refusal> {
    #[derive(serde::Deserialize)]
    struct InUrl {
        producer: Option<String>,
        seq: Option<u64>,
        dropped: Option<u64>,
    }
    let wrong = || {
        Refusal::invalid(
            "`producer` must be 32 hexadecimal digits, and needs `seq`, a number below 2^62; `dropped` needs both",
        )
    };
    match Query::try_from_uri(&request.uri).map_err(|_| wrong())?.0 {
        InUrl { producer: None, seq: None, dropped: None } => Ok(None),
        InUrl { producer: Some(producer), seq: Some(first_seq @ ..0x4000_0000_0000_0000), dropped }
            if producer.len() == 32 =>
        {
            let producer = ProducerId(u128::from_str_radix(&producer, 16).map_err(|_| wrong())?);
            Ok(Some(Identity { origin: Origin::Client, producer, first_seq, dropped: dropped.unwrap_or(0) }))
        }
        _ => Err(wrong()),
    }
}

/// The hash of the stream, the `Idempotency-Key` and the events.
fn keyed(stream: &str, key: &[u8], events: &BatchBuilder) -> Identity {
    let mut hasher = blake3::Hasher::new_derive_key("lancer idempotency key, version 1");
    for part in [stream.as_bytes(), key].into_iter().chain(events.contents()) {
        hasher.update(&(part.len() as u64).to_le_bytes()).update(part);
    }
    let mut id = [0; 16];
    hasher.finalize_xof().fill(&mut id);
    Identity {
        origin: Origin::Keyed,
        producer: ProducerId(u128::from_be_bytes(id)),
        first_seq: 0,
        dropped: 0,
    }
}
