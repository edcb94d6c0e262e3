//! The common and combined logs of Apache and nginx, with whatever a site has added after them.

use std::borrow::Cow;

use jiff::civil::Date;
use lancer_model::Format;

use crate::header_time::{self as time, Time};
use crate::logfmt::{Pair, next_pair};
use crate::scan::{around, until};
use crate::{Members, Value, is_plain_number};

/// Adds a line's fields, or says why it has none.
pub fn read<'a>(line: &'a str, fields: &mut Members<'a>) -> Result<(), String> {
    read_fields(line, fields).ok_or_else(|| {
        "it is not a line of an access log: `client - user [time] \"request\" status bytes`".into()
    })
}

#[inline(always)]
fn known<T: AsRef<str>>(value: T) -> Option<T> {
    Some(value).filter(|value| !matches!(value.as_ref().as_bytes(), [] | [b'-']))
}

/// The positions at which `byte` is followed by a space.
#[inline(always)]
fn before_space(text: &str, byte: u8) -> impl Iterator<Item = usize> {
    let next = move |from: usize| Some(from + until(&text[from..], 0, [byte])).filter(|at| *at < text.len());
    let mut from = 0;
    let all = std::iter::from_fn(move || next(from).inspect(|at| from = at + 1));
    all.filter(move |at| text.as_bytes().get(at + 1) == Some(&b' '))
}

fn read_fields<'a>(line: &'a str, fields: &mut Members<'a>) -> Option<()> {
    let (head, rest) = before_space(line, b']')
        .find_map(|at| Some((&line[..at], line[at + 1..].trim_ascii_start().strip_prefix('"')?)))?;
    let bracket = match head.len().checked_sub(" [10/Oct/2026:13:55:36 -0700".len()) {
        Some(usual) if head.as_bytes()[usual..].starts_with(b" [") => usual + 1,
        _ => memchr::memrchr_iter(b'[', head.as_bytes()).find(|at| head[..*at].ends_with(' '))?,
    };
    let (who, time) = (&head[..bracket - 1], &head[bracket + 1..]);
    // A request may hold quotes that were not escaped, so its end is the one before a status.
    let is_status = |at: &usize| {
        matches!(
            rest.as_bytes()[at + 2..],
            [b'0'..=b'9', b'0'..=b'9', b'0'..=b'9', b' ', ..] | [b'-', b' ', ..]
        )
    };
    let is_escaped =
        |at: &usize| rest[..*at].bytes().rev().take_while(|byte| *byte == b'\\').count() % 2 == 1;
    let end = before_space(rest, b'"').find(|at| is_status(at) && !is_escaped(at))?;

    read_who(who, fields)?;
    let time = parse_time(time)?;
    fields.push_with("timestamp", || Value::Time(time));
    match &rest[..end] {
        request if !request.as_bytes().contains(&b'\\') => read_request(request, Cow::Borrowed, fields),
        escaped => read_request(&unescape(escaped), |part| part.to_owned().into(), fields),
    }
    let (mut rest, mut usual, mut unnamed) = (&rest[end + 2..], 0, 1..);
    while let Some(Pair { key, value, is_quoted }) = next_pair(&mut rest, unescape) {
        usual += 1;
        let key = match key {
            Some(_) if usual <= 2 => return None,
            None if usual <= 2 => ["status", "bytes"][usual - 1].into(),
            None if usual <= 4 && is_quoted => {
                fields.text(["referer", "user_agent"][usual - 3], known(value));
                continue;
            }
            Some(key) if Format::AccessLog.columns().iter().any(|(name, _)| *name == key) => {
                format!("extra_{key}").into()
            }
            Some(key) => Cow::Borrowed(key),
            None => format!("extra_{}", unnamed.next()?).into(),
        };
        // After a site-specific field, no later field is the referer or the user agent.
        usual += if usual > 2 { 2 } else { 0 };
        match (key, known(value)) {
            // Servers write their timings with a fixed number of places.
            (Cow::Borrowed(key), Some(Cow::Borrowed(number))) if is_plain_number(number) => {
                fields.push_with(key, || Value::Json(number))
            }
            (key, Some(Cow::Borrowed(number))) if is_plain_number(number) => {
                fields.push(key, Value::Json(number))
            }
            (key, Some(value)) => fields.untyped(key, value),
            (_, None) => {}
        }
    }
    (usual >= 2).then_some(())
}

