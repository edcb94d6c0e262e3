//! `lancer check`.

use std::io::Write;
use std::sync::Arc;

use arrow::array::{ArrayRef, Date32Array, Decimal128Array, Float64Array, RecordBatch, StringArray};
use serde_json::{Value, json};

use crate::harness::*;

fn values(results: Vec<Value>) -> Value {
    results.iter().map(|result| result["value"].clone()).collect()
}

fn parquet(columns: Vec<(&str, ArrayRef)>) -> Vec<u8> {
    let batch = RecordBatch::try_from_iter(columns).unwrap();
    let properties = parquet::file::properties::WriterProperties::builder()
        .set_compression(parquet::basic::Compression::SNAPPY)
        .build();
    let mut writer =
        parquet::arrow::ArrowWriter::try_new(Vec::new(), batch.schema(), Some(properties)).unwrap();
    writer.write(&batch).unwrap();
    writer.into_inner().unwrap()
}

#[test]
fn every_format_and_way_of_naming_it_gives_the_same_results() {
    let (ndjson, csv) =
        ("{\"os\":\"ios\",\"ms\":1.5}\n{\"os\":\"tv\",\"ms\":3}\n{\"ms\":4}\n", "os,ms\nios,1.5\ntv,3\n,4\n");
    let rules = "rules:\n  - count() = 3\n  - sum(ms) < 1\n  - missing_count(os) = 1";
    let array = format!("[{}]", ndjson.trim().replace('\n', ",\n"));
    let folder = Folder::with(&[
        ("r.yaml", rules),
        ("a.ndjson", ndjson),
        ("a.json", &array),
        ("a.csv", csv),
        ("parts/_SUCCESS", "x"),
        ("parts/.crc", "x"),
    ]);
    folder.write("parts/1/one.csv", "os;ms\nios;1,5\n");
    folder.write("parts/2/two.jsonl", ndjson.split_once('\n').unwrap().1);
    let mut gzip = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    gzip.write_all(csv.as_bytes()).unwrap();
    folder.write("a.csv.gz", gzip.finish().unwrap());
    folder.write("a.zst", zstd::encode_all(ndjson.as_bytes(), 1).unwrap());
    let columns = vec![
        ("os", Arc::new(StringArray::from(vec![Some("ios"), Some("tv"), None])) as _),
        ("ms", Arc::new(Float64Array::from(vec![1.5, 3.0, 4.0])) as _),
    ];
    folder.write("a.parquet", parquet(columns));

    let expected = folder.check(&["r.yaml", "a.ndjson"]);
    assert_eq!(
        (values(expected.clone()), &expected[1]["window_start"], &expected[1]["samples"][2]),
        (json!([3, 8.5, 1]), &Value::Null, &json!({"ms": 4.0}))
    );
    for input in ["a.json", "a.csv", "a.csv.gz", "a.zst", "a.parquet", "parts", "parts/*/*"] {
        assert_eq!(folder.check(&["r.yaml", input]), expected, "{input}");
    }
    for text in [ndjson, csv] {
        assert_eq!(
            Outcome::of(lancer().args(["check", &folder.path("r.yaml"), "-", "-o", "json"]), text.as_bytes())
                .json(),
            json!(expected)
        );
    }
}

#[test]
fn exit_codes_and_warnings_say_what_happened() {
    let folder = Folder::with(&[
        ("a.ndjson", "{\"n\":1,\"s\":\"x\"}\noops\n"),
        ("empty.csv", "n,s\n"),
        ("r.yaml", "rules:\n  - count() > 0\n  - mising_count(n) = 0\n"),
    ]);
    let check = |rule: &str, input: &[&str]| folder.run(&[&["check", "--rule", rule], input].concat());
    assert_eq!(
        ["max(n) < 2", "max(n) < 1", "max(s) < 1", "max(nn) < 1"].map(|rule| check(
            rule,
            &["a.ndjson", "--allow-malformed"]
        )
        .code),
        [0, 1, 2, 2]
    );
    let unread = check("max(n) < 2", &["a.ndjson"]);
    assert!(
        unread.code == 1 && unread.stderr.contains("1 of the rows could not be read"),
        "{}",
        unread.stderr
    );
    assert_eq!(check("malformed_count() < 2", &["a.ndjson"]).code, 0);
    let warnings = check("max(N) < 1", &["a.ndjson"]).stderr;
    assert!(warnings.contains("1 malformed row;") && warnings.contains("did you mean `n`?"), "{warnings}");
    assert_eq!(
        [&["empty.csv"][..], &["empty.csv", "--allow-empty"]].map(|input| check("max(n) < 2", input).code),
        [1, 0]
    );
    folder.run(&["check", "r.yaml", "a.ndjson"]).fails_with("r.yaml:3:5: unknown metric `mising_count`; did you mean `missing_count`?\n  |   - mising_count(n) = 0\n  |     ^");
    check("count() > 0", &["b.ndjson"]).fails_with("cannot read b.ndjson");
    check("count() > 0", &["*.parquet"]).fails_with("no file matches");
    check("count() > 0", &["a.ndjson", "--window", "1h"]).fails_with("name its field with --time");
    folder.write("cut.parquet", "PAR1 and no more");
    check("count() > 0", &["cut.parquet"]).fails_with("not a whole Parquet file");
}

