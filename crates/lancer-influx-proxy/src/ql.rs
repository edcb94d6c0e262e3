//! As much of InfluxQL as it takes to route a query, and to run a continuous query over other intervals.

use std::ops::Range;

/// A word, a quoted text, a regular expression or one other character, and where it starts.
#[derive(Debug, Clone, Copy)]
struct Token<'a>(usize, &'a str);

impl Token<'_> {
    fn is(&self, word: &str) -> bool {
        self.1.eq_ignore_ascii_case(word)
    }

    fn end(&self) -> usize {
        self.0 + self.1.len()
    }

    /// Whether a slash after this token is a division, and not the start of a regular expression.
    fn is_operand(&self) -> bool {
        (self.1.starts_with(|first: char| first.is_ascii_digit())
            || self.1.ends_with(|last| is_word(last) || "\"')".contains(last)))
            && !["select", "from", "by"].iter().any(|word| self.is(word))
    }
}

fn is_word(character: char) -> bool {
    character.is_alphanumeric() || matches!(character, '_' | '$')
}

fn tokens(text: &str) -> Vec<Token<'_>> {
    let (mut tokens, mut at) = (Vec::<Token<'_>>::new(), 0);
    while let Some(first) = text[at..].chars().next() {
        let rest = &text[at..];
        let closed = || {
            let mut is_escaped = true;
            rest.find(|character| {
                !std::mem::take(&mut is_escaped) && {
                    is_escaped = character == '\\';
                    character == first
                }
            })
            .map(|end| end + 1)
        };
        let (length, counts) = match first {
            '-' if rest.starts_with("--") => (rest.find(['\n', '\r']), false),
            '/' if rest.starts_with("/*") => (rest[2..].find("*/").map(|end| end + 4), false),
            '/' if !tokens.last().is_some_and(Token::is_operand) => (closed(), true),
            '"' | '\'' => (closed(), true),
            '0'..='9' => (rest.find(|character| !is_word(character) && character != '.'), true),
            _ if is_word(first) => (rest.find(|character| !is_word(character)), true),
            _ => (Some(first.len_utf8()), !first.is_whitespace()),
        };
        let token = Token(at, &rest[..length.unwrap_or(rest.len())]);
        tokens.extend(counts.then_some(token));
        at = token.end();
    }
    tokens
}

/// Whether any statement of a query changes what a server holds.
pub fn changes_anything(query: &str) -> bool {
    tokens(query).split(|token| token.is(";")).any(|statement| match statement {
        [first, rest @ ..] if first.is("select") => rest.iter().any(|token| token.is("into")),
        [first, ..] => {
            ["alter", "create", "delete", "drop", "grant", "revoke", "set"].iter().any(|word| first.is(word))
        }
        [] => false,
    })
}

/// Whether a query has a `KILL` statement. Its query id would mean a different query on each replica.
pub fn kills(query: &str) -> bool {
    tokens(query)
        .split(|token| token.is(";"))
        .any(|statement| statement.first().is_some_and(|first| first.is("kill")))
}

/// Replaces `now()` with a fixed time, so that a replay has the same effect. A continuous query keeps its `now()`, as does
/// the offset in `time(1m, now())`, which cannot be a time literal.
pub fn pin_now(query: &str, now: jiff::Timestamp) -> String {
    let (tokens, mut pinned, mut copied) = (tokens(query), String::new(), 0);
    let statements = tokens
        .split(|token| token.is(";"))
        .filter(|statement| !statement.first().is_some_and(|first| first.is("create")));
    for call in statements
        .flat_map(|statement| statement.windows(4))
        .filter(|call| !call[0].is(",") && call[1].is("now") && call[2].is("(") && call[3].is(")"))
    {
        pinned += &format!("{}'{now}'", &query[copied..call[1].0]);
        copied = call[3].end();
    }
    pinned + &query[copied..]
}

/// A query without its passwords.
pub fn redact(query: &str) -> String {
    let (mut shown, mut copied, mut is_secret) = (String::new(), 0, false);
    for token in tokens(query) {
        is_secret = token.is("password") || (is_secret && !token.is(";"));
        if is_secret && token.1.starts_with(['\'', '"']) {
            shown += &format!("{}'***'", &query[copied..token.0]);
            copied = token.end();
        }
    }
    shown + &query[copied..]
}

