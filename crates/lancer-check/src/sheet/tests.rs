use std::ops::ControlFlow;
use std::sync::Arc;

use lancer_decode::Projection;
use serde_json::{Value, json};

use super::*;
use crate::scan::Pass;
use crate::{Inputs, Options, Tables};

/// A file's rows and its warnings, for rules that use `name` and measure `day` and `amount`.
pub(super) fn read_with(
    csv: CsvOptions,
    name: &str,
    bytes: impl AsRef<[u8]>,
) -> Result<(Value, String), String> {
    let dir = tempfile::tempdir().unwrap();
    std::fs::write(dir.path().join(name), bytes).unwrap();
    let mut options = Options {
        csv,
        used: Some(["day", "amount", "name"].map(str::to_owned).into()),
        ..Options::default()
    };
    options.uses.measured = ["day", "amount"].map(str::to_owned).into();
    let inputs = Inputs::open(&[dir.path().join(name)], options, Arc::default()).map_err(|error| error.0)?;
    let keep = |all: &mut Vec<Value>, rows: &lancer_decode::Rows| {
        all.extend(lancer_rules::sample_rows(&rows.batch, 0..rows.batch.num_rows()).unwrap());
        ControlFlow::Continue(())
    };
    let pass = Pass { input: None, projection: Projection::All, schema: None, is_ordered: true };
    let (rows, scanned) = inputs.scan(pass, Vec::new, keep).map_err(|error| error.0)?;
    scanned.warn(&inputs);
    Ok((rows.concat().into(), inputs.take_warnings().join("\n")))
}

/// The events that `send` makes of some files, one to a line.
pub(super) fn sent_with(csv: CsvOptions, files: &[&[u8]]) -> Result<String, String> {
    let dir = tempfile::tempdir().unwrap();
    let names = Vec::from_iter((0..files.len()).map(|at| format!("{at}.csv")));
    let paths = Vec::from_iter(names.iter().map(|name| dir.path().join(name)));
    paths.iter().zip(files).for_each(|(path, bytes)| std::fs::write(path, bytes).unwrap());
    let options = Options { csv, used: Some([].into()), ..Options::default() };
    let files = names.iter().zip(&paths).map(|(name, path)| (name.as_str(), path.as_path()));
    let (tables, mut lines) = (Tables::open(files, options).map_err(|error| error.0)?, Vec::new());
    for name in &names {
        let (mut table, mut events) = (tables.table(name).unwrap().unwrap(), Default::default());
        while table.read(&mut events).unwrap().is_some() {
            lines.extend(events.iter().map(|event| str::from_utf8(event).unwrap().to_owned()));
        }
    }
    Ok(lines.join("\n"))
}

fn sent(text: &str) -> Result<String, String> {
    sent_with(CsvOptions::default(), &[text.as_bytes()])
}

fn read(bytes: impl AsRef<[u8]>) -> Result<(Value, String), String> {
    read_with(CsvOptions::default(), "t.csv", bytes)
}

const CLEAN: &str = "name,day,amount\nZoë,2026-12-01,1234.5\n\"a, b\",2026-12-25,-2\nc,2026-02-03,\n";

fn clean() -> Value {
    json!([{"name": "Zoë", "day": "2026-12-01", "amount": 1234.5}, {"name": "a, b", "day": "2026-12-25", "amount": -2.0}, {"name": "c", "day": "2026-02-03"}])
}

