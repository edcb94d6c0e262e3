//! Reads YAML files, and points at the place in them where something is wrong.

mod source;

use std::collections::{BTreeMap, HashSet};
use std::fmt;
use std::path::{Path, PathBuf};

use serde::Deserialize;
use serde::de::{DeserializeOwned, IgnoredAny};
use serde_saphyr::budget::BudgetBreach;
use serde_saphyr::{Location, Spanned};
pub use source::amended;

use crate::api::SourceFile;
use crate::{Format, Layer, Period, ReceiverSpec, RuleSpec, Schema, Size, StreamSpec, Templates, suggest};

/// The most partitions that a stream in Lancer's own buffer can have.
pub const MAX_PARTITIONS: u32 = 256;
const MAX_RESERVATIONS: usize = 100;
const MAX_STEPS: i64 = 1440;
const MAX_RULES: usize = 1000;
const MAX_SINKS: usize = 32;
const MAX_FILE_BYTES: usize = 8 << 20;
const MAX_PATTERNS: usize = 100;
const MIN_QUOTA: Size = Size::mib(1);

/// A mistake in a file: its name, line and column, the cause, and the line with a caret under it.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct Mistake(String);

/// The part of a stream's YAML that a message is about.
#[derive(Debug, Clone, Copy)]
pub enum Part<'a> {
    /// The stream as a whole.
    Stream,
    /// Its transform.
    Transform,
    /// The sink of this name.
    Sink(&'a str),
    /// The rule at this position.
    Rule(usize),
}

/// One stream of a file, with the positions of its parts.
pub struct Document<'a, F: Default = Format> {
    /// The stream.
    pub spec: StreamSpec<F>,
    file: &'a SourceFile,
    places: Spanned<Places>,
    /// Its part of the file, with the comments above it.
    lines: std::ops::Range<usize>,
    /// Its top-level keys.
    keys: HashSet<String>,
    /// The top-level keys of its templates, once it has been extended.
    inherited: HashSet<String>,
}

type Keys = BTreeMap<String, IgnoredAny>;

#[derive(Deserialize)]
struct Places {
    receiver: Option<IgnoredAny>,
    time: Option<Keys>,
    rate_limit: Option<Keys>,
    buffer: Option<Keys>,
    transform: Option<Spanned<IgnoredAny>>,
    #[serde(default, deserialize_with = "given")]
    sinks: Option<BTreeMap<String, Spanned<IgnoredAny>>>,
    #[serde(default)]
    rules: Vec<Spanned<IgnoredAny>>,
}

/// Deserialises a key as `Some`, so that a key with no value still counts as given.
fn given<'de, D: serde::Deserializer<'de>, T: Deserialize<'de>>(value: D) -> Result<Option<T>, D::Error> {
    T::deserialize(value).map(Some)
}

/// Reads every document of a file as a `T`.
pub fn parse<T: DeserializeOwned>(file: &SourceFile) -> Result<Vec<T>, Mistake> {
    if text_of(file).len() > MAX_FILE_BYTES {
        return Err(Mistake(format!("{}: it is over the limit of 8 MiB", file.name)));
    }
    parse_part(file, 0..text_of(file).len())
}

/// Reads the documents in some whole lines of a file.
fn parse_part<T: DeserializeOwned>(
    file: &SourceFile,
    part: std::ops::Range<usize>,
) -> Result<Vec<T>, Mistake> {
    let (before, text) =
        (&text_of(file)[..part.start], &crate::types::without_decimal_commas(&text_of(file)[part]));
    // Only an error needs a line number, which takes a pass over all the text before it.
    let in_place = |_| serde_saphyr::from_str_multiple(&("\n".repeat(before.matches('\n').count()) + text));
    serde_saphyr::from_str_multiple(text).or_else(in_place).map_err(|error| {
        use serde_saphyr::Error::{Budget, SerdeUnknownField, SerdeUnknownVariant};
        let unknown = |what: &str, name: &str, known: &[&str]| match suggest(name, known.iter().copied()) {
            hint if hint.is_empty() => format!("unknown {what} `{name}`; use one of {}", known.join(", ")),
            hint => format!("unknown {what} `{name}`{hint}"),
        };
        let message = match error.without_snippet() {
            SerdeUnknownField { field, expected, .. } => unknown("key", field, expected),
            SerdeUnknownVariant { variant, expected, .. } => unknown("value", variant, expected),
            Budget { breach: BudgetBreach::Documents { documents, .. }, .. } => {
                format!("a file can have at most {} documents; split it", documents - 1)
            }
            other => {
                let text = other.render_with_formatter(&serde_saphyr::UserMessageFormatter);
                text.rsplit_once(" at line ").map_or(text.as_str(), |(message, _)| message).to_owned()
            }
        };
        point(file, error.location().map_or(0, |at| offset_of(file, at)), message)
    })
}

