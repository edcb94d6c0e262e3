//! Alerts, their receivers, and the outbox between them.
//!
//! Results, the alerts that they change and the messages that those cause are stored in one
//! transaction. So a crash neither loses a message nor makes one twice.

use std::collections::{HashMap, HashSet};

use lancer_model::api::{AlertChange, ReceiverStatus};
use lancer_model::{ReceiverSpec, StreamId};
use sqlx::{Any, AnyConnection, Transaction};
use tokio::sync::watch;

use crate::{Catalog, Claim, Commit, Findings, Result, checkpoints, results};

/// Limited because every change of a stream's alerts reads all receivers.
const MAX_RECEIVERS: usize = 5000;

/// A message on its way to a receiver.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Letter {
    /// The receiver.
    pub receiver: String,
    /// When it was written. With `id`, this orders a receiver's letters.
    pub created_ms: i64,
    /// Unique among all letters.
    pub id: String,
    /// The message, in the alerts' own format.
    pub body: String,
}

/// One stream's alerts, locked until they are committed or dropped. Do not keep it for long.
pub struct LockedAlerts {
    tx: Transaction<'static, Any>,
    catalog: Catalog,
    stream: StreamId,
    /// The alerts' state, in their own format. Empty at first.
    pub state: String,
    /// Every receiver.
    pub receivers: Vec<ReceiverSpec>,
}

impl LockedAlerts {
    /// Stores findings with the alerts, and moves a checkpoint too if they have one.
    pub async fn add(&mut self, findings: Findings, progress: Option<(&Claim, Commit)>) -> Result<()> {
        let zone = self.catalog.zone_of(self.stream);
        if let Some((claim, commit)) = progress {
            checkpoints::store(&mut self.tx, claim, &zone, commit).await?;
        }
        results::store(&mut self.tx, self.stream, &zone, findings).await
    }

    /// Adds a change to the alerts' history.
    pub async fn log(&mut self, change: &AlertChange) -> Result<()> {
        let (at_ms, body) = (change.at.as_millisecond(), serde_json::to_string(change)?);
        sql!("INSERT INTO alert_changes VALUES ($1, $2, $3)", self.stream.0, at_ms, body)
            .execute(&mut *self.tx)
            .await?;
        Ok(())
    }

    /// Stores the alerts' new state and their letters. `due_ms` is when the alerts must be evaluated again.
    pub async fn commit(mut self, due_ms: Option<i64>, letters: Vec<Letter>) -> Result<()> {
        let update = sql!(
            "UPDATE alerts SET due_ms = $2, body = $3 WHERE stream = $1",
            self.stream.0,
            due_ms,
            self.state
        );
        update.execute(&mut *self.tx).await?;
        let has_letters = !letters.is_empty();
        for letter in letters {
            post(&mut self.tx, letter).await?;
        }
        self.tx.commit().await?;
        self.catalog.posted.send_if_modified(|()| has_letters);
        Ok(())
    }
}

async fn post(tx: &mut AnyConnection, Letter { receiver, created_ms, id, body }: Letter) -> Result<()> {
    Ok(sql!("INSERT INTO outbox VALUES ($1, $2, $3, $4)", receiver, created_ms, id, body)
        .execute(tx)
        .await
        .map(drop)?)
}

async fn receivers(connection: &mut AnyConnection) -> Result<Vec<ReceiverSpec>> {
    let rows: Vec<(String,)> =
        select!("SELECT body FROM receivers ORDER BY name").fetch_all(connection).await?;
    rows.iter().map(|(body,)| Ok(serde_json::from_str(body)?)).collect()
}

/// Fails if some of the `applied` receivers are new, and there would then be too many.
pub fn check_room_for_receivers<'a>(
    known: &'a [ReceiverSpec],
    applied: impl IntoIterator<Item = &'a ReceiverSpec>,
) -> Result<()> {
    let names: HashSet<&str> = known.iter().chain(applied).map(|spec| spec.receiver.as_str()).collect();
    if names.len() > known.len().max(MAX_RECEIVERS) {
        return Err(crate::Error::Refused(format!(
            "there would be {} receivers, and the limit is {MAX_RECEIVERS}; delete some with `lancer receivers delete`",
            names.len()
        )));
    }
    Ok(())
}

pub(crate) async fn store_receivers(tx: &mut AnyConnection, applied: &[ReceiverSpec]) -> Result<()> {
    if !applied.is_empty() {
        check_room_for_receivers(&receivers(&mut *tx).await?, applied)?;
    }
    for spec in applied {
        let upsert = sql!(
            "INSERT INTO receivers (name, body) VALUES ($1, $2) ON CONFLICT (name) DO UPDATE SET body = excluded.body",
            &spec.receiver,
            serde_json::to_string(spec)?,
        );
        upsert.execute(&mut *tx).await?;
    }
    Ok(())
}

impl Catalog {
    /// Locks a stream's alerts for a change.
    pub async fn lock_alerts(&self, stream: StreamId) -> Result<LockedAlerts> {
        let mut tx = self.writers.begin().await?;
        let lock = select!(
            "INSERT INTO alerts (stream, body) SELECT id, '' FROM streams WHERE id = $1
             ON CONFLICT (stream) DO UPDATE SET due_ms = alerts.due_ms RETURNING body",
            stream.0,
        );
        let (state,) = lock.fetch_optional(&mut *tx).await?.ok_or(crate::Error::Superseded)?;
        let receivers = receivers(&mut tx).await?;
        Ok(LockedAlerts { tx, catalog: self.clone(), stream, state, receivers })
    }

