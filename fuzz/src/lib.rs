//! What must hold of each parser, whatever its input. A check panics if it does not.
//!
//! `cargo xtask fuzz` gives each to libFuzzer, starting from its files in `seeds/`. The tests give it just those
//! files, so an input that has shown a fault is kept there.
#![allow(clippy::unwrap_used, reason = "a panic is how a check fails")]

pub mod influx;
pub mod inputs;
pub mod json;
pub mod peers;
pub mod recovery;
pub mod rules;
pub mod wire;

/// 2026-12-01T08:00:00Z.
const NOW_MS: i64 = 1_796_112_000_000;
