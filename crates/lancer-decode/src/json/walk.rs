//! One event, read once from its start, with each value written straight into its column.

use lancer_formats::Value;
use lancer_model::Type;

use super::shapes::{Place, Shapes};
use super::syntax::Source;
use super::{CLOSE, plain_time, plain_word};
use crate::filler::Filler;
use crate::transform::{ROOT, Step};
use crate::writer::NO_TIME;

/// A sentinel route for a member that has no column, and has already been handled.
const UNKNOWN: usize = usize::MAX - 1;

/// Every method returns `None` if the event is not JSON, or must be transformed whole. Its row is then rolled back.
pub(super) struct Walker<'a> {
    /// The source extends past the event, so that keys and numbers can be read many bytes at a time.
    source: Source<'a>,
    json: &'a str,
    start: usize,
    filler: &'a mut Filler,
    shapes: &'a mut Shapes,
    /// Whether the event is known to be valid JSON, and so may shape the schema.
    is_checked: bool,
    has_undeclared: bool,
}

impl<'a> Walker<'a> {
    /// Creates a walker for the event `json`, which is at `start` in the source.
    pub(super) fn new(
        source: Source<'a>,
        json: &'a str,
        start: usize,
        filler: &'a mut Filler,
        shapes: &'a mut Shapes,
    ) -> Self {
        Self { source, json, start, filler, shapes, is_checked: false, has_undeclared: false }
    }

    fn end(&self) -> usize {
        self.start + self.json.len()
    }

