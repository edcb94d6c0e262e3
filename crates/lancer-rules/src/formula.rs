//! The left-hand side of a check: arithmetic over metrics, and comparisons with the past.

use datafusion_sql::sqlparser::ast::{
    self, BinaryOperator, Expr, FunctionArg, FunctionArgExpr, FunctionArguments, UnaryOperator,
};

use crate::Problem;
use crate::history::Back;
use crate::metric::{Function, Metric, Unit};
use crate::number::Number;
use lancer_expr::Sql;

#[derive(Debug, Clone)]
pub(crate) enum Formula {
    /// The rule's metric at this position.
    Metric(usize),
    Constant(Number),
    Arithmetic(fn(Number, Number) -> Option<Number>, Box<[Formula; 2]>),
    /// The rule's comparison at this position.
    Comparison(usize),
}

/// A comparison of a window with earlier ones.
#[derive(Debug, Clone)]
pub(crate) struct Comparison {
    pub(crate) kind: Kind,
    /// The formula that is compared, and its text, which is the key of its history.
    pub(crate) subject: Formula,
    pub(crate) text: String,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum Kind {
    Change(Back),
    Anomaly,
    Drift(Back),
}

/// The parts of a formula, as they are found.
#[derive(Default)]
pub(crate) struct Parts {
    pub(crate) metrics: Vec<Metric>,
    pub(crate) comparisons: Vec<Comparison>,
}

impl Parts {
    pub(crate) fn parse(&mut self, sql: &Sql, expr: &Expr) -> Result<Formula, Problem> {
        let subtract = |a: Number, b| Some(a.minus(b));
        let unexpected =
            || sql.problem(expr, format!("expected a metric such as `count()` or `max(…)`, found `{expr}`"));
        Ok(match expr {
            Expr::Nested(inner) => self.parse(sql, inner)?,
            Expr::Value(value) => {
                Formula::Constant(Number::parse(&value.to_string()).ok_or_else(unexpected)?)
            }
            Expr::UnaryOp { op: UnaryOperator::Minus, expr } => {
                Formula::Arithmetic(subtract, Box::new([Formula::Constant(0.into()), self.parse(sql, expr)?]))
            }
            Expr::BinaryOp { left, op, right } => {
                let operation = match op {
                    BinaryOperator::Plus => |a: Number, b| Some(a.plus(b)),
                    BinaryOperator::Minus => subtract,
                    BinaryOperator::Multiply => |a: Number, b| Some(a.times(b)),
                    BinaryOperator::Divide => Number::over,
                    _ => {
                        return Err(
                            sql.problem(expr, format!("metrics combine with + - * and /, not `{op}`"))
                        );
                    }
                };
                Formula::Arithmetic(operation, Box::new([self.parse(sql, left)?, self.parse(sql, right)?]))
            }
            Expr::Function(call) => self.call(sql, expr, call)?,
            _ => return Err(unexpected()),
        })
    }

    fn call(&mut self, sql: &Sql, at: &Expr, call: &ast::Function) -> Result<Formula, Problem> {
        let name = call.name.to_string().to_lowercase();
        let arguments = arguments(call).ok_or_else(|| {
            let hint = if name == "count" { "; for distinct values, use `distinct_count(…)`" } else { "" };
            sql.problem(at, format!("a metric takes plain arguments, with no DISTINCT, FILTER or OVER{hint}"))
        })?;
        let back = |period: &Expr| {
            let text = period.to_string();
            Back::parse(text.trim_matches(['\'', '"'])).ok_or_else(|| {
                sql.problem(period, "expected a period in quotes, such as '1d', '7d' or 'previous'")
            })
        };
        let (kind, subject) = match (name.as_str(), &arguments[..]) {
            ("abs", [inner]) => {
                let distance = |a: Number, zero: Number| Some(if a < zero { zero.minus(a) } else { a });
                return Ok(Formula::Arithmetic(
                    distance,
                    Box::new([self.parse(sql, inner)?, Formula::Constant(0.into())]),
                ));
            }
            ("change_percent", [subject, period]) => (Kind::Change(back(period)?), subject),
            ("anomaly_score", [subject]) => (Kind::Anomaly, subject),
            ("drift", [field, period]) => (Kind::Drift(back(period)?), field),
            ("change_percent", _) => {
                return Err(sql.problem(at, "write it as `change_percent(metric, '1d')`"));
            }
            ("anomaly_score", _) => return Err(sql.problem(at, "write it as `anomaly_score(metric)`")),
            ("drift", _) => return Err(sql.problem(at, "write it as `drift(field, '1d')`")),
            _ => return Ok(self.add(Metric::parse(sql, at, &name, &arguments)?)),
        };

        let (before, text) = (self.comparisons.len(), format!("{name}({subject})"));
        let subject = match kind {
            Kind::Drift(_) => {
                self.add(Metric { function: Function::Distribution, arguments: vec![sql.part(subject)] })
            }
            _ => self.parse(sql, subject)?,
        };
        if self.comparisons.len() > before {
            return Err(sql.problem(at, "`change_percent`, `anomaly_score` and `drift` cannot be nested"));
        }
        self.comparisons.push(Comparison { kind, subject, text });
        Ok(Formula::Comparison(before))
    }

