//! Making events, and picking values out of rows.

use serde_json::Value;

/// NDJSON events whose `n` runs over the range. Their padding does not compress.
pub fn numbered(range: std::ops::Range<u64>) -> String {
    range.map(|n| format!("{{\"n\":{n},\"pad\":\"{:032x}\"}}\n", fastrand::u128(..))).collect()
}

/// One key of each row of a JSON list.
pub fn column(rows: &Value, key: &str) -> Vec<Value> {
    rows.as_array().unwrap().iter().map(|row| row[key].clone()).collect()
}

/// One column of some rows, as sorted numbers.
pub fn numbers(rows: &[Value], column: &str) -> Vec<u64> {
    let mut numbers: Vec<_> = rows.iter().filter_map(|row| row[column].as_u64()).collect();
    numbers.sort_unstable();
    numbers
}
