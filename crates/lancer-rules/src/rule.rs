//! Parsing a rule.

use std::collections::BTreeSet;

use arrow::datatypes::Schema;
use lancer_model::{Hours, Period, RuleSpec, Windows, Zone};

use crate::Problem;
use crate::formula::{Comparison, Formula, Kind, Parts};
use crate::history::Back;
use crate::metric::{Function, Hit, Metric};
use crate::number::Number;
use crate::threshold::Threshold;
use lancer_expr::{Compiled, Sql, Use};

/// The most values that a rule's exact counts hold in one window: on a server, which checkpoints them, and offline. Each
/// value takes up to 40 bytes.
const MAX_EXACT_VALUES: [usize; 2] = [1_000_000, 14_000_000];

/// A parsed rule.
#[derive(Debug, Clone)]
pub struct Rule {
    pub(crate) spec: RuleSpec,
    pub(crate) metrics: Vec<Metric>,
    pub(crate) comparisons: Vec<Comparison>,
    pub(crate) formula: Formula,
    pub(crate) threshold: Threshold,
    pub(crate) warn: Option<Threshold>,
    pub(crate) filter: Option<Sql>,
    pub(crate) by: Vec<Sql>,
    pub(crate) is_live: bool,
    /// The length of its windows, if it is known to have any.
    pub(crate) window: Option<Period>,
    pub(crate) zone: Zone,
    /// Whether `during` uses event time, even if the windows do not.
    pub(crate) is_by_event: bool,
}

impl Rule {
    /// Returns the bounds of the rule's check, and the bounds of its `warn`.
    pub fn thresholds(&self) -> (Vec<f64>, Vec<f64>) {
        (self.threshold.values(), self.warn.iter().flat_map(Threshold::values).collect())
    }

    /// Checks a rule's syntax.
    pub fn parse(spec: &RuleSpec) -> Result<Self, Problem> {
        let check = spec.check.as_str();
        let split = Threshold::find(check);
        let left = Sql::parse_start(check, split.unwrap_or(check.len()))?.in_rule();
        let mut parts = Parts::default();
        let formula = parts.parse(&left, &left.ast)?;
        let Parts { metrics, comparisons } = parts;
        let Some(split) = split.filter(|_| !metrics.is_empty()) else {
            return Err(Problem::new(
                check,
                check.len(),
                "a check is a metric, a comparison and a number, such as `count() > 0`",
            ));
        };
        if metrics.iter().any(|metric| metric.function.is_of_the_whole())
            && (spec.filter.is_some() || !spec.by.is_empty())
        {
            return Err(Problem::new(
                check,
                0,
                "this metric applies to the whole stream, so its rule takes no `where` or `by`",
            ));
        }

        if metrics.iter().any(|metric| metric.function == Function::Unusual)
            && (!matches!(formula, Formula::Metric(_)) || spec.every.is_some())
        {
            return Err(Problem::new(
                check,
                0,
                "`unusual_count()` cannot be part of a formula, or be used with `every`",
            ));
        }

        let unit = formula.unit(&metrics, &comparisons);
        let rule = Self {
            threshold: Threshold::parse(check, split, unit)?,
            warn: spec.warn.as_ref().map(|warn| Threshold::parse(warn, 0, unit)).transpose()?,
            filter: spec.filter.as_deref().map(Sql::parse).transpose()?.map(Sql::in_rule),
            by: spec.by.iter().map(|text| Sql::parse(text).map(Sql::in_rule)).collect::<Result<_, _>>()?,
            spec: spec.clone(),
            is_live: true,
            window: None,
            zone: Zone::default(),
            is_by_event: false,
            metrics,
            comparisons,
            formula,
        };
        if spec.quarantine && rule.blame().is_none() {
            let message = "`quarantine` needs a check that each row passes or fails by itself, such as `invalid_count(…) = 0`, `missing_percent(…) < 1%` or `min(…) > 0`";
            return Err(Problem::new(check, 0, message));
        }
        Ok(rule)
    }

