//! The map step: rows in, each rule's partials updated.
//!
//! Rules are masks over shared columns. Each distinct expression is evaluated once for a batch, and
//! each distinct `by` is grouped once, however many rules use them.

use std::cell::OnceCell;
use std::collections::{BTreeSet, HashMap};

use arrow::array::{ArrayRef, AsArray};
use arrow::buffer::BooleanBuffer;
use arrow::datatypes::SchemaRef;
use lancer_decode::{Projection, Rows};

use crate::evidence::Case;
use crate::gather::{Columns, numbers_in};
use crate::groups::{Grouping, Selection};
use crate::metric::Function;
use crate::partial::Group;
use crate::quarantine::Blame;
use crate::repeats::{Repeats, TextColumn};
use crate::{Cut, Partials, Problem, Rule, Sheet};
use lancer_expr::is_true;
use lancer_expr::{Compiled, Sql, column_at};

/// Evaluates rules together. It follows the rows' schema as that grows.
pub struct Evaluator {
    rules: Vec<(Rule, Cut)>,
    /// One plan for rows with only some columns, and one for rows with all. A worker alternates between both kinds.
    plans: [Option<Plan>; 2],
}

/// The rules, compiled for one schema.
struct Plan {
    schema: SchemaRef,
    expressions: Vec<Compiled>,
    /// Sorted by path.
    texts: Vec<TextColumn>,
    /// Each distinct grouping of rows: a `by`, as indexes into `expressions`, within windows.
    groupings: Vec<(Vec<usize>, Cut, bool)>,
    /// A rule that fails type checking is an error, and does not affect the other rules.
    rules: Vec<Result<Steps, Problem>>,
}

/// Where one rule's parts are in a [`Plan`].
struct Steps {
    filter: Option<usize>,
    grouping: usize,
    /// Each metric's arguments.
    arguments: Vec<Vec<usize>>,
}

impl Evaluator {
    /// Creates an evaluator. From here on, rules are identified by their index in `rules`.
    pub fn new(rules: Vec<(Rule, Cut)>) -> Self {
        Self { rules, plans: Default::default() }
    }

    pub(crate) fn rule(&self, at: usize) -> &Rule {
        &self.rules[at].0
    }

    /// The columns that its rules may read.
    pub fn projection(&self) -> Projection {
        if self.rules.iter().any(|(rule, _)| rule.is_learned()) {
            Projection::All
        } else {
            self.named_columns()
        }
    }

    /// Like `projection`, for when the learned checks need all columns for only some of the rows.
    pub fn named_columns(&self) -> Projection {
        let times = self
            .rules
            .iter()
            .filter(|(_, cut)| *cut != Cut::Whole)
            .flat_map(|_| ["_time", "_received"].map(str::to_owned));
        Projection::Only(self.rules.iter().flat_map(|(rule, _)| rule.columns()).chain(times).collect())
    }

