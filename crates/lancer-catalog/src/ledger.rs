//! The ledger's counts, and consistent views of a stream's checkpoints.

use lancer_model::{Count, Counts, DIGEST_MODULUS, Minutes, Stream, StreamId};
use sqlx::{Any, AnyConnection, Transaction};

use crate::{Catalog, Checkpoint, DataFile, LEDGER, Position, Result};

/// How long results, and the ledger's counts by minute, are kept. Its totals are kept for ever.
pub const HISTORY_MS: i64 = 14 * 86_400_000;

const TOTAL: i64 = -1;

/// A stream's checkpoints, all as of one moment.
#[derive(Debug, Clone, Default)]
pub struct Survey {
    checkpoints: Vec<Checkpoint>,
}

impl Survey {
    /// A reader's checkpoint. A checkpoint that was never claimed is at the very start.
    pub fn of(&self, reader: &str, partition: u32) -> Checkpoint {
        let found = self.checkpoints.iter().find(|at| at.reader == reader && at.partition == partition);
        found.cloned().unwrap_or_else(|| Checkpoint {
            reader: reader.to_owned(),
            partition,
            ..Checkpoint::default()
        })
    }

    /// Every checkpoint, those of sinks that have been removed included.
    pub fn all(&self) -> &[Checkpoint] {
        &self.checkpoints
    }

    /// A reader's counts over all partitions.
    pub fn counts(&self, reader: &str) -> Counts {
        self.checkpoints.iter().filter(|at| at.reader == reader).map(|at| at.counts).sum()
    }
}

pub(crate) async fn add(
    tx: &mut AnyConnection,
    (stream, reader, part): (i64, &str, i64),
    minutes: &Minutes,
) -> Result<()> {
    for (minute, counts) in minutes.iter().chain([(TOTAL, minutes.total())]) {
        for (name, value) in counts.by_name() {
            let upsert = sql!(
                "INSERT INTO counts VALUES ($1, $2, $3, $4, $5, $6) ON CONFLICT (stream, minute_ms, reader, part, name)
                 DO UPDATE SET value = (counts.value + excluded.value) % $7",
                stream,
                minute,
                reader,
                part,
                name,
                value,
                if name == "digest" { DIGEST_MODULUS } else { i64::MAX },
            );
            upsert.execute(&mut *tx).await?;
        }
    }
    Ok(())
}

/// The checkpoints, each with the sum of its counts over these minutes.
async fn survey(tx: &mut AnyConnection, stream: StreamId, (first, last): (i64, i64)) -> Result<Survey> {
    type Row =
        (String, i64, i64, i64, i64, i64, i64, i64, i64, i64, i64, i64, Option<String>, Option<String>);
    let rows: Vec<Row> = select!(
        "SELECT reader, part, next_offset, events, clock_ms, published_offset, published_ms, is_published, replays,
             has_adopted, schema_version, erasures, erasure_error, error
         FROM checkpoints WHERE stream = $1",
        stream.0,
    )
    .fetch_all(&mut *tx)
    .await?;
    let sums: Vec<(String, i64, String, i64)> = select!(
        "SELECT reader, part, name, CAST(SUM(value) AS BIGINT) FROM counts
         WHERE stream = $1 AND minute_ms BETWEEN $2 AND $3 GROUP BY reader, part, name",
        stream.0,
        first,
        last,
    )
    .fetch_all(&mut *tx)
    .await?;

    let checkpoint = |(
        reader,
        part,
        offset,
        events,
        clock_ms,
        published_offset,
        published_ms,
        is_published,
        replays,
        has_adopted,
        schema,
        erasures,
        erasure_error,
        error,
    ): Row| {
        let own = sums.iter().filter(|sum| sum.0 == reader && sum.1 == part);
        Checkpoint {
            counts: own.map(|(_, _, name, value)| Counts::named(name, *value)).sum(),
            reader,
            partition: part as u32,
            position: Position::from_row(offset, events, clock_ms),
            published_offset: published_offset as u64,
            published_ms,
            is_published: is_published == 1,
            replays: replays as u32,
            has_adopted: has_adopted == 1,
            schema: schema.try_into().ok(),
            erasures: erasures as u32,
            erasure_error,
            error,
        }
    };
    Ok(Survey { checkpoints: rows.into_iter().map(checkpoint).collect() })
}

