//! What all the cells of one column of one file could be.

use std::borrow::Cow;

use lancer_formats::dates;

use super::columns::{as_bool, is_marker};
use super::numbers::{self, Plain, Shape};

/// After this many cells that fit no type, a column that may not have strays is text, and its cells are only counted.
const ENOUGH_WORDS: u64 = 1000;

const YEAR_MS: i64 = 31_556_952_000;

/// A cell, and the line that it is on.
pub(super) type Example = Option<(u64, String)>;

/// The evidence from some cells for each of two readings.
#[derive(Debug, Default, Clone)]
pub(super) struct Votes {
    /// How many can be read at all.
    pub(super) readable: u64,
    /// How many can be read only the first way, and only the second.
    pub(super) only: [u64; 2],
    /// The first that can be read both ways, with different results.
    pub(super) doubtful: Example,
}

impl Votes {
    /// Counts a cell's vote. Returns false if the cell can be read neither way.
    #[inline]
    fn add(&mut self, is_read: [bool; 2], do_differ: bool, line: u64, cell: &str) -> bool {
        match is_read {
            [false, false] => return false,
            [true, true] if do_differ && self.doubtful.is_none() => {
                self.doubtful = Some((line, cell.to_owned()))
            }
            [first, second] if first != second => self.only[usize::from(second)] += 1,
            _ => {}
        }
        self.readable += 1;
        true
    }
}

#[derive(Debug, Default)]
pub(super) struct Tally {
    /// Whether the tally covers all the rows.
    pub(super) is_whole: bool,
    /// Whether the column may get a type even if some cells do not fit it.
    takes_strays: bool,
    /// The cells that are neither empty nor a marker such as `NA`, and those that are a marker.
    pub(super) cells: u64,
    pub(super) markers: u64,
    /// How many start or end with a space.
    pub(super) padded: u64,
    pub(super) bools: u64,
    pub(super) numbers: Votes,
    /// The numbers' shape under each decimal mark.
    pub(super) shapes: [Shape; 2],
    pub(super) dates: Votes,
    /// Whether a number may be a code, such as `02134`; and whether a date may be a version, such as `22.04.10`.
    pub(super) has_codes: bool,
    pub(super) has_weak_dates: bool,
    /// Whether a date's year has two digits, so that it may as well come first.
    pub(super) has_short_years: bool,
    /// Whether a number is spelled in a way that a cast would not read.
    pub(super) has_marks: bool,
    /// How many cells fit none of the types above, and the first such cell.
    words: u64,
    pub(super) word: Example,
}

impl Tally {
    pub(super) fn new(is_whole: bool, takes_strays: bool) -> Self {
        Self { is_whole, takes_strays, ..Self::default() }
    }

    /// Whether no further cell could give it another type.
    pub(super) fn is_text(&self) -> bool {
        self.words >= ENOUGH_WORDS && !self.takes_strays
    }

    /// Adds cells to a column for which [`Self::is_text`] is true.
    #[inline]
    pub(super) fn add_words<'a>(&mut self, cells: impl Iterator<Item = &'a [u8]>) {
        for cell in cells {
            self.cells += u64::from(!cell.is_empty());
            self.padded += u64::from((cell.first() == Some(&b' ')) | (cell.last() == Some(&b' ')));
        }
    }

    /// Adds `count` integers of up to `whole` digits.
    pub(super) fn add_integers(&mut self, count: u64, whole: u8) {
        (self.cells, self.numbers.readable) = (self.cells + count, self.numbers.readable + count);
        self.shapes.iter_mut().for_each(|shape| shape.whole = shape.whole.max(whole));
    }

    #[inline(always)]
    pub(super) fn add(&mut self, line: u64, cell: &str) {
        if cell.is_empty() {
            return;
        }
        self.padded += u64::from(cell.starts_with(' ') || cell.ends_with(' '));
        if self.is_text() {
            self.cells += 1;
        } else if let Some(shape) = Plain::of(cell).map(Plain::shape) {
            // `1.234` means 1234 where the decimal mark is a comma.
            let is_grouped = shape.places == (3, 3)
                && shape.whole <= 3
                && !cell.starts_with('0')
                && !cell.starts_with("-0");
            self.numbers.add([true, is_grouped || shape.places.1 == 0], is_grouped, line, cell);
            self.shapes[0].join(shape);
            self.shapes[1].whole = self.shapes[1].whole.max(shape.whole + 3);
            self.cells += 1;
        } else {
            self.add_spelled(line, cell.trim());
        }
    }

    fn add_spelled(&mut self, line: u64, cell: &str) {
        if cell.is_empty() || is_marker(cell) {
            return self.markers += u64::from(!matches!(cell, "" | "\\N"));
        }
        self.cells += 1;
        if cell.as_bytes().get(4) == Some(&b'-')
            && let Some(Cow::Borrowed(_)) = dates::to_iso(cell, None)
        {
            return self.dates.readable += 1;
        }
        let numbers = numbers::readings(cell);
        if self.numbers.add(numbers.each_ref().map(Option::is_some), numbers[0] != numbers[1], line, cell) {
            self.has_codes |= numbers::is_code(cell);
            self.has_marks |= cell.parse::<f64>().is_err();
            let shapes = self.shapes.iter_mut().zip(&numbers);
            return shapes.for_each(|(all, json)| json.iter().for_each(|json| all.join(Shape::of(json))));
        }
        let dates =
            if cell.contains(|c: char| c.is_ascii_digit()) { dates::readings(cell) } else { [None, None] };
        if self.dates.add(dates.each_ref().map(Option::is_some), dates[0] != dates[1], line, cell) {
            let year = dates.iter().flatten().next().map_or("", |date| &date[..4]);
            let is_short = !cell.contains(year);
            self.has_short_years |= is_short && !cell.starts_with(char::is_alphabetic) && cell.contains('/');
            // `12/25/55` is more likely a birthday than a day over ten years ahead.
            let is_far = || {
                year.parse().is_ok_and(|year: i16| i64::from(year) > 1980 + lancer_model::now_ms() / YEAR_MS)
            };
            self.has_weak_dates = self.has_weak_dates || dates::is_weak(cell) || (is_short && is_far());
        } else if as_bool(cell).is_some() {
            self.bools += 1;
        } else {
            self.words += 1;
            self.word.get_or_insert_with(|| (line, format!("{cell:.40}")));
        }
    }
}
