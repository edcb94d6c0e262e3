//! Finds the boundaries of the messages that arrive on a raw socket.

use lancer_model::Format;

/// The protocol of a raw TCP or UDP listener.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Protocol {
    /// Octet-counted messages, or messages that end in a newline or a NUL. A datagram holds one message.
    Syslog,
    /// Lines.
    Lines,
}

impl std::fmt::Display for Protocol {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(if *self == Self::Syslog { "syslog" } else { "lines" })
    }
}

impl Protocol {
    /// Detects a new stream's format from a batch's contents: its events, each after its sender prefix, and their lengths.
    pub fn format_of(self, [mut text, lengths]: [&[u8]; 2]) -> Format {
        let events = lengths
            .as_chunks()
            .0
            .iter()
            .filter_map(|len| text.split_off(..u32::from_le_bytes(*len) as usize));
        let lines = Vec::from_iter(
            events
                .take(100)
                .filter_map(|event| event.splitn(2, |byte| *byte == b' ').nth(1))
                .chain([&b""[..]]),
        );
        match (self, lancer_formats::detect(&lines.join(&b'\n'))) {
            (Self::Syslog, _) => Format::Syslog,
            (_, Format::Json) => Format::Log,
            (_, found) => found,
        }
    }

    /// The messages in a datagram.
    pub fn messages(self, datagram: &[u8]) -> impl Iterator<Item = &[u8]> {
        datagram.split(move |byte| self == Self::Lines && matches!(byte, b'\n' | 0)).filter_map(trimmed)
    }
}

/// Returns why a connection that starts like this is not from a log sender. Any web page can make a browser send it HTTP.
pub fn foreign(first: &[u8]) -> Option<&'static str> {
    let line = first.split_inclusive(|byte| *byte == b'\n').next().unwrap_or_default();
    let has_method = ["GET /", "HEAD /", "POST /", "PUT /", "PATCH /", "DELETE /", "OPTIONS "]
        .iter()
        .any(|start| line.starts_with(start.as_bytes()));
    let has_version = [b" HTTP/1.1\r\n", b" HTTP/1.0\r\n"].iter().any(|end| line.ends_with(*end))
        || (!line.ends_with(b"\n") && line.len() > 1000);
    match first {
        [0x16, 3, ..] => Some("it speaks TLS, and this listener does not"),
        _ => (has_method && has_version).then_some("it speaks HTTP, and this listener does not"),
    }
}

/// A longer message is cut into several events.
const MAX_MESSAGE_BYTES: usize = 1 << 20;
const MAX_COUNT_DIGITS: usize = 8;

/// One connection's framing. Each syslog message may have either framing of RFC 6587.
#[derive(Debug)]
pub struct Frames {
    protocol: Protocol,
    /// The start of a message whose end has not come.
    partial: Vec<u8>,
    state: State,
    /// Whether the last message was octet-counted. If so, digits are a count even without a priority after them.
    was_counted: bool,
    /// Whether a message has ended with its line. A count then needs more evidence.
    has_had_lines: bool,
}

#[derive(Debug, Clone, Copy, PartialEq)]
enum State {
    /// Between messages, or in what may be a count.
    Start,
    /// This many bytes of the message are still to come.
    Counted(usize),
    UntilEnd,
}

/// A message without the line end that it came with, unless it is blank.
fn trimmed(message: &[u8]) -> Option<&[u8]> {
    let message = &message[..message.iter().rposition(|byte| !matches!(byte, b'\r' | b'\n' | 0))? + 1];
    (!message.trim_ascii_start().is_empty()).then_some(message)
}

impl Frames {
    /// Creates the framing of a new connection.
    pub fn new(protocol: Protocol) -> Self {
        Self { protocol, partial: Vec::new(), state: State::Start, was_counted: false, has_had_lines: false }
    }

    /// The memory that it holds.
    pub fn held(&self) -> usize {
        self.partial.capacity()
    }

    /// Gives `each` the messages that these bytes complete. Returns how many times it had to cut one.
    pub fn feed(&mut self, mut bytes: &[u8], each: &mut impl FnMut(&[u8])) -> u64 {
        let mut cuts = 0;
        while !bytes.is_empty() {
            let (len, is_whole) = match &mut self.state {
                State::Start => {
                    bytes = self.start(bytes);
                    continue;
                }
                State::Counted(left) => {
                    let len = bytes.len().min(*left);
                    *left -= len;
                    (len, *left == 0)
                }
                State::UntilEnd => {
                    memchr::memchr2(b'\n', 0, bytes).map_or((bytes.len(), false), |at| (at + 1, true))
                }
            };
            let piece;
            (piece, bytes) = bytes.split_at(len);
            if self.partial.len() + piece.len() > MAX_MESSAGE_BYTES + 2 {
                self.flush(each);
                cuts += 1;
            }
            if is_whole && self.partial.is_empty() {
                trimmed(piece).into_iter().for_each(&mut *each);
            } else {
                self.partial.extend_from_slice(piece);
            }
            if is_whole {
                self.flush(each);
                self.state = State::Start;
            }
        }
        cuts
    }

