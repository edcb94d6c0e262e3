//! Cuts a stretch of a log into events, for the agent, `send` and `check` alike.
//!
//! It keeps nothing between calls: what is not yet an event is read again, so a position is never past a line that is
//! only in memory.

use std::borrow::Cow;
use std::ops::Range;

use lancer_formats::Texts;
use lancer_model::Format;
use regex::bytes::Regex;

use crate::containers::{OUTPUTS, Piece, Wrapper};
use crate::trace::Trace;
use crate::{Cut, csv, hole};

/// A trace gets no more lines once it has this much.
const MAX_TRACE_BYTES: usize = 512 << 10;
/// An event on a container's stdout or stderr is closed once the other output has written this much since its last line.
const MAX_GAP_BYTES: usize = 64 << 10;

/// Which lines make one event.
#[derive(Debug, Clone, Default)]
pub enum Joining {
    /// Each line is an event.
    #[default]
    None,
    /// A line and its stack trace, or a pretty-printed object.
    Traces,
    /// A line that matches, and those after it that do not.
    Pattern(Regex),
    /// The lines of one CSV row with this delimiter.
    Rows(u8),
}

impl Joining {
    /// Returns a format's joining, unless a first-line pattern overrides it.
    pub fn of(format: &Format, first_line: Option<&Regex>) -> Self {
        match (first_line, format) {
            (Some(pattern), _) => Self::Pattern(pattern.clone()),
            (None, Format::Log | Format::Json | Format::Regex(_)) => Self::Traces,
            (None, Format::Csv(layout)) => Self::Rows(layout.delimiter.0),
            (None, _) => Self::None,
        }
    }
}

/// What the cutter has stopped waiting for. Each variant includes the earlier ones.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum GivenUp {
    /// Nothing: the cutter still waits for every unfinished line and event.
    Nothing,
    /// More lines of an event.
    Lines,
    /// The last piece of a container's line, and the quote that ends a cell.
    Pieces,
    /// The end of a last line, unless that is plainly half written.
    LineEnd,
    /// The end of any line.
    All,
}

/// Where events go.
pub trait Sink {
    /// Whether the sink should get only the events that are already under way.
    fn is_full(&self) -> bool;

    /// Takes an event, and the container prefix that goes before it.
    fn take(&mut self, prefix: &[u8], event: &[u8]);
}

impl Sink for Texts {
    fn is_full(&self) -> bool {
        self.bytes.len() >= 256 << 10
    }

    fn take(&mut self, prefix: &[u8], event: &[u8]) {
        self.push(|bytes| [prefix, event].into_iter().for_each(|part| bytes.extend_from_slice(part)));
    }
}

/// Cuts one stretch.
pub struct Cutter<'a, S> {
    /// The container format around the lines.
    pub wrapper: Wrapper,
    /// Which lines make one event.
    pub joining: &'a Joining,
    /// Where in its file the text starts.
    pub offset: u64,
    /// Where the last event of each of a container's outputs ended. Cutting advances these offsets.
    pub sent: [u64; 2],
    /// Where its events go.
    pub events: &'a mut S,
}

/// An event that may have more to come.
struct Open<'t> {
    lines: Range<usize>,
    time: &'t [u8],
    text: Cow<'t, [u8]>,
    trace: Option<Trace>,
}

/// What one output has under way.
#[derive(Default)]
struct Output<'t> {
    event: Option<Open<'t>>,
    /// A line whose last piece has not come, and where its pieces lie.
    line: Option<(Piece<'t>, Range<usize>)>,
}

impl Output<'_> {
    fn start(&self) -> Option<usize> {
        self.event.as_ref().map(|event| event.lines.start).or_else(|| Some(self.line.as_ref()?.1.start))
    }
}

fn is_blank(line: &[u8]) -> bool {
    line.trim_ascii_start().is_empty()
}

fn is_half_an_object(line: &[u8]) -> bool {
    line.starts_with(b"{")
        && serde_json::from_slice::<serde::de::IgnoredAny>(line).is_err_and(|error| error.is_eof())
}

