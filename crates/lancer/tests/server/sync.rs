//! `lancer sync`, from SQLite.

use serde_json::json;
use sqlx::sqlite::SqliteConnectOptions;
use sqlx::{ConnectOptions, Executor};

use crate::harness::*;

pub fn change(folder: &Folder, sql: &'static str) {
    tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap().block_on(async {
        let options = SqliteConnectOptions::new().filename(folder.path("shop.db")).create_if_missing(true);
        options.connect().await.unwrap().execute(sql).await.unwrap();
    });
}

fn shop() -> Folder {
    let folder = Folder::with(&[("rules.yaml", "rules: [{name: priced, check: missing_count(price) = 0}]")]);
    change(
        &folder,
        "create table t (id integer primary key, price, at text); insert into t values (1, 2, '2026-01-02 03:04:05'), (2, 2.5, '2026-01-02 03:04:05')",
    );
    folder
}

fn sync(folder: &Folder, flags: &[&str]) -> Outcome {
    folder.run(&[&["sync", "sqlite:shop.db", "--table", "t", "--to", "out"], flags].concat())
}

fn ids(folder: &Folder) -> Vec<u64> {
    numbers(&parquet_rows(folder.path("out")), "id")
}

#[test]
fn a_rerun_replaces_the_output_only_if_the_new_one_passes_its_rules() {
    let folder = shop();
    assert!(sync(&folder, &["--rules", "rules.yaml"]).ok().stdout.contains("2 rows written"));
    assert_eq!(
        parquet_rows(folder.path("out"))[1],
        json!({"id": 2, "price": 2.5, "at": "2026-01-02 03:04:05"})
    );

    change(&folder, "delete from t where id = 1; insert into t values (3, null, null)");
    let before = files_under(folder.path("out").as_ref());
    let refused = sync(&folder, &["--rules", "rules.yaml"]);
    assert!(refused.code == 1 && refused.stderr.contains("nothing was published"), "{refused:?}");
    assert_eq!(files_under(folder.path("out").as_ref()), before);

    sync(&folder, &[]).ok();
    assert!(ids(&folder) == [2, 3] && before.contains(&"_SUCCESS".to_owned()));
}

#[test]
fn a_cursor_adds_only_what_is_new_and_belongs_to_its_output() {
    let folder = shop();
    sync(&folder, &["--cursor", "at"]).ok();
    change(
        &folder,
        "insert into t values (3, 1.5, '2026-01-02 03:04:05'), (4, 1.5, '2026-01-02T03:00:00Z'), (5, 1.5, null)",
    );
    for rows in [3, 0] {
        assert_eq!(sync(&folder, &["--cursor", "at", "--output", "json"]).ok().json()["rows"], rows);
    }
    assert_eq!(ids(&folder), [1, 2, 3, 4, 5]);
    sync(&folder, &["--cursor", "id"]).fails_with("--full replaces it");
    sync(&folder, &["--cursor", "id", "--full"]).ok();
    assert_eq!(ids(&folder), [1, 2, 3, 4, 5]);
}

#[test]
fn mistakes_are_named_and_nobody_elses_files_are_touched() {
    let folder = shop();
    sync(&folder, &["--split-by", "idd"]).fails_with("there is no column `idd`");
    folder.run(&["sync", "sqlite:shop.db", "--table", "nope", "--to", "out"]).fails_with("no such table");
    folder.write("out/theirs.parquet", "");
    sync(&folder, &[]).fails_with("holds theirs.parquet");
}

#[test]
fn a_table_or_a_query_can_be_checked_in_place() {
    let folder = shop();
    for (input, sum) in [(["--table", "t"], 4.5), (["--query", "select price from t where id > 1;"], 2.5)] {
        assert_eq!(
            folder.check(&[&["--rule", "sum(price) > 0", "sqlite:shop.db"], &input[..]].concat())[0]["value"],
            sum
        );
    }
}

#[test]
fn an_increment_is_refused_if_it_could_not_tell_what_is_new() {
    let (folder, flags) = (Folder::with(&[]), ["--cursor", "id", "--lookback", "1"]);
    change(&folder, "create table t (id integer, price numeric); insert into t values (10, 10), (20, 20)");
    sync(&folder, &flags).ok();
    std::fs::copy(folder.path("shop.db"), folder.path("other.db")).unwrap();
    folder
        .run(&["sync", "sqlite:other.db", "--table", "t", "--to", "out", "--cursor", "id"])
        .fails_with("made from the database shop.db");
    change(&folder, "insert into t values (30, 10.5)");
    sync(&folder, &flags).fails_with("price was Integer and is now Float64");
    change(&folder, "delete from t; insert into t values (1, 1)");
    sync(&folder, &flags).fails_with("may have started again");
    assert_eq!(ids(&folder), [10, 20]);
}

