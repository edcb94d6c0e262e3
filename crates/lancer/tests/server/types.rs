//! Lists, maps, decimals, dates and bytes, from their files to queries; and columns' ids.

use std::fs::File;
use std::sync::Arc;

use arrow::array::{
    ArrayRef, BinaryArray, Date32Array, Decimal128Array, Int32Builder, MapBuilder, RecordBatch,
    StringBuilder, UInt64Array,
};
use parquet::basic::Compression;
use parquet::file::properties::WriterProperties;
use parquet::file::reader::{FileReader, SerializedFileReader};
use serde_json::{Value, json};

use crate::harness::*;

fn types(server: &Server, stream: &str) -> String {
    let columns = server.json(&["schema", stream]);
    let own = columns.as_array().unwrap().iter().filter(|column| column["source"] != "lancer");
    Vec::from_iter(
        own.map(|column| {
            format!("{} {}", column["name"].as_str().unwrap(), column["type"].as_str().unwrap())
        }),
    )
    .join(", ")
}

#[test]
fn lists_and_maps_are_queried_alike_in_the_buffer_and_in_files() {
    let server = Server::new();
    server.apply("stream: s\nschema: {amount: decimal(20,2), day: date, raw: binary}").ok();
    server.run(&["pause", "s"]).ok();
    let first = r#"{"amount":12345678901234567.89,"day":"2026-12-01","raw":"AP8=","items":[{"sku":"a","n":2},{"sku":"b","n":1}],"flags":{"exp_1000":true}}"#;
    server.send(
        "s",
        format!("{first}\n{}", r#"{"amount":"0.11","items":[{"sku":"a","n":4}],"flags":{"exp_2000":false}}"#),
    );
    for _ in 0..2 {
        let totals = "select item.sku as sku, sum(item.n) as n from (select unnest(items) as item from s) group by 1 order by 1";
        assert_eq!(server.query(totals), json!([{"sku": "a", "n": 6}, {"sku": "b", "n": 1}]));
        assert_eq!(
            server.query("select items[1].n as n, flags['exp_1000'] as on, day, raw, flags from s order by _seq limit 1"),
            json!([{"n": 2, "on": true, "day": "2026-12-01", "raw": "AP8=", "flags": {"exp_1000": true}}])
        );
        for output in ["json", "csv", "table"] {
            let printed =
                server.run(&["query", "select sum(amount) as sum from s", "--output", output]).ok().stdout;
            assert!(printed.contains("12345678901234568.00"), "{printed}");
        }
        server.run(&["resume", "s"]).ok();
        server.flush();
    }
    server.run(&["query", "select range(1000000000000)"]).fails_with("range");
}

#[test]
fn a_parquet_file_keeps_its_types_and_every_digit() {
    let mut names = MapBuilder::new(None, Int32Builder::new(), StringBuilder::new());
    for key in [7, 8] {
        names.keys().append_value(key);
        names.values().append_value("x");
        names.append(true).unwrap();
    }
    let amounts = Decimal128Array::from(vec![1_234_567_890_123_456_789, 1_234_567_890_123_456_788]);
    let columns: [(&str, ArrayRef); 5] = [
        ("amount", Arc::new(amounts.with_precision_and_scale(20, 2).unwrap())),
        ("large", Arc::new(UInt64Array::from(vec![u64::MAX, 1]))),
        ("day", Arc::new(Date32Array::from(vec![0, 2_932_896]))),
        ("raw", Arc::new(BinaryArray::from_vec(vec![b"\0\xff", b""]))),
        ("names", Arc::new(names.finish())),
    ];
    let (batch, folder, server) =
        (RecordBatch::try_from_iter(columns).unwrap(), Folder::with(&[]), Server::new());
    let brotli = WriterProperties::builder().set_compression(Compression::BROTLI(Default::default())).build();
    let mut writer = parquet::arrow::ArrowWriter::try_new(Vec::new(), batch.schema(), Some(brotli)).unwrap();
    writer.write(&batch).unwrap();
    folder.write("a.parquet", writer.into_inner().unwrap());

    folder
        .run(&[
            "check",
            "--rule",
            "duplicate_count(amount) = 0",
            "--rule",
            "sum(amount) = 24691357802469135.77",
            "a.parquet",
        ])
        .ok();
    server.run(&["send", "s", &folder.path("a.parquet")]).ok();
    server.flush();
    assert_eq!(
        types(&server, "s"),
        "amount decimal(20,2), large decimal(20,0), day date, raw binary, names map, names[] string"
    );
    assert_eq!(
        server.query("select concat_ws(' ', amount, large, day, encode(raw, 'hex'), names['7'], _extra) as row from s order by _seq"),
        json!([{"row": "12345678901234567.89 18446744073709551615 1970-01-01 00ff x"}, {"row": "12345678901234567.88 1 9999-12-31 "}])
    );
}

#[test]
fn a_time_as_spark_writes_it_may_be_in_the_year_9999() {
    use parquet::data_type::{Int96, Int96Type};
    let schema =
        parquet::schema::parser::parse_message_type("message spark { required int96 valid_to; }").unwrap();
    let mut writer =
        parquet::file::writer::SerializedFileWriter::new(Vec::new(), schema.into(), Default::default())
            .unwrap();
    let mut group = writer.next_row_group().unwrap();
    let mut column = group.next_column().unwrap().unwrap();
    // Nanoseconds into a day, and its Julian number.
    column.typed::<Int96Type>().write_batch(&[Int96::from(vec![0, 0, 5_373_484])], None, None).unwrap();
    column.close().and_then(|()| group.close()).unwrap();
    let (folder, server) = (Folder::with(&[]), Server::new());
    folder.write("a.parquet", writer.into_inner().unwrap());
    folder.run(&["check", "--rule", "count_if(valid_to > '9999-01-01T00:00:00Z') = 1", "a.parquet"]).ok();
    server.run(&["send", "s", &folder.path("a.parquet")]).ok();
    assert_eq!(
        server.query("select valid_to, _extra from s"),
        json!([{"valid_to": "9999-12-31T00:00:00Z", "_extra": null}])
    );
}

#[test]
fn money_in_a_csv_file_adds_up() {
    let folder = Folder::with(&[(
        "a.csv",
        "amount;net;tax;gross\n0,10;0,10;0,2;0,30\n0,20;1,10;2,2;3,30\n-0,30;5;1;6\n",
    )]);
    folder
        .run(&[
            "check",
            "--rule",
            "sum(amount) = 0",
            "--rule",
            "invalid_count(net + tax = gross) = 0",
            "a.csv",
        ])
        .ok();
}

#[test]
fn removed_columns_make_room_and_no_id_is_used_again() {
    let server = Server::new();
    server.send("s", r#"{"kept":1,"tags":["a"]}"#);
    server.flush();
    server.send("s", Value::from_iter((0..1200).map(|n| (format!("junk_{n}"), n))).to_string());
    server.flush();
    server.run(&["schema", "s", "--remove", "jnk_1"]).fails_with("junk_1");
    assert!(server.run(&["schema", "s", "--remove", "junk_*"]).ok().stdout.contains("997 columns"));
    server.send("s", r#"{"kept":2,"late":true}"#);
    server.flush();
    assert_eq!(types(&server, "s"), "kept int, tags list, tags[] string, late bool");
    assert_eq!(
        server.query("select count(*) as n, count(late) as late from s"),
        json!([{"n": 3, "late": 1}])
    );

    let newest = files_under(&server.path("warehouse/s"))
        .into_iter()
        .rfind(|path| path.ends_with(".parquet"))
        .unwrap();
    let file =
        SerializedFileReader::new(File::open(server.path("warehouse/s").join(newest)).unwrap()).unwrap();
    let leaves = file.metadata().file_metadata().schema_descr().columns();
    assert_eq!(
        Vec::from_iter(leaves.iter().map(|leaf| leaf.self_type().get_basic_info().id())),
        [101, 103, 1101, 1, 2, 3, 4, 5]
    );
}

#[test]
fn sinks_and_rules_that_share_a_decode_each_get_every_event_and_every_dead_letter() {
    let server = Server::new();
    let sinks = "{warehouse: {type: files}, even: {type: files, url: even, where: n % 2 = 0}, late: {type: files, url: late}}";
    server
        .apply(&format!("stream: s\nwindow: 1s\nrules: [{{name: all, check: count() >= 0}}]\nsinks: {sinks}"))
        .ok();
    server.run(&["pause", "s", "late"]).ok();
    server
        .send("s", (0..30).map(|at| numbered(at * 1000..(at + 1) * 1000) + "\nbroken\n").collect::<String>());
    server.run(&["resume", "s"]).ok();
    server.flush();
    assert_eq!(
        ["warehouse", "late"].map(|sink| server.ledger("s", sink)),
        [server.ledger("s", "warehouse"); 2]
    );
    assert_eq!(numbers(&server.warehouse("s"), "n"), Vec::from_iter(0..30_000));
    assert_eq!(numbers(&parquet_rows(server.path("even")), "n"), Vec::from_iter((0..30_000).step_by(2)));
    assert_eq!(server.json(&["audit", "s"])["sinks"]["even"]["dead_lettered"], 30);
    eventually("a shared decode", || {
        server.send("s", numbered(0..1));
        (server.metric("shared_decodes_total") > 0).then_some(())
    });
}
