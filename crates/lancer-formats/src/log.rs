//! An application's log: the time, the level, the thread and the logger at the start of a line.
//!
//! Each line is read by itself, in one pass over its first few words, so every reader of a stream gets the same row wherever it
//! starts. [`Layouts`] only saves that pass for a header that has come before.

mod layouts;

pub use layouts::Layouts;

use crate::Members;
use crate::stamp::Stamp;

/// The most bytes and words of a header, and the most bytes in one pair of its brackets.
const MAX_BYTES: usize = 512;
const MAX_WORDS: usize = 12;
const MAX_GROUP_BYTES: usize = 160;
/// How runtimes begin the report of a crash, which has no other level.
const CRASHES: [&str; 6] = [
    "Traceback (most recent call last)",
    "Exception in thread ",
    "Unhandled exception",
    "Unhandled Exception",
    "  + Exception Group Traceback",
    "Uncaught ",
];

/// What the start of a line says.
#[derive(Debug, Default, PartialEq)]
pub struct Header<'a> {
    /// Its time.
    pub time: Option<Stamp<'a>>,
    /// Its level in lower case, spelled out.
    pub level: Option<&'static str>,
    logger: Option<&'a [u8]>,
    thread: Option<&'a [u8]>,
}

/// Adds an event's fields, and returns its time.
#[inline]
pub fn read<'a>(event: &'a str, fields: &mut Members<'a>) -> Option<Stamp<'a>> {
    add_fields(event, Header::of(event.as_bytes()), fields)
}

#[inline]
fn add_fields<'a>(event: &'a str, header: Header<'a>, fields: &mut Members<'a>) -> Option<Stamp<'a>> {
    let text = |part: &[u8]| event.get(part.as_ptr().addr() - event.as_ptr().addr()..)?.get(..part.len());
    fields.text("message", Some(event));
    fields.text("level", header.level.or_else(|| level_below(event, &header)));
    fields.text("logger", header.logger.and_then(text));
    fields.text("thread", header.thread.and_then(text));
    header.time
}

/// The level of an event whose first line has none: that of a crash, or the one on java.util.logging's second line.
fn level_below(event: &str, header: &Header<'_>) -> Option<&'static str> {
    let (first, rest) = event.split_once('\n').unwrap_or((event, ""));
    let has_frames = || {
        rest.lines().take(8).any(|line| {
            is_frame(line.as_bytes()) || line.starts_with("goroutine ") || is_crash(line.as_bytes())
        })
    };
    match header.time {
        Some(_) => java_level(rest.as_bytes()).or_else(|| has_frames().then_some("error")),
        None if first.starts_with("fatal error: ") => Some("fatal"),
        None => (is_crash(first.as_bytes()) || has_frames()).then_some("error"),
    }
}

/// The level of a line such as `SEVERE: message`.
pub fn java_level(line: &[u8]) -> Option<&'static str> {
    let word = &line[..line.iter().take(8).position(|byte| *byte == b':')?];
    level_of(word).filter(|_| word.iter().all(u8::is_ascii_uppercase))
}

/// Whether a line begins a runtime's report of a crash.
pub fn is_crash(line: &[u8]) -> bool {
    CRASHES.iter().any(|start| line.starts_with(start.as_bytes()))
        || (line.starts_with(b"thread '") && memchr::memmem::find(line, b" panicked at ").is_some())
}

/// Whether a line is a frame of a trace of Java, .NET, Node or Ruby.
pub fn is_frame(line: &[u8]) -> bool {
    let text = line.trim_ascii_start();
    text.len() < line.len()
        && (text.starts_with(b"at ") || text.starts_with(b"from "))
        && text.iter().any(|byte| b"(:".contains(byte))
}

