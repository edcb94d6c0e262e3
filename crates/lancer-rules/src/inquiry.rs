//! Looking into a set of failures with one more read of their rows.

use lancer_decode::Rows;
use lancer_model::RuleSpec;
use lancer_model::api::{RuleResult, Verdict};

use crate::evidence::Case;
use crate::{Cut, Evaluator, Rule};

/// The most sample rows of one failure.
pub const MAX_SAMPLES: usize = 20;
/// How many of one rule's failures are looked into at once, and how many samples they share.
const MAX_CASES: usize = 50;
const SAMPLES_OF_A_RULE: usize = 100;

/// The failures among some results, until their rows have been seen.
pub struct Inquiry {
    evaluator: Evaluator,
    /// By the position of their result.
    cases: Vec<(usize, Case)>,
}

impl Inquiry {
    /// Each result comes with the position of its rule.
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
        // An incident of the learned checks is looked into as the failure of a rule that counts its rows.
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

    /// Whether more rows would tell nothing more.
    pub fn is_closed(&self) -> bool {
        self.cases.iter().all(|(_, case)| case.is_closed())
    }

    /// Looks at rows that have all their columns.
    pub fn add(&mut self, rows: &Rows) {
        self.evaluator.investigate(rows, self.cases.iter_mut().map(|(_, case)| case));
    }

    /// Gives the failures their samples and causes. The results are those that it was opened with.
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
