//! The streams that a caller may read, as the tables of `pg_catalog` and `information_schema` show them.
//!
//! `datafusion-pg-catalog` does this for an earlier DataFusion, and only with its default features, which double the build.

use std::collections::BTreeSet;

use std::sync::Arc;

use arrow::array::{ArrayRef, BooleanArray, Int64Array, RecordBatch, StringArray};
use arrow::datatypes::{DataType, Field, Schema};
use datafusion::execution::SendableRecordBatchStream;
use datafusion::execution::runtime_env::RuntimeEnv;
use datafusion::physical_plan::EmptyRecordBatchStream;
use datafusion::prelude::SessionContext;
use datafusion::sql::parser::Statement;
use datafusion::sql::sqlparser::ast::{
    self, Expr, Ident, JoinOperator, ObjectName, SelectItem, SetExpr, TableFactor,
};
use datafusion::sql::sqlparser::dialect::PostgreSqlDialect;
use datafusion::sql::sqlparser::parser::Parser;
use lancer_decode::{Projection, arrow_schema};
use lancer_model::Stream;
use lancer_model::access::{Grant, Scope};

use super::dialect::{plain_name, translate};
use super::{Binding, Type};
use crate::headings::type_name;
use crate::{Engine, Error, Result, session};

/// PostgreSQL's own tables have lower numbers.
const FIRST_OID: i64 = 16_384;

/// Each table that has rows, or that clients join on the outer side, as a view of `streams`, `fields` and `kinds`.
const TABLES: [(&str, &str); 16] = [
    (
        "pg_class",
        "select oid, name relname, 2200 relnamespace, 'r' relkind, 10 relowner, 2 relam, 0 relchecks, false relhasindex,
         false relhasrules, false relhastriggers, false relrowsecurity, false relforcerowsecurity, false relispartition,
         false relhassubclass, 0 reltablespace, 0 reloftype, 0 reltoastrelid, 'p' relpersistence, 'd' relreplident,
         -1.0 reltuples, cast(null as text) relacl, cast(null as text[]) reloptions from streams",
    ),
    (
        "pg_attribute",
        "select stream attrelid, name attname, position attnum, kind atttypid, modifier atttypmod, size attlen,
         not is_nullable attnotnull, false attisdropped, false atthasdef, 0 attcollation, 0 attndims, '' attidentity,
         '' attgenerated, 'p' attstorage, '' attcompression, -1 attstattarget from fields",
    ),
    (
        "pg_type",
        "select oid, name typname, 11 typnamespace, 'b' typtype, false typnotnull, -1 typtypmod, 0 typbasetype, 0 typelem,
         0 typarray, 0 typrelid, 0 typcollation, ',' typdelim from kinds",
    ),
    ("pg_namespace", "select column1 oid, column2 nspname, 10 nspowner from (values (11, 'pg_catalog'), (2200, 'public'))"),
    (
        "pg_database",
        "select 1 oid, 'lancer' datname, 10 datdba, 0 dattablespace, 6 \"encoding\", 'C' datcollate, 'C' datctype, 'c' datlocprovider,
         cast(null as text) daticulocale, true datallowconn, false datistemplate, cast(null as text[]) datacl",
    ),
    ("pg_tablespace", "select 0 oid, 'pg_default' spcname"),
    ("schemata", "select 'lancer' catalog_name, 'public' schema_name, 'lancer' schema_owner"),
    ("pg_am", "select 2 oid, 'parquet' amname"),
    ("pg_tables", "select 'public' schemaname, name tablename, 'lancer' tableowner from streams"),
    ("pg_description", "select 0 objoid, 0 classoid, 0 objsubid, '' description where false"),
    ("pg_index", "select 0 indexrelid, 0 indrelid where false"),
    ("pg_constraint", "select 0 oid, '' conname, '' contype, 0 conrelid, 0 confrelid, 0 conindid where false"),
    ("pg_inherits", "select 0 inhrelid, 0 inhparent, 0 inhseqno where false"),
    ("pg_attrdef", "select 0 adrelid, 0 adnum, '' adbin where false"),
    ("tables", "select 'lancer' table_catalog, 'public' table_schema, name table_name, 'BASE TABLE' table_type from streams"),
    (
        "columns",
        "select 'lancer' table_catalog, 'public' table_schema, streams.name table_name, fields.name column_name,
         position ordinal_position, cast(null as text) column_default, case when is_nullable then 'YES' else 'NO' end is_nullable,
         sql_name data_type, kinds.name udt_name from fields join streams on stream = streams.oid join kinds on kind = kinds.oid",
    ),
];

/// The other tables that clients name without their schema. Any other name may be a stream's, or a query's own.
const EMPTY: [&str; 10] = [
    "pg_collation",
    "pg_depend",
    "pg_enum",
    "pg_extension",
    "pg_matviews",
    "pg_proc",
    "pg_range",
    "pg_roles",
    "pg_settings",
    "pg_views",
];

