//! Events as the decoder takes them: JSON, with their stream's transform applied.

use std::collections::hash_map::Entry;
use std::collections::{HashMap, HashSet};
use std::iter::repeat_n;

use lancer_decode::{Input, Provenance};
use lancer_formats::{Event, Labels, SchemaId, Transcoded, Transcoder};
use lancer_model::{Avro, Csv, Delimiter, Format, Stream};
use lancer_transform::Transformer;
use lancer_wire::{Batch, DROPPED_LABEL, FORMAT_LABEL, PREFIX_LABEL, WRITTEN_LABEL};

use crate::registry;

/// The labels that are about a batch, and not about its events.
const UNKEPT: [&str; 3] = [FORMAT_LABEL, WRITTEN_LABEL, DROPPED_LABEL];

const MAX_TRANSCODERS: usize = 64;
/// Events are rewritten until they have made this much JSON. The allocator reuses blocks of this size.
const JSON_BYTES: usize = 1 << 20;

/// How a batch's events are written.
#[derive(Debug, Clone, PartialEq, Eq, Default)]
pub(crate) struct Writing {
    format: Written,
    has_labels: bool,
}

#[derive(Debug, Clone, PartialEq, Eq, Hash, Default)]
enum Written {
    #[default]
    Json,
    Syslog,
    /// In the format that this revision gave the stream.
    Since(u32),
    /// As CSV with these columns and this delimiter, which are its file's and not the stream's.
    Csv(Vec<String>, u8),
}

impl Writing {
    /// Of a batch that came in under a revision.
    pub(crate) fn of(batch: &Batch, stream: &Stream, revision: u32) -> Self {
        let format = match (batch.label(WRITTEN_LABEL), stream.format_at(revision)) {
            (Some("syslog"), (_, Format::Json)) => Written::Syslog,
            (Some("json"), _) | (_, (_, Format::Json)) => Written::Json,
            (_, (since, Format::Csv(known))) => own_layout(batch, known).unwrap_or(Written::Since(since)),
            (_, (since, _)) => Written::Since(since),
        };
        Self { format, has_labels: batch.labels().any(|(key, _)| !UNKEPT.contains(&key)) }
    }
}

/// The columns that a batch names for itself, spelled as its stream has them.
fn own_layout(batch: &Batch, known: &Csv) -> Option<Written> {
    let Format::Csv(mut own) = serde_json::from_str(&batch.long_label(FORMAT_LABEL)?).ok()? else {
        return None;
    };
    for name in &mut own.columns {
        known
            .columns
            .iter()
            .find(|known| known.eq_ignore_ascii_case(name))
            .into_iter()
            .for_each(|known| name.clone_from(known));
    }
    let is_usable = own != *known && Transcoder::new(&Format::Csv(own.clone()), false).is_ok();
    is_usable.then_some(Written::Csv(own.columns, own.delimiter.0))
}

/// The fields that a batch adds to its events.
pub fn labels_of(batch: &Batch) -> Labels {
    Labels::new(
        batch.labels().filter(|(key, _)| !UNKEPT.contains(key) && *key != PREFIX_LABEL),
        batch.label(PREFIX_LABEL),
    )
}

/// The runs of the first so many events, with the last cut short if it has more.
pub(crate) fn first_events<'a>(
    runs: impl Iterator<Item = &'a Provenance>,
    mut left: usize,
) -> Vec<Provenance> {
    let within = |run: &Provenance| {
        let events = (left > 0).then_some(run.events.min(left))?;
        left -= events;
        Some(Provenance { events, ..*run })
    };
    runs.map_while(within).collect()
}

/// Shows `read` those of the events of `input` that were rewritten, or all of them if there was no need.
pub(crate) fn as_input<T>(
    rewritten: Option<&Transcoded>,
    input: Input<'_>,
    read: impl FnOnce(Input<'_>) -> T,
) -> T {
    let Some(Transcoded { json, .. }) = rewritten else { return read(input) };
    let provenance = first_events(input.provenance.iter(), json.spans.len());
    read(Input { text: &json.bytes, spans: &json.spans, provenance: &provenance })
}

/// What one revision of a stream's spec does to its events.
pub(crate) struct Rewriter {
    transcoders: HashMap<Written, Transcoder>,
    transformer: Result<Option<Transformer>, String>,
    /// The schemas, each with its registry, that the last events need and that have not been looked up.
    pub(crate) wanted: Vec<(String, SchemaId)>,
    /// Those that the registry has just said it lacks. Asking for many can take longer than its answers are remembered.
    pub(crate) unknown: HashSet<SchemaId>,
}

impl Rewriter {
    pub(crate) fn new(stream: &Stream) -> Self {
        Self {
            transcoders: HashMap::new(),
            wanted: Vec::new(),
            unknown: HashSet::new(),
            transformer: Transformer::new(&stream.spec, lancer_tasks::look_up),
        }
    }

    /// `None` if the events are fine as they are. It may stop short of the last. `labels` has those of each run.
    pub(crate) fn rewrite(
        &mut self,
        stream: &Stream,
        writing: &Writing,
        input: Input<'_>,
        labels: &[&Labels],
    ) -> Result<Option<Transcoded>, String> {
        let mut rewritten = (*writing != Writing::default())
            .then(|| self.transcode(stream, writing, input, labels))
            .transpose()?;
        if let Some(transformer) = self.transformer.as_mut().map_err(|problem| problem.clone())? {
            let json = as_input(rewritten.as_ref(), input, |input| transformer.apply(input));
            rewritten.get_or_insert_default().json = json;
        }
        Ok(rewritten)
    }

    fn transcode(
        &mut self,
        stream: &Stream,
        writing: &Writing,
        input: Input<'_>,
        labels: &[&Labels],
    ) -> Result<Transcoded, String> {
        let format = match &writing.format {
            Written::Json => &Format::Json,
            Written::Syslog => &Format::Syslog,
            Written::Since(revision) => stream.format_at(*revision).1,
            Written::Csv(columns, delimiter) => {
                &Format::Csv(Csv { columns: columns.clone(), delimiter: Delimiter(*delimiter) })
            }
        };
        if self.transcoders.len() >= MAX_TRANSCODERS {
            self.transcoders.retain(|written, _| !matches!(written, Written::Csv(..)));
        }
        let transcoder = match self.transcoders.entry(writing.format.clone()) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(new) => {
                let keeps_bytes = stream.spec.transform.allows_copies(format);
                new.insert(Transcoder::new(format, keeps_bytes)?.stopping_at(JSON_BYTES))
            }
        };
        // The newest address serves older events too, so that a registry can move.
        let registry = [&stream.spec.format, format].into_iter().find_map(|format| match format {
            Format::Avro(Avro { registry, .. }) => registry.as_deref(),
            _ => None,
        });
        let origins = input
            .provenance
            .iter()
            .zip(labels)
            .flat_map(|(run, labels)| repeat_n((run.received_ms, *labels), run.events));
        let events = input.spans.iter().zip(origins).map(|(span, (received_ms, labels))| {
            Event::new(&input.text[span.start as usize..span.end as usize], received_ms, labels)
        });
        let (registry, wanted) = (registry.unwrap_or_default(), std::cell::RefCell::new(&mut self.wanted));
        transcoder.run(events, &|id| {
            let known = self.unknown.contains(&id).then_some(Ok(None));
            known.or_else(|| registry::remembered(registry, id)).unwrap_or_else(|| {
                wanted.borrow_mut().push((registry.to_owned(), id));
                Ok(None)
            })
        })
    }
}
