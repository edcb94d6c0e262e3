//! An input's events as the [`Cutter`] finds them.

use std::io::{BufRead, stdin};
use std::sync::mpsc::{RecvTimeoutError, channel};
use std::time::Duration;

use lancer_formats::Texts;
use lancer_model::Format;
use regex::bytes::Regex;

use crate::{Cutter, Events, GivenUp, InputError, Joining, Wrapper};

/// A container's first line ends within this much.
const FIRST_LINE_BYTES: usize = 128 << 10;
/// An event from a pipe is taken to be whole after this much silence, as the agent takes one from a file.
const PATIENCE: Duration = Duration::from_secs(1);

pub(crate) struct Log {
    wrapper: Wrapper,
    joining: Joining,
    is_stdin: bool,
    offset: u64,
    sent: [u64; 2],
    ready: Texts,
    taken: usize,
}

impl Events<'_> {
    /// Detects the container format around the input's lines, if any.
    pub fn wrapper(&mut self) -> Result<Wrapper, InputError> {
        loop {
            let text = &self.buffer[self.start..self.end];
            let end = memchr::memchr(b'\n', text)
                .or((self.at_eof || text.len() >= FIRST_LINE_BYTES).then_some(text.len()));
            match end {
                Some(end) => return Ok(Wrapper::of(&text[..end])),
                None if text.contains(&b'\r') => return Ok(Wrapper::None),
                None => self.fill()?,
            }
        }
    }

    /// Unwraps and joins lines as the agent would, if the wrapper, the format or a first-line pattern calls for that.
    /// If it `is_stdin`, an event is not held back for long while the writer is silent.
    pub fn cut_as(&mut self, format: &Format, wrapper: Wrapper, first_line: Option<&Regex>, is_stdin: bool) {
        if wrapper != Wrapper::None
            || first_line.is_some()
            || matches!(format, Format::Log | Format::Regex(_))
        {
            let (joining, (offset, sent, ready, taken)) =
                (Joining::of(format, first_line), Default::default());
            self.log = Some(Log { wrapper, joining, is_stdin, offset, sent, ready, taken });
        }
    }

    pub(crate) fn next_of_log(&mut self) -> Result<Option<&[u8]>, InputError> {
        let mut given_up = GivenUp::Nothing;
        while let Some(log) = self.log.as_mut().filter(|log| log.taken == log.ready.spans.len()) {
            log.ready.clear();
            let mut cutter = Cutter {
                wrapper: log.wrapper,
                joining: &log.joining,
                offset: log.offset,
                sent: log.sent,
                events: &mut log.ready,
            };
            let used = cutter
                .cut(&self.buffer[self.start..self.end], if self.at_eof { GivenUp::All } else { given_up });
            (log.sent, log.offset, log.taken, self.start) =
                (cutter.sent, log.offset + used as u64, 0, self.start + used);
            if !log.ready.spans.is_empty() {
                break;
            } else if self.at_eof {
                return Ok(None);
            } else if given_up == GivenUp::Nothing
                && log.is_stdin
                && self.start < self.end
                && is_stdin_silent()
            {
                given_up = GivenUp::Lines;
            } else {
                given_up = GivenUp::Nothing;
                self.fill()?;
            }
        }
        let Some(Log { ready, taken, .. }) = &mut self.log else { return Ok(None) };
        let span = ready.spans[std::mem::replace(taken, *taken + 1)].clone();
        if span.len() > self.max_event_bytes {
            return Err(InputError::EventTooLarge(self.max_event_bytes));
        }
        Ok(Some(&ready.bytes[span.start as usize..span.end as usize]))
    }
}

/// Whether stdin is silent. `poll` would miss what the standard library has buffered. The thread ends at the next byte, and
/// consumes none.
fn is_stdin_silent() -> bool {
    if rustix::io::ioctl_fionread(stdin()).is_ok_and(|bytes| bytes > 0) {
        return false;
    }
    let (waiting, done) = channel::<()>();
    _ = std::thread::Builder::new().spawn(move || (stdin().lock().fill_buf().is_ok(), drop(waiting)).0);
    done.recv_timeout(PATIENCE) == Err(RecvTimeoutError::Timeout)
}
