//! The registry of which node works on what, the loads that it is worked out from, and requests to those nodes.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use lancer_model::StreamId;
use lancer_model::cluster::{Role, Tier};
use serde::{Deserialize, Serialize};
use sqlx::AnyConnection;
use tokio::sync::watch;

use crate::sync::{HURRIES, PLACEMENTS, bump};
use crate::{Catalog, Error, NodeId, Position, QUALITY, RESULTS, Result};

/// One role's work on one partition. Partition 0's duty includes the work done once per stream.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Duty {
    /// The stream.
    pub stream: StreamId,
    /// [`Role::Collector`] or [`Role::Quality`].
    pub role: Role,
    /// The partition.
    pub partition: u32,
}

/// Who has each duty.
pub type Placements = BTreeMap<Duty, NodeId>;

pub(crate) type Hurries = HashMap<(StreamId, u32), u64>;

/// How busy a stream is.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Default, Serialize, Deserialize)]
pub struct Load {
    /// Events a second, as last measured.
    pub rate: u64,
    /// The stream's tier.
    pub tier: Tier,
    /// The tier that the rate calls for, if it differs from `tier`, and since when.
    pub tending: Option<(Tier, i64)>,
}

/// How far one reader of one partition has come.
#[derive(Debug, Clone)]
pub struct Reach {
    /// The reader.
    pub reader: String,
    /// The partition.
    pub partition: u32,
    /// Its checkpoint.
    pub position: Position,
    /// Why it is stuck, if it is.
    pub error: Option<String>,
}

pub(crate) async fn load(connection: &mut AnyConnection) -> Result<Placements> {
    let placement = |(stream, role, part, node): (i64, String, i64, i64)| {
        Ok((
            Duty {
                stream: StreamId(stream),
                role: role.parse().map_err(Error::Unreadable)?,
                partition: part as u32,
            },
            NodeId(node),
        ))
    };
    select!("SELECT stream, role, part, node FROM placements")
        .fetch_all(connection)
        .await?
        .into_iter()
        .map(placement)
        .collect()
}

pub(crate) async fn load_hurries(connection: &mut AnyConnection) -> Result<Hurries> {
    let rows: Vec<(i64, i64, i64)> =
        select!("SELECT stream, part, next_offset FROM hurries").fetch_all(connection).await?;
    Ok(rows
        .into_iter()
        .map(|(stream, part, offset)| ((StreamId(stream), part as u32), offset as u64))
        .collect())
}

/// Fails if the registry gives a checkpoint to another node, so that a node that was frozen cannot take it back.
pub(crate) async fn require_own(
    tx: &mut AnyConnection,
    node: NodeId,
    stream: StreamId,
    reader: &str,
    part: i64,
) -> Result<()> {
    let role =
        if [QUALITY, RESULTS, crate::QUERIES].contains(&reader) { Role::Quality } else { Role::Collector };
    let query = sql!(
        "SELECT node FROM placements WHERE stream = $1 AND role = $2 AND part = $3 AND node <> $4",
        stream.0,
        role.to_string(),
        part,
        node.0
    );
    query.fetch_optional(tx).await?.map_or(Ok(()), |_| Err(Error::Superseded))
}

impl Catalog {
    /// The registry, from memory. It is empty unless the catalog is shared.
    pub fn placements(&self) -> Arc<Placements> {
        self.placements.borrow().clone()
    }

    /// Watches the registry for changes.
    pub fn watch_placements(&self) -> watch::Receiver<Arc<Placements>> {
        self.placements.subscribe()
    }

    /// Whether this node should do a role's work on a partition, if it has that role.
    pub fn owns(&self, stream: StreamId, role: Role, partition: u32) -> bool {
        self.node()
            .is_none_or(|node| self.placements.borrow().get(&Duty { stream, role, partition }) == Some(&node))
    }

