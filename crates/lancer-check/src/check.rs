//! Rules over inputs: one pass to count, and a second only to explain failures.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::ControlFlow;
use std::path::Path;
use std::sync::{Arc, Mutex};

use lancer_decode::{Parser, Projection, Rows, Transform, arrow_schema};
use lancer_expr::Problem;
use lancer_model::api::{RuleResult, SourceFile, Verdict};
use lancer_model::yaml::{self, Part};
use lancer_model::{Period, RuleSpec, Schema, StreamSpec, Type, now_ms};
use lancer_rules::{Cut, Evaluator, Inquiry, Judged, Partials, Past, Rule, judge_all};

use crate::absent::absences;
use crate::queries::{query, require_input};
use crate::scan::{Pass, Scanned};
use crate::{CsvOptions, Error, FileFormat, Inputs, Options, Result, Uses, counted, lock};

/// A worker merges its counts into the totals after this many chunks, so that workers do not each hold all distinct values.
const CHUNKS_AT_ONCE: u32 = 32;

/// A set of parsed rules.
pub struct Check {
    /// The spec from the rules file, with the rules from `--rule` appended.
    pub spec: StreamSpec<FileFormat>,
    /// Each of the spec's rules, parsed. `None` for a `query:` rule.
    rules: Vec<Option<Rule>>,
    /// The file, and how many of the rules came from it.
    file: Option<(SourceFile, usize)>,
    window: Option<Period>,
    /// Whether the rows stand for part of a stream, so that a missing field is simply null.
    pub(crate) is_of_a_stream: bool,
}

/// What one rule found.
pub struct Checked {
    /// The rule.
    pub spec: RuleSpec,
    /// The key of the rule's memos, and how many milliseconds they are kept, if the rule looks back.
    pub series: Option<(i64, i64)>,
    /// Its windows, oldest first.
    pub windows: Vec<Judged>,
}

/// What a check found.
pub struct Report {
    /// In the order of the rules.
    pub rules: Vec<Checked>,
    /// How many rows were read.
    pub rows: u64,
    /// Whether an input that a rule checks had no rows.
    pub is_empty: bool,
    /// How many rows were malformed, in the inputs where no rule counts malformed rows.
    pub malformed: u64,
}

impl Report {
    /// Every result, rule by rule.
    pub fn results(&self) -> impl Iterator<Item = &RuleResult> {
        self.rules.iter().flat_map(|checked| &checked.windows).flat_map(|judged| &judged.results)
    }
}

/// Reads a file's only stream, or the named stream, and inlines the schema files that its format refers to.
pub fn read_spec(file: &SourceFile, stream: Option<&str>) -> Result<StreamSpec<FileFormat>> {
    let document = yaml::read::<FileFormat>(file)?
        .choose(stream)
        .map_err(|problem| Error(format!("{}: {problem}", file.name)))?;
    let mut spec = document.spec.clone();
    if let FileFormat::Events(format) = &mut spec.format {
        let read = |path: &Path| lancer_framing::read_text(&document.beside(path));
        format
            .inline(read)
            .and_then(|()| Parser::new(format, false))
            .map_err(|problem| document.blame(Part::Stream, "format:", 0, problem))?;
    }
    Transform::check(&spec.transform)
        .map_err(|(key, problem)| document.blame(Part::Stream, &format!("{key}:"), 0, problem))?;
    Ok(spec)
}

impl Check {
    /// Loads the rules of a file, or of one of its streams, plus extra rules. With a `window`, rows are windowed by their
    /// time.
    pub fn new(
        file: Option<SourceFile>,
        stream: Option<&str>,
        more: Vec<RuleSpec>,
        window: Option<Period>,
    ) -> Result<Self> {
        window.map_or(Ok(()), yaml::check_window).map_err(|problem| Error(problem.into()))?;
        let mut spec = file
            .as_ref()
            .map_or(Ok(StreamSpec::new("", FileFormat::Auto)), |file| read_spec(file, stream))?;
        let file = file.map(|file| (file, spec.rules.len()));
        spec.rules.extend(more);
        let mut check = Self { spec, rules: Vec::new(), file, window, is_of_a_stream: false };
        let parse = |(at, spec): (usize, &RuleSpec)| {
            spec.query
                .is_none()
                .then(|| {
                    let (rule, window) = (Rule::parse(spec), check.window_of(spec));
                    window
                        .map_or(Ok(()), |window| yaml::check_step(window, spec))
                        .map_err(|message| Problem { text: "every:".into(), offset: 0, message })
                        .and(rule)
                        .map(|rule| rule.offline().timed(window, &check.spec.time.zone))
                        .map_err(|problem| Error(check.place(at, &problem)))
                })
                .transpose()
        };
        check.rules = check.spec.rules.iter().enumerate().map(parse).collect::<Result<_>>()?;
        if check.rules.is_empty() {
            return Err(Error("there is no rule to check; `lancer profile` suggests some".into()));
        }
        Ok(check)
    }

