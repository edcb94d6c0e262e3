//! One file that is being followed.

use std::fs::File;
use std::io::{self, Seek, SeekFrom};
use std::os::unix::fs::{FileExt, MetadataExt};
use std::time::{Duration, Instant};

use lancer_client::BatchBuilder;
use lancer_model::Format;

use super::cut::{Cutter, GivenUp, Wrapper};
use super::names::{Files, Layout};
use super::position::{HEAD_BYTES, Head, Position, TAIL_BYTES, modified_ns, read_at};

/// The most that is read at once. A longer event is cut.
pub(super) const READ_BYTES: usize = 1 << 20;
/// An event of several lines is taken to be whole after this much silence.
const LINES_PATIENCE: Duration = Duration::from_secs(1);
/// The same for a container's line that has no last piece, and for the last line of a rotated file.
const END_PATIENCE: Duration = Duration::from_secs(5);

const NOT_LINES: [(&[u8], &str); 7] = [
    (lancer_framing::PARQUET_START, "a Parquet file"),
    (b"Obj\x01", "an Avro file"),
    (b"\xff\xfe", "UTF-16"),
    (b"\xfe\xff", "UTF-16"),
    (b"\x28\xb5\x2f\xfd", "compressed with zstd"),
    (b"\xfd7zX", "compressed with xz"),
    (b"BZh9", "compressed with bzip2"),
];

pub(super) struct Followed {
    /// What its position is stored under.
    pub(super) key: u64,
    pub(super) position: Position,
    /// `None` while it is not known where its bytes are now, and once it is done.
    pub(super) open: Option<Open>,
    /// When it was last open, or last seen.
    pub(super) seen_at: Instant,
}

pub(super) struct Open {
    pub(super) file: File,
    /// The position of its input.
    pub(super) input: usize,
    /// It no longer has the name that its writer opens.
    pub(super) is_rotated: bool,
    /// `file` is what a compressed one holds.
    pub(super) is_unpacked: bool,
    /// Its size and time of change when it was last read to its end, unless it has not been.
    read_as: Option<(u64, u64)>,
    pub(super) changed_at: Instant,
    /// Whether its last look moved it.
    pub(super) has_more: bool,
    /// Since when the bytes at its offset have been waiting for more.
    held_since: Option<Instant>,
    /// The label of a stream that it creates.
    pub(super) format: Option<String>,
}

/// What came of looking at a file.
#[derive(PartialEq)]
pub(super) enum Look {
    /// Nothing for now.
    Quiet,
    /// Its position has moved, perhaps with events. There may be more.
    Moved { was_cut: bool },
    /// It no longer holds what was read from it, or it has been deleted and read to its end.
    Gone,
}

impl Open {
    pub(super) fn new(file: File, input: usize, is_rotated: bool, is_unpacked: bool) -> Self {
        Self {
            file,
            input,
            is_rotated,
            is_unpacked,
            read_as: None,
            changed_at: Instant::now(),
            has_more: false,
            held_since: None,
            format: None,
        }
    }

    pub(super) fn is_deleted(&self) -> bool {
        !self.is_unpacked && self.file.metadata().is_ok_and(|metadata| metadata.nlink() == 0)
    }

    /// Adds the next events to `events`, and moves `position` past them.
    pub(super) fn look(
        &mut self,
        position: &mut Position,
        files: &Files,
        limits: [usize; 2],
        buffer: &mut [u8],
        events: &mut BatchBuilder,
    ) -> io::Result<Look> {
        let metadata = self.file.metadata()?;
        let (state, is_deleted) = ((metadata.len(), modified_ns(&metadata)), metadata.nlink() == 0);
        if self.read_as.is_some_and(|known| known != state) {
            self.changed_at = Instant::now();
        }
        let given_up = match self.changed_at.elapsed() {
            quiet if self.is_unpacked || ((self.is_rotated || is_deleted) && quiet >= END_PATIENCE) => {
                GivenUp::All
            }
            _ if self.held_since.is_some_and(|since| since.elapsed() >= END_PATIENCE) => GivenUp::Pieces,
            quiet if quiet >= LINES_PATIENCE => GivenUp::Lines,
            _ => GivenUp::Nothing,
        };
        if self.read_as == Some(state) && position.offset >= state.0 {
            return Ok(if is_deleted && given_up == GivenUp::All { Look::Gone } else { Look::Quiet });
        }
        let Some((tail_len, len)) = self.read(position, buffer)? else { return Ok(Look::Gone) };
        let (is_full, is_start) = (len - tail_len == READ_BYTES, position.offset == position.head.at);
        let mut text = &buffer[tail_len..len];
        (position.size, position.modified_ns, self.read_as) = (state.0, state.1, Some(state));
        text = if is_start { body_of(text, is_csv(position, files))? } else { text };
        position.wrapper = position.wrapper.or_else(|| Wrapper::of(text));

        let start = len - text.len();
        let mut cutter = Cutter {
            wrapper: position.wrapper.unwrap_or(Wrapper::None),
            first_line: files.first_line.as_ref(),
            limits,
            offset: position.offset + (start - tail_len) as u64,
            sent: position.sent,
            events,
        };
        let mut used = cutter.cut(text, if is_full { GivenUp::Nothing } else { given_up });
        // What fills a whole read can wait for nothing more.
        let was_cut = is_full && used == 0 && cutter.events.events() == 0;
        for given_up in [GivenUp::Pieces, GivenUp::All].into_iter().filter(|_| was_cut) {
            used = if used == 0 && cutter.events.events() == 0 { cutter.cut(text, given_up) } else { used };
        }
        let (end, sent) = (start + used, cutter.sent);
        self.held_since =
            if end > tail_len { None } else { self.held_since }.or((end < len).then(Instant::now));
        if end == tail_len && sent == position.sent {
            return Ok(Look::Quiet);
        }
        (position.offset, position.sent) = (position.offset + (end - tail_len) as u64, sent);
        position.tail_crc = crc32fast::hash(&buffer[end - position.tail_len()..end]);
        Ok(Look::Moved { was_cut })
    }

