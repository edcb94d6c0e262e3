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
                Ok(_) => Err("the pattern names no field, as %{WORD:method} does".to_owned()),
                // The rest is the whole expanded pattern.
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
    /// `object` is the text as JSON, if it is an object.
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

impl Transform {
    /// Gives `then` the parsed event, whose fields borrow from texts that last only for the call. Returns whether every step
    /// that found text could read it.
    pub(crate) fn parse(&self, event: Members<'_>, then: &mut dyn FnMut(Members<'_>)) -> bool {
        self.parse_from(&self.steps, event, then)
    }

    fn parse_from(&self, steps: &[Step], event: Members<'_>, then: &mut dyn FnMut(Members<'_>)) -> bool {
        let Some((step, later)) = steps.split_first() else {
            then(event);
            return true;
        };
        let (source, mut room) = (tree::get(&event, &step.field), String::new());
        let Some((text, _)) = source.as_ref().and_then(|value| value.spell(&mut room)) else {
            return self.parse_from(later, event, then);
        };
        let object = Some(text.trim()).filter(|text| text.starts_with('{')).and_then(json::repair);
        let Some(found) = step.readers.iter().find_map(|reader| reader.read(text, object.as_deref())) else {
            self.parse_from(later, event, then);
            return false;
        };
        let mut event: Members<'_> = event;
        let path = |key: &str| step.into.as_ref().map_or(key.to_owned(), |into| format!("{into}.{key}"));
        let is_replaced = step.into.as_ref() == Some(&step.field)
            || found
                .0
                .iter()
                .map(|(key, _)| path(key))
                .any(|path| path == step.field || self.conceals(&path));
        if is_replaced {
            tree::take(&mut event, &step.field, tree::exactly);
        }
        match &step.into {
            Some(into) => tree::put(&mut event, into, Value::Object(found)),
            None => merge(&mut event, found),
        }
        self.parse_from(later, event, then)
    }

    /// Whether any of a field is hidden or replaced, so that the text which it was read from must go too.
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

/// A parsed field wins over one of the event's, which goes to `_extra` if it says something else. Text cannot pass for a label.
fn merge<'a>(event: &mut Members<'a>, found: Members<'a>) {
    let (labels, others): (Vec<_>, Vec<_>) = found.0.into_iter().partition(|(key, _)| key.starts_with('_'));
    let spelled = |value: &Value<'_>| value.spell(&mut String::new()).map(|(text, _)| text.to_lowercase());
    let by_key: foldhash::HashMap<&str, _> = others.iter().map(|(key, value)| (&**key, value)).collect();
    event.0.retain(|(key, own)| {
        by_key.get(&**key).is_none_or(|value| own.is_container() || spelled(own) != spelled(value))
    });
    event.0.splice(..0, labels);
    event.0.extend(others);
}
