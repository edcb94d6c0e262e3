//! PostgreSQL: an exported snapshot, and `COPY` in its binary format.

use arrow::datatypes::DataType;
use futures::TryStreamExt;
use lancer_sql_client::{Connection, Dialect};
use sqlx::{AssertSqlSafe, Column as _, Executor, PgConnection, SqlSafeStr, Statement, TypeInfo};

use super::{Column, Sink, Source};
use crate::columns::{Cell, DAY_US, Rows, decimal, timestamp};
use crate::{Error, Result};

const BEGIN: &str = "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY; SET LOCAL statement_timeout = 0; SET LOCAL idle_in_transaction_session_timeout = 0";
/// PostgreSQL counts times from the year 2000.
const EPOCH_DAYS: i64 = 10_957;
const HEADER_BYTES: usize = 19;

pub(super) async fn begin(source: &mut Source, others: &mut [Source]) -> Result<Vec<Column>> {
    // With this off, a policy that would hide rows fails the query instead.
    let begin = format!("{BEGIN}; SET LOCAL row_security = {}", source.request.row_security);
    source.connection.execute(&begin).await?;
    if let Err(error) = source.connection.execute(format!("SELECT 1 FROM {} LIMIT 0", source.from)).await {
        let is_policy = error.to_string().contains("row-level security");
        let hint = "; use an account with BYPASSRLS, or pass --row-security to copy only the rows that this account sees";
        return Err(Error(format!("{error}{}", if is_policy { hint } else { "" })));
    }
    if !others.is_empty() {
        let snapshot = source.connection.value("SELECT pg_export_snapshot()").await?.unwrap_or_default();
        for other in others {
            other
                .connection
                .execute(format!(
                    "{begin}; SET TRANSACTION SNAPSHOT {}",
                    Dialect::Postgres.literal(&snapshot)
                ))
                .await?;
        }
    }
    let Connection::Postgres(connection) = &mut source.connection else { return Ok(Vec::new()) };
    let statement =
        connection.prepare(AssertSqlSafe(format!("SELECT * FROM {}", source.from)).into_sql_str()).await?;
    let mut columns = Vec::new();
    for column in statement.columns() {
        let mut kind =
            match (column.type_info().name(), column.relation_id().zip(column.relation_attribute_no())) {
                ("BOOL", _) => DataType::Boolean,
                ("INT2", _) => DataType::Int16,
                ("INT4", _) => DataType::Int32,
                ("INT8", _) => DataType::Int64,
                ("FLOAT4", _) => DataType::Float32,
                ("FLOAT8", _) => DataType::Float64,
                ("DATE", _) => DataType::Date32,
                ("TIMESTAMP", _) => timestamp(false),
                ("TIMESTAMPTZ", _) => timestamp(true),
                ("BYTEA", _) => DataType::Binary,
                ("NUMERIC", Some((table, number))) => {
                    let modifier = format!(
                        "SELECT atttypmod - 4 FROM pg_attribute WHERE attrelid = {} AND attnum = {number}",
                        table.0
                    );
                    source
                        .connection
                        .number(modifier)
                        .await?
                        .map_or(DataType::Utf8, |modifier| decimal(modifier >> 16, modifier & 0xffff))
                }
                _ => DataType::Utf8,
            };
        let name = Dialect::Postgres.name(column.name());
        if source.request.measures_numbers && column.type_info().name() == "NUMERIC" && kind == DataType::Utf8
        {
            kind = measure(source, &name).await?;
        }
        let is_text = matches!(kind, DataType::Utf8 | DataType::Decimal128(..));
        let select = match column.type_info().name() {
            // A cast would add a netmask to an `INET`, and trim a `CHAR`.
            "INET" | "CHAR" => format!("CASE WHEN {name} IS NOT NULL THEN format('%s', {name}) END"),
            "NUMERIC" if kind == DataType::Float64 => name + "::float8",
            _ => name + if is_text { "::text" } else { "" },
        };
        columns.push(Column { name: column.name().to_owned(), kind, select });
    }
    Ok(columns)
}

/// The decimal that holds all of a column's values, or else a float. `NaN` and `Infinity` have no scale.
async fn measure(source: &mut Source, name: &str) -> Result<DataType> {
    let sizes = format!(
        "SELECT 1000000::bigint * max(length(trunc(abs({name}))::text)) + max(coalesce(scale({name}), 99)) FROM {} WHERE {name} IS NOT NULL",
        source.from
    );
    let sizes = source.connection.number(sizes).await?.unwrap_or(1_000_000);
    let (whole, scale) = (sizes / 1_000_000, sizes % 1_000_000);
    Ok(Some(decimal(whole + scale, scale))
        .filter(|kind| *kind != DataType::Utf8)
        .unwrap_or(DataType::Float64))
}

pub(super) async fn read(
    connection: &mut PgConnection,
    select: String,
    columns: &[Column],
    sink: &mut Sink,
) -> Result<()> {
    let mut messages = connection.copy_out_raw(&format!("COPY ({select}) TO STDOUT (FORMAT binary)")).await?;
    let mut skipped = HEADER_BYTES;
    // A server sends each row in a message of its own, and the header with the first.
    while let Some(message) = messages.try_next().await? {
        let row = message.get(std::mem::take(&mut skipped)..).ok_or_else(foreign)?;
        if !row.is_empty() && row != [0xff, 0xff] {
            push_row(row, columns, &mut sink.rows)?;
            if sink.rows.end_row() {
                sink.flush().await?;
            }
        }
    }
    Ok(())
}

fn foreign() -> Error {
    Error("the database's rows are not in PostgreSQL's binary format".into())
}

fn push_row(row: &[u8], columns: &[Column], rows: &mut Rows) -> Result<()> {
    let mut rest = row.get(2..).ok_or_else(foreign)?;
    for (at, Column { kind, .. }) in columns.iter().enumerate() {
        let (len, after) = rest.split_first_chunk().ok_or_else(foreign)?;
        let len = i32::from_be_bytes(*len);
        let bytes;
        (bytes, rest) = after.split_at_checked(len.max(0) as usize).ok_or_else(foreign)?;
        let signed = || {
            bytes.iter().fold(-i64::from(bytes.first().is_some_and(|first| *first >= 0x80)), |sum, byte| {
                sum << 8 | i64::from(*byte)
            })
        };
        let cell = match kind {
            _ if len < 0 => Some(Cell::Null),
            DataType::Utf8 | DataType::Binary | DataType::Decimal128(..) => Some(Cell::Bytes(bytes)),
            DataType::Float32 => Some(Cell::Float(f32::from_bits(signed() as u32).into())),
            DataType::Float64 => Some(Cell::Float(f64::from_bits(signed() as u64))),
            DataType::Date32 => Some(signed())
                .filter(|days| days.abs() < i32::MAX.into())
                .map(|days| Cell::Int(days + EPOCH_DAYS)),
            DataType::Timestamp(..) => {
                signed().checked_add(EPOCH_DAYS * DAY_US).filter(|_| signed() > i64::MIN).map(Cell::Int)
            }
            _ => Some(Cell::Int(signed())),
        };
        match cell {
            Some(cell) => rows.push(at, cell)?,
            None => rows.refuse(at, "infinity")?,
        }
    }
    if rest.is_empty() { Ok(()) } else { Err(foreign()) }
}
