//! The figures of deleted streams that past days' reports still need.

use lancer_model::{Period, Stream, StreamId, clock, now_ms};
use sqlx::AnyConnection;

use crate::{Catalog, Result};

/// Kept for as long as a report can be requested, or used in a comparison.
const KEPT_MS: i64 = 400 * Period::DAY.ms();

/// A stream that has been deleted.
#[derive(Debug, Clone)]
pub struct DeletedStream {
    /// The id that it had.
    pub id: StreamId,
    /// Its name.
    pub name: String,
    /// The stream's owner.
    pub owner: Option<String>,
    /// The day on which it was created, in its zone.
    pub first_day: String,
}

/// Copies the daily figures of a stream that is about to be deleted.
pub(crate) async fn keep(tx: &mut AnyConnection, stream: &Stream) -> Result<()> {
    let (id, zone) = (stream.id.0, &stream.spec.time.zone);
    let [first_day, last_day, forgotten] =
        [stream.created_ms, now_ms(), clock::proved_ms() - KEPT_MS].map(|ms| zone.day_of(ms));
    let owner = stream.spec.owner.as_ref().map(|owner| owner.replace('\0', ""));
    for step in [
        sql!("DELETE FROM deleted_streams WHERE last_day < $1", forgotten),
        sql!(
            "INSERT INTO deleted_streams VALUES ($1, $2, $3, $4, $5) ON CONFLICT DO NOTHING",
            id,
            stream.name(),
            owner,
            first_day,
            last_day
        ),
        sql!(
            "INSERT INTO deleted_counts SELECT stream, day, reader, name, value FROM daily_counts WHERE stream = $1",
            id
        ),
        sql!(
            "INSERT INTO deleted_verdicts SELECT stream, day, severity, windows, rule FROM daily_verdicts WHERE stream = $1",
            id
        ),
    ] {
        step.execute(&mut *tx).await?;
    }
    Ok(())
}

impl Catalog {
    /// The deleted streams that existed on a day.
    pub async fn deleted_streams(&self, day: &str) -> Result<Vec<DeletedStream>> {
        let query = select!(
            "SELECT id, name, owner, first_day FROM deleted_streams WHERE first_day <= $1 AND $1 <= last_day",
            day
        );
        let stream =
            |(id, name, owner, first_day)| DeletedStream { id: StreamId(id), name, owner, first_day };
        Ok(query.fetch_all(&self.readers).await?.into_iter().map(stream).collect())
    }
}
