//! One row of CSV, whose columns are known.

use std::borrow::Cow;
use std::collections::HashSet;

use lancer_formats::{Members, is_plain_number};
use lancer_framing::each_cell;
use lancer_model::{Csv, MAX_COLUMNS};

pub(crate) fn check(layout: &Csv) -> Result<(), String> {
    let mut seen = HashSet::new();
    if !(1..=MAX_COLUMNS).contains(&layout.columns.len()) {
        Err(format!("`columns` must list the names of 1 to {MAX_COLUMNS} fields"))
    } else if let Some(name) = layout.columns.iter().find(|name| !seen.insert(*name)) {
        Err(format!("two columns are called `{name}`"))
    } else {
        Ok(())
    }
}

pub(crate) fn read<'a>(layout: &'a Csv, row: &'a str, fields: &mut Members<'a>) -> Result<(), String> {
    let (mut count, mut filled, width) = (0, 0, layout.columns.len());
    let is_whole = each_cell(row, layout.delimiter.0, |cell| {
        // Spaces that only line up a number are no part of it.
        let cell = match (cell.trim(), &cell) {
            (trimmed, Cow::Borrowed(whole))
                if trimmed.len() < whole.len() && (trimmed.is_empty() || is_plain_number(trimmed)) =>
            {
                whole.trim().into()
            }
            _ => cell,
        };
        filled = if cell.is_empty() { filled } else { count + 1 };
        if let Some(name) = layout.columns.get(count) {
            fields.untyped(name, cell);
        }
        count += 1;
    });
    if !is_whole {
        Err("a quote is never closed, or a line break is outside quotes".into())
    } else if count < width || filled > width {
        Err(format!("it has {count} fields, and the stream has {width} columns"))
    } else {
        Ok(())
    }
}