fn is_known(table: &str) -> bool {
    table.starts_with("pg_") && (view_of(table).is_some() || EMPTY.contains(&table))
}

fn view_of(table: &str) -> Option<&'static str> {
    TABLES.iter().find(|(name, _)| *name == table).map(|(_, view)| *view)
}

/// Whether a query always returns no rows, because it reads indexes, rules, roles or other things that no stream has.
pub(super) fn has_no_rows(body: &SetExpr) -> bool {
    let is_empty = |table: &TableFactor| match table {
        TableFactor::Table { name, args: None, .. } => {
            let is_system = name.0.len() > 1 || is_known(&plain_name(name));
            is_system && view_of(&plain_name(name)).is_none_or(|view| view.ends_with("where false"))
        }
        TableFactor::Derived { subquery, .. } => has_no_rows(&subquery.body),
        _ => false,
    };
    match body {
        SetExpr::Select(select) => select.from.iter().any(|from| {
            let inner = from
                .joins
                .iter()
                .filter(|join| matches!(join.join_operator, JoinOperator::Join(_) | JoinOperator::Inner(_)));
            is_empty(&from.relation) || inner.into_iter().any(|join| is_empty(&join.relation))
        }),
        SetExpr::SetOperation { left, right, .. } => has_no_rows(left) && has_no_rows(right),
        SetExpr::Query(query) => has_no_rows(&query.body),
        _ => false,
    }
}

fn oid_of(stream: &Stream) -> i64 {
    FIRST_OID + stream.id.0.rem_euclid(i64::from(i32::MAX) - FIRST_OID)
}

/// Answers a PostgreSQL client's query of the catalog, or of no table, with rows and headings. `None` for any other query.
pub(crate) async fn answer(
    engine: &Engine,
    environment: &Arc<RuntimeEnv>,
    (sql, binding): (&str, Option<&Binding>),
    grant: &Grant,
) -> Result<Option<(SendableRecordBatchStream, Vec<String>)>> {
    let Some(binding) = binding else { return Ok(None) };
    let parsed = Parser::parse_sql(&PostgreSqlDialect {}, sql).unwrap_or_default();
    let Ok([mut statement @ ast::Statement::Query(_)]) = <[_; 1]>::try_from(parsed) else { return Ok(None) };
    let mut streams = Vec::from_iter(engine.0.buffer.catalog().streams().values().cloned());
    streams.retain(|stream| grant.may(Scope::Read, stream.name()));
    let (mut named, mut has_other) = (BTreeSet::new(), false);
    lancer_expr::edit_tables(&mut statement, |table| {
        let (schema, name) =
            (table.0.iter().rev().nth(1).map(|schema| schema.to_string().to_lowercase()), plain_name(table));
        match schema.as_deref().map(|schema| schema.trim_matches('"')) {
            Some("pg_catalog" | "information_schema") => _ = named.insert(name),
            None if is_known(&name) && streams.iter().all(|stream| stream.name() != name) => {
                _ = named.insert(name)
            }
            _ => has_other = true,
        }
    });
    let ast::Statement::Query(query) = &mut statement else { return Ok(None) };
    if named.is_empty() && has_other {
        return Ok(None);
    }
    let (is_empty, headings) = (has_no_rows(&query.body), name_columns(&mut query.body));
    // An aggregate over no rows still returns a row.
    if is_empty && headings.iter().all(|(_, is_aggregate)| !is_aggregate) {
        let fields = Vec::from_iter(headings.iter().map(|_| Field::new("", DataType::Utf8, true)));
        let names = headings.into_iter().map(|(name, _)| name).collect();
        return Ok(Some((Box::pin(EmptyRecordBatchStream::new(Schema::new(fields).into())), names)));
    }
    binding.apply(&mut statement)?;
    translate(&mut statement, &|name| {
        let name = name.trim_start_matches("public.").trim_matches('"');
        streams.iter().find(|stream| stream.name() == name).map_or(0, |stream| oid_of(stream))
    })?;
    lancer_expr::edit_tables(&mut statement, |table| {
        *table = ObjectName::from(Ident::new(plain_name(table)))
    });
    let context = session::begin(environment.clone(), true)?;
    register(&context, &streams, &named).await?;
    let batches = session::execute(&context, Statement::Statement(statement.into())).await.map_err(
        |error| match error {
            Error::Refused(cause) if !named.is_empty() => {
                Error::Refused(format!("Lancer has only a part of PostgreSQL's catalog: {cause}"))
            }
            error => error,
        },
    )?;
    let heading = |field: &Arc<Field>| {
        let given = field.name().strip_prefix('?').and_then(|at| headings.get(at.parse::<usize>().ok()?));
        given.map_or(field.name(), |(name, _)| name).clone()
    };
    let names = batches.schema().fields().iter().map(heading).collect();
    Ok(Some((batches, names)))
}

