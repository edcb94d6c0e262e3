//! Streams: their specs and schemas.

use std::collections::BTreeMap;
use std::sync::Arc;

use lancer_model::{
    Layer, Provenance, ReceiverSpec, Schema, Steering, Stream, StreamId, StreamSpec, Zone, now_ms,
};
use sqlx::AnyConnection;
use tokio::sync::watch;

use crate::sync::{STREAMS, TEMPLATES, bump};
use crate::{
    Catalog, Error, QUALITY, RESULTS, Result, Snapshot, TemplateChange, alerts, erasures, revisions,
    snapshots, templates,
};

/// A change fails at once if the database has been unreachable for this long: a gateway that is creating a
/// stream has other requests behind it.
const OUT_OF_TOUCH: std::time::Duration = std::time::Duration::from_secs(10);

/// A deletion locks a stream's row before its checkpoints, and another node's commit locks them in the opposite order.
/// PostgreSQL then aborts one of the two transactions, after a second.
const DEADLOCK_RETRIES: u32 = 10;

/// Every stream, by name.
pub type Streams = BTreeMap<String, Arc<Stream>>;

/// How many files and sockets a server may have open. Half are for its streams.
#[derive(Debug, Clone, Copy)]
pub struct Descriptors(pub u64);

impl Descriptors {
    /// The most connections that one listener may hold, so that clients cannot starve the sinks.
    pub fn for_a_listener(self) -> usize {
        (self.0 / 4) as usize
    }

    /// Says by how much the limit is too low for these streams, if it is.
    pub fn shortage(self, streams: &Streams) -> Option<String> {
        let needed = 2 * streams.values().map(|stream| stream.descriptors()).sum::<u64>();
        (needed > self.0).then(|| {
            format!(
                "{} streams need a limit on open files of {needed}, and the server's is {}; raise it with `ulimit -n`, or LimitNOFILE in systemd",
                streams.len(),
                self.0
            )
        })
    }
}

/// A requested change to the catalog.
#[derive(Debug, Default)]
pub struct Edit {
    /// The streams that are to be created or changed.
    pub streams: Vec<StreamSpec>,
    /// The receivers that are to be created or changed.
    pub receivers: Vec<ReceiverSpec>,
    /// The templates, if the change depends on them or changes them.
    pub templates: Option<TemplateChange>,
    /// For each stream that a file describes: the keys that it gives itself, if it extends a template.
    pub described: BTreeMap<String, Option<Layer>>,
    /// The change's author.
    pub author: Option<String>,
    /// The edit is [superseded](Error::Superseded) unless these streams are still at these revisions.
    pub if_revisions: BTreeMap<String, u32>,
    /// The edit is also superseded unless these streams still have these ids.
    pub if_ids: BTreeMap<String, String>,
    /// By stream: its YAML as it was written.
    pub sources: BTreeMap<String, String>,
    /// For a stream that is being recovered: where each partition's buffer starts.
    pub starts: Vec<Snapshot>,
    /// For a stream that counts one more erasure: that erasure, packed.
    pub erasure: Option<Vec<u8>>,
}

impl Edit {
    /// Returns a stream that is no longer at the revision that this edit expects. A missing stream is at revision 0.
    pub fn conflict(&self, streams: &Streams) -> Option<&str> {
        let revision = |name| streams.get(name).map_or(0, |stream: &Arc<Stream>| stream.revision);
        let has_id = |name, id: &String| streams.get(name).is_some_and(|stream| stream.id.to_string() == *id);
        let revised =
            self.if_revisions.iter().filter(|(name, known)| revision(*name) != **known).map(|(name, _)| name);
        let replaced = self.if_ids.iter().filter(|(name, id)| !has_id(*name, id)).map(|(name, _)| name);
        revised.chain(replaced).next().map(String::as_str)
    }
}

/// A stream as it stands while it is locked for a change.
pub struct Revising {
    /// `None` if there is no such stream yet.
    pub stream: Option<Stream>,
    /// The time of the change. It is never before what rules have already committed.
    pub now_ms: i64,
    /// How far the stream's results are complete.
    pub judged_ms: i64,
}