#[test]
fn a_file_as_people_save_it_reads_as_the_clean_one() {
    assert_eq!(read(CLEAN).unwrap(), (clean(), String::new()));
    let german = "name;day;amount\nZoë;01.12.2026;1.234,5\na, b;25.12.2026;-2\nc;03.02.2026;\n";
    let dated = |days: [&str; 3]| {
        CLEAN.replace("2026-12-01", days[0]).replace("2026-12-25", days[1]).replace("2026-02-03", days[2])
    };
    for text in [
        format!("\u{feff}{}", CLEAN.replace('\n', "\r\n")),
        CLEAN.replace('\n', "\r"),
        CLEAN.replace('\n', "\n\n") + ",,\n,,\n",
        CLEAN.replace(",2", ", 2").replace(",d", ", d").replace(",am", ", am").replace(",-", ", -"),
        "name   |day        |amount\nZoë    |2026-12-01 |1234.5\na, b   |2026-12-25 |    -2\nc      |2026-02-03 |\n".to_owned(),
        CLEAN.replace("\"a, b\"", "a\\, b"),
        CLEAN.replace('\n', ",,\n"),
        CLEAN.trim_end().to_owned(),
        CLEAN.replace("name,day,amount", " Name ,DAY,\"Amount\""),
        CLEAN.replace("1234.5", "\"1,234.50\"").replace("-2\n", "(2)\n").replace(",\n", ",NULL\n"),
        CLEAN.replace("1234.5", "1.2345E+03").replace("-2\n", "\u{2212}2\n"),
        CLEAN.replace("c,2026", "name,day,amount\nc,2026"),
        format!("Sales, by day\n\nExported:,2026-12-25\n{CLEAN}"),
        format!("Sales report,,\n,,\n{CLEAN}"),
        german.to_owned(),
        format!("sep=;\n{german}"),
        format!("Umsatz\n{}", german.replace(';', "\t").replace("1.234", "1\u{a0}234")),
        german.replace(';', "|"),
        dated(["01/12/2026", "25/12/2026", "03/02/2026"]),
        dated(["12/1/26", "12/25/26", "2/3/26"]),
        dated(["2026/12/1", "2026年12月25日", "2026.02.03"]),
        dated(["1 Dec 2026", "25-DEC-26", "\"February 3, 2026\""]),
    ] {
        assert_eq!(read(&text).map(|(rows, _)| rows), Ok(clean()), "{text}");
    }
    let utf16 = |text: &str| -> Vec<u8> { text.encode_utf16().flat_map(u16::to_le_bytes).collect() };
    for bytes in [utf16(&format!("\u{feff}{german}")), encoding_rs::WINDOWS_1252.encode(CLEAN).0.into_owned()]
    {
        assert_eq!(read(bytes).unwrap().0, clean());
    }
    assert_eq!(read_with(CsvOptions::default(), "export.txt", german).unwrap().0, clean());
}

#[test]
fn what_cannot_be_told_is_refused_with_the_option_that_settles_it() {
    let plain = CsvOptions::default;
    for (text, option, settled, expected) in [
        (
            "day\n01/02/2026 8:05 PM\n",
            "--date-order",
            CsvOptions { date_order: Some(DateOrder::MonthFirst), ..plain() },
            json!({"day": "2026-01-02T20:05:00"}),
        ),
        (
            "name;amount\na;1.234\n",
            "--decimal",
            CsvOptions { decimal: Some(Decimal::Comma), ..plain() },
            json!({"name": "a", "amount": 1234}),
        ),
        (
            "name,amount\na,\"1,234\"\n",
            "--decimal",
            CsvOptions { decimal: Some(Decimal::Comma), ..plain() },
            json!({"name": "a", "amount": 1.234}),
        ),
        (
            "shop,2025\na,1\n",
            "--header",
            CsvOptions { has_header: Some(true), ..plain() },
            json!({"shop": "a", "2025": 1}),
        ),
        (
            "name,amount\n\"a,1\n",
            "--quote none",
            CsvOptions { quoting: Some(Quoting::None), ..plain() },
            json!({"name": "\"a", "amount": 1}),
        ),
        (
            "amount\tname\n1\t\"a\n2\t6\"\n",
            "a quote on line 2 joins 2 lines",
            CsvOptions { quoting: Some(Quoting::Doubled), ..plain() },
            json!({"amount": 1, "name": "a\n2\t6"}),
        ),
        (
            "n\0a\0m\0e\0\n\0a\0",
            "--encoding utf-16le",
            CsvOptions { encoding: "utf-16le".parse().ok(), ..plain() },
            json!({"name": "a"}),
        ),
    ] {
        assert!(read(text).unwrap_err().contains(option), "{text}");
        assert_eq!(read_with(settled, "t.csv", text).unwrap().0, json!([expected]));
    }
    assert!(
        read("name,amount\na,1\n\"b,2\nc,3\n")
            .unwrap_err()
            .contains("line 3 has a quote that is never closed")
    );
    assert_eq!(
        read("name,other\na,01/02/2026\n").unwrap().0[0]["other"],
        "01/02/2026",
        "a column that no rule uses is no obstacle"
    );
}

