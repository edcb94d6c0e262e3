//! RFC 5424, and the dialects that RFC 3164 only describes.
//!
//! Nothing is refused: whatever is not recognised as a header is the message. A library would serve for
//! RFC 5424, but the dialects are most of the work.

use std::borrow::Cow;

use jiff::civil::Date;

use crate::header_time::{self as time, Time};
use crate::{Members, Value};

const FACILITIES: [&str; 24] = [
    "kern", "user", "mail", "daemon", "auth", "syslog", "lpr", "news", "uucp", "cron", "authpriv", "ftp",
    "ntp", "audit", "alert", "clock", "local0", "local1", "local2", "local3", "local4", "local5", "local6",
    "local7",
];
const SEVERITIES: [&str; 8] = ["emerg", "alert", "crit", "err", "warning", "notice", "info", "debug"];
const MAX_TAG_BYTES: usize = 128;

/// A parameter of structured data: its element's id, and its name and value unless the element has none.
type Parameter<'a> = (&'a str, Option<(&'a str, Cow<'a, str>)>);

#[derive(Debug, Default)]
pub(crate) struct Message<'a> {
    pub(crate) priority: Option<usize>,
    pub(crate) time: Option<Time<'a>>,
    pub(crate) hostname: Option<&'a str>,
    pub(crate) app_name: Option<&'a str>,
    proc_id: Option<&'a str>,
    msg_id: Option<&'a str>,
    structured_data: Vec<Parameter<'a>>,
    message: &'a str,
}

/// Adds a line's fields. `received_ms` tells the year of a time that has none, and `sender` stands in for a host.
pub fn read<'a>(
    line: &'a str,
    received_ms: i64,
    sender: impl FnOnce() -> Option<&'a str>,
    fields: &mut Members<'a>,
) {
    let message = parse(line, received_ms);
    message.time.into_iter().for_each(|time| fields.push("timestamp", Value::Time(time)));
    fields.text("hostname", message.hostname.or_else(sender));
    fields.text("app_name", message.app_name);
    fields.text("proc_id", message.proc_id);
    fields.text("msg_id", message.msg_id);
    fields.text("facility", message.priority.map(|priority| FACILITIES[priority / 8]));
    fields.text("severity", message.priority.map(|priority| SEVERITIES[priority % 8]));
    if !message.structured_data.is_empty() {
        fields.push("structured_data", by_element(message.structured_data));
    }
    fields.text("message", Some(message.message));
}

pub(crate) fn parse(line: &str, received_ms: i64) -> Message<'_> {
    let (priority, rest) = priority(line).map_or((None, line), |(priority, rest)| (Some(priority), rest));
    let header = rest.strip_prefix("1 ").and_then(rfc5424).or_else(|| rfc3164(rest, received_ms));
    Message { priority, ..header.unwrap_or_else(|| untimed(rest, priority.is_some())) }
}

fn priority(line: &str) -> Option<(usize, &str)> {
    let rest = line.strip_prefix('<')?;
    let digits = rest.bytes().take(3).take_while(u8::is_ascii_digit).count();
    let priority = rest[..digits].parse().ok().filter(|priority| *priority < 8 * FACILITIES.len())?;
    Some((priority, rest[digits..].strip_prefix('>')?))
}

/// The next word, and what follows the space after it.
fn word(text: &str) -> (&str, &str) {
    let text = text.trim_start_matches(' ');
    crate::scan::around(text, b' ').unwrap_or((text, ""))
}

fn rfc5424(text: &str) -> Option<Message<'_>> {
    let (time, mut rest) = text
        .strip_prefix("- ")
        .map(|rest| (None, rest))
        .or_else(|| iso_time(text).map(|(time, rest)| (Some(time), rest)))?;
    let [hostname, app_name, proc_id, msg_id] = [(); 4].map(|()| {
        let field;
        (field, rest) = word(rest);
        Some(field).filter(|field| !["-", ""].contains(field))
    });
    let (structured_data, rest) = match word(rest) {
        ("-", rest) => (Vec::new(), rest),
        _ => structured_data(rest).unwrap_or((Vec::new(), rest)),
    };
    let message = rest.strip_prefix('\u{feff}').unwrap_or(rest);
    Some(Message { priority: None, time, hostname, app_name, proc_id, msg_id, structured_data, message })
}