impl Revising {
    /// Returns the stream with `spec` applied, whether it exists yet or not.
    pub fn apply(self, spec: StreamSpec) -> Result<Stream> {
        let name = spec.stream.clone();
        let revised = match self.stream {
            Some(stream) => stream.revise(spec, self.now_ms, self.judged_ms),
            None => {
                let random = getrandom::u64().map_err(|error| Error::Refused(error.to_string()))?;
                Stream::create(StreamId((random >> 1) as i64), spec, self.now_ms)
            }
        };
        revised.map_err(|problem| Error::Refused(format!("stream {name}: {problem}")))
    }
}

/// Loads every stream. `known` has the streams as of `version`, and only streams changed since then are parsed.
pub(crate) async fn load(connection: &mut AnyConnection, known: &Streams, version: i64) -> Result<Streams> {
    let stream = |(name, body): (String, String)| match known.get(&name) {
        Some(stream) if body.is_empty() => Ok((name, stream.clone())),
        _ => Ok((name, serde_json::from_str(&body)?)),
    };
    let query = select!("SELECT name, CASE WHEN changed > $1 THEN body ELSE '' END FROM streams", version);
    query.fetch_all(connection).await?.into_iter().map(stream).collect()
}

impl Catalog {
    /// Every stream, from memory.
    pub fn streams(&self) -> Arc<Streams> {
        self.streams.borrow().clone()
    }

    /// One stream, from memory.
    pub fn stream(&self, name: &str) -> Option<Arc<Stream>> {
        self.streams.borrow().get(name).cloned()
    }

    /// The newest form of a stream, from memory, unless it has been deleted.
    pub fn refresh(&self, stream: &Stream) -> Result<Arc<Stream>> {
        self.stream(stream.name()).filter(|newest| newest.id == stream.id).ok_or(Error::Superseded)
    }

    /// Follows changes to streams.
    pub fn watch(&self) -> watch::Receiver<Arc<Streams>> {
        self.streams.subscribe()
    }

    pub(crate) fn stream_by_id(&self, id: StreamId) -> Option<Arc<Stream>> {
        self.streams.borrow().values().find(|stream| stream.id == id).cloned()
    }

    /// The zone of a stream's days.
    pub(crate) fn zone_of(&self, id: StreamId) -> Zone {
        self.stream_by_id(id).map(|stream| stream.spec.time.zone.clone()).unwrap_or_default()
    }

    /// Creates or changes streams and receivers: all of them, or none.
    pub async fn apply(&self, mut edit: Edit) -> Result<Vec<Arc<Stream>>> {
        let specs = std::mem::take(&mut edit.streams);
        let names = specs.iter().map(|spec| spec.stream.clone()).collect();
        let described = std::mem::take(&mut edit.described);
        let apply = move |at: usize, revising: Revising| {
            let mut stream = revising.apply(specs[at].clone())?;
            if let Some(layer) = described.get(stream.name()) {
                (stream.layer, stream.provenance) = (layer.clone(), Some(Provenance::File));
            }
            Ok(stream)
        };
        self.revise(names, edit, apply).await
    }

    /// The stream of this spec's name, created from the spec unless it exists.
    pub async fn create_if_absent(&self, spec: StreamSpec) -> Result<Arc<Stream>> {
        let names = vec![spec.stream.clone()];
        let create = move |_, mut revising: Revising| {
            revising.stream.take().map_or_else(
                || {
                    revising.apply(spec.clone()).map(|mut stream| {
                        stream.is_format_found = true;
                        stream
                    })
                },
                Ok,
            )
        };
        Ok(self.revise(names, Edit::default(), create).await?.remove(0))
    }

    /// Compare-and-set: stores `schema` if the stored schema and transform still match `known`. Returns the stream either
    /// way.
    pub async fn register_schema(&self, known: Arc<Stream>, schema: Schema) -> Result<Arc<Stream>> {
        let names = vec![known.name().to_owned()];
        let extend = move |_, revising: Revising| {
            let mut stream =
                revising.stream.filter(|stream| stream.id == known.id).ok_or(Error::Superseded)?;
            if (&stream.schema, &stream.spec.transform) == (&known.schema, &known.spec.transform) {
                stream.schema = schema.clone();
            }
            Ok(stream)
        };
        Ok(self.revise(names, Edit::default(), extend).await?.remove(0))
    }

