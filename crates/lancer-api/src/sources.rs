//! Reviewing a stream's source, which must be reached when the stream is created.

use lancer_buffer::Buffer;
use lancer_model::yaml::{Document, Part};
use lancer_model::{Stream, StreamSpec};
use tokio::runtime::Handle;

use crate::Result;

/// Checks what needs no broker, no file and no secret.
pub(crate) fn check_offline(document: &Document<'_>) -> Result<()> {
    let Some(source) = &document.spec.source else { return Ok(()) };
    let checked = lancer_buffer::check_kafka_properties(&source.kafka.properties);
    Ok(checked.map_err(|problem| document.blame(Part::Stream, "properties:", 0, problem))?)
}

/// Sets a spec's `partitions` to the partition count of its source topic. It blocks.
pub(crate) fn count_partitions(
    buffer: &Buffer,
    document: &Document<'_>,
    spec: &mut StreamSpec,
    old: Option<&Stream>,
) -> Result<()> {
    let Some(source) = &spec.source else { return Ok(()) };
    let known = old.filter(|old| old.spec.source.as_ref() == Some(source));
    spec.partitions = Some(match known {
        // Reuse the count, so that the stream's rules can be changed while its topic is unreachable.
        Some(old) => old.partitions(),
        None => Handle::current()
            .block_on(buffer.source_partitions(&source.kafka))
            .map_err(|error| document.blame(Part::Stream, "source:", 0, error))?,
    });
    Ok(())
}
