//! Finds the events in files and request bodies, as people and programs really write them.
//!
//! It unwraps gzip, zstd and byte-order marks, and cuts the text at the boundaries of events. It
//! decodes none of them, and drops nothing but the white space and punctuation between them: text
//! that is not valid JSON comes out as an event too, to become a dead letter downstream.

pub mod bulk;
mod charset;
mod containers;
mod csv;
mod cut;
mod datagrams;
mod frames;
pub mod globs;
mod json;
mod logs;
mod trace;
mod unwrap;

use std::io::{self, Read};

pub use charset::{Charset, Decoding};
pub use containers::Wrapper;
pub use csv::{Cell, FirstRow, Quoting, Row, Splitter, Syntax, each_cell, layout_of};
pub use cut::{Cutter, GivenUp, Joining, Sink};
pub use datagrams::dropped_datagrams;
pub use frames::{Frames, Protocol, foreign};
use json::JsonSplitter;
use lancer_model::Format;
pub use regex::bytes::Regex as FirstLine;
pub use unwrap::{Packing, peek, read_all, read_text, text_of, unpacked};

/// Where one event ends and the next begins.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Framing {
    /// JSON objects: one per line, back to back, pretty-printed, or in an array.
    Json,
    /// One event per line. Blank lines are not events.
    Lines,
    /// Rows of CSV with this delimiter, which may hold line breaks in quotes.
    Rows(u8),
    /// Binary events, each after its length as a varint.
    Delimited,
}

impl From<&Format> for Framing {
    fn from(format: &Format) -> Self {
        match format {
            Format::Json => Self::Json,
            Format::Csv(layout) => Self::Rows(layout.delimiter.0),
            Format::Avro(_) | Format::Protobuf(_) => Self::Delimited,
            _ => Self::Lines,
        }
    }
}

/// Why an input cannot be read to its end.
#[derive(Debug, thiserror::Error)]
pub enum InputError {
    /// Reading or decompressing failed.
    #[error(transparent)]
    Read(#[from] io::Error),
    /// One event is over the limit.
    #[error("an event is larger than the limit of {} MiB", .0 >> 20)]
    EventTooLarge(usize),
    /// The whole input is over the limit.
    #[error("it unpacks to more than the limit of {} MiB", .0 >> 20)]
    TooLarge(u64),
    /// Binary events end in the middle of one.
    #[error("it ends in the middle of an event; each event must be prefixed with its length, as a varint")]
    CutShort,
    /// The input is a kind of file that holds no lines or JSON.
    #[error("this is {0}, not JSON or lines of text: unpack or export it first")]
    Unsupported(Packing),
}

/// The outcome of looking for one event at the front of some text.
#[derive(Debug, PartialEq, Eq)]
enum Cut {
    /// The first `len` bytes are an event, and the next begins no sooner than `next`.
    Event { len: usize, next: usize },
    /// This many bytes only separate events.
    Skip(usize),
    /// More text is needed to tell.
    More,
}

const FIRST_READ_BYTES: usize = 8 << 10;
const READ_BYTES: usize = 256 << 10;

/// The events of one input, read in bounded memory.
pub struct Events<'a> {
    source: Box<dyn Read + Send + 'a>,
    max_event_bytes: usize,
    max_total_bytes: u64,
    total_bytes: u64,
    buffer: Vec<u8>,
    /// The unread part of `buffer`.
    start: usize,
    end: usize,
    at_eof: bool,
    /// The rest of the input is in `buffer` already, after `end`.
    is_whole: bool,
    json: JsonSplitter,
    /// Set if the input is cut as a log, whatever framing is asked for.
    log: Option<logs::Log>,
}

impl<'a> Events<'a> {
    /// Opens an input, whether compressed or not.
    pub fn open(source: impl Read + Send + 'a, max_event_bytes: usize) -> Result<Self, InputError> {
        Ok(Self::binary(text_of(source)?, max_event_bytes))
    }

    /// [`Self::open`] for an input in memory. Plain text is cut where it lies, and not copied.
    pub fn of_bytes(bytes: Vec<u8>, max_event_bytes: usize) -> Result<Self, InputError> {
        if !unwrap::is_plain(&bytes) {
            return Self::open(io::Cursor::new(bytes), max_event_bytes);
        }
        Ok(Self { buffer: bytes, is_whole: true, ..Self::binary(Box::new(io::empty()), max_event_bytes) })
    }

    /// Opens an input whose bytes are taken just as they are.
    pub fn binary(source: Box<dyn Read + Send + 'a>, max_event_bytes: usize) -> Self {
        let (buffer, json) = Default::default();
        Self {
            source,
            max_event_bytes,
            max_total_bytes: u64::MAX,
            total_bytes: 0,
            buffer,
            start: 0,
            end: 0,
            at_eof: false,
            is_whole: false,
            json,
            log: None,
        }
    }

