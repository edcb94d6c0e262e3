//! Erasures, and removing erased events from rules' results.
//!
//! An erasure is stored as a version byte, and then zstd of its JSON.

use std::collections::HashMap;
use std::sync::Arc;

use lancer_model::api::RuleResult;
use lancer_model::{Erasure, Period, Stream, StreamId};
use lancer_tasks::{blocking, lock};
use sqlx::AnyConnection;

use crate::{Catalog, Edit, Error, Result, Revising, partials, results};

const VERSION: u8 = 1;

/// For each stream: how many erasures it had when they were read, and their events that were in the buffer.
pub(crate) type Hidden = std::sync::Mutex<HashMap<StreamId, (u32, Arc<Erasure>)>>;

fn pack(erasure: &Erasure) -> std::io::Result<Vec<u8>> {
    let mut encoder = std::io::BufWriter::new(zstd::Encoder::new(vec![VERSION], 3)?);
    serde_json::to_writer(&mut encoder, erasure)?;
    encoder.into_inner()?.finish()
}

fn unpack(body: &[u8]) -> Result<Erasure> {
    let json = body.strip_prefix(&[VERSION]).and_then(|packed| zstd::Decoder::new(packed).ok());
    json.and_then(|json| serde_json::from_reader(std::io::BufReader::new(json)).ok())
        .ok_or_else(|| Error::Unreadable("an erasure is damaged, or from a newer Lancer".into()))
}

/// Stores an erasure, and restarts the reducer, which may hold samples of the events.
pub(crate) async fn add(tx: &mut AnyConnection, stream: &Stream, body: &[u8]) -> Result<()> {
    sql!("INSERT INTO erasures VALUES ($1, $2, $3)", stream.id.0, i64::from(stream.erasures), body)
        .execute(&mut *tx)
        .await?;
    partials::fence_reducer(tx, stream.id).await
}

impl Catalog {
    /// Stores an erasure. From then on no reader of the buffer is given its events, and each channel removes them.
    pub async fn erase(&self, known: Arc<Stream>, erasure: Arc<Erasure>) -> Result<Arc<Stream>> {
        let packed = blocking(move || pack(&erasure)).await.map_err(sqlx::Error::Io)?;
        let names = vec![known.name().to_owned()];
        let count = move |_, revising: Revising| {
            let mut stream =
                revising.stream.filter(|stream| stream.id == known.id).ok_or(Error::Superseded)?;
            stream.erasures += 1;
            Ok(stream)
        };
        Ok(self.revise(names, Edit { erasure: Some(packed), ..Edit::default() }, count).await?.remove(0))
    }

    /// A stream's erasure with a number, counting from 1. It is empty once it has been forgotten.
    pub async fn erasure(&self, stream: StreamId, number: u32) -> Result<Erasure> {
        let query = select!(
            "SELECT body FROM erasures WHERE stream = $1 AND number = $2",
            stream.0,
            i64::from(number)
        );
        match query.fetch_optional(&self.readers).await? {
            Some::<(Vec<u8>,)>((body,)) => blocking(move || unpack(&body)).await,
            None => Ok(Erasure::default()),
        }
    }

    /// The numbers of a stream's erasures that have not been forgotten.
    pub async fn erasure_numbers(&self, stream: StreamId) -> Result<Vec<u32>> {
        let query = select!("SELECT number FROM erasures WHERE stream = $1 ORDER BY number", stream.0);
        Ok(query.fetch_all(&self.readers).await?.into_iter().map(|(number,): (i64,)| number as u32).collect())
    }

    /// Deletes an erasure, once its events have left every sink and the buffer.
    pub async fn forget_erasure(&self, stream: StreamId, number: u32) -> Result<()> {
        sql!("DELETE FROM erasures WHERE stream = $1 AND number = $2", stream.0, i64::from(number))
            .execute(&self.writers)
            .await?;
        lock(&self.hidden).remove(&stream);
        Ok(())
    }

