//! SQL over tables that the caller reads, with no server: the `query:` rules of `lancer check`.

use std::fmt;
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use datafusion::catalog::streaming::StreamingTable;
use datafusion::common::{TableReference, exec_datafusion_err};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_plan::stream::RecordBatchReceiverStream;
use datafusion::physical_plan::streaming::PartitionStream;
use datafusion::sql::parser::Statement;
use datafusion::sql::sqlparser::ast::{self, BinaryOperator, Expr};
use futures::StreamExt;
use lancer_model::Size;

use crate::{Error, Result, session};
use lancer_decode::conform;

/// Sorts and aggregates spill to disk past this.
const MEMORY: Size = Size::mib(2048);

/// Gives a table's rows to a function, until that returns false.
pub type ReadTable =
    Arc<dyn Fn(&(dyn Fn(&RecordBatch) -> bool + Sync)) -> std::result::Result<(), String> + Send + Sync>;

/// A table that can be read any number of times.
#[derive(Clone)]
pub struct Table {
    /// Its columns. The rows may have more, or fewer.
    pub schema: SchemaRef,
    /// Reads it. This may block.
    pub read: ReadTable,
}

impl fmt::Debug for Table {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.schema.fmt(f)
    }
}

impl PartitionStream for Table {
    fn schema(&self) -> &SchemaRef {
        &self.schema
    }

    fn execute(&self, _: Arc<TaskContext>) -> SendableRecordBatchStream {
        let mut builder = RecordBatchReceiverStream::builder(self.schema.clone(), 2);
        let (table, batches) = (self.clone(), builder.tx());
        builder.spawn_blocking(move || {
            let send = |batch: &RecordBatch| {
                batches
                    .blocking_send(
                        conform(batch, &table.schema, &lancer_model::Zone::default()).map_err(Into::into),
                    )
                    .is_ok()
            };
            (table.read)(&send).map_err(|error| exec_datafusion_err!("{error}"))
        });
        builder.build()
    }
}

/// Runs a query over the tables that `open` finds by name, and gives `each` its rows. It blocks.
pub fn query_offline(
    sql: &str,
    mut open: impl FnMut(&str) -> std::result::Result<Table, String>,
    mut each: impl FnMut(RecordBatch),
) -> Result<()> {
    crate::depth::check(sql)?;
    let (mut statement, context) =
        (session::parse(sql)?, session::begin(session::environment(&std::env::temp_dir(), MEMORY)?, false)?);
    let tables = context.state().resolve_table_references(&statement)?;
    divide_as_rules_do(&mut statement);
    for name in tables {
        let table = open(&name.to_string()).map_err(Error::Refused)?;
        let provider = StreamingTable::try_new(table.schema.clone(), vec![Arc::new(table)])?;
        context.register_table(TableReference::bare(name.table()), Arc::new(provider))?;
    }
    let run = async {
        let mut batches = session::execute(&context, statement).await?;
        while let Some(batch) = batches.next().await {
            each(batch.map_err(|error| match error.find_root() {
                datafusion::error::DataFusionError::ResourcesExhausted(_) => {
                    Error::Refused(format!("the query needs more than the limit of {MEMORY} of memory"))
                }
                _ => error.into(),
            })?);
        }
        Ok(())
    };
    crate::threads()?.block_on(run)
}

/// Makes `1 / 2` equal 0.5, by multiplying the dividend by 1.0 first.
pub(crate) fn divide_as_rules_do(statement: &mut Statement) {
    let Statement::Statement(query) = statement else { return };
    _ = lancer_expr::edit_expressions(query, |expr| {
        if let Expr::BinaryOp { left, op: BinaryOperator::Divide, .. } = expr {
            let one = || Expr::value(ast::Value::Number("1.0".into(), false));
            **left = Expr::BinaryOp {
                left: Box::new(std::mem::replace(left, one())),
                op: BinaryOperator::Multiply,
                right: Box::new(one()),
            };
        }
        std::ops::ControlFlow::<()>::Continue(())
    });
}
