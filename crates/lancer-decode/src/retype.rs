//! Converts stored values to their column's current type.

use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, AsArray, ListArray, MapArray, RecordBatch, RecordBatchOptions, StringArray, StructArray,
    new_null_array,
};
use arrow::buffer::OffsetBuffer;
use arrow::compute::interleave;
use arrow::datatypes::{DataType, FieldRef, Fields, SchemaRef};
use arrow::error::ArrowError;
use lancer_formats::{Decimals, Value, time};
use lancer_model::{Type, Zone};

use crate::arrays::{scalar_type, values_of};
use crate::column::Builder;
use crate::writer::fit;

type Result<T> = std::result::Result<T, ArrowError>;

/// Gives a batch `schema`'s columns, matched by name. Missing columns are null, and the rest get the schema's types.
pub fn conform(batch: &RecordBatch, schema: &SchemaRef, zone: &Zone) -> Result<RecordBatch> {
    let rows = batch.num_rows();
    let columns = schema.fields().iter().map(|field| match batch.column_by_name(field.name()) {
        Some(values) => retype(values, field.data_type(), zone),
        None => Ok(new_null_array(field.data_type(), rows)),
    });
    let options = RecordBatchOptions::new().with_row_count(Some(rows));
    RecordBatch::try_new_with_options(schema.clone(), columns.collect::<Result<_>>()?, &options)
}

/// The values as a decoder would have read their events into a column of another type: converted where
/// that loses nothing, and otherwise null. Members are matched by name.
pub fn retype(values: &ArrayRef, to: &DataType, zone: &Zone) -> Result<ArrayRef> {
    let nulls = || values.nulls().cloned();
    Ok(match (values.data_type(), to) {
        (from, _) if from == to => values.clone(),
        (DataType::Int64, DataType::Float64) => arrow::compute::cast(values, to)?,
        (DataType::Struct(_), DataType::Struct(fields)) => {
            let member = |field: &FieldRef| match values.as_struct().column_by_name(field.name()) {
                Some(member) => retype(member, field.data_type(), zone),
                None => Ok(new_null_array(field.data_type(), values.len())),
            };
            Arc::new(StructArray::try_new(
                fields.clone(),
                fields.iter().map(member).collect::<Result<_>>()?,
                nulls(),
            )?)
        }
        (DataType::List(_), DataType::List(item)) => {
            let list = values.as_list::<i32>();
            Arc::new(ListArray::try_new(
                item.clone(),
                list.offsets().clone(),
                retype(list.values(), item.data_type(), zone)?,
                nulls(),
            )?)
        }
        (DataType::Map(..), DataType::Map(entry, _)) => {
            let map = values.as_map();
            let items = retype(map.values(), pair_of(entry)[1].data_type(), zone)?;
            to_map(entry, map.offsets().clone(), [map.keys().clone(), items], values)?
        }
        (DataType::Struct(_), DataType::Map(entry, _)) => members_as_map(values, entry, zone)?,
        (DataType::Utf8, DataType::List(_) | DataType::Map(..)) => parsed(values, to),
        _ => scalar_type(to)
            .map_or_else(|| new_null_array(to, values.len()), |kind| as_scalars(values, kind, zone)),
    })
}

fn pair_of(entry: &FieldRef) -> Fields {
    if let DataType::Struct(pair) = entry.data_type() { pair.clone() } else { Fields::empty() }
}

fn to_map(
    entry: &FieldRef,
    offsets: OffsetBuffer<i32>,
    pair: [ArrayRef; 2],
    like: &ArrayRef,
) -> Result<ArrayRef> {
    let entries = StructArray::try_new(pair_of(entry), pair.into(), None)?;
    Ok(Arc::new(MapArray::try_new(entry.clone(), offsets, entries, like.nulls().cloned(), false)?))
}

/// Converts a struct column that has since turned out to be a map.
fn members_as_map(objects: &ArrayRef, entry: &FieldRef, zone: &Zone) -> Result<ArrayRef> {
    let (object, pair) = (objects.as_struct(), pair_of(entry));
    let members = object
        .columns()
        .iter()
        .map(|member| retype(member, pair[1].data_type(), zone))
        .collect::<Result<Vec<_>>>()?;
    let (mut cells, mut lengths) = (Vec::new(), Vec::new());
    for row in 0..object.len() {
        let before = cells.len();
        cells.extend(
            (0..members.len())
                .filter(|at| object.is_valid(row) && members[*at].is_valid(row))
                .map(|at| (at, row)),
        );
        lengths.push(cells.len() - before);
    }
    let keys = StringArray::from_iter_values(cells.iter().map(|(at, _)| object.fields()[*at].name()));
    let items = interleave(&Vec::from_iter(members.iter().map(AsRef::as_ref)), &cells)?;
    to_map(entry, OffsetBuffer::from_lengths(lengths), [Arc::new(keys), items], objects)
}

/// Parses JSON text that has since been declared a list or a map. A value that does not fit affects no other value.
fn parsed(texts: &ArrayRef, to: &DataType) -> ArrayRef {
    let parse = || {
        let field = arrow::datatypes::Field::new("", to.clone(), true);
        let builder = arrow::json::ReaderBuilder::new_with_field(field).with_batch_size(texts.len());
        let mut decoder = builder.with_coerce_primitive(true).build_decoder().ok()?;
        for text in texts.as_string::<i32>() {
            decoder.decode(text.unwrap_or("null").as_bytes()).and_then(|_| decoder.decode(b"\n")).ok()?;
        }
        Some(decoder.flush().ok()??.column(0).clone()).filter(|values| values.len() == texts.len())
    };
    let by_halves = || {
        let half = Some(texts.len() / 2).filter(|half| *half > 0)?;
        let [first, second] =
            [(0, half), (half, texts.len() - half)].map(|(at, len)| parsed(&texts.slice(at, len), to));
        arrow::compute::concat(&[&first, &second]).ok()
    };
    parse().or_else(by_halves).unwrap_or_else(|| new_null_array(to, texts.len()))
}

fn as_scalars(values: &ArrayRef, kind: Type, zone: &Zone) -> ArrayRef {
    let (value_of, mut column) = (values_of(values), Builder::new(values.len(), 0));
    let (mut clock, mut room) = (time::Reader::new(zone.0.clone()), String::new());
    for (row, value) in (0..values.len()).map(value_of).enumerate() {
        match value.spell(&mut room) {
            Some((text, source)) => column.put_fit(row, text, fit(kind, true, text, source, &mut clock)),
            None if value != Value::Null && kind == Type::String => {
                column.write_text(row, |out| value.write_json(Decimals::Text, out))
            }
            None => {}
        }
    }
    column.finish(kind, values.len())
}
