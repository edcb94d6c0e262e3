//! A host that sends numbered events with the Rust SDK, and remembers what it has been promised.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use anyhow::Result;
use fastrand::Rng;
use lancer_client::{BatchBuilder, Codec, Note, Options, Producer};
use tokio::time::sleep;

use super::plan::STREAM;
use crate::world::Host;

const IDS_EACH: u64 = 1_000_000;
const POSITION: &[u8] = b"position";

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Kind {
    /// What it has not had acknowledged dies with it.
    Memory,
    Spooled,
    /// It reads a file as the agent does, and after a crash goes on from the position in its spool.
    Tailing,
}

pub struct Sender {
    pub host: Host,
    kind: Kind,
    dir: PathBuf,
    diary: Arc<Mutex<Diary>>,
}

/// It is kept outside the host, so no crash touches it.
#[derive(Default)]
pub struct Diary {
    /// Every id that has been given to the SDK.
    pub sent: std::ops::Range<u64>,
    /// The ids that the SDK has reported as durable.
    pub promised: BTreeSet<u64>,
    /// How many events the SDK has been given, and has not reported as durable. Only these can be lost.
    unpromised: u64,
    /// A report that the spool has lost more events than that.
    pub false_alarm: Option<String>,
    is_stopping: bool,
    is_done: bool,
}

/// Some events are cut short, and must become dead letters.
pub fn is_malformed(id: u64) -> bool {
    id % 53 == 7
}

fn event(id: u64) -> String {
    let mut rng = Rng::with_seed(id);
    let padding: String = (0..rng.usize(..400)).map(|_| rng.alphanumeric()).collect();
    // Now and then a column comes, or widens.
    let rare = if rng.u8(..30) == 0 {
        format!(r#""rare{}":[{}],"#, rng.u8(..3), rng.f32() as f64 * f64::from(rng.u8(..2)))
    } else {
        String::new()
    };
    format!(r#"{{"id":{id},{rare}"padding":"{padding}"{}"#, if is_malformed(id) { "" } else { "}" })
}

pub fn has_rare_column(id: u64) -> bool {
    event(id).contains("\"rare")
}

/// The id of an event, if it is exactly as it was sent.
pub fn id_of(text: &str) -> Option<u64> {
    let id = text.strip_prefix(r#"{"id":"#)?.split_once(',')?.0.parse().ok()?;
    (event(id) == text).then_some(id)
}

/// How many events a spool says that it has lost.
fn lost_events(problem: &str) -> Option<u64> {
    problem.split_once(" of its events are lost")?.0.rsplit(' ').next()?.parse().ok()
}

fn lock(diary: &Mutex<Diary>) -> MutexGuard<'_, Diary> {
    diary.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Sender {
    pub fn new(number: u64, dir: &Path, rng: &mut Rng) -> Result<Self> {
        let (dir, first) = (dir.join(format!("producer-{number}")), number * IDS_EACH);
        let (host, kind) = (Host::new(&dir)?, [Kind::Memory, Kind::Spooled, Kind::Tailing][rng.usize(..3)]);
        tracing::info!("{host:?} is a producer of the kind {kind:?}");
        Ok(Self {
            host,
            kind,
            dir,
            diary: Arc::new(Mutex::new(Diary { sent: first..first, ..Diary::default() })),
        })
    }

    pub fn diary(&self) -> MutexGuard<'_, Diary> {
        lock(&self.diary)
    }

    pub fn stop_sending(&self) {
        self.diary().is_stopping = true;
    }

    pub fn is_done(&self) -> bool {
        self.diary().is_done
    }

    pub fn boot(&self) {
        let mut options = Options::default();
        options.spool = (self.kind != Kind::Memory).then(|| self.dir.join("state/spool"));
        options.spool_bytes = 128 << 10;
        let diary = self.diary.clone();
        options.on_problem = Arc::new(move |problem| {
            tracing::warn!("{problem}");
            let mut diary = lock(&diary);
            if lost_events(problem).is_some_and(|lost| lost > diary.unpromised) {
                diary.false_alarm = Some(problem.to_owned());
            }
        });
        let (kind, diary) = (self.kind, self.diary.clone());
        self.host.boot(move || {
            super::block_on(async {
                while let Err(error) = send(kind, options.clone(), &diary).await {
                    tracing::warn!("the producer starts again: {error}");
                    sleep(Duration::from_millis(500)).await;
                }
            });
        });
    }

    /// Sends one event of this size from a producer of its own, and returns its id.
    pub fn send_large(&self, bytes: usize) -> Result<u64> {
        let id = self.diary().sent.end.next_multiple_of(53);
        self.diary().sent.end = id + 1;
        let mut options = Options::default();
        options.codec = Codec::None;
        super::block_on(async {
            let producer = Producer::start(super::server::ADDRESS, STREAM, options)?;
            producer.send(format!(r#"{{"id":{id},"padding":""{}}}"#, " ".repeat(bytes)).as_bytes()).await?;
            producer.flush().await
        })?;
        self.diary().promised.insert(id);
        Ok(id)
    }
}

async fn send(kind: Kind, options: Options, diary: &Mutex<Diary>) -> Result<()> {
    let mut producer = Producer::start(super::server::ADDRESS, STREAM, options)?;
    let noted =
        producer.take_notes().remove(POSITION).and_then(|note| note.try_into().ok()).map(u64::from_le_bytes);
    let sent = lock(diary).sent.clone();
    let first = if kind == Kind::Tailing { noted.unwrap_or(sent.start) } else { sent.end };

    let mut progress = producer.progress();
    let listen = async {
        let mut promised = first;
        while progress.changed().await.is_ok() {
            let durable = first + progress.borrow().spooled.max(progress.borrow().acknowledged);
            let mut diary = lock(diary);
            diary.unpromised -= durable - promised;
            diary.promised.extend(std::mem::replace(&mut promised, durable)..durable);
        }
    };
    let send = async {
        let mut next = first;
        while !lock(diary).is_stopping || next < sent.end {
            let (ids, mut batch) = (next..next + fastrand::u64(1..20), BatchBuilder::default());
            ids.clone().try_for_each(|id| batch.push(event(id).as_bytes()))?;
            next = ids.end;
            lock(diary).unpromised += ids.end - ids.start;
            lock(diary).sent.end = next.max(sent.end);
            let note = (kind == Kind::Tailing)
                .then(|| Note { key: POSITION.into(), value: next.to_le_bytes().into() });
            producer.send_batch(&mut batch, &[], note).await?;
            sleep(Duration::from_millis([0, 5, 100, 800][fastrand::usize(..4)])).await;
        }
        producer.flush().await?;
        let mut diary = lock(diary);
        diary.promised.extend(if kind == Kind::Tailing { sent.start } else { first }..next);
        diary.is_done = true;
        Ok(())
    };
    tokio::select! {
        biased;
        () = listen => Ok(()),
        sent = send => sent,
    }
}
