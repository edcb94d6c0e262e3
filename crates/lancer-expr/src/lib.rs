//! SQL expressions over an event, for rules, transforms and filters. No I/O.
//!
//! An expression is parsed once, and compiled for each schema that it meets. `docs/rules.md` is its reference.

mod bounded;
mod checked;
mod comparisons;
mod compile;
mod expression;
mod extract;
mod functions;
mod input;
mod predicate;
mod predicates;
mod search;
mod sql;
mod times;
mod uses;
mod walk;

pub use comparisons::comparisons;
pub use compile::Compiled;
pub use expression::{Expression, TypedExpression};
pub use input::{Written, column_at, column_named};
pub use predicate::{Predicate, is_present, is_true};
pub use search::{Keys, Needs, Search};
pub use sql::{Sql, members_as_keys, plain_message};
pub use uses::{Use, spelled_fields};
pub use walk::{Step, edit_expressions, edit_tables, walk};

/// DataFusion's functions that can produce a list of any requested length. No memory budget covers their output.
const UNBOUNDED: [&str; 4] = ["array_repeat", "array_resize", "range", "generate_series"];

/// The scalar functions of rules and queries. Lancer's own come last, and replace any with the same name.
pub fn scalar_functions() -> impl Iterator<Item = std::sync::Arc<datafusion_expr::ScalarUDF>> {
    let nested = datafusion_functions_nested::all_default_nested_functions().into_iter();
    let nested = nested.filter(|function| !UNBOUNDED.contains(&function.name()));
    datafusion_functions::all_default_functions()
        .into_iter()
        .chain(nested)
        .chain(predicates::all())
        .chain(extract::all())
        .chain(bounded::all())
        .chain([search::function()])
}

/// What an expression is used for. This decides how ambiguous and unparsable dates are handled.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
enum Purpose {
    /// A transform or a filter, which must not fail.
    Event,
    Rule,
    Query,
}

/// An error or a warning at a position in a rule or a predicate.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{message}")]
pub struct Problem {
    /// The check or expression that has the problem.
    pub text: String,
    /// The problem's byte offset in `text`.
    pub offset: usize,
    /// A description of the problem.
    pub message: String,
}

impl Problem {
    /// Locates DataFusion's message in a whole query, by the position or the name that the message gives.
    pub fn in_query(sql: &str, message: &str) -> Self {
        let named =
            || message.split_once("named ").or_else(|| message.split_once('`'))?.1.split(['`', ' ']).next();
        let offset = named()
            .and_then(|name| sql.find(name.trim_end_matches('.').rsplit('.').next()?.trim_matches('"')));
        Self::new(sql, sql::position_in(sql, message).or(offset).unwrap_or(0), message)
    }

    /// Creates a problem at a byte offset in a text.
    pub fn new(text: &str, offset: usize, message: impl Into<String>) -> Self {
        Self { text: text.to_owned(), offset, message: message.into() }
    }
}
