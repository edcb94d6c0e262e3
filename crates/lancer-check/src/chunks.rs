//! Files as runs of events. Cutting a chunk is done in order; converting it can be done by any core.

use std::fs::File;

use std::sync::Arc;

use arrow::array::RecordBatch;
use lancer_decode::{AvroFile, Projection, ReadFields};
use lancer_formats::{Members, Texts};
use lancer_framing::{Events, Framing, InputError};
use lancer_model::TimeSpec;

use lancer_wire::MAX_BATCH_BYTES;

use crate::format::Kind;
use crate::input::{Counted, Inputs, Source};
use crate::{parquet, sheet};

/// A chunk's columns should stay in the processor's cache.
pub(crate) const CHUNK_BYTES: usize = 1 << 20;
pub(crate) const CHUNK_ROWS: usize = 4096;

/// Some rows as their file has them.
pub(crate) enum Chunk {
    Events(Texts),
    Table(Records),
}

/// Rows of a file that has columns.
pub(crate) enum Records {
    Csv(sheet::Records),
    Parquet(RecordBatch),
    Avro(Vec<Members<'static>>),
}

impl Records {
    pub(crate) fn len(&self) -> usize {
        match self {
            Self::Csv(records) => records.len(),
            Self::Parquet(batch) => batch.num_rows(),
            Self::Avro(records) => records.len(),
        }
    }

    /// Gives each row's fields: the wanted ones at least. They are to be checked, or else sent.
    pub(crate) fn fields<'a>(
        &'a self,
        wanted: &Projection,
        time: &TimeSpec,
        is_checked: bool,
    ) -> Box<ReadFields<'a, 'a>> {
        match self {
            Self::Csv(records) => records.fields(wanted, time, is_checked),
            Self::Parquet(batch) => parquet::fields(batch),
            Self::Avro(records) => Box::new(|row, fields| {
                fields.clone_from(&records[row]);
                Ok(())
            }),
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
                let mut events = Events::open(file, MAX_BATCH_BYTES)?;
                events.cut_as(format, source.wrapper, inputs.options.multiline.as_ref(), false);
                Self::Events(events, format.into())
            }
            Kind::Avro => Self::Avro(Box::new(
                AvroFile::open(Box::new(std::io::BufReader::new(file))).map_err(std::io::Error::other)?,
            )),
            Kind::Csv(dialect) => Self::Csv(Box::new(sheet::Reader::open(file, dialect.clone())?)),
            Kind::Parquet => Self::Parquet(parquet::Reader::open(file, projection, &inputs.options.time)?),
        })
    }

    /// `None` at the end. `spare` is an earlier chunk's memory, to be used again.
    pub(crate) fn next(
        &mut self,
        spare: &mut Texts,
        warn: &dyn Fn(String),
    ) -> Result<Option<Chunk>, InputError> {
        spare.clear();
        let has_room = |text: &Texts| text.bytes.len() < CHUNK_BYTES && text.spans.len() < CHUNK_ROWS;
        Ok(match self {
            Self::Events(events, framing) => {
                while has_room(spare)
                    && let Some(event) = events.next(*framing)?
                {
                    spare.push(|bytes| bytes.extend_from_slice(event));
                }
                (!spare.spans.is_empty()).then(|| Chunk::Events(std::mem::take(spare)))
            }
            Self::Avro(file) => {
                let records = file.read(CHUNK_ROWS, CHUNK_BYTES).map_err(std::io::Error::other)?;
                (!records.is_empty()).then_some(Chunk::Table(Records::Avro(records)))
            }
            Self::Csv(reader) => reader.next(warn)?.map(Records::Csv).map(Chunk::Table),
            Self::Parquet(reader) => reader.next()?.map(Records::Parquet).map(Chunk::Table),
        })
    }
}
