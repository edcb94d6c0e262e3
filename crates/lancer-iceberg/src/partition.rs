//! Partition specs, and the values that a file has under one.

use arrow::array::{Array, ArrayRef, AsArray};
use arrow::datatypes::{DataType, Date32Type, Int32Type, Int64Type, TimestampMicrosecondType};
use lancer_files::ParquetFile;
use lancer_model::partition_name;
use serde::{Deserialize, Serialize};

use crate::schema::{Kind, Schema, id_of};
use crate::{Error, Metadata, Result};

pub(crate) const DAY_US: i64 = 86_400_000_000;

/// A partition spec: how a table's files are divided.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub struct Spec {
    #[serde(default)]
    pub(crate) spec_id: i32,
    pub(crate) fields: Vec<PartitionField>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) struct PartitionField {
    pub(crate) source_id: i32,
    pub(crate) field_id: i32,
    pub(crate) name: String,
    pub(crate) transform: String,
}

/// One value of a file's partition.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub enum Datum {
    /// A null.
    Null,
    /// A boolean.
    Bool(bool),
    /// A whole number, a day or an instant.
    Int(i64),
    /// The bits of a `double`.
    Float(u64),
    /// Text.
    Text(String),
    /// Bytes, a decimal or a UUID.
    Bytes(Vec<u8>),
}

impl Spec {
    /// Returns the spec for files that each have one UTC day of the column `day_of`, if any, and one value of each dotted
    /// name in `by`. This is one of the table's specs, or else a new spec with the next id. A column that `schema` lacks, or
    /// whose type makes no good partition, is left out.
    pub fn of(table: &Metadata, schema: &Schema, day_of: Option<&str>, by: &[String]) -> Self {
        let scalars = schema.scalars();
        let find = |name: &str| {
            scalars
                .iter()
                .find(|(path, _)| path.join(".").eq_ignore_ascii_case(name))
                .map(|(_, field)| *field)
        };
        let is_good = |kind: &Kind| {
            matches!(
                kind.to_arrow(),
                DataType::Utf8 | DataType::Int64 | DataType::Int32 | DataType::Boolean | DataType::Date32
            )
        };
        let days = day_of.and_then(find).map(|field| (field.id, "day", format!("{}_day", field.name)));
        let values = by.iter().filter_map(|name| {
            find(name)
                .filter(|field| is_good(&field.kind))
                .map(|field| (field.id, "identity", format!("by_{}", partition_name(name))))
        });
        let known = Vec::from_iter(table.partition_specs.iter().flat_map(|spec| &spec.fields));
        let mut last_id = table.last_partition_id;
        let field = |(source_id, transform, name): (i32, &str, String)| {
            let same =
                known.iter().find(|field| field.source_id == source_id && field.transform == transform);
            same.map_or_else(
                || {
                    last_id += 1;
                    let is_taken = known.iter().any(|field| field.name == name) || find(&name).is_some();
                    let name = if is_taken { format!("{name}_{last_id}") } else { name };
                    PartitionField { source_id, field_id: last_id, name, transform: transform.into() }
                },
                |field| (*field).clone(),
            )
        };
        let fields: Vec<_> = days.into_iter().chain(values).map(field).collect();
        let next_id = table.partition_specs.iter().map(|spec| spec.spec_id + 1).max().unwrap_or(0);
        let same = table.partition_specs.iter().find(|spec| spec.fields == fields);
        Self { spec_id: same.map_or(next_id, |spec| spec.spec_id), fields }
    }

    /// Returns the position of the partition field that is the day of a column.
    pub(crate) fn day_of(&self, column: i32) -> Option<usize> {
        self.fields.iter().position(|field| field.source_id == column && field.transform == "day")
    }

    /// Reads the partition values from the first row of a file that was written under this spec. It blocks.
    pub(crate) fn values_of(&self, file: &ParquetFile) -> Result<Vec<Datum>> {
        fn find(field: &arrow::datatypes::Field, values: &ArrayRef, id: i32) -> Option<ArrayRef> {
            match values.as_struct_opt() {
                _ if id_of(field) == Some(id) => Some(values.clone()),
                Some(object) => object
                    .fields()
                    .iter()
                    .zip(object.columns())
                    .find_map(|(field, values)| find(field, values, id)),
                None => None,
            }
        }
        let has_source = |field: &arrow::datatypes::Field| {
            let none = arrow::array::new_empty_array(field.data_type());
            self.fields.iter().any(|partition| find(field, &none, partition.source_id).is_some())
        };
        let first = if self.fields.is_empty() { None } else { file.read(has_source)?.next().transpose()? };
        let value = |partition: &PartitionField| {
            let batch = first.as_ref()?;
            let mut columns = batch.schema_ref().fields().iter().zip(batch.columns());
            let values = columns
                .find_map(|(field, values)| find(field, values, partition.source_id))
                .filter(|values| values.is_valid(0))?;
            Some(match values.data_type() {
                DataType::Timestamp(..) => {
                    Datum::Int(values.as_primitive::<TimestampMicrosecondType>().value(0).div_euclid(DAY_US))
                }
                DataType::Int64 => Datum::Int(values.as_primitive::<Int64Type>().value(0)),
                DataType::Int32 => Datum::Int(values.as_primitive::<Int32Type>().value(0).into()),
                DataType::Date32 => Datum::Int(values.as_primitive::<Date32Type>().value(0).into()),
                DataType::Boolean => Datum::Bool(values.as_boolean().value(0)),
                _ => Datum::Text(values.as_string_opt::<i32>()?.value(0).to_owned()),
            })
        };
        Ok(self.fields.iter().map(|partition| value(partition).unwrap_or(Datum::Null)).collect())
    }

    /// The type of each partition value, taken from the first of `schemas` that has the field's column.
    pub(crate) fn types<'a>(
        &self,
        schemas: impl Iterator<Item = &'a Schema> + Clone,
    ) -> Result<Vec<DataType>> {
        let of = |field: &PartitionField| match field.transform.split('[').next().unwrap_or_default() {
            "day" => Ok(DataType::Date32),
            "year" | "month" | "hour" | "bucket" => Ok(DataType::Int32),
            _ => {
                let source = |schema: &Schema| {
                    schema
                        .scalars()
                        .iter()
                        .find(|(_, column)| column.id == field.source_id)
                        .map(|(_, column)| column.kind.to_arrow())
                };
                let gone = || {
                    Error::Lasting(format!(
                        "the source column of the table's partition field `{}` has been dropped",
                        field.name
                    ))
                };
                schemas.clone().find_map(source).ok_or_else(gone)
            }
        };
        self.fields.iter().map(of).collect()
    }
}