    fn add(&mut self, metric: Metric) -> Formula {
        self.metrics.push(metric);
        Formula::Metric(self.metrics.len() - 1)
    }
}

/// Returns a call's arguments, without the `*` of `count(*)`. `None` if the call has other clauses, which would be ignored.
fn arguments(call: &ast::Function) -> Option<Vec<&Expr>> {
    let FunctionArguments::List(list) = &call.args else { return None };
    let is_plain = list.duplicate_treatment.is_none()
        && list.clauses.is_empty()
        && format!("{}({list})", call.name) == call.to_string();
    let given =
        list.args.iter().filter(|argument| **argument != FunctionArg::Unnamed(FunctionArgExpr::Wildcard));
    given
        .map(
            |argument| {
                if let FunctionArg::Unnamed(FunctionArgExpr::Expr(expr)) = argument {
                    Some(expr)
                } else {
                    None
                }
            },
        )
        .collect::<Option<_>>()
        .filter(|_| is_plain)
}

impl Formula {
    /// Returns the formula's unit. A ratio is a percentage only if it has been multiplied by a hundred.
    pub(crate) fn unit(&self, metrics: &[Metric], comparisons: &[Comparison]) -> Unit {
        match self {
            Self::Metric(at) => metrics[*at].function.unit(),
            Self::Constant(number) if number.as_float() == 100.0 => Unit::Percent,
            Self::Comparison(at) if matches!(comparisons[*at].kind, Kind::Change(_)) => Unit::Percent,
            Self::Constant(_) | Self::Comparison(_) => Unit::Plain,
            Self::Arithmetic(_, sides) => {
                let units = sides.each_ref().map(|side| side.unit(metrics, comparisons));
                [Unit::Seconds, Unit::Percent]
                    .into_iter()
                    .find(|unit| units.contains(unit))
                    .unwrap_or(Unit::Plain)
            }
        }
    }

    /// Whether more hits give a higher value. `None` unless the formula counts one kind of hit and the direction is clear.
    pub(crate) fn rises_with_hits(&self, metrics: &[Metric]) -> Option<bool> {
        let is_hits = |at: usize| matches!(metrics[at].function, Function::Hits(..));
        let [few, more] = [3_u64, 4].map(|hits| self.given(&|at| if is_hits(at) { hits } else { 10 }.into()));
        ((0..metrics.len()).filter(|at| is_hits(*at)).count() == 1).then_some(more? > few?)
    }

    /// Returns how many metrics supply the failing rows: all if the formula sums hit counts, otherwise only the first that
    /// has any.
    pub(crate) fn blaming(&self, metrics: &[Metric]) -> usize {
        let are_hits = metrics.iter().all(|metric| matches!(metric.function, Function::Hits(..)));
        let sum = (1..=metrics.len() as u64).map(|at| at * at).sum::<u64>();
        let is_sum = are_hits && self.given(&|at| (at as u64 + 1).pow(2).into()) == Some(sum.into());
        if is_sum { metrics.len() } else { 1 }
    }

    fn given(&self, metric: &dyn Fn(usize) -> Number) -> Option<Number> {
        match self {
            Self::Metric(at) => Some(metric(*at)),
            Self::Constant(number) => Some(*number),
            Self::Arithmetic(operation, sides) => operation(sides[0].given(metric)?, sides[1].given(metric)?),
            Self::Comparison(_) => None,
        }
    }
}
