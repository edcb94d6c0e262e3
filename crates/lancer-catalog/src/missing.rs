//! Loss before the gateway that no batch reports: an agent's losses, and records that a gateway rejected.

use lancer_model::api::AgentLoss;
use lancer_model::{Count, Counts, Minutes, Stream, now_ms};
use sqlx::AnyConnection;

use crate::{Catalog, LEDGER, Result, ledger, traffic};

impl Catalog {
    /// Counts events as missing.
    pub async fn count_missing(&self, stream: &Stream, events: u64) -> Result<()> {
        let mut tx = self.writers.begin().await?;
        add(&mut tx, stream, Counts::of(Count::Missing, events)).await?;
        Ok(tx.commit().await?)
    }

    /// Counts what an agent has lost since its last report, as missing and as an estimate. The call is idempotent.
    pub async fn count_agent_loss(
        &self,
        stream: &Stream,
        AgentLoss { spool, events }: &AgentLoss,
    ) -> Result<()> {
        let (mut tx, events) = (self.writers.begin().await?, (*events).min(1 << 48) as i64);
        let lock = select!(
            "INSERT INTO agent_losses VALUES ($1, $2, 0) ON CONFLICT (stream, spool) DO UPDATE SET spool = $2 RETURNING events",
            stream.name(),
            spool.replace('\0', "")
        );
        let (counted,): (i64,) = lock.fetch_one(&mut *tx).await?;
        if events > counted {
            let update = sql!(
                "UPDATE agent_losses SET events = $3 WHERE stream = $1 AND spool = $2",
                stream.name(),
                spool.replace('\0', ""),
                events
            );
            update.execute(&mut *tx).await?;
            let more =
                [Count::Missing, Count::Estimated].map(|count| Counts::of(count, (events - counted) as u64));
            add(&mut tx, stream, more.into_iter().sum()).await?;
            tx.commit().await?;
        }
        Ok(())
    }
}

/// Adds counts to the first partition's ledger. Its checkpoint is locked first, as in a normal commit.
async fn add(tx: &mut AnyConnection, stream: &Stream, counts: Counts) -> Result<()> {
    let lock = sql!(
        "INSERT INTO checkpoints (stream, reader, part, epoch) VALUES ($1, $2, 0, 0)
         ON CONFLICT (stream, reader, part) DO UPDATE SET epoch = checkpoints.epoch",
        stream.id.0,
        LEDGER
    );
    lock.execute(&mut *tx).await?;
    let (mut minutes, reader) = (Minutes::default(), (stream.id.0, LEDGER, 0));
    *minutes.at(now_ms()) = counts;
    ledger::add(tx, reader, &minutes).await?;
    traffic::add(tx, reader, &stream.spec.time.zone, &minutes, Default::default()).await
}
