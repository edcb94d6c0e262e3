//! Escapes users' text for line protocol and InfluxQL.

/// Appends `,KEY=VALUE` to a series. The value is as [`tag_value`] gives it.
pub fn push_tag(series: &mut String, key: &str, value: &str) {
    for (before, text) in [(',', key), ('=', value)] {
        series.push(before);
        for character in text.chars() {
            series
                .extend(matches!(character, ',' | '=' | ' ').then_some('\\').into_iter().chain([character]));
        }
    }
}

/// Encodes a value as a tag. A tag cannot be empty, hold a line break or end in a backslash, so text that is not plain, or
/// that reads as another JSON value, is written as JSON, as non-text values are. Different values get different tags.
pub fn tag_value(value: &serde_json::Value) -> String {
    let is_plain = |text: &&str| {
        !text.is_empty()
            && !text.contains(|character: char| character == '\\' || character.is_control())
            && serde_json::from_str::<serde::de::IgnoredAny>(text).is_err()
    };
    value.as_str().filter(is_plain).map_or_else(|| value.to_string(), str::to_owned)
}

/// Quotes text as a field's value.
pub fn string_value(text: &str) -> String {
    format!("\"{}\"", text.replace('\\', "\\\\").replace('"', "\\\""))
}

/// Quotes a name for a query.
pub fn identifier(name: &str) -> String {
    format!("\"{}\"", name.replace('\\', "\\\\").replace('"', "\\\"").replace('\n', "\\n"))
}
