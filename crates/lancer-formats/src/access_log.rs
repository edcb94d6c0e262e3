//! The common and combined logs of Apache and nginx, with whatever a site has added after them.

use std::borrow::Cow;

use jiff::civil::Date;
use lancer_model::Format;

use crate::header_time::{self as time, Time};
use crate::logfmt::{Pair, pairs};
use crate::object::Object;

pub(crate) fn write(line: &str, object: &mut Object<'_>) -> Result<(), String> {
    fields(line, object).ok_or_else(|| {
        "it is not a line of an access log: `client - user [time] \"request\" status bytes`".into()
    })
}

fn known(value: &str) -> Option<&str> {
    Some(value).filter(|value| !["-", ""].contains(value))
}

fn fields(line: &str, object: &mut Object<'_>) -> Option<()> {
    let (head, rest) = line
        .match_indices("] ")
        .find_map(|(at, _)| Some((&line[..at], line[at + 1..].trim_start().strip_prefix('"')?)))?;
    let (who, time) = head.rsplit_once(" [")?;
    // A request may hold quotes that were not escaped, so its end is the one before a status.
    let is_status = |at: &usize| {
        matches!(
            rest.as_bytes()[at + 2..],
            [b'0'..=b'9', b'0'..=b'9', b'0'..=b'9', b' ', ..] | [b'-', b' ', ..]
        )
    };
    let is_escaped =
        |at: &usize| rest[..*at].bytes().rev().take_while(|byte| *byte == b'\\').count() % 2 == 1;
    let end = rest.match_indices("\" ").map(|(at, _)| at).find(|at| is_status(at) && !is_escaped(at))?;

    write_who(who, object)?;
    parse_time(time)?.write(object.member("timestamp"));
    write_request(
        &if rest[..end].contains('\\') { unescape(&rest[..end]).into() } else { Cow::Borrowed(&rest[..end]) },
        object,
    );
    let mut rest = pairs(&rest[end + 2..], unescape).peekable();
    for key in ["status", "bytes"] {
        let Pair { value, .. } = rest.next().filter(|pair| pair.key.is_none())?;
        known(&value).into_iter().for_each(|value| object.untyped(key, value));
    }
    for key in ["referer", "user_agent"] {
        let Some(Pair { value, .. }) = rest.next_if(|pair| pair.is_quoted && pair.key.is_none()) else {
            break;
        };
        object.optional(key, known(&value));
    }
    let mut unnamed = 1..;
    for Pair { key, value, .. } in rest {
        let key = match key {
            Some(key) if Format::AccessLog.columns().iter().any(|(name, _)| *name == key) => {
                format!("extra_{key}").into()
            }
            Some(key) => Cow::Borrowed(key),
            None => format!("extra_{}", unnamed.next()?).into(),
        };
        known(&value).into_iter().for_each(|value| object.untyped(&key, value));
    }
    Some(())
}

/// `client ident user`. A virtual host may come first, and the client may be a list of proxies.
fn write_who(who: &str, object: &mut Object<'_>) -> Option<()> {
    let (first, after) = who.split_once(' ')?;
    let is_address = |word: &str| word.trim_end_matches(',').parse::<std::net::IpAddr>().is_ok();
    let has_port = !is_address(first)
        && first
            .rsplit_once(':')
            .is_some_and(|(host, port)| host.contains(char::is_alphabetic) && port.parse::<u16>().is_ok());
    let has_host = after.split(' ').count() > 2
        && !first.ends_with(',')
        && (has_port || after.split(' ').next().is_some_and(is_address));
    let who = if has_host { after } else { who };
    let end = who.match_indices(' ').map(|(at, _)| at).find(|at| !who[..*at].ends_with(','))?;
    let (ident, user) = who[end + 1..].split_once(' ')?;
    object.optional("client", known(&who[..end]));
    object.optional("user", known(user).filter(|user| *user != "\"\""));
    object.optional("ident", known(ident));
    object.optional("host", has_host.then_some(first));
    Some(())
}

/// `10/Oct/2026:13:55:36 -0700`, or nginx's `$time_iso8601`.
fn parse_time(text: &str) -> Option<Time<'_>> {
    let (date, clock, offset) = if let Some((day, rest)) = text.split_once('/') {
        let ((month, rest), day) = (rest.split_once('/')?, day.parse().ok()?);
        let (year, rest) = rest.split_once([':', ' '])?;
        let (clock, offset) = rest.split_once(' ').unwrap_or((rest, ""));
        (Date::new(time::year(year)?, time::month(month)?, day).ok()?, clock, offset)
    } else {
        let (date, rest) = text.split_once('T')?;
        let (clock, offset) = rest.split_at(rest.find(['+', '-', 'Z']).unwrap_or(rest.len()));
        (time::year(date.get(..4)?).and(date.parse().ok())?, clock, offset)
    };
    (time::is_clock(clock) && (matches!(offset, "" | "Z") || time::is_offset(offset))).then_some(Time {
        date,
        clock,
        offset,
    })
}

/// What is not a request, such as a TLS handshake sent to the wrong port, is kept whole.
fn write_request(request: &str, object: &mut Object<'_>) {
    let is_method = |word: &str| {
        !word.is_empty() && word.bytes().all(|byte| byte.is_ascii_uppercase() || b"-_".contains(&byte))
    };
    let Some((method, rest)) = request.split_once(' ').filter(|(method, _)| is_method(method)) else {
        return object.optional("request", known(request));
    };
    let (path, protocol) =
        rest.rsplit_once(' ').filter(|(_, last)| last.starts_with("HTTP/")).unwrap_or((rest, ""));
    object.text("method", method);
    object.text("path", path);
    object.optional("protocol", known(protocol));
}

/// Apache writes `\"` and nginx `\x22`. If the bytes are not printable text, they stay as they were logged.
fn unescape(text: &str) -> String {
    let (mut bytes, mut rest) = (Vec::new(), text.as_bytes());
    let digit = |byte: &u8| char::from(*byte).to_digit(16);
    loop {
        let (byte, len) = match rest {
            [] => break,
            [b'\\', byte @ (b'"' | b'\\'), ..] => (*byte, 2),
            [b'\\', b'x', high, low, ..] => {
                digit(high).zip(digit(low)).map_or((b'\\', 1), |(high, low)| ((high * 16 + low) as u8, 4))
            }
            [byte, ..] => (*byte, 1),
        };
        bytes.push(byte);
        rest = &rest[len..];
    }
    String::from_utf8(bytes)
        .ok()
        .filter(|text| !text.contains(char::is_control))
        .unwrap_or_else(|| text.to_owned())
}
