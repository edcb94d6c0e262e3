//! HBase, through its REST gateway. A row's key holds its event's identity, and its cells' time is its arrival,
//! so a repeat writes the same cells.

use std::collections::HashMap;

use async_trait::async_trait;
use base64::prelude::{BASE64_STANDARD, Engine};
use lancer_decode::Rows;
use lancer_model::{CHANNEL_COLUMN, SinkSpec};
use reqwest::{Method, StatusCode};
use serde_json::{Value, json};

use super::halving::Halving;
use super::http::Http;
use super::{Encoded, Parcel, Sender, Target};
use crate::cells::{self, Column};
use crate::identity::{self, Identity, Visitor};
use crate::sink::Refusal;
use crate::{Error, Result};

const REQUEST_BYTES: usize = 2 << 20;
/// HBase's own limits by default, with room for the rest of a key or cell. Past them its gateway only says 503.
const MAX_KEY_BYTES: usize = 32_000;
const MAX_CELL_BYTES: usize = (10 << 20) - (64 << 10);

/// What a scan reads of each row.
const SCANNED: [&str; 3] = [CHANNEL_COLUMN, "_producer", "_seq"];

pub(super) struct Hbase {
    sender: Sender,
    http: Http,
    has_table: bool,
}

pub(super) fn check(spec: &SinkSpec) -> std::result::Result<(), String> {
    let is_name = |name: &str| {
        name.starts_with(|c: char| c.is_ascii_alphanumeric() || c == '_')
            && name.chars().all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c))
    };
    match spec.table.iter().flat_map(|table| table.splitn(2, ':')).chain(spec.family.as_deref()).all(is_name) {
        true => Ok(()),
        false => Err("in HBase a `table` is NAME or NAMESPACE:NAME, and those and a `family` have letters, digits, `-`, `_` and `.`".into()),
    }
}

/// The gateway and the region servers each have a limit of their own, and words of their own for it.
fn is_about_a_large_cell(answer: &str) -> bool {
    answer.contains("KeyValue size too large")
        || answer.lines().any(|line| line.contains(" with size ") && line.contains(" exceeds limit of "))
}

/// The key of the last row of an answer.
fn last_key(page: &Value) -> Option<Vec<u8>> {
    BASE64_STANDARD.decode(page["Row"].as_array()?.last()?["key"].as_str()?).ok()
}

impl Hbase {
    pub(super) fn new(sender: Sender) -> Self {
        Self { http: Http::new("HBase", &sender.spec), sender, has_table: false }
    }

    fn family(&self) -> &str {
        self.sender.spec.family.as_deref().unwrap_or("e")
    }

    fn column(&self, name: &str) -> String {
        BASE64_STANDARD.encode(format!("{}:{name}", self.family()))
    }

    /// Whether the table exists. It fails if that is without the family.
    async fn look_up(&mut self) -> Result<bool> {
        let answer = self.http.ask(Method::GET, &[self.sender.table(), "schema"], &[], Vec::new()).await?;
        if answer.status == StatusCode::NOT_FOUND {
            return Ok(false);
        }
        let (schema, family) = (self.http.json::<Value>(answer)?, self.family());
        match schema["ColumnSchema"].as_array().into_iter().flatten().any(|known| known["name"] == family) {
            true => Ok(true),
            false => Err(Error::Stopped(format!(
                "table {} has no family `{family}`; add it, or name another with `family`",
                self.sender.table()
            ))),
        }
    }

    async fn create_table(&mut self) -> Result<()> {
        if !self.look_up().await? {
            // A PUT would replace a table that another partition has just made.
            let schema = json!({"name": self.sender.table(), "ColumnSchema": [{"name": self.family()}]});
            let answer = self
                .http
                .ask(Method::POST, &[self.sender.table(), "schema"], &[], schema.to_string().into())
                .await?;
            // The gateway's word for having lost the race to make it.
            if answer.status != StatusCode::NOT_MODIFIED {
                self.http.require(answer)?;
            }
        }
        self.has_table = true;
        Ok(())
    }

    /// The key that a scan from this time on must come to. Unlike a scanner, this call says so when HBase fails.
    async fn final_key(&mut self, since_ms: i64) -> Result<Option<Vec<u8>>> {
        let column = format!("{}:{CHANNEL_COLUMN}", self.family());
        let (start, end) = (since_ms.to_string(), i64::MAX.to_string());
        let query = [
            ("column", column.as_str()),
            ("starttime", start.as_str()),
            ("endtime", end.as_str()),
            ("reversed", "true"),
            ("limit", "1"),
            ("cacheblocks", "false"),
        ];
        let answer = self.http.ask(Method::GET, &[self.sender.table(), "*"], &query, Vec::new()).await?;
        Ok(last_key(&self.http.json::<Value>(answer)?))
    }

