//! How a stream's schema looks in Arrow, and which of its columns a reader wants.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use arrow::datatypes::{DataType, Field, Fields, SchemaRef, TimeUnit};
use lancer_model::{META_COLUMNS, Schema, Type};

/// The top-level columns that a reader wants, Lancer's own among them.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Projection {
    /// Every column.
    All,
    /// Only the columns with these names.
    Only(BTreeSet<String>),
}

impl Projection {
    /// No column: only count rows, and notice what is malformed or new.
    pub const NONE: Self = Self::Only(BTreeSet::new());

    pub(crate) fn wants(&self, name: &str) -> bool {
        match self {
            Self::All => true,
            Self::Only(names) => names.contains(name),
        }
    }
}

/// The Arrow schema of the rows that a decoder makes: the events' columns, then Lancer's.
pub fn arrow_schema(schema: &Schema, projection: &Projection) -> SchemaRef {
    Layout::new(schema, projection).arrow
}

/// Like `arrow_schema`, with every column, and with column ids as Parquet field ids. SQL would treat lists with different
/// ids as different types.
pub fn stored_schema(schema: &Schema) -> SchemaRef {
    Layout::new(schema, &Projection::All).to_arrow(&Projection::All, true)
}

/// The Arrow type of a column. A container's type has no members.
pub fn arrow_type(kind: Type) -> DataType {
    match kind {
        Type::Int => DataType::Int64,
        Type::Float => DataType::Float64,
        Type::Decimal(precision, scale) => DataType::Decimal128(precision, scale as i8),
        Type::Bool => DataType::Boolean,
        Type::String | Type::Json => DataType::Utf8,
        Type::Binary => DataType::Binary,
        Type::Date => DataType::Date32,
        Type::Timestamp => DataType::Timestamp(TimeUnit::Microsecond, Some("UTC".into())),
        Type::Struct | Type::List | Type::Map => DataType::Struct(Fields::empty()),
    }
}

pub(crate) struct Layout {
    pub(crate) schema: Schema,
    pub(crate) arrow: SchemaRef,
    pub(crate) has_all_columns: bool,
    /// Each column's dotted name.
    pub(crate) paths: Vec<Arc<str>>,
    /// For each column: whether it is in the rows.
    pub(crate) wanted: Vec<bool>,
    /// For each column: whether it is a container with no value column anywhere inside. Parquet cannot
    /// store one, so it is left out of the rows, and its values go to `_extra`.
    pub(crate) hollow: Vec<bool>,
}

impl Layout {
    pub(crate) fn new(schema: &Schema, projection: &Projection) -> Self {
        let columns = schema.columns();
        let mut hollow: Vec<bool> = columns.iter().map(|column| column.kind.is_container()).collect();
        for (at, column) in columns.iter().enumerate().rev() {
            if let Some(parent) = column.parent {
                hollow[parent] &= hollow[at];
            }
        }
        let mut wanted: Vec<bool> = Vec::new();
        for (at, column) in columns.iter().enumerate() {
            wanted.push(
                !hollow[at]
                    && column.parent.map_or_else(|| projection.wants(&column.name), |parent| wanted[parent]),
            );
        }
        let (paths, arrow) = (
            (0..columns.len()).map(|at| schema.path(at).into()).collect(),
            arrow::datatypes::Schema::empty(),
        );
        let has_all_columns = *projection == Projection::All;
        let layout =
            Self { schema: schema.clone(), paths, arrow: arrow.into(), has_all_columns, wanted, hollow };
        Self { arrow: layout.to_arrow(projection, false), ..layout }
    }

    pub(crate) fn has(&self, name: &str) -> bool {
        self.arrow.column_with_name(name).is_some()
    }

    /// The wanted columns directly inside a container, or at the top.
    pub(crate) fn children(&self, parent: Option<usize>) -> impl Iterator<Item = usize> {
        self.schema.children(parent).filter(|at| self.wanted[*at])
    }

    fn to_arrow(&self, projection: &Projection, has_ids: bool) -> SchemaRef {
        let own = META_COLUMNS.iter().zip(1..).filter(|((name, _), _)| projection.wants(name));
        let own = own.map(|((name, kind), id)| {
            with_id(Field::new(*name, arrow_type(*kind), *name == "_extra"), id, has_ids)
        });
        let fields: Fields = self.children(None).map(|at| self.field(at, has_ids)).chain(own).collect();
        Arc::new(arrow::datatypes::Schema::new(fields))
    }

    /// The names inside lists and maps are those of Parquet's specification.
    fn field(&self, at: usize, has_ids: bool) -> Field {
        let column = &self.schema.columns()[at];
        let inside = || {
            self.children(Some(at)).map(|inner| (self.schema.columns()[inner].id, self.field(inner, has_ids)))
        };
        let kind = match (column.kind, column.kind.is_container().then(|| inside().next()).flatten()) {
            (Type::List, Some((_, item))) => DataType::List(item.with_name("element").into()),
            (Type::Map, Some((id, value))) => {
                let pair = vec![
                    with_id(Field::new("key", DataType::Utf8, false), id + 1, has_ids),
                    value.with_name("value"),
                ];
                DataType::Map(Field::new_struct("key_value", pair, false).into(), false)
            }
            (Type::Struct, _) => DataType::Struct(inside().map(|(_, member)| member).collect()),
            (kind, _) => arrow_type(kind),
        };
        with_id(Field::new(&column.name, kind, true), column.id, has_ids)
    }
}

fn with_id(field: Field, id: u32, has_ids: bool) -> Field {
    if has_ids {
        field.with_metadata(HashMap::from([("PARQUET:field_id".to_owned(), id.to_string())]))
    } else {
        field
    }
}