/// The level that a word names, in any letter case.
#[inline]
fn level_of(word: &[u8]) -> Option<&'static str> {
    let mut lower = [0; 11];
    let lower = lower.get_mut(..word.len())?;
    lower.iter_mut().zip(word).for_each(|(to, from)| *to = from.to_ascii_lowercase());
    Some(match &*lower {
        b"info" | b"inf" | b"information" => "info",
        b"debug" | b"dbg" | b"dbug" => "debug",
        b"warn" | b"wrn" => "warn",
        b"warning" => "warning",
        b"error" | b"err" | b"erro" | b"eror" | b"dpanic" => "error",
        b"trace" | b"trc" | b"trce" => "trace",
        b"fatal" | b"ftl" | b"fata" | b"panic" => "fatal",
        b"critical" | b"crit" => "critical",
        b"notice" => "notice",
        b"alert" => "alert",
        b"emergency" | b"emerg" => "emergency",
        b"verbose" | b"vrb" => "verbose",
        b"severe" => "severe",
        b"fine" => "fine",
        b"finer" => "finer",
        b"finest" => "finest",
        _ => return None,
    })
}

fn level_of_letter(letter: u8) -> Option<&'static str> {
    let at = b"VDIWEF".iter().position(|known| *known == letter)?;
    Some(["verbose", "debug", "info", "warning", "error", "fatal"][at])
}

/// A header that is being read.
struct Reader<'a> {
    header: Header<'a>,
    rest: &'a [u8],
    /// Whether its time is written as by Go's `log`, which has no levels.
    is_go_time: bool,
    /// How many words could be the start of the message, and how many were numbers.
    prose: usize,
    numbers: usize,
    /// What the last word was.
    last: Last<'a>,
    /// The last brackets that could hold a thread's name.
    group: Option<&'a [u8]>,
}

#[derive(Clone, Copy, PartialEq)]
enum Last<'a> {
    Nothing,
    Time,
    Level,
    /// A word with ` - ` after it.
    Name(&'a [u8]),
    Other,
}

impl<'a> Header<'a> {
    /// Parses the header of a text's first line.
    #[inline]
    pub fn of(text: &'a [u8]) -> Self {
        Self::with_len(text).0
    }

    /// Like `of`, and also returns how many bytes the header took.
    #[inline]
    fn with_len(text: &'a [u8]) -> (Self, usize) {
        if let [letter @ (b'I' | b'W' | b'E' | b'F'), rest @ ..] = text
            && let Some((time, _)) = Stamp::of_klog(rest)
        {
            return (Self { time: Some(time), level: level_of_letter(*letter), ..Self::default() }, 0);
        }
        let mut reader = Reader {
            header: Self::default(),
            rest: &text[..text.len().min(MAX_BYTES)],
            is_go_time: false,
            prose: 0,
            numbers: 0,
            last: Last::Nothing,
            group: None,
        };
        (0..MAX_WORDS).try_for_each(|_| reader.step());
        let Reader { header, group, rest, .. } = reader;
        let is_thread = |name: &&[u8]| header.logger.is_some() || is_thread_name(name);
        let thread = group.filter(|_| header.level.is_some()).filter(is_thread);
        (Self { thread, ..header }, text.len().min(MAX_BYTES) - rest.len())
    }

    /// Whether it has a time or a level, and so starts an event.
    pub fn is_found(&self) -> bool {
        self.time.is_some() || self.level.is_some()
    }
}

fn is_thread_name(name: &[u8]) -> bool {
    name == b"main"
        || name.windows(5).any(|part| part == b"hread")
        || (name.contains(&b'-')
            && name.last().is_some_and(u8::is_ascii_digit)
            && name.first().is_some_and(u8::is_ascii_lowercase))
}

/// Whether a word could name a logger, and whether it has the dots or colons that make that likely.
#[inline]
fn logger_name(word: &[u8]) -> Option<bool> {
    let (mut is_name, mut is_qualified) = (word.first()?.is_ascii_alphabetic() || word[0] == b'_', false);
    for byte in word {
        is_qualified |= matches!(byte, b'.' | b':');
        is_name &= byte.is_ascii_alphanumeric() | matches!(byte, b'.' | b':' | b'_' | b'$' | b'-');
    }
    (is_name && !word.ends_with(b".")).then_some(is_qualified)
}

