//! One row of CSV, whose columns are known.

use std::collections::HashSet;

use lancer_framing::cells;
use lancer_model::{Csv, MAX_COLUMNS};

use crate::object::Object;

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

pub(crate) fn write(layout: &Csv, row: &str, object: &mut Object<'_>) -> Result<(), String> {
    let (mut count, mut filled, width) = (0, 0, layout.columns.len());
    for cell in cells(row, layout.delimiter.0) {
        let cell = cell.ok_or("a quote is never closed")?;
        layout.columns.get(count).into_iter().for_each(|name| object.untyped(name, cell.trim()));
        count += 1;
        filled = if cell.trim().is_empty() { filled } else { count };
    }
    if count < width || filled > width {
        Err(format!("it has {count} fields, and the stream has {width} columns"))
    } else {
        Ok(())
    }
}
