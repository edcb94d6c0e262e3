//! Summarises one batch's columns for the learned checks.
//!
//! Nulls, levels and statuses are counted in every row. Values, sizes and messages are taken from a sample.

use std::collections::BTreeMap;

use arrow::array::{Array, ArrayRef, AsArray};
use arrow::buffer::BooleanBuffer;
use arrow::compute::cast;
use arrow::datatypes::{DataType, Fields, Float64Type, Int64Type};
use lancer_decode::Rows;
use lancer_expr::{is_present, is_true};
use lancer_learn::stream::{Field, MAX_FIELDS, MAX_VALUES, Share, Summary, magnitude};
use lancer_model::META_COLUMNS;

use crate::groups::Selection;

/// A batch's sample has this many rows, or one row in [`SPARSEST`] if that is more.
const SAMPLE_ROWS: usize = 256;
const SPARSEST: usize = 32;
/// Cutting a message into tokens takes as long as looking at a hundred values.
const SAMPLE_MESSAGES: usize = 16;
const MAX_VALUE_BYTES: usize = 64;

/// In lowercase. The numbers are Bunyan's and Pino's.
pub(crate) const ERROR_LEVELS: [&str; 12] = [
    "error",
    "err",
    "fatal",
    "critical",
    "crit",
    "panic",
    "severe",
    "alert",
    "emerg",
    "emergency",
    "50",
    "60",
];
/// Lowercase names, without `_`, `.` and `@`. The likeliest comes first.
const LEVELS: [&str; 8] =
    ["level", "loglevel", "severity", "severitytext", "levelname", "lvl", "l", "priority"];
const STATUSES: [&str; 8] = [
    "httpresponsestatuscode",
    "httpstatuscode",
    "httpstatus",
    "statuscode",
    "responsestatus",
    "responsecode",
    "resstatuscode",
    "status",
];

/// The dotted names of the fields that hold the log level, the HTTP status and the message.
pub(crate) struct Roles<'a> {
    pub(crate) level: Option<&'a str>,
    pub(crate) status: Option<&'a str>,
    pub(crate) message: Option<&'a str>,
}

impl<'a> Roles<'a> {
    /// Finds the roles among the names of the fields that have values.
    pub(crate) fn of(names: impl Iterator<Item = &'a str> + Clone) -> Self {
        let spells = |name: &str, usual: &str| {
            name.bytes()
                .filter(|byte| !b"_.@".contains(byte))
                .map(|byte| byte.to_ascii_lowercase())
                .eq(usual.bytes())
        };
        let find =
            |usual: &[&str]| usual.iter().find_map(|usual| names.clone().find(|name| spells(name, usual)));
        Self { level: find(&LEVELS), status: find(&STATUSES), message: find(&lancer_patterns::USUAL_FIELDS) }
    }
}

/// A summary for each group of the selected rows. They must have all their columns.
pub(crate) fn summarise(rows: &Rows, selection: &Selection<'_>) -> Vec<Summary> {
    let mut leaves = BTreeMap::new();
    add_leaves(rows.batch.schema_ref().fields(), rows.batch.columns(), "", &mut leaves);
    let counts = selection.count(None);
    let mut summaries =
        Vec::from_iter(counts.iter().map(|rows| Summary { rows: *rows, ..Summary::default() }));
    let positions = (Vec::from_iter(0..rows.batch.num_rows()), selection.rows.clone());
    let samples = selection.split(&positions).into_iter();
    let samples = Vec::from_iter(samples.map(|all| sample(&all, SAMPLE_ROWS.max(all.len() / SPARSEST))));
    for (name, values) in leaves.iter().take(MAX_FIELDS) {
        let wrong = rows.wrong_type.iter().filter(|(other, _)| **other == **name);
        let present = selection.count(Some(&wrong.fold(is_present(values), |all, (_, rows)| &all | rows)));
        let numbers =
            values.data_type().is_numeric().then(|| cast(values, &DataType::Float64).ok()).flatten();
        for ((summary, sample), present) in summaries.iter_mut().zip(&samples).zip(present) {
            if present > 0 {
                summary
                    .fields
                    .insert(name.clone(), Field { present, ..describe(values, numbers.as_ref(), sample) });
            }
        }
    }

    let roles = Roles::of(leaves.keys().map(String::as_str));
    let shares = |hits: &BooleanBuffer, of: &BooleanBuffer| {
        selection
            .count(Some(hits))
            .into_iter()
            .zip(selection.count(Some(of)))
            .map(|(hits, of)| Share { hits, of })
    };
    if let Some(statuses) = roles.status.and_then(|name| cast(leaves[name], &DataType::Int64).ok()) {
        let codes = statuses.as_primitive::<Int64Type>().values();
        let from = |least| {
            &is_present(&statuses)
                & &BooleanBuffer::collect_bool(codes.len(), |row| (least..600).contains(&codes[row]))
        };
        summaries
            .iter_mut()
            .zip(shares(&from(500), &from(100)))
            .for_each(|(summary, share)| summary.server_errors = share);
    }
    if let Some(levels) = roles.level.and_then(|name| cast(leaves[name], &DataType::Utf8).ok()) {
        let errors = errors_in(&levels);
        summaries
            .iter_mut()
            .zip(shares(&errors, &is_present(&levels)))
            .for_each(|(summary, share)| summary.errors = share);
        if let Some(messages) = roles.message.and_then(|name| leaves[name].as_string_opt::<i32>()) {
            for (summary, all) in summaries.iter_mut().zip(selection.split(&(positions.0, errors))) {
                let chosen = sample(&all, SAMPLE_MESSAGES).into_iter().filter(|row| messages.is_valid(*row));
                chosen.for_each(|row| summary.add_message(messages.value(row)));
            }
        }
    }
    summaries
}

