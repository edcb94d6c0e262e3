//! Names that include values from each event, as in `logs-{service}-{_time:%Y.%m.%d}`.

use std::fmt;
use std::str::FromStr;

use crate::units::serde_as_text;

/// A name with fields in braces. It starts with fixed text, so that no event can choose an arbitrary name.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Template(pub Vec<Piece>);

/// A part of a [`Template`].
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Piece {
    /// The same for every event.
    Text(String),
    /// The value of the field with this dotted name.
    Field(String),
    /// The event's time, in this `strftime` pattern.
    Time(String),
}

impl Template {
    /// The fields that it takes values from.
    pub fn fields(&self) -> impl Iterator<Item = &str> {
        self.0
            .iter()
            .filter_map(|piece| if let Piece::Field(name) = piece { Some(name.as_str()) } else { None })
    }
}

impl FromStr for Template {
    type Err = String;

    fn from_str(mut text: &str) -> Result<Self, String> {
        if text.is_empty() || text.starts_with('{') || text.contains("${") {
            return Err(
                "a name must start with fixed text, which fields may follow, as in `logs-{service}`".into()
            );
        }
        let mut pieces = Vec::new();
        while let Some((before, rest)) = text.split_once('{') {
            let (inside, after) = rest.split_once('}').ok_or("a `{` has no `}`")?;
            pieces.push(Piece::Text(before.to_owned()));
            pieces.push(match inside.strip_prefix("_time:") {
                Some(pattern) => {
                    let sample = jiff::Timestamp::UNIX_EPOCH.to_zoned_datetime(jiff::tz::TimeZone::UTC);
                    jiff::fmt::strtime::format(pattern, &sample)
                        .map_err(|error| format!("`{pattern}` is not a pattern such as %Y.%m.%d: {error}"))?;
                    Piece::Time(pattern.to_owned())
                }
                None if inside.is_empty() || inside == "_time" || inside.contains('%') => {
                    return Err(
                        "write a field as `{service}`, and the event's day as `{_time:%Y.%m.%d}`".into()
                    );
                }
                None => Piece::Field(inside.to_owned()),
            });
            text = after;
        }
        pieces.push(Piece::Text(text.to_owned()));
        if pieces.iter().any(|piece| matches!(piece, Piece::Text(text) if text.contains('%'))) {
            return Err("write the event's day as `{_time:%Y.%m.%d}`".into());
        }
        Ok(Self(pieces))
    }
}

impl fmt::Display for Template {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.iter().try_for_each(|piece| match piece {
            Piece::Text(text) => f.write_str(text),
            Piece::Field(name) => write!(f, "{{{name}}}"),
            Piece::Time(pattern) => write!(f, "{{_time:{pattern}}}"),
        })
    }
}

serde_as_text!(Template, "logs-{platform}");
