//! One top-level column of a row group, with each of its leaves in the encoding that suits its values.

use std::fs::File;
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray};
use arrow::datatypes::{DataType, FieldRef, Float64Type, Int64Type, Schema};
use bytes::Bytes;
use lancer_expr::Keys;
use parquet::arrow::arrow_writer::{ArrowColumnChunk, ArrowRowGroupWriterFactory, compute_leaves};
use parquet::basic::{Compression, Encoding, ZstdLevel};
use parquet::column::writer::ColumnCloseResult;
use parquet::errors::Result;
use parquet::file::properties::{EnabledStatistics, WriterProperties, WriterPropertiesBuilder};
use parquet::file::writer::{SerializedFileWriter, SerializedRowGroupWriter};
use parquet::schema::types::{ColumnPath, SchemaDescriptor, Type, TypePtr};

use super::repeated::Repeated;
use super::{Encodings, PAGE_ROWS};
use crate::index::{WHOLE, add_leaves, part_of};

/// How many numbers are looked at to tell whether a column repeats itself.
const SAMPLE: usize = 1024;

/// One leaf's values in one row group.
pub(super) enum Chunk {
    Own(Bytes, ColumnCloseResult),
    General(ArrowColumnChunk),
}

impl Chunk {
    pub(super) fn append_to(self, group: &mut SerializedRowGroupWriter<'_, File>) -> Result<()> {
        match self {
            Self::Own(bytes, closed) => group.append_column(&bytes, closed),
            Self::General(chunk) => chunk.append_to_row_group(group),
        }
    }
}

pub(super) fn properties() -> WriterPropertiesBuilder {
    WriterProperties::builder()
        .set_compression(Compression::ZSTD(ZstdLevel::default()))
        .set_statistics_enabled(EnabledStatistics::Chunk)
        .set_data_page_row_count_limit(PAGE_ROWS)
        // A page that ends early puts all later ones out of step with the word index.
        .set_data_page_size_limit(4 << 20)
}

/// Splits pieces at page boundaries, and returns each slice with the number of its first row.
fn within_pages(pieces: &[ArrayRef]) -> Vec<(usize, ArrayRef)> {
    let (mut all, mut row) = (Vec::new(), 0);
    for piece in pieces {
        let (first, end) = (row, row + piece.len());
        while row < end {
            let len = (end - row).min(PAGE_ROWS - row % PAGE_ROWS);
            all.push((row, if len == piece.len() { piece.clone() } else { piece.slice(row - first, len) }));
            row += len;
        }
    }
    all
}

/// A chunk for each leaf of a column, whose type in the file is `stored`. Its words and numbers are added to any `keys`.
pub(super) fn encode(
    field: &FieldRef,
    stored: &TypePtr,
    pieces: &[ArrayRef],
    encodings: Encodings,
    keys: Option<&mut Keys>,
) -> Result<Vec<Chunk>> {
    let alone =
        SchemaDescriptor::new(Type::group_type_builder("").with_fields(vec![stored.clone()]).build()?.into());
    let repeated = Vec::from_iter(alone.columns().iter().map(|leaf| Repeated::of(leaf, field, pieces)));
    let paged = within_pages(pieces);
    if let Some(keys) = keys {
        keys.part = WHOLE;
        repeated.iter().flatten().flat_map(Repeated::texts).for_each(|text| keys.add_text(text));
        for (row, piece) in &paged {
            keys.part = part_of(*row);
            add_leaves(keys, piece, &mut repeated.iter().map(Option::is_some));
        }
    }
    let own = repeated.into_iter().zip(alone.columns());
    let own = own.map(|(values, leaf)| values.map(|values| values.encode(leaf.clone())).transpose());
    let own = own.collect::<Result<Vec<_>>>()?;
    if own.iter().all(Option::is_some) {
        return Ok(own.into_iter().flatten().map(|(bytes, closed)| Chunk::Own(bytes, closed)).collect());
    }
    // The `parquet` crate only makes writers for all of a file's columns, so they come from a file with just this column.
    let sample = pieces.iter().max_by_key(|piece| piece.len() - piece.null_count());
    // The bounds of each page are worth their room only where there are several pages.
    let has_pages = pieces.iter().map(|piece| piece.len()).sum::<usize>() > PAGE_ROWS;
    let properties =
        if has_pages { properties().set_statistics_enabled(EnabledStatistics::Page) } else { properties() };
    let properties = sample
        .into_iter()
        .fold(properties, |builder, values| tune(builder, vec![field.name().clone()], values, encodings));
    let file =
        SerializedFileWriter::new(std::io::sink(), alone.root_schema_ptr(), properties.build().into())?;
    let mut writers = ArrowRowGroupWriterFactory::try_new(&file, Arc::new(Schema::new([field.clone()])))?
        .create_column_writers(0)?;
    for (_, piece) in &paged {
        for ((writer, own), values) in writers.iter_mut().zip(&own).zip(compute_leaves(field, piece)?) {
            if own.is_none() {
                writer.write(&values)?;
            }
        }
    }
    let chunks = writers.into_iter().zip(own);
    chunks
        .map(|(writer, own)| {
            own.map_or_else(
                || writer.close().map(Chunk::General),
                |(bytes, closed)| Ok(Chunk::Own(bytes, closed)),
            )
        })
        .collect()
}

