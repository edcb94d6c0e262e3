//! Planning one query, in a session that holds only the streams that it names.

use std::ops::ControlFlow;
use std::path::Path;
use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch, StringArray};
use arrow::datatypes::Field;
use datafusion::common::TableReference;
use datafusion::execution::disk_manager::{DiskManagerBuilder, DiskManagerMode};
use datafusion::execution::object_store::ObjectStoreUrl;
use datafusion::execution::runtime_env::{RuntimeEnv, RuntimeEnvBuilder};
use datafusion::execution::{
    FunctionRegistry, SendableRecordBatchStream, SessionStateBuilder, SessionStateDefaults,
};
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::prelude::{SQLOptions, SessionConfig, SessionContext};
use datafusion::sql::parser::{DFParser, Statement};
use datafusion::sql::sqlparser::ast;
use datafusion::sql::sqlparser::dialect::GenericDialect;
use datafusion::sql::sqlparser::parser::Parser;
use lancer_decode::{Projection, arrow_schema};
use lancer_model::access::{Grant, Scope};
use lancer_model::{Schema, Size, Type, suggest};

use crate::headings::type_name;
use crate::memory::Pool;
use crate::snapshot::Snapshot;
use crate::table::StreamTable;
use crate::{Engine, Error, Result, messages};

pub(crate) const MAX_SPILL_BYTES: u64 = 10 << 30;

pub(crate) fn environment(spill_dir: &Path, memory: Size) -> Result<Arc<RuntimeEnv>> {
    let disk =
        DiskManagerBuilder::default().with_mode(DiskManagerMode::Directories(vec![spill_dir.to_owned()]));
    let environment = RuntimeEnvBuilder::new()
        .with_memory_pool(Arc::new(Pool::new(memory)))
        .with_disk_manager_builder(disk.with_max_temp_directory_size(MAX_SPILL_BYTES))
        .build_arc()?;
    environment.deregister_object_store(ObjectStoreUrl::local_filesystem().as_ref())?;
    Ok(environment)
}

/// One statement that only reads, and the names of its tables.
pub(crate) fn parse(
    environment: Arc<RuntimeEnv>,
    sql: &str,
) -> Result<(SessionContext, Statement, Vec<TableReference>)> {
    let mut statements = DFParser::parse_sql(sql)?;
    let Some(mut statement) =
        statements.pop_front().filter(|statement| statements.is_empty() && only_reads(statement))
    else {
        return Err(Error::Refused("queries are read-only: give one SELECT".into()));
    };

    spell_members(&mut statement);

    let mut config = SessionConfig::new();
    config.options_mut().sql_parser.enable_ident_normalization = false;
    let mut state = SessionStateBuilder::new()
        .with_config(config)
        .with_runtime_env(environment)
        .with_expr_planners(SessionStateDefaults::default_expr_planners())
        .with_scalar_functions(lancer_expr::scalar_functions().collect())
        .with_aggregate_functions(SessionStateDefaults::default_aggregate_functions())
        .with_window_functions(SessionStateDefaults::default_window_functions())
        .build();
    state.register_function_rewrite(lancer_expr::comparisons())?;
    let tables = state.resolve_table_references(&statement)?;
    Ok((SessionContext::new_with_state(state), statement, tables))
}

/// The query's rows, and the snapshots that they are read from.
pub(crate) async fn plan(
    engine: &Engine,
    environment: Arc<RuntimeEnv>,
    sql: &str,
    grant: &Grant,
) -> Result<(SendableRecordBatchStream, Vec<Arc<Snapshot>>)> {
    let (mut streams, mut snapshots) =
        (Arc::unwrap_or_clone(engine.0.buffer.catalog().streams()), Vec::new());
    streams.retain(|name, _| grant.may(Scope::Read, name));
    let words = Vec::from_iter(sql.split([' ', '\t', '\r', '\n', ';']).filter(|word| !word.is_empty()));
    if let [show, what] = words[..]
        && show.eq_ignore_ascii_case("show")
        && ["tables", "streams"].iter().any(|word| word.eq_ignore_ascii_case(what))
    {
        return Ok((listing([("table_name", streams.into_keys().collect())])?, snapshots));
    }
    let (context, mut statement, tables) = parse(environment, sql).map_err(|error| match error {
        Error::Refused(cause) => Error::Refused(cause + &messages::quoting_hint(sql, streams.keys())),
        error => error,
    })?;
    for table in tables {
        if !grant.may(Scope::Read, &table.to_string()) && !grant.may(Scope::Read, table.table()) {
            return Err(Error::Forbidden(table.to_string()));
        }
        let stream = streams.get(table.table()).filter(|_| table.schema().is_none()).ok_or_else(|| {
            let name = table.to_string();
            let quoted =
                streams.contains_key(&name).then(|| format!("; write its name in quotes, as \"{name}\""));
            let hint = quoted.unwrap_or_else(|| suggest(&name, streams.keys().map(String::as_str)));
            Error::Refused(format!("there is no stream `{name}`{hint}"))
        })?;
        let snapshot = Snapshot::take_whole(engine, stream.clone()).await?;
        let snapshot = snapshots.push_mut(Arc::new(snapshot)).clone();
        context.register_table(TableReference::bare(stream.name()), Arc::new(StreamTable::new(snapshot)))?;
    }

    if let (Statement::Statement(inner), [snapshot]) = (&statement, &snapshots[..])
        && matches!(**inner, ast::Statement::ExplainTable { .. })
    {
        return Ok((describe(&snapshot.stream.schema)?, Vec::new()));
    }
    search_whole_events(&mut statement, &snapshots)?;
    Ok((execute(&context, statement).await?, snapshots))
}

