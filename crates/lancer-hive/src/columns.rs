//! Converting Arrow columns to Hive columns.

use arrow::datatypes::{DataType, Field, Fields};

/// Whether a name has only letters, digits and `_`. Hive's parsers accept no other names.
pub(crate) fn is_plain(name: &str) -> bool {
    !name.is_empty() && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_')
}

/// The name and type of each column that Hive can name.
pub(crate) fn of(fields: &Fields) -> impl Iterator<Item = (String, String)> {
    let column = |field: &Field| Some((field.name().to_lowercase(), type_of(field.data_type())?));
    fields.iter().filter(|field| is_plain(field.name())).filter_map(move |field| column(field))
}

fn type_of(kind: &DataType) -> Option<String> {
    let name = match kind {
        DataType::Boolean => "boolean",
        DataType::Int16 => "smallint",
        DataType::Int32 => "int",
        DataType::Int64 => "bigint",
        DataType::Float32 => "float",
        DataType::Float64 => "double",
        DataType::Utf8 => "string",
        DataType::Binary => "binary",
        DataType::Date32 => "date",
        DataType::Timestamp(..) => "timestamp",
        DataType::Decimal128(precision, scale) => return Some(format!("decimal({precision},{scale})")),
        DataType::List(item) => return Some(format!("array<{}>", type_of(item.data_type())?)),
        DataType::Map(entry, _) => {
            let DataType::Struct(pair) = entry.data_type() else { return None };
            return Some(format!("map<string,{}>", type_of(pair.last()?.data_type())?));
        }
        DataType::Struct(fields) => {
            let members: Vec<_> = of(fields).map(|(name, kind)| format!("{name}:{kind}")).collect();
            return (!members.is_empty()).then(|| format!("struct<{}>", members.join(",")));
        }
        _ => return None,
    };
    Some(name.to_owned())
}
