//! Rules as continuous queries.

use super::*;

/// Each rule that the table can run, by name.
const CHECKS: [(&str, &str); 9] = [
    ("rows", "check: count() > 0"),
    ("missing", "check: missing_percent(v) < 5%, by: [g]"),
    ("hits", "check: \"count_if(g ~ '^a' and n % 3 = 0) >= 0\""),
    ("invalid", "check: invalid_percent(v < 50) < 1%, by: [g, n % 2]"),
    ("extremes", "check: max(n) - min(v) > 0, where: n > 10"),
    ("total", "check: sum(n) > 0, by: [g]"),
    ("mean", "check: avg(v) < 40"),
    ("spread", "check: stddev(v) > 0, by: [g]"),
    ("single", "check: stddev(v) > 0, where: n = 5"),
];

fn server_of(influx: &Endpoint, flags: &[&str]) -> Server {
    let mut server = Server::stopped();
    server.flags = [&["--influx", &format!("http://{}/d", influx.0)], flags]
        .concat()
        .into_iter()
        .map(str::to_owned)
        .collect();
    server.start(&[]);
    server
}

fn spec(stream: &str, rules: &[(&str, &str)], more: &str) -> String {
    let rules: String = rules.iter().map(|(name, rule)| format!("  - {{name: {name}, {rule}}}\n")).collect();
    format!(
        "stream: {stream}\nwindow: 2s\nbuilt_in_checks: false\nschema: {{n: int, v: float, g: string}}\n{more}\nrules:\n{rules}"
    )
}

/// With groups that are awkward as tags, and values that are missing or no number.
fn events(range: std::ops::Range<u64>) -> String {
    let groups = [
        json!("a"),
        json!("a b,c=d"),
        json!("two\nlines evil v=1"),
        json!("back\\"),
        json!(""),
        json!(null),
        json!("null"),
        json!("\"q\""),
    ];
    let event = |n: u64| json!({"n": n, "v": (n % 7 != 3).then_some(n as f64 * 0.37 % 90.0), "g": groups[n as usize % groups.len()]});
    range.map(|n| format!("{}\n", event(n))).collect()
}

/// A rule's results so far, of the windows that had rows.
fn busy(server: &Server, stream: &str, rule: &str) -> Vec<Value> {
    server.settled_results(stream, rule).into_iter().filter(|result| result["rows"] != 0).collect()
}

fn total(rows: &[Value], name: &str) -> f64 {
    rows.iter().map(|row| row[name].as_f64().unwrap()).sum()
}

fn own_queries(influx: &Endpoint, count: usize) {
    let is_own = |row: &&Value| row["query"].as_str().unwrap().contains("lancer_full");
    eventually("the continuous queries", || {
        (influx.rows("SHOW CONTINUOUS QUERIES").iter().filter(is_own).count() == count).then_some(())
    });
}

