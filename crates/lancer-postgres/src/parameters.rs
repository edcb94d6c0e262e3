//! The values that a client binds to `$1`, `$2` and so on, in text or in binary form.

use bytes::Buf;
use jiff::SignedDuration;
use jiff::civil::DateTime;
use lancer_query::postgres::{Parameter, Type};

use crate::values::EPOCH;

const BOOL: u32 = Type::Bool as u32;
const BYTEA: u32 = Type::Bytea as u32;
const DATE: u32 = Type::Date as u32;
const NUMERIC: u32 = Type::Numeric as u32;
/// `int8`, `int2`, `int4` and `oid`.
const INTEGERS: [u32; 4] = [20, 21, 23, 26];
const FLOATS: [u32; 2] = [700, 701];
/// `timestamptz` and `timestamp`.
const TIMES: [u32; 2] = [1184, 1114];
/// The OID of a parameter for which the client named no type.
pub(crate) const UNKNOWN: u32 = 705;
/// The types whose binary form is their text.
const TEXTS: [u32; 8] = [0, 18, 19, 25, 114, UNKNOWN, 1042, 1043];
const INTERVAL: u32 = 1186;
const UUID: u32 = 2950;

/// A value of a type, to plan a statement with before it has its parameters.
pub(crate) fn sample(oid: u32) -> Parameter {
    let text = match oid {
        BOOL => "t",
        DATE | 1184 | 1114 => "2000-01-01",
        NUMERIC | 700 | 701 => "1.0",
        _ if INTEGERS.contains(&oid) => "1",
        _ => return null(oid),
    };
    of_text(text, oid).unwrap_or(null(oid))
}

/// A null of the given type.
pub(crate) fn null(oid: u32) -> Parameter {
    let kinds = [(&INTEGERS[..], Type::Int8), (&FLOATS, Type::Float8), (&TIMES, Type::Timestamptz)];
    let own = [Type::Bool, Type::Date, Type::Numeric].into_iter().find(|kind| *kind as u32 == oid);
    Parameter::Null(own.or(kinds.into_iter().find(|(oids, _)| oids.contains(&oid)).map(|(_, kind)| kind)))
}

/// Parses a parameter. `None` if the bytes are not a valid value of the type, or Lancer does not support the type.
pub(crate) fn read(bytes: &[u8], oid: u32, is_binary: bool) -> Option<Parameter> {
    if is_binary { of_binary(bytes, oid) } else { of_text(str::from_utf8(bytes).ok()?, oid) }
}

/// The type of the items, if this is the type of an array.
fn item_of(oid: u32) -> Option<u32> {
    let arrays = [
        (1000, BOOL),
        (1005, 21),
        (1007, 23),
        (1016, 20),
        (1021, 700),
        (1022, 701),
        (1009, 25),
        (1015, 1043),
        (1231, NUMERIC),
    ];
    arrays.into_iter().find(|(array, _)| *array == oid).map(|(_, item)| item)
}

fn of_text(text: &str, oid: u32) -> Option<Parameter> {
    Some(match oid {
        BOOL => {
            let text = text.trim().to_lowercase();
            let starts = |words: [&str; 4]| words.iter().any(|word| word.starts_with(&text));
            let is_true = starts(["true", "yes", "on", "1"]);
            (is_true != starts(["false", "no", "off", "0"])).then_some(Parameter::Bool(is_true))?
        }
        DATE => Parameter::Typed(text.split(' ').next()?.into(), Type::Date),
        BYTEA => Parameter::Typed(text.strip_prefix("\\x")?.into(), Type::Bytea),
        INTERVAL => Parameter::Interval(Vec::from_iter(text.split(' ').map(spelled_out)).join(" ")),
        _ if TIMES.contains(&oid) => Parameter::Typed(text.into(), Type::Timestamptz),
        NUMERIC => Parameter::Typed(text.trim().into(), Type::Numeric),
        _ if INTEGERS.contains(&oid) => Parameter::Int(text.trim().parse().ok()?),
        _ if FLOATS.contains(&oid) => Parameter::Typed(text.trim().into(), Type::Float8),
        _ => {
            let each = |item: Option<String>, oid| item.map_or(Some(null(oid)), |text| of_text(&text, oid));
            let list = |oid| items(text)?.into_iter().map(|item| each(item, oid)).collect::<Option<_>>();
            match item_of(oid) {
                Some(item) => Parameter::List(list(item)?),
                None => Parameter::Text(
                    text.into(),
                    [0, UNKNOWN].contains(&oid).then(|| list(Type::Text as u32)).flatten(),
                ),
            }
        }
    })
}

