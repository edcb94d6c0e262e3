//! Detecting a format from the first lines of an input.

use lancer_model::{Format, now_ms};

use crate::{Members, access_log, log, logfmt, syslog};

const SAMPLE_LINES: usize = 100;
const LEVELS: [&str; 9] =
    ["trace", "debug", "info", "notice", "warn", "warning", "error", "fatal", "critical"];

/// The first lines, without a last one that may have been cut short.
pub fn sample(head: &[u8]) -> Vec<&[u8]> {
    let whole = head.iter().rposition(|byte| b"\r\n".contains(byte)).map_or(head, |end| &head[..end]);
    whole
        .split(|byte| b"\r\n".contains(byte))
        .filter(|line| !line.trim_ascii().is_empty())
        .take(SAMPLE_LINES)
        .collect()
}

/// The format of an input that starts like this: the one that at least half of its lines are plainly in, or else `log`.
pub fn detect(head: &[u8]) -> Format {
    if is_likely_json(head) {
        // A program that logs JSON still prints its crashes, and its libraries' lines, as text.
        let is_text = |line: &&[u8]| {
            !b" \t{}[]\",".contains(&line[0])
                && !line.ends_with(b"}")
                && (log::is_crash(line) || log::Header::of(line).level.is_some())
        };
        return if sample(head).iter().any(is_text) { Format::Log } else { Format::Json };
    }
    let lines: Vec<_> = sample(head).into_iter().map(String::from_utf8_lossy).collect();
    let tests = [
        (Format::Syslog, is_syslog as fn(&str) -> bool),
        (Format::AccessLog, is_access_log),
        (Format::Logfmt, is_logfmt),
    ];
    let found = tests
        .into_iter()
        .find(|(_, test)| 2 * lines.iter().filter(|line| test(line)).count() >= lines.len().max(1));
    found.map_or(Format::Log, |(format, _)| format)
}

/// Whether lines are a program's log and no table, however evenly their tabs or commas fall.
pub fn is_plainly_log(head: &[u8]) -> bool {
    let lines = sample(head);
    let starts_with_header =
        match Vec::from_iter(lines.iter().take(2).map(|line| log::Header::of(line))).as_slice() {
            [first, rest @ ..] => {
                first.time.is_some() && (first.level.is_some() || rest.iter().any(|next| next.time.is_some()))
            }
            [] => false,
        };
    starts_with_header || lines.iter().filter(|line| log::is_frame(line)).count() > 1
}

/// Whether a line is syslog. Syslog files have no priorities, and many other logs also start with a time and a word.
fn is_syslog(line: &str) -> bool {
    let message = syslog::parse(line, now_ms());
    let is_host = |name: &str| !LEVELS.iter().any(|level| level.eq_ignore_ascii_case(name));
    let has_header =
        message.time.is_some() && message.hostname.is_some_and(is_host) && message.app_name.is_some();
    message.priority.is_some()
        || (has_header && line.as_bytes().get(4..11).is_some_and(|date| !matches!(date, [b'-', .., b' '])))
}

fn is_access_log(line: &str) -> bool {
    access_log::read(line, &mut Members::default()).is_ok()
}

fn is_logfmt(line: &str) -> bool {
    let is_key = |key: &str| key.chars().all(|c| c.is_alphanumeric() || "_-.@/".contains(c));
    let keyed: Vec<_> =
        logfmt::pairs(line, logfmt::unescape).map(|pair| pair.key.is_some_and(is_key)).collect();
    keyed.len() >= 2 && keyed[0] && 3 * keyed.iter().filter(|has_key| **has_key).count() >= 2 * keyed.len()
}

/// Whether text that starts like this is more likely JSON events than plain lines.
pub fn is_likely_json(head: &[u8]) -> bool {
    let opens_object = |text: &[u8]| {
        let inside = text.trim_ascii_start().strip_prefix(b"{").map(<[u8]>::trim_ascii_start);
        matches!(inside, Some([] | [b'"' | b'}', ..]))
    };
    let in_array = |rest: &[u8]| opens_object(rest) || rest.trim_ascii() == b"]";
    if opens_object(head) || head.strip_prefix(b"[").is_some_and(in_array) {
        return true;
    }
    // A title, or the cut-off line that `tail -c` leaves, does not make the rest plain text.
    let lines = head.split(|b| *b == b'\n').filter(|line| !line.trim_ascii().is_empty()).take(100);
    let (objects, all) = lines.fold((0, 0), |(n, all), line| (n + usize::from(opens_object(line)), all + 1));
    objects * 2 >= all
}
