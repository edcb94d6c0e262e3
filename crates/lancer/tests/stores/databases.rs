//! The MySQL and PostgreSQL sinks.

use std::os::unix::process::ExitStatusExt;

use lancer_sql_client::Dialect;
use rustix::process::Signal;

use crate::*;

fn events_in(database: &Database) -> Vec<Value> {
    database.run("select n from events").iter().map(|n| json!({"n": n.parse::<u64>().unwrap()})).collect()
}

fn keeps_the_contract(service: Service) {
    let database = Database::on(service);
    contract::holds(database.sink("events"), contract::BY_TRANSACTION, &[service], || events_in(&database));
}

#[test]
fn postgres_keeps_the_contract() {
    keeps_the_contract(Service::Postgres);
}

#[test]
fn mysql_keeps_the_contract() {
    keeps_the_contract(Service::Mysql);
}

#[test]
fn a_row_that_is_replaced_by_a_copy_of_another_is_found_by_its_hour() {
    for database in Database::each() {
        let server = server_with(&database.sink("t"));
        server.send("s", numbered(0..10));
        server.flush();
        server.run(&["audit", "s", "--verify"]).ok();
        database.run("update t set _seq = 4 where _seq = 5");
        let audit = server.run(&["audit", "s", "--verify"]);
        assert!(
            audit.code == 1 && audit.stderr.contains(":00:00Z, it holds other events than it was given"),
            "{audit:?}"
        );
    }
}

#[test]
fn each_event_goes_to_the_table_that_it_names_and_all_are_verified() {
    for database in Database::each() {
        let server = server_with(&database.sink("t_{app.name}"));
        let names = [json!("Shop"), json!("shop"), json!("a.b'; --"), Value::Null, json!("x".repeat(70))];
        server.send(
            "s",
            String::from_iter(
                names
                    .iter()
                    .zip(0..)
                    .map(|(name, n)| format!("{}\n", json!({"n": n, "app": {"name": name}}))),
            ),
        );
        server.run(&["flush"]);
        assert_eq!(database.run("select n from t_shop order by n"), ["0", "1"]);
        assert_eq!(database.run("select n from t_none"), ["3"]);
        let sink = &server.json(&["audit", "s", "--verify"])["sinks"]["out"];
        assert_eq!([&sink["delivered"], &sink["verified"], &sink["dead_lettered"]], [4, 4, 1]);
        database.run("delete from t_none");
        assert_eq!(server.run(&["audit", "s", "--verify"]).code, 1);
    }
}

#[test]
fn a_recovered_stream_repeats_no_row() {
    let database = Database::on(Service::Postgres);
    let mut server = server_with(&database.sink("t"));
    server.send("s", numbered(0..10));
    server.flush();
    server.run(&["pause", "s"]).ok();
    server.send("s", numbered(10..20));
    server.signal(rustix::process::Signal::TERM);
    std::fs::remove_file(server.path("catalog.db")).unwrap();
    server.start(&["--recover"]);
    server.run(&["resume", "s"]).ok();
    server.flush();
    assert_eq!(database.run("select count(*), count(distinct n) from t"), ["20|20"]);
    server.run(&["audit", "s", "--verify"]).ok();
}

