//! Sorting rows into a rule's windows and groups.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::ArrayRef;
use arrow::buffer::BooleanBuffer;
use arrow::datatypes::Field;
use arrow::error::ArrowError;
use arrow::json::writer::make_encoder;
use arrow::row::{RowConverter, SortField};
use lancer_decode::Rows;
use lancer_model::{Windows, is_believable};
use serde::{Deserialize, Serialize};
use serde_json::Value;

/// A value that is longer than this as JSON is cut, so that groups take bounded memory.
const MAX_VALUE_BYTES: usize = 1024;

/// An event whose time is up to this far ahead of its arrival moves the watermark, but only to its arrival time.
const MAX_SKEW_MS: i64 = 60_000;

/// How rows are cut into windows.
#[derive(Debug, Clone, PartialEq)]
pub enum Cut {
    /// No windows: all rows are judged together.
    Whole,
    /// By `_received`.
    Arrival(Windows),
    /// By `_time`.
    Event(Windows),
}

impl Cut {
    /// The windows, if there are any.
    pub fn windows(&self) -> Option<&Windows> {
        if let Self::Arrival(windows) | Self::Event(windows) = self { Some(windows) } else { None }
    }
}

/// One combination of the values of a rule's `by`. Keys are ordered by a hash that never changes, so
/// that when there are too many, every partition keeps the same ones.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(from = "Arc<str>", into = "Arc<str>")]
pub(crate) struct GroupKey {
    hash: u64,
    /// The values, as a JSON array.
    pub(crate) json: Arc<str>,
}

impl From<Arc<str>> for GroupKey {
    fn from(json: Arc<str>) -> Self {
        Self { hash: xxhash_rust::xxh3::xxh3_64(json.as_bytes()), json }
    }
}

impl From<GroupKey> for Arc<str> {
    fn from(key: GroupKey) -> Self {
        key.json
    }
}

impl GroupKey {
    /// The one group of a rule without `by`.
    pub(crate) fn whole() -> Self {
        Arc::<str>::from("[]").into()
    }

    /// The `(other)` group, which holds all the groups over the limit.
    pub(crate) fn other(values: usize) -> Self {
        Arc::<str>::from(Value::from(vec!["(other)"; values]).to_string()).into()
    }

    pub(crate) fn values(&self) -> Vec<Value> {
        serde_json::from_str(&self.json).unwrap_or_default()
    }
}

/// The groups of one batch's rows.
#[derive(Debug)]
pub(crate) struct Grouping {
    /// Each group's key, with the start of its window if it has one.
    pub(crate) keys: Vec<(Option<i64>, GroupKey)>,
    /// Each row's index in `keys`. `None` if there is only one key.
    pub(crate) ids: Option<Vec<u32>>,
    /// See [`crate::Partials`].
    pub(crate) newest_ms: Option<i64>,
}

impl Grouping {
    pub(crate) fn new(by: &[ArrayRef]) -> Result<Self, ArrowError> {
        if by.is_empty() {
            return Ok(Self { keys: vec![(None, GroupKey::whole())], ids: None, newest_ms: None });
        }
        let rows =
            RowConverter::new(by.iter().map(|values| SortField::new(values.data_type().clone())).collect())?
                .convert_columns(by)?;
        let (mut known, mut first_rows) = (foldhash::HashMap::default(), Vec::new());
        let id_of = |(row, values)| {
            *known.entry(values).or_insert_with(|| {
                first_rows.push(row);
                first_rows.len() as u32 - 1
            })
        };
        let ids = rows.iter().enumerate().map(id_of).collect();

        let mut keys = vec![b"[".to_vec(); first_rows.len()];
        for (position, values) in by.iter().enumerate() {
            let (field, options) =
                (Arc::new(Field::new("", values.data_type().clone(), true)), lancer_decode::json_options());
            let mut encoder = make_encoder(&field, values, &options)?;
            for (key, row) in keys.iter_mut().zip(&first_rows) {
                let start = key.len();
                if encoder.is_null(*row) {
                    key.extend_from_slice(b"null")
                } else {
                    encoder.encode(*row, key)
                }
                tidy(key, start);
                key.push(if position + 1 < by.len() { b',' } else { b']' });
            }
        }
        let keys =
            keys.iter().map(|key| (None, Arc::<str>::from(String::from_utf8_lossy(key)).into())).collect();
        Ok(Self { keys, ids: Some(ids), newest_ms: None })
    }

