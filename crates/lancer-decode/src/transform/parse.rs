//! `parse`: a field's text, read into more fields.

use lancer_formats::{Members, Value, access_log, logfmt};
use lancer_model::{ParseStep, Syntax, is_within};

use super::{Transform, tree};
use crate::formats::pattern::Pattern;
use crate::json;

#[derive(Debug)]
pub(super) struct Step {
    field: String,
    into: Option<String>,
    readers: Vec<Reader>,
}

#[derive(Debug)]
enum Reader {
    Json,
    Logfmt,
    AccessLog,
    Regex(Pattern),
    Grok(grok::Pattern),
}

impl Step {
    pub(super) fn new(spec: &ParseStep) -> Result<Self, String> {
        let reader = |syntax: &Syntax| match syntax {
            Syntax::Json => Ok(Reader::Json),
            Syntax::Logfmt => Ok(Reader::Logfmt),
            Syntax::AccessLog => Ok(Reader::AccessLog),
            Syntax::Regex(pattern) => Pattern::new(pattern).map(Reader::Regex),
            Syntax::Grok(pattern) => match grok::Grok::with_default_patterns().compile(pattern, true) {
                Ok(grok) if grok.capture_names().next().is_some() => Ok(Reader::Grok(grok)),
                Ok(_) => Err("the pattern names no field; add one, such as %{WORD:method}".to_owned()),
                // Keep only the error's first line. The rest is the whole expanded pattern.
                Err(error) => Err(error.to_string().lines().next().unwrap_or_default().to_owned()),
            },
        };
        Ok(Self {
            field: spec.field.clone(),
            into: spec.into.clone(),
            readers: spec.syntaxes.iter().map(reader).collect::<Result<_, _>>()?,
        })
    }
}

impl Reader {
    /// Parses a text into fields. `object` is the text as JSON, if it is an object.
    fn read<'a>(&'a self, text: &'a str, object: Option<&'a str>) -> Option<Members<'a>> {
        let mut fields = Members::default();
        match self {
            Self::Json => return Members::parse(object?),
            Self::Logfmt => logfmt::read(text, &mut fields).ok().filter(|()| object.is_none())?,
            Self::AccessLog => access_log::read(text, &mut fields).ok()?,
            Self::Regex(pattern) => pattern.read(text, &mut pattern.groups(), false, &mut fields).ok()?,
            Self::Grok(pattern) => {
                for (name, value) in pattern.match_against(text)?.iter() {
                    // A name that the pattern has twice comes back as `name[1]`.
                    let repeated = name
                        .rsplit_once('[')
                        .filter(|(_, number)| number.trim_end_matches(']').parse::<u32>().is_ok());
                    fields.untyped(repeated.map_or(name, |(name, _)| name).to_owned(), value.to_owned());
                }
            }
        }
        Some(fields)
    }
}

/// What takes the place of a hidden field's value in the text that it was read from.
const HIDDEN: &str = "[hidden]";
/// Shorter values are sought only as whole words.
const DISTINCT_BYTES: usize = 4;
/// With more values to hide than this, the text is removed instead.
const MAX_SECRETS: usize = 32;

/// A step that has matched: the field that it read, and the fields that it made.
struct Origin<'a> {
    source: &'a str,
    made: Vec<String>,
    /// The values of the hidden fields among `made`. `None` for an array or an object.
    secrets: Vec<Option<String>>,
}

fn spelled(value: &Value<'_>) -> Option<String> {
    value.spell(&mut String::new()).map(|(text, _)| text.to_owned())
}

/// Removes `secrets` from a text. `None` if `has_all` is set but a secret is not plainly in the text.
fn without(text: &str, secrets: &[String], has_all: bool) -> Option<String> {
    let mut places = Vec::new();
    for secret in secrets {
        let is_apart = |at: &usize| {
            !text[..*at].ends_with(char::is_alphanumeric)
                && !text[at + secret.len()..].starts_with(char::is_alphanumeric)
        };
        let (before, found) = (places.len(), text.match_indices(secret.as_str()).map(|(at, _)| at));
        places.extend(
            found
                .filter(|at| secret.len() >= DISTINCT_BYTES || is_apart(at))
                .map(|at| (at, at + secret.len())),
        );
        (places.len() > before || !has_all).then_some(())?;
    }
    places.sort_unstable();
    let (mut clean, mut end) = (String::new(), 0);
    for (from, to) in places {
        if from >= end {
            clean.extend([&text[end..from], HIDDEN]);
        }
        end = end.max(to);
    }
    Some(clean + &text[end..])
}

