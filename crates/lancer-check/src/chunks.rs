//! Files as runs of events. Cutting a chunk is done in order; converting it can be done by any core.

use std::fs::File;

use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use lancer_decode::{AvroFile, Projection, ReadFields};
use lancer_formats::{Members, Texts};
use lancer_framing::{Events, Framing, InputError};
use lancer_model::{Format, TimeSpec};
use lancer_wire::MAX_BATCH_BYTES;

use crate::format::Kind;
use crate::input::{Counted, Inputs, Source};
use crate::{parquet, sheet};

/// A chunk's columns should stay in the processor's cache.
pub(crate) const CHUNK_BYTES: usize = 1 << 20;
pub(crate) const CHUNK_ROWS: usize = 4096;

/// A run of rows that have not been decoded yet.
pub(crate) enum Chunk<'a> {
    Events(Texts),
    Table(Records<'a>),
}

/// Rows of a file that has columns.
pub(crate) enum Records<'a> {
    Csv(&'a sheet::Sheet, sheet::Records),
    Parquet(RecordBatch),
    Avro(Vec<Members<'static>>),
}

impl Records<'_> {
    pub(crate) fn len(&self) -> usize {
        match self {
            Self::Csv(_, records) => records.len(),
            Self::Parquet(batch) => batch.num_rows(),
            Self::Avro(records) => records.len(),
        }
    }

    /// Gives each row's fields, including at least the wanted fields.
    pub(crate) fn fields<'a>(
        &'a self,
        source: &'a Source,
        wanted: &Projection,
        time: &TimeSpec,
    ) -> Box<ReadFields<'a, 'a>> {
        let own: Box<ReadFields<'a, 'a>> = match self {
            Self::Csv(sheet, records) => records.fields(sheet, wanted, time),
            Self::Parquet(batch) => parquet::fields(batch),
            Self::Avro(records) => Box::new(|row, fields| {
                fields.clone_from(&records[row]);
                Ok(())
            }),
        };
        Box::new(move |row, fields| own(row, fields).map(|()| source.partition.add_to(fields)))
    }

    /// Returns a batch of the schema's columns, if they come straight from the file and need no decoder.
    pub(crate) fn plain_batch(&self, schema: &SchemaRef) -> Option<RecordBatch> {
        match self {
            Self::Csv(sheet, records) => records.plain_batch(sheet, schema),
            Self::Parquet(batch) => parquet::plain_batch(batch, schema),
            Self::Avro(_) => None,
        }
    }
}

pub(crate) enum Reader {
    Events(Events<'static>, Framing),
    Csv(Box<sheet::Reader>),
    Parquet(parquet::Reader),
    Avro(Box<AvroFile>),
}

impl Reader {
    pub(crate) fn open(
        inputs: &Inputs,
        source: &Source,
        projection: &Projection,
    ) -> Result<Self, InputError> {
        let file = Counted(File::open(&source.path)?, Arc::clone(&inputs.progress));
        Ok(match &source.kind {
            Kind::Events(format) if format.is_binary() => {
                Self::Events(Events::binary(lancer_framing::unpacked(file)?, MAX_BATCH_BYTES), format.into())
            }
            Kind::Events(format) => {
                let mut events = Events::binary(source.decoding.text_of(file)?, MAX_BATCH_BYTES);
                events.cut_as(format, source.wrapper, inputs.options.multiline.as_ref(), false);
                Self::Events(events, format.into())
            }
            Kind::Avro => Self::Avro(Box::new(
                AvroFile::open(Box::new(std::io::BufReader::new(file))).map_err(std::io::Error::other)?,
            )),
            Kind::Csv(sheet) => Self::Csv(Box::new(sheet.open(source.decoding.text_of(file)?))),
            Kind::Parquet { .. } => {
                Self::Parquet(parquet::Reader::open(file, projection, &inputs.options.time)?)
            }
        })
    }

    /// Reads the next chunk. `None` at the end. `spare` is an earlier chunk's memory, for reuse.
    pub(crate) fn next<'a>(
        &mut self,
        source: &'a Source,
        spare: &mut Texts,
    ) -> Result<Option<Chunk<'a>>, InputError> {
        spare.clear();
        let has_room = |text: &Texts| text.bytes.len() < CHUNK_BYTES && text.spans.len() < CHUNK_ROWS;
        Ok(match self {
            Self::Events(events, framing) => {
                while has_room(spare)
                    && let Some(event) = events.next(*framing)?
                {
                    spare.push(|bytes| match source.kind {
                        Kind::Events(Format::Json) if !source.partition.is_empty() => {
                            source.partition.add_to_json(event, bytes)
                        }
                        _ => bytes.extend_from_slice(event),
                    });
                }
                (!spare.spans.is_empty()).then(|| Chunk::Events(std::mem::take(spare)))
            }
            Self::Avro(file) => {
                let records = file.read(CHUNK_ROWS, CHUNK_BYTES).map_err(std::io::Error::other)?;
                (!records.is_empty()).then_some(Chunk::Table(Records::Avro(records)))
            }
            Self::Csv(reader) => match &source.kind {
                Kind::Csv(sheet) => reader.next()?.map(|records| Chunk::Table(Records::Csv(sheet, records))),
                _ => None,
            },
            Self::Parquet(reader) => reader.next()?.map(Records::Parquet).map(Chunk::Table),
        })
    }
}
