//! Computes a metric's state for each group from one batch's columns.

use arrow::array::{Array, ArrayRef, AsArray};
use arrow::buffer::{BooleanBuffer, ScalarBuffer};
use arrow::compute::cast;
use arrow::datatypes::{DataType, Decimal128Type, Field, Float64Type, Int64Type, i256};
use arrow::error::ArrowError;
use arrow::json::writer::make_encoder;
use arrow::util::display::{ArrayFormatter, FormatOptions};
use lancer_decode::Rows;
use xxhash_rust::xxh3::{xxh3_128, xxh3_128_with_seed};

use crate::groups::Selection;
use crate::metric::{Function, Hit, Metric};
use crate::number::Number;
use crate::state::{Approximate, State, Value};
use crate::threshold::Threshold;
use lancer_expr::{Compiled, Sql, is_present, is_true};

/// One metric's view of one batch.
pub(crate) struct Columns<'a> {
    pub(crate) metric: &'a Metric,
    pub(crate) rows: &'a Rows,
    /// The values of its arguments.
    pub(crate) values: Vec<ArrayRef>,
    /// Its first argument.
    pub(crate) first: Option<&'a Compiled>,
    /// Whether the rows' arrival times are meaningful. In a file they are not.
    pub(crate) is_live: bool,
}

