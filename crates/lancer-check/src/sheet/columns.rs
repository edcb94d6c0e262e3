//! Decides each column's name and type.
//!
//! A column is converted only if one reading fits all its cells, in all the files, and loses nothing. Only where a rule
//! measures it is the majority enough. The other cells are then of the wrong type, and keep their text.

use std::collections::{BTreeMap, BTreeSet};

use lancer_formats::dates::{self, DateOrder};
use lancer_formats::{Value, time};
use lancer_model::Type;

use super::numbers::{self, Decimal, Shape};
use super::tally::{Example, Tally, Votes};
use super::{Layout, Sheet};
use crate::{Options, counted};

#[derive(Debug)]
pub(super) struct Column {
    pub(super) name: String,
    /// `None` if the column is empty, or does not matter.
    pub(super) kind: Option<Type>,
    pub(super) spelling: Spelling,
    pub(super) has_fixed_places: bool,
}

/// How a column's cells are read.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum Spelling {
    /// As text, unchanged except for missing-value markers if `has_markers`.
    Text {
        has_markers: bool,
    },
    /// As text, because it could be read in two ways.
    Doubtful,
    /// It does not matter to any rule, so the decoder makes what it can of it.
    Unknown,
    Bool,
    Number(Decimal),
    /// As ISO 8601 text, which is what an event's JSON would hold.
    Date(Option<DateOrder>),
}

const TEXT: Spelling = Spelling::Text { has_markers: false };

impl Spelling {
    pub(super) fn read(self, cell: &str) -> Value<'_> {
        let (trimmed, stray) = (cell.trim(), || Value::Stray(cell.into()));
        match self {
            _ if matches!(cell, "" | "\\N") => Value::Null,
            TEXT | Self::Doubtful => Value::Text(cell.into()),
            Self::Unknown => Value::Untyped(cell.into()),
            _ if trimmed.is_empty() || is_marker(trimmed) => Value::Null,
            Self::Text { .. } => Value::Text(cell.into()),
            Self::Bool => as_bool(trimmed).map_or_else(stray, Value::Bool),
            Self::Number(decimal) => numbers::read(trimmed, decimal).unwrap_or_else(stray),
            Self::Date(order) => {
                let as_time =
                    || time::parse(trimmed.as_bytes(), &jiff::tz::TimeZone::UTC).map(|_| trimmed.into());
                dates::to_iso(trimmed, order).or_else(as_time).map_or_else(stray, Value::Text)
            }
        }
    }
}

/// Whether a cell stands for a missing number, date or boolean. In a text column it stays text: `NA` is also Namibia.
pub(super) fn is_marker(cell: &str) -> bool {
    cell.len() <= 4
        && ["\\N", "null", "NA", "N/A", "#N/A", "NaN", "NaT", "<NA>"]
            .iter()
            .any(|marker| marker.eq_ignore_ascii_case(cell))
}

pub(super) fn as_bool(cell: &str) -> Option<bool> {
    [("true", true), ("false", false)]
        .into_iter()
        .find(|(word, _)| word.eq_ignore_ascii_case(cell))
        .map(|(_, truth)| truth)
}

/// Normalises a column name, so that names which differ only in case and separators are equal.
pub(crate) fn essence(name: &str) -> String {
    name.chars().filter(|c| !" _-".contains(*c)).flat_map(char::to_lowercase).collect()
}

/// Returns the columns that a header names. If the rules spell a name differently, their spelling is used.
pub(super) fn named(layout: &Layout, options: &Options) -> Vec<Column> {
    let name = |at: usize| {
        let name = layout
            .header
            .as_ref()
            .map(|header| header.cells[at].trim_matches('"').replace(char::is_control, " "));
        name.filter(|name| !name.is_empty()).unwrap_or(format!("column_{}", at + 1))
    };
    let mut names: Vec<String> = (0..layout.width).map(name).collect();
    for used in options.used.iter().flatten().filter(|used| !used.starts_with('_')) {
        let alike: Vec<_> = (0..names.len()).filter(|at| essence(&names[*at]) == essence(used)).collect();
        for at in alike.iter().filter(|_| alike.len() == 1 || options.transform.hides(used)) {
            if !options.used.iter().any(|all| all.contains(&names[*at])) {
                names[*at].clone_from(used);
            }
        }
    }
    // A second name would hide a repeated column from a mask or a drop.
    for at in 0..names.len() {
        let base = names[at].clone();
        for number in 2.. {
            if !names[..at].contains(&names[at]) || options.transform.hides(&base) {
                break;
            }
            names[at] = format!("{base}_{number}");
        }
    }
    names
        .into_iter()
        .map(|name| Column { name, kind: None, spelling: Spelling::Unknown, has_fixed_places: false })
        .collect()
}

