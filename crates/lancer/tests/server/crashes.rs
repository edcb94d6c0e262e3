//! Exactly once, whenever the server dies.

use std::collections::BTreeSet;
use std::os::unix::process::ExitStatusExt;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};
use std::thread;
use std::time::Duration;

use lancer_client::{Options, Producer};
use rustix::process::Signal;
use serde_json::Value;

use crate::harness::*;

/// P0, because a busy machine would otherwise sample the rules, whose counts must be exact here.
const STREAM: &str = "
stream: s
priority: P0
partitions: 2
sinks:
  warehouse: {type: files, commit_interval: 300ms}
window: 1s
rules:
  - {name: count, check: count() >= 0, by: n % 3}
  - {name: sum, check: sum(n) >= 0}
";

/// Event `n`. They fall in three past hours, gain columns as they go, and one in fifty is malformed.
fn event(n: u64) -> String {
    let time = 1_700_000_000 + n % 3 * 3600;
    if n % 50 == 7 {
        format!("{{\"n\":{n},oops}}")
    } else {
        format!("{{\"n\":{n},\"ts\":{time},\"k{}\":1}}", n / 2000 % 20)
    }
}

/// Checks every place that holds or counts events against the events `0..sent`.
fn assert_each_event_once(server: &Server, sent: u64) {
    server.flush();
    let (bad, good): (Vec<u64>, Vec<u64>) = (0..sent).partition(|n| n % 50 == 7);
    assert!(numbers(&server.warehouse("s"), "n") == good, "the warehouse does not hold each event once");

    let letters = server.json(&["dead-letters", "list", "s", "--limit", "100000"]);
    let mut letters: Vec<_> = letters
        .as_array()
        .unwrap()
        .iter()
        .map(|letter| letter["event"].as_str().unwrap().to_owned())
        .collect();
    letters.sort_by_key(|event| (event.len(), event.clone()));
    assert_eq!(letters, bad.iter().copied().map(event).collect::<Vec<_>>());

    for (rule, expected) in [("count", good.len() as u64), ("sum", good.iter().sum())] {
        let results = server.settled_results("s", rule);
        let notes = BTreeSet::from_iter(results.iter().filter_map(|result| result["note"].as_str()));
        assert_eq!(
            numbers(&results, "value").iter().sum::<u64>(),
            expected,
            "{rule}, with the notes {notes:?}"
        );
    }

    let audit = server.run(&["audit", "s", "--verify", "--output", "json"]).ok().json();
    assert_eq!((&audit["accepted"], &audit["missing"]), (&Value::from(sent), &Value::from(0)));
    assert_eq!(server.ledger("s", "warehouse"), [good.len() as u64, bad.len() as u64, 0, 0, 0]);

    let files = || files_under(&server.path("warehouse/s"));
    eventually("the three hours to be marked", || {
        (files().iter().filter(|file| file.starts_with("dt=2023") && file.ends_with("_SUCCESS")).count() == 3)
            .then_some(())
    });
    assert_eq!(files_under(&server.path("warehouse/.s.lancer/_staging")), [""; 0]);
}

/// Producers that take events from one counter until they are told to stop, and then see theirs acknowledged.
#[derive(Default)]
struct Load {
    next: AtomicU64,
    acknowledged: AtomicU64,
    stop: AtomicBool,
}

impl Load {
    fn take(&self, events: u64) -> Option<Vec<String>> {
        let first = (!self.stop.load(SeqCst)).then(|| self.next.fetch_add(events, SeqCst))?;
        Some((first..first + events).map(event).collect())
    }

    fn over_logstream(&self, address: &str) {
        tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap().block_on(async {
            let mut options = Options::default();
            (options.batch_bytes, options.give_up_after) = (500, Some(Duration::from_secs(60)));
            let producer = Producer::start(address, "s", options).unwrap();
            while let Some(events) = self.take(100) {
                for event in events {
                    producer.send(event.as_bytes()).await.unwrap();
                }
                producer.flush().await.unwrap();
                self.acknowledged.fetch_add(100, SeqCst);
                tokio::time::sleep(Duration::from_millis(20)).await;
            }
        });
    }

    fn over_http(&self, address: &str) {
        while let Some(events) = self.take(50) {
            let post = || {
                request(
                    address,
                    "/v1/streams/s/events",
                    &[("Idempotency-Key", &events[0])],
                    Some(events.join("\n").into()),
                )
            };
            eventually("an acknowledgement", || post().ok().filter(|(status, _)| *status == 200));
            self.acknowledged.fetch_add(50, SeqCst);
        }
    }

