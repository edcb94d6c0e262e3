//! The metrics, and their arguments.

use arrow::datatypes::Schema;
use datafusion_sql::sqlparser::ast::Expr;
use lancer_model::suggest;

use crate::Problem;
use crate::number::Number;
use lancer_expr::{Compiled, Sql, Use};

#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum Function {
    Count,
    /// The rows that are hits, as a number or as a percentage.
    Hits(Hit, Scale),
    Distinct,
    Duplicates,
    ApproxDistinct,
    Min,
    Max,
    Sum,
    Avg,
    Stddev,
    Quantile(f64),
    Freshness,
    Delay(f64),
    /// What `drift` compares.
    Distribution,
    NewFields,
    VanishedFields,
    Late,
    Malformed,
    Lost,
    SinkLag,
    ProcessingTime,
    SilentAgents,
    FailingReceivers,
    /// The changes that the learned checks find.
    Unusual,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Hit {
    True,
    False,
    Missing,
    WrongType,
    Undeclared,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Scale {
    Count,
    Percent,
}

/// What a metric is measured in, and so how its threshold may be written.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Unit {
    Plain,
    Rows,
    Percent,
    Seconds,
}

/// Each metric as it is written. The names in brackets are its arguments.
const FUNCTIONS: [(&str, Function); 31] = [
    ("count()", Function::Count),
    ("count_if(predicate)", Function::Hits(Hit::True, Scale::Count)),
    ("percent_if(predicate)", Function::Hits(Hit::True, Scale::Percent)),
    ("invalid_count(predicate)", Function::Hits(Hit::False, Scale::Count)),
    ("invalid_percent(predicate)", Function::Hits(Hit::False, Scale::Percent)),
    ("missing_count(field)", Function::Hits(Hit::Missing, Scale::Count)),
    ("missing_percent(field)", Function::Hits(Hit::Missing, Scale::Percent)),
    ("wrong_type_count(field)", Function::Hits(Hit::WrongType, Scale::Count)),
    ("unknown_field_count()", Function::Hits(Hit::Undeclared, Scale::Count)),
    ("malformed_count()", Function::Malformed),
    ("distinct_count(field, …)", Function::Distinct),
    ("duplicate_count(field, …)", Function::Duplicates),
    ("approx_distinct(field, …)", Function::ApproxDistinct),
    ("min(number)", Function::Min),
    ("max(number)", Function::Max),
    ("sum(number)", Function::Sum),
    ("avg(number)", Function::Avg),
    ("stddev(number)", Function::Stddev),
    ("median(number)", Function::Quantile(0.5)),
    ("percentile(number, fraction)", Function::Quantile(0.0)),
    ("freshness()", Function::Freshness),
    ("delay(fraction)", Function::Delay(0.0)),
    ("late_count()", Function::Late),
    ("new_field_count()", Function::NewFields),
    ("vanished_field_count()", Function::VanishedFields),
    ("lost_count()", Function::Lost),
    ("sink_lag()", Function::SinkLag),
    ("processing_time()", Function::ProcessingTime),
    ("silent_agent_percent()", Function::SilentAgents),
    ("failing_receiver_count()", Function::FailingReceivers),
    ("unusual_count()", Function::Unusual),
];

/// The functions that compare a window with earlier ones. [`crate::formula`] parses them.
const OF_HISTORY: [&str; 3] = ["change_percent", "anomaly_score", "drift"];

/// The name of every function that a check may use.
pub(crate) fn names() -> impl Iterator<Item = &'static str> + Clone {
    FUNCTIONS.iter().filter_map(|(usage, _)| usage.split('(').next()).chain(OF_HISTORY)
}

#[derive(Debug, Clone)]
pub(crate) struct Metric {
    pub(crate) function: Function,
    pub(crate) arguments: Vec<Sql>,
}

