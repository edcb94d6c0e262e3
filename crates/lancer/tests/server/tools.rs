//! `profile`, `test` and `import`.

use serde_json::{Value, json};

use crate::harness::*;

#[test]
fn suggested_rules_pass_on_their_data_and_fail_on_worse() {
    let event = |n: u32| {
        let platform = ["ios", "it's", "a: #b"][n as usize % 3];
        json!({"order_id": n, "platform": platform, "user": {"email": (!n.is_multiple_of(10)).then(|| format!("u{n}@example.com"))}, "odd \"name\"\u{2028}": -1.5, "not": n % 2, "interval": "x", "tags": [n]}).to_string() + "\n"
    };
    let events: String = (0..200).map(event).collect();
    let folder = Folder::with(&[
        ("good.ndjson", &events),
        ("bad.ndjson", &(events.replace("ios", "tv").replace("@", " at ") + &event(1))),
    ]);
    let server = Server::new();
    server.send("orders", &events);
    for profile in
        [folder.run(&["profile", "good.ndjson"]).ok().stdout, server.run(&["profile", "orders"]).ok().stdout]
    {
        assert!(profile.contains("10.0% missing"), "{profile}");
        folder.write("r.yaml", &profile);
        assert!(
            folder.check(&["r.yaml", "good.ndjson"]).iter().all(|result| result["verdict"] == "pass"),
            "{profile}"
        );
        let results = folder.check(&["r.yaml", "bad.ndjson"]);
        let failed: Vec<_> = results
            .iter()
            .filter(|result| result["verdict"] == "fail")
            .map(|result| &result["rule"])
            .collect();
        assert_eq!(
            failed,
            [
                "duplicate_count(order_id) = 0",
                "invalid_percent(platform in ('a: #b', 'ios', 'it''s')) < 5%",
                "invalid_percent(is_email(user.email)) < 5%"
            ]
        );
        server.apply(&format!("stream: orders\n{profile}")).ok();
    }
    server.run(&["profile", "order"]).fails_with("did you mean `orders`?");
}

#[test]
fn rules_from_the_first_half_of_a_data_set_pass_on_its_second() {
    let row = |n: usize| {
        let rarely = |usual: &'static str, odd: &'static str| {
            if n > 1000 && n.is_multiple_of(97) { odd } else { usual }
        };
        let cells = [
            n.to_string(),
            format!("2026-12-0{} 08:00:00", 1 + n / 400),
            ["setosa", "versicolor", "virginica"][n / 700].into(),
            rarely(["card", "cash"][n % 2], "voucher").into(),
            format!("{}{}", rarely("", "-"), 1 + n % 40) + if n > 1500 { ".5" } else { "" },
            (11 - n as i64 / 100).to_string(),
            (n * 7919 % 1300).min(1299 - usize::from(n > 1900)).to_string(),
            rarely("a@example.com", "").into(),
            if n > 900 && !n.is_multiple_of(3) { "" } else { "x" }.into(),
        ];
        cells.join(",") + "\n"
    };
    let half = |rows: std::ops::Range<usize>| {
        "id,timestamp,species,payment,price,temperature,customer_id,email,note\n".to_owned()
            + &String::from_iter(rows.map(row))
    };
    let folder = Folder::with(&[("a.csv", &half(0..1000)), ("b.csv", &half(1000..2000))]);
    let rules = folder.run(&["profile", "a.csv"]).ok().stdout;
    for rule in ["duplicate_count(id) = 0", "payment in ('card', 'cash')", "price >= 0", "is_email(email)"] {
        assert!(rules.contains(rule), "{rules}");
    }
    folder.write("r.yaml", &rules);
    let results = folder.check(&["r.yaml", "b.csv"]);
    assert_eq!(
        Vec::from_iter(results.iter().filter(|result| result["verdict"] != "pass")),
        [&Value::Null; 0]
    );
}

