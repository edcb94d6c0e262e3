//! How to read inputs, and what the rules need of their columns.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use lancer_decode::Transform;
use lancer_expr::Use;
use lancer_formats::time::rank as time_rank;
use lancer_framing::FirstLine;
use lancer_model::{Format, RuleSpec, StreamSpec, TimeSpec, TransformSpec, Type};
use lancer_rules::Rule;

use crate::{CsvOptions, Error, FileFormat, Result};

/// How to read inputs.
#[derive(Debug, Clone, Default)]
pub struct Options {
    /// The inputs' format.
    pub format: FileFormat,
    /// The options that cannot be detected from a file.
    pub csv: CsvOptions,
    /// The pattern that each event's first line matches. It replaces the automatic detection of stack traces.
    pub multiline: Option<FirstLine>,
    /// Where a row's time is.
    pub time: TimeSpec,
    /// Declared types, by dotted path.
    pub schema: BTreeMap<String, Type>,
    /// The transform, which is applied to each row before the rules.
    pub transform: TransformSpec,
    /// The names that rules use, or `None` if every column matters. A CSV header may spell them otherwise.
    pub used: Option<BTreeSet<String>>,
    /// Whether the rows go to a stream. Then every column matters, and none may lose anything.
    pub is_sent: bool,
    /// What rules do with the columns.
    pub uses: Uses,
}

/// What some rules do with columns.
#[derive(Debug, Clone, Default)]
pub struct Uses {
    pub(crate) rules: Vec<RuleSpec>,
    /// The columns that rules use as numbers, times or booleans.
    pub(crate) measured: BTreeSet<String>,
    /// The columns whose values rules distinguish from each other.
    pub(crate) compared: BTreeSet<String>,
    /// The columns whose original text rules look at.
    pub(crate) spelled: BTreeSet<String>,
    /// Whether rules look for values of the wrong type in any column.
    finds_strays: bool,
    /// The only columns that rules read. `None` if they may read any column.
    only: Option<BTreeSet<String>>,
}

impl Uses {
    /// `queried` has the words of the rules that are queries.
    pub(crate) fn of(spec: &StreamSpec<FileFormat>, rules: &[&Rule], queried: &BTreeSet<String>) -> Self {
        let all = Vec::from_iter(rules.iter().flat_map(|rule| rule.uses()));
        let names = |wanted| {
            BTreeSet::from_iter(all.iter().filter(|(_, role)| *role == wanted).map(|(name, _)| name.clone()))
        };
        let mut measured = names(Use::Value);
        measured.extend(Vec::from_iter(
            spec.transform
                .rename
                .iter()
                .filter(|(_, new)| measured.contains(*new))
                .map(|(old, _)| old.clone()),
        ));
        Self {
            rules: spec.rules.clone(),
            measured,
            compared: &names(Use::Identity) | &names(Use::Word),
            spelled: names(Use::Spelling),
            finds_strays: !queried.is_empty()
                || !spec.transform.is_empty()
                || rules.iter().any(|rule| rule.counts_any_wrong_type()),
            only: (queried.is_empty()
                && spec.transform.is_empty()
                && !rules.iter().any(|rule| rule.sees_all_fields()))
            .then(|| {
                rules.iter().flat_map(|rule| rule.columns()).chain(spec.schema.keys().cloned()).collect()
            }),
        }
    }
}

impl Options {
    pub(crate) fn transform(&self) -> Result<Option<Arc<Transform>>> {
        let Self { time, schema, transform, .. } = self.clone();
        Transform::new(
            &StreamSpec { time, schema, transform, ..StreamSpec::new("", Format::Json) },
            lancer_tasks::look_up,
        )
        .map_err(Error)
    }

    fn is_time(&self, column: &str) -> bool {
        self.used.as_ref().is_some_and(|used| used.contains("_time"))
            && time_rank(&self.time, column).is_some()
    }

    /// Whether a rule names a column, or takes its time from it.
    pub(crate) fn names(&self, column: &str) -> bool {
        self.used.as_ref().is_some_and(|used| used.contains(column)) || self.is_time(column)
    }

    /// Whether a column's values matter.
    pub(crate) fn reads(&self, column: &str) -> bool {
        let is_among =
            |only: &BTreeSet<String>| only.contains(column) || only.contains(&format!("{column}_2"));
        self.uses.only.as_ref().is_none_or(is_among) || self.is_time(column)
    }

    /// Whether a rule uses a column as numbers, times or booleans.
    pub(crate) fn measures(&self, column: &str) -> bool {
        self.uses.measured.contains(column)
            || self.uses.measured.contains(&format!("{column}_2"))
            || self.is_time(column)
    }

    /// Whether a column gets the type of most of its values. Otherwise a single value of another type makes it text.
    pub(crate) fn takes_strays(&self, column: &str) -> bool {
        self.used.is_none()
            || self.uses.finds_strays
            || self.measures(column)
            || self.schema.contains_key(column)
    }
}
