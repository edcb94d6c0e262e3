//! Printing rows as a table, JSON or CSV. Users' text is escaped, so it cannot control a terminal or a spreadsheet.

use std::io::{self, BufWriter, Write};

use lancer_model::api::{describe_group, plain, rounded};
use serde::Serialize;
use serde_json::Value;
use serde_json::value::RawValue;
use unicode_width::UnicodeWidthStr;

/// A table's columns are sized by this many of its first rows, and by cells up to this wide.
const SIZING_ROWS: usize = 1000;
const MAX_WIDTH: usize = 80;
/// To fit a terminal, columns are narrowed down to this width before any column is left out.
const MIN_WIDTH: usize = 12;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Default, clap::ValueEnum)]
pub enum Output {
    #[default]
    Table,
    Json,
    Csv,
}

/// A value, as JSON text so that numbers keep every digit.
pub type Cell = Box<RawValue>;

/// Prints rows as they come, so that any number of them takes little memory.
pub struct Printer<W: Write = BufWriter<io::Stdout>> {
    out: W,
    output: Output,
    columns: Vec<String>,
    rows: u64,
    /// A table's first rows, until its columns have been sized.
    held: Vec<Vec<Cell>>,
    /// Each column's width, and whether it holds only numbers.
    layout: Option<Vec<(usize, bool)>>,
    /// The width that a table must fit.
    room: Option<usize>,
    has_cut: bool,
}

impl Printer {
    pub fn stdout(output: Output, columns: Vec<String>) -> io::Result<Self> {
        Self::new(BufWriter::new(io::stdout()), output, columns)
    }

    /// Limits a table's lines to the terminal's width, if there is a terminal.
    pub fn fitted(self) -> Self {
        Self { room: console::Term::stdout().size_checked().map(|(_, width)| width.into()), ..self }
    }
}

impl<W: Write> Printer<W> {
    fn new(mut out: W, output: Output, columns: Vec<String>) -> io::Result<Self> {
        if output == Output::Csv {
            write_csv(&mut out, columns.iter().map(|name| defuse(name.clone())))?;
        }
        Ok(Self { out, output, columns, rows: 0, held: Vec::new(), layout: None, room: None, has_cut: false })
    }

    pub fn row(&mut self, cells: Vec<Cell>) -> io::Result<()> {
        self.rows += 1;
        match self.output {
            Output::Json => write!(
                self.out,
                "{}{}",
                if self.rows == 1 { "[\n" } else { ",\n" },
                object(&self.columns, &cells)
            ),
            Output::Csv => {
                let field =
                    |cell: &Cell| if cell.get().starts_with('"') { defuse(text(cell)) } else { text(cell) };
                write_csv(&mut self.out, cells.iter().map(field))
            }
            Output::Table => {
                self.held.push(cells);
                if self.layout.is_some() || self.held.len() == SIZING_ROWS {
                    self.write_table()
                } else {
                    Ok(())
                }
            }
        }
    }

    pub fn flush(&mut self) -> io::Result<()> {
        self.out.flush()
    }

    pub fn finish(mut self) -> io::Result<()> {
        match self.output {
            Output::Json => self.out.write_all(if self.rows == 0 { b"[]\n" } else { b"\n]\n" })?,
            Output::Csv => {}
            Output::Table => self.write_table()?,
        }
        let left_out = self.columns.len() - self.layout.as_ref().map_or(self.columns.len(), Vec::len);
        if self.has_cut || left_out > 0 {
            let shown = self.columns.len() - left_out;
            writeln!(
                self.out,
                "(cut to fit, {shown} of {} columns; -o json shows everything)",
                self.columns.len()
            )?;
        }
        self.flush()
    }

