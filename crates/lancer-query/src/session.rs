//! Planning one query, in a session that holds only the streams that it names.

use std::path::Path;
use std::sync::Arc;

use datafusion::common::TableReference;
use datafusion::execution::disk_manager::{DiskManagerBuilder, DiskManagerMode};
use datafusion::execution::object_store::ObjectStoreUrl;
use datafusion::execution::runtime_env::{RuntimeEnv, RuntimeEnvBuilder};
use datafusion::execution::{
    FunctionRegistry, SendableRecordBatchStream, SessionStateBuilder, SessionStateDefaults,
};
use datafusion::prelude::{SQLOptions, SessionConfig, SessionContext};
use datafusion::sql::parser::{DFParser, Statement};
use datafusion::sql::sqlparser::ast;
use lancer_model::access::{Grant, Scope};
use lancer_model::{Size, suggest};

use crate::memory::Pool;
use crate::snapshot::Snapshot;
use crate::table::StreamTable;
use crate::{Engine, Error, Result};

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
    let (context, statement, tables) = parse(environment, sql)?;

    let (mut streams, mut snapshots) =
        (Arc::unwrap_or_clone(engine.0.buffer.catalog().streams()), Vec::new());
    streams.retain(|name, _| grant.may(Scope::Read, name));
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
        let snapshot = loop {
            match Snapshot::take(engine, stream.clone()).await {
                Err(Error::Trimmed) => {}
                snapshot => break snapshot?,
            }
        };
        let snapshot = snapshots.push_mut(Arc::new(snapshot)).clone();
        context.register_table(TableReference::bare(stream.name()), Arc::new(StreamTable::new(snapshot)))?;
    }

    Ok((execute(&context, statement).await?, snapshots))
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
                std::ops::ControlFlow::<()>::Continue(())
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
