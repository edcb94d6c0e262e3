//! Decoding a few events under a spec that is only being tried. No column is registered.

use std::sync::Arc;

use arrow::array::RecordBatch;
use lancer_buffer::{Content, Entry};
use lancer_decode::Projection;
use lancer_model::{Erasure, Stream};

use crate::jobs::{Decoders, Halt, Job};

/// An event's row, or why it has none.
pub type Trial<T = RecordBatch> = Result<T, String>;

/// Decodes each event of some entries, except the `hidden` events, and returns the outcomes. It blocks.
pub fn try_out(mut stream: Arc<Stream>, entries: &[Entry], hidden: &Erasure) -> Result<Vec<Trial>, String> {
    let (mut trials, mut decoders) = (Vec::new(), Decoders::new(stream.clone(), Projection::All));
    for entry in entries {
        let Content::Events { batch, fresh, revision } = &entry.content else { continue };
        for seq in fresh
            .iter()
            .cloned()
            .flatten()
            .filter(|seq| hidden.find(batch.header().producer.0, *seq, entry.time_ms).is_none())
        {
            let content = Content::Events {
                batch: batch.clone(),
                fresh: Vec::from_iter(std::iter::once(seq..seq + 1)),
                revision: *revision,
            };
            let alone = Entry {
                counts: lancer_model::Counts::of(lancer_model::Count::Accepted, 1),
                content,
                ..*entry
            };
            let rows = loop {
                let Some(job) = Job::all_of(std::slice::from_ref(&alone), &stream).pop() else {
                    break Err("it is empty".into());
                };
                match decoders.decode(&job) {
                    (pieces, _) if !pieces.is_empty() => break pieces[0].rows.clone(),
                    (_, Some(Halt::Outgrown(schema))) => {
                        Arc::make_mut(&mut stream).schema = schema;
                        decoders = Decoders::new(stream.clone(), Projection::All);
                    }
                    (_, Some(Halt::Lacking(problem))) => return Err(problem),
                    _ => break Err("its schema has not been read from the registry yet".into()),
                }
            };
            trials.push(rows.and_then(|rows| match (rows.malformed.first(), rows.filtered()) {
                (Some(bad), _) => Err(format!("it is malformed: {}", bad.reason)),
                (None, 0) => Ok(rows.batch),
                (None, _) => Err("the filter drops it".into()),
            }));
        }
    }
    Ok(trials)
}
