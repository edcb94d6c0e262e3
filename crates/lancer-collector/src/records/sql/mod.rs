//! MySQL and PostgreSQL: a row for each event, in one transaction with the channel's row of `_lancer_commits`.

mod row;
mod table;

use std::collections::BTreeMap;

use async_trait::async_trait;
use lancer_decode::Rows;
use lancer_model::{CHANNEL_COLUMN, SinkSpec, timestamp};
use lancer_sql_client::{Connection, Dialect, Error::BadRow, Insert, split_table};
use row::{datetime, has_fraction};
use table::Table;

use super::halving::Halving;
use super::naming::{Naming, TABLE};
use super::{Encoded, Parcel, Record, Sender, Target};
use crate::cells::{self, Column};
use crate::identity::{self, Identity, Visitor};
use crate::sink::Refusal;
use crate::{Error, Result, resolved_url};

const COMMITS: &str = "_lancer_commits";
/// Past this many tables, the sink forgets their columns and looks them up again.
const MAX_KNOWN_TABLES: usize = 2048;
const STATEMENT_BYTES: usize = 1 << 20;

pub(super) struct Sql {
    sender: Sender,
    dialect: Dialect,
    /// `SCHEMA.`, if its tables are in one.
    schema: String,
    /// Set if each event chooses its table.
    naming: Option<Naming>,
    /// The tables by `Record::place`, which is empty if the sink has only one table.
    tables: BTreeMap<String, Table>,
    connection: Option<Connection>,
    epoch: i64,
    /// MySQL closes the connection on a longer statement.
    max_statement_bytes: usize,
}