impl<S: Sink> Cutter<'_, S> {
    /// Returns how much of the text need not be read again.
    pub fn cut(&mut self, text: &[u8], given_up: GivenUp) -> usize {
        if let (Joining::Rows(delimiter), Wrapper::None) = (self.joining, self.wrapper) {
            return self.cut_rows(text, *delimiter, given_up);
        }
        let (mut outputs, mut start): ([Output<'_>; 2], _) = (Default::default(), 0);
        while let Some((line, next)) = self.line(text, start, given_up).filter(|_| !self.events.is_full()) {
            let bare = || Piece { output: 0, time: b"-", text: line.into(), ends_line: true };
            match (self.wrapper, self.joining) {
                (Wrapper::None, Joining::None) if is_blank(line) => {}
                (Wrapper::None, Joining::None) => self.events.take(b"", line),
                (Wrapper::None, _) => self.add_line(&mut outputs[0].event, bare(), start..next),
                (wrapper, _) => {
                    let piece = wrapper.open(line).unwrap_or_else(bare);
                    let (own, other) = (piece.output, 1 - piece.output);
                    if self.offset + next as u64 > self.sent[own] {
                        self.add_piece(&mut outputs[own], piece, start..next);
                    }
                    self.close(
                        other,
                        outputs[other].event.take_if(|event| next - event.lines.end > MAX_GAP_BYTES),
                    );
                }
            }
            start = next;
        }
        let is_in_trace =
            self.wrapper == Wrapper::None && text.get(start).is_some_and(|byte| b" \t".contains(byte));
        // A full sink may have stopped it in the middle of an event.
        let given_up = if self.line(text, start, given_up).is_some() { GivenUp::Nothing } else { given_up };
        for (at, output) in outputs.iter_mut().enumerate() {
            if let Some((piece, lines)) = output.line.take_if(|_| given_up >= GivenUp::Pieces) {
                self.add_line(&mut output.event, piece, lines);
            }
            let is_unfinished = is_in_trace
                || output.event.as_ref().is_some_and(|event| event.trace.is_some_and(Trace::is_unfinished));
            if output.line.is_none()
                && given_up >= if is_unfinished { GivenUp::LineEnd } else { GivenUp::Lines }
            {
                self.close(at, output.event.take());
            }
        }
        outputs.iter().filter_map(Output::start).fold(start, usize::min)
    }

    /// The line at `start`, without its end and the NULs of a truncated file's hole, and where the next begins.
    /// Outside containers a lone CR ends one too.
    #[inline]
    fn line<'t>(&self, text: &'t [u8], start: usize, given_up: GivenUp) -> Option<(&'t [u8], usize)> {
        let rest = Some(&text[start..]).filter(|rest| !rest.is_empty())?;
        let is_bare = self.wrapper == Wrapper::None;
        let (len, end) = match memchr::memchr2(b'\n', if is_bare { b'\r' } else { b'\n' }, rest) {
            Some(len) => match rest[len..] {
                [b'\r', b'\n', ..] => (len, 2),
                [b'\r'] if given_up == GivenUp::Nothing => return None,
                _ => (len, 1),
            },
            None if given_up == GivenUp::All
                || (given_up == GivenUp::LineEnd && is_bare && !is_half_an_object(rest)) =>
            {
                (rest.len(), 0)
            }
            None => return None,
        };
        Some((&rest[hole(&rest[..len])..len], start + len + end))
    }

    fn cut_rows(&mut self, text: &[u8], delimiter: u8, given_up: GivenUp) -> usize {
        let whole = if given_up >= GivenUp::LineEnd {
            text.len()
        } else {
            memchr::memrchr2(b'\n', b'\r', text).map_or(0, |end| end + 1)
        };
        let mut start = 0;
        while start < whole && !self.events.is_full() {
            let rest = &text[start..whole];
            start += match if rest[0] == 0 {
                Cut::Skip(hole(rest))
            } else {
                csv::cut_row(rest, delimiter, given_up >= GivenUp::Pieces)
            } {
                Cut::Event { len, next } => {
                    self.events.take(b"", &rest[..len]);
                    next
                }
                Cut::Skip(len) => len,
                Cut::More => break,
            };
        }
        start
    }

    #[inline]
    fn add_piece<'t>(&mut self, output: &mut Output<'t>, mut piece: Piece<'t>, mut lines: Range<usize>) {
        if let Some((mut first, earlier)) = output.line.take() {
            first.text.to_mut().extend_from_slice(&piece.text);
            (piece, lines) = (Piece { ends_line: piece.ends_line, ..first }, earlier.start..lines.end);
        }
        if !piece.ends_line {
            return output.line = Some((piece, lines));
        }
        match &mut piece.text {
            Cow::Borrowed(text) => *text = text.strip_suffix(b"\r").unwrap_or(text),
            Cow::Owned(text) => _ = text.pop_if(|last| *last == b'\r'),
        }
        self.add_line(&mut output.event, piece, lines);
    }

    #[inline(always)]
    fn add_line<'t>(&mut self, open: &mut Option<Open<'t>>, line: Piece<'t>, lines: Range<usize>) {
        let takes = |event: &mut Open<'_>| match (self.joining, &mut event.trace) {
            (Joining::Pattern(first_line), _) => !first_line.is_match(&line.text),
            (_, Some(trace)) => event.text.len() < MAX_TRACE_BYTES && trace.takes(&event.text, &line.text),
            (_, None) => false,
        };
        let ended = open.take_if(|event| !takes(event));
        self.close(line.output, ended);
        match open {
            Some(event) => {
                event.text.to_mut().push(b'\n');
                event.text.to_mut().extend_from_slice(&line.text);
                event.lines.end = lines.end;
            }
            None if is_blank(&line.text) => {}
            None => {
                let trace = matches!(self.joining, Joining::Traces).then(|| Trace::of(&line.text));
                *open = Some(Open { lines, time: line.time, text: line.text, trace });
            }
        }
        let may_go_on = matches!(self.joining, Joining::Pattern(_));
        let whole = open.take_if(|event| event.trace.map_or(!may_go_on, Trace::is_whole));
        self.close(line.output, whole);
    }

    #[inline(always)]
    fn close(&mut self, output: usize, event: Option<Open<'_>>) {
        let Some(Open { lines, time, text, .. }) = event else { return };
        let text = &text[..text.iter().rposition(|byte| *byte != b'\n').map_or(0, |last| last + 1)];
        if self.wrapper == Wrapper::None {
            return self.events.take(b"", text);
        }
        // A runtime's time has under 40 bytes.
        let mut prefix = [b' '; 48];
        prefix[..time.len()].copy_from_slice(time);
        prefix[time.len() + 1..][..6].copy_from_slice(OUTPUTS[output].as_bytes());
        self.events.take(&prefix[..time.len() + 8], text);
        self.sent[output] = self.offset + lines.end as u64;
    }
}

#[cfg(test)]
mod tests;
