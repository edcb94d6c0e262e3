//! What container runtimes put around the lines that a program writes.

use std::borrow::Cow;

use serde::de::IgnoredAny;
use serde::{Deserialize, Serialize};

/// The names of the words that come before a container's events.
const CONTAINER_PREFIX: &str = "logged,output";
pub(crate) const OUTPUTS: [&str; 2] = ["stdout", "stderr"];

/// The container runtime's format around each piece of a line.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Default, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Wrapper {
    /// No wrapper.
    #[default]
    None,
    /// `TIME OUTPUT TAG text`, as containerd and CRI-O write.
    Cri,
    /// Docker's `json-file`.
    Docker,
}

pub(crate) struct Piece<'a> {
    /// Its position in [`OUTPUTS`].
    pub(crate) output: usize,
    pub(crate) time: &'a [u8],
    pub(crate) text: Cow<'a, [u8]>,
    pub(crate) ends_line: bool,
}

/// A line of Docker's `json-file`. A record with any other key is an application's event, and would lose the key if
/// unwrapped.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Docker<'a> {
    log: String,
    stream: &'a str,
    time: &'a str,
    #[serde(default, rename = "attrs")]
    _attrs: IgnoredAny,
}

impl Wrapper {
    /// Detects a file's wrapper from its first line.
    pub fn of(line: &[u8]) -> Self {
        [Self::Cri, Self::Docker].into_iter().find(|wrapper| wrapper.open(line).is_some()).unwrap_or_default()
    }

    /// Returns the `prefix` label for batches of events that had this wrapper.
    pub fn prefix(self) -> Option<&'static str> {
        (self != Self::None).then_some(CONTAINER_PREFIX)
    }

    #[inline]
    pub(crate) fn open(self, line: &[u8]) -> Option<Piece<'_>> {
        let output = |name: &[u8]| OUTPUTS.iter().position(|known| name == known.as_bytes());
        let is_time = |text: &&[u8]| {
            text.len() < 40 && text.get(10) == Some(&b'T') && text.iter().all(u8::is_ascii_graphic)
        };
        match self {
            Self::None => None,
            Self::Cri => {
                let mut words = line.splitn(4, |byte| *byte == b' ');
                let (time, output) = (words.next().filter(is_time)?, output(words.next()?)?);
                let ends_line = match words.next()? {
                    [tag @ (b'P' | b'F')] | [tag @ (b'P' | b'F'), b':', ..] => *tag == b'F',
                    _ => return None,
                };
                Some(Piece { output, time, text: words.next().unwrap_or_default().into(), ends_line })
            }
            Self::Docker => {
                let Docker { mut log, stream, time, .. } = serde_json::from_slice(line).ok()?;
                let (ends_line, time) =
                    (log.ends_with('\n') && log.pop().is_some(), Some(time.as_bytes()).filter(is_time)?);
                Some(Piece {
                    output: output(stream.as_bytes())?,
                    time,
                    text: log.into_bytes().into(),
                    ends_line,
                })
            }
        }
    }
}
