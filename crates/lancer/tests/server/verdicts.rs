//! What could not be judged does not pass, in `lancer check` and on a stream; and `lancer send` changes no value.

use serde_json::{Value, json};

use crate::harness::*;

/// A rule's verdict and value on some files of a folder.
fn judged(folder: &Folder, rule: &str, inputs: &[&str]) -> String {
    let result = folder.check(&[&["--rule", rule], inputs].concat()).remove(0);
    format!("{} {}", result["verdict"].as_str().unwrap(), result["value"])
}

const EVENTS: &str = r#"{"n":1,"v":1.50,"at":"2026-12-01T08:00:00+08:00","day":"2026/12/13","price":"19.99","none":null}
{"n":2,"v":Infinity,"at":"2026-12-01T09:00:00Z","day":"2026/12/21","price":"5","none":null}
{"n":3,"v":2.5,"at":"2026-12-01T10:00:00+08:00","day":"soon","price":"0.01"}
{"n":4,"v":3.25,"at":"2026-12-01T11:00:00+08:00","day":"25 Dec 2026"}
{"n":5}
{"n":6}
{"n":"x1"}
{"n":"x1"}"#;

const RULES: [(&str, &str); 17] = [
    ("count_if(n = 'x1') = 0", "fail 2"),
    ("invalid_count(is_timestamp(price)) = 0", "fail 3"),
    ("count_if(price > cast(n as varchar) || '0') = 0", "fail 1"),
    ("invalid_count(day >= cast(at as varchar)) = 0", "fail 1"),
    ("invalid_count(n is null or n > 0) = 0", "fail 2"),
    ("invalid_count(coalesce(n, 1) > 0) = 0", "fail 2"),
    ("count_if(n is null) = 0", "pass 0"),
    ("count_if(n like 'x%') = 0", "fail 2"),
    ("duplicate_count(n) = 0", "fail 1"),
    ("count_if(v > 100) = 0", "fail 1"),
    ("invalid_count(is_timestamp(at, '%FT%T%:z')) = 0", "fail 1"),
    ("count_if(day < '2026-12-20') = 0", "fail 1"),
    ("count_if(day = '2026-12-25') = 0", "fail 1"),
    ("invalid_count(day >= '2026-12-01') = 0", "fail 1"),
    ("sum(price) < 20", "fail 25.0"),
    ("max(day) > 0", "error null"),
    ("invalid_count(none > 0) = 0", "no_data 0"),
];

#[test]
fn a_rule_means_the_same_on_a_file_and_on_a_stream() {
    let rules = RULES.map(|(check, _)| check);
    let folder = Folder::with(&[("a.ndjson", EVENTS), ("r.yaml", &json!({"rules": rules}).to_string())]);
    let summary = |result: &Value| format!("{} {}", result["verdict"].as_str().unwrap(), result["value"]);
    assert_eq!(
        Vec::from_iter(folder.check(&["r.yaml", "a.ndjson"]).iter().map(summary)),
        RULES.map(|(_, found)| found)
    );

    let server = Server::with(&json!({"stream": "s", "window": "1s", "rules": rules}).to_string());
    server.send("s", EVENTS);
    for (rule, expected) in RULES {
        let has_judged = |result: &&Value| result["rows"] == 8 || result["verdict"] == "error";
        let result = eventually(rule, || {
            server.json(&["results", "s", "--rule", rule]).as_array()?.iter().find(has_judged).cloned()
        });
        assert_eq!(summary(&result), expected, "{rule}");
    }
}

