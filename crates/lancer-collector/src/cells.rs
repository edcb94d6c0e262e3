//! Row-by-row access to values, for the sinks that are not columnar.

use std::borrow::Cow;

use arrow::array::{Array, ArrayRef, AsArray, RecordBatch};
use arrow::datatypes::{Fields, Float64Type, Int64Type, TimestampMicrosecondType};
use lancer_decode::values_of;
use lancer_model::{META_COLUMNS, Schema, Type};

/// One of the two timestamp columns that every row has.
pub(crate) fn micros<'a>(batch: &'a RecordBatch, column: &str) -> &'a [i64] {
    batch[column].as_primitive::<TimestampMicrosecondType>().values()
}

/// One column of a batch.
pub(crate) struct Column<'a> {
    /// Its key in JSON.
    pub(crate) name: &'a str,
    /// Its dotted name.
    pub(crate) path: String,
    pub(crate) kind: Type,
    values: &'a ArrayRef,
    /// A struct's members, or the single column inside a list or a map.
    members: Vec<Column<'a>>,
    /// Whether a map's JSON is an array of objects with a `key` and a `value`.
    has_pairs: bool,
}

/// The columns of rows that were decoded under `schema`: the events' own, and then Lancer's.
pub(crate) fn columns<'a>(batch: &'a RecordBatch, schema: &Schema) -> Vec<Column<'a>> {
    fn column<'a>(name: &'a str, values: &'a ArrayRef, schema: &Schema, at: Option<usize>) -> Column<'a> {
        let lancers =
            || META_COLUMNS.iter().find(|(own, _)| *own == name).map_or(Type::String, |(_, kind)| *kind);
        let kind = at.map_or_else(lancers, |at| schema.columns()[at].kind);
        let item = |values| vec![column("", values, schema, schema.children(at).next())];
        let members = match kind {
            Type::Struct => within(values.as_struct().fields(), values.as_struct().columns(), schema, at),
            Type::List => item(values.as_list::<i32>().values()),
            Type::Map => item(values.as_map().values()),
            _ => Vec::new(),
        };
        Column {
            name,
            path: at.map_or_else(|| name.to_owned(), |at| schema.path(at)),
            kind,
            values,
            members,
            has_pairs: false,
        }
    }
    fn within<'a>(
        fields: &'a Fields,
        arrays: &'a [ArrayRef],
        schema: &Schema,
        parent: Option<usize>,
    ) -> Vec<Column<'a>> {
        let mut known = schema.children(parent);
        let each = fields.iter().zip(arrays);
        each.map(|(field, values)| {
            column(field.name(), values, schema, known.find(|at| schema.columns()[*at].name == *field.name()))
        })
        .collect()
    }
    within(batch.schema_ref().fields(), batch.columns(), schema, None)
}

/// Flattens columns, replacing each struct with its members.
pub(crate) fn leaves(columns: Vec<Column<'_>>) -> Vec<Column<'_>> {
    columns
        .into_iter()
        .flat_map(|column| if column.kind == Type::Struct { leaves(column.members) } else { vec![column] })
        .collect()
}

/// A field of a batch: a column, or one key of a map.
#[derive(Clone, Copy)]
pub(crate) struct Field<'a, 'b>(&'b Column<'a>, Option<&'b str>);

/// The field with a dotted name, unless no event has had it yet.
pub(crate) fn find<'a, 'b>(columns: &'b [Column<'a>], path: &'b str) -> Option<Field<'a, 'b>> {
    columns.iter().find_map(|column| match (column.kind, path.strip_prefix(&column.path)?) {
        (Type::Struct, _) => find(&column.members, path),
        (_, "") => Some(Field(column, None)),
        (Type::Map, rest) => Some(Field(column, Some(rest.strip_prefix('.')?))),
        _ => None,
    })
}

impl<'a> Field<'a, '_> {
    /// See [`Column::text`].
    pub(crate) fn text(self, row: usize) -> Option<Cow<'a, str>> {
        let (Self(column, Some(key)), Some(map)) = (self, self.0.values.as_map_opt()) else {
            return self.0.text(row);
        };
        let (keys, ends) = (map.keys().as_string::<i32>(), map.value_offsets());
        column.members[0]
            .text((ends[row] as usize..ends[row + 1] as usize).find(|at| keys.value(*at) == key)?)
    }
}

