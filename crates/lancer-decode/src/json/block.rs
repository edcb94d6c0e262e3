//! The fast path for predictable events: 64 at a time, one key after another.
//!
//! A set of events is a word of bits. All the events at one place are compared with one guess, and then have one kind of
//! value read, each step in a short loop with independent iterations. An event with anything else in it, such as a new key,
//! a duplicate key, a list or a value of another type, drops out. None of it has been stored, and [`super::walk`] reads it
//! from the start.

use std::ops::Range;

use lancer_formats::Value;
use lancer_model::Type;

use super::shapes::{Place, Shapes};
use super::syntax::Source;
use super::{CLOSE, plain_time, plain_word};
use crate::filler::Filler;
use crate::transform::{ROOT, Route, Step};
use crate::writer::{NO_TIME, Node};

pub(super) const EVENTS: usize = 64;

/// A bit for each event of a block.
pub(super) type Events = u64;

/// What a block's events have under one key.
#[derive(Clone)]
struct Cells {
    /// The events that have the key, and the events in which its value is not null.
    seen: Events,
    filled: Events,
    /// The events whose text is in [`Block::rewritten`], and not in the source.
    rewritten: Events,
    /// Where each value starts.
    starts: [u32; EVENTS],
    /// A value's bits, or the start and the length of its text.
    words: [u64; EVENTS],
}

pub(super) struct Block {
    /// For each event, how far it has been read, and where it ends.
    at: [u32; EVENTS],
    ends: [usize; EVENTS],
    /// Places, each with its object and the events that have reached it.
    waiting: Vec<(Place, usize, Events)>,
    /// The cells of each route.
    cells: Vec<Cells>,
    /// The routes whose key has been seen.
    touched: Vec<usize>,
    /// For each node and then each tap, the events that have a value for it. Two routes may share a target.
    taken: Vec<Events>,
    /// Strings without their escapes, and JSON without its white space.
    rewritten: Vec<u8>,
}

impl Default for Block {
    fn default() -> Self {
        let (waiting, cells, touched, taken, rewritten) = Default::default();
        Self { at: [0; EVENTS], ends: [0; EVENTS], waiting, cells, touched, taken, rewritten }
    }
}

impl Block {
    /// Reads up to 64 events, and returns the events that it read completely. None of them has a value for a label's node.
    pub(super) fn read(
        &mut self,
        source: Source<'_>,
        spans: impl Iterator<Item = Range<usize>>,
        label_nodes: &[usize],
        filler: &mut Filler,
        shapes: &mut Shapes,
    ) -> Events {
        self.clear(filler);
        label_nodes.iter().for_each(|node| self.taken[*node] = Events::MAX);
        let (mut opened, mut whole) = (0, 0);
        for (event, span) in spans.enumerate() {
            (self.at[event], self.ends[event]) = (span.start as u32 + 1, span.end);
            opened |= Events::from(source.byte(span.start) == b'{') << event;
        }
        self.wait(Place::first_in(ROOT), ROOT, opened);
        // The largest group goes first, so that the rest catch up with the events that skipped a key.
        while let Some(most) = (0..self.waiting.len()).max_by_key(|at| self.waiting[*at].2.count_ones()) {
            let (place, object, mut events) = self.waiting.swap_remove(most);
            for guess in shapes.guesses(place) {
                let found = guess.find(source.text, &mut self.at, events);
                match guess.route {
                    _ if found == 0 => continue,
                    CLOSE if object == ROOT => whole |= select(found, |event| self.is_at_end(source, event)),
                    CLOSE => self.wait(Place::after(object), filler.routes[object].parent, found),
                    route => self.values(source, route, found, filler),
                }
                events &= !found;
                if events == 0 {
                    break;
                }
            }
        }
        whole
    }

    fn clear(&mut self, filler: &Filler) {
        for route in self.touched.drain(..) {
            let cells = &mut self.cells[route];
            (cells.seen, cells.filled, cells.rewritten) = (0, 0, 0);
        }
        if self.cells.len() < filler.routes.len() {
            let empty = Cells { seen: 0, filled: 0, rewritten: 0, starts: [0; EVENTS], words: [0; EVENTS] };
            self.cells.resize(filler.routes.len(), empty);
        }
        self.taken.clear();
        self.taken.resize(filler.writer.nodes.len(), 0);
        self.rewritten.clear();
    }

    fn wait(&mut self, place: Place, object: usize, events: Events) {
        match self.waiting.iter_mut().find(|(known, ..)| *known == place) {
            Some((.., earlier)) => *earlier |= events,
            None => self.waiting.extend((events != 0).then_some((place, object, events))),
        }
    }

    fn is_at_end(&self, source: Source<'_>, event: usize) -> bool {
        let rest = source.text.get(self.at[event] as usize..self.ends[event]);
        rest.is_some_and(|rest| rest.iter().all(|byte| b" \n\r\t".contains(byte)))
    }

