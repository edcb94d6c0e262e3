//! The body of Elasticsearch's `_bulk`: lines of actions, most with a document on the next.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::Value;

/// What is to be done with a document.
#[derive(Debug, Deserialize, Serialize, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
#[serde(rename_all = "snake_case")]
pub enum Verb {
    /// Store it.
    Index,
    /// Store it, unless its id is taken.
    Create,
    /// Change one.
    Update,
    /// Delete one.
    Delete,
}

/// One action of a request.
#[derive(Debug)]
pub struct Action<'a> {
    /// What it asks for.
    pub verb: Verb,
    /// The action's index, or else the request's.
    pub index: String,
    /// The document's id, if it is given one.
    pub id: Option<String>,
    /// The document, not validated. A `delete` has none.
    pub document: &'a [u8],
}

#[derive(Deserialize)]
struct Target {
    #[serde(rename = "_index")]
    index: Option<String>,
    #[serde(rename = "_id")]
    id: Option<Value>,
}

/// The actions of a body. An error says which line is wrong, and how.
pub fn actions<'a>(
    body: &'a [u8],
    default_index: Option<&'a str>,
) -> impl Iterator<Item = Result<Action<'a>, String>> {
    let body = body.strip_prefix("\u{feff}".as_bytes()).unwrap_or(body);
    let mut lines =
        body.split(|byte| *byte == b'\n').zip(1_u64..).filter(|(line, _)| !line.trim_ascii().is_empty());
    std::iter::from_fn(move || {
        let (line, number) = lines.next()?;
        let action = action(line, default_index, || lines.next().map(|(document, _)| document));
        Some(action.map_err(|problem| format!("line {number} {problem}")))
    })
}

fn action<'a>(
    line: &[u8],
    default_index: Option<&str>,
    next_line: impl FnOnce() -> Option<&'a [u8]>,
) -> Result<Action<'a>, &'static str> {
    let (verb, Target { index, id }) = serde_json::from_slice::<BTreeMap<Verb, Target>>(line)
        .ok()
        .filter(|action| action.len() == 1)
        .and_then(|mut action| action.pop_first())
        .ok_or("is not an action such as {\"index\": {}}")?;
    Ok(Action {
        verb,
        index: index.or_else(|| default_index.map(str::to_owned)).ok_or("names no index")?,
        id: id.map(|id| id.as_str().map_or_else(|| id.to_string(), str::to_owned)),
        document: if verb == Verb::Delete { &[] } else { next_line().ok_or("has no document after it")? },
    })
}

impl Action<'_> {
    /// Returns the document as an event, adding `_id` if given, and `_index` unless it equals the stream's name. A document
    /// that is not an object is left unchanged, and becomes a dead letter.
    pub fn event<'a>(&'a self, stream: &str, scratch: &'a mut Vec<u8>) -> &'a [u8] {
        let document = self.document.trim_ascii();
        let Some(own) = document.strip_prefix(b"{") else { return document };
        scratch.clear();
        scratch.push(b'{');
        let added =
            [("_index", Some(&self.index).filter(|index| *index != stream)), ("_id", self.id.as_ref())];
        for (key, value) in added.into_iter().filter_map(|(key, value)| Some((key, value?))) {
            scratch.extend(format!("\"{key}\":{},", Value::from(value.as_str())).bytes());
        }
        scratch.pop_if(|last| *last == b',' && own.trim_ascii_start().starts_with(b"}"));
        scratch.extend_from_slice(own);
        scratch
    }
}
