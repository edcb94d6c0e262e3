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
mod metric;
mod number;
mod partial;
mod repeats;
mod replay;
mod rule;
mod state;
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
pub use replay::{judge_all, judge_each};
pub use rule::Rule;
pub use table::{Sheet, Tabulation};
pub use timeline::{MAX_EMPTY_WINDOWS, Timeline};

#[cfg(test)]
mod tests;