impl Transform {
    /// Gives `then` the parsed event, whose fields borrow from texts that last only for the call. Returns whether every step
    /// that found text could read it.
    pub(crate) fn parse(&self, event: Members<'_>, then: &mut dyn FnMut(Members<'_>)) -> bool {
        self.parse_from(&self.steps, event, &mut Vec::new(), then)
    }

    fn parse_from<'s>(
        &self,
        steps: &'s [Step],
        event: Members<'_>,
        origins: &mut Vec<Origin<'s>>,
        then: &mut dyn FnMut(Members<'_>),
    ) -> bool {
        let Some((step, later)) = steps.split_first() else {
            let mut event = event;
            (0..origins.len()).rev().for_each(|last| self.scrub(&mut event, &origins[..=last]));
            then(event);
            return true;
        };
        let (source, mut room) = (tree::get(&event, &step.field), String::new());
        let Some((text, _)) = source.as_ref().and_then(|value| value.spell(&mut room)) else {
            return self.parse_from(later, event, origins, then);
        };
        let object = Some(text.trim()).filter(|text| text.starts_with('{')).and_then(json::repair);
        let Some((reader, mut found)) =
            step.readers.iter().find_map(|reader| Some((reader, reader.read(text, object.as_deref())?)))
        else {
            self.parse_from(later, event, origins, then);
            return false;
        };
        let mut event: Members<'_> = event;
        let made = Vec::from_iter(
            found
                .0
                .iter()
                .map(|(key, _)| step.into.as_ref().map_or(key.to_string(), |into| format!("{into}.{key}"))),
        );
        let hidden =
            found.0.iter().zip(&made).filter(|((_, value), path)| !value.is_null() && self.conceals(path));
        let secrets = Vec::from_iter(hidden.map(|((_, value), _)| spelled(value)));
        let namesake = made.iter().position(|path| *path == step.field);
        if namesake.is_some() || step.into.as_ref() == Some(&step.field) {
            tree::take(&mut event, &step.field, tree::exactly);
        }
        // A pattern that matches only the first line must not drop a message's stack trace.
        if let (Reader::Regex(_) | Reader::Grok(_), Some(at), Some(end)) = (reader, namesake, text.find('\n'))
            && let Some(first) =
                Some(spelled(&found.0[at].1).unwrap_or_default()).filter(|own| !own.contains('\n'))
        {
            found.0[at].1 = Value::Text((first + &text[end..]).into());
        }
        match &step.into {
            Some(into) => tree::put(&mut event, into, Value::Object(found)),
            None => merge(&mut event, found),
        }
        origins.push(Origin { source: &step.field, made, secrets });
        self.parse_from(later, event, origins, then)
    }

    /// Takes the values of the last step's hidden fields out of every text that they were read from, and out of the other
    /// fields that were read from those. A source in which they cannot all be found is removed.
    fn scrub(&self, event: &mut Members<'_>, origins: &[Origin<'_>]) {
        let Some(last) = origins.last().filter(|last| !last.secrets.is_empty()) else { return };
        let secrets =
            Option::<Vec<_>>::from_iter(last.secrets.iter().cloned()).filter(|all| all.len() <= MAX_SECRETS);
        let secrets = secrets.map(|all| Vec::from_iter(all.into_iter().filter(|secret| !secret.is_empty())));
        let (mut sources, mut others) = (Vec::<&str>::new(), Vec::new());
        for origin in origins.iter().rev() {
            if sources.is_empty()
                || sources.iter().any(|source| origin.made.iter().any(|made| is_within(source, made)))
            {
                sources.push(origin.source);
                others.extend(origin.made.iter().take(lancer_model::MAX_COLUMNS).map(String::as_str));
            }
        }
        for path in std::collections::BTreeSet::from_iter(sources.iter().copied().chain(others)) {
            // A field that took its source's name is no longer that text.
            let is_source = sources.contains(&path)
                && origins
                    .iter()
                    .all(|origin| origin.source != path || origin.made.iter().all(|made| made != path));
            let Some(text) = tree::get(event, path)
                .as_ref()
                .and_then(spelled)
                .filter(|_| !self.spec.hides(path) && (is_source || !self.conceals(path)))
            else {
                continue;
            };
            let clean = match &secrets {
                Some(secrets) if is_source || secrets.iter().any(|secret| secret.len() >= DISTINCT_BYTES) => {
                    without(&text, secrets, is_source)
                }
                _ => (!is_source).then(|| text.clone()),
            };
            if clean.as_ref() != Some(&text) {
                tree::take(event, path, tree::exactly);
                clean.into_iter().for_each(|clean| tree::put(event, path, Value::Text(clean.into())));
            }
        }
    }

    /// Whether any of a field is hidden or replaced, so that the text which it was read from must not show it.
    fn conceals(&self, path: &str) -> bool {
        let changed = || self.spec.hidden().chain(self.spec.set.keys());
        let overlaps = |a: &str, b: &str| is_within(a, b) || is_within(b, a);
        changed().any(|field| overlaps(field, path))
            || self
                .spec
                .rename
                .iter()
                .any(|(from, to)| overlaps(from, path) && changed().any(|field| overlaps(field, to)))
    }
}

/// Merges parsed fields. Each replaces the event's field, which goes to `_extra` if it differs. Text cannot forge a label.
fn merge<'a>(event: &mut Members<'a>, found: Members<'a>) {
    let (labels, others): (Vec<_>, Vec<_>) = found.0.into_iter().partition(|(key, _)| key.starts_with('_'));
    let spelled = |value: &Value<'_>| spelled(value).map(|text| text.to_lowercase());
    let by_key: foldhash::HashMap<&str, _> = others.iter().map(|(key, value)| (&**key, value)).collect();
    event.0.retain(|(key, own)| {
        by_key.get(&**key).is_none_or(|value| own.is_container() || spelled(own) != spelled(value))
    });
    event.0.splice(..0, labels);
    event.0.extend(others);
}
