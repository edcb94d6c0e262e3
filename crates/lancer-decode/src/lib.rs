//! Decodes JSON events into Arrow columns, and infers their schema. No I/O.
//!
//! A [`Decoder`] is made for one schema. When events hold more than that schema has room for, it
//! returns the schema that they need instead of rows, so that the caller can register a column before
//! anything uses it. No value is ever dropped: what has no column, or does not fit its own, is in `_extra`.

mod column;
mod dictionary;
mod json;
mod layout;
mod retype;
mod rows;

use std::ops::Range;

pub use dictionary::Dictionary;
use lancer_formats::time;
use lancer_model::{Schema, TimeSpec};
pub use layout::{Projection, arrow_schema, arrow_type};
pub use retype::retype;
pub use rows::{Malformed, Provenance, Rows};
pub use time::rank as time_rank;

/// JSON events to decode.
#[derive(Debug, Clone, Copy)]
pub struct Input<'a> {
    /// Their bytes.
    pub text: &'a [u8],
    /// Where each lies in `text`, in ascending order.
    pub spans: &'a [Range<u32>],
    /// Where they came from: runs that cover `spans` in order.
    pub provenance: &'a [Provenance],
}

/// The events need this schema, which extends the decoder's.
#[derive(Debug, Clone, PartialEq)]
pub struct Outgrown(pub Schema);

/// Turns events into rows. It learns their shapes as it goes, so keep one for as long as its schema lasts.
pub struct Decoder {
    time: TimeSpec,
    layout: layout::Layout,
    parser: json::Parser,
}

impl Decoder {
    /// A decoder of the projection's columns. It checks the syntax of the others, and no more.
    pub fn new(schema: &Schema, time: &TimeSpec, projection: &Projection) -> Self {
        let layout = layout::Layout::new(schema, projection);
        Self { time: time.clone(), parser: json::Parser::new(&layout, time), layout }
    }

    /// How many events to decode at once, so that their columns stay in the processor's cache.
    pub fn events_at_once(&self) -> usize {
        ((256 << 10) / self.layout.wanted.iter().filter(|wanted| **wanted).count().max(1)).clamp(512, 8192)
    }

    /// Decodes events. Whether they outgrow the schema does not depend on the projection.
    pub fn decode(&mut self, input: Input<'_>) -> Result<Rows, Outgrown> {
        let Input { text, spans, .. } = input;
        match self.parser.parse(text, spans) {
            Ok(parsed) => Ok(rows::assemble(&self.layout, parsed, input.provenance)),
            Err(schema) => Err(Outgrown(self.grow(schema, text, spans))),
        }
    }

    /// A new struct may have members, and a new `int` may have to widen, so this goes on until nothing changes.
    fn grow(&self, mut schema: Schema, text: &[u8], spans: &[Range<u32>]) -> Schema {
        loop {
            let layout = layout::Layout::new(&schema, &Projection::NONE);
            match json::Parser::new(&layout, &self.time).parse(text, spans) {
                Ok(_) => return schema,
                Err(larger) => schema = larger,
            }
        }
    }
}

#[cfg(test)]
mod tests;
