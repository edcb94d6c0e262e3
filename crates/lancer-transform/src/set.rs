//! `set`: SQL over an event's own fields, those that are about to be hidden included.
//!
//! Hidden fields have no column to take a type from, so each value has its declared type, or else its
//! own. Events whose values have the same types are decoded and evaluated together.

use std::borrow::Cow;
use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use arrow::array::{Array, ArrayRef};
use arrow::datatypes::Field;
use arrow::json::writer::{EncoderOptions, make_encoder};
use lancer_decode::{Decoder, Input, Projection, Provenance, arrow_schema, time_rank};
use lancer_expr::{Expression, Problem, TypedExpression};
use lancer_formats::Texts;
use lancer_model::{META_COLUMNS, Schema, StreamSpec, TimeSpec, Type};

use crate::tree::{Members, Node, exactly};

/// The most mixes of types whose plans are kept.
const MAX_PLANS: usize = 256;

pub(crate) struct Setter {
    /// Each field that is set, with its expression.
    targets: Vec<(String, Expression)>,
    /// The event's fields that they use, each with its declared type.
    fields: Vec<(String, Option<Type>)>,
    projection: BTreeSet<String>,
    time: TimeSpec,
    plans: HashMap<Signature, Plan>,
}

/// The type of each field, or `None` where an event lacks it.
type Signature = Vec<Option<Type>>;

struct Plan {
    decoder: Decoder,
    /// `None` where the types make no sense, so that the value is null.
    expressions: Vec<Option<TypedExpression>>,
}

/// The events of one signature, cut down to the fields that are used.
#[derive(Default)]
struct Group {
    positions: Vec<usize>,
    json: Texts,
    provenance: Vec<Provenance>,
}

/// Where the cut-down events have their time. No field is called so.
const TIME_KEY: &str = "event time";

impl Setter {
    pub(crate) fn new<F: Default>(stream: &StreamSpec<F>) -> Result<Self, Problem> {
        let targets =
            stream.transform.set.iter().map(|(field, sql)| Ok((field.clone(), Expression::parse(sql)?)));
        let targets: Vec<_> = targets.collect::<Result<_, _>>()?;
        let projection: BTreeSet<_> =
            targets.iter().flat_map(|(_, expression)| expression.fields()).collect();
        // A declared type is that of what comes out, which says nothing of a field that is replaced.
        let declared = |name: &String| {
            stream.schema.get(name).copied().filter(|kind| {
                *kind != Type::Struct
                    && !stream.transform.set.contains_key(name)
                    && !stream.transform.hides(name)
            })
        };
        let fields = projection.iter().filter(|name| META_COLUMNS.iter().all(|(own, _)| own != name));
        Ok(Self {
            fields: fields.map(|name| (name.clone(), declared(name))).collect(),
            targets,
            projection,
            time: stream.time.clone(),
            plans: HashMap::new(),
        })
    }