/// Shares column names among files. A file that was split has its header in only one part, and a new stream gets the names
/// of the first file.
fn share_names(sheets: &mut [(&str, &mut Sheet)], options: &Options) -> Result<(), String> {
    let (mut spellings, mut headers) = (BTreeMap::new(), BTreeMap::<_, BTreeSet<_>>::new());
    let shape = |sheet: &Sheet| (sheet.layout.width, sheet.layout.syntax.delimiter);
    for (_, sheet) in sheets.iter_mut().filter(|(_, sheet)| sheet.layout.header.is_some()) {
        let essences = Vec::from_iter(sheet.names().map(essence));
        let is_unique =
            |own: &&String| options.is_sent && essences.iter().filter(|other| other == own).count() == 1;
        for (column, own) in sheet.columns.iter_mut().zip(&essences).filter(|(_, own)| is_unique(own)) {
            column.name = spellings.entry(own.clone()).or_insert(column.name.clone()).clone();
        }
        headers.entry(shape(sheet)).or_default().insert(sheet.format().columns);
    }
    for (file, sheet) in sheets.iter_mut().filter(|(_, sheet)| sheet.layout.header.is_none()) {
        let Some(headers) = headers.get(&shape(sheet)) else { continue };
        if headers.len() > 1 {
            return Err(format!(
                "{file} has no header, and the files with as many columns have different headers; add a header to it"
            ));
        }
        sheet
            .columns
            .iter_mut()
            .zip(headers.iter().flatten())
            .for_each(|(column, name)| column.name.clone_from(name));
    }
    Ok(())
}

/// Gives the columns of some files their types and spellings. Each file is paired with its name.
pub(crate) fn settle(
    sheets: &mut [(&str, &mut Sheet)],
    options: &Options,
    warn: &dyn Fn(String),
) -> Result<(), String> {
    share_names(sheets, options)?;
    let (mut by_name, mut settled) = (BTreeMap::<_, Vec<_>>::new(), Vec::new());
    for (number, (file, sheet)) in sheets.iter().enumerate() {
        let tallies = || sheet.tallies.iter().enumerate();
        let believed = Choice::BOTH.map(|choice| {
            // The dots of addresses and versions mark neither thousands nor days.
            let voters =
                tallies().filter(|(at, tally)| !tally.has_codes && !is_version(&sheet.columns[*at].name));
            let votes = voters.map(|(_, tally)| (choice.votes(tally), tally.cells));
            winner(votes.filter(|(votes, cells)| 2 * votes.readable > *cells).map(|(votes, _)| votes))
        });
        for (at, tally) in tallies().filter(|(_, tally)| tally.is_whole) {
            let part =
                Part { place: (number, at), file, delimiter: sheet.layout.syntax.delimiter, tally, believed };
            by_name.entry(sheet.columns[at].name.as_str()).or_default().push(part);
        }
    }
    for (name, parts) in &by_name {
        let reading = Whole { name, parts, options, warn }.reading()?;
        let columns = parts.iter().zip(reading.spellings).map(|(part, spelling)| (part.place, spelling));
        settled.extend(
            columns.map(|(place, spelling)| (place, reading.kind, spelling, reading.has_fixed_places)),
        );
    }
    for ((number, at), kind, spelling, has_fixed_places) in settled {
        let column = &mut sheets[number].1.columns[at];
        (column.kind, column.spelling, column.has_fixed_places) = (kind, spelling, has_fixed_places);
    }
    Ok(())
}

fn is_version(name: &str) -> bool {
    name.to_lowercase().ends_with("version")
}

