//! Elasticsearch and OpenSearch. Each event is created under its own id, so a repeat is answered with 409.

use std::collections::HashMap;
use std::time::Duration;

use async_trait::async_trait;
use lancer_decode::Rows;
use lancer_model::CHANNEL_COLUMN;
use reqwest::{Method, StatusCode};
use serde::Deserialize;
use serde_json::{Value, json};

use super::halving::Halving;
use super::http::{Http, may_pass};
use super::naming::{INDEX, Naming};
use super::{Encoded, Parcel, Record, Sender, Target};
use crate::cells::{self, Column};
use crate::identity::{Identity, Visitor};
use crate::sink::Refusal;
use crate::{Error, Result};

const REQUEST_BYTES: usize = 5 << 20;
/// The delays before resending events that the store was too busy for. After the last, the channel restarts.
const BACKOFF_MS: [u64; 8] = [50, 100, 250, 500, 1000, 2000, 4000, 8000];
/// The store's reserved field names, each with an extra underscore. A field with a reserved name is renamed to these.
const ESCAPED: [&str; 8] =
    ["__id", "__index", "__source", "__routing", "__version", "__seq_no", "__ignored", "__field_names"];

pub(super) struct Elasticsearch {
    sender: Sender,
    http: Http,
    naming: Naming,
}

#[derive(Deserialize)]
struct Bulk {
    /// The result for each event, keyed by the name of its action.
    items: Vec<HashMap<String, Item>>,
}

#[derive(Deserialize)]
struct Item {
    status: u16,
    #[serde(default)]
    error: Value,
    /// `used` if a data stream has refused the event, and has kept it among its failures instead.
    #[serde(default)]
    failure_store: String,
}

impl Bulk {
    /// Returns the records to send again, and leaves the reason for the last of them in `failure`.
    fn sort_out<'a>(
        self,
        sent: Vec<&'a Record>,
        refusals: &mut Vec<Refusal>,
        failure: &mut String,
    ) -> Result<Vec<&'a Record>> {
        let items: Vec<_> = self.items.into_iter().flat_map(HashMap::into_values).collect();
        if items.len() != sent.len() {
            return Err(Error::Sink(format!(
                "Elasticsearch answered for {} of {} events",
                items.len(),
                sent.len()
            )));
        }
        let mut unsent = Vec::new();
        for (record, item) in sent.into_iter().zip(items) {
            match item.status {
                200 | 201 if item.failure_store == "used" => refusals.push((
                    record.identity,
                    format!(
                        "Elasticsearch put it in the failure store; search {}::failures for the cause",
                        record.place
                    ),
                )),
                200 | 201 | 409 => {}
                status if may_pass(status) => {
                    *failure = item.reason();
                    unsent.push(record);
                }
                _ if item.is_the_events_fault() => refusals.push((record.identity, item.reason())),
                _ => {
                    return Err(Error::Stopped(format!(
                        "Elasticsearch refuses index {}: {}",
                        record.place,
                        item.reason()
                    )));
                }
            }
        }
        Ok(unsent)
    }
}

impl Item {
    fn reason(&self) -> String {
        let parts = [&self.error["type"], &self.error["reason"], &self.error["caused_by"]["reason"]];
        parts.into_iter().filter_map(Value::as_str).collect::<Vec<_>>().join(": ")
    }

    /// Whether the event caused the error. Some index and cluster faults also have status 400.
    fn is_the_events_fault(&self) -> bool {
        let reason = self.reason();
        let others =
            ["index_closed", "validation_exception", "shards open", "no write index", "pipeline with id"];
        self.status == 400 && !others.iter().any(|other| reason.contains(other))
    }
}

impl Elasticsearch {
    pub(super) fn new(sender: Sender) -> Self {
        let naming = Naming::new(&sender, sender.spec.index.as_ref(), &INDEX);
        Self { http: Http::new("Elasticsearch", &sender.spec), naming, sender }
    }

    /// A pattern of all the indexes that its events could name.
    fn indexes(&self) -> String {
        let (prefix, is_whole) = self.naming.prefix();
        format!("{prefix}{}", if is_whole { "" } else { "*" })
    }

