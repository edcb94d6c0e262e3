//! Creating a sink's table, and extending it as its stream's schema grows. Nothing is ever dropped or narrowed.

use std::collections::{HashMap, HashSet};

use lancer_model::{CHANNEL_COLUMN, Type};
use lancer_sql_client::{Connection, Dialect, Error, Insert, InsertColumn, Result, split_table};

/// The primary key of a table in MySQL.
const ROW_COLUMN: &str = "_lancer_row";
/// Names that a field cannot have: the primary key, and the system columns of PostgreSQL and InnoDB.
const RESERVED: [&str; 11] = [
    ROW_COLUMN,
    "tableoid",
    "xmin",
    "cmin",
    "xmax",
    "cmax",
    "ctid",
    "db_row_id",
    "db_trx_id",
    "db_roll_ptr",
    "fts_doc_id",
];
const MYSQL_MAX_SCALE: u8 = 30;
const INTEGERS: [&str; 6] = ["bigint", "integer", "int", "mediumint", "smallint", "tinyint"];

/// A table's columns, by lower-case name.
type Columns = HashMap<String, Column>;

pub(super) struct Column {
    name: String,
    is_integer: bool,
    /// Whether it is a `BIGINT` or a `DECIMAL` and nothing more, as Lancer makes them.
    is_plain: bool,
    /// In MySQL, a `DECIMAL`'s digits before and after the point.
    digits: Option<(u8, u8)>,
    /// In PostgreSQL, the column's type, unless it is a kind of text.
    cast: Option<String>,
}

pub(super) struct Table {
    dialect: Dialect,
    pub(super) name: String,
    /// The table's columns at the last look-up.
    columns: Columns,
    /// Integer columns that have been given floats, and would lose something if they were widened.
    narrow: HashSet<String>,
}

/// The column name for a dotted field name. A name that either database rejects is truncated, and gets a hash suffix.
fn column_name(path: &str) -> String {
    // MySQL treats `İ` as `i`.
    let is_plain = |c: char| c.len_utf8() < 4 && c.to_lowercase().len() == 1;
    if path.len() < 64
        && path.chars().all(is_plain)
        && !path.ends_with(' ')
        && !RESERVED.iter().any(|name| name.eq_ignore_ascii_case(path))
    {
        return path.to_owned();
    }
    format!(
        "{}_{}",
        path[..path.floor_char_boundary(54)].replace(|c| !is_plain(c), "_"),
        &blake3::hash(path.as_bytes()).to_hex()[..8]
    )
}

impl Table {
    pub(super) fn new(dialect: Dialect, name: &str) -> Self {
        Self { dialect, name: name.to_owned(), columns: Columns::new(), narrow: HashSet::new() }
    }

    fn type_of(&self, path: &str, kind: Type) -> String {
        let [mysql, postgres] = match kind {
            Type::Int => ["BIGINT", "BIGINT"],
            Type::Float => ["DOUBLE", "DOUBLE PRECISION"],
            Type::Bool => ["BOOLEAN", "BOOLEAN"],
            Type::Timestamp => ["DATETIME(6)", "TIMESTAMPTZ"],
            Type::Decimal(precision, scale) if scale <= MYSQL_MAX_SCALE => {
                [&*format!("DECIMAL({precision},{scale})"), "NUMERIC"]
            }
            Type::Decimal(..) => ["LONGTEXT", "NUMERIC"],
            Type::Date => ["DATE", "DATE"],
            Type::Binary => ["LONGBLOB", "BYTEA"],
            // `_extra` may have a key twice, of which a JSON column would keep one.
            Type::Json | Type::List | Type::Map if path != "_extra" => ["JSON", "JSONB"],
            _ if [CHANNEL_COLUMN, "_producer"].contains(&path) => ["VARCHAR(300)", "TEXT"],
            _ => ["LONGTEXT", "TEXT"],
        };
        if self.dialect == Dialect::Mysql { mysql } else { postgres }.to_owned()
    }

