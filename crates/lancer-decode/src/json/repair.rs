//! Repairs text that is nearly JSON: non-finite numbers, and lone surrogates.

use super::marks::Marks;
use super::syntax::Source;

/// What Python and Java write for floats that JSON lacks.
const NOT_FINITE: [&str; 3] = ["NaN", "Infinity", "-Infinity"];

/// Repairs an object: quotes the `NOT_FINITE` words, and puts U+FFFD for half of a surrogate pair, as a truncated emoji
/// leaves. `None` if the result is still not a JSON object.
pub(crate) fn repair(event: &str) -> Option<String> {
    let (mut mended, mut rest, mut is_quoted) = (String::with_capacity(event.len() + 8), event, false);
    let unit = |text: &str| u16::from_str_radix(text.strip_prefix("\\u")?.get(..4)?, 16).ok();
    while let Some(next) = rest.chars().next() {
        let word = NOT_FINITE.into_iter().find(|word| !is_quoted && rest.starts_with(word));
        let (len, instead) = match (next, unit(rest), word) {
            (_, _, Some(word)) => (word.len(), Some(format!("\"{word}\""))),
            (_, Some(0xD800..0xDC00), _) if matches!(unit(&rest[6..]), Some(0xDC00..0xE000)) => (12, None),
            (_, Some(0xD800..0xE000), _) => (6, Some('\u{fffd}'.into())),
            ('\\', ..) => (1 + rest[1..].chars().next()?.len_utf8(), None),
            _ => (next.len_utf8(), None),
        };
        is_quoted ^= next == '"';
        mended.push_str(instead.as_deref().unwrap_or(&rest[..len]));
        rest = &rest[len..];
    }
    let mut marks = Marks::default();
    marks.scan(mended.as_bytes());
    Source { text: mended.as_bytes(), marks: &marks }.is_object(0..mended.len()).then_some(mended)
}
