//! MySQL and PostgreSQL: a row for each event, in one transaction with the channel's row of `_lancer_commits`.

mod table;

use async_trait::async_trait;
use lancer_decode::Rows;
use lancer_model::{CHANNEL_COLUMN, SinkSpec, Type, timestamp};
use lancer_sql_client::{Connection, Dialect, Error::BadRow, split_table};
use table::Table;

use super::halving::Halving;
use super::{Encoded, Parcel, Record, Sender, Target};
use crate::cells::{self, Column};
use crate::identity::{self, Visitor};
use crate::sink::Refusal;
use crate::{Error, Result, resolved_url};

const COMMITS: &str = "_lancer_commits";
const STATEMENT_BYTES: usize = 1 << 20;

pub(super) struct Sql {
    sender: Sender,
    dialect: Dialect,
    table: Table,
    connection: Option<Connection>,
    epoch: i64,
    /// MySQL closes the connection on a longer statement.
    max_statement_bytes: usize,
}

pub(super) fn check(spec: &SinkSpec) -> std::result::Result<(), String> {
    let (schema, name) = split_table(spec.table.as_deref().unwrap_or("default"));
    match schema.into_iter().chain([name]).all(|name| (1..64).contains(&name.len()) && !name.contains('\0')) {
        true => Ok(()),
        false => Err("a `table` is NAME or SCHEMA.NAME, each of 1 to 63 bytes".into()),
    }
}

fn failed(dialect: Dialect, error: lancer_sql_client::Error) -> Error {
    let name = if dialect == Dialect::Mysql { "MySQL" } else { "PostgreSQL" };
    match error {
        lancer_sql_client::Error::Unavailable(_) => Error::Sink(format!("{name} is unavailable: {error}")),
        _ => Error::Stopped(format!("{name} refused: {error}")),
    }
}

/// An instant as both databases read it, given that the session is in UTC.
fn datetime(rfc_3339: &str) -> String {
    rfc_3339.trim_end_matches('Z').replacen('T', " ", 1)
}

fn has_fraction(record: &Record, position: usize) -> bool {
    let mut is_quoted = false;
    let mut values = record.body.split(|byte| {
        is_quoted ^= *byte == b'\'';
        *byte == b',' && !is_quoted
    });
    values.nth(position).is_some_and(|value| value.iter().any(|byte| b".e".contains(byte)))
}

impl Sql {
    pub(super) fn new(sender: Sender, dialect: Dialect) -> Self {
        Self {
            table: Table::new(dialect, sender.table()),
            dialect,
            sender,
            connection: None,
            epoch: 0,
            max_statement_bytes: usize::MAX,
        }
    }

    /// Takes its connection, or makes one. A session that is frozen in a transaction is ended, so that its locks go.
    async fn connect(&mut self) -> lancer_sql_client::Result<Connection> {
        if let Some(mut connection) = self.connection.take()
            && connection.execute("SELECT 1").await.is_ok()
        {
            return Ok(connection);
        }
        let url = resolved_url(&self.sender.spec).map_err(lancer_sql_client::Error::Refused)?;
        if Dialect::of(&url) != Some(self.dialect) {
            return Err(lancer_sql_client::Error::Refused(format!(
                "its `url` does not start with {}://",
                self.sender.spec.kind
            )));
        }
        let mut connection = Connection::open(&url).await?;
        if self.dialect == Dialect::Mysql {
            connection.execute("SET SESSION sql_mode = 'STRICT_ALL_TABLES,NO_ENGINE_SUBSTITUTION', wait_timeout = 60, lock_wait_timeout = 90").await?;
            self.max_statement_bytes = connection
                .number("SELECT @@max_allowed_packet")
                .await?
                .map_or(usize::MAX, |bytes| bytes as usize - 1024);
        } else {
            connection
                .execute("SET idle_in_transaction_session_timeout = '60s'; SET synchronous_commit = on")
                .await?;
        }
        Ok(connection)
    }