    /// Reads the table's columns. A missing table has none.
    pub(super) async fn look_up(&self, connection: &mut Connection) -> Result<Columns> {
        let (dialect, (schema, name)) = (self.dialect, split_table(&self.name));
        let rows = if dialect == Dialect::Mysql {
            let schema = schema.map_or("DATABASE()".to_owned(), |schema| dialect.literal(schema));
            let own = format!("table_schema = {schema} AND table_name = {}", dialect.literal(name));
            let engine = format!(
                "SELECT engine FROM information_schema.tables JOIN information_schema.engines USING (engine) WHERE {own} AND transactions = 'NO'"
            );
            if let Some(engine) = connection.value(engine).await? {
                return Err(Error::Refused(format!(
                    "table {} uses the engine {engine}, which has no transactions; use InnoDB",
                    self.name
                )));
            }
            let is_plain = "column_type NOT LIKE '%unsigned%' AND is_nullable = 'YES' AND COALESCE(column_default, 'NULL') = 'NULL' AND CONCAT(column_comment, extra) = ''";
            connection
                .rows(format!("SELECT column_name, IF(data_type = 'decimal', CONCAT('decimal(', numeric_precision, ',', numeric_scale, ')'), data_type), IF({is_plain}, 'plain', ''), NULL FROM information_schema.columns WHERE {own}"))
                .await?
        } else {
            let own = format!(
                "attrelid = to_regclass({}) AND attnum > 0 AND NOT attisdropped",
                dialect.literal(&dialect.table(&self.name))
            );
            connection
                .rows(format!("SELECT attname, format_type(atttypid, NULL), CASE WHEN attnotnull OR atthasdef THEN '' ELSE 'plain' END, (SELECT format_type(oid, -1) FROM pg_type WHERE oid = atttypid AND typcategory <> 'S') FROM pg_attribute WHERE {own}"))
                .await?
        };
        let column = |mut row: Vec<Option<String>>| {
            let (cast, plain, kind, name) = (row.pop()?, row.pop()??, row.pop()??, row.pop()??);
            let digits = kind.strip_prefix("decimal(").and_then(|rest| {
                let (precision, scale) = rest.trim_end_matches(')').split_once(',')?;
                Some((precision.parse::<u8>().ok()? - scale.parse::<u8>().ok()?, scale.parse().ok()?))
            });
            let (is_integer, is_plain) = (
                INTEGERS.contains(&kind.as_str()),
                (kind == "bigint" || digits.is_some()) && plain == "plain",
            );
            Some((name.to_lowercase(), Column { name, is_integer, is_plain, digits, cast }))
        };
        Ok(rows.into_iter().filter_map(column).collect())
    }

    /// The type that a numeric column needs to also hold values of `kind`. `definition` is the SQL type of `kind`.
    fn wider(&self, have: &Column, kind: Type, definition: &str) -> Option<String> {
        let digits = have.digits.filter(|_| have.is_plain).or(have.is_integer.then_some((19, 0)));
        match (kind, digits) {
            _ if self.narrow.contains(&have.name) => None,
            (Type::Float, _) if have.is_integer => Some(definition.to_owned()),
            // A `DOUBLE` would round the decimals that are there, and the column as it is would round the floats.
            (Type::Float, Some((..=35, ..MYSQL_MAX_SCALE))) => Some("DECIMAL(65,30)".into()),
            (Type::Decimal(precision, scale), Some((whole, places)))
                if scale > places || precision - scale > whole =>
            {
                let (whole, places) = (whole.max(precision - scale), places.max(scale));
                Some(match self.dialect {
                    Dialect::Mysql if places <= MYSQL_MAX_SCALE && whole + places <= 65 => {
                        format!("DECIMAL({},{places})", whole + places)
                    }
                    Dialect::Mysql => "LONGTEXT".into(),
                    _ => definition.to_owned(),
                })
            }
            _ => None,
        }
    }

    /// The statement that adds or widens these columns, or `None` if the table already fits them.
    fn lack(&self, wanted: &[(String, Type, String)]) -> Option<String> {
        let (dialect, table, mut changes) = (self.dialect, self.dialect.table(&self.name), Vec::new());
        for (name, kind, definition) in wanted {
            match self.columns.get(&name.to_lowercase()).map(|have| (dialect.name(&have.name), have)) {
                None if self.columns.is_empty() => {
                    changes.push(format!("{} {definition}", dialect.name(name)))
                }
                None => changes.push(format!("ADD COLUMN {} {definition}", dialect.name(name))),
                Some((name, have)) => {
                    changes.extend(self.wider(have, *kind, definition).map(|definition| match dialect {
                        Dialect::Mysql => format!("MODIFY COLUMN {name} {definition}"),
                        _ => format!("ALTER COLUMN {name} TYPE {definition}"),
                    }))
                }
            }
        }
        let options = if dialect == Dialect::Mysql { "ENGINE = InnoDB CHARACTER SET utf8mb4" } else { "" };
        // Many hosts require a primary key. An event's identity cannot be the key: a forgotten producer may repeat it.
        if dialect == Dialect::Mysql && self.columns.is_empty() {
            changes.push(format!("{ROW_COLUMN} BIGINT NOT NULL AUTO_INCREMENT PRIMARY KEY"));
        }
        (!changes.is_empty()).then(|| match self.columns.is_empty() {
            true => format!("CREATE TABLE {table} ({}) {options}", changes.join(", ")),
            false => format!("ALTER TABLE {table} {}", changes.join(", ")),
        })
    }

