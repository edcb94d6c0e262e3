//! A file's events as the decoder takes them: JSON, with the transform applied.

use std::ops::Range;

use lancer_decode::{Input, Provenance};
use lancer_formats::{Event, Labels, Transcoded, Transcoder, no_registry};
use lancer_model::Format;
use lancer_transform::Transformer;

use crate::chunks::CHUNK_BYTES;
use crate::format::Kind;
use crate::input::{Options, Source};

/// Events are rewritten until they have made this much JSON. Most chunks make less.
const JSON_BYTES: usize = 4 * CHUNK_BYTES;

/// Some of a chunk's events.
#[derive(Clone, Copy)]
pub(crate) struct Events<'a> {
    pub(crate) text: &'a [u8],
    pub(crate) spans: &'a [Range<u32>],
    pub(crate) received_ms: i64,
}

impl<'a> Events<'a> {
    pub(crate) fn bytes(self, span: &Range<u32>) -> &'a [u8] {
        &self.text[span.start as usize..span.end as usize]
    }

    /// What they were rewritten as, if they were.
    pub(crate) fn or(self, rewritten: Option<&'a Transcoded>) -> Self {
        rewritten.map_or(self, |Transcoded { json, .. }| Self {
            text: &json.bytes,
            spans: &json.spans,
            ..self
        })
    }

    pub(crate) fn with_input<T>(self, read: impl FnOnce(Input<'_>) -> T) -> T {
        let Self { text, spans, received_ms } = self;
        let provenance = &[Provenance { events: spans.len(), received_ms, producer: 0, first_seq: 0 }];
        read(Input { text, spans, provenance })
    }
}

/// Each worker has its own.
pub(crate) struct Rewriter<'a> {
    options: &'a Options,
    transcoder: Option<(&'a Format, Transcoder)>,
    transformer: Option<Transformer>,
}

impl<'a> Rewriter<'a> {
    pub(crate) fn new(options: &'a Options) -> crate::Result<Self> {
        Ok(Self { options, transcoder: None, transformer: options.transformer()? })
    }

    /// `None` if the events are fine as they are. It may stop short of the last.
    pub(crate) fn rewrite(
        &mut self,
        source: &'a Source,
        events: Events<'_>,
    ) -> Result<Option<Transcoded>, String> {
        let mut rewritten = match &source.kind {
            Kind::Events(format) if *format != Format::Json => {
                let keeps_bytes = self.options.transform.allows_copies(format);
                let (_, transcoder) = match &mut self.transcoder {
                    Some(known) if std::ptr::eq(known.0, format) => known,
                    slot => {
                        slot.insert((format, Transcoder::new(format, keeps_bytes)?.stopping_at(JSON_BYTES)))
                    }
                };
                let each = |span| Event::new(events.bytes(span), events.received_ms, Labels::NONE);
                Some(transcoder.run(events.spans.iter().map(each), &no_registry)?)
            }
            _ => None,
        };
        if let Some(transformer) = &mut self.transformer {
            let json = events.or(rewritten.as_ref()).with_input(|input| transformer.apply(input));
            rewritten.get_or_insert_default().json = json;
        }
        Ok(rewritten)
    }
}
