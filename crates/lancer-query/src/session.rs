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
    FunctionRegistry, SendableRecordBatchStream, SessionState, SessionStateBuilder, SessionStateDefaults,
};
use datafusion::logical_expr::LogicalPlan;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{EmptyRecordBatchStream, execute_stream};
use datafusion::prelude::{SQLOptions, SessionConfig, SessionContext};
use datafusion::sql::parser::{DFParser, Statement};
use datafusion::sql::sqlparser::ast;
use datafusion::sql::sqlparser::dialect::GenericDialect;
use datafusion::sql::sqlparser::parser::Parser;
use lancer_catalog::Streams;
use lancer_decode::{Projection, arrow_schema};
use lancer_model::access::{Grant, Scope};
use lancer_model::{Schema, Size, Stream, Type, suggest};

use crate::headings::type_name;
use crate::memory::Pool;
use crate::postgres::Binding;
use crate::snapshot::{Snapshot, Wants};
use crate::table::{self, StreamTable};
use crate::{Engine, Error, Result, messages, quarantined};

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

/// Parses a single read-only statement.
pub(crate) fn parse(sql: &str) -> Result<Statement> {
    let mut statements = DFParser::parse_sql(sql)?;
    let Some(mut statement) =
        statements.pop_front().filter(|statement| statements.is_empty() && only_reads(statement))
    else {
        return Err(Error::Refused("queries are read-only: give one SELECT".into()));
    };
    let flow = lancer_expr::edit_expressions(query_of(&mut statement), |expr| {
        lancer_expr::members_as_keys(expr);
        if formats_nothing(expr) { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
    });
    let refusal =
        || Error::Refused("to_char takes a format such as '%Y-%m-%d %H:%M', and not 'YYYY-MM-DD'".into());
    flow.is_continue().then_some(statement).ok_or_else(refusal)
}

/// Whether an expression is a `to_char` with a format in PostgreSQL's style, which would give that format itself for every
/// row.
fn formats_nothing(expr: &ast::Expr) -> bool {
    let ast::Expr::Function(ast::Function { name, args: ast::FunctionArguments::List(list), .. }) = expr
    else {
        return false;
    };
    let is_foreign = |format: String| {
        format.starts_with('\'')
            && !format.contains('%')
            && ["YY", "MM", "DD", "HH"].iter().any(|code| format.to_uppercase().contains(code))
    };
    name.to_string().eq_ignore_ascii_case("to_char")
        && list.args.get(1).is_some_and(|format| is_foreign(format.to_string()))
}

/// The query itself, which may be inside an `EXPLAIN`.
pub(crate) fn query_of(statement: &mut Statement) -> &mut ast::Statement {
    match statement {
        Statement::Statement(query) => query,
        Statement::Explain(explain) => query_of(&mut explain.statement),
        _ => unreachable!("only statements that read are parsed"),
    }
}

/// A session with Lancer's functions and no table. Unless it `folds_case`, names are taken as they are written.
pub(crate) fn begin(environment: Arc<RuntimeEnv>, folds_case: bool) -> Result<SessionContext> {
    let mut config = SessionConfig::new();
    config.options_mut().sql_parser.enable_ident_normalization = folds_case;
    let mut state = SessionStateBuilder::new()
        .with_config(config)
        .with_runtime_env(environment)
        .with_expr_planners(SessionStateDefaults::default_expr_planners())
        .with_scalar_functions(lancer_expr::scalar_functions().collect())
        .with_aggregate_functions(SessionStateDefaults::default_aggregate_functions())
        .with_window_functions(SessionStateDefaults::default_window_functions())
        .build();
    state.register_function_rewrite(lancer_expr::comparisons())?;
    Ok(SessionContext::new_with_state(state))
}

/// A query's rows, and the snapshots that they are read from.
pub(crate) type Planned = (SendableRecordBatchStream, Vec<Arc<Snapshot>>);

/// Plans and starts a query. One that comes over the PostgreSQL protocol has a `binding`.
pub(crate) async fn plan(
    engine: &Engine,
    environment: Arc<RuntimeEnv>,
    (sql, binding): (&str, Option<&Binding>),
    grant: &Grant,
) -> Result<Planned> {
    let streams = readable(engine, grant);
    let words = Vec::from_iter(sql.split([' ', '\t', '\r', '\n', ';']).filter(|word| !word.is_empty()));
    if let [show, what] = words[..]
        && show.eq_ignore_ascii_case("show")
        && ["tables", "streams"].iter().any(|word| word.eq_ignore_ascii_case(what))
    {
        return Ok((listing([("table_name", streams.into_keys().collect())])?, Vec::new()));
    }
    let mut statement = parse(sql).map_err(|error| match error {
        Error::Refused(cause) => Error::Refused(cause + &messages::quoting_hint(sql, streams.keys())),
        error => error,
    })?;
    binding.map_or(Ok(()), |binding| binding.apply(query_of(&mut statement)))?;
    start(engine, environment, statement, grant, None, binding.is_some_and(|binding| binding.only_describes))
        .await
}

fn readable(engine: &Engine, grant: &Grant) -> Streams {
    let mut streams = Arc::unwrap_or_clone(engine.0.buffer.catalog().streams());
    streams.retain(|name, _| grant.may(Scope::Read, name));
    streams
}

/// Like `plan`, for a parsed query. With `until_ms`, its streams have only the events with an earlier `_time`.
pub(crate) async fn start(
    engine: &Engine,
    environment: Arc<RuntimeEnv>,
    mut statement: Statement,
    grant: &Grant,
    until_ms: Option<i64>,
    only_describes: bool,
) -> Result<Planned> {
    let (context, streams) = (begin(environment, false)?, readable(engine, grant));
    let find = |table: TableReference| {
        if !grant.may(Scope::Read, &table.to_string()) && !grant.may(Scope::Read, table.table()) {
            return Err(Error::Forbidden(table.to_string()));
        }
        streams.get(table.table()).filter(|_| table.schema().is_none()).cloned().ok_or_else(|| {
            let name = table.to_string();
            let quoted =
                streams.contains_key(&name).then(|| format!("; write its name in quotes, as \"{name}\""));
            let hint = quoted.unwrap_or_else(|| suggest(&name, streams.keys().map(String::as_str)));
            Error::Refused(format!("there is no stream `{name}`{hint}"))
        })
    };
    let mut named = Vec::new();
    for table in context.state().resolve_table_references(&statement)? {
        match table.schema() {
            Some(quarantined::SCHEMA) => {
                quarantined::register(engine, &context, find(TableReference::bare(table.table()))?).await?
            }
            _ => named.push(find(table)?),
        }
    }
    if let (ast::Statement::ExplainTable { .. }, [stream]) = (query_of(&mut statement), &named[..]) {
        return Ok((describe(&engine.describe(stream.clone()).await?.schema)?, Vec::new()));
    }
    let (state, plan, snapshots) =
        plan_with_snapshots(engine, &context, (statement, until_ms), named).await?;
    if only_describes {
        return Ok((Box::pin(EmptyRecordBatchStream::new(plan.schema().inner().clone())), Vec::new()));
    }
    let plan = table::sum_up_batches(state.query_planner().create_physical_plan(&plan, &state).await?)?;
    Ok((execute_stream(plan, state.task_ctx())?, snapshots))
}

/// A plan says which files and columns its snapshots need, and the snapshots say which columns the plan has. So it first
/// plans with the columns that are known. Only if the buffer turns out to have others does it take whole snapshots and plan again.
async fn plan_with_snapshots(
    engine: &Engine,
    context: &SessionContext,
    statement: (Statement, Option<i64>),
    streams: Vec<Arc<Stream>>,
) -> Result<(SessionState, LogicalPlan, Vec<Arc<Snapshot>>)> {
    let mut snapshots = Vec::new();
    if let Ok((state, written, optimised)) = optimise(context, statement.clone(), &streams).await {
        for stream in &streams {
            snapshots.push(Arc::new(
                Snapshot::take(engine, stream.clone(), &table::wants(&optimised, stream.id)?).await?,
            ));
        }
        if snapshots.iter().zip(&streams).all(|(snapshot, stream)| snapshot.stream.schema == stream.schema) {
            return Ok((state, table::bind(optimised, &written, &snapshots)?, snapshots));
        }
    }
    snapshots.clear();
    for stream in streams {
        snapshots.push(Arc::new(Snapshot::take(engine, stream, &Wants::ALL).await?));
    }
    let streams = Vec::from_iter(snapshots.iter().map(|snapshot| snapshot.stream.clone()));
    let (state, written, optimised) = optimise(context, statement, &streams).await?;
    Ok((state, table::bind(optimised, &written, &snapshots)?, snapshots))
}

/// Plans a query over some streams. Returns the session state, the unoptimised plan and the optimised plan.
async fn optimise(
    context: &SessionContext,
    (mut statement, until_ms): (Statement, Option<i64>),
    streams: &[Arc<Stream>],
) -> Result<(SessionState, LogicalPlan, LogicalPlan)> {
    for stream in streams {
        context.deregister_table(TableReference::bare(stream.name()))?;
        context.register_table(TableReference::bare(stream.name()), Arc::new(StreamTable::new(stream)))?;
    }
    search_whole_events(query_of(&mut statement), streams)?;
    let state = context.state();
    let mut written = read_only(&state, statement).await?;
    if let Some(until_ms) = until_ms {
        written = table::until(written, until_ms)?;
    }
    let optimised = state.optimize(&written)?;
    Ok((state, written, optimised))
}

/// Rewrites each `search('QUERY')` to take a first argument: a struct of the stream's columns that the search reads.
fn search_whole_events(query: &mut ast::Statement, streams: &[Arc<Stream>]) -> Result<()> {
    let event = |argument: &ast::FunctionArg| {
        let [stream] = streams else {
            return Err(Error::Refused(
                "in a query of several streams, write search(COLUMN, 'QUERY')".into(),
            ));
        };
        let text = match argument {
            ast::FunctionArg::Unnamed(ast::FunctionArgExpr::Expr(ast::Expr::Value(text))) => {
                text.value.clone().into_string()
            }
            _ => None,
        };
        let all = arrow_schema(&stream.schema, &Projection::All).fields().clone();
        let read = text.and_then(|text| Some(lancer_expr::Search::parse(&text).ok()?.reads(&all)));
        let pair =
            |name: &String| format!("'{}', \"{}\"", name.replace('\'', "''"), name.replace('"', "\"\""));
        let pairs = Vec::from_iter(
            read.filter(|read| !read.is_empty()).unwrap_or(all).iter().map(|field| pair(field.name())),
        );
        let text = format!("named_struct({})", pairs.join(", "));
        let parsed =
            Parser::new(&GenericDialect).try_with_sql(&text).and_then(|mut parser| parser.parse_expr());
        parsed.map_err(|error| Error::Failed(error.to_string()))
    };
    let flow = lancer_expr::edit_expressions(query, |expr| {
        if let ast::Expr::Function(ast::Function { name, args: ast::FunctionArguments::List(list), .. }) =
            expr
            && name.to_string().eq_ignore_ascii_case("search")
            && let [argument] = &list.args[..]
        {
            match event(argument) {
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

async fn read_only(state: &SessionState, statement: Statement) -> Result<LogicalPlan> {
    let plan = state.statement_to_plan(statement).await?;
    SQLOptions::new()
        .with_allow_ddl(false)
        .with_allow_dml(false)
        .with_allow_statements(false)
        .verify_plan(&plan)?;
    Ok(plan)
}

/// Starts a query over tables that are not streams.
pub(crate) async fn execute(
    context: &SessionContext,
    statement: Statement,
) -> Result<SendableRecordBatchStream> {
    let plan = read_only(&context.state(), statement).await?;
    Ok(context.execute_logical_plan(plan).await?.execute_stream().await?)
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

#[test]
fn the_reference_is_current() {
    use std::collections::{BTreeMap, BTreeSet};

    use datafusion::logical_expr::Documentation;

    const OWN: &str = "Lancer's own functions";
    // A function that Lancer replaces stays in DataFusion's section.
    let mut sections = BTreeMap::new();
    let mut add = |name: &str, aliases: &[String], documentation: Option<&Documentation>| {
        for name in aliases.iter().map(String::as_str).chain([name]) {
            sections
                .entry(name.to_owned())
                .or_insert(documentation.map_or(OWN, |known| known.doc_section.label));
        }
    };
    lancer_expr::scalar_functions().for_each(|f| add(f.name(), f.aliases(), f.documentation()));
    let aggregates = SessionStateDefaults::default_aggregate_functions();
    aggregates.iter().for_each(|f| add(f.name(), f.aliases(), f.documentation()));
    let windows = SessionStateDefaults::default_window_functions();
    windows.iter().for_each(|f| add(f.name(), f.aliases(), f.documentation()));
    let mut names = BTreeMap::<_, BTreeSet<_>>::new();
    for (name, section) in sections {
        names.entry((section != OWN, section)).or_default().insert(format!("`{name}`"));
    }
    let mut page = "Queries can use all of these functions. Rules, transforms and filters can use those that work on one row.\n\
        [Rules](../rules.md) describes Lancer's own functions and the metrics of rules. The others come from Apache DataFusion, whose\n\
        [SQL reference](https://datafusion.apache.org/user-guide/sql/) gives their arguments.\n"
        .to_owned();
    for ((_, section), names) in names {
        page += &format!("\n## {section}\n\n{}\n", Vec::from_iter(names).join(", "));
    }
    lancer_reference::check_page("sql-functions", "SQL functions", &page);
}