fn structured_data(mut text: &str) -> Option<(Vec<Parameter<'_>>, &str)> {
    let mut parameters = Vec::new();
    while let Some(element) = text.strip_prefix('[') {
        let id;
        (id, text) = element.split_at(element.find([' ', ']'])?);
        parameters.push((id, None));
        while !text.trim_start().starts_with(']') {
            let (name, rest) =
                text.trim_start().split_once("=\"").filter(|(name, _)| !name.contains([' ', ']']))?;
            let value;
            (value, text) = parameter_value(rest)?;
            parameters.push((id, Some((name, value))));
        }
        text = &text.trim_start()[1..];
    }
    let message = text.strip_prefix(' ').or(text.is_empty().then_some(""))?;
    (!parameters.is_empty()).then_some((parameters, message))
}

/// A value up to its closing quote. A backslash escapes only `"`, `\` and `]`.
fn parameter_value(mut text: &str) -> Option<(Cow<'_, str>, &str)> {
    let mut value = Cow::Borrowed("");
    loop {
        let (plain, rest) = text.split_at(memchr::memchr2(b'"', b'\\', text.as_bytes())?);
        value += plain;
        let kept = match rest.as_bytes() {
            [b'"', ..] => return Some((value, &rest[1..])),
            [_, b'"' | b'\\' | b']', ..] => 1..2,
            _ => 0..1,
        };
        text = &rest[kept.end..];
        value += &rest[kept];
    }
}

fn rfc3164(text: &str, received_ms: i64) -> Option<Message<'_>> {
    // Cisco puts a counter and a host before the time, and marks a clock that is not synchronised.
    let (mut hostname, mut rest) = (None, text);
    let mut labels = 0..3;
    let (time, mut rest) = loop {
        let unmarked = rest.trim_start_matches([' ', '*', '.', ':']);
        if let Some(found) = named_time(unmarked, received_ms).or_else(|| iso_time(unmarked)) {
            break found;
        }
        let (label, after) = labels.next().map(|_| word(rest))?;
        let label = label.strip_suffix(':')?;
        hostname = Some(label).filter(|label| !label.bytes().all(|byte| byte.is_ascii_digit())).or(hostname);
        rest = after;
    };
    let is_host = |name: &str| {
        !name.is_empty()
            && !name.ends_with(':')
            && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b".-_:".contains(&byte))
    };
    if let (name, after) = word(rest)
        && hostname.is_none()
        && is_host(name)
        && !after.is_empty()
    {
        (hostname, rest) = (Some(name), after.strip_prefix(": ").unwrap_or(after));
    }
    Some(Message { time: Some(time), hostname, ..tagged(rest.strip_prefix(": ").unwrap_or(rest)) })
}

/// With no time before it, `Error:` is not a tag. `sshd[42]:` and `%ASA-6-302013:` are.
fn untimed(text: &str, has_priority: bool) -> Message<'_> {
    let tagged = tagged(text);
    let is_certain = tagged.proc_id.is_some() || tagged.app_name.is_some_and(|name| name.starts_with('%'));
    if has_priority && is_certain { tagged } else { Message { message: text, ..Message::default() } }
}

/// `name: message`, `name[pid]: message` or `name[pid] message`, or else just a message.
fn tagged(text: &str) -> Message<'_> {
    let (mut tag, mut message) = word(text);
    if let Some(at) = tag.find("]:").filter(|at| at + 2 < tag.len()) {
        (tag, message) = text.trim_start_matches(' ').split_at(at + 2);
    }
    let bare = tag.strip_suffix(':').unwrap_or(tag);
    let (name, proc_id) = match bare.strip_suffix(']').and_then(|open| open.rsplit_once('[')) {
        Some((name, proc_id)) => (name, Some(proc_id)),
        None => (bare, None),
    };
    if name.is_empty()
        || tag.len() > MAX_TAG_BYTES
        || name.len() == tag.len()
        || name.contains(['"', '=', '{', '|', '\n'])
    {
        return Message { message: text, ..Message::default() };
    }
    Message { app_name: Some(name), proc_id, message, ..Message::default() }
}

