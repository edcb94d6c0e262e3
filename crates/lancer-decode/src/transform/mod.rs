//! A stream's `transform`: parse, rename, set and filter, mask, drop and redact, in that order.
//!
//! This file says what each step does to a whole event. [`routes`] works out the same for each key, once, and handles
//! nearly all events, unless the transform parses or redacts. Either way the transform runs before the writer, so a hidden field
//! cannot reach a column, `_extra` or the schema.

mod parse;
mod redact;
mod routes;
mod set;
mod tree;

use std::sync::Arc;

use lancer_expr::Expression;
use lancer_formats::{Decimals, Members, Value};
use lancer_model::{META_COLUMNS, StreamSpec, TimeSpec, TransformSpec, Type, is_within, resolve};
use ring::hmac;
pub(crate) use routes::{ROOT, Route, Routes, Step};
pub(crate) use set::Setter;
use tree::exactly;

/// How many bytes of the HMAC a mask keeps: enough that no two values share a mask.
const MASK_BYTES: usize = 16;

/// A transform that is ready to be applied.
#[derive(Debug)]
pub struct Transform {
    spec: TransformSpec,
    time: TimeSpec,
    key: Option<hmac::Key>,
    steps: Vec<parse::Step>,
    redactor: redact::Redactor,
    /// The expression of each field that is set, and then the filter's.
    expressions: Vec<Expression>,
    /// The event fields that the expressions read, each with its declared type.
    taps: Vec<(String, Option<Type>)>,
    reads_time: bool,
}

