//! One input of `lancer send`.
//!
//! Lines and records go to the server as they are. A CSV file with a header, a Parquet file and an Avro
//! file only make sense whole, so their rows are made JSON here, as `lancer check` would read them.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use anyhow::Result;
use indicatif::ProgressBar;
use lancer_check::{FileFormat, Partition, Table, Tables};
use lancer_client::Producer;
use lancer_formats::Texts;
use lancer_framing::{Decoding, Events, Packing, Wrapper};
use lancer_model::Format;
use lancer_model::api::Intake;
use lancer_wire::{MAX_BATCH_BYTES, PREFIX_LABEL, TYPES_LABEL, WRITTEN_LABEL};

use super::Flags;

pub(super) struct Input {
    /// The input's format, detected or given.
    pub(super) format: Format,
    rows: Rows,
    wrapper: Wrapper,
    decoding: Decoding,
}

enum Rows {
    /// The events, with the start of their text unless their format was given.
    Events(Box<Events<'static>>, Option<Vec<u8>>),
    Table(Box<Table>),
}

impl Input {
    pub(super) fn of_table(table: Table, decoding: Decoding) -> Self {
        Self {
            format: table.format.clone(),
            rows: Rows::Table(Box::new(table)),
            wrapper: Wrapper::None,
            decoding,
        }
    }

    /// Opens an input. `None` if it is blank. `intake` describes the stream, if the stream exists.
    pub(super) fn open(
        path: &Path,
        name: &str,
        flags: &Flags,
        intake: Option<&Intake>,
        bar: &ProgressBar,
    ) -> Result<Option<Self>> {
        let (source, before): (Box<dyn Read + Send>, _) =
            (if path == "-" { Box::new(io::stdin()) } else { Box::new(File::open(path)?) }, bar.position());
        let (packing, source) = lancer_framing::peek(Box::new(bar.wrap_read(source)))?;
        let (known, decoding) =
            (intake.map(|intake| &intake.format), Decoding::new(flags.csv.options().encoding));
        let table = |mut rest: Box<dyn Read + Send>| {
            let mut options = super::tables::options(flags, intake);
            // A pipe can be read only once, so it is copied to its end first, and its text is then UTF-8.
            let copy = (!path.is_file()).then(tempfile::NamedTempFile::new).transpose()?;
            copy.as_ref().map(|copy| io::copy(&mut rest, &mut copy.as_file())).transpose()?;
            options.csv.encoding.take_if(|_| copy.is_some());
            bar.set_position(before);
            let table = Tables::open([(name, copy.as_ref().map_or(path, |copy| copy.path()))], options)?
                .table(name)?;
            Ok(table.map(|table| Self::of_table(table, copy.map(|_| decoding.clone()).unwrap_or_default())))
        };
        if matches!(packing, Some(Packing::Parquet | Packing::Avro)) {
            return table(source);
        } else if let Some(format) = known.filter(|format| format.is_binary()) {
            return Ok(Some(Self {
                format: format.clone(),
                rows: Rows::Events(
                    Events::binary(lancer_framing::unpacked(source)?, MAX_BATCH_BYTES).into(),
                    None,
                ),
                wrapper: Wrapper::None,
                decoding,
            }));
        }

        let mut events = Events::binary(decoding.text_of(source)?, MAX_BATCH_BYTES);
        let (head, given) = (events.head()?.to_vec(), flags.format.clone().unwrap_or_default());
        let wrapper = events.wrapper()?;
        let is_log = wrapper != Wrapper::None || flags.multiline.is_some();
        let found = match &given {
            FileFormat::Events(format) => format.clone(),
            _ if is_log => Format::Log,
            _ => lancer_formats::detect(&head),
        };
        let is_table = match (known, given.or_by_name(path)) {
            _ if head.is_empty() => return Ok(None),
            (_, FileFormat::Parquet) => anyhow::bail!("it is not a Parquet file"),
            (Some(Format::Csv(layout)), _) => {
                found != Format::Json && lancer_check::has_header(&head, layout)
            }
            (None | Some(Format::Json), FileFormat::Csv) => true,
            (None | Some(Format::Json), FileFormat::Auto) => {
                found == Format::Log
                    && !is_log
                    && (flags.csv.options().says_csv() || lancer_check::looks_like_csv(&head))
            }
            _ => false,
        };
        if is_table {
            return table(Box::new(events.into_rest()));
        }
        Ok(Some(Self {
            format: found,
            rows: Rows::Events(events.into(), (given == FileFormat::Auto).then_some(head)),
            wrapper,
            decoding,
        }))
    }