    fn write_table(&mut self) -> io::Result<()> {
        let held = std::mem::take(&mut self.held);
        let mut lines: Vec<Vec<String>> =
            held.iter().map(|cells| cells.iter().map(|cell| printable(&text(cell))).collect()).collect();
        let layout = self.layout.get_or_insert_with(|| {
            lines.insert(0, self.columns.iter().map(|name| printable(name)).collect());
            let column = |at: usize| {
                let width = lines
                    .iter()
                    .map(|line| line[at].width().min(self.room.unwrap_or(MAX_WIDTH)))
                    .max()
                    .unwrap_or(0);
                (
                    width,
                    held.iter().all(|cells| {
                        cells[at].get().starts_with(|c: char| c.is_ascii_digit() || "-n".contains(c))
                    }),
                )
            };
            fit((0..self.columns.len()).map(column).collect(), self.room.unwrap_or(usize::MAX))
        });
        for mut line in lines {
            for (cell, (width, _)) in line.iter_mut().zip(layout.iter()).filter(|_| self.room.is_some()) {
                if cell.width() > *width {
                    (*cell, self.has_cut) = (cut(cell, *width), true);
                }
            }
            let pad = |(cell, (width, is_numeric)): (&String, &(usize, bool))| match " "
                .repeat(width.saturating_sub(cell.width()))
            {
                padding if *is_numeric => padding + cell,
                padding => format!("{cell}{padding}"),
            };
            writeln!(
                self.out,
                "{}",
                line.iter().zip(layout.iter()).map(pad).collect::<Vec<_>>().join("  ").trim_end()
            )?;
        }
        Ok(())
    }
}

/// Narrows the widest columns of text, and then leaves out the last ones, until a line fits.
fn fit(mut layout: Vec<(usize, bool)>, room: usize) -> Vec<(usize, bool)> {
    let total = |layout: &[(usize, bool)], most: usize| {
        layout
            .iter()
            .map(|(width, is_numeric)| 2 + if *is_numeric { *width } else { most.min(*width) })
            .sum::<usize>()
            .saturating_sub(2)
    };
    while layout.len() > 1 && total(&layout, MIN_WIDTH) > room {
        layout.pop();
    }
    let widest = layout.iter().map(|(width, _)| *width).max().unwrap_or(0);
    let most = (1..=widest).rfind(|most| total(&layout, *most) <= room).unwrap_or(1);
    layout.iter_mut().filter(|(_, is_numeric)| !is_numeric).for_each(|(width, _)| *width = most.min(*width));
    layout
}

fn cut(text: &str, width: usize) -> String {
    let end = text.char_indices().map(|(at, _)| at).take_while(|at| text[..*at].width() < width).last();
    format!("{}…", &text[..end.unwrap_or(0)])
}

/// Prints a list. JSON has each item whole; a table and CSV have the named members.
pub fn list(output: Output, items: &[impl Serialize], columns: &[&str]) -> anyhow::Result<()> {
    if output == Output::Json {
        return document(&items);
    }
    let mut printer = Printer::stdout(output, columns.iter().map(|name| name.to_string()).collect())?;
    for item in items {
        let item = serde_json::to_value(item)?;
        let cell = |name: &&str| match (output, &item[name]) {
            (Output::Table, value) => serde_json::value::to_raw_value(&for_people(value)),
            (_, value) => serde_json::value::to_raw_value(value),
        };
        printer.row(columns.iter().map(cell).collect::<Result<_, _>>()?)?;
    }
    Ok(printer.finish()?)
}

/// Prints a warning with its control characters escaped. It may span lines, and may quote a file.
pub fn warn(warning: &str) {
    eprintln!("warning: {}", warning.lines().map(printable).collect::<Vec<_>>().join("\n"));
}

pub fn document(value: &impl Serialize) -> anyhow::Result<()> {
    Ok(writeln!(io::stdout(), "{}", serde_json::to_string_pretty(value)?)?)
}

