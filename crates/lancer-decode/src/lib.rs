//! Events of every format into Arrow columns: their schema, their transform, and their rows. No I/O.
//!
//! ```text
//! bytes ─► json, formats ─► filler ─► writer ─► rows
//!                           rename, drop, mask     set
//! ```
//!
//! A [`Decoder`] is made for one schema. When events hold more than that schema has room for, it
//! returns the schema that they need instead of rows, so that the caller can register a column before
//! anything uses it. No value is ever dropped: what has no column, or does not fit its own, is in `_extra`.

mod arrays;
mod column;
mod dictionary;
mod filler;
mod formats;
mod infer;
mod json;
mod layout;
mod number;
mod refit;
mod retype;
mod rows;
mod transform;
mod writer;

use std::ops::Range;
use std::sync::Arc;

pub use arrays::{json_options, known_types, values_of};
pub use dictionary::Dictionary;
use filler::Filler;
pub use formats::{AvroFile, LookUp, Parser, SchemaId, fits, no_registry};
use lancer_formats::{Labels, Members};
use lancer_model::{RuleSpec, Schema, TimeSpec, Type};
pub use layout::{Projection, arrow_schema, arrow_type, stored_schema};
pub use refit::{Refit, find_strays, has_types};
pub use retype::{conform, retype};
pub use rows::{Malformed, Provenance, Rows};
pub use transform::Transform;

/// Events to decode.
#[derive(Debug, Clone, Copy)]
pub struct Input<'a> {
    /// Their bytes.
    pub text: &'a [u8],
    /// Where each lies in `text`, in ascending order.
    pub spans: &'a [Range<u32>],
    /// Where they came from: runs that cover `spans` in order.
    pub provenance: &'a [Provenance],
}

impl<'a> Input<'a> {
    /// The spans of each run, with the run and its labels. Runs past the last labels have none.
    fn runs(
        self,
        labels: &'a [&'a Labels],
    ) -> impl Iterator<Item = (&'a [Range<u32>], &'a Provenance, &'a Labels)> + Clone {
        let labels = labels.iter().copied().chain(std::iter::repeat(Labels::NONE));
        self.provenance.iter().zip(labels).scan(0, move |start, (run, labels)| {
            *start += run.events;
            Some((&self.spans[*start - run.events..*start], run, labels))
        })
    }

    fn bytes(self, span: &Range<u32>) -> &'a [u8] {
        &self.text[span.start as usize..span.end as usize]
    }

    fn text_bytes(self) -> usize {
        self.spans.first().zip(self.spans.last()).map_or(0, |(first, last)| (last.end - first.start) as usize)
    }
}

/// The events need this schema, which extends the decoder's.
#[derive(Debug, Clone, PartialEq)]
pub struct Outgrown(pub Schema);

/// Turns events into rows. It learns their shapes as it goes, so keep one for as long as its schema lasts.
pub struct Decoder {
    time: TimeSpec,
    transform: Option<Arc<Transform>>,
    layout: layout::Layout,
    filler: Filler,
    json: json::Memory,
}

impl Decoder {
    /// Creates a decoder of the projection's columns. Other columns' values are checked against their types, but not stored.
    pub fn new(schema: &Schema, time: &TimeSpec, projection: &Projection) -> Self {
        Self::transforming(schema, time, projection, None)
    }

    /// Like `new`, with a transform that is applied to the events.
    pub fn transforming(
        schema: &Schema,
        time: &TimeSpec,
        projection: &Projection,
        transform: Option<Arc<Transform>>,
    ) -> Self {
        let layout = layout::Layout::new(schema, projection);
        let filler = Filler::new(&layout, time, transform.clone());
        Self { time: time.clone(), transform, layout, filler, json: json::Memory::default() }
    }

