//! `lancer influx-proxy`.

use std::io::Read;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};

use super::*;

#[test]
fn with_a_replica_down_and_the_proxy_killed_no_point_is_lost_and_no_answer_is_stale() {
    let mut pair = Pair::ready();
    let (api, acknowledged, answers, is_over) =
        (pair.api.clone(), AtomicU64::new(0), AtomicU64::new(0), AtomicBool::new(false));
    let more = |counter: &AtomicU64, count| {
        let wanted = counter.load(SeqCst) + count;
        eventually("progress", || (counter.load(SeqCst) >= wanted).then_some(()));
    };
    struct Over<'a>(&'a AtomicBool);
    impl Drop for Over<'_> {
        fn drop(&mut self) {
            self.0.store(true, SeqCst);
        }
    }
    std::thread::scope(|scope| {
        let _over = Over(&is_over);
        scope.spawn(|| {
            while !is_over.load(SeqCst) {
                let next = acknowledged.load(SeqCst);
                // The last line overwrites one point, which shows the order.
                let lines: String = (next..next + 20)
                    .map(|n| format!("m v=1 {n}\n"))
                    .chain([format!("latest v={next} 0")])
                    .collect();
                if api.post("/write?db=d", lines).0 == 204 {
                    acknowledged.store(next + 20, SeqCst);
                }
                std::thread::sleep(std::time::Duration::from_millis(5));
            }
        });
        scope.spawn(|| {
            while !is_over.load(SeqCst) {
                let before = acknowledged.load(SeqCst);
                if let (200, text) = api.ask("SELECT count(v) FROM m") {
                    let count =
                        serde_json::from_str::<Value>(&text).unwrap()["results"][0]["series"][0]["values"][0]
                            [1]
                        .as_u64();
                    assert!(count.unwrap_or(0) >= before, "{before} points were acknowledged: {text}");
                    answers.fetch_add(1, SeqCst);
                }
                std::thread::sleep(std::time::Duration::from_millis(5));
            }
        });
        for down in [0, 1] {
            more(&acknowledged, 400);
            pair.replicas[down].process = None;
            more(&acknowledged, 1000);
            more(&answers, 5);
            pair.start_proxy(&[]);
            more(&acknowledged, 1000);
            more(&answers, 5);
            pair.replicas[down].start();
            more(&answers, 20);
            eventually("the replica", || (pair.backends()[down]["state"] == "up").then_some(()));
        }
    });
    let count = pair.agreed("SELECT count(v) FROM m")[0]["count"].as_u64().unwrap();
    assert_eq!(count, acknowledged.load(SeqCst));
    assert_eq!(pair.agreed("SELECT v FROM latest")[0]["v"], count - 20);
}

#[test]
fn a_replica_that_is_behind_answers_nothing_and_then_replays_in_order() {
    let mut pair = Pair::ready();
    pair.settle();
    pair.replicas[0].process = None;
    pair.api.write("gone v=1 1\nuntimed v=1");
    pair.api.rows("DROP MEASUREMENT gone");
    pair.api.write("gone v=2 2\nrecent v=1");
    pair.api.rows("DELETE FROM recent WHERE time < now()");
    pair.api.write("recent v=2");

    // A server that hangs is left too, and the other is not back.
    pair.replicas[1].signal(Signal::STOP);
    let (status, text) = pair.api.ask("SELECT * FROM gone");
    assert!(status == 503 && text.contains("caught up"), "{text}");
    pair.api.write("gone v=3 2");
    pair.replicas[0].start();
    assert_eq!(column(&pair.api.rows("SELECT v FROM gone"), "v"), json!([3]));
    pair.replicas[1].signal(Signal::CONT);
    assert_eq!(
        column(&pair.agreed("SELECT v FROM gone; SELECT v FROM untimed; SELECT v FROM recent"), "v"),
        json!([3, 1, 2])
    );
}

