//! CSV, Parquet and Avro files as JSON events, for `lancer send`. They are read just as a check reads them.

use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use lancer_decode::Projection;
use lancer_formats::{Decimals, Members, Texts};
use lancer_model::{Format, KnownType};

use crate::chunks::{Chunk, Reader};
use crate::format::Kind;
use crate::{Error, Inputs, Options, Result};

/// Some files whose columns have been settled together.
#[derive(Clone)]
pub struct Tables(Arc<Inputs>);

/// One of the files, being read.
pub struct Table {
    inputs: Arc<Inputs>,
    at: usize,
    reader: Reader,
    /// The format for a new stream that is created from this file.
    pub format: Format,
    /// The column types that the JSON events may not preserve.
    pub types: Vec<KnownType>,
}

impl Tables {
    /// Opens files, each given as its name in messages and its path.
    pub fn open<'a>(files: impl IntoIterator<Item = (&'a str, &'a Path)>, options: Options) -> Result<Self> {
        let mut inputs = Inputs::new(Options { is_sent: true, ..options }, Arc::default());
        files.into_iter().try_for_each(|(name, path)| inputs.add("", name, path.to_owned()))?;
        inputs.progress.done.store(0, Relaxed);
        Ok(Self(Arc::new(inputs.settle()?)))
    }

    /// Returns the file with this name. `None` if it is blank, or was not opened.
    pub fn table(&self, name: &str) -> Result<Option<Table>> {
        let Some((at, source)) = self.0.sources.iter().enumerate().find(|(_, source)| source.name == name)
        else {
            return Ok(None);
        };
        Ok(Some(Table {
            inputs: self.0.clone(),
            at,
            reader: Reader::open(&self.0, source, &Projection::All).map_err(failed)?,
            format: if let Kind::Csv(sheet) = &source.kind {
                Format::Csv(sheet.format())
            } else {
                Format::Json
            },
            types: source.types.clone(),
        }))
    }
}

impl Table {
    /// Puts its next rows in `events`, and returns about how many of its bytes that took. `None` at the end.
    pub fn read(&mut self, events: &mut Texts) -> Result<Option<u64>> {
        let source = &self.inputs.sources[self.at];
        match self.reader.next(source, events).map_err(failed)? {
            None => return Ok(None),
            Some(Chunk::Events(read)) => *events = read,
            Some(Chunk::Table(records)) => {
                let (read, mut fields) =
                    (records.fields(source, &Projection::All, &self.inputs.options.time), Members::default());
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
        Ok(Some(self.inputs.progress.done.swap(0, Relaxed)))
    }

    /// Takes the warnings that have not been shown yet.
    pub fn take_warnings(&self) -> Vec<String> {
        self.inputs.take_warnings()
    }
}

fn failed(error: impl ToString) -> Error {
    Error(error.to_string())
}
