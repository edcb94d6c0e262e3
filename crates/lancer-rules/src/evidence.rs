//! Why a result failed: some of its rows, and the values that set them apart.
//!
//! This reads the rows again, with all their columns, and so is done only for failures.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, RecordBatch};
use arrow::buffer::BooleanBuffer;
use arrow::datatypes::{DataType, FieldRef, Fields};
use arrow::error::ArrowError;
use arrow::json::writer::make_encoder;
use lancer_decode::Rows;
use lancer_model::Type;
use lancer_model::api::{Cause, RuleResult};
use serde_json::{Map, Value};

use crate::Rule;
use crate::formula::Formula;
use crate::gather::Columns;
use crate::metric::Function;
use crate::number::Number;

const MAX_SAMPLE_VALUE_BYTES: usize = 300;
const MAX_SAMPLE_FIELDS: usize = 100;
/// How many failing rows, and as many others, are compared.
const MAX_COMPARED: usize = 5000;
/// A field with more values than this is an id, not a cause.
const MAX_VALUES: usize = 200;
const MAX_CAUSES: usize = 3;
const MAX_MENDS: usize = 10;

const MAX_KEYS: usize = 1_000_000;

/// For each value of a field, as JSON: how many failing rows have the value, and how many other rows do.
type Tally = HashMap<Vec<u8>, [usize; 2]>;

/// One failing result, and what has been found out about it.
#[derive(Debug)]
pub(crate) struct Case {
    pub(crate) rule: usize,
    /// The range that holds the start of the result's window, or the starts of a sliding window's steps.
    pub(crate) starts: Option<std::ops::Range<i64>>,
    pub(crate) group: Vec<Value>,
    value: Option<Number>,
    rows_left: u64,
    samples: Vec<Value>,
    max_samples: usize,
    /// How many failing rows, and how many others, have been compared.
    compared: [usize; 2],
    /// By field. `None` for a field with too many values.
    tallies: BTreeMap<String, Option<Tally>>,
    keys: foldhash::HashSet<u128>,
    /// For each column with values of the wrong type, by dotted name: a type that could hold those values.
    mends: BTreeMap<Arc<str>, Type>,
}

impl Case {
    /// Opens a case for a result of the rule at index `at`.
    pub(crate) fn new((at, rule): (usize, &Rule), result: &RuleResult, max_samples: usize) -> Self {
        // Up to the middle of its last step, since days differ in length.
        let later_ms = rule.spec.every.map_or(1, |every| every.ms() * rule.steps() - every.ms() / 2);
        Self {
            rule: at,
            starts: result
                .window_start
                .map(|start| start.as_millisecond()..start.as_millisecond() + later_ms),
            group: result.group.values().cloned().collect(),
            value: result.value.as_ref().and_then(|value| Number::parse(&value.to_string())),
            rows_left: result.rows,
            samples: Vec::new(),
            max_samples,
            compared: [0; 2],
            tallies: BTreeMap::new(),
            keys: Default::default(),
            mends: BTreeMap::new(),
        }
    }

    /// Whether the case needs no more rows.
    pub(crate) fn is_closed(&self) -> bool {
        self.rows_left == 0 || self.compared == [MAX_COMPARED; 2]
    }

