//! A stream's columns. Events only add or widen them; any other change is asked for by a person.

mod declare;
#[cfg(test)]
mod tests;

use std::collections::HashMap;

use serde::{Deserialize, Serialize};

use crate::Type;
use crate::spec::is_default;

/// The most columns that a stream has, containers included. Further keys go to `_extra`.
pub const MAX_COLUMNS: usize = 1000;

/// The columns that every stream has beside its events' own. Their ids count from 1.
pub const META_COLUMNS: [(&str, Type); 5] = [
    ("_time", Type::Timestamp),
    ("_received", Type::Timestamp),
    ("_producer", Type::String),
    ("_seq", Type::Int),
    ("_extra", Type::Json),
];

/// The column that identifies an event's sink, in a table, an index or a topic that several sinks share.
pub const CHANNEL_COLUMN: &str = "_channel";

/// The key of a list's items and of a map's values, as in the path `items[].price`.
pub const ITEM: &str = "[]";

/// The columns that readers of the warehouse derive from its directory names.
const PARTITION_COLUMNS: [&str; 2] = ["dt", "hour"];

/// The ids below this are kept for Lancer's own columns.
const FIRST_ID: u32 = 101;

/// One key of a stream's events.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Column {
    /// The field id, which never changes and is never reused. A map's keys have the id after the id of its values.
    #[serde(default)]
    pub id: u32,
    /// The position of the container that it is in, which comes earlier in the schema.
    pub parent: Option<usize>,
    /// The key in the event.
    pub key: String,
    /// The name in files, rules and queries. It differs from the key only after a collision.
    pub name: String,
    /// Its type.
    #[serde(rename = "type")]
    pub kind: Type,
    /// Whether its type is fixed, so that no event changes it: it was given, or is an `int` that a float would round.
    pub pinned: bool,
    /// Whether the spec names it, or a column inside it.
    pub declared: bool,
}

/// A stream's columns, in the order that they were registered.
#[derive(Debug, Clone, PartialEq, Default, Serialize, Deserialize)]
#[serde(from = "Stored")]
pub struct Schema {
    columns: Vec<Column>,
    /// How many ids have been given out.
    ids: u32,
    /// When columns were last removed. Events that arrived up to then add no column, so removed columns stay removed.
    removed_ms: Option<i64>,
    /// Counts the stored changes of its columns.
    #[serde(skip_serializing_if = "is_default")]
    version: u32,
    /// The last version whose change may conflict with earlier files. Merely adding a column does not count.
    #[serde(skip_serializing_if = "is_default")]
    retyped: u32,
    /// The warehouse's directory names that a column may use, because these rows never go to the warehouse.
    #[serde(skip)]
    freed: Vec<&'static str>,
}

#[derive(Deserialize)]
#[serde(untagged)]
enum Stored {
    V1(Vec<Column>),
    V2 {
        columns: Vec<Column>,
        ids: u32,
        removed_ms: Option<i64>,
        #[serde(default)]
        version: u32,
        #[serde(default)]
        retyped: u32,
    },
}

impl From<Stored> for Schema {
    fn from(stored: Stored) -> Self {
        match stored {
            Stored::V1(mut columns) => {
                for (column, id) in columns.iter_mut().zip(FIRST_ID..) {
                    column.id = id;
                    column.pinned |= column.declared || matches!(column.kind, Type::Struct | Type::Timestamp);
                }
                Self { ids: columns.len() as u32, columns, ..Self::default() }
            }
            Stored::V2 { columns, ids, removed_ms, version, retyped } => {
                Self { columns, ids, removed_ms, version, retyped, ..Self::default() }
            }
        }
    }
}

impl Schema {
    /// Creates an empty schema for rows that no sink gets. `dt` and `hour` keep their names if `is_wanted` says so.
    pub fn offline(is_wanted: impl Fn(&str) -> bool) -> Self {
        Self {
            freed: PARTITION_COLUMNS.into_iter().filter(|name| is_wanted(name)).collect(),
            ..Self::default()
        }
    }

    /// Rises whenever a change of its columns is stored.
    pub fn version(&self) -> u32 {
        self.version
    }

    /// The last version in which a column changed its type, or was declared. Files from before it may need rewriting.
    pub fn retyped(&self) -> u32 {
        self.retyped
    }

