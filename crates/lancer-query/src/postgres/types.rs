//! Lancer's types as PostgreSQL's.

use arrow::datatypes::DataType;

/// What a time with no zone is called here. No stream has one, but `at time zone` gives one.
const LOCAL_TIME: &str = "local_time";

/// The name of a result's type, as [`Type::of`] takes it.
pub(crate) fn type_name(kind: &DataType) -> String {
    if matches!(kind, DataType::Timestamp(_, None)) {
        LOCAL_TIME.into()
    } else {
        crate::headings::type_name(kind)
    }
}

/// A type of PostgreSQL. Its number is its OID.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[allow(missing_docs, reason = "each is named as in PostgreSQL")]
pub enum Type {
    Bool = 16,
    Bytea = 17,
    Int8 = 20,
    Text = 25,
    Json = 114,
    Float8 = 701,
    Date = 1082,
    Timestamp = 1114,
    Timestamptz = 1184,
    Numeric = 1700,
}

impl Type {
    pub(super) const ALL: [Self; 10] = {
        use Type::*;
        [Bool, Bytea, Int8, Text, Json, Float8, Date, Timestamp, Timestamptz, Numeric]
    };

    /// Returns the PostgreSQL type for a Lancer type, such as `decimal(12,2)`. Lists, maps and structs are JSON.
    pub fn of(name: &str) -> Self {
        match name.split(['(', '<']).next().unwrap_or(name) {
            "bool" => Self::Bool,
            "binary" => Self::Bytea,
            "int" => Self::Int8,
            "float" => Self::Float8,
            "date" => Self::Date,
            "timestamp" => Self::Timestamptz,
            LOCAL_TIME => Self::Timestamp,
            "decimal" => Self::Numeric,
            "list" | "map" | "struct" => Self::Json,
            _ => Self::Text,
        }
    }

    /// The precision and the scale of a decimal, packed as PostgreSQL does. -1 for any other of Lancer's types.
    pub fn modifier(name: &str) -> i32 {
        let packed = || {
            let (precision, scale) = name.strip_prefix("decimal(")?.strip_suffix(')')?.split_once(',')?;
            Some((precision.trim().parse::<i32>().ok()? << 16 | scale.trim().parse::<i32>().ok()?) + 4)
        };
        packed().unwrap_or(-1)
    }

    /// The bytes that a value takes, or -1 if that varies.
    pub fn size(self) -> i16 {
        match self {
            Self::Bool => 1,
            Self::Date => 4,
            Self::Int8 | Self::Float8 | Self::Timestamp | Self::Timestamptz => 8,
            _ => -1,
        }
    }

    /// Its name in `pg_type`.
    pub(super) fn name(self) -> String {
        format!("{self:?}").to_lowercase()
    }

    /// Its name in SQL.
    pub(super) fn sql_name(self) -> String {
        match self {
            Self::Bool => "boolean".into(),
            Self::Int8 => "bigint".into(),
            Self::Float8 => "double precision".into(),
            Self::Timestamptz => "timestamp with time zone".into(),
            _ => self.name(),
        }
    }
}
