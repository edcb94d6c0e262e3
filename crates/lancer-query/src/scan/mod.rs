//! Reading as little of a file as a query needs.
//!
//! Row groups are ruled out by their statistics, then by the word index, and pages by their own statistics. In what is left,
//! the filter's columns are decoded first, and the others only for the rows that pass.
//!
//! DataFusion's own reader is not used: it knows nothing of the word index, of files that move while they are read, or of how
//! Lancer converts a column of an older type.

mod bounds;
mod filter;
mod members;
mod needs;
mod newest;

use std::collections::BTreeSet;
use std::ops::Range;
use std::sync::Arc;

use arrow::array::{AsArray, BooleanArray, BooleanBufferBuilder, RecordBatch, RecordBatchOptions};
use arrow::buffer::BooleanBuffer;
use arrow::compute::{concat_batches, filter_record_batch};
use arrow::datatypes::{DataType, Fields, Schema, SchemaRef};
pub(crate) use filter::{Filter, time_literal, times_of};
use lancer_decode::{Projection, Rows, arrow_schema, conform, find_strays};
use lancer_files::SeekableFile;
use lancer_model::CHANNEL_COLUMN;
use lancer_tasks::lock;
pub(crate) use members::Members;
pub(crate) use newest::{Newest, times_us};
use parquet::arrow::arrow_reader::RowSelection;

use crate::snapshot::Snapshot;
use crate::stored::Opened;
use crate::{Error, Result};

/// The most that the filter's columns hold while they wait for the others. Another writer's row groups can be far larger.
const MAX_WAITING_BYTES: usize = 32 << 20;
const EXTRA: &str = "_extra";

/// What to read of a snapshot.
#[derive(Clone)]
pub(crate) struct Scan {
    pub(crate) snapshot: Arc<Snapshot>,
    /// The columns of the rows that it gives.
    pub(crate) columns: SchemaRef,
    pub(crate) members: Arc<Members>,
    pub(crate) filter: Arc<Filter>,
    /// With this, it may leave out rows that cannot be among the newest.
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

/// Takes rows. It is also given empty batches, so that it can end a scan that finds nothing.
pub(crate) type Each<'a> = &'a mut dyn FnMut(RecordBatch) -> Result<()>;

impl Scan {
    /// Of all rows, with all the members of some columns.
    pub(crate) fn new(snapshot: Arc<Snapshot>, columns: &Projection) -> Self {
        let (columns, (members, filter)) =
            (arrow_schema(&snapshot.stream.schema, columns), Default::default());
        Self { snapshot, columns, members, filter, newest: None, finds_strays: false }
    }

    /// The columns that decide which rows it gives.
    fn deciding(&self) -> BTreeSet<String> {
        names_of(&self.filter.columns).chain(self.newest.as_ref().map(|_| "_time".into())).collect()
    }

    /// All the columns that it reads. With any of the events' own, that may be `_extra` too.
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

    fn read_groups(&self, source: (&SeekableFile, Option<&str>), share: Share, each: Each<'_>) -> Result<()> {
        let (file, footer) = (source.0, source.0.footer());
        let may_have_strays = self.finds_strays && self.all_read().contains(EXTRA);
        let has_strays = |group| may_have_strays && bounds::has_values(footer, group, EXTRA);
        let mut groups = Vec::from_iter((share.turn..footer.num_row_groups()).step_by(share.of));
        // Statistics and keys are of the values as they were stored, which a change of type may have changed.
        let is_comparable = has_types(file.schema().fields(), self.filter.columns.fields());
        groups = self.filter.bounds.groups(file, groups, &has_strays);
        if is_comparable {
            groups = file.meeting(&self.filter.needs, &groups)?;
        }
        if self.newest.is_some() {
            groups.sort_by_key(|group| std::cmp::Reverse(bounds::latest_us(footer, *group)));
        }
        for group in groups {
            if self.newest.as_ref().is_some_and(|newest| bounds::latest_us(footer, group) < newest.floor_us())
            {
                break;
            }
            let rows = self.filter.bounds.rows(file, group, has_strays(group));
            if rows.selects_any() {
                let mut first = if has_strays(group) { self.all_read() } else { self.deciding() };
                first.extend(source.1.map(|_| CHANNEL_COLUMN.to_owned()));
                self.read_group(source, (group, rows), &first, each)?;
            }
        }
        each(RecordBatch::new_empty(self.columns.clone()))
    }

