//! SQL's functions that make text of any length that they are asked for, with a limit. Their memory is in no budget.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, Int64Array};
use arrow::compute::cast;
use arrow::compute::kernels::length::length;
use arrow::datatypes::DataType;
use datafusion_common::{Result, exec_err};
use datafusion_expr::{ColumnarValue, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature};
use datafusion_functions::{string, unicode};

const MAX_LEN: i64 = 16 << 10;
/// For a whole batch of rows, so that characters can be escaped in text of any length.
const MAX_REPLACED_BYTES: usize = 256 << 20;

#[derive(Debug, PartialEq, Eq, Hash)]
struct Bounded(Arc<ScalarUDF>);

pub(super) fn all() -> impl Iterator<Item = Arc<ScalarUDF>> {
    [string::repeat(), string::replace(), unicode::lpad(), unicode::rpad()]
        .into_iter()
        .map(|function| Arc::new(Bounded(function).into()))
}

fn integers(values: &ArrayRef) -> Result<Int64Array> {
    Ok(cast(values, &DataType::Int64)?.as_primitive().clone())
}

impl ScalarUDFImpl for Bounded {
    fn name(&self) -> &str {
        self.0.name()
    }

    fn signature(&self) -> &Signature {
        self.0.signature()
    }

    fn return_type(&self, types: &[DataType]) -> Result<DataType> {
        self.0.inner().return_type(types)
    }

    fn invoke_with_args(&self, call: ScalarFunctionArgs) -> Result<ColumnarValue> {
        match self.name() {
            "replace" => check_replace(&call.args)?,
            name => check_length(name, &call.args)?,
        }
        self.0.invoke_with_args(call)
    }
}

fn check_length(name: &str, arguments: &[ColumnarValue]) -> Result<()> {
    let arrays = ColumnarValue::values_to_arrays(&arguments[..2])?;
    for (len, number) in integers(&length(&arrays[0])?)?.iter().zip(&integers(&arrays[1])?) {
        let made = len.zip(number).map(|(len, n)| if name == "repeat" { len.saturating_mul(n) } else { n });
        if made > len.max(Some(MAX_LEN)) {
            return exec_err!("{name} would make text of over the limit of {} KiB", MAX_LEN >> 10);
        }
    }
    Ok(())
}

fn check_replace(arguments: &[ColumnarValue]) -> Result<()> {
    let views = arguments.iter().map(|values| values.cast_to(&DataType::Utf8View, None));
    let arrays = ColumnarValue::values_to_arrays(&views.collect::<Result<Vec<_>>>()?)?;
    let [texts, froms, tos] = [0, 1, 2].map(|at| arrays[at].as_string_view());
    let is_over = |times: fn(&str, &str) -> usize| {
        let rows =
            texts.iter().zip(froms).zip(tos).filter_map(|((text, from), to)| Some((text?, from?, to?)));
        let growing = rows.filter(|(_, from, to)| (1..to.len()).contains(&from.len()));
        let added = growing.map(|(text, from, to)| times(text, from) * (to.len() - from.len()));
        added.fold(0, usize::saturating_add) > MAX_REPLACED_BYTES
    };
    // The matches are counted only if there could be too many.
    if is_over(|text, from| text.len() / from.len()) && is_over(|text, from| text.matches(from).count()) {
        return exec_err!(
            "replace would add over the limit of {} MiB to a batch of rows",
            MAX_REPLACED_BYTES >> 20
        );
    }
    Ok(())
}
