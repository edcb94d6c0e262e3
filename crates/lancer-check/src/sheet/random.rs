//! A random table in a random dialect has exactly its values, or is refused with the option that settles it.

use fastrand::Rng;
use lancer_framing::Quoting;
use serde_json::{Value, json};

use super::CsvOptions;
use super::tests::sent_with;

const WORDS: [&str; 16] = [
    "plain",
    "two words",
    " padded ",
    "a,b",
    "a;b",
    "a|b",
    "a\tb",
    "6\" wide",
    "\"Best",
    "say \"hi\" twice",
    "line\nbreak",
    "1,2\n3,4",
    "C:\\dir\\",
    "Zoë",
    "播放",
    "NA",
];
const CODES: [&str; 8] =
    ["02134", "4.10", "4.1", "22.04.10", "12E2", "+4930123456", "10.0.0.1", "99999999999999999999"];

struct Dialect {
    delimiter: char,
    quoting: Quoting,
    quotes_all: bool,
    has_commas: bool,
    groups: bool,
    dates: &'static str,
    missing: &'static str,
    line_end: &'static str,
}

fn any<T: Copy>(random: &mut Rng, choices: &[T]) -> T {
    choices[random.usize(..choices.len())]
}

impl Dialect {
    fn new(random: &mut Rng) -> Self {
        let (delimiter, quoting) = (
            any(random, &[',', ';', '\t', '|']),
            any(random, &[Quoting::Doubled, Quoting::Doubled, Quoting::Backslash, Quoting::None]),
        );
        Self {
            delimiter,
            quoting,
            quotes_all: random.u8(..4) == 0,
            has_commas: delimiter == ';' && random.bool(),
            groups: quoting != Quoting::None && random.bool(),
            dates: any(random, &["%F", "%d/%m/%Y", "%m/%d/%Y", "%d.%m.%Y", "%Y/%m/%d", "%d %b %Y"]),
            missing: any(random, &["", "", "NA", "NULL", "\\N"]),
            line_end: any(random, &["\n", "\r\n"]),
        }
    }

    /// A cell of a kind of column, and the value that it stands for.
    fn cell(&self, random: &mut Rng, kind: u8, row: usize) -> (String, Value) {
        let text = |text: &str| (text.to_owned(), json!(text));
        let marks = if self.has_commas { [".", ","] } else { [",", "."] };
        let whole = |number: i64| match number.abs() {
            1000.. if self.groups => format!("{}{}{:03}", number / 1000, marks[0], number.abs() % 1000),
            _ => number.to_string(),
        };
        match kind {
            0 => (row.to_string(), json!(row)),
            1..=4 if row > 0 && random.u8(..8) == 0 => (self.missing.to_owned(), Value::Null),
            1 => Some(random.i64(-99_999..99_999)).map(|number| (whole(number), json!(number))).unwrap(),
            2 => {
                let (units, cents) = (random.i64(0..9999), random.u8(..100));
                (
                    format!("{}{}{cents:02}", whole(units), marks[1]),
                    format!("{units}.{cents:02}").parse().unwrap(),
                )
            }
            3 => {
                let day = jiff::civil::date(2026, random.i8(1..=12), random.i8(1..=28));
                (day.strftime(self.dates).to_string(), json!(day.to_string()))
            }
            4 => Some(random.bool()).map(|truth| (truth.to_string().to_uppercase(), json!(truth))).unwrap(),
            5 if row == 0 => text(CODES[0]),
            5 => text(any(random, &CODES)),
            // Only such a cell tells a backslash that escapes from one that is text.
            _ if row == 0 => text(if self.quoting == Quoting::Backslash { WORDS[9] } else { WORDS[0] }),
            _ => text(
                Some(any(random, &WORDS))
                    .filter(|word| self.quoting != Quoting::None || !word.contains([self.delimiter, '\n']))
                    .unwrap_or("x"),
            ),
        }
    }

    fn line(&self, cells: impl Iterator<Item = String>) -> String {
        let quoted = |cell: String| match self.quoting {
            _ if cell == "\\N" || !(self.quotes_all || cell.contains([self.delimiter, '"', '\n', '\\'])) => {
                cell
            }
            Quoting::Doubled => format!("\"{}\"", cell.replace('"', "\"\"")),
            Quoting::Backslash => format!("\"{}\"", cell.replace('\\', "\\\\").replace('"', "\\\"")),
            Quoting::None => cell,
        };
        Vec::from_iter(cells.map(quoted)).join(&self.delimiter.to_string()) + self.line_end
    }
}

#[test]
fn what_is_read_agrees_with_what_was_written() {
    let seeds = std::env::var("LANCER_TEST_SEEDS").map_or(1500, |seeds| seeds.parse().unwrap());
    let mut refused = 0;
    for seed in 0..seeds {
        let random = &mut Rng::with_seed(seed);
        let (dialect, has_header) = (Dialect::new(random), random.u8(..5) > 0);
        let kinds = Vec::from_iter([0].into_iter().chain((0..random.usize(1..6)).map(|_| random.u8(1..9))));
        let names = Vec::from_iter(
            (1..=kinds.len()).map(|at| format!("{}_{at}", if has_header { "name" } else { "column" })),
        );
        let mut text = if has_header {
            any(random, &["", "", "\u{feff}", "Sales report\n\n"]).to_owned()
                + &dialect.line(names.iter().cloned())
        } else {
            String::new()
        };
        let mut expected = Vec::new();
        for row in 0..random.usize(1..30) {
            let (cells, values): (Vec<_>, Vec<_>) =
                kinds.iter().map(|kind| dialect.cell(random, *kind, row)).unzip();
            text +=
                &(dialect.line(cells.into_iter()) + if random.u8(..20) == 0 { dialect.line_end } else { "" });
            expected.push(Value::from_iter(names.iter().cloned().zip(values)));
        }
        match sent_with(CsvOptions::default(), &[text.as_bytes()]) {
            Ok(events) => {
                let found = Vec::from_iter(
                    events.lines().map(|event| serde_json::from_str(event).unwrap_or(Value::Null)),
                );
                assert_eq!(found, expected, "seed {seed}:\n{text}");
            }
            Err(refusal) => {
                assert!(refusal.contains(" --"), "seed {seed}: {refusal}");
                refused += 1;
            }
        }
    }
    assert!(refused < seeds / 5, "{refused} of {seeds} were refused");
}