pub(super) fn check(spec: &SinkSpec) -> std::result::Result<(), String> {
    let table = spec.table.as_deref().unwrap_or("default");
    spec.tables().map_or(Ok(()), |template| TABLE.check(&template?))?;
    let (schema, name) = split_table(table.split('{').next().unwrap_or(table));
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

impl Sql {
    pub(super) fn new(sender: Sender, dialect: Dialect) -> Self {
        let template = sender
            .spec
            .tables()
            .and_then(|template| template.ok())
            .filter(|template| TABLE.check(template).is_ok());
        let fixed = sender.table().split(|c| c == '{' && template.is_some()).next().unwrap_or_default();
        Self {
            schema: split_table(fixed).0.map(|schema| format!("{schema}.")).unwrap_or_default(),
            naming: template.map(|template| Naming::new(&sender, Some(&template), &TABLE)),
            tables: BTreeMap::new(),
            dialect,
            sender,
            connection: None,
            epoch: 0,
            max_statement_bytes: usize::MAX,
        }
    }

    /// Reuses the connection, or opens one. Idle timeouts make the server end a frozen session, and release its locks.
    async fn connect(&mut self) -> lancer_sql_client::Result<Connection> {
        if let Some(mut connection) = self.connection.take()
            && connection.execute("SELECT 1").await.is_ok()
        {
            return Ok(connection);
        }
        let url = resolved_url(&self.sender.spec).map_err(lancer_sql_client::Error::Refused)?;
        if Dialect::of(&url) != Some(self.dialect) {
            return Err(lancer_sql_client::Error::Refused(format!(
                "the `url` does not start with {}://",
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

    /// The table of the records with a place.
    fn table(&mut self, place: &str) -> &mut Table {
        let name = || {
            if place.is_empty() { self.sender.table().to_owned() } else { format!("{}{place}", self.schema) }
        };
        self.tables.entry(place.to_owned()).or_insert_with(|| Table::new(self.dialect, &name()))
    }

    /// The places of the existing tables that this sink's events could name.
    async fn places(&mut self, connection: &mut Connection) -> lancer_sql_client::Result<Vec<String>> {
        let Some(naming) = &self.naming else {
            return Ok(Vec::from_iter(
                (!self.table("").look_up(connection).await?.is_empty()).then(String::new),
            ));
        };
        let current = if self.dialect == Dialect::Mysql { "DATABASE()" } else { "current_schema()" };
        let schema =
            self.schema.strip_suffix('.').map_or(current.to_owned(), |schema| self.dialect.literal(schema));
        let query = format!(
            "SELECT CONCAT(table_name, '') FROM information_schema.columns JOIN information_schema.tables USING (table_schema, table_name) \
             WHERE table_schema = {schema} AND table_type = 'BASE TABLE' AND column_name = '{CHANNEL_COLUMN}'"
        );
        Ok(connection
            .rows(query)
            .await?
            .into_iter()
            .flatten()
            .flatten()
            .filter(|name| name.starts_with(naming.prefix().0))
            .collect())
    }

    /// The table of commits, beside the sink's own, and the condition for this channel's row of it.
    fn own_row(&self) -> (String, String) {
        let schema = self.schema.strip_suffix('.').map(|schema| self.dialect.name(schema) + ".");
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
            self.table("")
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
        let (mut connection, mut groups, mut refusals) = (self.connect().await?, Vec::new(), Vec::new());
        // In MySQL, changing a table ends the transaction.
        for parcel in parcels {
            let mut by_place = BTreeMap::<_, Vec<_>>::new();
            parcel.records.iter().for_each(|record| by_place.entry(&record.place).or_default().push(record));
            for (place, records) in by_place {
                groups.push((
                    self.table(place).make_room(&mut connection, &parcel.columns).await?,
                    place,
                    parcel,
                    records,
                ));
            }
        }
        connection.execute("BEGIN").await?;
        if self.dialect == Dialect::Postgres {
            connection.execute("SET CONSTRAINTS ALL IMMEDIATE").await?;
        }
        for (insert, place, parcel, all) in groups {
            // MySQL would silently round a fraction.
            let (narrow, mut records) = (self.tables[place].narrow_among(&parcel.columns), Vec::new());
            for record in all {
                match narrow.iter().find(|(at, _)| has_fraction(&record.body, *at)) {
                    Some((_, name)) => refusals
                        .push((record.identity, format!("the column {name} holds only whole numbers"))),
                    None => records.push(record),
                }
            }
            let mut parts = Halving::new(&records, STATEMENT_BYTES);
            while let Some(part) = parts.next_part() {
                match self.insert(&mut connection, &insert, part).await {
                    Err(BadRow(reason)) => parts.refuse(part, reason),
                    inserted => inserted?,
                }
            }
            refusals.extend(parts.refusals);
        }
        self.connection = Some(connection);
        if self.tables.len() > MAX_KNOWN_TABLES {
            self.tables.clear();
        }
        Ok(refusals)
    }

    /// Inserts all of some records or none.
    async fn insert(
        &self,
        connection: &mut Connection,
        insert: &Insert,
        part: &[&Record],
    ) -> lancer_sql_client::Result<()> {
        let values = Vec::from_iter(part.iter().flat_map(|record| row::values(&record.body)));
        // MySQL's protocol gives each value a type and a length.
        if values.iter().map(|value| value.map_or(0, <[u8]>::len) + 8).sum::<usize>()
            > self.max_statement_bytes
        {
            return Err(BadRow("the event is larger than the server's max_allowed_packet".into()));
        }
        connection.execute("SAVEPOINT part").await?;
        let outcome = connection.insert(insert, &values).await;
        if let Err(BadRow(_)) = outcome {
            connection.execute("ROLLBACK TO SAVEPOINT part").await?;
        } else {
            outcome.clone()?;
        }
        connection.execute("RELEASE SAVEPOINT part").await?;
        outcome
    }
}

#[async_trait]
impl Target for Sql {
    fn encode(&mut self, rows: &Rows, columns: Vec<Column<'_>>, each: &mut dyn FnMut(usize, Encoded)) {
        let places = Naming::places(self.naming.as_mut(), rows, &columns);
        let columns = cells::leaves(columns);
        for (at, place) in places.into_iter().enumerate() {
            each(at, place.map(|place| (place, None, row::encode(&columns, at, &self.sender.channel))));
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

    async fn delete(&mut self, events: &[Identity]) -> Result<()> {
        let dialect = self.dialect;
        let row = |Identity { received_ms, producer, seq }: &Identity| {
            format!("('{}', '{producer:032x}', {seq})", datetime(&timestamp(*received_ms).to_string()))
        };
        let condition = format!(
            "{CHANNEL_COLUMN} = {} AND (_received, _producer, _seq) IN ({})",
            dialect.literal(&self.sender.channel),
            Vec::from_iter(events.iter().map(row)).join(",")
        );
        let delete = async {
            let mut connection = self.connect().await?;
            for place in self.places(&mut connection).await? {
                let table = dialect.table(&self.table(&place).name);
                connection.execute(format!("DELETE FROM {table} WHERE {condition}")).await?;
            }
            Ok(())
        };
        delete.await.map_err(|error| failed(dialect, error))
    }

    async fn scan(&mut self, since_ms: i64, each: Visitor<'_>) -> Result<()> {
        let dialect = self.dialect;
        let received_ms = match dialect {
            Dialect::Mysql => "TIMESTAMPDIFF(MICROSECOND, '1970-01-01', _received) DIV 1000",
            _ => "CAST(EXTRACT(EPOCH FROM _received) * 1000 AS BIGINT)",
        };
        let condition = format!(
            "{CHANNEL_COLUMN} = {} AND _received >= '{}'",
            dialect.literal(&self.sender.channel),
            datetime(&timestamp(since_ms).to_string())
        );
        let mut visit = |row: Vec<Option<String>>| {
            let received_ms = row[0].as_deref().and_then(|ms| ms.parse().ok());
            each((received_ms.unwrap_or(since_ms), identity::parse(row[1].as_deref(), row[2].as_deref())));
        };
        let scan = async {
            let mut connection = self.connect().await?;
            for place in self.places(&mut connection).await? {
                let table = dialect.table(&self.table(&place).name);
                connection
                    .each_row(
                        format!("SELECT {received_ms}, _producer, _seq FROM {table} WHERE {condition}"),
                        &mut visit,
                    )
                    .await?;
            }
            Ok(())
        };
        scan.await.map_err(|error| failed(dialect, error))
    }
}