    /// Splits the input's lines into events as the agent would for a stream of this format.
    pub(super) fn cut_for(&mut self, format: &Format, flags: &Flags, is_stdin: bool) {
        if let (Rows::Events(events, _), false) = (&mut self.rows, format.is_binary()) {
            // A JSON array is split into its items, not into lines.
            let format = if (&self.format, format) == (&Format::Json, &Format::Log)
                && events.head().is_ok_and(|head| head.starts_with(b"["))
            {
                &Format::Json
            } else {
                format
            };
            events.cut_as(format, self.wrapper, flags.multiline.as_ref(), is_stdin);
        }
    }

    fn is_converted(&self) -> bool {
        matches!(self.rows, Rows::Table(..))
    }

    /// Returns the labels that describe how the input's events are encoded, where that differs from the stream's format.
    pub(super) fn labels(&self, format: &Format) -> Vec<(String, String)> {
        let Rows::Table(table) = &self.rows else {
            return Vec::from_iter(self.wrapper.prefix().map(|names| (PREFIX_LABEL.into(), names.into())));
        };
        // If the types do not all fit in the labels, the server infers the remaining columns' types.
        let size = |count| {
            serde_json::to_string(&table.types[..count])
                .ok()
                .filter(|json| count > 0 && json.len() <= 48 << 10)
        };
        // A stream of another format would keep one CSV file's decimal places for ever.
        let is_typed = matches!((&self.format, format), (Format::Json, _) | (_, Format::Csv(_)));
        let types = std::iter::successors(is_typed.then_some(table.types.len()), |count| {
            (*count > 0).then_some(count * 3 / 4)
        })
        .find_map(size);
        let pieces =
            types.iter().flat_map(|types| lancer_wire::label_pieces(types)).map(|piece| (TYPES_LABEL, piece));
        pieces.chain([(WRITTEN_LABEL, "json")]).map(|(key, value)| (key.into(), value.into())).collect()
    }

    /// Describes what will happen to the input in a stream of `format`, if the input is in another format.
    pub(super) fn fate_in(&self, format: &Format) -> Option<&'static str> {
        match (&self.rows, format) {
            _ if self.format.name() == format.name() || (self.is_converted() && format.is_binary()) => None,
            (Rows::Table(..), _) => Some("its rows are sent as JSON, which any stream accepts"),
            (Rows::Events(_, Some(head)), _) if lancer_decode::fits(format, head) => None,
            (_, Format::Json) => Some("lines that are not JSON become dead letters"),
            (_, Format::Log) if self.format == Format::Json => None,
            (_, Format::Log | Format::Text | Format::Syslog) => Some("each line is kept as a message"),
            _ => Some("lines that do not fit become dead letters"),
        }
    }

    pub(super) async fn send(
        &mut self,
        format: &Format,
        partition: &Partition,
        producer: &Producer,
        bar: &ProgressBar,
    ) -> Result<()> {
        match &mut self.rows {
            Rows::Events(events, _) => {
                let framing = if *format == Format::Log { &Format::Json } else { format }.into();
                let (is_json, mut whole) =
                    (self.format == Format::Json && matches!(format, Format::Json | Format::Log), Vec::new());
                while let Some(mut event) = events.next(framing)? {
                    if is_json && !partition.is_empty() {
                        whole.clear();
                        partition.add_to_json(event, &mut whole);
                        event = &whole;
                    }
                    producer.send(event).await?;
                }
            }
            Rows::Table(table) => {
                let mut events = Texts::default();
                while let Some(bytes) = table.read(&mut events)? {
                    bar.inc(bytes);
                    for event in events.iter() {
                        producer.send(event).await?;
                    }
                }
            }
        }
        Ok(())
    }

    pub(super) fn take_warnings(&self, name: &str) -> Vec<String> {
        let mut warnings =
            if let Rows::Table(table) = &self.rows { table.take_warnings() } else { Vec::new() };
        warnings.extend(self.decoding.warning(name, "--encoding"));
        warnings
    }
}