/// Parses a duration such as `1h30m` into nanoseconds.
fn duration_ns(mut text: &str) -> Option<i64> {
    const SECOND: i64 = 1_000_000_000;
    let units = [
        ("ns", 1),
        ("u", 1000),
        ("µ", 1000),
        ("ms", 1_000_000),
        ("s", SECOND),
        ("m", 60 * SECOND),
        ("h", 3600 * SECOND),
        ("d", 86_400 * SECOND),
        ("w", 604_800 * SECOND),
    ];
    let mut total = 0_i64;
    while !text.is_empty() {
        let (count, rest) = text.split_at(text.find(|character: char| !character.is_ascii_digit())?);
        let (rest, unit) = units.iter().find_map(|(name, unit)| Some((rest.strip_prefix(name)?, unit)))?;
        (total, text) = (total.checked_add(count.parse::<i64>().ok()?.checked_mul(*unit)?)?, rest);
    }
    Some(total)
}

/// A continuous query, as `SHOW CONTINUOUS QUERIES` prints it.
#[derive(Debug)]
pub struct Continuous {
    /// The `SELECT` up to `WHERE`, the condition if any, and the rest from `GROUP BY` on.
    parts: (String, Option<String>, String),
    /// The length of its intervals.
    pub interval_ns: i64,
    offset_ns: i64,
    /// How far back each of its runs looks.
    resample_ns: i64,
    zone: Option<jiff::tz::TimeZone>,
}

