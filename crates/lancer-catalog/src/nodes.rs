//! The nodes that share a catalog, and their leases. These are timed by the database's clock alone.

use std::sync::Mutex;
use std::time::{Duration, Instant};

use lancer_model::cluster::NodeReport;
use sqlx::AnyPool;

use crate::{Catalog, Error, Result};

/// A node that has gone is shown for this long.
const REMEMBERED_MS: i64 = 3_600_000;

/// Identifies one run of a node.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Default)]
pub struct NodeId(pub i64);

/// One node that is known.
#[derive(Debug, Clone, PartialEq)]
pub struct Member {
    /// The node's id.
    pub id: NodeId,
    /// The node's last report.
    pub report: NodeReport,
    /// The age of the last report.
    pub silent_for: Duration,
}

#[derive(Debug)]
pub(crate) struct Sharing {
    node: NodeId,
    /// A connection of its own, so that a lease never queues behind commits.
    leasing: AnyPool,
    synced_at: Mutex<Instant>,
}

impl Sharing {
    pub(crate) fn new(leasing: AnyPool) -> Result<Self> {
        let random = getrandom::u64().map_err(|error| Error::Refused(error.to_string()))?;
        Ok(Self { node: NodeId((random >> 1) as i64), leasing, synced_at: Instant::now().into() })
    }

    pub(crate) fn note_sync(&self) {
        *lancer_tasks::lock(&self.synced_at) = Instant::now();
    }
}

impl Catalog {
    /// Sets a warning in this node's report, or clears it with `None`. A new warning is also logged.
    pub fn set_warning(&self, about: String, problem: Option<String>) {
        let mut warnings = lancer_tasks::lock(&self.warnings);
        match problem.map(|problem| format!("{about}: {problem}")) {
            Some(warning) if warnings.insert(about.clone(), warning.clone()).is_none() => {
                tracing::warn!("{warning}")
            }
            Some(_) => {}
            None => _ = warnings.remove(&about),
        }
    }

    /// What an operator should know of this node.
    pub fn warnings(&self) -> Vec<String> {
        let mut warnings = lancer_model::clock::warnings();
        warnings.extend(self.descriptors.shortage(&self.streams()));
        warnings.extend(lancer_tasks::lock(&self.warnings).values().take(5).cloned());
        warnings
    }
    /// This node, if the catalog is shared.
    pub fn node(&self) -> Option<NodeId> {
        self.sharing.as_ref().map(|sharing| sharing.node)
    }

    /// Returns how out of date the in-memory state may be.
    pub fn staleness(&self) -> Duration {
        self.sharing
            .as_ref()
            .map_or(Duration::ZERO, |sharing| lancer_tasks::lock(&sharing.synced_at).elapsed())
    }

    /// Forgets earlier runs of the node of this name, so that their work need not wait for their leases.
    pub async fn succeed(&self, name: &str) -> Result<()> {
        let Some(sharing) = &self.sharing else { return Ok(()) };
        let delete = sql!(
            "DELETE FROM nodes WHERE name = $1 OR seen_ms < CAST(EXTRACT(EPOCH FROM now()) * 1000 AS BIGINT) - $2",
            name,
            REMEMBERED_MS
        );
        Ok(delete.execute(&sharing.leasing).await.map(drop)?)
    }

    /// Takes out or renews this node's lease.
    pub async fn renew(&self, report: &NodeReport) -> Result<()> {
        let Some(sharing) = &self.sharing else { return Ok(()) };
        let upsert = sql!(
            "INSERT INTO nodes SELECT $1, $2, ms, ms, $3 FROM CAST(EXTRACT(EPOCH FROM now()) * 1000 AS BIGINT) AS ms
             ON CONFLICT (id) DO UPDATE SET seen_ms = excluded.seen_ms, body = excluded.body",
            sharing.node.0,
            &report.node,
            serde_json::to_string(report)?,
        );
        Ok(upsert.execute(&sharing.leasing).await.map(drop)?)
    }

    /// Gives up this node's lease.
    pub async fn leave(&self) -> Result<()> {
        let Some(sharing) = &self.sharing else { return Ok(()) };
        Ok(sql!("DELETE FROM nodes WHERE id = $1", sharing.node.0)
            .execute(&sharing.leasing)
            .await
            .map(drop)?)
    }

    /// Returns the nodes that share the catalog, oldest first.
    pub async fn members(&self) -> Result<Vec<Member>> {
        let Some(sharing) = &self.sharing else { return Ok(Vec::new()) };
        let query = select!(
            "SELECT id, body, ms - seen_ms FROM nodes, CAST(EXTRACT(EPOCH FROM now()) * 1000 AS BIGINT) AS ms
             WHERE ms - seen_ms < $1 ORDER BY joined_ms, id",
            REMEMBERED_MS
        );
        let member = |(id, body, silent_ms): (i64, String, i64)| {
            Ok(Member {
                id: NodeId(id),
                report: serde_json::from_str(&body)?,
                silent_for: Duration::from_millis(silent_ms.max(0) as u64),
            })
        };
        query.fetch_all(&sharing.leasing).await?.into_iter().map(member).collect()
    }
}

#[cfg(test)]
mod tests {
    use lancer_model::cluster::{Degradation, Role, Strain};

    use super::*;

    #[test]
    fn a_report_that_version_1_left_in_the_catalog_is_read() {
        let report: NodeReport =
            serde_json::from_str(include_str!("../../lancer/tests/stored/1/node.json")).unwrap();
        assert_eq!(
            (report.node.as_str(), &report.roles[..]),
            ("worker-1", &[Role::Collector, Role::Quality][..])
        );
        assert_eq!(
            report.strain,
            Strain { degradation: Degradation::P2Sampled, busy_percent: 93, lag_s: 12 }
        );
    }
}
