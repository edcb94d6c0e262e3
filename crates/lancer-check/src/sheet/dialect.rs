//! Telling a file's delimiter and header from its start.

use std::collections::BTreeMap;

use std::io::{self, Read};

use std::sync::Arc;

use csv::{ByteRecord, Position};
use lancer_framing::InputError;
use lancer_model::{Csv, Delimiter, MAX_COLUMNS, Type};

use super::columns::{self, Column, essence, is_value};
use super::{decoded, is_blank, records, text_of};
use crate::Options;

const SAMPLE_BYTES: u64 = 1 << 20;
/// The delimiter and the header are told from this many rows.
const LAYOUT_ROWS: usize = 100;
const MAX_TITLE_ROWS: usize = 20;
/// Where two fit equally well, the earlier is the less likely to be part of the text.
const DELIMITERS: [u8; 4] = *b"\t;|,";

/// How one file is written.
#[derive(Debug)]
pub(crate) struct Dialect {
    pub(super) encoding: Option<String>,
    pub(super) delimiter: u8,
    /// The header's cells, back to back.
    pub(super) header: Vec<u8>,
    /// Where the rows start.
    pub(super) body: Position,
    pub(super) columns: Vec<Column>,
}

impl Dialect {
    /// `None` if the file has no rows; or, unless it `is_certain` to be CSV, if it does not look it.
    pub(crate) fn sniff(
        file: impl Read + Send + 'static,
        options: &Options,
        is_certain: bool,
        warn: &dyn Fn(String),
    ) -> Result<Option<Arc<Self>>, InputError> {
        let mut sample = Vec::new();
        decoded(file, options.csv.encoding.as_deref())?.take(SAMPLE_BYTES).read_to_end(&mut sample)?;
        let stated =
            sample.split(|byte| *byte == b'\n').next().and_then(|line| match line.trim_ascii_end() {
                [b's' | b'S', b'e' | b'E', b'p' | b'P', b'=', delimiter]
                | [b'"', b's', b'e', b'p', b'=', delimiter, b'"'] => Some(*delimiter),
                _ => None,
            });
        let skip = options.csv.skip_lines.unwrap_or(stated.is_some().into());
        let start: usize =
            sample.split_inclusive(|byte| *byte == b'\n').take(skip as usize).map(<[u8]>::len).sum();
        let read = |delimiter, limit| -> Vec<ByteRecord> {
            records(&sample[start..], delimiter)
                .into_byte_records()
                .map_while(Result::ok)
                .filter(|row| !is_blank(row.as_slice()))
                .take(limit)
                .collect()
        };
        let fit = |delimiter: &u8| {
            let rows = read(*delimiter, LAYOUT_ROWS);
            let (width, count) = usual_width(&rows);
            // Decimal commas cut every row of a `;` file evenly too, but not its header.
            let has_header = rows.iter().any(|row| row.len() == width && !row.iter().any(is_value));
            (width > 1, has_header, 10 * count / rows.len().max(1) >= 8, width, count)
        };
        let delimiter = options
            .csv
            .delimiter
            .or(stated)
            .or_else(|| DELIMITERS.into_iter().rev().max_by_key(fit).filter(|best| fit(best).0))
            .unwrap_or(b',');
        if !is_certain && stated.is_none() && !matches!(fit(&delimiter), (true, true, true, _, 2..)) {
            return Ok(None);
        }

        let mut rows = read(delimiter, usize::MAX);
        if sample.len() as u64 == SAMPLE_BYTES && rows.pop().is_some() && rows.is_empty() {
            return Err(io::Error::other(
                "its header does not end within the limit of 1 MiB; is a quote never closed?",
            )
            .into());
        } else if rows.is_empty() {
            return Ok(None);
        }
        let at = if options.csv.skip_lines.is_some() {
            Some(0)
        } else {
            let rows = &rows[..rows.len().min(LAYOUT_ROWS)];
            named_header(rows, options)
                .or_else(|| find_header(rows).inspect(|at| doubt_header(rows, *at, warn)))
        };
        let Some(at) = at else {
            let refusal = "it has no row of names above its values; add a header, or give its place with --skip-lines, or its delimiter with --delimiter";
            return if is_certain { Err(io::Error::other(refusal).into()) } else { Ok(None) };
        };
        if !is_certain && is_log_line(&rows[at], &rows[at + 1..]) {
            return Ok(None);
        }
        let (header, body) = (&rows[at], &rows[at + 1..]);
        let mut reader = records(&sample[start..], delimiter);
        while reader.read_byte_record(&mut ByteRecord::new()).map_err(io::Error::from)?
            && Some(reader.position().record()) <= header.position().map(Position::record)
        {}
        let mut position = reader.position().clone();
        position.set_byte(reader.position().byte() + start as u64).set_line(reader.position().line() + skip);
        if at > 0 {
            warn(format!(
                "the header is taken to be `{}`, and what is above it is passed over",
                header.iter().take(5).map(text_of).collect::<Vec<_>>().join(", ")
            ));
        }
        let width = (0..header.len())
            .rfind(|at| rows[..].iter().any(|row| row.get(*at).is_some_and(|cell| !is_blank(cell))))
            .map_or(1, |last| last + 1);
        if width > MAX_COLUMNS {
            return Err(
                io::Error::other(format!("it has {width} columns, and the limit is {MAX_COLUMNS}")).into()
            );
        }
        let columns = columns::infer(header.iter().take(width), body, delimiter, options, warn)
            .map_err(io::Error::other)?;
        Ok(Some(Arc::new(Self {
            encoding: options.csv.encoding.clone(),
            delimiter,
            header: header.as_slice().to_vec(),
            body: position,
            columns,
        })))
    }