    /// Changes the `Steering` of some of a stream's sinks.
    pub async fn steer(
        &self,
        known: Arc<Stream>,
        sinks: Vec<String>,
        change: impl Fn(&mut Steering) + Send + 'static,
    ) -> Result<Arc<Stream>> {
        let names = vec![known.name().to_owned()];
        let steer = move |_, revising: Revising| {
            let mut stream =
                revising.stream.filter(|stream| stream.id == known.id).ok_or(Error::Superseded)?;
            sinks.iter().for_each(|sink| change(stream.steer(sink)));
            Ok(stream)
        };
        Ok(self.revise(names, Edit::default(), steer).await?.remove(0))
    }

    /// Changes a stream's metadata outside its spec.
    pub async fn annotate(
        &self,
        known: Arc<Stream>,
        note: impl Fn(&mut Stream) + Send + Sync + 'static,
    ) -> Result<()> {
        let names = vec![known.name().to_owned()];
        let annotate = move |_, revising: Revising| {
            let mut stream =
                revising.stream.filter(|stream| stream.id == known.id).ok_or(Error::Superseded)?;
            note(&mut stream);
            Ok(stream)
        };
        self.revise(names, Edit::default(), annotate).await.map(drop)
    }

    /// Gives a stream with a source the partitions that its topic has gained.
    pub async fn grow(&self, known: Arc<Stream>, partitions: u32) -> Result<()> {
        let names = vec![known.name().to_owned()];
        let grow = move |_, revising: Revising| {
            let stream =
                revising.stream.as_ref().filter(|stream| stream.id == known.id).ok_or(Error::Superseded)?;
            let spec =
                StreamSpec { partitions: Some(partitions.max(stream.partitions())), ..stream.spec.clone() };
            revising.apply(spec)
        };
        self.revise(names, Edit::default(), grow).await.map(drop)
    }

    /// Gives a stream the built-in rules of this release.
    pub async fn renew_rules(&self, known: Arc<Stream>) -> Result<()> {
        let partitions = known.partitions();
        self.grow(known, partitions).await
    }

    /// Resets the future timestamps of a stream that was created or changed under a wrong clock.
    pub async fn turn_back(&self, known: Arc<Stream>) -> Result<()> {
        let names = vec![known.name().to_owned()];
        let turn_back = move |_, revising: Revising| {
            let stream = revising.stream.filter(|stream| stream.id == known.id).ok_or(Error::Superseded)?;
            Ok(stream.turned_back(now_ms()).unwrap_or(stream))
        };
        self.revise(names, Edit::default(), turn_back).await.map(drop)
    }

    /// Forgets a stream and all that is stored about it.
    pub async fn delete_stream(&self, stream: &Stream) -> Result<()> {
        let (catalog, id, stream) = (self.clone(), stream.id, stream.clone());
        to_completion(async move {
            let _versions = catalog.versions.lock().await;
            for retries_left in (0..=DEADLOCK_RETRIES).rev() {
                match catalog.delete_rows(&stream).await {
                    Err(error) if retries_left > 0 && error.is_deadlock() => {}
                    outcome => {
                        outcome?;
                        break;
                    }
                }
            }
            catalog.streams.send_modify(|streams| Arc::make_mut(streams).retain(|_, stream| stream.id != id));
            Ok(())
        })
        .await
    }

    async fn delete_rows(&self, stream: &Stream) -> Result<()> {
        let mut tx = self.writers.begin().await?;
        bump(&mut tx, STREAMS).await?;
        crate::deleted::keep(&mut tx, stream).await?;
        sql!("DELETE FROM streams WHERE id = $1", stream.id.0).execute(&mut *tx).await?;
        Ok(tx.commit().await?)
    }

