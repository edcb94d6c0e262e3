//! Describes an input's fields, and suggests rules that more of the same data will pass.
//!
//! Every figure is a metric of the rule language, so what is suggested is what a check will find.

use std::collections::BTreeMap;
use std::fmt::Write;
use std::ops::ControlFlow;
use std::sync::Mutex;

use lancer_decode::{Projection, Rows};
use lancer_model::api::{RuleResult, plain, rounded};
use lancer_model::{RuleSpec, Schema, Type, yaml};
use lancer_rules::{Cut, Evaluator, Partials, Past, Rule, judge_all};
use serde::Serialize;

use crate::check::count;
use crate::format::Kind;
use crate::scan::Pass;
use crate::suggest::{Field, Spread};
use crate::{Error, Inputs, Result, lock};

const WHOLE: [&str; 2] = ["count() > 0", "malformed_count() = 0"];
/// In a window with fewer rows, a few odd ones are a large share.
const MIN_ROWS: u64 = 100;
const SHAPES: [&str; 5] = ["is_email", "is_url", "is_uuid", "is_ip", "is_timestamp"];

/// A description of an input's fields, and suggested rules.
#[derive(Debug, Serialize)]
pub struct Profile {
    /// How many rows were read.
    pub rows: u64,
    fields: Vec<Field>,
    /// The ambiguous CSV columns, declared as text so that a check does not refuse them.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    schema: BTreeMap<String, Type>,
    /// The rules that it suggests.
    pub rules: Vec<RuleSpec>,
}

/// Reads the inputs three times: for their columns, for their figures, and for what those suggest.
pub fn profile(inputs: &Inputs) -> Result<Profile> {
    let pass = Pass { input: None, projection: Projection::All, schema: None, is_ordered: false };
    let (_, scanned) = inputs.scan(pass, || (), |(), _| ControlFlow::Continue(()))?;
    scanned.warn(inputs);
    let (schema, rows) = (&scanned.schema, scanned.rows);
    if rows == 0 {
        return Err(Error("there are no rows to describe".into()));
    }
    let columns: Vec<_> = (0..schema.columns().len())
        .filter(|at| !schema.is_repeated(*at))
        .map(|at| (schema.path(at), schema.columns()[at].kind))
        .filter(|(_, kind)| *kind != Type::Struct)
        .collect();
    let metrics = |(name, kind): &(String, Type)| {
        let sql = identifier(name);
        let mut metrics = vec![format!("missing_count({sql})"), format!("approx_distinct({sql})")];
        match kind {
            Type::Int | Type::Float | Type::Decimal(..) => {
                metrics.extend(["min", "median", "max"].map(|metric| format!("{metric}({sql})")))
            }
            Type::String => metrics.extend(SHAPES.map(|shape| format!("invalid_count({shape}({sql}))"))),
            _ => {}
        }
        metrics.iter().map(|metric| RuleSpec::new(&format!("{metric} > 0"))).collect()
    };
    let field = |((name, kind), results): ((String, Type), Vec<Vec<RuleResult>>)| {
        let value = |at: usize| results.get(at).and_then(|results| results[0].value.clone());
        let (count, number) = (
            |at| value(at).and_then(|value| value.as_u64()),
            |at| value(at).filter(|_| kind != Type::String),
        );
        let shape = SHAPES
            .into_iter()
            .zip(2..)
            .find(|(_, at)| kind == Type::String && count(*at) == Some(0))
            .map(|(shape, _)| shape);
        Field {
            wrong_type: scanned.wrong_type.get(&name).copied().unwrap_or(0),
            missing: count(0).unwrap_or(0),
            distinct: count(1).unwrap_or(0).min(rows),
            min: number(2),
            median: number(3),
            max: number(4),
            sql: identifier(&name),
            values: Vec::new(),
            spread: Spread::default(),
            name,
            kind,
            shape,
        }
    };
    let measured = measure(inputs, columns.iter().map(metrics).collect())?;
    let mut fields: Vec<_> = columns.into_iter().zip(measured).map(field).collect();

    let follow_ups =
        quarters(inputs, fields.iter().map(|field| field.follow_ups(rows)).collect(), (rows, schema))?;
    for (field, results) in fields.iter_mut().zip(follow_ups) {
        field.take_in(results);
    }
    let whole = WHOLE.into_iter().take(1 + usize::from(scanned.malformed == 0)).map(str::to_owned);
    let checks = whole.chain(fields.iter().zip(0..).flat_map(|(field, at)| field.suggest(rows, at == 0)));
    let sheets = inputs
        .sources
        .iter()
        .filter_map(|source| if let Kind::Csv(sheet) = &source.kind { Some(sheet) } else { None });
    let schema =
        sheets.flat_map(|sheet| sheet.doubtful()).map(|name| (name.to_owned(), Type::String)).collect();
    // A stream accepts up to a thousand rules.
    Ok(Profile { rows, schema, rules: checks.take(990).map(|check| RuleSpec::new(&check)).collect(), fields })
}

fn parse(specs: &[Vec<RuleSpec>]) -> Result<Vec<(Rule, Cut)>> {
    let parse = |spec: &RuleSpec| {
        let rule = Rule::parse(spec)
            .map_err(|problem| Error(format!("cannot measure {}: {problem}", spec.check)))?;
        Ok((rule.offline(), Cut::Whole))
    };
    specs.iter().flatten().map(parse).collect()
}

fn judge((rule, cut): &(Rule, Cut), partials: Partials) -> Vec<RuleResult> {
    judge_all(rule, cut, &Default::default(), partials, Past::new(), 0).remove(0).results
}