    /// The table of commits, beside the sink's own, and the condition for this channel's row of it.
    fn own_row(&self) -> (String, String) {
        let schema = split_table(self.sender.table()).0.map(|schema| self.dialect.name(schema) + ".");
        let condition = format!(
            "channel = {} AND part = {}",
            self.dialect.literal(&self.sender.channel),
            self.sender.partition
        );
        (schema.unwrap_or_default() + COMMITS, condition)
    }

    async fn try_fence(&mut self) -> lancer_sql_client::Result<Option<i64>> {
        let (mut connection, (commits, own_row), epoch) = (self.connect().await?, self.own_row(), self.epoch);
        let (options, upsert) = match self.dialect {
            Dialect::Mysql => (
                "ENGINE = InnoDB CHARACTER SET ascii COLLATE ascii_bin",
                "ON DUPLICATE KEY UPDATE epoch = GREATEST(epoch,",
            ),
            _ => ("", "ON CONFLICT (channel, part) DO UPDATE SET epoch = GREATEST(_lancer_commits.epoch,"),
        };
        // An account may be allowed to write to the table, and not to create it.
        if connection.execute(format!("SELECT 1 FROM {commits} LIMIT 0")).await.is_err() {
            let columns = "channel VARCHAR(300), part INTEGER, epoch BIGINT NOT NULL, mark BIGINT, next_offset BIGINT, PRIMARY KEY (channel, part)";
            self.table
                .change(
                    &mut connection,
                    COMMITS,
                    format!("CREATE TABLE IF NOT EXISTS {commits} ({columns}) {options}"),
                )
                .await?;
        }
        let values =
            format!("{}, {}, {epoch}", self.dialect.literal(&self.sender.channel), self.sender.partition);
        connection
            .execute(format!(
                "INSERT INTO {commits} (channel, part, epoch) VALUES ({values}) {upsert} {epoch})"
            ))
            .await?;
        let mark = connection.number(format!("SELECT mark FROM {commits} WHERE {own_row}")).await?;
        self.connection = Some(connection);
        Ok(mark)
    }

    async fn try_send(&mut self, parcels: &[Parcel]) -> lancer_sql_client::Result<Vec<Refusal>> {
        let (mut connection, mut starts, mut refusals) = (self.connect().await?, Vec::new(), Vec::new());
        // In MySQL, changing a table ends the transaction.
        for parcel in parcels {
            starts.push(self.table.make_room(&mut connection, &parcel.columns).await?);
        }
        connection.execute("BEGIN").await?;
        if self.dialect == Dialect::Postgres {
            connection.execute("SET CONSTRAINTS ALL IMMEDIATE").await?;
        }
        for (parcel, start) in parcels.iter().zip(starts) {
            // MySQL would round a fraction without a word.
            let (narrow, mut records) = (self.table.narrow_among(&parcel.columns), Vec::new());
            for record in &parcel.records {
                match narrow.iter().find(|(at, _)| has_fraction(record, *at)) {
                    Some((_, name)) => refusals
                        .push((record.identity, format!("the column {name} holds only whole numbers"))),
                    None => records.push(record),
                }
            }
            let mut parts = Halving::new(&records, STATEMENT_BYTES);
            while let Some(part) = parts.next_part() {
                match self.insert(&mut connection, &start, part).await {
                    Err(BadRow(reason)) => parts.refuse(part, reason),
                    inserted => inserted?,
                }
            }
            refusals.extend(parts.refusals);
        }
        self.connection = Some(connection);
        Ok(refusals)
    }

    /// Inserts all of some records or none.
    async fn insert(
        &self,
        connection: &mut Connection,
        start: &str,
        part: &[&Record],
    ) -> lancer_sql_client::Result<()> {
        let rows =
            part.iter().map(|record| String::from_utf8_lossy(&record.body)).collect::<Vec<_>>().join(",");
        if start.len() + rows.len() > self.max_statement_bytes {
            return Err(BadRow("the event is larger than the server's max_allowed_packet".into()));
        }
        connection.execute("SAVEPOINT part").await?;
        let outcome = connection.execute(format!("{start}{rows}")).await;
        if let Err(BadRow(_)) = outcome {
            connection.execute("ROLLBACK TO SAVEPOINT part").await?;
        } else {
            outcome.clone()?;
        }
        connection.execute("RELEASE SAVEPOINT part").await?;
        outcome.map(drop)
    }
}