impl Columns<'_> {
    /// A state for each group of the selected rows.
    pub(crate) fn gather(&self, selection: &Selection<'_>) -> Result<Vec<State>, ArrowError> {
        let function = self.metric.function;
        let of_all = |value: &dyn Fn() -> Value| {
            selection.count(None).into_iter().map(|used| State { used, value: value() }).collect()
        };
        Ok(match function {
            Function::Hits(hit, _) => {
                let (used, hits) = self.hits(hit);
                let state = |(used, hits): (u64, u64)| State { used, value: Value::Number(hits.into()) };
                selection
                    .count(used.as_ref())
                    .into_iter()
                    .zip(selection.count(Some(&hits)))
                    .map(state)
                    .collect()
            }
            Function::Min | Function::Max | Function::Sum | Function::Avg
                if self.values[0].data_type().is_signed_integer() =>
            {
                let (integers, present) =
                    (cast(&self.values[0], &DataType::Int64)?, is_present(&self.values[0]));
                let values = integers.as_primitive::<Int64Type>().values();
                match function {
                    Function::Min => numbers(selection.fold(values, &present, i64::MAX, i64::min), |min| {
                        Number::Int(min.into())
                    }),
                    Function::Max => numbers(selection.fold(values, &present, i64::MIN, i64::max), |max| {
                        Number::Int(max.into())
                    }),
                    _ => numbers(
                        selection.fold(values, &present, 0, |sum, value| sum + i128::from(value)),
                        Number::Int,
                    ),
                }
            }
            Function::Min | Function::Max | Function::Sum | Function::Avg
                if let DataType::Decimal128(_, scale @ 0..) = *self.values[0].data_type() =>
            {
                let (values, present) =
                    (self.values[0].as_primitive::<Decimal128Type>().values(), is_present(&self.values[0]));
                let exact = |digits| Number::exact(digits, scale as u8);
                match function {
                    Function::Min => numbers(selection.fold(values, &present, i128::MAX, i128::min), exact),
                    Function::Max => numbers(selection.fold(values, &present, i128::MIN, i128::max), exact),
                    _ => numbers(
                        selection
                            .fold(values, &present, i256::ZERO, |sum, value| sum + i256::from_i128(value)),
                        |sum| {
                            sum.to_i128().map_or_else(
                                || Number::Float(format!("{sum}e-{scale}").parse().unwrap_or(f64::NAN)),
                                exact,
                            )
                        },
                    ),
                }
            }
            Function::Min | Function::Max | Function::Sum | Function::Avg => {
                let (values, usable) = self.floats()?;
                let folded = match function {
                    Function::Min => selection.fold(&values, &usable, f64::INFINITY, f64::min),
                    Function::Max => selection.fold(&values, &usable, f64::NEG_INFINITY, f64::max),
                    _ => selection.fold(&values, &usable, 0.0, |sum, value| sum + value),
                };
                numbers(folded, Number::Float)
            }
            Function::Freshness => {
                let newest: Vec<_> = self.times().map(|(time, received)| time.min(received)).collect();
                // In a file, a time far in the future would count as now, and hide how old the other rows are.
                let near = |(time, received): (i64, i64)| {
                    time / 1000 <= received / 1000 + lancer_model::Period::DAY.ms()
                };
                let usable = if self.is_live {
                    BooleanBuffer::new_set(newest.len())
                } else {
                    &!&self.rows.untimed & &self.times().map(near).collect()
                };
                numbers(selection.fold(&newest, &usable, i64::MIN, i64::max), |newest| {
                    Number::Int(newest.into())
                })
            }
            Function::Stddev => states(selection.split(&self.floats()?), |values| {
                // Measured from the first value, so that equal values have a variance of exactly zero.
                let first = values.first().copied().unwrap_or_default();
                let mean =
                    first + values.iter().map(|value| value - first).sum::<f64>() / values.len() as f64;
                Value::Moments(mean, values.iter().map(|value| (value - mean).powi(2)).sum())
            }),
            Function::Distribution if !self.values[0].data_type().is_numeric() => {
                states(selection.split(&self.hashes()?), |hashes| {
                    Value::Categories(hashes.into_iter().collect())
                })
            }
            Function::Quantile(_) | Function::Delay(_) | Function::Distribution => {
                states(selection.split(&self.floats()?), |values| Value::Spread(values.into_iter().collect()))
            }
            Function::Distinct | Function::Duplicates => {
                states(selection.split(&self.hashes()?), |hashes| Value::Exact(hashes.into_iter().collect()))
            }
            Function::ApproxDistinct => states(selection.split(&self.hashes()?), |hashes| {
                Value::Approximate(Approximate::Few(hashes.into_iter().collect()))
            }),
            Function::NewFields | Function::VanishedFields => {
                of_all(&|| Value::Fields(self.rows.present().collect()))
            }
            Function::Unusual if self.rows.has_all_columns => {
                let summaries = crate::summarise::summarise(self.rows, selection).into_iter();
                summaries
                    .map(|summary| State { used: summary.rows, value: Value::Summary(summary.into()) })
                    .collect()
            }
            Function::Count
            | Function::Unusual
            | Function::Late
            | Function::Malformed
            | Function::Lost
            | Function::SinkLag
            | Function::SilentAgents
            | Function::FailingReceivers
            | Function::ProcessingTime => of_all(&|| Value::Empty),
        })
    }

    /// Returns the rows that are not skipped (`None` if that is all rows), and the hits.
    pub(crate) fn hits(&self, hit: Hit) -> (Option<BooleanBuffer>, BooleanBuffer) {
        let wrong_type =
            || self.wrong_in(|name| self.metric.arguments[0].as_field().is_some_and(|field| field == name));
        match (hit, self.values.first()) {
            (Hit::True, Some(values)) => (Some(is_present(values)), is_true(values)),
            (Hit::False, Some(values)) => {
                let (first, mut unjudged) = (self.first, BooleanBuffer::new_unset(values.len()));
                if values.logical_null_count() > 0
                    && let Some(rows) =
                        first.and_then(|first| first.unreadable(&self.rows.batch, &self.rows.written))
                {
                    unjudged = &rows & &!&is_present(values);
                }
                let invalid = &unjudged | &self.unusable();
                let used = &is_present(values) | &invalid;
                (Some(used.clone()), &(&used & &!&is_true(values)) | &invalid)
            }
            (Hit::Missing, Some(values)) => (None, !&(&wrong_type() | &is_present(values))),
            (Hit::WrongType, Some(_)) => (None, wrong_type()),
            (Hit::Undeclared, _) => (None, self.rows.undeclared.clone()),
            (_, None) => (None, self.rows.any_wrong_type.clone()),
        }
    }

    /// The rows with a value of the wrong type in any of some fields.
    fn wrong_in(&self, is_read: impl Fn(&str) -> bool) -> BooleanBuffer {
        let found = self.rows.wrong_type.iter().filter(|(name, _)| is_read(name));
        found.fold(BooleanBuffer::new_unset(self.rows.batch.num_rows()), |all, (_, rows)| &all | rows)
    }

    /// Returns the rows in which the metric's argument needs a value that has the wrong type.
    pub(crate) fn unusable(&self) -> BooleanBuffer {
        self.wrong_in(|name| self.first.is_some_and(|first| first.needs_value_of(name)))
    }

    /// The rows whose own number fails a threshold. Integers and decimals are compared exactly.
    pub(crate) fn past(&self, threshold: &Threshold) -> Result<BooleanBuffer, ArrowError> {
        let (floats, usable) = self.floats()?;
        let number = |row: usize| match self.values.first().map(|values| (values, values.data_type())) {
            Some((values, DataType::Int64)) => {
                Number::Int(values.as_primitive::<Int64Type>().value(row).into())
            }
            Some((values, DataType::Decimal128(_, scale @ 0..))) => {
                Number::exact(values.as_primitive::<Decimal128Type>().value(row), *scale as u8)
            }
            _ => Number::Float(floats[row]),
        };
        Ok(&usable & &BooleanBuffer::collect_bool(floats.len(), |row| !threshold.holds(number(row))))
    }

    fn times(&self) -> impl Iterator<Item = (i64, i64)> {
        self.rows.micros("_time").iter().copied().zip(self.rows.micros("_received").iter().copied())
    }

    /// Returns each row's number, and the rows that have one. With no argument the number is the row's delay, never negative.
    pub(crate) fn floats(&self) -> Result<(ScalarBuffer<f64>, BooleanBuffer), ArrowError> {
        let Some(values) = self.values.first() else {
            let delays =
                self.times().map(|(time, received)| received.saturating_sub(time).max(0) as f64 / 1e6);
            return Ok((delays.collect(), !&self.rows.untimed));
        };
        let floats = cast(values, &DataType::Float64)?.as_primitive::<Float64Type>().values().clone();
        let usable =
            &is_present(values) & &BooleanBuffer::collect_bool(floats.len(), |row| !floats[row].is_nan());
        Ok((floats, usable))
    }

    /// The hash of each row's arguments together, and the rows where none is null.
    pub(crate) fn hashes(&self) -> Result<(Vec<u128>, BooleanBuffer), ArrowError> {
        let (mut hashes, mut present) = self.hashes_of(0)?;
        for argument in 1..self.values.len() {
            let (more, has_more) = self.hashes_of(argument)?;
            for (hash, next) in hashes.iter_mut().zip(more) {
                *hash = xxh3_128([hash.to_le_bytes(), next.to_le_bytes()].as_flattened());
            }
            present = &present & &has_more;
        }
        Ok((hashes, present))
    }

    /// Hashes one argument. A value of the wrong type is hashed by its text.
    fn hashes_of(&self, argument: usize) -> Result<(Vec<u128>, BooleanBuffer), ArrowError> {
        let (mut hashes, present) =
            (hash_column(&self.values[argument])?, is_present(&self.values[argument]));
        let field = || self.metric.arguments[argument].as_field();
        let Some((_, texts)) = self.rows.written.iter().find(|(name, _)| field().as_deref() == Some(name))
        else {
            return Ok((hashes, present));
        };
        let strays = &is_present(texts) & &!&present;
        strays
            .set_indices()
            .for_each(|row| hashes[row] = xxh3_128(texts.as_string::<i32>().value(row).as_bytes()));
        Ok((hashes, &present | &strays))
    }
}