/// Formats a value for people: lists and groups without their brackets, and floats rounded.
pub fn for_people(value: &Value) -> Value {
    match value {
        Value::Array(items) => items.iter().map(plain).collect::<Vec<_>>().join(", ").into(),
        Value::Object(members) => describe_group(members).into(),
        Value::Number(number) => rounded(number).into(),
        _ => value.clone(),
    }
}

/// A row as one line of JSON.
pub fn object<'a>(
    columns: impl IntoIterator<Item = &'a String>,
    cells: impl IntoIterator<Item = &'a Cell>,
) -> String {
    let members =
        columns.into_iter().zip(cells).map(|(name, cell)| format!("{}:{cell}", Value::from(name.as_str())));
    format!("{{{}}}", members.collect::<Vec<_>>().join(","))
}

/// A string's contents, nothing for a null, and anything else as JSON.
fn text(cell: &Cell) -> String {
    serde_json::from_str::<Option<String>>(cell.get())
        .map_or_else(|_| cell.get().to_owned(), Option::unwrap_or_default)
}

/// Text with its control characters spelled out.
pub fn printable(text: &str) -> String {
    let is_control =
        |c: char| c.is_control() || matches!(c, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
    let mut shown = String::with_capacity(text.len());
    text.chars().for_each(|c| if is_control(c) { shown.extend(c.escape_default()) } else { shown.push(c) });
    shown
}

/// Puts an apostrophe before text that a spreadsheet would run as a formula.
fn defuse(text: String) -> String {
    if text.starts_with(['=', '+', '-', '@', '\t', '\r']) && text.parse::<f64>().is_err() {
        format!("'{text}")
    } else {
        text
    }
}

fn write_csv(out: &mut impl Write, fields: impl Iterator<Item = String>) -> io::Result<()> {
    let mut record = csv::WriterBuilder::new().buffer_capacity(256).from_writer(Vec::new());
    record.write_record(fields)?;
    out.write_all(&record.into_inner().map_err(|error| error.into_error())?)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn print(output: Output) -> String {
        let mut out = Vec::new();
        let mut printer = Printer::new(&mut out, output, vec!["n".into(), "text".into()]).unwrap();
        for row in [r#"[-1,"=CMD()"]"#, r#"[18446744073709551615,"播放\r\n\u001b[2J"]"#, "[null,null]"] {
            printer.row(serde_json::from_str(row).unwrap()).unwrap();
        }
        printer.finish().unwrap();
        String::from_utf8(out).unwrap()
    }

    #[test]
    fn a_wide_table_fits_its_terminal_and_says_what_is_cut() {
        let mut out = Vec::new();
        let printer =
            Printer::new(&mut out, Output::Table, ["n", "text", "more", "last"].map(String::from).into());
        let mut printer = Printer { room: Some(40), ..printer.unwrap() };
        let row = serde_json::json!([1234567, "播放".repeat(20), "short", "x".repeat(30)]);
        printer.row(serde_json::from_str(&row.to_string()).unwrap()).and_then(|()| printer.finish()).unwrap();
        let lines = Vec::from_iter(str::from_utf8(&out).unwrap().lines());
        assert_eq!(lines[1], "1234567  播放播放播放播放播放播…   short");
        assert!(lines[2].contains("3 of 4 columns"), "{lines:?}");
    }

    #[test]
    fn text_stays_text_and_numbers_keep_their_digits() {
        assert_eq!(print(Output::Csv), "n,text\n-1,'=CMD()\n18446744073709551615,\"播放\r\n\u{1b}[2J\"\n,\n");
        let table = format!(
            "{:>20}  text\n{:>20}  =CMD()\n18446744073709551615  播放\\r\\n\\u{{1b}}[2J\n\n",
            "n", -1
        );
        assert_eq!(print(Output::Table), table);
        let json: Value = serde_json::from_str(&print(Output::Json)).unwrap();
        assert_eq!((&json[0]["text"], &json[1]["n"]), (&"=CMD()".into(), &u64::MAX.into()));
    }
}
