use std::fs;

use lancer_catalog::{Commit, LEDGER, Position};
use lancer_model::{Count, Format, OnFull, StreamSpec, WAREHOUSE, now_ms};
use lancer_wire::{BatchBuilder, Codec, Envelope, Origin};
use tempfile::TempDir;

use lancer_wire::ProducerId;

use super::*;

/// A buffer with one stream, whose batches are ten events of a hundred bytes.
struct Fixture {
    dir: TempDir,
    /// The Kafka URL, unless the buffer is on disk.
    kafka: Option<String>,
    buffer: Buffer,
    stream: Arc<Stream>,
}

const SEGMENT_HEADER: usize = 36;
const RECORD: usize = 52 + 52 + 1 + 10 * 104;

fn batch(number: u64) -> Batch {
    let mut builder = BatchBuilder::default();
    (0..10).for_each(|_| builder.push(&[b'x'; 100]).unwrap());
    let envelope = Envelope::new("s", ProducerId(1), Origin::Client, Codec::None).unwrap();
    builder.seal(&envelope, number * 10, number * 10).unwrap()
}

async fn open(dir: &TempDir, kafka: Option<&str>, catalog: Catalog) -> Buffer {
    match kafka {
        None => Buffer::open(&dir.path().join("buffer"), catalog, Size::mib(0)).await.unwrap(),
        Some(url) => Buffer::open_kafka(Kafka::new(url).unwrap(), catalog).await.unwrap(),
    }
}

fn variable(name: &str) -> String {
    std::env::var(name).unwrap_or_else(|_| panic!("`cargo xtask services up` prints {name}"))
}

/// What must hold of every kind of log. The other tests are of the disk's own faults.
macro_rules! contract {
    ($($test:ident,)*) => {
        mod on_disk {
            $(#[tokio::test]
            async fn $test() {
                super::$test(None).await
            })*
        }
        mod in_old_kafka {
            $(#[tokio::test]
            #[ignore = "needs `cargo xtask services up`"]
            async fn $test() {
                super::$test(Some(format!("kafka://{}", super::variable("OLD_KAFKA_BROKERS")))).await
            })*
        }
        mod in_kafka {
            $(#[tokio::test]
            #[ignore = "needs `cargo xtask services up`"]
            async fn $test() {
                super::$test(Some(format!("kafka://{}", super::variable("KAFKA_BROKERS")))).await
            })*
        }
    };
}

contract! {
    each_event_is_read_once_across_a_restart,
    retention_waits_for_readers_and_keeps_what_it_has_seen,
    at_the_quota_a_stream_is_refused_unless_its_sink_skips,
    a_tick_moves_the_clock_of_an_idle_partition,
    the_largest_batch_fits,
}

impl Fixture {
    async fn disk_log(&self) -> disk::Log {
        let Log::Disk(log) = self.partition().await.log else { panic!("it is in Kafka") };
        log
    }

    async fn new(kafka: Option<String>, change: impl FnOnce(&mut StreamSpec)) -> Self {
        let dir = TempDir::new().unwrap();
        let catalog = Catalog::open_sqlite(&dir.path().join("catalog"), 9).await.unwrap();
        let mut spec = StreamSpec::new("s", Format::Json);
        spec.built_in_checks = Some(false);
        change(&mut spec);
        let stream = catalog.create_if_absent(spec).await.unwrap();
        let buffer = open(&dir, kafka.as_deref(), catalog).await;
        let fixture = Self { dir, kafka, buffer, stream };
        fixture.partition().await;
        fixture.buffer.free_once(now_ms(), true).await;
        fixture
    }

    async fn with_batches(kafka: Option<String>, batches: u64) -> Self {
        let fixture = Self::new(kafka, |_| {}).await;
        for number in 0..batches {
            fixture.append(number).await.unwrap();
        }
        fixture
    }

    async fn append(&self, number: u64) -> Result<()> {
        self.buffer.append(&self.stream, batch(number)).await?.await
    }

    async fn partition(&self) -> Partition {
        self.buffer.partitions(&self.stream).await.unwrap()[0].clone()
    }

