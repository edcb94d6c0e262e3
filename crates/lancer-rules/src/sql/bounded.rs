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
/// So that characters can be escaped in text of any length.
const REPLACE_FACTOR: usize = 4;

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
        let (name, arrays) = (self.name(), ColumnarValue::values_to_arrays(&call.args)?);
        let is_too_much =
            if name == "replace" { replaces_too_much(&arrays) } else { adds_too_much(name, &arrays) };
        if is_too_much? {
            return exec_err!("{name} would make text of over the limit of {} KiB", MAX_LEN >> 10);
        }
        self.0.invoke_with_args(call)
    }
}

fn adds_too_much(name: &str, arrays: &[ArrayRef]) -> Result<bool> {
    let is_too_much = |(len, number): (Option<i64>, Option<i64>)| {
        let made = len.zip(number).map(|(len, n)| if name == "repeat" { len.saturating_mul(n) } else { n });
        made > len.max(Some(MAX_LEN))
    };
    Ok(integers(&length(&arrays[0])?)?.iter().zip(&integers(&arrays[1])?).any(is_too_much))
}

fn replaces_too_much(arrays: &[ArrayRef]) -> Result<bool> {
    let texts =
        arrays.iter().map(|values| cast(values, &DataType::Utf8View)).collect::<Result<Vec<_>, _>>()?;
    Ok((0..texts[0].len()).any(|row| {
        let [text, from, to] = [0, 1, 2].map(|at| texts[at].as_string_view().value(row));
        let (limit, growth) =
            ((MAX_LEN as usize).max(REPLACE_FACTOR * text.len()), to.len().saturating_sub(from.len()));
        let is_over = |times: usize| text.len() + times * growth > limit;
        !from.is_empty() && is_over(text.len() / from.len()) && is_over(text.matches(from).count())
    }))
}
