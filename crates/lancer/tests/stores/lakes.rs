//! The `files` sink on S3 and HDFS, and its Hive table.

use std::io::Read;
use std::os::unix::process::ExitStatusExt;
use std::path::Path;
use std::process::Command;

use lancer_files::Store;

use crate::*;

pub fn s3_url() -> String {
    format!("s3://{}/{}", variable("S3_BUCKET"), fresh())
}

/// The paths of all its files, and the rows of those that a reader takes for data.
pub fn read(url: &str) -> (Vec<String>, Vec<Value>) {
    runtime().block_on(async {
        let (store, mut rows) = (Store::open(url, Path::new("/"), &Default::default()).unwrap(), Vec::new());
        let paths: Vec<_> = store.list("").await.unwrap().into_iter().map(|file| file.path).collect();
        for path in paths.iter().filter(|path| path.ends_with(".parquet")) {
            rows.extend(rows_of(store.read(path, &std::env::temp_dir()).await.unwrap().unwrap()));
        }
        (paths, rows)
    })
}

/// The rows of some statements, with tabs between their values.
pub fn spark(statements: &[&str]) -> Vec<String> {
    let mut spark = Command::new(variable("SPARK_SQL"));
    let printed = Outcome::of(spark.arg(variable("HIVE_METASTORE")).args(statements), b"").ok().stdout;
    printed.lines().map(str::to_owned).collect()
}

/// How many rows `lancer check` finds.
pub fn checked_rows(input: &[&str]) -> Value {
    Folder::with(&[]).check(&[&["--rule", "count() > 0"], input].concat())[0]["value"].clone()
}

/// The URL of the directory in which a table's files await their commit.
fn staging(url: &str) -> String {
    let (parent, name) = url.rsplit_once('/').unwrap();
    format!("{parent}/.{name}.lancer/_staging")
}

fn is_marked_and_can_be_read(server: &Server, url: &str) {
    let rows = read(url).1;
    assert_eq!(read(&staging(url)).0, [""; 0]);
    server.run(&["wait", "s", "--hour", "2023-11-14T22", "--timeout", "1m"]).ok();
    assert!(read(url).0.contains(&"dt=2023-11-14/hour=22/_SUCCESS".to_owned()));
    assert_eq!(server.query("select count(*) as n from s where n % 10 <> 3"), json!([{"n": rows.len()}]));
    assert_eq!([checked_rows(&[url]), checked_rows(&[&format!("{url}/dt=*/hour=2?")])], [rows.len(); 2]);
    assert!(Folder::with(&[]).run(&["profile", url]).ok().stdout.contains("k0"));
}

#[test]
fn s3_keeps_the_contract() {
    let (_turn, url) = (reserve(Service::S3), s3_url());
    let server =
        contract::holds(json!({"type": "files", "url": url}), contract::BY_RENAME, &[Service::S3], || {
            read(&url).1
        });
    is_marked_and_can_be_read(&server, &url);
}

#[test]
fn a_search_of_s3_lists_nothing_and_fetches_only_ranges() {
    static REQUESTS: Mutex<Vec<String>> = Mutex::new(Vec::new());
    let note = |request: &[u8]| {
        REQUESTS.lock().unwrap().push(String::from_utf8_lossy(request).to_lowercase());
        false
    };
    let (_turn, store) = (reserve(Service::S3), variable("AWS_ENDPOINT"));
    let endpoint = format!("http://{}", Relay::to(store.trim_start_matches("http://"), note).address);
    let sink = json!({"type": "files", "url": s3_url(), "properties": {"endpoint": endpoint}});
    let server = Server::with(&format!("search: true\n{}", spec(&sink)));
    for file in 0..3 {
        server.send("s", lines(&[json!({"n": file, "message": format!("id{file}")})]));
        server.flush();
    }
    // For each file: whether it is there, its footer unless that is known, and a block of its index. Then one row group.
    for most in [10, 7] {
        REQUESTS.lock().unwrap().clear();
        assert_eq!(
            server.query("select message from s where search(message, 'id1')"),
            json!([{"message": "id1"}])
        );
        let mut requests = std::mem::take(&mut *REQUESTS.lock().unwrap());
        requests.retain(|request| request.contains(".parquet") || request.contains("list-type"));
        assert!(
            requests.iter().all(|request| request.starts_with("head") || request.contains("range: bytes=")),
            "{requests:?}"
        );
        assert!(requests.len() <= most, "{requests:?}");
    }
}

