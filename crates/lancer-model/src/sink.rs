//! One destination of a stream. `docs/sinks.md` is the reference.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::spec::is_default;
use crate::{Period, Template, one_or_many};

const MAX_PARTITION_COLUMNS: usize = 4;
const COMMON_KEYS: [&str; 5] = ["type", "url", "where", "commit_interval", "on_full"];

/// One destination of a stream.
#[derive(Debug, Clone, PartialEq, Default, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct SinkSpec {
    /// What kind of store it is.
    #[serde(rename = "type")]
    pub kind: SinkType,
    /// The store's URL. Without it, files go under the data directory. A directory's URL may contain a `{field}`.
    #[serde(default, alias = "path", skip_serializing_if = "Option::is_none")]
    pub url: Option<String>,
    /// Kafka's brokers, in place of a `url`.
    #[serde(default, deserialize_with = "one_or_many", skip_serializing_if = "is_default")]
    #[schema(value_type = crate::Names)]
    pub brokers: Vec<String>,
    /// The URL of an Iceberg REST catalog. Without it, Lancer keeps the table itself, in the directory of `url`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub catalog: Option<String>,
    /// How many of its snapshots an Iceberg table keeps. By default 100.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub snapshots: Option<u32>,
    /// Client settings for S3, HDFS, Kafka or an Iceberg catalog, under that client's own names.
    #[serde(default, skip_serializing_if = "is_default")]
    pub properties: BTreeMap<String, String>,
    /// Headers to send with each HTTP request.
    #[serde(default, skip_serializing_if = "is_default")]
    pub headers: BTreeMap<String, String>,
    /// The path, on the server, of the CA certificate that signed an HTTPS store's certificate.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub ca_cert: Option<String>,
    /// Elasticsearch's index. The stream's name by default.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub index: Option<Template>,
    /// Kafka's topic. The stream's name by default.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub topic: Option<Template>,
    /// The field whose value is a Kafka record's key, or the start of an HBase row key.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub key: Option<String>,
    /// The database or HBase table. The stream's name by default. It may contain a `{field}`. With an Iceberg
    /// `catalog` it is `NAMESPACE.NAME`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub table: Option<String>,
    /// HBase's column family.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub family: Option<String>,
    /// How rows are written to files.
    #[serde(default, skip_serializing_if = "is_default")]
    pub format: FileFormat,
    /// The fields whose values become subdirectories within each hour.
    #[serde(default, deserialize_with = "one_or_many", skip_serializing_if = "is_default")]
    #[schema(value_type = crate::Names)]
    pub partition_by: Vec<String>,
    /// How long an hour's files are kept.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub retention: Option<Period>,
    /// The Hive table that the files are registered in.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub hive: Option<HiveSpec>,
    /// Only rows for which this SQL predicate is true are delivered.
    #[serde(default, rename = "where", skip_serializing_if = "Option::is_none")]
    pub filter: Option<String>,
    /// The longest that an event waits for its commit. By default 30s for files and Iceberg, and otherwise 1s.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub commit_interval: Option<Period>,
    /// How long after its end an hour is complete. By default 5m.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub grace: Option<Period>,
    /// Where to put events that arrive after their hour's grace.
    #[serde(default, skip_serializing_if = "is_default")]
    pub late: Late,
    /// What happens when this sink's backlog fills the stream's quota.
    #[serde(default, skip_serializing_if = "is_default")]
    pub on_full: OnFull,
}

impl SinkSpec {
    /// The longest that an event waits for its commit.
    pub fn commit_interval(&self) -> Period {
        self.commit_interval.unwrap_or(Period::seconds(if self.kind.has_files() { 30 } else { 1 }))
    }

    /// How long after its end an hour is complete.
    pub fn grace(&self) -> Period {
        self.grace.unwrap_or(Period::seconds(300))
    }

    /// Whether it writes Parquet, which can be queried.
    pub fn has_parquet(&self) -> bool {
        self.kind.has_files() && self.format == FileFormat::Parquet
    }

    /// Whether it writes to a directory of its own, which `url` names.
    pub fn has_directory(&self) -> bool {
        self.kind.has_files() && self.catalog.is_none()
    }

    /// The fields that it names, other than in its `where`.
    pub fn fields(&self) -> Vec<String> {
        let others = Vec::from_iter(self.tables().into_iter().chain(self.routes()).flatten());
        let of_names = self.index.iter().chain(&self.topic).chain(&others).flat_map(Template::fields);
        self.partition_by.iter().chain(&self.key).cloned().chain(of_names.map(str::to_owned)).collect()
    }

    /// Returns the template of its table names, without the schema or namespace, if `table` contains a field.
    pub fn tables(&self) -> Option<Result<Template, String>> {
        let (table, mark) = (self.table.as_ref()?, if self.kind == SinkType::Hbase { ':' } else { '.' });
        let start = table[..table.find('{')?].find(mark).map_or(0, |at| at + 1);
        Some(table[start..].parse())
    }

