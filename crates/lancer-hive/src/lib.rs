//! The few calls that Lancer makes to a Hive metastore, of version 2.3 or later.
//!
//! Its tables are external, so the metastore never moves or deletes a file. Every call can be repeated.
//! The numbers are those of the fields in `hive_metastore.thrift`.

mod columns;
mod thrift;

pub use thrift::rewrite_answer;

use std::io;

use arrow::datatypes::Schema;
use thrift::{Connection, Value};

/// The longest partition name that a metastore can store, such as `dt=2026-12-01/hour=08/country=NZ`.
pub const MAX_PARTITION_NAME_BYTES: usize = 767;

const PARQUET: &str = "org.apache.hadoop.hive.ql.io.parquet";
/// A partition comes with all its table's columns, and a metastore may limit how many one call can ask for.
const PARTITIONS_AT_ONCE: usize = 100;

// Field ids of a `Table`.
const STORAGE: i16 = 7;
const PARTITION_KEYS: i16 = 8;
// Field ids of a `StorageDescriptor`.
const COLUMNS: i16 = 1;
const LOCATION: i16 = 2;
const INPUT_FORMAT: i16 = 3;

/// A table's name, and where its metastore is.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Address {
    hosts: Vec<String>,
    database: String,
    name: String,
}

impl Address {
    /// From `thrift://HOST:PORT`, or several with commas between, and `DATABASE.TABLE`.
    pub fn new(metastore: &str, table: &str) -> Result<Self, String> {
        let host = |url: &str| {
            let host = url
                .trim()
                .strip_prefix("thrift://")
                .or(url.trim().strip_prefix("hive://"))?
                .trim_end_matches('/');
            let has_port = host.rsplit_once(':').is_some_and(|(_, port)| port.parse::<u16>().is_ok());
            (!host.is_empty() && !host.contains(['/', '@']))
                .then(|| format!("{host}{}", if has_port { "" } else { ":9083" }))
        };
        let hosts = metastore
            .split(',')
            .map(host)
            .collect::<Option<_>>()
            .ok_or("write a metastore as thrift://HOST:PORT")?;
        let (database, name) = table.split_once('.').unwrap_or(("default", table));
        if !columns::is_plain(database) || !columns::is_plain(name) {
            return Err(
                "write a Hive table as DATABASE.TABLE, with only letters, digits and `_` in each name".into(),
            );
        }
        Ok(Self { hosts, database: database.to_lowercase(), name: name.to_lowercase() })
    }

    /// From `thrift://HOST:PORT/DATABASE.TABLE`, or from a metastore's URL and a table.
    pub fn from_url(url: &str, table: Option<&str>) -> Result<Self, String> {
        let in_url =
            url.rsplit_once('/').filter(|(metastore, table)| metastore.contains("://") && !table.is_empty());
        let (metastore, table) = in_url
            .or(table.map(|table| (url, table)))
            .ok_or("write a Hive table as thrift://HOST:PORT/DATABASE.TABLE")?;
        Self::new(metastore, table)
    }

    /// The table's own name.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// Connects to the first metastore that answers, and looks the table up.
    pub async fn open(&self) -> io::Result<Table> {
        let mut failure: Option<io::Error> = None;
        for host in &self.hosts {
            let mut table = match Connection::open(host).await {
                Ok(connection) => Table { connection, address: self.clone(), stored: None },
                Err(error) => {
                    failure = failure.or(Some(error));
                    continue;
                }
            };
            // A metastore that is hung, or has lost its database, still accepts connections.
            match table.look_up().await {
                Ok(()) => return Ok(table),
                Err(error) => failure = Some(error),
            }
        }
        Err(failure.unwrap_or_else(|| io::ErrorKind::NotFound.into()))
    }
}

/// A table, which may not exist yet.
#[derive(Debug)]
pub struct Table {
    connection: Connection,
    address: Address,
    stored: Option<Value>,
}