    /// Formats a problem with the rule at this index, with its line and a caret.
    fn place(&self, at: usize, problem: &Problem) -> String {
        let file = self.file.as_ref().filter(|(_, own)| at < *own);
        let document = file
            .and_then(|(file, _)| yaml::read::<FileFormat>(file).ok()?.choose(Some(&self.spec.stream)).ok());
        match document {
            Some(document) => document.blame(Part::Rule(at), &problem.text, problem.offset, problem),
            None => yaml::point_into("--rule", &problem.text, problem.offset, problem),
        }
        .to_string()
    }

    /// How its inputs should be read.
    pub fn options(&self, format: Option<FileFormat>, csv: CsvOptions) -> Options {
        let queries = self.spec.rules.iter().filter_map(|spec| spec.query.as_deref());
        let words = queries
            .flat_map(|sql| sql.split(|c: char| !c.is_alphanumeric() && c != '_').chain(sql.split('"')));
        let (queried, rules) =
            (BTreeSet::from_iter(words.map(str::to_owned)), Vec::from_iter(self.rules.iter().flatten()));
        let mut used: BTreeSet<_> =
            rules.iter().flat_map(|rule| rule.columns()).chain(queried.iter().cloned()).collect();
        used.extend(
            self.spec
                .schema
                .keys()
                .chain(&self.spec.time.field)
                .cloned()
                .chain(self.window.map(|_| "_time".to_owned())),
        );
        used.extend(self.spec.transform.rename.keys().chain(self.spec.transform.hidden()).cloned());
        Options {
            uses: Uses::of(&self.spec, &rules, &queried),
            multiline: None,
            format: format.unwrap_or_else(|| self.spec.format.clone()),
            transform: self.spec.transform.clone(),
            csv,
            time: self.spec.time.clone(),
            schema: self.spec.schema.clone(),
            used: Some(used),
            is_sent: false,
        }
    }

    /// Returns a rule's window. The rule's own `window` applies only if the input is windowed at all.
    fn window_of(&self, spec: &RuleSpec) -> Option<Period> {
        self.window.map(|window| spec.window.unwrap_or(window))
    }

    /// The series of the rules that look back.
    pub fn series(&self) -> impl Iterator<Item = i64> {
        self.rules.iter().flatten().filter_map(|rule| Some(self.series_of(rule)?.0))
    }

    fn series_of(&self, rule: &Rule) -> Option<(i64, i64)> {
        let window = self.window_of(rule.spec());
        Some((rule.series(window), rule.keeps_ms(window))).filter(|(_, keeps_ms)| *keeps_ms > 0)
    }

    /// Reads the inputs and judges them. `past` holds the memos of earlier runs, by series.
    pub fn run(&self, inputs: &Arc<Inputs>, past: &BTreeMap<i64, Past>) -> Result<Report> {
        let mut by_input = BTreeMap::<_, Vec<_>>::new();
        for (at, rule) in self.rules.iter().enumerate().filter_map(|(at, rule)| Some((at, rule.as_ref()?))) {
            let input = rule.spec().input.as_deref();
            input.map_or(Ok(()), |name| require_input(inputs, name)).map_err(|message| {
                Error(self.place(at, &Problem { text: "input:".into(), offset: 0, message }))
            })?;
            by_input.entry(input).or_default().push((at, rule));
        }
        let (mut all, mut rows, mut is_empty, now_ms) = (BTreeMap::new(), 0, false, now_ms());
        let is_counted = |input: Option<&str>| {
            let is_about = |rule: &&Rule| {
                rule.spec().input.is_none()
                    || rule.spec().input.as_deref() == input
                    || inputs.names.len() == 1
            };
            self.rules.iter().flatten().filter(is_about).any(Rule::counts_malformed)
        };
        let mut malformed = 0;
        for (input, rules) in by_input {
            let (judged, read, unread) = self.run_on(inputs, input, &rules, past, now_ms)?;
            malformed = malformed.max(if is_counted(input) { 0 } else { unread });
            all.extend(rules.iter().map(|(at, _)| *at).zip(judged));
            is_empty |= read == 0;
            rows = if input.is_none() || !self.has_rule_of_all() { rows + read } else { rows };
        }
        let mut tables = BTreeMap::new();
        let checked = |(at, spec): (usize, &RuleSpec)| Checked {
            spec: spec.clone(),
            series: self.rules[at].as_ref().and_then(|rule| self.series_of(rule)),
            windows: all.remove(&at).unwrap_or_else(|| {
                let result = query(inputs, spec, &self.spec.stream, &mut tables);
                if let Some((sql, message)) = spec.query.as_ref().zip(result.note.as_ref()) {
                    inputs.warn(self.place(at, &Problem::in_query(sql, message)));
                }
                vec![Judged { span: now_ms..now_ms, results: vec![result], memo: None }]
            }),
        };
        let rules = self.spec.rules.iter().enumerate().map(checked).collect();
        let queried = tables.values().map(|table| table.rows).sum();
        let uncounted = tables.iter().filter(|(name, _)| !is_counted(Some(name)));
        Ok(Report {
            malformed: uncounted.map(|(_, table)| table.malformed).fold(malformed, u64::max),
            rules,
            rows: rows.max(queried),
            is_empty: is_empty || (!tables.is_empty() && rows + queried == 0),
        })
    }

