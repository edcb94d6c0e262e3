//! A standalone `where`, for sinks and for `tail`.

use arrow::array::{ArrayRef, AsArray, RecordBatch};
use arrow::buffer::BooleanBuffer;
use arrow::datatypes::{Schema, SchemaRef};

use crate::Problem;
use crate::{Compiled, Sql};

/// A SQL predicate over events, with the same meaning as in a rule. It follows their schema as it grows.
#[derive(Debug)]
pub struct Predicate {
    sql: Sql,
    compiled: Option<(SchemaRef, Compiled)>,
}

impl Predicate {
    /// Checks the syntax.
    pub fn parse(text: &str) -> Result<Self, Problem> {
        Ok(Self { sql: Sql::parse(text)?, compiled: None })
    }

    /// Checks the types, and returns a warning for each field that the schema lacks.
    pub fn check(&self, schema: &Schema) -> Result<Vec<Problem>, Problem> {
        Ok(self.sql.compile_predicate(schema)?.warnings)
    }

    /// Whether it may read a top-level column.
    pub fn reads(&self, column: &str) -> bool {
        let mut names = Default::default();
        self.sql.add_columns(&mut names);
        names.iter().any(|name: &String| name.eq_ignore_ascii_case(column))
    }

    /// Returns the rows for which the predicate is true.
    pub fn select(&mut self, batch: &RecordBatch) -> Result<BooleanBuffer, Problem> {
        let (_, compiled) = match &mut self.compiled {
            Some(current) if current.0 == *batch.schema_ref() => current,
            slot => slot.insert((batch.schema(), self.sql.compile_predicate(batch.schema_ref())?)),
        };
        compiled
            .evaluate(batch, &[])
            .map(|values| is_true(&values))
            .map_err(|message| self.sql.problem(&self.sql.ast, message))
    }
}

/// The rows where a predicate's values are neither false nor null.
pub fn is_true(values: &ArrayRef) -> BooleanBuffer {
    match values.as_boolean_opt() {
        Some(booleans) => booleans.values() & &is_present(values),
        None => BooleanBuffer::new_unset(values.len()),
    }
}

/// The rows whose value is not null.
pub fn is_present(values: &ArrayRef) -> BooleanBuffer {
    values.logical_nulls().map_or_else(|| BooleanBuffer::new_set(values.len()), |nulls| nulls.into_inner())
}