    /// Splits each group by window. In a file, times are trusted however far in the future they are.
    pub(crate) fn cut(self, rows: &Rows, cut: &Cut, is_live: bool) -> Self {
        let Some(windows) = cut.windows() else { return self };
        let is_by_event = matches!(cut, Cut::Event(_));
        let (times, arrivals) =
            (rows.micros(if is_by_event { "_time" } else { "_received" }), rows.micros("_received"));
        let (mut known, mut keys, mut window, mut newest_ms) =
            (foldhash::HashMap::default(), Vec::new(), 0..0, None);
        let id_of = |row: usize| {
            let (time, arrival) = (
                times[row].div_euclid(1000),
                if is_live { arrivals[row] / 1000 } else { i64::MAX - MAX_SKEW_MS },
            );
            let start =
                (!is_by_event || (!rows.untimed.value(row) && is_believable(time, arrival))).then(|| {
                    if !window.contains(&time) {
                        window = windows.containing(time);
                    }
                    newest_ms = newest_ms.max((time <= arrival + MAX_SKEW_MS).then_some(time.min(arrival)));
                    window.start
                });
            let group = self.ids.as_ref().map_or(0, |ids| ids[row] as usize);
            *known.entry((start, group)).or_insert_with(|| {
                keys.push((start, self.keys[group].1.clone()));
                keys.len() as u32 - 1
            })
        };
        let ids: Vec<_> = (0..times.len()).map(id_of).collect();
        Self { ids: Some(ids).filter(|_| keys.len() != 1), keys, newest_ms }
    }

    pub(crate) fn windows(&self) -> std::collections::BTreeSet<Option<i64>> {
        self.keys.iter().map(|(window, _)| *window).collect()
    }
}

/// Truncates a long value, and makes `1.0` the same as `1`, so that groups outlast a column's widening.
fn tidy(key: &mut Vec<u8>, start: usize) {
    cut(key, start, MAX_VALUE_BYTES);
    if key[start..].contains(&b'.') && key[start..].iter().all(|byte| b"-.0123456789".contains(byte)) {
        while key.pop_if(|last| *last == b'0').is_some() {}
        key.pop_if(|last| *last == b'.');
    }
}

/// Replaces the JSON value from `start` on with a truncated string, if it is too long.
pub(crate) fn cut(json: &mut Vec<u8>, start: usize, max_bytes: usize) {
    if json.len() - start > max_bytes {
        let value = String::from_utf8_lossy(&json.split_off(start)).into_owned();
        let text = serde_json::from_str::<String>(&value).unwrap_or(value);
        json.extend(
            Value::from(format!("{}…", &text[..text.floor_char_boundary(max_bytes)])).to_string().bytes(),
        );
    }
}

/// The rows of a batch that a rule's `where` lets through, by group.
pub(crate) struct Selection<'a> {
    pub(crate) rows: BooleanBuffer,
    pub(crate) grouping: &'a Grouping,
}

impl Selection<'_> {
    /// For each group, how many of its rows there are, or how many are set in `among`.
    pub(crate) fn count(&self, among: Option<&BooleanBuffer>) -> Vec<u64> {
        let rows = among.map_or_else(|| self.rows.clone(), |among| among & &self.rows);
        let Some(ids) = &self.grouping.ids else { return vec![rows.count_set_bits() as u64] };
        let mut counts = vec![0; self.grouping.keys.len()];
        rows.set_indices().for_each(|row| counts[ids[row] as usize] += 1);
        counts
    }

    /// Returns each group's values, skipping the rows that have no value.
    pub(crate) fn split<T: Copy>(&self, (values, usable): &(impl AsRef<[T]>, BooleanBuffer)) -> Vec<Vec<T>> {
        let (values, mut groups) = (values.as_ref(), vec![Vec::new(); self.grouping.keys.len()]);
        let id_of = |row: usize| self.grouping.ids.as_ref().map_or(0, |ids| ids[row] as usize);
        (usable & &self.rows).set_indices().for_each(|row| groups[id_of(row)].push(values[row]));
        groups
    }

    /// Returns one group's rows in the windows that start within `starts`, or in no window. `None` if there are no such
    /// rows.
    pub(crate) fn members(&self, starts: &Option<Range<i64>>, group: &[Value]) -> Option<BooleanBuffer> {
        let is_own = |(start, key): &(Option<i64>, GroupKey)| {
            starts
                .as_ref()
                .map_or(start.is_none(), |starts| start.is_some_and(|start| starts.contains(&start)))
                && key.values() == group
        };
        let own =
            Some(Vec::from_iter(self.grouping.keys.iter().map(is_own))).filter(|own| own.contains(&true))?;
        let Some(ids) = &self.grouping.ids else { return Some(self.rows.clone()) };
        Some(&self.rows & &BooleanBuffer::collect_bool(ids.len(), |row| own[ids[row] as usize]))
    }

    /// For each group, how many of its rows are set in `among`, and the fold of their values.
    pub(crate) fn fold<T: Copy, A: Copy>(
        &self,
        values: &[T],
        among: &BooleanBuffer,
        start: A,
        step: impl Fn(A, T) -> A,
    ) -> Vec<(u64, A)> {
        let rows = among & &self.rows;
        let Some(ids) = &self.grouping.ids else {
            let folded =
                rows.set_slices().flat_map(|(from, to)| &values[from..to]).copied().fold(start, step);
            return vec![(rows.count_set_bits() as u64, folded)];
        };
        let mut groups = vec![(0, start); self.grouping.keys.len()];
        for row in rows.set_indices() {
            let (count, folded) = &mut groups[ids[row] as usize];
            (*count, *folded) = (*count + 1, step(*folded, values[row]));
        }
        groups
    }
}