    /// Adds the rows to the partials of the rules at these positions.
    pub fn add<'a>(&mut self, rows: &Rows, all: impl IntoIterator<Item = (usize, &'a mut Partials)>) {
        let pass = self.pass(rows);
        for (at, partials) in all {
            match &pass.rules[at].1 {
                Cut::Arrival(windows) => rows.malformed.iter().for_each(|bad| {
                    partials.of(Some(windows.containing(bad.received_ms).start)).malformed += 1
                }),
                Cut::Whole | Cut::Event(_) => partials.rest.malformed += rows.malformed.len() as u64,
            }
            if let Err(error) = pass.add(at, partials) {
                partials.rest.fail(error);
            }
        }
    }

    /// Converts the rows to table form for the rules at these positions, which must have a [`Rule::tabulation`].
    pub fn tabulate(&mut self, rows: &Rows, positions: &[usize]) -> Sheet {
        let (pass, mut sheet) = (self.pass(rows), Sheet::default());
        for at in positions {
            // A rule that fails here is an error in its partials too.
            _ = pass
                .select(*at)
                .and_then(|(selection, metrics)| sheet.add(&pass.rules[*at].0, &selection, &metrics));
        }
        sheet
    }

    /// Returns the rows that fail the rule at index `at`. The rule must be one that each row passes or fails by itself.
    pub(crate) fn failing(&mut self, rows: &Rows, at: usize) -> Result<BooleanBuffer, String> {
        let pass = self.pass(rows);
        let (rule, (selection, metrics)) = (&pass.rules[at].0, pass.select(at)?);
        let failing = match (rule.blame(), metrics[0].metric.function) {
            (Some(Blame::Hits), Function::Hits(hit, _)) => metrics[0].hits(hit).1,
            (Some(Blame::Misses), Function::Hits(hit, _)) => !&metrics[0].hits(hit).1,
            _ => {
                &metrics[0].past(&rule.threshold).map_err(|error| error.to_string())? | &metrics[0].unusable()
            }
        };
        Ok(&failing & &selection.rows)
    }

    /// Passes rows, with all their columns, to the failure cases that they belong to.
    pub(crate) fn investigate<'a>(&mut self, rows: &Rows, cases: impl IntoIterator<Item = &'a mut Case>) {
        let pass = self.pass(rows);
        // A rule that fails here has already reported an error, so a second error is ignored.
        cases.into_iter().filter(|case| !case.is_closed()).for_each(|case| _ = pass.investigate(case));
    }

    fn pass<'a>(&'a mut self, rows: &'a Rows) -> Pass<'a> {
        let plan = &mut self.plans[usize::from(rows.has_all_columns)];
        plan.take_if(|plan| plan.schema != *rows.batch.schema_ref());
        let plan = plan.get_or_insert_with(|| Plan::new(&self.rules, rows.batch.schema()));
        Pass {
            rules: &self.rules,
            rows,
            values: plan.expressions.iter().map(|_| OnceCell::new()).collect(),
            repeats: plan.texts.iter().map(|_| OnceCell::new()).collect(),
            groupings: plan.groupings.iter().map(|_| OnceCell::new()).collect(),
            plan,
        }
    }
}

impl Plan {
    fn new(rules: &[(Rule, Cut)], schema: SchemaRef) -> Self {
        let (mut expressions, mut groupings) = (Vec::new(), Vec::new());
        let mut known = HashMap::new();
        let mut intern = |sql: &Sql, compiled: Result<Compiled, Problem>| {
            let compiled = compiled?;
            Ok(*known.entry(sql.ast.to_string()).or_insert_with(|| {
                expressions.push(compiled);
                expressions.len() - 1
            }))
        };
        let steps = |(rule, cut): &(Rule, Cut)| {
            let filter =
                rule.filter.as_ref().map(|sql| intern(sql, sql.compile_predicate(&schema))).transpose()?;
            let by = rule
                .by
                .iter()
                .map(|sql| intern(sql, sql.compile(&schema)))
                .collect::<Result<Vec<_>, Problem>>()?;
            let sorting = (by, cut.clone(), rule.is_live);
            let grouping = groupings.iter().position(|known| *known == sorting).unwrap_or_else(|| {
                groupings.push(sorting);
                groupings.len() - 1
            });
            let arguments = rule.metrics.iter().map(|metric| {
                metric
                    .arguments
                    .iter()
                    .map(|sql| intern(sql, metric.function.compile(sql, &schema)))
                    .collect()
            });
            Ok(Steps { filter, grouping, arguments: arguments.collect::<Result<_, Problem>>()? })
        };
        let rules = rules.iter().map(steps).collect();
        let texts: BTreeSet<_> =
            expressions.iter().filter_map(|expression| expression.only_text(&[])).collect();
        let texts = texts.into_iter().map(TextColumn::new).collect();
        Self { schema, expressions, texts, groupings, rules }
    }
}

/// The evaluation of one batch, with the results computed so far.
struct Pass<'a> {
    rules: &'a [(Rule, Cut)],
    plan: &'a Plan,
    rows: &'a Rows,
    values: Vec<OnceCell<Result<ArrayRef, String>>>,
    repeats: Vec<OnceCell<Option<Repeats>>>,
    groupings: Vec<OnceCell<Result<Grouping, String>>>,
}

