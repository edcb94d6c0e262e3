//! SQLite: one transaction. A column may hold values of any type, so it gets the narrowest that holds them all.

use arrow::datatypes::DataType;
use futures::TryStreamExt;
use lancer_sql_client::{Connection, Dialect};
use sqlx::{
    AssertSqlSafe, Column as _, Executor, Row, SqlSafeStr, SqliteConnection, Statement, TypeInfo, ValueRef,
};

use super::{Column, Sink, Source};
use crate::Result;
use crate::columns::Cell;

pub(super) async fn begin(source: &mut Source) -> Result<Vec<Column>> {
    source.connection.execute("BEGIN").await?;
    let Connection::Sqlite(connection) = &mut source.connection else { return Ok(Vec::new()) };
    let statement =
        connection.prepare(AssertSqlSafe(format!("SELECT * FROM {}", source.from)).into_sql_str()).await?;
    let names: Vec<_> =
        statement.columns().iter().map(|column| Dialect::Sqlite.name(column.name())).collect();
    // Finds a column's widest type, and whether it has an integer that a float would round.
    let widest = |name: &String| {
        format!(
            "MAX(CASE typeof({name}) WHEN 'integer' THEN 1 WHEN 'real' THEN 2 WHEN 'text' THEN 3 WHEN 'blob' THEN 4 END) || \
             MAX(typeof({name}) = 'integer' AND {name} NOT BETWEEN -9007199254740992 AND 9007199254740992)"
        )
    };
    let found = source.aggregate(&names.iter().map(widest).collect::<Vec<_>>().join(", "), "1 = 1").await?;
    let column = |((column, select), found): ((&sqlx::sqlite::SqliteColumn, String), Option<String>)| {
        let known = source.known_types.get(column.name()).map(String::as_str);
        let kind = match (found.as_deref(), column.type_info().name()) {
            // The output's type stays for as long as it holds the values.
            (None, _) if known == Some("Integer") => DataType::Int64,
            (None | Some("10"), _) if known == Some("Float64") => DataType::Float64,
            _ if known == Some("Binary") => DataType::Binary,
            (None | Some("10" | "11" | "20" | "21"), _) if known == Some("Utf8") => DataType::Utf8,
            (Some("10" | "11"), _) | (None, "INTEGER" | "BOOLEAN") => DataType::Int64,
            (Some("20"), _) | (None, "REAL") => DataType::Float64,
            (Some("40" | "41"), _) | (None, "BLOB") => DataType::Binary,
            _ => DataType::Utf8,
        };
        Column { name: column.name().to_owned(), kind, select }
    };
    Ok(statement.columns().iter().zip(names).zip(found).map(column).collect())
}

pub(super) async fn read(connection: &mut SqliteConnection, select: String, sink: &mut Sink) -> Result<()> {
    let mut answer = connection.fetch(AssertSqlSafe(select));
    while let Some(row) = answer.try_next().await? {
        for at in 0..row.len() {
            let value = row.try_get_raw(at)?;
            let cell = match value.type_info().name() {
                _ if value.is_null() => Cell::Null,
                "INTEGER" => Cell::Int(row.try_get_unchecked(at)?),
                "REAL" => Cell::Float(row.try_get_unchecked(at)?),
                _ => Cell::Bytes(row.try_get_unchecked(at)?),
            };
            sink.rows.push(at, cell)?;
        }
        if sink.rows.end_row() {
            sink.flush().await?;
        }
    }
    Ok(())
}