impl<'a> Column<'a> {
    /// Whether Lancer adds this column to record when and where an event came from.
    pub(crate) fn is_provenance(&self) -> bool {
        self.kind != Type::Json && META_COLUMNS.iter().any(|(name, _)| *name == self.path)
    }

    /// Writes this column's maps, nested maps included, as key-value pairs, so that the JSON's keys are fixed.
    pub(crate) fn write_maps_as_pairs(&mut self) {
        self.has_pairs = true;
        self.members.iter_mut().for_each(Self::write_maps_as_pairs);
    }

    /// A value of a `binary` column, unless it is null.
    pub(crate) fn bytes(&self, row: usize) -> Option<&'a [u8]> {
        self.values
            .as_binary_opt::<i32>()
            .filter(|values| values.is_valid(row))
            .map(|values| values.value(row))
    }

    /// A value as text, unless it is null. A time is in RFC 3339, in UTC; bytes are in Base64; a list or a map is JSON.
    pub(crate) fn text(&self, row: usize) -> Option<Cow<'a, str>> {
        let values = self.values;
        Some(match self.kind {
            _ if values.is_null(row) => return None,
            Type::String | Type::Json => values.as_string::<i32>().value(row).into(),
            Type::Bool => if values.as_boolean().value(row) { "true" } else { "false" }.into(),
            Type::Int => values.as_primitive::<Int64Type>().value(row).to_string().into(),
            Type::Float => format!("{:?}", values.as_primitive::<Float64Type>().value(row)).into(),
            Type::Timestamp => {
                let mut text = String::new();
                lancer_formats::time::write(
                    values.as_primitive::<TimestampMicrosecondType>().value(row),
                    &mut text,
                );
                text.into()
            }
            Type::Decimal(..) | Type::Date | Type::Binary => {
                values_of(values)(row).spell(&mut String::new())?.0.to_owned().into()
            }
            Type::Struct | Type::List | Type::Map => {
                let mut json = Vec::new();
                self.write_json(row, &mut json);
                String::from_utf8(json).ok()?.into()
            }
        })
    }

    fn write_json(&self, row: usize, out: &mut Vec<u8>) {
        match self.kind {
            _ if self.values.is_null(row) => out.extend_from_slice(b"null"),
            Type::Struct => write_object(&self.members, row, out),
            Type::List | Type::Map => self.write_items(row, out),
            Type::String | Type::Timestamp | Type::Date | Type::Binary => {
                _ = serde_json::to_writer(out, &self.text(row))
            }
            // The JSON may span several lines. Splitting is safe, because a JSON string has no raw line break.
            _ => self
                .text(row)
                .unwrap_or_default()
                .split(['\n', '\r'])
                .for_each(|part| out.extend_from_slice(part.as_bytes())),
        }
    }

    fn write_items(&self, row: usize, out: &mut Vec<u8>) {
        let (ends, keys) = match self.values.as_map_opt() {
            Some(map) => (map.value_offsets(), Some(map.keys().as_string::<i32>())),
            None => (self.values.as_list::<i32>().value_offsets(), None),
        };
        let ([open, close], [before, between, after]) = match (keys, self.has_pairs) {
            (None, _) => (*b"[]", ["", "", ""]),
            (Some(_), false) => (*b"{}", ["", ":", ""]),
            (Some(_), true) => (*b"[]", [r#"{"key":"#, r#","value":"#, "}"]),
        };
        out.push(open);
        for at in ends[row] as usize..ends[row + 1] as usize {
            out.extend((at > ends[row] as usize).then_some(b',').into_iter().chain(before.bytes()));
            keys.into_iter().for_each(|keys| _ = serde_json::to_writer(&mut *out, keys.value(at)));
            out.extend(between.bytes());
            self.members[0].write_json(at, out);
            out.extend(after.bytes());
        }
        out.push(close);
    }
}

/// A row as a JSON object on one line, without its nulls.
pub(crate) fn write_object(columns: &[Column<'_>], row: usize, out: &mut Vec<u8>) {
    out.push(b'{');
    for (at, column) in columns.iter().filter(|column| column.values.is_valid(row)).enumerate() {
        out.extend((at > 0).then_some(b','));
        _ = serde_json::to_writer(&mut *out, column.name);
        out.push(b':');
        column.write_json(row, out);
    }
    out.push(b'}');
}