/// All that one file describes.
pub struct Contents<'a, F: Default = Format> {
    /// Its streams.
    pub streams: Vec<Document<'a, F>>,
    /// Its templates.
    pub templates: Vec<Document<'a, F>>,
    /// Its receivers.
    pub receivers: Vec<ReceiverSpec>,
}

/// Reads a file's streams and receivers, and checks all that can be checked without compiling SQL.
/// A stream may lack its name, as it does in a file of rules.
pub fn read<F: Default + DeserializeOwned>(file: &SourceFile) -> Result<Contents<'_, F>, Mistake> {
    let contents = read_unexpanded(file)?;
    match contents.streams.iter().find(|document| document.spec.extends.is_some()) {
        Some(document) => {
            let advice =
                "templates are kept on the server; `lancer get STREAM --expanded` prints a whole stream";
            Err(document.blame(Part::Stream, "extends:", 0, advice))
        }
        None => Ok(contents),
    }
}

/// Like `read`, but a stream may extend a template. [`Document::extend`] then completes and checks the stream.
pub fn read_unexpanded<F: Default + DeserializeOwned>(file: &SourceFile) -> Result<Contents<'_, F>, Mistake> {
    let (text, all) = (text_of(file), parse::<Spanned<Places>>(file)?);
    let (mut lines, mut line, mut start) = (text.split_inclusive('\n'), 1, 0);
    let line_of = |places: &Spanned<Places>| {
        let wanted = places.referenced.line() as usize;
        let ahead = wanted.saturating_sub(std::mem::replace(&mut line, wanted));
        start += lines.by_ref().take(ahead).map(str::len).sum::<usize>();
        start
    };
    let starts: Vec<_> = all.iter().map(line_of).chain([text.len()]).collect();
    let mut contents = Contents { streams: Vec::new(), templates: Vec::new(), receivers: Vec::new() };
    for (places, part) in all.into_iter().zip(starts.windows(2)) {
        if places.value.receiver.is_some() {
            for receiver in parse_part::<ReceiverSpec>(file, part[0]..part[1])? {
                lancer_wire::check_name(&receiver.receiver).map_err(|bad| point(file, part[0], bad))?;
                receiver.destination().map_err(|problem| point(file, part[0], problem))?;
                contents.receivers.push(receiver);
            }
        } else if let Some(spec) = parse_part(file, part[0]..part[1])?.pop() {
            let lines =
                top_of(text, part[0])..if part[1] == text.len() { part[1] } else { top_of(text, part[1]) };
            let keys =
                parse_part::<Keys>(file, part[0]..part[1])?.into_iter().flat_map(Keys::into_keys).collect();
            let document = Document { spec, file, places, lines, keys, inherited: HashSet::new() };
            document.check_role()?;
            if document.spec.template.is_some() {
                contents.templates.push(document);
                continue;
            } else if document.spec.extends.is_none() {
                document.check()?;
            }
            contents.streams.push(document);
        }
    }
    Ok(contents)
}

/// Returns the offset at which the comments and empty lines just above a line begin.
fn top_of(text: &str, line_start: usize) -> usize {
    let above = text[..line_start].split_inclusive('\n').rev();
    line_start
        - above
            .take_while(|line| line.trim().is_empty() || line.starts_with('#'))
            .map(str::len)
            .sum::<usize>()
}

