//! Checking line protocol as InfluxDB 1.x does.
//!
//! In a measurement, a tag or a field's key, a separator is escaped by any backslash before it, even one
//! that is itself escaped. In a string, backslashes come in pairs.

use std::borrow::Cow;
use std::fmt::Write as _;
use std::io::Write as _;

/// The most bytes of a measurement with its tags and one field's key.
const MAX_KEY_BYTES: usize = 65_535;
const TIMES: std::ops::RangeInclusive<i64> = i64::MIN + 2..=i64::MAX - 1;
/// A refusal quotes bad lines until it is this long.
const MAX_COMPLAINT_BYTES: usize = 64 << 10;

type Why = Cow<'static, str>;

/// A request's body, split into valid lines and errors.
#[derive(Debug, Default)]
pub struct Checked {
    /// Its good lines, each with a time and a line break.
    pub text: Vec<u8>,
    /// The number of good lines.
    pub points: u64,
    /// InfluxDB's error message for the bad lines.
    pub complaint: String,
}

/// Checks a body. Points without a time get `now_ns`. It gives up once the good lines pass `max_bytes`.
pub fn check(mut body: &[u8], precision: &str, now_ns: i64, max_bytes: usize) -> Option<Checked> {
    let unit_ns = match precision {
        "u" => 1_000,
        "ms" => 1_000_000,
        "s" => 1_000_000_000,
        "m" => 60_000_000_000,
        "h" => 3_600_000_000_000,
        _ => 1,
    };
    let (mut checked, mut tags) =
        (Checked { text: Vec::with_capacity(body.len() + 32), ..Checked::default() }, Vec::new());
    while let Some(start) = body.iter().position(|byte| !b" \t\0\n".contains(byte)) {
        let (line, is_open);
        (line, body, is_open) = split_line(&body[start..]);
        if line.starts_with(b"#") {
            continue;
        }
        // An open quote would swallow the lines of whoever writes next.
        match check_point(line, unit_ns, &mut tags)
            .and_then(|timed| if is_open { Err("unbalanced quotes".into()) } else { Ok(timed) })
        {
            Ok(is_timed) => {
                checked.text.extend_from_slice(line);
                _ = if is_timed {
                    writeln!(checked.text)
                } else {
                    writeln!(checked.text, " {}", now_ns / unit_ns)
                };
                checked.points += 1;
            }
            Err(why) if checked.complaint.len() < MAX_COMPLAINT_BYTES => {
                let gap = if checked.complaint.is_empty() { "" } else { "\n" };
                let line = line.strip_suffix(b"\n").unwrap_or(line);
                let line = String::from_utf8_lossy(&line[..line.len().min(MAX_COMPLAINT_BYTES)]);
                _ = write!(checked.complaint, "{gap}unable to parse '{line}': {why}");
            }
            Err(_) => {}
        }
        if checked.text.len() > max_bytes {
            return None;
        }
    }
    Some(checked)
}

/// Returns the first line, the rest, and whether the line ends inside a string. A string may contain line breaks.
fn split_line(text: &[u8]) -> (&[u8], &[u8], bool) {
    let end = memchr::memchr(b'\n', text).unwrap_or(text.len());
    if text[0] == b'#' || memchr::memchr2(b'"', b'\\', &text[..end]).is_none() {
        return (&text[..end], &text[end..], false);
    }
    let (mut at, mut is_in_fields, mut is_quoted, mut open_values) = (0, false, false, 0);
    while let Some(byte) = text.get(at) {
        match byte {
            b'\\' if at + 2 < text.len() => at += 1,
            b'"' if open_values > 0 => is_quoted = !is_quoted,
            _ if is_quoted => {}
            b'\n' => break,
            b' ' => is_in_fields = true,
            b'=' if is_in_fields => open_values += 1,
            b',' if is_in_fields => open_values -= 1,
            _ => {}
        }
        at += 1;
    }
    (&text[..at], &text[at..], is_quoted)
}

/// Splits before the first of some separators that has no backslash before it.
fn until(text: &[u8], is_separator: impl Fn(u8) -> bool) -> (&[u8], &[u8]) {
    let found = (0..text.len()).find(|at| is_separator(text[*at]) && (*at == 0 || text[at - 1] != b'\\'));
    text.split_at(found.unwrap_or(text.len()))
}

fn skip_blanks(text: &[u8]) -> &[u8] {
    &text[text.iter().take_while(|byte| b" \t\0".contains(byte)).count()..]
}

/// Checks one point, and returns whether it has a timestamp. `tags` is scratch space.
fn check_point<'a>(line: &'a [u8], unit_ns: i64, tags: &mut Vec<&'a [u8]>) -> Result<bool, Why> {
    let fields = check_series(line, tags)?;
    let time = skip_blanks(check_fields(skip_blanks(fields), line.len() - fields.len())?);
    let (digits, rest) = time.split_at(memchr::memchr(b' ', time).unwrap_or(time.len()));
    if digits.is_empty() {
        return Ok(false);
    } else if !digits.strip_prefix(b"-").unwrap_or(digits).iter().all(u8::is_ascii_digit) {
        return Err("bad timestamp".into());
    } else if integer(digits)?.checked_mul(unit_ns).is_none_or(|ns| !TIMES.contains(&ns)) {
        return Err(format!("time outside range {} - {}", TIMES.start(), TIMES.end()).into());
    }
    if rest.iter().all(|byte| *byte == b' ') { Ok(true) } else { Err("point is invalid".into()) }
}