#[async_trait]
impl Target for Sql {
    fn encode(&mut self, rows: &Rows, columns: Vec<Column<'_>>, each: &mut dyn FnMut(usize, Encoded)) {
        let (columns, channel) = (cells::leaves(columns), self.dialect.literal(&self.sender.channel));
        for row in 0..rows.batch.num_rows() {
            let mut values = "(".to_owned();
            for column in &columns {
                match (column.kind, column.text(row).as_deref()) {
                    (_, None) => values.push_str("NULL"),
                    (Type::Bool, Some(truth)) => values.push_str(if truth == "true" { "'1'" } else { "'0'" }),
                    (Type::Float, Some(number)) => {
                        self.dialect.push_literal(number.strip_suffix(".0").unwrap_or(number), &mut values)
                    }
                    (Type::Timestamp, Some(time)) => self.dialect.push_literal(&datetime(time), &mut values),
                    (Type::Binary, Some(_)) => {
                        let hex: String = column
                            .bytes(row)
                            .unwrap_or_default()
                            .iter()
                            .map(|byte| format!("{byte:02x}"))
                            .collect();
                        match self.dialect {
                            Dialect::Mysql => values.extend(["X'", &hex, "'"]),
                            _ => self.dialect.push_literal(&format!("\\x{hex}"), &mut values),
                        }
                    }
                    (_, Some(text)) => self.dialect.push_literal(text, &mut values),
                }
                values.push(',');
            }
            values.extend([&channel, ")"]);
            each(row, Ok((String::new(), None, values.into())));
        }
    }

    async fn probe(&mut self) -> Result<()> {
        self.connect().await.map(drop).map_err(|error| failed(self.dialect, error))
    }

    async fn fence(&mut self, epoch: i64) -> Result<Option<i64>> {
        self.epoch = epoch;
        self.try_fence().await.map_err(|error| failed(self.dialect, error))
    }

    async fn send(&mut self, parcels: &[Parcel]) -> Result<Vec<Refusal>> {
        self.try_send(parcels).await.map_err(|error| failed(self.dialect, error))
    }

    fn has_transactions(&self) -> bool {
        true
    }

    async fn commit(&mut self, mark: i64, offset: u64) -> Result<()> {
        let ((commits, own_row), dialect) = (self.own_row(), self.dialect);
        let connection = self.connection.as_mut().expect("its transaction is open");
        let update = format!(
            "UPDATE {commits} SET mark = {mark}, next_offset = {offset} WHERE {own_row} AND epoch = {}",
            self.epoch
        );
        if connection.execute(update).await.map_err(|error| failed(dialect, error))? == 0 {
            return Err(lancer_catalog::Error::Superseded.into());
        }
        connection.execute("COMMIT").await.map(drop).map_err(|error| failed(dialect, error))
    }

    async fn scan(&mut self, since_ms: i64, each: Visitor<'_>) -> Result<()> {
        let (dialect, table) = (self.dialect, self.dialect.table(self.sender.table()));
        let received_ms = match dialect {
            Dialect::Mysql => "TIMESTAMPDIFF(MICROSECOND, '1970-01-01', _received) DIV 1000",
            _ => "CAST(EXTRACT(EPOCH FROM _received) * 1000 AS BIGINT)",
        };
        let query = format!(
            "SELECT {received_ms}, _producer, _seq FROM {table} WHERE {CHANNEL_COLUMN} = {} AND _received >= '{}'",
            dialect.literal(&self.sender.channel),
            datetime(&timestamp(since_ms).to_string())
        );
        let visit = |row: Vec<Option<String>>| {
            let received_ms = row[0].as_deref().and_then(|ms| ms.parse().ok());
            each((received_ms.unwrap_or(since_ms), identity::parse(row[1].as_deref(), row[2].as_deref())));
        };
        let scan = async {
            let mut connection = self.connect().await?;
            let exists = !self.table.look_up(&mut connection).await?.is_empty();
            if exists { connection.each_row(query, visit).await } else { Ok(()) }
        };
        scan.await.map_err(|error| failed(dialect, error))
    }
}
