//! The headers that a source has written. Between its time and its message, a line mostly repeats an earlier one.

use std::ops::Range;

use super::{Header, add_fields};
use crate::Members;
use crate::scan::until;
use crate::stamp::Stamp;

const SLOTS: usize = 1024;
const MAX_BYTES: usize = 200;

/// Reads events as [`super::read`] does, but skips parsing for headers that it has seen before.
#[derive(Default)]
pub struct Layouts(Vec<Layout>);

/// The text from a clock to its message, and where the parts of the header are in it.
#[derive(Default, Clone)]
struct Layout {
    text: Vec<u8>,
    level: Option<&'static str>,
    zone: Range<usize>,
    logger: Range<usize>,
    thread: Option<Range<usize>>,
}

impl Layouts {
    /// Adds an event's fields, and returns its time.
    #[inline]
    pub fn read<'a>(&mut self, event: &'a str, fields: &mut Members<'a>) -> Option<Stamp<'a>> {
        let Some((mut time, rest)) = Stamp::of_iso(event.as_bytes()) else {
            return super::read(event, fields);
        };
        let Some(text) = up_to_message(&event[event.len() - rest.len()..]) else {
            return super::read(event, fields);
        };
        if self.0.is_empty() {
            self.0.resize(SLOTS, Layout::default());
        }
        let layout = &mut self.0[slot(text.as_bytes())];
        if layout.text != text.as_bytes() {
            let (header, len) = Header::with_len(event.as_bytes());
            layout.learn(text.as_bytes(), &header, event.as_bytes()[len..].as_ptr().addr());
            return add_fields(event, header, fields);
        }
        fields.text("message", Some(event));
        fields.text("level", layout.level);
        fields.text("logger", text.get(layout.logger.clone()));
        fields.text("thread", layout.thread.clone().and_then(|thread| text.get(thread)));
        time.zone = &text.as_bytes()[layout.zone.clone()];
        Some(time)
    }
}

impl Layout {
    /// Caches a header, only if it ends with its logger at the address `end`, so that nothing after the text affected it.
    #[inline(never)]
    fn learn(&mut self, text: &[u8], header: &Header<'_>, end: usize) -> Option<()> {
        let place = |part: &[u8]| {
            let start = part.as_ptr().addr().checked_sub(text.as_ptr().addr())?;
            Some(start..start + part.len()).filter(|place| place.end + 3 <= text.len())
        };
        let (zone, logger) = (header.time?.zone, place(header.logger?)?);
        let is_last = text.as_ptr().addr() + logger.end == end && text[logger.end..].trim_ascii().len() == 1;
        let zone = if zone.is_empty() { 0..0 } else { place(zone)? };
        // In `8:00:00 PM`, the digits alone do not give the time.
        (is_last && header.level.is_some() && Stamp::is_whole_clock(text)).then_some(())?;
        text.clone_into(&mut self.text);
        (self.level, self.zone, self.logger, self.thread) =
            (header.level, zone, logger, header.thread.and_then(place));
        Some(())
    }
}

/// A text up to and including its first ` - ` or ` : `.
#[inline]
fn up_to_message(text: &str) -> Option<&str> {
    let (text, mut at) = (text.get(..MAX_BYTES).unwrap_or(text), 1);
    loop {
        at += until(text.get(at..)?, 0, *b"-:");
        if let [b' ', _, b' '] = text.as_bytes().get(at - 1..at + 2)? {
            return text.get(..at + 2);
        }
        at += 1;
    }
}

#[inline]
fn slot(text: &[u8]) -> usize {
    let mix = |hash: u64, word: &[u8; 8]| {
        (hash ^ u64::from_le_bytes(*word)).wrapping_mul(0x9e37_79b9_7f4a_7c15).rotate_left(26)
    };
    (text.as_chunks().0.iter().chain(text.last_chunk()).fold(0, mix) >> 16) as usize % SLOTS
}

#[test]
fn a_known_layout_agrees_with_parsing() {
    let parts = [
        &[
            "2026-12-01 08:00:00,123",
            "2026-12-02T09:30:01.5",
            "2026-12-01 08:00:00",
            "2026-02-30 08:00:00",
            "2026-12-01 23:59:60",
        ][..],
        &["", "Z", "+01:00", " CET", " PM", "PM", ":7", ".", " -", " :"],
        &[" INFO ", " [main] WARN ", "  error 12 --- ", " [info] ", " é ", "\n"],
        &["[worker-1] ", "[a - b] ", "[shop.Cart] ", "", "[open "],
        &["shop.Cart", "Cart", "a::b", "7", ""],
        &[" - ", "   : ", " -- ", ": ", " "],
        &["paid", "ERROR] - x", "a - b", "", "2026-12-01 08:00:00"],
    ];
    let (mut random, mut layouts) = (fastrand::Rng::with_seed(1), Layouts::default());
    for _ in 0..100_000 {
        let line = String::from_iter(
            parts.map(|choices| choices[random.usize(..choices.len()).min(random.usize(..choices.len()))]),
        );
        let (mut known, mut parsed) = Default::default();
        assert_eq!(
            (layouts.read(&line, &mut known), known),
            (super::read(&line, &mut parsed), parsed),
            "{line}"
        );
    }
    assert!(layouts.0.iter().filter(|layout| !layout.text.is_empty()).count() > 100);
}
