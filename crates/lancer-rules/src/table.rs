//! A rule as plain aggregates over a table of numbers, for a store whose query language is narrow.
//!
//! Every expression is evaluated beforehand. A `by` is a tag. Anything else is a field, which is absent from the rows
//! that the rule's `where` leaves out or its metric skips. A field is named for what it holds, so rules share them.

use std::collections::BTreeMap;

use arrow::buffer::{BooleanBuffer, ScalarBuffer};
use serde_json::Value as Json;
use xxhash_rust::xxh3::xxh3_64;

use crate::gather::Columns;
use crate::groups::Selection;
use crate::metric::{Function, Metric};
use crate::number::Number;
use crate::partial::Group;
use crate::state::{State, Value};
use crate::{Partial, Rule};
use lancer_expr::Sql;

/// The relative error allowed, since a sum of floats depends on their order.
const TOLERANCE: f64 = 1e-9;

/// The tags and aggregates to query from a table for one rule.
#[derive(Debug, Clone)]
pub struct Tabulation {
    /// One for each `by`. Like fields, they hold only ASCII letters, digits, `_` and `.`.
    pub tags: Vec<String>,
    /// Each is a function of InfluxQL, and a field.
    pub aggregates: Vec<(&'static str, String)>,
}

/// One batch of rows, as a table holds them.
#[derive(Debug, Default)]
pub struct Sheet {
    /// For each tag: its value in each group, and each row's group index.
    pub tags: BTreeMap<String, (Vec<Json>, Vec<u32>)>,
    /// Each field's numbers, unless they are all 1, and the rows that have one.
    pub fields: BTreeMap<String, (Option<ScalarBuffer<f64>>, BooleanBuffer)>,
}

impl Function {
    /// Returns the InfluxQL aggregate that the metric needs besides `count`, or why InfluxQL cannot compute the metric.
    fn aggregate(self) -> Result<Option<&'static str>, &'static str> {
        match self {
            Self::Count => Ok(None),
            Self::Hits(..) | Self::Sum | Self::Avg => Ok(Some("sum")),
            Self::Min => Ok(Some("min")),
            Self::Max => Ok(Some("max")),
            Self::Stddev => Ok(Some("stddev")),
            Self::Quantile(_) | Self::Delay(_) => Err("InfluxQL's percentiles do not interpolate"),
            Self::Distinct | Self::Duplicates | Self::ApproxDistinct => {
                Err("a table of numbers cannot count distinct values")
            }
            Self::Distribution => Err("InfluxQL cannot compare distributions"),
            _ => Err("its metric is not an aggregate of the rows"),
        }
    }
}

fn tag_name(by: &Sql) -> String {
    let is_plain = |name: &String| {
        name.starts_with(|first: char| first.is_ascii_alphabetic())
            && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_.".contains(&byte))
            && !name.eq_ignore_ascii_case("time")
    };
    by.as_field()
        .filter(is_plain)
        .unwrap_or_else(|| format!("_by_{:012x}", xxh3_64(by.ast.to_string().as_bytes()) >> 16))
}

impl Rule {
    /// Returns how a table can compute the rule, or why it cannot.
    pub fn tabulation(&self) -> Result<Tabulation, &'static str> {
        if self.spec.during.is_some() {
            return Err("it keeps to certain hours");
        }
        let mut aggregates = vec![("count", self.field_name(None))];
        for metric in &self.metrics {
            if let Some(aggregate) = metric.function.aggregate()? {
                aggregates
                    .extend(["count", aggregate].map(|aggregate| (aggregate, self.field_name(Some(metric)))));
            }
        }
        Ok(Tabulation { tags: self.by.iter().map(tag_name).collect(), aggregates })
    }

