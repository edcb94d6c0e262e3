use std::collections::BTreeMap;
use std::fs::File;
use std::sync::Arc;

use arrow::array::{
    ArrayRef, Decimal128Array, Float64Array, Int32Array, Int64Array, RecordBatch, StringArray,
    TimestampMicrosecondArray,
};
use lancer_files::{Encodings, ParquetWriter, Store};
use tempfile::TempDir;

use super::*;
use crate::partition::DAY_US;

fn rows<const COLUMNS: usize>(columns: [(&str, ArrayRef); COLUMNS]) -> RecordBatch {
    RecordBatch::try_from_iter(columns).unwrap()
}

fn longs(name: &str) -> RecordBatch {
    rows([(name, Arc::new(Int64Array::from(vec![1, 2])))])
}

async fn open(dir: &TempDir, first: &RecordBatch) -> Table {
    let address =
        Address::Directory(Store::open("table", dir.path(), &BTreeMap::new()).unwrap(), BTreeMap::new());
    address
        .open_to_write((first.schema_ref().fields(), "mine"), BTreeMap::new(), "test".into(), dir.path())
        .await
        .unwrap()
}

/// A file of some rows, which no commit has added yet.
async fn draft(table: &Table, batch: &RecordBatch) -> (Layout, DataFile) {
    let (layout, path) = (
        Layout::new(table.metadata(), batch.schema_ref().fields(), "mine").unwrap(),
        format!("data/{}.parquet", fastrand::u64(..)),
    );
    let (file, draft) = table.drafts()(&path).unwrap();
    let mut writer = ParquetWriter::new(file, layout.columns.clone(), Encodings::Plain).unwrap();
    writer.gather(batch.clone()).and_then(|()| writer.finish()).unwrap();
    let file =
        DataFile::new(table.url(&path), File::open(draft.local_path()).unwrap(), &Spec::default()).unwrap();
    draft.keep().await.map(|()| (layout, file)).unwrap()
}

async fn append(table: &mut Table, (layout, file): &(Layout, DataFile)) -> Outcome {
    let expiry = Some(Expiry { kept: 3, since_ms: 0 });
    table
        .commit(&Change {
            layout: Some(layout),
            added: std::slice::from_ref(file),
            expiry,
            ..Change::default()
        })
        .await
        .unwrap()
}

#[tokio::test]
async fn two_writers_may_not_give_one_field_id_to_two_columns() {
    let dir = TempDir::new().unwrap();
    let (mut one, mut other) = (open(&dir, &longs("n")).await, open(&dir, &longs("n")).await);
    let (first, same, second) =
        (draft(&one, &longs("a")).await, draft(&other, &longs("a")).await, draft(&other, &longs("b")).await);
    assert_eq!(
        [append(&mut one, &first).await, append(&mut other, &second).await],
        [Outcome::Done, Outcome::Overtaken]
    );
    other.refresh().await.unwrap();
    assert_eq!(
        [append(&mut other, &second).await, append(&mut other, &same).await],
        [Outcome::Outdated, Outcome::Done]
    );
}

#[tokio::test]
async fn only_a_writers_own_column_is_replaced() {
    let (dir, floats) = (TempDir::new().unwrap(), rows([("n", Arc::new(Float64Array::from(vec![0.5])))]));
    let table = open(&dir, &rows([("n", Arc::new(Int32Array::from(vec![1])))])).await;
    let layout = |table: &Table, batch: &RecordBatch, signature| {
        Layout::new(table.metadata(), batch.schema_ref().fields(), signature)
    };
    assert_eq!(layout(&table, &longs("N"), "theirs").unwrap().replaced, [0; 0]);
    assert_eq!(layout(&table, &floats, "mine").unwrap().replaced, [1]);
    assert!(
        layout(&table, &floats, "theirs")
            .unwrap_err()
            .to_string()
            .contains("`n` is int, and cannot hold double")
    );

    let table = open(&TempDir::new().unwrap(), &floats).await;
    assert_eq!(layout(&table, &longs("n"), "mine").unwrap().replaced, [1], "a double would round a long");
}

