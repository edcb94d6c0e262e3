//! Reads the inputs' messages in order, for `lancer patterns`.

use std::ops::ControlFlow;
use std::sync::Mutex;

use arrow::array::{Array, AsArray};
use arrow::compute::cast;
use arrow::datatypes::DataType;
use lancer_decode::{Projection, Rows};
use lancer_expr::column_named;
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
            fields.iter().filter_map(|field| cast(column_named(&rows.batch, field)?, &DataType::Utf8).ok());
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
