//! MySQL and MariaDB: snapshots that are started together under a brief lock, and rows as text.

use arrow::datatypes::DataType;
use futures::TryStreamExt;
use lancer_sql_client::{Connection, Dialect, split_table};
use sqlx::{AssertSqlSafe, Column as _, Executor, MySqlConnection, Row, SqlSafeStr, Statement, TypeInfo};

use super::{Column, Sink, Source};
use crate::columns::{Cell, decimal, timestamp};
use crate::{Relation, Result};

const BEGIN: &str = "SET SESSION net_write_timeout = 3600; SET SESSION TRANSACTION ISOLATION LEVEL REPEATABLE READ; START TRANSACTION WITH CONSISTENT SNAPSHOT, READ ONLY";

/// The condition for a table's rows in `information_schema`.
pub(super) fn is_table(table: &str) -> String {
    let (schema, name) = split_table(table);
    let schema = schema.map_or("DATABASE()".to_owned(), |schema| Dialect::Mysql.literal(schema));
    format!("table_schema = {schema} AND table_name = {}", Dialect::Mysql.literal(name))
}

pub(super) async fn begin(source: &mut Source, others: &mut Vec<Source>) -> Result<Vec<Column>> {
    // Sessions cannot share a snapshot, but sessions that start while writes are blocked see the same data.
    let mut locker = None;
    if !others.is_empty() && matches!(source.request.relation, Relation::Query(_)) {
        // A query's tables are not known, and a lock on all tables keeps blocking the server after its wait has timed out.
        source.warnings.push(
            "the query was read by one connection; MySQL can share a snapshot between several only for a --table".into(),
        );
        others.clear();
    } else if !others.is_empty() {
        let connection = locker.insert(Connection::open(&source.request.url).await?);
        if let Err(error) = connection
            .execute(format!("SET SESSION lock_wait_timeout = 2; LOCK TABLES {} READ", source.from))
            .await
        {
            source.warnings.push(format!("the table was read by one connection, because several need a brief table lock to share a snapshot: {error}"));
            others.clear();
        }
    }
    for source in others.iter_mut().chain([&mut *source]) {
        // MySQL knows only the first of these limits, and MariaDB only the second.
        for limit in ["max_execution_time", "max_statement_time"] {
            _ = source.connection.execute(format!("SET SESSION {limit} = 0")).await;
        }
        source.connection.execute(BEGIN).await?;
    }
    if let Some(mut locker) = locker {
        locker.execute("UNLOCK TABLES").await?;
    }

    let Connection::Mysql(connection) = &mut source.connection else { return Ok(Vec::new()) };
    let statement =
        connection.prepare(AssertSqlSafe(format!("SELECT * FROM {}", source.from)).into_sql_str()).await?;
    let mut columns = Vec::new();
    for column in statement.columns() {
        columns.push(describe(source, column.name(), column.type_info().name()).await?);
    }
    Ok(columns)
}

async fn describe(source: &mut Source, name: &str, declared: &str) -> Result<Column> {
    let quoted = Dialect::Mysql.name(name);
    // The driver reports neither a decimal's scale nor bytes versus binary-collated text. A null of the column shows both.
    let of_null = |value: &str| {
        format!(
            "SELECT {value} FROM (SELECT 1) one LEFT JOIN (SELECT {quoted} AS c FROM {} LIMIT 0) none ON TRUE",
            source.from
        )
    };
    let kind = match declared {
        "BOOLEAN" | "TINYINT" | "TINYINT UNSIGNED" | "SMALLINT" | "YEAR" => DataType::Int16,
        "SMALLINT UNSIGNED" | "MEDIUMINT" | "MEDIUMINT UNSIGNED" | "INT" => DataType::Int32,
        "INT UNSIGNED" | "BIGINT" => DataType::Int64,
        "BIGINT UNSIGNED" | "BIT" => decimal(20, 0),
        "FLOAT" => DataType::Float32,
        "DOUBLE" => DataType::Float64,
        "DATE" => DataType::Date32,
        "DATETIME" => timestamp(false),
        "TIMESTAMP" => timestamp(true),
        "TIME" | "JSON" | "NULL" => DataType::Utf8,
        "DECIMAL" => {
            let zero = source.connection.value(of_null("COALESCE(c, 0)")).await?.unwrap_or_default();
            let precision = match &source.request.relation {
                Relation::Table(table) => {
                    let own =
                        format!("{} AND column_name = {}", is_table(table), Dialect::Mysql.literal(name));
                    source
                        .connection
                        .number(format!(
                            "SELECT numeric_precision FROM information_schema.columns WHERE {own}"
                        ))
                        .await?
                }
                Relation::Query(_) => None,
            };
            decimal(
                precision.unwrap_or(38),
                zero.split_once('.').map_or(0, |(_, fraction)| fraction.len() as i64),
            )
        }
        _ if source.connection.value(of_null("CHARSET(c)")).await?.as_deref() == Some("binary") => {
            DataType::Binary
        }
        _ => DataType::Utf8,
    };
    let select = match declared {
        // MySQL writes a plain `FLOAT` with only six digits.
        "FLOAT" => format!("{quoted} + 0E0"),
        "BIT" => format!("CAST({quoted} AS UNSIGNED)"),
        _ => quoted,
    };
    Ok(Column { name: name.to_owned(), kind, select })
}

pub(super) async fn read(connection: &mut MySqlConnection, select: String, sink: &mut Sink) -> Result<()> {
    let mut answer = connection.fetch(AssertSqlSafe(select));
    while let Some(row) = answer.try_next().await? {
        for at in 0..row.len() {
            sink.rows
                .push(at, row.try_get_unchecked::<Option<&[u8]>, _>(at)?.map_or(Cell::Null, Cell::Bytes))?;
        }
        if sink.rows.end_row() {
            sink.flush().await?;
        }
    }
    Ok(())
}