    /// Sends records until each is stored or refused. Returns false if they are too many for one request.
    async fn bulk(&mut self, part: &[&Record], refusals: &mut Vec<Refusal>) -> Result<bool> {
        let (mut unsent, mut backoff) = (part.to_vec(), BACKOFF_MS.into_iter());
        loop {
            let body = unsent.iter().map(|record| &record.body[..]).collect::<Vec<_>>().concat();
            let answer = self
                .http
                .ask(
                    Method::POST,
                    &["_bulk"],
                    &[("filter_path", "items.*.status,items.*.error,items.*.failure_store")],
                    body,
                )
                .await?;
            let mut failure = format!("{}", answer.status);
            if answer.status == StatusCode::PAYLOAD_TOO_LARGE && unsent.len() == part.len() {
                return Ok(false);
            } else if answer.status != StatusCode::TOO_MANY_REQUESTS {
                unsent = self.http.json::<Bulk>(answer)?.sort_out(unsent, refusals, &mut failure)?;
            }
            match backoff.next() {
                _ if unsent.is_empty() => return Ok(true),
                Some(ms) => tokio::time::sleep(Duration::from_millis(ms)).await,
                None => {
                    return Err(Error::Sink(format!(
                        "Elasticsearch is still rejecting events after retries: {failure}"
                    )));
                }
            }
        }
    }
}

#[async_trait]
impl Target for Elasticsearch {
    fn encode(&mut self, rows: &Rows, mut columns: Vec<Column<'_>>, each: &mut dyn FnMut(usize, Encoded)) {
        // As text, `_extra` adds no field to the mapping, and clashes with none.
        columns
            .iter_mut()
            .filter(|column| column.path == "_extra")
            .for_each(|column| column.kind = lancer_model::Type::String);
        for column in &mut columns {
            // Each of a map's keys would be a field of the mapping, which has room for a thousand.
            column.write_maps_as_pairs();
            if let Some(escaped) = ESCAPED.into_iter().find(|escaped| escaped[1..] == *column.name) {
                column.name = escaped;
            }
        }
        let time = cells::find(&columns, "_time")
            .filter(|_| columns.iter().all(|column| column.path != "@timestamp"));
        let (mut index, identity) = (self.naming.of(rows, &columns), Identity::of(&rows.batch));
        for row in 0..rows.batch.num_rows() {
            let record = index(row).map(|index| {
                let id = self.sender.key_of(identity(row));
                let mut body =
                    format!("{{\"create\":{{\"_index\":\"{index}\",\"_id\":\"{id}\"}}}}\n").into_bytes();
                cells::write_object(&columns, row, &mut body);
                body.pop();
                let time =
                    time.and_then(|time| time.text(row)).map(|time| format!(",\"@timestamp\":\"{time}\""));
                body.extend(
                    format!(
                        "{},\"{CHANNEL_COLUMN}\":\"{}\"}}\n",
                        time.unwrap_or_default(),
                        self.sender.channel
                    )
                    .bytes(),
                );
                (index, None, body)
            });
            each(row, record);
        }
    }

    async fn probe(&mut self) -> Result<()> {
        let answer = self.http.ask(Method::GET, &[], &[], Vec::new()).await?;
        // A write-only account authenticates, but is forbidden this request.
        if answer.status == StatusCode::FORBIDDEN {
            Ok(())
        } else {
            self.http.json::<HashMap<String, Value>>(answer).map(drop)
        }
    }

    async fn send(&mut self, parcels: &[Parcel]) -> Result<Vec<Refusal>> {
        let records: Vec<_> = parcels.iter().flat_map(|parcel| &parcel.records).collect();
        let mut parts = Halving::new(&records, REQUEST_BYTES);
        while let Some(part) = parts.next_part() {
            if !self.bulk(part, &mut parts.refusals).await? {
                parts.refuse(part, "Elasticsearch answered 413: the event is larger than it takes".into());
            }
        }
        Ok(parts.refusals)
    }