#[test]
fn a_unit_test_says_what_it_expected_and_what_it_found() {
    let tests = "
rules_file: ../s.yaml
tests:
  - name: right
    events: [{os: ios, status: 500}, {os: ios, status: 200, _repeat: 9}, {os: tv, status: 200}]
    expect:
      errors: [fail, {group: {os: ios}, value: 10, rows: 10}, {group: {os: tv}, verdict: pass}]
  - name: wrong
    expect: {errors: pass}
";
    let folder = Folder::with(&[
        ("s.yaml", "stream: s\nrules: [{name: errors, check: percent_if(status >= 500) < 5%, by: os}]"),
        ("tests/t.yaml", tests),
    ]);
    let outcome = folder.run(&["test", "tests/t.yaml"]);
    assert!(
        outcome.code == 1
            && outcome
                .stdout
                .starts_with("pass  right\nfail  wrong\n      errors: expected pass, but found no_data"),
        "{outcome:?}"
    );
    folder.write("tests/t.yaml", tests.replace("{errors: pass}", "{erors: pass}"));
    folder.run(&["test", "tests/t.yaml"]).fails_with("did you mean `errors`?");
}

const CONTRACT: &str = "
apiVersion: v3.1.0
kind: DataContract
id: parcels
team: {name: shipping}
schema:
  - name: parcels
    properties:
      - {name: id, logicalType: string, primaryKey: true, logicalTypeOptions: {pattern: '^P[0-9]+$', maxLength: 4}}
      - name: weight
        physicalName: weight kg
        logicalType: number
        required: true
        logicalTypeOptions: {minimum: 0, exclusiveMinimum: true, exclusiveMaximum: 30, format: f32}
      - name: size
        logicalType: string
        quality:
          - {metric: invalidValues, arguments: {validValues: [S, M]}, mustBe: 0}
          - {id: few-unknown, metric: missingValues, arguments: {missingValues: [null, '?']}, mustBeLessThan: 40, unit: percent, severity: warning}
          - {type: text, description: Measured at the depot.}
      - {name: sent, logicalType: date, logicalTypeOptions: {minimum: '2026-01-01'}, relationships: [{to: days.day}]}
    quality:
      - {metric: rowCount, mustBeBetween: [1, 3]}
      - {id: light, type: sql, query: 'SELECT sum(\"weight kg\") FROM {object}', mustBeLessThan: 20}
      - {id: vendor, type: custom, engine: soda, implementation: x}
";

#[test]
fn a_data_contract_becomes_rules_and_the_rest_is_named() {
    let (good, bad) = (
        "id,weight kg,size,sent\nP1,1.5,S,2026-05-01\nP2,2,M,2026-05-02\n",
        "id,weight kg,size,sent\nP1,0,?,2025-05-01\nP1,30,,soon\nX1234,,S,\n",
    );
    let folder = Folder::with(&[("c.yaml", CONTRACT), ("good.csv", good), ("bad.csv", bad)]);
    let imported = folder.run(&["import", "c.yaml"]).ok();
    for what in ["`format: f32`", "only prose", "`relationships`", "`light`: SQL", "engine soda"] {
        assert!(imported.stderr.contains(what) && imported.stdout.contains(what), "{what}: {imported:?}");
    }
    assert!(Server::new().apply(&imported.stdout).ok().stdout.contains("owner: shipping"));

    let others = |input: &str, verdict: &str| -> Vec<Value> {
        folder
            .check(&["c.yaml", input])
            .iter()
            .filter(|result| result["verdict"] != verdict)
            .map(|result| json!([result["rule"], result["verdict"]]))
            .collect()
    };
    assert_eq!(others("good.csv", "pass"), [Value::Null; 0]);
    assert_eq!(
        others("bad.csv", "fail"),
        [json!(["id-required", "pass"]), json!(["weight kg-type", "pass"]), json!(["few-unknown", "warn"])]
    );
}