#[test]
fn the_field_cases_hold() {
    let folder =
        Folder::with(&[("pairs.ndjson", "{\"a\":1,\"b\":2}\n{\"a\":1,\"b\":null,\"text\":\"=CMD()\"}\n")]);
    let skipped = folder.check(&["--rule", "invalid_count(b > a) = 0", "pairs.ndjson"]).remove(0);
    assert_eq!((&skipped["verdict"], &skipped["skipped"]), (&json!("pass"), &json!(1)));
    folder.write("by.yaml", "rules: [{check: count() = 0, by: text, name: '@x'}]");
    assert!(folder.run(&["check", "by.yaml", "pairs.ndjson", "-o", "csv"]).stdout.contains(",'@x,"));

    let prices = Decimal128Array::from(vec![150, 250, 1]).with_precision_and_scale(10, 2).unwrap();
    let columns = vec![
        ("x", Arc::new(Float64Array::from(vec![f64::NAN, 1.0, 2.0])) as _),
        ("price", Arc::new(prices) as _),
        ("day", Arc::new(Date32Array::from(vec![20_000; 3])) as _),
    ];
    folder.write("nan.parquet", parquet(columns));
    let rules = [
        "min(x) > 0",
        "max(x) > 0",
        "missing_count(x) = 0",
        "sum(price) > 0",
        "count_if(day = '2024-10-04') > 0",
    ]
    .map(|rule| ["--rule", rule]);
    assert_eq!(
        values(folder.check(&[rules.as_flattened(), &["nan.parquet"]].concat())),
        json!([1.0, 2.0, 0, 4.01, 3])
    );
}

#[test]
fn a_columns_first_value_decides_its_type_however_many_cores_read_it() {
    let event = |n: u32| {
        format!(
            "{{\"v\":{}}}\n",
            if n < 4090 {
                "null"
            } else if n < 4096 {
                "1"
            } else {
                "\"text\""
            }
        )
    };
    let folder = Folder::with(&[("a.ndjson", &(0..40_000).map(event).collect::<String>())]);
    assert_eq!(
        values(folder.check(&["--rule", "sum(v) > 0", "--rule", "wrong_type_count(v) > 0", "a.ndjson"])),
        json!([6, 40_000 - 4096])
    );
}

#[test]
fn small_events_that_make_much_json_are_each_checked_once() {
    let pattern = format!("^(?<n>[0-9]+)(?<{}>.)$", "k".repeat(2000));
    let rules = json!({"stream": "a", "format": {"regex": pattern}, "rules": ["sum(n) > 0"]});
    let line = |n| if n == 4000 { "odd one\n".to_owned() } else { format!("{n}x\n") };
    let lines: String = (0..5000).map(line).collect();
    let folder = Folder::with(&[("rules.yaml", &rules.to_string()), ("a.log", &lines)]);
    let output = folder.run(&["check", "rules.yaml", "a.log", "-o", "json"]);
    assert!(output.stderr.contains("does not match the stream's pattern: odd one"), "{}", output.stderr);
    assert!(output.stdout.contains(&(4999 * 5000 / 2 - 4000).to_string()), "{}", output.stdout);
}