/// A part of an interval, with `-1:30:00` as hours, minutes and seconds.
fn spelled_out(part: &str) -> String {
    let (sign, units) = (if part.starts_with('-') { "-" } else { "" }, ["hours", "minutes", "seconds"]);
    let each = part
        .trim_start_matches(['-', '+'])
        .split(':')
        .zip(units)
        .map(|(count, unit)| format!("{sign}{count} {unit}"));
    if part.contains(':') { Vec::from_iter(each).join(" ") } else { part.into() }
}

/// Parses the items of an array literal such as `{a,"b c",NULL}`.
fn items(text: &str) -> Option<Vec<Option<String>>> {
    let (mut rest, mut all) = (text.strip_prefix('{')?.strip_suffix('}')?.chars(), Vec::new());
    while !rest.as_str().is_empty() {
        let (mut item, mut is_quoted, mut was_quoted) = (String::new(), false, false);
        while let Some(c) = rest.next().filter(|c| is_quoted || *c != ',') {
            match c {
                '"' => (is_quoted, was_quoted) = (!is_quoted, true),
                '\\' => item.push(rest.next()?),
                '{' if !is_quoted => return None,
                c => item.push(c),
            }
        }
        all.push(Some(item).filter(|item| was_quoted || !item.eq_ignore_ascii_case("null")));
    }
    Some(all)
}

fn of_binary(mut bytes: &[u8], oid: u32) -> Option<Parameter> {
    let whole = (1..=8).contains(&bytes.len()).then(|| { bytes }.get_int(bytes.len()));
    let after = |us: i64| DateTime::from(EPOCH).checked_add(SignedDuration::from_micros(us)).ok();
    let text = match oid {
        BOOL => whole?.to_string(),
        BYTEA => format!("\\x{}", hex::encode(bytes)),
        DATE => after(whole?.checked_mul(86_400_000_000)?)?.date().to_string(),
        NUMERIC => numeric(bytes)?,
        700 => format!("{:?}", bytes.try_get_f32().ok()?),
        701 => format!("{:?}", bytes.try_get_f64().ok()?),
        INTERVAL => {
            let (us, days, months) =
                (bytes.try_get_i64().ok()?, bytes.try_get_i32().ok()?, bytes.try_get_i32().ok()?);
            format!("{months} months {days} days {us} microseconds")
        }
        UUID if bytes.len() == 16 => {
            [0..4, 4..6, 6..8, 8..10, 10..16].map(|part| hex::encode(&bytes[part])).join("-")
        }
        _ if TIMES.contains(&oid) => format!("{}Z", after(whole?)?),
        _ if INTEGERS.contains(&oid) => whole?.to_string(),
        _ if TEXTS.contains(&oid) => str::from_utf8(bytes).ok()?.into(),
        _ => return list(bytes, item_of(oid)?),
    };
    of_text(&text, oid)
}

fn list(mut bytes: &[u8], item: u32) -> Option<Parameter> {
    let (dimensions, mut items) =
        (bytes.try_get_i32().ok().filter(|count| (0..=1).contains(count))?, Vec::new());
    // Skip the array's flags and item type, and each dimension's length and first index.
    bytes = bytes.get(8 + 8 * dimensions as usize..)?;
    while let Ok(len) = bytes.try_get_i32() {
        items.push(match usize::try_from(len) {
            Ok(len) => of_binary(bytes.split_off(..len)?, item)?,
            Err(_) => null(item),
        });
    }
    Some(Parameter::List(items))
}

/// The text of a number in base 10,000.
fn numeric(mut bytes: &[u8]) -> Option<String> {
    let [_, power, sign, scale] = [(); 4].map(|()| bytes.try_get_i16().ok());
    let (power, scale) = (
        power.filter(|power| power.abs_diff(0) < 100)?,
        usize::try_from(scale?).ok().filter(|scale| *scale < 400)?,
    );
    let digits = Vec::from_iter(std::iter::from_fn(|| bytes.try_get_u16().ok()));
    let at = |place: i16| {
        format!("{:04}", usize::try_from(power - place).ok().and_then(|at| digits.get(at)).unwrap_or(&0))
    };
    let (whole, fraction) =
        (String::from_iter((0..=power.max(0)).rev().map(at)), String::from_iter((-100..0).rev().map(at)));
    let sign = [(0, ""), (0x4000, "-")].into_iter().find(|(code, _)| sign == Some(*code))?.1;
    Some(format!("{sign}{whole}{}{}", if scale > 0 { "." } else { "" }, &fraction[..scale]))
}
