//! The rows that a decoder returns, and how they are assembled.

use std::collections::HashMap;
use std::iter::repeat_n;
use std::ops::Range;
use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, AsArray, BooleanArray, Int64Array, ListArray, MapArray, RecordBatch, RecordBatchOptions,
    StringArray, StructArray, TimestampMicrosecondArray, new_null_array,
};
use arrow::buffer::{BooleanBuffer, OffsetBuffer};
use arrow::compute::{FilterBuilder, FilterPredicate};
use arrow::datatypes::{DataType, FieldRef, Fields};
use arrow::error::ArrowError;
use lancer_model::{META_COLUMNS, Type};

use crate::Projection;
use crate::filler::Filler;
use crate::layout::Layout;
use crate::writer::{Times, Writer};

/// Where a run of events with consecutive sequences came from.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Provenance {
    /// How many events.
    pub events: usize,
    /// When they arrived.
    pub received_ms: i64,
    /// The producer that numbered the events.
    pub producer: u128,
    /// The first event's sequence number.
    pub first_seq: u64,
}

/// An event that could not be decoded. It has no row.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Malformed {
    /// Its position among the input's events.
    pub event: usize,
    /// When it arrived.
    pub received_ms: i64,
    /// What is wrong with it.
    pub reason: String,
}

/// A set of rows for each column, by its dotted name.
type Marked = Vec<(Arc<str>, BooleanBuffer)>;

/// Decoded events.
#[derive(Debug, Clone)]
pub struct Rows {
    /// A row for each event that is not malformed, in order.
    pub batch: RecordBatch,
    /// By a wanted column's dotted name: the rows where its value, or an item of it, did not fit.
    pub wrong_type: Marked,
    /// By dotted name: the text of the values that did not fit, and of other values that the column does not hold as
    /// written.
    pub written: Vec<(Arc<str>, ArrayRef)>,
    /// The rows with no readable time, whose `_time` is their arrival. All rows if `_time` was not wanted.
    pub untimed: BooleanBuffer,
    /// The rows with a value that did not fit, whether its column was wanted or not.
    pub any_wrong_type: BooleanBuffer,
    /// The rows with a value under a key that the spec does not declare.
    pub undeclared: BooleanBuffer,
    /// The rows with text that a `parse` could not read.
    pub unparsed: BooleanBuffer,
    /// The rows that the stream's `filter` drops. They are here until [`Self::kept`], so that each event has its position.
    unwanted: BooleanBuffer,
    /// The events that have no row.
    pub malformed: Vec<Malformed>,
    /// Whether the batch has every column of its stream.
    pub has_all_columns: bool,
    /// The rows that had each column's key, wanted or not.
    keys: Marked,
}

impl Rows {
    /// Wraps rows that were decoded earlier, of which only the columns are known.
    pub fn new(batch: RecordBatch) -> Self {
        let none = BooleanBuffer::new_unset(batch.num_rows());
        let (wrong_type, written, keys, malformed) = Default::default();
        Self {
            batch,
            wrong_type,
            written,
            untimed: none.clone(),
            any_wrong_type: none.clone(),
            unparsed: none.clone(),
            unwanted: none.clone(),
            undeclared: none,
            has_all_columns: true,
            keys,
            malformed,
        }
    }

    /// The number of events, including the malformed ones.
    pub fn events(&self) -> usize {
        self.batch.num_rows() + self.malformed.len()
    }

    /// The approximate memory of the columns. Columns with no values share one array, and count as almost nothing.
    pub fn bytes(&self) -> usize {
        fn of(values: &ArrayRef) -> usize {
            match values.as_struct_opt() {
                _ if values.null_count() == values.len() => 0,
                Some(object) => object.columns().iter().map(of).sum(),
                None => values.get_buffer_memory_size(),
            }
        }
        let written = self.written.iter().map(|(_, texts)| texts);
        self.batch.columns().iter().chain(written).map(|values| 16 + of(values)).sum()
    }

    /// The dotted names of the columns whose key any of the events had, wanted or not.
    pub fn present(&self) -> impl Iterator<Item = Arc<str>> {
        self.keys.iter().filter(|(_, rows)| rows.has_true()).map(|(name, _)| name.clone())
    }

    /// The values of `_time` or `_received`, which must have been wanted.
    pub fn micros(&self, column: &str) -> &[i64] {
        self.batch[column].as_primitive::<arrow::datatypes::TimestampMicrosecondType>().values()
    }

