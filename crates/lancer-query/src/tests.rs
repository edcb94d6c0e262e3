//! The limits that a real query takes minutes or gigabytes to reach.

use std::io::Write;

use arrow::array::{ArrayRef, BooleanArray, RecordBatch};
use arrow::buffer::BooleanBuffer;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use serde_json::Value;

use super::*;

fn batch(rows: usize) -> RecordBatch {
    let values: ArrayRef = Arc::new(BooleanArray::new(BooleanBuffer::new_unset(rows), None));
    RecordBatch::try_from_iter([("flag", values)]).unwrap()
}

/// The lines that answer a query which gives batches of these sizes, and then never ends.
fn answer(sizes: &[usize], limit: Duration) -> Result<Vec<Value>> {
    let given: Vec<datafusion::error::Result<RecordBatch>> =
        sizes.iter().map(|rows| Ok(batch(*rows))).collect();
    let endless = futures::stream::iter(given).chain(futures::stream::pending());
    let batches: SendableRecordBatchStream =
        Box::pin(RecordBatchStreamAdapter::new(batch(0).schema(), endless));
    let runtime = threads().unwrap();
    let started = Answer::start(&runtime, move |lines| {
        Box::pin(async move {
            within(limit, send(batches, vec![RowsLine::Columns(vec!["flag".into()])], lines)).await
        })
    });
    let chunks: Vec<Vec<u8>> = runtime.block_on(runtime.block_on(started)?.collect());
    let text = String::from_utf8(chunks.concat()).unwrap();
    Ok(text.lines().map(|line| serde_json::from_str(line).unwrap()).collect())
}

#[track_caller]
fn fails_after_two_rows(sizes: &[usize], limit: Duration, reason: &str) {
    let lines = answer(sizes, limit).unwrap();
    assert_eq!(lines.len(), 4, "its columns, two rows and the reason");
    assert!(lines[3]["error"].as_str().unwrap().contains(reason), "{lines:?}");
}

#[test]
fn a_query_past_its_rows_fails() {
    fails_after_two_rows(&[2, MAX_ROWS as usize - 1], Duration::from_secs(20), "the limit of 10000000 rows");
}

#[test]
fn a_query_past_its_time_fails_whether_it_has_given_rows_or_not() {
    let (limit, reason) = (Duration::from_millis(200), "the limit of 200ms");
    fails_after_two_rows(&[2], limit, reason);
    let refusal = answer(&[], limit).unwrap_err();
    assert!(matches!(&refusal, Error::Refused(said) if said.contains(reason)), "{refusal}");
}

#[test]
fn a_query_past_its_spill_is_told_that_limit() {
    let environment = session::environment(&std::env::temp_dir(), Size::mib(1)).unwrap();
    let disk = &environment.disk_manager;
    assert_eq!(disk.max_temp_directory_size(), 10 << 30);
    disk.set_max_temp_directory_size(1024).unwrap();
    let file = disk.create_tmp_file("a sort").unwrap();
    let full = file.open_writer().unwrap().write_all(&[0; 1025]).unwrap_err();
    // A spill is written through Arrow.
    let refusal = Error::from(DataFusionError::from(arrow::error::ArrowError::from(full)));
    assert!(matches!(&refusal, Error::Refused(said) if said.contains("10 GiB of spill")), "{refusal}");
}