#[test]
fn both_paths_give_the_same_results_for_the_same_events() {
    let pair = Pair::new("");
    let (tabled, plain) = (server_of(&pair.api, &[]), Server::new());
    let rules = [
        &CHECKS[..],
        &[
            ("slowest", "check: \"percentile(v, 0.9) < 99\""),
            ("each", "check: count() > 0, by: [n % 250]"),
            ("nan", "check: \"avg(sqrt(v) * cast(case when n = 1 then 'NaN' else '1' end as double)) > 0\""),
        ],
    ]
    .concat();
    for server in [&tabled, &plain] {
        server.apply(&spec("s", &rules, "")).ok();
        assert_eq!(server.post("s", &[], events(0..1000)).0, 200);
    }
    for (rule, _) in &rules {
        let [ours, theirs] = [&tabled, &plain].map(|server| busy(server, "s", rule));
        assert!(!ours.is_empty() && ours.len() == theirs.len(), "{rule}: {ours:?}");
        for (ours, theirs) in ours.iter().zip(&theirs) {
            assert_eq!(ours["path"] == "table", !["slowest", "each"].contains(rule), "{ours}");
            assert!(
                theirs["path"].is_null()
                    && ["group", "verdict", "rows", "skipped"].iter().all(|key| ours[key] == theirs[key]),
                "{ours} {theirs}"
            );
            let [a, b] = [ours, theirs].map(|result| result["value"].as_f64().unwrap_or(-1.0));
            assert!(
                (a - b).abs() < 1e-9 && ours["value"].is_i64() == theirs["value"].is_i64(),
                "{ours} {theirs}"
            );
        }
    }
    let shown = tabled.run(&["get", "s"]).ok().stdout;
    for words in [
        "# mean → table",
        "# slowest → streaming: InfluxQL's percentiles",
        "# each → streaming: its `by` has too many values",
    ] {
        assert!(shown.contains(words), "{shown}");
    }
    tabled.apply(&shown).ok();

    // Events of one millisecond are a point each, under the tags of the rules' few groups, in one measurement.
    assert_eq!(pair.agreed("SELECT * FROM lancer_full./.*/").len(), 1000);
    assert_eq!(column(&pair.agreed("SHOW TAG KEYS FROM /^s_/"), "tagKey").as_array().unwrap().len(), 3);
    assert!(!column(&pair.agreed("SHOW MEASUREMENTS"), "name").to_string().contains("evil"));
    let policies = pair.agreed("SHOW RETENTION POLICIES");
    assert_eq!(column(&policies[1..], "duration"), json!(["1h0m0s", "336h0m0s"]));

    // The CQ table has the results of both paths, and 0 for a window without events.
    for (rule, _) in &rules {
        let select = format!("SELECT * FROM lancer_cq.results WHERE rule_id = '{rule}' AND rows > 0");
        let own = busy(&tabled, "s", rule);
        eventually("the results", || (pair.api.rows(&select).len() == own.len()).then_some(()));
        assert_eq!(total(&pair.agreed(&select), "rows"), total(&own, "rows"));
    }
    let empty = pair
        .api
        .rows("SELECT value, path FROM lancer_cq.results WHERE rule_id = 'rows' AND rows = 0 LIMIT 1");
    assert_eq!((&empty[0]["value"], &empty[0]["path"]), (&json!(0), &json!("table")));
}

#[test]
fn only_its_own_queries_are_created_and_removed() {
    let influx = Influxd::new("");
    influx.api.rows("CREATE DATABASE d; CREATE CONTINUOUS QUERY lancer_mine ON d BEGIN SELECT count(v) INTO n FROM m GROUP BY time(1h) END");
    let server = server_of(&influx.api, &[]);
    server.apply(&spec("s", &CHECKS[..3], "")).ok();
    own_queries(&influx.api, 3);

    // With Lancer stopped, InfluxDB alone works out the window.
    server.apply(&spec("t", &[("rows", "check: count() > 0, window: 10s")], "")).ok();
    own_queries(&influx.api, 4);
    eventually("a window's start", || (jiff::Timestamp::now().as_second() % 10 == 0).then_some(()));
    server.post("t", &[], events(0..7));
    eventually("the points", || {
        (influx.api.rows("SELECT * FROM lancer_full./^t_/").len() == 7).then_some(())
    });
    freeze(server.pid());
    eventually("the aggregate", || {
        (column(&influx.api.rows("SELECT a0 FROM lancer_cq./^lancer_/"), "a0") == json!([7])).then_some(())
    });
    kill_process(server.pid(), Signal::CONT).unwrap();

    server.apply(&spec("s", &CHECKS[..1], "")).ok();
    server.run(&["delete", "t", "--force"]).ok();
    own_queries(&influx.api, 1);
    assert!(column(&influx.api.rows("SHOW CONTINUOUS QUERIES"), "name").to_string().contains("lancer_mine"));
}

#[test]
fn a_replay_doubles_no_point_and_writes_that_lag_are_all_counted() {
    let influx = Influxd::new("");
    let mut server = server_of(&influx.api, &[]);
    let stored = || influx.api.rows("SELECT * FROM lancer_full./^s_/").len();
    server.apply(&spec("s", &[("rows", "check: count() > 0, window: 20s")], "")).ok();
    own_queries(&influx.api, 1);
    server.signal(Signal::TERM);
    // It dies between writing points and committing, and the replay has a rule that adds a tag.
    server.start(&["--failpoint", "quality.counted"]);
    _ = request(&server.http, "/v1/streams/s/events", &[], Some(events(0..500).into()));
    server.wait();
    server.start(&[]);
    server.apply(&spec("s", &[("rows", "check: count() > 0, window: 20s"), CHECKS[1]], "")).ok();
    eventually("the points", || (stored() >= 500).then_some(()));

    // These are written only after their window's continuous query has run.
    server.signal(Signal::TERM);
    server.start(&["--roles", "gateway,collector"]);
    server.post("s", &[], events(500..800));
    let second = jiff::Timestamp::now().as_second();
    eventually("the window's end", || {
        (jiff::Timestamp::now().as_second() > second - second % 20 + 22).then_some(())
    });
    server.crash_and_restart();
    let results = eventually("the results", || {
        Some(server.results("s", "rows")).filter(|results| total(results, "rows") >= 800.0)
    });
    assert!(results.iter().all(|result| result["path"] == "table"), "{results:?}");
    assert_eq!((total(&results, "value"), stored()), (800.0, 800));
}