    /// Builds a subset of these rows. `narrow` selects the subset from each column.
    fn with(
        &self,
        batch: RecordBatch,
        malformed: Vec<Malformed>,
        narrow: impl Fn(&dyn Array) -> ArrayRef,
    ) -> Self {
        let written = self.written.iter().map(|(name, texts)| (name.clone(), narrow(texts))).collect();
        let narrow = |bits: &BooleanBuffer| {
            narrow(&BooleanArray::new(bits.clone(), None)).as_boolean().values().clone()
        };
        let each = |marked: &Marked| marked.iter().map(|(name, rows)| (name.clone(), narrow(rows))).collect();
        Self {
            batch,
            wrong_type: each(&self.wrong_type),
            written,
            untimed: narrow(&self.untimed),
            any_wrong_type: narrow(&self.any_wrong_type),
            undeclared: narrow(&self.undeclared),
            unparsed: narrow(&self.unparsed),
            unwanted: narrow(&self.unwanted),
            has_all_columns: self.has_all_columns,
            keys: each(&self.keys),
            malformed,
        }
    }

    /// How many rows the stream's `filter` drops.
    pub fn filtered(&self) -> usize {
        self.unwanted.count_set_bits()
    }

    /// Removes the rows that the stream's `filter` drops.
    pub fn kept(self) -> Self {
        if !self.unwanted.has_true() {
            return self;
        }
        let keep = !&self.unwanted;
        self.filter(keep).expect("there is a bit for every row")
    }

    /// Only the rows that are set in `keep`.
    pub fn filter(self, keep: BooleanBuffer) -> Result<Self, ArrowError> {
        let keep: FilterPredicate = FilterBuilder::new(&BooleanArray::new(keep, None)).optimize().build();
        let narrow = |values: &dyn Array| {
            keep.filter(values).expect("each has a value for every row, as the batch had")
        };
        Ok(self.with(keep.filter_record_batch(&self.batch)?, self.malformed.clone(), narrow))
    }

    /// The rows of the events at some positions. No column is copied.
    pub fn slice(&self, events: Range<usize>) -> Self {
        if events.len() == self.events() {
            return self.clone();
        }
        let [first, end] =
            [events.start, events.end].map(|event| self.malformed.partition_point(|bad| bad.event < event));
        let (from, len) = (events.start - first, events.len() - (end - first));
        let malformed = self.malformed[first..end]
            .iter()
            .map(|bad| Malformed { event: bad.event - events.start, ..bad.clone() });
        self.with(self.batch.slice(from, len), malformed.collect(), |values| values.slice(from, len))
    }

    /// Only some of the columns.
    pub fn project(self, projection: &Projection) -> Self {
        let fields = self.batch.schema_ref().fields();
        let wanted = Vec::from_iter((0..fields.len()).filter(|at| projection.wants(fields[*at].name())));
        if wanted.len() == fields.len() {
            return self;
        }
        let batch = self.batch.project(&wanted).expect("the positions are the batch's own");
        Self { batch, has_all_columns: false, ..self }
    }
}

pub(crate) fn assemble(layout: &Layout, filler: &mut Filler, provenance: &[Provenance]) -> Rows {
    let (writer, mut malformed) = (&mut filler.writer, std::mem::take(&mut filler.malformed));
    writer.times.join(&writer.clock);
    let (rows, mut wrong_type, mut written, mut keys) =
        (writer.row, Marked::new(), Vec::new(), Marked::new());
    for (node, path) in writer.nodes.iter_mut().zip(&layout.paths).filter(|(node, _)| !node.is_repeated) {
        let [null, wrong] = [&mut node.builder.null, &mut node.builder.wrong_type].map(std::mem::take);
        if node.is_wanted && wrong.any() {
            wrong_type.push((path.clone(), wrong.clone().finish(rows)));
        }
        if !node.written.is_empty() {
            let mut texts = vec![None; rows];
            node.written.iter().for_each(|(row, text)| texts[*row] = Some(text.as_str()));
            written.push((path.clone(), Arc::new(StringArray::from(texts)) as ArrayRef));
        }
        let had_key = [node.builder.valid.clone(), null, wrong]
            .into_iter()
            .filter(|bits| bits.any() && node.kind != Type::Struct);
        keys.extend(
            had_key.map(|bits| bits.finish(rows)).reduce(|a, b| &a | &b).map(|rows| (path.clone(), rows)),
        );
    }

    let mut arrays =
        Columns { layout, writer, absent: HashMap::new() }.inside(None, layout.arrow.fields(), rows);
    let runs = without(provenance, &mut malformed, rows);
    let own = META_COLUMNS.iter().filter(|(name, _)| layout.has(name));
    arrays.extend(own.filter_map(|(name, _)| own_column(name, &runs, &writer.times, rows)));
    arrays.extend(writer.extras.as_mut().map(|extras| std::mem::take(extras).finish(&writer.nodes, rows)));

    let options = RecordBatchOptions::new().with_row_count(Some(rows));
    let batch = RecordBatch::try_new_with_options(layout.arrow.clone(), arrays, &options);
    Rows {
        batch: batch.expect("the arrays follow the layout, and provenance covers every event"),
        wrong_type,
        written,
        untimed: BooleanBuffer::collect_bool(rows, |row| writer.times.get(row).is_none()),
        unparsed: std::mem::take(&mut filler.unparsed).finish(rows),
        unwanted: std::mem::take(&mut filler.unwanted).finish(rows),
        any_wrong_type: std::mem::take(&mut writer.any_wrong_type).finish(rows),
        undeclared: std::mem::take(&mut writer.undeclared).finish(rows),
        has_all_columns: layout.has_all_columns,
        keys,
        malformed,
    }
}

