//! The right-hand side of a check: `< 2%`, or `between 1 and 5`.

use std::cmp::Ordering::{self, Equal, Greater, Less};

use lancer_model::Period;

use crate::Problem;
use crate::metric::Unit;
use crate::number::Number;

/// Longest first, each with the orderings that satisfy it.
const OPERATORS: [(&str, &[Ordering]); 8] = [
    ("<=", &[Less, Equal]),
    (">=", &[Greater, Equal]),
    ("!=", &[Less, Greater]),
    ("<>", &[Less, Greater]),
    ("==", &[Equal]),
    ("<", &[Less]),
    (">", &[Greater]),
    ("=", &[Equal]),
];

/// Bounds that must all hold.
#[derive(Debug, Clone)]
pub(crate) struct Threshold(Vec<(&'static [Ordering], Number)>);

impl Threshold {
    /// Returns the bounds.
    pub(crate) fn values(&self) -> Vec<f64> {
        self.0.iter().map(|(_, number)| number.as_float()).collect()
    }

    /// Where the threshold starts in a check: at the first comparison outside brackets and quotes.
    pub(crate) fn find(check: &str) -> Option<usize> {
        let (mut depth, mut quote) = (0, None);
        check.char_indices().find_map(|(at, character)| {
            match (quote, character) {
                (Some(open), _) => quote = quote.filter(|_| open != character),
                (None, '\'' | '"' | '`') => quote = Some(character),
                (None, '(') => depth += 1,
                (None, ')') => depth -= 1,
                (None, '<' | '>' | '=' | '!') if depth <= 0 => return Some(at),
                (None, _) if depth <= 0 && after_word(&check[at..], "between").is_some() => return Some(at),
                (None, _) => {}
            }
            None
        })
    }

    /// Parses `text` from `start` on. A number may have a unit only if the metric is measured in it.
    pub(crate) fn parse(text: &str, start: usize, unit: Unit) -> Result<Self, Problem> {
        let problem = |part: &str, message: &str| {
            Problem::new(text, part.as_ptr().addr() - text.as_ptr().addr(), message)
        };
        let number = |part: &str| {
            let part = part.trim();
            let plain = |digits: &str| Number::parse(&digits.trim_end().replace('_', ""));
            let number =
                match (part.strip_suffix('%'), part.parse::<Period>().ok().filter(|_| plain(part).is_none()))
                {
                    (Some(digits), _) if unit == Unit::Percent => plain(digits),
                    (Some(_), _) => {
                        return Err(problem(
                            part,
                            "this metric is not a percentage; drop the `%`, or use a `percent` metric",
                        ));
                    }
                    (_, Some(period)) if unit == Unit::Seconds => {
                        Some(Number::Float(period.ms() as f64 / 1000.0))
                    }
                    (_, Some(_)) => {
                        return Err(problem(
                            part,
                            "this metric is not a length of time; give a plain number",
                        ));
                    }
                    _ => plain(part),
                };
            number.ok_or_else(|| problem(part, "expected a number, such as 100, 0.5, 2% or 5m"))
        };

        let rest = text[start..].trim();
        if let Some(range) = after_word(rest, "between") {
            let and = range
                .char_indices()
                .find_map(|(at, _)| Some((&range[..at], after_word(&range[at..], "and")?)));
            let (low, high) = and.ok_or_else(|| problem(rest, "expected `between A and B`"))?;
            return match (number(low)?, number(high)?) {
                (low, high) if low > high => {
                    Err(problem(rest, "the smaller end of `between` must come first"))
                }
                (low, high) => Ok(Self(vec![(&[Greater, Equal], low), (&[Less, Equal], high)])),
            };
        }
        match OPERATORS.iter().find_map(|(symbol, orderings)| Some((*orderings, rest.strip_prefix(symbol)?)))
        {
            Some((orderings, bound)) => Ok(Self(vec![(orderings, number(bound)?)])),
            None => Err(problem(rest, "expected <, <=, =, !=, >=, > or between")),
        }
    }

    /// Whether a value fails for being too low.
    pub(crate) fn wants_more_than(&self, value: Number) -> bool {
        self.0.iter().any(|(allowed, bound)| {
            !allowed.contains(&Less) && (value < *bound || (value == *bound && !allowed.contains(&Equal)))
        })
    }

    /// Whether a value fails for being too high.
    pub(crate) fn wants_less_than(&self, value: Number) -> bool {
        self.0.iter().any(|(allowed, bound)| {
            !allowed.contains(&Greater) && (value > *bound || (value == *bound && !allowed.contains(&Equal)))
        })
    }

    /// SQL for whether an expression satisfies it.
    pub(crate) fn as_sql(&self, value: &str) -> String {
        let bound = |(allowed, bound): &(&[Ordering], Number)| {
            let symbol = OPERATORS
                .iter()
                .rev()
                .find(|(_, orderings)| orderings == allowed)
                .map_or("=", |(symbol, _)| symbol);
            format!("{value} {symbol} {}", bound.to_json().map_or("null".into(), |number| number.to_string()))
        };
        Vec::from_iter(self.0.iter().map(bound)).join(" and ")
    }

    /// Whether some value satisfies this and not `softer`.
    pub(crate) fn leaves_room_for(&self, softer: &Self) -> bool {
        let bounds = self.0.iter().chain(&softer.0).map(|(_, bound)| bound.as_float());
        bounds
            .flat_map(|bound| [bound.next_down(), bound, bound.next_up()])
            .map(Number::Float)
            .any(|value| self.holds(value) && !softer.holds(value))
    }

    pub(crate) fn holds(&self, value: Number) -> bool {
        self.0.iter().all(|(allowed, bound)| {
            value.partial_cmp(bound).is_some_and(|ordering| allowed.contains(&ordering))
        })
    }
}

fn after_word<'a>(text: &'a str, word: &str) -> Option<&'a str> {
    let (start, rest) = text.split_at_checked(word.len())?;
    (start.eq_ignore_ascii_case(word) && rest.starts_with(char::is_whitespace)).then_some(rest)
}
