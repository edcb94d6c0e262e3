//! Schema inference: what a run of events needs that the schema lacks.
//!
//! Every value with no column is [`seen`], and types are chosen once the whole run has been read.

mod seen;

use std::collections::BTreeMap;

use lancer_formats::{Value, time};
use lancer_model::{ITEM, MAX_COLUMNS, Schema, TimeSpec, Type, is_column_key};
use seen::{MANY_KEYS, Seen};

/// Objects and arrays nested deeper than this are kept as JSON text.
const MAX_DEPTH: usize = 8;
/// The most members of one object, so that it leaves room for the others. Further keys go to `_extra`.
const MAX_MEMBERS: usize = MAX_COLUMNS / 2;
/// The most distinct keys that are tracked in one run.
const MAX_KEYS: usize = 20_000;
/// New keys in fewer events than this may be one program's mistake, and do not make a struct a map.
const MANY_EVENTS: usize = 16;

pub(crate) struct Growth {
    known: Schema,
    time: TimeSpec,
    /// The larger schema, once a column has had to change.
    draft: Option<Schema>,
    /// The values that have no column, by their container.
    unplaced: BTreeMap<Option<usize>, Seen>,
    /// For each struct: the last row that had a new key there, and how many rows had one.
    rows_with_new_keys: BTreeMap<Option<usize>, (usize, usize)>,
    /// The rows before this arrived before columns were last removed, so they add no columns.
    pub(crate) first_row: usize,
    keys_left: usize,
}

impl Growth {
    pub(crate) fn new(known: &Schema, time: &TimeSpec) -> Self {
        Self {
            known: known.clone(),
            time: time.clone(),
            draft: None,
            unplaced: BTreeMap::new(),
            rows_with_new_keys: BTreeMap::new(),
            first_row: 0,
            keys_left: MAX_KEYS,
        }
    }

    pub(crate) fn known(&self) -> &Schema {
        &self.known
    }

    pub(crate) fn clear(&mut self) {
        self.rows_with_new_keys.clear();
        (self.draft, self.unplaced, self.keys_left) = (None, BTreeMap::new(), MAX_KEYS);
    }

    pub(crate) fn draft(&mut self) -> &mut Schema {
        self.draft.get_or_insert_with(|| self.known.clone())
    }

    /// Takes note of a member with no column, if it could be given one.
    pub(crate) fn see_member(&mut self, object: Option<usize>, key: &str, value: &Value<'_>, row: usize) {
        if row >= self.first_row && self.has_room(&self.known, object, key) {
            let (last, rows) = self.rows_with_new_keys.entry(object).or_insert((row, 1));
            *rows += usize::from(std::mem::replace(last, row) != row);
            let depth = depth_of(&self.known, object);
            self.unplaced.entry(object).or_default().see_member(key, value, depth, &mut self.keys_left);
        }
    }

    /// Like `see_member`, for an item of a list or a map that has no column inside.
    pub(crate) fn see_item(&mut self, container: usize, value: &Value<'_>, row: usize) {
        if row >= self.first_row && self.has_room(&self.known, Some(container), ITEM) {
            let depth = depth_of(&self.known, Some(container));
            self.unplaced.entry(Some(container)).or_default().see_item(value, depth, &mut self.keys_left);
        }
    }

    /// Whether the schema has room for a new column. The time field always has room.
    fn has_room(&self, schema: &Schema, parent: Option<usize>, key: &str) -> bool {
        let columns = schema.columns().len();
        let is_time =
            || columns < MAX_COLUMNS + 10 && parent.is_none() && time::rank(&self.time, key).is_some();
        (columns < MAX_COLUMNS || is_time()) && is_column_key(key)
    }

    /// Returns the larger schema, if one is needed. `is_filled` tells whether any event had a value in a column.
    pub(crate) fn take(&mut self, is_filled: &dyn Fn(usize) -> bool) -> Option<Schema> {
        let (draft, unplaced) = (self.draft.take(), std::mem::take(&mut self.unplaced));
        if unplaced.is_empty() {
            return draft;
        }
        let mut schema = draft.unwrap_or_else(|| self.known.clone());
        if let Some(object) = unplaced
            .iter()
            .find_map(|(object, new)| object.filter(|at| self.has_turned_out_a_map(*at, new, is_filled)))
        {
            // Positions have moved, so the rest is found when the events are read again.
            schema.turn_into_map(object);
            return Some(schema);
        }
        for (parent, seen) in unplaced {
            match parent.map_or(Type::Struct, |at| schema.columns()[at].kind) {
                Type::Struct => self.add_members(&mut schema, parent, seen),
                _ => self.add(&mut schema, parent, ITEM, seen.into_items(), true),
            }
        }
        (schema != self.known).then_some(schema)
    }