impl Document<'_> {
    /// The keys that its spec was given.
    pub fn layer(&self) -> Layer {
        let Places { time, rate_limit, buffer, .. } = &self.places.value;
        let groups = [("time", time), ("rate_limit", rate_limit), ("buffer", buffer)];
        Layer::of(&self.spec, |key| match key.split_once('.') {
            Some((group, inner)) => groups
                .iter()
                .any(|(name, keys)| *name == group && keys.iter().any(|keys| keys.contains_key(inner))),
            None => self.has_own(key),
        })
    }

    /// Fills in its spec from its template, if it has one, and checks the result.
    pub fn extend(&mut self, templates: &Templates) -> Result<(), Mistake> {
        if self.spec.extends.is_none() {
            return Ok(());
        }
        self.expand(&self.layer(), templates)
    }

    /// Turns a template's document into a stream that extends the template and adds nothing, so that it can be checked.
    pub fn instantiate(&mut self, stream: &str, templates: &Templates) -> Result<(), Mistake> {
        self.expand(&Layer::bare(stream, self.spec.template.as_deref().unwrap_or_default()), templates)
    }

    fn expand(&mut self, own: &Layer, templates: &Templates) -> Result<(), Mistake> {
        let blame = |problem| self.blame(Part::Stream, "extends:", 0, problem);
        let merged = templates.expand(own).map_err(blame)?;
        self.spec = merged.spec().map_err(blame)?;
        self.inherited.extend(merged.keys().map(str::to_owned));
        self.check()
    }
}

impl<'a, F: Default> Contents<'a, F> {
    /// The file's only stream, or the one of this name.
    pub fn choose(mut self, name: Option<&str>) -> Result<Document<'a, F>, String> {
        if self.streams.len() > 1 {
            self.streams.retain(|document| Some(document.spec.stream.as_str()) == name);
            return self
                .streams
                .pop()
                .ok_or_else(|| "the file describes several streams; name one of them with --stream".into());
        }
        self.streams.pop().ok_or_else(|| "the file has no `rules:`".into())
    }
}

/// Formats a stream or a receiver as YAML that [`read`] accepts.
pub fn to_string(spec: &impl serde::Serialize) -> String {
    serde_saphyr::to_string(spec).unwrap_or_else(|error| format!("# cannot be shown: {error}\n"))
}

/// Builds an error that points at byte `offset` of a text that is in no file.
pub fn point_into(name: &str, text: &str, offset: usize, message: impl fmt::Display) -> Mistake {
    point(&SourceFile { name: name.to_owned(), text: text.to_owned() }, offset, message)
}