    fn within_event(&self) -> Source<'a> {
        Source { text: &self.source.text[..self.end()], ..self.source }
    }

    pub(super) fn event(mut self) -> Option<()> {
        let (at, row) = (self.within_event().skip_space(self.start), self.filler.writer.row);
        (self.within_event().byte(at) == b'{').then_some(())?;
        let (at, _) = self.object(ROOT, row, at + 1)?;
        if self.has_undeclared {
            self.filler.writer.undeclared.set(row);
        }
        (self.within_event().skip_space(at) == self.end()).then_some(())
    }

    /// Reads an object from inside its brace. Returns where it ends, and whether all its members have moved away.
    fn object(&mut self, object: usize, place: usize, mut at: usize) -> Option<(usize, bool)> {
        let (mut after, mut has_left, mut has_stayed) = (Place::first_in(object), false, false);
        while at < self.end() {
            let route;
            (route, at) = match self.shapes.predict(after, self.source.text, at) {
                Some((route, len)) => (route, at + len),
                None => self.member(object, after, at)?,
            };
            match route {
                CLOSE => return Some((at, has_left && !has_stayed)),
                UNKNOWN => (after, has_stayed) = (Place::after_unknown_in(object), true),
                _ => {
                    let is_gone;
                    (at, is_gone) = self.value(route, place, at)?;
                    (after, has_left, has_stayed) =
                        (Place::after(route), has_left | is_gone, has_stayed | !is_gone);
                }
            }
        }
        None
    }

    /// Reads what no guess predicted: the end of the object, or the next key. Returns its route, and where its value starts.
    #[inline(never)]
    fn member(&mut self, object: usize, after: Place, from: usize) -> Option<(usize, usize)> {
        let source = self.within_event();
        let at = source.skip_space(from);
        let (key, value) = match source.byte(at) {
            b'}' => {
                self.shapes.learn(after, &source.text[from..=at], CLOSE);
                return Some((CLOSE, at + 1));
            }
            _ if after == Place::first_in(object) => source.key(at)?,
            b',' => source.key(source.skip_space(at + 1))?,
            _ => return None,
        };
        let (key, mut room) = (Value::Json(self.text(key.start, key.end)?), String::new());
        let (key, _) = key.spell(&mut room)?;
        if let Some(route) = self.filler.routes.member(object, key, &self.filler.writer.nodes) {
            self.shapes.learn(after, &source.text[from..value], route);
            return Some((route, value));
        }
        let (outer, (value, end)) = (
            self.filler.routes[object].node()?,
            self.checked_value(value, self.filler.routes[object].depth + 1)?,
        );
        self.filler.writer.put_unknown(outer, key, &value);
        Some((UNKNOWN, end))
    }

    fn text(&self, from: usize, to: usize) -> Option<&'a str> {
        self.json.get(from - self.start..to - self.start)
    }

    /// The value at `at`, and where it ends. It fails if the event is malformed further on, so that it leaves no column behind.
    fn checked_value(&mut self, at: usize, depth: u32) -> Option<(Value<'a>, usize)> {
        let end = self.within_event().skip_value(at, depth)?;
        let value = Value::Json(self.text(at, end)?);
        self.is_checked =
            self.is_checked || (!value.is_null() && self.source.is_object(self.start..self.end()));
        (self.is_checked || value.is_null()).then_some((value, end))
    }

    /// Reads a member's value or an item. Returns where it ends, and whether it has left its object.
    #[inline(always)]
    fn value(&mut self, route: usize, place: usize, mut at: usize) -> Option<(usize, bool)> {
        if self.source.byte(at) <= b' ' {
            at = self.source.skip_space(at);
        }
        let own = &self.filler.routes[route];
        let (Step::Store(node), true, is_moved) = (own.step, own.is_plain, own.is_moved) else {
            return self.transformed(route, place, at);
        };
        let (source, writer) = (self.source, &mut self.filler.writer);
        let column = &mut writer.nodes[node];
        let end = match column.kind {
            _ if column.next > place => return None,
            Type::String if column.time_rank == NO_TIME => source.plain_string(at).map(|text| {
                match column.is_wanted {
                    true => column.builder.put_text(place, &source.text[text.start..], text.len()),
                    false => column.builder.valid.set(place),
                }
                text.end + 1
            }),
            Type::Timestamp => {
                plain_time(source, at, column.is_pinned, &mut writer.clock).map(|(micros, end)| {
                    column.put_word(place, micros);
                    writer.times.note(writer.row, column.time_rank, micros as i64);
                    end
                })
            }
            kind if column.time_rank == NO_TIME => {
                plain_word(kind, column.is_pinned, source.text, at).map(|(word, end)| {
                    column.put_word(place, word);
                    end
                })
            }
            _ => None,
        };
        let Some(end) = end else { return Some((self.other(route, node, place, at)?, is_moved)) };
        (column.next, self.has_undeclared) = (place + 1, self.has_undeclared | !column.is_declared);
        Some((end, is_moved))
    }

    /// Slow path: stores a value, and returns where it ends.
    #[inline(never)]
    fn other(&mut self, route: usize, node: usize, place: usize, at: usize) -> Option<usize> {
        let (source, depth) = (self.within_event(), self.filler.routes[route].depth);
        self.filler.writer.claim(node, place)?;
        let column = &mut self.filler.writer.nodes[node];
        let (is_declared, is_direct) = (column.is_declared, column.is_wanted && column.time_rank == NO_TIME);
        let end = match (column.kind, source.byte(at)) {
            (Type::Struct, b'{') | (Type::List, b'[') | (Type::Map, b'{') if !column.is_hollow => {
                self.container(route, node, place, at)?.0
            }
            (Type::String, b'"') if is_direct => {
                column.builder.write_text(place, |out| source.unescape(at, out))?
            }
            (Type::Json, first) if is_direct && first != b'n' => {
                let end = source.skip_value(at, depth)?;
                column.builder.write_text(place, |out| source.write_compact(at..end, out));
                end
            }
            // Text needs nothing of the schema, so it can be put before the rest of the event has been checked.
            (Type::String | Type::Json | Type::Timestamp, _)
            | (Type::Int | Type::Float | Type::Bool, b'"') => {
                let end = source.skip_value(at, depth)?;
                let value = Value::Json(self.text(at, end)?);
                self.filler.writer.put(node, place, &value);
                return Some(end);
            }
            _ => {
                let (value, end) = self.checked_value(at, depth)?;
                self.filler.writer.put(node, place, &value);
                return Some(end);
            }
        };
        self.has_undeclared |= !is_declared;
        Some(end)
    }

    /// Like `value`, for a value that the transform acts on.
    #[inline(never)]
    fn transformed(&mut self, route: usize, place: usize, at: usize) -> Option<(usize, bool)> {
        let (own, nodes, first) =
            (&self.filler.routes[route], &self.filler.writer.nodes, self.source.byte(at));
        let (is_moved, is_dropped, depth) = (own.is_moved, own.is_dropped, own.depth);
        let (end, is_emptied) = match (own.step, first) {
            (Step::Skip, _) if !own.is_tapped() => (self.within_event().skip_value(at, depth)?, false),
            (Step::Open(None), b'{') if depth < 16 => Some(self.object(route, place, at + 1)?)
                .filter(|(_, is_emptied)| *is_emptied || is_dropped)?,
            (Step::Open(Some(node)), b'{' | b'[') => {
                let kind = if first == b'{' { Type::Struct } else { Type::List };
                (nodes[node].kind == kind && !nodes[node].is_hollow).then_some(())?;
                self.filler.writer.claim(node, place)?;
                let (end, is_emptied) = self.container(route, node, place, at)?;
                if !is_emptied {
                    self.has_undeclared |= !self.filler.writer.nodes[node].is_declared;
                    is_moved.then(|| self.filler.writer.put_ancestors(node));
                }
                (end, is_emptied)
            }
            (Step::Store(_), _) => {
                let (value, end) = self.checked_value(at, depth)?;
                (self.filler.put(route, place, &value).map(|()| end)?, false)
            }
            _ => {
                let end = self.within_event().skip_value(at, depth)?;
                let value = Value::Json(self.text(at, end)?);
                let may_grow = matches!(own.step, Step::Open(Some(node)) if nodes[node].kind != Type::String);
                (!may_grow || self.checked_value(at, depth).is_some()).then_some(())?;
                (self.filler.put(route, place, &value).map(|()| end)?, false)
            }
        };
        Some((end, is_moved || is_emptied))
    }

    /// Reads the object or the array at `at` into a container of its kind. Returns what [`Self::object`] does.
    fn container(&mut self, route: usize, node: usize, place: usize, mut at: usize) -> Option<(usize, bool)> {
        let (source, column) = (self.within_event(), &self.filler.writer.nodes[node]);
        let Some(item) = column.item else {
            let (end, is_emptied) = self.object(route, place, at + 1)?;
            if !is_emptied {
                self.filler.writer.nodes[node].builder.valid.set(place);
            }
            return Some((end, is_emptied));
        };
        let (is_map, first) = (column.kind == Type::Map, column.builder.items());
        let (item, mut next, close) =
            (self.filler.routes.item(route, item), first, if is_map { b'}' } else { b']' });
        at = source.skip_space(at + 1);
        while source.byte(at) != close || next > first {
            if is_map {
                let (key, value) = source.key(at)?;
                self.filler.writer.nodes[node]
                    .keys
                    .write_text(next, |out| source.unescape(key.start, out))?;
                at = value;
            }
            (at, next) = (source.skip_space(self.value(item, next, at)?.0), next + 1);
            match source.byte(at) {
                b',' => at = source.skip_space(at + 1),
                byte if byte == close => break,
                _ => return None,
            }
        }
        let writer = &mut self.filler.writer;
        writer.nodes[node].builder.put_items(place, next);
        (writer.spoiled.is_none() && !(is_map && writer.nodes[node].keys.has_repeats(first)))
            .then_some((at + 1, false))
    }
}
