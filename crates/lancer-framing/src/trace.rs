//! Which lines belong to the event before them: stack traces, and pretty-printed JSON.
//!
//! A line that is not indented starts an event, unless it is one that a runtime is known to put in a trace. Only the
//! event's own lines decide, so a file is cut the same way from whichever event it is read.

use lancer_formats::log::{Header, is_crash, is_frame, java_level};

/// The most lines of an exception's message that are taken with no sign that they belong to it.
const MESSAGE_LINES: u8 = 20;
/// The prefixes of lines that continue any trace.
const CONTINUATIONS: [&str; 16] = [
    "[stacktrace]",
    "[previous exception]",
    "\"}",
    "Caused by:",
    "--- End of ",
    "---> ",
    "... ",
    "Stack trace:",
    "Stack backtrace:",
    "stack backtrace:",
    "note: run with `RUST_BACKTRACE",
    "note: Some details are omitted",
    "Node.js v",
    "}",
    "]",
    ")",
];
const PYTHON_START: &[u8] = b"Traceback (most recent call last)";
const PYTHON_CHAINS: [&str; 2] =
    ["During handling of the above exception", "The above exception was the direct cause"];
const GO_CONTINUATIONS: [&str; 7] =
    ["[signal ", "created by ", "exit status ", "runtime stack:", "...", "panic(", "[originating from "];

/// What an event's lines have been so far.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum State {
    /// No trace has begun.
    Text,
    /// An object that has not been closed.
    Json,
    /// Nothing more can belong to it.
    Whole,
    /// In a trace. The number is how many more lines the exception's message may have, and 0 once frames have begun.
    Trace(u8),
    /// Python's frames, which its exception follows.
    Python,
    /// Between two of Python's tracebacks.
    Chained,
    Go,
}

/// Follows one event, line by line.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Trace(State);

fn starts_with_any(line: &[u8], starts: &[&str]) -> bool {
    starts.iter().any(|start| line.starts_with(start.as_bytes()))
}

/// The name that a line starts with, if it is an exception's: `ValueError: no` or `java.io.IOException`.
fn exception(line: &[u8]) -> Option<&[u8]> {
    let len = line.iter().take_while(|byte| byte.is_ascii_alphanumeric() || b"._$".contains(byte)).count();
    let (name, rest) = line.split_at(len);
    let ends_so = ["Exception", "Error", "Throwable"].iter().any(|end| name.ends_with(end.as_bytes()));
    // Others are known by their package: `io.netty.Timeout: no`.
    let is_class = name.iter().filter(|byte| **byte == b'.').count() >= 2
        && name[0].is_ascii_lowercase()
        && name
            .rsplit(|byte| *byte == b'.')
            .next()
            .is_some_and(|last| last.first().is_some_and(u8::is_ascii_uppercase));
    (matches!(rest, [] | [b':', ..] | [b' ', b'(' | b'[', ..]) && (ends_so || is_class)).then_some(name)
}

/// Whether a line is just a Go function, as `main.(*Cart).Add(0x1)` and `main.main` are.
fn is_go_function(line: &[u8]) -> bool {
    let name = line.split(|byte| *byte == b'(').next().unwrap_or_default();
    line[0].is_ascii_lowercase()
        && name.contains(&b'.')
        && !name.iter().any(|byte| b" :=".contains(byte))
        && (line.ends_with(b")") || !line.contains(&b' '))
}

/// Whether a line is a frame that Rails or PHP does not indent.
fn is_bare_frame(line: &[u8]) -> bool {
    matches!(line, [b'#', b'0'..=b'9', ..])
        || (line.ends_with(b"'") && memchr::memmem::find(line, b":in ").is_some())
}

/// Whether a line is the source location that Node prints above an uncaught error.
fn is_place(line: &[u8]) -> bool {
    let name = &line[..line.len() - line.iter().rev().take_while(|byte| byte.is_ascii_digit()).count()];
    name.len() < line.len()
        && (name.starts_with(b"node:")
            || [&b"js:"[..], b".ts:", b"[eval]:"].iter().any(|end| name.ends_with(end)))
        && !name.contains(&b' ')
}

impl Trace {
    /// Starts following an event from its first line, which must not be blank.
    #[inline]
    pub(crate) fn of(first: &[u8]) -> Self {
        Self(match first[0] {
            b'0'..=b'9' => State::Text,
            b'{' if first.trim_ascii_end().ends_with(b"}") => State::Whole,
            b'{' => State::Json,
            _ if first.starts_with(PYTHON_START) => State::Python,
            _ if starts_with_any(first, &["panic: ", "fatal error: ", "goroutine "]) => State::Go,
            // Rust puts its message on the next line, and Node the line of code, a caret and then the error.
            b't' if is_crash(first) => State::Trace(first.ends_with(b":").into()),
            _ if is_place(first) => State::Trace(3),
            _ if is_crash(first) || exception(first).is_some_and(|name| name.contains(&b'.')) => {
                State::Trace(MESSAGE_LINES)
            }
            _ => State::Text,
        })
    }