#[test]
fn queries_join_the_inputs_and_junit_reports_it() {
    let rules = "
rules:
  - name: known <users>
    query: select o.* from orders o left join people p on o.user_id = p.id where p.id is null
  - {name: reconciled, query: 'select 1 from (select sum(total) t from orders) where t <> 60'}
  - {name: three, check: count() = 3, input: orders}
  - {name: nothing, check: avg(id) > 0, where: id > 2, input: people}
";
    let folder = Folder::with(&[
        ("r.yaml", rules),
        ("orders.csv", "User_ID,total\n1,10\n2,20\n9,30\n"),
        ("u.ndjson", "{\"id\":1}{\"id\":2}"),
    ]);
    let results = folder.check(&["r.yaml", "orders.csv", "people=u.ndjson", "--junit", "out/report.xml"]);
    assert_eq!(
        (&results[0]["samples"], values(results.clone())),
        (&json!([{"user_id": 9, "total": 30}]), json!([1, 0, 3, null]))
    );
    let xml = std::fs::read_to_string(folder.path("out/report.xml")).unwrap();
    assert!(
        xml.contains(r#"tests="4" failures="1" errors="0" skipped="1""#)
            && xml.contains(r#"name="known &lt;users&gt;"><failure"#),
        "{xml}"
    );
    folder
        .run(&["check", "r.yaml", "orders.csv"])
        .fails_with("there is no input `people`; give one as people=FILE");
    for sql in ["select * from 'u.ndjson'", "copy (select 1) to 'x.csv'"] {
        folder.write("q.yaml", format!("rules: [{{query: \"{sql}\"}}]"));
        assert_eq!(folder.check(&["q.yaml", "orders.csv"])[0]["verdict"], "error");
    }
    Server::new().apply(&format!("stream: s{rules}")).fails_with("needs a schedule");
}

#[test]
fn the_warehouse_keeps_its_times_when_it_is_checked() {
    let server = Server::with("stream: s\ntime: {field: at}");
    server.send("s", r#"{"at":"2024-01-01T00:10:00Z"}{"at":"2024-01-01T02:10:00Z"}"#);
    server.flush();
    let results = server.json(&[
        "check",
        "--rule",
        "count_if(_seq >= 0) > 0",
        "--window",
        "1h",
        server.path("warehouse/s").to_str().unwrap(),
    ]);
    assert_eq!(
        (&results[0]["window_start"], values(serde_json::from_value(results.clone()).unwrap())),
        (&json!("2024-01-01T00:00:00Z"), json!([1, 0, 1]))
    );
}

#[test]
fn bad_data_does_not_pass_by_being_skipped_or_by_coming_from_the_future() {
    let ids: String = (1_000_000_000..1_000_001_000).map(|id| format!("{id}\n")).collect();
    let folder = Folder::with(&[
        (
            "a.json",
            r#"{"price":"19.99","ms":5,"ts":"2024-01-01T00:10:00Z"} {"price":"-5.50","ms":95,"ts":"2162-01-01T00:00:00Z"}"#,
        ),
        ("ids.csv", &format!("id\n{ids}")),
        ("half.yaml", "rules:\n- query: select * from a where ms / 2 = 2.5"),
        ("typo.yaml", "rules:\n- query: select prise from a"),
    ]);
    let check = |rule: &str, input: &str| folder.check(&["--rule", rule, input]).remove(0);
    assert_eq!(check("invalid_count(price >= 0) = 0", "a.json")["value"], 1);
    assert_eq!(check("freshness() < 1d", "a.json")["verdict"], "fail");
    assert_eq!(check("count_if(ms < 90) / count() > 0.99", "a.json")["samples"][0]["ms"], 95);
    assert_eq!(
        check("percentile(id, 1) > 0", "ids.csv")["value"]
            .as_f64()
            .map(|value| (1e9..1.000001e9).contains(&value)),
        Some(true)
    );
    assert_eq!(check("invalid_count(absent > 0) = 0", "a.json")["verdict"], "error");
    assert_eq!(folder.check(&["--rule", "count() > 0", "--window", "1h", "a.json"]).len(), 2);
    assert_eq!(folder.check(&["half.yaml", "a.json"])[0]["value"], 1);
    folder.run(&["check", "typo.yaml", "a.json"]).fails_with("typo.yaml:2:17");
    folder.run(&["check", "--rule", "freshness() < 1d", "ids.csv"]).fails_with("--time");
}

#[test]
fn suggested_rules_pass_even_where_a_column_could_be_read_in_two_ways() {
    let folder = Folder::with(&[("a.csv", "id;day;weight\n1;01/02/2026;1,234\n2;03/04/2026;2,345\n")]);
    folder.write("rules.yaml", folder.run(&["profile", "a.csv"]).ok().stdout);
    folder.run(&["check", "rules.yaml", "a.csv"]).ok();
}
