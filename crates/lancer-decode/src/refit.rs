//! Converting stored rows to what the decoder would make of their events today, with no value lost.
//!
//! A column is cast if that is exact. The values of any other changed column join the row's `_extra`, and that is
//! decoded again: what fits goes to the columns, and the rest is the new `_extra`.

use std::collections::BTreeSet;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, RecordBatch, StructArray, new_null_array};
use arrow::buffer::NullBuffer;
use arrow::compute::is_not_null;
use arrow::compute::kernels::zip::zip;
use arrow::datatypes::{DataType, Fields, Int64Type, SchemaRef};
use arrow::error::ArrowError;
use lancer_formats::{Members, Value};
use lancer_model::{Schema, TimeSpec, Type};

use crate::arrays::{Values, values_of};
use crate::number::MAX_EXACT;
use crate::{Decoder, Projection, Provenance, retype};

type Result<T> = std::result::Result<T, ArrowError>;

const EXTRA: &str = "_extra";

/// Gives stored rows the columns that their table has now.
pub struct Refit {
    schema: Schema,
    time: TimeSpec,
    target: SchemaRef,
    decoder: Decoder,
}

/// One stored column, on its way back into events.
struct Stored<'a> {
    key: &'a str,
    /// Its column in the schema, if that still has one.
    column: Option<usize>,
    values: &'a ArrayRef,
    way: Way<'a>,
}

