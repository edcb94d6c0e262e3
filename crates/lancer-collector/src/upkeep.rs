//! A channel's work on what it has already delivered: rewriting files, and erasing events.
//!
//! The work comes in short steps, each with a commit of its own. A channel takes one after each commit of events, and
//! as many as it can while it has no events to read.

use std::sync::Arc;
use std::time::Duration;

use lancer_catalog::{Checkpoint, Commit};
use lancer_model::{Erasure, Stream};
use tokio::time::Instant;

use crate::journal::Journal;
use crate::sink::Sink;
use crate::{Error, Result, dead_letters};

/// How long after a failure an erasure is tried again.
const ERASURE_REST: Duration = Duration::from_secs(30);

/// The work left after a step. The variants are ordered from most to least urgent.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Upkeep {
    /// More steps, before which the sink can take no rows.
    Urgent,
    /// More steps.
    More,
    /// Nothing before this time, unless there is a commit or the stream's columns change.
    At(Instant),
    /// Nothing, unless there is a commit or the stream's columns change.
    Done,
}

impl Upkeep {
    pub(crate) fn is_due(self) -> bool {
        self <= Self::At(Instant::now())
    }
}

/// A channel's unfinished erasures, merged into one.
pub(crate) struct Erasing {
    erasure: Arc<Erasure>,
    /// The number of the last merged erasure.
    number: u32,
    not_before: Instant,
}

impl Erasing {
    /// Loads the unfinished erasures, and removes their events from the channel's quarantine and dead letters.
    pub(crate) async fn begin(
        stream: &Stream,
        checkpoint: &Checkpoint,
        journal: &mut Journal,
    ) -> Result<Option<Self>> {
        if checkpoint.erasures >= stream.erasures {
            return Ok(None);
        }
        let mut events = Vec::new();
        for number in checkpoint.erasures + 1..=stream.erasures {
            events.extend(journal.catalog.erasure(stream.id, number).await?.events());
        }
        let erasure = Arc::new(Erasure::new(events, stream.spec.source.is_some()));
        for pile in lancer_catalog::Pile::ALL {
            dead_letters::erase(journal, pile, &erasure).await?;
        }
        // A store that refuses to delete must still get its events.
        let rest = checkpoint.erasure_error.as_ref().map_or(Duration::ZERO, |_| ERASURE_REST);
        Ok(Some(Self { erasure, number: stream.erasures, not_before: Instant::now() + rest }))
    }

    /// Does one step, unless it is too early to retry.
    pub(crate) async fn step(&self, sink: &mut dyn Sink, journal: &mut Journal) -> Result<Upkeep> {
        if Instant::now() < self.not_before {
            return Ok(Upkeep::At(self.not_before));
        }
        let outcome = if self.erasure.events().is_empty() {
            Ok(true)
        } else {
            sink.erase(journal, &self.erasure).await
        };
        match outcome {
            Ok(false) => Ok(Upkeep::More),
            Ok(true) => journal
                .record(Commit { erasures: Some(self.number), ..journal.unmoved() })
                .await
                .map(|()| Upkeep::Done),
            Err(Error::Sink(cause) | Error::Stopped(cause)) => {
                journal.catalog.report_erasure_error(&journal.claim, &cause).await?;
                tracing::warn!(
                    "sink {} cannot finish an erasure, and will try again: {cause}",
                    journal.claim.reader
                );
                Err(Error::Again)
            }
            Err(error) => Err(error),
        }
    }
}