    fn wait_for(&self, more: u64) {
        let goal = self.acknowledged.load(SeqCst) + more;
        eventually("more acknowledgements", || (self.acknowledged.load(SeqCst) >= goal).then_some(()));
    }

    /// Does `faults` to the server under load, and returns how many events were sent.
    fn during(server: &mut Server, faults: impl FnOnce(&mut Server, &Self)) -> u64 {
        struct StopOnDrop<'a>(&'a Load);
        impl Drop for StopOnDrop<'_> {
            fn drop(&mut self) {
                self.0.stop.store(true, SeqCst);
            }
        }
        let (load, http, logstream) = (Self::default(), server.http.clone(), server.logstream.clone());
        thread::scope(|scope| {
            let _stop = StopOnDrop(&load);
            scope.spawn(|| load.over_logstream(&logstream));
            scope.spawn(|| load.over_logstream(&logstream));
            scope.spawn(|| load.over_http(&http));
            faults(server, &load);
            load.wait_for(200);
        });
        load.next.into_inner()
    }
}

#[test]
fn sigkill_again_and_again_under_load_loses_and_repeats_nothing() {
    let mut server = Server::with(STREAM);
    let mut random = fastrand::Rng::with_seed(2);
    let sent = Load::during(&mut server, |server, load| {
        for _ in 0..25 {
            // Now and then it dies again before it has recovered.
            load.wait_for(random.u64(..5000).saturating_sub(1000));
            server.crash_and_restart();
        }
    });
    assert_each_event_once(&server, sent);
}

fn dies_at(failpoint: &str) -> Server {
    let mut server = Server::with(STREAM);
    server.signal(Signal::TERM);
    server.start(&["--failpoint", &format!("{failpoint}@8")]);
    let sent = Load::during(&mut server, |server, _| {
        assert_eq!(server.wait().signal(), Some(9));
        // The first time that it is reached after a crash is in recovery, for the steps that recovery repeats.
        server.start(&["--failpoint", failpoint]);
        assert_eq!(server.wait().signal(), Some(9));
        server.start(&[]);
    });
    assert_each_event_once(&server, sent);
    server
}

#[test]
fn a_batch_that_is_stored_but_not_acknowledged_is_resent_and_dropped() {
    assert!(dies_at("gateway.durable").json(&["audit", "s"])["duplicates"].as_u64().unwrap() > 0);
}

macro_rules! failpoints {
    ($($test:ident: $failpoint:literal,)*) => {$(
        #[test]
        fn $test() {
            dies_at($failpoint);
        }
    )*};
}

failpoints! {
    dying_with_a_file_half_written: "files.written",
    dying_with_files_durable_but_not_committed: "channel.prepared",
    dying_with_files_committed_but_not_published: "channel.recorded",
    dying_with_some_files_published: "files.renamed",
    dying_before_hours_are_marked: "channel.published",
    dying_before_publication_is_recorded: "channel.marked",
    dying_with_windows_counted_but_not_committed: "quality.counted",
    dying_with_partials_committed_but_not_judged: "quality.recorded",
    dying_with_windows_judged_but_not_committed: "quality.judged",
}

#[test]
fn damage_on_disk_is_counted_as_lost_and_the_rest_is_delivered() {
    let mut server = Server::with("stream: s\nsinks: {warehouse: {type: files, commit_interval: 1h}}");
    for batch in 0..3 {
        server.post("s", &[], numbered(batch * 100..batch * 100 + 100));
    }
    server.signal(Signal::KILL);
    let segment = server.path("buffer").join(&files_under(&server.path("buffer"))[0]);
    let mut bytes = std::fs::read(&segment).unwrap();
    let middle = bytes.len() / 2;
    bytes[middle] ^= 1;
    std::fs::write(segment, bytes).unwrap();

    server.start(&[]);
    server.flush();
    assert_eq!(server.ledger("s", "warehouse"), [200, 0, 0, 0, 100]);
    assert_eq!(numbers(&server.warehouse("s"), "n"), (0..100).chain(200..300).collect::<Vec<_>>());
    assert_eq!(server.run(&["audit", "s"]).code, 1);
    assert!(files_under(&server.path("buffer")).iter().any(|file| file.contains("/damaged/")));
}
