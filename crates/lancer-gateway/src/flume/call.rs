//! The calls `append` and `appendBatch` and their answers, in Avro's binary encoding.
//!
//! `apache-avro` has no RPC, and would copy each event into a tree of values before any limit could be checked.

use std::borrow::Cow;

use crate::Refusal;

const MAX_HEADERS: usize = 1000;

/// One of Flume's events.
pub(super) struct Event<'a> {
    pub(super) headers: Vec<(Cow<'a, str>, Cow<'a, str>)>,
    pub(super) body: &'a [u8],
}

/// A call's events that have not been read yet.
pub(super) struct Call<'a> {
    rest: &'a [u8],
    /// How many are left in the current block of the array.
    in_block: u64,
    has_more_blocks: bool,
}

impl<'a> Call<'a> {
    /// Parses the start of a call. A connection's first call begins with a handshake.
    pub(super) fn read(body: &'a [u8], has_handshake: bool) -> Result<Self, Refusal> {
        let mut call = Self { rest: body, in_block: 0, has_more_blocks: false };
        match call.name(has_handshake).ok_or_else(malformed)? {
            b"append" => call.in_block = 1,
            b"appendBatch" => call.has_more_blocks = true,
            _ => {
                return Err(Refusal::invalid("Lancer answers only Flume's calls `append` and `appendBatch`"));
            }
        }
        Ok(call)
    }

    pub(super) fn next(&mut self) -> Result<Option<Event<'a>>, Refusal> {
        if self.in_block == 0 && self.has_more_blocks {
            self.in_block = self.block().ok_or_else(malformed)?;
            self.has_more_blocks = self.in_block > 0;
        }
        if self.in_block == 0 {
            return if self.rest.is_empty() { Ok(None) } else { Err(malformed()) };
        }
        self.in_block -= 1;
        let (headers, body) = self.map().zip(self.bytes()).ok_or_else(malformed)?;
        let text = |(key, value)| (String::from_utf8_lossy(key), String::from_utf8_lossy(value));
        Ok(Some(Event { headers: headers.into_iter().map(text).collect(), body }))
    }

    /// Skips the handshake and the metadata, and returns the call's name.
    fn name(&mut self, has_handshake: bool) -> Option<&'a [u8]> {
        if has_handshake {
            // The client's hash and perhaps its protocol, then the server's hash and perhaps metadata.
            self.rest.split_off(..16)?;
            if self.long()? == 1 {
                self.bytes()?;
            }
            self.rest.split_off(..16)?;
            if self.long()? == 1 {
                self.map()?;
            }
        }
        self.map()?;
        self.bytes()
    }

    fn long(&mut self) -> Option<i64> {
        let zigzag = prost::encoding::decode_varint(&mut self.rest).ok()?;
        Some((zigzag >> 1) as i64 ^ -((zigzag & 1) as i64))
    }

    fn bytes(&mut self) -> Option<&'a [u8]> {
        let length = usize::try_from(self.long()?).ok()?;
        self.rest.split_off(..length)
    }

    /// How many items the next block has. A negative count is followed by the block's size.
    fn block(&mut self) -> Option<u64> {
        let count = self.long()?;
        if count < 0 {
            self.long()?;
        }
        Some(count.unsigned_abs())
    }

    fn map(&mut self) -> Option<Vec<(&'a [u8], &'a [u8])>> {
        let mut pairs = Vec::new();
        while let count @ 1.. = self.block()? {
            for _ in 0..count {
                pairs.push(self.bytes().zip(self.bytes()).filter(|_| pairs.len() < MAX_HEADERS)?);
            }
        }
        Some(pairs)
    }
}

fn malformed() -> Refusal {
    Refusal::Invalid(format!("the call is not Flume's Avro, or an event has over {MAX_HEADERS} headers"))
}

/// The status `OK`, or an error with its text. Flume logs that text, and sends the events again.
pub(super) fn answer(has_handshake: bool, outcome: Result<(), String>) -> Vec<u8> {
    // The match `BOTH`, with no protocol, hash or metadata: Flume has only ever had one protocol.
    let mut answer = if has_handshake { vec![0; 4] } else { Vec::new() };
    // No metadata, whether it is an error, and the first symbol of the status or the first branch of the error.
    answer.extend([0, u8::from(outcome.is_err()), 0]);
    if let Err(cause) = outcome {
        prost::encoding::encode_varint(2 * cause.len() as u64, &mut answer);
        answer.extend(cause.bytes());
    }
    answer
}