    fn segment(&self) -> PathBuf {
        dir_of(&self.dir.path().join("buffer"), &self.stream).join("0/00000000000000000000.seg")
    }

    /// Changes the first segment's bytes, and starts again.
    async fn restart(&mut self, damage: impl FnOnce(&mut Vec<u8>)) {
        let mut bytes = fs::read(self.segment()).unwrap();
        damage(&mut bytes);
        fs::write(self.segment(), bytes).unwrap();
        self.reopen().await;
    }

    async fn reopen(&mut self) {
        let catalog = self.buffer.catalog().clone();
        self.buffer = open(&self.dir, self.kafka.as_deref(), catalog).await;
    }

    async fn commit_all(&self, reader: &str) {
        let claim = self.buffer.catalog().claim(self.stream.id, reader, 0).await.unwrap();
        let mut reader =
            self.partition().await.reader(Start::At(claim.position), Depth::Headers).await.unwrap();
        while !reader.read().await.unwrap().is_empty() {}
        let commit =
            Commit { position: reader.position(), stored_bytes: reader.stored_bytes(), ..Commit::default() };
        self.buffer.catalog().commit(&claim, commit).await.unwrap();
    }

    /// The numbers of the batches that a reader gets from the start, and how many events are lost.
    async fn read(&self) -> (Vec<u64>, u64) {
        let mut reader =
            self.partition().await.reader(Start::At(Position::default()), Depth::Events).await.unwrap();
        let (mut numbers, mut lost) = (Vec::new(), 0);
        while reader.is_behind() {
            for entry in reader.read().await.unwrap() {
                assert_eq!(entry.counts[Count::Missing], 0);
                match &entry.content {
                    Content::Events { fresh, .. } => numbers.push(fresh[0].start / 10),
                    Content::Lost => lost += entry.accepted(),
                    Content::Nothing => {}
                }
            }
        }
        (numbers, lost)
    }
}

async fn each_event_is_read_once_across_a_restart(kafka: Option<String>) {
    let mut fixture = Fixture::with_batches(kafka, 3).await;
    fixture.reopen().await;
    for number in [1, 2, 3] {
        fixture.append(number).await.unwrap();
    }
    assert_eq!(fixture.read().await, (vec![0, 1, 2, 3], 0));
}

#[tokio::test]
async fn a_tail_torn_anywhere_is_cut_off() {
    for kept in [1, 51, 52, 103, 104, RECORD - 1] {
        let mut fixture = Fixture::with_batches(None, 3).await;
        fixture.restart(|bytes| bytes.truncate(SEGMENT_HEADER + 2 * RECORD + kept)).await;
        assert_eq!(fixture.read().await, (vec![0, 1], 0));
        fixture.append(2).await.unwrap();
        fixture.restart(|bytes| bytes.extend([0; 5000])).await;
        assert_eq!(fixture.read().await, (vec![0, 1, 2], 0));
    }
}

#[test]
fn a_hole_in_the_last_group_is_not_loss() {
    // With one blocking thread, and that one busy, appends queue up into a single group.
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().max_blocking_threads(1).build();
    runtime.unwrap().block_on(async {
        let mut fixture = Fixture::with_batches(None, 1).await;
        let (release, busy) = std::sync::mpsc::channel::<()>();
        tokio::task::spawn_blocking(move || busy.recv());
        let log = fixture.disk_log().await;
        let [_, _, last] = [1, 2, 3].map(|number| log.append(Some(batch(number)), 1));
        drop(release);
        last.await.unwrap().unwrap();

        fixture.restart(|bytes| bytes[SEGMENT_HEADER + 2 * RECORD..][..512].fill(0)).await;
        assert_eq!(fixture.read().await, (vec![0, 1], 0));
    });
}

