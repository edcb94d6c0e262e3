//! Checkpoints: how far a reader has come, stored in one transaction with what it made on the way.

use lancer_model::{Counts, DataFile, Minutes, StreamId, Zone};
use sqlx::AnyConnection;

use crate::{
    Catalog, DeadLetters, Error, Partial, Pile, Result, Timing, dead_letters, ledger, partials, placements,
    traffic,
};

/// The reader that counts what was accepted. A sink's name never starts with `_`.
pub const LEDGER: &str = "_ledger";
/// The reader that evaluates rules.
pub const QUALITY: &str = "_quality";
/// The global reduce. It reads no partition, and keeps its state under partition 0.
pub const RESULTS: &str = "_results";
/// The runner of `query:` rules. It also reads no partition, and keeps its state under partition 0.
pub const QUERIES: &str = "_queries";

/// A place between two records of a partition.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Default)]
pub struct Position {
    /// How many records come before it.
    pub offset: u64,
    /// How many events those records hold, repeats included. This gives the size of a damaged stretch.
    pub events: u64,
    /// The last record's arrival time. It goes back only after a wrong clock.
    pub clock_ms: i64,
}

impl Position {
    pub(crate) fn from_row(offset: i64, events: i64, clock_ms: i64) -> Self {
        Self { offset: offset as u64, events: events as u64, clock_ms }
    }
}

/// One reader's progress through one partition.
#[derive(Debug, Clone, Default)]
pub struct Checkpoint {
    /// A sink's name, or [`LEDGER`], [`QUALITY`], [`RESULTS`] or [`QUERIES`].
    pub reader: String,
    /// The partition.
    pub partition: u32,
    /// Everything before this is committed.
    pub position: Position,
    /// The output of every record before this offset can be seen.
    pub published_offset: u64,
    /// The arrival time at that offset.
    pub published_ms: i64,
    /// Whether the last commit's output is visible. That commit may not have moved the position.
    pub is_published: bool,
    /// What it has counted.
    pub counts: Counts,
    /// How many replays of its dead letters it has finished.
    pub replays: u32,
    /// Whether the reader has adopted the data that its sink held before it began.
    pub has_adopted: bool,
    /// The version of the stream's schema that all its files agree with, once it has looked.
    pub schema: Option<u32>,
    /// How many of the stream's erasures it has finished.
    pub erasures: u32,
    /// Why the last attempt to finish the remaining erasures failed.
    pub erasure_error: Option<String>,
    /// Why it is stuck, if it is.
    pub error: Option<String>,
}

/// The right to move one checkpoint. It lasts until the next claim of that checkpoint.
#[derive(Debug, Clone)]
pub struct Claim {
    /// The stream.
    pub stream: StreamId,
    /// The reader.
    pub reader: String,
    /// The partition.
    pub partition: u32,
    /// Higher than the epoch of every earlier claim.
    pub epoch: i64,
    /// Where the last commit left off.
    pub position: Position,
    /// The state that the last commit stored, in the reader's own format. Empty at first.
    pub state: Vec<u8>,
    /// Whether the last commit's output was known to be published.
    pub is_published: bool,
}