impl Pass<'_> {
    fn add(&self, at: usize, partials: &mut Partials) -> Result<(), String> {
        let (rule, (selection, metrics)) = (&self.rules[at].0, self.select(at)?);
        let states = metrics.iter().map(|columns| columns.gather(&selection).map(Vec::into_iter));
        let mut states = states.collect::<Result<Vec<_>, _>>().map_err(|error| error.to_string())?;
        for ((window, key), rows) in selection.grouping.keys.iter().zip(selection.count(None)) {
            let states = states.iter_mut().filter_map(Iterator::next).collect();
            // A window exists even if `where` rejects all its rows.
            let partial = partials.of(*window);
            if rows > 0 {
                partial.add(key.clone(), Group { rows, late: 0, unsampled_rows: None, states }, rule);
            }
        }
        selection.grouping.windows().into_iter().for_each(|window| partials.of(window).enforce_bound(rule));
        partials.newest_ms = partials.newest_ms.max(selection.grouping.newest_ms);
        Ok(())
    }

    fn investigate(&self, case: &mut Case) -> Result<(), String> {
        let (selection, metrics) = self.select(case.rule)?;
        let Some(members) = selection.members(&case.starts, &case.group) else { return Ok(()) };
        case.examine(&self.rules[case.rule].0, &metrics, &members).map_err(|error| error.to_string())
    }

    /// A rule's rows by group, and the columns of each of its metrics.
    fn select(&self, at: usize) -> Result<(Selection<'_>, Vec<Columns<'_>>), String> {
        let (rule, steps) = (&self.rules[at].0, self.plan.rules[at].as_ref().map_err(Problem::to_string)?);
        let mut rows = match steps.filter {
            Some(filter) => is_true(self.values(filter)?),
            None => BooleanBuffer::new_set(self.rows.batch.num_rows()),
        };
        if let Some(hours) = rule.row_hours() {
            let is_by_event = rule.is_by_event || matches!(self.rules[at].1, Cut::Event(_));
            let mut last = (i64::MIN, false);
            let is_within = |us: &i64| {
                let minute = us.div_euclid(60_000_000);
                if last.0 != minute {
                    last = (minute, hours.contain(minute * 60_000, &rule.zone));
                }
                last.1
            };
            rows = &rows
                & &self
                    .rows
                    .micros(if is_by_event { "_time" } else { "_received" })
                    .iter()
                    .map(is_within)
                    .collect();
        }
        let metrics = rule.metrics.iter().zip(&steps.arguments).map(|(metric, arguments)| {
            let mut values =
                arguments.iter().map(|at| self.values(*at).cloned()).collect::<Result<Vec<_>, _>>()?;
            if metric.function.takes_numbers() && values[0].data_type().is_string() {
                values[0] = numbers_in(&values[0], &rows, &metric.arguments[0])?;
            }
            let first = arguments.first().map(|at| &self.plan.expressions[*at]);
            Ok(Columns { metric, rows: self.rows, values, first, is_live: rule.is_live })
        });
        let metrics = metrics.collect::<Result<_, String>>()?;
        Ok((Selection { rows, grouping: self.grouping(steps.grouping)? }, metrics))
    }

    fn values(&self, at: usize) -> Result<&ArrayRef, String> {
        let expression = &self.plan.expressions[at];
        let evaluate = || {
            self.by_value(expression)
                .map_or_else(|| expression.evaluate(&self.rows.batch, &self.rows.written), Ok)
        };
        self.values[at].get_or_init(evaluate).as_ref().map_err(String::clone)
    }

    /// Evaluates an expression once per distinct value of its one text column. Errors are left to row-by-row evaluation.
    fn by_value(&self, expression: &Compiled) -> Option<ArrayRef> {
        let (path, texts) = (expression.only_text(&self.rows.written)?, &self.plan.texts);
        let at = texts.binary_search_by(|text| text.path[..].cmp(path)).ok()?;
        let find = || texts[at].repeats(column_at(&self.rows.batch, path).as_string_opt()?);
        let repeats = self.repeats[at].get_or_init(find).as_ref()?;
        repeats.spread(&expression.evaluate_values(&repeats.values)?)
    }

    fn grouping(&self, at: usize) -> Result<&Grouping, String> {
        let group = || {
            let (by, cut, is_live) = &self.plan.groupings[at];
            let by = by.iter().map(|at| self.values(*at).cloned()).collect::<Result<Vec<_>, _>>()?;
            Ok(Grouping::new(&by).map_err(|error| error.to_string())?.cut(self.rows, cut, *is_live))
        };
        self.groupings[at].get_or_init(group).as_ref().map_err(String::clone)
    }
}
