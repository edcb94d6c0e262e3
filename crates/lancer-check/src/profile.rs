//! Describes an input's fields, and suggests rules that pass on it.
//!
//! Every figure is a metric of the rule language, so what is suggested is what a check will find.

use std::collections::BTreeMap;
use std::fmt::Write;
use std::ops::ControlFlow;

use lancer_decode::Projection;
use lancer_model::api::{RuleResult, plain, rounded};
use lancer_model::{RuleSpec, Type, yaml};
use lancer_rules::{Cut, Past, Rule, judge_all};
use serde::Serialize;
use serde_json::Number;

use crate::check::count;
use crate::format::Kind;
use crate::scan::Pass;
use crate::{Error, Inputs, Result};

/// A field with no more values than this may be a closed list.
const MAX_LISTED: u64 = 12;
/// With fewer rows than this for each value, a list is not believed to be whole.
const ROWS_PER_VALUE: u64 = 5;
const SHAPES: [&str; 5] = ["is_email", "is_url", "is_uuid", "is_ip", "is_timestamp"];

/// What an input holds, and rules that would keep it so.
#[derive(Debug, Serialize)]
pub struct Profile {
    /// How many rows were read.
    pub rows: u64,
    fields: Vec<Field>,
    /// The types that a check could not tell by itself.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    schema: BTreeMap<String, Type>,
    /// The rules that it suggests.
    pub rules: Vec<RuleSpec>,
}

#[derive(Debug, Serialize)]
struct Field {
    name: String,
    #[serde(rename = "type")]
    kind: Type,
    missing: u64,
    wrong_type: u64,
    /// Within 2%.
    distinct: u64,
    #[serde(skip_serializing_if = "Option::is_none")]
    min: Option<Number>,
    #[serde(skip_serializing_if = "Option::is_none")]
    median: Option<Number>,
    #[serde(skip_serializing_if = "Option::is_none")]
    max: Option<Number>,
    /// All of them, if they are few.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    values: Vec<serde_json::Value>,
    #[serde(skip)]
    sql: String,
    #[serde(skip)]
    shape: Option<&'static str>,
    #[serde(skip)]
    is_unique: bool,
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
            is_unique: false,
            name,
            kind,
            shape,
        }
    };
    let measured = measure(inputs, columns.iter().map(metrics).collect())?;
    let mut fields: Vec<_> = columns.into_iter().zip(measured).map(field).collect();

    let follow_ups =
        measure(inputs, fields.iter().map(|field| field.follow_up(rows).into_iter().collect()).collect())?;
    for (field, results) in fields.iter_mut().zip(follow_ups) {
        for result in results.into_iter().flatten() {
            field.is_unique = result.group.is_empty() && result.value == Some(0.into());
            field.values.extend(result.group.into_values().filter(|value| !value.is_null()));
        }
    }
    let whole = ["count() > 0"]
        .into_iter()
        .chain((scanned.malformed == 0).then_some("malformed_count() = 0"))
        .map(str::to_owned);
    let checks = whole.chain(fields.iter().flat_map(|field| field.suggest(rows)));
    // A stream takes up to a thousand.
    let sheets = inputs
        .sources
        .iter()
        .filter_map(|source| if let Kind::Csv(sheet) = &source.kind { Some(sheet) } else { None });
    let schema =
        sheets.flat_map(|sheet| sheet.doubtful()).map(|name| (name.to_owned(), Type::String)).collect();
    Ok(Profile { rows, schema, rules: checks.take(990).map(|check| RuleSpec::new(&check)).collect(), fields })
}

/// The results of each of each field's rules.
fn measure(inputs: &Inputs, specs: Vec<Vec<RuleSpec>>) -> Result<Vec<Vec<Vec<RuleResult>>>> {
    let parse = |spec: &RuleSpec| {
        Ok((
            Rule::parse(spec)
                .map_err(|problem| Error(format!("cannot measure {}: {problem}", spec.check)))?
                .offline(),
            Cut::Whole,
        ))
    };
    let rules = specs.iter().flatten().map(parse).collect::<Result<Vec<_>>>()?;
    let partials = if rules.is_empty() { Vec::new() } else { count(inputs, None, &rules, None)?.0 };
    let judge = |((rule, cut), partials): (&(Rule, Cut), _)| {
        judge_all(rule, cut, &inputs.options.time.zone, partials, Past::new(), 0).remove(0).results
    };
    let mut results = rules.iter().zip(partials).map(judge);
    Ok(specs.iter().map(|specs| results.by_ref().take(specs.len()).collect()).collect())
}

impl Field {
    /// The rule that tells whether it is a key, or lists its values, if it may be either.
    fn follow_up(&self, rows: u64) -> Option<RuleSpec> {
        let (present, name) = (rows - self.missing, self.name.to_lowercase());
        let is_named_as_key = ["id", "key", "number", "code"].iter().any(|ending| name.ends_with(ending))
            || self.shape == Some("is_uuid");
        if !matches!(self.kind, Type::Int | Type::String) || present == 0 {
            None
        } else if self.distinct <= MAX_LISTED && self.distinct * ROWS_PER_VALUE <= present {
            Some(RuleSpec { by: vec![self.sql.clone()], ..RuleSpec::new("count() > 0") })
        } else {
            (is_named_as_key && present > 1 && self.distinct as f64 >= 0.97 * present as f64)
                .then(|| RuleSpec::new(&format!("duplicate_count({}) = 0", self.sql)))
        }
    }

    fn suggest(&self, rows: u64) -> Vec<String> {
        let (sql, mut checks) = (&self.sql, Vec::new());
        match 100.0 * self.missing as f64 / rows as f64 {
            0.0 => checks.push(format!("missing_count({sql}) = 0")),
            percent if percent < 50.0 => {
                checks.push(format!("missing_percent({sql}) < {}%", (1.5 * percent + 1.0).ceil()))
            }
            _ => {}
        }
        let is_listed = self.kind == Type::String
            && self.wrong_type == 0
            && !self.values.is_empty()
            && self
                .values
                .iter()
                .all(|value| plain(value).len() <= 60 && !plain(value).contains(char::is_control));
        if is_listed {
            let values: Vec<_> =
                self.values.iter().map(|value| format!("'{}'", plain(value).replace('\'', "''"))).collect();
            checks.push(format!("invalid_count({sql} in ({})) = 0", values.join(", ")));
        }
        checks.extend(
            self.shape
                .filter(|_| !is_listed && self.missing < rows && self.wrong_type == 0)
                .map(|shape| format!("invalid_count({shape}({sql})) = 0")),
        );
        checks.extend(self.is_unique.then(|| format!("duplicate_count({sql}) = 0")));
        checks.extend(
            self.min.as_ref().filter(|min| min.as_f64() >= Some(0.0)).map(|_| format!("min({sql}) >= 0")),
        );
        checks
    }
}

impl Profile {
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
