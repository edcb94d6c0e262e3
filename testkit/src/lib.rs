//! Helpers that the tests of several crates share. They depend on no code that those tests examine.
#![allow(clippy::unwrap_used, reason = "a test's helpers may fail as its assertions do")]

mod files;
mod http;
mod rows;
mod waits;

pub use files::*;
pub use http::*;
pub use rows::*;
pub use waits::*;
