//! What is done to each of a stream's events before any sink, rule, sample or query sees it.

use std::collections::BTreeMap;

use serde::{Deserialize, Deserializer, Serialize};
use utoipa::ToSchema;

use crate::shorthand::{Shorthand, TextOrMap, one_or_list, one_or_many};
use crate::spec::is_default;
use crate::{META_COLUMNS, Type};

const MAX_FIELDS: usize = 1000;
/// The limit on parse syntaxes, and on redactions. Each may be tried on every event.
const MAX_PATTERNS: usize = 64;

/// Changes to an event, made in the order of these keys. Fields are dotted paths.
#[derive(Debug, Clone, PartialEq, Default, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields, default)]
pub struct TransformSpec {
    /// Steps that parse text into fields, in order.
    #[serde(deserialize_with = "one_or_list", skip_serializing_if = "is_default")]
    #[schema(value_type = ParseSteps)]
    pub parse: Vec<ParseStep>,
    /// Fields to rename, as `OLD: NEW`.
    #[serde(skip_serializing_if = "is_default")]
    pub rename: BTreeMap<String, String>,
    /// Fields to compute, each with its SQL expression.
    #[serde(skip_serializing_if = "is_default")]
    pub set: BTreeMap<String, String>,
    /// A SQL predicate. Events for which it is false are dropped, and counted.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub filter: Option<String>,
    /// Fields that are replaced by a keyed hash.
    #[serde(deserialize_with = "mask", skip_serializing_if = "Option::is_none")]
    pub mask: Option<Mask>,
    /// Fields that are removed.
    #[serde(deserialize_with = "hidden_fields", skip_serializing_if = "is_default")]
    #[schema(value_type = crate::Names)]
    pub drop: Vec<String>,
    /// The kinds of text that are removed from every string in an event.
    #[serde(deserialize_with = "one_or_list", skip_serializing_if = "is_default")]
    #[schema(value_type = Redactions)]
    pub redact: Vec<Redaction>,
}

/// Reads one field's text into more fields.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct ParseStep {
    /// The field to parse. By default `message`.
    #[serde(default = "message")]
    pub field: String,
    /// The syntaxes to try. The first that matches is used.
    #[serde(rename = "as", deserialize_with = "one_or_list")]
    #[schema(value_type = Syntaxes)]
    pub syntaxes: Vec<Syntax>,
    /// The object that gets the parsed fields. By default, the top level of the event.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub into: Option<String>,
}

fn message() -> String {
    "message".into()
}

/// A way to read text.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum Syntax {
    /// A JSON object.
    Json,
    /// `key=value` pairs.
    Logfmt,
    /// A line of Apache's or nginx's log.
    AccessLog,
    /// A regular expression, whose named groups are the fields.
    Regex(String),
    /// A grok pattern, such as `%{IP:client} %{WORD:method}`.
    Grok(String),
}

/// A kind of text that must not be stored.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum Redaction {
    /// Email addresses.
    Email,
    /// Payment cards' numbers.
    Card,
    /// IPv4 and IPv6 addresses.
    Ip,
    /// United States Social Security numbers.
    Ssn,
    /// Bearer tokens, JSON Web Tokens, and the keys of AWS, GitHub, Slack and Stripe.
    Token,
    /// Whatever matches a regular expression.
    Pattern(String),
}

macro_rules! one_or_list_schema {
    ($name:ident, $item:ty) => {
        /// One item, or a list of items.
        #[derive(Deserialize, ToSchema)]
        #[serde(untagged)]
        #[expect(dead_code, reason = "it is only for schemas")]
        enum $name {
            One($item),
            Many(Vec<$item>),
        }
    };
}
one_or_list_schema!(ParseSteps, ParseStep);
one_or_list_schema!(Syntaxes, Syntax);
one_or_list_schema!(Redactions, Redaction);

/// Fields that can still be counted and joined, but not read.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Mask {
    /// The fields to mask.
    #[serde(deserialize_with = "hidden_fields")]
    #[schema(value_type = crate::Names)]
    pub fields: Vec<String>,
    /// The hash's key, or a reference to it. It can be left out if the stream's template gives it.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub key: String,
}

impl Shorthand for Mask {
    const EXPECTING: &str = "`{fields: […], key: …}`, since a hash with no key can be undone by guessing";

    fn from_text(field: &str) -> Self {
        Self { fields: with_other_names(vec![field.to_owned()]), key: String::new() }
    }

    fn from_map<'de, D: Deserializer<'de>>(map: D) -> Result<Self, D::Error> {
        Self::deserialize(map)
    }
}

fn mask<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<Mask>, D::Error> {
    deserializer.deserialize_any(TextOrMap(std::marker::PhantomData)).map(Some)
}

fn hidden_fields<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<String>, D::Error> {
    one_or_many(deserializer).map(with_other_names)
}

/// Adds other names for the fields to hide: the dotted paths for `items[].card` and `headers['token']`, as schemas and rules
/// spell them, and the column that holds a Kafka record's key or header when it is binary.
fn with_other_names(mut fields: Vec<String>) -> Vec<String> {
    for field in fields.clone() {
        let dotted = field.replace(crate::ITEM, "").replace("['", ".").replace("']", "");
        let is_of_record = dotted == "_key" || dotted.starts_with("_headers.");
        let binary = (is_of_record && !dotted.ends_with("_base64")).then(|| format!("{dotted}_base64"));
        for name in [dotted].into_iter().chain(binary) {
            fields.extend((!fields.contains(&name)).then_some(name));
        }
    }
    fields
}

