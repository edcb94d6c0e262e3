//! A CSV, Parquet or Avro file as JSON events, for `lancer send`. They are read just as a check reads them.

use std::path::Path;
use std::sync::Arc;

use lancer_decode::Projection;
use lancer_formats::{Decimals, Members, Texts};
use lancer_model::{Format, KnownType};

use crate::chunks::{Chunk, Reader};
use crate::format::Kind;
use crate::{Error, Inputs, Options, Progress, Result};

/// A file that is being read.
pub struct Table {
    inputs: Inputs,
    reader: Reader,
    name: String,
    /// The format of a stream that it creates.
    pub format: Format,
    /// The types that a Parquet or an Avro file gives its columns.
    pub types: Vec<KnownType>,
}

impl Table {
    /// `None` if it is blank. `name` is what warnings call it.
    pub fn open(path: &Path, name: &str, options: Options, progress: Arc<Progress>) -> Result<Option<Self>> {
        let inputs = Inputs::open(&[] as &[&Path], options, progress)?;
        let Some(source) = inputs.inspect("", name, path.to_owned()).map_err(failed)? else {
            return Ok(None);
        };
        let format =
            if let Kind::Csv(dialect) = &source.kind { Format::Csv(dialect.layout()) } else { Format::Json };
        Ok(Some(Self {
            reader: Reader::open(&inputs, &source, &Projection::All).map_err(failed)?,
            types: if format == Format::Json { source.types } else { Vec::new() },
            inputs,
            name: name.to_owned(),
            format,
        }))
    }

    /// Puts its next rows in `events`. False at the end.
    pub fn read(&mut self, events: &mut Texts) -> Result<bool> {
        match self
            .reader
            .next(events, &|warning| self.inputs.warn(format!("{}: {warning}", self.name)))
            .map_err(failed)?
        {
            None => return Ok(false),
            Some(Chunk::Events(read)) => *events = read,
            Some(Chunk::Table(records)) => {
                let (read, mut fields) =
                    (records.fields(&Projection::All, &self.inputs.options.time, false), Members::default());
                for row in 0..records.len() {
                    // A row that cannot be read is sent as the reason, and becomes a dead letter.
                    events.push(|json| match read(row, &mut fields) {
                        Ok(()) => fields.write_json(Decimals::Number, json),
                        Err(reason) => json.extend(reason.bytes()),
                    });
                    fields.0.clear();
                }
            }
        }
        Ok(true)
    }

    /// What its reader should know about it, so far.
    pub fn warnings(&self) -> Vec<String> {
        self.inputs.warnings()
    }
}

fn failed(error: impl ToString) -> Error {
    Error(error.to_string())
}