#[tokio::test]
async fn damage_further_in_is_counted_and_the_rest_is_read() {
    let second = SEGMENT_HEADER + RECORD;
    for (damaged, expected) in [
        (0..10, (vec![0, 1, 2, 3], 0)),
        (second + 500..second + 501, (vec![0, 2, 3], 10)),
        (second + 20..second + 21, (vec![0, 2, 3], 10)),
        (second + 500..second + RECORD + 60, (vec![0, 3], 20)),
        (0..second + 4, (vec![2, 3], 20)),
    ] {
        let mut fixture = Fixture::with_batches(None, 4).await;
        fixture.restart(|bytes| bytes[damaged.clone()].fill(0xAA)).await;
        assert_eq!(fixture.read().await, expected, "{damaged:?}");
        assert_eq!(fixture.segment().with_file_name("damaged").exists(), expected.1 > 0);
    }
}

#[tokio::test]
async fn arrival_time_stands_still_while_the_clock_is_a_little_behind_it_and_goes_back_if_that_is_far() {
    for (ahead_ms, stands_still) in [(55_000, true), (3_600_000, false)] {
        let mut fixture = Fixture::with_batches(None, 1).await;
        // A reader has passed a tick from before the clock was set back.
        let position = Position { offset: 2, events: 10, clock_ms: now_ms() + ahead_ms };
        let claim = fixture.buffer.catalog().claim(fixture.stream.id, LEDGER, 0).await.unwrap();
        fixture.buffer.catalog().commit(&claim, Commit { position, ..Commit::default() }).await.unwrap();
        for number in [1, 2] {
            fixture.reopen().await;
            fixture.append(number).await.unwrap();
            let end = fixture.partition().await.end();
            assert_eq!(
                (end.offset, end.clock_ms == position.clock_ms, end.clock_ms > now_ms()),
                (2 + number, stands_still, stands_still)
            );
        }
    }
}

/// A stream in a topic that was made beforehand, with these settings.
async fn in_topic_with(settings: &[(&str, String)]) -> Fixture {
    let url = format!("kafka://{}", variable("KAFKA_BROKERS"));
    let fixture = Fixture::new(Some(url.clone()), |_| {}).await;
    let mut spec = fixture.stream.spec.clone();
    (spec.stream, spec.sinks) = ("t".into(), Default::default());
    let (stream, kafka) =
        (fixture.buffer.catalog().create_if_absent(spec).await.unwrap(), Kafka::new(&url).unwrap());
    let topic = kafka.topic_of(&stream);
    assert!(kafka.client().create_topic(&topic, 1, 1, settings).await.unwrap());
    lancer_kafka::retrying(Duration::from_secs(30), || kafka.client().partitions(&topic)).await.unwrap();
    Fixture { stream, ..fixture }
}

#[tokio::test]
#[ignore = "needs `cargo xtask services up`"]
async fn a_batch_is_split_to_fit_its_topic_and_one_event_that_cannot_is_refused() {
    let fixture = in_topic_with(&[("max.message.bytes", "20000".into())]).await;
    let append = async |events: usize, bytes: usize| {
        let mut builder = BatchBuilder::default();
        (0..events).for_each(|_| {
            builder.push(&Vec::from_iter(std::iter::repeat_with(|| fastrand::u8(..)).take(bytes))).unwrap()
        });
        let envelope = Envelope::new("t", ProducerId(events as u128), Origin::Client, Codec::None).unwrap();
        fixture.buffer.append(&fixture.stream, builder.seal(&envelope, 0, 0).unwrap()).await?.await
    };
    append(1000, 300).await.unwrap();
    assert!(matches!(append(2, 30_000).await, Err(Error::TooLarge(cause)) if cause.contains("20000 bytes")));
    let mut reader =
        fixture.partition().await.reader(Start::At(Position::default()), Depth::Events).await.unwrap();
    while !reader.read().await.unwrap().is_empty() {}
    assert_eq!(reader.accepted(), 1000);
}

#[tokio::test]
#[ignore = "needs `cargo xtask services up`"]
async fn a_topic_that_cannot_be_trimmed_keeps_using_its_quota_and_is_told_of() {
    let fixture = in_topic_with(&[("cleanup.policy", "compact".into())]).await;
    fixture.append(0).await.unwrap();
    fixture.commit_all(LEDGER).await;
    fixture.buffer.free_once(now_ms() + 86_400_000, true).await;
    fixture.buffer.free_once(now_ms() + 86_400_000, true).await;
    assert!(fixture.partition().await.bytes() > 1000);
    let warnings = fixture.buffer.catalog().warnings().join("\n");
    assert!(
        warnings.contains("cannot free the buffer of stream t: Kafka refused: PolicyViolation"),
        "{warnings}"
    );
}