/// Returns what follows the measurement and the tags.
fn check_series<'a>(line: &'a [u8], tags: &mut Vec<&'a [u8]>) -> Result<&'a [u8], Why> {
    let (measurement, mut rest) = until(line, |byte| matches!(byte, b',' | b' '));
    if measurement.is_empty() {
        return Err("missing measurement".into());
    }
    tags.clear();
    while let [b',', tag @ ..] = rest {
        let (key, after) = until(tag, |byte| matches!(byte, b',' | b' ' | b'='));
        let value = match (key, after) {
            ([], _) => return Err("missing tag key".into()),
            (_, [b'=', first, value @ ..]) if !matches!(first, b',' | b' ') => {
                if *first == b'=' {
                    value
                } else {
                    &after[1..]
                }
            }
            _ => return Err("missing tag value".into()),
        };
        rest = until(value, |byte| matches!(byte, b',' | b' ' | b'=')).1;
        tags.push(key);
    }
    tags.sort_unstable();
    match rest {
        [] => Err("missing fields".into()),
        [b'=', ..] => Err("invalid tag format".into()),
        _ if tags.windows(2).any(|pair| pair[0] == pair[1]) => Err("duplicate tags".into()),
        _ => check_key_length(line.len() - rest.len()).map(|()| rest),
    }
}

fn check_key_length(bytes: usize) -> Result<(), Why> {
    if bytes > MAX_KEY_BYTES {
        Err(format!("max key length exceeded: {bytes} > {MAX_KEY_BYTES}").into())
    } else {
        Ok(())
    }
}

/// Checks the fields, and returns what follows them.
fn check_fields(mut rest: &[u8], series_bytes: usize) -> Result<&[u8], Why> {
    loop {
        let (key, after) = until(rest, |byte| matches!(byte, b',' | b' ' | b'='));
        rest = match (key, after) {
            ([], [b'=', ..]) => return Err("missing field key".into()),
            (_, [b'='] | [b'=', b',' | b' ', ..]) => return Err("missing field value".into()),
            ([.., b'\\'], _) => return Err("invalid field format".into()),
            (_, [b'=', b'"', string @ ..]) => after_string(string)?,
            (_, [b'=', value @ ..]) => {
                let (value, rest) =
                    value.split_at(value.iter().take_while(|byte| !matches!(byte, b',' | b' ')).count());
                check_value(value).map(|()| rest)?
            }
            _ => return Err("invalid field format".into()),
        };
        check_key_length(series_bytes + "#!~#".len() + key.len())?;
        match rest {
            [b',', more @ ..] => rest = more,
            [] | [b' ', ..] => return Ok(rest),
            _ => return Err("invalid field format".into()),
        }
    }
}

fn after_string(mut string: &[u8]) -> Result<&[u8], Why> {
    loop {
        match memchr::memchr2(b'"', b'\\', string).map(|at| &string[at..]) {
            Some([b'"', rest @ ..]) => return Ok(rest),
            Some([_, _, rest @ ..]) => string = rest,
            _ => return Err("unbalanced quotes".into()),
        }
    }
}

fn check_value(value: &[u8]) -> Result<(), Why> {
    let is_digits = |text: &[u8]| !text.is_empty() && text.iter().all(u8::is_ascii_digit);
    match value {
        b"t" | b"T" | b"true" | b"True" | b"TRUE" | b"f" | b"F" | b"false" | b"False" | b"FALSE" => Ok(()),
        [digits @ .., b'i'] if is_digits(digits.strip_prefix(b"-").unwrap_or(digits)) => {
            match integer(digits) {
                Ok(_) => Ok(()),
                Err(why) => {
                    Err(format!("unable to parse integer {}: {why}", String::from_utf8_lossy(digits)).into())
                }
            }
        }
        [b'0'..=b'9' | b'.' | b'-' | b'n' | b'N', ..] => {
            let text = str::from_utf8(value)
                .ok()
                .filter(|text| text.bytes().all(|byte| b"0123456789.-+eE".contains(&byte)));
            match text.map(str::parse::<f64>) {
                Some(Ok(number)) if number.is_finite() => Ok(()),
                Some(_) if value.iter().any(|byte| b"eE".contains(byte)) || value.len() > 300 => {
                    Err("invalid float".into())
                }
                _ => Err("invalid number".into()),
            }
        }
        _ => Err("invalid boolean".into()),
    }
}

fn integer(digits: &[u8]) -> Result<i64, Why> {
    let text = String::from_utf8_lossy(digits);
    let why = if digits == b"-" { "invalid syntax" } else { "value out of range" };
    text.parse().map_err(|_| format!("strconv.ParseInt: parsing \"{text}\": {why}").into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn good_lines_get_a_time_and_bad_ones_a_complaint() {
        let body = b"# a=\"b\n\n  m,t=a\\ b v=1 7\nm v=\"two\nlines \\\" \\\\\"\nm v=\nm v=-1i,w=t ";
        let checked = check(body, "s", 9_500_000_000, 1000).unwrap();
        assert_eq!(
            str::from_utf8(&checked.text).unwrap(),
            "m,t=a\\ b v=1 7\nm v=\"two\nlines \\\" \\\\\" 9\nm v=-1i,w=t  9\n"
        );
        assert_eq!(
            (checked.points, checked.complaint.as_str()),
            (3, "unable to parse 'm v=': missing field value")
        );
        assert!(check(body, "s", 0, 20).is_none());
    }

    #[test]
    fn a_line_that_would_swallow_the_next_is_refused() {
        let checked = check(br#"m,t=a\\ b\="c v=1"#, "", 0, 1000).unwrap();
        assert_eq!((checked.points, checked.complaint.is_empty()), (1, true));
        assert!(check(br#"m\\ b="c v=1"#, "", 0, 1000).unwrap().complaint.ends_with("unbalanced quotes"));
    }
}