/// The events' own columns that have values, by their dotted names. Lists and maps count as one each.
fn add_leaves<'a>(
    fields: &Fields,
    columns: &'a [ArrayRef],
    prefix: &str,
    all: &mut BTreeMap<String, &'a ArrayRef>,
) {
    for (field, values) in fields.iter().zip(columns).filter(|(_, values)| values.null_count() < values.len())
    {
        let name = format!("{prefix}{}", field.name());
        match values.as_struct_opt() {
            Some(object) => add_leaves(object.fields(), object.columns(), &format!("{name}."), all),
            None if META_COLUMNS.iter().any(|(meta, _)| *meta == name) => {}
            None => _ = all.insert(name, values),
        }
    }
}

/// Picks `count` rows, one from each equal stretch. The offset varies, since events often come in repeating cycles.
fn sample(rows: &[usize], count: usize) -> Vec<usize> {
    let count = count.min(rows.len());
    let pick = |at: usize| {
        let (from, to) = (at * rows.len() / count, (at + 1) * rows.len() / count);
        rows[from + xxhash_rust::xxh3::xxh3_64(&(at ^ rows.len() << 20).to_le_bytes()) as usize % (to - from)]
    };
    (0..count).map(pick).collect()
}

fn describe(values: &ArrayRef, numbers: Option<&ArrayRef>, sample: &[usize]) -> Field {
    let rows = || sample.iter().copied().filter(|row| values.is_valid(*row));
    let counts = match values.data_type() {
        DataType::Utf8 => {
            let texts = values.as_string::<i32>();
            few(rows()
                .map(|row| texts.value(row))
                .map(|text| &text[..text.floor_char_boundary(MAX_VALUE_BYTES)]))
        }
        DataType::Int64 => few(rows().map(|row| values.as_primitive::<Int64Type>().value(row))),
        DataType::Boolean => few(rows().map(|row| values.as_boolean().value(row))),
        _ => None,
    };
    let mut magnitudes = BTreeMap::new();
    if let Some(numbers) = numbers.map(|numbers| numbers.as_primitive::<Float64Type>()) {
        rows()
            .filter_map(|row| magnitude(numbers.value(row)))
            .for_each(|size| *magnitudes.entry(size).or_default() += 1);
    }
    Field { present: 0, has_many_values: counts.is_none(), values: counts.unwrap_or_default(), magnitudes }
}

/// Counts each value. `None` if there are too many distinct values.
fn few<T: std::hash::Hash + Eq + ToString>(values: impl Iterator<Item = T>) -> Option<BTreeMap<String, u64>> {
    let mut counts = foldhash::HashMap::<T, u64>::default();
    for value in values {
        *counts.entry(value).or_default() += 1;
        if counts.len() > MAX_VALUES {
            return None;
        }
    }
    Some(counts.into_iter().map(|(value, count)| (value.to_string(), count)).collect())
}

fn errors_in(levels: &ArrayRef) -> BooleanBuffer {
    let is_error = |level: &str| {
        // The first letter rules out nearly all levels.
        !matches!(level.as_bytes().first().map(u8::to_ascii_lowercase), Some(b'i' | b'd' | b'w' | b't'))
            && ERROR_LEVELS.iter().any(|error| level.eq_ignore_ascii_case(error))
    };
    let errors = arrow::array::BooleanArray::from_unary(levels.as_string::<i32>(), is_error);
    is_true(&(std::sync::Arc::new(errors) as ArrayRef))
}