/// Parses text as numbers, to support quoted numbers. Among the `selected` rows, only empty text may fail to parse.
pub(crate) fn numbers_in(
    texts: &ArrayRef,
    selected: &BooleanBuffer,
    argument: &Sql,
) -> Result<ArrayRef, String> {
    let read = |values: &ArrayRef, kind| cast(values, &kind).map_err(|error| error.to_string());
    let texts = read(texts, DataType::Utf8)?;
    let unread = |numbers: &ArrayRef| {
        let rows = &(&is_present(&texts) & selected) & &!&is_present(numbers);
        rows.set_indices().map(|row| texts.as_string::<i32>().value(row)).find(|text| !text.is_empty())
    };
    let integers = read(&texts, DataType::Int64)?;
    if unread(&integers).is_none() {
        return Ok(integers);
    }
    let floats = read(&texts, DataType::Float64)?;
    unread(&floats).map_or(Ok(floats.clone()), |text| {
        Err(format!("`{0}` is not a number in some rows, such as `{text:.40}`; `cast({0} as double)` would skip such rows", argument.ast))
    })
}

/// Hashes a column. A number has the same hash in every type, so that a value is the same before and after its column
/// widens.
fn hash_column(values: &ArrayRef) -> Result<Vec<u128>, ArrowError> {
    let of_integer = |value: i64| xxh3_128_with_seed(&value.to_le_bytes(), 1);
    let of_float = |value: f64| {
        if value as i64 as f64 == value {
            of_integer(value as i64)
        } else {
            xxh3_128_with_seed(&value.to_le_bytes(), 2)
        }
    };
    Ok(match values.data_type() {
        DataType::Utf8 => values
            .as_string::<i32>()
            .iter()
            .map(|text| xxh3_128(text.unwrap_or_default().as_bytes()))
            .collect(),
        kind if kind.is_signed_integer() => cast(values, &DataType::Int64)?
            .as_primitive::<Int64Type>()
            .values()
            .iter()
            .copied()
            .map(of_integer)
            .collect(),
        DataType::Decimal128(_, scale @ 0..) => {
            let of_decimal = |digits: &i128| match Number::exact(*digits, *scale as u8) {
                Number::Int(whole) if let Ok(whole) = whole.try_into() => of_integer(whole),
                short @ Number::Decimal(digits, _) if digits.unsigned_abs() < 10_u128.pow(15) => {
                    of_float(short.as_float())
                }
                Number::Decimal(digits, scale) => {
                    xxh3_128_with_seed(&digits.to_le_bytes(), 3 + u64::from(scale))
                }
                _ => xxh3_128_with_seed(&(digits / 10_i128.pow(*scale as u32)).to_le_bytes(), 3),
            };
            values.as_primitive::<Decimal128Type>().values().iter().map(of_decimal).collect()
        }
        kind @ (DataType::List(_) | DataType::Map(..)) => {
            let (field, options) = (
                Field::new("", kind.clone(), true).into(),
                lancer_decode::json_options().with_explicit_nulls(true),
            );
            let (mut encoder, mut json) = (make_encoder(&field, values, &options)?, Vec::new());
            let hash = |row| {
                json.clear();
                encoder.encode(row, &mut json);
                xxh3_128(&json)
            };
            (0..values.len()).map(hash).collect()
        }
        kind if kind.is_numeric() => cast(values, &DataType::Float64)?
            .as_primitive::<Float64Type>()
            .values()
            .iter()
            .copied()
            .map(of_float)
            .collect(),
        _ => {
            let formatter = ArrayFormatter::try_new(values, &FormatOptions::new().with_null("\0"))?;
            (0..values.len())
                .map(|row| Ok(xxh3_128(formatter.value(row).try_to_string()?.as_bytes())))
                .collect::<Result<_, ArrowError>>()?
        }
    })
}

fn numbers<T>(folded: Vec<(u64, T)>, number: impl Fn(T) -> Number) -> Vec<State> {
    folded
        .into_iter()
        .map(|(used, value)| State {
            used,
            value: if used > 0 { Value::Number(number(value)) } else { Value::Empty },
        })
        .collect()
}

fn states<T>(groups: Vec<Vec<T>>, value: impl Fn(Vec<T>) -> Value) -> Vec<State> {
    groups
        .into_iter()
        .map(|values| State {
            used: values.len() as u64,
            value: if values.is_empty() { Value::Empty } else { value(values) },
        })
        .collect()
}
