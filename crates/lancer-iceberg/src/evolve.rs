//! Making room in a table's schema for the columns of some rows.
//!
//! Iceberg can add a column, and widen `int`, `float` and a decimal's precision. Any other change of type, such as `long`
//! to `double`, is a new column of the same name. Every file that has the old one must be rewritten in the same commit.

use std::sync::Arc;

use arrow::datatypes::{self as arrow_types, DataType, Fields, SchemaRef};

use crate::schema::{Field, Kind, Nested, Schema};
use crate::{Error, Metadata, Result};

/// How a set of Arrow columns maps onto a table's columns.
#[derive(Debug, Clone, PartialEq)]
pub struct Layout {
    /// The table's columns, with room for the rows.
    pub schema: Schema,
    /// The rows' own columns in their own order, with the table's field ids and types.
    pub columns: SchemaRef,
    /// The ids of the columns that have been replaced, and of all inside them.
    pub replaced: Vec<i32>,
    pub(crate) last_id: i32,
}

struct Evolver<'a> {
    last_id: i32,
    /// The `doc` of the columns that this writer adds. It may replace only those.
    signature: &'a str,
    partition_sources: Vec<i32>,
    replaced: Vec<i32>,
}

impl Layout {
    /// Returns the layout for a table that has no columns yet.
    pub(crate) fn first(wanted: &Fields, signature: &str) -> Result<Self> {
        Evolver { last_id: 0, signature, partition_sources: Vec::new(), replaced: Vec::new() }
            .run(&Schema::of(Vec::new()), wanted)
    }

    /// How rows with the `wanted` columns go into a table. New columns get `signature` as their `doc`.
    pub fn new(table: &Metadata, wanted: &Fields, signature: &str) -> Result<Self> {
        Self::after(table, table.schema(), table.last_column_id, wanted, signature)
    }

    /// Like `new`, for later rows, when files in this layout have not been committed yet.
    pub fn extend(&self, table: &Metadata, wanted: &Fields, signature: &str) -> Result<Self> {
        Self::after(table, &self.schema, self.last_id, wanted, signature)
    }

    fn after(
        table: &Metadata,
        schema: &Schema,
        last_id: i32,
        wanted: &Fields,
        signature: &str,
    ) -> Result<Self> {
        let sources = table.partition_specs.iter().flat_map(|spec| &spec.fields).map(|field| field.source_id);
        Evolver { last_id, signature, partition_sources: sources.collect(), replaced: Vec::new() }
            .run(schema, wanted)
    }

    /// The schema that a table needs for files in this layout, now that others may have changed it.
    /// `None` if the files' field ids have been given to other columns.
    pub(crate) fn rebase(&self, table: &Metadata) -> Option<(Schema, i32)> {
        let mut schema = table.schema().clone();
        merge(&mut schema.fields, &self.schema.fields, table.last_column_id)?;
        Some((schema, self.last_id.max(table.last_column_id)))
    }
}

/// Adds the fields of files to those of a table, whose highest id is `last_id`.
fn merge(table: &mut Vec<Field>, files: &[Field], last_id: i32) -> Option<()> {
    for field in files {
        let is_new =
            field.id > last_id && table.iter().all(|known| !known.name.eq_ignore_ascii_case(&field.name));
        match table
            .iter_mut()
            .find(|known| known.id == field.id && known.name.eq_ignore_ascii_case(&field.name))
        {
            Some(known) => merge_kinds(&mut known.kind, &field.kind, last_id)?,
            None if is_new => insert(table, field.clone()),
            None => return None,
        }
    }
    Some(())
}

fn merge_kinds(table: &mut Kind, files: &Kind, last_id: i32) -> Option<()> {
    let (Kind::Nested(known), Kind::Nested(own)) = (&mut *table, files) else {
        let (known, own) = (table.to_arrow(), files.to_arrow());
        if is_promotion(&known, &own) {
            *table = files.clone();
        }
        return (known == own || is_promotion(&known, &own) || is_promotion(&own, &known)).then_some(());
    };
    match (&mut **known, &**own) {
        (Nested::Struct { fields }, Nested::Struct { fields: own }) => merge(fields, own, last_id),
        (
            Nested::List { element_id: id, element: item, .. },
            Nested::List { element_id: own_id, element: own, .. },
        )
        | (Nested::Map { value_id: id, value: item, .. }, Nested::Map { value_id: own_id, value: own, .. })
            if id == own_id =>
        {
            merge_kinds(item, own, last_id)
        }
        _ => None,
    }
}

/// Inserts a field, keeping the events' own columns in front of Lancer's.
fn insert(fields: &mut Vec<Field>, field: Field) {
    let is_lancers = |name: &str| name.starts_with('_');
    let first = fields.iter().position(|known| known.name == "_time").filter(|_| !is_lancers(&field.name));
    fields.insert(first.unwrap_or(fields.len()), field);
}

fn is_promotion(from: &DataType, to: &DataType) -> bool {
    match (from, to) {
        (DataType::Decimal128(digits, scale), DataType::Decimal128(more, same)) => {
            scale == same && digits < more
        }
        _ => {
            matches!((from, to), (DataType::Int32, DataType::Int64) | (DataType::Float32, DataType::Float64))
        }
    }
}

