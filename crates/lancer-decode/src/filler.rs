//! Takes an event's fields through the transform to the writer.
//!
//! There are two ways. A field's route says what becomes of its key, and is worked out once. An event that routes cannot
//! handle, such as one with a duplicate key, is rolled back and transformed whole. Both give the same row.

use std::borrow::Cow;
use std::sync::Arc;

use lancer_formats::log::Layouts;
use lancer_formats::time::HEADER_RANK;
use lancer_formats::{Members, Value};
use lancer_model::{TimeSpec, Type};

use crate::column::Bits;
use crate::layout::Layout;
use crate::transform::{ROOT, Routes, Setter, Step, Transform};
use crate::writer::{NO_TIME, Writer};
use crate::{Malformed, Provenance};

/// For each field that is set, its value in each row.
pub(crate) type SetValues = Vec<Vec<Value<'static>>>;

/// An address and a length that match no key.
const NOWHERE: (usize, usize) = (0, 0);

pub(crate) struct Filler {
    pub(crate) writer: Writer,
    pub(crate) routes: Routes,
    pub(crate) malformed: Vec<Malformed>,
    /// The rows with text that `parse` could not read, and those that `filter` drops.
    pub(crate) unparsed: Bits,
    pub(crate) unwanted: Bits,
    pub(crate) layouts: Layouts,
    transform: Option<Arc<Transform>>,
    setter: Option<Setter>,
    /// The values that `set` made, held while the events are read a second time to receive them.
    staged: Option<SetValues>,
    /// For each position in an event: the route of the last field there, and its key's address if the key was borrowed.
    /// Borrowed data does not change during a run, so a key at the same address is the same key.
    recent: Vec<(usize, (usize, usize))>,
    /// Whether a column keeps its values' original text, which requires transforming events whole.
    pub(crate) keeps_spelling: bool,
    /// How many of the events arrived before columns were last removed.
    frozen_events: usize,
}

impl Filler {
    pub(crate) fn new(layout: &Layout, time: &TimeSpec, transform: Option<Arc<Transform>>) -> Self {
        let writer = Writer::new(layout, time);
        Self {
            routes: Routes::new(transform.clone(), writer.root()),
            setter: transform.clone().and_then(Setter::new),
            writer,
            malformed: Vec::new(),
            unparsed: Bits::default(),
            unwanted: Bits::default(),
            transform,
            layouts: Layouts::default(),
            staged: None,
            recent: Vec::new(),
            keeps_spelling: false,
            frozen_events: 0,
        }
    }

    pub(crate) fn begin(&mut self, provenance: &[Provenance], text_bytes: usize) {
        let events_in = |runs: &[Provenance]| runs.iter().map(|run| run.events).sum();
        let frozen = provenance
            .iter()
            .take_while(|run| !self.writer.growth.known().may_grow_at(run.received_ms))
            .count();
        self.frozen_events = events_in(&provenance[..frozen]);
        self.writer.begin(events_in(provenance), text_bytes);
        self.writer.growth.first_row = self.frozen_events;
        self.setter.iter_mut().for_each(|setter| setter.begin(events_in(provenance)));
        (self.malformed, self.staged, self.unparsed) = (Vec::new(), None, Bits::default());
        self.recent.iter_mut().for_each(|(_, place)| *place = NOWHERE);
    }

    /// Whether every event must be transformed whole.
    #[inline]
    pub(crate) fn takes_whole(&self) -> bool {
        self.staged.is_some()
            || self.keeps_spelling
            || self.transform.as_ref().is_some_and(|transform| transform.reads_all_text())
    }

    pub(crate) fn stage(&mut self, values: SetValues) {
        self.staged = Some(values);
    }

    /// Adds an event's row, and empties its fields.
    #[inline]
    pub(crate) fn add(&mut self, fields: &mut Members<'_>) {
        if self.takes_whole() || self.put_fields(fields).is_none() {
            self.abort_row();
            self.add_whole(std::mem::take(fields));
        } else {
            self.writer.row += 1;
            fields.clear();
        }
    }

    /// Gives the row that has just been added the time that its text starts with, unless a higher-ranked field has a time.
    #[inline]
    pub(crate) fn time_last_row(&mut self, micros: i64) {
        let row = self.writer.row - 1;
        self.writer.times.note(row, HEADER_RANK, micros);
        self.setter.iter_mut().for_each(|setter| setter.times.note(row, HEADER_RANK, micros));
    }

    /// Records a malformed event, which gets no row.
    pub(crate) fn reject(&mut self, reason: String) {
        let event = self.writer.row + self.malformed.len();
        self.writer.growth.first_row -= usize::from(event < self.frozen_events);
        self.malformed.push(Malformed { event, received_ms: 0, reason });
    }

    pub(crate) fn abort_row(&mut self) {
        self.writer.abort_row();
        self.setter.iter_mut().for_each(|setter| setter.abort(self.writer.row));
    }

    /// Transforms an event whole, without using routes, and adds its row.
    pub(crate) fn add_whole(&mut self, event: Members<'_>) {
        let Some(transform) = self.transform.clone().filter(|transform| transform.reads_all_text()) else {
            return self.add_parsed(event);
        };
        let row = self.writer.row;
        if !transform.parse(event, &mut |event| self.add_parsed(event)) {
            self.unparsed.set(row);
        }
    }

