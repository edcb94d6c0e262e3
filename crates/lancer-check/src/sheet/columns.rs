//! What each column is called, and what its cells are.

use std::borrow::Cow;

use csv::ByteRecord;
use lancer_formats::time::rank as time_rank;
use lancer_formats::{Members, Value};
use lancer_model::Type;

use super::dates::{self, DateOrder};
use super::numbers::{self, Decimal};
use super::text_of;
use crate::Options;

#[derive(Debug)]
pub(super) struct Column {
    pub(super) name: String,
    /// Unless its first rows are all empty.
    pub(super) kind: Option<Type>,
    pub(super) spelling: Spelling,
}

/// How a column's cells are read.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum Spelling {
    Text,
    /// As text, because it could be read in two ways.
    Doubtful,
    Bool,
    Number(Decimal),
    /// As ISO 8601 text, which is what an event's JSON would hold.
    Date(Option<DateOrder>),
}

impl Spelling {
    /// A cell that is not spelled so stays text, and is then of the wrong type. Dates are text too, so
    /// one that `is_checked` and cannot be read is put in an object.
    pub(super) fn read(self, cell: &str, is_checked: bool) -> Value<'_> {
        let cell = cell.trim();
        let text = || Value::Text(cell.into());
        let unreadable = || {
            let is_time = || lancer_formats::time::parse(cell.as_bytes(), &jiff::tz::TimeZone::UTC).is_some();
            if is_checked && !is_time() {
                Value::Object(Members(vec![("unreadable".into(), text())]))
            } else {
                text()
            }
        };
        match self {
            _ if is_null(cell, self) => Value::Null,
            Self::Text | Self::Doubtful => text(),
            Self::Bool => as_bool(cell).map_or_else(text, Value::Json),
            Self::Number(decimal) => numbers::read(cell, decimal).unwrap_or_else(text),
            Self::Date(order) => dates::to_iso(cell, order).map_or_else(unreadable, Value::Text),
        }
    }
}

fn is_null(value: &str, spelling: Spelling) -> bool {
    value.is_empty()
        || value == "\\N"
        || (!matches!(spelling, Spelling::Text | Spelling::Doubtful) && value.eq_ignore_ascii_case("null"))
}

fn as_bool(value: &str) -> Option<&'static str> {
    ["true", "false"].into_iter().find(|word| word.eq_ignore_ascii_case(value))
}

/// Whether a cell is a number or a date, as a name would not be.
pub(super) fn is_value(cell: &[u8]) -> bool {
    let text = text_of(cell);
    numbers::readings(text.trim()) != [None, None] || dates::readings(text.trim()) != [None, None]
}

/// The names of two columns are the same to people if they differ only in case and separators.
pub(crate) fn essence(name: &str) -> String {
    name.chars().filter(|c| !" _-".contains(*c)).flat_map(char::to_lowercase).collect()
}

/// The header's names. One that the rules spell otherwise gets their spelling.
fn names<'a>(header: impl Iterator<Item = &'a [u8]>, options: &Options) -> Vec<String> {
    let name = |(at, cell)| {
        Some(text_of(cell).trim().trim_matches('"').replace(char::is_control, " "))
            .filter(|name| !name.is_empty())
            .unwrap_or(format!("column_{}", at + 1))
    };
    let mut names: Vec<String> = header.enumerate().map(name).collect();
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
}

/// What the cells of a column, or of a whole file, say of a choice between two readings.
#[derive(Default, Clone)]
struct Votes<'a> {
    /// How many can be read at all.
    readable: usize,
    /// How many can be read only the first way, and only the second.
    only: [usize; 2],
    /// The first that can be read both ways, with different results.
    doubtful: Option<&'a str>,
}

impl<'a> Votes<'a> {
    fn of<T: PartialEq>(cells: &'a [Cow<'a, str>], readings: impl Fn(&'a str) -> [Option<T>; 2]) -> Self {
        let mut votes = Self::default();
        for cell in cells {
            match readings(cell.trim()) {
                [None, None] => continue,
                [Some(_), None] => votes.only[0] += 1,
                [None, Some(_)] => votes.only[1] += 1,
                [first, second] => {
                    votes.doubtful = votes.doubtful.or((first != second).then_some(cell.trim()))
                }
            }
            votes.readable += 1;
        }
        votes
    }

    /// A few stray cells do not outvote the rest.
    fn winner(only: [usize; 2]) -> Option<usize> {
        (0..2).find(|side| only[*side] > 4 * only[1 - side])
    }
}