/// All that one commit stores. It is stored whole, or not at all.
#[derive(Debug, Clone, Default)]
pub struct Commit {
    /// The new position.
    pub position: Position,
    /// The size of all batches before the position, for a buffer that cannot measure this itself.
    pub stored_bytes: u64,
    /// The reader's new state.
    pub state: Vec<u8>,
    /// Commit only if the stream's spec is still at this revision.
    pub if_revision: Option<u32>,
    /// What to add to the reader's counts.
    pub counts: Minutes,
    /// The timing of the events that a sink has delivered.
    pub timing: Timing,
    /// Files to add to the sink's list.
    pub files: Vec<DataFile>,
    /// The paths of files to remove from the sink's list, before `files` are added.
    pub removed_files: Vec<String>,
    /// Dead letters to add.
    pub letters: Vec<DeadLetters>,
    /// The offset and first sequence of dead letters to remove, before `letters` are added.
    pub removed_letters: Vec<(u64, u64)>,
    /// Quarantined events to add.
    pub quarantined: Vec<DeadLetters>,
    /// The offset and first sequence of quarantined events to remove first. The commit fails unless they exist.
    pub removed_quarantined: Vec<(u64, u64)>,
    /// The offset and first sequence of released events to remove. Only their channel removes them.
    pub removed_released: Vec<(u64, u64)>,
    /// Released events to put back.
    pub released: Vec<DeadLetters>,
    /// The number of a replay that this finishes.
    pub replays: Option<u32>,
    /// Whether this commit finishes adopting the data that the sink held before the channel began.
    pub has_adopted: bool,
    /// The version of the stream's schema that all the channel's files now agree with.
    pub schema: Option<u32>,
    /// The number of an erasure that this finishes.
    pub erasures: Option<u32>,
    /// Rule versions, each with a slice that arrival time has gone back to. Later partials of this partition join it.
    pub stepped_back: Vec<(i64, i64)>,
    /// Closed windows of this partition.
    pub partials: Vec<Partial>,
    /// Rule versions, each with the time before which its partials are no longer needed.
    pub merged: Vec<(i64, i64)>,
}

impl Catalog {
    /// Takes over a checkpoint. The epoch rises in the statement that reads it, so no earlier owner
    /// can commit after this.
    pub async fn claim(&self, stream: StreamId, reader: &str, partition: u32) -> Result<Claim> {
        let part = i64::from(partition);
        // A recovered stream's lost epochs are still in file names and database fences. The current time exceeds them all.
        let is_recovered = self.stream_by_id(stream).is_some_and(|stream| !stream.recovered_to.is_empty());
        let mut tx = self.writers.begin().await?;
        let (epoch, offset, events, clock_ms, is_published, state): (
            i64,
            i64,
            i64,
            i64,
            i64,
            Option<Vec<u8>>,
        ) = select!(
            "INSERT INTO checkpoints (stream, reader, part, epoch) VALUES ($1, $2, $3, $4)
             ON CONFLICT (stream, reader, part) DO UPDATE SET epoch = checkpoints.epoch + 1
             RETURNING epoch, next_offset, events, clock_ms, is_published, state",
            stream.0,
            reader,
            part,
            if is_recovered { lancer_model::now_ms() } else { 1 },
        )
        .fetch_one(&mut *tx)
        .await?;
        if let Some(node) = self.node() {
            placements::require_own(&mut tx, node, stream, reader, part).await?;
        }
        tx.commit().await?;
        let position = Position::from_row(offset, events, clock_ms);
        Ok(Claim {
            stream,
            reader: reader.to_owned(),
            partition,
            epoch,
            position,
            state: state.unwrap_or_default(),
            is_published: is_published == 1,
        })
    }

    /// Moves a checkpoint. After any failure, claim it again to learn where it stands.
    pub async fn commit(&self, claim: &Claim, commit: Commit) -> Result<()> {
        let mut tx = self.writers.begin().await?;
        store(&mut tx, claim, &self.zone_of(claim.stream), commit).await?;
        Ok(tx.commit().await?)
    }

    /// Records that the output of the last commit can now be seen, and so that the reader is not stuck.
    pub async fn mark_published(&self, claim: &Claim) -> Result<()> {
        let update = sql!(
            "UPDATE checkpoints SET published_offset = next_offset, published_ms = clock_ms, is_published = 1, error = NULL
             WHERE stream = $1 AND reader = $2 AND part = $3 AND epoch = $4",
            claim.stream.0,
            &claim.reader,
            i64::from(claim.partition),
            claim.epoch,
        );
        require_row(update.execute(&self.writers).await?)
    }

    /// Records why a channel cannot finish an erasure, for `erase` to show.
    pub async fn report_erasure_error(&self, claim: &Claim, error: &str) -> Result<()> {
        let update = sql!(
            "UPDATE checkpoints SET erasure_error = $5 WHERE stream = $1 AND reader = $2 AND part = $3 AND epoch = $4",
            claim.stream.0,
            &claim.reader,
            i64::from(claim.partition),
            claim.epoch,
            error.replace('\0', ""),
        );
        require_row(update.execute(&self.writers).await?)
    }

