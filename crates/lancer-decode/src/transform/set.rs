//! `set` and `filter`: SQL on columns of an event's own fields, those that are about to be hidden included.
//!
//! The fields that it reads are tapped into scratch columns, which are never stored. Hidden fields have no column
//! to take a type from, so each value has its declared type, or else its own. Rows whose values have the same types
//! are evaluated together, and so what is made of an event depends on that event alone. An array or an object is its
//! JSON text, unless the expression looks inside it.

use std::collections::HashMap;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, RecordBatch, RecordBatchOptions, UInt32Array};
use arrow::compute::take;
use arrow::datatypes::{Field, Schema, SchemaRef};
use lancer_expr::TypedExpression;
use lancer_formats::{Decimals, Members, Source, Value, is_plain_number, time};
use lancer_model::{MAX_DIGITS, META_COLUMNS, TimeSpec, Type};

use super::{Transform, tree};
use crate::column::Builder;
use crate::number::{self, Number};
use crate::writer::{Fit, Times, fit};
use crate::{Decoder, Outgrown, Projection, Provenance, rows, values_of};

/// The most plans that are cached: one for each expression and combination of input types.
const MAX_PLANS: usize = 1024;

pub(crate) struct Setter {
    transform: Arc<Transform>,
    taps: Vec<Tap>,
    pub(crate) times: Times,
    /// The plans, by a target's position and the types of the fields that it reads. `None` where the types are invalid.
    plans: HashMap<(usize, SchemaRef), Option<TypedExpression>>,
    room: String,
}

/// The values of one field, as text.
#[derive(Default)]
struct Tap {
    cells: Vec<Cell>,
    text: String,
}

#[derive(Clone, Copy, Default)]
struct Cell {
    is_taken: bool,
    /// `None` for a null.
    kind: Option<Type>,
    /// For an array or an object, the [`shape_of`] its text.
    shape: u64,
    start: u32,
    end: u32,
}

/// The values of one expression.
pub(crate) struct Output {
    /// The values of each group of rows, unless the expression failed there.
    groups: Vec<Option<ArrayRef>>,
    /// Each row's group, and its position there. Empty if there is one group.
    places: Vec<(u32, u32)>,
}

impl Output {
    pub(crate) fn is_all_null(&self) -> bool {
        self.groups.iter().flatten().all(|values| values.logical_null_count() == values.len())
    }

    /// Returns each row's value. A non-finite number is null, as a failure is.
    pub(crate) fn values<'a>(&'a self) -> impl Fn(usize) -> Value<'a> {
        let groups = Vec::from_iter(self.groups.iter().map(|values| values.as_deref().map(values_of)));
        move |row| {
            let (group, at) =
                self.places.get(row).map_or((0, row), |(group, at)| (*group as usize, *at as usize));
            match groups[group].as_ref().map(|value_of| value_of(at)) {
                Some(Value::Float(number)) if !number.is_finite() => Value::Null,
                value => value.unwrap_or(Value::Null),
            }
        }
    }

    pub(crate) fn to_values(&self, rows: usize) -> Vec<Value<'static>> {
        (0..rows).map(self.values()).map(Value::into_owned).collect()
    }
}

impl Setter {
    /// `None` if nothing is set or filtered.
    pub(crate) fn new(transform: Arc<Transform>) -> Option<Self> {
        let (taps, times, plans, room) = Default::default();
        (!transform.expressions.is_empty()).then_some(Self { transform, taps, times, plans, room })
    }

    pub(crate) fn begin(&mut self, rows: usize) {
        self.taps.resize_with(self.transform.taps.len(), Tap::default);
        self.taps
            .iter_mut()
            .for_each(|tap| *tap = Tap { cells: vec![Cell::default(); rows], text: String::new() });
        self.times = Times::new(rows);
    }

    pub(crate) fn abort(&mut self, row: usize) {
        self.taps.iter_mut().for_each(|tap| tap.cells[row] = Cell::default());
        self.times.clear(row);
    }

    /// Taps all the fields that the expressions read, from an event that has been through its renames.
    pub(crate) fn read(&mut self, event: &Members<'_>, row: usize, clock: &mut time::Reader) {
        let transform = self.transform.clone();
        for (tap, (field, _)) in transform.taps.iter().enumerate() {
            tree::get(event, field).and_then(|value| self.tap(tap, row, &value));
        }
        if transform.reads_time {
            let nested =
                time::nested_fields(&transform.time).filter_map(|path| Some((path, tree::get(event, path)?)));
            for (path, value) in
                nested.chain(event.0.iter().rev().map(|(key, value)| (&**key, value.clone())))
            {
                time::rank(&transform.time, path)
                    .into_iter()
                    .for_each(|rank| self.tap_time(rank, row, &value, clock));
            }
        }
    }

