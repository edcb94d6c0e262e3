//! Telling the rows that are new.
//!
//! Rows do not commit in their cursor's order: id 101 may be seen before id 100, and rows may share a time. So each run
//! reads again from some way below the highest value that the last one saw, and knows by their fingerprints which
//! of the rows in that window it already has. Rows with no cursor are always in the window.

use std::sync::Mutex;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};

use arrow::array::{Array, AsArray, BooleanArray, RecordBatch};
use arrow::compute::{cast, filter_record_batch};
use arrow::datatypes::DataType;
use lancer_model::Period;
use lancer_sql_client::Dialect;
use xxhash_rust::xxh3::xxh3_64_with_seed;

use crate::columns::{DAY_US, Scale};
use crate::source::Source;
use crate::{Error, Increment, Result};

const LOOKBACK_IDS: i128 = 10_000;
const LOOKBACK_US: i128 = 600_000_000;
const MAX_WINDOW_ROWS: usize = 10_000_000;

/// The rows whose cursor is at or above a value, or null.
#[derive(Debug, Default)]
pub(crate) struct Window {
    /// `None` takes in every row.
    pub(crate) floor: Option<i128>,
    /// The names of the columns that fingerprints are of.
    pub(crate) key: Vec<String>,
    /// In order, with one for each row, even of two that are alike.
    pub(crate) fingerprints: Vec<u64>,
}

pub(crate) struct Cursor {
    at: usize,
    scale: Scale,
    /// Wide enough for the last window, and perhaps wider.
    condition: String,
    last: Window,
    /// For each of its fingerprints: whether a row has been matched with it.
    met: Vec<AtomicBool>,
    key: Vec<usize>,
    floor: Option<i128>,
    fingerprints: Mutex<Vec<u64>>,
    repeats: AtomicU64,
}

impl Cursor {
    pub(crate) async fn new(source: &mut Source, increment: &Increment, mut last: Window) -> Result<Self> {
        let (at, scale) = source.find_ordered("--cursor", &increment.cursor)?;
        let (name, is_date) =
            (source.dialect().name(&source.columns[at].name), source.columns[at].kind == DataType::Date32);
        let lookback = match (&increment.lookback, scale) {
            (None, Scale::Whole) => Some(LOOKBACK_IDS),
            (None, _) => Some(if is_date { DAY_US.into() } else { LOOKBACK_US }),
            (Some(ids), Scale::Whole) => ids.parse::<u64>().ok().map(i128::from),
            (Some(time), _) => time.parse::<Period>().ok().map(|time| i128::from(time.ms()) * 1000),
        };
        let lookback = lookback.ok_or_else(|| {
            Error(
                "--lookback is a number for a cursor of numbers, and a time such as 10m for one of times"
                    .into(),
            )
        })?;

        // One row that is dated years ahead must not hide all that come before then.
        let is_believable = match scale {
            Scale::Whole => "1 = 1".to_owned(),
            Scale::Time => format!("{name} <= CURRENT_TIMESTAMP"),
            Scale::TimeAsText => format!("julianday({name}) <= julianday('now')"),
        };
        let highest = source.aggregate(&format!("MAX({name})"), &is_believable).await?.pop().flatten();
        let highest = highest.and_then(|highest| scale.parse(&highest));
        if scale == Scale::Whole && highest.is_some() && highest < last.floor {
            return Err(Error(format!(
                "the highest {name} is below what the last run saw, so its numbers may have started again; --full starts again too"
            )));
        }
        let floor = highest.map(|highest| highest - lookback).max(last.floor);
        let condition = match (last.floor, scale) {
            (None, _) => "1 = 1".to_owned(),
            (Some(floor), Scale::TimeAsText) => format!(
                "julianday({name}) >= julianday({}) OR julianday({name}) IS NULL OR {name} NOT LIKE '____-__-__%'",
                scale.literal(floor - 1_000_000)
            ),
            (Some(floor), _) if source.dialect() == Dialect::Mysql && scale == Scale::Time => {
                format!("{name} >= {} OR {name} IS NULL OR {name} = 0", scale.literal(floor))
            }
            (Some(floor), _) => format!("{name} >= {} OR {name} IS NULL", scale.literal(floor)),
        };

        if last.key.is_empty() {
            last.key =
                if increment.key.is_empty() { source.primary_key().await? } else { increment.key.clone() };
        }
        if last.key.is_empty() {
            last.key = source.columns.iter().map(|column| column.name.clone()).collect();
        }
        let key =
            last.key.iter().map(|name| source.find("--key", name)).chain([Ok(at)]).collect::<Result<_>>()?;
        let met = last.fingerprints.iter().map(|_| AtomicBool::new(false)).collect();
        Ok(Self {
            at,
            scale,
            condition,
            last,
            met,
            key,
            floor,
            fingerprints: Mutex::default(),
            repeats: AtomicU64::new(0),
        })
    }

