//! A stream's quarantined events as a table, `quarantine.STREAM`.
//!
//! The table has the sets that its sinks have stored, and the failing rows in the part of the buffer that no sink has committed.

use std::collections::HashSet;
use std::iter::repeat_n;
use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch, StringArray};
use arrow::datatypes::{DataType, Field, Fields, Schema};
use datafusion::catalog::MemorySchemaProvider;
use datafusion::catalog::streaming::StreamingTable;
use datafusion::common::TableReference;
use datafusion::prelude::SessionContext;
use lancer_buffer::{Buffer, Content, Depth, Entry, Start};

use lancer_decode::{Projection, Rows, arrow_schema};
use lancer_model::Stream;
use lancer_reader::{RowDecoder, Run};
use lancer_rules::Quarantine;
use tokio::runtime::Handle;

use crate::{Engine, Error, Result, Table};

/// What the names of these tables start with.
pub(crate) const SCHEMA: &str = "quarantine";
const RULE: &str = "_rule";

/// Some quarantined events of one record.
#[derive(Debug)]
pub struct Held {
    /// The record's offset, and the first event's sequence.
    pub key: (u64, u64),
    /// The name of the rule that they failed.
    pub rule: String,
    /// An entry for each event.
    pub entries: Vec<Entry>,
}

/// Returns the partition's next stored set after a key. Only the sinks know how sets are stored. May block.
pub type NextHeld =
    fn(&Buffer, &Stream, u32, Option<(u64, u64)>) -> std::result::Result<Option<Held>, String>;

pub(crate) async fn register(engine: &Engine, context: &SessionContext, stream: Arc<Stream>) -> Result<()> {
    let (stream, buffer) = (engine.describe(stream).await?, engine.0.buffer.clone());
    let schema = with_rule(&arrow_schema(&stream.schema, &Projection::All));
    let (name, runtime) = (TableReference::partial(SCHEMA, stream.name()), Handle::current());
    let next_held = engine.0.next_held;
    let read = move |send: &(dyn Fn(&RecordBatch) -> bool + Sync)| {
        let _runtime = runtime.enter();
        read(&buffer, &stream, next_held, &runtime, send).map_err(|error| error.to_string())
    };
    let table = Table { schema: schema.clone(), read: Arc::new(read) };
    let catalog = context.catalog(&context.state().config_options().catalog.default_catalog);
    if let Some(catalog) = catalog.filter(|catalog| catalog.schema(SCHEMA).is_none()) {
        catalog.register_schema(SCHEMA, Arc::new(MemorySchemaProvider::new()))?;
    }
    context.register_table(name, Arc::new(StreamingTable::try_new(schema, vec![Arc::new(table)])?))?;
    Ok(())
}

/// Returns `columns` preceded by the rule-name column, which replaces any field of the same name.
fn with_rule(columns: &Schema) -> Arc<Schema> {
    let own = columns.fields().iter().filter(|field| field.name() != RULE).cloned();
    Schema::new(Fields::from_iter([Field::new(RULE, DataType::Utf8, true).into()].into_iter().chain(own)))
        .into()
}

/// Reads the quarantined events. Blocks.
fn read(
    buffer: &Buffer,
    stream: &Arc<Stream>,
    next_held: NextHeld,
    runtime: &Handle,
    send: &dyn Fn(&RecordBatch) -> bool,
) -> Result<()> {
    let give = |rule: &str, Rows { batch, .. }: Rows| {
        let names: ArrayRef = Arc::new(StringArray::from_iter_values(repeat_n(rule, batch.num_rows())));
        let own =
            batch.schema_ref().fields().iter().zip(batch.columns()).filter(|(field, _)| field.name() != RULE);
        let columns = [names].into_iter().chain(own.map(|(_, values)| values.clone())).collect();
        let is_taken = send(&RecordBatch::try_new(with_rule(batch.schema_ref()), columns)?);
        is_taken.then_some(()).ok_or_else(|| Error::Failed("the query has ended".into()))
    };
    let (catalog, mut quarantine) = (buffer.catalog(), Quarantine::default());
    let mut decoder = RowDecoder::new(catalog.clone(), stream.clone(), Projection::All);
    let survey = runtime.block_on(catalog.survey(stream.id))?;
    for partition in runtime.block_on(buffer.partitions(stream))?.iter().filter(|_| stream.has_quarantine()) {
        let committed = stream.spec.sinks.keys().map(|sink| survey.of(sink, partition.index()).position);
        let (committed, mut after, mut given) = (committed.max().unwrap_or_default(), None, HashSet::new());
        loop {
            let next = next_held(buffer, stream, partition.index(), after).map_err(Error::Failed)?;
            let Some(mut set) = next.filter(|set| set.key.0 < committed.offset) else { break };
            if after.replace(set.key).is_none_or(|(offset, _)| offset != set.key.0) {
                given.clear();
            }
            // Two sinks' sets of one record differ while only one of them has been through an erasure.
            set.entries.retain(|entry| match &entry.content {
                Content::Events { fresh, .. } => given.insert(fresh.clone()),
                _ => true,
            });
            decoder.decode(set.entries, |run| run.rows.map_or(Ok(()), |rows| give(&set.rule, rows)))?;
        }
        let end = runtime.block_on(partition.latest())?;
        let mut reader = runtime.block_on(partition.reader(Start::At(committed), Depth::Events))?;
        if reader.position().offset > committed.offset && !stream.spec.sinks.is_empty() {
            return Err(Error::Trimmed);
        }
        while reader.position().offset < end.offset {
            decoder.decode(
                runtime.block_on(reader.read_until(end))?,
                |Run { rows, stream, revision, .. }| {
                    let Some(rows) = rows else { return Ok(()) };
                    let (_, held) = quarantine.sort(stream, revision, rows).map_err(Error::Failed)?;
                    held.into_iter().try_for_each(|(rule, rows)| give(&rule, rows))
                },
            )?;
        }
    }
    Ok(())
}
