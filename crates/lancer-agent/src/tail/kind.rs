//! Detects from a file's start its encoding, its format, and which of its lines make one event.

use std::borrow::Cow;
use std::fs::File;
use std::io;

use lancer_framing::{Decoding, Joining, Packing, Wrapper, layout_of};
use lancer_model::Format;

use super::names::{Files, Layout};
use super::position::{Position, read_at};

const SAMPLE_BYTES: usize = 16 << 10;
const BOM: &[u8] = "\u{feff}".as_bytes();

/// How a file's lines are encoded. UTF-16 is known by its byte-order mark. Other encodings end their lines as UTF-8 does.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Encoding {
    Utf8,
    Utf16 { is_big_endian: bool },
}

impl Encoding {
    pub(super) fn of(position: &Position) -> Self {
        match position.head.bytes[..] {
            [first @ 0xff, 0xfe, ..] | [first @ 0xfe, 0xff, ..] => {
                Self::Utf16 { is_big_endian: first == 0xfe }
            }
            _ => Self::Utf8,
        }
    }

    /// Each unit of UTF-16 stays one unit, even a faulty one, so that [`Self::len_of`] leads back to the file's offsets.
    pub(super) fn decode(self, bytes: &[u8]) -> Cow<'_, [u8]> {
        let Self::Utf16 { is_big_endian } = self else { return bytes.into() };
        let unit = if is_big_endian { u16::from_be_bytes } else { u16::from_le_bytes };
        String::from_utf16_lossy(&Vec::from_iter(bytes.as_chunks().0.iter().copied().map(unit)))
            .into_bytes()
            .into()
    }

    /// How many of the file's bytes some decoded text took.
    pub(super) fn len_of(self, text: &[u8]) -> usize {
        if self == Self::Utf8 { text.len() } else { 2 * String::from_utf8_lossy(text).encode_utf16().count() }
    }
}

pub(super) struct Kind {
    /// The `format` label, for a stream that this file creates.
    pub(super) format: String,
    pub(super) joining: Joining,
    /// The length of the text before the first event: a byte-order mark, and a CSV header.
    pub(super) preamble: usize,
    /// Until its first line is whole, this is only a guess.
    pub(super) is_settled: bool,
}

impl Kind {
    /// Detects a file's kind, and records its wrapper in `position`.
    pub(super) fn of(
        file: &File,
        position: &mut Position,
        files: &Files,
        decoding: &Decoding,
    ) -> io::Result<Self> {
        // A header of CSV, or a container's first line, may be far longer than the sample that detects the format.
        let (start, encoding) = (read_at(file, position.head.at, 8 * SAMPLE_BYTES)?, Encoding::of(position));
        if let Some(kind) = Packing::of(&start) {
            return Err(io::Error::other(format!(
                "it is {kind}, not lines of text; `lancer send` reads more kinds of file"
            )));
        }
        let text = encoding.decode(&start);
        let body = text.strip_prefix(BOM).unwrap_or(&text);
        let end = memchr::memchr2(b'\n', b'\r', body);
        let wrapper =
            |end| if encoding == Encoding::Utf8 { Wrapper::of(&body[..end]) } else { Wrapper::None };
        position.wrapper = position.wrapper.or(end.map(wrapper));

        let header = &body[..end.unwrap_or(body.len())];
        let charset = || decoding.of(whole_lines(body)).filter(|_| encoding == Encoding::Utf8);
        let csv = is_csv(position, files)
            .then(|| layout_of(&charset().map_or(header.into(), |charset| charset.decode(header))));
        let format = match (files.layout.clone().and_then(Layout::plain), &csv) {
            (Some(format), _) => format,
            (_, Some(layout)) => layout.clone().map_or(Format::Text, Format::Csv),
            _ if files.first_line.is_some() || position.is_wrapped() => Format::Log,
            _ => match lancer_formats::detect(&body[..body.len().min(SAMPLE_BYTES)]) {
                Format::Json => Format::Log,
                found => found,
            },
        };
        let label = match &format {
            Format::Csv(_) => serde_json::to_string(&format).ok().filter(|label| label.len() < 48 << 10),
            plain => Some(plain.to_string()),
        };
        Ok(Self {
            format: label.unwrap_or_else(|| Format::Text.to_string()),
            joining: Joining::of(&format, files.first_line.as_ref()),
            preamble: text.len() - body.len() + csv.flatten().map_or(0, |_| header.len()),
            is_settled: end.is_some() || start.len() == 8 * SAMPLE_BYTES,
        })
    }
}

/// Drops an unfinished last line, which may end mid-character, unless it is the only line.
pub(super) fn whole_lines(text: &[u8]) -> &[u8] {
    &text[..memchr::memrchr(b'\n', text).map_or(text.len(), |end| end + 1)]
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