/// An ambiguity: the decimal mark, or the order of day and month.
#[derive(Clone, Copy, PartialEq)]
enum Choice {
    Mark,
    Order,
}

impl Choice {
    const BOTH: [Self; 2] = [Self::Mark, Self::Order];

    fn votes(self, tally: &Tally) -> &Votes {
        if self == Self::Mark { &tally.numbers } else { &tally.dates }
    }
}

/// The reading that some votes agree on. A few stray cells do not outvote the rest.
fn winner<'a>(votes: impl Iterator<Item = &'a Votes>) -> Option<usize> {
    let only = votes.fold([0, 0], |[first, second], votes| [first + votes.only[0], second + votes.only[1]]);
    (0..2).find(|side| only[*side] > 4 * only[1 - side])
}

/// One file's part of a column.
struct Part<'a> {
    /// The file's position, and the column's.
    place: (usize, usize),
    file: &'a str,
    delimiter: u8,
    tally: &'a Tally,
    /// The reading of each ambiguity that the file's columns favour overall.
    believed: [Option<usize>; 2],
}

/// One column across all the files.
struct Whole<'a> {
    name: &'a str,
    parts: &'a [Part<'a>],
    options: &'a Options,
    warn: &'a dyn Fn(String),
}

struct Reading {
    kind: Option<Type>,
    /// One for each part.
    spellings: Vec<Spelling>,
    has_fixed_places: bool,
}