    /// Examines the rows that are set in `members`, which are the rows of the case's window and group.
    pub(crate) fn examine(
        &mut self,
        rule: &Rule,
        metrics: &[Columns<'_>],
        members: &BooleanBuffer,
    ) -> Result<(), ArrowError> {
        self.rows_left = self.rows_left.saturating_sub(members.count_set_bits() as u64);
        let batch = &metrics[0].rows.batch;
        if rule.counts_any_wrong_type() {
            self.find_mends(metrics[0].rows, members);
        }
        let each = metrics.iter().filter_map(|columns| self.culprits(rule, columns, members).transpose());
        let each = each.take(rule.formula.blaming(&rule.metrics)).collect::<Result<Vec<_>, _>>()?;
        let Some(culprits) = each.into_iter().reduce(|all, more| &all | &more) else {
            self.samples.extend(sample_rows(
                batch,
                members.set_indices().take(self.max_samples - self.samples.len()),
            )?);
            self.rows_left *= u64::from(self.samples.len() < self.max_samples);
            return Ok(());
        };
        let sides = [members & &culprits, members & &!&culprits];
        self.samples
            .extend(sample_rows(batch, sides[0].set_indices().take(self.max_samples - self.samples.len()))?);
        let rows = [0, 1].map(|side| {
            sides[side].set_indices().take(MAX_COMPARED - self.compared[side]).collect::<Vec<_>>()
        });
        self.compared = [0, 1].map(|side| self.compared[side] + rows[side].len());
        let own = batch
            .schema_ref()
            .fields()
            .iter()
            .zip(batch.columns())
            .filter(|(field, _)| !is_lancers(field.name()));
        own.into_iter().try_for_each(|(field, values)| self.tally(field.name().clone(), field, values, &rows))
    }

    fn find_mends(&mut self, rows: &Rows, members: &BooleanBuffer) {
        for (name, wrong) in &rows.wrong_type {
            let texts = rows
                .written
                .iter()
                .find(|(other, _)| other == name)
                .map(|(_, texts)| texts.as_string::<i32>());
            let held = type_of(rows.batch.schema_ref().fields(), name);
            for row in (wrong & members).set_indices() {
                let text = texts.filter(|texts| texts.is_valid(row)).map_or("", |texts| texts.value(row));
                let kind = match text.parse::<f64>() {
                    _ if held.is_some_and(DataType::is_nested) || text.starts_with(['{', '[']) => Type::Json,
                    Ok(number)
                        if held.is_some_and(DataType::is_numeric)
                            && number.fract() != 0.0
                            && number.is_finite() =>
                    {
                        Type::Float
                    }
                    _ => Type::String,
                };
                let known = self.mends.entry(name.clone()).or_insert(kind);
                if *known == Type::Float || kind == Type::Json {
                    *known = kind;
                }
            }
        }
    }

    /// The rows that this metric blames, if it can blame any.
    fn culprits(
        &mut self,
        rule: &Rule,
        columns: &Columns<'_>,
        members: &BooleanBuffer,
    ) -> Result<Option<BooleanBuffer>, ArrowError> {
        let is_plain = matches!(rule.formula, Formula::Metric(_));
        Ok(match columns.metric.function {
            Function::Hits(hit, _) if rule.blames_misses(self.value) => Some(!&columns.hits(hit).1),
            Function::Hits(hit, _) => Some(columns.hits(hit).1),
            Function::Min | Function::Max | Function::Avg | Function::Quantile(_) | Function::Delay(_)
                if is_plain =>
            {
                Some(columns.past(&rule.threshold)?)
            }
            Function::Duplicates => {
                let (hashes, present) = columns.hashes()?;
                let mut repeats = |hash| {
                    if self.keys.len() < MAX_KEYS {
                        !self.keys.insert(hash)
                    } else {
                        self.keys.contains(&hash)
                    }
                };
                Some(BooleanBuffer::collect_bool(hashes.len(), |row| {
                    members.value(row) && present.value(row) && repeats(hashes[row])
                }))
            }
            _ => None,
        })
    }

    fn tally(
        &mut self,
        name: String,
        field: &FieldRef,
        values: &ArrayRef,
        rows: &[Vec<usize>; 2],
    ) -> Result<(), ArrowError> {
        match field.data_type() {
            DataType::Struct(members) => {
                let mut members = members.iter().zip(values.as_struct().columns());
                return members.try_for_each(|(field, values)| {
                    self.tally(format!("{name}.{}", field.name()), field, values, rows)
                });
            }
            DataType::Utf8 | DataType::Int64 | DataType::Boolean => {}
            _ => return Ok(()),
        }
        let slot = self.tallies.entry(name).or_insert(Some(HashMap::new()));
        let Some(tally) = slot else { return Ok(()) };
        let options = lancer_decode::json_options();
        let mut encoder = make_encoder(field, values, &options)?;
        for (side, row) in [0, 1].into_iter().flat_map(|side| rows[side].iter().map(move |row| (side, *row)))
        {
            let mut json = Vec::new();
            if encoder.is_null(row) {
                json.extend(b"null")
            } else {
                encoder.encode(row, &mut json)
            }
            let is_long = json.len() > MAX_SAMPLE_VALUE_BYTES;
            tally.entry(json).or_default()[side] += 1;
            if is_long || tally.len() > MAX_VALUES {
                *slot = None;
                break;
            }
        }
        Ok(())
    }

    /// Gives the result its samples and causes. A field that the rule itself reads explains nothing.
    pub(crate) fn conclude(self, rule: &Rule, result: &mut RuleResult) {
        let mut own = Default::default();
        rule.metrics.iter().flat_map(|metric| &metric.arguments).for_each(|sql| sql.add_columns(&mut own));
        let cause = |(field, tally): (String, Option<Tally>)| {
            let shares = tally?.into_iter().map(|(value, counts)| {
                (value, counts[0], [0, 1].map(|side| counts[side] as f64 / self.compared[side] as f64))
            });
            let (value, count, [failing, others]) =
                shares.max_by(|a, b| (a.2[0] - a.2[1]).total_cmp(&(b.2[0] - b.2[1])).then(b.0.cmp(&a.0)))?;
            // Chernoff's bound on the chance that so many of the failing rows have it by accident.
            let usual = others.max(0.5 / self.compared[1] as f64);
            let term = |seen: f64, usual: f64| if seen > 0.0 { seen * (seen / usual).ln() } else { 0.0 };
            let surprise =
                self.compared[0] as f64 * (term(failing, usual) + term(1.0 - failing, 1.0 - usual));
            let [percent, others_percent] = [failing, others].map(|share| (share * 1000.0).round() / 10.0);
            (failing - others >= 0.25 && count >= 2 && surprise >= 6.0).then_some(())?;
            Some(Cause { field, value: serde_json::from_slice(&value).ok()?, percent, others_percent })
        };
        let mut causes: Vec<_> =
            self.tallies.into_iter().filter(|(field, _)| !own.contains(field)).filter_map(cause).collect();
        causes.sort_by(|a, b| (b.percent - b.others_percent).total_cmp(&(a.percent - a.others_percent)));
        causes.truncate(MAX_CAUSES);
        (result.causes, result.samples) = (causes, self.samples);
        if !self.mends.is_empty() {
            let declare = |(name, kind): (&Arc<str>, _)| match name
                .chars()
                .all(|c| c.is_alphanumeric() || "._".contains(c))
            {
                true => format!("{name}: {kind}"),
                false => format!("{}: {kind}", Value::from(&**name)),
            };
            let all = Vec::from_iter(self.mends.iter().take(MAX_MENDS).map(declare)).join(", ");
            let advice = format!("declare `schema: {{{all}}}` to bring these values back from _extra");
            result.note = Some(result.note.take().map_or(advice.clone(), |note| format!("{note}; {advice}")));
        }
    }
}

/// The type of the column with a dotted name.
fn type_of<'a>(fields: &'a Fields, path: &str) -> Option<&'a DataType> {
    fields.iter().find_map(|field| match (field.data_type(), path.strip_prefix(field.name().as_str())?) {
        (kind, "") => Some(kind),
        (DataType::Struct(members), rest) => type_of(members, rest.strip_prefix('.')?),
        _ => None,
    })
}

