//! The word index, and reading no more of a file than a query needs.

use std::path::Path;

use lancer_expr::Needs;
use lancer_files::{Footers, RangedFile, SeekableFile, Store};
use serde_json::json;

use crate::harness::*;

/// How many of some words the indexes of the files under a directory seem to have.
fn indexed(dir: &Path, words: &[String]) -> usize {
    let store = Store::open(dir.to_str().unwrap(), dir, &Default::default()).unwrap();
    let open = |path| {
        SeekableFile::open(RangedFile::open(&[(store.clone(), path)]).unwrap().unwrap(), &Footers::default())
            .unwrap()
    };
    let files =
        Vec::from_iter(files_under(dir).into_iter().filter(|path| path.contains(".parquet")).map(open));
    let has = |file: &SeekableFile, word| {
        !file
            .meeting(&Needs::text(word), &Vec::from_iter(0..file.footer().num_row_groups()))
            .unwrap()
            .is_empty()
    };
    words.iter().filter(|word| files.iter().any(|file| has(file, word))).count()
}

#[test]
fn no_hidden_or_erased_value_is_in_an_index() {
    let transform = "transform: {drop: [dropped], mask: {fields: [masked], key: of a test that is long}, redact: [email]}";
    let server = Server::with(&format!(
        "stream: s\nsearch: true\n{transform}\nsinks: {{warehouse: {{type: files}}, lake: {{type: iceberg, url: lake}}}}"
    ));
    let words = |kind: &str| Vec::from_iter((0..300).map(|n| format!("{kind}{n}")));
    let event = |n| json!({"dropped": format!("dropped{n}"), "masked": format!("masked{n}"), "message": format!("kept{n} to redacted{n}@example.com")});
    server.send(
        "s",
        String::from_iter(
            (0..300).map(|n| format!("{}\n{}\n", event(n), json!({"gone": format!("erased{n}")}))),
        ),
    );
    server.flush();
    let places = ["warehouse", "lake"].map(|dir| server.path(dir));
    assert_eq!(places.each_ref().map(|dir| indexed(dir, &words("erased"))), [300; 2]);
    server.run(&["erase", "s", "--where", "gone is not null", "--yes"]).ok();
    for dir in places {
        // A filter takes about one absent word in 1,500 for one of its own.
        let [kept, hidden @ ..] =
            ["kept", "dropped", "masked", "redacted", "erased"].map(|kind| indexed(&dir, &words(kind)));
        assert!(kept == 300 && hidden.iter().all(|count| *count <= 6), "{kept} {hidden:?}");
    }
}

#[test]
fn logs_have_an_index_unless_they_say_no() {
    let server = Server::with("stream: app\nformat: log\n---\nstream: quiet\nformat: text\nsearch: false");
    ["app", "quiet", "events"].iter().for_each(|name| _ = server.send(name, r#"{"message": "here"}"#));
    let record =
        json!({"resourceLogs": [{"scopeLogs": [{"logRecords": [{"body": {"stringValue": "here"}}]}]}]});
    server
        .ask("POST /v1/logs?stream=otlp", &[("Content-Type", "application/json")], record.to_string())
        .is(200, "");
    server.flush();
    let has_index = |name| indexed(&server.path(&format!("warehouse/{name}")), &["absent".into()]) == 0;
    assert_eq!(["app", "otlp", "quiet", "events"].map(has_index), [true, true, false, false]);
}

#[cfg(target_os = "linux")]
#[test]
fn a_query_reads_only_the_row_groups_pages_and_leaves_that_it_needs() {
    let server = Server::with(
        "stream: s\nsearch: true\nbuilt_in_checks: false\nsinks: {warehouse: {type: files, commit_interval: 1h}}",
    );
    let id = |n: u64| {
        format!("{:016x}{:016x}", fastrand::Rng::with_seed(n).u64(..), fastrand::Rng::with_seed(!n).u64(..))
    };
    for file in 0..2 {
        let event = |n: u64| {
            format!(
                "{}\n",
                json!({"n": n, "ts": 1_700_000_000_000 + n, "http": {"status": 200 + n % 3, "id": id(n)}})
            )
        };
        server.send("s", String::from_iter((65_000 * file..65_000 * (file + 1)).map(event)));
        server.flush();
    }
    let dir = server.path("warehouse/s");
    let size: u64 = files_under(&dir).iter().map(|path| dir.join(path).metadata().unwrap().len()).sum();
    let read = || {
        let counts = std::fs::read_to_string(format!("/proc/{}/io", server.pid().as_raw_nonzero())).unwrap();
        counts.lines().find_map(|line| line.strip_prefix("rchar: ")?.parse::<u64>().ok()).unwrap()
    };
    server.run(&["audit", "s", "--verify"]).ok();
    server.query("select count(*) from s");
    for (sql, expected, most_percent) in [
        ("select count(*) from s where search('absent')".to_owned(), json!([[0]]), 3),
        (format!("select n from s where http.id = '{}'", id(7)), json!([[7]]), 20),
        (
            "select http.id from s where n between 70000 and 70001".into(),
            json!([[id(70_000)], [id(70_001)]]),
            20,
        ),
        (
            "select n, http.id from s order by _time desc limit 2".into(),
            json!([[129_999, id(129_999)], [129_998, id(129_998)]]),
            20,
        ),
        (
            "select x.http.status, count(*) from s x where http.status > 201 group by 1".into(),
            json!([[202, 43_333]]),
            5,
        ),
        (
            "select count(*) from s where _time >= '2023-11-14 22:15:29' and n % 2 = 0".into(),
            json!([[500]]),
            5,
        ),
        ("select h['id'] from (select http as h, n from s) where n = 1".into(), json!([[id(1)]]), 20),
        ("select count(distinct http.id) from s".into(), json!([[130_000]]), 100),
    ] {
        let before = read();
        assert_eq!(json!(server.rows("query", json!({"sql": sql}))), expected, "{sql}");
        assert!(
            100 * (read() - before) <= most_percent * size,
            "{sql} read {} of {size} bytes",
            read() - before
        );
    }
}

#[test]
fn a_query_that_is_too_deep_is_refused() {
    let server = Server::new();
    server.send("s", numbered(0..3));
    for sql in [
        format!("select 1{}", "+n".repeat(8000)),
        format!("select 1{}", " union select 1".repeat(2000)),
        format!("select 1 from s{}", ", s".repeat(9000)),
    ] {
        server.run(&["query", &sql]).fails_with("at most 3000");
    }
    let many = Vec::from_iter((2..10_000).map(|n| n.to_string())).join(",");
    assert_eq!(server.query(&format!("select n from s where n in ({many})")), json!([{"n": 2}]));
}