#[test]
fn a_column_with_no_size_is_absent_only_from_lancers_own_file() {
    let file = |name: &str| DataFile {
        path: format!("s3://b/data/{name}"),
        rows: 1,
        column_sizes: vec![(1, 9)],
        ..DataFile::default()
    };
    assert!(!file("5c81a16e3b9bcd94-0-lake-000002-00000001.parquet").may_have(101));
    assert!(file("00000-7-5c81a16e-3b9b-4d94-a16e-3b9bcd945c81-0-00001.parquet").may_have(101));
}

#[tokio::test]
async fn metadata_stays_small_and_a_writer_that_slept_through_it_commits_nothing() {
    let dir = TempDir::new().unwrap();
    let (mut table, mut sleeper) = (open(&dir, &longs("n")).await, open(&dir, &longs("n")).await);
    for _ in 0..60 {
        let file = draft(&table, &longs("n")).await;
        assert_eq!(append(&mut table, &file).await, Outcome::Done);
    }
    let late = draft(&sleeper, &longs("n")).await;
    assert_eq!(append(&mut sleeper, &late).await, Outcome::Overtaken);
    // Two manifests have 20 files each, and the last 20 files have one each.
    assert!(table.current_manifests().await.unwrap().len() <= 22 && table.metadata.snapshots.len() == 3);

    for url in table.orphans(|name| name.ends_with(".avro") || name.ends_with(".parquet")).await.unwrap() {
        table.delete(&url).await.unwrap();
    }
    assert_eq!(table.scan(&[]).await.unwrap().files.len(), 60);
    assert_eq!(std::fs::read_dir(dir.path().join("table/data")).unwrap().count(), 60);
}

#[tokio::test]
async fn a_scan_of_some_times_reads_only_the_manifests_of_their_days() {
    let at = |us| rows([("t", Arc::new(TimestampMicrosecondArray::from(vec![us]).with_timezone("UTC")))]);
    let dir = TempDir::new().unwrap();
    let mut table = open(&dir, &at(0)).await;
    // One file is not partitioned, so its manifest is always read.
    let unpartitioned = draft(&table, &at(9 * DAY_US)).await;
    append(&mut table, &unpartitioned).await;
    for day in -1..3 {
        let (layout, file) = draft(&table, &at(day * DAY_US + 5)).await;
        let spec = Spec::of(table.metadata(), &layout.schema, Some("t"), &[]);
        let added = &[DataFile { spec_id: spec.spec_id, partition: vec![Datum::Int(day)], ..file }];
        let change = Change { layout: Some(&layout), spec: Some((&spec, true)), added, ..Change::default() };
        assert_eq!(table.commit(&change).await.unwrap(), Outcome::Done);
    }
    for (times_us, files) in
        [(-1..=-1, 2), (0..=DAY_US, 3), (3 * DAY_US..=i64::MAX, 1), (i64::MIN..=i64::MAX, 5)]
    {
        assert_eq!(table.scan_during(&[], 1, &times_us).await.unwrap().files.len(), files, "{times_us:?}");
    }
}

#[tokio::test]
async fn bounds_are_written_as_the_specification_says() {
    let decimals = Decimal128Array::from(vec![-129, 128]).with_precision_and_scale(9, 2).unwrap();
    let batch = rows([
        ("d", Arc::new(decimals)),
        ("s", Arc::new(StringArray::from(vec![Some("b"), None]))),
        ("n", Arc::new(Int64Array::from(vec![-1, 7]))),
    ]);
    let dir = TempDir::new().unwrap();
    let (_, file) = draft(&open(&dir, &batch).await, &batch).await;
    assert_eq!(
        (&file.lower_bounds[0].1[..], &file.upper_bounds[0].1[..]),
        (&[0xff, 0x7f][..], &[0x00, 0x80][..])
    );
    assert_eq!((file.range(3), file.null_counts.contains(&(2, 1))), (Some((-1, 7)), true));
}
