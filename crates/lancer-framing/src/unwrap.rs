//! Takes the wrappers off an input: compression, and a byte-order mark with the encoding it names.

use std::fs::File;
use std::io::{self, Cursor, Read};
use std::path::Path;

use encoding_rs_io::DecodeReaderBytesBuilder;

use crate::InputError;

type Source<'a> = Box<dyn Read + Send + 'a>;

const MAX_WRITTEN_BYTES: u64 = 8 << 20;
/// How a Parquet file starts. Text may start with the same letters, but never goes on as Thrift does.
pub const PARQUET_START: &[u8] = b"PAR1\x15";
const UNSUPPORTED: [(&[u8], &str); 4] = [
    (PARQUET_START, "a Parquet file"),
    (b"PK\x03\x04", "a zip archive or a spreadsheet"),
    (b"\xfd7zX", "compressed with xz"),
    (b"Obj\x01", "an Avro file"),
];

/// The bytes inside `source`. Compression is told by its first bytes, whatever a name or header says.
pub fn unpacked<'a>(source: impl Read + Send + 'a) -> io::Result<Source<'a>> {
    let (magic, source) = peek(Box::new(source))?;
    Ok(match magic[..] {
        [0x1f, 0x8b, 8, _] => Box::new(flate2::read::MultiGzDecoder::new(source)),
        [0x28, 0xb5, 0x2f, 0xfd] => Box::new(zstd::Decoder::new(source)?),
        _ => source,
    })
}

/// The text inside `source`, in UTF-8 if it has a byte-order mark.
pub fn text_of<'a>(source: impl Read + Send + 'a) -> Result<Source<'a>, InputError> {
    let (magic, source) = peek(unpacked(source)?)?;
    if let Some((_, kind)) = UNSUPPORTED.iter().find(|(start, _)| magic.starts_with(start)) {
        return Err(InputError::Unsupported(kind));
    }
    Ok(Box::new(DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(source)))
}

/// Whether [`text_of`] would surely leave these bytes as they are.
pub(crate) fn is_plain(bytes: &[u8]) -> bool {
    bytes.iter().take(4).all(|byte| byte.is_ascii_graphic() || byte.is_ascii_whitespace())
        && !UNSUPPORTED.iter().any(|(start, _)| bytes.starts_with(start))
}

/// A source's first four bytes, or five if those may be Parquet's, and the whole of it.
pub fn peek(mut source: Source<'_>) -> io::Result<(Vec<u8>, Source<'_>)> {
    let mut magic = Vec::new();
    source.by_ref().take(4).read_to_end(&mut magic)?;
    source.by_ref().take((magic == PARQUET_START[..4]).into()).read_to_end(&mut magic)?;
    Ok((magic.clone(), Box::new(Cursor::new(magic).chain(source))))
}

/// The whole of a small file that people write, such as YAML or a schema, with its lines ending in LF or CRLF.
pub fn read_all(source: impl Read + Send) -> Result<String, String> {
    let text =
        io::read_to_string(text_of(source).map_err(|error| error.to_string())?.take(MAX_WRITTEN_BYTES + 1));
    match text.map_err(|error| {
        if error.kind() == io::ErrorKind::InvalidData { "save it as UTF-8".into() } else { error.to_string() }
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