    #[inline]
    pub(crate) fn tap_time(&mut self, rank: u8, row: usize, value: &Value<'_>, clock: &mut time::Reader) {
        self.times.read(row, rank, value, clock);
    }

    /// Keeps a value. `None` if the row has one already.
    pub(crate) fn tap(&mut self, tap: usize, row: usize, value: &Value<'_>) -> Option<()> {
        let (Tap { cells, text }, declared) = (&mut self.taps[tap], self.transform.taps[tap].1);
        let start = text.len() as u32;
        let kind = match value.spell(&mut self.room).filter(|_| declared != Some(Type::Json)) {
            _ if value.is_null() => None,
            Some((spelled, source)) => {
                text.push_str(spelled);
                Some(match value {
                    Value::Decimal(.., 0) => type_of(spelled, source),
                    Value::Decimal(.., scale) => Type::Decimal(MAX_DIGITS, *scale),
                    _ => type_of(spelled, source),
                })
            }
            None => {
                let mut json = Vec::new();
                value.write_json(Decimals::Text, &mut json);
                text.push_str(&String::from_utf8_lossy(&json));
                Some(Type::Json)
            }
        };
        let cell = Cell {
            is_taken: true,
            kind,
            shape: if kind == Some(Type::Json) { shape_of(&text[start as usize..]) } else { 0 },
            start,
            end: text.len() as u32,
        };
        (!std::mem::replace(&mut cells[row], cell).is_taken).then_some(())
    }

    /// The values of each expression, for rows that came in these runs.
    pub(crate) fn evaluate(
        &mut self,
        runs: &[Provenance],
        rows: usize,
        clock: &mut time::Reader,
    ) -> Vec<Output> {
        let transform = self.transform.clone();
        self.times.join(clock);
        let output = |(target, expression): (usize, &lancer_expr::Expression)| {
            let fields = expression.fields();
            let taps =
                Vec::from_iter((0..self.taps.len()).filter(|tap| fields.contains(&transform.taps[*tap].0)));
            let own = META_COLUMNS.iter().filter(|(name, _)| fields.contains(*name));
            let own = Vec::from_iter(
                own.filter_map(|(name, _)| Some((*name, rows::own_column(name, runs, &self.times, rows)?))),
            );
            let (groups, mut places) = (self.groups(&taps, rows), Vec::new());
            if groups.len() > 1 {
                places.resize(rows, (0, 0));
                for (members, group) in groups.iter().zip(0..) {
                    members.iter().zip(0..).for_each(|(row, at)| places[*row as usize] = (group, at));
                }
            }
            let groups = groups
                .into_iter()
                .map(|members| self.evaluate_group(target, &taps, &own, members, clock))
                .collect();
            Output { groups, places }
        };
        transform.expressions.iter().enumerate().map(output).collect()
    }

    fn kind_at(&self, tap: usize, row: u32) -> Option<Type> {
        self.transform.taps[tap].1.or(self.taps[tap].cells[row as usize].kind)
    }

    /// The rows, in groups in which each of some taps has one type.
    fn groups(&self, taps: &[usize], rows: usize) -> Vec<Vec<u32>> {
        let split = |groups: Vec<Vec<u32>>, tap: &usize| {
            let mut finer = Vec::new();
            for mut rest in groups {
                let sort = |row: &u32| (self.kind_at(*tap, *row), self.taps[*tap].cells[*row as usize].shape);
                while let Some(first) = rest.first().map(sort) {
                    let others = rest.extract_if(.., |row| sort(row) != first).collect();
                    finer.push(std::mem::replace(&mut rest, others));
                }
            }
            finer
        };
        taps.iter().fold(Vec::from_iter((rows > 0).then(|| (0..rows as u32).collect())), split)
    }

    fn evaluate_group(
        &mut self,
        target: usize,
        taps: &[usize],
        own: &[(&str, ArrayRef)],
        rows: Vec<u32>,
        clock: &mut time::Reader,
    ) -> Option<ArrayRef> {
        let kinds = Vec::from_iter(taps.iter().filter_map(|tap| Some((*tap, self.kind_at(*tap, rows[0])?))));
        let (options, indices) =
            (RecordBatchOptions::new().with_row_count(Some(rows.len())), UInt32Array::from(rows.clone()));
        for looks_inside in [false, true] {
            let tapped = kinds.iter().filter_map(|(tap, kind)| {
                let values = match kind {
                    Type::Json if looks_inside => self.taps[*tap].opened(&rows)?,
                    _ => self.taps[*tap].column(*kind, &rows, clock),
                };
                Some((self.transform.taps[*tap].0.as_str(), values))
            });
            let own =
                own.iter().filter_map(|(name, values)| Some((*name, take(values, &indices, None).ok()?)));
            let (fields, columns): (Vec<_>, Vec<_>) = tapped
                .chain(own)
                .map(|(name, values)| (Field::new(name, values.data_type().clone(), true), values))
                .unzip();
            let batch =
                RecordBatch::try_new_with_options(Schema::new(fields).into(), columns, &options).ok()?;
            if self.plans.len() >= MAX_PLANS {
                self.plans.clear();
            }
            let plan = || self.transform.expressions[target].compile(batch.schema_ref()).ok();
            if let Some(plan) = self.plans.entry((target, batch.schema())).or_insert_with(plan) {
                return plan.evaluate(&batch).ok();
            }
        }
        None
    }
}

