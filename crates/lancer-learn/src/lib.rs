//! Learns what is usual, and says when a window is not. It knows no clock, file or Arrow.
//!
//! [`series`] scores one metric, for `anomaly_score`. [`stream`] watches all of a stream, for the learned checks.

pub mod series;
pub mod stream;
