//! Detecting new rows.
//!
//! Rows do not commit in their cursor's order: id 101 may be seen before id 100, and rows may share a time. So each run
//! reads again from some way below the highest value that the last run saw, and knows by their fingerprints which of the
//! rows in that window it already has. Rows with no cursor are always in the window.

use std::sync::Mutex;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};

use arrow::array::{BooleanArray, RecordBatch};
use arrow::compute::filter_record_batch;
use arrow::datatypes::DataType;
use lancer_model::Period;
use lancer_sql_client::Dialect;

use crate::columns::{DAY_US, Scale};
use crate::merge::{Keys, fingerprints};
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
    /// The names of the columns that tell rows apart.
    pub(crate) key: Vec<String>,
    /// Whether a changed row replaces its old version. Fingerprints are then of all columns.
    pub(crate) merges: bool,
    /// Sorted, with one fingerprint for each row, even for identical rows.
    pub(crate) fingerprints: Vec<u64>,
}

pub(crate) struct Cursor {
    at: usize,
    scale: Scale,
    /// An SQL condition that selects at least the last window.
    condition: String,
    last: Window,
    /// For each of the last window's fingerprints: whether a row has matched it.
    met: Vec<AtomicBool>,
    key: Vec<usize>,
    floor: Option<i128>,
    fingerprints: Mutex<Vec<u64>>,
    repeats: AtomicU64,
    /// The keys of the new rows. `None` if rows are not merged, and on a first run that uses the primary key.
    changed: Option<Mutex<Keys>>,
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
                "--lookback must be a number for a numeric cursor, or a duration such as 10m for a date or time cursor"
                    .into(),
            )
        })?;

        // A row dated years ahead must not hide all the rows that arrive before that date.
        let is_believable = match scale {
            Scale::Whole => "1 = 1".to_owned(),
            Scale::Time => format!("{name} <= CURRENT_TIMESTAMP"),
            Scale::TimeAsText => format!("julianday({name}) <= julianday('now')"),
        };
        let highest = source.aggregate(&format!("MAX({name})"), &is_believable).await?.pop().flatten();
        let highest = highest.and_then(|highest| scale.parse(&highest));
        if scale == Scale::Whole && highest.is_some() && highest < last.floor {
            return Err(Error(format!(
                "the highest {name} is below what the last run saw, so its numbering may have started again; use --full to copy everything again"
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

        let is_first = last.key.is_empty();
        if is_first {
            last.key =
                if increment.key.is_empty() { source.primary_key().await? } else { increment.key.clone() };
            last.merges = !last.key.is_empty() && !increment.keeps_versions;
        }
        if last.key.is_empty() {
            last.key = source.columns.iter().map(|column| column.name.clone()).collect();
        }
        if increment.keeps_versions && last.merges {
            return Err(Error("the output has only each row's last version; use --full with --keep-versions to rebuild it and keep versions".into()));
        } else if increment.deletes && !last.merges {
            return Err(Error("--deletes needs an output that merges by a key; give a --key if the table has none, and --full to start again".into()));
        }
        let own =
            last.key.iter().map(|name| source.find("--key", name)).chain([Ok(at)]).collect::<Result<_>>()?;
        // A row may change twice while its cursor has one value.
        let key = if last.merges { (0..source.columns.len()).collect() } else { own };
        let changed = (last.merges && !(is_first && increment.key.is_empty())).then(Mutex::default);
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
            changed,
        })
    }

    pub(crate) fn condition(&self) -> &str {
        &self.condition
    }

    /// How many of the rows read were not new.
    pub(crate) fn repeats(&self) -> u64 {
        self.repeats.load(Relaxed)
    }

    /// The rows that the last run did not have.
    pub(crate) fn only_new(&self, batch: &RecordBatch) -> Result<RecordBatch> {
        let (numbers, mut kept) = (self.scale.numbers(batch.column(self.at)), Vec::new());
        let is_within = |number: Option<i128>, floor: Option<i128>| number.is_none() || number >= floor;
        let matters = !self.met.is_empty() || numbers.iter().any(|number| is_within(*number, self.floor));
        let fingerprints =
            if matters { fingerprints(batch, &self.key, 0)? } else { vec![0; batch.num_rows()] };
        let is_new = |(number, fingerprint): (Option<i128>, u64)| {
            kept.extend(is_within(number, self.floor).then_some(fingerprint));
            Some(is_within(number, self.last.floor) && !self.meet(fingerprint))
        };

        let is_new: BooleanArray = numbers.into_iter().zip(fingerprints).map(is_new).collect();
        self.repeats.fetch_add(is_new.false_count() as u64, Relaxed);
        let mut all = lancer_tasks::lock(&self.fingerprints);
        all.extend(kept);
        if all.len() > MAX_WINDOW_ROWS {
            return Err(Error(format!(
                "over {MAX_WINDOW_ROWS} rows have a null cursor, or one within --lookback of the highest; shorten --lookback, or choose another column"
            )));
        }
        drop(all);
        let new = filter_record_batch(batch, &is_new)?;
        self.changed.iter().try_for_each(|keys| lancer_tasks::lock(keys).add(&new, &self.last.key))?;
        Ok(new)
    }

    /// The names of the columns that tell rows apart.
    pub(crate) fn key(&self) -> &[String] {
        &self.last.key
    }

    /// Takes the keys of the new rows, if they replace old rows. Call this after all rows have been read.
    pub(crate) fn take_changed(&self) -> Result<Option<Keys>> {
        let mut changed = self.changed.as_ref().map(|keys| std::mem::take(&mut *lancer_tasks::lock(keys)));
        if changed.as_mut().is_some_and(|keys| !keys.sort()) {
            return Err(Error(format!(
                "two rows have the same {}, so one would replace the other; give a --key that tells them apart, or --keep-versions",
                self.last.key.join(" and ")
            )));
        }
        Ok(changed)
    }

    /// Consumes a matching fingerprint of the last window, if one is left.
    fn meet(&self, fingerprint: u64) -> bool {
        let all = &self.last.fingerprints;
        let alike = &self.met[all.partition_point(|other| *other < fingerprint)
            ..all.partition_point(|other| *other <= fingerprint)];
        // Equal fingerprints are consumed in order.
        alike[alike.partition_point(|is_met| is_met.load(Relaxed))..]
            .iter()
            .any(|is_met| !is_met.swap(true, Relaxed))
    }

    /// What the next run must know, once this one has seen every row.
    pub(crate) fn next_window(&self) -> Window {
        let mut fingerprints = std::mem::take(&mut *lancer_tasks::lock(&self.fingerprints));
        fingerprints.sort_unstable();
        Window { floor: self.floor, key: self.last.key.clone(), merges: self.last.merges, fingerprints }
    }
}