/// A step's key, and what is wrong with it.
type Fault = (&'static str, String);

impl Transform {
    /// `None` if the stream has no transform. `look_up` resolves the reference in a mask's key.
    pub fn new<F: Default>(
        stream: &StreamSpec<F>,
        look_up: fn(&str) -> Result<String, String>,
    ) -> Result<Option<Arc<Self>>, String> {
        let spec = stream.transform.clone();
        let key = match spec.mask.as_ref().map(|mask| resolve(&mask.key, look_up)).transpose() {
            Ok(Some(key)) if key.is_empty() => {
                return Err("the mask has no key; write `mask: {fields: […], key: …}`".into());
            }
            key => key.map_err(|problem| format!("the mask has no key: {problem}"))?,
        };
        let key = key.map(|key| hmac::Key::new(hmac::HMAC_SHA256, key.as_bytes()));
        let (steps, redactor, expressions) =
            Self::compile(&spec).map_err(|(key, problem)| format!("in `{key}`, {problem}"))?;
        let read = std::collections::BTreeSet::from_iter(expressions.iter().flat_map(Expression::fields));
        // A declared type describes the transform's output, so it says nothing about a field that is replaced.
        let declared = |name: &String| {
            stream
                .schema
                .get(name)
                .copied()
                .filter(|kind| !kind.is_container() && !spec.set.contains_key(name) && !spec.hides(name))
        };
        let own = read.iter().filter(|name| META_COLUMNS.iter().all(|(lancers, _)| lancers != name));
        let (taps, reads_time) =
            (own.map(|name| (name.clone(), declared(name))).collect(), read.contains("_time"));
        Ok((!spec.is_empty()).then(|| {
            Arc::new(Self {
                spec,
                time: stream.time.clone(),
                key,
                steps,
                redactor,
                expressions,
                taps,
                reads_time,
            })
        }))
    }

    /// Runs the checks that need no mask key. An error names the faulty step.
    pub fn check(spec: &TransformSpec) -> Result<(), Fault> {
        Self::compile(spec).map(drop)
    }

    fn compile(spec: &TransformSpec) -> Result<(Vec<parse::Step>, redact::Redactor, Vec<Expression>), Fault> {
        let sql =
            spec.set.values().map(|sql| ("set", sql)).chain(spec.filter.iter().map(|sql| ("filter", sql)));
        let expressions: Vec<_> = sql
            .map(|(key, sql)| Expression::parse(sql).map_err(|problem| (key, problem.to_string())))
            .collect::<Result<_, _>>()?;
        let mut filtered = expressions[spec.set.len()..].iter().flat_map(Expression::fields);
        if let Some(field) = filtered.find(|field| spec.set.contains_key(field)) {
            return Err(("filter", format!("`{field}` has not been set yet; use its expression here too")));
        }
        let steps = spec
            .parse
            .iter()
            .map(parse::Step::new)
            .collect::<Result<_, _>>()
            .map_err(|problem| ("parse", problem))?;
        Ok((steps, redact::Redactor::new(&spec.redact).map_err(|problem| ("redact", problem))?, expressions))
    }

    /// Whether any text of an event may matter, so that no key can be dealt with by itself.
    #[inline]
    pub(crate) fn reads_all_text(&self) -> bool {
        !self.steps.is_empty() || !self.spec.redact.is_empty()
    }

    pub(crate) fn has_filter(&self) -> bool {
        self.spec.filter.is_some()
    }

    pub(crate) fn redact(&self, value: &mut Value<'_>) {
        if !self.spec.redact.is_empty() {
            self.redactor.value(value);
        }
    }

    pub(crate) fn targets(&self) -> impl Iterator<Item = &String> {
        self.spec.set.keys()
    }

    /// Returns how to compare a rename's old name with keys: ignoring letter case if the new name is hidden.
    fn likeness(&self, to: &str) -> fn(&str, &str) -> bool {
        if self.spec.hides(to) { str::eq_ignore_ascii_case } else { exactly }
    }

    /// Applies all renames at once, so that two fields can swap names.
    pub(crate) fn rename(&self, event: &mut Members<'_>) {
        let take =
            |(from, to): (&String, _)| (to, tree::take(event, from, self.likeness(String::as_str(to))));
        let taken = Vec::from_iter(self.spec.rename.iter().map(take));
        // A value inside an array cannot move, so it is hidden where it is.
        for (from, to) in self.spec.rename.iter().filter(|(_, to)| self.spec.hides(to)) {
            match self.spec.drop.iter().any(|field| is_within(to, field)) {
                true => tree::retain_all(event, from, &|_| false),
                false => self.mask(event, from),
            }
        }
        for (to, values) in taken {
            values.into_iter().for_each(|value| tree::put(event, to, value));
        }
    }

    /// Replaces each field that is set with its value, or removes it if that is null.
    pub(crate) fn set(&self, event: &mut Members<'_>, values: impl Iterator<Item = Value<'static>>) {
        for (field, value) in self.targets().zip(values) {
            tree::take(event, field, exactly);
            if !value.is_null() {
                tree::put(event, field, value);
            }
        }
    }

    pub(crate) fn hide(&self, event: &mut Members<'_>) {
        self.spec.masked().iter().for_each(|field| self.mask(event, field));
        self.spec.drop.iter().for_each(|field| tree::retain_all(event, field, &|_| false));
        if !self.spec.redact.is_empty() {
            self.redactor.members(event);
        }
    }

    fn mask(&self, event: &mut Members<'_>, field: &str) {
        let mask_one = |value: &mut Value<'_>| {
            if let Some(mask) = self.mask_of(value) {
                *value = Value::Text(String::from_utf8_lossy(&mask).into_owned().into());
            }
        };
        tree::retain_all(event, field, &|value| {
            match tree::open_array(value) {
                Some(items) => items.iter_mut().for_each(mask_one),
                None => mask_one(value),
            }
            true
        });
    }

    /// Returns a value's mask. A string is hashed by its contents and anything else by its JSON, so `42` and `"42"` agree.
    /// `None` for a null and an empty string, which stay missing.
    pub(crate) fn mask_of(&self, value: &Value<'_>) -> Option<[u8; 2 * MASK_BYTES]> {
        let (mut room, mut json) = (String::new(), Vec::new());
        let bytes = if value.is_container() {
            value.write_json(Decimals::Text, &mut json);
            &json
        } else {
            value.spell(&mut room)?.0.as_bytes()
        };
        let hash = hmac::sign(self.key.as_ref().filter(|_| !bytes.is_empty())?, bytes);
        Some(std::array::from_fn(|at| {
            b"0123456789abcdef"[usize::from(hash.as_ref()[at / 2] >> (4 - at % 2 * 4) & 15)]
        }))
    }
}

#[cfg(test)]
mod tests;
