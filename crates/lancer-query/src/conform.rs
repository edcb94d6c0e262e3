//! Reading rows of an older schema as a newer one.

use arrow::array::{RecordBatch, RecordBatchOptions, new_null_array};
use arrow::datatypes::SchemaRef;
use arrow::error::ArrowError;
use lancer_model::Zone;

/// The batch with `schema`'s columns, by name. Those that it lacks are null, and the rest have its types.
pub(crate) fn conform(
    batch: &RecordBatch,
    schema: &SchemaRef,
    zone: &Zone,
) -> Result<RecordBatch, ArrowError> {
    let rows = batch.num_rows();
    let columns = schema.fields().iter().map(|field| match batch.column_by_name(field.name()) {
        Some(values) => lancer_decode::retype(values, field.data_type(), zone),
        None => Ok(new_null_array(field.data_type(), rows)),
    });
    let options = RecordBatchOptions::new().with_row_count(Some(rows));
    RecordBatch::try_new_with_options(schema.clone(), columns.collect::<Result<_, _>>()?, &options)
}