    /// Returns a reader of the input that has not been taken as events.
    pub fn into_rest(mut self) -> impl Read + Send + 'a {
        if !self.is_whole {
            self.buffer.truncate(self.end);
        }
        io::Cursor::new(self.buffer.split_off(self.start)).chain(self.source)
    }

    /// Refuses an input that unpacks to more than this, separators included.
    pub fn up_to(self, max_total_bytes: u64) -> Self {
        Self { max_total_bytes, ..self }
    }

    /// Returns the first text that arrives, for detecting the format. It is empty if the input is blank.
    pub fn head(&mut self) -> Result<&[u8], InputError> {
        loop {
            self.start += hole(&self.buffer[self.start..self.end]);
            let head = self.buffer[self.start..self.end].trim_ascii_start();
            // One short line, such as `[`, says too little, and so does the title that `journalctl` prints.
            let lines = memchr::memchr_iter(b'\n', head).take(2).count();
            if head.len() > 4096
                || (head.len() > 4 && lines > usize::from(head.starts_with(b"-- ")))
                || self.at_eof
            {
                return Ok(self.buffer[self.start..self.end].trim_ascii_start());
            } else if head.is_empty() {
                self.start = self.end;
            }
            self.fill()?;
        }
    }

    /// The next event, or `None` at the end. It returns as soon as it can tell that an event has ended.
    pub fn next(&mut self, framing: Framing) -> Result<Option<&[u8]>, InputError> {
        if self.log.is_some() {
            return self.next_of_log();
        }
        loop {
            let text = &self.buffer[self.start..self.end];
            let cut = match framing {
                _ if text.is_empty() && self.at_eof => return Ok(None),
                _ if text.is_empty() => Cut::More,
                Framing::Json | Framing::Lines | Framing::Rows(_) if text[0] == 0 => Cut::Skip(hole(text)),
                Framing::Json => self.json.cut(text, self.at_eof),
                Framing::Lines => cut_line(text, self.at_eof),
                Framing::Rows(delimiter) => csv::cut_row(text, delimiter, self.at_eof),
                Framing::Delimited => match varint(text) {
                    Some((len, _)) if len > self.max_event_bytes as u64 => {
                        return Err(InputError::EventTooLarge(self.max_event_bytes));
                    }
                    Some((len, prefix)) if prefix + len as usize <= text.len() => {
                        self.start += prefix;
                        Cut::Event { len: len as usize, next: len as usize }
                    }
                    _ if self.at_eof => return Err(InputError::CutShort),
                    _ => Cut::More,
                },
            };
            match cut {
                Cut::Event { len, .. } if len > self.max_event_bytes => {
                    return Err(InputError::EventTooLarge(self.max_event_bytes));
                }
                Cut::Event { len, next } => {
                    let event = self.start..self.start + len;
                    self.start += next;
                    return Ok(Some(&self.buffer[event]));
                }
                Cut::Skip(len) => self.start += len,
                Cut::More => self.fill()?,
            }
        }
    }

    fn fill(&mut self) -> Result<(), InputError> {
        let unread = self.end - self.start;
        if unread > self.max_event_bytes + 5 {
            return Err(InputError::EventTooLarge(self.max_event_bytes));
        }
        if self.is_whole {
            // Advance a part at a time even so, to bound each search for the end of a broken event.
            let more = self.end.clamp(FIRST_READ_BYTES, READ_BYTES).max(unread / 4);
            self.end = self.buffer.len().min(self.end + more);
            self.at_eof = self.end == self.buffer.len();
        } else {
            self.read(unread)?;
        }
        self.total_bytes += (self.end - self.start - unread) as u64;
        if self.total_bytes > self.max_total_bytes {
            Err(InputError::TooLarge(self.max_total_bytes))
        } else {
            Ok(())
        }
    }

    fn read(&mut self, unread: usize) -> io::Result<()> {
        self.buffer.copy_within(self.start..self.end, 0);
        // The buffer doubles each time that it is filled, so that a small request needs a small one.
        let roomy = if self.end == self.buffer.len() { 2 * self.end } else { 0 };
        let size = roomy.clamp(FIRST_READ_BYTES, READ_BYTES).max(unread + unread / 2).max(self.buffer.len());
        self.buffer.resize(size, 0);
        (self.start, self.end) = (0, unread);

        // A long event is scanned again after each fill, so its fills must grow with it.
        let wanted = if unread > READ_BYTES { unread + unread / 4 } else { unread + 1 };
        while self.end < wanted && !self.at_eof {
            match self.source.read(&mut self.buffer[self.end..]) {
                Ok(0) => self.at_eof = true,
                Ok(len) => self.end += len,
                Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                Err(error) => return Err(error),
            }
        }
        Ok(())
    }
}

/// Lines end in LF, CRLF or a lone CR.
fn cut_line(text: &[u8], at_eof: bool) -> Cut {
    let Some(len) = memchr::memchr2(b'\n', b'\r', text).or(at_eof.then_some(text.len())) else {
        return Cut::More;
    };
    let next = (len + 1).min(text.len());
    if text[..len].trim_ascii().is_empty() { Cut::Skip(next) } else { Cut::Event { len, next } }
}

/// The NULs that a file starts with if it was truncated under a writer that went on at its old offset.
fn hole(text: &[u8]) -> usize {
    text.iter().take_while(|byte| **byte == 0).count()
}

/// Decodes a varint, and returns its value and its length in bytes.
fn varint(bytes: &[u8]) -> Option<(u64, usize)> {
    match bytes.iter().take(5).position(|byte| *byte < 0x80) {
        Some(last) => Some((
            bytes[..=last].iter().rev().fold(0, |sum, byte| sum << 7 | u64::from(byte & 0x7f)),
            last + 1,
        )),
        None => (bytes.len() >= 5).then_some((u64::MAX, 5)),
    }
}

#[cfg(test)]
mod tests;