    /// Gives `each` the unfinished message, without waiting for the rest.
    pub fn flush(&mut self, each: &mut impl FnMut(&[u8])) {
        trimmed(&std::mem::take(&mut self.partial)).into_iter().for_each(each);
    }

    /// Detects the next message's framing, if enough has arrived, and returns the bytes that are left.
    fn start<'a>(&mut self, bytes: &'a [u8]) -> &'a [u8] {
        if self.partial.is_empty() && matches!(bytes[0], b'\r' | b'\n' | 0) {
            return &bytes[1..];
        }
        let (mut count, mut next) = (0, self.partial.iter().chain(bytes).enumerate());
        let prefix = loop {
            match next.next() {
                _ if self.protocol == Protocol::Lines => break None,
                Some((at, digit @ b'0'..=b'9')) if at < MAX_COUNT_DIGITS && (at > 0 || *digit != b'0') => {
                    count = count * 10 + usize::from(digit - b'0')
                }
                Some((at @ 1.., b' ')) if self.was_counted => break Some(at + 1),
                Some((at @ 1.., b' ')) => {
                    match self.starts_a_message(next.map(|(_, byte)| *byte).take(count)) {
                        Some(is_counted) => break is_counted.then_some(at + 1),
                        None if self.partial.len() + bytes.len() > at + count => break None,
                        None => return self.hold(bytes),
                    }
                }
                Some(_) => break None,
                None => return self.hold(bytes),
            }
        };
        (self.state, self.was_counted) =
            prefix.map_or((State::UntilEnd, false), |_| (State::Counted(count), true));
        self.has_had_lines |= prefix.is_none();
        let Some(len) = prefix else { return bytes };
        // What was held may go past the count, into the message.
        let held = self.partial.drain(..len.min(self.partial.len())).len();
        self.state = State::Counted(count - self.partial.len());
        &bytes[len - held..]
    }

    /// Whether bytes start with a priority such as `<13>`. `None` if they end too soon to tell.
    fn starts_a_message(&self, mut bytes: impl Iterator<Item = u8>) -> Option<bool> {
        let (mut digits, mut priority) = (0, 0);
        if bytes.next()? != b'<' {
            return Some(false);
        }
        loop {
            match bytes.next()? {
                digit @ b'0'..=b'9' if digits < 3 => {
                    (digits, priority) = (digits + 1, priority * 10 + u32::from(digit - b'0'))
                }
                b'>' if digits > 0 && priority < 192 => {
                    return Some(!self.has_had_lines || bytes.next()? != b' ');
                }
                _ => return Some(false),
            }
        }
    }

    fn hold<'a>(&mut self, bytes: &'a [u8]) -> &'a [u8] {
        self.partial.extend_from_slice(bytes);
        &[]
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn messages(protocol: Protocol, bytes: &[u8], step: usize) -> (Vec<String>, u64) {
        let (mut frames, mut found) = (Frames::new(protocol), Vec::new());
        let mut add = |message: &[u8]| found.push(String::from_utf8_lossy(message).into_owned());
        let cuts = bytes.chunks(step).map(|piece| frames.feed(piece, &mut add)).sum();
        frames.flush(&mut add);
        (found, cuts)
    }

    #[test]
    fn a_number_before_what_is_no_priority_is_no_count() {
        let lines =
            ["40 <5 items left in the queue", "<13>next", "40 <5> items", "12 <999>x", "3 <1", "<13>last"];
        let bytes = lines.join("\n");
        for step in 1..=bytes.len() {
            assert_eq!(
                messages(Protocol::Syslog, bytes.as_bytes(), step),
                (lines.map(String::from).to_vec(), 0),
                "{step}"
            );
        }
    }

    #[test]
    fn each_framing_gives_the_same_messages_however_the_bytes_are_split() {
        let bytes = b"404 not found\n<13>line\r\n\n<13>nul\x009 <13>a\nb c6 plain\n\n8 <13>end\n<13>next\n2026 is a year\n123456789 <1>\n77";
        let expected = [
            "404 not found",
            "<13>line",
            "<13>nul",
            "<13>a\nb c",
            "plain",
            "<13>end",
            "<13>next",
            "2026 is a year",
            "123456789 <1>",
            "77",
        ];
        for step in 1..=bytes.len() {
            assert_eq!(
                messages(Protocol::Syslog, bytes, step),
                (expected.map(String::from).into(), 0),
                "{step} at a time"
            );
            assert_eq!(messages(Protocol::Lines, b"5 <13>a\n \nb", step).0, ["5 <13>a", "b"]);
        }
    }

    #[test]
    fn a_message_over_the_limit_is_cut_and_none_of_it_is_lost() {
        let long = format!("<13>{}", "x".repeat(5 * MAX_MESSAGE_BYTES / 2));
        for framed in [format!("{long}\n<13>after"), format!("{} {long}<13>after", long.len())] {
            let (found, cuts) = messages(Protocol::Syslog, framed.as_bytes(), 60_000);
            assert_eq!((found.len(), cuts, found[3].as_str()), (4, 2, "<13>after"));
            assert!(
                found[..3].concat() == long && found.iter().all(|event| event.len() <= MAX_MESSAGE_BYTES + 2)
            );
        }
    }
}