impl Metric {
    /// Parses the call `at`, which has this name and these arguments.
    pub(crate) fn parse(sql: &Sql, at: &Expr, name: &str, mut arguments: &[&Expr]) -> Result<Self, Problem> {
        let Some(&(usage, mut function)) =
            FUNCTIONS.iter().find(|(usage, _)| usage.split('(').next() == Some(name))
        else {
            let hint = Some(suggest(name, names())).filter(|hint| !hint.is_empty());
            let hint =
                hint.unwrap_or_else(|| format!("; use one of {}", names().collect::<Vec<_>>().join(", ")));
            return Err(sql.problem(at, format!("unknown metric `{name}`{hint}")));
        };
        let wanted = if usage.ends_with("()") { 0 } else { usage.split(',').count() };
        let fits = match function {
            Function::Hits(Hit::WrongType, _) => {
                arguments.len() <= 1 && arguments.iter().all(|field| sql.part(field).as_field().is_some())
            }
            _ if usage.ends_with("…)") => !arguments.is_empty(),
            _ => arguments.len() == wanted,
        };
        if !fits {
            let hint =
                if function == Function::Count { "; to count some rows, use `count_if(…)`" } else { "" };
            return Err(sql.problem(at, format!("write it as `{usage}`{hint}")));
        }
        if let (Function::Quantile(q) | Function::Delay(q), true, [rest @ .., last]) =
            (&mut function, usage.ends_with("fraction)"), arguments)
        {
            let fraction =
                Number::parse(&last.to_string()).map(Number::as_float).filter(|q| (0.0..=1.0).contains(q));
            *q =
                fraction.ok_or_else(|| sql.problem(last, "expected a fraction from 0 to 1, such as 0.99"))?;
            arguments = rest;
        }
        Ok(Self { function, arguments: arguments.iter().map(|argument| sql.part(argument)).collect() })
    }
}

impl Function {
    /// Compiles an argument, if it is of a type that this function takes.
    pub(crate) fn compile(self, argument: &Sql, schema: &Schema) -> Result<Compiled, Problem> {
        match self {
            Self::Hits(Hit::True | Hit::False, _) => argument.compile_predicate(schema),
            _ if self.takes_numbers() => {
                let mut compiled = argument.compile(schema)?;
                let problem = |message| argument.problem(&argument.ast, message);
                if compiled.kind.is_string() {
                    compiled.warnings.push(problem(format!(
                        "`{}` is text, so each value must parse as a number",
                        argument.ast
                    )));
                } else if !compiled.kind.is_numeric() && !compiled.kind.is_null() {
                    return Err(problem(format!(
                        "`{0}` is not a number; try `cast({0} as double)`",
                        argument.ast
                    )));
                }
                Ok(compiled)
            }
            Self::Hits(Hit::Missing, _) => argument.compile(schema).map(|mut compiled| {
                compiled.absent.iter_mut().for_each(|(.., role)| *role = Use::Presence);
                compiled
            }),
            _ => argument.compile(schema),
        }
    }

    pub(crate) fn takes_numbers(self) -> bool {
        matches!(self, Self::Min | Self::Max | Self::Sum | Self::Avg | Self::Stddev | Self::Quantile(_))
    }

    /// Returns how the function uses an argument that is a bare field.
    pub(crate) fn uses_as(self) -> Use {
        match self {
            Self::Hits(Hit::Missing, _) => Use::Presence,
            Self::Distinct | Self::Duplicates | Self::ApproxDistinct => Use::Identity,
            _ => Use::Value,
        }
    }

    pub(crate) fn unit(self) -> Unit {
        match self {
            Self::Hits(_, Scale::Percent) | Self::SilentAgents => Unit::Percent,
            Self::Freshness | Self::Delay(_) | Self::SinkLag | Self::ProcessingTime => Unit::Seconds,
            Self::Min
            | Self::Max
            | Self::Sum
            | Self::Avg
            | Self::Stddev
            | Self::Quantile(_)
            | Self::Distribution => Unit::Plain,
            _ => Unit::Rows,
        }
    }

    /// Whether the metric applies to the whole stream, and so takes no `where` or `by`.
    pub(crate) fn is_of_the_whole(self) -> bool {
        matches!(
            self,
            Self::Malformed
                | Self::NewFields
                | Self::VanishedFields
                | Self::Lost
                | Self::SinkLag
                | Self::ProcessingTime
                | Self::SilentAgents
                | Self::FailingReceivers
                | Self::Unusual
        )
    }

    /// Whether adding rows never lowers the metric.
    pub(crate) fn only_rises(self) -> bool {
        use Function::*;
        matches!(self, Count | Hits(_, Scale::Count) | Distinct | Duplicates | Max | Malformed)
    }

    /// Whether a shorter window usually gives a lower value.
    pub(crate) fn adds_up(self) -> bool {
        self.only_rises() || matches!(self, Self::Sum | Self::ApproxDistinct)
    }

    pub(crate) fn reads_times(self) -> bool {
        matches!(self, Self::Freshness | Self::Delay(_))
    }
}
