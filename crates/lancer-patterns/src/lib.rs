//! Groups log messages into templates, with no settings. No I/O.
//!
//! Each message is cut into [`tokens`], and those that are plainly values become wildcards. Messages with the same tokens
//! have one shape. Once all have been seen, the shapes are [`merge`]d, so the result does not depend on their order.
//!
//! As in Drain, only shapes of one length are merged. As in Brain, a word is a value if many others take its place.
//! Then neighbouring values are joined into one token, which changes the lengths, and the shapes are merged again.

mod merge;
mod tokens;
mod trend;

use std::collections::HashMap;

use tokens::Token;
use trend::Trend;

/// The fields in which programs put an event's text.
pub const USUAL_FIELDS: [&str; 5] = ["message", "msg", "body", "log", "text"];
/// The most shapes that are kept apart. Messages of any further shape get the template [`OTHER`].
pub const MAX_SHAPES: usize = 200_000;
/// The template of the messages past that limit.
pub const OTHER: &str = "(other)";
/// How many steps a pattern's trend has.
pub const TREND_STEPS: usize = 12;
const MAX_EXAMPLE_BYTES: usize = 500;

/// Takes messages, and then gives their patterns.
#[derive(Debug, Default)]
pub struct Miner {
    numbers: HashMap<Vec<Token>, usize>,
    shapes: Vec<Seen>,
    /// The earliest and the latest time of all.
    times_ms: Option<(i64, i64)>,
}

#[derive(Debug)]
struct Seen {
    count: u64,
    trend: Trend,
    example: String,
}

/// The messages that have one template.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Pattern {
    /// The messages' first line, with `<*>` for the parts that vary.
    pub template: String,
    /// How many there are.
    pub count: u64,
    /// The earliest and the latest of their times, if any has one.
    pub times_ms: Option<(i64, i64)>,
    /// Approximate message counts in equal time steps, from the earliest time of any pattern to the latest.
    pub trend: [u64; TREND_STEPS],
    /// The start of the first message that was seen.
    pub example: String,
}

/// What a [`Miner`] has found.
#[derive(Debug)]
pub struct Patterns {
    /// The most frequent come first.
    pub all: Vec<Pattern>,
    /// For each shape number, the index of its pattern.
    pub of_shapes: Vec<usize>,
}

impl Miner {
    /// Takes a message, and returns the number of its shape.
    pub fn add(&mut self, message: &str, time_ms: Option<i64>) -> usize {
        let mut shape = tokens::of(message);
        if self.shapes.len() >= MAX_SHAPES && !self.numbers.contains_key(&shape) {
            shape = vec![Token::word(OTHER)];
        }
        let number = *self.numbers.entry(shape).or_insert(self.shapes.len());
        if number == self.shapes.len() {
            let example = message[..message.floor_char_boundary(MAX_EXAMPLE_BYTES)].to_owned();
            self.shapes.push(Seen { count: 0, trend: Trend::default(), example });
        }
        self.shapes[number].count += 1;
        if let Some(ms) = time_ms {
            self.shapes[number].trend.add(ms);
            self.times_ms = span(self.times_ms, Some((ms, ms)));
        }
        number
    }

    /// The patterns of all the messages.
    pub fn finish(self) -> Patterns {
        let mut shapes = vec![Vec::new(); self.shapes.len()];
        self.numbers.into_iter().for_each(|(shape, number)| shapes[number] = shape);
        let templates = merge::templates(shapes);
        let mut patterns = HashMap::<&str, Pattern>::new();
        for (seen, template) in self.shapes.into_iter().zip(&templates) {
            let pattern = patterns.entry(template).or_insert_with(|| Pattern {
                template: template.clone(),
                count: 0,
                times_ms: None,
                trend: [0; TREND_STEPS],
                example: seen.example,
            });
            pattern.count += seen.count;
            pattern.times_ms = span(pattern.times_ms, seen.trend.times_ms());
            self.times_ms.into_iter().for_each(|whole| seen.trend.spread(whole, &mut pattern.trend));
        }
        let mut all = Vec::from_iter(patterns.into_values());
        all.sort_by(|a, b| b.count.cmp(&a.count).then_with(|| a.template.cmp(&b.template)));
        let positions: HashMap<_, _> = all.iter().map(|pattern| pattern.template.as_str()).zip(0..).collect();
        let of_shapes = templates.iter().map(|template| positions[template.as_str()]).collect();
        Patterns { all, of_shapes }
    }
}

/// A hash of a message's words, without what may be values. It is the same in every process, so it can be stored.
/// Messages with one hash have one pattern, and a pattern may have many hashes.
pub fn shape_hash(message: &str) -> u64 {
    let tokens = tokens::of(message);
    let has_words = tokens.iter().any(|token| token.kind == tokens::Kind::Word);
    let keys = tokens.iter().map(|token| merge::key(token, has_words));
    // FNV-1a. The two bytes that separate the tokens occur in no UTF-8 text.
    keys.flat_map(|(follows_space, text)| text.bytes().chain([0xfe + u8::from(follows_space)]))
        .fold(0xcbf2_9ce4_8422_2325, |hash, byte| (hash ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3))
}

/// Returns the shortest span that covers both spans.
fn span(a: Option<(i64, i64)>, b: Option<(i64, i64)>) -> Option<(i64, i64)> {
    a.into_iter().chain(b).reduce(|a, b| (a.0.min(b.0), a.1.max(b.1)))
}

#[cfg(test)]
mod tests;
