//! `lancer sync` from MySQL and PostgreSQL.

use std::fs::File;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use arrow::util::display::array_value_to_string;
use lancer_sql_client::Dialect;
use parquet::arrow::arrow_reader::ParquetRecordBatchReaderBuilder;

use crate::*;

struct Copier<'a>(&'a Database, Folder);

impl<'a> Copier<'a> {
    fn of(database: &'a Database) -> Self {
        Self(database, Folder::with(&[]))
    }

    fn run(&self, flags: &[&str]) -> Outcome {
        self.1.run(&[&["sync", &self.0.url, "--to", "out"], flags].concat())
    }

    /// Copies the table `t`, and returns the ids that the output then has.
    #[track_caller]
    fn ids_after(&self, flags: &[&str]) -> Vec<u64> {
        self.run(&[&["--table", "t"], flags].concat()).ok();
        numbers(&parquet_rows(self.1.path("out")), "id")
    }

    /// The type and value of each column of the first row.
    fn first_row(&self) -> Vec<String> {
        let name = files_under(&self.1.0.path().join("out"))
            .into_iter()
            .find(|name| name.ends_with(".parquet"))
            .unwrap();
        let file = File::open(self.1.path(&format!("out/{name}"))).unwrap();
        let batch =
            ParquetRecordBatchReaderBuilder::try_new(file).unwrap().build().unwrap().next().unwrap().unwrap();
        batch
            .columns()
            .iter()
            .map(|values| format!("{} {}", values.data_type(), array_value_to_string(values, 0).unwrap()))
            .collect()
    }
}

/// Makes a table with a column of each type and a row of each value, and compares its copy.
fn copies_exactly(database: &Database, flags: &[&str], columns: &[(&str, &str, &str)]) {
    let types: Vec<_> = columns.iter().enumerate().map(|(at, (kind, ..))| format!("c{at} {kind}")).collect();
    let values: Vec<_> = columns.iter().map(|(_, value, _)| *value).collect();
    database.run(&format!(
        "drop table if exists t; create table t ({}); insert into t values ({})",
        types.join(","),
        values.join(",")
    ));
    let copier = Copier::of(database);
    copier.run(&[&["--table", "t"], flags].concat()).ok();
    assert_eq!(copier.first_row(), columns.iter().map(|(.., copied)| *copied).collect::<Vec<_>>());
}

const WIDEST: &str = "-9999999999999999999999999999.9999999999";

