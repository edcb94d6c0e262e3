//! A table's columns as Iceberg writes them in JSON, and the same in Arrow.

use std::collections::HashMap;
use std::sync::Arc;

use arrow::datatypes::{self as arrow_types, DataType, SchemaRef, TimeUnit};
use parquet::arrow::PARQUET_FIELD_ID_META_KEY;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

/// One version of a table's columns.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub struct Schema {
    #[serde(default)]
    pub(crate) schema_id: i32,
    pub(crate) fields: Vec<Field>,
    /// Its `type`, and whatever else another writer has given it.
    #[serde(flatten)]
    pub(crate) rest: Map<String, Value>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Field {
    pub(crate) id: i32,
    pub(crate) name: String,
    pub(crate) required: bool,
    #[serde(rename = "type")]
    pub(crate) kind: Kind,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) doc: Option<String>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(untagged)]
pub(crate) enum Kind {
    Primitive(String),
    Nested(Box<Nested>),
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "kebab-case", rename_all_fields = "kebab-case")]
pub(crate) enum Nested {
    Struct { fields: Vec<Field> },
    List { element_id: i32, element: Kind, element_required: bool },
    Map { key_id: i32, key: Kind, value_id: i32, value: Kind, value_required: bool },
}

/// The field id that a Parquet file, or a layout, gives a column.
pub(crate) fn id_of(field: &arrow_types::Field) -> Option<i32> {
    field.metadata().get(PARQUET_FIELD_ID_META_KEY)?.parse().ok()
}

fn arrow_field(name: &str, id: i32, kind: &Kind, is_nullable: bool) -> arrow_types::Field {
    let id = HashMap::from([(PARQUET_FIELD_ID_META_KEY.to_owned(), id.to_string())]);
    arrow_types::Field::new(name, kind.to_arrow(), is_nullable).with_metadata(id)
}

impl Schema {
    pub(crate) fn of(fields: Vec<Field>) -> Self {
        Self { schema_id: 0, fields, rest: Map::from_iter([("type".to_owned(), "struct".into())]) }
    }

    /// Its columns in Arrow, each with its field id.
    pub fn to_arrow(&self) -> SchemaRef {
        Arc::new(arrow_types::Schema::new(Vec::from_iter(self.fields.iter().map(Field::to_arrow))))
    }

    /// The id of a top-level column.
    pub fn id(&self, name: &str) -> Option<i32> {
        self.fields.iter().find(|field| field.name == name).map(|field| field.id)
    }

    /// Each column that is in no list or map, with the names that lead to it.
    pub(crate) fn scalars(&self) -> Vec<(Vec<&str>, &Field)> {
        fn add<'a>(fields: &'a [Field], above: &[&'a str], all: &mut Vec<(Vec<&'a str>, &'a Field)>) {
            for field in fields {
                let path = [above, &[field.name.as_str()]].concat();
                match &field.kind {
                    Kind::Primitive(_) => all.push((path, field)),
                    kind => add(kind.members(), &path, all),
                }
            }
        }
        let mut all = Vec::new();
        add(&self.fields, &[], &mut all);
        all
    }
}

impl Field {
    pub(crate) fn to_arrow(&self) -> arrow_types::Field {
        arrow_field(&self.name, self.id, &self.kind, true)
    }
}

impl Kind {
    /// The fields of a struct. Any other type has none.
    pub(crate) fn members(&self) -> &[Field] {
        match self {
            Self::Nested(nested) => match &**nested {
                Nested::Struct { fields } => fields,
                _ => &[],
            },
            Self::Primitive(_) => &[],
        }
    }

    /// The ids of everything inside it.
    pub(crate) fn ids(&self) -> Vec<i32> {
        let Self::Nested(nested) = self else { return Vec::new() };
        match &**nested {
            Nested::Struct { fields } => {
                fields.iter().flat_map(|field| [vec![field.id], field.kind.ids()].concat()).collect()
            }
            Nested::List { element_id, element, .. } => [vec![*element_id], element.ids()].concat(),
            Nested::Map { key_id, key, value_id, value, .. } => {
                [vec![*key_id, *value_id], key.ids(), value.ids()].concat()
            }
        }
    }

    /// The primitive type that holds an Arrow type's values.
    pub(crate) fn primitive_of(kind: &DataType) -> Self {
        Self::Primitive(match kind {
            DataType::Boolean => "boolean".into(),
            DataType::Int8 | DataType::Int16 | DataType::Int32 | DataType::UInt8 | DataType::UInt16 => {
                "int".into()
            }
            DataType::Int64 | DataType::UInt32 => "long".into(),
            DataType::UInt64 => "decimal(20, 0)".into(),
            DataType::Float32 => "float".into(),
            DataType::Float64 => "double".into(),
            DataType::Decimal128(precision, scale) => format!("decimal({precision}, {scale})"),
            DataType::Date32 => "date".into(),
            DataType::Timestamp(_, None) => "timestamp".into(),
            DataType::Timestamp(..) => "timestamptz".into(),
            DataType::Binary => "binary".into(),
            _ => "string".into(),
        })
    }

    /// Converts to an Arrow type. An unknown primitive type becomes `Null`.
    pub(crate) fn to_arrow(&self) -> DataType {
        let name = match self {
            Self::Primitive(name) => name,
            Self::Nested(nested) => return nested.to_arrow(),
        };
        let decimal = || {
            let (precision, scale) = name.strip_prefix("decimal(")?.strip_suffix(')')?.split_once(',')?;
            Some(DataType::Decimal128(precision.trim().parse().ok()?, scale.trim().parse().ok()?))
        };
        let fixed =
            || Some(DataType::FixedSizeBinary(name.strip_prefix("fixed[")?.strip_suffix(']')?.parse().ok()?));
        match name.as_str() {
            "boolean" => DataType::Boolean,
            "int" => DataType::Int32,
            "long" => DataType::Int64,
            "float" => DataType::Float32,
            "double" => DataType::Float64,
            "date" => DataType::Date32,
            "time" => DataType::Time64(TimeUnit::Microsecond),
            "timestamp" => DataType::Timestamp(TimeUnit::Microsecond, None),
            "timestamptz" => DataType::Timestamp(TimeUnit::Microsecond, Some("UTC".into())),
            "string" => DataType::Utf8,
            "binary" => DataType::Binary,
            "uuid" => DataType::FixedSizeBinary(16),
            _ => decimal().or_else(fixed).unwrap_or(DataType::Null),
        }
    }
}

impl std::fmt::Display for Kind {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let Self::Primitive(name) = self else {
            return f.write_str(serde_json::json!(self)["type"].as_str().unwrap_or_default());
        };
        f.write_str(name)
    }
}

impl Nested {
    fn to_arrow(&self) -> DataType {
        match self {
            Self::Struct { fields } => DataType::Struct(fields.iter().map(Field::to_arrow).collect()),
            Self::List { element_id, element, .. } => {
                DataType::List(arrow_field("element", *element_id, element, true).into())
            }
            Self::Map { key_id, key, value_id, value, .. } => {
                let pair = vec![
                    arrow_field("key", *key_id, key, false),
                    arrow_field("value", *value_id, value, true),
                ];
                DataType::Map(arrow_types::Field::new_struct("key_value", pair, false).into(), false)
            }
        }
    }
}