    /// Sets the version to the stored schema's, plus one if their columns differ.
    pub fn succeed(&mut self, stored: &Self) {
        let before: HashMap<_, _> = stored.columns.iter().map(|column| (column.id, column)).collect();
        let is_retyped = self.columns.iter().any(|column| match before.get(&column.id) {
            Some(old) => old.kind != column.kind || (column.declared && !old.declared),
            // Earlier files may have a removed column of the same name.
            None => column.declared || stored.removed_ms.is_some(),
        }) || (self.removed_ms.is_some(), stored.removed_ms) == (true, None);
        let has_changed = is_retyped || (self.ids, self.columns.len()) != (stored.ids, stored.columns.len());
        self.version = stored.version + u32::from(has_changed);
        self.retyped = if is_retyped { self.version } else { stored.retyped };
    }

    /// Returns a copy for a stream whose existing files may have columns of the same names and of any type.
    pub fn beside_earlier_files(&self) -> Self {
        Self { removed_ms: self.removed_ms.or(Some(0)), ..self.clone() }
    }

    /// Returns a copy that is widened to hold the numbers in stored columns of the same names. `None` if nothing widens.
    pub fn widened_for(&self, stored: &[crate::KnownType]) -> Option<Self> {
        let mut wider = self.clone();
        for (names, kind) in stored {
            if let Some(Some(at)) =
                names.iter().try_fold(None, |parent, name| self.named(parent, name).map(Some))
            {
                wider.widen(at, *kind);
            }
        }
        (wider != *self).then_some(wider)
    }

    /// Returns a copy to which events with an arrival time of 0 add no column. With `is_pinned` they widen none either.
    pub fn frozen(&self, is_pinned: bool) -> Self {
        let mut frozen = Self { removed_ms: Some(0), ..self.clone() };
        frozen.columns.iter_mut().for_each(|column| column.pinned |= is_pinned);
        frozen
    }

    /// The column with a name inside `parent`.
    pub fn named(&self, parent: Option<usize>, name: &str) -> Option<usize> {
        self.children(parent).find(|at| self.columns[*at].name == name)
    }

    /// Every column, containers included.
    pub fn columns(&self) -> &[Column] {
        &self.columns
    }

    /// The positions of the columns directly inside `parent`, or at the top.
    pub fn children(&self, parent: Option<usize>) -> impl Iterator<Item = usize> {
        (parent.map_or(0, |at| at + 1)..self.columns.len())
            .filter(move |at| self.columns[*at].parent == parent)
    }

    /// The column for `key` inside `parent`.
    pub fn child(&self, parent: Option<usize>, key: &str) -> Option<usize> {
        self.children(parent).find(|at| self.columns[*at].key == key)
    }

    /// A column and the containers around it, from the inside out.
    pub fn lineage(&self, at: usize) -> impl Iterator<Item = usize> {
        std::iter::successors(Some(at), |at| self.columns[*at].parent)
    }

    /// Whether a column has any number of values in a row, because it is inside a list or a map.
    pub fn is_repeated(&self, at: usize) -> bool {
        self.lineage(at).skip(1).any(|outer| self.columns[outer].kind != Type::Struct)
    }

    /// A column's dotted name, such as `device.os` or `items[].price`.
    pub fn path(&self, at: usize) -> String {
        self.join(self.columns[at].parent, &self.columns[at].name, |column| &column.name)
    }

    /// The dotted keys that lead to a column.
    pub fn key_path(&self, at: usize) -> String {
        self.join(self.columns[at].parent, &self.columns[at].key, |column| &column.key)
    }

    fn join(&self, parent: Option<usize>, last: &str, part: fn(&Column) -> &String) -> String {
        let Some(parent) = parent.map(|at| &self.columns[at]) else { return last.to_owned() };
        let dot = if parent.kind == Type::Struct { "." } else { "" };
        format!("{}{dot}{last}", self.join(parent.parent, part(parent), part))
    }

    /// The column that these dotted keys lead to. A key may itself contain dots.
    pub fn find(&self, key_path: &str) -> Option<usize> {
        (0..self.columns.len())
            .find(|at| key_path.ends_with(&self.columns[*at].key) && self.key_path(*at) == key_path)
    }

    /// Whether an event that arrived at this time may add columns.
    pub fn may_grow_at(&self, received_ms: i64) -> bool {
        self.removed_ms
            .is_none_or(|removed_ms| received_ms > removed_ms || crate::clock::is_future(removed_ms))
    }

