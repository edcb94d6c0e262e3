//! Previews a stream's format and transform on some inputs: `lancer transform`.

use std::io::{self, Write};
use std::ops::ControlFlow;
use std::sync::Mutex;

use arrow::array::{Array, StructArray};
use arrow::datatypes::Field;
use arrow::json::writer::make_encoder;
use lancer_decode::{Projection, Rows, json_options};

use crate::scan::Pass;
use crate::{Error, Inputs, Result, counted, lock};

/// Writes each row as a line of JSON, in order. Returns a summary, or the failure to write.
pub fn preview(inputs: &Inputs, out: impl Write + Send) -> Result<io::Result<String>> {
    let (out, pass) =
        (Mutex::new(out), Pass { input: None, projection: Projection::All, schema: None, is_ordered: true });
    let (outcomes, scanned) = inputs.scan(
        pass,
        || Ok(()),
        |outcome, rows| {
            *outcome = lines(rows).map_err(io::Error::other).and_then(|lines| lock(&out).write_all(&lines));
            if outcome.is_ok() { ControlFlow::Continue(()) } else { ControlFlow::Break(()) }
        },
    )?;
    scanned.warn(inputs);
    let summary = format!(
        "{}, {} with no time; {} filtered out",
        counted(scanned.rows, "row"),
        scanned.untimed,
        scanned.filtered
    );
    Ok(outcomes.into_iter().collect::<io::Result<()>>().map(|()| summary))
}

/// Encodes rows as JSON lines, without the columns that only a server fills, and with `_time` only where it is the event's
/// own.
fn lines(rows: &Rows) -> Result<Vec<u8>> {
    let write = || {
        let mut columns = Vec::new();
        for (field, values) in rows.batch.schema_ref().fields().iter().zip(rows.batch.columns()) {
            match field.name().as_str() {
                "_received" | "_producer" | "_seq" => {}
                "_time" => {
                    let own = arrow::compute::nullif(values, &rows.untimed.clone().into())?;
                    columns.insert(0, (Field::new("_time", own.data_type().clone(), true).into(), own));
                }
                _ => columns.push((field.clone(), values.clone())),
            }
        }
        let (objects, options, mut text) = (StructArray::from(columns), json_options(), Vec::new());
        let field = Field::new_struct("", objects.fields().clone(), false).into();
        let mut encoder = make_encoder(&field, &objects, &options)?;
        for row in 0..objects.len() {
            encoder.encode(row, &mut text);
            text.push(b'\n');
        }
        Ok(text)
    };
    write().map_err(|error: arrow::error::ArrowError| Error(error.to_string()))
}