/// What a table should be.
#[derive(Debug, Clone, Copy)]
pub struct Layout<'a> {
    /// The URI of its directory.
    pub location: &'a str,
    /// The names of its partition columns, which hold text.
    pub partition_keys: &'a [String],
}

fn refused((_, message): (i16, String)) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidInput, message.lines().next().unwrap_or_default())
}

/// Explains refused partitions. A metastore on MySQL has Latin-1 columns by default, and its error does not say so.
fn partitions_refused(failure: (i16, String), partitions: &[(Vec<String>, String)]) -> io::Error {
    let cause = refused(failure);
    let Some((_, directory)) =
        partitions.iter().find(|(_, directory)| directory.chars().any(|c| c > '\u{ff}'))
    else {
        return cause;
    };
    let hint =
        "if the metastore is on MySQL, convert its PART_NAME, PART_KEY_VAL and LOCATION columns to UTF-8";
    io::Error::new(cause.kind(), format!("{cause}; `{directory}` is not Latin-1, so {hint}"))
}

/// Treats the exception with this field number as success.
fn allowing(exception: i16, outcome: Result<Value, (i16, String)>) -> io::Result<()> {
    outcome.err().filter(|(thrown, _)| *thrown != exception).map_or(Ok(()), |failure| Err(refused(failure)))
}

fn column(name: &str, kind: &str) -> Value {
    Value::of([(1, Value::text(name)), (2, Value::text(kind))])
}

/// A URI without its name node, which a metastore may spell differently.
fn place(uri: &str) -> &str {
    let path = uri.strip_prefix("hdfs://").and_then(|rest| rest.find('/').map(|at| &rest[at..]));
    path.or(uri.strip_prefix("file:")).unwrap_or(uri).trim_matches('/')
}

impl Table {
    fn names(&self, first: i16) -> thrift::Fields {
        [(first, Value::text(&self.address.database)), (first + 1, Value::text(&self.address.name))].into()
    }

    async fn look_up(&mut self) -> io::Result<()> {
        self.stored = match self.connection.call("get_table_req", [(1, Value::of(self.names(1)))]).await? {
            Ok(result) => Some(result.field(1).clone()),
            Err((2, _)) => None,
            Err(failure) => return Err(refused(failure)),
        };
        Ok(())
    }

    fn stored(&self) -> io::Result<&Value> {
        let Address { database, name, .. } = &self.address;
        self.stored.as_ref().ok_or_else(|| refused((0, format!("there is no table {database}.{name}"))))
    }

    fn require_parquet(&self) -> io::Result<()> {
        match self.stored()?.field(STORAGE).field(INPUT_FORMAT).as_text().starts_with(PARQUET) {
            true => Ok(()),
            false => Err(refused((0, "the table is not stored as Parquet".into()))),
        }
    }

    /// Fails if the table exists and describes other files than `layout` does.
    pub fn check(&self, layout: Layout<'_>) -> io::Result<()> {
        let Some(table) = &self.stored else { return Ok(()) };
        let keys: Vec<_> =
            table.field(PARTITION_KEYS).items().iter().map(|key| key.field(1).as_text()).collect();
        let fault = if place(table.field(STORAGE).field(LOCATION).as_text()) != place(layout.location) {
            "has another location".to_owned()
        } else if keys != layout.partition_keys {
            format!("is partitioned by ({}), not ({})", keys.join(", "), layout.partition_keys.join(", "))
        } else {
            return self.require_parquet();
        };
        Err(refused((0, format!("the table exists and {fault}; drop it, or name another"))))
    }

