//! The routes of a server that runs inside the test's process. Tests that need the command line, or that kill the server, are in
//! `crates/lancer/tests`.
#![allow(clippy::unwrap_used, reason = "a test's helpers may fail as its assertions do")]

mod editing;
mod queries;
mod refusals;
mod results;
mod server;
mod tables;
mod views;