#[test]
fn a_crash_between_the_copy_and_the_delete_on_s3_leaves_one_file() {
    let (_turn, url, mut server) = (reserve(Service::S3), s3_url(), Server::stopped());
    server.start(&["--failpoint", "channel.recorded"]);
    server.apply(&spec(&json!({"type": "files", "url": url, "commit_interval": "1h"}))).ok();
    server.send("s", lines(&[0, 1, 2].map(|n| json!({"n": n, "ts": 1_700_000_000}))));
    server.run(&["flush"]);
    assert_eq!(server.wait().signal(), Some(9));

    // Both steps are one call of S3's client, with no place for a failpoint, so the copy is made from here.
    let hidden = read(&staging(&url)).0.remove(0);
    let name = hidden.strip_prefix('.').and_then(|name| name.strip_suffix(".tmp")).unwrap();
    let published = format!("dt=2023-11-14/hour=22/{name}");
    runtime().block_on(async {
        let (open, mut bytes) =
            (|url| Store::open(url, Path::new("/"), &Default::default()).unwrap(), Vec::new());
        let staging = staging(&url);
        let mut file = open(&staging).read(&hidden, &std::env::temp_dir()).await.unwrap().unwrap();
        file.read_to_end(&mut bytes).unwrap();
        open(&url).put(&published, bytes).await.unwrap();
    });

    server.start(&[]);
    server.run(&["wait", "s", "--hour", "2023-11-14T22", "--timeout", "1m"]).ok();
    eventually("the hidden file to go", || (!read(&staging(&url)).0.contains(&hidden)).then_some(()));
    let (mut paths, rows) = read(&url);
    paths.retain(|path| !path.ends_with("_SUCCESS"));
    assert_eq!((paths, numbers(&rows, "n")), (vec![published], vec![0, 1, 2]));
    assert_eq!(server.ledger("s", "out"), [3, 0, 0, 0, 0]);
    server.run(&["audit", "s", "--verify"]).ok();
}

#[test]
fn hdfs_and_hive_keep_the_contract_as_spark_sees_it() {
    let (_turns, name) = ([Service::Hdfs, Service::Hive].map(reserve), fresh());
    let (url, table) = (format!("{}/logs/{name}", variable("HDFS_URL")), format!("{name}.events"));
    let sink = json!({"type": "files", "url": url, "hive": {"metastore": variable("HIVE_METASTORE"), "table": table}});
    let read_table = || {
        let rows = spark(&[&format!("select n from {table} where dt = '2023-11-14' and hour = 22 + n % 2")]);
        rows.iter().map(|n| json!({"n": n.parse::<u64>().unwrap()})).collect()
    };
    let server = contract::holds(sink, contract::BY_RENAME, &[Service::Hdfs, Service::Hive], read_table);
    is_marked_and_can_be_read(&server, &url);
    assert_eq!(checked_rows(&[&variable("HIVE_METASTORE"), "--table", &table]), server.ledger("s", "out")[0]);
}

#[test]
fn spark_sees_new_columns_and_any_value_of_a_partition() {
    let (_turn, table) = (reserve(Service::Hive), format!("default.{}", fresh()));
    let hive = json!({"metastore": variable("HIVE_METASTORE"), "table": table});
    let server = server_with(&json!({"type": "files", "partition_by": ["app"], "hive": hive}));
    let events = [
        json!({"n": 0, "app": "web", "ts": "2026-01-02T03:04:05.678901Z"}),
        json!({"n": 1, "app": "../a'b=%41", "ts": "2026-01-02T04:00:00Z", "device": {"os": "ios"}, "odd name": 1}),
        json!({"n": 2, "ts": "2026-01-02T04:00:00Z", "ok": true, "ratio": 0.5}),
    ];
    for event in events {
        server.send("s", event.to_string());
        server.flush();
    }
    assert_eq!(
        spark(&[&format!("select n, app, hour, _time, device.os, ok, ratio from {table} order by n")]),
        [
            "0\tweb\t03\t2026-01-02 03:04:05.678901\tNULL\tNULL\tNULL",
            "1\t../a'b=%41\t04\t2026-01-02 04:00:00\tios\tNULL\tNULL",
            "2\tNULL\t04\t2026-01-02 04:00:00\tNULL\ttrue\t0.5",
        ]
    );
}

#[test]
fn a_table_is_checked_whole_though_the_metastore_gives_only_100_partitions_at_once() {
    let (_turn, table) = (reserve(Service::Hive), format!("default.{}", fresh()));
    let hive = json!({"metastore": variable("HIVE_METASTORE"), "table": table});
    let server = server_with(&json!({"type": "files", "partition_by": ["n"], "hive": hive}));
    server.send("s", numbered(0..101));
    server.flush();
    assert_eq!(checked_rows(&[&variable("HIVE_METASTORE"), "--table", &table]), 101);
}

