//! Detects a file's format.

use std::fs::File;
use std::path::Path;

use lancer_framing::{Events, InputError, Packing, Quoting, Wrapper};
use lancer_model::{Csv, Format};
use lancer_wire::MAX_BATCH_BYTES;
use serde::{Deserialize, Deserializer};

use crate::Options;
use crate::sheet::{Layout, Sheet, Text, essence};

/// A file's declared format.
#[derive(Debug, Clone, PartialEq, Default)]
pub enum FileFormat {
    /// Detect the format from the file's name and first lines.
    #[default]
    Auto,
    /// Rows under a header.
    Csv,
    /// Parquet.
    Parquet,
    /// Events, as a stream of this format accepts them.
    Events(Format),
}

/// A file's detected format.
#[derive(Debug)]
pub(crate) enum Kind {
    Events(Format),
    Csv(Box<Sheet>),
    Parquet { is_lancers: bool },
    Avro,
}

impl From<Format> for FileFormat {
    fn from(format: Format) -> Self {
        Self::Events(format)
    }
}

impl std::str::FromStr for FileFormat {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match text.to_lowercase().as_str() {
            // An Avro file is detected by its magic bytes.
            "auto" | "avro" => Ok(Self::Auto),
            "csv" | "tsv" => Ok(Self::Csv),
            "parquet" => Ok(Self::Parquet),
            _ => text.parse().map(Self::Events),
        }
    }
}

impl<'de> Deserialize<'de> for FileFormat {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        lancer_model::deserialize_format(deserializer)
    }
}

impl FileFormat {
    /// Returns this format or, for `Auto`, the format that the file's name suggests.
    pub fn or_by_name(&self, path: &Path) -> Self {
        match (self, extension(path).as_deref()) {
            (Self::Auto, Some("parquet")) => Self::Parquet,
            (Self::Auto, Some("csv" | "tsv" | "psv")) => Self::Csv,
            (Self::Auto, Some("json" | "ndjson" | "jsonl")) => Format::Json.into(),
            _ => self.clone(),
        }
    }
}

/// Returns the extension that gives a file's format, skipping compression suffixes and rotation numbers.
pub(crate) fn extension(path: &Path) -> Option<String> {
    let name = path.file_name()?.to_string_lossy().to_lowercase();
    let is_wrapper = |part: &&str| {
        ["gz", "gzip", "zst", "zstd"].contains(part) || part.bytes().all(|byte| byte.is_ascii_digit())
    };
    name.split_once('.')?
        .1
        .rsplit('.')
        .find(|part| !is_wrapper(part))
        .map(|part| part.trim_end_matches(|c: char| c.is_ascii_digit() || c == '-').to_owned())
}

/// Whether lines that are in no other format look like CSV with a header.
pub fn looks_like_csv(head: &[u8]) -> bool {
    let whole = head.iter().rposition(|byte| *byte == b'\n').map_or(head, |end| &head[..end]);
    !lancer_formats::is_plainly_log(head)
        && !matches!(Layout::of(whole, Quoting::Doubled, &Options::default(), false), Ok(None))
}

/// Whether one of the first lines names all of these columns, or the first line that is not a title names most of them.
pub fn has_header(head: &[u8], layout: &Csv) -> bool {
    let (head, width) = (String::from_utf8_lossy(head).replace('"', ""), layout.columns.len());
    let count = |line: &str| {
        let cells: Vec<_> = line
            .split([',', ';', '\t', '|', layout.delimiter.0.into()])
            .map(essence)
            .filter(|cell| !cell.is_empty())
            .collect();
        (cells.len(), layout.columns.iter().filter(|name| cells.contains(&essence(name))).count())
    };
    let counts: Vec<_> = head.split(['\r', '\n']).take(40).map(count).collect();
    counts.iter().any(|(_, names)| *names == width)
        || counts.iter().find(|(cells, _)| 2 * cells > width).is_some_and(|(_, names)| 2 * names > width)
}

type Open<'a> = &'a dyn Fn() -> Result<Text, InputError>;

impl Kind {
    /// Detects a file's format, and any wrapper around its lines. `None` if the file is blank. `open` gives its text.
    pub(crate) fn of(
        path: &Path,
        open: Open<'_>,
        format: FileFormat,
        options: &Options,
    ) -> Result<Option<(Self, Wrapper)>, InputError> {
        let kind = match Self::of_bare(path, open, format, options)? {
            Some(Self::Events(found)) if !found.is_binary() => {
                let wrapper = Events::binary(open()?, MAX_BATCH_BYTES).wrapper()?;
                let is_log = options.format == FileFormat::Auto
                    && (wrapper != Wrapper::None || options.multiline.is_some());
                return Ok(Some((Self::Events(if is_log { Format::Log } else { found }), wrapper)));
            }
            kind => kind,
        };
        Ok(kind.map(|kind| (kind, Wrapper::None)))
    }

    fn of_bare(
        path: &Path,
        open: Open<'_>,
        format: FileFormat,
        options: &Options,
    ) -> Result<Option<Self>, InputError> {
        match (lancer_framing::peek(Box::new(File::open(path)?))?.0, &format) {
            _ if path.metadata()?.len() == 0 => return Ok(None),
            (Some(Packing::Parquet), _) | (_, FileFormat::Parquet) => {
                return Ok(Some(Self::Parquet { is_lancers: false }));
            }
            (Some(Packing::Avro), _) => return Ok(Some(Self::Avro)),
            (_, FileFormat::Events(format)) if format.is_binary() => {
                return Ok(Some(Self::Events(format.clone())));
            }
            _ => {}
        }
        let mut events = Events::binary(open()?, MAX_BATCH_BYTES);
        let survey = |is_certain| {
            Sheet::survey(open, options, is_certain).map(|sheet| sheet.map(Box::new).map(Self::Csv))
        };
        Ok(match (format, events.head()?) {
            (_, []) => None,
            (FileFormat::Events(Format::Csv(layout)), head) if has_header(head, &layout) => survey(true)?,
            (FileFormat::Events(format), _) => Some(Self::Events(format)),
            (FileFormat::Auto, head) if !options.csv.says_csv() => match lancer_formats::detect(head) {
                Format::Log if options.multiline.is_none() && !lancer_formats::is_plainly_log(head) => {
                    survey(false)?.or(Some(Self::Events(Format::Log)))
                }
                format => Some(Self::Events(format)),
            },
            _ => survey(true)?,
        })
    }
}