#[test]
fn a_file_with_too_many_columns_is_refused() {
    let names: Vec<_> = (0..1001).map(|n| format!("name_{n}")).collect();
    let text = format!("{}\n{}\n", names.join(","), ["1"; 1001].join(","));
    let refusal =
        read_with(CsvOptions { skip_lines: Some(0), ..CsvOptions::default() }, "t.csv", text).unwrap_err();
    assert!(refusal.contains("1001 columns, and the limit is 1000"), "{refusal}");
}

#[test]
fn a_header_has_1_mib_and_any_row_under_it_32() {
    let long = |mib: usize| "x".repeat(mib << 20);
    let refusal = read(format!("name,{}\na,1\n", long(1))).unwrap_err();
    assert!(refusal.contains("its header does not end within the limit of 1 MiB"), "{refusal}");

    let (rows, _) = read(format!("amount,name\n1,{}\n2,b\n", long(2))).unwrap();
    assert_eq!([&rows[0]["amount"], &rows[1]["amount"]].map(Value::as_f64), [Some(1.0), Some(2.0)]);

    let refusal = read(format!("amount,name\n1,a\n2,{}\n", long(33))).unwrap_err();
    assert!(refusal.contains("line 3") && refusal.contains("the limit of 32 MiB"), "{refusal}");
}

#[test]
fn cells_keep_their_meaning_and_odd_rows_are_told_of() {
    let (rows, warnings) = read("zip,version,ok,amount,amount\n007,8.19.2,TRUE,1,9007199254740993\n123,8.20,false,2,1\n124,8.1.1,,few,2\n1,2,3,4,5,6\nTotal,,,3,\n").unwrap();
    assert_eq!(
        rows[0],
        json!({"zip": "007", "version": "8.19.2", "ok": true, "amount": 1, "amount_2": 9007199254740993_u64})
    );
    for warning in [
        "line 5 has 6 fields, and the table has 5 columns",
        "1 value of `amount` not of its type",
        "line 6 looks like a row of totals",
    ] {
        assert!(warnings.contains(warning), "{warnings}");
    }
    let gbk = CsvOptions { encoding: "gbk".parse().ok(), ..CsvOptions::default() };
    assert_eq!(
        read_with(gbk, "t.csv", encoding_rs::GBK.encode("name\n播放\n").0).unwrap().0,
        json!([{"name": "播放"}])
    );
    let log = "2026-12-01 08:00:00,123 INFO started\n2026-12-01 08:00:01,456 INFO ready\n";
    assert_eq!(
        read_with(CsvOptions::default(), "app.log", log).unwrap().0[1],
        json!({"level": "info", "message": log.lines().nth(1)})
    );
}

#[test]
fn addresses_versions_titles_and_empty_cells_are_not_misread() {
    for (text, expected) in [
        ("ip,amount\n192.168.100.200,52.520\n", json!([{"ip": "192.168.100.200", "amount": 52.52}])),
        (
            "app_version,amount\n10.11.12,5-\n8.20,1\n",
            json!([{"app_version": "10.11.12", "amount": -5}, {"app_version": "8.20", "amount": 1}]),
        ),
        ("Exported by,Ann\nid,amount\n1,-2\n", json!([{"id": 1, "amount": -2}])),
        ("who,city,\nann,rome,x\n", json!([{"who": "ann", "city": "rome", "column_3": "x"}])),
        ("name\na\n\"\"\n\nb\n", json!([{"name": "a"}, {}, {}, {"name": "b"}])),
    ] {
        assert_eq!(read(text).unwrap().0, expected, "{text}");
    }
    assert!(read("Exported by,Ann\nid,price\n1,-2\n").unwrap().1.contains("`id, price` is read as a row"));
    assert!(
        read("day\n25/12/2026\nunknown\n2026-02-31\n13/01/2026\n1/1/2026\n")
            .unwrap()
            .1
            .contains("2 values of `day`")
    );
}