    async fn delete(&mut self, events: &[Identity]) -> Result<()> {
        let ids = Vec::from_iter(events.iter().map(|event| self.sender.key_of(*event)));
        let (query, indexes) = (json!({"query": {"ids": {"values": ids}}}), self.indexes());
        let options = [("ignore_unavailable", "true"), ("conflicts", "proceed")];
        let answer = self
            .http
            .ask(Method::POST, &[&indexes, "_delete_by_query"], &options, query.to_string().into())
            .await?;
        self.http.require(answer).map(drop)
    }

    async fn scan(&mut self, since_ms: i64, each: Visitor<'_>) -> Result<()> {
        let (indexes, options) = (self.indexes(), [("ignore_unavailable", "true")]);
        let refreshed = self.http.ask(Method::POST, &[&indexes, "_refresh"], &options, Vec::new()).await?;
        self.http.require(refreshed)?;
        let query = json!({"size": 5000, "sort": ["_doc"], "_source": ["_received", "_producer", "_seq"], "query": {"bool": {"filter": [
            {"match_phrase": {CHANNEL_COLUMN: self.sender.channel}},
            {"range": {"_received": {"gte": since_ms, "format": "epoch_millis"}}},
        ]}}});
        let options = [options[0], ("scroll", "2m")];
        let mut answer =
            self.http.ask(Method::POST, &[&indexes, "_search"], &options, query.to_string().into()).await?;
        loop {
            let page = self.http.json::<Value>(answer)?;
            let (hits, scroll) = (hits_of(&page)?, &page["_scroll_id"]);
            for event in hits.iter().map(|hit| &hit["_source"]) {
                let received =
                    event["_received"].as_str().and_then(|time| time.parse::<jiff::Timestamp>().ok());
                let producer = event["_producer"].as_str().and_then(|hex| u128::from_str_radix(hex, 16).ok());
                each((
                    received.map_or(since_ms, |time| time.as_millisecond()),
                    producer.zip(event["_seq"].as_u64()),
                ));
            }
            if hits.is_empty() {
                let end = json!({"scroll_id": [scroll]}).to_string();
                _ = self.http.ask(Method::DELETE, &["_search", "scroll"], &[], end.into()).await;
                return Ok(());
            }
            let next = json!({"scroll": "2m", "scroll_id": scroll}).to_string();
            answer = self.http.ask(Method::POST, &["_search", "scroll"], &[], next.into()).await?;
        }
    }
}

/// Returns a search's hits, or fails if some shards did not answer: the store reports that as a success.
fn hits_of(answer: &Value) -> Result<&[Value]> {
    let [answered, total] = ["successful", "total"].map(|key| answer["_shards"][key].as_u64().unwrap_or(0));
    if answered < total {
        return Err(Error::Sink(format!(
            "Elasticsearch counted only {answered} of {total} shards; try again when its indexes are healthy"
        )));
    }
    Ok(answer["hits"]["hits"].as_array().map_or(&[], Vec::as_slice))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_count_of_some_shards_is_no_count() {
        let count = |answered: u64| {
            let hits = vec![json!({}); 7];
            hits_of(&json!({"hits": {"hits": hits}, "_shards": {"total": 3, "successful": answered, "failed": 0}})).map(<[_]>::len)
        };
        assert_eq!((count(3).ok(), count(2).ok()), (Some(7), None));
    }

    #[test]
    fn an_event_in_the_failure_store_is_a_dead_letter() {
        let record = |seq| Record {
            identity: Identity { received_ms: 0, producer: 1, seq },
            place: "logs-web".into(),
            key: None,
            body: Vec::new(),
        };
        let items = json!({"items": [{"create": {"status": 201}}, {"create": {"status": 201, "failure_store": "used"}}]});
        let (records, mut refusals) = ([record(0), record(1)], Vec::new());
        let bulk: Bulk = serde_json::from_value(items).unwrap();
        assert!(
            bulk.sort_out(records.iter().collect(), &mut refusals, &mut String::new()).unwrap().is_empty()
        );
        assert!(
            matches!(&refusals[..], [(Identity { seq: 1, .. }, reason)] if reason.contains("logs-web::failures"))
        );
    }
}
