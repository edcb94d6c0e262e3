//! The batch format and the LogStream protocol, as pure functions over bytes.
//!
//! A [`Batch`] is the unit of everything in Lancer: the same bytes travel in a LogStream
//! [`Frame`] and rest in the buffer. `docs/wire-format.md` specifies both.

mod batch;
mod builder;
mod codec;
mod frame;
mod matcher;
mod name;
mod split;

pub use batch::{Batch, BatchError, Header, IdPrefix, Origin, ProducerId};
pub use builder::{BatchBuilder, Envelope, TooLarge};
pub use codec::Codec;
pub use frame::{Frame, FrameError, PROTOCOL_VERSION, Refusal};
pub use name::{BadName, MAX_NAME_BYTES, check_name};

/// The most that one batch holds before compression. It bounds an event and an HTTP request too.
pub const MAX_BATCH_BYTES: usize = 32 << 20;

/// The most events in one batch.
pub const MAX_BATCH_EVENTS: usize = 1_000_000;

/// The largest encoded batch: its events, their lengths, and room for the header and labels.
pub const MAX_ENCODED_BYTES: usize = MAX_BATCH_BYTES + 4 * MAX_BATCH_EVENTS + (128 << 10);

/// The label that gives the format for a stream that the batch creates.
pub const FORMAT_LABEL: &str = "format";

/// The label that overrides the stream's format: a batch's events are `json`, or `syslog` if the stream is `json`.
pub const WRITTEN_LABEL: &str = "written";
/// The label that gives the types of the file that a batch's events were read from.
pub const TYPES_LABEL: &str = "column-types";
/// The label that names the words, each followed by a space, that come before each of a batch's events.
/// The word of a name that ends in `:json` is a JSON value, with its spaces escaped.
pub const PREFIX_LABEL: &str = "prefix";
/// The label that says how many events a producer dropped, unnumbered, just before this batch.
pub const DROPPED_LABEL: &str = "dropped";

/// A JSON value as a word of a prefix, with the space that follows it.
pub fn json_word(json: &str) -> String {
    json.replace(' ', "\\u0020") + " "
}

/// Splits a value that may be too long for one label into the pieces that [`Batch::long_label`] joins.
pub fn label_pieces(mut value: &str) -> impl Iterator<Item = &str> {
    std::iter::from_fn(move || {
        let piece;
        (piece, value) = value.split_at(value.floor_char_boundary(u8::MAX.into()));
        Some(piece).filter(|piece| !piece.is_empty())
    })
}

#[cfg(test)]
mod tests;
