//! From the Open Data Contract Standard, versions 3.0 and 3.1, to a stream with a schema and rules.

use std::collections::BTreeMap;

use lancer_model::api::{SourceFile, plain};
use lancer_model::{RuleSpec, Type, suggest, yaml};
use lancer_rules::Rule;
use serde_json::{Map, Value, json};

use crate::profile::{comment, identifier};
use crate::{Error, Result};

const OPERATORS: [(&str, &str); 6] = [
    ("mustBe", "="),
    ("mustNotBe", "!="),
    ("mustBeGreaterThan", ">"),
    ("mustBeGreaterOrEqualTo", ">="),
    ("mustBeLessThan", "<"),
    ("mustBeLessOrEqualTo", "<="),
];

/// Whether a file says that it is a data contract.
pub fn is_contract(file: &SourceFile) -> bool {
    file.text.contains("DataContract")
        && yaml::parse::<Value>(file)
            .is_ok_and(|all| all.iter().any(|document| document["kind"] == "DataContract"))
}

/// A stream's YAML for each of a contract's objects, and a sentence for each thing that was left out.
/// If `with_queries`, SQL checks become `query:` rules, which only `lancer check` can run.
pub fn import_contract(
    file: &SourceFile,
    only: Option<&str>,
    with_queries: bool,
) -> Result<(String, Vec<String>)> {
    let failed = |problem: &str| Error(format!("{}: {problem}", file.name));
    let contract =
        yaml::parse::<Value>(file)?.into_iter().find(|document| document["kind"] == "DataContract");
    let contract = contract.ok_or_else(|| {
        failed("it is not an Open Data Contract Standard file, which has `kind: DataContract`")
    })?;
    let names = || items(&contract["schema"]).iter().filter_map(|object| object["name"].as_str());
    if names().next().is_none() {
        return Err(failed(
            "the contract has no `schema:` with named objects; use version 3 of the standard",
        ));
    }
    let (mut documents, mut left_out) = (Vec::new(), Vec::new());
    for object in items(&contract["schema"]) {
        let name = plain(&object["name"]);
        let stream = name
            .trim()
            .replace(|c: char| !c.is_ascii_alphanumeric() && !"_-.".contains(c), "_")
            .trim_start_matches(['_', '-', '.'])
            .to_owned();
        if only.is_some_and(|only| only != name && only != stream) {
            continue;
        }
        let mut import = Import {
            stream: if stream.is_empty() { "contract".into() } else { stream },
            with_queries,
            physical_name: object["physicalName"].as_str().map(str::to_owned),
            ..Import::default()
        };
        import.object(object);
        let mut spec = json!({"stream": import.stream, "owner": contract["team"]["name"].as_str(), "schema": import.schema, "rules": import.rules});
        spec.as_object_mut().into_iter().for_each(|spec| spec.retain(|_, value| !value.is_null()));
        documents.push(
            import
                .left_out
                .iter()
                .map(|what| comment(&format!("Not carried over: {what}")))
                .collect::<String>()
                + &yaml::to_string(&spec),
        );
        left_out.extend(import.left_out.into_iter().map(|what| format!("{name}: {what}")));
    }
    if let Some(only) = only.filter(|_| documents.is_empty()) {
        return Err(failed(&format!("it has no object `{only}`{}", suggest(only, names()))));
    }
    left_out.extend(
        (!items(&contract["slaProperties"]).is_empty())
            .then(|| "`slaProperties`: only `schema` and `quality` are read".to_owned()),
    );
    Ok((documents.join("---\n"), left_out))
}