    /// The `url` of the directory that has all its files. That is the part before any directory with a `{field}`.
    pub fn root(&self) -> Option<&str> {
        let url = self.url.as_deref()?;
        let is_own = |root: &&str| !root.ends_with(":/") && !root.trim_matches(['.', '/']).is_empty();
        Some(self.routes_start().map(|at| &url[..at]).filter(is_own).unwrap_or(url))
    }

    /// Returns the template of the rest of a directory's `url`, from its `/` on, if the `url` contains a field.
    pub fn routes(&self) -> Option<Result<Template, String>> {
        Some(self.url.as_ref()?[self.routes_start()?..].trim_end_matches('/').parse())
    }

    fn routes_start(&self) -> Option<usize> {
        let url = self.url.as_ref().filter(|_| self.kind == SinkType::Files)?;
        let (brace, _) = url.match_indices('{').find(|(at, _)| !url[..*at].ends_with('$'))?;
        Some(url[..brace].rfind('/').unwrap_or(0))
    }

    /// Validates the sink's settings. An error includes the key at fault.
    pub(crate) fn check(&self) -> Result<(), (String, String)> {
        let (kind, own) = (self.kind, self.kind.keys());
        let require = |holds: bool, key: &str, problem: &str| {
            if holds { Ok(()) } else { Err((format!("{key}:"), problem.to_owned())) }
        };
        for key in serde_json::json!(self).as_object().into_iter().flat_map(|given| given.keys()) {
            let problem =
                format!("a sink of type {kind} has no `{key}`; its own keys are {}", own.join(", "));
            require(COMMON_KEYS.iter().chain(own).any(|known| known == key), key, &problem)?;
        }
        let places = usize::from(self.url.is_some()) + usize::from(!self.brokers.is_empty());
        let place = if kind == SinkType::Kafka { "either `brokers` or a `url`" } else { "a `url`" };
        require(kind.has_files() || places == 1, "type", &format!("a sink of type {kind} needs {place}"))?;
        if kind == SinkType::Iceberg {
            self.check_iceberg(require)?;
        }
        require(
            !self.brokers.iter().any(|broker| broker.contains(['@', '?'])),
            "brokers",
            "each broker must be HOST:PORT; give credentials in `properties`, or in a `url`",
        )?;
        require(
            self.hive.as_ref().is_none_or(|hive| !hive.table.contains('{') && self.routes().is_none()),
            "hive",
            "a Hive table has one name and one directory, so it takes no `{field}`; `partition_by` gives each value a partition",
        )?;
        require(
            self.commit_interval().ms() >= 100,
            "commit_interval",
            "the shortest commit interval is 100ms",
        )?;
        let is_kept = |retention: Period| retention.ms() >= self.grace().ms().max(3_600_000);
        require(
            self.retention.is_none_or(is_kept),
            "retention",
            "`retention` must be at least an hour, and at least the `grace`",
        )?;
        let names: BTreeSet<_> = self.partition_by.iter().map(|field| partition_name(field)).collect();
        require(
            self.partition_by.len() <= MAX_PARTITION_COLUMNS && names.len() == self.partition_by.len(),
            "partition_by",
            &format!("`partition_by` takes up to {MAX_PARTITION_COLUMNS} different fields"),
        )?;
        require(
            names.iter().all(|name| name.len() <= 50 && name != "dt" && name != "hour" && !name.is_empty()),
            "partition_by",
            "files are always divided by dt and hour; name other fields, each with 1 to 50 letters or digits",
        )?;
        require(
            self.hive.is_none() || self.format == FileFormat::Parquet,
            "hive",
            "a Hive table needs Parquet",
        )
    }

    fn check_iceberg<E>(&self, require: impl Fn(bool, &str, &str) -> Result<(), E>) -> Result<(), E> {
        let is_name = |table: &String| {
            table.contains('.') && table.split('.').all(|part| !part.is_empty() && !part.contains('{'))
        };
        match &self.catalog {
            Some(catalog) => {
                let is_url = ["http://", "https://", "${"].iter().any(|start| catalog.starts_with(start));
                require(
                    is_url && !catalog.contains('@'),
                    "catalog",
                    "`catalog` must be a URL such as https://HOST/api/catalog; credentials go in `properties`",
                )?;
                require(
                    self.table.as_ref().is_some_and(is_name),
                    "catalog",
                    "a sink with a `catalog` needs a `table`, written NAMESPACE.NAME",
                )?;
            }
            None => require(
                self.table.is_none(),
                "table",
                "`table` needs a `catalog`; Lancer's own catalog calls the table lancer.STREAM",
            )?,
        }
        let has_field = |url: &String| url.replace("${", "").contains('{');
        require(
            !self.url.as_ref().is_some_and(has_field),
            "url",
            "a table has one directory, so it takes no `{field}`; use `partition_by`",
        )?;
        require(
            !self.partition_by.iter().any(|field| field.ends_with(')')),
            "partition_by",
            "`partition_by` takes the names of fields, and no functions; a table is always partitioned by day",
        )?;
        require(
            self.snapshots.is_none_or(|kept| (1..=10_000).contains(&kept)),
            "snapshots",
            "`snapshots` must be from 1 to 10000",
        )
    }

