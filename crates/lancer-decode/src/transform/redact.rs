//! `redact`: kinds of text that are taken out of every key and value.

use std::borrow::Cow;
use std::net::Ipv6Addr;
use std::ops::Range;

use lancer_formats::{Members, Value};
use lancer_model::Redaction;
use regex::Regex;

/// An email address. Its letters and its `@` may be escaped, as they are in JSON and URLs inside a message.
const EMAIL: &str = concat!(
    r"(?:[\p{Latin}\p{Cyrillic}\p{Greek}0-9._%+'-]|\\u0[0-4][4-9a-fA-F][0-9a-fA-F])+(?:@|%40|\\u0040)",
    r"(?:(?:[\p{Latin}\p{Cyrillic}\p{Greek}0-9-]|\\u0[0-4][4-9a-fA-F][0-9a-fA-F])+\.)+[\p{Latin}\p{Cyrillic}]{2,}"
);
const CARD: &str = "[2-6][0-9]{12,18}|[2-6][0-9]{3}(?:[ .-][0-9]{4}){3}|3[0-9]{3}[ -][0-9]{6}[ -][0-9]{4,5}";
const IPV4: &str = r"[0-9]{1,3}(?:\.[0-9]{1,3}){3}";
const IPV6: &str = "(?:[0-9a-fA-F]{1,4}:){7}[0-9a-fA-F]{1,4}|(?:[0-9a-fA-F]{1,4}(?::[0-9a-fA-F]{1,4}){0,6})?::(?:[0-9a-fA-F]{1,4}(?::[0-9a-fA-F]{1,4}){0,6})?";
const SSN: &str = "[0-8][0-9]{2}-[0-9]{2}-[0-9]{4}";
const TOKEN: &str = concat!(
    r"(?i:bearer) [A-Za-z0-9._~+/-]{16,}=*|eyJ[A-Za-z0-9_-]{8,}(?:\.[A-Za-z0-9_-]*){2,4}|A[KS]IA[A-Z0-9]{16}",
    "|(?:gh[pousr]_|github_pat_|xox[abprs]-|[sr]k_live_)[A-Za-z0-9_-]{16,}"
);

/// Whether the match at a place in a text is really of its kind.
type Test = fn(&str, Range<usize>) -> bool;

