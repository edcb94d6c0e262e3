//! A standalone SQL expression, for a transform's `set`.

use std::collections::BTreeSet;

use arrow::array::{ArrayRef, RecordBatch, new_null_array};
use arrow::compute::concat;
use arrow::datatypes::Schema;

use crate::Problem;
use crate::{Compiled, Sql};

/// A SQL expression over events, with the same meaning as in a rule.
#[derive(Debug)]
pub struct Expression(Sql);

/// An [`Expression`] for rows of one schema.
#[derive(Debug)]
pub struct TypedExpression(Compiled);

impl Expression {
    /// Checks the syntax.
    pub fn parse(text: &str) -> Result<Self, Problem> {
        Sql::parse(text).map(Self)
    }

    /// The dotted names of the fields that it uses.
    pub fn fields(&self) -> BTreeSet<String> {
        self.0.fields()
    }

    /// Compiles the expression for a schema, checking its types.
    pub fn compile(&self, schema: &Schema) -> Result<TypedExpression, Problem> {
        self.0.compile(schema).map(TypedExpression)
    }
}

impl TypedExpression {
    /// Returns a warning for each field that the schema lacks.
    pub fn warnings(self) -> Vec<Problem> {
        self.0.warnings
    }

    /// Evaluates the expression for each row. A row that fails gets a null, and does not affect other rows.
    pub fn evaluate(&self, batch: &RecordBatch) -> Result<ArrayRef, String> {
        self.0.evaluate(batch, &[]).or_else(|_| {
            let (rows, half) = (batch.num_rows(), batch.num_rows() / 2);
            if half == 0 {
                return Ok(new_null_array(&self.0.kind, rows));
            }
            let [first, second] =
                [(0, half), (half, rows - half)].map(|(at, len)| self.evaluate(&batch.slice(at, len)));
            concat(&[&first?, &second?]).map_err(|error| error.to_string())
        })
    }
}