    pub(crate) async fn revise(
        &self,
        names: Vec<String>,
        edit: Edit,
        change: impl Fn(usize, Revising) -> Result<Stream> + Send + 'static,
    ) -> Result<Vec<Arc<Stream>>> {
        let catalog = self.clone();
        to_completion(async move {
            let mut versions = catalog.versions.lock().await;
            if catalog.staleness() > OUT_OF_TOUCH {
                return Err(Error::Unavailable(sqlx::Error::Io(std::io::ErrorKind::NotConnected.into())));
            }
            let mut tx = catalog.writers.begin().await?;
            let (version, known) = (bump(&mut tx, STREAMS).await?, versions[STREAMS]);
            let mut streams = Streams::clone(&catalog.streams());
            if version > known + 1 {
                streams = load(&mut tx, &streams, known).await?;
            }
            if edit.conflict(&streams).is_some() {
                return Err(Error::Superseded);
            }
            let (mut revised, mut templates_version) = (Vec::new(), None);
            if let Some(change) = &edit.templates {
                templates_version = templates::store(&mut tx, change, &streams, &names).await?;
            }
            alerts::store_receivers(&mut tx, &edit.receivers).await?;
            for (at, name) in names.into_iter().enumerate() {
                let (revising, limit) = (lock(&mut tx, &name).await?, catalog.max_streams);
                if revising.stream.is_none() && streams.len() >= limit {
                    let cause = format!("the limit is {limit} streams; delete one, or raise --max-streams");
                    return Err(Error::Refused(format!("cannot create stream {name}: {cause}")));
                }
                let stored = revising.stream.as_ref().map(|stream| stream.schema.clone());
                let mut stream = change(at, revising)?;
                stored.iter().for_each(|stored| stream.schema.succeed(stored));
                if let Some(erasure) = &edit.erasure {
                    erasures::add(&mut tx, &stream, erasure).await?;
                }
                let stream = Arc::new(stream);
                store(&mut tx, &stream, version).await?;
                for (start, partition) in edit.starts.iter().zip(0..) {
                    snapshots::insert(&mut tx, stream.id, partition, start.clone(), true).await?;
                }
                let old = streams.insert(name, stream.clone());
                if stream.descriptors() > old.as_ref().map_or(0, |old| old.descriptors())
                    && let Some(shortage) = catalog.descriptors.shortage(&streams)
                {
                    let verb = if old.is_some() { "change" } else { "create" };
                    return Err(Error::Refused(format!(
                        "cannot {verb} stream {}: {shortage}",
                        stream.name()
                    )));
                }
                revisions::store(&mut tx, (old.as_deref(), &stream), version, &edit).await?;
                revised.push(stream);
            }
            tx.commit().await?;
            catalog.streams.send_replace(Arc::new(streams));
            versions.insert(STREAMS.to_owned(), version);
            if let Some((change, version)) = edit.templates.zip(templates_version) {
                catalog.templates.send_replace(change.to);
                versions.insert(TEMPLATES.to_owned(), version);
            }
            Ok(revised)
        })
        .await
    }
}

pub(crate) async fn store(tx: &mut AnyConnection, stream: &Stream, version: i64) -> Result<()> {
    let upsert = sql!(
        "INSERT INTO streams (id, name, revision, changed, body) VALUES ($1, $2, $3, $4, $5)
         ON CONFLICT (id) DO UPDATE SET revision = $3, changed = $4, body = $5",
        stream.id.0,
        stream.name(),
        i64::from(stream.revision),
        version,
        serde_json::to_string(stream)?,
    );
    Ok(upsert.execute(tx).await.map(drop)?)
}

/// Runs `work` even if its caller goes away, so that the database and the memory never diverge.
pub(crate) async fn to_completion<T: Send + 'static>(
    work: impl Future<Output = Result<T>> + Send + 'static,
) -> Result<T> {
    tokio::spawn(work).await.map_err(|error| Error::Unreadable(error.to_string()))?
}

/// Locks a stream's row, by an update that changes nothing, and reads it.
async fn lock(tx: &mut AnyConnection, name: &str) -> Result<Revising> {
    let row: Option<(i64, String)> =
        select!("UPDATE streams SET revision = revision WHERE name = $1 RETURNING id, body", name)
            .fetch_optional(&mut *tx)
            .await?;
    let Some((id, body)) = row else { return Ok(Revising { stream: None, now_ms: now_ms(), judged_ms: 0 }) };
    let mut clock_of = async |reader: &str| {
        let query = select!(
            "SELECT COALESCE(MAX(clock_ms), 0) FROM checkpoints WHERE stream = $1 AND reader = $2",
            id,
            reader
        );
        query.fetch_one(&mut *tx).await.map(|(clock,): (i64,)| clock)
    };
    let (counted_ms, judged_ms) = (clock_of(QUALITY).await?, clock_of(RESULTS).await?);
    Ok(Revising { stream: Some(serde_json::from_str(&body)?), now_ms: now_ms().max(counted_ms), judged_ms })
}
