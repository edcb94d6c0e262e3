//! What shippers and files bring: where each event ends, and the fields of its format.

use std::io::{self, Read};

use lancer_decode::{Parser, Projection};
use lancer_framing::{Events, Frames, Framing, Protocol};
use lancer_model::Format;
use serde_json::{Map, Value};

/// It gives the same messages in any pieces, and each becomes an object.
pub fn syslog(input: &[u8]) {
    let messages = |piece_len| {
        let (mut frames, mut messages) = (Frames::new(Protocol::Syslog), Vec::new());
        let mut keep = |message: &[u8]| messages.push(message.to_vec());
        input.chunks(piece_len).for_each(|piece| _ = frames.feed(piece, &mut keep));
        frames.flush(&mut keep);
        messages
    };
    let whole = messages(usize::MAX);
    assert_eq!(messages(1), whole);
    assert_eq!(decode(&Format::Syslog, &whole), whole.len());
}

/// A file of any format of text. Cutting it drops nothing but punctuation, and its events become objects or are refused.
pub fn lines(input: &[u8]) {
    let layout = lancer_framing::layout_of(input).map(Format::Csv);
    let formats =
        [Format::Json, Format::Log, Format::Logfmt, Format::AccessLog, lancer_formats::detect(input)];
    let content = |bytes: &[u8]| Vec::from_iter(bytes.iter().copied().filter(u8::is_ascii_alphanumeric));
    for format in formats.into_iter().chain(layout) {
        let cut = |piece_len| {
            let mut events = Events::binary(Box::new(Trickle(input, piece_len)), 1 << 20);
            events.cut_as(&format, lancer_framing::Wrapper::None, None, false);
            Vec::from_iter(std::iter::from_fn(|| {
                events.next(Framing::from(&format)).unwrap().map(<[u8]>::to_vec)
            }))
        };
        let (whole, trickled) = (cut(usize::MAX), cut(5));
        assert_eq!([content(&whole.concat()), content(&trickled.concat())], [content(input), content(input)]);
        if format != Format::Json {
            decode(&format, &whole);
        }
        // Text that is broken may be cut into other pieces.
        if format != Format::Json || whole.iter().all(|event| object(event).is_some()) {
            assert_eq!(trickled, whole, "{format:?}");
        }
    }
}

/// A document that is an object keeps its members, and one that is not does not become one.
pub fn bulk(input: &[u8]) {
    for action in lancer_framing::bulk::actions(input, Some("s")).map_while(Result::ok) {
        let added =
            [("_index", Some(action.index.clone()).filter(|index| index != "s")), ("_id", action.id.clone())];
        let added = added.into_iter().filter_map(|(key, value)| Some((key.to_owned(), value?.into())));
        let expected = object(action.document.trim_ascii()).map(|own| added.chain(own).collect());
        assert_eq!(object(action.event("s", &mut Vec::new())), expected);
    }
}

fn object(json: &[u8]) -> Option<Map<String, Value>> {
    serde_json::from_slice(json).ok()
}

/// Returns how many were not refused.
fn decode(format: &Format, events: &[Vec<u8>]) -> usize {
    let (Ok(parser), mut rest, mut rows) = (Parser::new(format, true), events, 0) else { return 0 };
    let mut stream = crate::json::Stream::new(Projection::All);
    while !rest.is_empty() {
        let decoded = stream.decode_as(&parser, rest);
        (rest, rows) = (&rest[decoded.events()..], rows + decoded.batch.num_rows());
    }
    rows
}

/// Hands over its bytes in pieces of a fixed size.
struct Trickle<'a>(&'a [u8], usize);

impl Read for Trickle<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let len = self.1.min(buffer.len());
        self.0.read(&mut buffer[..len])
    }
}