/// Runs each field's rules, and returns their results.
fn measure(inputs: &Inputs, specs: Vec<Vec<RuleSpec>>) -> Result<Vec<Vec<Vec<RuleResult>>>> {
    let rules = parse(&specs)?;
    let partials = if rules.is_empty() { Vec::new() } else { count(inputs, None, &rules, None)?.0 };
    let mut results = rules.iter().zip(partials).map(|(rule, partials)| judge(rule, partials));
    Ok(specs.iter().map(|specs| results.by_ref().take(specs.len()).collect()).collect())
}

/// Like `measure`, for each quarter of the rows in order, and then for all the rows.
fn quarters(
    inputs: &Inputs,
    specs: Vec<Vec<RuleSpec>>,
    (all, schema): (u64, &Schema),
) -> Result<Vec<Vec<[Vec<RuleResult>; 5]>>> {
    let rules = parse(&specs)?;
    let evaluator = Evaluator::new(rules.clone());
    let pass = Pass {
        input: None,
        projection: evaluator.projection(),
        schema: Some(schema.clone()),
        is_ordered: true,
    };
    let counted = Mutex::new((evaluator, vec![<[Partials; 4]>::default(); rules.len()], 0));
    let add = |(): &mut (), rows: &Rows| {
        let ((evaluator, partials, done), count) = (&mut *lock(&counted), rows.batch.num_rows() as u64);
        let quarter_of = |row: u64| (4 * (*done + row) / all).min(3);
        for quarter in quarter_of(0)..=quarter_of(count.saturating_sub(1)) {
            if let Ok(own) = rows.clone().filter((0..count).map(|row| quarter_of(row) == quarter).collect()) {
                evaluator.add(&own, partials.iter_mut().map(|all| &mut all[quarter as usize]).enumerate());
            }
        }
        *done += count;
        ControlFlow::Continue(())
    };
    inputs.scan(pass, || (), add)?;
    let partials = std::mem::take(&mut lock(&counted).1);
    let mut results = rules.iter().zip(partials).map(|(rule, [a, b, c, d])| {
        let mut whole = Partials::default();
        [&a, &b, &c, &d].into_iter().for_each(|quarter| whole.merge(quarter.clone(), &rule.0));
        [a, b, c, d, whole].map(|partials| judge(rule, partials))
    });
    Ok(specs.iter().map(|specs| results.by_ref().take(specs.len()).collect()).collect())
}

impl Profile {
    /// Adapts the rules to windows, which may have few rows or none. The built-in checks watch for silence.
    #[must_use]
    pub fn for_a_stream(mut self) -> Self {
        self.rules.retain(|rule| !WHOLE.contains(&rule.check.as_str()));
        self.rules
            .iter_mut()
            .filter(|rule| rule.check.ends_with('%'))
            .for_each(|rule| rule.min_rows = MIN_ROWS);
        self
    }

    /// The fields as comments, and then the rules, as `lancer check` takes them.
    pub fn to_yaml(&self) -> String {
        let width = self.fields.iter().map(|field| field.name.chars().count()).max().unwrap_or(0).min(40);
        let mut text = format!("# {} rows\n", self.rows);
        for Field { name, kind, missing, wrong_type, distinct, min, median, max, values, .. } in &self.fields
        {
            let mut line = format!(
                "{name:width$}  {:9}  {:5.1}% missing",
                kind.to_string(),
                100.0 * *missing as f64 / self.rows as f64
            );
            _ = write!(line, ", {}{distinct} distinct", if *distinct > 1000 { "about " } else { "" });
            if let (Some(min), Some(median), Some(max)) = (min, median, max) {
                _ = write!(line, ", from {} to {}, median {}", rounded(min), rounded(max), rounded(median));
            } else if !values.is_empty() {
                _ = write!(
                    line,
                    ": {}",
                    values
                        .iter()
                        .map(|value| plain(value).chars().take(30).collect())
                        .collect::<Vec<String>>()
                        .join(", ")
                );
            }
            if *wrong_type > 0 {
                _ = write!(line, ", {wrong_type} of the wrong type");
            }
            text.push_str(&comment(&line));
        }
        text.extend(
            (!self.schema.is_empty()).then(|| yaml::to_string(&serde_json::json!({"schema": self.schema}))),
        );
        text + &yaml::to_string(&serde_json::json!({"rules": self.rules}))
    }
}

/// A line of YAML that stays a comment, whatever the text.
pub(crate) fn comment(text: &str) -> String {
    format!(
        "# {}\n",
        text.replace(
            |c: char| c.is_control()
                || matches!(c, '\u{2028}' | '\u{2029}' | '\u{feff}' | '\u{fffe}' | '\u{ffff}'),
            " "
        )
    )
}

/// A field's name as SQL takes it: in quotes only if it must be.
pub(crate) fn identifier(name: &str) -> String {
    let is_word = |word: &str| {
        word.starts_with(|c: char| c.is_ascii_alphabetic() || c == '_')
            && word.chars().all(|c| c.is_ascii_alphanumeric() || c == '_')
    };
    let reads_it =
        |check: String| Rule::parse(&RuleSpec::new(&check)).is_ok_and(|rule| rule.columns().contains(name));
    let is_plain = name.split('.').all(is_word)
        && reads_it(format!("count_if({name} in ('a')) = 0"))
        && reads_it(format!("min({name}) = 0"));
    if is_plain { name.to_owned() } else { format!("\"{}\"", name.replace('"', "\"\"")) }
}
