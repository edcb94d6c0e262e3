//! A field's values that are in `_extra`, because they did not fit its column or it has none.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, StringArray, StructArray};
use serde_json::value::RawValue;

pub(super) const EXTRA: &str = "_extra";

/// Returns each row's text in `_extra` for a dotted field name. Escapes are kept, as they are in an index.
pub(super) fn at_path(rows: &StructArray, path: &str) -> Option<ArrayRef> {
    let extra = rows
        .column_by_name(EXTRA)?
        .as_string_opt::<i32>()
        .filter(|extra| extra.null_count() < extra.len())?;
    let texts = extra.iter().map(|json| member(json?, path).filter(|text| *text != "null"));
    let unquoted = texts.map(|text| {
        text.map(|text| text.strip_prefix('"').and_then(|inner| inner.strip_suffix('"')).unwrap_or(text))
    });
    Some(Arc::new(StringArray::from_iter(unquoted)))
}

fn member<'a>(object: &'a str, path: &str) -> Option<&'a str> {
    let members: BTreeMap<String, &RawValue> = serde_json::from_str(object).ok()?;
    members.into_iter().find_map(|(key, value)| {
        let (_, rest) =
            path.split_at_checked(key.len()).filter(|(name, _)| name.eq_ignore_ascii_case(&key))?;
        if rest.is_empty() { Some(value.get()) } else { member(value.get(), rest.strip_prefix('.')?) }
    })
}