impl Tap {
    /// Some rows' arrays or objects, in the type that suits them all. `None` if there is nothing in them.
    fn opened(&self, rows: &[u32]) -> Option<ArrayRef> {
        let run = Provenance { events: rows.len(), received_ms: 0, producer: 0, first_seq: 0 };
        let (mut schema, projection) =
            (lancer_model::Schema::default(), Projection::Only(["value".into()].into()));
        loop {
            let decoded =
                Decoder::new(&schema, &TimeSpec::default(), &projection).decode_fields(run, &|at, fields| {
                    let cell = self.cells[rows[at] as usize];
                    fields.push(
                        "value",
                        cell.kind.map_or(Value::Null, |_| {
                            Value::Json(&self.text[cell.start as usize..cell.end as usize])
                        }),
                    );
                    Ok(())
                });
            match decoded {
                Ok(rows) => return rows.batch.columns().first().cloned(),
                Err(Outgrown(larger)) => schema = larger,
            }
        }
    }
    /// Converts some rows' values to a type. A value that does not fit is null.
    fn column(&self, kind: Type, rows: &[u32], clock: &mut time::Reader) -> ArrayRef {
        let mut column = Builder::new(rows.len(), 0);
        for (at, cell) in rows.iter().map(|row| self.cells[*row as usize]).enumerate() {
            let text = &self.text[cell.start as usize..cell.end as usize];
            let source = match cell.kind {
                None => continue,
                Some(Type::Json) if kind != Type::Json => continue,
                Some(Type::String) => Source::Text,
                Some(_) => Source::Literal,
            };
            column.put_fit(at, text, fit(kind, true, text, source, clock));
        }
        column.finish(kind, rows.len())
    }
}

impl Builder {
    /// Stores what has become of a text, if it fits.
    pub(crate) fn put_fit(&mut self, at: usize, text: &str, fit: Fit<'_>) {
        match fit {
            Fit::Word(word) | Fit::Near(word) => self.put_word(at, word),
            Fit::Digits(digits) => self.put_decimal(at, digits),
            Fit::Bytes(bytes) => self.put_text(at, &bytes, bytes.len()),
            Fit::AsWritten => self.put_text(at, text.as_bytes(), text.len()),
            Fit::Widen(_) | Fit::Pin | Fit::WrongType => {}
        }
    }
}

/// A bit for each kind of value at each depth of some JSON. Values with the same bits can share a column.
fn shape_of(json: &str) -> u64 {
    let (mut shape, mut depth, mut bytes) = (0, 0_u32, json.bytes().peekable());
    while let Some(byte) = bytes.next() {
        let kind = match byte {
            b'"' => {
                while bytes
                    .next()
                    .is_some_and(|byte| byte != b'"' && (byte != b'\\' || bytes.next().is_some()))
                {
                }
                if bytes.peek() == Some(&b':') { 6 } else { 0 }
            }
            b'0'..=b'9' => 1,
            b'.' => 2,
            b't' | b'f' => 3,
            b'[' => 4,
            b'{' => 5,
            _ => 6,
        };
        shape |= u64::from(kind < 6) << (6 * depth.min(9) + kind % 6);
        depth = (depth + u32::from(matches!(byte, b'[' | b'{')))
            .saturating_sub(matches!(byte, b']' | b'}').into());
    }
    shape
}

/// The type that a scalar has by itself.
fn type_of(text: &str, source: Source) -> Type {
    match source {
        Source::Text => Type::String,
        _ if matches!(text, "true" | "false") => Type::Bool,
        Source::Untyped if !is_plain_number(text) => Type::String,
        // More digits than any float has, as in an amount from a Parquet file.
        _ if text.len() > 17
            && let Some(Number::Rounded(_)) = number::whole(text)
            && let Some(kind @ Type::Decimal(_, ..=9)) = number::decimal(text).map(number::Decimal::kind) =>
        {
            kind
        }
        _ if text.bytes().any(|byte| matches!(byte, b'.' | b'e' | b'E')) => Type::Float,
        _ if text.len() < 19 || text.parse::<i64>().is_ok() => Type::Int,
        _ => Type::String,
    }
}