#[test]
fn a_replica_that_was_down_gets_its_continuous_queries_and_their_missed_intervals() {
    let mut pair = Pair::ready();
    let create = |name: &str| {
        format!(
            "CREATE CONTINUOUS QUERY {name} ON d RESAMPLE FOR 10s BEGIN SELECT count(v) INTO {name} FROM m WHERE v > 0 GROUP BY time(1s) fill(0) END"
        )
    };
    pair.api.rows(&create("early"));
    pair.settle();
    pair.replicas[0].process = None;
    pair.api.rows(&create("late"));
    let second = jiff::Timestamp::now().as_second() + 1;
    pair.api
        .write(&format!("m v=1 {second}000000000\nm v=1 {second}000000001\nm v=1 {}000000000", second + 2));
    eventually("the intervals to pass", || (jiff::Timestamp::now().as_second() > second + 14).then_some(()));
    pair.replicas[0].start();
    for name in ["early", "late"] {
        let rows = pair
            .agreed(&format!("SELECT count FROM {name} WHERE time >= {second}s AND time < {}s", second + 3));
        assert_eq!(column(&rows, "count"), json!([2, 0, 1]));
    }
}

#[test]
fn lines_are_taken_and_refused_as_influxdb_does_it() {
    let (pair, direct) = (Pair::ready(), Influxd::new(""));
    direct.api.rows("CREATE DATABASE d");
    let long = format!("m,t={} v=1 1", "x".repeat(70_000));
    let series = [
        "",
        "m",
        "m,",
        "m,t",
        "m,t=",
        "m,=a",
        "m,t=a=b",
        "m,t==a",
        "m,t=a,t=b",
        "m,u=1,t=2,u=3",
        ",t=a",
        r"m\ x,t\==a\,b",
        r"m,t=a\",
        r"m,t=a\\ b",
        "m,t=\"a",
        "播放,é=ü",
    ];
    let fields = [
        "",
        "v",
        "v=",
        "=1",
        "v=1,",
        "v=1,=2",
        "v=1,w",
        "v=1,w=",
        "v=.",
        "v=-",
        "v=1.2.3",
        "v=1.",
        "v=-.5",
        "v=1e3",
        "v=1e",
        "v=1e999",
        "v=+1",
        "v=NaN",
        "v=inf",
        "v=0x1",
        "i=1i",
        "i=-1i",
        "i=1.0i",
        "i=1i1",
        "i=-i",
        "i=1u",
        "i=9223372036854775808i",
        "b=t",
        "b=tru",
        "b=TRUE",
        "b=yes",
        "s=\"a",
        "s=\"\"",
        "s=\"a b,c=d\"",
        r#"s="a\"b\\""#,
        "s=\"a\nb\"",
        r"a\ b=1",
    ];
    let times = ["-5", "x", "1.5", "-", "1 2", "1  ", "1\r", "9223372036854775807", "99999999999999999999"];
    let lines = (series.iter().map(|series| format!("{series} v=1 1")))
        .chain(fields.iter().zip(2..).map(|(fields, time)| format!("m {fields} {time}")))
        .chain(times.iter().map(|time| format!("m v=1 {time}")))
        .chain(["m", "m,t=a", "# nothing\n\n", "m v=1 100\nbad\n  m v=2 101\nm v=x 102"].map(str::to_owned));
    let answer = |api: &Endpoint, path: &str, body: &str| {
        let (status, text) = api.post(path, body);
        (status, serde_json::from_str::<Value>(&text).ok())
    };
    let mut requests: Vec<_> = lines.map(|line| ("/write?db=d", line)).collect();
    let paths = [
        "/write",
        "/write?db=absent",
        "/write?db=d&rp=absent",
        "/write?db=d&precision=s",
        "/write?db=d&precision=h",
        "/query",
        "/query?q=selec",
        "/query?q=drop+x",
    ];
    requests.extend(paths.map(|path| (path, "p v=1 3000000".to_owned())));
    let answers = requests
        .iter()
        .map(|(path, body)| (path, body, answer(&pair.api, path, body), answer(&direct.api, path, body)));
    let differences: Vec<_> = answers.filter(|(_, _, ours, theirs)| ours != theirs).collect();
    assert!(differences.is_empty(), "{differences:#?}");
    // The proxy quotes only the start of a line.
    for (status, text) in [&pair.api, &direct.api].map(|api| api.post("/write?db=d", long.as_str())) {
        assert!(status == 400 && text.contains("': max key length exceeded: 70004"), "{status}");
    }
    assert_eq!(pair.agreed("SELECT * FROM /.*/"), direct.api.rows("SELECT * FROM /.*/"));
    assert_eq!(column(&pair.backends(), "refused"), json!([0, 0]));
}

