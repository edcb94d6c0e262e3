//! Every stream's ledger at once, for the views that list them all.

use std::collections::HashMap;

use lancer_model::{Count, Counts, Stream, StreamId};

use crate::{Catalog, LEDGER, Result};

/// What each of a stream's readers has counted in all.
#[derive(Debug, Clone, Default)]
pub struct Totals(HashMap<String, Counts>);

impl Totals {
    /// Returns the counts of each of the stream's current sinks.
    pub fn of_sinks<'a>(&'a self, stream: &'a Stream) -> impl Iterator<Item = Counts> + 'a {
        stream.spec.sinks.keys().map(|sink| self.0.get(sink).copied().unwrap_or_default())
    }

    /// How many distinct events its slowest sink has not committed.
    pub fn sink_lag(&self, stream: &Stream) -> u64 {
        let accepted = self.0.get(LEDGER).map_or(0, |counts| counts.get(Count::Accepted));
        self.of_sinks(stream).map(|counts| accepted.saturating_sub(counts.settled())).max().unwrap_or(0)
    }
}

impl Catalog {
    /// Each stream's totals.
    pub async fn totals(&self) -> Result<HashMap<StreamId, Totals>> {
        let query = select!(
            "SELECT stream, reader, name, value FROM counts WHERE stream IN (SELECT id FROM streams) AND minute_ms = -1"
        );
        let rows: Vec<(i64, String, String, i64)> = query.fetch_all(&self.readers).await?;
        let mut all = HashMap::<_, Totals>::new();
        for (stream, reader, name, value) in rows {
            *all.entry(StreamId(stream)).or_default().0.entry(reader).or_default() +=
                Counts::named(&name, value);
        }
        Ok(all)
    }
}