impl Evolver<'_> {
    fn run(mut self, table: &Schema, wanted: &Fields) -> Result<Layout> {
        if let Some(field) = table.fields.iter().find(|field| field.required) {
            return Err(Error::Lasting(format!(
                "the table's column `{}` is required, and a row may lack it; make the column optional",
                field.name
            )));
        }
        let mut schema = table.clone();
        let fields = self.members(&mut schema.fields, wanted, "")?;
        let columns = Arc::new(arrow_types::Schema::new(Vec::from_iter(fields.iter().map(Field::to_arrow))));
        Ok(Layout { schema, columns, replaced: self.replaced, last_id: self.last_id })
    }

    fn next_id(&mut self) -> i32 {
        self.last_id += 1;
        self.last_id
    }

    /// Makes room in a struct of the table, and returns the wanted members as files have them.
    fn members(&mut self, table: &mut Vec<Field>, wanted: &Fields, above: &str) -> Result<Vec<Field>> {
        let mut own = Vec::new();
        for field in wanted {
            let (name, path) = (field.name(), format!("{above}{}", field.name()));
            let exact = table.iter().position(|known| known.name == *name);
            let Some(at) =
                exact.or_else(|| table.iter().position(|known| known.name.eq_ignore_ascii_case(name)))
            else {
                insert(table, own.push_mut(self.fresh_field(field)).clone());
                continue;
            };
            match self.fit(&mut table[at].kind, field.data_type(), &path)? {
                Some(kind) => own.push(Field { name: name.clone(), kind, ..table[at].clone() }),
                None if table[at].doc.as_deref() == Some(self.signature) => {
                    let old =
                        std::mem::replace(&mut table[at], own.push_mut(self.fresh_field(field)).clone());
                    let ids = [vec![old.id], old.kind.ids()].concat();
                    // Readers fail on a partition spec whose column has gone, however old that spec is.
                    if ids.iter().any(|id| self.partition_sources.contains(id)) {
                        table.push(Field { name: format!("_replaced_{}", old.id), doc: None, ..old });
                    }
                    self.replaced.extend(ids);
                }
                None => {
                    return Err(Error::Lasting(format!(
                        "the table's column `{path}` is {}, and cannot hold {}; declare a type that fits it, or rename one of the two",
                        table[at].kind,
                        self.fresh(field.data_type())
                    )));
                }
            }
        }
        Ok(own)
    }

    /// Widens a type of the table where Iceberg allows that, and returns the type that files have. `None` if it must be replaced.
    fn fit(&mut self, table: &mut Kind, wanted: &DataType, path: &str) -> Result<Option<Kind>> {
        let Kind::Nested(nested) = table else {
            let own = Some(Kind::primitive_of(wanted)).filter(|_| !wanted.is_nested());
            let Some((known, to)) = own.as_ref().map(|own| (table.to_arrow(), own.to_arrow())) else {
                return Ok(None);
            };
            if is_promotion(&known, &to) {
                *table = Kind::primitive_of(wanted);
            }
            return Ok((is_promotion(&to, &known) || table.to_arrow() == to).then(|| table.clone()));
        };
        let own = match (&mut **nested, wanted) {
            (Nested::Struct { fields }, DataType::Struct(wanted)) => {
                Some(Nested::Struct { fields: self.members(fields, wanted, &format!("{path}."))? })
            }
            (Nested::List { element_id, element, element_required: false }, DataType::List(item)) => {
                let own = self.fit(element, item.data_type(), &format!("{path}[]"))?;
                own.map(|element| Nested::List { element_id: *element_id, element, element_required: false })
            }
            (
                Nested::Map { key_id, key, value_id, value, value_required: false },
                DataType::Map(entry, _),
            ) if key.to_arrow() == DataType::Utf8 => {
                let own = self.fit(value, value_of(entry), &format!("{path}[]"))?;
                own.map(|value| Nested::Map {
                    key_id: *key_id,
                    key: key.clone(),
                    value_id: *value_id,
                    value,
                    value_required: false,
                })
            }
            _ => None,
        };
        Ok(own.map(|own| Kind::Nested(own.into())))
    }

    fn fresh_field(&mut self, field: &arrow_types::Field) -> Field {
        let (id, doc) = (self.next_id(), Some(self.signature.to_owned()));
        Field { id, name: field.name().clone(), required: false, kind: self.fresh(field.data_type()), doc }
    }

    fn fresh(&mut self, kind: &DataType) -> Kind {
        Kind::Nested(Box::new(match kind {
            DataType::Struct(members) => {
                Nested::Struct { fields: members.iter().map(|field| self.fresh_field(field)).collect() }
            }
            DataType::List(item) => Nested::List {
                element_id: self.next_id(),
                element: self.fresh(item.data_type()),
                element_required: false,
            },
            DataType::Map(entry, _) => Nested::Map {
                key_id: self.next_id(),
                key: Kind::primitive_of(&DataType::Utf8),
                value_id: self.next_id(),
                value: self.fresh(value_of(entry)),
                value_required: false,
            },
            _ => return Kind::primitive_of(kind),
        }))
    }
}

fn value_of(entry: &arrow_types::Field) -> &DataType {
    match entry.data_type() {
        DataType::Struct(pair) => pair[1].data_type(),
        other => other,
    }
}