#[test]
fn a_partitions_name_that_hive_has_no_room_for_stops_no_sink() {
    let (_turn, table) = (reserve(Service::Hive), format!("default.{}", fresh()));
    let mut sink = json!({"type": "files", "partition_by": ["a", "b", "c", "d"]});
    // The hour, the keys and the first three values take 633 bytes.
    let event = |name_bytes: usize| {
        let long = "x".repeat(200);
        json!({"a": long, "b": long, "c": long, "d": "x".repeat(name_bytes - 633)})
    };
    let server = server_with(&sink);
    server.send("s", lines(&[event(800)]));
    server.flush();

    sink["hive"] = json!({"metastore": variable("HIVE_METASTORE"), "table": table});
    server.apply(&spec(&sink)).ok();
    let is_made = || {
        let address = lancer_hive::Address::new(&variable("HIVE_METASTORE"), &table).unwrap();
        runtime().block_on(async { address.open().await.unwrap().locations().await.is_ok() })
    };
    eventually("the table", || is_made().then_some(()));
    server.send("s", lines(&[event(767), event(768)]));
    server.flush();
    assert_eq!(server.ledger("s", "out"), [2, 1, 0, 0, 0]);
    assert_eq!(
        reasons(&server),
        ["its partition's name is longer than the 767 bytes that Hive has room for"]
    );
    assert_eq!(checked_rows(&[&variable("HIVE_METASTORE"), "--table", &table]), 1);
}

#[test]
fn spark_reads_every_encoding() {
    let (_turn, table) = (reserve(Service::Hive), format!("default.{}", fresh()));
    let hive = json!({"metastore": variable("HIVE_METASTORE"), "table": table});
    let server = server_with(&json!({"type": "files", "hive": hive}));
    let (mut events, mut expected) = (Vec::new(), Vec::new());
    for n in 0..5000_i64 {
        let (big, os) = (n.wrapping_mul(0x5851_f42d_4c95_7f2d), ["ios", "web", "tv"][n as usize % 3]);
        let (id, ratio, rare) = (format!("id-{big:x}"), n as f64 + 0.5, (n == 0).then_some("once"));
        events
            .push(json!({"n": n, "id": id, "big": big, "ratio": ratio, "rare": rare, "device": {"os": os}}));
        expected.push(format!("{id}\t{big}\t{ratio}\t{}\t{os}", rare.unwrap_or("NULL")));
    }
    // In the second file, `rare` has no value at all.
    for half in events.chunks(2500) {
        server.send("s", lines(half));
        server.flush();
    }
    assert_eq!(
        spark(&[&format!("select id, big, ratio, rare, device.os from {table} order by n")]),
        expected
    );
}

#[test]
fn any_value_is_one_directory_on_s3_and_hdfs() {
    let _turns = [Service::S3, Service::Hdfs].map(reserve);
    for url in [s3_url(), format!("{}/{}", variable("HDFS_URL"), fresh())] {
        let server = server_with(&json!({"type": "files", "url": url, "partition_by": "app"}));
        server.send("s", lines(&[HOSTILE, "..", "a+b c~"].map(|app| json!({"app": app}))));
        server.flush();
        server.run(&["audit", "s", "--verify"]).ok();
        let (paths, rows) = read(&url);
        let depths =
            paths.iter().filter(|path| path.ends_with(".parquet")).map(|path| path.split('/').count());
        assert_eq!(depths.collect::<Vec<_>>(), [4; 3], "{paths:?}");
        assert!(rows.iter().any(|row| row["app"] == HOSTILE));
    }
}

#[test]
fn a_wrong_key_stops_the_sink_and_is_not_repeated() {
    let _turn = reserve(Service::S3);
    let server = server_with(
        &json!({"type": "files", "url": s3_url(), "properties": {"secret_access_key": "s3cr3t"}}),
    );
    server.send("s", numbered(0..1));
    let flush = server.run(&["flush"]);
    assert!(flush.stderr.contains("SignatureDoesNotMatch") && !flush.stderr.contains("s3cr3t"), "{flush:?}");
    assert_eq!(server.ledger("s", "out"), [0, 0, 0, 1, 0]);
}

#[test]
fn spark_reads_every_type() {
    let (_turn, table) = (reserve(Service::Hive), format!("default.{}", fresh()));
    let _server = server_with_every_type(
        &json!({"type": "files", "hive": {"metastore": variable("HIVE_METASTORE"), "table": table}}),
    );
    assert_eq!(
        spark(&[&format!(
            "select amount + 1, month(day), hex(raw), items[0].sku, flags['exp_1000'] from {table}"
        )]),
        ["12345678901234568.89\t12\t6869\ta\t1"]
    );
}