#[test]
fn permanent_refusals_are_set_aside_and_counted_and_hold_nothing_up() {
    let mut pair = Pair::ready();
    pair.api.rows("CREATE RETENTION POLICY hour ON d DURATION 1h REPLICATION 1; CREATE RETENTION POLICY odd ON d DURATION 1h REPLICATION 1");
    pair.api.write("m v=1 1");
    pair.settle();
    pair.api.write("m v=\"conflict\" 2\nm v=3 3");
    assert_eq!(pair.api.post("/write?db=d&rp=hour", "old v=1 1\nold v=1 2").0, 204);
    pair.replicas[1].api.rows("DROP RETENTION POLICY odd ON d");
    assert_eq!(pair.api.post("/write?db=d&rp=odd&u=someone&p=s3cr3t", "odd v=1").0, 204);
    pair.api.write("m v=4 4");
    assert_eq!(column(&pair.agreed("SELECT v FROM m"), "v"), json!([1, 3, 4]));
    assert_eq!(column(&pair.backends(), "refused"), json!([3, 4]));

    let (name, mut kept) = (pair.replicas[1].api.0.replace(':', "_"), String::new());
    let file = std::fs::File::open(pair.dir.path().join(format!("refused/{name}/latest.txt.gz"))).unwrap();
    flate2::read::MultiGzDecoder::new(file).read_to_string(&mut kept).unwrap();
    for words in [
        "field type conflict",
        "m v=\"conflict\" 2\n",
        "beyond retention policy",
        "retention policy not found",
        "odd v=1 ",
    ] {
        assert!(kept.contains(words) && !kept.contains("s3cr3t"), "{words}: {kept}");
    }
    let page = request(&pair.api.0, "/metrics", &[], None).unwrap().1;
    assert!(
        page.contains("lancer_influx_refused_total{") && page.contains("lancer_influx_series{"),
        "{page}"
    );
    Outcome::of(Command::new("promtool").args(["check", "metrics"]), page.as_bytes()).ok();

    // A full spool refuses, and loses nothing that it took.
    pair.replicas[0].process = None;
    pair.start_proxy(&["--spool-size", "1MiB"]);
    let body = |n: usize| format!("big s=\"{}\" {n}", "x".repeat(30_000));
    let taken = (0..100).take_while(|n| pair.api.post("/write?db=d", body(*n)).0 == 204).count();
    assert!(pair.api.post("/write?db=d", body(taken)).1.contains("spool is full"));
    pair.replicas[0].start();
    assert_eq!(pair.agreed("SELECT count(s) FROM big")[0]["count"], taken);
    eventually("room", || (pair.api.post("/write?db=d", body(taken)).0 == 204).then_some(()));
}

#[test]
fn a_write_that_is_refused_costs_its_neighbours_nothing() {
    let mut pair = Pair::ready();
    pair.settle();
    pair.replicas[0].process = None;
    ["good v=1 1", "m v=1 1", "m v=\"text\" 2", "good v=2 2"].iter().for_each(|line| pair.api.write(line));
    pair.replicas[0].start();
    assert_eq!(column(&pair.agreed("SELECT v FROM good; SELECT v FROM m"), "v"), json!([1, 2, 1]));
    assert_eq!(column(&pair.backends(), "refused"), json!([1, 1]));
}

