//! The events that a search has found, and keeping only the newest of them.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::array::{Array, AsArray, RecordBatch, StructArray};
use arrow::datatypes::{Field, Int64Type, TimestampMicrosecondType};
use arrow::json::writer::make_encoder;
use lancer_model::Stream;
use lancer_model::api::RowsLine;
use serde_json::value::{RawValue, to_raw_value};

use crate::scan::times_us;
use crate::{Error, Result};

/// The most text that a search holds, of events that newer hits may still displace, or that wait for their context.
const MAX_HELD_BYTES: usize = 256 << 20;

#[derive(Clone)]
pub(super) struct Hit {
    pub(super) stream: Arc<Stream>,
    pub(super) time_us: i64,
    pub(super) received_us: i64,
    pub(super) origin: Origin,
    pub(super) seq: i64,
    /// As JSON, without its nulls.
    pub(super) event: String,
}

/// An event's producer, and its file if an agent has read it.
pub(super) type Origin = (String, Option<String>);

pub(super) fn columns() -> RowsLine {
    RowsLine::Columns(["stream", "distance", "event"].map(String::from).into())
}

pub(super) fn seqs(batch: &RecordBatch) -> &[i64] {
    batch["_seq"].as_primitive::<Int64Type>().values()
}

pub(super) fn require_room(bytes: usize) -> Result<()> {
    match bytes {
        ..=MAX_HELD_BYTES => Ok(()),
        _ => Err(Error::Refused(format!(
            "the events found are over the limit of {} MiB; ask for fewer events or less context",
            MAX_HELD_BYTES >> 20
        ))),
    }
}

fn unshowable(error: impl std::fmt::Display) -> Error {
    Error::Failed(format!("cannot show an event: {error}"))
}

/// Makes hits from some rows of a batch.
pub(super) fn of(
    batch: &RecordBatch,
    stream: &Arc<Stream>,
    rows: impl Iterator<Item = usize>,
) -> Result<Vec<Hit>> {
    let (objects, options) = (StructArray::from(batch.clone()), lancer_decode::json_options());
    let field = Field::new_struct("", objects.fields().clone(), false).into();
    let mut encoder = make_encoder(&field, &objects, &options).map_err(unshowable)?;
    let text = |name: &str, row| {
        let texts = batch.column_by_name(name)?.as_string_opt::<i32>()?;
        texts.is_valid(row).then(|| texts.value(row).to_owned())
    };
    let hit = |row| {
        let mut event = Vec::new();
        encoder.encode(row, &mut event);
        Ok(Hit {
            stream: stream.clone(),
            time_us: times_us(batch)[row],
            received_us: batch["_received"].as_primitive::<TimestampMicrosecondType>().value(row),
            origin: (text("_producer", row).unwrap_or_default(), text("_file", row)),
            seq: seqs(batch)[row],
            event: String::from_utf8(event).map_err(unshowable)?,
        })
    };
    rows.map(hit).collect()
}

impl Hit {
    /// Returns the hit's answer line. `distance` is how many events it comes after the matching event.
    pub(super) fn line(self, distance: i64) -> Result<RowsLine> {
        let cells =
            [to_raw_value(self.stream.name()), to_raw_value(&distance), RawValue::from_string(self.event)];
        Ok(RowsLine::Row(cells.into_iter().collect::<std::result::Result<_, _>>().map_err(unshowable)?))
    }
}

/// The newest hits that have not been taken.
pub(super) struct Pending {
    /// By time, stream, producer and sequence.
    hits: BTreeMap<(i64, i64, String, i64), Hit>,
    /// How many may yet be taken.
    room: usize,
    bytes: usize,
}

impl Pending {
    pub(super) fn new(room: usize) -> Self {
        Self { hits: BTreeMap::new(), room, bytes: 0 }
    }

    pub(super) fn add(&mut self, hit: Hit) -> Result<()> {
        self.bytes += hit.event.len();
        self.hits.insert((hit.time_us, hit.stream.id.0, hit.origin.0.clone(), hit.seq), hit);
        if self.hits.len() > self.room {
            self.bytes -= self.hits.pop_first().map_or(0, |(_, oldest)| oldest.event.len());
        }
        require_room(self.bytes)
    }

    /// Takes the hits later than `us`, or all hits, newest first. If they `are_held`, they still count against the memory
    /// limit.
    pub(super) fn take_after(&mut self, us: Option<i64>, are_held: bool) -> Vec<Hit> {
        let mut ready = Vec::new();
        while let Some(last) = self.hits.last_entry().filter(|last| Some(last.key().0) > us) {
            let hit = ready.push_mut(last.remove());
            (self.room, self.bytes) =
                (self.room - 1, self.bytes - if are_held { 0 } else { hit.event.len() });
        }
        ready
    }
}
