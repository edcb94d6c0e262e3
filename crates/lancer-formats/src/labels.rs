//! Metadata that comes with events, such as their host, their file and their sender's address.

use crate::{Members, Value};

/// The most labels of a batch, and words of a prefix, that are kept.
const MAX_FIELDS: usize = 32;

/// The fields that a batch adds to each of its events. Their names start with `_`.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Labels {
    /// The fields that are the same for all events.
    pub constants: Vec<(String, String)>,
    /// The names of the fields that each event carries as words before its own bytes.
    pub prefix: Vec<String>,
    /// A bit for each word that is a JSON value, and not plain text.
    pub json_words: u32,
}

impl Labels {
    /// No fields.
    pub const NONE: &Self = &Self { constants: Vec::new(), prefix: Vec::new(), json_words: 0 };

    /// Creates labels. `prefix` has comma-separated names. A name that ends in `:json` has a JSON value.
    pub fn new<'a>(fields: impl Iterator<Item = (&'a str, &'a str)>, prefix: Option<&str>) -> Self {
        let names = prefix.iter().flat_map(|names| names.split(',')).take(MAX_FIELDS);
        Self {
            constants: fields
                .take(MAX_FIELDS)
                .map(|(name, value)| (format!("_{name}"), value.to_owned()))
                .collect(),
            prefix: names.clone().map(|name| format!("_{}", name.trim_end_matches(":json"))).collect(),
            json_words: names.enumerate().map(|(at, name)| u32::from(name.ends_with(":json")) << at).sum(),
        }
    }

    /// Whether it adds nothing.
    pub fn is_empty(&self) -> bool {
        self.constants.is_empty() && self.prefix.is_empty()
    }

    /// The size of the constant values, which every event gets.
    pub fn weight(&self) -> usize {
        self.constants.iter().map(|(_, value)| value.len()).sum()
    }

    /// A stored event's prefix, and the event itself.
    #[inline]
    pub fn split<'a>(&self, stored: &'a [u8]) -> (&'a [u8], &'a [u8]) {
        let last_space =
            self.prefix.len().checked_sub(1).and_then(|last| memchr::memchr_iter(b' ', stored).nth(last));
        last_space.map_or((&[], stored), |at| (&stored[..at], &stored[at + 1..]))
    }

    /// The names and words of a prefix. A word `-` is no value.
    pub fn words<'a>(&'a self, prefix: &'a [u8]) -> impl Iterator<Item = (&'a str, &'a str)> {
        let words = self.prefix.iter().map(String::as_str).zip(prefix.split(|byte| *byte == b' '));
        words.filter_map(|(name, word)| {
            Some((name, str::from_utf8(word).ok().filter(|word| !["", "-"].contains(word))?))
        })
    }

    /// The time, as written, at which a container runtime took an event. Ignores Flume's `_logged`, which may be much later.
    pub fn logged<'a>(&self, prefix: &'a [u8]) -> Option<&'a [u8]> {
        self.prefix.iter().find(|name| *name == "_output")?;
        prefix.split(|byte| *byte == b' ').nth(self.prefix.iter().position(|name| name == "_logged")?)
    }

    /// Where an event came from, as far as is known.
    pub fn sender<'a>(&'a self, prefix: &'a [u8]) -> Option<&'a str> {
        let host = || self.constants.iter().find(|(name, _)| name == "_host").map(|(_, host)| host.as_str());
        self.words(prefix).find(|(name, _)| *name == "_peer").map(|(_, peer)| peer).or_else(host)
    }

    /// Adds the labels to an event's fields. They come last, so that they override the event's fields of the same name.
    #[inline]
    pub fn add_to<'a>(&'a self, prefix: &'a [u8], fields: &mut Members<'a>) {
        self.constants.iter().for_each(|(name, value)| fields.text(name, Some(value)));
        for (name, word) in self.words(prefix) {
            match self.json_words != 0 && self.is_json(name, word) {
                true => fields.push(name, Value::Json(word)),
                false => fields.text(name, Some(word)),
            }
        }
    }

    /// Whether a word is declared as JSON and is valid JSON. It is checked because any producer can send a prefix.
    fn is_json(&self, name: &str, word: &str) -> bool {
        let at = self.prefix.iter().position(|known| known == name);
        at.is_some_and(|at| self.json_words >> at & 1 == 1)
            && serde_json::from_str::<serde_json::Value>(word).is_ok()
    }
}