/// Whether a dotted path is a field, or lies inside it, in any letter case.
pub fn is_within(path: &str, field: &str) -> bool {
    path.split_at_checked(field.len()).is_some_and(|(start, rest)| {
        start.eq_ignore_ascii_case(field) && (rest.is_empty() || rest.starts_with('.'))
    })
}

impl TransformSpec {
    /// Whether a row may have a copy of its event's bytes, which would show whatever is hidden or replaced.
    pub fn allows_copies(&self, format: &crate::Format) -> bool {
        let may_have = |field: &String| match format {
            _ if !self.parse.is_empty() => true,
            crate::Format::Text => field.eq_ignore_ascii_case("message"),
            crate::Format::Regex(pattern) => pattern.contains(&format!("<{field}>")),
            _ => true,
        };
        let may_replace = |field: &String| may_have(field) || self.rename.values().any(|to| to == field);
        self.hidden().next().is_none() && self.redact.is_empty() && !self.set.keys().any(may_replace)
    }

    /// Whether it does nothing.
    pub fn is_empty(&self) -> bool {
        is_default(self)
    }

    /// The fields that it masks.
    pub fn masked(&self) -> &[String] {
        self.mask.as_ref().map_or(&[], |mask| &mask.fields)
    }

    /// The fields that it masks or drops.
    pub fn hidden(&self) -> impl Iterator<Item = &String> {
        self.masked().iter().chain(&self.drop)
    }

    /// Whether a column's values are masked or dropped.
    pub fn hides(&self, path: &str) -> bool {
        self.hidden().any(|field| is_within(path, field))
    }

    /// Returns a field's name and type after the transform. `None` if the field is gone, or they cannot be known.
    pub fn fate_of(&self, path: &str, kind: Type) -> Option<(String, Type)> {
        let name = self.rename.get(path).map_or(path, String::as_str);
        let is_moved = name == path && self.rename.keys().any(|field| is_within(path, field));
        let is_gone = is_moved || self.drop.iter().chain(self.set.keys()).any(|field| is_within(name, field));
        let kind = match self.masked().iter().find(|field| is_within(name, field)) {
            Some(field) if field.len() < name.len() => return None,
            Some(_) if !matches!(kind, Type::Json | Type::List) => Type::String,
            _ => kind,
        };
        (!is_gone).then(|| (name.to_owned(), kind))
    }

    /// Checks what needs no SQL. An error names the field that it is about.
    pub fn check(&self, declared: &BTreeMap<String, Type>) -> Result<(), (String, String)> {
        let fields = || {
            self.rename
                .iter()
                .flat_map(|(from, to)| [from, to])
                .chain(self.set.keys())
                .chain(self.hidden())
                .chain(self.parse.iter().flat_map(|step| step.into.iter().chain([&step.field])))
        };
        let refuse = |field: &str, problem: String| Err((field.to_owned(), problem));
        if self.parse.iter().any(|step| step.syntaxes.is_empty()) {
            return refuse("parse:", "`as` takes json, logfmt, access_log, {regex: …} or {grok: …}".into());
        } else if self.redact.len().max(self.parse.iter().map(|step| step.syntaxes.len()).sum())
            > MAX_PATTERNS
        {
            return refuse(
                "transform:",
                format!("`parse` and `redact` can each have at most {MAX_PATTERNS} patterns"),
            );
        } else if fields().count() > MAX_FIELDS {
            return refuse("transform:", format!("a transform can name at most {MAX_FIELDS} fields"));
        } else if let Some(field) =
            fields().find(|field| field.is_empty() || field.matches('.').count() >= 16)
        {
            return refuse(field, "a field's name cannot be empty, and can be at most 16 levels deep".into());
        } else if let Some(field) = self.hidden().find(|field| field.contains('*')) {
            return refuse(
                field,
                "`*` is not a wildcard here; name the whole object, or each of its keys".into(),
            );
        } else if let Some(field) = self
            .rename
            .values()
            .chain(self.set.keys())
            .find(|field| META_COLUMNS.iter().any(|(own, _)| own == field))
        {
            return refuse(field, format!("`{field}` is one of Lancer's own columns; choose another name"));
        }
        for (from, to) in self.rename.iter().filter(|(_, to)| !self.hides(to)) {
            let is_refilled = self.rename.values().chain(self.set.keys()).any(|field| field == from);
            let is_missed = |field: &&String| {
                let is_followed =
                    || field.get(from.len()..).is_some_and(|rest| self.hides(&format!("{to}{rest}")));
                is_within(field, from) && !is_refilled && !is_followed()
            };
            if let Some(field) = self.hidden().find(is_missed).filter(|_| !from.eq_ignore_ascii_case(to)) {
                return refuse(
                    from,
                    format!(
                        "`{from}` is renamed before `{field}` is masked or dropped; use its new name, `{to}`"
                    ),
                );
            }
        }
        match declared.iter().find(|(path, kind)| {
            let path = path.replace(crate::ITEM, "");
            self.fate_of(&path, **kind).is_some_and(|(name, fate)| name == path && fate != **kind)
        }) {
            Some((path, kind)) => {
                refuse(path, format!("`{path}` is masked, so it is a string and cannot be declared {kind}"))
            }
            None => Ok(()),
        }
    }
}