impl<'a> Reader<'a> {
    /// Reads one word, or one pair of brackets. `None` once the header has ended.
    #[inline]
    fn step(&mut self) -> Option<()> {
        self.skip_separators();
        let close = match self.rest.first().filter(|byte| !b"\r\n".contains(byte))? {
            b'[' => b']',
            b'(' => b')',
            b'<' => b'>',
            _ => 0,
        };
        if self.header.time.is_none() && self.time(close != 0).is_some() {
            return Some(());
        }
        if close == 0 { self.word() } else { self.brackets(close) }
    }

    /// Skips punctuation, and a terminal's colours.
    #[inline]
    fn skip_separators(&mut self) {
        loop {
            self.rest = match self.rest {
                [b' ' | b'\t' | b'|' | b'-' | b':' | b',' | b'"' | b']', rest @ ..] => rest,
                [0x1b, b'[', rest @ ..] => {
                    &rest[rest.iter().position(u8::is_ascii_alphabetic).map_or(0, |end| end + 1)..]
                }
                _ => return,
            };
        }
    }

    /// Reads a time. A time that follows prose belongs to the message, unless it is in brackets.
    #[inline]
    fn time(&mut self, is_bracketed: bool) -> Option<()> {
        let keyed = || {
            ["time=", "ts=", "t=", "timestamp="].iter().find_map(|key| self.rest.strip_prefix(key.as_bytes()))
        };
        let text = match self.rest {
            [b'0'..=b'9', ..] => self.rest,
            _ if is_bracketed => &self.rest[1..],
            _ => keyed().map_or(self.rest, |value| value.strip_prefix(b"\"").unwrap_or(value)),
        };
        (self.prose <= usize::from(is_bracketed || self.last == Last::Level)).then_some(())?;
        let (time, rest) = Stamp::scan(text, self.last == Last::Nothing)?;
        // A bare clock further on may follow a date that could not be read.
        (time.has_day() || matches!(self.last, Last::Nothing | Last::Level)).then_some(())?;
        self.is_go_time = text.get(4) == Some(&b'/');
        (self.header.time, self.rest, self.last, self.prose, self.numbers) =
            (Some(time), rest, Last::Time, 0, 0);
        Some(())
    }

    fn found_level(&mut self, level: &'static str) {
        if let Last::Name(name) = self.last {
            self.header.logger = Some(name);
        }
        (self.header.level, self.last) = (Some(level), Last::Level);
        self.prose *= usize::from(self.header.time.is_none());
    }

    #[inline]
    fn brackets(&mut self, close: u8) -> Option<()> {
        let len = self.rest.iter().take(MAX_GROUP_BYTES).position(|byte| *byte == close || *byte == b'\n');
        let len = len.filter(|len| self.rest[*len] == close)?;
        let inside = self.rest[1..len].trim_ascii();
        if self.header.level.is_none() {
            // Apache writes `[core:error]`, and MySQL `[Note]`.
            let last = inside.rsplit(|byte| *byte == b':').next()?;
            let is_followed_by_level = || {
                let next = self.rest[len + 1..].trim_ascii_start().split(|byte| *byte == b' ').next();
                next.is_some_and(|word| word.iter().all(u8::is_ascii_uppercase) && level_of(word).is_some())
            };
            if level_of(inside).is_some() && inside[0].is_ascii_lowercase() && is_followed_by_level() {
                // It is a thread's name.
            } else if let Some(level) =
                level_of(last).or((inside == b"Note" || inside == b"System").then_some("info"))
            {
                self.rest = &self.rest[len + 1..];
                self.found_level(level);
                return Some(());
            } else if inside.split(|byte| *byte == b' ').next().and_then(level_of).is_some() {
                self.rest = &self.rest[1..];
                return Some(());
            }
        }
        (self.rest, self.last) = (&self.rest[len + 1..], Last::Other);
        if self.header.logger.is_none()
            && inside.contains(&b'.')
            && !inside.contains(&b'-')
            && !inside.contains(&b':')
            && logger_name(inside).is_some()
        {
            self.header.logger = self.header.level.map(|_| inside);
        } else if inside.iter().any(u8::is_ascii_alphabetic) && !inside.contains(&b'=') {
            self.group = Some(inside);
        }
        Some(())
    }