/// Whether a column is one of Lancer's own, which say where and when a row came from.
fn is_lancers(name: &str) -> bool {
    ["_time", "_received", "_producer", "_seq"].contains(&name)
}

/// Some rows as JSON objects, without their nulls, and with long values cut.
pub fn sample_rows(batch: &RecordBatch, rows: impl Iterator<Item = usize>) -> Result<Vec<Value>, ArrowError> {
    let mut samples: Vec<_> = rows.map(|row| (row, Map::new())).collect();
    let options = lancer_decode::json_options();
    let columns = batch.schema_ref().fields().iter().zip(batch.columns());
    for (field, values) in columns
        .filter(|(field, _)| !is_lancers(field.name()))
        .take(if samples.is_empty() { 0 } else { usize::MAX })
    {
        let mut encoder = make_encoder(field, values, &options)?;
        for (row, sample) in samples.iter_mut().filter(|(_, sample)| sample.len() < MAX_SAMPLE_FIELDS) {
            if !encoder.is_null(*row) {
                let mut json = Vec::new();
                encoder.encode(*row, &mut json);
                crate::groups::cut(&mut json, 0, MAX_SAMPLE_VALUE_BYTES);
                sample.insert(field.name().clone(), serde_json::from_slice(&json).unwrap_or_default());
            }
        }
    }
    Ok(samples.into_iter().map(|(_, sample)| sample.into()).collect())
}