    /// Returns the name of a metric's field or, without a metric, of the field that all the rule's rows have.
    fn field_name(&self, metric: Option<&Metric>) -> String {
        let text = |sql: &Sql| sql.ast.to_string();
        let holds = metric.map(|metric| {
            let hit = if let Function::Hits(hit, _) = metric.function { Some(hit as u8) } else { None };
            (hit, metric.arguments.first().map(text))
        });
        format!(
            "_{:012x}",
            xxh3_64(serde_json::json!([self.filter.as_ref().map(text), holds]).to_string().as_bytes()) >> 16
        )
    }
}

impl Sheet {
    /// Adds the tags and the fields of one rule.
    pub(crate) fn add(
        &mut self,
        rule: &Rule,
        selection: &Selection<'_>,
        metrics: &[Columns<'_>],
    ) -> Result<(), String> {
        for (position, by) in rule.by.iter().enumerate() {
            self.tags.entry(tag_name(by)).or_insert_with(|| {
                let values = selection
                    .grouping
                    .keys
                    .iter()
                    .map(|(_, key)| key.values().into_iter().nth(position).unwrap_or_default());
                (
                    values.collect(),
                    selection.grouping.ids.clone().unwrap_or_else(|| vec![0; selection.rows.len()]),
                )
            });
        }
        self.fields.insert(rule.field_name(None), (None, selection.rows.clone()));
        for columns in metrics.iter().filter(|columns| columns.metric.function != Function::Count) {
            let (numbers, usable) = if let Function::Hits(hit, _) = columns.metric.function {
                let (used, hits) = columns.hits(hit);
                (hits.iter().map(f64::from).collect(), used.unwrap_or_else(|| selection.rows.clone()))
            } else {
                columns.floats().map_err(|error| error.to_string())?
            };
            self.fields
                .insert(rule.field_name(Some(columns.metric)), (Some(numbers), &usable & &selection.rows));
        }
        Ok(())
    }
}

impl Partial {
    /// The same window with a table's aggregates in place of its own, if the table had all its rows and held them exactly.
    /// `look_up` gives a group's aggregates in the order of the rule's [`Tabulation`].
    pub fn tabulated(
        &self,
        rule: &Rule,
        look_up: impl Fn(&[Json]) -> Option<Vec<Option<f64>>>,
    ) -> Option<Self> {
        let group = |(key, own): (&crate::groups::GroupKey, &Group)| {
            let mut aggregates = look_up(&key.values())?.into_iter();
            let rows = aggregates.next()?.filter(|rows| *rows == own.rows as f64)? as u64;
            let state = |(metric, own): (&Metric, &State)| match metric.function {
                Function::Count => Some(State { used: rows, value: Value::Empty }),
                _ => own.tabulated(aggregates.next()?.unwrap_or(0.0) as u64, aggregates.next()?),
            };
            let states = rule.metrics.iter().zip(&own.states).map(state).collect::<Option<_>>()?;
            Some((key.clone(), Group { rows, states, ..Group::default() }))
        };
        let groups = self.groups.iter().map(group).collect::<Option<_>>()?;
        self.other.is_none().then(|| Self { groups, ..self.clone() })
    }
}

impl State {
    fn tabulated(&self, used: u64, number: Option<f64>) -> Option<Self> {
        let close_to =
            |own: f64| number.filter(|number| (number - own).abs() <= TOLERANCE * own.abs().max(1.0));
        let value = match self.value {
            _ if used != self.used => return None,
            _ if used == 0 => self.value.clone(),
            Value::Number(Number::Int(own)) => Value::Number(Number::Int(
                number.map(|number| number as i128).filter(|number| *number == own)?,
            )),
            Value::Number(Number::Float(own)) => Value::Number(Number::Float(close_to(own)?)),
            Value::Number(own @ Number::Decimal(..)) => {
                close_to(own.as_float()).map(|_| Value::Number(own))?
            }
            Value::Moments(mean, _) if used == 1 => Value::Moments(mean, 0.0),
            Value::Moments(mean, squares) => {
                let freedom = (used - 1) as f64;
                Value::Moments(mean, close_to((squares / freedom).sqrt())?.powi(2) * freedom)
            }
            _ => return None,
        };
        Some(Self { used, value })
    }
}