    /// A scanner that meets a failure answers as one that has ended, so it is believed only from `final_key` on.
    async fn read_scanner(
        &mut self,
        scanner: &str,
        final_key: Option<Vec<u8>>,
        each: Visitor<'_>,
    ) -> Result<()> {
        // The end of a page may cut a row in two, so the cells of the last are kept.
        let (names, mut key, mut cells) =
            (SCANNED.map(|name| self.column(name)), Value::Null, HashMap::new());
        let mut reached: Option<Vec<u8>> = None;
        loop {
            let answer = self
                .http
                .ask(Method::GET, &[self.sender.table(), "scanner", scanner], &[], Vec::new())
                .await?;
            if answer.status == StatusCode::NO_CONTENT && reached < final_key {
                return Err(Error::Sink(format!(
                    "HBase's scan of table {} ended before its last row; see its gateway's log, and try again",
                    self.sender.table()
                )));
            } else if answer.status == StatusCode::NO_CONTENT {
                return Ok(());
            }
            let page = self.http.json::<Value>(answer)?;
            reached = last_key(&page).or(reached);
            for row in page["Row"].as_array().into_iter().flatten() {
                if std::mem::replace(&mut key, row["key"].clone()) != key {
                    cells.clear();
                }
                for cell in row["Cell"].as_array().into_iter().flatten() {
                    let value =
                        BASE64_STANDARD.decode(cell["$"].as_str().unwrap_or_default()).unwrap_or_default();
                    cells.insert(
                        cell["column"].as_str().unwrap_or_default().to_owned(),
                        String::from_utf8_lossy(&value).into_owned(),
                    );
                    if let [Some(channel), producer @ Some(_), seq @ Some(_)] =
                        names.each_ref().map(|name| cells.get(name).map(String::as_str))
                        && channel == self.sender.channel
                    {
                        each((cell["timestamp"].as_i64().unwrap_or(0), identity::parse(producer, seq)));
                    }
                }
            }
        }
    }
}

#[async_trait]
impl Target for Hbase {
    fn encode(&mut self, rows: &Rows, columns: Vec<Column<'_>>, each: &mut dyn FnMut(usize, Encoded)) {
        let (columns, identity) = (cells::leaves(columns), Identity::of(&rows.batch));
        let names: Vec<_> = columns
            .iter()
            .map(|column| column.path.as_str())
            .chain([CHANNEL_COLUMN])
            .map(|name| self.column(name))
            .collect();
        let start = self.sender.spec.key.as_ref().map(|path| cells::find(&columns, path));
        let encode = |row| {
            let start = start
                .map(|column| format!("{}#", column.and_then(|column| column.text(row)).unwrap_or_default()));
            let (key, time) =
                (start.unwrap_or_default() + &self.sender.key_of(identity(row)), identity(row).received_ms);
            if key.len() > MAX_KEY_BYTES {
                return Err(format!("its row key is over {MAX_KEY_BYTES} bytes"));
            }
            let values = columns.iter().map(|column| {
                column
                    .bytes(row)
                    .map(<[u8]>::to_vec)
                    .or_else(|| Some(column.text(row)?.into_owned().into_bytes()))
            });
            let mut cells = Vec::new();
            for (name, value) in
                names.iter().zip(values.chain([Some(self.sender.channel.clone().into_bytes())]))
            {
                match value {
                    Some(value) if value.len() > MAX_CELL_BYTES => {
                        return Err("one of its values is over the 10 MiB of a cell".into());
                    }
                    Some(value) => cells.push(format!(
                        r#"{{"column":"{name}","timestamp":{time},"$":"{}"}}"#,
                        BASE64_STANDARD.encode(&*value)
                    )),
                    None => {}
                }
            }
            let body = format!(r#"{{"key":"{}","Cell":[{}]}}"#, BASE64_STANDARD.encode(key), cells.join(","));
            Ok((String::new(), None, body.into()))
        };
        (0..rows.batch.num_rows()).for_each(|row| each(row, encode(row)));
    }

    async fn probe(&mut self) -> Result<()> {
        let answer = self.http.ask(Method::GET, &["version", "rest"], &[], Vec::new()).await?;
        self.http.require(answer)?;
        self.look_up().await.map(drop)
    }

    async fn send(&mut self, parcels: &[Parcel]) -> Result<Vec<Refusal>> {
        if !self.has_table {
            self.create_table().await?;
        }
        let records: Vec<_> = parcels.iter().flat_map(|parcel| &parcel.records).collect();
        let mut parts = Halving::new(&records, REQUEST_BYTES);
        while let Some(part) = parts.next_part() {
            let rows = part.iter().map(|record| &record.body[..]).collect::<Vec<_>>().join(&b',');
            // The row in the path is ignored when the body has its own.
            let answer = self
                .http
                .ask(
                    Method::PUT,
                    &[self.sender.table(), "rows"],
                    &[],
                    [b"{\"Row\":[", &rows[..], b"]}"].concat(),
                )
                .await?;
            let is_too_large = is_about_a_large_cell(&String::from_utf8_lossy(&answer.body));
            match answer.status == StatusCode::PAYLOAD_TOO_LARGE || is_too_large {
                true => parts.refuse(part, "the event is larger than HBase takes".into()),
                false => _ = self.http.require(answer)?,
            }
        }
        Ok(parts.refusals)
    }

    async fn scan(&mut self, since_ms: i64, each: Visitor<'_>) -> Result<()> {
        if !self.look_up().await? {
            return Ok(());
        }
        let final_key = self.final_key(since_ms).await?;
        let scan = json!({
            "column": SCANNED.map(|name| self.column(name)), "startTime": since_ms, "endTime": i64::MAX,
            "batch": 10_000, "caching": 10_000, "cacheBlocks": false,
        });
        let answer = self
            .http
            .ask(Method::PUT, &[self.sender.table(), "scanner"], &[], scan.to_string().into())
            .await?;
        let location = self.http.require(answer)?.location.unwrap_or_default();
        let scanner = location.rsplit('/').next().unwrap_or_default();
        let outcome = self.read_scanner(scanner, final_key, each).await;
        _ = self.http.ask(Method::DELETE, &[self.sender.table(), "scanner", scanner], &[], Vec::new()).await;
        outcome
    }
}