impl<F: Default> Document<'_, F> {
    /// Builds an error that points at byte `offset` of `text`, which is somewhere in `part`.
    pub fn blame(&self, part: Part<'_>, text: &str, offset: usize, message: impl fmt::Display) -> Mistake {
        let place = match part {
            Part::Stream => None,
            Part::Transform => self.places.value.transform.as_ref(),
            Part::Sink(name) => self.places.value.sinks.as_ref().and_then(|sinks| sinks.get(name)),
            Part::Rule(position) => self.places.value.rules.get(position),
        };
        let start = offset_of(self.file, place.map_or(self.places.referenced, |place| place.defined));
        // Quoted or folded text does not appear verbatim in the file, but the word at the offset may.
        let (rest, word) = (
            &text_of(self.file)[start..self.lines.end.max(start)],
            text.get(offset..).and_then(|after| after.split_whitespace().next()),
        );
        let found = rest
            .find(text)
            .map(|at| at + offset)
            .or_else(|| rest.get(..rest.floor_char_boundary(2 * text.len() + 200))?.find(word?))
            .unwrap_or(0);
        point(self.file, start + found, message)
    }

    /// Resolves a path relative to the document's file.
    pub fn beside(&self, path: &Path) -> PathBuf {
        Path::new(&self.file.name).with_file_name(path)
    }

    /// Whether it or its template has a top-level key, even one with the default value.
    pub fn gives(&self, key: &str) -> bool {
        self.has_own(key) || self.inherited.contains(key)
    }

    /// Whether the document itself has a top-level key, ignoring its template.
    pub fn has_own(&self, key: &str) -> bool {
        self.keys.contains(key)
    }

    /// Checks the keys that make it a stream or a template.
    fn check_role(&self) -> Result<(), Mistake> {
        let StreamSpec { stream, template, patterns, .. } = &self.spec;
        let refuse = |key, problem: &dyn fmt::Display| Err(self.blame(Part::Stream, key, 0, problem));
        let is_bad = |pattern: &&String| lancer_wire::check_name(&pattern.replace('*', "x")).is_err();
        match (template, patterns.iter().find(is_bad)) {
            (Some(_), _) if !stream.is_empty() => refuse(
                "template:",
                &"a document has `stream` or `template`, not both; to use a template in a stream, write `extends`",
            ),
            (None, _) if !patterns.is_empty() => refuse("match:", &"only a template has `match`"),
            (_, Some(bad)) => {
                refuse("match:", &format_args!("{bad:?} is not a stream's name, or a pattern such as web-*"))
            }
            _ if patterns.len() > MAX_PATTERNS => {
                refuse("match:", &format_args!("the limit is {MAX_PATTERNS} patterns"))
            }
            _ => template.iter().chain(Some(stream).filter(|name| !name.is_empty())).try_for_each(|name| {
                lancer_wire::check_name(name).map_err(|bad| self.blame(Part::Stream, name, 0, bad))
            }),
        }
    }

    fn check(&self) -> Result<(), Mistake> {
        let spec = &self.spec;
        let require = |holds: bool, part: Part<'_>, key: &str, message: &dyn fmt::Display| {
            if holds { Ok(()) } else { Err(self.blame(part, key, 0, message)) }
        };
        let window = |window: Period, part: Part<'_>| {
            check_window(window).map_err(|problem| self.blame(part, "window:", 0, problem))
        };
        let named =
            |name: &str| lancer_wire::check_name(name).map_err(|bad| self.blame(Part::Stream, name, 0, bad));

        window(spec.window, Part::Stream)?;
        let partitions = spec.source.is_some()
            || spec.partitions.is_none_or(|count| (1..=MAX_PARTITIONS).contains(&count));
        require(
            partitions,
            Part::Stream,
            "partitions:",
            &format_args!("use 1 to {MAX_PARTITIONS} partitions"),
        )?;
        require(
            spec.buffer.quota >= MIN_QUOTA,
            Part::Stream,
            "quota:",
            &format_args!("the quota must be at least {MIN_QUOTA}"),
        )?;
        require(
            spec.sinks.len() <= MAX_SINKS,
            Part::Stream,
            "sinks:",
            &format_args!("the limit is {MAX_SINKS} sinks"),
        )?;
        require(
            spec.rules.len() <= MAX_RULES,
            Part::Stream,
            "rules:",
            &format_args!("the limit is {MAX_RULES} rules"),
        )?;
        let is_ordered =
            spec.reserve.iter().all(|one| one.from.zip(one.until).is_none_or(|(from, until)| from < until));
        require(
            is_ordered && spec.reserve.len() <= MAX_RESERVATIONS,
            Part::Stream,
            "reserve:",
            &format_args!(
                "give at most {MAX_RESERVATIONS} reservations, each with its `from` before its `until`"
            ),
        )?;
        let limits = [spec.rate_limit.events, spec.rate_limit.bytes.map(|size| size.bytes)];
        require(
            !limits.contains(&Some(0)),
            Part::Stream,
            "rate_limit:",
            &"a rate limit must be more than 0",
        )?;
        Schema::default()
            .declare(&spec.schema, &Format::Json, &spec.transform)
            .and_then(|()| spec.transform.check(&spec.schema))
            .map_err(|(path, why)| self.blame(Part::Stream, &path, 0, why))?;

        for (name, sink) in &spec.sinks {
            named(name)?;
            sink.check().map_err(|(key, problem)| self.blame(Part::Sink(name), &key, 0, problem))?;
        }
        let mut names = HashSet::new();
        for (position, rule) in spec.rules.iter().enumerate() {
            let (part, name) = (Part::Rule(position), rule.name());
            let length = rule.window_or(spec.window);
            window(length, part)?;
            check_step(length, rule).map_err(|problem| self.blame(part, "every:", 0, problem))?;
            require(
                rule.check.is_empty() == rule.query.is_some(),
                part,
                "",
                &"a rule needs either a `check:` or a `query:`",
            )?;
            let is_bare = rule.filter.is_none()
                && rule.warn.is_none()
                && rule.by.is_empty()
                && rule.min_rows == 0
                && !rule.quarantine
                && rule.input.is_none();
            require(
                rule.query.is_none() || is_bare,
                part,
                "query:",
                &"a query takes no `where`, `by`, `warn`, `min_rows`, `quarantine` or `input`; put such conditions in its SQL",
            )?;
            require(
                rule.fire_after != Some(0),
                part,
                "for:",
                &"`for` is a number of windows, and must be at least 1",
            )?;
            require(
                rule.resolve_after != Some(0),
                part,
                "resolve_after:",
                &"`resolve_after` is a number of windows, and must be at least 1",
            )?;
            let has_use = rule.grace.is_none() || spec.grace_of(rule).is_some();
            require(has_use, part, "grace:", &"`grace` is for event time; add `clock: event`")?;
            let message = format_args!("two rules are called `{name}`; give each a `name:` of its own");
            require(names.insert(name), part, name, &message)?;
        }
        Ok(())
    }
}