#[test]
fn no_window_is_lost_or_doubled_when_a_stream_changes_class_or_influxdb_goes_away() {
    let mut influx = Influxd::new("");
    let (server, mut sent) = (server_of(&influx.api, &[]), 0);
    let mut send_until = |path: Value| {
        let now = jiff::Timestamp::now().to_string();
        let is_taken = |result: &Value| {
            result["path"] == path && result["rows"] != 0 && result["window_start"].as_str() > Some(&now)
        };
        eventually(&path.to_string(), || {
            sent += server.post("s", &[], events(0..10)).1["accepted"].as_u64().unwrap();
            std::thread::sleep(std::time::Duration::from_millis(200));
            server.results("s", "rows").iter().any(is_taken).then_some(())
        })
    };
    server.apply(&spec("s", &CHECKS[..1], "")).ok();
    send_until(json!("table"));
    server.apply(&spec("s", &CHECKS[..1], "reserve: [{events: 1000000}]")).ok();
    send_until(json!({"streaming": "its stream is large"}));
    own_queries(&influx.api, 0);
    server.apply(&spec("s", &CHECKS[..1], "")).ok();
    send_until(json!("table"));

    influx.process = None;
    send_until(json!({"streaming": "InfluxDB did not answer"}));
    eventually("the alert", || server.run(&["alerts"]).stdout.contains("backend-down").then_some(()));
    assert_eq!(
        (server.metric("influx_up"), &server.json(&["status"])["influx"][0]["state"]),
        (0, &json!("down"))
    );
    influx.start();
    send_until(json!("table"));
    eventually("its figures", || {
        server.json(&["status"])["influx"][0]["series"].as_u64().filter(|series| *series > 0)
    });

    let results = server.settled_results("s", "rows");
    let starts: Vec<_> = results
        .iter()
        .map(|result| {
            result["window_start"].as_str().unwrap().parse::<jiff::Timestamp>().unwrap().as_second()
        })
        .collect();
    assert!(starts.windows(2).all(|pair| pair[1] - pair[0] == 2), "{starts:?}");
    assert_eq!(total(&results, "value"), sent as f64);
    let exported = || influx.api.rows("SELECT value FROM lancer_cq.results WHERE rule_id = 'rows'");
    eventually("the CQ table", || (exported().len() >= results.len()).then_some(()));
    assert_eq!(total(&exported(), "value"), sent as f64);
}

#[test]
fn wrong_credentials_are_named_and_raise_an_alert() {
    let influx = Influxd::new("auth-enabled = true");
    influx.api.rows("CREATE USER admin WITH PASSWORD 'only-for-tests' WITH ALL PRIVILEGES");
    let server = server_of(&Endpoint(format!("admin:wrong@{}", influx.api.0)), &[]);
    server.apply(&spec("s", &CHECKS[..1], "")).ok();
    server.post("s", &[], events(0..10));
    let results = busy(&server, "s", "rows");
    assert_eq!(results[0]["path"], json!({"streaming": "InfluxDB refused: authorization failed"}));
    eventually("the alert", || server.run(&["alerts"]).stdout.contains("calls-refused").then_some(()));
}

#[test]
fn a_servers_row_limit_hides_no_row() {
    let influx = Influxd::new("max-row-limit = 2");
    influx.api.rows("CREATE DATABASE d");
    // Where the limit falls between these two series, InfluxDB does not say that it has left one out.
    influx.api.write("m,t=a v=1 1\nm,t=a v=1 2\nm,t=b v=1 3");
    let (backend, _) = lancer_influx::Backend::new(&influx.api.0).unwrap();
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    let all = runtime.block_on(backend.query("d", "SELECT v FROM m GROUP BY t; SELECT v FROM m")).unwrap();
    assert_eq!(all.iter().map(|series| series.values.len()).collect::<Vec<_>>(), [2, 1, 3]);
}