#[test]
fn mysqls_types_are_exact_or_refused() {
    let database = Database::on(Service::Mysql);
    let columns = [
        ("decimal(38,10)", WIDEST, &*format!("Decimal128(38, 10) {WIDEST}")),
        ("decimal(65,30)", "1.5", "Utf8 1.500000000000000000000000000000"),
        ("bigint unsigned", "18446744073709551615", "Decimal128(20, 0) 18446744073709551615"),
        ("tinyint(1)", "2", "Int16 2"),
        ("float", "16777215", "Float32 16777215.0"),
        ("bit(9)", "257", "Decimal128(20, 0) 257"),
        ("blob", "x'00ff'", "Binary 00ff"),
        ("json", r#"'{"a": 1.10}'"#, r#"Utf8 {"a": 1.10}"#),
        ("varchar(9) character set latin1", "'é'", "Utf8 é"),
        ("enum('a','b')", "'b'", "Utf8 b"),
        ("time", "'-838:59:59'", "Utf8 -838:59:59"),
        ("date", "'1000-01-01'", "Date32 1000-01-01"),
        ("datetime(6)", "'9999-12-31 23:59:59.999999'", "Timestamp(µs) 9999-12-31T23:59:59.999999"),
        (
            "timestamp(6) null",
            "'2026-01-02 03:04:05.000001'",
            "Timestamp(µs, \"UTC\") 2026-01-02T03:04:05.000001Z",
        ),
    ];
    copies_exactly(&database, &[], &columns);
    copies_exactly(&database, &["--null-invalid"], &[("date", "'0000-00-00'", "Date32 ")]);
    Copier::of(&database).run(&["--table", "t"]).fails_with("column `c0` holds `0000-00-00`");
}

#[test]
fn postgresqls_types_are_exact_or_refused() {
    let database = Database::on(Service::Postgres);
    let columns = [
        ("numeric(38,10)", WIDEST, &*format!("Decimal128(38, 10) {WIDEST}")),
        ("numeric", "1e-20", "Utf8 0.00000000000000000001"),
        ("smallint", "-32768", "Int16 -32768"),
        ("bigint", "9007199254740993", "Int64 9007199254740993"),
        ("real", "0.1", "Float32 0.1"),
        ("boolean", "true", "Boolean true"),
        ("bytea", r"'\x00ff'", "Binary 00ff"),
        ("jsonb", r#"'{"a": 1.10}'"#, r#"Utf8 {"a": 1.10}"#),
        ("int[]", "'{1,NULL}'", "Utf8 {1,NULL}"),
        ("interval", "'1 mon'", "Utf8 1 mon"),
        ("date", "'1969-12-31'", "Date32 1969-12-31"),
        (
            "timestamptz",
            "'2026-01-02 11:04:05.000001+08'",
            "Timestamp(µs, \"UTC\") 2026-01-02T03:04:05.000001Z",
        ),
    ];
    copies_exactly(&database, &[], &columns);
    copies_exactly(&database, &["--null-invalid"], &[("timestamp", "'infinity'", "Timestamp(µs) ")]);
    Copier::of(&database).run(&["--table", "t"]).fails_with("column `c0` holds `infinity`");
}

#[test]
fn an_id_that_commits_after_a_higher_one_is_not_skipped() {
    for database in Database::each() {
        database.run("create table t (id int primary key); insert into t values (99)");
        let (copier, mut slow) = (Copier::of(&database), Session::open(&database.url));
        slow.run("begin; insert into t values (100)");
        database.run("insert into t values (101)");
        assert_eq!(copier.ids_after(&["--cursor", "id"]), [99, 101]);
        slow.run("commit");
        for _ in 0..2 {
            assert_eq!(copier.ids_after(&["--cursor", "id"]), [99, 100, 101]);
        }
    }
}

#[test]
fn a_stop_among_equal_times_loses_and_repeats_no_row() {
    for database in Database::each() {
        database.run(&format!(
            "create table t (id int, at {}(6))",
            if database.kind == "mysql" { "datetime" } else { "timestamp" }
        ));
        let (copier, mut all) = (Copier::of(&database), Vec::new());
        // With no key, two rows may be alike.
        for (id, micros) in [(1, 1), (2, 1), (2, 1), (3, 2), (4, 2), (5, 3)] {
            database.run(&format!("insert into t values ({id}, '2026-01-02 03:04:05.00000{micros}')"));
            all.push(id);
            assert_eq!(copier.ids_after(&["--cursor", "at", "--lookback", "0s"]), all);
        }
    }
}

#[test]
fn ranges_that_are_read_side_by_side_see_one_moment() {
    for database in Database::each() {
        let rows: Vec<_> = (0..4000).map(|id| format!("({id}, 100)")).collect();
        database.run(&format!(
            "create table t (id int unique, balance int); insert into t values (null, 100), {}",
            rows.join(",")
        ));
        let (copier, url, stop) = (Copier::of(&database), &database.url, AtomicBool::new(false));
        let runs = std::thread::scope(|scope| {
            scope.spawn(|| {
                let mut session = Session::open(url);
                while !stop.load(SeqCst) {
                    session.run("update t set balance = case id when 0 then 200 - balance + 1 else 200 - balance - 1 end where id in (0, 3999)");
                }
            });
            let runs = [(); 4].map(|()| {
                (copier.run(&["--table", "t", "--split-by", "id"]), parquet_rows(copier.1.path("out")))
            });
            stop.store(true, SeqCst);
            runs
        });
        for (outcome, rows) in runs {
            assert!(outcome.ok().stdout.contains("4001 rows written to out (files: 4"));
            assert_eq!(numbers(&rows, "balance").iter().sum::<u64>(), 400_100);
        }
    }
}

#[test]
fn a_read_may_take_longer_than_mysql_allows_a_statement() {
    const SLOW: &str = "select id from t where sleep(0.8) = 0";
    let (database, user, folder) = (Database::on(Service::Mysql), fresh(), Folder::with(&[]));
    // The limit is one user's, so that it binds no other test.
    database.run(&format!(
        "create table t (id int); insert into t values (1);
        create user {user}@'127.0.0.1' identified by 'brief' with max_statement_time 0.5;
        grant select on t to {user}@'127.0.0.1'"
    ));
    let url = format!("mysql://{user}:brief@{}", database.url.rsplit_once('@').unwrap().1);
    let mut limited = Session::open(&url);
    let refusal = limited.runtime.block_on(limited.connection.rows(SLOW)).unwrap_err().to_string();
    assert!(refusal.contains("max_statement_time"), "{refusal}");

    folder.run(&["sync", &url, "--query", SLOW, "--to", "out"]).ok();
    assert_eq!(numbers(&parquet_rows(folder.path("out")), "id"), [1]);
}

#[test]
fn any_name_of_a_table_or_column_stays_a_name() {
    for database in Database::each() {
        let (dialect, name) = (Dialect::of(&database.url).unwrap(), r#"../a'b"c`d;--"#);
        let quoted = dialect.name(name);
        database.run(&format!(
            "create table {quoted} ({quoted} int primary key, v text); insert into {quoted} values (1, {})",
            dialect.literal(HOSTILE)
        ));
        let copier = Copier::of(&database);
        copier.run(&["--table", name, "--split-by", name, "--cursor", name]).ok();
        assert_eq!(parquet_rows(copier.1.path("out")), [json!({name: 1, "v": HOSTILE})]);
        assert_eq!(lakes::checked_rows(&[&database.url, "--table", name]), 1);
    }
}

#[test]
fn a_copy_goes_to_s3_and_to_hdfs_where_spark_reads_it_through_hive() {
    let database = Database::on(Service::Postgres);
    let (_turns, name) = ([Service::S3, Service::Hdfs, Service::Hive].map(reserve), fresh());
    database.run("create table t (id int primary key, price numeric(38,10), day date)");
    let (s3, hdfs) = (lakes::s3_url(), format!("{}/{name}", variable("HDFS_URL")));
    let (folder, hive) = (Folder::with(&[]), format!("{}/{name}.t", variable("HIVE_METASTORE")));
    for id in 1..=2 {
        database.run(&format!("insert into t values ({id}, {WIDEST}, '2026-01-02')"));
        folder.run(&["sync", &database.url, "--table", "t", "--to", &s3]).ok();
        folder
            .run(&["sync", &database.url, "--table", "t", "--to", &hdfs, "--cursor", "id", "--hive", &hive])
            .ok();
    }
    assert_eq!(numbers(&lakes::read(&s3).1, "id"), [1, 2]);
    let rows = lakes::spark(&[&format!("select * from {name}.t order by id")]);
    assert_eq!(rows, [1, 2].map(|id| format!("{id}\t{WIDEST}\t2026-01-02")));
}

#[test]
fn rows_that_a_policy_hides_fail_the_copy_unless_that_is_asked_for() {
    let (database, reader) = (Database::on(Service::Postgres), fresh());
    database.run(&format!(
        "create role {reader} login password 'p'; create table t (id int); insert into t select generate_series(1, 100);
         grant select on t to {reader}; alter table t enable row level security; create policy own on t using (id <= 10)"
    ));
    let copier = Copier::of(&database);
    assert_eq!(copier.ids_after(&[]).len(), 100);
    let url = format!("postgres://{reader}:p@{}", database.url.rsplit_once('@').unwrap().1);
    let sync = |flags: &[&str]| copier.1.run(&[&["sync", &url, "--to", "out"], flags].concat());
    sync(&["--table", "t"]).fails_with("--row-security");
    sync(&["--query", "select * from t"]).fails_with("row-level security");
    assert_eq!(parquet_rows(copier.1.path("out")).len(), 100);
    sync(&["--table", "t", "--row-security"]).ok();
    assert_eq!(parquet_rows(copier.1.path("out")).len(), 10);
}

#[test]
fn a_query_in_mysql_takes_no_lock_on_the_whole_server() {
    let database = Database::on(Service::Mysql);
    database.run("create table t (id int); insert into t values (1), (2), (3), (4)");
    let (copier, flushes) = (Copier::of(&database), || database.run("show global status like 'Com_flush'"));
    let before = flushes();
    let copied = copier.run(&["--query", "select * from t", "--split-by", "id"]).ok();
    assert!(copied.stderr.contains("read by one connection"), "{copied:?}");
    assert_eq!((flushes(), numbers(&parquet_rows(copier.1.path("out")), "id")), (before, vec![1, 2, 3, 4]));
}

#[test]
fn a_profile_gives_s3s_keys_and_a_folder_marker_is_no_file() {
    let (database, _turn, url) = (Database::on(Service::Postgres), reserve(Service::S3), lakes::s3_url());
    database.run("create table t (id int); insert into t values (1)");
    let [key, secret, endpoint] =
        ["AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_ENDPOINT"].map(variable);
    let keys = format!("[lake]\naws_access_key_id = {key}\naws_secret_access_key = {secret}\n");
    let config = format!("[profile lake]\nregion = us-east-1\nendpoint_url = {endpoint}\n");
    let folder = Folder::with(&[(".aws/credentials", &keys), (".aws/config", &config)]);
    let sync = |profile: &str| {
        let mut command = lancer();
        std::env::vars()
            .filter(|(name, _)| name.starts_with("AWS_") && name != "AWS_EC2_METADATA_DISABLED")
            .for_each(|(name, _)| _ = command.env_remove(name));
        command
            .env("HOME", folder.0.path())
            .env("AWS_PROFILE", profile)
            .envs((profile != "lake").then_some(("AWS_ENDPOINT_URL", &endpoint)));
        Outcome::of(command.args(["sync", &database.url, "--table", "t", "--to", &url]), b"")
    };
    sync("absent").fails_with("the AWS profile absent gives no credentials");
    sync("lake").ok();
    for marker in ["/", "/empty/", "/empty_$folder$"] {
        let mut curl = std::process::Command::new("curl");
        curl.args([
            "--fail-with-body",
            "--noproxy",
            "*",
            "--aws-sigv4",
            "aws:amz:us-east-1:s3",
            "--user",
            &format!("{key}:{secret}"),
            "-X",
            "PUT",
        ]);
        curl.args(["-H", "x-amz-content-sha256: UNSIGNED-PAYLOAD", "-H", "Content-Length: 0"]);
        Outcome::of(curl.arg(format!("{endpoint}/{}{}", &url[5..], marker.replace('$', "%24"))), b"").ok();
    }
    sync("lake").ok();
    assert_eq!(numbers(&lakes::read(&url).1, "id"), [1]);
}
