//! The format of a batch's events, from its labels and its stream.

use lancer_decode::Parser;
use lancer_formats::Labels;
use lancer_model::{Csv, Delimiter, Format, Stream};
use lancer_wire::{Batch, DROPPED_LABEL, FORMAT_LABEL, PREFIX_LABEL, TYPES_LABEL, WRITTEN_LABEL};

/// The labels that are about a batch, and not about its events.
const UNKEPT: [&str; 5] = [FORMAT_LABEL, WRITTEN_LABEL, DROPPED_LABEL, TYPES_LABEL, PREFIX_LABEL];

/// Batches that are written alike are decoded together.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct Writing {
    pub(crate) format: Written,
    /// The types of the file that they were read from, as JSON.
    pub(crate) types: Option<String>,
}

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub(crate) enum Written {
    Json,
    Syslog,
    /// In the format that this revision gave the stream.
    Since(u32),
    /// As CSV with these columns and this delimiter, which are its file's and not the stream's.
    Csv(Vec<String>, u8),
}

impl Writing {
    /// Works out the format of a batch that arrived under `revision`.
    pub(crate) fn of(batch: &Batch, stream: &Stream, revision: u32) -> Self {
        let format = match (batch.label(WRITTEN_LABEL), stream.format_at(revision)) {
            (Some("syslog"), (_, Format::Json)) => Written::Syslog,
            (Some("json"), _) | (_, (_, Format::Json)) => Written::Json,
            (_, (since, Format::Csv(known))) => own_layout(batch, known).unwrap_or(Written::Since(since)),
            (_, (since, _)) => Written::Since(since),
        };
        Self { format, types: batch.long_label(TYPES_LABEL) }
    }
}

impl Written {
    pub(crate) fn format(&self, stream: &Stream) -> Format {
        match self {
            Self::Json => Format::Json,
            Self::Syslog => Format::Syslog,
            Self::Since(revision) => stream.format_at(*revision).1.clone(),
            Self::Csv(columns, delimiter) => {
                Format::Csv(Csv { columns: columns.clone(), delimiter: Delimiter(*delimiter) })
            }
        }
    }
}

/// The columns that a batch names for itself, spelled as its stream has them.
fn own_layout(batch: &Batch, known: &Csv) -> Option<Written> {
    let Format::Csv(mut own) = serde_json::from_str(&batch.long_label(FORMAT_LABEL)?).ok()? else {
        return None;
    };
    for name in &mut own.columns {
        if let Some(known) = known.columns.iter().find(|known| known.eq_ignore_ascii_case(name)) {
            name.clone_from(known);
        }
    }
    let is_usable = own != *known && Parser::new(&Format::Csv(own.clone()), false).is_ok();
    is_usable.then_some(Written::Csv(own.columns, own.delimiter.0))
}

/// The fields that a batch adds to its events.
pub fn labels_of(batch: &Batch) -> Labels {
    Labels::new(batch.labels().filter(|(key, _)| !UNKEPT.contains(key)), batch.label(PREFIX_LABEL))
}