    fn add_parsed(&mut self, mut event: Members<'_>) {
        let (row, root) = (self.writer.row, self.writer.root());
        if let Some(transform) = &self.transform {
            transform.rename(&mut event);
            match (&mut self.staged, &mut self.setter) {
                (Some(values), _) => transform.set(
                    &mut event,
                    values.iter_mut().map(|all| std::mem::replace(&mut all[row], Value::Null)),
                ),
                (None, Some(setter)) => {
                    setter.read(&event, row, &mut self.writer.clock);
                    transform.set(&mut event, std::iter::repeat(Value::Null));
                }
                (None, None) => {}
            }
            transform.hide(&mut event);
        }
        self.writer.put_members(root, row, &event);
        self.writer.row += 1;
    }

    /// Puts fields in the row by their routes. After `None`, the row must be rolled back.
    #[inline]
    pub(crate) fn put_fields(&mut self, Members(fields): &Members<'_>) -> Option<()> {
        self.recent.resize(self.recent.len().max(fields.len()), (ROOT, NOWHERE));
        for (position, (key, value)) in fields.iter().enumerate() {
            let ((mut route, last), place) = (self.recent[position], (key.as_ptr().addr(), key.len()));
            if place != last {
                if route == ROOT || *self.routes[route].key != **key {
                    let Some(found) = self.routes.member(ROOT, key, &self.writer.nodes) else {
                        self.writer.put_unknown(self.writer.root(), key, value);
                        continue;
                    };
                    route = found;
                }
                self.recent[position] = (route, if let Cow::Borrowed(_) = key { place } else { NOWHERE });
            }
            self.put(route, self.writer.row, value)?;
        }
        Some(())
    }

    /// Puts a value by its route. After `None`, the row must be rolled back.
    #[inline(always)]
    pub(crate) fn put(&mut self, route: usize, place: usize, value: &Value<'_>) -> Option<()> {
        let own = &self.routes[route];
        if own.is_plain
            && let Step::Store(node) = own.step
        {
            self.writer.claim(node, place)?;
            self.writer.put(node, place, value);
            return Some(());
        }
        self.put_transformed(route, place, value)
    }

    #[inline(never)]
    fn put_transformed(&mut self, route: usize, place: usize, value: &Value<'_>) -> Option<()> {
        self.tap(route, value)?;
        let (own, writer) = (&self.routes[route], &mut self.writer);
        let node = match own.step {
            Step::Skip => return Some(()),
            Step::Open(None) if own.is_dropped && !value.is_container() => return Some(()),
            Step::Store(node) => node,
            Step::Mask(node) if !value.is_container() => node,
            Step::Open(Some(node))
                if value.is_null() || !(value.is_container() || writer.nodes[node].kind.is_container()) =>
            {
                node
            }
            Step::Mask(_) | Step::Open(_) | Step::Whole => return None,
        };
        writer.claim(node, place)?;
        if own.is_moved {
            writer.put_ancestors(node);
        }
        self.store(node, place, value, matches!(self.routes[route].step, Step::Mask(_)));
        Some(())
    }

    /// Puts a value, or its mask, at a node. The mask is not computed if the reader would not see it.
    pub(crate) fn store(&mut self, node: usize, place: usize, value: &Value<'_>, is_masked: bool) {
        let column = &self.writer.nodes[node];
        let is_unseen = !column.is_wanted && column.kind == Type::String && column.time_rank == NO_TIME;
        match self
            .transform
            .as_ref()
            .filter(|_| is_masked && !is_unseen)
            .and_then(|transform| transform.mask_of(value))
        {
            Some(mask) => {
                self.writer.put(node, place, &Value::Text(str::from_utf8(&mask).unwrap_or_default().into()))
            }
            None => self.writer.put(node, place, value),
        }
    }

    /// Saves a value for `set`, if `set` reads it. `None` if the row already has a value there.
    #[inline]
    pub(crate) fn tap(&mut self, route: usize, value: &Value<'_>) -> Option<()> {
        let (own, Some(setter)) = (&self.routes[route], &mut self.setter) else { return Some(()) };
        setter.tap_time(own.time_rank, self.writer.row, value, &mut self.writer.clock);
        own.tap.map_or(Some(()), |tap| setter.tap(tap, self.writer.row, value))
    }

    /// Computes the fields that `set` makes, and puts them in their columns. If any field has no column of its own, or goes
    /// inside another value, returns all the values instead: they must be [staged](Self::stage), and the events read again.
    pub(crate) fn set_fields(&mut self, provenance: &[Provenance]) -> Option<SetValues> {
        let (rows, transform) = (self.writer.row, self.transform.clone()?);
        let runs = crate::rows::without(provenance, &mut self.malformed, rows);
        let mut outputs = self.setter.as_mut()?.evaluate(&runs, rows, &mut self.writer.clock);
        self.unwanted = Bits::default();
        if let Some(verdicts) = outputs.pop_if(|_| transform.has_filter()) {
            let verdict = verdicts.values();
            (0..rows)
                .filter(|row| verdict(*row) == Value::Bool(false))
                .for_each(|row| self.unwanted.set(row));
        }
        let steps =
            Vec::from_iter(transform.targets().map(|field| transform.step_to(field, &self.writer.nodes)));
        if steps.iter().zip(&outputs).any(|(step, output)| *step == Step::Whole && !output.is_all_null()) {
            return Some(outputs.iter().map(|output| output.to_values(rows)).collect());
        }
        for (step, output) in steps.into_iter().zip(&outputs) {
            let (Step::Store(node) | Step::Mask(node)) = step else { continue };
            let value_of = output.values();
            for row in 0..rows {
                let mut value = value_of(row);
                if !value.is_null() {
                    if step == Step::Store(node) {
                        transform.redact(&mut value);
                    }
                    self.writer.row = row;
                    self.writer.put_ancestors(node);
                    self.store(node, row, &value, step == Step::Mask(node));
                }
            }
        }
        self.writer.row = rows;
        None
    }
}
