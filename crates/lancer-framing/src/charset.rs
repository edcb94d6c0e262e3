//! Text that is not UTF-8. `chardetng` detects its encoding, and `encoding_rs` decodes it.

use std::borrow::Cow;
use std::io::{self, Cursor, Read};
use std::sync::{Arc, Mutex, PoisonError};

use chardetng::{EncodingDetector, Iso2022JpDetection, Utf8Detection};
use encoding_rs::Encoding;
use encoding_rs_io::DecodeReaderBytesBuilder;

use crate::InputError;
use crate::unwrap::{Source, unpacked_text};

/// An encoding is settled once it has been detected from this much non-ASCII text.
const EVIDENCE_BYTES: usize = 16 << 10;
/// A few bytes of another encoding may be valid UTF-8 by chance, but a block of this size will not be.
const BLOCK_BYTES: usize = 64 << 10;

/// An encoding of the WHATWG's standard.
#[derive(Debug, Clone, Copy, PartialEq, Eq, serde::Deserialize)]
#[serde(try_from = "String")]
pub struct Charset(&'static Encoding);

impl std::str::FromStr for Charset {
    type Err = String;

    fn from_str(name: &str) -> Result<Self, String> {
        let unknown =
            || format!("`{name}` is not an encoding; use one such as utf-8, gbk, shift_jis or windows-1252");
        Encoding::for_label_no_replacement(name.as_bytes()).map(Self).ok_or_else(unknown)
    }
}

impl TryFrom<String> for Charset {
    type Error = String;

    fn try_from(name: String) -> Result<Self, String> {
        name.parse()
    }
}

impl std::fmt::Display for Charset {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(self.0.name())
    }
}

impl Charset {
    /// Whether its lines can be found before it is decoded, as those of UTF-16 cannot.
    pub fn is_ascii_compatible(self) -> bool {
        self.0.is_ascii_compatible()
    }

    /// The text in UTF-8. Bytes that are not valid in this encoding stay as they are, so that none is lost.
    pub fn decode(self, bytes: &[u8]) -> Cow<'_, [u8]> {
        match self.0.decode_without_bom_handling_and_without_replacement(bytes) {
            Some(Cow::Owned(text)) => text.into_bytes().into(),
            _ => bytes.into(),
        }
    }
}

/// The encoding of one input: given, or detected from its bytes. Clones share the detection.
#[derive(Debug, Clone, Default)]
pub struct Decoding {
    given: Option<Charset>,
    /// The lines used for detection, and the result.
    told: Arc<Mutex<(Vec<u8>, Option<Charset>)>>,
}

impl Decoding {
    /// Creates a decoding. If no encoding is given, it is detected from the bytes.
    pub fn new(given: Option<Charset>) -> Self {
        Self { given, ..Self::default() }
    }

    /// Returns the encoding detected so far, unless it is UTF-8 or was given.
    pub fn told(&self) -> Option<Charset> {
        self.told.lock().unwrap_or_else(PoisonError::into_inner).1
    }

    /// Returns a warning that names the detected encoding, and the option that overrides it.
    pub fn warning(&self, input: &str, option: &str) -> Option<String> {
        Some(format!(
            "{input} is not UTF-8, and is read as {}; use {option} to set another encoding",
            self.told()?
        ))
    }

    /// The encoding of some whole lines. `None` for UTF-8, which a few damaged characters do not disprove.
    pub fn of(&self, lines: &[u8]) -> Option<Charset> {
        let balance = |chunk: std::str::Utf8Chunk<'_>| {
            chunk.valid().chars().filter(|c| !c.is_ascii()).count() as isize
                - isize::from(!chunk.invalid().is_empty())
        };
        if self.given.is_some()
            || simdutf8::basic::from_utf8(lines).is_ok()
            || lines.utf8_chunks().map(balance).sum::<isize>() >= 0
        {
            return self.given;
        }
        let (evidence, told) = &mut *self.told.lock().unwrap_or_else(PoisonError::into_inner);
        if let room @ 1.. = EVIDENCE_BYTES - evidence.len() {
            let words = lines.split_inclusive(|byte| *byte < b'0').filter(|word| !word.is_ascii());
            evidence.extend(words.flatten().take(room));
            let mut detector = EncodingDetector::new(Iso2022JpDetection::Deny);
            detector.feed(evidence, false);
            *told = Some(Charset(detector.guess(None, Utf8Detection::Deny)));
        }
        *told
    }

    /// The text inside `source`, in UTF-8.
    pub fn text_of<'a>(&self, source: impl Read + Send + 'a) -> Result<Source<'a>, InputError> {
        let Some(Charset(given)) = self.given else {
            return Ok(Box::new(Decoded {
                source: crate::text_of(source)?,
                decoding: self.clone(),
                ready: Cursor::default(),
            }));
        };
        Ok(Box::new(
            DecodeReaderBytesBuilder::new()
                .encoding(Some(given))
                .bom_override(true)
                .strip_bom(true)
                .build(unpacked_text(source)?),
        ))
    }
}

/// A reader that checks each block's encoding, because the first non-ASCII byte may be anywhere.
struct Decoded<'a> {
    source: Source<'a>,
    decoding: Decoding,
    ready: Cursor<Vec<u8>>,
}

impl Read for Decoded<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if let len @ 1.. = self.ready.read(buffer)? {
            return Ok(len);
        }
        let len = self.source.read(buffer)?;
        let mut block = match &buffer[..len] {
            read if read.is_ascii() || (len >= BLOCK_BYTES && simdutf8::basic::from_utf8(read).is_ok()) => {
                return Ok(len);
            }
            read => read.to_vec(),
        };
        // No encoding has a byte below `0` inside a character.
        while let Some(last) = block.last().filter(|last| **last != b'\n')
            && (block.len() < BLOCK_BYTES || (*last >= b'0' && block.len() < 16 * BLOCK_BYTES.max(len)))
        {
            let end = block.len();
            block.resize(BLOCK_BYTES.max(end + 1), 0);
            let more = self.source.read(&mut block[end..])?;
            block.truncate(end + more);
            if more == 0 {
                break;
            }
        }
        if let Some(charset) = self.decoding.of(&block) {
            let lines = block.split_inclusive(|byte| *byte == b'\n').map(|line| charset.decode(line));
            block = Vec::from_iter(lines).concat();
        }
        self.ready = Cursor::new(block);
        self.ready.read(buffer)
    }
}