    /// Compare-and-set: stores the registry, if the stored one is still `known`.
    pub async fn place(&self, known: &Placements, new: &Placements) -> Result<()> {
        let mut tx = self.writers.begin().await?;
        bump(&mut tx, PLACEMENTS).await?;
        // The rows of a deleted stream go with it.
        if load(&mut tx).await?.iter().any(|(duty, node)| known.get(duty) != Some(node)) {
            return Err(Error::Superseded);
        }
        for Duty { stream, role, partition } in known.keys().filter(|duty| !new.contains_key(duty)) {
            let delete = sql!(
                "DELETE FROM placements WHERE stream = $1 AND role = $2 AND part = $3",
                stream.0,
                role.to_string(),
                i64::from(*partition)
            );
            delete.execute(&mut *tx).await?;
        }
        for (Duty { stream, role, partition }, node) in
            new.iter().filter(|(duty, node)| known.get(duty) != Some(node))
        {
            let upsert = sql!(
                "INSERT INTO placements SELECT id, $2, $3, $4 FROM streams WHERE id = $1
                 ON CONFLICT (stream, role, part) DO UPDATE SET node = excluded.node",
                stream.0,
                role.to_string(),
                i64::from(*partition),
                node.0,
            );
            upsert.execute(&mut *tx).await?;
        }
        tx.commit().await?;
        self.sync().await
    }

    /// The streams that have ever been measured.
    pub async fn loads(&self) -> Result<HashMap<StreamId, Load>> {
        let rows: Vec<(i64, String)> =
            select!("SELECT stream, body FROM loads").fetch_all(&self.readers).await?;
        rows.into_iter().map(|(stream, body)| Ok((StreamId(stream), serde_json::from_str(&body)?))).collect()
    }

    /// Replaces some streams' loads.
    pub async fn store_loads(&self, loads: &[(StreamId, Load)]) -> Result<()> {
        let mut tx = self.writers.begin().await?;
        for (stream, load) in loads {
            let upsert = sql!(
                "INSERT INTO loads SELECT id, $2 FROM streams WHERE id = $1 ON CONFLICT (stream) DO UPDATE SET body = excluded.body",
                stream.0,
                serde_json::to_string(load)?
            );
            upsert.execute(&mut *tx).await?;
        }
        Ok(tx.commit().await?)
    }

    /// Every checkpoint's position, by stream.
    pub async fn reaches(&self) -> Result<HashMap<StreamId, Vec<Reach>>> {
        type Row = (i64, String, i64, i64, i64, i64, Option<String>);
        let query = select!(
            "SELECT stream, reader, part, next_offset, events, clock_ms, error FROM checkpoints WHERE reader NOT IN ($1, $2)",
            RESULTS,
            crate::QUERIES
        );
        let rows: Vec<Row> = query.fetch_all(&self.readers).await?;
        let mut all = HashMap::<_, Vec<_>>::new();
        for (stream, reader, part, offset, events, clock_ms, error) in rows {
            let reach = Reach {
                error,
                reader,
                partition: part as u32,
                position: Position::from_row(offset, events, clock_ms),
            };
            all.entry(StreamId(stream)).or_default().push(reach);
        }
        Ok(all)
    }

    /// Asks the other nodes' readers of a partition to commit as soon as they reach an offset.
    pub async fn hurry(&self, stream: StreamId, partition: u32, offset: u64) -> Result<()> {
        if self.node().is_none() || self.hurried_to(stream, partition) >= offset {
            return Ok(());
        }
        let mut tx = self.writers.begin().await?;
        bump(&mut tx, HURRIES).await?;
        let upsert = sql!(
            "INSERT INTO hurries VALUES ($1, $2, $3) ON CONFLICT (stream, part)
             DO UPDATE SET next_offset = excluded.next_offset WHERE hurries.next_offset < excluded.next_offset",
            stream.0,
            i64::from(partition),
            offset as i64,
        );
        upsert.execute(&mut *tx).await?;
        Ok(tx.commit().await?)
    }

    /// Returns the furthest offset that any node has passed to `hurry`, from memory.
    pub fn hurried_to(&self, stream: StreamId, partition: u32) -> u64 {
        self.hurries.borrow().get(&(stream, partition)).copied().unwrap_or(0)
    }
}