    /// Records why a reader is stuck, for `audit` and `flush` to show.
    pub async fn report_error(&self, claim: &Claim, error: &str) -> Result<()> {
        let update = sql!(
            "UPDATE checkpoints SET error = $5 WHERE stream = $1 AND reader = $2 AND part = $3 AND epoch = $4",
            claim.stream.0,
            &claim.reader,
            i64::from(claim.partition),
            claim.epoch,
            error.replace('\0', ""),
        );
        require_row(update.execute(&self.writers).await?)
    }
}

pub(crate) async fn store(tx: &mut AnyConnection, claim: &Claim, zone: &Zone, commit: Commit) -> Result<()> {
    let (stream, position) = (claim.stream.0, commit.position);
    if let Some(revision) = commit.if_revision {
        let lock = sql!(
            "UPDATE streams SET revision = revision WHERE id = $1 AND revision = $2",
            stream,
            i64::from(revision)
        );
        require_row(lock.execute(&mut *tx).await?)?;
    }
    let moved = sql!(
        "UPDATE checkpoints SET next_offset = $5, events = $6, clock_ms = $7, state = $8, stored_bytes = $9,
             is_published = 0, replays = CASE WHEN replays > $10 THEN replays ELSE $10 END, has_adopted = has_adopted | $11,
             schema_version = COALESCE($12, schema_version), erasures = COALESCE($13, erasures),
             erasure_error = CASE WHEN COALESCE($13, erasures) > erasures THEN NULL ELSE erasure_error END
         WHERE stream = $1 AND reader = $2 AND part = $3 AND epoch = $4 AND next_offset <= $5",
        stream,
        &claim.reader,
        i64::from(claim.partition),
        claim.epoch,
        position.offset as i64,
        position.events as i64,
        position.clock_ms,
        commit.state,
        commit.stored_bytes as i64,
        i64::from(commit.replays.unwrap_or(0)),
        i64::from(commit.has_adopted),
        commit.schema.map(i64::from),
        commit.erasures.map(i64::from),
    );
    require_row(moved.execute(&mut *tx).await?)?;
    for path in commit.removed_files {
        let delete = sql!(
            "DELETE FROM files WHERE stream = $1 AND sink = $2 AND path = $3",
            stream,
            &claim.reader,
            path
        );
        delete.execute(&mut *tx).await?;
    }
    for file in commit.files {
        let (min, max) = file.time_us;
        let insert = sql!(
            "INSERT INTO files VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11)",
            stream,
            &claim.reader,
            file.path,
            file.url,
            file.events as i64,
            min,
            max,
            file.received_ms,
            file.hash,
            file.digest,
            file.schema.map(i64::from),
        );
        insert.execute(&mut *tx).await?;
    }
    dead_letters::store(tx, (claim, Pile::Dead), commit.removed_letters, commit.letters).await?;
    dead_letters::store(tx, (claim, Pile::Quarantined), commit.removed_quarantined, commit.quarantined)
        .await?;
    dead_letters::store(tx, (claim, Pile::Released), commit.removed_released, commit.released).await?;
    let reader = (stream, claim.reader.as_str(), claim.partition.into());
    ledger::add(tx, reader, &commit.counts).await?;
    traffic::add(tx, reader, zone, &commit.counts, commit.timing).await?;
    if !commit.stepped_back.is_empty() {
        partials::fence_reducer(tx, claim.stream).await?;
    }
    partials::store(tx, claim, commit.partials, commit.merged).await?;
    partials::step_back(tx, claim, commit.stepped_back).await
}

pub(crate) fn require_row(outcome: sqlx::any::AnyQueryResult) -> Result<()> {
    if outcome.rows_affected() == 0 { Err(Error::Superseded) } else { Ok(()) }
}