#[tokio::test]
async fn offsets_that_were_read_are_never_used_again() {
    let mut fixture = Fixture::with_batches(None, 3).await;
    fixture.commit_all(LEDGER).await;
    fixture.restart(|bytes| bytes.truncate(SEGMENT_HEADER + RECORD + 7)).await;
    fixture.append(3).await.unwrap();
    assert_eq!(fixture.read().await, (vec![0, 3], 20));

    fixture.commit_all(LEDGER).await;
    fs::remove_dir_all(fixture.dir.path().join("buffer")).unwrap();
    fixture.reopen().await;
    fixture.append(4).await.unwrap();
    assert_eq!(fixture.read().await, (vec![4], 40));
}

#[tokio::test]
async fn a_failed_fsync_stops_the_log() {
    let mut fixture = Fixture::with_batches(None, 1).await;
    let log = fixture.disk_log().await;
    // Writing to /dev/null succeeds, and syncing it fails.
    let real = log.swap_file(fs::OpenOptions::new().write(true).open("/dev/null").unwrap());
    assert!(fixture.append(1).await.is_err());
    log.swap_file(real);
    assert!(fixture.append(1).await.is_err());
    assert!(fixture.buffer.check_health().await.is_err());
    assert_eq!(fixture.read().await, (vec![0], 0));

    fixture.reopen().await;
    fixture.append(1).await.unwrap();
}

async fn retention_waits_for_readers_and_keeps_what_it_has_seen(kafka: Option<String>) {
    let mut fixture = Fixture::with_batches(kafka, 2).await;
    let later = now_ms() + 2 * 3_600_000;
    fixture.commit_all(LEDGER).await;
    fixture.buffer.free_once(later, true).await;
    fixture.commit_all(WAREHOUSE).await;
    fixture.buffer.free_once(now_ms(), true).await;
    assert_eq!(fixture.read().await, (vec![0, 1], 0));

    let mut stale =
        fixture.partition().await.reader(Start::At(Position::default()), Depth::Events).await.unwrap();
    fixture.buffer.free_once(later, true).await;
    assert!(!fixture.segment().exists());
    assert!(matches!(stale.read().await, Err(Error::Trimmed)));

    fixture.reopen().await;
    fixture.append(1).await.unwrap();
    fixture.append(2).await.unwrap();
    assert_eq!(fixture.read().await, (vec![2], 0), "the retry of a trimmed batch is still a duplicate");
}

async fn at_the_quota_a_stream_is_refused_unless_its_sink_skips(kafka: Option<String>) {
    for on_full in [OnFull::Block, OnFull::Skip] {
        let fixture = Fixture::new(kafka.clone(), |spec| {
            spec.buffer.quota = Size { bytes: 64 << 10 };
            spec.sinks.values_mut().for_each(|sink| sink.on_full = on_full);
        })
        .await;
        let mut taken = 0;
        while fixture.append(taken).await.is_ok() {
            taken += 1;
        }
        assert_eq!(fixture.read().await.0.len() as u64, taken, "nothing refused was stored");
        fixture.commit_all(LEDGER).await;
        fixture.buffer.free_once(now_ms(), true).await;
        assert_eq!(fixture.append(taken).await.is_ok(), on_full == OnFull::Skip);

        fixture.commit_all(WAREHOUSE).await;
        fixture.buffer.free_once(now_ms(), true).await;
        fixture.append(taken).await.unwrap();
    }
}

async fn a_tick_moves_the_clock_of_an_idle_partition(kafka: Option<String>) {
    let fixture = Fixture::with_batches(kafka, 1).await;
    let partition = fixture.partition().await;
    let soon = now_ms() + 20;
    partition.reaches_time(soon).await.unwrap();
    fixture.append(1).await.unwrap();

    let mut reader = partition.reader(Start::Since(Position::default(), soon), Depth::Headers).await.unwrap();
    let entries = reader.read().await.unwrap();
    assert_eq!(entries.iter().map(Entry::accepted).collect::<Vec<_>>(), [0, 10]);
    assert!(entries[0].time_ms >= soon);
}