    /// Adds or widens columns until the table can hold these fields, and returns how to insert them.
    pub(super) async fn make_room(
        &mut self,
        connection: &mut Connection,
        fields: &[(String, Type)],
    ) -> Result<Insert> {
        let fields =
            fields.iter().map(|(path, kind)| (path.as_str(), *kind)).chain([(CHANNEL_COLUMN, Type::String)]);
        let wanted: Vec<_> =
            fields.map(|(path, kind)| (column_name(path), kind, self.type_of(path, kind))).collect();
        if self.lack(&wanted).is_some() {
            self.columns = self.look_up(connection).await?;
            self.find_narrow(connection, &wanted).await?;
        }
        if self.lack(&wanted).is_some() {
            self.lock(connection, &self.name).await?;
            self.columns = self.look_up(connection).await?;
            if let Some(change) = self.lack(&wanted) {
                connection.execute(change).await?;
                self.columns = self.look_up(connection).await?;
            }
            self.unlock(connection, &self.name).await?;
        }
        let column = |(name, kind, _): &(String, Type, String)| {
            let known = self.columns.get(&name.to_lowercase());
            InsertColumn {
                name: self.dialect.name(known.map_or(name, |known| &known.name)),
                cast: known.and_then(|known| known.cast.clone()),
                is_binary: *kind == Type::Binary,
            }
        };
        Ok(Insert { table: self.dialect.table(&self.name), columns: wanted.iter().map(column).collect() })
    }

    async fn find_narrow(
        &mut self,
        connection: &mut Connection,
        wanted: &[(String, Type, String)],
    ) -> Result<()> {
        let fractions = wanted.iter().filter(|(_, kind, _)| matches!(kind, Type::Float | Type::Decimal(..)));
        for (column, kind) in
            fractions.filter_map(|(name, kind, _)| Some((self.columns.get(&name.to_lowercase())?, *kind)))
        {
            let (table, name, exact) =
                (self.dialect.table(&self.name), self.dialect.name(&column.name), 1_i64 << 53);
            let inexact =
                format!("SELECT 'some' FROM {table} WHERE {name} NOT BETWEEN -{exact} AND {exact} LIMIT 1");
            if column.is_integer
                && !self.narrow.contains(&column.name)
                && (!column.is_plain || (kind == Type::Float && connection.value(inexact).await?.is_some()))
            {
                self.narrow.insert(column.name.clone());
            }
        }
        Ok(())
    }

    /// The position and column name of each field whose column can hold only whole numbers.
    pub(super) fn narrow_among(&self, fields: &[(String, Type)]) -> Vec<(usize, &str)> {
        let narrow = |(at, (path, _)): (usize, &(String, Type))| {
            let column = self.columns.get(&column_name(path).to_lowercase())?;
            (column.is_integer && self.narrow.contains(&column.name)).then_some((at, column.name.as_str()))
        };
        fields.iter().enumerate().filter_map(narrow).collect()
    }

    /// Runs a statement that changes a table while no other channel does.
    pub(super) async fn change(
        &self,
        connection: &mut Connection,
        table: &str,
        statement: String,
    ) -> Result<()> {
        self.lock(connection, table).await?;
        connection.execute(statement).await?;
        self.unlock(connection, table).await
    }

    /// Takes the advisory lock for changing a table. A waiting `ALTER` blocks all readers, so it gets a short timeout.
    /// After a failure the connection is dropped, and the lock goes with it.
    async fn lock(&self, connection: &mut Connection, table: &str) -> Result<()> {
        let table = self.dialect.literal(table);
        let statement = match self.dialect {
            Dialect::Mysql => format!(
                "SET SESSION lock_wait_timeout = 2; SELECT GET_LOCK(CONCAT('lancer-', CRC32({table})), 90)"
            ),
            _ => format!(
                "BEGIN; SELECT pg_advisory_xact_lock(hashtext('lancer'), hashtext({table})); SET LOCAL lock_timeout = '2s'"
            ),
        };
        connection.execute(statement).await.map(drop)
    }

    async fn unlock(&self, connection: &mut Connection, table: &str) -> Result<()> {
        let statement = match self.dialect {
            Dialect::Mysql => format!(
                "SET SESSION lock_wait_timeout = 90; SELECT RELEASE_LOCK(CONCAT('lancer-', CRC32({})))",
                self.dialect.literal(table)
            ),
            _ => "COMMIT".to_owned(),
        };
        connection.execute(statement).await.map(drop)
    }
}
