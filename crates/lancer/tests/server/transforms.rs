//! `transform`, and declared changes of type.

use serde_json::json;

use crate::harness::*;

const STREAM: &str = r#"
stream: s
window: 1s
transform:
  rename: {userId: user_id}
  set: {slow: "ms > 800", domain: "split_part(email, '@', 2)"}
  mask: {fields: [email], key: hidden-key}
  drop: [card]
sinks:
  warehouse: {type: files}
  slow: {type: files, format: ndjson, url: slow, where: slow}
rules:
  - {name: fast, check: "count_if(slow) = 0", by: [email]}
"#;

#[test]
fn a_masked_or_dropped_field_appears_nowhere_downstream() {
    let server = Server::new();
    let mut shown = server.apply(STREAM).ok().stdout;
    let events = r#"{"userId":1,"ms":900,"email":"hidden@a.example","card":"hidden"}
        {"userId":2,"ms":"n/a","email":{"hidden":1},"email":"hidden@a.example","Card":["hidden"],"card":1,"card":"hidden"}"#;
    server.send("s", events);
    server.flush();
    let rows = server
        .query("select user_id, slow, domain, count(*) over (partition by email) as same from s order by 1");
    assert_eq!(
        rows,
        json!([{"user_id": 1, "slow": true, "domain": "a.example", "same": 2}, {"user_id": 2, "slow": null, "domain": "a.example", "same": 2}])
    );
    assert_eq!(server.ledger("s", "slow"), [1, 0, 1, 0, 0]);

    server.settled_results("s", "fast");
    for command in [
        &["results", "s", "--samples", "--all"][..],
        &["tail", "s", "--since", "1h", "-n", "2"],
        &["schema", "s"],
        &["alerts"],
        &["get", "s"],
    ] {
        shown += &server.run(&[command, &["-o", "json"]].concat()).ok().stdout.replace("\"card\"\n", "");
    }
    shown += &json!(server.warehouse("s")).to_string();
    files_under(&server.path("slow"))
        .iter()
        .for_each(|file| shown += &std::fs::read_to_string(server.path("slow").join(file)).unwrap());
    assert!(shown.contains("samples") && shown.contains("n/a") && !shown.contains("hidden"), "{shown}");
    assert!(server.apply(&server.run(&["get", "s"]).stdout).ok().stdout.contains("unchanged"));

    let offline =
        Folder::with(&[("s.yaml", STREAM), ("events.json", events)]).check(&["s.yaml", "events.json"]);
    assert_eq!(
        (&offline[0]["group"]["email"], &offline[0]["value"]),
        (&server.warehouse("s")[0]["email"], &json!(1))
    );
}

#[test]
fn a_mask_that_is_added_covers_the_buffer_and_without_its_key_events_wait() {
    let server = Server::with("stream: s\nformat: syslog\nsinks: {}\nschema: {n: int}");
    server.send("s", b"<13>Dec 25 08:00:00 hidden app: caf\xe9 hidden\n");
    let masked = |key: &str| {
        server.apply(&format!("stream: s\nformat: syslog\ntransform: {{mask: {{fields: [message, n], key: '{key}'}}, drop: hostname}}")).ok().stderr
    };
    assert!(masked("${NOT_SET}").contains("NOT_SET is not set"));
    server.run(&["flush"]).fails_with("the mask has no key");
    assert_eq!(server.ledger("s", "warehouse"), [0, 0, 0, 1, 0]);

    masked("${SECRET_PLACE}");
    eventually("the sink to go on", || (server.run(&["flush"]).code == 0).then_some(()));
    let row = server.warehouse("s").remove(0);
    assert!(
        row["app_name"] == "app"
            && row["message"].as_str().unwrap().len() == 32
            && !row.to_string().contains("hidden")
            && !row.to_string().contains("base64"),
        "{row}"
    );
}

#[test]
fn older_files_are_read_under_a_type_that_is_declared_later() {
    let server = Server::new();
    server.send("s", r#"{"k":1,"code":"7","id":7,"at":1796112000,"f":2.0,"o":{"a":1},"after":{"b":1}} {"k":2,"code":"n/a","f":2.5}"#);
    server.flush();
    let applied =
        server.apply("stream: s\nschema: {code: int, id: string, at: timestamp, f: int, o: json}").ok();
    assert!(applied.stderr.contains("`code` changes from string to int"), "{applied:?}");
    server.send("s", r#"{"k":3,"code":8,"id":"x","at":"2026-12-02","f":3,"o":[2],"after":{"b":3}}"#);
    server.flush();
    assert_eq!(
        server.query("select concat_ws(' ', code + 1, id, at, f, o, after.b) as row from s order by k"),
        json!([{"row": r#"8 7 2026-12-01T08:00:00Z 2 {"a":1} 1"#}, {"row": ""}, {"row": "9 x 2026-12-02T00:00:00Z 3 [2] 3"}])
    );
    server.run(&["audit", "s", "--verify"]).ok();
    server.apply("stream: s\nschema: {code.x: int}").fails_with("cannot have members");
}

#[test]
fn a_csv_column_is_hidden_however_its_header_spells_it_and_a_row_is_never_taken_for_one() {
    let server = Server::with(
        "stream: s\ntransform: {drop: card_number}\nschema: {price: string}\n---\nstream: rows\nformat: {csv: {columns: [channel, email]}}\ntransform: {drop: email}",
    );
    Outcome::of(
        &mut server.client(&["send", "s", "--format", "csv"]),
        b"id,Card Number,card_number,Price\n1,hidden,hidden,1.10\n",
    )
    .ok();
    server.send("rows", "sms,hidden\nemail,hidden\nsms,hidden\n");
    server.flush();
    let rows = [server.warehouse("s"), server.warehouse("rows")].concat();
    assert!(
        rows.len() == 4 && rows[0]["price"] == "1.10" && !json!(rows).to_string().contains("hidden"),
        "{rows:?}"
    );
}
