//! Rules' partial states, on their way from the partitions to the global reduce.

use std::ops::Range;

use lancer_model::StreamId;
use sqlx::AnyConnection;

use crate::{Catalog, Claim, RESULTS, Result};

/// One partition's share of one slice of arrival time, for one rule version.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Partial {
    /// The rule version.
    pub version: i64,
    /// The slice's start.
    pub window_ms: i64,
    /// The state, in the quality engine's own format.
    pub state: Vec<u8>,
}

pub(crate) async fn store(
    tx: &mut AnyConnection,
    claim: &Claim,
    partials: Vec<Partial>,
    merged: Vec<(i64, i64)>,
) -> Result<()> {
    let stream = claim.stream.0;
    for Partial { version, window_ms, state } in partials {
        // A clock that has gone back may pass a slice twice. The second partial gets a negative `part` of its own.
        for part in [i64::from(claim.partition), -fastrand::i64(1..)] {
            let insert = sql!(
                "INSERT INTO partials VALUES ($1, $2, $3, $4, $5) ON CONFLICT DO NOTHING",
                stream,
                version,
                window_ms,
                part,
                &state,
            );
            if insert.execute(&mut *tx).await?.rows_affected() > 0 {
                break;
            }
        }
    }
    for (version, before_ms) in merged {
        let delete = sql!(
            "DELETE FROM partials WHERE stream = $1 AND version = $2 AND window_ms < $3",
            stream,
            version,
            before_ms
        );
        delete.execute(&mut *tx).await?;
    }
    Ok(())
}

/// Makes the reducer start again. It may have read the partials that are about to move, or be about to delete them as old.
pub(crate) async fn fence_reducer(tx: &mut AnyConnection, stream: StreamId) -> Result<()> {
    let raise =
        sql!("UPDATE checkpoints SET epoch = epoch + 1 WHERE stream = $1 AND reader = $2", stream.0, RESULTS);
    Ok(raise.execute(&mut *tx).await.map(drop)?)
}

/// Moves later partials back into the given slices. Each gets its own negative `part`, so that it replaces no other.
pub(crate) async fn step_back(tx: &mut AnyConnection, claim: &Claim, slices: Vec<(i64, i64)>) -> Result<()> {
    for (version, slice_ms) in slices {
        let update = sql!(
            "UPDATE partials SET window_ms = $4, part = -(window_ms * 2048 + part)
             WHERE stream = $1 AND version = $2 AND part = $3 AND window_ms > $4",
            claim.stream.0,
            version,
            i64::from(claim.partition),
            slice_ms,
        );
        update.execute(&mut *tx).await?;
    }
    Ok(())
}

impl Catalog {
    /// A rule version's partials for windows that start in this range, oldest first.
    pub async fn partials(&self, stream: StreamId, version: i64, starts: Range<i64>) -> Result<Vec<Partial>> {
        let rows: Vec<(i64, Vec<u8>)> = select!(
            "SELECT window_ms, state FROM partials WHERE stream = $1 AND version = $2 AND window_ms >= $3 AND window_ms < $4
             ORDER BY window_ms, part",
            stream.0,
            version,
            starts.start,
            starts.end,
        )
        .fetch_all(&self.readers)
        .await?;
        Ok(rows.into_iter().map(|(window_ms, state)| Partial { version, window_ms, state }).collect())
    }

    /// The rule versions that have any partial.
    pub async fn versions_with_partials(&self, stream: StreamId) -> Result<Vec<i64>> {
        let rows: Vec<(i64,)> = select!("SELECT DISTINCT version FROM partials WHERE stream = $1", stream.0)
            .fetch_all(&self.readers)
            .await?;
        Ok(rows.into_iter().map(|(version,)| version).collect())
    }

    /// The start of a rule version's first window, from an instant on, that has a partial.
    pub async fn first_partial(&self, stream: StreamId, version: i64, from_ms: i64) -> Result<Option<i64>> {
        let row: Option<(i64,)> = select!(
            "SELECT window_ms FROM partials WHERE stream = $1 AND version = $2 AND window_ms >= $3 ORDER BY window_ms LIMIT 1",
            stream.0,
            version,
            from_ms,
        )
        .fetch_optional(&self.readers)
        .await?;
        Ok(row.map(|(window_ms,)| window_ms))
    }
}