/// `Mar  3 09:15:02`, with a year before the month, before the clock or after it, or none.
fn named_time(text: &str, received_ms: i64) -> Option<(Time<'_>, &str)> {
    fn with_year(text: &str) -> (Option<i16>, &str) {
        let (next, rest) = word(text);
        time::year(next.trim_end_matches(':')).map_or((None, text), |year| (Some(year), rest))
    }
    let (first_year, rest) = with_year(text);
    let (month, rest) = word(rest);
    let (month, (day, rest)) = (time::month(month)?, word(rest));
    let (middle_year, rest) = with_year(rest);
    let (clock, rest) = word(rest);
    let clock = Some(clock.trim_end_matches(':')).filter(|clock| time::is_clock(clock))?;
    let (offset, rest) = zone(rest);
    let (year, rest) = first_year.or(middle_year).map_or_else(|| with_year(rest), |year| (Some(year), rest));
    let day = day.parse().ok()?;
    let date = year.map_or_else(
        || time::without_year(month, day, received_ms),
        |year| Date::new(year, month, day).ok(),
    )?;
    Some((Time { date, clock, offset }, rest))
}

/// `2026-03-03T09:15:02.5+01:00`, or with a space for the `T`, or with no offset.
fn iso_time(text: &str) -> Option<(Time<'_>, &str)> {
    let [_, _, _, _, b'-', _, _, b'-', _, _, b'T' | b' ', ..] = text.as_bytes() else { return None };
    let date =
        Date::new(time::year(&text[..4])?, text[5..7].parse().ok()?, text[8..10].parse().ok()?).ok()?;
    let (time, rest) = word(&text[11..]);
    let time = time.trim_end_matches(':');
    let (clock, offset) = time.split_at(time.find(['Z', '+', '-']).unwrap_or(time.len()));
    let (offset, rest) = if offset.is_empty() { zone(rest) } else { (offset, rest) };
    (time::is_clock(clock) && (matches!(offset, "" | "Z") || time::is_offset(offset)))
        .then_some((Time { date, clock, offset }, rest))
}

/// The offset or the zone's name after a time, if it has one.
fn zone(text: &str) -> (&str, &str) {
    let (next, rest) = word(text);
    match next.trim_end_matches(':') {
        "UTC" | "GMT" => ("Z", rest),
        name if crate::zones::is_word(name.as_bytes()) && !next.ends_with(':') => ("", text),
        name if crate::zones::is_name(name.as_bytes()) => (name, rest),
        offset if time::is_offset(offset) => (offset, rest),
        _ => ("", text),
    }
}

/// `{"id": {"name": "value"}}`. A name that is repeated has an array of values.
fn by_element(mut parameters: Vec<Parameter<'_>>) -> Value<'_> {
    fn name<'a>((id, pair): &Parameter<'a>) -> (&'a str, Option<&'a str>) {
        (id, pair.as_ref().map(|(name, _)| *name))
    }
    parameters.sort_by_key(name);
    let mut elements = Members::default();
    for element in parameters.chunk_by(|a, b| a.0 == b.0) {
        let mut members = Members::default();
        for repeats in element.chunk_by(|a, b| name(a) == name(b)) {
            let Some(name) = name(&repeats[0]).1 else { continue };
            let mut values =
                Vec::from_iter(repeats.iter().filter_map(|(_, pair)| Some(Value::Text(pair.clone()?.1))));
            members.push(name, if values.len() == 1 { values.remove(0) } else { Value::List(values) });
        }
        elements.push(element[0].0, Value::Object(members));
    }
    Value::Object(elements)
}
