//! A channel's checkpoint, with what its sink needs to finish a commit after a crash.

use lancer_catalog::{Catalog, Claim, Commit, Position};
use lancer_model::StreamId;
use lancer_model::stored;
use serde::{Deserialize, Serialize};

use crate::files::Output;
use crate::identity::Identity;
use crate::intent::Intent;
use crate::{Collector, Result};

#[derive(Debug, Default, Serialize, Deserialize)]
pub(crate) struct State {
    /// The revision that added the sink, once the channel has recorded where it began.
    pub(crate) began: Option<u32>,
    pub(crate) output: Output,
    pub(crate) intent: Option<Intent>,
    /// The events that a sink of records is deleting. Each counts as erased once it is seen to be gone.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(crate) erasing: Vec<Identity>,
}

pub(crate) struct Journal {
    pub(crate) catalog: Catalog,
    pub(crate) claim: Claim,
    /// Everything before this is committed.
    pub(crate) position: Position,
    /// How many commits it has stored.
    pub(crate) records: u64,
    /// The version of the stream's schema that all its files agree with, once that is known.
    pub(crate) schema: Option<u32>,
    /// Stored with the next record.
    pub(crate) state: State,
}

impl Journal {
    /// Claims a channel's checkpoint, which fences out its previous owner.
    pub(crate) async fn claim(
        collector: &Collector,
        stream: StreamId,
        sink: &str,
        partition: u32,
    ) -> Result<Self> {
        let catalog = collector.catalog().clone();
        let mut claim = catalog.claim(stream, sink, partition).await?;
        let mut state = match &std::mem::take(&mut claim.state)[..] {
            [] => State::default(),
            state => stored::FIRST.decode(state).map_err(lancer_catalog::Error::from)?,
        };
        if claim.is_published {
            state.output.forget_published();
        }
        Ok(Self { catalog, position: claim.position, claim, records: 0, schema: None, state })
    }

    /// Returns a commit that leaves the position unchanged.
    pub(crate) fn unmoved(&self) -> Commit {
        Commit { position: self.position, ..Commit::default() }
    }

    /// Records that all its files agree with a version of the stream's schema.
    pub(crate) async fn record_schema(&mut self, version: u32) -> Result<()> {
        self.record(Commit { schema: Some(version), ..self.unmoved() }).await
    }

    /// Stores a commit with the state, in one transaction, unless the channel has been taken over.
    pub(crate) async fn record(&mut self, commit: Commit) -> Result<()> {
        let (position, state) = (commit.position, stored::FIRST.encode(&self.state).map(String::into_bytes));
        let schema = commit.schema.or(self.schema);
        self.catalog
            .commit(&self.claim, Commit { state: state.map_err(lancer_catalog::Error::from)?, ..commit })
            .await?;
        (self.position, self.schema, self.records) = (position, schema, self.records + 1);
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use lancer_model::Count;

    use super::*;

    #[test]
    fn a_checkpoint_of_version_1_opens_whole_and_its_intent_is_a_commit() {
        let text = include_str!("../../lancer/tests/stored/1/checkpoints/sink.json");
        let state: State = stored::FIRST.decode(text).unwrap();
        assert_eq!(stored::FIRST.encode(&state).unwrap(), text.trim());
        let mut commit = state.intent.unwrap().into_commit().unwrap();
        assert_eq!(commit.position, Position { offset: 12, events: 340, clock_ms: 1_796_115_700_000 });
        let counts = commit.counts.at(1_796_115_660_000);
        assert_eq!([Count::Delivered, Count::DeadLettered].map(|count| counts[count]), [24, 1]);
        assert_eq!((commit.letters[0].first_seq, &commit.letters[0].letters[..]), (339, &[1, 2, 3][..]));
    }
}