fn items(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

fn is_mild(quality: &Value) -> bool {
    quality["severity"]
        .as_str()
        .is_some_and(|severity| ["info", "warn", "warning"].contains(&severity.to_lowercase().as_str()))
}

/// A value in SQL.
fn literal(value: &Value) -> String {
    value.as_str().map_or_else(|| value.to_string(), |text| format!("'{}'", text.replace('\'', "''")))
}

/// One property, as rules refer to it.
struct Property {
    path: String,
    sql: String,
    is_text: bool,
    is_number: bool,
}

impl Property {
    fn as_text(&self) -> String {
        if self.is_text { self.sql.clone() } else { format!("cast({} as varchar)", self.sql) }
    }

    /// Returns SQL that is true if the property is one of `values`, and null if the property is null.
    fn is_among(&self, values: &[Value]) -> String {
        let as_number = |value: &Value| plain(value).parse().ok().map(Value::Number);
        let values: Vec<_> = values
            .iter()
            .filter_map(|value| {
                if self.is_number {
                    as_number(value)
                } else {
                    Some(value.clone()).filter(|value| !value.is_null())
                }
            })
            .collect();
        let subject =
            if values.iter().any(|value| value.is_string()) { self.as_text() } else { self.sql.clone() };
        let list: Vec<_> = values
            .iter()
            .map(
                |value| {
                    if subject == self.as_text() { literal(&plain(value).into()) } else { literal(value) }
                },
            )
            .collect();
        if list.is_empty() { "false".into() } else { format!("{subject} in ({})", list.join(", ")) }
    }
}

#[derive(Default)]
struct Import {
    stream: String,
    /// Another name that the contract's SQL may use for the object.
    physical_name: Option<String>,
    with_queries: bool,
    schema: BTreeMap<String, Type>,
    rules: Vec<RuleSpec>,
    left_out: Vec<String>,
    /// Each property's column, as a SQL identifier, by the property's dotted name.
    columns: BTreeMap<String, String>,
    /// The parts of the primary key, with their positions.
    key: Vec<(i64, String)>,
}

impl Import {
    fn object(&mut self, object: &Value) {
        self.properties(object, "", None);
        self.key.sort_by_key(|(position, _)| *position);
        if !self.key.is_empty() {
            let key: Vec<_> = self.key.iter().map(|(_, sql)| sql.as_str()).collect();
            self.add("primary-key", RuleSpec::new(&format!("duplicate_count({}) = 0", key.join(", "))));
        }
        self.checks(object, None);
    }

    fn properties(&mut self, parent: &Value, prefix: &str, within: Option<&str>) {
        for property in items(&parent["properties"]) {
            let name = plain(&property["name"]);
            let path = format!("{prefix}{}", property["physicalName"].as_str().unwrap_or(&name));
            let logical = property["logicalType"].as_str().unwrap_or_default().to_lowercase();
            let kind = match logical.as_str() {
                "string" | "time" => Some(Type::String),
                "integer" => Some(Type::Int),
                "number" => Some(Type::Float),
                "boolean" => Some(Type::Bool),
                "date" | "timestamp" => Some(Type::Timestamp),
                "object" if !items(&property["properties"]).is_empty() => None,
                "array" | "object" => Some(Type::Json),
                "" => None,
                other => {
                    self.left_out.push(format!("the type `{other}` of `{path}`, which is inferred instead"));
                    None
                }
            };
            let own = Property {
                sql: identifier(&path),
                path,
                is_text: kind == Some(Type::String),
                is_number: matches!(kind, Some(Type::Int | Type::Float)),
            };
            let Property { path, sql, .. } = &own;
            self.schema.extend(kind.map(|kind| (path.clone(), kind)));
            self.columns.insert(format!("{prefix}{name}"), sql.clone());
            if !matches!(kind, None | Some(Type::String | Type::Json)) {
                self.add(&format!("{path}-type"), RuleSpec::new(&format!("wrong_type_count({sql}) = 0")));
            }
            if property["required"] == true || property["primaryKey"] == true {
                let filter = within.map(|parent| format!("{parent} is not null"));
                self.add(
                    &format!("{path}-required"),
                    RuleSpec { filter, ..RuleSpec::new(&format!("missing_count({sql}) = 0")) },
                );
            }
            if property["unique"] == true {
                self.add(&format!("{path}-unique"), RuleSpec::new(&format!("duplicate_count({sql}) = 0")));
            }
            self.key.extend(
                (property["primaryKey"] == true)
                    .then(|| (property["primaryKeyPosition"].as_i64().unwrap_or(0), sql.clone())),
            );
            self.left_out.extend(
                (!property["items"].is_null())
                    .then(|| format!("the `items` of `{path}`: an array is kept as JSON text")),
            );
            self.constraints(&own, property["logicalTypeOptions"].as_object().unwrap_or(&Map::new()));
            self.checks(property, Some(&own));
            self.properties(property, &format!("{path}."), Some(sql));
        }
    }

    fn constraints(&mut self, property: &Property, options: &Map<String, Value>) {
        let Property { path, sql, is_text, .. } = property;
        // In version 3.0, `exclusiveMinimum` says whether `minimum` is exclusive; in 3.1 it is a bound itself.
        let equal = |flag: &str| if options.get(flag) == Some(&true.into()) { "" } else { "=" };
        for (option, value) in options {
            let predicate = match (option.as_str(), value.as_str(), literal(value)) {
                ("exclusiveMinimum" | "exclusiveMaximum", ..) if value.is_boolean() => continue,
                ("minimum", _, bound) => format!("{sql} >{} {bound}", equal("exclusiveMinimum")),
                ("maximum", _, bound) => format!("{sql} <{} {bound}", equal("exclusiveMaximum")),
                ("exclusiveMinimum", _, bound) => format!("{sql} > {bound}"),
                ("exclusiveMaximum", _, bound) => format!("{sql} < {bound}"),
                ("multipleOf", _, step) if value.is_i64() => format!("{sql} % {step} = 0"),
                ("multipleOf", _, step) => format!("abs({sql} / {step} - round({sql} / {step})) < 0.000001"),
                ("minLength", _, bound) => format!("char_length({}) >= {bound}", property.as_text()),
                ("maxLength", _, bound) => format!("char_length({}) <= {bound}", property.as_text()),
                ("pattern", _, pattern) => format!("{} ~ {pattern}", property.as_text()),
                ("format", Some("email"), _) if *is_text => format!("is_email({sql})"),
                ("format", Some("uuid"), _) if *is_text => format!("is_uuid({sql})"),
                ("format", Some("uri" | "url"), _) if *is_text => format!("is_url({sql})"),
                ("format", Some("ipv4"), _) if *is_text => format!("is_ip({sql}) and {sql} not like '%:%'"),
                ("format", Some("ipv6"), _) if *is_text => format!("is_ip({sql}) and {sql} like '%:%'"),
                _ => {
                    self.left_out.push(format!("`{option}: {}` of `{path}`", plain(value)));
                    continue;
                }
            };
            self.add(&format!("{path}-{option}"), RuleSpec::new(&format!("invalid_count({predicate}) = 0")));
        }
    }

    /// Imports the `quality` checks of an object or a property, and notes that its `relationships` are left out.
    fn checks(&mut self, holder: &Value, property: Option<&Property>) {
        let path = property.map_or(self.stream.clone(), |property| property.path.clone());
        if !items(&holder["relationships"]).is_empty() {
            self.left_out.push(format!(
                "the `relationships` of `{path}`: write a `query:` rule that joins the inputs"
            ));
        }
        for quality in items(&holder["quality"]) {
            let metric =
                ["metric", "rule", "type"].iter().find_map(|key| quality[key].as_str()).unwrap_or("text");
            let name = ["name", "id"]
                .iter()
                .find_map(|key| quality[key].as_str())
                .map_or(format!("{path}-{metric}"), str::to_owned);
            let rule = match quality["type"].as_str().unwrap_or(if quality["query"].is_string() { "sql" } else { "library" }) {
                "library" => self.library(quality, metric, property),
                "sql" if self.with_queries => self.query(quality, property),
                "sql" => Err("SQL runs only offline; give the contract itself to `lancer check`, or import it with --queries".to_owned()),
                "text" => Err("it is only prose".to_owned()),
                _ => Err(format!("it is for the engine {}", plain(&quality["engine"]))),
            };
            match rule {
                Ok(rule) => {
                    self.left_out.extend((is_mild(quality) && rule.warn.is_none()).then(|| {
                        format!("the `severity` of the check `{name}`, which fails instead of warning")
                    }));
                    self.add(&name, rule);
                }
                Err(why) => self.left_out.push(format!("the check `{name}`: {why}")),
            }
            self.left_out.extend(
                (!quality["schedule"].is_null()).then(|| format!("the `schedule` of the check `{name}`")),
            );
        }
    }

    fn library(
        &self,
        quality: &Value,
        metric: &str,
        property: Option<&Property>,
    ) -> std::result::Result<RuleSpec, String> {
        let argument = |name: &str| {
            Some(&quality["arguments"][name]).filter(|value| !value.is_null()).unwrap_or(&quality[name])
        };
        let own = || property.ok_or(format!("`{metric}` needs a property"));
        let is_percent =
            quality["unit"].as_str().is_some_and(|unit| unit.starts_with("percent") || unit == "%");
        let count = match metric {
            "rowCount" => "count()".to_owned(),
            "nullValues" | "nullCount" | "nullCheck" => format!("missing_count({})", own()?.sql),
            "missingValues" => match items(argument("missingValues")) {
                [] => format!("missing_count({})", own()?.sql),
                listed => {
                    let (property, sql) = (own()?, &own()?.sql);
                    // An empty cell of a CSV file is null, and a word in place of a number is of the wrong type.
                    let nulls = if listed.iter().any(|value| value.is_null() || value == "") {
                        format!("{sql} is null or ")
                    } else {
                        String::new()
                    };
                    let has_words = property.is_number
                        && listed
                            .iter()
                            .filter_map(Value::as_str)
                            .any(|text| !text.is_empty() && text.parse::<f64>().is_err());
                    let count = format!("count_if({nulls}{})", property.is_among(listed));
                    if has_words && nulls.is_empty() {
                        format!("({count} + wrong_type_count({sql}))")
                    } else {
                        count
                    }
                }
            },
            "invalidValues" | "validValues" => {
                let (property, values, pattern) = (own()?, argument("validValues"), argument("pattern"));
                let tests = [
                    values.is_array().then(|| property.is_among(items(values))),
                    pattern.is_string().then(|| format!("{} ~ {}", property.as_text(), literal(pattern))),
                ];
                let tests: Vec<_> = tests.into_iter().flatten().collect();
                tests.first().ok_or("it has neither `validValues` nor a `pattern`")?;
                format!("invalid_count({})", tests.join(" and "))
            }
            "duplicateValues" | "duplicateCount" => match items(argument("properties")) {
                [] => format!("duplicate_count({})", own()?.sql),
                names => {
                    let column = |name| {
                        self.columns.get(&plain(name)).cloned().unwrap_or_else(|| identifier(&plain(name)))
                    };
                    format!("duplicate_count({})", names.iter().map(column).collect::<Vec<_>>().join(", "))
                }
            },
            other => return Err(format!("the metric `{other}` is not in the standard's library")),
        };
        let value =
            if is_percent && metric != "rowCount" { format!("100 * {count} / count()") } else { count };
        let conditions = conditions(quality);
        let check = match &conditions[..] {
            [] if metric != "rowCount" => format!("{value} = 0"),
            [(operator, bound)] => format!("{value} {operator} {bound}"),
            [(">=", low), ("<=", high)] => format!("{value} between {low} and {high}"),
            // The product is above zero only strictly between the two.
            [(">", low), ("<", high)] => format!("({value} - ({low})) * ({high} - {value}) > 0"),
            [("or <=", low), ("or >=", high)] => format!("({value} - ({low})) * ({high} - {value}) <= 0"),
            _ => return Err("it needs one operator, or a lower and an upper bound".into()),
        };
        // A mild failure is a `warn`, under a check that cannot fail.

        Ok(match check.strip_prefix(&value).filter(|_| is_mild(quality)) {
            Some(threshold) => RuleSpec {
                warn: Some(threshold.trim().to_owned()),
                ..RuleSpec::new(&format!("{value} >= 0"))
            },
            None => RuleSpec::new(&check),
        })
    }

    fn query(&self, quality: &Value, property: Option<&Property>) -> std::result::Result<RuleSpec, String> {
        let mut sql =
            quality["query"].as_str().ok_or("it has no `query`")?.trim().trim_end_matches(';').to_owned();
        let (table, column) = (format!("\"{}\"", self.stream), property.map_or("", |property| &property.sql));
        for (word, name) in [
            ("object", &*table),
            ("table", &table),
            ("model", &table),
            ("property", column),
            ("column", column),
            ("field", column),
        ] {
            sql = sql.replace(&format!("${{{word}}}"), name).replace(&format!("{{{word}}}"), name);
        }
        let alias = self.physical_name.as_ref().filter(|name| **name != self.stream && sql.contains(*name));
        let alias = alias
            .map(|name| format!("with \"{}\" as (select * from {table}) ", name.replace('"', "\"\"")))
            .unwrap_or_default();
        let conditions = conditions(quality);
        let joint =
            if conditions.iter().any(|(operator, _)| operator.starts_with("or")) { " or " } else { " and " };
        let tests: Vec<_> = conditions
            .iter()
            .map(|(operator, bound)| format!("value {} {bound}", operator.trim_start_matches("or ")))
            .collect();
        tests.first().ok_or("it has no operator")?;
        Ok(RuleSpec {
            query: Some(format!(
                "{alias}select value from ({sql}\n) as answer(value) where ({}) is not true",
                tests.join(joint)
            )),
            ..RuleSpec::default()
        })
    }

    fn add(&mut self, name: &str, rule: RuleSpec) {
        if let Some(Err(problem)) = rule.query.is_none().then(|| Rule::parse(&rule)) {
            return self.left_out.push(format!("the check `{name}`: {problem}"));
        }
        let mut names = [name.to_owned()].into_iter().chain((2..).map(|number| format!("{name}-{number}")));
        let name = names.find(|name| self.rules.iter().all(|rule| rule.name() != name));
        self.rules.push(RuleSpec { name, ..rule });
    }
}

/// A check's operators, the lower bound first. The standard's `mustBeBetween` leaves out both ends.
fn conditions(quality: &Value) -> Vec<(&'static str, String)> {
    let single = OPERATORS.iter().map(|(key, operator)| (*operator, &quality[key]));
    let pairs = [("mustBeBetween", [">", "<"]), ("mustNotBeBetween", ["or <=", "or >="])];
    let paired =
        pairs.into_iter().flat_map(|(key, operators)| operators.into_iter().zip(items(&quality[key])));
    single
        .chain(paired)
        .filter(|(_, bound)| !bound.is_null())
        .map(|(operator, bound)| (operator, literal(bound)))
        .collect()
}