enum Way<'a> {
    /// A column that was a struct and still is.
    Members(Vec<Stored<'a>>),
    /// Any other column, and whether its values keep their place.
    Whole(Values<'a>, bool),
}

/// Whether the columns in both `stored` and `wanted` have the wanted types. With `needs_all`, none may be missing.
pub fn has_types(stored: &Fields, wanted: &Fields, needs_all: bool) -> bool {
    fn agrees(stored: &DataType, wanted: &DataType, needs_all: bool) -> bool {
        match (stored, wanted) {
            (DataType::Struct(members), DataType::Struct(wanted)) => has_types(members, wanted, needs_all),
            (DataType::List(item), DataType::List(wanted))
            | (DataType::Map(item, _), DataType::Map(wanted, _)) => {
                agrees(item.data_type(), wanted.data_type(), needs_all)
            }
            _ => stored == wanted,
        }
    }
    wanted.iter().all(|field| {
        stored
            .find(field.name())
            .map_or(!needs_all, |(_, own)| agrees(own.data_type(), field.data_type(), needs_all))
    })
}

fn casts_exactly(values: &dyn Array, to: &DataType) -> bool {
    match (values.data_type(), to) {
        (DataType::Int64, DataType::Float64) => {
            values.as_primitive::<Int64Type>().iter().flatten().all(|int| int.unsigned_abs() <= MAX_EXACT)
        }
        (DataType::Struct(members), DataType::Struct(wanted)) => {
            members.iter().zip(values.as_struct().columns()).all(|(member, values)| {
                wanted.find(member.name()).is_some_and(|(_, field)| casts_exactly(values, field.data_type()))
            })
        }
        (DataType::List(_), DataType::List(item)) => {
            casts_exactly(values.as_list::<i32>().values(), item.data_type())
        }
        (DataType::Map(..), DataType::Map(entry, _)) => {
            casts_exactly(values.as_map().entries(), entry.data_type())
        }
        (from, _) => from == to,
    }
}

impl Refit {
    /// Creates a refit to `target`, which has the schema's columns, in types at least as wide, and perhaps others.
    pub fn new(schema: &Schema, time: &TimeSpec, target: SchemaRef) -> Self {
        let decoder = Decoder::new(&schema.frozen(false), time, &Projection::All);
        Self { schema: schema.clone(), time: time.clone(), target, decoder }
    }

    /// The rows with the table's columns.
    pub fn apply(&mut self, batch: &RecordBatch) -> Result<RecordBatch> {
        let (decoded, rows) = (self.decode_again(batch)?, batch.num_rows());
        let column = |field: &Arc<arrow::datatypes::Field>| {
            let again = decoded
                .as_ref()
                .filter(|_| self.schema.named(None, field.name()).is_some() || field.name() == EXTRA);
            let stored =
                batch.column_by_name(field.name()).filter(|_| again.is_none() || field.name() != EXTRA);
            self.join(
                stored,
                again.and_then(|batch| batch.column_by_name(field.name())),
                field.data_type(),
                rows,
            )
        };
        RecordBatch::try_new(
            self.target.clone(),
            self.target.fields().iter().map(column).collect::<Result<_>>()?,
        )
    }

    /// Whether [`apply`](Self::apply) would take a value out of `_extra`.
    pub fn gains(&mut self, batch: &RecordBatch) -> Result<bool> {
        let length = |batch: &RecordBatch| {
            let texts = batch.column_by_name(EXTRA).and_then(|texts| texts.as_string_opt::<i32>());
            texts.map_or(0, |texts| texts.iter().flatten().map(str::len).sum::<usize>())
        };
        Ok(self.decode_again(batch)?.is_some_and(|decoded| length(&decoded) < length(batch)))
    }

    /// Decodes `_extra` again, with the values that no longer fit their columns. `None` if there are no such values.
    fn decode_again(&mut self, batch: &RecordBatch) -> Result<Option<RecordBatch>> {
        let Self { schema, time, target, decoder } = self;
        let mut columns =
            stored(batch.schema_ref().fields(), batch.columns(), target.fields(), schema, Some(None));
        columns.retain(|stored| stored.column.is_some());
        let extra = batch.column_by_name(EXTRA).and_then(|texts| texts.as_string_opt::<i32>());
        if extra.is_none_or(|extra| extra.null_count() == extra.len()) && columns.iter().all(Stored::stays) {
            return Ok(None);
        }
        let read = |row, fields: &mut _| {
            if let Some(text) = extra.filter(|extra| extra.is_valid(row)).map(|extra| extra.value(row)) {
                *fields = Members::parse(text).ok_or("its `_extra` is not a JSON object")?;
            }
            columns.iter().for_each(|column| column.add_to(fields, row, schema));
            Ok(())
        };
        let run = Provenance { events: batch.num_rows(), received_ms: 0, producer: 0, first_seq: 0 };
        let pinned = |_| Decoder::new(&schema.frozen(true), time, &Projection::All).decode_fields(run, &read);
        match decoder.decode_fields(run, &read).or_else(pinned) {
            Ok(rows) if rows.batch.num_rows() == batch.num_rows() => Ok(Some(rows.batch)),
            outcome => {
                let reason = outcome.ok().and_then(|mut rows| rows.malformed.pop()).map(|bad| bad.reason);
                Err(ArrowError::ComputeError(format!(
                    "cannot convert a stored row to the current schema: {}",
                    reason.unwrap_or_default()
                )))
            }
        }
    }

    /// Joins the stored values that keep their place, and the values that were decoded again, into one column.
    fn join(
        &self,
        stored: Option<&ArrayRef>,
        again: Option<&ArrayRef>,
        to: &DataType,
        rows: usize,
    ) -> Result<ArrayRef> {
        if let DataType::Struct(fields) = to {
            let both = [stored, again].map(|values| values.and_then(|values| values.as_struct_opt()));
            let member = |field: &Arc<arrow::datatypes::Field>| {
                let [stored, again] =
                    both.map(|object| object.and_then(|object| object.column_by_name(field.name())));
                self.join(stored, again, field.data_type(), rows)
            };
            let valid = both
                .into_iter()
                .flatten()
                .map(|object| is_not_null(object).map(|valid| valid.values().clone()));
            let valid = valid.collect::<Result<Vec<_>>>()?.into_iter().reduce(|a, b| &a | &b);
            let nulls = valid.map_or_else(|| NullBuffer::new_null(rows), NullBuffer::new);
            let members = fields.iter().map(member).collect::<Result<_>>()?;
            return Ok(Arc::new(StructArray::try_new(fields.clone(), members, Some(nulls))?));
        }
        let cast = |values| retype(values, to, &self.time.zone);
        let stored = stored.filter(|values| casts_exactly(values, to)).map(cast).transpose()?;
        match (stored, again.filter(|values| values.null_count() < rows).map(cast).transpose()?) {
            (Some(stored), Some(again)) => zip(&is_not_null(&again)?, &again, &stored),
            (stored, again) => Ok(stored.or(again).unwrap_or_else(|| new_null_array(to, rows))),
        }
    }
}

/// The columns of a struct. `parent` is its place in the schema, if it has one: `Some(None)` is the top.
fn stored<'a>(
    fields: &'a Fields,
    arrays: &'a [ArrayRef],
    target: &Fields,
    schema: &'a Schema,
    parent: Option<Option<usize>>,
) -> Vec<Stored<'a>> {
    let each = fields.iter().zip(arrays).map(|(field, values)| {
        let column = parent.and_then(|parent| schema.named(parent, field.name()));
        let way =
            match (values.as_struct_opt(), target.find(field.name()).map(|(_, field)| field.data_type())) {
                (Some(object), Some(DataType::Struct(wanted))) => {
                    Way::Members(stored(object.fields(), object.columns(), wanted, schema, column.map(Some)))
                }
                (_, wanted) => {
                    Way::Whole(values_of(values), wanted.is_some_and(|to| casts_exactly(values, to)))
                }
            };
        Stored { key: column.map_or(field.name(), |at| &schema.columns()[at].key), column, values, way }
    });
    each.collect()
}

impl<'a> Stored<'a> {
    fn stays(&self) -> bool {
        match &self.way {
            Way::Members(members) => members.iter().all(Self::stays),
            Way::Whole(_, stays) => *stays,
        }
    }