    fn has_rule_of_all(&self) -> bool {
        self.rules.iter().flatten().any(|rule| rule.spec().input.is_none())
    }

    /// Each rule's windows, and how many of the input's rows were read and were malformed.
    fn run_on(
        &self,
        inputs: &Inputs,
        input: Option<&str>,
        rules: &[(usize, &Rule)],
        past: &BTreeMap<i64, Past>,
        now_ms: i64,
    ) -> Result<(Vec<Vec<Judged>>, u64, u64)> {
        let zone = &self.spec.time.zone;
        let cut = |rule: &Rule| rule.windows().map_or(Cut::Whole, Cut::Event);
        let cuts: Vec<_> = rules.iter().map(|(_, rule)| ((*rule).clone(), cut(rule))).collect();
        let (mut partials, mut scanned) = count(inputs, input, &cuts, None)?;
        if let Some(schema) = scanned.with_mixed_as_text(&inputs.options) {
            (partials, scanned) = count(inputs, input, &cuts, Some(schema))?;
        }
        let absences = match self.is_of_a_stream || scanned.rows == 0 {
            true => vec![None; rules.len()],
            false => absences(inputs, input, &Vec::from_iter(rules.iter().map(|(_, rule)| *rule)), &scanned)?,
        };
        self.report_on(inputs, rules, &absences, &scanned)?;

        let judge = |((rule, cut), partials): (&(Rule, Cut), Partials)| {
            let past =
                self.series_of(rule).and_then(|(series, _)| past.get(&series)).cloned().unwrap_or_default();
            judge_all(rule, if scanned.rows == 0 { &Cut::Whole } else { cut }, zone, partials, past, now_ms)
        };
        let mut judged: Vec<_> = cuts.iter().zip(partials).map(judge).collect();
        for ((windows, (_, rule)), note) in
            judged.iter_mut().zip(rules).zip(absences).filter(|(_, note)| note.is_some())
        {
            let result = RuleResult {
                rule: rule.spec().name().to_owned(),
                verdict: Verdict::Error,
                note,
                ..RuleResult::default()
            };
            *windows = vec![Judged { span: now_ms..now_ms, results: vec![result], memo: None }];
        }
        let results = judged.iter().enumerate().flat_map(|(at, windows)| {
            windows.iter().flat_map(|judged| &judged.results).map(move |result| (at, result))
        });
        let inquiry = Mutex::new(Inquiry::open(cuts, results));
        if !lock(&inquiry).is_closed() {
            let examine = |(): &mut (), rows: &Rows| {
                let mut inquiry = lock(&inquiry);
                inquiry.add(rows);
                if inquiry.is_closed() { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
            };
            inputs.scan(
                Pass { input, projection: Projection::All, schema: Some(scanned.schema), is_ordered: true },
                || (),
                examine,
            )?;
            let inquiry = inquiry.into_inner().unwrap_or_else(std::sync::PoisonError::into_inner);
            inquiry.conclude(judged.iter_mut().flatten().flat_map(|judged| &mut judged.results));
        }
        Ok((judged, scanned.rows, scanned.malformed))
    }

    /// Warns of what may make the results mean less than they seem to.
    fn report_on(
        &self,
        inputs: &Inputs,
        rules: &[(usize, &Rule)],
        absences: &[Option<String>],
        scanned: &Scanned,
    ) -> Result<()> {
        let Scanned { schema, rows, untimed, .. } = scanned;
        let reads_times = rules.iter().any(|(_, rule)| rule.columns().contains("_time"));
        if (self.window.is_some() || reads_times) && *untimed > 0 {
            let field = self
                .spec
                .time
                .field
                .as_ref()
                .map_or("a usual field such as `ts`".to_owned(), |field| format!("`{field}`"));
            if untimed == rows {
                return Err(Error(format!(
                    "{} needs each row's time, and no row has one in {field}; name its field with --time",
                    if self.window.is_some() { "--window" } else { "a rule" }
                )));
            }
            inputs.warn(format!(
                "there is no readable time in {field} for {}{}",
                counted(*untimed, "row"),
                if self.window.is_some() { ", counted in the last window" } else { "" }
            ));
        }
        scanned.warn(inputs);
        let arrow = arrow_schema(schema, &Projection::All);
        for ((at, rule), absence) in rules.iter().zip(absences).filter(|_| *rows > 0) {
            let mut problems = rule.check(&arrow).unwrap_or_else(|problem| vec![problem]);
            if let Some(message) = absence.clone() {
                problems = Vec::from_iter(
                    problems
                        .into_iter()
                        .find(|problem| problem.message.contains("has not been seen"))
                        .map(|first| Problem { message, ..first }),
                );
            }
            problems
                .iter()
                .chain(&rule.doubts(self.window_of(rule.spec()), true))
                .for_each(|problem| inputs.warn(self.place(*at, problem)));
        }
        Ok(())
    }
}

impl Scanned {
    /// Returns the schema with text for each mixed-type column that rules only compare. `None` if there is no such column.
    fn with_mixed_as_text(&self, options: &Options) -> Option<Schema> {
        let mut schema = self.schema.clone();
        for (at, column) in self.schema.columns().iter().enumerate() {
            let name = self.schema.path(at);
            if matches!(column.kind, Type::Int | Type::Float | Type::Bool | Type::Timestamp)
                && self.wrong_type.contains_key(&name)
                && options.uses.compared.contains(&name)
                && !options.takes_strays(&name)
            {
                schema.retype(at, Type::String);
            }
        }
        (schema != self.schema).then_some(schema)
    }

