//! Investigates a set of failures by reading their rows once more.

use lancer_decode::Rows;
use lancer_model::RuleSpec;
use lancer_model::api::{RuleResult, Verdict};

use crate::evidence::Case;
use crate::{Cut, Evaluator, Rule};

/// The most sample rows of one failure.
pub const MAX_SAMPLES: usize = 20;
/// How many of one rule's failures are investigated at once, and how many samples they share.
const MAX_CASES: usize = 50;
const SAMPLES_OF_A_RULE: usize = 100;

/// The failures among some results, held until their rows have been read.
pub struct Inquiry {
    evaluator: Evaluator,
    /// Each case, with the index of its result.
    cases: Vec<(usize, Case)>,
}

impl Inquiry {
    /// Opens cases for the failures. Each result comes with the index of its rule.
    pub fn open<'a>(
        mut rules: Vec<(Rule, Cut)>,
        results: impl IntoIterator<Item = (usize, &'a RuleResult)>,
    ) -> Self {
        let (mut failures, mut incidents) = (vec![Vec::new(); rules.len()], Vec::new());
        for (position, (rule, result)) in results.into_iter().enumerate() {
            if result.verdict != Verdict::Fail || result.rows == 0 {
            } else if let Some(culprits) = &result.culprits {
                incidents.push((position, rule, result, culprits));
            } else if failures[rule].len() < MAX_CASES && rules[rule].0.has_culprits() {
                failures[rule].push((position, result));
            }
        }
        let mut cases = Vec::new();
        // An incident of the learned checks is investigated as the failure of a rule that counts its rows.
        for (position, rule, result, culprits) in incidents.into_iter().take(MAX_CASES) {
            let Ok(counting) = Rule::parse(&RuleSpec::new(&format!("count_if({culprits}) = 0"))) else {
                continue;
            };
            let whole = RuleResult { group: Default::default(), ..result.clone() };
            cases.push((position, Case::new((rules.len(), &counting), &whole, MAX_SAMPLES)));
            rules.push((Rule { is_live: rules[rule].0.is_live, ..counting }, rules[rule].1.clone()));
        }
        for (rule, failures) in failures.iter().enumerate() {
            let samples = MAX_SAMPLES.min(SAMPLES_OF_A_RULE / failures.len().max(1));
            cases.extend(
                failures.iter().map(|(position, result)| {
                    (*position, Case::new((rule, &rules[rule].0), result, samples))
                }),
            );
        }
        cases.sort_by_key(|(position, _)| *position);
        Self { evaluator: Evaluator::new(rules), cases }
    }

    /// Whether no case needs more rows.
    pub fn is_closed(&self) -> bool {
        self.cases.iter().all(|(_, case)| case.is_closed())
    }

    /// Looks at rows that have all their columns.
    pub fn add(&mut self, rows: &Rows) {
        self.evaluator.investigate(rows, self.cases.iter_mut().map(|(_, case)| case));
    }

    /// Gives the failures their samples and causes. `results` must be the results that were passed to `open`.
    pub fn conclude<'a>(self, results: impl IntoIterator<Item = &'a mut RuleResult>) {
        let mut cases = self.cases.into_iter().peekable();
        for (position, result) in results.into_iter().enumerate() {
            if let Some((_, case)) = cases.next_if(|(at, _)| *at == position) {
                let rule = self.evaluator.rule(case.rule);
                case.conclude(rule, result);
            }
        }
    }
}