    pub(crate) fn condition(&self) -> &str {
        &self.condition
    }

    /// How many of the rows that it was shown were not new.
    pub(crate) fn repeats(&self) -> u64 {
        self.repeats.load(Relaxed)
    }

    /// The rows that the last run did not have.
    pub(crate) fn only_new(&self, batch: &RecordBatch) -> Result<RecordBatch> {
        let (numbers, mut kept) = (self.scale.numbers(batch.column(self.at)), Vec::new());
        let is_within = |number: Option<i128>, floor: Option<i128>| number.is_none() || number >= floor;
        let matters = !self.met.is_empty() || numbers.iter().any(|number| is_within(*number, self.floor));
        let fingerprints = if matters { self.fingerprints(batch) } else { Ok(vec![0; batch.num_rows()]) };
        let is_new = |(number, fingerprint): (Option<i128>, u64)| {
            kept.extend(is_within(number, self.floor).then_some(fingerprint));
            Some(is_within(number, self.last.floor) && !self.meet(fingerprint))
        };
        let failed = |error: arrow::error::ArrowError| Error(error.to_string());
        let is_new: BooleanArray =
            numbers.into_iter().zip(fingerprints.map_err(failed)?).map(is_new).collect();
        self.repeats.fetch_add(is_new.false_count() as u64, Relaxed);
        let mut all = lancer_tasks::lock(&self.fingerprints);
        all.extend(kept);
        if all.len() > MAX_WINDOW_ROWS {
            return Err(Error(format!(
                "over {MAX_WINDOW_ROWS} rows have a null cursor, or one within --lookback of the highest; shorten that, or choose another column"
            )));
        }
        filter_record_batch(batch, &is_new).map_err(failed)
    }

    /// Uses up one of the last window's fingerprints, if one like this is left.
    fn meet(&self, fingerprint: u64) -> bool {
        let all = &self.last.fingerprints;
        let alike = &self.met[all.partition_point(|other| *other < fingerprint)
            ..all.partition_point(|other| *other <= fingerprint)];
        // They are used up from the first on.
        alike[alike.partition_point(|is_met| is_met.load(Relaxed))..]
            .iter()
            .any(|is_met| !is_met.swap(true, Relaxed))
    }

    /// Of the values as text, so that they outlast a change from one type of integer to another.
    fn fingerprints(&self, batch: &RecordBatch) -> std::result::Result<Vec<u64>, arrow::error::ArrowError> {
        let mut all = vec![0; batch.num_rows()];
        for values in self.key.iter().map(|at| batch.column(*at)) {
            let values = if values.data_type().is_temporal() {
                cast(values, &DataType::Int64)?
            } else {
                values.clone()
            };
            let values = if *values.data_type() == DataType::Binary {
                values
            } else {
                cast(&cast(&values, &DataType::Utf8)?, &DataType::Binary)?
            };
            for (hash, value) in all.iter_mut().zip(values.as_binary::<i32>()) {
                *hash = xxh3_64_with_seed(value.unwrap_or_default(), *hash ^ u64::from(value.is_none()));
            }
        }
        Ok(all)
    }

    /// What the next run must know, once this one has seen every row.
    pub(crate) fn next_window(&self) -> Window {
        let mut fingerprints = std::mem::take(&mut *lancer_tasks::lock(&self.fingerprints));
        fingerprints.sort_unstable();
        Window { floor: self.floor, key: self.last.key.clone(), fingerprints }
    }
}