/// Gives each `search('QUERY')` the stream's columns, as a struct in front of its query.
fn search_whole_events(statement: &mut Statement, snapshots: &[Arc<Snapshot>]) -> Result<()> {
    let Statement::Statement(query) = statement else { return Ok(()) };
    let event = || {
        let [snapshot] = snapshots else {
            return Err(Error::Refused(
                "in a query of several streams, write search(COLUMN, 'QUERY')".into(),
            ));
        };
        let columns = arrow_schema(&snapshot.stream.schema, &Projection::All);
        let pair =
            |name: &String| format!("'{}', \"{}\"", name.replace('\'', "''"), name.replace('"', "\"\""));
        let text = format!(
            "named_struct({})",
            Vec::from_iter(columns.fields().iter().map(|field| pair(field.name()))).join(", ")
        );
        let parsed =
            Parser::new(&GenericDialect).try_with_sql(&text).and_then(|mut parser| parser.parse_expr());
        parsed.map_err(|error| Error::Failed(error.to_string()))
    };
    let flow = ast::visit_expressions_mut(query, |expr| {
        if let ast::Expr::Function(ast::Function { name, args: ast::FunctionArguments::List(list), .. }) =
            expr
            && name.to_string().eq_ignore_ascii_case("search")
            && list.args.len() == 1
        {
            match event() {
                Ok(event) => {
                    list.args.insert(0, ast::FunctionArg::Unnamed(ast::FunctionArgExpr::Expr(event)))
                }
                Err(error) => return ControlFlow::Break(error),
            }
        }
        ControlFlow::Continue(())
    });
    flow.break_value().map_or(Ok(()), Err)
}

fn describe(schema: &Schema) -> Result<SendableRecordBatchStream> {
    let columns = arrow_schema(schema, &Projection::All);
    let each =
        |tell: &dyn Fn(&Field) -> String| Vec::from_iter(columns.fields().iter().map(|field| tell(field)));
    let is_json = |name: &str| {
        name == "_extra" || schema.named(None, name).is_some_and(|at| schema.columns()[at].kind == Type::Json)
    };
    listing([
        ("column_name", each(&|field| field.name().clone())),
        (
            "data_type",
            each(&|field| if is_json(field.name()) { "json".into() } else { type_name(field.data_type()) }),
        ),
        ("is_nullable", each(&|field| if field.is_nullable() { "YES" } else { "NO" }.into())),
    ])
}

/// A result of some columns of text.
fn listing<const COLUMNS: usize>(
    columns: [(&str, Vec<String>); COLUMNS],
) -> Result<SendableRecordBatchStream> {
    let columns = columns.map(|(name, texts)| (name, Arc::new(StringArray::from(texts)) as ArrayRef));
    let batch = RecordBatch::try_from_iter(columns).map_err(|error| Error::Failed(error.to_string()))?;
    Ok(Box::pin(RecordBatchStreamAdapter::new(batch.schema(), futures::stream::iter([Ok(batch)]))))
}

pub(crate) async fn execute(
    context: &SessionContext,
    statement: Statement,
) -> Result<SendableRecordBatchStream> {
    let plan = context.state().statement_to_plan(statement).await?;
    SQLOptions::new()
        .with_allow_ddl(false)
        .with_allow_dml(false)
        .with_allow_statements(false)
        .verify_plan(&plan)?;
    Ok(context.execute_logical_plan(plan).await?.execute_stream().await?)
}

fn spell_members(statement: &mut Statement) {
    match statement {
        Statement::Statement(query) => {
            _ = ast::visit_expressions_mut(query, |expr| {
                lancer_expr::members_as_keys(expr);
                ControlFlow::<()>::Continue(())
            })
        }
        Statement::Explain(explain) => spell_members(&mut explain.statement),
        _ => {}
    }
}

fn only_reads(statement: &Statement) -> bool {
    match statement {
        Statement::Statement(inner) => {
            matches!(**inner, ast::Statement::Query(_) | ast::Statement::ExplainTable { .. })
        }
        Statement::Explain(explain) => only_reads(&explain.statement),
        _ => false,
    }
}
