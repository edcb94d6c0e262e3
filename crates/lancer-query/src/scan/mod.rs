//! Reading as little of a file as a query needs.
//!
//! Row groups are ruled out by their statistics, then by the word index, and pages by their own statistics. In what is left,
//! the filter's columns are decoded first, and the others only for the rows that pass.
//!
//! DataFusion's own reader is not used: it knows nothing of the word index, of files that move while they are read, or of how
//! Lancer converts a column of an older type.

mod bounds;
mod coded;
mod filter;
mod groups;
mod members;
mod needs;
mod newest;

use std::collections::BTreeSet;

use std::sync::Arc;

use arrow::array::{AsArray, BooleanArray, RecordBatch, RecordBatchOptions};
use arrow::buffer::BooleanBuffer;
use arrow::compute::filter_record_batch;
use arrow::datatypes::{DataType, Fields, Schema, SchemaRef};
pub(crate) use coded::coded_text;
pub(crate) use filter::{Filter, time_literal, times_of};
use lancer_decode::{Projection, Rows, arrow_schema, conform, find_strays, retype};

use lancer_model::CHANNEL_COLUMN;
use lancer_tasks::lock;
pub(crate) use members::Members;
pub(crate) use newest::{Newest, times_us};

use crate::snapshot::Snapshot;
use crate::stored::Opened;
use crate::{Error, Result};

const EXTRA: &str = "_extra";

/// What to read of a snapshot.
#[derive(Clone)]
pub(crate) struct Scan {
    pub(crate) snapshot: Arc<Snapshot>,
    /// The scan's output columns.
    pub(crate) columns: SchemaRef,
    pub(crate) members: Arc<Members>,
    pub(crate) filter: Arc<Filter>,
    /// If set, the scan may skip rows that cannot be among the newest.
    pub(crate) newest: Option<Arc<Newest>>,
    /// Whether it tells the snapshot which of its columns have values in `_extra`.
    pub(crate) finds_strays: bool,
}

/// One thread's part of a file: the row groups whose numbers leave the remainder `turn` when divided by `of`.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Share {
    /// The file's position in the snapshot.
    pub(crate) file: usize,
    pub(crate) turn: usize,
    pub(crate) of: usize,
}

/// The callback for rows. It also gets empty batches, so that it can end a scan that finds nothing.
pub(crate) type Each<'a> = &'a mut dyn FnMut(RecordBatch) -> Result<()>;

impl Scan {
    /// Creates a scan of all rows, with all the members of the given columns.
    pub(crate) fn new(snapshot: Arc<Snapshot>, columns: &Projection) -> Self {
        let (columns, (members, filter)) =
            (arrow_schema(&snapshot.stream.schema, columns), Default::default());
        Self { snapshot, columns, members, filter, newest: None, finds_strays: false }
    }

    /// Returns the columns that decide which rows the scan outputs.
    fn deciding(&self) -> BTreeSet<String> {
        names_of(&self.filter.columns).chain(self.newest.as_ref().map(|_| "_time".into())).collect()
    }

    /// Returns all the columns that the scan reads. If any is an event's own field, `_extra` may be included.
    fn all_read(&self) -> BTreeSet<String> {
        let mut names = self.deciding();
        names.extend(names_of(&self.columns));
        let has_own = names.iter().any(|name| self.snapshot.stream.schema.named(None, name).is_some());
        names.extend((self.finds_strays && has_own).then(|| EXTRA.to_owned()));
        names
    }

    /// Gives `each` the rows that are not in files yet, on a thread where it may block.
    pub(crate) async fn read_buffer(
        &self,
        each: impl Fn(RecordBatch) -> Result<()> + Clone + Send + 'static,
    ) -> Result<()> {
        let scan = self.clone();
        let sift = move |rows: Rows| each(scan.sift(&rows.batch)?);
        self.snapshot.read_buffer(Projection::Only(self.all_read()), sift).await
    }

    /// Gives `each` the rows of a part of a file. It blocks.
    pub(crate) fn read_file(&self, share: Share, each: Each<'_>) -> Result<()> {
        let stored = &self.snapshot.files[share.file];
        let opened = stored.open(&self.snapshot.footers, &self.all_read(), share.turn == 0);
        let read = opened.and_then(|opened| match opened {
            Opened::Gone => {
                lock(&self.snapshot.gone).insert(share.file);
                Ok(())
            }
            Opened::Whole(mut batches) => batches.try_for_each(|batch| each(self.sift(&batch?)?)),
            Opened::Seekable(file, channel) => self.read_groups((&file, channel), share, each),
        });
        read.map_err(|error| match error {
            Error::Unreadable(cause) => Error::Refused(format!("cannot read {}: {cause}", stored.name())),
            error => error,
        })
    }

