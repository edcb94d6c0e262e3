//! Parquet files, as events. Only the columns that are wanted are read.

use std::fs::File;
use std::io;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use arrow::array::{Array, ArrayRef, AsArray, RecordBatch, RecordBatchOptions};
use arrow::buffer::BooleanBuffer;
use arrow::compute::is_not_null;
use arrow::compute::kernels::zip::zip;
use arrow::datatypes::{DataType, Field, FieldRef, Float64Type, Schema, SchemaRef};
use arrow::error::ArrowError;
use lancer_decode::{Projection, ReadFields, Rows, arrow_type, known_types, values_of};
use lancer_formats::time::rank as time_rank;
use lancer_model::{KnownType, META_COLUMNS, TimeSpec, Type};
use parquet::arrow::ProjectionMask;
use parquet::arrow::arrow_reader::{
    ArrowReaderMetadata, ArrowReaderOptions, ParquetRecordBatchReader, ParquetRecordBatchReaderBuilder,
};
use parquet::basic::Type as Physical;

use crate::Progress;
use crate::chunks::CHUNK_ROWS;
use crate::input::Counted;

fn open(file: File) -> io::Result<ParquetRecordBatchReaderBuilder<File>> {
    let mut footer = ArrowReaderMetadata::load(&file, ArrowReaderOptions::new())
        .map_err(|error| io::Error::other(format!("it is not a whole Parquet file: {error}")))?;
    // The reader trusts the footer's row count, so it would silently skip these rows.
    if footer.metadata().file_metadata().num_rows() == 0
        && footer.metadata().row_groups().iter().any(|group| group.num_rows() > 0)
    {
        return Err(io::Error::other(
            "its footer says that it has no rows, but its row groups have some; write it again",
        ));
    }
    let are_int96 = Vec::from_iter(
        footer.parquet_schema().columns().iter().map(|leaf| leaf.physical_type() == Physical::INT96),
    );
    if are_int96.contains(&true) {
        let mut leaves = are_int96.into_iter();
        let fields =
            Vec::from_iter(footer.schema().fields().iter().map(|field| in_micros(field, &mut leaves)));
        footer = ArrowReaderMetadata::try_new(
            footer.metadata().clone(),
            ArrowReaderOptions::new().with_schema(Schema::new(fields).into()),
        )?;
    }
    Ok(ParquetRecordBatchReaderBuilder::new_with_metadata(file, footer))
}

/// A field with its INT96 times, as Spark and Hive write them, in microseconds. Nanoseconds would end in the year 2262.
fn in_micros(field: &FieldRef, are_int96: &mut impl Iterator<Item = bool>) -> FieldRef {
    let kind = match field.data_type() {
        DataType::Struct(members) => {
            DataType::Struct(members.iter().map(|member| in_micros(member, are_int96)).collect())
        }
        DataType::List(item) => DataType::List(in_micros(item, are_int96)),
        DataType::LargeList(item) => DataType::LargeList(in_micros(item, are_int96)),
        DataType::FixedSizeList(item, len) => DataType::FixedSizeList(in_micros(item, are_int96), *len),
        DataType::Map(entry, is_sorted) => DataType::Map(in_micros(entry, are_int96), *is_sorted),
        _ if are_int96.next() == Some(true) => arrow_type(Type::Timestamp),
        kind => kind.clone(),
    };
    Arc::new(Field::clone(field).with_data_type(kind))
}

/// Whether a column is one that Lancer's warehouse adds to an event's own.
fn is_lancers(field: &Field) -> bool {
    META_COLUMNS.iter().any(|(name, kind)| field.name() == name && *field.data_type() == arrow_type(*kind))
}

/// The types of a file's columns, by key path, and whether it is from Lancer's warehouse.
pub(crate) fn types(path: &Path) -> io::Result<(Vec<KnownType>, bool)> {
    let schema = open(File::open(path)?)?.schema().clone();
    let (added, own): (Vec<_>, Vec<_>) = schema.fields().iter().partition(|field| is_lancers(field));
    Ok((known_types(own), !added.is_empty()))
}

pub(crate) struct Reader {
    batches: ParquetRecordBatchReader,
    progress: Arc<Progress>,
    bytes_per_row: f64,
}