    /// Takes in more of the file's start, if it was short when it was last read.
    pub(super) fn extend_head(&mut self, position: &mut Position) -> io::Result<()> {
        if position.head.bytes.len() < HEAD_BYTES {
            let from = self.file.seek(SeekFrom::Start(position.head.at))?;
            let head = Head::read(&self.file, from)?;
            match position.head.bytes.is_empty() {
                true => (position.offset, position.head) = (head.at, head),
                false if head.bytes.starts_with(&position.head.bytes) && head.at == from => {
                    position.head = head
                }
                false => {}
            }
        }
        Ok(())
    }

    /// Reads from just before the offset, and returns where that is and where the bytes end. `None` if the
    /// file has been truncated: what was read last is no longer there.
    fn read(&mut self, position: &mut Position, buffer: &mut [u8]) -> io::Result<Option<(usize, usize)>> {
        self.extend_head(position)?;
        let tail_len = position.tail_len();
        let len =
            self.file.read_at(&mut buffer[..tail_len + READ_BYTES], position.offset - tail_len as u64)?;
        // With no head yet, these bytes may be of the file before it is truncated, and the head of it after.
        let len = if position.head.bytes.is_empty() { 0 } else { len };
        let holds = len >= tail_len
            && crc32fast::hash(&buffer[..tail_len]) == position.tail_crc
            && position.has_head_in(&self.file)?;
        Ok(holds.then_some((tail_len, len)))
    }

    /// Tells the format from the file's start, or from the first events if a container has wrapped them.
    pub(super) fn format(&mut self, position: &Position, files: &Files, events: &BatchBuilder) -> &str {
        self.format.get_or_insert_with(|| {
            let start = read_at(&self.file, position.head.at, 16 << 10).unwrap_or_default();
            let start = start.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&start);
            let csv = lancer_framing::layout_of(start)
                .filter(|_| is_csv(position, files))
                .and_then(|layout| serde_json::to_string(&Format::Csv(layout)).ok());
            match (files.layout.clone().and_then(Layout::plain), position.wrapper) {
                (Some(format), _) => format.to_string(),
                _ if is_csv(position, files) => {
                    csv.filter(|label| label.len() < 48 << 10).unwrap_or_else(|| Format::Text.to_string())
                }
                _ if files.first_line.is_some() => Format::Text.to_string(),
                (_, Some(Wrapper::Cri | Wrapper::Docker)) => {
                    let [text, lengths] = events.contents();
                    let first =
                        &text[..lengths.first_chunk().map_or(0, |len| u32::from_le_bytes(*len) as usize)];
                    lancer_formats::detect(first.splitn(3, |byte| *byte == b' ').last().unwrap_or_default())
                        .to_string()
                }
                _ => lancer_formats::detect(start).to_string(),
            }
        })
    }
}

/// The text at the start of a file, without what is no event: a byte-order mark, and CSV's header.
fn body_of(text: &[u8], is_csv: bool) -> io::Result<&[u8]> {
    if let Some((_, kind)) = NOT_LINES.iter().find(|(magic, _)| text.starts_with(magic)) {
        return Err(io::Error::other(format!(
            "it is {kind}, not lines of UTF-8; `lancer send` reads more kinds of file"
        )));
    }
    let body = text.strip_prefix("\u{feff}".as_bytes()).unwrap_or(text);
    Ok(match memchr::memchr(b'\n', body) {
        Some(end) if is_csv && lancer_framing::layout_of(body).is_some() => &body[end + 1..],
        // Until the first line is whole, the position stays at the start.
        None => text,
        Some(_) => body,
    })
}

fn is_csv(position: &Position, files: &Files) -> bool {
    let is_named_so = || {
        position
            .family
            .extension()
            .is_some_and(|extension| ["csv", "tsv"].iter().any(|known| extension.eq_ignore_ascii_case(known)))
    };
    files.layout.as_ref().map_or_else(is_named_so, |layout| *layout == Layout::Csv)
}

/// Room for one read.
pub(super) fn buffer() -> Vec<u8> {
    vec![0; TAIL_BYTES + READ_BYTES]
}