/// Builds one of the columns that record when and where rows came from.
pub(crate) fn own_column(name: &str, runs: &[Provenance], times: &Times, rows: usize) -> Option<ArrayRef> {
    let mut values = Vec::with_capacity(if name == "_producer" { 0 } else { rows });
    match name {
        "_time" | "_received" => {
            runs.iter().for_each(|run| values.extend(repeat_n(run.received_ms * 1000, run.events)));
            if name == "_time" {
                for (row, value) in values.iter_mut().enumerate() {
                    *value = times.get(row).unwrap_or(*value);
                }
            }
            Some(Arc::new(TimestampMicrosecondArray::from(values).with_timezone("UTC")))
        }
        "_producer" => {
            let mut text = Vec::with_capacity(32 * rows);
            runs.iter().for_each(|run| {
                text.extend(format!("{:032x}", run.producer).into_bytes().repeat(run.events))
            });
            Some(Arc::new(StringArray::new(OffsetBuffer::from_repeated_length(32, rows), text.into(), None)))
        }
        "_seq" => {
            runs.iter().for_each(|run| {
                values.extend(run.first_seq as i64..run.first_seq as i64 + run.events as i64)
            });
            Some(Arc::new(Int64Array::from(values)))
        }
        _ => None,
    }
}

/// Takes the columns out of a writer.
struct Columns<'a> {
    layout: &'a Layout,
    writer: &'a mut Writer,
    /// Columns that no event has share one array of each type and length.
    absent: HashMap<(DataType, usize), ArrayRef>,
}

impl Columns<'_> {
    /// The arrays of the wanted columns inside `parent`, whose Arrow fields start `fields`.
    fn inside(&mut self, parent: Option<usize>, fields: &[FieldRef], len: usize) -> Vec<ArrayRef> {
        let layout = self.layout;
        layout
            .children(parent)
            .zip(fields)
            .map(|(at, field)| self.array(at, field.data_type(), len))
            .collect()
    }

    fn array(&mut self, at: usize, kind: &DataType, len: usize) -> ArrayRef {
        let mut column = self.writer.take_column(at);
        if !column.valid.any() {
            return self
                .absent
                .entry((kind.clone(), len))
                .or_insert_with(|| new_null_array(kind, len))
                .clone();
        }
        let items = column.items();
        match kind {
            DataType::Struct(members) => Arc::new(StructArray::new(
                members.clone(),
                self.inside(Some(at), members, len),
                column.take_nulls(len),
            )),
            DataType::List(item) => {
                let values = self.inside(Some(at), std::slice::from_ref(item), items).remove(0);
                Arc::new(ListArray::new(
                    item.clone(),
                    column.take_offsets(len),
                    values,
                    column.take_nulls(len),
                ))
            }
            DataType::Map(entry, _) => {
                let pair = if let DataType::Struct(pair) = entry.data_type() {
                    pair.clone()
                } else {
                    Fields::empty()
                };
                let keys = std::mem::take(&mut self.writer.nodes[at].keys).finish(Type::String, items);
                let values = self.inside(Some(at), &pair[1..], items).remove(0);
                let entries = StructArray::new(pair, vec![keys, values], None);
                Arc::new(MapArray::new(
                    entry.clone(),
                    column.take_offsets(len),
                    entries,
                    column.take_nulls(len),
                    false,
                ))
            }
            _ => column.finish(self.writer.nodes[at].kind, len),
        }
    }
}

/// Returns the runs of `rows` rows without the malformed events, and sets each malformed event's arrival time.
pub(crate) fn without(
    provenance: &[Provenance],
    malformed: &mut [Malformed],
    rows: usize,
) -> Vec<Provenance> {
    let (events, mut malformed) = (rows + malformed.len(), malformed.iter_mut().peekable());
    let (mut runs, mut start) = (Vec::new(), 0);
    for mut run in provenance.iter().copied() {
        let end = events.min(start + run.events);
        while let Some(Malformed { event: bad, received_ms, .. }) = malformed.next_if(|bad| bad.event < end) {
            let bad = *bad;
            *received_ms = run.received_ms;
            runs.push(Provenance { events: bad - start, ..run });
            run.first_seq += (bad + 1 - start) as u64;
            start = bad + 1;
        }
        runs.push(Provenance { events: end - start, ..run });
        start = end;
    }
    runs
}