    /// What a stream needs to know to take more such rows.
    pub(crate) fn layout(&self) -> Csv {
        Csv {
            columns: self.columns.iter().map(|column| column.name.clone()).collect(),
            delimiter: Delimiter(self.delimiter),
        }
    }

    /// The columns that are read as text because they could be read in two ways.
    pub(crate) fn doubtful(&self) -> impl Iterator<Item = &str> {
        self.columns
            .iter()
            .filter(|column| column.spelling == columns::Spelling::Doubtful)
            .map(|column| column.name.as_str())
    }

    pub(crate) fn types(&self) -> Vec<(Vec<String>, Type)> {
        self.columns.iter().filter_map(|column| Some((vec![column.name.clone()], column.kind?))).collect()
    }
}

/// Lines of a log have commas and bars too. But names are short, hold no time, and do not come again below.
fn is_log_line(header: &ByteRecord, body: &[ByteRecord]) -> bool {
    let has_time = |name: &[u8]| name.windows(3).any(|part| matches!(part, [b'0'..=b'9', b':', b'0'..=b'9']));
    let is_prose = |name: &[u8]| {
        name.len() > 64
            || name.trim_ascii().iter().filter(|byte| **byte == b' ').count() > 3
            || has_time(name)
    };
    let repeats = body
        .iter()
        .take(LAYOUT_ROWS)
        .filter(|row| row.iter().zip(header).any(|(cell, name)| cell == name && !is_blank(name)))
        .count();
    header.iter().any(is_prose) || repeats > 2
}

/// The number of cells that most rows have, and how many do. A lone cell is a title if any rows have more.
fn usual_width(rows: &[ByteRecord]) -> (usize, usize) {
    let mut counts = BTreeMap::new();
    rows.iter().for_each(|row| *counts.entry(row.len()).or_insert(0) += 1);
    let alone = counts.get(&1).copied().unwrap_or(0);
    let usual = counts.into_iter().max_by_key(|(width, count)| (*width > 1, *count));
    usual
        .filter(|(_, count)| *count >= 2 || alone == 0)
        .filter(|(_, count)| alone <= 10 + count)
        .unwrap_or((1, alone))
}

/// The first full row that has the most of the names that rules use, if no values come before it.
fn named_header(rows: &[ByteRecord], options: &Options) -> Option<usize> {
    let (used, width): (Vec<_>, _) =
        (options.used.iter().flatten().map(|name| essence(name)).collect(), usual_width(rows).0);
    let names = |row: &ByteRecord| {
        row.iter()
            .filter(|cell| !is_blank(cell) && !is_value(cell) && used.contains(&essence(&text_of(cell))))
            .count()
    };
    let is_full = |row: &ByteRecord| {
        row.len() >= width && 2 * row.iter().filter(|cell| !is_blank(cell)).count() > width
    };
    let candidates =
        rows.iter().enumerate().take(MAX_TITLE_ROWS).filter(|(_, row)| is_full(row) && names(row) > 0);
    candidates.rev().max_by_key(|(_, row)| names(row)).map(|(at, _)| at)
}

/// Warns if the row under the header has no values and all after it do, as under a title that is as wide as the table.
fn doubt_header(rows: &[ByteRecord], at: usize, warn: &dyn Fn(String)) {
    if let [next, rest @ ..] = &rows[at + 1..]
        && !rest.is_empty()
        && next.iter().all(|cell| !is_value(cell) && !is_blank(cell))
        && rest.iter().all(|row| row.iter().any(is_value))
    {
        warn(format!(
            "`{}` is read as a row; if it is the header, say so with --skip-lines",
            next.iter().take(5).map(text_of).collect::<Vec<_>>().join(", ")
        ));
    }
}

/// The fullest row above the first one of values. Titles and notes have fewer cells than names do.
fn find_header(rows: &[ByteRecord]) -> Option<usize> {
    // A table's index may have no name.
    let filled = |row: &ByteRecord| {
        row.iter().enumerate().filter(|(at, cell)| (*at == 0 && row.len() > 1) || !is_blank(cell)).count()
    };
    let most = rows.iter().map(filled).max()?.min(usual_width(rows).0);
    let values =
        rows.iter().position(|row| filled(row) >= most && row.iter().any(is_value)).unwrap_or(rows.len());
    // Among rows of text alone, a first one that lacks only its last name is still the header.
    if values == rows.len() && most > 2 && filled(&rows[0]) + 1 == most && rows[0].len() == most {
        return Some(0);
    }
    let is_names = |row: &&ByteRecord| row.iter().filter(|cell| is_value(cell)).count() == 0;
    let (at, header) = rows[..values]
        .iter()
        .enumerate()
        .rev()
        .filter(|(_, row)| is_names(row))
        .max_by_key(|(_, row)| filled(row).min(most))?;
    (2 * filled(header) > most).then_some(at)
}
