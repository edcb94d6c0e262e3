//! Sinks on a real buffer and catalog, inside the test's process. Tests that kill the server are in `crates/lancer/tests`.
#![allow(clippy::unwrap_used, reason = "a test's helpers may fail as its assertions do")]

mod hours;
mod ledger;
mod rig;