    /// Makes [`Rows::written`] keep every time and fraction whose spelling these rules inspect. This is slower.
    pub fn for_rules(mut self, rules: &[RuleSpec]) -> Self {
        let texts =
            rules.iter().flat_map(|rule| [&rule.check].into_iter().chain(&rule.filter).chain(&rule.by));
        let spelled = Vec::from_iter(texts.flat_map(|text| lancer_expr::spelled_fields(text)));
        for (node, path) in self.filler.writer.nodes.iter_mut().zip(&self.layout.paths) {
            node.keeps_spelling = node.is_wanted
                && matches!(node.kind, Type::Timestamp | Type::Date | Type::Float | Type::Decimal(..))
                && spelled.iter().any(|name| **name == **path);
            self.filler.keeps_spelling |= node.keeps_spelling;
        }
        self
    }

    /// The schema of the rows that it makes.
    pub fn arrow_schema(&self) -> &arrow::datatypes::SchemaRef {
        &self.layout.arrow
    }

    /// How many events to decode at once, so that their columns stay in the processor's cache.
    pub fn events_at_once(&self) -> usize {
        ((256 << 10) / self.layout.wanted.iter().filter(|wanted| **wanted).count().max(1)).clamp(512, 8192)
    }

    /// Decodes JSON events. Whether they outgrow the schema does not depend on the projection.
    pub fn decode(&mut self, input: Input<'_>) -> Result<Rows, Outgrown> {
        self.decode_as(&Parser::JSON, input, &[])
    }

    /// Decodes events of any format, with the labels of each run. It stops early if the decoded events have grown far beyond
    /// their input size.
    pub fn decode_as(
        &mut self,
        parser: &Parser,
        input: Input<'_>,
        labels: &[&Labels],
    ) -> Result<Rows, Outgrown> {
        self.run(input.provenance, input.text_bytes(), &|filler, json| {
            parser.fill(input, labels, filler, json)
        })
    }

    /// Decodes events that are values already.
    pub fn decode_fields<'a>(
        &mut self,
        run: Provenance,
        read: &ReadFields<'_, 'a>,
    ) -> Result<Rows, Outgrown> {
        self.run(&[run], 1 << 20, &|filler, _| {
            let mut fields = Members::default();
            for event in 0..run.events {
                match read(event, &mut fields) {
                    Ok(()) => filler.add(&mut fields),
                    Err(reason) => filler.reject(reason),
                }
            }
        })
    }

    fn run(
        &mut self,
        provenance: &[Provenance],
        text_bytes: usize,
        fill: &Fill<'_>,
    ) -> Result<Rows, Outgrown> {
        let Some(mut schema) = self.pass(provenance, text_bytes, fill) else {
            return Ok(rows::assemble(&self.layout, &mut self.filler, provenance));
        };
        // A new column may have to widen, or be an object that becomes a map, so this goes on until nothing changes.
        loop {
            let mut next = Self::transforming(&schema, &self.time, &Projection::NONE, self.transform.clone());
            match next.pass(provenance, 0, fill) {
                Some(larger) => schema = larger,
                None => return Err(Outgrown(schema)),
            }
        }
    }

    /// Fills the columns, and returns the larger schema that the events need, if they do.
    fn pass(&mut self, provenance: &[Provenance], text_bytes: usize, fill: &Fill<'_>) -> Option<Schema> {
        self.filler.begin(provenance, text_bytes);
        fill(&mut self.filler, &mut self.json);
        if let Some(values) = self.filler.set_fields(provenance) {
            self.filler.begin(provenance, text_bytes);
            self.filler.stage(values);
            fill(&mut self.filler, &mut self.json);
        }
        self.filler.writer.larger_schema()
    }
}

/// Adds the fields of the event at a position, or adds none and says why.
pub type ReadFields<'f, 'a> = dyn Fn(usize, &mut Members<'a>) -> Result<(), String> + 'f;

/// Passes a run of events to a filler. It is called once for each pass.
type Fill<'a> = dyn Fn(&mut Filler, &mut json::Memory) + 'a;

#[cfg(test)]
pub(crate) mod tests;
