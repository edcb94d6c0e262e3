//! Deleting erased events from a store of records.
//!
//! Each step looks at what the store holds. Events are noted in the checkpoint before they are deleted, and counted
//! when a later step finds them gone, so no crash leaves one uncounted.

use lancer_catalog::Commit;
use lancer_model::{Count, Erasure};

use super::{RecordsSink, in_time};
use crate::identity::{Held, Identity, undigest};
use crate::journal::Journal;
use crate::{Error, Result};

const EVENTS_IN_A_STEP: usize = 50_000;
const EVENTS_IN_A_REQUEST: usize = 2000;

impl RecordsSink {
    /// Does one step of an erasure. Returns true once the store has none of the events.
    pub(super) async fn erase_some(&mut self, journal: &mut Journal, erasure: &Erasure) -> Result<bool> {
        let mut held = Vec::new();
        let mut note = |(received_ms, identity): Held| {
            let identity = identity.map(|(producer, seq)| Identity { received_ms, producer, seq });
            held.extend(identity.filter(|identity| identity.is_in(erasure)));
        };
        self.collector
            .scan_channel(&self.stream, &journal.claim, erasure.arrivals_ms().start, &mut note)
            .await?;
        held.sort_unstable();

        let mut commit: Commit = journal.unmoved();
        for gone in journal.state.erasing.iter().filter(|event| held.binary_search(event).is_err()) {
            let counts = commit.counts.at(gone.received_ms);
            counts[Count::Erased] += 1;
            undigest(counts, (gone.producer, gone.seq));
        }
        let next = &held[..held.len().min(EVENTS_IN_A_STEP)];
        // An earlier owner may have sent an event and died before its commit. The channel counts that event when it reads it.
        let is_committed = |event: &&Identity| {
            let erased = erasure.find(event.producer, event.seq, event.received_ms);
            erased.and_then(|erased| erased.offset).is_none_or(|offset| offset < journal.position.offset)
        };
        journal.state.erasing = next.iter().filter(is_committed).copied().collect();
        journal.record(commit).await?;
        if std::mem::replace(&mut self.unerased, held.len()) <= held.len() {
            return Err(Error::Sink(format!(
                "the sink's store still has {} of the events after the request to delete them",
                held.len()
            )));
        }
        for some in next.chunks(EVENTS_IN_A_REQUEST) {
            in_time(self.target.delete(some)).await?;
            self.collector.failpoints.reach("records.erased");
        }
        Ok(held.is_empty())
    }
}