/// The stored run saw the ids 10, 18 and 20, with a lookback of 5.
#[test]
fn the_state_of_version_1_says_what_is_new_and_a_newer_one_is_refused() {
    let (folder, flags) = (Folder::with(&[]), ["--cursor", "id", "--lookback", "5"]);
    change(
        &folder,
        "create table t (id integer primary key); insert into t values (10), (18), (19), (20), (21)",
    );
    crate::stored::copy("sync", folder.path("out").as_ref());
    let state = std::fs::read_to_string(folder.path("out/_sync.json")).unwrap();

    folder.write("out/_sync.json", r#"{"version": 3}"#);
    sync(&folder, &flags).fails_with("_sync.json has format version 3, and this Lancer reads 2: upgrade it");
    folder.write("out/_sync.json", state);
    sync(&folder, &flags).ok();
    assert_eq!(ids(&folder), [19, 21]);
    assert!(
        files_under(folder.path("out").as_ref())
            .iter()
            .all(|file| file.ends_with(".parquet") || file == "_SUCCESS")
    );
    sync(&folder, &[&flags[..], &["--deletes"]].concat()).fails_with("--deletes needs an output that merges");
}

/// The stored run saw the rows (1, 10) and (2, 20).
#[test]
fn the_state_of_version_2_goes_on_merging() {
    let folder = Folder::with(&[]);
    change(
        &folder,
        "create table t (id integer primary key, at integer); insert into t values (1, 30), (2, 20), (3, 30)",
    );
    crate::stored::copy("../3/sync", folder.0.path());
    assert!(sync(&folder, &["--cursor", "at"]).ok().stdout.contains("1 older versions replaced"));
    assert_eq!(ids(&folder), [1, 2, 3]);
}

#[test]
fn a_column_of_sqlite_keeps_the_outputs_type_while_its_values_fit() {
    let (folder, flags) = (Folder::with(&[]), ["--cursor", "at", "--deletes"]);
    change(
        &folder,
        "create table t (id integer primary key, price numeric, at integer); insert into t values (1, 19.5, 1)",
    );
    sync(&folder, &flags).ok();
    change(&folder, "update t set price = 20, at = 2");
    sync(&folder, &flags).ok();
    assert_eq!(parquet_rows(folder.path("out"))[0]["price"], 20.0);
    change(&folder, "delete from t");
    sync(&folder, &flags).ok();
    assert_eq!(ids(&folder), [0; 0]);
    folder.run(&["sync", "sqlite:shop.db", "--table", "t", "--to", "iceberg://out"]).fails_with("no //");
}

#[test]
fn a_changed_row_replaces_its_old_version_in_a_directory_or_a_table() {
    for to in ["out", "iceberg:out"] {
        let folder = shop();
        let sync = |flags: &[&str]| {
            folder.run(
                &[&["sync", "sqlite:shop.db", "--table", "t", "--cursor", "at", "--to", to], flags].concat(),
            )
        };
        let measures = || {
            ["count()", "sum(price)"].map(|metric| {
                folder.check(&["--rule", &format!("{metric} >= 0"), "out"])[0]["value"].as_f64()
            })
        };
        sync(&[]).ok();
        // One row's cursor moves, and the other's does not.
        change(
            &folder,
            "update t set price = 10.5, at = '2026-01-03 00:00:00' where id = 1; update t set price = 20 where id = 2",
        );
        assert!(sync(&[]).ok().stdout.contains("2 older versions replaced"));
        assert_eq!(measures(), [Some(2.0), Some(30.5)], "{to}");
        assert!(sync(&[]).ok().stdout.starts_with("0 rows"));

        change(&folder, "delete from t where id = 2; insert into t values (3, 0.25, '2026-01-03 00:00:00')");
        sync(&[]).ok();
        assert_eq!(measures(), [Some(3.0), Some(30.75)], "{to}");
        assert!(sync(&["--deletes"]).ok().stdout.contains("1 rows deleted"));
        assert_eq!(measures(), [Some(2.0), Some(10.75)], "{to}");

        sync(&["--keep-versions"]).fails_with("only each row's last version");
        sync(&["--full", "--key", "at"]).fails_with("two rows have the same at");
        sync(&["--full", "--keep-versions"]).ok();
        change(&folder, "update t set at = '2026-01-04 00:00:00' where id = 1");
        sync(&[]).ok();
        assert_eq!(measures(), [Some(3.0), Some(21.25)], "{to}");
    }
}

#[test]
fn an_output_that_has_been_deleted_starts_again() {
    let folder = shop();
    sync(&folder, &["--cursor", "id"]).ok();
    std::fs::remove_dir_all(folder.path("out")).unwrap();
    sync(&folder, &["--cursor", "id"]).ok();
    assert_eq!(ids(&folder), [1, 2]);
}