    /// The state of a stream's alerts. Empty at first.
    pub async fn alerts(&self, stream: StreamId) -> Result<String> {
        let row: Option<(String,)> = select!("SELECT body FROM alerts WHERE stream = $1", stream.0)
            .fetch_optional(&self.readers)
            .await?;
        Ok(row.unwrap_or_default().0)
    }

    /// The state of the alerts of every stream that has any.
    pub async fn all_alerts(&self) -> Result<HashMap<StreamId, String>> {
        let rows: Vec<(i64, String)> =
            select!("SELECT stream, body FROM alerts").fetch_all(&self.readers).await?;
        Ok(rows.into_iter().map(|(stream, body)| (StreamId(stream), body)).collect())
    }

    /// The newest changes of a stream's alerts from a time on.
    pub async fn alert_changes(
        &self,
        stream: StreamId,
        since_ms: i64,
        limit: usize,
    ) -> Result<Vec<AlertChange>> {
        let query = select!(
            "SELECT body FROM alert_changes WHERE stream = $1 AND at_ms >= $2 ORDER BY at_ms DESC LIMIT $3",
            stream.0,
            since_ms,
            limit as i64,
        );
        let rows: Vec<(String,)> = query.fetch_all(&self.readers).await?;
        rows.iter().map(|(body,)| Ok(serde_json::from_str(body)?)).collect()
    }

    /// Whether a receiver has yet to be given the report of a day.
    pub async fn awaits_report(&self, receiver: &str, day: &str) -> Result<bool> {
        let query = sql!("SELECT 1 FROM receivers WHERE name = $1 AND reported <> $2", receiver, day);
        Ok(query.fetch_optional(&self.readers).await?.is_some())
    }

    /// Puts the report of a day in the outbox, unless its receiver already has that report.
    pub async fn post_report(&self, day: &str, letter: Letter) -> Result<()> {
        let mut tx = self.writers.begin().await?;
        let update = sql!(
            "UPDATE receivers SET reported = $2 WHERE name = $1 AND reported <> $2",
            &letter.receiver,
            day
        );
        if update.execute(&mut *tx).await?.rows_affected() > 0 {
            post(&mut tx, letter).await?;
        }
        tx.commit().await?;
        self.posted.send_replace(());
        Ok(())
    }

    /// The streams whose alerts must be looked at by a time.
    pub async fn alerts_due(&self, by_ms: i64) -> Result<Vec<StreamId>> {
        let rows: Vec<(i64,)> =
            select!("SELECT stream FROM alerts WHERE due_ms <= $1", by_ms).fetch_all(&self.readers).await?;
        Ok(rows.into_iter().map(|(stream,)| StreamId(stream)).collect())
    }

    /// Every receiver, with its secrets.
    pub async fn receivers(&self) -> Result<Vec<ReceiverSpec>> {
        receivers(&mut *self.readers.acquire().await?).await
    }

    /// How each receiver's messages are faring.
    pub async fn receiver_statuses(&self) -> Result<Vec<ReceiverStatus>> {
        let query = select!(
            "SELECT name, (SELECT COUNT(*) FROM outbox WHERE receiver = name), dropped, error FROM receivers ORDER BY name"
        );
        let rows: Vec<(String, i64, i64, Option<String>)> = query.fetch_all(&self.readers).await?;
        let status = |(receiver, waiting, dropped, error): (_, i64, i64, _)| ReceiverStatus {
            receiver,
            waiting: waiting as u64,
            dropped: dropped as u64,
            error,
        };
        Ok(rows.into_iter().map(status).collect())
    }

    /// Forgets a receiver, and the letters that wait for it.
    pub async fn delete_receiver(&self, name: &str) -> Result<()> {
        sql!("DELETE FROM receivers WHERE name = $1", name).execute(&self.writers).await?;
        Ok(())
    }

    /// Changes whenever this process has put letters in the outbox.
    pub fn watch_outbox(&self) -> watch::Receiver<()> {
        self.posted.subscribe()
    }

    /// A receiver's oldest letter.
    pub async fn next_letter(&self, receiver: &str) -> Result<Option<Letter>> {
        let query = select!(
            "SELECT created_ms, id, body FROM outbox WHERE receiver = $1 ORDER BY created_ms, id LIMIT 1",
            receiver
        );
        let row = query.fetch_optional(&self.readers).await?;
        Ok(row.map(|(created_ms, id, body)| Letter { receiver: receiver.to_owned(), created_ms, id, body }))
    }

    /// Takes a letter out of the outbox. With an `error`, it counts as dropped.
    pub async fn settle_letter(&self, letter: &Letter, error: Option<&str>) -> Result<()> {
        let Letter { receiver, created_ms, id, .. } = letter;
        let mut tx = self.writers.begin().await?;
        sql!(
            "DELETE FROM outbox WHERE receiver = $1 AND created_ms = $2 AND id = $3",
            receiver,
            created_ms,
            id
        )
        .execute(&mut *tx)
        .await?;
        let update = sql!(
            "UPDATE receivers SET error = $2, dropped = dropped + $3 WHERE name = $1",
            receiver,
            error,
            i64::from(error.is_some())
        );
        update.execute(&mut *tx).await?;
        Ok(tx.commit().await?)
    }

    /// Records why a receiver is not taking its letters.
    pub async fn report_receiver_error(&self, receiver: &str, error: &str) -> Result<()> {
        sql!("UPDATE receivers SET error = $2 WHERE name = $1", receiver, error)
            .execute(&self.writers)
            .await?;
        Ok(())
    }
}
