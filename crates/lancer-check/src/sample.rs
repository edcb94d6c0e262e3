//! A stream's newest events as a file, so that they can be profiled like any other.

use std::fs::File;
use std::io::{self, BufWriter, Write};

use lancer_model::META_COLUMNS;
use lancer_model::api::RowsLine;
use serde_json::Value;
use tempfile::{NamedTempFile, TempPath};

/// An NDJSON file being written from the answer to [`Self::sql`].
#[derive(Debug)]
pub struct Sample {
    out: BufWriter<File>,
    path: TempPath,
    columns: Vec<String>,
}

impl Sample {
    /// Returns the query for a stream's newest `limit` events.
    pub fn sql(stream: &str, limit: u64) -> String {
        format!("select * from \"{stream}\" order by _received desc limit {limit}")
    }

    /// Creates an empty sample.
    pub fn new() -> io::Result<Self> {
        let (file, path) = NamedTempFile::with_suffix(".ndjson")?.into_parts();
        Ok(Self { out: BufWriter::new(file), path, columns: Vec::new() })
    }

    /// Takes the next line of the answer. Lancer's own columns are left out.
    pub fn add(&mut self, line: RowsLine) -> io::Result<()> {
        match line {
            RowsLine::Columns(names) => self.columns = names,
            RowsLine::Row(cells) => {
                let own = self
                    .columns
                    .iter()
                    .zip(cells)
                    .filter(|(name, _)| META_COLUMNS.iter().all(|(meta, _)| meta != name));
                let members: Vec<_> =
                    own.map(|(name, cell)| format!("{}:{cell}", Value::from(name.as_str()))).collect();
                writeln!(self.out, "{{{}}}", members.join(","))?;
            }
            RowsLine::Error(cause) => return Err(io::Error::other(cause)),
            RowsLine::Types(_) | RowsLine::Warning(_) | RowsLine::Done(_) => {}
        }
        Ok(())
    }

    /// Returns the file's path. The file is deleted when the path is dropped.
    pub fn finish(mut self) -> io::Result<TempPath> {
        self.out.flush().map(|()| self.path)
    }
}
