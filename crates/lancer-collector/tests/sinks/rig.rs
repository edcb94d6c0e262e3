//! A catalog, a buffer and a collector in a temporary directory. Events go to the stream `s`.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use lancer_buffer::Buffer;
use lancer_catalog::{Catalog, Edit};
use lancer_collector::Collector;
use lancer_model::api::{Audit, SinkAudit, SourceFile};
use lancer_model::{Size, Stream, yaml};
use lancer_tasks::{Failpoints, Stop};
use lancer_testkit::{eventually, parquet_rows};
use lancer_wire::{BatchBuilder, Codec, Envelope, Origin, ProducerId};
use serde_json::Value;
use tempfile::TempDir;
use tokio::runtime::Runtime;

const BATCH_EVENTS: usize = 2000;
/// Long enough for a failing sink to be tried again.
const FLUSH_PATIENCE: Duration = Duration::from_secs(7);

pub struct Rig {
    buffer: Buffer,
    collector: Collector,
    runtime: Runtime,
    dir: TempDir,
}

impl Rig {
    pub fn with(yaml: &str) -> Self {
        let (dir, runtime) = (TempDir::new().unwrap(), Runtime::new().unwrap());
        let (buffer, collector) = runtime.block_on(async {
            let catalog = Catalog::open_sqlite(&dir.path().join("catalog.db"), 9).await.unwrap();
            catalog.start_clock().await.unwrap();
            let buffer = Buffer::open(&dir.path().join("buffer"), catalog, Size::mib(0)).await.unwrap();
            tokio::spawn(buffer.clone().run(Stop::new()));
            (buffer.clone(), Collector::new(buffer, dir.path(), Failpoints::default()))
        });
        runtime.spawn(collector.clone().run(Stop::new()));
        let rig = Self { buffer, collector, runtime, dir };
        rig.apply(yaml);
        rig
    }

    pub fn apply(&self, text: &str) {
        let streams = yaml::parse(&SourceFile { name: "s.yaml".into(), text: text.into() }).unwrap();
        self.runtime.block_on(self.buffer.catalog().apply(Edit { streams, ..Edit::default() })).unwrap();
    }

    fn stream(&self) -> Arc<Stream> {
        self.buffer.catalog().stream("s").unwrap()
    }

    /// Stores an event for each line, from a new producer. Waits while the buffer is full.
    pub fn send(&self, lines: impl AsRef<str>) {
        let envelope =
            Envelope::new("s", ProducerId(fastrand::u64(1..).into()), Origin::Client, Codec::None).unwrap();
        let lines = Vec::from_iter(lines.as_ref().lines());
        for (events, first) in lines.chunks(BATCH_EVENTS).zip((0..).step_by(BATCH_EVENTS)) {
            let mut builder = BatchBuilder::default();
            events.iter().for_each(|event| builder.push(event.as_bytes()).unwrap());
            let batch = builder.seal(&envelope, first, first).unwrap();
            let queued = eventually("room in the buffer", || {
                self.runtime.block_on(self.buffer.append(&self.stream(), batch.clone())).ok()
            });
            self.runtime.block_on(queued).unwrap();
        }
    }

    #[track_caller]
    pub fn flush(&self) {
        self.runtime.block_on(self.collector.flush(&[self.stream()], FLUSH_PATIENCE)).unwrap();
    }

    pub fn audit(&self, verify: bool) -> Audit {
        self.runtime.block_on(self.collector.audit(&self.stream(), None, verify)).unwrap()
    }

    /// The warehouse's counts, after its files have been read and found sound.
    #[track_caller]
    pub fn verified(&self) -> SinkAudit {
        let mut audit = self.audit(true);
        assert_eq!(audit.problems(), [""; 0]);
        audit.sinks.remove("warehouse").unwrap()
    }

    /// A sink's delivered, dead-lettered, filtered, pending and lost events, which must add up.
    #[track_caller]
    pub fn ledger(&self, sink: &str) -> [u64; 5] {
        let audit = self.audit(false);
        let SinkAudit { delivered, dead_lettered, filtered, pending, lost, .. } = audit.sinks[sink];
        let counts = [delivered, dead_lettered, filtered, pending, lost];
        assert_eq!(counts.iter().sum::<u64>(), audit.accepted, "{audit:?}");
        counts
    }

    pub fn path(&self, relative: &str) -> PathBuf {
        self.dir.path().join(relative)
    }

    /// Every row of a directory of the warehouse.
    pub fn warehouse(&self, name: &str) -> Vec<Value> {
        parquet_rows(self.path("warehouse").join(name))
    }
}
