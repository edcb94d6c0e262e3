//! Takes the wrappers off an input: compression, and a byte-order mark with the encoding it names.

use std::fs::File;
use std::io::{self, Cursor, Read};
use std::path::Path;

use encoding_rs_io::DecodeReaderBytesBuilder;

use crate::InputError;

pub(crate) type Source<'a> = Box<dyn Read + Send + 'a>;

const MAX_WRITTEN_BYTES: u64 = 8 << 20;

/// A kind of file that is not plain text.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Packing {
    /// gzip.
    Gzip,
    /// Zstandard.
    Zstd,
    /// xz.
    Xz,
    /// bzip2.
    Bzip2,
    /// A zip archive, as a spreadsheet is.
    Zip,
    /// Parquet.
    Parquet,
    /// An Avro container.
    Avro,
}

/// Each kind's magic bytes, and its name in messages. Text may start with `PAR1` or `BZh9`, but never goes on as those files
/// do.
const PACKINGS: [(&[u8], Packing, &str); 7] = [
    (b"\x1f\x8b\x08", Packing::Gzip, "compressed with gzip"),
    (b"\x28\xb5\x2f\xfd", Packing::Zstd, "compressed with zstd"),
    (b"\xfd7zX", Packing::Xz, "compressed with xz"),
    (b"BZh91", Packing::Bzip2, "compressed with bzip2"),
    (b"PK\x03\x04", Packing::Zip, "a zip archive or a spreadsheet"),
    (b"PAR1\x15", Packing::Parquet, "a Parquet file"),
    (b"Obj\x01", Packing::Avro, "an Avro file"),
];

impl Packing {
    /// Detects the packing from the first bytes, whatever a file name or a header says.
    pub fn of(start: &[u8]) -> Option<Self> {
        // The fourth byte of bzip2 is its compression level.
        let start = if let [b'B', b'Z', b'h', b'1'..=b'9', b'1', ..] = start { b"BZh91" } else { start };
        PACKINGS.iter().find(|(magic, ..)| start.starts_with(magic)).map(|(_, packing, _)| *packing)
    }

    /// Whether [`unpacked`] can decompress this kind.
    pub fn is_read(self) -> bool {
        matches!(self, Self::Gzip | Self::Zstd)
    }
}

impl std::fmt::Display for Packing {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(PACKINGS.iter().find(|(_, packing, _)| packing == self).map_or("", |(.., name)| name))
    }
}

/// Returns a reader that decompresses `source`.
pub fn unpacked<'a>(source: impl Read + Send + 'a) -> io::Result<Source<'a>> {
    let (packing, source) = peek(Box::new(source))?;
    Ok(match packing {
        Some(Packing::Gzip) => Box::new(flate2::read::MultiGzDecoder::new(source)),
        Some(Packing::Zstd) => Box::new(zstd::Decoder::new(source)?),
        _ => source,
    })
}

/// Like [`unpacked`], but fails if the contents are a known kind of file that is not text.
pub(crate) fn unpacked_text<'a>(source: impl Read + Send + 'a) -> Result<Source<'a>, InputError> {
    let (packing, source) = peek(unpacked(source)?)?;
    packing.map_or(Ok(source), |packing| Err(InputError::Unsupported(packing)))
}

/// The text inside `source`, in UTF-8 if it has a byte-order mark.
pub fn text_of<'a>(source: impl Read + Send + 'a) -> Result<Source<'a>, InputError> {
    Ok(Box::new(
        DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(unpacked_text(source)?),
    ))
}

/// Whether [`text_of`] would surely leave these bytes as they are.
pub(crate) fn is_plain(bytes: &[u8]) -> bool {
    bytes.iter().take(4).all(|byte| byte.is_ascii_graphic() || byte.is_ascii_whitespace())
        && Packing::of(bytes).is_none()
}

/// Detects a source's packing, and returns it with the whole source. Waits for a fifth byte only if that could matter.
pub fn peek(mut source: Source<'_>) -> io::Result<(Option<Packing>, Source<'_>)> {
    let mut start = Vec::new();
    source.by_ref().take(4).read_to_end(&mut start)?;
    let may_go_on = PACKINGS.iter().any(|(magic, ..)| magic.len() > 4 && magic[..4] == start);
    source.by_ref().take(may_go_on.into()).read_to_end(&mut start)?;
    Ok((Packing::of(&start), Box::new(Cursor::new(start).chain(source))))
}

/// Reads a small text file, such as YAML or a schema. If its lines all end in a lone CR, they are converted to LF.
pub fn read_all(source: impl Read + Send) -> Result<String, String> {
    let text =
        io::read_to_string(text_of(source).map_err(|error| error.to_string())?.take(MAX_WRITTEN_BYTES + 1));
    match text.map_err(|error| {
        if error.kind() == io::ErrorKind::InvalidData {
            "it is not valid UTF-8; save it as UTF-8".into()
        } else {
            error.to_string()
        }
    })? {
        text if text.len() as u64 > MAX_WRITTEN_BYTES => Err("it is over the limit of 8 MiB".into()),
        text if text.contains('\n') => Ok(text),
        text => Ok(text.replace('\r', "\n")),
    }
}

/// [`read_all`] of the file at a path.
pub fn read_text(path: &Path) -> Result<String, String> {
    File::open(path)
        .map_err(|error| error.to_string())
        .and_then(read_all)
        .map_err(|cause| format!("cannot read {}: {cause}", path.display()))
}
