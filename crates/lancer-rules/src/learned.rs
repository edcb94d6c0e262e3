//! `unusual_count()`: the learned checks as a rule, with a group for each incident. `lancer-learn` has the method.

use lancer_learn::stream::{Change, Incident, Learner, Subject, Summary};
use lancer_model::api::{Expected, RuleResult, Verdict};
use lancer_model::{CHANGE, Stream};
use serde::{Deserialize, Serialize};

use crate::scope::Window;
use crate::selector::quoted;
use crate::state::{State, Value};
use crate::summarise::Roles;

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub(crate) struct Learned {
    pub(crate) learner: Learner,
    /// The names of the incidents that are open.
    open: Vec<String>,
    /// The number of the last "this is expected" that has been applied.
    heard: u32,
}

impl Learned {
    pub(crate) fn hear(&mut self, stream: &Stream) {
        for (number, change) in &stream.expected {
            if *number > self.heard {
                self.learner.expect(change);
                self.heard = *number;
            }
        }
    }

    /// A result for each incident, or one for the whole window if there is none.
    pub(crate) fn judge(
        &mut self,
        Window { rule, moment, partial, is_cut_short, .. }: Window<'_>,
        blank: RuleResult,
    ) -> Vec<RuleResult> {
        let rows = (partial.rows() as f64 * partial.scale().unwrap_or(1.0)).round() as u64;
        let named = |name: &str| RuleResult {
            group: [(CHANGE.to_owned(), name.into())].into_iter().collect(),
            ..blank.clone()
        };
        let unjudged = |open: &[String], note: &str| {
            let all = open.iter().map(|name| named(name)).chain(open.is_empty().then(|| blank.clone()));
            all.map(|result| RuleResult { rows, note: Some(note.into()), ..result }).collect()
        };
        if moment.windows.is_none() {
            return unjudged(&[], "the learned checks compare windows; give `lancer check` a --window");
        } else if is_cut_short || partial.is_incomplete || partial.is_paused {
            return unjudged(&self.open, "the rule saw only part of this window");
        }
        let none = Summary::default();
        let summary = match partial.groups.values().next().and_then(|group| group.states.first()) {
            Some(State { value: Value::Summary(summary), .. }) => summary,
            _ => &none,
        };
        let window = lancer_learn::stream::Window {
            start_ms: moment.span.start,
            length_ms: moment.span.end - moment.span.start,
            week_ms: moment.zone.week_ms(moment.span.start),
            rows,
            summary,
        };
        let Some(findings) = self.learner.observe(&window) else {
            return unjudged(&self.open, "there is not enough history yet");
        };
        let expected = findings.expected_rows.map(|(low, high)| Expected { actual: rows as f64, low, high });
        let judged = |changes: &[Change], result: RuleResult| {
            let count = changes.len() as u64;
            let texts = Vec::from_iter(changes.iter().map(|change| change.text.as_str()));
            RuleResult {
                value: Some(count.into()),
                verdict: if rule.threshold.holds(count.into()) { Verdict::Pass } else { Verdict::Fail },
                note: (count > 0).then(|| texts.join("; ")),
                culprits: changes.iter().find_map(|change| culprits(&change.subject, summary)),
                sampled: partial.scale().map(f64::recip),
                rows,
                expected,
                ..result
            }
        };
        let open = findings.incidents.iter().filter(|incident| !incident.changes.is_empty());
        self.open = open.map(|incident| incident.name.clone()).collect();
        match &findings.incidents[..] {
            [] => vec![judged(&[], blank.clone())],
            all => all.iter().map(|Incident { name, changes }| judged(changes, named(name))).collect(),
        }
    }
}

/// Returns a SQL predicate for the rows that caused a change, if any rows did.
fn culprits(subject: &Subject, summary: &Summary) -> Option<String> {
    let roles = || Roles::of(summary.fields.keys().map(String::as_str));
    match subject {
        Subject::Nulls(field) => Some(format!("{} is null", identifier(field))),
        Subject::NewValues(_, values) if values.is_empty() => None,
        Subject::NewValues(field, values) => {
            Some(is_among(&format!("cast({} as varchar)", identifier(field)), values))
        }
        Subject::Scale { field, boundary, is_larger } => {
            Some(format!("abs({}) {} {boundary:e}", identifier(field), if *is_larger { '>' } else { '<' }))
        }
        Subject::Errors => {
            let level = identifier(roles().level?);
            let is_named =
                is_among(&format!("lower(cast({level} as varchar))"), &crate::summarise::ERROR_LEVELS);
            Some(is_named)
        }
        Subject::ServerErrors => Some(format!("cast({} as varchar) like '5__'", identifier(roles().status?))),
        Subject::NewPattern(template) => {
            let longest = template
                .split("<*>")
                .map(str::trim)
                .max_by_key(|words| words.len())
                .filter(|words| !words.is_empty())?;
            Some(format!("contains({}, {})", identifier(roles().message?), quoted(longest)))
        }
        Subject::Volume | Subject::VanishedValues(..) => None,
    }
}

fn is_among(value: &str, texts: &[impl AsRef<str>]) -> String {
    format!("{value} in ({})", Vec::from_iter(texts.iter().map(|text| quoted(text.as_ref()))).join(", "))
}

fn identifier(name: &str) -> String {
    format!("\"{}\"", name.replace('"', "\"\""))
}