    /// Creates the table and its database if need be. Columns are added and change their types, and none is removed.
    pub async fn ensure(&mut self, layout: Layout<'_>, schema: &Schema) -> io::Result<()> {
        let wanted: Vec<_> =
            columns::of(schema.fields()).filter(|(name, _)| !layout.partition_keys.contains(name)).collect();
        if self.stored.is_none() {
            self.create(layout, &wanted).await?;
        }
        self.check(layout)?;
        let table = self.stored()?.clone();
        let storage = table.field(STORAGE);
        let mut all = storage.field(COLUMNS).items().to_vec();
        for (name, kind) in &wanted {
            match all.iter_mut().find(|known| known.field(1).as_text() == name) {
                Some(known) => *known = known.clone().with(2, Value::text(kind)),
                None => all.push(column(name, kind)),
            }
        }
        if all == storage.field(COLUMNS).items() {
            return Ok(());
        }
        // Without this setting, a struct could never gain a member. It applies to this connection, and its name varies.
        for prefix in ["", "hive."] {
            let key = format!("{prefix}metastore.disallow.incompatible.col.type.changes");
            _ = self
                .connection
                .call("setMetaConf", [(1, Value::text(&key)), (2, Value::text("false"))])
                .await?;
        }
        let mut arguments = self.names(1);
        arguments.extend([
            (3, table.clone().with(STORAGE, storage.clone().with(COLUMNS, Value::structs(all)))),
            (4, Value::bool(true)),
        ]);
        self.connection.call("alter_table_with_cascade", arguments).await?.map_err(refused)?;
        self.look_up().await
    }

    async fn create(&mut self, layout: Layout<'_>, columns: &[(String, String)]) -> io::Result<()> {
        const ALREADY_EXISTS: i16 = 1;
        let database = Value::text(&self.address.database);
        if self.connection.call("get_database", [(1, database.clone())]).await?.is_err() {
            let new = Value::of([(1, database.clone()), (4, Value::map(&[]))]);
            allowing(ALREADY_EXISTS, self.connection.call("create_database", [(1, new)]).await?)?;
        }
        let serde = [
            (2, Value::text(&format!("{PARQUET}.serde.ParquetHiveSerDe"))),
            (3, Value::map(&[["serialization.format", "1"]])),
        ];
        let storage = Value::of([
            (COLUMNS, Value::structs(columns.iter().map(|(name, kind)| column(name, kind)))),
            (LOCATION, Value::text(layout.location)),
            (INPUT_FORMAT, Value::text(&format!("{PARQUET}.MapredParquetInputFormat"))),
            (4, Value::text(&format!("{PARQUET}.MapredParquetOutputFormat"))),
            (6, Value::i32(-1)),
            (7, Value::of(serde)),
            (8, Value::texts(&[])),
            (9, Value::structs([])),
            (10, Value::map(&[])),
        ]);
        let table = Value::of([
            (1, Value::text(&self.address.name)),
            (2, database),
            (3, Value::text("lancer")),
            (STORAGE, storage),
            (PARTITION_KEYS, Value::structs(layout.partition_keys.iter().map(|key| column(key, "string")))),
            (9, Value::map(&[["EXTERNAL", "TRUE"], ["DO_NOT_UPDATE_STATS", "true"]])),
            (12, Value::text("EXTERNAL_TABLE")),
        ]);
        allowing(ALREADY_EXISTS, self.connection.call("create_table", [(1, table)]).await?)?;
        self.look_up().await
    }

    /// Registers partitions, each with its values and its directory within the table's, unless they are known.
    pub async fn add_partitions(&mut self, partitions: &[(Vec<String>, String)]) -> io::Result<()> {
        let storage = self.stored()?.field(STORAGE).clone();
        let root = storage.field(LOCATION).as_text().trim_end_matches('/');
        for some in partitions.chunks(PARTITIONS_AT_ONCE) {
            let partition = |(values, directory): &(Vec<String>, String)| {
                let storage = storage.clone().with(LOCATION, Value::text(&format!("{root}/{directory}")));
                let parameters = Value::map(&[["DO_NOT_UPDATE_STATS", "true"]]);
                Value::of(self.names(2)).with(1, Value::texts(values)).with(6, storage).with(7, parameters)
            };
            let request = Value::of(self.names(1)).with(3, Value::structs(some.iter().map(partition)));
            let request = [(1, request.with(4, Value::bool(true)).with(5, Value::bool(false)))];
            // Another node may be adding one of them at this moment.
            if self.connection.call("add_partitions_req", request.clone()).await?.is_err() {
                let added = self.connection.call("add_partitions_req", request).await?;
                added.map_err(|failure| partitions_refused(failure, some))?;
            }
        }
        Ok(())
    }