    #[inline]
    fn word(&mut self) -> Option<()> {
        let (text, has_level, mut len) = (self.rest, self.header.level.is_some(), 1);
        loop {
            len += match text[len..] {
                [b':', b':', b'a'..=b'z' | b'A'..=b'Z', ..] if has_level => 2,
                [] | [..=b' ' | b'|' | b'[' | b']' | b',' | b':', ..] => break,
                _ => 1,
            };
        }
        let word;
        (word, self.rest) = text.split_at(len);
        if word == b"PHP" {
            return Some(());
        } else if !has_level && let Some(level) = self.level(word) {
            self.found_level(level);
            return Some(());
        }
        let (after, last) = (self.rest.trim_ascii_start(), std::mem::replace(&mut self.last, Last::Other));
        if word.iter().all(u8::is_ascii_digit) {
            self.numbers += 1;
            return Some(());
        }
        let (has_dash, is_qualified) =
            (after.starts_with(b"- ") || after.starts_with(b"-- "), logger_name(word));
        if has_level {
            let is_marked = match self.rest {
                [b' ', ..] => has_dash || after.starts_with(b": "),
                // Python writes `ERROR:root:message`, and .NET `fail: Shop.Orders[0]`.
                [b':', next, ..] if last == Last::Level && *next != b' ' => {
                    self.header.time.is_none() && *next != b'/'
                }
                [b':' | b'[', ..] => is_qualified == Some(true),
                _ => false,
            };
            if is_marked && is_qualified.is_some() && self.header.logger.is_none() {
                self.header.logger = Some(word);
            }
            // Only logfmt has its time further on.
            return (self.header.time.is_none() && word.contains(&b'=')).then_some(());
        } else if has_dash && is_qualified.is_some() && self.header.time.is_some() {
            self.last = Last::Name(word);
        }
        self.prose +=
            usize::from(len > 1 && word.iter().all(|byte| byte.is_ascii_alphabetic() || !byte.is_ascii()));
        // A call, as in a trace of system calls, may have any text among its arguments.
        (self.prose <= 2 && (self.header.time.is_some() || !word.contains(&b'('))).then_some(())
    }

    /// The level that a word names in this position. Lower case needs more evidence, because prose has these words too.
    #[inline]
    fn level(&self, word: &[u8]) -> Option<&'static str> {
        let (is_timed, next) = (self.header.time.is_some(), self.rest.first().copied().unwrap_or(b'\n'));
        if let Some(level) = level_of(word) {
            let is_plain = match word.iter().all(u8::is_ascii_uppercase) {
                true => is_timed || self.prose == 0 || next == b':',
                false if self.prose > 0 => false,
                false => {
                    b":,|]\t\x1b".contains(&next)
                        || (self.last == Last::Time
                            && !self.is_go_time
                            && !["fine", "alert", "notice"].contains(&level))
                }
            };
            return is_plain.then_some(level);
        }
        match word {
            b"fail" if self.last == Last::Nothing && next == b':' => Some("error"),
            b"LOG" if is_timed && next == b':' => Some("info"),
            // Android's level letters come after a process id and a thread id.
            [letter] if is_timed && self.numbers == 2 && self.prose == 0 => level_of_letter(*letter),
            _ => {
                let at = word.iter().position(|byte| b"=./".contains(byte))?;
                let (before, last) = (&word[..at], &word[at + 1..]);
                // Celery writes `ERROR/MainProcess`.
                if word[at] == b'/' {
                    return level_of(before)
                        .filter(|_| self.last == Last::Time && before.iter().all(u8::is_ascii_uppercase));
                }
                let is_key = word[at] == b'=' && [&b"level"[..], b"lvl", b"severity"].contains(&before);
                let is_laravel = word[at] == b'.' && next == b':' && last.iter().all(u8::is_ascii_uppercase);
                level_of(last.strip_prefix(b"\"").and_then(|last| last.strip_suffix(b"\"")).unwrap_or(last))
                    .filter(|_| is_key || is_laravel)
            }
        }
    }
}

#[cfg(test)]
mod tests;