    /// Adds a column, and returns its position. If its key would collide with another name in a reader
    /// that ignores letter case or joins names with dots, it gets a numbered second name.
    pub fn add(&mut self, parent: Option<usize>, key: &str, kind: Type) -> usize {
        let base = if key.is_empty() { "_empty" } else { key };
        let mut name = base.to_owned();
        for number in 2.. {
            if !self.is_taken(parent, &name) {
                break;
            }
            name = format!("{base}_{number}");
        }
        let id = self.take_id();
        if parent.is_some_and(|at| self.columns[at].kind == Type::Map) {
            self.take_id();
        }
        self.columns.push(Column {
            id,
            parent,
            key: key.to_owned(),
            name,
            kind,
            pinned: false,
            declared: false,
        });
        self.columns.len() - 1
    }

    fn is_taken(&self, parent: Option<usize>, name: &str) -> bool {
        if parent.is_some_and(|at| self.columns[at].kind != Type::Struct) {
            return false;
        }
        let path = self.join(parent, name, |column| &column.name).to_lowercase();
        let mut reserved =
            META_COLUMNS.map(|(name, _)| name).into_iter().chain(PARTITION_COLUMNS).chain([CHANNEL_COLUMN]);
        // Most names differ in their last letters, which can be checked without building their paths.
        let ends_alike = |own: &str| {
            let mut pairs =
                own.bytes().rev().zip(path.bytes().rev()).take_while(|(a, b)| a.is_ascii() && b.is_ascii());
            pairs.all(|(own, last)| own.to_ascii_lowercase() == last)
        };
        reserved.any(|reserved| reserved == path && !self.freed.contains(&reserved))
            || (0..self.columns.len())
                .any(|at| ends_alike(&self.columns[at].name) && self.path(at).to_lowercase() == path)
    }

    fn take_id(&mut self) -> u32 {
        self.ids += 1;
        FIRST_ID + self.ids - 1
    }

    /// Widens a numeric column to hold numbers of another type too, unless it is pinned.
    pub fn widen(&mut self, at: usize, other: Type) {
        let column = &mut self.columns[at];
        column.kind = column.kind.widened(other).filter(|_| !column.pinned).unwrap_or(column.kind);
    }

    /// Fixes a column's type, so that no event changes it.
    pub fn pin(&mut self, at: usize) {
        self.columns[at].pinned = true;
    }

    /// Changes a column's type and removes the columns inside it. Only later columns change their positions.
    pub fn retype(&mut self, at: usize, kind: Type) {
        let inside = Vec::from_iter(self.children(Some(at)));
        (self.columns[at].kind, self.columns[at].pinned) = (kind, false);
        self.take_out(&inside);
    }

    /// Turns a struct into a map, whose value type can hold the values of all its members.
    pub fn turn_into_map(&mut self, at: usize) {
        let old = self.clone();
        self.retype(at, Type::Map);
        old.children(Some(at)).for_each(|member| self.merge(at, ITEM, &old, member));
    }

    /// Adds or widens the column for `key`, so that it can hold the values of another schema's column.
    fn merge(&mut self, parent: usize, key: &str, other: &Self, theirs: usize) {
        let kind = other.columns[theirs].kind;
        let own = self.child(Some(parent), key).unwrap_or_else(|| self.add(Some(parent), key, kind));
        self.widen(own, kind);
        if self.columns[own].kind == kind {
            other
                .children(Some(theirs))
                .for_each(|inner| self.merge(own, &other.columns[inner].key, other, inner));
        }
    }

    /// Removes columns at this time, with all that is inside them, and any container that this leaves empty.
    pub fn remove(&mut self, columns: &[usize], now_ms: i64) {
        self.take_out(columns);
        while let Some(empty) = (0..self.columns.len()).find(|at| {
            self.columns[*at].kind.is_container()
                && !self.columns[*at].declared
                && self.children(Some(*at)).next().is_none()
        }) {
            self.take_out(&[empty]);
        }
        self.removed_ms = Some(now_ms);
    }

    fn take_out(&mut self, columns: &[usize]) {
        let mut moved_to: Vec<Option<usize>> = Vec::new();
        for (at, column) in std::mem::take(&mut self.columns).into_iter().enumerate() {
            let parent = column.parent.map(|parent| moved_to[parent]);
            let stays = parent != Some(None) && !columns.contains(&at);
            moved_to.push(stays.then_some(self.columns.len()));
            self.columns.extend(stays.then(|| Column { parent: parent.flatten(), ..column }));
        }
    }
}
