//! One window's results for many groups, in a tenth of the room of their JSON.
//!
//! The format is a version byte, and then zstd of a JSON object with an array for each key of a result. A key that
//! a result lacks is null. What all results share then costs almost nothing.

use lancer_model::api::RuleResult;
use serde_json::{Map, Value};

use crate::{Error, Result};

const VERSION: u8 = 1;
/// Fewer results are stored as plain JSON, which a frame of zstd would not beat.
pub(crate) const FEWEST: usize = 4;

pub(crate) fn pack(results: &[RuleResult]) -> Result<Vec<u8>> {
    let mut columns = std::collections::BTreeMap::new();
    for (at, result) in results.iter().enumerate() {
        for (key, value) in serde_json::from_value::<Map<_, _>>(serde_json::to_value(result)?)? {
            columns.entry(key).or_insert_with(|| vec![Value::Null; results.len()])[at] = value;
        }
    }
    let packed = zstd::bulk::compress(&serde_json::to_vec(&columns)?, 3).map_err(sqlx::Error::Io)?;
    Ok([&[VERSION][..], &packed].concat())
}

pub(crate) fn unpack(bytes: &[u8]) -> Result<Vec<RuleResult>> {
    let json = bytes.strip_prefix(&[VERSION]).and_then(|packed| zstd::decode_all(packed).ok());
    let json = json.ok_or_else(|| Error::Unreadable("results are damaged, or from a newer Lancer".into()))?;
    let mut results = Vec::new();
    for (key, values) in serde_json::from_slice::<std::collections::BTreeMap<String, Vec<Value>>>(&json)? {
        results.resize_with(values.len(), Map::new);
        for (result, value) in results.iter_mut().zip(values).filter(|(_, value)| !value.is_null()) {
            result.insert(key.clone(), value);
        }
    }
    results.into_iter().map(|result| Ok(serde_json::from_value(result.into())?)).collect()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn results(groups: u64) -> Vec<RuleResult> {
        let result = |n: u64| {
            let rows = 50 + n * n % 41;
            let mut result = json!({
                "rule": "slow-requests", "window_start": "2026-12-01T08:00:00Z", "group": {"user": format!("user-{}", n * 7919 % 10_007)},
                "value": 100.0 * (n % 7) as f64 / rows as f64, "verdict": "pass", "rows": rows, "skipped": 0,
            });
            if n == 2 {
                (result["group"]["user"], result["value"]) = (Value::Null, Value::Null);
                (result["late"], result["note"]) = (3.into(), "a note".into());
            }
            serde_json::from_value(result).unwrap()
        };
        (0..groups).map(result).collect()
    }

    #[test]
    fn a_thousand_groups_take_a_tenth_and_come_back_the_same() {
        let (results, packed) = (results(1000), pack(&results(1000)).unwrap());
        assert_eq!(unpack(&packed).unwrap(), results);
        assert!(10 * packed.len() < serde_json::to_vec(&results).unwrap().len(), "{} bytes", packed.len());
    }

    #[test]
    fn version_1_is_read_and_a_newer_one_is_not() {
        let mut stored = include_bytes!("../../lancer/tests/stored/2/results").to_vec();
        assert_eq!(unpack(&stored).unwrap(), results(5));
        stored[0] = 2;
        assert!(unpack(&stored).unwrap_err().to_string().contains("newer Lancer"));
    }
}
