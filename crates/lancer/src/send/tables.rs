//! The inputs of `lancer send` that only make sense whole: CSV with a header, Parquet and Avro.

use std::fs::File;
use std::path::Path;

use anyhow::Result;
use lancer_check::{FileFormat, Options, Tables};
use lancer_framing::{Decoding, Events, Packing};
use lancer_model::api::Intake;
use lancer_model::{Csv, Format, TransformSpec};
use lancer_wire::MAX_BATCH_BYTES;

use super::{Flags, name_of};

/// Returns the options for reading tables for a stream. `intake` describes the stream, if the stream exists.
pub(super) fn options(flags: &Flags, intake: Option<&Intake>) -> Options {
    let Intake { format, schema, renamed, hidden } = intake.cloned().unwrap_or_default();
    let columns = if let Format::Csv(layout) = format { layout.columns } else { Vec::new() };
    let used =
        Some(columns.into_iter().chain(renamed).chain(schema.keys().chain(&hidden).cloned()).collect());
    let transform = TransformSpec { drop: hidden, ..TransformSpec::default() };
    Options {
        format: FileFormat::Csv,
        csv: flags.csv.options(),
        used,
        schema,
        transform,
        ..Options::default()
    }
}

/// Whether a stream's columns have only generated names, because it was created from a file with no header.
fn is_unnamed(layout: &Csv) -> bool {
    layout.columns.iter().zip(1..).all(|(name, number)| *name == format!("column_{number}"))
}

/// Opens the files that are known to be tables before any file is sent, so that a column has one type in all of them.
pub(super) fn settle(flags: &Flags, intake: Option<&Intake>) -> Result<Tables> {
    let is_table = |path: &Path| -> Result<bool> {
        let (packing, source) = lancer_framing::peek(Box::new(File::open(path)?))?;
        let is_csv = flags.format.clone().unwrap_or_default().or_by_name(path) == FileFormat::Csv;
        Ok(match intake.map(|intake| &intake.format) {
            _ if matches!(packing, Some(Packing::Parquet | Packing::Avro)) => true,
            None | Some(Format::Json) => is_csv,
            Some(Format::Csv(layout)) if is_csv => {
                let text = Decoding::new(flags.csv.options().encoding).text_of(source)?;
                is_unnamed(layout)
                    || lancer_check::has_header(Events::binary(text, MAX_BATCH_BYTES).head()?, layout)
            }
            _ => false,
        })
    };
    let files =
        flags.files.iter().filter(|path| *path != "-" && path.is_file() && is_table(path).unwrap_or(false));
    let files = Vec::from_iter(files.map(|path| (name_of(path), path.as_path())));
    Ok(Tables::open(files.iter().map(|(name, path)| (name.as_str(), *path)), options(flags, intake))?)
}