#[derive(Debug)]
pub(super) struct Redactor(Vec<(Regex, Test, &'static str)>);

/// What a match of a user's own pattern becomes.
const REDACTED: &str = "[redacted]";

/// The bytes on either side of a place.
fn neighbours(text: &str, at: &Range<usize>) -> impl Iterator<Item = u8> {
    text[..at.start].bytes().next_back().into_iter().chain(text[at.end..].bytes().next())
}

fn is_whole_number(text: &str, at: Range<usize>) -> bool {
    !neighbours(text, &at).any(|byte| byte.is_ascii_digit())
}

/// Whether a match is a card number: it passes the Luhn check, and is not a fraction or part of a hash.
fn is_card(text: &str, at: Range<usize>) -> bool {
    let digits =
        text[at.clone()].bytes().filter(u8::is_ascii_digit).rev().map(|digit| u32::from(digit - b'0'));
    let sum: u32 = digits
        .enumerate()
        .map(|(place, digit)| if place % 2 == 0 { digit } else { digit * 2 % 10 + digit / 5 })
        .sum();
    let hex = |bytes: &mut dyn Iterator<Item = u8>| bytes.take(32).take_while(u8::is_ascii_hexdigit).count();
    let is_in_hash =
        hex(&mut text[..at.start].bytes().rev()) + at.len() + hex(&mut text[at.end..].bytes()) >= 32;
    sum.is_multiple_of(10)
        && !is_in_hash
        && !matches!(text.as_bytes()[..at.start], [.., b'0'..=b'9', b'.'])
        && is_whole_number(text, at)
}

fn is_ipv4(text: &str, at: Range<usize>) -> bool {
    text[at.clone()].split('.').all(|part| part.parse::<u8>().is_ok()) && is_whole_number(text, at)
}

/// Whether a match is an IPv6 address. `std::env` and `a::b` are not.
fn is_ipv6(text: &str, at: Range<usize>) -> bool {
    let (found, is_after_escape) =
        (&text[at.clone()], matches!(text.as_bytes()[..at.start], [.., b'\\', b'n' | b'r' | b't']));
    found.contains(|c: char| c.is_ascii_digit())
        && found.parse::<Ipv6Addr>().is_ok()
        && !neighbours(text, &at).skip(is_after_escape.into()).any(|byte| byte.is_ascii_alphanumeric())
}

impl Redactor {
    pub(super) fn new(kinds: &[Redaction]) -> Result<Self, String> {
        let (mut all, any): (_, Test) = (Vec::new(), |_, at| !at.is_empty());
        for kind in kinds {
            let patterns: &[(&str, Test, _)] = match kind {
                Redaction::Email => &[(EMAIL, any, "[email]")],
                Redaction::Card => &[(CARD, is_card, "[card]")],
                Redaction::Ip => &[(IPV4, is_ipv4, "[ip]"), (IPV6, is_ipv6, "[ip]")],
                Redaction::Ssn => &[(SSN, is_whole_number, "[ssn]")],
                Redaction::Token => &[(TOKEN, any, "[token]")],
                Redaction::Pattern(pattern) => &[(pattern, any, REDACTED)],
            };
            for (pattern, test, instead) in patterns {
                all.push((Regex::new(pattern).map_err(|error| error.to_string())?, *test, *instead));
            }
        }
        Ok(Self(all))
    }

    /// Redacts a text, or returns `None` if nothing matches. All kinds are sought in the original, so no match spoils
    /// another.
    fn text(&self, text: &str) -> Option<String> {
        let mut found = Vec::new();
        for (pattern, test, instead) in &self.0 {
            let mut from = 0;
            while let Some(at) =
                (from < text.len()).then(|| pattern.find_at(text, from)).flatten().map(|found| found.range())
            {
                let is_real = test(text, at.clone());
                from = if is_real { at.end } else { text.ceil_char_boundary(at.start + 1) };
                found.extend(is_real.then_some((at, *instead)));
            }
        }
        found.sort_by_key(|(at, _)| (at.start, std::cmp::Reverse(at.end)));
        let (mut clean, mut end) = (String::new(), 0);
        for (at, instead) in &found {
            if at.start >= end {
                clean.extend([&text[end..at.start], instead]);
            }
            end = end.max(at.end);
        }
        (!found.is_empty()).then(|| clean + &text[end..])
    }

    /// Whether a user's pattern, such as `pin=\d+`, matches across a key and its value, which a parser has taken apart.
    fn spans(&self, key: &str, value: &Value<'_>) -> bool {
        let mut patterns = self.0.iter().filter(|(.., instead)| *instead == REDACTED).peekable();
        let Some(pair) =
            patterns.peek().and_then(|_| Some(format!("{key}={}", value.spell(&mut String::new())?.0)))
        else {
            return false;
        };
        patterns
            .filter_map(|(pattern, ..)| pattern.find(&pair))
            .any(|found| found.start() < key.len() && found.end() > key.len() + 1)
    }

    pub(super) fn members(&self, members: &mut Members<'_>) {
        for (key, value) in &mut members.0 {
            if self.spans(key, value) {
                *value = Value::Text(REDACTED.into());
            }
            self.text(key).into_iter().for_each(|clean| *key = clean.into());
            self.value(value);
        }
    }

    pub(super) fn value(&self, value: &mut Value<'_>) {
        value.opened().into_iter().for_each(|opened| *value = opened);
        match value {
            Value::Object(members) | Value::Map(members) => self.members(members),
            Value::List(items) => items.iter_mut().for_each(|item| self.value(item)),
            Value::Binary(bytes) => self
                .text(&String::from_utf8_lossy(bytes))
                .into_iter()
                .for_each(|clean| *bytes = Cow::Owned(clean.into())),
            Value::Bool(_)
            | Value::Json("true" | "false")
            | Value::Date(_)
            | Value::Timestamp(_)
            | Value::Time(_) => {}
            _ => {
                let clean = value.spell(&mut String::new()).and_then(|(text, _)| self.text(text));
                clean.into_iter().for_each(|clean| *value = Value::Text(clean.into()));
            }
        }
    }
}

#[test]
fn each_kind_is_found_and_what_is_like_it_stays() {
    use Redaction::*;
    let redactor = Redactor::new(&[Email, Card, Ip, Ssn, Token, Pattern("pin=[0-9]*|z*".into())]).unwrap();
    for (text, expected) in [
        ("to <zoë.o'neil+a@mail.example.co.uk>, ?u=a%40b.example", "to <[email]>, ?u=[email]"),
        (
            "4111111111111111 2024 4111 1111 1111 1111 12/27 3782-822463-10005",
            "[card] 2024 [card] 12/27 [card]",
        ),
        ("192.0.2.1:443 [2001:db8::1]:80 from:fe80::1: no ::1", "[ip]:443 [[ip]]:80 from:[ip]: no [ip]"),
        (r#""zo\u00eb@b\u00fccher.de" "a\u0040b.example"\n2001:db8::1"#, r#""[email]" "[email]"\n[ip]"#),
        ("078-05-1120 Bearer abcdefghijklmnop0123 pin=12", "[ssn] [token] [redacted]"),
    ] {
        assert_eq!(redactor.text(text).as_deref(), Some(expected));
    }
    for text in [
        "4111111111111112 0.4111111111111111 1798617600000000",
        "ab4111111111111111abcdefabcdefab",
        "1.2.3 256.1.1.1 08:00:00 std::env a@b",
    ] {
        assert_eq!(redactor.text(text), None);
    }
}
