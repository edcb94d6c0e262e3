//! The steps of a scan within one file.

use std::cmp::Reverse;
use std::collections::BTreeSet;

use arrow::array::{BooleanBufferBuilder, RecordBatch, RecordBatchOptions};
use arrow::buffer::BooleanBuffer;
use arrow::compute::concat_batches;
use arrow::datatypes::{Fields, Schema};
use lancer_files::{Leaves, SeekableFile};
use lancer_model::CHANNEL_COLUMN;

use super::coded::{coded_text, small_dictionary};
use super::{EXTRA, Each, Scan, Share, bounds, has_types, keep, names_of};
use crate::Result;

/// The most bytes of filter columns held until the other columns are read. Another writer's row groups can be far larger.
const MAX_WAITING_BYTES: usize = 32 << 20;

/// A file and, in a table, the `_channel` prefix of the stream's rows.
type Source<'a> = (&'a SeekableFile, Option<&'a str>);

impl Scan {
    pub(super) fn read_groups(&self, source: Source<'_>, share: Share, each: Each<'_>) -> Result<()> {
        let (file, footer) = (source.0, source.0.footer());
        let may_have_strays = self.finds_strays && self.all_read().contains(EXTRA);
        let has_strays = |group| may_have_strays && bounds::has_values(footer, group, EXTRA);
        let groups = Vec::from_iter((share.turn..footer.num_row_groups()).step_by(share.of));
        // Index keys come from the stored values, which a change of type may have altered.
        let is_comparable = has_types(file.schema().fields(), self.filter.columns.fields());
        let needs = if is_comparable { &self.filter.needs } else { &lancer_expr::Needs::NOTHING };
        let mut groups = file.meeting(needs, &self.filter.bounds.groups(file, groups, &has_strays))?;
        if self.newest.is_some() {
            groups.sort_by_key(|(group, _)| Reverse(bounds::latest_us(file, *group)));
        }
        for (group, mut rows) in groups {
            if self.newest.as_ref().is_some_and(|newest| bounds::latest_us(file, group) < newest.floor_us()) {
                break;
            }
            self.filter.bounds.narrow(&mut rows, file, group, has_strays(group));
            let rest =
                self.filter.coded.as_ref().filter(|coded| !has_strays(group) && coded.serves(file, group));
            let scan = match rest {
                Some(coded) => &Scan { filter: coded.narrow(&mut rows, file, group)?, ..self.clone() },
                None => self,
            };
            let mut first = if has_strays(group) { scan.all_read() } else { scan.deciding() };
            first.extend(source.1.map(|_| CHANNEL_COLUMN.to_owned()));
            scan.read_group(source, (group, &rows), &first, each)?;
        }
        each(RecordBatch::new_empty(self.columns.clone()))
    }

    /// Reads the columns that are named `first` in some `rows` of a row group, and then the others in those that pass.
    fn read_group(
        &self,
        (file, channel): Source<'_>,
        (group, rows): (usize, &BooleanBuffer),
        first: &BTreeSet<String>,
        each: Each<'_>,
    ) -> Result<()> {
        let (early, later) =
            (Leaves::plain(self.members.leaves(file.footer(), first)), self.later_leaves(file, group, first));
        if first.is_empty() && self.filter.is_empty() {
            return file.read(group, &later, rows)?.try_for_each(|batch| each(self.give(&batch?)?));
        }
        let (mut batches, mut done) = (file.read(group, &early, rows)?.peekable(), 0);
        while batches.peek().is_some() {
            let (mut waiting, mut bytes) = (Vec::new(), 0);
            while let Some(batch) = batches.next().transpose()? {
                let passing = self.passing(&batch, channel)?;
                bytes += batch.get_array_memory_size();
                waiting.push((batch, passing));
                if bytes >= MAX_WAITING_BYTES || (later.positions.is_empty() && self.newest.is_none()) {
                    break;
                }
            }
            self.narrow(&mut waiting)?;
            let kept =
                waiting.iter().map(|(batch, passing)| keep(batch, passing)).collect::<Result<Vec<_>>>()?;
            let before = done;
            done += waiting.iter().map(|(batch, _)| batch.num_rows()).sum::<usize>();
            if later.positions.is_empty() || kept.iter().all(|batch| batch.num_rows() == 0) {
                kept.iter().try_for_each(|batch| each(self.give(batch)?))?;
                continue;
            }
            let chosen = within(rows, before, waiting.into_iter().map(|(_, passing)| passing));
            let (kept, mut at) = (concat_batches(kept[0].schema_ref(), &kept)?, 0);
            for batch in file.read(group, &later, &chosen)? {
                let batch = batch?;
                each(self.give(&beside(&kept.slice(at, batch.num_rows()), &batch)?)?)?;
                at += batch.num_rows();
            }
        }
        Ok(())
    }

    /// Returns the leaves of the output columns that are not read `first`. Text keeps a small dictionary if that was
    /// requested.
    fn later_leaves(&self, file: &SeekableFile, group: usize, first: &BTreeSet<String>) -> Leaves {
        let names = names_of(&self.columns).filter(|name| !first.contains(name)).collect();
        let coded = self.columns.fields().iter().filter(|field| *field.data_type() == coded_text());
        let coded = coded.filter_map(|field| small_dictionary(file, group, &[field.name().clone()]));
        Leaves {
            positions: self.members.leaves(file.footer(), &names),
            texts_as: coded.map(|leaf| (leaf, coded_text())).collect(),
        }
    }
}

/// Returns the subset of `rows` that passed. `passing` has a bit for each of those rows in turn, after the first `skipped`.
pub(super) fn within(
    rows: &BooleanBuffer,
    skipped: usize,
    passing: impl Iterator<Item = BooleanBuffer>,
) -> BooleanBuffer {
    let mut bits = BooleanBufferBuilder::new(rows.len());
    bits.append_n(skipped, false);
    passing.for_each(|some| bits.append_buffer(&some));
    bits.append_n(rows.count_set_bits() - bits.len(), false);
    let (bits, mut chosen, mut at) = (bits.finish(), BooleanBufferBuilder::new(rows.len()), 0);
    for (start, end) in rows.set_slices() {
        chosen.append_n(start - chosen.len(), false);
        chosen.append_packed_range(at..at + end - start, bits.values());
        at += end - start;
    }
    chosen.append_n(rows.len() - chosen.len(), false);
    chosen.finish()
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