impl Whole<'_> {
    fn sum(&self, count: impl Fn(&Tally) -> u64) -> u64 {
        self.parts.iter().map(|part| count(part.tally)).sum()
    }

    fn any(&self, is: impl Fn(&Tally) -> bool) -> bool {
        self.parts.iter().any(|part| is(part.tally))
    }

    fn alike(&self, kind: Option<Type>, spelling: Spelling) -> Reading {
        Reading { kind, spellings: vec![spelling; self.parts.len()], has_fixed_places: false }
    }

    fn reading(&self) -> Result<Reading, String> {
        let Self { name, options, .. } = *self;
        let (declared, cells) = (options.schema.get(name).copied(), self.sum(|tally| tally.cells));
        let (is_measured, is_spelled) = (options.measures(name), options.uses.spelled.contains(name));
        let is_most = |count: fn(&Tally) -> u64| {
            declared.is_none()
                && if is_measured { 3 * self.sum(count) >= cells } else { 2 * self.sum(count) > cells }
        };
        let is_version =
            is_version(name) && self.any(|tally| tally.shapes[0].places.1 > 0 || tally.has_weak_dates);
        let is_time =
            is_measured || options.csv.date_order.is_some() || time::rank(&options.time, name).is_some();
        // Only a day above 12 in the middle shows that a short year is last.
        let is_weak = self.any(|tally| tally.has_weak_dates)
            || (self.any(|tally| tally.has_short_years) && self.sum(|tally| tally.dates.only[1]) == 0);
        let reading = match declared {
            Some(Type::String | Type::Binary | Type::Json | Type::Struct | Type::List | Type::Map) => {
                self.alike(declared, TEXT)
            }
            None if cells == 0 && (options.is_sent || options.uses.compared.contains(name)) => {
                self.alike(None, TEXT)
            }
            None if cells == 0 => self.alike(None, Spelling::Text { has_markers: true }),
            None if !is_measured && (is_spelled || is_version) => {
                let is_typed = is_most(|tally| tally.bools + tally.numbers.readable + tally.dates.readable);
                self.alike(Some(Type::String), Spelling::Text { has_markers: is_typed && !options.is_sent })
            }
            _ if declared == Some(Type::Bool) || is_most(|tally| tally.bools) => {
                self.unless_mixed(self.sum(|tally| tally.bools), "true or false", || {
                    Ok(self.alike(Some(Type::Bool), Spelling::Bool))
                })?
            }
            Some(Type::Timestamp | Type::Date) => self.dates()?,
            None if options.csv.date_order == Some(DateOrder::YearFirst) && self.is_year_first() => {
                self.alike(Some(Type::String), Spelling::Date(options.csv.date_order))
            }
            None if is_most(|tally| tally.dates.readable) => match is_weak && !is_time {
                true => self.as_text("its values are ambiguous as dates, and --date-order is not given"),
                false => {
                    self.unless_mixed(self.sum(|tally| tally.dates.readable), "a date", || self.dates())?
                }
            },
            Some(_) => self.numbers()?,
            None if is_most(|tally| tally.numbers.readable) => match self.any(|tally| tally.has_codes)
                && !(is_measured && self.any(|tally| tally.has_marks))
            {
                true => self.alike(Some(Type::String), Spelling::Text { has_markers: !options.is_sent }),
                false => self
                    .unless_mixed(self.sum(|tally| tally.numbers.readable), "a number", || self.numbers())?,
            },
            None => {
                let typed = self.sum(|tally| tally.numbers.readable + tally.dates.readable + tally.bools);
                if is_measured && typed > 0 {
                    (self.warn)(format!(
                        "column `{name}` is read as text, because only {typed} of its {cells} values are numbers, dates or booleans"
                    ));
                }
                self.alike(Some(Type::String), TEXT)
            }
        };
        let padded = self.sum(|tally| tally.padded);
        if padded > 0
            && !is_spelled
            && options.names(name)
            && matches!(reading.spellings[0], Spelling::Text { .. })
        {
            (self.warn)(format!(
                "column `{name}` has {} with leading or trailing spaces, which are kept",
                counted(padded, "value")
            ));
        }
        Ok(reading)
    }

    /// Reads the column as text although it looks like another type, with a warning if the rows are being sent.
    fn as_text(&self, reason: &str) -> Reading {
        if self.options.is_sent {
            (self.warn)(format!(
                "column `{}` is sent as text, because {reason}; the stream's `schema` can declare its type",
                self.name
            ));
        }
        self.alike(Some(Type::String), Spelling::Text { has_markers: !self.options.is_sent })
    }

    /// Whether the column has dates such as `45/12/31`, which no tally counts.
    fn is_year_first(&self) -> bool {
        let is_date = |(_, cell): &(u64, String)| dates::to_iso(cell, Some(DateOrder::YearFirst)).is_some();
        self.any(|tally| tally.word.as_ref().is_some_and(is_date))
            && !self.any(|tally| tally.numbers.readable > 0)
    }

    /// Returns the `typed` reading if all the cells `fit`, or the column may have strays. Otherwise reads the column as text.
    fn unless_mixed(
        &self,
        fit: u64,
        what: &str,
        typed: impl Fn() -> Result<Reading, String>,
    ) -> Result<Reading, String> {
        let Self { name, options, .. } = *self;
        if fit == self.sum(|tally| tally.cells) || options.takes_strays(name) {
            return typed();
        }
        let stray = self.parts.iter().find(|part| part.tally.word.is_some());
        let stray = stray.map_or(format!("not every value is {what}"), |part| {
            format!("{} is not {what}", part.show(&part.tally.word))
        });
        // A stream's column of numbers would take the text `1.234` as a little over one.
        if options.is_sent
            && self.any(|tally| {
                tally.numbers.only[1] > tally.numbers.only[0] && tally.numbers.doubtful.is_some()
            })
        {
            return Err(format!(
                "in column `{name}`, {stray}, and the other values have decimal commas; declare its type in the stream's `schema`"
            ));
        }
        Ok(self.as_text(&stray))
    }

    /// Returns each part's reading of an ambiguity, or else the question that the user must answer.
    fn sides(&self, choice: Choice, given: Option<usize>) -> Result<Vec<Option<usize>>, String> {
        let (doubt, mixture) = match choice {
            Choice::Mark => (
                "may have a decimal mark or a thousands separator; set the decimal mark with --decimal point or comma",
                "some numbers have a decimal point, and some a comma; say which is right with --decimal",
            ),
            Choice::Order => (
                "may have its day or its month first; say which with --date-order dmy or mdy",
                "some dates have their day first, and some their month; say which is right with --date-order",
            ),
        };
        let side = |part: &Part<'_>| {
            let votes = choice.votes(part.tally);
            let kin = || {
                winner(
                    self.parts
                        .iter()
                        .filter(|other| other.delimiter == part.delimiter)
                        .map(|other| choice.votes(other.tally)),
                )
            };
            let around = || part.believed[choice as usize].or_else(kin).filter(|_| votes.only == [0, 0]);
            // A file of commas or tabs with `1.234` in it is the usual kind, and means what it says.
            let is_doubt = |(_, cell): &(u64, String)| {
                choice == Choice::Order || part.delimiter == b';' || cell.contains(',')
            };
            let own = given.or(winner([votes].into_iter()));
            match own.or_else(around) {
                // In such a file, the commas in another column may just as well separate list items.
                Some(1)
                    if own.is_none()
                        && choice == Choice::Mark
                        && part.delimiter == b','
                        && votes.doubtful.is_some() =>
                {
                    Err(format!("{} {doubt}", part.show(&votes.doubtful)))
                }
                None if votes.doubtful.as_ref().is_some_and(is_doubt) => {
                    Err(format!("{} {doubt}", part.show(&votes.doubtful)))
                }
                None if votes.only != [0, 0] => Err(format!("in {}, {mixture}", part.file)),
                side => Ok(side),
            }
        };
        self.parts.iter().map(side).collect()
    }

    /// Reads an ambiguous column as text, if nothing needs it.
    fn in_doubt(&self, question: String) -> Result<Reading, String> {
        let Self { name, options, .. } = *self;
        if options.is_sent || options.names(name) {
            return Err(format!("in column `{name}`, {question}"));
        } else if options.used.is_none() {
            (self.warn)(format!("column `{name}` is read as text: {question}"));
        }
        Ok(self.alike(Some(Type::String), Spelling::Doubtful))
    }

    /// Counts the cells that fit the chosen readings.
    fn fit(&self, choice: Choice, sides: &[Option<usize>]) -> u64 {
        let fit = |(part, side): (&Part<'_>, &Option<usize>)| {
            choice.votes(part.tally).readable - side.map_or(0, |side| choice.votes(part.tally).only[1 - side])
        };
        self.parts.iter().zip(sides).map(fit).sum()
    }

    fn dates(&self) -> Result<Reading, String> {
        let given = self.options.csv.date_order;
        if given == Some(DateOrder::YearFirst) {
            return Ok(self.alike(Some(Type::String), Spelling::Date(given)));
        }
        let sides = match self.sides(Choice::Order, given.map(|order| order as usize)) {
            Ok(sides) => sides,
            Err(question) => return self.in_doubt(question),
        };
        let spellings =
            || sides.iter().map(|side| Spelling::Date(side.map(|side| DateOrder::BOTH[side]))).collect();
        self.unless_mixed(self.fit(Choice::Order, &sides), "a date in the same day and month order", || {
            Ok(Reading { kind: Some(Type::String), spellings: spellings(), has_fixed_places: false })
        })
    }

    fn numbers(&self) -> Result<Reading, String> {
        let Self { name, options, .. } = *self;
        let sides = match self.sides(Choice::Mark, options.csv.decimal.map(|mark| mark as usize)) {
            Ok(sides) => sides,
            Err(question) => return self.in_doubt(question),
        };
        let mut shape = Shape::default();
        self.parts
            .iter()
            .zip(&sides)
            .for_each(|(part, side)| shape.join(part.tally.shapes[side.unwrap_or(0)]));
        let is_exact = options.measures(name) || options.schema.contains_key(name);
        let has_commas = sides.contains(&Some(Decimal::Comma as usize));
        if shape.may_be_sections() && !is_exact && !has_commas {
            return Ok(
                self.as_text("only some of its fractions end in a zero, as sections such as 4.1 and 4.10 do")
            );
        }
        let spellings =
            || sides.iter().map(|side| Spelling::Number(Decimal::BOTH[side.unwrap_or(0)])).collect();
        self.unless_mixed(self.fit(Choice::Mark, &sides), "a number with the same decimal mark", || {
            Ok(Reading {
                kind: Some(shape.kind(is_exact)),
                spellings: spellings(),
                has_fixed_places: shape.has_fixed_places(),
            })
        })
    }
}

impl Part<'_> {
    fn show(&self, example: &Example) -> String {
        example
            .as_ref()
            .map_or(String::new(), |(line, cell)| format!("`{cell}` on line {line} of {}", self.file))
    }
}
