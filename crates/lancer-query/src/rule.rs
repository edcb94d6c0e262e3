//! A `query:` rule on a server: SQL over streams as they were at the end of a window, whose rows are the failures.

use std::ops::{ControlFlow, Range};

use arrow::array::{AsArray, RecordBatch};
use arrow::datatypes::Int64Type;
use datafusion::sql::parser::Statement;
use datafusion::sql::sqlparser::ast;
use datafusion::sql::sqlparser::dialect::GenericDialect;
use datafusion::sql::sqlparser::parser::Parser;
use futures::StreamExt;
use lancer_model::access::Grant;
use lancer_model::api::{RuleResult, Verdict};
use lancer_model::{RuleVersion, now_ms, timestamp};
use lancer_rules::{MAX_SAMPLES, sample_rows};

use crate::{Engine, Error, Result, TIMEOUT, depth, offline, session, within};

impl Engine {
    /// Runs a rule's query for a window. `None` while the server is busy, or events of that window have come within
    /// the rule's grace, unless it `is_overdue`.
    pub async fn run_rule(
        &self,
        version: RuleVersion,
        window: Range<i64>,
        is_overdue: bool,
    ) -> Option<RuleResult> {
        let engine = self.clone();
        let run = async move {
            let _permit = engine.permit()?;
            within(TIMEOUT, engine.judge(&version, window, is_overdue)).await
        };
        let outcome = match self.runtime() {
            Ok((runtime, _)) => {
                let task = tokio_util::task::AbortOnDropHandle::new(runtime.spawn(run));
                task.await.unwrap_or_else(|_| {
                    Err(Error::Failed("the query engine failed; see the server's log".into()))
                })
            }
            Err(error) => Err(error),
        };
        match outcome {
            Err(Error::Busy(_) | Error::Trimmed) if !is_overdue => None,
            Err(error) => Some(RuleResult {
                verdict: Verdict::Error,
                note: Some(error.to_string()),
                ..RuleResult::default()
            }),
            Ok(result) => result,
        }
    }

    async fn judge(
        &self,
        version: &RuleVersion,
        window: Range<i64>,
        is_overdue: bool,
    ) -> Result<Option<RuleResult>> {
        let (statement, inputs) = prepare(version.spec.query.as_deref().unwrap_or_default(), &window)?;
        let mut result = RuleResult::default();
        for input in inputs {
            let sql = format!(
                "select count(*), count(*) filter (where _received > {}) from \"{}\" where _time >= $start",
                time(now_ms() - version.grace.map_or(0, |grace| grace.ms())),
                input.replace('"', "\"\"")
            );
            let mut counts = [0; 2];
            self.each_batch(prepare(&sql, &window)?.0, window.end, |batch| {
                counts = [0, 1].map(|at| batch.column(at).as_primitive::<Int64Type>().value(0) as u64);
            })
            .await?;
            result.rows += counts[0];
            match (counts[1], is_overdue) {
                (0, _) => {}
                (_, false) => return Ok(None),
                (_, true) => {
                    result.note = Some(format!("events of this window were still arriving in stream {input}"))
                }
            }
        }
        let mut failures = 0;
        self.each_batch(statement, window.end, |batch| {
            failures += batch.num_rows() as u64;
            let some = (0..batch.num_rows()).take(MAX_SAMPLES - result.samples.len());
            result.samples.extend(sample_rows(&batch, some).unwrap_or_default());
        })
        .await?;
        let verdict = if failures == 0 { Verdict::Pass } else { Verdict::Fail };
        Ok(Some(RuleResult { value: Some(failures.into()), verdict, ..result }))
    }

    async fn each_batch(
        &self,
        statement: Statement,
        until_ms: i64,
        mut each: impl FnMut(RecordBatch),
    ) -> Result<()> {
        let environment = self.runtime()?.1.clone();
        let (mut batches, _snapshots) =
            session::start(self, environment, statement, &Grant::admin("rules"), Some(until_ms), false)
                .await?;
        while let Some(batch) = batches.next().await.transpose()? {
            if batch.num_rows() > 0 {
                each(batch);
            }
        }
        Ok(())
    }

    /// Plans a rule's query without running it, and fails if a grant may not read all its streams.
    pub async fn plan_rule(&self, sql: &str, grant: Grant) -> Result<()> {
        let (engine, sql) = (self.clone(), sql.to_owned());
        let (runtime, environment) = self.runtime()?;
        let environment = environment.clone();
        let plan = async move {
            let statement = prepare(&sql, &(0..0))?.0;
            session::start(&engine, environment, statement, &grant, Some(0), true).await.map(drop)
        };
        runtime.spawn(plan).await.map_err(|error| Error::Failed(error.to_string()))?
    }
}

fn time(ms: i64) -> String {
    format!("arrow_cast('{}', 'Timestamp(Microsecond, Some(\"+00:00\"))')", timestamp(ms))
}

/// The names of the streams that a rule's query reads. It fails if the query's syntax is wrong.
pub fn inputs_of(sql: &str) -> Result<Vec<String>> {
    Ok(prepare(sql, &(0..0))?.1)
}

/// A query with a window's times for `$start` and `$end`, and the names of its streams.
fn prepare(sql: &str, window: &Range<i64>) -> Result<(Statement, Vec<String>)> {
    depth::check(sql)?;
    let mut statement = session::parse(sql)?;
    offline::divide_as_rules_do(&mut statement);
    let flow = lancer_expr::edit_expressions(session::query_of(&mut statement), |expr| {
        let ast::Expr::Value(ast::ValueWithSpan { value: ast::Value::Placeholder(name), .. }) = expr else {
            return ControlFlow::Continue(());
        };
        let ms = match name.as_str() {
            "$start" => window.start,
            "$end" => window.end,
            other => {
                return ControlFlow::Break(format!(
                    "`{other}` has no value; a rule's query has $start and $end"
                ));
            }
        };
        match Parser::new(&GenericDialect).try_with_sql(&time(ms)).and_then(|mut parser| parser.parse_expr())
        {
            Ok(instant) => *expr = instant,
            Err(error) => return ControlFlow::Break(error.to_string()),
        }
        ControlFlow::Continue(())
    });
    flow.break_value().map_or(Ok(()), |cause| Err(Error::Refused(cause)))?;
    let (tables, _) = datafusion::sql::resolve::resolve_table_references(&statement, false)?;
    Ok((statement, tables.iter().map(|table| table.table().to_owned()).collect()))
}