    pub(crate) fn warn(&self, inputs: &Inputs) {
        if self.unparsed > 0 {
            inputs.warn(format!("`parse` could not read the text of {}", counted(self.unparsed, "row")));
        }
        if let Some((_, first)) = &self.first_malformed {
            inputs.warn(format!(
                "leaving out {}; the first is in {first}",
                counted(self.malformed, "malformed row")
            ));
        }
        for (at, column) in self.schema.columns().iter().enumerate() {
            let name = self.schema.path(at);
            if let Some(count) = self.wrong_type.get(&name).filter(|_| !column.declared) {
                inputs.warn(format!(
                    "statistics skip {} of `{name}` not of its type, {}; declare another type in `schema:`",
                    counted(*count, "value"),
                    column.kind
                ));
            }
        }
    }
}

/// Each rule's state over all the rows.
pub(crate) fn count(
    inputs: &Inputs,
    input: Option<&str>,
    rules: &[(Rule, Cut)],
    schema: Option<Schema>,
) -> Result<(Vec<Partials>, Scanned)> {
    let totals: Vec<_> = rules.iter().map(|_| Mutex::new(Partials::default())).collect();
    let hand_in = |own: &mut Vec<Partials>| {
        own.iter_mut()
            .zip(&totals)
            .zip(rules)
            .for_each(|((own, total), (rule, _))| lock(total).merge(std::mem::take(own), rule));
    };
    let start = || (Evaluator::new(rules.to_vec()), vec![Partials::default(); rules.len()], 0);
    let add = |(evaluator, own, chunks): &mut (Evaluator, Vec<Partials>, u32), rows: &Rows| {
        evaluator.add(rows, own.iter_mut().enumerate());
        *chunks = (*chunks + 1) % CHUNKS_AT_ONCE;
        if *chunks == 0 {
            hand_in(own);
        }
        ControlFlow::Continue(())
    };
    // CSV and Parquet readers skip the columns that are not asked for.
    let projection = if rules.iter().any(|(rule, _)| rule.sees_all_fields()) {
        Projection::All
    } else {
        start().0.projection()
    };
    let (workers, scanned) =
        inputs.scan(Pass { input, projection, schema, is_ordered: false }, start, add)?;
    workers.into_iter().for_each(|(_, mut own, _)| hand_in(&mut own));
    Ok((totals.iter().map(|total| std::mem::take(&mut *lock(total))).collect(), scanned))
}