async fn the_largest_batch_fits(kafka: Option<String>) {
    let (fixture, mut builder) = (Fixture::new(kafka, |_| {}).await, BatchBuilder::default());
    (0..1_000_000).for_each(|_| builder.push(&[b'x'; 33]).unwrap());
    let batch =
        builder.seal(&Envelope::new("s", ProducerId(1), Origin::Client, Codec::None).unwrap(), 0, 0).unwrap();
    fixture.buffer.append(&fixture.stream, batch).await.unwrap().await.unwrap();
    let mut reader =
        fixture.partition().await.reader(Start::At(Position::default()), Depth::Events).await.unwrap();
    while let entries @ [_, ..] = &reader.read().await.unwrap()[..] {
        assert!(entries.iter().all(|entry| matches!(entry.content, Content::Events { .. })));
    }
    assert_eq!(reader.accepted(), 1_000_000);
}

#[tokio::test]
#[ignore = "needs `cargo xtask services up`"]
async fn kafka_is_reached_over_tls_with_each_sasl_mechanism() {
    let [brokers, user, password, ca] =
        ["KAFKA_SECURE_BROKERS", "KAFKA_USER", "KAFKA_PASSWORD", "KAFKA_CA"].map(variable);
    for mechanism in ["PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512"] {
        let url = |password| {
            format!("kafka://{user}:{password}@{brokers}?sasl.mechanism={mechanism}&ssl.ca.location={ca}")
        };
        assert_eq!(Fixture::with_batches(Some(url(&*password)), 2).await.read().await, (vec![0, 1], 0));
        let refusal = Kafka::new(&url("wrong")).unwrap().client().ping().await.unwrap_err().to_string();
        assert!(refusal.contains("Authentication failed"), "{refusal}");
    }
    let untrusting =
        Kafka::new(&format!("kafka://{user}:{password}@{brokers}?security.protocol=SASL_SSL")).unwrap();
    assert!(untrusting.client().ping().await.unwrap_err().to_string().contains("certificate"));
}

#[tokio::test]
#[ignore = "needs `cargo xtask services up`"]
async fn without_the_catalog_events_are_taken_for_a_bounded_time() {
    const BOUND: Duration = Duration::from_millis(500);
    let dir = TempDir::new().unwrap();
    // Only a catalog that other nodes share can be out of date.
    let catalog = Catalog::open_postgres(&variable("POSTGRES_URL"), usize::MAX).await.unwrap();
    let spec = StreamSpec::new(&format!("s{}", fastrand::u64(..)), Format::Json);
    let stream = catalog.create_if_absent(spec).await.unwrap();
    let buffer = open(&dir, None, catalog.clone()).await;
    let mut fixture = Fixture { dir, kafka: None, buffer, stream };
    fixture.append(0).await.unwrap();

    Arc::get_mut(&mut fixture.buffer.0).unwrap().max_staleness = BOUND;
    while catalog.staleness() <= BOUND {
        tokio::time::sleep(Duration::from_millis(20)).await;
    }
    assert!(matches!(fixture.append(1).await, Err(Error::Stale)));
    assert!(matches!(fixture.buffer.check_health().await, Err(Error::Stale)));
    catalog.sync().await.unwrap();
    fixture.append(1).await.unwrap();

    catalog.close().await;
    while catalog.staleness() <= BOUND {
        tokio::time::sleep(Duration::from_millis(20)).await;
    }
    assert!(catalog.sync().await.is_err());
    assert!(matches!(fixture.append(2).await, Err(Error::Stale)), "a failed try renews nothing");
    Arc::get_mut(&mut fixture.buffer.0).unwrap().max_staleness = MAX_STALENESS;
    fixture.append(2).await.unwrap();
    assert_eq!(fixture.partition().await.end().events, 30, "nothing refused was stored");
}
