//! The events around those that a search has found: the same producer's, from the same file.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Mutex};

use arrow::array::{AsArray, RecordBatch};
use lancer_tasks::lock;

use super::hits::{self, Hit};
use crate::Result;
use crate::answer::Lines;
use crate::snapshot::Snapshot;

/// They are looked for in the files whose times come this near.
const REACH_US: i64 = 3_600_000_000;

/// By stream, producer and sequence, and the bytes of them all.
type Around = (BTreeMap<(i64, String, i64), Hit>, usize);

/// Sends each hit in its place among up to `count` events on either side.
pub(super) async fn send(
    found: Vec<Hit>,
    snapshots: &[Arc<Snapshot>],
    count: u32,
    lines: &mut Lines,
) -> Result<()> {
    let (around, count) = (Arc::<Mutex<Around>>::default(), i64::from(count));
    for snapshot in snapshots {
        let own = || found.iter().filter(|hit| hit.stream.id == snapshot.stream.id);
        let (times, mut seqs) =
            (BTreeSet::from_iter(own().map(|hit| hit.time_us)), BTreeMap::<_, BTreeSet<_>>::new());
        own().for_each(|hit| _ = seqs.entry(hit.origin.0.clone()).or_default().insert(hit.seq));
        let (seqs, stream, around) = (Arc::new(seqs), snapshot.stream.clone(), around.clone());
        let collect = move |batch: &RecordBatch| {
            let (producers, numbers) = (batch["_producer"].as_string::<i32>(), hits::seqs(batch));
            let is_near = |row: &usize| {
                let near = numbers[*row].saturating_sub(count)..=numbers[*row].saturating_add(count);
                seqs.get(producers.value(*row)).is_some_and(|seqs| seqs.range(near).next().is_some())
            };
            let (events, bytes) = &mut *lock(&around);
            for hit in hits::of(batch, &stream, (0..batch.num_rows()).filter(is_near))? {
                *bytes += hit.event.len();
                events.insert((stream.id.0, hit.origin.0.clone(), hit.seq), hit);
            }
            hits::require_room(*bytes)
        };
        let is_near = |at: &usize| {
            let (first, last) = snapshot.files[*at].time_us;
            times.range(first.saturating_sub(REACH_US)..=last.saturating_add(REACH_US)).next().is_some()
        };
        let buffer = (!times.is_empty()).then_some(None);
        let places =
            Vec::from_iter(buffer.into_iter().chain((0..snapshot.files.len()).filter(is_near).map(Some)));
        for place in places {
            super::read(snapshot, place, collect.clone()).await?;
        }
    }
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
