//! HBase, through its REST gateway. A row's key holds its event's identity, and its cells' time is its arrival,
//! so a repeat writes the same cells.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use async_trait::async_trait;
use base64::prelude::{BASE64_STANDARD, Engine};
use lancer_decode::Rows;
use lancer_model::{CHANNEL_COLUMN, SinkSpec};
use reqwest::{Method, StatusCode};
use serde_json::{Value, json};

use super::halving::Halving;
use super::http::Http;
use super::naming::{Naming, TABLE};
use super::{Encoded, Parcel, Record, Sender, Target};
use crate::cells::{self, Column};
use crate::identity::{self, Held, Identity, Visitor};
use crate::sink::Refusal;
use crate::{Error, Result};

const REQUEST_BYTES: usize = 2 << 20;
/// HBase's default limits, less room for the rest of a key or cell. Past these limits its gateway only answers 503.
const MAX_KEY_BYTES: usize = 32_000;
const MAX_CELL_BYTES: usize = (10 << 20) - (64 << 10);

/// What a scan reads of each row.
const SCANNED: [&str; 3] = [CHANNEL_COLUMN, "_producer", "_seq"];

/// A callback for each event, with its table and its row key in Base64.
type RowVisitor<'a> = &'a mut (dyn FnMut(Held, &str, &Value) + Send);

pub(super) struct Hbase {
    sender: Sender,
    http: Http,
    /// Set if events choose their table's name.
    naming: Option<Naming>,
    /// The tables that are known to exist.
    tables: BTreeSet<String>,
}

pub(super) fn check(spec: &SinkSpec) -> std::result::Result<(), String> {
    let is_name = |name: &str| {
        name.starts_with(|c: char| c.is_ascii_alphanumeric() || c == '_')
            && name.chars().all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c))
    };
    spec.tables().map_or(Ok(()), |template| TABLE.check(&template?))?;
    let fixed = spec.table.iter().filter_map(|table| table.split('{').next());
    match fixed.flat_map(|table| table.splitn(2, ':')).chain(spec.family.as_deref()).all(is_name) {
        true => Ok(()),
        false => Err("an HBase `table` is NAME or NAMESPACE:NAME; these and `family` may have only letters, digits, `-`, `_` and `.`".into()),
    }
}