    /// Whether a struct keeps getting new keys with values of one type. This shows late when events arrive a few at a time.
    fn has_turned_out_a_map(&self, object: usize, new: &Seen, is_filled: &dyn Fn(usize) -> bool) -> bool {
        let (columns, members) = (self.known.columns(), Vec::from_iter(self.known.children(Some(object))));
        let kinds = members.iter().map(|at| columns[*at].kind).chain(new.member_kinds());
        let is_sparse = 2 * members.iter().filter(|at| is_filled(**at)).count() < members.len()
            || (new.keys() > members.len() && self.rows_with_new_keys[&Some(object)].1 >= MANY_EVENTS);
        columns[object].kind == Type::Struct
            && !columns[object].pinned
            && members.len()
                > MANY_KEYS / 2 * usize::from(self.rows_with_new_keys[&Some(object)].1 < MANY_EVENTS)
            && !self.holds_time(&self.known.key_path(object))
            && members.len() + new.keys() > MANY_KEYS
            && is_sparse
            && seen::are_alike(kinds)
    }

    /// Whether the time field is inside the object at a path. It needs a column of its own, which a map would not give it.
    fn holds_time(&self, path: &str) -> bool {
        self.time
            .field
            .as_ref()
            .and_then(|field| field.strip_prefix(path))
            .is_some_and(|rest| rest.starts_with('.'))
    }

    /// Adds an object's new columns. If there is not room for all, the most common keys go first.
    fn add_members(&self, schema: &mut Schema, object: Option<usize>, seen: Seen) {
        let room = MAX_COLUMNS.saturating_sub(schema.columns().len());
        let mut members = seen.into_members();
        let mut left =
            object.map_or(usize::MAX, |_| MAX_MEMBERS.saturating_sub(schema.children(object).count()));
        if members.len() > room.min(left) {
            members.sort_by_key(|(_, member)| std::cmp::Reverse(member.count()));
        }
        let is_in_list = object.is_some_and(|at| schema.is_repeated(at));
        for (key, member) in members.into_iter().filter(|(_, member)| member.has_values()) {
            let is_time = |at| time::rank(&self.time, &format!("{}.{key}", schema.key_path(at))).is_some();
            if left > 0 || object.is_some_and(is_time) {
                self.add(schema, object, &key, member, is_in_list);
                left = left.saturating_sub(1);
            }
        }
    }

    /// Adds a column for some values, and those inside it. With `is_strict`, none of them may be left out as a stray.
    fn add(&self, schema: &mut Schema, parent: Option<usize>, key: &str, seen: Seen, is_strict: bool) {
        if !seen.has_values() || !self.has_room(schema, parent, key) {
            return;
        }
        // A container with no room inside would hold nothing.
        let is_last = schema.columns().len() + 1 >= MAX_COLUMNS;
        let kind =
            Some(seen.kind(is_strict)).filter(|kind| !(kind.is_container() && is_last)).unwrap_or(Type::Json);
        let path = || parent.map_or(String::new(), |at| schema.key_path(at) + ".") + key;
        let kind = if kind == Type::Map && self.holds_time(&path()) { Type::Struct } else { kind };
        let at = schema.add(parent, key, kind);
        match kind {
            Type::Struct => {
                if seen.keys() > MANY_KEYS {
                    schema.pin(at);
                }
                self.add_members(schema, Some(at), seen)
            }
            Type::List => self.add(schema, Some(at), ITEM, seen.into_items(), true),
            Type::Map => self.add(schema, Some(at), ITEM, seen.into_values(), true),
            Type::Int if seen.has_large_integers() => schema.pin(at),
            _ => {}
        }
    }
}

/// How many more nested levels may be inspected below a value in this container.
fn depth_of(schema: &Schema, container: Option<usize>) -> usize {
    MAX_DEPTH.saturating_sub(container.map_or(0, |at| schema.lineage(at).count()))
}
