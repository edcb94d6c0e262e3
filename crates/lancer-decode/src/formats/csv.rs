//! One row of CSV, whose columns are known.

use std::borrow::Cow;
use std::collections::HashSet;

use lancer_formats::Members;
use lancer_framing::cells;
use lancer_model::{Csv, MAX_COLUMNS};

pub(crate) fn check(layout: &Csv) -> Result<(), String> {
    let mut seen = HashSet::new();
    if !(1..=MAX_COLUMNS).contains(&layout.columns.len()) {
        Err(format!("`columns` lists the names of 1 to {MAX_COLUMNS} fields"))
    } else if let Some(name) = layout.columns.iter().find(|name| !seen.insert(*name)) {
        Err(format!("two columns are called `{name}`"))
    } else {
        Ok(())
    }
}

pub(crate) fn read<'a>(layout: &'a Csv, row: &'a str, fields: &mut Members<'a>) -> Result<(), String> {
    let (mut count, mut filled, width) = (0, 0, layout.columns.len());
    for cell in cells(row, layout.delimiter.0) {
        let cell: Cow<'_, str> = match cell.ok_or("a quote is never closed")? {
            Cow::Borrowed(cell) => cell.trim().into(),
            Cow::Owned(cell) => cell.trim().to_owned().into(),
        };
        filled = if cell.is_empty() { filled } else { count + 1 };
        if let Some(name) = layout.columns.get(count) {
            fields.untyped(name, cell);
        }
        count += 1;
    }
    if count < width || filled > width {
        Err(format!("it has {count} fields, and the stream has {width} columns"))
    } else {
        Ok(())
    }
}