    /// Adds a row's value to the members that `_extra` has given, if the decoder must see it.
    fn add_to(&self, object: &mut Members<'a>, row: usize, schema: &'a Schema) {
        if self.values.is_null(row) {
            return;
        }
        let kept = object.0.iter().rposition(|(key, _)| key == self.key);
        match &self.way {
            Way::Members(members) => {
                let opened = kept.and_then(|at| object.0[at].1.opened());
                let mut inner = Members::default();
                if let (Some(at), Some(Value::Object(members))) = (kept, opened) {
                    object.0.remove(at);
                    inner = members;
                }
                members.iter().for_each(|member| member.add_to(&mut inner, row, schema));
                if !inner.0.is_empty() || kept.is_some() {
                    object.0.push((self.key.into(), Value::Object(inner)));
                }
            }
            Way::Whole(_, true) if kept.is_none() => {}
            Way::Whole(value_of, _) => {
                let value = value_of(row);
                // Otherwise the key came twice in the event, and the later value stays the column's.
                if !kept.is_some_and(|at| is_original_of(&object.0[at].1, &value)) {
                    object.0.push((self.key.into(), as_sent(value, self.column, schema)));
                }
            }
        }
    }
}

/// Whether a member of `_extra` is the spelling of a value that its column could hold only in part.
fn is_original_of(kept: &Value<'_>, stored: &Value<'_>) -> bool {
    let number = |value: &Value<'_>| value.spell(&mut String::new())?.0.parse::<f64>().ok();
    match stored {
        Value::List(_) | Value::Map(_) | Value::Timestamp(_) => true,
        Value::Int(_) | Value::Float(_) | Value::Decimal(..) => number(kept) == number(stored),
        _ => false,
    }
}

/// A stored value with the keys that its event had, and with the text of a JSON column as JSON.
fn as_sent<'a>(value: Value<'a>, column: Option<usize>, schema: &'a Schema) -> Value<'a> {
    let Some(at) = column else { return value };
    let (kind, item) = (schema.columns()[at].kind, schema.children(column).next());
    match value {
        Value::Text(std::borrow::Cow::Borrowed(text)) if kind == Type::Json || kind.is_container() => {
            serde_json::from_str::<&serde_json::value::RawValue>(text)
                .map_or(value, |json| Value::Json(json.get()))
        }
        Value::List(items) => {
            Value::List(items.into_iter().map(|value| as_sent(value, item, schema)).collect())
        }
        Value::Object(Members(members)) | Value::Map(Members(members)) => {
            let member = |(name, value): (std::borrow::Cow<'a, str>, _)| match schema.named(column, &name) {
                Some(inner) if kind == Type::Struct => {
                    (schema.columns()[inner].key.as_str().into(), as_sent(value, Some(inner), schema))
                }
                _ => (name, as_sent(value, item.filter(|_| kind == Type::Map), schema)),
            };
            Value::Object(Members(members.into_iter().map(member).collect()))
        }
        value => value,
    }
}

/// Adds to `found` the dotted names of the columns that, in some row, have a value in `_extra` that did not fit them.
pub fn find_strays(batch: &RecordBatch, schema: &Schema, found: &mut BTreeSet<String>) {
    fn look(
        kept: &Members<'_>,
        (stored, row): (&StructArray, usize),
        parent: Option<usize>,
        schema: &Schema,
        found: &mut BTreeSet<String>,
    ) {
        for (key, value) in &kept.0 {
            let column = schema.child(parent, key);
            let Some(values) = column.and_then(|at| stored.column_by_name(&schema.columns()[at].name)) else {
                continue;
            };
            match (values.as_struct_opt(), value.opened()) {
                (Some(inner), Some(Value::Object(members))) => {
                    look(&members, (inner, row), column, schema, found)
                }
                _ if values.is_null(row) || values.data_type().is_nested() => {
                    found.extend(column.map(|at| schema.path(at)))
                }
                _ => {}
            }
        }
    }
    let extra = batch.column_by_name(EXTRA).and_then(|texts| texts.as_string_opt::<i32>());
    let Some(extra) = extra.filter(|extra| extra.null_count() < extra.len()) else { return };
    // Most of `_extra` is of keys with no column, and parsing is far slower than a search.
    let may_be_there = |name: &String| {
        schema.named(None, name).filter(|at| !found.contains(&schema.path(*at))).is_some_and(|at| {
            let key = serde_json::to_vec(&schema.columns()[at].key).unwrap_or_default();
            memchr::memmem::find(extra.value_data(), &key).is_some()
        })
    };
    if batch.schema_ref().fields().iter().any(|field| may_be_there(field.name())) {
        let columns = StructArray::from(batch.clone());
        for (row, text) in extra.iter().enumerate() {
            if let Some(kept) = text.and_then(Members::parse) {
                look(&kept, (&columns, row), None, schema, found);
            }
        }
    }
}