pub(super) fn infer<'a>(
    header: impl Iterator<Item = &'a [u8]>,
    rows: &[ByteRecord],
    delimiter: u8,
    options: &Options,
    warn: &dyn Fn(String),
) -> Result<Vec<Column>, String> {
    let names = names(header, options);
    let cells_of = |at| {
        rows.iter()
            .filter(|row| row.len() > 1 || names.len() == 1)
            .filter_map(move |row| row.get(at))
            .map(text_of)
            .filter(|cell| !is_null(cell.trim(), Spelling::Bool))
            .collect()
    };
    let cells: Vec<Vec<_>> = (0..names.len()).map(cells_of).collect();
    // The dots of addresses and versions mark neither thousands nor days.
    let is_dotted = |at: usize| {
        let addresses =
            cells[at].iter().filter(|cell| cell.trim().parse::<std::net::Ipv4Addr>().is_ok()).count();
        2 * addresses > cells[at].len()
            || (names[at].to_lowercase().ends_with("version")
                && cells[at].iter().any(|cell| cell.contains('.')))
    };
    let voters: Vec<_> = (0..names.len())
        .map(
            |at| if is_dotted(at) && !options.schema.contains_key(&names[at]) { &[] } else { &cells[at][..] },
        )
        .collect();
    let numbers: Vec<_> = voters.iter().map(|cells| Votes::of(cells, numbers::readings)).collect();
    let dates: Vec<_> = voters.iter().map(|cells| Votes::of(cells, dates::readings)).collect();
    let of_file = |all: &[Votes<'_>]| {
        let believed = || all.iter().zip(&cells).filter(|(votes, cells)| 2 * votes.readable > cells.len());
        Votes::winner([0, 1].map(|side| believed().map(|(votes, _)| votes.only[side]).sum()))
    };
    let (file_decimal, file_order) = (of_file(&numbers), of_file(&dates));

    let column = |(at, name): (usize, &String)| {
        let (cells, number, date, declared) =
            (&cells[at], &numbers[at], &dates[at], options.schema.get(name).copied());
        let is_used = options.used.as_ref().is_some_and(|used| {
            used.contains(name) || (used.contains("_time") && time_rank(&options.time, name).is_some())
        });
        let doubt = |question: String| match is_used || options.is_strict {
            true => Err(format!("in column `{name}`, {question}")),
            false => Ok(options
                .used
                .is_none()
                .then(|| warn(format!("column `{name}` is read as text: {question}"))))
            .map(|_| (Some(Type::String), Spelling::Doubtful)),
        };
        let is_most = |count: usize| 2 * count > cells.len();
        // Postal codes and telephone numbers.
        let is_code = cells.iter().any(|cell| matches!(cell.trim().as_bytes(), [first @ (b'0' | b'+'), rest @ ..] if rest.len() >= if *first == b'0' { 1 } else { 7 } && rest.iter().all(u8::is_ascii_digit)));
        let (kind, spelling) = match declared {
            Some(Type::String | Type::Binary | Type::Json | Type::Struct | Type::List | Type::Map) => {
                (declared, Spelling::Text)
            }
            None if options.as_written.contains(name) => (Some(Type::String), Spelling::Text),
            _ if declared == Some(Type::Bool)
                || (declared.is_none()
                    && is_most(cells.iter().filter_map(|cell| as_bool(cell.trim())).count())) =>
            {
                (Some(Type::Bool), Spelling::Bool)
            }
            _ if matches!(declared, Some(Type::Timestamp | Type::Date))
                || (declared.is_none() && is_most(date.readable)) =>
            {
                let order = options.csv.date_order.or(Votes::winner(date.only)
                    .or(file_order.filter(|_| date.only == [0, 0]))
                    .map(|side| DateOrder::BOTH[side]));
                match (order, date.doubtful) {
                    (None, Some(cell)) => doubt(format!("`{cell}` may have its day or its month first; say which with --date-order dmy or mdy"))?,
                    (None, None) if date.only != [0, 0] => doubt("some dates have their day first, and some their month; say which is right with --date-order".into())?,
                    _ => (Some(Type::String), Spelling::Date(order)),
                }
            }
            _ if declared.is_some() || cells.is_empty() || (is_most(number.readable) && !is_code) => {
                let decimal = options
                    .csv
                    .decimal
                    .or(Votes::winner(number.only).or(file_decimal).map(|side| Decimal::BOTH[side]));
                // A file of commas or tabs with `1.234` in it is the usual kind, and means what it says.
                match (decimal, number.doubtful.filter(|cell| delimiter == b';' || cell.contains(','))) {
                    (None, Some(cell)) => doubt(format!("`{cell}` may have a fraction or a thousand; say which mark is the decimal one with --decimal point or comma"))?,
                    (None, None) if !number.only.contains(&0) => doubt("some numbers have a decimal point, and some a comma; say which is right with --decimal".into())?,
                    _ => {
                        let decimal = decimal.unwrap_or(Decimal::Point);
                        (numbers::kind(cells.iter().map(|cell| cell.trim()), decimal), Spelling::Number(decimal))
                    }
                }
            }
            _ => (Some(Type::String), Spelling::Text),
        };
        Ok(Column { name: name.clone(), kind, spelling })
    };
    names.iter().enumerate().map(column).collect()
}