impl Continuous {
    /// Parses a continuous query. `None` if its form is not understood, so that it cannot be rerun.
    pub fn parse(text: &str) -> Option<Self> {
        let (all, mut depth) = (tokens(text), 0);
        let mut is_outermost = |token: &&Token<'_>| {
            depth += i32::from(token.is("(")) - i32::from(token.is(")"));
            depth == 0
        };
        let outermost: Vec<_> = all.iter().filter(|token| is_outermost(token)).collect();
        let find = |word| outermost.iter().find(|token| token.is(word));
        let (begin, condition, group, end) =
            (find("begin")?, find("where"), find("group")?, outermost.last()?);
        let after =
            |from: usize, word| all.iter().skip_while(move |token| token.0 < from || !token.is(word)).skip(1);
        let arguments: Vec<_> =
            after(group.0, "time").skip(1).take_while(|token| !token.is(")")).map(|token| token.1).collect();
        let (interval, offset_ns) = match arguments[..] {
            [interval] => (interval, 0),
            [interval, ",", offset] => (interval, duration_ns(offset)?),
            [interval, ",", "-", offset] => (interval, -duration_ns(offset)?),
            _ => return None,
        };
        let zone = after(group.0, "tz").nth(1).filter(|name| name.1.starts_with('\''));
        Some(Self {
            parts: (
                text.get(begin.end()..condition.unwrap_or(group).0)?.trim().to_owned(),
                condition.and_then(|condition| Some(text.get(condition.end()..group.0)?.trim().to_owned())),
                text.get(group.0..end.0)?.trim().to_owned(),
            ),
            interval_ns: duration_ns(interval).filter(|interval| *interval > 0)?,
            offset_ns,
            resample_ns: after(0, "for").next().and_then(|token| duration_ns(token.1)).unwrap_or(0),
            zone: zone.map(|name| jiff::tz::TimeZone::get(name.1.trim_matches('\''))).transpose().ok()?,
        })
    }

    fn start_of(&self, ns: i64) -> i64 {
        let zone_ns = |ns: i64| {
            let offset =
                self.zone.as_ref().map(|zone| zone.to_offset(lancer_model::timestamp(ns / 1_000_000)));
            offset.map_or(0, |offset| i64::from(offset.seconds()) * 1_000_000_000)
        };
        let start = ns - (ns + zone_ns(ns) - self.offset_ns).rem_euclid(self.interval_ns);
        // Summer time may have begun or ended within a long interval.
        let shift = zone_ns(ns) - zone_ns(start);
        if shift.abs() < self.interval_ns { start + shift } else { start }
    }

    /// Whether one of its intervals ends within a stretch of time.
    pub fn ends_within(&self, ns: &Range<i64>) -> bool {
        self.start_of(ns.end) > ns.start
    }

    /// Returns the statements that rerun the query over a missed time range, each for a bounded number of intervals.
    pub fn make_up(&self, missed_ns: Range<i64>) -> impl Iterator<Item = String> {
        const INTERVALS_AT_ONCE: i64 = 360;
        let ((select, condition, group), end) = (&self.parts, self.start_of(missed_ns.end));
        let first =
            self.start_of(missed_ns.start.saturating_sub((self.resample_ns - self.interval_ns).max(0)));
        let next = move |from: i64| {
            self.start_of(from.saturating_add(self.interval_ns.saturating_mul(INTERVALS_AT_ONCE)).min(end))
        };
        let condition = condition.as_ref().map_or(String::new(), |condition| format!("({condition}) AND "));
        std::iter::successors(Some(first), move |from| Some(next(*from)).filter(|next| next > from))
            .take_while(move |from| *from < end)
            .map(move |from| {
                format!("{select} WHERE {condition}time >= {from} AND time < {} {group}", next(from))
            })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_real_keywords_make_a_query_a_change() {
        for read in [
            "select \"into\" from m where a = '; drop'",
            "SELECT a / 2 FROM /;drop/ -- into",
            "show users /* ; drop */;",
            "select a from m where b =~ /'/ and c = 'into'",
            "",
        ] {
            assert!(!changes_anything(read), "{read}");
        }
        for change in [
            "Drop measurement m",
            "select a*100./8 into n from rp./m/",
            "-- why\rdrop measurement m",
            "select a / 2 into n from m",
            "select a from m where b =~ /'/; /**/ delete from m",
        ] {
            assert!(changes_anything(change), "{change}");
        }
    }

    #[test]
    fn now_is_pinned_and_passwords_are_hidden() {
        let pinned = pin_now(
            "delete where time < NOW( ) and a = 'now()'; create x now()",
            jiff::Timestamp::UNIX_EPOCH,
        );
        assert_eq!(pinned, "delete where time < '1970-01-01T00:00:00Z' and a = 'now()'; create x now()");
        assert_eq!(
            redact(r"create user u with password 'a\';b'; drop user 'v'"),
            "create user u with password '***'; drop user 'v'"
        );
    }

    #[test]
    fn a_continuous_query_is_made_up_for_whole_intervals() {
        let made_up = |text: &str, missed_s: Range<i64>| {
            let query = Continuous::parse(&format!("CREATE CONTINUOUS QUERY q ON d {text} END")).unwrap();
            query
                .make_up(missed_s.start * 1_000_000_000..missed_s.end * 1_000_000_000)
                .map(|text| text.replace("000000000 ", "s "))
                .collect::<Vec<_>>()
        };
        assert_eq!(
            made_up(
                "RESAMPLE FOR 2m BEGIN SELECT count(v) INTO n FROM m WHERE a = 1 OR b = 2 GROUP BY time(1m, 5s), *",
                200..400
            ),
            [
                "SELECT count(v) INTO n FROM m WHERE (a = 1 OR b = 2) AND time >= 125s AND time < 365s GROUP BY time(1m, 5s), *"
            ]
        );
        assert_eq!(
            made_up(
                "BEGIN SELECT count(v) INTO n FROM m GROUP BY time(1d) TZ('Asia/Tokyo')",
                100_000..200_000
            ),
            [
                "SELECT count(v) INTO n FROM m WHERE time >= 54000s AND time < 140400s GROUP BY time(1d) TZ('Asia/Tokyo')"
            ]
        );
        assert_eq!(made_up("BEGIN SELECT count(v) INTO n FROM m GROUP BY time(1s)", 1..1000).len(), 3);
        assert!(made_up("BEGIN SELECT count(v) INTO n FROM m GROUP BY time(1h)", 1..1000).is_empty());
    }
}
