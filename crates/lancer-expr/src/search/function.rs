//! `search(VALUE, 'QUERY')` in SQL. The members of a struct are the fields that the query can name.

use std::sync::{Arc, Mutex, PoisonError};

use arrow::array::{AsArray, BooleanArray, StructArray};
use arrow::datatypes::{DataType, Field};
use datafusion_common::{Result, exec_datafusion_err};
use datafusion_expr::{ColumnarValue, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature, Volatility};

use super::Search;

/// A cache of recently parsed queries, so that each batch need not compile its query again.
static RECENT: Mutex<Vec<(String, Arc<Search>)>> = Mutex::new(Vec::new());
const MAX_RECENT: usize = 32;

pub(crate) fn function() -> Arc<ScalarUDF> {
    Arc::new(Function(Signature::any(2, Volatility::Immutable)).into())
}

fn parsed(text: &str) -> Result<Arc<Search>> {
    let mut recent = RECENT.lock().unwrap_or_else(PoisonError::into_inner);
    if let Some((_, search)) = recent.iter().find(|(known, _)| known == text) {
        return Ok(search.clone());
    }
    let search =
        Arc::new(Search::parse(text).map_err(|problem| exec_datafusion_err!("in search(): {problem}"))?);
    recent.truncate(MAX_RECENT - 1);
    recent.insert(0, (text.to_owned(), search.clone()));
    Ok(search)
}

#[derive(Debug, PartialEq, Eq, Hash)]
struct Function(Signature);

impl ScalarUDFImpl for Function {
    fn name(&self) -> &str {
        "search"
    }

    fn signature(&self) -> &Signature {
        &self.0
    }

    fn return_type(&self, _: &[DataType]) -> Result<DataType> {
        Ok(DataType::Boolean)
    }

    fn invoke_with_args(&self, call: ScalarFunctionArgs) -> Result<ColumnarValue> {
        let text = match &call.args[1] {
            ColumnarValue::Scalar(text) => text.try_as_str().flatten(),
            ColumnarValue::Array(_) => None,
        };
        let search = parsed(
            text.ok_or_else(|| exec_datafusion_err!("the query of search() must be a string literal"))?,
        )?;
        let values = call.args[0].to_array(call.number_rows)?;
        let alone = || {
            StructArray::from(vec![(
                Arc::new(Field::new("", values.data_type().clone(), true)),
                values.clone(),
            )])
        };
        let chosen = search.select(&values.as_struct_opt().cloned().unwrap_or_else(alone));
        Ok(ColumnarValue::Array(Arc::new(BooleanArray::new(chosen, None))))
    }
}