#[test]
fn bad_cells_are_seen_as_they_were_written() {
    let csv = "day,v,w,mail,amount\n05/01/2026,1.5,NA,\"a@b.c \",\"1,50\"\n30/02/2026,inf,3,b@b.c,2\n,,,,\nsoon,NaN,N/A,c@b.c,few\n25/03/2026,2,5,d@b.c,\"3,25\"\n26/03/2026,2,5,e@b.c,4\n";
    let folder = Folder::with(&[("a.csv", csv), ("us.json", r#"{"day":"01/02/2026"}"#)]);
    for (rule, expected) in [
        ("invalid_count(is_timestamp(day)) = 0", "fail 2"),
        ("invalid_count(is_timestamp(day, '%d/%m/%Y') and day < '2026-03-26') = 0", "fail 3"),
        ("wrong_type_count(day) = 0", "fail 2"),
        ("max(v) < 100", "fail null"),
        ("wrong_type_count(v) = 0", "pass 0"),
        ("missing_count(w) = 0", "fail 3"),
        ("count_if(mail <> trim(mail)) = 0", "fail 1"),
        ("sum(amount) = 0", "fail 10.75"),
        ("invalid_count(amount > 0) = 0", "fail 1"),
        ("invalid_count(amount ~ '^[0-9],[0-9]{2}$') = 0", "fail 3"),
    ] {
        assert_eq!(judged(&folder, rule, &["a.csv"]), expected, "{rule}");
    }
    let unsure = folder.check(&["--rule", "count_if(day < '2026-01-20') = 0", "us.json"]).remove(0);
    assert!(unsure["note"].as_str().unwrap().contains("its day or its month first"), "{unsure}");
}

#[test]
fn the_order_of_the_inputs_changes_nothing() {
    let folder = Folder::with(&[
        ("a.csv", "sku\n100\n200\n300\n"),
        ("b.csv", "sku\nA1\nA1\n"),
        ("a.json", r#"{"sku":100}{"sku":200}{"sku":300}"#),
        ("b.json", r#"{"sku":"A1"}{"sku":"A1"}"#),
    ]);
    for [first, second] in
        [["a.csv", "b.csv"], ["a.json", "b.json"], ["a.csv", "b.json"], ["a.json", "b.csv"]]
    {
        for (rule, expected) in
            [("duplicate_count(sku) = 0", "fail 1"), ("count_if(sku = 'A1') = 0", "fail 2")]
        {
            let found = [[first, second], [second, first]].map(|inputs| judged(&folder, rule, &inputs));
            assert_eq!(found, [expected; 2], "{rule} on {first} and {second}");
        }
    }
}

#[test]
fn a_column_that_no_input_has_is_an_error_unless_the_rule_is_about_that() {
    let folder = Folder::with(&[
        ("a.csv", "id,amounts,empty\n1,-5,\n"),
        ("declared.yaml", "schema: {total: int}\nrules: ['min(total) > 0']"),
        ("where.yaml", "rules: [{check: count() = 0, where: ib is not null}]"),
    ]);
    let note = |arguments: &[&str]| folder.check(&[arguments, &["a.csv"]].concat())[0]["note"].clone();
    assert_eq!(
        note(&["--rule", "min(amount) > 0"]),
        "no input has a column `amount`; did you mean `amounts`?"
    );
    assert_eq!(note(&["declared.yaml"]), "no input has a column `total`; the columns are amounts, empty, id");
    assert!(note(&["where.yaml"]).as_str().unwrap().starts_with("no input has a column `ib`"));
    for (rule, expected) in [
        ("duplicate_count(id, order_no) = 0", "error null"),
        ("missing_count(coupon) = 1", "pass 1"),
        ("count_if(coupon is not null) = 0", "pass 0"),
        ("invalid_count(empty > 0) = 0", "no_data 0"),
    ] {
        assert_eq!(judged(&folder, rule, &["a.csv"]), expected, "{rule}");
    }
}

#[test]
fn directories_are_columns() {
    let files = [
        ("sales/country=se/hour=9/a.csv", "n\n1\n"),
        ("sales/country=a%2Fb/hour=10/b.json", r#"{"n":2}{"n":3,"country":"own"}"#),
        ("sales/country=__HIVE_DEFAULT_PARTITION__/hour=11/c.csv", "n\n4\n"),
    ];
    let (folder, server) = (Folder::with(&files), Server::with("stream: s"));
    for (rule, expected) in [
        ("missing_count(country) = 1", "pass 1"),
        ("count_if(country = 'a/b') = 0", "fail 1"),
        ("sum(hour) = 40", "pass 40"),
    ] {
        assert_eq!(judged(&folder, rule, &["sales"]), expected, "{rule}");
    }
    let paths = files.map(|(name, _)| folder.path(name));
    server.run(&["send", "s", &paths[0], &paths[1], &paths[2]]).ok();
    assert_eq!(
        server.query("select concat_ws(' ', country, hour_2) as place from s order by n"),
        json!([{"place": "se 9"}, {"place": "a/b 10"}, {"place": "own 10"}, {"place": "11"}])
    );
}

#[test]
fn send_stores_what_was_written() {
    let folder = Folder::with(&[
        ("a.csv", "release,section,zip,price\n22.04.10,4.1,10001,19.90\n"),
        ("b.csv", "release,section,zip,price\n23.10.11,4.10,02134,5.00\n"),
        ("c.csv", "release,section,zip,price\nnext,5,K1A,0.125\n"),
        ("unclear.csv", "release,section,zip,price\n01/02/2026,1,1,1\n"),
        ("bare.csv", "\"01001\",\"+42.06\"\n"),
    ]);
    let (server, path) = (Server::new(), |name| folder.path(name));
    server.run(&["send", "s", &path("a.csv"), &path("b.csv")]).ok();
    server.run(&["send", "s", &path("c.csv")]).ok();
    server.run(&["send", "s", &path("unclear.csv")]).fails_with("nothing was sent");
    assert_eq!(
        server.query(
            "select concat_ws(' ', release, section, zip, price, _extra) as row from s order by release"
        ),
        json!([{"row": "22.04.10 4.1 10001 19.900"}, {"row": "23.10.11 4.10 02134 5.000"}, {"row": "next 5 K1A 0.125"}])
    );
    (0..2).for_each(|_| _ = server.run(&["send", "bare", &path("bare.csv")]).ok());
    assert_eq!(
        server.query("select column_1, column_2 from bare"),
        json!(vec![json!({"column_1": "01001", "column_2": 42.06}); 2])
    );
}

#[test]
fn the_agent_tells_and_names_an_encoding_or_takes_one() {
    let server = Server::new();
    let mut agent = Agent::of(&server);
    agent.configure("inputs: [{stream: s, files: '*.log'}, {stream: s, files: '*.txt', encoding: koi8-r}]");
    agent.append(
        "a.log",
        b"ERROR \xb2\xa5\xb7\xc5\xca\xa7\xb0\xdc\xa3\xac\xc7\xeb\xc9\xd4\xba\xf3\xd4\xd9\xca\xd4\n",
    );
    agent.append("b.txt", b"ERROR \xc4\xc1\n");
    agent.start();
    server.wait_for("s", 2);
    assert_eq!(
        server.query("select message from s order by 1"),
        json!([{"message": "ERROR да"}, {"message": "ERROR 播放失败，请稍后再试"}])
    );
    agent.has_said_once("a.log is not UTF-8, and is read as GBK");
}
