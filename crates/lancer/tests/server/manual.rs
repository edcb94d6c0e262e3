//! The manual's examples are run.

use crate::harness::*;

const README: &str = include_str!("../../../../README.md");
const RULES: &str = include_str!("../../../../docs/rules.md");
const ANOMALIES: &str = include_str!("../../../../docs/anomalies.md");
const QUARANTINE: &str = include_str!("../../../../docs/quarantine.md");
const TEMPLATES: &str = include_str!("../../../../docs/templates.md");
const ALERTS: &str = include_str!("../../../../docs/alerts.md");
const FORMATS: &str = include_str!("../../../../docs/formats.md");
const CLUSTER: &str = include_str!("../../../../docs/cluster.md");
const REPORTS: &str = include_str!("../../../../docs/reports.md");
const SINKS: &str = include_str!("../../../../docs/sinks.md");
const FILES: &str = include_str!("../../../../docs/checking-files.md");
const TUTORIAL: &str = include_str!("../../../../docs/tutorial.md");
/// The code blocks of the first release's pages.
const FIRST_README: &str = include_str!("../stored/1/manual/readme.txt");
const FIRST_TUTORIAL: &str = include_str!("../stored/1/manual/tutorial.txt");
const MIGRATING: &str = include_str!("../../../../docs/migrating.md");

/// Each row of a table that has an example in its last column but one, and its value in the last.
#[test]
fn each_example_in_the_rule_reference_has_the_value_that_it_shows() {
    let folder = Folder::with(&[("events.ndjson", blocks(RULES, "json")[0])]);
    let rows = RULES.lines().filter_map(|line| {
        let (rest, value) = line.strip_suffix(" |")?.rsplit_once("` | ")?;
        Some((rest.rsplit_once("| `")?.1, value.parse::<f64>().ok()?))
    });
    let rows: Vec<_> = rows.collect();
    assert!(rows.len() >= 28, "{rows:?}");
    for (metric, expected) in rows {
        let window: &[&str] = if metric.contains("'previous'") || metric.contains("freshness") {
            &["--window", "1m"]
        } else {
            &[]
        };
        let result = folder
            .check(&[&["--rule", &format!("{metric} > 0"), "events.ndjson"], window].concat())
            .pop()
            .unwrap();
        assert!(
            result["value"].as_f64().is_some_and(|value| (value - expected).abs() < 0.005),
            "{metric}: {result}"
        );
    }
}

#[test]
fn the_streams_and_receivers_in_the_manual_apply() {
    let server = Server::new();
    for yaml in [ALERTS, RULES, ANOMALIES, QUARANTINE, FORMATS, REPORTS, TEMPLATES]
        .iter()
        .flat_map(|page| blocks(page, "yaml"))
    {
        server.apply(yaml).ok();
    }
    server.apply(&blocks(CLUSTER, "yaml")[0].replace("playback", "gala")).ok();
    assert_eq!(server.json(&["receivers"]).as_array().unwrap().len(), 10);
}

#[test]
fn the_offline_examples_in_the_manual_run() {
    let [queries, tests] = blocks(FILES, "yaml")[..] else { panic!("the page has other examples now") };
    let folder = Folder::with(&[
        ("rules.yaml", queries),
        ("tests.yaml", tests),
        ("playback.yaml", blocks(RULES, "yaml")[0]),
    ]);
    folder.write("orders.csv", "order_id,user_id\n1,7\n2,8\n");
    folder.write("users.csv", "id\n7\n");
    let results = folder.check(&["rules.yaml", "orders.csv", "users.csv"]);
    assert_eq!(results.iter().map(|result| &result["verdict"]).collect::<Vec<_>>(), ["pass", "fail"]);
    folder.run(&["test", "tests.yaml"]).ok();
}

#[test]
fn the_sinks_in_the_manual_apply() {
    let yaml = blocks(SINKS, "yaml")[0];
    let hosts = ["namenode:8020", "metastore:9083", "es:9200", "hbase-rest:8080", "kafka-1:9092"];
    let server =
        Server::with(&hosts.iter().fold(yaml.to_owned(), |yaml, host| yaml.replace(host, &free_address())));
    assert_eq!(server.json(&["audit", "playback"])["sinks"].as_object().unwrap().len(), 5);

    let yaml = blocks(MIGRATING, "yaml")[0];
    server.apply(&hosts.iter().fold(yaml.to_owned(), |yaml, host| yaml.replace(host, &free_address()))).ok();
}

#[test]
fn the_tutorial_runs_and_prints_what_it_shows() {
    follow_tutorial(TUTORIAL);
}

#[test]
fn the_readmes_commands_run() {
    follow_readme(README);
}

#[test]
fn the_first_releases_readme_and_tutorial_still_work() {
    follow_readme(FIRST_README);
    follow_tutorial(FIRST_TUTORIAL);
}

fn follow_tutorial(page: &str) {
    let (server, folder, commands) = (Server::new(), Folder::with(&[]), blocks(page, "sh"));
    assert_eq!(commands[0], "lancer serve\n");
    let printed = run_script(&commands[1..].concat(), &server, &folder);
    for shown in blocks(page, "text") {
        assert!(printed.contains(shown), "{shown} is not in {printed}");
    }
    assert_eq!(server.json(&["audit", "orders"])["sinks"]["warehouse"]["dead_lettered"], 1);
}

/// It has its own server, and SQLite and a directory in place of PostgreSQL and S3.
fn follow_readme(page: &str) {
    let (server, all) = (Server::new(), blocks(page, "sh").concat());
    let commands = all.split_once("lancer serve &").unwrap().1.replace("localhost:7070", &server.http);
    let commands = commands.replace("postgres://db/shop", "sqlite:shop.db").replace("s3://", "");
    let folder = Folder::with(&[
        ("playback.yaml", blocks(page, "yaml")[0]),
        ("events.ndjson", "{\"user_id\":2,\"platform\":\"web\",\"status\":500}\n"),
        ("access.log", "10.0.0.1 - - [01/Dec/2026:08:00:00 +0000] \"GET / HTTP/1.1\" 418 12\n"),
        ("orders.csv", "id,item\n1,tea\n2,jam\n"),
    ]);
    let orders = "CREATE TABLE orders (id INTEGER PRIMARY KEY, item TEXT); INSERT INTO orders VALUES (1, 'tea'), (2, 'jam')";
    crate::sync::change(&folder, orders);
    let printed = run_script(&format!("gzip events.ndjson\n{commands}"), &server, &folder);
    assert!(["ios", "web", "418", "pass"].iter().all(|shown| printed.contains(shown)), "{printed}");
    assert_eq!(
        (
            server.json(&["audit", "playback"])["accepted"].as_u64(),
            parquet_rows(folder.path("lake/orders")).len()
        ),
        (Some(2), 2)
    );
}
