//! Which rows the rules with `quarantine` keep out of the sinks.

use std::sync::Arc;

use arrow::buffer::BooleanBuffer;
use lancer_decode::Rows;
use lancer_model::{RuleSpec, Stream};

use crate::formula::Formula;
use crate::metric::{Function, Scale};
use crate::{Cut, Evaluator, Problem, Rule};

/// How a rule identifies the rows that fail it.
#[derive(Debug, Clone, Copy)]
pub(crate) enum Blame {
    /// The failing rows are the metric's hits.
    Hits,
    /// The failing rows are the rows that are not hits.
    Misses,
    /// The failing rows' own values violate the threshold.
    Values,
}

impl Rule {
    /// Returns how to identify failing rows. `None` unless each row passes or fails by itself.
    pub(crate) fn blame(&self) -> Option<Blame> {
        let Formula::Metric(at) = self.formula else { return None };
        let [caps, floors] =
            [f64::MAX, f64::MIN].map(|far| !self.threshold.holds(crate::number::Number::Float(far)));
        let allows = |value: u64| self.threshold.holds(value.into());
        match self.metrics[at].function {
            Function::Hits(..) if caps && allows(0) => Some(Blame::Hits),
            Function::Hits(_, Scale::Percent) if floors && allows(100) => Some(Blame::Misses),
            Function::Max if caps && !floors => Some(Blame::Values),
            Function::Min if floors && !caps => Some(Blame::Values),
            _ => None,
        }
    }
}

/// Quarantined rows, each set with the name of the rule that it failed.
type Held = Vec<(Arc<str>, Rows)>;

/// Sorts a stream's rows by the rules that applied when they came in, so that every sink and every query agrees.
#[derive(Default)]
pub struct Quarantine {
    /// The rules last used: the revision that introduced them, their names, and their evaluator.
    current: Option<(u32, Vec<Arc<str>>, Evaluator)>,
}

impl Quarantine {
    /// Splits rows that arrived under a revision into passing rows and held rows, by the name of the first rule that they
    /// fail.
    pub fn sort(&mut self, stream: &Stream, revision: u32, mut rows: Rows) -> Result<(Rows, Held), String> {
        let (since, specs) = stream.quarantine_at(revision);
        let (_, names, evaluator) = match &mut self.current {
            Some(current) if current.0 == since => current,
            slot => {
                let prepare = |spec: &RuleSpec| {
                    let rule = Rule::parse(spec)?.timed(None, &stream.spec.time.zone);
                    Ok((
                        Rule { is_by_event: stream.spec.grace_of(spec).is_some(), by: Vec::new(), ..rule },
                        Cut::Whole,
                    ))
                };
                let rules = specs
                    .iter()
                    .map(prepare)
                    .collect::<Result<_, Problem>>()
                    .map_err(|problem| problem.to_string())?;
                slot.insert((
                    since,
                    specs.iter().map(|spec| spec.name().into()).collect(),
                    Evaluator::new(rules),
                ))
            }
        };
        let mut held = Vec::new();
        for (at, name) in names.iter().enumerate() {
            rows.malformed.clear();
            let failing = failing(evaluator, at, &rows);
            if failing.has_true() {
                held.push((
                    name.clone(),
                    rows.clone().filter(failing.clone()).map_err(|error| error.to_string())?,
                ));
                rows = rows.filter(!&failing).map_err(|error| error.to_string())?;
            }
        }
        Ok((rows, held))
    }
}

/// Returns the rows to hold. These include rows that the rule cannot judge, since a hold can be undone but a delivery
/// cannot.
fn failing(evaluator: &mut Evaluator, rule: usize, rows: &Rows) -> BooleanBuffer {
    let count = rows.batch.num_rows();
    match evaluator.failing(rows, rule) {
        Ok(failing) => failing,
        Err(_) if count <= 1 || evaluator.failing(&rows.slice(0..0), rule).is_err() => {
            BooleanBuffer::new_set(count)
        }
        Err(_) => {
            let [first, second] =
                [0..count / 2, count / 2..count].map(|half| failing(evaluator, rule, &rows.slice(half)));
            first.iter().chain(&second).collect()
        }
    }
}
