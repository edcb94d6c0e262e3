//! A commit that has been noted in the catalog, and whose transaction in the store may or may not have ended.

use base64::prelude::{BASE64_STANDARD, Engine};
use lancer_catalog::{Claim, Commit, DeadLetters, Position};
use lancer_model::{Counts, DataFile, SinkSpec, Stream};
use serde::{Deserialize, Serialize};

use crate::journal::Journal;
use crate::{Collector, Error, Result, iceberg, records};

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Intent {
    sink: Box<SinkSpec>,
    /// The store's mark before the transaction, and after it.
    before: Option<i64>,
    after: i64,
    /// The commit's position: offset, event count and clock.
    position: (u64, u64, i64),
    /// The ledger counts, as (minute, name, count).
    counts: Vec<(i64, String, i64)>,
    /// The dead letters, as (offset, first sequence, base64 data).
    letters: Vec<(u64, u64, String)>,
    removed_letters: Vec<(u64, u64)>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    quarantined: Vec<(u64, u64, String)>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    removed_released: Vec<(u64, u64)>,
    replays: Option<u32>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    files: Vec<DataFile>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    removed_files: Vec<String>,
}

impl Intent {
    fn new(sink: &SinkSpec, before: Option<i64>, after: i64, commit: &Commit) -> Self {
        // Every field is named, so that a new field cannot be forgotten. The ignored fields belong to rules, have their own
        // commits, or are only statistics.
        let Commit {
            position: Position { offset, events, clock_ms },
            counts,
            files,
            removed_files,
            letters,
            removed_letters,
            quarantined,
            removed_released,
            replays,
            removed_quarantined: _,
            released: _,
            stored_bytes: _,
            state: _,
            if_revision: _,
            timing: _,
            has_adopted: _,
            schema: _,
            erasures: _,
            stepped_back: _,
            partials: _,
            merged: _,
        } = commit.clone();
        let named = |(minute, counts): (i64, Counts)| {
            counts.by_name().map(move |(name, value)| (minute, name.to_owned(), value))
        };
        let encoded =
            |stored: &DeadLetters| (stored.offset, stored.first_seq, BASE64_STANDARD.encode(&stored.letters));
        Self {
            sink: Box::new(sink.clone()),
            before,
            after,
            position: (offset, events, clock_ms),
            counts: counts.iter().flat_map(named).collect(),
            letters: letters.iter().map(encoded).collect(),
            quarantined: quarantined.iter().map(encoded).collect(),
            removed_released,
            removed_letters,
            replays,
            files,
            removed_files,
        }
    }

    pub(crate) fn into_commit(self) -> Result<Commit> {
        let Self {
            position: (offset, events, clock_ms),
            removed_letters,
            removed_released,
            replays,
            files,
            removed_files,
            ..
        } = self;
        let decoded = |(offset, first_seq, letters): (u64, u64, String)| {
            let letters = BASE64_STANDARD
                .decode(letters)
                .map_err(|error| lancer_catalog::Error::Unreadable(error.to_string()))?;
            Ok(DeadLetters { offset, first_seq, letters })
        };
        let mut commit = Commit {
            position: Position { offset, events, clock_ms },
            letters: self.letters.into_iter().map(decoded).collect::<Result<_>>()?,
            quarantined: self.quarantined.into_iter().map(decoded).collect::<Result<_>>()?,
            removed_letters,
            removed_released,
            replays,
            files,
            removed_files,
            ..Commit::default()
        };
        self.counts
            .iter()
            .for_each(|(minute, name, value)| *commit.counts.at(*minute) += Counts::named(name, *value));
        Ok(commit)
    }
}

/// Notes that a commit is about to be made in a store whose mark is `before`, and returns the mark that it must end with.
pub(crate) async fn intend(
    journal: &mut Journal,
    sink: &SinkSpec,
    before: Option<i64>,
    commit: &Commit,
) -> Result<i64> {
    // Higher than any earlier owner's mark, and than this owner's last mark.
    let mark = (journal.claim.epoch << 32).max(before.unwrap_or(0) + 1);
    journal.state.intent = Some(Intent::new(sink, before, mark, commit));
    journal.record(journal.unmoved()).await.map(|()| mark)
}

/// Asks the store whether an earlier owner's intent was committed, and records it if so.
pub(crate) async fn settle(collector: &Collector, stream: &Stream, journal: &mut Journal) -> Result<()> {
    let Some(intent) = journal.state.intent.take() else { return Ok(()) };
    let claim = journal.claim.clone();
    // The sink's settings may have changed. If only a password changed, say, the store has one of the two marks.
    let spec = &stream.spec.sinks[&claim.reader];
    let mut mark = fence(collector, stream, spec, &claim).await?;
    if *spec != *intent.sink && mark != Some(intent.after) && (mark.is_none() || mark != intent.before) {
        let hint = "the sink's last commit may be in its old store, so it cannot move until that store works";
        mark = fence(collector, stream, &intent.sink, &claim)
            .await
            .map_err(|error| Error::Sink(format!("{error}; {hint}")))?;
    }
    let commit = if mark == Some(intent.after) { intent.into_commit()? } else { journal.unmoved() };
    journal.record(commit).await
}

/// Makes sure that no earlier owner can commit to a store, and returns the mark of the last commit there.
async fn fence(
    collector: &Collector,
    stream: &Stream,
    spec: &SinkSpec,
    claim: &Claim,
) -> Result<Option<i64>> {
    match spec.kind.records() {
        Some(store) => records::fence(store, stream, spec, claim).await,
        None => iceberg::fence(collector, stream, spec, claim).await,
    }
}