    /// Forgets a partition, if it is known.
    pub async fn drop_partition(&mut self, values: &[String]) -> io::Result<()> {
        const NO_SUCH_OBJECT: i16 = 1;
        let mut arguments = self.names(1);
        arguments.extend([(3, Value::texts(values)), (4, Value::bool(false))]);
        allowing(NO_SUCH_OBJECT, self.connection.call("drop_partition", arguments).await?)
    }

    /// The URIs of the directories that hold a Parquet table's files: its own, or each partition's. Each is paired with its
    /// partition's name, such as `dt=2026-12-01/hour=08`, which is empty if the table has none.
    pub async fn locations(&mut self) -> io::Result<Vec<(String, String)>> {
        self.require_parquet()?;
        let (table, location) =
            (self.stored()?, |storage: &Value| storage.field(LOCATION).as_text().to_owned());
        if table.field(PARTITION_KEYS).items().is_empty() {
            return Ok(vec![(String::new(), location(table.field(STORAGE)))]);
        }
        let escaped = |text: &Value| text.as_text().replace('%', "%25").replace('/', "%2F");
        let keys =
            Vec::from_iter(table.field(PARTITION_KEYS).items().iter().map(|key| escaped(key.field(1))));
        let mut arguments = self.names(1);
        arguments.insert(3, Value::i16(-1));
        let names = self.connection.call("get_partition_names", arguments).await?.map_err(refused)?;
        let names: Vec<_> = names.items().iter().map(|name| name.as_text().to_owned()).collect();
        let mut locations = Vec::new();
        for some in names.chunks(PARTITIONS_AT_ONCE) {
            let mut arguments = self.names(1);
            arguments.insert(3, Value::texts(some));
            let partitions =
                self.connection.call("get_partitions_by_names", arguments).await?.map_err(refused)?;
            for partition in partitions.items() {
                let steps = keys
                    .iter()
                    .zip(partition.field(1).items())
                    .map(|(key, value)| format!("{key}={}", escaped(value)));
                locations.push((Vec::from_iter(steps).join("/"), location(partition.field(6))));
            }
        }
        Ok(locations)
    }
}

#[cfg(test)]
mod tests {
    use tokio::io::AsyncWriteExt;
    use tokio::net::TcpListener;

    use super::*;

    /// A metastore that answers `set_ugi` and one more call with the exception of this number.
    async fn throwing(exception: u8) -> String {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = format!("thrift://{}", listener.local_addr().unwrap());
        tokio::spawn(async move {
            let (mut socket, _) = listener.accept().await.unwrap();
            let answer = [0x80, 1, 0, 2, 0, 0, 0, 0, 0, 0, 0, 1, 12, 0, exception, 0, 0];
            socket.write_all(&answer.repeat(2)).await.unwrap();
            _ = tokio::io::copy(&mut socket, &mut tokio::io::sink()).await;
        });
        url
    }

    #[test]
    fn a_refusal_names_the_partition_that_latin_1_cannot_hold() {
        let refusal = |directories: &[&str]| {
            let partitions: Vec<_> =
                directories.iter().map(|name| (Vec::new(), (*name).to_owned())).collect();
            partitions_refused((3, "no".into()), &partitions).to_string()
        };
        assert_eq!(refusal(&["city=Zürich"]), "no");
        assert!(refusal(&["city=Zürich", "city=上海"]).starts_with("no; `city=上海` is not Latin-1"));
    }

    #[tokio::test]
    async fn a_metastore_that_connects_and_then_fails_gives_way_to_the_next() {
        let (broken, without_table) = (throwing(1).await, throwing(2).await);
        let address = Address::new(&format!("{broken},{without_table}"), "d.t").unwrap();
        assert!(address.open().await.unwrap().stored.is_none());
    }
}
