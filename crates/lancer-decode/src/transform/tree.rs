//! Dotted paths in an event, whose JSON is parsed only as far as a path leads. The rest keeps its spelling, and
//! repeated keys stay repeated.

use lancer_formats::{Members, Value};

/// What is left of a dotted path inside a key, which may itself hold dots. Empty if the key is all of it.
fn inside<'p>(path: &'p str, key: &str, is_same: fn(&str, &str) -> bool) -> Option<&'p str> {
    let (_, rest) = path.split_at_checked(key.len()).filter(|(start, _)| is_same(start, key))?;
    if rest.is_empty() { Some(rest) } else { rest.strip_prefix('.').filter(|rest| !rest.is_empty()) }
}

pub(super) fn exactly(a: &str, b: &str) -> bool {
    a == b
}

fn open_object<'v, 'a>(value: &'v mut Value<'a>) -> Option<&'v mut Members<'a>> {
    if matches!(value, Value::Json(json) if json.starts_with('{')) {
        *value = value.opened()?;
    }
    if let Value::Object(members) | Value::Map(members) = value { Some(members) } else { None }
}

pub(super) fn open_array<'v, 'a>(value: &'v mut Value<'a>) -> Option<&'v mut Vec<Value<'a>>> {
    if matches!(value, Value::Json(json) if json.starts_with('[')) {
        *value = value.opened()?;
    }
    if let Value::List(items) = value { Some(items) } else { None }
}

/// The value at a path. For a repeated key it is the last value, as in its column.
pub(super) fn get<'a>(members: &Members<'a>, path: &str) -> Option<Value<'a>> {
    members.0.iter().rev().find_map(|(key, value)| match (inside(path, key, exactly)?, value) {
        ("", _) => Some(value.clone()),
        (rest, Value::Object(members) | Value::Map(members)) => get(members, rest),
        (rest, Value::Json(json)) => get(&Members::parse(json)?, rest),
        _ => None,
    })
}

/// Removes and returns the values at a path, and any object that this leaves empty.
pub(super) fn take<'a>(
    members: &mut Members<'a>,
    path: &str,
    is_same: fn(&str, &str) -> bool,
) -> Vec<Value<'a>> {
    let mut taken = Vec::new();
    members.0.retain_mut(|(key, value)| match inside(path, key, is_same) {
        Some("") => {
            taken.push(std::mem::replace(value, Value::Null));
            false
        }
        Some(rest) => open_object(value).is_none_or(|members| {
            let before = taken.len();
            taken.extend(take(members, rest, is_same));
            taken.len() == before || !members.0.is_empty()
        }),
        None => true,
    });
    taken
}

/// Adds a value at a path, after any existing values, which the writer then keeps in `_extra`.
pub(super) fn put<'a>(members: &mut Members<'a>, path: &str, value: Value<'a>) {
    let Some((first, rest)) = path.split_once('.') else { return members.push(path.to_owned(), value) };
    match members.0.iter_mut().rfind(|(key, _)| key == first).and_then(|(_, outer)| open_object(outer)) {
        Some(inner) => put(inner, rest, value),
        None => {
            let mut inner = Members::default();
            put(&mut inner, rest, value);
            members.push(first.to_owned(), Value::Object(inner));
        }
    }
}

/// Lets `keep` change or remove every value that could be meant by a path: in any letter case, in
/// each item of an array, and under a dotted key that goes on from it.
pub(super) fn retain_all<'a>(members: &mut Members<'a>, path: &str, keep: &dyn Fn(&mut Value<'a>) -> bool) {
    fn within<'a>(value: &mut Value<'a>, path: &str, keep: &dyn Fn(&mut Value<'a>) -> bool) {
        if let Some(items) = open_array(value) {
            items.iter_mut().for_each(|item| within(item, path, keep));
        } else if let Some(members) = open_object(value) {
            retain_all(members, path, keep);
        }
    }
    members.0.retain_mut(|(key, value)| {
        let is_same = str::eq_ignore_ascii_case;
        match (inside(key, path, is_same), inside(path, key, is_same)) {
            (Some(_), _) => return keep(value),
            (_, Some(rest)) => within(value, rest, keep),
            _ => {}
        }
        true
    });
}