/// Whether an error is about an oversized cell. The gateway and the region servers each have a limit and a message.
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
        let naming = sender
            .spec
            .tables()
            .and_then(|template| Some(Naming::new(&sender, Some(&template.ok()?), &TABLE)));
        Self { http: Http::new("HBase", &sender.spec), sender, naming, tables: BTreeSet::new() }
    }

    /// The name of the table for records with this `place`.
    fn table(&self, place: &str) -> String {
        let whole = self.sender.table();
        match place {
            "" => whole.to_owned(),
            _ => {
                whole[..whole.split('{').next().and_then(|fixed| fixed.find(':')).map_or(0, |at| at + 1)]
                    .to_owned()
                    + place
            }
        }
    }

    /// Lists the existing tables that the sink's events could name.
    async fn existing_tables(&mut self) -> Result<Vec<String>> {
        let Some(naming) = &self.naming else {
            let table = self.table("");
            return Ok(Vec::from_iter(self.look_up(&table).await?.then_some(table)));
        };
        let start = self.table(naming.prefix().0);
        let answer = self.http.ask(Method::GET, &[], &[], Vec::new()).await?;
        let (listing, mut tables) = (self.http.json::<Value>(answer)?, Vec::new());
        for table in
            listing["table"].as_array().into_iter().flatten().filter_map(|table| table["name"].as_str())
        {
            if table.starts_with(start.trim_start_matches("default:"))
                && self.has_family(table).await? == Some(true)
            {
                tables.push(table.to_owned());
            }
        }
        Ok(tables)
    }

    fn family(&self) -> &str {
        self.sender.spec.family.as_deref().unwrap_or("e")
    }

    fn column(&self, name: &str) -> String {
        BASE64_STANDARD.encode(format!("{}:{name}", self.family()))
    }

    /// Whether a table has the column family. `None` if there is no such table.
    async fn has_family(&mut self, table: &str) -> Result<Option<bool>> {
        let answer = self.http.ask(Method::GET, &[table, "schema"], &[], Vec::new()).await?;
        if answer.status == StatusCode::NOT_FOUND {
            return Ok(None);
        }
        let (schema, family) = (self.http.json::<Value>(answer)?, self.family());
        Ok(Some(schema["ColumnSchema"].as_array().into_iter().flatten().any(|known| known["name"] == family)))
    }

    /// Whether a table exists. It fails if the table lacks the family.
    async fn look_up(&mut self, table: &str) -> Result<bool> {
        match self.has_family(table).await? {
            Some(false) => Err(Error::Stopped(format!(
                "table {table} has no family `{}`; add it, or name another with `family`",
                self.family()
            ))),
            found => Ok(found.is_some()),
        }
    }

    async fn create_table(&mut self, table: &str) -> Result<()> {
        if !self.look_up(table).await? {
            // A PUT would replace a table that another partition has just made.
            let schema = json!({"name": table, "ColumnSchema": [{"name": self.family()}]});
            let answer =
                self.http.ask(Method::POST, &[table, "schema"], &[], schema.to_string().into()).await?;
            // The gateway answers 304 if another writer created the table first.
            if answer.status != StatusCode::NOT_MODIFIED {
                self.http.require(answer)?;
            }
        }
        self.tables.insert(table.to_owned());
        Ok(())
    }

    async fn put(&mut self, table: &str, records: &[&Record]) -> Result<Vec<Refusal>> {
        if !self.tables.contains(table) {
            self.create_table(table).await?;
        }
        let mut parts = Halving::new(records, REQUEST_BYTES);
        while let Some(part) = parts.next_part() {
            let rows = part.iter().map(|record| &record.body[..]).collect::<Vec<_>>().join(&b',');
            // The row in the path is ignored when the body has its own.
            let body = [b"{\"Row\":[", &rows[..], b"]}"].concat();
            let answer = self.http.ask(Method::PUT, &[table, "rows"], &[], body).await?;
            let is_too_large = is_about_a_large_cell(&String::from_utf8_lossy(&answer.body));
            match answer.status == StatusCode::PAYLOAD_TOO_LARGE || is_too_large {
                true => parts.refuse(part, "the event is larger than HBase takes".into()),
                false => _ = self.http.require(answer)?,
            }
        }
        Ok(parts.refusals)
    }

    /// The last key that a scan from `since_ms` must reach. Unlike a scanner, this call reports HBase failures.
    async fn final_key(&mut self, table: &str, since_ms: i64) -> Result<Option<Vec<u8>>> {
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
        let answer = self.http.ask(Method::GET, &[table, "*"], &query, Vec::new()).await?;
        Ok(last_key(&self.http.json::<Value>(answer)?))
    }

    /// Reads a scanner. A failed scanner looks like a finished one, so its end is trusted only from `final_key` on.
    async fn read_scanner(
        &mut self,
        table: &str,
        scanner: &str,
        final_key: Option<Vec<u8>>,
        each: RowVisitor<'_>,
    ) -> Result<()> {
        // A page may end in the middle of a row, so the last row's cells are kept.
        let (names, mut key, mut cells) =
            (SCANNED.map(|name| self.column(name)), Value::Null, HashMap::new());
        let mut reached: Option<Vec<u8>> = None;
        loop {
            let answer = self.http.ask(Method::GET, &[table, "scanner", scanner], &[], Vec::new()).await?;
            if answer.status == StatusCode::NO_CONTENT && reached < final_key {
                return Err(Error::Sink(format!(
                    "HBase's scan of table {table} ended before its last row; see its gateway's log, and try again"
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
                        each(
                            (cell["timestamp"].as_i64().unwrap_or(0), identity::parse(producer, seq)),
                            table,
                            &key,
                        );
                    }
                }
            }
        }
    }
}

