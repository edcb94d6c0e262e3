//! The one parser of CSV, for files and for streams.
//!
//! The `csv` crate is not used, because it accepts a stray quote without saying so, and the quote then swallows rows.

use std::borrow::Cow;

/// How a cell holds a delimiter, a quote or a line break.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Default)]
pub enum Quoting {
    /// In quotes, with a quote doubled.
    #[default]
    Doubled,
    /// In quotes, with a quote doubled or escaped by a backslash.
    Backslash,
    /// No quoting: a quote is ordinary text.
    None,
}

impl std::str::FromStr for Quoting {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        match text.to_lowercase().as_str() {
            "double" => Ok(Self::Doubled),
            "backslash" => Ok(Self::Backslash),
            "none" => Ok(Self::None),
            _ => Err("use double, backslash or none"),
        }
    }
}

/// How rows are cut into cells.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Syntax {
    /// The byte between cells, which is ASCII.
    pub delimiter: u8,
    /// How a cell can contain the delimiter.
    pub quoting: Quoting,
    /// Whether spaces after a delimiter are only padding.
    pub is_padded: bool,
}

impl Syntax {
    /// Returns the syntax of RFC 4180, with any delimiter.
    pub fn usual(delimiter: u8) -> Self {
        Self { delimiter, quoting: Quoting::Doubled, is_padded: false }
    }

    fn is_escaped(self, byte: u8) -> bool {
        self.quoting == Quoting::Backslash && [self.delimiter, b'"', b'\\', b'\n', b'\r'].contains(&byte)
    }
}

/// Where a cell's text is, inside any quotes.
#[derive(Debug, Clone, Copy, Default)]
pub struct Cell(u64);

/// A cell is its start, its end and these bits in one word. As fields, they took a third of the time of splitting.
const QUOTED: u64 = 1 << 63;
const ESCAPES: u64 = 1 << 62;

impl Cell {
    #[inline(always)]
    fn new(start: usize, end: usize, is_quoted: bool, has_escapes: bool) -> Self {
        Self(
            start as u64
                | (end as u64) << 31
                | (QUOTED * u64::from(is_quoted))
                | (ESCAPES * u64::from(has_escapes)),
        )
    }

    #[inline(always)]
    fn span(self) -> std::ops::Range<usize> {
        (self.0 % (1 << 31)) as usize..((self.0 >> 31) % (1 << 31)) as usize
    }

    /// Whether it is in quotes.
    #[inline]
    pub fn is_quoted(self) -> bool {
        self.0 & QUOTED != 0
    }

    /// Its bytes in the text that was split, with any escapes.
    #[inline]
    pub fn raw(self, text: &[u8]) -> &[u8] {
        &text[self.span()]
    }

    /// Returns the cell's text, unescaped.
    #[inline(always)]
    pub fn text(self, text: &str, syntax: Syntax) -> Cow<'_, str> {
        let raw = &text[self.span()];
        if self.0 & ESCAPES != 0 { self.unescaped(raw, syntax).into() } else { raw.into() }
    }

    fn unescaped(self, raw: &str, syntax: Syntax) -> String {
        let (mut text, mut rest) = (String::with_capacity(raw.len()), raw);
        let is_escape = |pair: &[u8]| {
            (pair[0] == b'"' && self.is_quoted()) || (pair[0] == b'\\' && syntax.is_escaped(pair[1]))
        };
        while let Some(at) = rest.as_bytes().windows(2).position(is_escape) {
            text.extend([&rest[..at], &rest[at + 1..at + 2]]);
            rest = &rest[at + 2..];
        }
        text + rest
    }
}

/// Where a row ends, and what its quotes were like.
#[derive(Debug, Clone, Copy, Default)]
pub struct Row {
    /// Where its last cell ends.
    pub end: usize,
    /// Where the next row starts.
    pub next: usize,
    /// Whether a cell has a line break in it.
    pub has_break: bool,
    /// Whether a cell is in quotes.
    pub has_quoted: bool,
    /// Whether a quote was taken as text, as in `6" wide`.
    pub has_loose: bool,
    /// Whether a quote is never closed, or closes in the middle of a later cell. It too was taken as text.
    pub is_broken: bool,
}

/// Cuts one text into rows. It finds the bytes that matter 64 at a time.
pub struct Splitter<'a> {
    text: &'a [u8],
    syntax: Syntax,
    /// Whether no more text will come.
    at_eof: bool,
    /// A bit for each byte from `base` on that may end a cell or change its meaning.
    marks: u64,
    base: usize,
}

impl<'a> Splitter<'a> {
    /// Creates a splitter. The text must be under 2 GiB.
    pub fn new(text: &'a [u8], syntax: Syntax, at_eof: bool) -> Self {
        let mut splitter = Self { text, syntax, at_eof, marks: 0, base: 0 };
        splitter.load(0);
        splitter
    }

    fn load(&mut self, base: usize) {
        let (rest, mut padded) = (&self.text[base..], [b'0'; 64]);
        let block = rest.first_chunk::<64>().unwrap_or_else(|| {
            padded[..rest.len()].copy_from_slice(rest);
            &padded
        });
        let (delimiter, escape) =
            (self.syntax.delimiter, if self.syntax.is_escaped(b'\\') { b'\\' } else { b'"' });
        let mut flags = [0; 64];
        for (flag, byte) in flags.iter_mut().zip(*block) {
            *flag = u8::from(
                (byte == delimiter) | (byte == b'\n') | (byte == b'\r') | (byte == b'"') | (byte == escape),
            );
        }
        // The product has the low bits of eight bytes side by side in its top byte.
        let gather = |eight: &[u8; 8]| u64::from_le_bytes(*eight).wrapping_mul(0x0102_0408_1020_4080) >> 56;
        self.marks = flags.as_chunks().0.iter().rev().fold(0, |marks, eight| marks << 8 | gather(eight));
        self.base = base;
    }

