//! Elasticsearch's `_bulk`: lines of actions and documents in, and an outcome for each out.

use std::collections::HashMap;

use axum::Json;
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use lancer_framing::bulk::{self, Verb};
use lancer_model::access::Scope;
use serde::Serialize;
use serde::ser::SerializeMap;
use serde_json::Value;

use super::Elasticsearch;
use super::body::{Upload, too_large};
use super::elasticsearch::error_of;
use crate::store::Parcel;
use crate::{Caller, Gateway, Lease, Refusal};

const MAX_ACTIONS: usize = 100_000;
const MAX_STREAMS: usize = 1000;
/// Elasticsearch's own limits.
const MAX_INDEX_BYTES: usize = 255;
const MAX_ID_BYTES: usize = 512;

/// How the `User-Agent` starts, in lower case, of the shippers that resend only the documents answered 429: the Beats and Logstash.
/// Fluent Bit sends all of them again or none, by its version, and Vector drops them.
const RETRY_ITEMS: [&str; 2] = ["elastic-", "logstash/"];

/// What a request's path says of its body.
pub(super) enum Documents {
    /// Bulk actions, with the default index.
    Many(Option<String>),
    /// One document, with its index and its id.
    One(String, Option<String>),
}

struct Action {
    verb: Verb,
    index: String,
    id: Option<String>,
    /// The index of the action's parcel.
    parcel: Result<usize, Refusal>,
}

/// Sorts documents into a parcel for each stream.
struct Sorter<'a> {
    settings: &'a Elasticsearch,
    caller: &'a Caller,
    parcels: Vec<Parcel>,
    by_index: HashMap<String, Result<usize, Refusal>>,
    actions: Vec<Action>,
    event: Vec<u8>,
}

pub(super) async fn take(
    gateway: Gateway,
    caller: Caller,
    user_agent: &str,
    documents: Documents,
    upload: Upload,
    lease: Lease,
) -> Result<Response, Refusal> {
    let (is_one, shared) = (matches!(documents, Documents::One(..)), gateway.0.clone());
    let unpack = move || {
        let (body, (parcels, by_index, actions, event)) = (upload.unpack(false)?, Default::default());
        let mut sorter = Sorter {
            settings: &shared.settings.elasticsearch,
            caller: &caller,
            parcels,
            by_index,
            actions,
            event,
        };
        match documents {
            Documents::Many(index) => bulk::actions(&body, index.as_deref()).try_for_each(|action| {
                let invalid =
                    |problem| Refusal::Invalid(format!("{problem}, so none of the request was stored"));
                sorter.add(action.map_err(invalid)?)
            })?,
            Documents::One(index, id) => {
                sorter.add(bulk::Action { verb: Verb::Index, index, id, document: &body })?
            }
        }
        Ok((sorter.parcels, sorter.actions))
    };
    let is_all_or_none = !RETRY_ITEMS.iter().any(|known| user_agent.starts_with(known));
    let (stored, actions) = gateway.store(lease, is_all_or_none, unpack).await?;
    if let Some(refusal) = stored
        .iter()
        .filter_map(|outcome| outcome.as_ref().err())
        .find(|refusal| is_all_or_none && refusal.may_pass())
    {
        return Err(refusal.clone());
    }
    let items: Vec<_> = actions
        .iter()
        .map(|action| Item(action, action.parcel.as_ref().map_or_else(Some, |at| stored[*at].as_ref().err())))
        .collect();
    match &items[..] {
        [Item(_, Some(refusal))] if is_one => Err((*refusal).clone()),
        [item] if is_one => Ok((StatusCode::CREATED, Json(item.outcome())).into_response()),
        // Some shippers retry or split only a request that failed as a whole.
        [Item(_, Some(refusal)), ..] if items.iter().all(|item| item.1.is_some_and(may_be_resent)) => {
            Err((*refusal).clone())
        }
        _ => Ok(Json(Answer { took: 0, errors: items.iter().any(|item| item.1.is_some()), items })
            .into_response()),
    }
}

fn may_be_resent(refusal: &Refusal) -> bool {
    refusal.may_pass() || matches!(refusal, Refusal::TooLarge(_))
}

impl Sorter<'_> {
    fn add(&mut self, action: bulk::Action<'_>) -> Result<(), Refusal> {
        let bulk::Action { verb, index, id, .. } = &action;
        if self.actions.len() == MAX_ACTIONS {
            return Err(too_large(format_args!("the limit is {MAX_ACTIONS} actions")));
        } else if index.len() > MAX_INDEX_BYTES || id.as_ref().is_some_and(|id| id.len() > MAX_ID_BYTES) {
            return Err(Refusal::Invalid(format!(
                "an index name must be at most {MAX_INDEX_BYTES} bytes, and an id at most {MAX_ID_BYTES}"
            )));
        }
        let parcel = match verb {
            Verb::Update | Verb::Delete => Err(Refusal::invalid(
                "streams are append-only, so only the `index` and `create` actions are supported",
            )),
            Verb::Index | Verb::Create => self.parcel_of(index),
        };
        if let Ok(parcel) = parcel.as_ref().map(|at| &mut self.parcels[*at]) {
            parcel.events.push(action.event(&parcel.stream, &mut self.event)).map_err(too_large)?;
        }
        self.actions.push(Action { verb: action.verb, index: action.index, id: action.id, parcel });
        Ok(())
    }

    fn parcel_of(&mut self, index: &str) -> Result<usize, Refusal> {
        if let Some(known) = self.by_index.get(index) {
            return known.clone();
        }
        let stream = self.settings.stream_of(index);
        let allowed = lancer_wire::check_name(stream)
            .map_err(Refusal::invalid)
            .and_then(|()| Ok(self.caller.require(Scope::Ingest, stream)?));
        let parcel =
            allowed.and_then(|()| match self.parcels.iter().position(|parcel| parcel.stream == stream) {
                Some(at) => Ok(at),
                None if self.parcels.len() == MAX_STREAMS => {
                    Err(Refusal::Invalid(format!("one request can write to at most {MAX_STREAMS} streams")))
                }
                None => {
                    self.parcels.push(Parcel { stream: stream.to_owned(), ..Parcel::default() });
                    Ok(self.parcels.len() - 1)
                }
            });
        self.by_index.insert(index.to_owned(), parcel.clone());
        parcel
    }
}

#[derive(Serialize)]
struct Answer<'a> {
    took: u32,
    errors: bool,
    items: Vec<Item<'a>>,
}

struct Item<'a>(&'a Action, Option<&'a Refusal>);

impl Item<'_> {
    fn outcome(&self) -> Value {
        let Self(Action { index, id, .. }, refusal) = self;
        let id = id.as_deref().unwrap_or_default();
        match refusal {
            Some(refusal) => {
                serde_json::json!({"_index": index, "_id": id, "status": refusal.status().as_u16(), "error": error_of(refusal)})
            }
            None => {
                serde_json::json!({"_index": index, "_id": id, "_version": 1, "result": "created", "status": 201})
            }
        }
    }
}

impl Serialize for Item<'_> {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut map = serializer.serialize_map(Some(1))?;
        map.serialize_entry(&self.0.verb, &self.outcome())?;
        map.end()
    }
}