    /// Returns which of `events` may store a value in a node or a tap. If two routes share a target, its values could not be
    /// stored in order, so the second route's events drop out.
    fn take(&mut self, target: usize, route: usize, events: Events) -> Events {
        self.taken.resize(self.taken.len().max(target + 1), 0);
        let is_others = self.taken[target] & !self.cells[route].seen != 0;
        let free = if is_others { 0 } else { events & !self.taken[target] };
        self.taken[target] |= free;
        free
    }

    /// Reads a route's value from each of `events`.
    fn values(&mut self, source: Source<'_>, route: usize, mut events: Events, filler: &mut Filler) {
        let (own, nodes, clock) = (&filler.routes[route], &filler.writer.nodes, &mut filler.writer.clock);
        for target in own.node().into_iter().chain(own.tap.map(|tap| nodes.len() + tap)) {
            events = self.take(target, route, events);
        }
        // Moving a member may remove the object that it leaves, or create the object that it joins.
        let is_at_top = |node: Option<usize>| node.is_none_or(|node| nodes[node].parent == nodes.len() - 1);
        let is_simple = !own.is_moved || (own.parent == ROOT && is_at_top(own.node()));
        let (cells, at) = (&mut self.cells[route], &mut self.at);
        events &= if is_simple { !cells.seen } else { 0 };
        self.touched.extend((cells.seen == 0 && events != 0).then_some(route));
        cells.seen |= events;

        let plain_string =
            |at| source.plain_string(at).map(|text| (span(text.start, text.end - text.start), text.end + 1));
        let (kind, is_pinned) = match own.step {
            Step::Store(node) if !nodes[node].is_hollow => (nodes[node].kind, nodes[node].is_pinned),
            Step::Open(Some(node)) if nodes[node].kind == Type::Struct && !nodes[node].is_hollow => {
                (Type::Struct, false)
            }
            Step::Mask(_) | Step::Skip => (Type::String, false),
            _ => return,
        };
        let mut filled = match kind {
            Type::Struct if own.is_tapped() => return,
            Type::Struct => cells.fill(at, events, |at| (source.byte(at) == b'{').then_some((0, at + 1))),
            Type::String => cells.fill(at, events, plain_string),
            Type::Int => cells.fill(at, events, |at| plain_word(Type::Int, is_pinned, source.text, at)),
            Type::Float => cells.fill(at, events, |at| plain_word(Type::Float, is_pinned, source.text, at)),
            Type::Timestamp => cells.fill(at, events, |at| plain_time(source, at, is_pinned, clock)),
            Type::Bool | Type::Decimal(..) => {
                cells.fill(at, events, |at| plain_word(kind, is_pinned, source.text, at))
            }
            Type::Json | Type::Date | Type::Binary | Type::List | Type::Map => 0,
        };
        let mut nulls = 0;
        for event in each(events & !filled) {
            let at = self.at[event] as usize;
            let source = Source { text: &source.text[..self.ends[event]], ..source };
            if source.text.get(at..).is_some_and(|rest| rest.starts_with(b"null")) {
                (self.at[event], nulls) = (at as u32 + 4, nulls | 1 << event);
            } else if let Some((word, end)) = self.other_value(source, at, own, nodes, clock) {
                let cells = &mut self.cells[route];
                (cells.starts[event], cells.words[event], self.at[event]) = (at as u32, word, end as u32);
                (cells.rewritten, filled) = (cells.rewritten | 1 << event, filled | 1 << event);
            }
        }
        self.cells[route].filled |= filled;
        if kind == Type::Struct {
            self.wait(Place::first_in(route), route, std::mem::take(&mut filled));
        }
        self.wait(Place::after(route), own.parent, filled | nulls);
    }

    /// Slow path: reads a value that fits its column, and returns its word and its end.
    fn other_value(
        &mut self,
        source: Source<'_>,
        at: usize,
        own: &Route,
        nodes: &[Node],
        clock: &mut lancer_formats::time::Reader,
    ) -> Option<(u64, usize)> {
        let (from, first, skip) =
            (self.rewritten.len(), source.byte(at), || source.skip_value(at, own.depth));
        let end = match (own.step, own.node().map(|node| (nodes[node].kind, &nodes[node]))) {
            (Step::Skip, _) => skip()?,
            (Step::Mask(_), _) if !matches!(first, b'{' | b'[') => skip()?,
            (Step::Mask(_), _) => return None,
            (_, Some((Type::String, column))) if first == b'"' && column.is_wanted => {
                source.unescape(at, &mut self.rewritten)?
            }
            (_, Some((Type::String, _))) if first == b'"' => skip()?,
            (_, Some((Type::Json, column))) if column.is_wanted => {
                skip().inspect(|end| source.write_compact(at..*end, &mut self.rewritten))?
            }
            (_, Some((Type::Json, _))) => skip()?,
            (_, Some((Type::Timestamp, column))) if column.is_pinned && first.is_ascii_digit() => {
                let end = skip()
                    .filter(|end| !lancer_formats::time::is_finer_than_micros(&source.text[at..*end]))?;
                return Some((clock.parse(&source.text[at..end])? as u64, end));
            }
            _ => return None,
        };
        Some((span(from, self.rewritten.len() - from), end))
    }