    /// The first marked byte from a position on, and where it is.
    #[inline(always)]
    fn mark_from(&mut self, mut at: usize) -> Option<(usize, u8)> {
        while at < self.text.len() {
            if at.wrapping_sub(self.base) >= 64 {
                self.load(at);
            }
            match self.marks >> (at - self.base) {
                0 => at = self.base + 64,
                marks => {
                    at += marks.trailing_zeros() as usize;
                    return self.text.get(at).map(|byte| (at, *byte));
                }
            }
        }
        None
    }

    /// Gives each cell of the row at a position. `None` if more text is needed, and then the cells are of no use.
    #[inline]
    pub fn row(&mut self, mut at: usize, mut each: impl FnMut(Cell)) -> Option<Row> {
        let mut row = Row::default();
        loop {
            if self.syntax.is_padded {
                at = self.after_spaces(at);
            } else {
                at = self.plain_cells(at, &mut each);
            }
            let (cell, end) = match self.mark_from(at) {
                Some((end, byte)) if byte == self.syntax.delimiter || byte == b'\n' => {
                    (Cell::new(at, end, false, false), end)
                }
                Some((quote, b'"')) if quote == at && self.syntax.quoting != Quoting::None => {
                    self.quoted(at, &mut row)?
                }
                _ => self.bare(at, &mut row),
            };
            each(cell);
            let line_end = match self.text[end..] {
                [byte, ..] if byte == self.syntax.delimiter => {
                    at = end + 1;
                    continue;
                }
                [] => self.at_eof.then_some(0)?,
                [b'\r', b'\r', b'\n', ..] => 3,
                [b'\r', b'\n', ..] => 2,
                _ => 1,
            };
            return Some(Row { end, next: end + line_end, ..row });
        }
    }

    /// Gives the cells from a position on that end in a delimiter and have no other mark. Returns where the next starts.
    #[inline(always)]
    fn plain_cells(&mut self, mut start: usize, each: &mut impl FnMut(Cell)) -> usize {
        let (text, delimiter) = (self.text, self.syntax.delimiter);
        if start.wrapping_sub(self.base) >= 64 {
            self.load(start);
        }
        let (mut marks, mut base) = (self.marks & (u64::MAX << (start - self.base)), self.base);
        loop {
            while marks != 0 {
                let end = base + marks.trailing_zeros() as usize;
                if text.get(end) != Some(&delimiter) {
                    return start;
                }
                each(Cell::new(start, end, false, false));
                (start, marks) = (end + 1, marks & (marks - 1));
            }
            if base + 64 >= text.len() {
                return start;
            }
            self.load(base + 64);
            (marks, base) = (self.marks, self.base);
        }
    }

    fn after_spaces(&self, at: usize) -> usize {
        at + self.text[at..]
            .iter()
            .take_while(|byte| **byte == b' ' && **byte != self.syntax.delimiter)
            .count()
    }

    /// Returns the byte after the backslash at `at`, if the backslash escapes it.
    fn escaped(&self, at: usize) -> Option<u8> {
        self.text.get(at + 1).copied().filter(|byte| self.syntax.is_escaped(*byte))
    }

    /// A cell with no quotes around it, and where it ends.
    fn bare(&mut self, start: usize, row: &mut Row) -> (Cell, usize) {
        let (mut at, mut has_escapes) = (start, false);
        let end = loop {
            at = match self.mark_from(at) {
                None => break self.text.len(),
                Some((end, byte)) if [self.syntax.delimiter, b'\n', b'\r'].contains(&byte) => break end,
                Some((mark, b'\\')) if let Some(byte) = self.escaped(mark) => {
                    (has_escapes, row.has_break) = (true, row.has_break || byte == b'\n');
                    mark + 2
                }
                Some((mark, byte)) => {
                    row.has_loose |= byte == b'"';
                    mark + 1
                }
            };
        };
        (Cell::new(start, end, false, has_escapes), end)
    }

    /// A cell that starts with a quote, and where it ends.
    fn quoted(&mut self, start: usize, row: &mut Row) -> Option<(Cell, usize)> {
        let (mut at, mut has_escapes, mut has_break, mut has_delimiter) = (start + 1, false, false, false);
        let close = loop {
            let Some((mark, byte)) = self.mark_from(at) else {
                row.is_broken = true;
                return self.at_eof.then(|| self.bare(start, row));
            };
            let second = match byte {
                b'"' if self.text.get(mark + 1) == Some(&b'"') => Some(b'"'),
                b'"' => break mark,
                b'\\' => self.escaped(mark),
                _ => None,
            };
            has_break |= matches!(second.unwrap_or(byte), b'\n' | b'\r');
            has_delimiter |= byte == self.syntax.delimiter;
            has_escapes |= second.is_some();
            at = mark + 1 + usize::from(second.is_some());
        };
        let end = self.after_spaces(close + 1);
        if self.text.get(end).is_some_and(|next| ![self.syntax.delimiter, b'\n', b'\r'].contains(next)) {
            row.is_broken |= has_break || has_delimiter;
            return Some(self.bare(start, row));
        }
        (row.has_quoted, row.has_break) = (true, row.has_break || has_break);
        Some((Cell::new(start + 1, close, true, has_escapes), end))
    }
}