fn text_of(file: &SourceFile) -> &str {
    file.text.trim_start_matches('\u{feff}')
}

fn offset_of(file: &SourceFile, at: Location) -> usize {
    let text = text_of(file);
    let lines = text.split_inclusive('\n').take((at.line() as usize).saturating_sub(1));
    let start = lines.map(str::len).sum();
    start
        + text[start..]
            .chars()
            .take((at.column() as usize).saturating_sub(1))
            .map(char::len_utf8)
            .sum::<usize>()
}

fn point(file: &SourceFile, offset: usize, message: impl fmt::Display) -> Mistake {
    let text = text_of(file);
    let (before, after) = text.split_at(text.floor_char_boundary(offset));
    let left = before.rsplit('\n').next().unwrap_or_default();
    let right: String = after.lines().next().unwrap_or_default().chars().take(100).collect();
    let (line, column) = (before.matches('\n').count() + 1, left.chars().count() + 1);
    let whole_line = format!("{left}{right}").to_lowercase();
    let may_be_secret = ["://", "secret", "token", "authorization", "key", "pagerduty"]
        .iter()
        .any(|sign| whole_line.contains(sign));
    if may_be_secret && ["receiver:", "mask:", "registry:", "token:"].iter().any(|key| text.contains(key)) {
        return Mistake(format!("{}:{line}:{column}: {message}", file.name));
    }
    let left: String = left.chars().skip(column.saturating_sub(100)).collect();
    let indent = " ".repeat(left.chars().count());
    Mistake(format!("{}:{line}:{column}: {message}\n  | {left}{right}\n  | {indent}^", file.name))
}

/// Fails unless windows can have this length.
pub fn check_window(window: Period) -> Result<(), &'static str> {
    let holds = (1000..=366 * Period::DAY.ms()).contains(&window.ms()) && window.ms() % 1000 == 0;
    holds.then_some(()).ok_or("a window must be a whole number of seconds, from 1s to 366d")
}

/// Fails unless a rule's window can slide by its `every`, if it has one.
pub fn check_step(window: Period, rule: &RuleSpec) -> Result<(), String> {
    let Some(step) = rule.every else { return Ok(()) };
    let has_uneven_hours = rule.during.is_some()
        && rule.query.is_none()
        && window > step
        && window >= Period::DAY
        && window.ms() % (7 * Period::DAY.ms()) != 0;
    match check_window(step) {
        Err(_) => Err("`every` must be a whole number of seconds, from 1s to 366d".into()),
        Ok(()) if window.ms() % step.ms() != 0 => Err(format!(
            "the window, {window}, is not a multiple of `every`; change `window` or `every`"
        )),
        Ok(()) if window.ms() / step.ms() > MAX_STEPS => {
            Err(format!("a window slides in at most {MAX_STEPS} steps; make `every` longer"))
        }
        Ok(()) if has_uneven_hours => Err(
            "with `during`, a sliding window must be shorter than a day, or whole weeks; otherwise the hours that it covers would vary from day to day".into(),
        ),
        Ok(()) => Ok(()),
    }
}
