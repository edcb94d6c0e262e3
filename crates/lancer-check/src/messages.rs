//! The messages in some inputs, in order: `lancer patterns`.

use std::ops::ControlFlow;
use std::sync::Mutex;

use arrow::array::{Array, ArrayRef, AsArray, RecordBatch};
use arrow::compute::cast;
use arrow::datatypes::DataType;
use lancer_decode::{Projection, Rows};
use lancer_model::suggest;

use crate::scan::Pass;
use crate::{Error, Inputs, Result, lock};

/// Gives `each` every row's message and its own time in milliseconds. The message is in the first of `fields` that the row has.
pub fn messages(
    inputs: &Inputs,
    fields: &[&str],
    each: impl FnMut(Option<&str>, Option<i64>) + Send,
) -> Result<()> {
    let (each, pass) =
        (Mutex::new(each), Pass { input: None, projection: Projection::All, schema: None, is_ordered: true });
    let give = |has_any: &mut bool, rows: &Rows| {
        let columns =
            fields.iter().filter_map(|field| cast(column(&rows.batch, field)?, &DataType::Utf8).ok());
        let (columns, mut each) = (Vec::from_iter(columns), lock(&each));
        *has_any |= !columns.is_empty();
        for (row, us) in rows.micros("_time").iter().enumerate() {
            let texts = columns.iter().find(|texts| texts.is_valid(row));
            each(
                texts.map(|texts| texts.as_string::<i32>().value(row)),
                (!rows.untimed.value(row)).then_some(us.div_euclid(1000)),
            );
        }
        ControlFlow::Continue(())
    };
    let (have_any, scanned) = inputs.scan(pass, || false, give)?;
    scanned.warn(inputs);
    if scanned.rows > 0 && !have_any.contains(&true) {
        let names = Vec::from_iter((0..scanned.schema.columns().len()).map(|at| scanned.schema.path(at)));
        let hint = suggest(fields[0], names.iter().map(String::as_str));
        return Err(Error(format!(
            "no row has the field `{}`; name one with --field, or read whole lines with --format text{hint}",
            fields[0]
        )));
    }
    Ok(())
}

/// The column with a dotted name, in any letter case.
fn column<'a>(batch: &'a RecordBatch, path: &str) -> Option<&'a ArrayRef> {
    let mut level = (batch.schema_ref().fields(), batch.columns());
    let mut rest = path;
    loop {
        let find = |name: &str| {
            level.0.iter().position(|field| field.name().eq_ignore_ascii_case(name)).map(|at| &level.1[at])
        };
        if let Some(values) = find(rest) {
            return Some(values);
        }
        let (outer, inner) = rest.split_once('.')?;
        let object = find(outer)?.as_struct_opt()?;
        (level, rest) = ((object.fields(), object.columns()), inner);
    }
}
