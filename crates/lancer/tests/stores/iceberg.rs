//! The `iceberg` sink with Apache's own REST catalog, and tables of both kinds as other programs read them.

use std::os::unix::process::ExitStatusExt;
use std::process::{Command, Stdio};

use rustix::process::Signal;

use crate::*;

const STEPS: &[&str] =
    &["files.written", "channel.prepared", "iceberg.intended", "iceberg.committed", "channel.recorded"];

fn sink(url: &str, table: &str) -> Value {
    json!({"type": "iceberg", "catalog": url, "table": table})
}

fn fresh_table() -> String {
    format!("{}.events", fresh())
}

fn spark(url: &str, statements: &[&str]) -> Vec<String> {
    let printed = Outcome::of(Command::new(variable("SPARK_SQL")).arg(url).args(statements), b"").ok().stdout;
    printed.lines().map(str::to_owned).collect()
}

fn python(script: &str) -> Command {
    let mut python = Command::new("python3");
    python.arg(format!("{}/tests/peers/python/{script}", env!("CARGO_MANIFEST_DIR")));
    python
}

/// The rows of a table, as `lancer transform` reads them.
fn rows(input: &[&str]) -> Vec<Value> {
    let folder = Folder::with(&[("s.yaml", "stream: s")]);
    let printed = folder.run(&[&["transform", "s.yaml"], input].concat()).ok().stdout;
    printed.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

fn is_commit(request: &[u8]) -> bool {
    String::from_utf8_lossy(request)
        .lines()
        .next()
        .is_some_and(|line| line.starts_with("POST") && line.contains("/tables/"))
}

#[test]
fn every_reader_gets_the_true_sums_of_the_orders() {
    let (_turn, orders) = (reserve(Service::Spark), 20_000);
    let server =
        Server::with("stream: s\npartitions: 2\nsinks: {warehouse: {type: files}, lake: {type: iceberg}}");
    let mut text = Vec::new();
    workload::write(workload::Kind::Orders, orders, &mut text).unwrap();
    let lines = Vec::from_iter(str::from_utf8(&text).unwrap().lines());
    for some in lines.chunks(orders / 20) {
        server.send("s", some.join("\n"));
        server.flush();
    }
    let events = Vec::from_iter(lines.iter().map(|line| serde_json::from_str::<Value>(line).unwrap()));
    let cents = |values: &mut dyn Iterator<Item = f64>| (100.0 * values.sum::<f64>()).round() / 100.0;
    let items = events.iter().flat_map(|order| order["items"].as_array().unwrap());
    let amount = cents(&mut events.iter().map(|order| order["amount"].as_f64().unwrap()));
    let worth =
        cents(&mut items.map(|item| item["quantity"].as_f64().unwrap() * item["price"].as_f64().unwrap()));
    assert!(events[0]["amount"].is_u64() && amount.fract() != 0.0, "the amounts widen");

    let (directory, url) =
        (server.path("warehouse/s").display().to_string(), format!("http://{}/iceberg", server.http));
    let read = Outcome::of(python("read_orders.py").args([&directory, &url, "lancer.s"]), b"").ok().json();
    for reader in ["pyarrow", "polars", "pandas", "pyiceberg"] {
        assert_eq!(read[reader], json!([orders, amount, worth]), "{reader}");
    }
    let expected = format!("{orders}\t{amount}\t{worth}");
    let sql = |table: &str, unnest: &str| {
        let worth = format!(
            "select round(sum(item.quantity * item.price), 2) from (select {unnest}(items) as item from {table})"
        );
        format!("select count(*), round(sum(amount), 2), ({worth}) from {table}")
    };
    let query = sql(&format!("'{directory}/**/*.parquet'"), "unnest");
    let printed = Outcome::of(
        Command::new("duckdb").args(["-csv", "-noheader", "-separator", "\t", "-c", &query]),
        b"",
    )
    .ok()
    .stdout;
    assert_eq!(printed.trim(), expected);
    let statements = [sql(&format!("parquet.`{directory}`"), "explode"), sql("lake.lancer.s", "explode")];
    assert_eq!(
        spark(&url, &[&statements[0], &statements[1], "show tables in lake.lancer"]),
        [&expected, &expected, "lancer\ts\tfalse"]
    );
}

#[test]
fn a_rest_catalog_keeps_the_contract() {
    let (_turn, url, table) = (reserve(Service::Iceberg), variable("ICEBERG_URL"), fresh_table());
    contract::holds(sink(&url, &table), STEPS, &[Service::Iceberg], || rows(&[&url, "--table", &table]));
}

#[test]
fn lancers_own_table_keeps_the_contract_on_s3_and_hdfs() {
    for (service, url) in
        [(Service::S3, lakes::s3_url()), (Service::Hdfs, format!("{}/{}", variable("HDFS_URL"), fresh()))]
    {
        let _turn = reserve(service);
        contract::holds(json!({"type": "iceberg", "url": url}), STEPS, &[], || rows(&[&url]));
    }
}

#[test]
fn a_lost_answer_and_a_stale_owners_commit_repeat_nothing() {
    let (_turn, url, table) = (reserve(Service::Iceberg), variable("ICEBERG_URL"), fresh_table());
    let relay = Relay::to(url.trim_start_matches("http://"), is_commit);
    let relayed = format!("http://{}", relay.address);
    contract::survives_lost_answers(&sink(&relayed, &table), &relay, 2, || rows(&[&url, "--table", &table]));

    // The commit is on its way when its owner dies, and arrives once the next owner has learned that it did not happen.
    let table = fresh_table();
    let mut sink = sink(&relayed, &table);
    sink["commit_interval"] = "100ms".into();
    let mut server = server_with(&sink);
    relay.hold_next();
    server.send("s", numbered(0..10));
    eventually("the commit to be held", || relay.is_holding().then_some(()));
    server.signal(Signal::KILL);
    server.start(&["--failpoint", "channel.prepared"]);
    assert_eq!(server.wait().signal(), Some(9));
    assert!(relay.release().starts_with("HTTP/1.1 409"));
    server.start(&[]);
    server.flush();
    assert_eq!(numbers(&rows(&[&url, "--table", &table]), "n"), Vec::from_iter(0..10));
}

#[test]
fn a_reader_always_sees_a_whole_table_while_lancer_dies_and_spark_compacts_and_expires() {
    let (_turns, url, table) =
        ([Service::Spark, Service::Iceberg].map(reserve), variable("ICEBERG_URL"), fresh_table());
    let mut sink = sink(&url, &table);
    (sink["commit_interval"], sink["snapshots"]) = ("100ms".into(), 10_000.into());
    let (mut server, mut sent) = (Server::with(&format!("partitions: 2\n{}", spec(&sink))), 0);
    // Each round brings a column that is whole at first, and then widens.
    let mut feed = |server: &Server, round: usize, is_wide: bool| {
        let event = |n| {
            format!(
                "{}\n",
                json!({"n": n, "amount": if round > 1 { json!(1.5) } else { json!(1) }, format!("w{round}"): if is_wide { json!(0.5) } else { json!(1) }})
            )
        };
        let (key, body) = (sent.to_string(), (sent..sent + 5).map(event).collect::<String>());
        let answer =
            request(&server.http, "/v1/streams/s/events", &[("Idempotency-Key", &key)], Some(body.into()));
        sent += if matches!(answer, Ok((200, _))) { 5 } else { 0 };
        std::thread::sleep(std::time::Duration::from_millis(150));
        sent
    };
    feed(&server, 0, false);
    server.flush();
    let mut reader = python("watch_table.py")
        .args([&url, &table])
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .spawn()
        .unwrap();

    let compact = format!(
        "call lake.system.rewrite_data_files(table => '{table}', options => map('rewrite-all', 'true', 'partial-progress.enabled', 'true'))"
    );
    let expire_all_but = |kept: u32| {
        format!(
            "call lake.system.expire_snapshots(table => '{table}', older_than => timestamp '2100-01-01 00:00:00', retain_last => {kept})"
        )
    };
    let expire = expire_all_but(40);
    let retries = format!(
        "alter table lake.{table} set tblproperties ('commit.retry.num-retries' = '50', 'commit.retry.max-wait-ms' = '200')"
    );
    let sent = std::thread::scope(|scope| {
        let mut steps = STEPS
            .iter()
            .chain(&["rewrite.prepared", "iceberg.intended@2", "iceberg.committed@2"])
            .enumerate();
        let statements =
            [&retries, &compact, &expire, &compact, &expire, &compact, &expire].map(|sql| sql.clone());
        let upkeep = scope.spawn(|| spark(&url, &{ statements }.each_ref().map(String::as_str)));
        loop {
            let Some((round, step)) = steps.next() else {
                let sent = feed(&server, 9, true);
                if upkeep.is_finished() {
                    break sent;
                }
                continue;
            };
            feed(&server, round, false);
            server.flush();
            server.signal(Signal::TERM);
            server.start(&["--failpoint", step]);
            eventually(step, || (feed(&server, round, true) > 0 && server.has_exited()).then_some(()));
            server.wait();
            server.start(&[]);
            feed(&server, round, true);
        }
    });
    server.flush();
    drop(reader.stdin.take());
    let read = reader.wait_with_output().unwrap();
    assert!(
        read.status.success() && str::from_utf8(&read.stdout).unwrap().trim().parse::<u32>().unwrap() > 1
    );
    server.run(&["audit", "s", "--verify"]).ok();

    // With only Spark's snapshot left, no summary has a mark. Spark also deletes a row by position, and adds one.
    let printed = spark(
        &url,
        &[
            &format!("select count(*), count(distinct n), count(amount) from lake.{table}"),
            &format!("alter table lake.{table} set tblproperties ('write.delete.mode' = 'merge-on-read')"),
            &compact,
            &format!("insert into lake.{table} (n) values (-1)"),
            &format!("delete from lake.{table} where n = 3"),
            &expire_all_but(1),
        ],
    );
    assert_eq!(printed[0], format!("{sent}\t{sent}\t{sent}"));
    server.crash_and_restart();
    server.send("s", json!({"n": sent}).to_string());
    server.run(&["erase", "s", "--where", "n = 4", "--yes"]).ok();
    server.flush();
    let expected = Vec::from_iter((0..=sent).filter(|n| ![3, 4].contains(n)));
    assert_eq!(numbers(server.query("select n from s").as_array().unwrap(), "n"), expected);
    assert_eq!(rows(&[&url, "--table", &table]).len(), expected.len() + 1);
}

#[test]
fn it_signs_in_with_a_token_with_oauth_or_with_sigv4() {
    let (_turn, credential) = (reserve(Service::Iceberg), variable("ICEBERG_CREDENTIAL"));
    let (user, password) = credential.split_once(':').unwrap();
    let signed = |secret: &str| json!({"rest.sigv4-enabled": "true", "rest.signing-name": "glue", "rest.signing-region": "eu-west-1", "access_key_id": user, "secret_access_key": secret});
    for (url, right, wrong) in [
        ("ICEBERG_BEARER_URL", json!({"token": password}), json!({"token": "s3cr3t"})),
        ("ICEBERG_BEARER_URL", json!({"credential": credential}), json!({"credential": "other:s3cr3t"})),
        ("ICEBERG_SIGV4_URL", signed(password), signed("s3cr3t")),
    ] {
        let mut sink = sink(&variable(url), &format!("{}.inner.events", fresh()));
        sink["properties"] = wrong;
        let server = Server::new();
        let refused = Outcome::of(&mut server.client(&["apply", "--dry-run", "-"]), spec(&sink).as_bytes());
        assert!(refused.stderr.contains("401") && !format!("{refused:?}").contains("s3cr3t"), "{refused:?}");
        sink["properties"] = right;
        server.apply(&spec(&sink)).ok();
        server.send("s", numbered(0..10));
        server.flush();
        assert_eq!(
            server.run(&["audit", "s", "--verify", "--output", "json"]).ok().json()["sinks"]["out"]["verified"],
            10
        );
        assert!(!server.run(&["get", "s"]).ok().stdout.contains(password));
    }
}

#[test]
fn sync_merges_into_a_table_of_a_catalog() {
    let (database, _turn) = (Database::on(Service::Postgres), reserve(Service::Iceberg));
    let (url, table) = (variable("ICEBERG_URL"), fresh_table());
    database.run(
        "create table t (n int primary key, price numeric(8, 2), small smallint, at timestamp default now())",
    );
    database.run("insert into t select n, n / 4.0, 1 from generate_series(0, 9) n");
    let sync = || {
        Folder::with(&[])
            .run(&[
                "sync",
                &database.url,
                "--table",
                "t",
                "--cursor",
                "at",
                "--deletes",
                "--catalog",
                &url,
                "--to",
                &table,
            ])
            .ok()
    };
    sync();
    database.run("update t set price = 99.5, at = now() where n = 1; delete from t where n > 5");
    assert!(sync().stdout.contains("1 older versions replaced; 4 rows deleted"));
    let sum = Folder::with(&[]).check(&["--rule", "sum(price) > 0", &url, "--table", &table]);
    assert_eq!(
        (numbers(&rows(&[&url, "--table", &table]), "n"), sum[0]["value"].as_f64()),
        (Vec::from_iter(0..6), Some(103.0))
    );
}
