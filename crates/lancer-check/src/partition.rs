//! Directories such as `country=se`, whose names are columns of the files below them.

use std::collections::BTreeSet;
use std::path::Path;

use lancer_formats::{Decimals, Members, Value, is_same_as_number};
use lancer_model::{KnownType, Type};

/// What Hive calls the directory of the rows with no value.
const NO_VALUE: &str = "__HIVE_DEFAULT_PARTITION__";

/// The fields that one file's directories give its rows.
#[derive(Debug, Clone, Default)]
pub struct Partition(Members<'static>);

impl Partition {
    /// Returns a partition for each path. A key has integers if all its values are written as such, and otherwise text.
    pub fn of_all<'a>(paths: impl Iterator<Item = &'a Path>) -> Vec<Self> {
        let all = Vec::from_iter(paths.map(pairs));
        let number = |text: &str| text.parse::<i64>().ok().filter(|_| is_same_as_number(text));
        let texts = all.iter().flatten().filter(|(_, value)| value != NO_VALUE && number(value).is_none());
        let texts = BTreeSet::from_iter(texts.map(|(key, _)| key.clone()));
        let field = |(key, value): (String, String)| {
            let value = match number(&value) {
                _ if value == NO_VALUE => Value::Null,
                Some(number) if !texts.contains(&key) => Value::Int(number),
                _ => Value::Text(value.into()),
            };
            (key.into(), value)
        };
        all.into_iter().map(|pairs| Self(Members(pairs.into_iter().map(field).collect()))).collect()
    }

    /// Whether it adds no field.
    pub fn is_empty(&self) -> bool {
        self.0.0.is_empty()
    }

    pub(crate) fn keys(&self) -> impl Iterator<Item = &str> {
        self.0.0.iter().map(|(key, _)| &**key)
    }

    pub(crate) fn retain(&mut self, is_kept: impl Fn(&str) -> bool) {
        self.0.0.retain(|(key, _)| is_kept(key));
    }

    pub(crate) fn types(&self) -> impl Iterator<Item = KnownType> {
        let kind = |value: &Value<'_>| if let Value::Int(_) = value { Type::Int } else { Type::String };
        self.0
            .0
            .iter()
            .filter(|(_, value)| !value.is_null())
            .map(move |(key, value)| (vec![key.to_string()], kind(value)))
    }

    pub(crate) fn add_to(&self, fields: &mut Members<'_>) {
        fields.0.extend(self.0.0.iter().cloned());
    }

    /// Appends a JSON event, adding the partition's fields that it lacks. A value that is not an object is unchanged.
    pub fn add_to_json(&self, event: &[u8], out: &mut Vec<u8>) {
        let own = Some(event)
            .filter(|_| !self.is_empty())
            .and_then(|event| Members::parse(str::from_utf8(event).ok()?));
        let Some((own, rest)) = own.zip(event.trim_ascii_end().strip_suffix(b"}")) else {
            return out.extend_from_slice(event);
        };
        out.extend_from_slice(rest);
        let lacking = self.0.0.iter().filter(|(key, _)| own.0.iter().all(|(known, _)| known != key));
        for (at, (key, value)) in lacking.enumerate() {
            out.extend((at + own.0.len() > 0).then_some(b','));
            Value::Text(key.clone()).write_json(Decimals::Number, out);
            out.push(b':');
            value.write_json(Decimals::Number, out);
        }
        out.push(b'}');
    }
}

/// The keys and values of a file's directories. If a key comes twice, the innermost value wins.
fn pairs(path: &Path) -> Vec<(String, String)> {
    let (mut pairs, decoded) =
        (Vec::new(), |text| percent_encoding::percent_decode_str(text).decode_utf8_lossy().into_owned());
    let is_key = |key: &str| {
        key.starts_with(char::is_alphabetic) && key.chars().all(|c| c.is_alphanumeric() || "_-%".contains(c))
    };
    let directories = path.parent().into_iter().flatten().filter_map(|part| part.to_str()?.split_once('='));
    for (key, value) in directories.filter(|(key, _)| is_key(key)) {
        pairs.retain(|(known, _)| *known != decoded(key));
        pairs.push((decoded(key), decoded(value)));
    }
    pairs
}