#[test]
fn logs_with_commas_or_bars_are_not_csv() {
    for line in ["[2026-12-01 08:00:00,314] ERROR started", "ERROR | main | slow query"] {
        assert_eq!(
            read_with(CsvOptions::default(), "app.log-20261201", format!("{line}\n").repeat(5)).unwrap().0,
            Value::from(vec![json!({"level": "error", "message": line}); 5])
        );
    }
    assert_eq!(read("name,phone\na,+4930123456\n").unwrap().0[0]["phone"], "+4930123456");
}

#[test]
fn a_column_is_converted_only_if_that_loses_nothing_in_any_of_its_cells() {
    let many = |last: &str| format!("v\n{}{last}\n", "10001\n".repeat(300_000));
    for (text, last) in [
        ("v\n23.10.11\n22.04.10\n".to_owned(), r#""22.04.10""#),
        ("v\n4.1\n4.10\n".into(), r#""4.10""#),
        ("v\n4.25\n4.10\n".into(), "4.10"),
        ("v\n1234\n12E2\n".into(), r#""12E2""#),
        ("v\n-0500\n+0100\n".into(), r#""+0100""#),
        ("v\n555 123 456\n".into(), r#""555 123 456""#),
        ("v\n25/12/13\n".into(), r#""25/12/13""#),
        ("v\n12/25/66\n".into(), r#""12/25/66""#),
        ("v\n0.12345678901234567891\n".into(), r#""0.12345678901234567891""#),
        ("v\n1\nx\n2\n".into(), r#""2""#),
        ("v\n25/12/2026\nsoon\n26/12/2026\n".into(), r#""26/12/2026""#),
        ("v\n25/12/2026\nNA\n01/12/2026\n".into(), r#""2026-12-01""#),
        ("v\n1.5\n-inf\n".into(), r#""-inf""#),
        ("v\n1\nN/A\n".into(), "null"),
        ("v\nSE\nNA\n".into(), r#""NA""#),
        ("v\na\n b \n".into(), r#"" b ""#),
        (many("02134"), r#""02134""#),
        (many("7"), "7"),
    ] {
        assert_eq!(sent(&text).unwrap().lines().last().unwrap(), format!("{{\"v\":{last}}}"), "{text:.40}");
    }
    assert!(sent("v;w\n1.234;a\n2,5;b\nsome;c\n").unwrap_err().contains("`some` on line 4"));
    assert!(sent("w,sizes\n1.250,\"38,40\"\n").unwrap_err().contains("--decimal"));
    let year_first = CsvOptions { date_order: Some(DateOrder::YearFirst), ..CsvOptions::default() };
    assert_eq!(sent_with(year_first, &[b"v\n45.04.10\n"]).unwrap(), r#"{"v":"2045-04-10"}"#);
}

#[test]
fn files_decide_together_in_any_order() {
    let (a, b, part) =
        (&b"sku,day\n100,01/02/2026\n"[..], &b"sku,day\nA1,25/02/2026\n"[..], &b"7,03/02/2026\n"[..]);
    let expected = [
        r#"{"sku":"100","day":"2026-02-01"}"#,
        r#"{"sku":"A1","day":"2026-02-25"}"#,
        r#"{"sku":"7","day":"2026-02-03"}"#,
    ];
    assert!(sent_with(CsvOptions::default(), &[a, b, part]).unwrap().lines().eq(expected));
    assert!(sent_with(CsvOptions::default(), &[part, b, a]).unwrap().lines().rev().eq(expected));
    assert!(
        sent_with(CsvOptions::default(), &[b, b"day,sku\n25/02/2026,A\n", part])
            .unwrap_err()
            .contains("has no header")
    );
}

#[test]
fn no_row_disappears() {
    for (text, rows, told) in [
        ("id\tnote\n1\t\"Best\n2\tleaks\n3\t6\" wide\n", 3, ""),
        ("id,note\n1,\"say \\\"hi\\\", twice\"\n2,b\n", 2, ""),
        ("\"01001\",\"+42.06\",\"A\"\n\"01002\",\"+42.37\",\"B\"\n", 2, "is read as a data row"),
        ("ann,rome\nbob,rome\ncy,rome\n", 3, "is read as a data row"),
        ("country,2024,2025\nse,1,2\n", 1, ""),
        ("id,mail\n1,a\n,\n3,b\n,\n", 3, "skipping 1 empty row at the end"),
        (
            "Sales\n\nid,n\n1,2\n\nid,n\n3,4\n",
            2,
            "skipping 2 lines above the table, 1 blank line, 1 repeated header",
        ),
        (
            "city,land\nOslo,NO\nLima,PE\nGraz,AT,St\nLyon,FR,Rh\nCork,IE,Mu\nPorto,PT,No\n",
            2,
            "leaving out 4 malformed rows",
        ),
        ("amount\n1,5\n2,25\n", 2, ""),
        ("#id,who,score\nA1,Ann,absent\nA2,Bob,5\nA3,Cy,6\n", 3, ""),
        ("state\nopen\nstate\n", 2, ""),
        ("id\tnote\tn\n1\ta\\\nb\t2\n", 1, ""),
        ("1,007,A,2000,5,6,7,8,9,1,2\n1,008,1,35,5,6,7,8,9,1,3\n", 2, "is read as a data row"),
    ] {
        let (found, warnings) = read(text).unwrap();
        assert!(
            found.as_array().unwrap().len() == rows && warnings.contains(told),
            "{text}: {found} {warnings}"
        );
    }
    for (text, refusal) in [
        ("who\nSmith, Ann\nJones, Bob\n", "may be a title"),
        ("Ann,NA\nBob,4\nCy,6\n", "--no-header"),
        ("a,b\n1,x\n2,\"y\n3,z\n4,w\"\n5,\"v\"\n", "on line 3 joins 3 lines"),
        ("film\n\"Heat\nUp\nJaws\"\nRocky\n", "on line 2 joins 3 lines"),
    ] {
        assert!(read(text).unwrap_err().contains(refusal), "{text}");
    }
    let prose =
        read_with(CsvOptions::default(), "notes", "Hello, world\nWell, good\nYes, quite\n").unwrap().0;
    assert_eq!(prose[0], json!({"message": "Hello, world"}));
}

#[test]
fn an_encoding_is_told_and_named_wherever_its_first_letter_is() {
    for (encoding, name) in [
        (encoding_rs::GBK, "播放失败，请稍后再试"),
        (encoding_rs::SHIFT_JIS, "ソフトの表示ができません"),
        (encoding_rs::WINDOWS_1251, "Платёж не прошёл"),
    ] {
        let text = format!(
            "amount|name\n{}2|{name}\n",
            "1|a\n".repeat(if encoding == encoding_rs::GBK { 300_000 } else { 1 })
        );
        let bytes = encoding.encode(&text).0;
        assert!(sent_with(CsvOptions::default(), &[&bytes]).unwrap().ends_with(&format!("\"{name}\"}}")));
        let (rows, warnings) =
            read_with(CsvOptions::default(), "a.log", encoding.encode(&format!("ERROR {name}\n")).0).unwrap();
        assert_eq!(rows[0]["message"], format!("ERROR {name}"));
        assert!(warnings.contains(&format!("read as {}", encoding.name())), "{warnings}");
    }
    assert!(
        read(["name\néèê\n".as_bytes(), b"\xff\n"].concat())
            .unwrap_err()
            .contains("line 3 is not in the encoding")
    );
}