/// `client ident user`. A virtual host may come first, and the client may be a list of proxies.
fn read_who<'a>(who: &'a str, fields: &mut Members<'a>) -> Option<()> {
    let (first, after) = around(who, b' ')?;
    if after == "- -" && !first.ends_with(',') {
        fields.text("client", known(first));
        return Some(());
    }
    let is_address = |word: &str| word.trim_end_matches(',').parse::<std::net::IpAddr>().is_ok();
    let has_port = || {
        let is_host =
            |(host, port): (&str, &str)| host.contains(char::is_alphabetic) && port.parse::<u16>().is_ok();
        !is_address(first) && first.rsplit_once(':').is_some_and(is_host)
    };
    let has_host = after.bytes().filter(|byte| *byte == b' ').count() >= 2
        && !first.ends_with(',')
        && (has_port() || after.split(' ').next().is_some_and(is_address));
    let who = if has_host { after } else { who };
    let end = (0..who.len()).find(|at| who.as_bytes()[*at] == b' ' && !who[..*at].ends_with(','))?;
    let (ident, user) = around(&who[end + 1..], b' ')?;
    fields.text("client", known(&who[..end]));
    fields.text("user", known(user).filter(|user| *user != "\"\""));
    fields.text("ident", known(ident));
    fields.text("host", has_host.then_some(first));
    Some(())
}

/// `10/Oct/2026:13:55:36 -0700`, or nginx's `$time_iso8601`.
fn parse_time(text: &str) -> Option<Time<'_>> {
    let (date, clock, offset) =
        if let [_, _, b'/', _, _, _, b'/', _, _, _, _, b':', _, _, _, _, _, _, _, _, b' ', ..] =
            text.as_bytes()
        {
            let day = text[..2].parse().ok()?;
            (
                Date::new(time::year(&text[7..11])?, time::month(&text[3..6])?, day).ok()?,
                &text[12..20],
                &text[21..],
            )
        } else if let Some((day, rest)) = around(text, b'/') {
            let ((month, rest), day) = (around(rest, b'/')?, day.parse().ok()?);
            let (year, rest) = rest.split_once([':', ' '])?;
            let (clock, offset) = around(rest, b' ').unwrap_or((rest, ""));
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

/// Adds a request's fields. Anything else, such as a TLS handshake sent to the wrong port, is kept whole.
fn read_request<'a, 'b>(request: &'b str, keep: impl Fn(&'b str) -> Cow<'a, str>, fields: &mut Members<'a>) {
    let is_method = |word: &str| {
        !word.is_empty() && word.bytes().all(|byte| byte.is_ascii_uppercase() || b"-_".contains(&byte))
    };
    let Some((method, rest)) = around(request, b' ').filter(|(method, _)| is_method(method)) else {
        // Some sites log the host in quotes of its own, just before the request.
        return match request.split_once("\" \"").filter(|(host, _)| !host.contains([' ', '"'])) {
            Some((host, rest)) if !rest.contains("\" \"") => {
                fields.text("host", known(host).map(&keep));
                read_request(rest, keep, fields)
            }
            _ => fields.text("request", known(request).map(keep)),
        };
    };
    let last = rest.bytes().rposition(|byte| byte == b' ').filter(|at| rest[at + 1..].starts_with("HTTP/"));
    let (path, protocol) = last.map_or((rest, ""), |at| (&rest[..at], &rest[at + 1..]));
    fields.text("method", Some(keep(method)));
    fields.text("path", Some(keep(path)));
    fields.text("protocol", known(protocol).map(keep));
}

/// Unescapes Apache's `\"` and nginx's `\x22`. If the bytes are not printable text, they stay as they were logged.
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