#[test]
fn a_restart_runs_no_statement_again_and_a_replica_that_was_left_out_is_not_taken_back() {
    let mut pair = Pair::ready();
    pair.api.write("old v=1 1");
    for statement in ["DROP MEASUREMENT new", "SELECT * INTO new FROM old", "DROP MEASUREMENT old"] {
        pair.api.rows(statement);
    }
    pair.settle();
    pair.start_proxy(&[]);
    assert_eq!(column(&pair.agreed("SELECT v FROM new; SELECT v FROM old"), "v"), json!([1]));

    pair.proxy = None;
    let alone =
        pair.command(1).args(["--spool-size", "1MiB"]).stdout(Stdio::null()).spawn().map(Running).unwrap();
    let line = format!("big s=\"{}\"", "x".repeat(30_000));
    for _ in 0..100 {
        eventually("room", || (pair.api.post("/write?db=d", line.as_str()).0 == 204).then_some(()));
    }
    drop(alone);
    Outcome::of(&mut pair.command(2), b"").fails_with("was left out of --backend, and lacks writes");
}

#[test]
fn a_point_that_is_delivered_after_its_interval_is_counted() {
    let pair = Pair::ready();
    pair.api.rows(
        "CREATE CONTINUOUS QUERY q ON d BEGIN SELECT count(v) INTO counts FROM m GROUP BY time(1s) END",
    );
    pair.api.write("m v=1 1");
    pair.settle();
    // InfluxDB counts nothing from before the interval in which it first looks at a query, which it does each second.
    std::thread::sleep(std::time::Duration::from_secs(2));
    // Too short to be taken for down. Its write is held up behind this one.
    pair.replicas[0].signal(Signal::STOP);
    pair.api.write("other v=1");
    std::thread::sleep(std::time::Duration::from_millis(200));
    pair.api.write("m v=1");
    std::thread::sleep(std::time::Duration::from_millis(2200));
    pair.replicas[0].signal(Signal::CONT);
    for replica in &pair.replicas {
        eventually("the count", || {
            (column(&replica.api.rows("SELECT count FROM counts"), "count") == json!([1])).then_some(())
        });
    }
}

#[test]
fn credentials_are_passed_on() {
    let pair = Pair::new("auth-enabled = true");
    pair.api.rows("CREATE USER admin WITH PASSWORD 'only-for-tests' WITH ALL PRIVILEGES");
    let admin = "db=d&u=admin&p=only-for-tests";
    assert_eq!(pair.api.ask("CREATE DATABASE d").0, 401);
    assert_eq!(pair.api.post(&format!("/query?{admin}"), "q=CREATE DATABASE d").0, 200);
    assert_eq!(pair.api.post("/write?db=d", "m v=1").0, 401);
    assert_eq!(pair.api.post("/write?db=d&u=admin&p=wrong", "m v=2").0, 401);
    assert_eq!(pair.api.post(&format!("/write?{admin}"), "m v=3 1").0, 204);
    assert_eq!(pair.api.ask("SELECT * FROM m").0, 401);
    pair.settle();
    for api in [&pair.api, &pair.replicas[0].api, &pair.replicas[1].api] {
        let (_, text) = api.post(&format!("/query?{admin}&epoch=ns"), "q=SELECT v FROM m");
        assert!(text.contains(r#""values":[[1,3]]"#), "{text}");
    }
    assert_eq!(column(&pair.backends(), "refused"), json!([0, 0]));
}

#[test]
fn the_shell_and_the_python_client_work_through_it() {
    let pair = Pair::ready();
    let (host, port) = pair.api.0.split_once(':').unwrap();
    let shell = |statement: &str| {
        let flags = [
            "-host",
            host,
            "-port",
            port,
            "-database",
            "d",
            "-precision",
            "s",
            "-format",
            "csv",
            "-execute",
            statement,
        ];
        Outcome::of(Command::new("influx").args(flags).env("HOME", pair.dir.path()), b"").ok().stdout
    };
    shell("CREATE RETENTION POLICY forever ON d DURATION INF REPLICATION 1 DEFAULT");
    shell("INSERT cpu,host=a v=0.5 60");
    assert_eq!(shell("SELECT * FROM cpu"), "name,time,host,v\ncpu,60,a,0.5\n");
    crate::clients::python("use_influx.py", &[&pair.api.0]);
    assert_eq!(
        column(&pair.agreed("SELECT count(v) FROM forever.cpu; SELECT count(v) FROM gzipped..cpu"), "count"),
        json!([1, 3000])
    );
}