/// A consistent snapshot of the catalog, for any number of queries.
pub struct View(Transaction<'static, Any>);

impl View {
    /// A stream's checkpoints, with their counts from a minute on, or over all time.
    pub async fn survey(&mut self, stream: StreamId, since_ms: Option<i64>) -> Result<Survey> {
        survey(&mut self.0, stream, since_ms.map_or((TOTAL, TOTAL), |since| (since.max(0), i64::MAX))).await
    }

    /// A sink's [`Count::Digest`] and [`Count::Digested`] by minute. Minutes past [`HISTORY_MS`] are summed by hour.
    pub async fn digests(&mut self, stream: StreamId, sink: &str) -> Result<Minutes> {
        let query = select!(
            "SELECT minute_ms, name, value FROM counts WHERE stream = $1 AND reader = $2 AND minute_ms >= 0 AND name LIKE 'digest%'
             UNION ALL SELECT hour_ms, name, value FROM digests WHERE stream = $1 AND reader = $2",
            stream.0,
            sink,
        );
        let (rows, mut minutes): (Vec<(i64, String, i64)>, _) =
            (query.fetch_all(&mut *self.0).await?, Minutes::default());
        rows.into_iter().for_each(|(minute, name, value)| *minutes.at(minute) += Counts::named(&name, value));
        Ok(minutes)
    }

    /// The files that a sink has committed.
    pub async fn files(&mut self, stream: StreamId, sink: &str) -> Result<Vec<DataFile>> {
        self.files_between(stream, sink, "", "\u{10FFFF}").await
    }

    /// Returns a sink's files whose paths sort from `first` up to `end`.
    pub async fn files_between(
        &mut self,
        stream: StreamId,
        sink: &str,
        first: &str,
        end: &str,
    ) -> Result<Vec<DataFile>> {
        let rows: Vec<FileRow> = select!(
            "SELECT url, path, events, min_time_us, max_time_us, received_ms, hash, digest, schema_version FROM files
             WHERE stream = $1 AND sink = $2 AND path >= $3 AND path < $4 ORDER BY path",
            stream.0,
            sink,
            first,
            end,
        )
        .fetch_all(&mut *self.0)
        .await?;
        Ok(rows.into_iter().map(file_of).collect())
    }

    /// Returns a sink's files that may have events with `_time` in a range, sorted by path.
    pub async fn files_during(
        &mut self,
        stream: StreamId,
        sink: &str,
        times_us: &std::ops::RangeInclusive<i64>,
    ) -> Result<Vec<DataFile>> {
        // With an ORDER BY, SQLite would choose the index of paths.
        let mut rows: Vec<FileRow> = select!(
            "SELECT url, path, events, min_time_us, max_time_us, received_ms, hash, digest, schema_version FROM files
             WHERE stream = $1 AND sink = $2 AND max_time_us >= $3 AND min_time_us <= $4",
            stream.0,
            sink,
            *times_us.start(),
            *times_us.end(),
        )
        .fetch_all(&mut *self.0)
        .await?;
        rows.sort_by(|a, b| a.1.cmp(&b.1));
        Ok(rows.into_iter().map(file_of).collect())
    }
}

type FileRow = (Option<String>, String, i64, i64, i64, i64, Option<String>, Option<i64>, Option<i64>);

fn file_of((url, path, events, min, max, received_ms, hash, digest, schema): FileRow) -> DataFile {
    let (events, schema) = (events as u64, schema.map(|version| version as u32));
    DataFile { url, path, events, time_us: (min, max), received_ms, hash, digest, schema }
}

impl Catalog {
    /// Starts a consistent view. Drop it soon: it holds a connection.
    pub async fn view(&self) -> Result<View> {
        Ok(View(self.readers.begin().await?))
    }

    /// A stream's checkpoints, with their counts over all time.
    pub async fn survey(&self, stream: StreamId) -> Result<Survey> {
        self.view().await?.survey(stream, None).await
    }

    /// How many events a partition accepted in each minute. Events of expired minutes are under minute 0.
    pub async fn accepted_by_minute(&self, stream: StreamId, partition: u32) -> Result<Minutes> {
        let rows: Vec<(i64, i64)> = select!(
            "SELECT minute_ms, value FROM counts WHERE stream = $1 AND reader = $2 AND part = $3 AND name = 'accepted'",
            stream.0,
            LEDGER,
            i64::from(partition),
        )
        .fetch_all(&self.readers)
        .await?;
        let mut minutes = Minutes::default();
        for (minute, accepted) in rows {
            minutes.at(minute.max(0))[Count::Accepted] += accepted;
            if minute != TOTAL {
                minutes.at(0)[Count::Accepted] -= accepted;
            }
        }
        Ok(minutes)
    }

    /// Deletes a stream's counts by minute that are past [`HISTORY_MS`], and rolls such results up by day.
    pub async fn forget_history(&self, stream: &Stream, now_ms: i64) -> Result<()> {
        let before = Minutes::start_of(now_ms - HISTORY_MS) - 60_000;
        let mut tx = self.writers.begin().await?;
        let fold = sql!(
            "INSERT INTO digests SELECT stream, reader, minute_ms - minute_ms % 3600000 AS hour_ms, name, SUM(value) FROM counts
             WHERE stream = $1 AND minute_ms BETWEEN 0 AND $2 AND name LIKE 'digest%' GROUP BY stream, reader, hour_ms, name
             ON CONFLICT (stream, reader, hour_ms, name) DO UPDATE SET value = digests.value + excluded.value",
            stream.id.0,
            before
        );
        fold.execute(&mut *tx).await?;
        sql!("DELETE FROM counts WHERE stream = $1 AND minute_ms BETWEEN 0 AND $2", stream.id.0, before)
            .execute(&mut *tx)
            .await?;
        tx.commit().await?;
        self.forget_results(stream, before, now_ms).await
    }
}