    /// Whether nothing more can belong to its event.
    pub(crate) fn is_whole(self) -> bool {
        self.0 == State::Whole
    }

    /// Whether its event plainly has more to come.
    pub(crate) fn is_unfinished(self) -> bool {
        self.0 == State::Json
    }

    /// Whether a line belongs to `event`, the text so far.
    #[inline]
    pub(crate) fn takes(&mut self, event: &[u8], line: &[u8]) -> bool {
        if self.0 == State::Text && matches!(line.first(), Some(b'0'..=b'9' | b'{')) {
            return false;
        }
        self.after(event, line).map(|state| self.0 = state).is_some()
    }

    /// Returns the state after a line, or `None` if the line is not part of the event.
    fn after(self, event: &[u8], line: &[u8]) -> Option<State> {
        let (state, indent) = (self.0, line.len() - line.trim_ascii_start().len());
        match state {
            _ if indent == line.len() => return Some(state),
            State::Json if line[0] == b'}' => return Some(State::Whole),
            State::Json => return (indent > 0 || b"\"],".contains(&line[0])).then_some(state),
            State::Text | State::Trace(_) if is_frame(line) => return Some(State::Trace(0)),
            State::Text if indent > 0 => {
                // Some loggers pad their first word, and some files are indented throughout.
                let is_padded = line[0] == b' ' && indent <= 2 && Header::of(line).is_found();
                return (!is_padded && (!event[0].is_ascii_whitespace() || Header::of(event).is_found()))
                    .then_some(state);
            }
            State::Trace(_) if line[indent..].starts_with(b"... ") => return Some(State::Trace(0)),
            _ if indent > 0 => return Some(state),
            _ if line.starts_with(b"Caused by: ") => return Some(State::Trace(MESSAGE_LINES)),
            _ if line.starts_with(b"goroutine ") && line.ends_with(b":") => return Some(State::Go),
            _ => {}
        }
        let (first, own) = (Header::of(event), Header::of(line));
        let is_calm =
            first.level.is_some_and(|level| ["info", "debug", "trace", "notice", "verbose"].contains(&level));
        let message = State::Trace(if first.time.is_some() { MESSAGE_LINES } else { 0 });
        match (state, exception(line)) {
            _ if own.time.is_some() => None,
            (State::Python, _) => Some(message),
            (State::Trace(_), _) if starts_with_any(line, &PYTHON_CHAINS) => Some(State::Chained),
            // After a line that reports no problem, a traceback is a crash and an event of its own.
            (State::Text, _) if line.starts_with(PYTHON_START) => (!is_calm).then_some(State::Python),
            (State::Chained, _) => line.starts_with(PYTHON_START).then_some(State::Python),
            (State::Go, _) => {
                (is_go_function(line) || starts_with_any(line, &GO_CONTINUATIONS)).then_some(state)
            }
            _ if own.level.is_none() && starts_with_any(line, &CONTINUATIONS) => Some(State::Trace(0)),
            (State::Text, Some(name))
                if first.is_found() && (name.contains(&b'.') || !is_calm) && name != b"Error" =>
            {
                Some(message)
            }
            (State::Text, Some(_)) if first.level.is_some() && !is_calm && !event.starts_with(b"Error") => {
                Some(State::Trace(0))
            }
            (State::Text, None)
                if first.time.is_some()
                    && first.level.is_none()
                    && !event.contains(&b'\n')
                    && is_java_time(event) =>
            {
                java_level(line).map(|_| state)
            }
            (State::Text, None) if first.level.is_some() && !is_calm && is_go_function(line) => {
                Some(State::Go)
            }
            (_, None) if is_bare_frame(line) && (state != State::Text || first.is_found()) => {
                Some(State::Trace(0))
            }
            (State::Trace(left @ 1..), name)
                if (name.is_some() || own.level.is_none()) && !is_crash(line) && line[0] != b'{' =>
            {
                Some(State::Trace(left - 1))
            }
            _ => None,
        }
    }
}

/// Whether a line starts as java.util.logging's first does, which has its level on the second: `Dec 30, 2026`.
fn is_java_time(line: &[u8]) -> bool {
    line[0].is_ascii_alphabetic() && line.iter().take(7).any(|byte| *byte == b',')
}