    /// Returns the scan's output for a batch that has all the columns that the scan reads.
    fn sift(&self, batch: &RecordBatch) -> Result<RecordBatch> {
        let mut waiting = [(batch.clone(), self.passing(batch, None)?)];
        self.narrow(&mut waiting)?;
        keep(&self.give(batch)?, &waiting[0].1)
    }

    /// Deselects the rows that cannot be among the newest, if only the newest are wanted.
    fn narrow(&self, batches: &mut [(RecordBatch, BooleanBuffer)]) -> Result<()> {
        let Some(newest) = &self.newest else { return Ok(()) };
        let time = arrow_schema(&self.snapshot.stream.schema, &Projection::Only(["_time".to_owned()].into()));
        // A batch with no chosen row may be another writer's, and have no times.
        let chosen = batches.iter_mut().filter(|(_, rows)| rows.has_true());
        let timed = chosen.map(|(batch, rows)| Ok((self.conform(batch, &time)?, rows)));
        timed.collect::<Result<Vec<_>>>().map(|mut timed| newest.narrow(&mut timed))
    }

    /// Converts a batch to the scan's output columns.
    fn give(&self, batch: &RecordBatch) -> Result<RecordBatch> {
        let column = |field: &arrow::datatypes::FieldRef| {
            let (values, wanted) = (batch.column_by_name(field.name()), field.data_type());
            let zone = &self.snapshot.stream.spec.time.zone;
            match values {
                None => Ok(arrow::array::new_null_array(wanted, batch.num_rows())),
                Some(values) if *wanted == coded_text() && values.data_type() != wanted => {
                    coded::each_alone(retype(values, &DataType::Utf8, zone)?)
                }
                Some(values) => retype(values, wanted, zone),
            }
        };
        let columns = self.columns.fields().iter().map(column).collect::<std::result::Result<_, _>>()?;
        let options = RecordBatchOptions::new().with_row_count(Some(batch.num_rows()));
        Ok(RecordBatch::try_new_with_options(self.columns.clone(), columns, &options)?)
    }

    /// Returns the rows that pass the filter, and whose `_channel` starts with `channel` if that is given.
    fn passing(&self, batch: &RecordBatch, channel: Option<&str>) -> Result<BooleanBuffer> {
        let own = channel.map(|prefix| {
            let names = batch.column_by_name(CHANNEL_COLUMN).and_then(|names| names.as_string_opt::<i32>());
            BooleanBuffer::collect_bool(batch.num_rows(), |row| {
                names.is_some_and(|names| names.value(row).starts_with(prefix))
            })
        });
        // Another writer's rows are not the stream's, and must not make the filter fail.
        if let Some(own) = own.filter(|own| own.count_set_bits() < own.len()) {
            let passing = self.passing(&keep(batch, &own)?, None)?;
            let mut passing = passing.iter();
            return Ok(own.iter().map(|is_own| is_own && passing.next() == Some(true)).collect());
        }
        if self.finds_strays && batch.column_by_name(EXTRA).is_some_and(|all| all.null_count() < all.len()) {
            let mut strays = lock(&self.snapshot.strays).clone();
            find_strays(batch, &self.snapshot.stream.schema, &mut strays);
            lock(&self.snapshot.strays).extend(strays);
        }
        self.filter.select(&self.conform(batch, &self.filter.columns)?)
    }

    fn conform(&self, batch: &RecordBatch, columns: &SchemaRef) -> Result<RecordBatch> {
        Ok(conform(batch, columns, &self.snapshot.stream.spec.time.zone)?)
    }
}

fn names_of(columns: &Schema) -> impl Iterator<Item = String> {
    columns.fields().iter().map(|field| field.name().clone())
}

fn keep(batch: &RecordBatch, rows: &BooleanBuffer) -> Result<RecordBatch> {
    Ok(filter_record_batch(batch, &BooleanArray::new(rows.clone(), None))?)
}

/// Whether each wanted column that a file has is of its wanted type there.
fn has_types(stored: &Fields, wanted: &Fields) -> bool {
    wanted.iter().all(|wanted| {
        stored
            .find(wanted.name())
            .is_none_or(|(_, stored)| is_same_type(stored.data_type(), wanted.data_type()))
    })
}

fn is_same_type(stored: &DataType, wanted: &DataType) -> bool {
    match (stored, wanted) {
        (DataType::Struct(stored), DataType::Struct(wanted)) => has_types(stored, wanted),
        (DataType::List(stored), DataType::List(wanted))
        | (DataType::Map(stored, _), DataType::Map(wanted, _)) => {
            is_same_type(stored.data_type(), wanted.data_type())
        }
        (DataType::Timestamp(stored, _), DataType::Timestamp(wanted, _)) => stored == wanted,
        _ => stored == wanted,
    }
}