/// Chooses the encoding of a leaf that is not [`Repeated`]. Delta encodings leave zstd fewer bytes than plain values.
fn tune(
    mut builder: WriterPropertiesBuilder,
    path: Vec<String>,
    values: &ArrayRef,
    encodings: Encodings,
) -> WriterPropertiesBuilder {
    let below = |names: &[&str]| {
        path.iter().map(String::as_str).chain(names.iter().copied()).map(str::to_owned).collect()
    };
    let encoding = match values.data_type() {
        DataType::Struct(fields) => {
            let members = fields.iter().zip(values.as_struct().columns());
            return members.fold(builder, |builder, (field, values)| {
                tune(builder, below(&[field.name()]), values, encodings)
            });
        }
        DataType::List(item) => {
            return tune(builder, below(&["list", item.name()]), values.as_list::<i32>().values(), encodings);
        }
        DataType::Map(entry, _) => {
            return tune(
                builder,
                below(&[entry.name()]),
                &(Arc::new(values.as_map().entries().clone()) as _),
                encodings,
            );
        }
        // Outside lists and maps, text that repeats never comes here.
        DataType::Utf8 if path.len() > 2 && repeats(values.as_string::<i32>().iter().flatten()) => {
            return builder;
        }
        kind if path == ["_seq"] || kind.is_temporal() => Encoding::DELTA_BINARY_PACKED,
        // The null count of `_extra` tells a rewrite when there is nothing to bring back.
        DataType::Utf8 if path == ["_extra"] => Encoding::DELTA_BYTE_ARRAY,
        DataType::Utf8 => {
            // Min and max statistics for ids or free text cost two comparisons a row, and rule nothing out.
            builder = builder.set_column_statistics_enabled(path.clone().into(), EnabledStatistics::None);
            Encoding::DELTA_BYTE_ARRAY
        }
        DataType::Int64 if !repeats(values.as_primitive::<Int64Type>().iter().flatten()) => {
            Encoding::DELTA_BINARY_PACKED
        }
        DataType::Float64
            if !repeats(values.as_primitive::<Float64Type>().iter().flatten().map(f64::to_bits)) =>
        {
            Encoding::PLAIN
        }
        _ => return builder,
    };
    let (path, encoding) =
        (ColumnPath::new(path), if encodings == Encodings::Plain { Encoding::PLAIN } else { encoding });
    builder.set_column_dictionary_enabled(path.clone(), false).set_column_encoding(path, encoding)
}

/// Whether a dictionary is likely to pay. With too few values to tell, it is tried.
fn repeats<T: std::hash::Hash + Eq>(values: impl Iterator<Item = T>) -> bool {
    let mut count = 0;
    let distinct: foldhash::HashSet<T> = values.take(SAMPLE).inspect(|_| count += 1).collect();
    count < SAMPLE / 4 || distinct.len() < count / 2
}