#[test]
fn every_type_has_its_column_and_a_decimal_widens() {
    for database in Database::each() {
        let (sink, is_mysql) = (database.sink("t"), database.kind == "mysql");
        let server = server_with_every_type(&sink);
        let inside = match is_mysql {
            true => "hex(raw), json_value(items, '$[0].sku'), json_value(flags, '$.exp_1000')",
            false => "encode(raw, 'hex'), items->0->>'sku', flags->>'exp_1000'",
        };
        let row = format!("select concat_ws('|', amount + 1, extract(month from day), {inside}) from t");
        assert_eq!(database.run(&row), ["12345678901234568.89|12|6869|a|1"]);
        server
            .apply(
                &json!({"stream": "s", "schema": {"amount": "decimal(9,4)"}, "sinks": {"out": sink}})
                    .to_string(),
            )
            .ok();
        server.send("s", r#"{"amount":0.0001}"#);
        server.flush();
        assert_eq!(database.run("select concat(sum(amount)) from t"), ["12345678901234567.8901"]);
    }
}

#[test]
fn postgresqls_plain_numeric_is_checked_as_a_number() {
    let database = Database::on(Service::Postgres);
    database.run("create table orders (refund numeric, total numeric, odd numeric)");
    database.run("insert into orders values (100.00, 20.00, 'NaN'), (0, 35.5, 2)");
    let rules = [
        "--rule",
        "invalid_count(refund <= total) = 1",
        "--rule",
        "sum(total) = 55.5",
        "--rule",
        "max(odd) = 2",
    ];
    Folder::with(&[]).run(&[&["check", &database.url, "--table", "orders"], &rules[..]].concat()).ok();
}

#[test]
fn a_table_in_mysql_has_a_primary_key() {
    let database = Database::on(Service::Mysql);
    database.run("set global innodb_force_primary_key = on");
    let server = server_with(&database.sink("t"));
    server.send("s", numbered(0..10));
    let flushed = server.run(&["flush"]);
    database.run("set global innodb_force_primary_key = off");
    flushed.ok();
    assert_eq!(database.run("select count(*) from t"), ["10"]);
}

#[test]
fn a_sink_and_sync_work_through_a_pgbouncer_with_its_defaults() {
    let (database, folder, address) = (Database::on(Service::Postgres), Folder::with(&[]), free_address());
    let url = reqwest::Url::parse(&database.url).unwrap();
    let (user, (host, port)) = (url.username(), address.split_once(':').unwrap());
    let target = format!(
        "host={} port={} user={user} password={}",
        url.host_str().unwrap(),
        url.port().unwrap(),
        url.password().unwrap_or("none")
    );
    let own = format!("listen_addr={host}\nlisten_port={port}\nunix_socket_dir=\nauth_type=any");
    folder.write("bouncer.ini", format!("[databases]\n*={target}\n[pgbouncer]\n{own}\n"));
    let mut bouncer = std::process::Command::new("pgbouncer");
    bouncer
        .args(rustix::process::getuid().is_root().then_some("--user=nobody"))
        .args(["--quiet", &folder.path("bouncer.ini")]);
    let mut bouncer = bouncer.spawn().expect("this suite needs pgbouncer on the PATH");
    eventually("PgBouncer", || std::net::TcpStream::connect(&address).ok());

    let through = format!("postgres://{user}@{address}{}", url.path());
    let server = server_with(&json!({"type": "postgres", "url": through, "table": "t"}));
    server.send("s", numbered(0..10));
    let outcomes = [server.run(&["flush"]), folder.run(&["sync", &through, "--table", "t", "--to", "out"])];
    bouncer.kill().and_then(|()| bouncer.wait()).unwrap();
    outcomes.into_iter().for_each(|outcome| _ = outcome.ok());
    assert_eq!(numbers(&parquet_rows(folder.path("out")), "n"), Vec::from_iter(0..10));
}

#[test]
fn a_commit_whose_answer_is_lost_is_read_back() {
    for database in Database::each() {
        let address = database.url.split(['@', '/']).nth(3).unwrap();
        let relay = Relay::to(address, |request| request.windows(6).any(|word| word == b"COMMIT"));
        let plain = if database.kind == "mysql" { "sslmode=disabled" } else { "sslmode=disable" };
        let mut sink = database.sink("events");
        sink["url"] = format!("{}?{plain}", database.url.replace(address, &relay.address.to_string())).into();
        contract::survives_lost_answers(&sink, &relay, 1, || events_in(&database));
    }
}

#[test]
fn the_table_grows_with_the_stream_and_any_name_or_value_stays_data() {
    for database in Database::each() {
        let (dialect, name) = (Dialect::of(&database.url).unwrap(), r#"a'b"c`d/;--"#);
        let server = server_with(&database.sink(name));
        server.send(
            "s",
            json!({"n": 1, "v": 2, name: HOSTILE, "ts": "2026-01-02T03:04:05.678901Z"}).to_string(),
        );
        server.flush();
        server.send(
            "s",
            json!({"n": 2, "v": 2.5, "device": {"os": "ios"}, "tags": [1], "x".repeat(100): true})
                .to_string(),
        );
        server.flush();
        let (quoted, os) = (dialect.name(name), dialect.name("device.os"));
        assert_eq!(
            database.run(&format!("select n, v, {quoted}, {os}, tags from {quoted} order by n")),
            [format!("1|2|{HOSTILE}||"), "2|2.5||ios|[1]".into()]
        );
        assert!(
            database.run(&format!("select _time from {quoted} where n = 1"))[0]
                .starts_with("2026-01-02 03:04:05.678901")
        );
    }
}

#[test]
fn a_row_that_the_table_refuses_is_a_dead_letter_until_it_is_replayed() {
    for database in Database::each() {
        database.run("create table events (n bigint, constraint lucky check (n <> 13 and n <> 77))");
        let server = server_with(&database.sink("events"));
        server.send("s", numbered(0..100));
        server.flush();
        assert_eq!(server.ledger("s", "out"), [98, 2, 0, 0, 0]);
        assert!(reasons(&server).iter().all(|reason| reason.contains("lucky")), "{:?}", reasons(&server));

        database.run("alter table events drop constraint lucky; alter table events add constraint still check (n <> 77)");
        for replayed in [1, 0] {
            assert_eq!(
                server.json(&["dead-letters", "replay", "s"]),
                json!([{"sink": "out", "replayed": replayed, "remaining": 1}])
            );
        }
        assert_eq!(database.run("select count(*), count(distinct n) from events"), ["99|99"]);
        assert_eq!(server.ledger("s", "out"), [99, 1, 0, 0, 0]);
        server.run(&["audit", "s", "--verify"]).ok();

        database.run("delete from events where n = 5");
        let audit = server.run(&["audit", "s", "--verify"]);
        assert!(audit.code == 1 && audit.stderr.contains("holds 98 events"), "{audit:?}");
    }
}

/// 6,000 short rows of 25 columns are more values than MySQL takes in one statement.
#[test]
fn many_values_are_all_inserted_and_text_that_is_too_long_is_never_cut() {
    for database in Database::each() {
        database.run("create table events (code varchar(3), letter char(2))");
        let server = server_with(&database.sink("events"));
        let more = String::from_iter((0..18).map(|at| format!(r#","c{at}":null"#)));
        let event = |code: &str| format!("{{\"code\":\"{code}\",\"letter\":\"ab\"{more}}}\n");
        server.send("s", event("abcd").replace("null", "1") + &event("abc").repeat(6000));
        server.flush();
        assert_eq!(server.ledger("s", "out"), [6000, 1, 0, 0, 0]);
        assert_eq!(database.run("select count(*), max(code), max(letter) from events"), ["6000|abc|ab"]);
    }
}

#[test]
fn a_replay_of_several_transactions_repeats_no_row_wherever_it_is_cut_short() {
    let database = Database::on(Service::Postgres);
    database.run("create table events (n bigint, constraint closed check (n < 0))");
    let mut server = Server::with(&(spec(&database.sink("events")) + "\nbuilt_in_checks: false"));
    // Four of these fill a commit.
    for n in 0..6 {
        assert_eq!(server.post("s", &[], json!({"n": n, "pad": "x".repeat(1 << 20)}).to_string()).0, 200);
    }
    server.flush();
    assert_eq!(server.ledger("s", "out"), [0, 6, 0, 0, 0]);
    server.signal(Signal::TERM);
    database.run("alter table events drop constraint closed");
    let held = || database.run("select count(*), count(distinct n) from events");

    server.start(&["--failpoint", "records.intended"]);
    server.run(&["dead-letters", "replay", "s"]);
    assert_eq!((server.wait().signal(), held()), (Some(9), vec!["0|0".to_owned()]));
    server.start(&["--failpoint", "records.committed"]);
    assert_eq!((server.wait().signal(), held()), (Some(9), vec!["4|4".to_owned()]));
    server.start(&[]);
    eventually("the replay to end", || (server.ledger("s", "out") == [6, 0, 0, 0, 0]).then_some(()));
    assert_eq!(held(), ["6|6"]);
    assert!(reasons(&server).is_empty());
}

#[test]
fn a_row_that_fits_none_of_a_tables_partitions_is_a_dead_letter() {
    let database = Database::on(Service::Mysql);
    database
        .run("create table events (n bigint) partition by range (n) (partition low values less than (10))");
    let server = server_with(&database.sink("events"));
    server.send("s", numbered(0..11));
    server.flush();
    assert_eq!(server.ledger("s", "out"), [10, 1, 0, 0, 0]);
    assert_eq!(database.run("select count(*), max(n) from events"), ["10|9"]);
    assert!(reasons(&server)[0].contains("no partition for value 10"), "{:?}", reasons(&server));
}

#[test]
fn a_table_that_cannot_work_stops_the_sink_and_nothing_is_lost() {
    let database = Database::on(Service::Mysql);
    database.run("create table events (n bigint) engine = MyISAM");
    let server = server_with(&database.sink("events"));
    server.send("s", numbered(0..10));
    server.run(&["flush"]).fails_with("has no transactions; use InnoDB");
    assert_eq!(server.ledger("s", "out"), [0, 0, 0, 10, 0]);

    database.run("alter table events engine = InnoDB");
    eventually("the sink to go on", || (server.run(&["flush"]).code == 0).then_some(()));
    assert_eq!(database.run("select count(*) from events"), ["10"]);
}

#[test]
fn a_hung_sink_holds_up_no_other_sink_no_change_and_no_shutdown_and_then_catches_up() {
    let database = Database::on(Service::Postgres);
    let yaml = |interval: &str| {
        format!(
            "stream: s\nsinks: {{out: {}, warehouse: {{type: files, commit_interval: {interval}}}}}",
            database.sink("events")
        )
    };
    let mut server = Server::with(&yaml("1h"));
    server.send("s", numbered(0..10));
    server.flush();
    let mut holder = Session::open(&database.url);
    holder.run("begin; lock table events");
    server.send("s", numbered(10..20_000));
    let is_hung = || !database.run("select 1 from pg_locks where not granted").is_empty();
    eventually("the sink to hang", || is_hung().then_some(()));

    server.apply(&yaml("200ms")).ok();
    eventually("the other sink", || (server.ledger("s", "warehouse")[0] == 20_000).then_some(()));
    assert!(server.signal(Signal::TERM).success() && is_hung());

    server.start(&[]);
    holder.run("commit");
    eventually("the sink to catch up", || (server.run(&["flush"]).code == 0).then_some(()));
    assert_eq!(database.run("select count(*), count(distinct n) from events"), ["20000|20000"]);
}

#[test]
fn an_owner_that_the_database_knows_to_be_superseded_commits_nothing() {
    let database = Database::on(Service::Postgres);
    database.run("create table events (n bigint, try bigserial)");
    let server = server_with(&database.sink("events"));
    server.send("s", numbered(0..10));
    server.flush();

    // As a successor does before it reads the checkpoint.
    database.run("update _lancer_commits set epoch = epoch + 1000000");
    server.send("s", numbered(10..20));
    // A sequence is not rolled back, so it counts the rows that have been tried.
    let has_tried_twice = || !database.run("select 1 from events_try_seq where last_value >= 30").is_empty();
    eventually("a second try", || has_tried_twice().then_some(()));
    assert_eq!(database.run("select count(*) from events"), ["10"]);
    assert_eq!(server.ledger("s", "out"), [10, 0, 0, 10, 0]);

    database.run("update _lancer_commits set epoch = 0");
    eventually("the sink to go on", || (server.run(&["flush"]).code == 0).then_some(()));
    assert_eq!(database.run("select count(*), count(distinct n) from events"), ["20|20"]);
}

#[test]
fn no_event_spoils_a_table_of_ones_own_or_stops_its_sink() {
    for database in Database::each() {
        database.run("create table events (n bigint, qty int not null default 7, big bigint); insert into events (n, big) values (0, 9007199254740993)");
        let server = server_with(&database.sink("events"));
        let events = [
            json!({"n": 1, "qty": 1.5}),
            json!({"n": 2, "qty": 2, "big": 0.5}),
            json!({"n": 3, "s": "a',b", "qty": 3, "big": 4, "DB_ROW_ID": 5, "i": 6, "İ": 7}),
        ];
        server.send("s", lines(&events));
        server.flush();
        assert_eq!(
            database.run("select n, qty, big from events order by n"),
            ["0|7|9007199254740993", "3|3|4"]
        );
        assert_eq!(
            reasons(&server),
            ["the column qty holds only whole numbers", "the column big holds only whole numbers"]
        );
    }
}

#[test]
fn a_table_that_cannot_be_changed_yet_holds_up_no_other_table() {
    for database in Database::each() {
        let server = server_with(&database.sink("events"));
        server.send("s", numbered(0..1));
        server.flush();
        let mut reader = Session::open(&database.url);
        reader.run("begin; select n from events");
        server.send("s", r#"{"n": 1, "new": true}"#);
        let is_waiting = || server.json(&["status"])["warnings"].to_string().to_lowercase().contains("lock");
        eventually("the change to give up", || is_waiting().then_some(()));

        server.apply(&format!("stream: t\nsinks: {{out: {}}}", database.sink("others"))).ok();
        server.send("t", numbered(0..1));
        server.run(&["flush", "t"]).ok();
        reader.run("commit");
        eventually("the sink to go on", || (server.run(&["flush"]).code == 0).then_some(()));
        assert_eq!(database.run("select count(*) from events"), ["2"]);
    }
}