    /// Its settings that may hold secrets, each with a name for it.
    pub(crate) fn secrets(&mut self) -> impl Iterator<Item = (&str, &mut String)> {
        let is_secret = |key: &str| {
            ["secret", "password", "token", "sse_", "jaas", "credential"]
                .iter()
                .any(|word| key.to_lowercase().contains(word))
        };
        let is_in_url =
            |url: &str| url.contains("://") && (url.contains('@') || is_secret(url) || url.ends_with("***"));
        let has_user = !self.kind.has_files()
            || self.url.as_ref().is_some_and(|url| url.contains('@') || url.ends_with("***"));
        let url = self.url.as_mut().filter(|url| has_user && is_in_url(url)).map(|url| ("url", url));
        let properties = self.properties.iter_mut().filter(move |(key, _)| is_secret(key));
        properties.chain(&mut self.headers).map(|(key, value)| (key.as_str(), value)).chain(url)
    }
}

/// Returns the name of a `partition_by` field in directories and in Hive. Readers skip names that start with `_`.
pub fn partition_name(field: &str) -> String {
    let plain = field.chars().map(|c| if c.is_ascii_alphanumeric() { c.to_ascii_lowercase() } else { '_' });
    plain.skip_while(|c| *c == '_').collect()
}

/// A table in a Hive metastore.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct HiveSpec {
    /// `thrift://HOST:PORT`, or several separated by commas.
    pub metastore: String,
    /// `DATABASE.TABLE`.
    pub table: String,
}

/// The kinds of sink.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Default, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum SinkType {
    /// Files in a directory for each hour.
    #[default]
    Files,
    /// An Apache Iceberg table.
    Iceberg,
    /// Elasticsearch or OpenSearch.
    #[serde(alias = "opensearch")]
    Elasticsearch,
    /// HBase, through its REST gateway.
    Hbase,
    /// MySQL or MariaDB.
    #[serde(alias = "mariadb")]
    Mysql,
    /// PostgreSQL.
    #[serde(alias = "postgresql")]
    Postgres,
    /// A Kafka topic, with a record for each event.
    Kafka,
}

/// The stores that take a record for each event.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[expect(missing_docs, reason = "they are those of `SinkType`")]
pub enum RecordStore {
    Elasticsearch,
    Hbase,
    Mysql,
    Postgres,
    Kafka,
}

impl SinkType {
    /// Whether it writes files: a directory of them, or an Iceberg table.
    pub fn has_files(self) -> bool {
        self.records().is_none()
    }

    /// The store that takes its records. `None` if it writes files.
    pub fn records(self) -> Option<RecordStore> {
        match self {
            Self::Files | Self::Iceberg => None,
            Self::Elasticsearch => Some(RecordStore::Elasticsearch),
            Self::Hbase => Some(RecordStore::Hbase),
            Self::Mysql => Some(RecordStore::Mysql),
            Self::Postgres => Some(RecordStore::Postgres),
            Self::Kafka => Some(RecordStore::Kafka),
        }
    }

    fn keys(self) -> &'static [&'static str] {
        match self {
            Self::Files => &["format", "partition_by", "grace", "late", "retention", "hive", "properties"],
            Self::Iceberg => &[
                "catalog",
                "table",
                "partition_by",
                "grace",
                "retention",
                "snapshots",
                "properties",
                "headers",
                "ca_cert",
            ],
            Self::Elasticsearch => &["index", "headers", "ca_cert"],
            Self::Hbase => &["table", "family", "key", "headers", "ca_cert"],
            Self::Mysql | Self::Postgres => &["table"],
            Self::Kafka => &["brokers", "topic", "key", "properties"],
        }
    }
}

impl fmt::Display for SinkType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&format!("{self:?}").to_lowercase())
    }
}

/// How a `files` sink writes rows.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Default, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum FileFormat {
    /// Parquet with zstd.
    #[default]
    Parquet,
    /// A JSON object on each line.
    #[serde(alias = "json")]
    Ndjson,
}

/// Where late events go.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Default, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum Late {
    /// To the hour that they happened in, even though it is marked complete.
    #[default]
    EventHour,
    /// To the hour that they arrived in, so that a marked hour never changes.
    ArrivalHour,
}

/// What happens when a sink's backlog fills its stream's quota.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Default, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum OnFull {
    /// Producers are pushed back, and nothing is lost.
    #[default]
    Block,
    /// The sink misses the oldest events, which the ledger counts as lost.
    Skip,
}