impl Reader {
    pub(crate) fn open(
        Counted(file, progress): Counted,
        projection: &Projection,
        time: &TimeSpec,
    ) -> io::Result<Self> {
        let bytes = file.metadata()?.len();
        let builder = open(file)?;
        let is_wanted = |field: &FieldRef| {
            let name = field.name();
            let holds_time = time_rank(time, name).is_some()
                || lancer_formats::time::nested_fields(time)
                    .any(|path| path.starts_with(&format!("{name}.")));
            // A column may have been given a numbered second name.
            let is_named = |wanted: &String| {
                wanted
                    .strip_prefix(name.as_str())
                    .is_some_and(|rest| rest.is_empty() || rest.starts_with('_'))
            };
            match projection {
                Projection::All => true,
                Projection::Only(names) => {
                    names.iter().any(is_named) || (holds_time && names.contains("_time"))
                }
            }
        };
        let wanted = builder
            .schema()
            .fields()
            .iter()
            .enumerate()
            .filter(|(_, field)| is_wanted(field))
            .map(|(at, _)| at);
        let mask = ProjectionMask::roots(builder.parquet_schema(), wanted);
        let bytes_per_row = bytes as f64 / builder.metadata().file_metadata().num_rows().max(1) as f64;
        Ok(Self {
            batches: builder.with_projection(mask).with_batch_size(CHUNK_ROWS).build()?,
            progress,
            bytes_per_row,
        })
    }

    pub(crate) fn next(&mut self) -> io::Result<Option<RecordBatch>> {
        let batch = self.batches.next().transpose().map_err(io::Error::other)?;
        self.progress.done.fetch_add(
            batch.as_ref().map_or(0, |batch| (batch.num_rows() as f64 * self.bytes_per_row) as u64),
            Relaxed,
        );
        Ok(batch)
    }
}

pub(crate) fn fields(batch: &RecordBatch) -> Box<ReadFields<'_, '_>> {
    let own = batch.schema_ref().fields().iter().zip(batch.columns()).filter(|(field, _)| !is_lancers(field));
    let columns = Vec::from_iter(own.map(|(field, values)| (field.name().as_str(), values_of(values))));
    Box::new(move |row, fields| {
        let values = columns.iter().map(|(name, value_of)| ((*name).into(), value_of(row)));
        fields.0.extend(values.filter(|(_, value)| !value.is_null()));
        Ok(())
    })
}

/// Returns the rows that a decoder would make of [`fields`], without decoding. `None` unless each column is already a scalar
/// of the right type.
pub(crate) fn plain_batch(batch: &RecordBatch, schema: &SchemaRef) -> Option<RecordBatch> {
    let column = |field: &FieldRef| {
        let values = batch.column_by_name(field.name()).filter(|_| !is_lancers(field))?;
        let is_finite = || {
            values
                .as_primitive::<Float64Type>()
                .values()
                .iter()
                .fold(true, |all, float| all & float.is_finite())
        };
        match (values.data_type(), field.data_type()) {
            (DataType::Int8 | DataType::Int16 | DataType::Int32, kind @ DataType::Int64) => {
                arrow::compute::cast(values, kind).ok()
            }
            (own, kind) => (own == kind && !kind.is_nested() && (*kind != DataType::Float64 || is_finite()))
                .then(|| values.clone()),
        }
    };
    let columns = schema.fields().iter().map(column).collect::<Option<_>>()?;
    RecordBatch::try_new_with_options(
        schema.clone(),
        columns,
        &RecordBatchOptions::new().with_row_count(Some(batch.num_rows())),
    )
    .ok()
}

/// Restores the columns that the warehouse had added. A `time.field` overrides the stored `_time`.
pub(crate) fn restore(rows: &mut Rows, batch: &RecordBatch, time: &TimeSpec) -> Result<(), ArrowError> {
    let stored = |field: &FieldRef| {
        batch.column_by_name(field.name()).filter(|values| {
            is_lancers(field)
                && values.data_type() == field.data_type()
                && (field.name() != "_time" || time.field.is_none())
        })
    };
    if rows.batch.num_rows() == batch.num_rows()
        && rows.batch.schema_ref().fields().iter().any(|field| stored(field).is_some())
    {
        let columns = rows.batch.schema_ref().fields().iter().zip(rows.batch.columns());
        let restored = |(field, decoded): (&FieldRef, &ArrayRef)| match stored(field) {
            // Another writer's rows in the same table have no value here.
            Some(stored) if stored.null_count() > 0 && !field.is_nullable() => {
                zip(&is_not_null(stored)?, stored, decoded)
            }
            stored => Ok(stored.unwrap_or(decoded).clone()),
        };
        rows.batch =
            RecordBatch::try_new(rows.batch.schema(), columns.map(restored).collect::<Result<_, _>>()?)?;
        if time.field.is_none()
            && ["_time", "_received"].iter().all(|name| batch.column_by_name(name).is_some())
        {
            let (times, arrivals) = (rows.micros("_time"), rows.micros("_received"));
            rows.untimed = BooleanBuffer::collect_bool(times.len(), |row| times[row] == arrivals[row]);
        }
    }
    Ok(())
}
