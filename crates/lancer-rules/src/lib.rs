//! The rule language and metric states. It knows no clock, file or socket.
//!
//! A [`Rule`] is parsed once. An [`Evaluator`] maps rows into each rule's [`Partials`], which merge in
//! any order and grouping. A [`Timeline`] says when an event-time window is whole, and a [`Judge`] turns
//! it into results. Live streams, files and backtests all go through these, so a rule has one meaning.
//! `docs/rules.md` is the language's reference.

mod anomaly;
mod evaluator;
mod evidence;
mod formula;
mod gather;
mod groups;
mod history;
mod inquiry;
mod judge;
mod learned;
mod metric;
mod number;
mod partial;
mod quarantine;
mod repeats;
mod replay;
mod rule;
mod scope;
mod selector;
mod sliding;
mod state;
mod summarise;
mod table;
mod threshold;
mod timeline;

pub use evaluator::Evaluator;
pub use evidence::sample_rows;
pub use groups::Cut;
pub use history::{Memo, Moment, Past};
pub use inquiry::{Inquiry, MAX_SAMPLES};
pub use judge::{Judge, Judged, Observed};
use lancer_expr::Problem;
pub use partial::{MAX_GROUPS, Partial, Partials};
pub use quarantine::Quarantine;
pub use replay::{judge_all, judge_each};
pub use rule::Rule;
pub use selector::Selector;
pub use table::{Sheet, Tabulation};
pub use timeline::{MAX_EMPTY_WINDOWS, Timeline};

// Named so that `cargo test --lib rule_tests` selects these tests alone.
#[cfg(test)]
mod rule_tests;
