//! The ledger over time: its counts by minute and by day, and how long events take to be committed.

use std::collections::{BTreeMap, HashMap};
use std::ops::Range;

use lancer_model::{Count, Counts, Minutes, StreamId, Zone, now_ms};
use sqlx::AnyConnection;

use crate::{Catalog, Result};

const DAILY: [Count; 5] = [Count::Accepted, Count::Bytes, Count::Missing, Count::Lost, Count::DeadLettered];

/// When the events of a commit happened and arrived.
#[derive(Debug, Clone, Copy, Default)]
pub struct Timing {
    /// How many there are.
    pub events: u64,
    /// The sum of the events' own times, in milliseconds since the epoch.
    pub times_ms: i128,
    /// The sum of the events' arrival times.
    pub arrivals_ms: i128,
}

/// What went through a stream in a period. Per-sink figures come from the worst sink.
#[derive(Debug, Clone, Copy, PartialEq, Default)]
pub struct Flow {
    /// The events that were accepted, missing, lost and dead-lettered, and the bytes accepted.
    pub counts: Counts,
    /// The mean time from an event's own time to its commit.
    pub delay_ms: Option<f64>,
    /// The mean time from an event's arrival to its commit.
    pub processing_ms: Option<f64>,
}

impl Flow {
    /// The events that went missing before the gateway, or were lost after it.
    pub fn lost(&self) -> u64 {
        self.counts.get(Count::Missing) + self.counts.get(Count::Lost)
    }

    /// Returns lost events as a percentage of all that were sent, if any were.
    pub fn loss_percent(&self) -> Option<f64> {
        let sent = self.counts.get(Count::Accepted) + self.counts.get(Count::Missing);
        (sent > 0).then(|| 100.0 * self.lost() as f64 / sent as f64)
    }

    /// Merges one reader's sum, keeping the maximum.
    fn meet(&mut self, name: &str, value: i64) {
        let theirs = Counts::named(name, value);
        DAILY.into_iter().for_each(|count| self.counts[count] = self.counts[count].max(theirs[count]));
    }
}

pub(crate) async fn add(
    tx: &mut AnyConnection,
    (stream, reader, part): (i64, &str, i64),
    zone: &Zone,
    minutes: &Minutes,
    timing: Timing,
) -> Result<()> {
    let mut days = BTreeMap::<_, Counts>::new();
    for (minute, counts) in minutes.iter() {
        let day = days.entry(zone.day_of(minute)).or_default();
        DAILY.into_iter().for_each(|count| day[count] += counts[count]);
    }
    for (day, counts) in &days {
        for (name, value) in counts.by_name() {
            let upsert = sql!(
                "INSERT INTO daily_counts VALUES ($1, $2, $3, $4, $5, $6)
                 ON CONFLICT (stream, day, reader, part, name) DO UPDATE SET value = daily_counts.value + excluded.value",
                stream,
                day,
                reader,
                part,
                name,
                value,
            );
            upsert.execute(&mut *tx).await?;
        }
    }
    if timing.events > 0 {
        let now_ms = now_ms();
        let since = |sum_ms: i128| (i128::from(now_ms) * i128::from(timing.events) - sum_ms).max(0) as f64;
        let upsert = sql!(
            "INSERT INTO delays VALUES ($1, $2, $3, $4, $5, $6, $7) ON CONFLICT (stream, minute_ms, sink, part) DO UPDATE
             SET events = delays.events + $5, delay_ms = delays.delay_ms + $6, processing_ms = delays.processing_ms + $7",
            stream,
            Minutes::start_of(now_ms),
            reader,
            part,
            timing.events as i64,
            since(timing.times_ms),
            since(timing.arrivals_ms),
        );
        upsert.execute(tx).await?;
    }
    Ok(())
}

impl Catalog {
    /// Returns a flow for each step of a range of whole minutes, for one stream or all. Streams with no traffic are absent.
    pub async fn flows(
        &self,
        stream: Option<StreamId>,
        times_ms: Range<i64>,
        step_ms: i64,
    ) -> Result<HashMap<StreamId, Vec<Flow>>> {
        let (first, last) = stream.map_or((i64::MIN, i64::MAX), |stream| (stream.0, stream.0));
        let counts = select!(
            "SELECT stream, (minute_ms - $3) / $5 AS step, name, CAST(SUM(value) AS BIGINT) FROM counts
             WHERE stream IN (SELECT id FROM streams WHERE id BETWEEN $1 AND $2) AND minute_ms >= $3 AND minute_ms < $4
                 AND name IN ('accepted', 'bytes', 'missing', 'lost', 'dead_lettered')
             GROUP BY stream, step, reader, name",
            first,
            last,
            times_ms.start,
            times_ms.end,
            step_ms,
        );
        let delays = select!(
            "SELECT stream, (minute_ms - $3) / $5 AS step, SUM(delay_ms) / SUM(events), SUM(processing_ms) / SUM(events) FROM delays
             WHERE stream IN (SELECT id FROM streams WHERE id BETWEEN $1 AND $2) AND minute_ms >= $3 AND minute_ms < $4
             GROUP BY stream, step, sink",
            first,
            last,
            times_ms.start,
            times_ms.end,
            step_ms,
        );
        let counts: Vec<(i64, i64, String, i64)> = counts.fetch_all(&self.readers).await?;
        let delays: Vec<(i64, i64, f64, f64)> = delays.fetch_all(&self.readers).await?;

        let (mut flows, none) = (HashMap::new(), || {
            times_ms.clone().step_by(step_ms as usize).map(|_| Flow::default()).collect::<Vec<_>>()
        });
        for (stream, step, name, value) in counts {
            flows.entry(StreamId(stream)).or_insert_with(none)[step as usize].meet(&name, value);
        }
        for (stream, step, delay_ms, processing_ms) in delays {
            let flow = &mut flows.entry(StreamId(stream)).or_insert_with(none)[step as usize];
            flow.delay_ms = Some(delay_ms.max(flow.delay_ms.unwrap_or(0.0)));
            flow.processing_ms = Some(processing_ms.max(flow.processing_ms.unwrap_or(0.0)));
        }
        Ok(flows)
    }

    /// The counts of a day such as `2026-12-01`, in each stream's own zone.
    pub async fn flows_on(&self, day: &str) -> Result<HashMap<StreamId, Flow>> {
        let query = select!(
            "SELECT stream, name, CAST(SUM(value) AS BIGINT) FROM (
                 SELECT stream, reader, name, value FROM daily_counts WHERE stream IN (SELECT id FROM streams) AND day = $1
                 UNION ALL
                 SELECT stream, reader, name, value FROM deleted_counts WHERE stream IN (SELECT id FROM deleted_streams) AND day = $1
             ) days GROUP BY stream, reader, name",
            day,
        );
        let (rows, mut flows): (Vec<(i64, String, i64)>, HashMap<_, Flow>) =
            (query.fetch_all(&self.readers).await?, HashMap::new());
        rows.into_iter()
            .for_each(|(stream, name, value)| flows.entry(StreamId(stream)).or_default().meet(&name, value));
        Ok(flows)
    }
}
