//! What a check says in each window while something is unusual.

use serde::{Deserialize, Serialize};

use super::{Change, Subject};

/// What is unusual. The most telling come first.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Kind {
    Silence,
    FewerRows,
    MoreRows,
    Errors,
    ServerErrors,
    Larger,
    Smaller,
    MoreNulls,
    VanishedValues,
    NewValues,
    NewPattern,
    FewerNulls,
}

impl Kind {
    /// Whether a smaller [`Signal::size`] is a greater change.
    pub fn is_fall(self) -> bool {
        matches!(self, Self::Silence | Self::FewerRows | Self::Smaller | Self::FewerNulls)
    }

    pub fn is_loss_of_rows(self) -> bool {
        matches!(self, Self::Silence | Self::FewerRows)
    }

    /// What a return from this change would look like, if a check would report it.
    pub fn opposite(self) -> Option<Self> {
        match self {
            Self::MoreRows => Some(Self::FewerRows),
            Self::Larger => Some(Self::Smaller),
            Self::Smaller => Some(Self::Larger),
            Self::MoreNulls => Some(Self::FewerNulls),
            Self::FewerNulls => Some(Self::MoreNulls),
            _ => None,
        }
    }
}

/// Identifies a change across windows.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(super) struct Key {
    pub kind: Kind,
    /// Empty for a check of the whole stream.
    pub field: String,
}

impl Key {
    /// The name of an incident that begins with this change.
    pub fn name(&self) -> String {
        let field = &self.field;
        match self.kind {
            Kind::Silence => "silence".to_owned(),
            Kind::FewerRows => "fewer rows".to_owned(),
            Kind::MoreRows => "more rows".to_owned(),
            Kind::Errors => "more errors".to_owned(),
            Kind::ServerErrors => "more 5xx statuses".to_owned(),
            Kind::Larger => format!("larger numbers in {field}"),
            Kind::Smaller => format!("smaller numbers in {field}"),
            Kind::MoreNulls => format!("nulls in {field}"),
            Kind::FewerNulls => format!("fewer nulls in {field}"),
            Kind::VanishedValues => format!("vanished values of {field}"),
            Kind::NewValues => format!("new values of {field}"),
            Kind::NewPattern => "new error pattern".to_owned(),
        }
    }
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(super) struct Signal {
    pub key: Key,
    pub change: Change,
    /// The measure now and as usual, on a scale where ratios matter. `None` for values and patterns.
    pub size: Option<(f64, f64)>,
}

impl Signal {
    pub fn new(kind: Kind, field: &str, subject: Subject, text: String) -> Self {
        Self { key: Key { kind, field: field.to_owned() }, change: Change { subject, text }, size: None }
    }

    pub fn sized(self, now: f64, usual: f64) -> Self {
        Self { size: Some((now, usual)), ..self }
    }

    /// Removes the text that was taken from events.
    pub fn forget_values(&mut self) {
        match &mut self.change.subject {
            Subject::NewValues(_, values) | Subject::VanishedValues(_, values) => values.clear(),
            Subject::NewPattern(template) => template.clear(),
            Subject::Volume => {}
            _ => return,
        }
        self.change.text = self.key.name();
    }
}
