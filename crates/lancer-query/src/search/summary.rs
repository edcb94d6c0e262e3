//! Summaries of the events that a search finds: how many there are over time, and their patterns.

use std::collections::BTreeSet;
use std::sync::{Arc, Mutex};

use arrow::array::{Array, ArrayRef, AsArray, RecordBatch};
use arrow::compute::cast;
use arrow::datatypes::DataType;
use lancer_decode::Projection;
use lancer_model::api::RowsLine;
use lancer_model::{Stream, timestamp};
use lancer_patterns::{Miner, Pattern, USUAL_FIELDS};
use lancer_tasks::{blocking, lock};
use serde_json::value::to_raw_value;
use serde_json::{Value, json};

use super::Wanted;
use super::sources::Sources;
use crate::answer::Lines;
use crate::scan::times_us;
use crate::snapshot::Snapshot;
use crate::{Engine, Error, Result};

const MAX_STEPS: i64 = 2000;
/// Patterns are found in at most so many events, from the newest files back.
const MAX_MESSAGES: usize = 1_000_000;

fn row<const CELLS: usize>(cells: [Value; CELLS]) -> RowsLine {
    RowsLine::Row(cells.iter().flat_map(to_raw_value).collect())
}

async fn begin(snapshots: &[Arc<Snapshot>], columns: &[&str], lines: &mut Lines) {
    for snapshot in snapshots {
        for warning in snapshot.warnings.iter().cloned().chain(snapshot.later_warnings()) {
            lines.warn(warning).await;
        }
    }
    lines.line(&RowsLine::Columns(columns.iter().map(|name| name.to_string()).collect())).await;
}

/// The text of the field with a dotted name, in any letter case.
fn texts_at(batch: &RecordBatch, path: &str) -> Option<ArrayRef> {
    cast(lancer_expr::column_named(batch, path)?, &DataType::Utf8).ok()
}

impl Engine {
    pub(super) async fn histogram(
        &self,
        streams: Vec<Arc<Stream>>,
        wanted: Wanted,
        step_ms: u64,
        lines: &mut Lines,
    ) -> Result<()> {
        let (first_us, step_us) =
            (wanted.times_us.start, i64::try_from(step_ms).unwrap_or(0).saturating_mul(1000));
        let span_us = wanted.times_us.end.checked_sub(first_us).filter(|_| wanted.times_us.end < i64::MAX);
        let Some(steps) =
            span_us.and_then(|us| (us - 1).checked_div(step_us)).filter(|last| *last < MAX_STEPS)
        else {
            return Err(Error::Refused(format!(
                "a histogram needs `since`, `until`, and a step that gives at most {MAX_STEPS} buckets"
            )));
        };
        let counts = Arc::new(Mutex::new(vec![0_u64; (steps + 1).max(0) as usize]));
        let counter = counts.clone();
        let mut sources = Sources::new(move |batch, _| {
            let mut counts = lock(&counter);
            times_us(batch).iter().for_each(|us| counts[((us - first_us) / step_us) as usize] += 1);
            Ok(())
        });
        let columns = |_: &Stream| Projection::Only(["_time".to_owned()].into());
        let snapshots = self.open(streams, (&wanted, false), (columns, None), &mut sources).await?;
        sources.read_all().await?;
        begin(&snapshots, &["start", "count"], lines).await;
        let counts = std::mem::take(&mut *lock(&counts));
        for (count, step) in counts.into_iter().zip(0..) {
            lines
                .row(row([json!(timestamp((first_us + step * step_us).div_euclid(1000))), count.into()]))
                .await;
        }
        Ok(())
    }

    pub(super) async fn patterns(
        &self,
        streams: Vec<Arc<Stream>>,
        wanted: Wanted,
        field: Option<String>,
        lines: &mut Lines,
    ) -> Result<()> {
        let fields = field.map_or(USUAL_FIELDS.map(String::from).into(), |field| vec![field]);
        // The miner, how many events have come, and how many of those had no message.
        let tally = Arc::new(Mutex::new((Miner::default(), 0, 0)));
        let (adder, names) = (tally.clone(), fields.clone());
        let mut sources = Sources::new(move |batch, _| {
            let columns = Vec::from_iter(names.iter().filter_map(|name| texts_at(batch, name)));
            let (miner, count, without) = &mut *lock(&adder);
            for (row, us) in times_us(batch).iter().enumerate().take(MAX_MESSAGES.saturating_sub(*count)) {
                match columns.iter().find(|texts| texts.is_valid(row)) {
                    Some(texts) => {
                        _ = miner.add(texts.as_string::<i32>().value(row), Some(us.div_euclid(1000)))
                    }
                    None => *without += 1,
                }
            }
            *count += batch.num_rows();
            Ok(())
        });
        let columns = |stream: &Stream| {
            let is_named = |name: &&String| {
                fields
                    .iter()
                    .flat_map(|path| [path, path.split('.').next().unwrap_or(path)])
                    .any(|own| own.eq_ignore_ascii_case(name))
            };
            let own = stream.schema.columns().iter().map(|column| &column.name).filter(is_named);
            Projection::Only(BTreeSet::from_iter(own.cloned().chain(["_time".to_owned()])))
        };
        let snapshots = self.open(streams, (&wanted, false), (columns, None), &mut sources).await?;
        while sources.unread_us().is_some() && lock(&tally).1 <= MAX_MESSAGES {
            sources.read_some().await?;
        }
        let (miner, count, without) = std::mem::take(&mut *lock(&tally));
        begin(&snapshots, &["pattern", "count", "first", "last", "trend", "example"], lines).await;
        if count > MAX_MESSAGES {
            lines
                .warn(format!(
                    "more than {MAX_MESSAGES} events match, and only that many are counted, starting from the newest files"
                ))
                .await;
        }
        if without > 0 {
            lines.warn(format!("{without} events have no `{}`, and so no pattern", fields[0])).await;
        }
        for Pattern { template, count, times_ms, trend, example } in
            blocking(move || miner.finish().all).await
        {
            let (first, last) = times_ms.map(|(first, last)| (timestamp(first), timestamp(last))).unzip();
            lines
                .row(row([
                    template.into(),
                    count.into(),
                    json!(first),
                    json!(last),
                    json!(trend),
                    example.into(),
                ]))
                .await;
        }
        Ok(())
    }
}