    /// The rule with the length of its windows, and the zone of its `during`.
    #[must_use]
    pub fn timed(self, window: Option<Period>, zone: &Zone) -> Self {
        let mut rule = Self { window, zone: zone.clone(), ..self };
        // A sliding window overlaps the one before it, so `previous` means the last window that does not overlap it.
        if let Some(window) = window.filter(|_| rule.steps() > 1) {
            for comparison in &mut rule.comparisons {
                if let Kind::Change(back @ Back::Previous) | Kind::Drift(back @ Back::Previous) =
                    &mut comparison.kind
                {
                    *back = Back::By(window);
                }
            }
        }
        rule
    }

    /// Returns how time is divided: into the rule's windows, or into steps if the windows slide.
    pub fn windows(&self) -> Option<Windows> {
        self.window.map(|window| Windows::new(self.spec.every.unwrap_or(window), &self.zone))
    }

    /// How many steps a window has: one, unless it slides.
    pub fn steps(&self) -> i64 {
        self.window.zip(self.spec.every).map_or(1, |(window, every)| (window.ms() / every.ms()).max(1))
    }

    /// Whether this is the rule that runs the learned checks.
    pub fn is_learned(&self) -> bool {
        self.metrics[0].function == Function::Unusual
    }

    /// Whether later windows are compared with its earlier ones.
    pub fn learns(&self) -> bool {
        self.is_learned() || !self.comparisons.is_empty()
    }

    /// Whether its windows are long, and a failure can be certain before their end.
    pub fn can_fail_early(&self) -> bool {
        let far = Number::Float(if self.metrics[0].function == Function::Min { f64::MIN } else { f64::MAX });
        self.steps() == 1
            && self.window.is_some_and(|window| window.ms() > 60_000)
            && self.is_certain_to_fail(far)
    }

    /// Whether a value fails, and would still do so with any more rows.
    pub(crate) fn is_certain_to_fail(&self, value: Number) -> bool {
        match (&self.formula, self.metrics[0].function) {
            (Formula::Metric(_), Function::Min) => self.threshold.wants_more_than(value),
            (Formula::Metric(_), function) => function.only_rises() && self.threshold.wants_less_than(value),
            _ => false,
        }
    }

    /// Returns the hours outside which the rule ignores rows. `None` with `freshness()`, which needs all rows.
    pub(crate) fn row_hours(&self) -> Option<&Hours> {
        self.spec
            .during
            .as_ref()
            .filter(|_| self.metrics.iter().all(|metric| metric.function != Function::Freshness))
    }

    /// Adapts the rule to rows from files, whose arrival times are meaningless.
    pub fn offline(self) -> Self {
        Self { is_live: false, is_by_event: true, ..self }
    }

    /// The rule as it was written.
    pub fn spec(&self) -> &RuleSpec {
        &self.spec
    }

    /// Checks its types against a schema, and returns a warning for each field that the schema lacks.
    pub fn check(&self, schema: &Schema) -> Result<Vec<Problem>, Problem> {
        Ok(self.compile(schema)?.into_iter().flat_map(|compiled| compiled.warnings).collect())
    }

    /// Returns the fields that the rule needs and the schema lacks, each with a hint at the nearest name. A metric that only
    /// tests for a field's presence does not need the field.
    pub fn absent_from(&self, schema: &Schema) -> Vec<(String, String)> {
        let (all, arguments) = (
            self.compile(schema).unwrap_or_default(),
            self.metrics.iter().map(|metric| metric.arguments.len()).sum(),
        );
        let absent = all
            .into_iter()
            .enumerate()
            .flat_map(|(at, compiled)| compiled.absent.into_iter().map(move |field| (at, field)));
        absent
            .filter(|(at, (.., role))| *at >= arguments || *role != Use::Presence)
            .map(|(_, (name, hint, _))| (name, hint))
            .collect()
    }

    fn compile(&self, schema: &Schema) -> Result<Vec<Compiled>, Problem> {
        let arguments = self
            .metrics
            .iter()
            .flat_map(|metric| metric.arguments.iter().map(|sql| metric.function.compile(sql, schema)));
        let filter = self.filter.iter().map(|sql| sql.compile_predicate(schema));
        arguments.chain(filter).chain(self.by.iter().map(|sql| sql.compile(schema))).collect()
    }