    /// Reads the columns that are named `first` in some `rows` of a row group, and then the others in those that pass.
    fn read_group(
        &self,
        (file, channel): (&SeekableFile, Option<&str>),
        (group, rows): (usize, RowSelection),
        first: &BTreeSet<String>,
        each: Each<'_>,
    ) -> Result<()> {
        let schema = file.footer().file_metadata().schema_descr();
        let later = names_of(&self.columns).filter(|name| !first.contains(name)).collect();
        let (early, later) = (self.members.leaves(schema, first), self.members.leaves(schema, &later));
        let unless_all = |rows: RowSelection| (rows.skipped_row_count() > 0).then_some(rows);
        if first.is_empty() && self.filter.is_empty() {
            return file
                .read(group, later, None)?
                .try_for_each(|batch| each(self.conform(&batch?, &self.columns)?));
        }
        let mut batches = file.read(group, early, unless_all(rows.clone()))?.peekable();
        let mut stretch = 0..0;
        while batches.peek().is_some() {
            let (mut waiting, mut bytes) = (Vec::new(), 0);
            while let Some(batch) = batches.next().transpose()? {
                let passing = self.passing(&batch, channel)?;
                bytes += batch.get_array_memory_size();
                waiting.push((batch, passing));
                if bytes >= MAX_WAITING_BYTES || (later.is_empty() && self.newest.is_none()) {
                    break;
                }
            }
            self.newest.iter().for_each(|newest| newest.narrow(&mut waiting));
            stretch =
                stretch.end..stretch.end + waiting.iter().map(|(batch, _)| batch.num_rows()).sum::<usize>();
            let kept =
                waiting.iter().map(|(batch, passing)| keep(batch, passing)).collect::<Result<Vec<_>>>()?;
            if later.is_empty() || kept.iter().all(|batch| batch.num_rows() == 0) {
                kept.iter().try_for_each(|batch| each(self.conform(batch, &self.columns)?))?;
                continue;
            }
            let chosen = rows.and_then(&selection(&waiting, &stretch, rows.row_count()));
            let (kept, mut at) = (concat_batches(kept[0].schema_ref(), &kept)?, 0);
            drop(waiting);
            for batch in file.read(group, later.iter().copied(), unless_all(chosen))? {
                let batch = batch?;
                each(self.conform(&beside(&kept.slice(at, batch.num_rows()), &batch)?, &self.columns)?)?;
                at += batch.num_rows();
            }
        }
        Ok(())
    }

    /// What it gives of some rows that have all the columns that it reads.
    fn sift(&self, batch: &RecordBatch) -> Result<RecordBatch> {
        let mut waiting = [(batch.clone(), self.passing(batch, None)?)];
        self.newest.iter().for_each(|newest| newest.narrow(&mut waiting));
        keep(&self.conform(batch, &self.columns)?, &waiting[0].1)
    }

    /// The rows that pass its filter, and whose `_channel` starts with any `channel`.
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

/// Among so many `rows`, those that have passed in one stretch of them.
fn selection(waiting: &[(RecordBatch, BooleanBuffer)], stretch: &Range<usize>, rows: usize) -> RowSelection {
    let mut chosen = BooleanBufferBuilder::new(rows);
    chosen.append_n(stretch.start, false);
    waiting.iter().for_each(|(_, passing)| chosen.append_buffer(passing));
    chosen.append_n(rows - stretch.end, false);
    RowSelection::from_boolean_buffer(chosen.finish())
}

/// The columns of two batches of the same rows.
fn beside(left: &RecordBatch, right: &RecordBatch) -> Result<RecordBatch> {
    let fields =
        Fields::from_iter([left, right].iter().flat_map(|batch| batch.schema_ref().fields()).cloned());
    let (columns, options) = ([left.columns(), right.columns()].concat(), RecordBatchOptions::new());
    Ok(RecordBatch::try_new_with_options(
        Schema::new(fields).into(),
        columns,
        &options.with_row_count(Some(left.num_rows())),
    )?)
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