    pub(crate) fn apply(&mut self, events: &mut [Option<Members<'_>>], provenance: &[Provenance]) {
        if self.targets.is_empty() {
            return;
        }
        let origins = provenance.iter().flat_map(|run| {
            (0..run.events as u64).map(|at| Provenance { events: 1, first_seq: run.first_seq + at, ..*run })
        });
        let mut groups = HashMap::<Signature, Group>::new();
        for (position, (event, origin)) in events.iter_mut().zip(origins).enumerate() {
            let Some(event) = event else { continue };
            let values: Vec<_> =
                self.fields.iter().map(|(name, _)| event.get(name).filter(|json| json != "null")).collect();
            let signature = values
                .iter()
                .zip(&self.fields)
                .map(|(json, (_, declared))| declared.or(json.as_deref().map(type_of)));
            let (time, group) = (self.time_of(event), groups.entry(signature.collect()).or_default());
            group.json.push(|out| {
                let names = self.fields.iter().map(|(name, _)| name.as_str()).chain([TIME_KEY]);
                let members = names
                    .zip(values.into_iter().chain([time]))
                    .filter_map(|(name, json)| Some((name, Node::Raw(json?))));
                members.collect::<Members<'_>>().write(out);
            });
            group.positions.push(position);
            group.provenance.push(origin);
        }
        for (signature, group) in groups {
            let (positions, columns) = self.evaluate(signature, group);
            for ((field, _), values) in self.targets.iter().zip(columns) {
                let mut values = values.map(|values| to_json(&values)).unwrap_or_default().into_iter();
                for position in &positions {
                    let (Some(event), value) = (&mut events[*position], values.next().flatten()) else {
                        continue;
                    };
                    event.take(field, exactly);
                    value.into_iter().for_each(|json| event.put(field, Node::Raw(json.into())));
                }
            }
        }
    }

    /// The JSON of an event's time, if `_time` is used.
    fn time_of<'a>(&self, event: &mut Members<'a>) -> Option<Cow<'a, str>> {
        self.projection.contains("_time").then_some(())?;
        let usual = || {
            event
                .keys()
                .filter_map(|key| Some((time_rank(&self.time, key)?, key)))
                .min()
                .map(|(_, key)| key.to_owned())
        };
        let field = self.time.field.clone().or_else(usual)?;
        event.get(&field)
    }

    /// Each expression's values, and the positions of the events that they are for.
    fn evaluate(&mut self, signature: Signature, mut group: Group) -> (Vec<usize>, Vec<Option<ArrayRef>>) {
        if !self.plans.contains_key(&signature) {
            if self.plans.len() >= MAX_PLANS {
                self.plans.clear();
            }
            self.plans.insert(signature.clone(), self.plan(&signature));
        }
        let input =
            Input { text: &group.json.bytes, spans: &group.json.spans, provenance: &group.provenance };
        let Some((Ok(rows), plan)) =
            self.plans.get_mut(&signature).map(|plan| (plan.decoder.decode(input), &*plan))
        else {
            return (group.positions, self.targets.iter().map(|_| None).collect());
        };
        rows.malformed.iter().rev().for_each(|bad| _ = group.positions.remove(bad.event));
        (
            group.positions,
            plan.expressions
                .iter()
                .map(|expression| expression.as_ref()?.evaluate(&rows.batch).ok())
                .collect(),
        )
    }

    fn plan(&self, signature: &Signature) -> Plan {
        let mut schema = Schema::default();
        let present =
            self.fields.iter().zip(signature).filter_map(|((name, _), kind)| Some((name.as_str(), (*kind)?)));
        for (name, kind) in present.chain([(TIME_KEY, Type::Json)]) {
            schema.add_as_it_is(name, kind);
        }
        let projection = Projection::Only(self.projection.clone());
        let arrow = arrow_schema(&schema, &projection);
        Plan {
            decoder: Decoder::new(
                &schema,
                &TimeSpec { field: Some(TIME_KEY.into()), ..self.time.clone() },
                &projection,
            ),
            expressions: self.targets.iter().map(|(_, expression)| expression.compile(&arrow).ok()).collect(),
        }
    }
}

fn type_of(json: &str) -> Type {
    match json.as_bytes()[0] {
        b'"' => Type::String,
        b't' | b'f' => Type::Bool,
        b'{' | b'[' => Type::Json,
        _ if json.contains(['.', 'e', 'E']) => Type::Float,
        _ if json.parse::<i64>().is_ok() => Type::Int,
        _ => Type::String,
    }
}

fn to_json(values: &ArrayRef) -> Vec<Option<String>> {
    let (field, options) =
        (Arc::new(Field::new("", values.data_type().clone(), true)), EncoderOptions::default());
    let Ok(mut encoder) = make_encoder(&field, values, &options) else { return Vec::new() };
    let text = |row| {
        let mut json = Vec::new();
        (!encoder.is_null(row)).then(|| encoder.encode(row, &mut json))?;
        String::from_utf8(json).ok()
    };
    (0..values.len()).map(text).collect()
}