/// Gives each unnamed expression of a result a name of its own, as DataFusion wants, and returns each column's
/// heading in PostgreSQL, and whether it is an aggregate of all rows.
fn name_columns(body: &mut SetExpr) -> Vec<(String, bool)> {
    let select = match body {
        SetExpr::Select(select) => select,
        SetExpr::SetOperation { left, right, .. } => {
            return [right, left].map(|side| name_columns(side))[1].clone();
        }
        _ => return Vec::new(),
    };
    let is_grouped = !matches!(&select.group_by, ast::GroupByExpr::Expressions(keys, _) if keys.is_empty());
    let name = |(item, at): (&mut SelectItem, u32)| {
        let is_aggregate = !is_grouped && has_aggregate(item);
        let (heading, expr) = match item {
            SelectItem::ExprWithAlias { alias: name, .. }
            | SelectItem::UnnamedExpr(Expr::Identifier(name)) => return (name.value.clone(), is_aggregate),
            SelectItem::UnnamedExpr(Expr::CompoundIdentifier(parts)) => {
                return (parts[parts.len() - 1].value.clone(), false);
            }
            SelectItem::UnnamedExpr(expr) => (
                if let Expr::Function(call) = expr { plain_name(&call.name) } else { "?column?".into() },
                expr,
            ),
            _ => return ("?column?".into(), false),
        };
        *item =
            SelectItem::ExprWithAlias { expr: expr.clone(), alias: Ident::with_quote('"', format!("?{at}")) };
        (heading, is_aggregate)
    };
    select.projection.iter_mut().zip(0..).map(name).collect()
}

/// Whether a result column calls one of the usual aggregates, outside any subquery.
fn has_aggregate(item: &SelectItem) -> bool {
    let text = item.to_string().to_lowercase();
    let own = text.split("(select ").next().unwrap_or_default();
    let mut calls = own.split('(').rev().skip(1).filter_map(|before| before.rsplit([' ', '.']).next());
    calls.any(|name| ["count", "min", "max", "sum", "avg"].contains(&name))
}

async fn register(
    context: &SessionContext,
    streams: &[Arc<Stream>],
    tables: &BTreeSet<String>,
) -> Result<()> {
    fn numbers<T>(rows: &[T], of: impl Fn(&T) -> i64) -> ArrayRef {
        Arc::new(Int64Array::from_iter_values(rows.iter().map(of)))
    }
    fn texts<T>(rows: &[T], of: impl Fn(&T) -> String) -> ArrayRef {
        Arc::new(StringArray::from_iter_values(rows.iter().map(of)))
    }
    let mut fields = Vec::new();
    for stream in streams.iter().filter(|_| tables.contains("pg_attribute") || tables.contains("columns")) {
        let columns = arrow_schema(&stream.schema, &Projection::All);
        let each = columns.fields().iter().zip(1..);
        fields.extend(each.map(|(field, position)| {
            (oid_of(stream), position, field.clone(), type_name(field.data_type()))
        }));
    }
    let of_streams = [
        ("oid", numbers(streams, |stream| oid_of(stream))),
        ("name", texts(streams, |stream| stream.name().into())),
    ];
    let of_kinds = [
        ("oid", numbers(&Type::ALL, |kind| *kind as i64)),
        ("name", texts(&Type::ALL, |kind| kind.name())),
        ("sql_name", texts(&Type::ALL, |kind| kind.sql_name())),
    ];
    let of_fields = [
        ("stream", numbers(&fields, |(oid, ..)| *oid)),
        ("position", numbers(&fields, |(_, position, ..)| *position)),
        ("name", texts(&fields, |(.., field, _)| field.name().clone())),
        ("kind", numbers(&fields, |(.., kind)| Type::of(kind) as i64)),
        ("modifier", numbers(&fields, |(.., kind)| Type::modifier(kind).into())),
        ("size", numbers(&fields, |(.., kind)| Type::of(kind).size().into())),
        (
            "is_nullable",
            Arc::new(BooleanArray::from_iter(fields.iter().map(|(.., field, _)| Some(field.is_nullable()))))
                as _,
        ),
    ];
    for (name, columns) in [("streams", &of_streams[..]), ("kinds", &of_kinds), ("fields", &of_fields)] {
        context.register_batch(name, RecordBatch::try_from_iter(columns.iter().cloned())?)?;
    }
    for (table, view) in tables.iter().filter_map(|table| Some((table, view_of(table)?))) {
        context.register_table(table, context.sql(view).await?.into_view())?;
    }
    Ok(())
}