#[async_trait]
impl Target for Hbase {
    fn encode(&mut self, rows: &Rows, columns: Vec<Column<'_>>, each: &mut dyn FnMut(usize, Encoded)) {
        let places = Naming::places(self.naming.as_mut(), rows, &columns);
        let (columns, identity) = (cells::leaves(columns), Identity::of(&rows.batch));
        let names: Vec<_> = columns
            .iter()
            .map(|column| column.path.as_str())
            .chain([CHANNEL_COLUMN])
            .map(|name| self.column(name))
            .collect();
        let start = self.sender.spec.key.as_ref().map(|path| cells::find(&columns, path));
        let encode = |row, place| {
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
            Ok((place, None, body.into()))
        };
        for (row, place) in places.into_iter().enumerate() {
            each(row, place.and_then(|place| encode(row, place)));
        }
    }

    async fn probe(&mut self) -> Result<()> {
        let answer = self.http.ask(Method::GET, &["version", "rest"], &[], Vec::new()).await?;
        self.http.require(answer)?;
        self.existing_tables().await.map(drop)
    }

    async fn send(&mut self, parcels: &[Parcel]) -> Result<Vec<Refusal>> {
        let (mut by_place, mut refusals) = (BTreeMap::<_, Vec<_>>::new(), Vec::new());
        for record in parcels.iter().flat_map(|parcel| &parcel.records) {
            by_place.entry(&record.place).or_default().push(record);
        }
        for (place, records) in by_place {
            refusals.extend(self.put(&self.table(place), &records).await?);
        }
        Ok(refusals)
    }

    async fn scan(&mut self, since_ms: i64, each: Visitor<'_>) -> Result<()> {
        self.scan_rows(since_ms, &mut |held, _, _| each(held)).await
    }

    /// Deletes events. A row key may start with a field of its event, so the rows are found by scanning.
    async fn delete(&mut self, events: &[Identity]) -> Result<()> {
        let mut rows = Vec::new();
        let mut note = |(received_ms, identity): Held, table: &str, key: &Value| {
            if identity.is_some_and(|(producer, seq)| {
                events.binary_search(&Identity { received_ms, producer, seq }).is_ok()
            }) {
                let key = BASE64_STANDARD.decode(key.as_str().unwrap_or_default()).unwrap_or_default();
                rows.push((table.to_owned(), String::from_utf8_lossy(&key).into_owned()));
            }
        };
        self.scan_rows(events.first().map_or(0, |first| first.received_ms), &mut note).await?;
        for (table, key) in rows {
            let answer = self.http.ask(Method::DELETE, &[&table, &key], &[], Vec::new()).await?;
            self.http.require(answer)?;
        }
        Ok(())
    }
}

impl Hbase {
    async fn scan_rows(&mut self, since_ms: i64, each: RowVisitor<'_>) -> Result<()> {
        let scan = json!({
            "column": SCANNED.map(|name| self.column(name)), "startTime": since_ms, "endTime": i64::MAX,
            "batch": 10_000, "caching": 10_000, "cacheBlocks": false,
        });
        for table in &self.existing_tables().await? {
            let final_key = self.final_key(table, since_ms).await?;
            let answer =
                self.http.ask(Method::PUT, &[table, "scanner"], &[], scan.to_string().into()).await?;
            let location = self.http.require(answer)?.location.unwrap_or_default();
            let scanner = location.rsplit('/').next().unwrap_or_default();
            let outcome = self.read_scanner(table, scanner, final_key, each).await;
            _ = self.http.ask(Method::DELETE, &[table, "scanner", scanner], &[], Vec::new()).await;
            outcome?;
        }
        Ok(())
    }
}