    /// The erased events that a stream's buffer may still hold. It is usually answered from memory.
    pub async fn hidden(&self, stream: &Stream) -> Result<Arc<Erasure>> {
        if let Some((_, known)) =
            lock(&self.hidden).get(&stream.id).filter(|(count, _)| *count >= stream.erasures)
        {
            return Ok(known.clone());
        }
        let mut events = Vec::new();
        for number in self.erasure_numbers(stream.id).await? {
            events.extend(
                self.erasure(stream.id, number).await?.events().iter().filter(|event| event.offset.is_some()),
            );
        }
        let hidden = Arc::new(Erasure::new(events, stream.spec.source.is_some()));
        let mut all = lock(&self.hidden);
        all.retain(|id, _| self.stream_by_id(*id).is_some());
        all.insert(stream.id, (stream.erasures, hidden.clone()));
        Ok(hidden)
    }

    /// Deletes the samples and causes of every window in which an erased event may have arrived, and those in the
    /// alerts' history. A sample has no identity, so other events' samples are deleted too.
    pub async fn erase_samples(&self, erased: &Stream, erasure: &Erasure) -> Result<()> {
        for stream in self.streams().values() {
            let queries = stream.queries_of(erased.name());
            if stream.id == erased.id || !queries.is_empty() {
                self.erase_samples_in(stream.id, &queries, erasure).await?;
            }
        }
        Ok(())
    }

    /// Erases one stream's samples. The rules in `queries` can have events of any time.
    async fn erase_samples_in(&self, stream: StreamId, queries: &[&str], erasure: &Erasure) -> Result<()> {
        let mut arrivals = Vec::from_iter(erasure.events().iter().map(|event| event.received_ms));
        arrivals.sort_unstable();
        let mut after = (arrivals.first().map_or(i64::MAX, |first| *first), i64::MIN, i64::MIN);
        loop {
            let page = self.results_until(stream, None, after, i64::MAX).await?;
            let Some(last) = page.last() else { break };
            after = last.cursor();
            for mut window in page {
                let start = window.results.iter().find_map(|result| result.window_start);
                let start = start.filter(|_| !queries.contains(&window.rule.as_str()));
                // A window of event time closes after its end, and may have events that arrived before its start.
                let early_ms = if window.closed_ms == window.end_ms { 0 } else { Period::DAY.ms() };
                let from_ms = start.map_or(0, |start| start.as_millisecond() - early_ms);
                let first = arrivals.get(arrivals.partition_point(|ms| *ms < from_ms));
                if first.is_some_and(|ms| *ms < window.closed_ms)
                    && window.results.iter_mut().map(RuleResult::drop_evidence).filter(|had| *had).count() > 0
                {
                    let (body, packed) = results::encode(&window.results)?;
                    let update = sql!(
                        "UPDATE results SET body = $4, packed = $5 WHERE stream = $1 AND version = $2 AND end_ms = $3",
                        stream.0,
                        window.version,
                        window.end_ms,
                        body,
                        packed
                    );
                    update.execute(&self.writers).await?;
                }
            }
        }
        self.erase_samples_of_alerts(stream, arrivals.first().copied().unwrap_or(i64::MAX)).await
    }

    async fn erase_samples_of_alerts(&self, stream: StreamId, since_ms: i64) -> Result<()> {
        let query = select!(
            "SELECT at_ms, body FROM alert_changes WHERE stream = $1 AND at_ms >= $2",
            stream.0,
            since_ms
        );
        let changes: Vec<(i64, String)> = query.fetch_all(&self.readers).await?;
        for (at_ms, body) in changes {
            let mut change: lancer_model::api::AlertChange = serde_json::from_str(&body)?;
            if change.alert.result.drop_evidence() {
                let update = sql!(
                    "UPDATE alert_changes SET body = $4 WHERE stream = $1 AND at_ms = $2 AND body = $3",
                    stream.0,
                    at_ms,
                    body,
                    serde_json::to_string(&change)?
                );
                update.execute(&self.writers).await?;
            }
        }
        Ok(())
    }

    /// Empties SQLite's write-ahead log, which has earlier versions of rows.
    pub async fn purge_log(&self) -> Result<()> {
        if self.node().is_none() {
            sqlx::raw_sql("PRAGMA wal_checkpoint(TRUNCATE)").execute(&self.writers).await?;
        }
        Ok(())
    }
}
