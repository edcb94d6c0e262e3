//! One type for each column in all of a directory's files, and nothing in it but data.

use std::fs::File;
use std::os::unix::process::ExitStatusExt;

use parquet::arrow::arrow_reader::ParquetRecordBatchReaderBuilder;
use rustix::process::Signal;
use serde_json::{Value, json};

use crate::harness::*;

/// Event `n` is in hour `n` of a day long ago.
fn event(n: u64, amount: impl Into<Value>) -> String {
    format!("{}\n", json!({"n": n, "ts": 1_700_006_400 + 3600 * n, "amount": amount.into()}))
}

/// The type of a column in each data file of a directory, in the order of their paths.
fn types(server: &Server, directory: &str, column: &str) -> Vec<String> {
    let of = |path: String| {
        let file =
            ParquetRecordBatchReaderBuilder::try_new(File::open(server.path(directory).join(path)).unwrap())
                .unwrap();
        file.schema().field_with_name(column).map_or("none".into(), |field| field.data_type().to_string())
    };
    files_under(&server.path(directory))
        .into_iter()
        .filter(|path| path.ends_with(".parquet"))
        .map(of)
        .collect()
}

fn values(server: &Server, column: &str) -> Value {
    let mut rows = server.warehouse("s");
    rows.sort_by_key(|row| row["n"].as_u64());
    rows.iter().map(|row| row[column].clone()).collect()
}

#[test]
fn older_files_widen_whenever_the_server_dies_and_the_first_never_misleads() {
    for failpoint in [
        "rewrite.prepared@1",
        "rewrite.recorded@1",
        "files.renamed@1",
        "rewrite.recorded@3",
        "channel.recorded@1",
    ] {
        let mut server = Server::with("stream: s\npartitions: 2");
        for n in 0..4 {
            server.send("s", event(n, 20));
        }
        server.flush();
        server.signal(Signal::TERM);
        server.start(&["--failpoint", failpoint]);
        server.run(&["flush"]);
        _ = Outcome::of(&mut server.client(&["send", "s"]), event(4, 19.99).as_bytes());
        server.run(&["flush"]);
        assert_eq!(server.wait().signal(), Some(9), "{failpoint}");
        let seen = types(&server, "warehouse/s", "amount");
        assert!(seen.len() == 4 || (seen.len() == 5 && seen[0] == "Float64"), "{failpoint}: {seen:?}");

        server.start(&[]);
        server.flush();
        assert_eq!(types(&server, "warehouse/s", "amount"), ["Float64"; 5], "{failpoint}");
        assert_eq!(values(&server, "amount"), json!([20.0, 20.0, 20.0, 20.0, 19.99]));
        server.run(&["audit", "s", "--verify"]).ok();
    }
}

#[test]
fn a_declaration_brings_values_back_from_extra_and_loses_none() {
    let server = Server::with("stream: s\nwindow: 1s");
    for (n, zip) in [(0, json!(10001)), (1, json!("02134")), (2, json!(10002))] {
        server.send("s", event(n, zip));
        server.flush();
    }
    let warned = server.run(&["query", "select sum(amount) from s"]).ok().stderr;
    assert!(
        warned.contains("some values of `amount`") && warned.contains("--rule lancer.wrong-types"),
        "{warned}"
    );
    assert_eq!(server.run(&["query", "select sum(n) from s"]).ok().stderr, "");
    let failed = eventually("the check to fail", || {
        server.results("s", "lancer.wrong-types").into_iter().find(|result| result["verdict"] == "fail")
    });
    assert_eq!(failed["note"], "declare `schema: {amount: string}` to bring these values back from _extra");

    server.apply("stream: s\nschema: {amount: string}").ok();
    server.flush();
    assert_eq!(
        (values(&server, "amount"), values(&server, "_extra")),
        (json!(["10001", "02134", "10002"]), json!([null, null, null]))
    );
    assert_eq!(server.run(&["query", "select max(amount) from s"]).ok().stderr, "");

    server.apply("stream: s\nschema: {amount: bool}").ok();
    server.flush();
    assert_eq!(types(&server, "warehouse/s", "amount"), ["Boolean"; 3]);
    assert_eq!(values(&server, "_extra")[1], r#"{"amount":"02134"}"#);
    server.run(&["audit", "s", "--verify"]).ok();
}

#[test]
fn a_stream_that_is_made_again_shares_one_type_with_its_earlier_files() {
    let yaml = "stream: s\nsinks: {warehouse: {type: files}, lake: {type: iceberg, partition_by: [amount]}}";
    for amounts in [[json!(20), json!(19.5)], [json!(19.5), json!(20)]] {
        let server = Server::new();
        for (n, amount) in (0..).zip(amounts) {
            server.run(&["delete", "s"]);
            server.apply(yaml).ok();
            server.send("s", event(n, amount));
            server.flush();
        }
        assert_eq!(types(&server, "warehouse/s", "amount"), ["Float64"; 2]);
        assert_eq!(server.query("select sum(amount) as sum from s"), json!([{"sum": 39.5}]));
        let table = server.path("sinks/lake/s").display().to_string();
        assert_eq!(Folder::with(&[]).check(&["--rule", "sum(amount) > 0", &table])[0]["value"], 39.5);
        server.run(&["audit", "s", "--verify"]).ok();
    }
}

#[test]
fn a_small_table_gets_later_columns_and_its_directory_holds_only_data() {
    let server = Server::new();
    server.send("s", event(0, 1));
    server.flush();
    server.send("s", json!({"n": 1, "ts": 1_700_006_400, "coupon": "VIP"}).to_string());
    server.flush();
    assert_eq!(types(&server, "warehouse/s", "coupon"), ["Utf8"; 2]);
    let others =
        files_under(&server.path("warehouse/s")).into_iter().filter(|path| !path.ends_with(".parquet"));
    assert!(others.into_iter().all(|path| path.ends_with("/_SUCCESS")));
    assert!(server.path("warehouse/.s.lancer/_staging").is_dir());
}

#[test]
fn a_table_that_an_earlier_release_left_mixed_is_mended() {
    let mut server = Server::new();
    server.send("s", event(0, 20));
    server.flush();
    let path =
        files_under(&server.path("warehouse/s")).into_iter().find(|path| path.ends_with(".parquet")).unwrap();
    let (path, kept) = (server.path("warehouse/s").join(path), server.path("kept"));
    std::fs::copy(&path, &kept).unwrap();
    server.send("s", event(1, 19.99));
    server.flush();

    // As the migrations leave a catalog of version 1.
    std::fs::rename(kept, path).unwrap();
    crate::stored::restart_after(
        &mut server,
        "update files set schema_version = null, hash = null, digest = null where path like '%hour=00%'",
    );
    assert_eq!(types(&server, "warehouse/s", "amount"), ["Int64", "Float64"]);
    crate::stored::restart_after(
        &mut server,
        "update checkpoints set schema_version = -1 where reader = 'warehouse'",
    );
    server.flush();
    assert_eq!(
        (types(&server, "warehouse/s", "amount"), values(&server, "amount")),
        (vec!["Float64".to_owned(); 2], json!([20.0, 19.99]))
    );
}
