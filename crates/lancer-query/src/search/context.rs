//! The events around those that a search has found: the same producer's, from the same file.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Mutex};

use arrow::array::{AsArray, RecordBatch};
use arrow::buffer::BooleanBuffer;
use datafusion::logical_expr::{ident, lit};
use lancer_decode::{Projection, arrow_schema};
use lancer_expr::Needs;
use lancer_tasks::lock;

use super::hits::{self, Hit};
use super::sources::Sources;
use crate::Result;
use crate::answer::Lines;
use crate::scan::{Filter, Scan};
use crate::snapshot::Snapshot;

/// Context is read from the files whose times, or last arrival, are this close to the hit. A line with no time of its
/// own is filed by its arrival, which may be long after the times of the lines around it.
const REACH_US: i64 = 3_600_000_000;

/// The context events by stream, producer and sequence, and their total bytes.
type Around = (BTreeMap<(i64, String, i64), Hit>, usize);

/// Sends each hit in its place among up to `count` events on either side.
pub(super) async fn send(
    found: Vec<Hit>,
    snapshots: &[Arc<Snapshot>],
    count: u32,
    lines: &mut Lines,
) -> Result<()> {
    let (around, count) = (Arc::<Mutex<Around>>::default(), i64::from(count));
    let collector = around.clone();
    let mut sources = Sources::new(move |batch, stream| {
        let (events, bytes) = &mut *lock(&collector);
        for hit in hits::of(batch, stream, 0..batch.num_rows())? {
            *bytes += hit.event.len();
            events.insert((stream.id.0, hit.origin.0.clone(), hit.seq), hit);
        }
        hits::require_room(*bytes)
    });
    for snapshot in snapshots {
        let own = || found.iter().filter(|hit| hit.stream.id == snapshot.stream.id);
        let Some((least, greatest)) = own().map(|hit| hit.seq).min().zip(own().map(|hit| hit.seq).max())
        else {
            continue;
        };
        let (times, mut seqs) =
            (BTreeSet::from_iter(own().map(|hit| hit.time_us)), BTreeMap::<_, BTreeSet<_>>::new());
        own().for_each(|hit| _ = seqs.entry(hit.origin.0.clone()).or_default().insert(hit.seq));
        let arrivals = BTreeSet::from_iter(own().map(|hit| hit.received_us));
        let are_near = move |batch: &RecordBatch| {
            let (producers, numbers) = (batch["_producer"].as_string::<i32>(), hits::seqs(batch));
            BooleanBuffer::collect_bool(batch.num_rows(), |row| {
                let near = numbers[row].saturating_sub(count)..=numbers[row].saturating_add(count);
                seqs.get(producers.value(row)).is_some_and(|seqs| seqs.range(near).next().is_some())
            })
        };
        let identity = arrow_schema(
            &snapshot.stream.schema,
            &Projection::Only(["_producer", "_seq"].map(String::from).into()),
        );
        let within = [
            ident("_seq").gt_eq(lit(least.saturating_sub(count))),
            ident("_seq").lt_eq(lit(greatest.saturating_add(count))),
        ];
        let filter = Filter::new(&within, &identity, &Default::default())?.and(
            identity.fields(),
            Needs::NOTHING,
            are_near,
        );
        let is_near = |at: &usize| {
            let (file, has_near) =
                (&snapshot.files[*at], |all: &BTreeSet<i64>, (first, last): (i64, i64)| {
                    all.range(first.saturating_sub(REACH_US)..=last.saturating_add(REACH_US)).next().is_some()
                });
            has_near(&times, file.time_us) || has_near(&arrivals, (file.received_us, file.received_us))
        };
        let scan = Scan { filter: filter.into(), ..Scan::new(snapshot.clone(), &Projection::All) };
        sources.add_files(scan, (0..snapshot.files.len()).filter(is_near).collect()).await?;
    }
    sources.read_all().await?;
    let (events, _) = std::mem::take(&mut *lock(&around));
    for hit in found {
        let key = |seq| (hit.stream.id.0, hit.origin.0.clone(), seq);
        for (_, near) in events.range(key(hit.seq.saturating_sub(count))..=key(hit.seq.saturating_add(count)))
        {
            if near.origin == hit.origin {
                lines.row(near.clone().line(near.seq - hit.seq)?).await;
            }
        }
    }
    Ok(())
}