    /// The dotted names of its fields, once for each use.
    pub fn uses(&self) -> Vec<(String, Use)> {
        let arguments = self
            .metrics
            .iter()
            .flat_map(|metric| metric.arguments.iter().map(|sql| (sql, metric.function.uses_as())));
        let others = self
            .filter
            .iter()
            .map(|sql| (sql, Use::Value))
            .chain(self.by.iter().map(|sql| (sql, Use::Identity)));
        arguments.chain(others).flat_map(|(sql, whole)| sql.uses(whole)).collect()
    }

    /// Whether it counts values of the wrong type in any column.
    pub fn counts_any_wrong_type(&self) -> bool {
        self.metrics.iter().any(|metric| {
            matches!(metric.function, Function::Hits(Hit::WrongType, _)) && metric.arguments.is_empty()
        })
    }

    /// Whether the rule limits the number of malformed events.
    pub fn counts_malformed(&self) -> bool {
        self.metrics.iter().any(|metric| metric.function == Function::Malformed)
    }

    /// Returns warnings for the parts of the rule that have no effect with this window and clock.
    pub fn doubts(&self, window: Option<Period>, is_event_time: bool) -> Vec<Problem> {
        let check = &self.spec.check;
        let is_uneven = |comparison: &Comparison| match comparison.kind {
            Kind::Change(Back::By(period)) | Kind::Drift(Back::By(period)) => {
                self.spec.every.or(window).is_some_and(|step| period.ms() % step.ms() != 0)
            }
            _ => false,
        };
        let all = [
            (
                !is_event_time && self.metrics.iter().any(|metric| metric.function == Function::Late),
                check,
                "when windows follow arrival time, nothing is ever late; add `clock: event`",
            ),
            (
                self.comparisons.iter().any(is_uneven),
                check,
                "the period is not a whole number of windows, so no window starts that long before another",
            ),
            (
                self.warn.as_ref().is_some_and(|warn| !self.threshold.leaves_room_for(warn)),
                self.spec.warn.as_ref().unwrap_or(check),
                "this can never warn: `warn` must be a stricter condition than the check",
            ),
        ];
        all.into_iter()
            .filter(|(applies, ..)| *applies)
            .map(|(_, text, message)| Problem::new(text, 0, message))
            .collect()
    }

    /// The top-level columns that it may read.
    pub fn columns(&self) -> BTreeSet<String> {
        let mut columns = BTreeSet::new();
        self.metrics
            .iter()
            .flat_map(|metric| &metric.arguments)
            .chain(&self.filter)
            .chain(&self.by)
            .for_each(|sql| sql.add_columns(&mut columns));
        if self.metrics.iter().any(|metric| metric.function.reads_times()) || self.spec.during.is_some() {
            columns.extend(["_time", "_received"].map(str::to_owned));
        }
        columns
    }

    /// Whether it looks at every key of an event, whatever its name.
    pub fn sees_all_fields(&self) -> bool {
        self.metrics.iter().any(|metric| {
            metric.arguments.is_empty()
                && matches!(
                    metric.function,
                    Function::Hits(..) | Function::NewFields | Function::VanishedFields | Function::Unusual
                )
        })
    }

    /// Whether the rule's failures can be traced to rows.
    pub(crate) fn has_culprits(&self) -> bool {
        !self
            .metrics
            .iter()
            .any(|metric| metric.function.is_of_the_whole() || metric.function == Function::Late)
    }

    /// Whether it reads [`crate::Observed`].
    pub fn is_observed(&self) -> bool {
        self.metrics.iter().any(|metric| {
            matches!(
                metric.function,
                Function::Lost
                    | Function::SinkLag
                    | Function::ProcessingTime
                    | Function::SilentAgents
                    | Function::FailingReceivers
            )
        })
    }

    /// Returns the limit on values in exact counts. `None` if the rule counts nothing exactly.
    pub(crate) fn max_exact_values(&self) -> Option<usize> {
        let is_exact = self
            .metrics
            .iter()
            .any(|metric| matches!(metric.function, Function::Distinct | Function::Duplicates));
        is_exact.then_some(MAX_EXACT_VALUES[usize::from(!self.is_live)])
    }
}
