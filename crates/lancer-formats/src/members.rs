//! The fields of an event, or of an object in one.

use std::borrow::Cow;
use std::fmt;

use serde::de::{Deserializer, MapAccess, Visitor};
use serde_json::value::RawValue;

use crate::{Decimals, Value};

/// Keys and their values, in order. A key may come twice.
#[derive(Debug, Clone, PartialEq, Default)]
pub struct Members<'a>(pub Vec<(Cow<'a, str>, Value<'a>)>);

impl<'a> Members<'a> {
    /// Parses the members of a JSON object, leaving their values unparsed.
    pub fn parse(json: &'a str) -> Option<Self> {
        serde_json::Deserializer::from_str(json).deserialize_map(Self::default()).ok()
    }

    /// Adds a member.
    #[inline]
    pub fn push(&mut self, key: impl Into<Cow<'a, str>>, value: Value<'a>) {
        self.0.push((key.into(), value));
    }

    /// Adds text, if there is any.
    #[inline(always)]
    pub fn text(&mut self, key: &'a str, text: Option<impl Into<Cow<'a, str>>>) {
        match text.map(Into::into) {
            Some(Cow::Borrowed(text)) => self.push_with(key, || Value::Text(text.into())),
            Some(owned) => self.push(key, Value::Text(owned)),
            None => {}
        }
    }

    /// Adds a value of a format that has no types. An empty one is null.
    #[inline(always)]
    pub fn untyped(&mut self, key: impl Into<Cow<'a, str>>, text: impl Into<Cow<'a, str>>) {
        match (key.into(), text.into()) {
            (key, text) if text.is_empty() => self.push(key, Value::Null),
            (Cow::Borrowed(key), Cow::Borrowed(text)) => self.push_with(key, || Value::Untyped(text.into())),
            (key, text) => self.push(key, Value::Untyped(text)),
        }
    }

    /// Constructs a member in place. Copying a member that has just been built stalls the processor.
    #[inline(always)]
    pub(crate) fn push_with(&mut self, key: &'a str, value: impl FnOnce() -> Value<'a>) {
        self.0.extend(std::iter::once_with(|| (key.into(), value())));
    }

    /// Removes all members. Most own no memory, which is checked here to avoid a drop call for each.
    #[inline]
    pub fn clear(&mut self) {
        let is_borrowed = |(key, value): &(Cow<'_, str>, Value<'_>)| {
            matches!(
                (key, value),
                (
                    Cow::Borrowed(_),
                    Value::Text(Cow::Borrowed(_))
                        | Value::Untyped(Cow::Borrowed(_))
                        | Value::Time(_)
                        | Value::Json(_)
                )
            )
        };
        if self.0.iter().all(is_borrowed) {
            self.0.drain(..).for_each(std::mem::forget)
        } else {
            self.0.clear()
        }
    }

    /// Appends them as a JSON object.
    pub fn write_json(&self, decimals: Decimals, out: &mut Vec<u8>) {
        out.push(b'{');
        for (at, (key, value)) in self.0.iter().enumerate() {
            out.extend((at > 0).then_some(b','));
            _ = serde_json::to_writer(&mut *out, key);
            out.push(b':');
            value.write_json(decimals, out);
        }
        out.push(b'}');
    }

    /// Returns the members with nothing borrowed.
    pub fn into_owned(self) -> Members<'static> {
        Members(
            self.0.into_iter().map(|(key, value)| (key.into_owned().into(), value.into_owned())).collect(),
        )
    }

    /// The members' approximate size as JSON.
    pub fn weight(&self) -> usize {
        2 + self.0.iter().map(|(key, value)| key.len() + 3 + value.weight()).sum::<usize>()
    }
}

impl<'a> Visitor<'a> for Members<'a> {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<A: MapAccess<'a>>(mut self, mut map: A) -> Result<Self, A::Error> {
        #[derive(serde::Deserialize)]
        struct Key<'a>(#[serde(borrow)] Cow<'a, str>);

        while let Some((Key(key), value)) = map.next_entry::<Key<'a>, &RawValue>()? {
            self.push(key, Value::Json(value.get()));
        }
        Ok(self)
    }
}
