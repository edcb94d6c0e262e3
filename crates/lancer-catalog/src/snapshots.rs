//! Snapshots of the identities seen in a partition, from which any reader can start.

use lancer_model::StreamId;

use crate::{Catalog, LEDGER, Position, Result};

/// What a reader knows at a position, in the buffer's own format.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Snapshot {
    /// Where it was taken.
    pub position: Position,
    /// The size of all batches before the position, for a buffer that cannot measure this itself.
    pub stored_bytes: u64,
    /// The reader's state at that position.
    pub state: Vec<u8>,
}

/// What a partition holds, as far as its ledger has counted.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Default)]
pub struct Usage {
    /// Where its buffer starts.
    pub start: Position,
    /// The first snapshot after the start.
    pub first_cut: Option<Position>,
    /// The ledger's position.
    pub counted: Position,
    /// The size of the batches from `start` to `counted`.
    pub bytes: u64,
}

pub(crate) async fn insert(
    tx: &mut sqlx::AnyConnection,
    stream: StreamId,
    partition: u32,
    snapshot: Snapshot,
    is_start: bool,
) -> Result<()> {
    let (part, offset) = (i64::from(partition), snapshot.position.offset as i64);
    if is_start {
        let delete = sql!(
            "DELETE FROM snapshots WHERE stream = $1 AND part = $2 AND next_offset <= $3",
            stream.0,
            part,
            offset
        );
        delete.execute(&mut *tx).await?;
    }
    let insert = sql!(
        "INSERT INTO snapshots VALUES ($1, $2, $3, $4, $5, $6, $7, $8) ON CONFLICT DO NOTHING",
        stream.0,
        part,
        offset,
        snapshot.position.events as i64,
        snapshot.position.clock_ms,
        i64::from(is_start),
        snapshot.state,
        snapshot.stored_bytes as i64,
    );
    Ok(insert.execute(tx).await.map(drop)?)
}

impl Catalog {
    /// Sets where a partition starts, unless that has been done.
    pub async fn begin(&self, stream: StreamId, partition: u32, start: Position) -> Result<()> {
        let mut tx = self.writers.begin().await?;
        sql!("UPDATE streams SET revision = revision WHERE id = $1", stream.0).execute(&mut *tx).await?;
        let insert = sql!(
            "INSERT INTO snapshots SELECT $1, $2, $3, 0, $4, 1, $5, 0 WHERE NOT EXISTS (SELECT 1 FROM snapshots WHERE stream = $1 AND part = $2)",
            stream.0,
            i64::from(partition),
            start.offset as i64,
            start.clock_ms,
            Vec::<u8>::new(),
        );
        insert.execute(&mut *tx).await?;
        Ok(tx.commit().await?)
    }

    /// What a partition holds.
    pub async fn usage(&self, stream: StreamId, partition: u32) -> Result<Usage> {
        let rows: Vec<(i64, i64, i64, i64, i64)> = select!(
            "SELECT * FROM (SELECT next_offset, events, clock_ms, stored_bytes, is_start FROM snapshots
               WHERE stream = $1 AND part = $2 AND next_offset >= (SELECT COALESCE(MAX(next_offset), 0) FROM snapshots
                 WHERE stream = $1 AND part = $2 AND is_start = 1) ORDER BY next_offset LIMIT 2) AS first
             UNION ALL SELECT next_offset, events, clock_ms, stored_bytes, 2 FROM checkpoints WHERE stream = $1 AND part = $2 AND reader = $3",
            stream.0,
            i64::from(partition),
            LEDGER,
        )
        .fetch_all(&self.readers)
        .await?;
        let of_kind = |kind| {
            rows.iter()
                .filter(|row| row.4 == kind)
                .map(|row| (Position::from_row(row.0, row.1, row.2), row.3 as u64))
                .min()
        };
        let [(start, start_bytes), (counted, counted_bytes)] =
            [1, 2].map(|kind| of_kind(kind).unwrap_or_default());
        Ok(Usage {
            start,
            first_cut: of_kind(0).map(|(cut, _)| cut),
            counted,
            bytes: counted_bytes.saturating_sub(start_bytes),
        })
    }

    /// Stores a snapshot. With `is_start` the buffer now starts there, and earlier ones are deleted.
    pub async fn save_snapshot(
        &self,
        stream: StreamId,
        partition: u32,
        snapshot: Snapshot,
        is_start: bool,
    ) -> Result<()> {
        let mut tx = self.writers.begin().await?;
        insert(&mut tx, stream, partition, snapshot, is_start).await?;
        Ok(tx.commit().await?)
    }

    /// The last snapshot that is at or before `offset`, or whose records all arrived before `time_ms`.
    /// It is never earlier than the buffer's start. `None` means the very beginning.
    pub async fn snapshot(
        &self,
        stream: StreamId,
        partition: u32,
        offset: u64,
        time_ms: i64,
    ) -> Result<Option<Snapshot>> {
        let row: Option<(i64, i64, i64, i64, Vec<u8>)> = select!(
            "SELECT next_offset, events, clock_ms, stored_bytes, state FROM snapshots
             WHERE stream = $1 AND part = $2 AND (is_start = 1 OR next_offset <= $3 OR clock_ms < $4)
             ORDER BY next_offset DESC LIMIT 1",
            stream.0,
            i64::from(partition),
            offset as i64,
            time_ms,
        )
        .fetch_optional(&self.readers)
        .await?;
        Ok(row.map(|(offset, events, clock, stored_bytes, state)| Snapshot {
            stored_bytes: stored_bytes as u64,
            position: Position::from_row(offset, events, clock),
            state,
        }))
    }

    /// Where a partition's buffer starts, and the furthest place in it that anything stored refers to.
    /// Its log must never hand out an offset below the second again.
    pub async fn extent(&self, stream: StreamId, partition: u32) -> Result<(u64, Position)> {
        let rows: Vec<(i64, i64, i64, i64)> = select!(
            "SELECT next_offset, events, clock_ms, is_start FROM snapshots WHERE stream = $1 AND part = $2
             UNION ALL SELECT next_offset, events, clock_ms, 0 FROM checkpoints
             WHERE stream = $1 AND part = $2 AND next_offset > 0",
            stream.0,
            i64::from(partition),
        )
        .fetch_all(&self.readers)
        .await?;
        let start = rows.iter().filter(|row| row.3 == 1).map(|row| row.0 as u64).max().unwrap_or(0);
        let furthest = rows.iter().map(|row| Position::from_row(row.0, row.1, row.2)).max();
        Ok((start, furthest.unwrap_or_default()))
    }
}