    /// Stores events that were read completely, starting at the filler's current row. It does not end the rows.
    pub(super) fn store(&self, source: Source<'_>, text: &str, run: Range<usize>, filler: &mut Filler) {
        let row = filler.writer.row;
        for route in self.touched.iter().copied() {
            let (cells, own) = (&self.cells[route], &filler.routes[route]);
            let (filled, step, is_tapped) = (within(cells.filled, &run), own.step, own.is_tapped());
            let value_of = |at: usize| {
                let start = cells.starts[run.start + at] as usize;
                let end = source
                    .plain_string(start)
                    .map(|text| text.end + 1)
                    .or_else(|| source.skip_value(start, 0));
                end.and_then(|end| text.get(start..end)).map_or(Value::Null, Value::Json)
            };
            let mut has_time = false;
            if let Some(node) = own.node() {
                let (column, words) = (&mut filler.writer.nodes[node], &cells.words[run.clone()]);
                column.builder.null.set_from(row, within(cells.seen, &run) & !filled);
                if step != Step::Mask(node) && filled != 0 {
                    self.put(source, column, row, filled, within(cells.rewritten, &run), words);
                    filler.writer.undeclared.set_from(row, if column.is_declared { 0 } else { filled });
                    has_time = column.time_rank != NO_TIME && column.kind != Type::Timestamp;
                    for at in each(if column.time_rank != NO_TIME && !has_time { filled } else { 0 }) {
                        filler.writer.times.note(row + at, column.time_rank, words[at] as i64);
                    }
                }
            }
            for at in each(if is_tapped || has_time || matches!(step, Step::Mask(_)) { filled } else { 0 }) {
                let (value, writer) = (value_of(at), &mut filler.writer);
                writer.row = row + at;
                match step {
                    Step::Mask(node) => filler.store(node, row + at, &value, true),
                    Step::Store(node) if has_time => {
                        writer.times.read(row + at, writer.nodes[node].time_rank, &value, &mut writer.clock)
                    }
                    _ => {}
                }
                is_tapped.then(|| filler.tap(route, &value));
            }
        }
        filler.writer.row = row;
    }

    fn put(
        &self,
        source: Source<'_>,
        column: &mut Node,
        row: usize,
        filled: Events,
        rewritten: Events,
        words: &[u64],
    ) {
        column.builder.valid.set_from(row, filled);
        match column.kind {
            _ if !column.is_wanted => {}
            Type::String | Type::Json => {
                let texts = [source.text, &self.rewritten];
                column.builder.put_texts(each(filled).map(|at| {
                    let text = texts[(rewritten >> at & 1) as usize];
                    (row + at, &text[(words[at] >> 32) as usize..], words[at] as u32 as usize)
                }));
            }
            Type::Decimal(..) => each(filled).for_each(|at| column.put_word(row + at, words[at])),
            Type::Struct => {}
            _ => column.builder.put_words(row, words),
        }
    }
}

impl Cells {
    /// Advances events past their values, and returns the events advanced. `read` returns a value's word and its end.
    #[inline(never)]
    fn fill(
        &mut self,
        at: &mut [u32; EVENTS],
        events: Events,
        mut read: impl FnMut(usize) -> Option<(u64, usize)>,
    ) -> Events {
        let mut filled = events;
        for event in each(events) {
            self.starts[event] = at[event];
            match read(at[event] as usize) {
                Some((word, end)) => (self.words[event], at[event]) = (word, end as u32),
                None => filled &= !(1 << event),
            }
        }
        filled
    }
}

fn span(start: usize, len: usize) -> u64 {
    (start as u64) << 32 | len as u64
}

/// Extracts the bits of a non-empty run, with the run's first event as the lowest bit.
fn within(events: Events, run: &Range<usize>) -> Events {
    events >> run.start & Events::MAX >> (EVENTS - run.len())
}

#[inline(always)]
fn each(mut events: Events) -> impl Iterator<Item = usize> {
    std::iter::from_fn(move || {
        let first = std::num::NonZero::new(events)?.trailing_zeros() as usize;
        events &= events - 1;
        Some(first)
    })
}

/// Returns the subset of `events` that pass a test.
#[inline(always)]
pub(super) fn select(events: Events, mut test: impl FnMut(usize) -> bool) -> Events {
    each(events).fold(0, |passed, event| passed | Events::from(test(event)) << event)
}
