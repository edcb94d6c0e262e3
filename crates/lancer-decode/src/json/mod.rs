//! The JSON decoder: the hot loop of the whole product.
//!
//! [`marks`] finds every string's end at once, and [`shapes`] guesses each next key. [`block`] reads the events
//! that are as guessed, many side by side. [`Parser::event`] walks each of the others a single time, writing each
//! value straight into its column: whatever is unusual is dealt with on the spot, and the walk goes on.

mod block;
pub(crate) mod convert;
mod extra;
mod growth;
mod marks;
mod number;
mod shapes;
mod syntax;
mod tree;

use std::ops::Range;

use block::{Block, EVENTS, within};
use convert::Fit;
use extra::{Extra, Key};
use growth::Growth;
use lancer_model::{Schema, TimeSpec, Type};
use marks::Marks;
use number::{MAX_EXACT, Number};
use shapes::{Place, Shapes};
use syntax::Source;
use tree::Node;

use crate::column::{Bits, Builder};
use crate::layout::Layout;
use crate::{Malformed, time};

/// In place of a node: the object ends.
const CLOSE: usize = usize::MAX;
/// In place of a node: a member that has no column, and has been dealt with.
const UNKNOWN: usize = usize::MAX - 1;
/// Fewer events than this are not worth a block.
const MIN_BLOCK: usize = 8;
/// After a block of which most events dropped out, this many are not tried.
const REST_BLOCKS: u32 = 7;

pub(crate) struct Parsed {
    pub(crate) rows: usize,
    /// One for each column of the schema; empty where it is not wanted.
    pub(crate) columns: Vec<Builder>,
    pub(crate) extra: Option<Builder>,
    /// Each row's own time, if times are wanted.
    pub(crate) times: Vec<Option<i64>>,
    pub(crate) malformed: Vec<Malformed>,
    pub(crate) undeclared: Bits,
    pub(crate) any_wrong_type: Bits,
    /// For each column, whether any event had its key.
    pub(crate) present: Vec<bool>,
}

pub(crate) struct Parser {
    nodes: Vec<Node>,
    shapes: Shapes,
    growth: Growth,
    times: time::Reader,
    /// The nodes that may hold an event's time, best first. Empty if it is not wanted.
    time_nodes: Vec<usize>,
    wants_extra: bool,
    /// The row being filled, and where its event lies.
    row: usize,
    event: Range<usize>,
    /// Whether the event is known to be valid JSON, and so may shape the schema.
    is_checked: bool,
    has_undeclared: bool,
    has_wrong_type: bool,
    extras: Vec<Extra>,
    scratch: Vec<u8>,
}

impl Parser {
    pub(crate) fn new(layout: &Layout, time: &TimeSpec) -> Self {
        let nodes = tree::nodes(layout);
        Self {
            shapes: Shapes::new(nodes.len()),
            nodes,
            growth: Growth::new(&layout.schema, time),
            times: time::Reader::new(time.zone.0.clone()),
            time_nodes: if layout.has("_time") { time::columns(time, &layout.schema) } else { Vec::new() },
            wants_extra: layout.has("_extra"),
            row: 0,
            event: 0..0,
            is_checked: false,
            has_undeclared: false,
            has_wrong_type: false,
            extras: Vec::new(),
            scratch: Vec::new(),
        }
    }

    /// Parses events, or returns the larger schema that they need.
    pub(crate) fn parse(&mut self, text: &[u8], spans: &[Range<u32>]) -> Result<Parsed, Schema> {
        let first = spans.first().map_or(0, |span| span.start as usize);
        let text = &text[first..spans.last().map_or(0, |span| span.end as usize)];
        let mut marks = Marks::default();
        marks.scan(text);
        let source = Source { text, marks: &marks };
        // An object starts and ends with ASCII, so one within valid text is valid by itself.
        let all_utf8 = is_utf8(text);
        let mut block = (all_utf8 && spans.len() >= MIN_BLOCK).then(|| Block::new(source, self.nodes.len()));
        let (mut parsed, mut resting) = (self.begin(spans.len(), text.len()), 0_u32);
        let within_text = |span: &Range<u32>| span.start as usize - first..span.end as usize - first;

        for (number, spans) in spans.chunks(EVENTS).enumerate() {
            let (mut whole, mut at) = (0, 0);
            if let Some(block) = block.as_mut().filter(|_| resting == 0) {
                whole = block.read(
                    spans.iter().map(within_text),
                    &self.nodes,
                    &mut self.shapes,
                    &self.times.zone,
                );
                resting =
                    if number > 0 && whole.count_ones() < whole.count_zeros() { REST_BLOCKS } else { 0 };
            } else {
                resting = resting.saturating_sub(1);
            }
            while at < spans.len() {
                let run = at..at + (whole >> at).trailing_ones() as usize;
                match &block {
                    Some(block) if !run.is_empty() => self.add_run(source, block, run.clone(), &mut parsed),
                    _ => {
                        self.event = within_text(&spans[at]);
                        self.add_event(source, all_utf8, number * EVENTS + at, &mut parsed);
                    }
                }
                at = run.end.max(at + 1);
            }
            // The first events show most of what is new, and the rest are read far faster once that has columns.
            if number == 0 && self.growth.is_needed() {
                break;
            }
        }
        let (present, columns) = (self.nodes.iter().map(|node| node.at > 0).collect(), self.take_columns());
        self.growth.take().map_or(Ok(Parsed { rows: self.row, columns, present, ..parsed }), Err)
    }

    /// Adds a row for each of some events that a block has read whole.
    fn add_run(&mut self, source: Source<'_>, block: &Block<'_>, run: Range<usize>, parsed: &mut Parsed) {
        block.store(run.clone(), &mut self.nodes, self.row);
        parsed.undeclared.set_from(self.row, within(block.undeclared, &run));
        self.row += run.len();
        if !self.time_nodes.is_empty() {
            parsed.times.extend(run.map(|event| self.time(source, |_, node| block.start(node, event))));
        }
    }

    /// Adds a row for the current event, unless it is malformed.
    fn add_event(&mut self, source: Source<'_>, all_utf8: bool, position: usize, parsed: &mut Parsed) {
        (self.is_checked, self.has_undeclared, self.has_wrong_type) = (false, false, false);
        self.extras.clear();
        let (start, bytes) = (self.event.start, &source.text[self.event.clone()]);
        if !(all_utf8 || is_utf8(bytes)) || self.event(source).is_none() {
            self.undo_members(self.nodes.len() - 1);
            parsed.malformed.push(Malformed {
                event: position,
                received_ms: 0,
                reason: syntax::explain(bytes),
            });
            return;
        }
        if let Some(extra) = parsed.extra.as_mut().filter(|_| !self.extras.is_empty()) {
            extra.write_text(self.row, |out| extra::write(&mut self.extras, &self.nodes, source, out));
        }
        if !self.time_nodes.is_empty() {
            parsed.times.push(self.time(source, |nodes, node| Some(nodes[node].at).filter(|at| *at > start)));
        }
        parsed.undeclared.set_if(self.row, self.has_undeclared);
        parsed.any_wrong_type.set_if(self.row, self.has_wrong_type);
        self.row += 1;
    }

    fn begin(&mut self, rows: usize, text_bytes: usize) -> Parsed {
        self.row = 0;
        self.shapes.reorder();
        for node in &mut self.nodes {
            node.at = 0;
            if node.is_wanted {
                node.builder =
                    Builder::new(node.kind, rows, text_bytes.min((node.text_per_row * rows as f64) as usize));
            }
        }
        Parsed {
            rows: 0,
            columns: Vec::new(),
            extra: self.wants_extra.then(|| Builder::new(Type::Json, rows, 0)),
            times: Vec::with_capacity(rows),
            malformed: Vec::new(),
            undeclared: Bits::new(rows),
            any_wrong_type: Bits::new(rows),
            present: Vec::new(),
        }
    }

    fn take_columns(&mut self) -> Vec<Builder> {
        let take = |node: &mut Node| {
            node.text_per_row = node.builder.text_bytes() as f64 / self.row.max(1) as f64;
            std::mem::take(&mut node.builder)
        };
        self.nodes.iter_mut().map(take).collect()
    }

    /// Fills the row from the event. `None` if it is not a JSON object.
    #[inline(always)]
    fn event(&mut self, source: Source<'_>) -> Option<()> {
        let root = self.nodes.len() - 1;
        let Range { start, end } = self.event;
        let mut at = Source { text: &source.text[..end], ..source }.skip_space(start);
        (source.byte(at) == b'{').then_some(())?;
        at += 1;

        let (mut object, mut place) = (root, Place::first_in(root));
        while at < end {
            let node;
            (node, at) = match self.shapes.predict(place, source.text, at) {
                Some((node, len)) => (node, at + len),
                None => self.member(source, object, place, at)?,
            };
            match node {
                CLOSE if object == root => {
                    let rest = source.text.get(at..end)?;
                    return rest.iter().all(|byte| b" \n\r\t".contains(byte)).then_some(());
                }
                CLOSE => {
                    let closed = &self.nodes[object];
                    if closed.is_hollow {
                        self.extras.push(Extra { key: Key::Of(object), value: closed.at..at });
                    }
                    (place, object) =
                        (Place::after(object), closed.ancestors.last().copied().unwrap_or(root));
                }
                UNKNOWN => place = Place::after_unknown_in(object),
                _ => {
                    if source.byte(at) <= b' ' {
                        at = source.skip_space(at);
                    }
                    if self.nodes[node].at > start {
                        self.supersede(source, node)?;
                    }
                    let column = &mut self.nodes[node];
                    column.at = at;
                    self.has_undeclared |= !column.is_declared & (source.byte(at) != b'n');
                    if column.kind == Type::Struct && source.byte(at) == b'{' {
                        if column.is_wanted {
                            column.builder.put_present(self.row);
                        }
                        (object, place, at) = (node, Place::first_in(node), at + 1);
                    } else {
                        at = plain_value(column, self.row, source, at)
                            .or_else(|| self.other_value(source, node, at))?;
                        place = Place::after(node);
                    }
                }
            }
        }
        None
    }

    /// Reads what no guess predicted: the end of the object, or the next key. Returns its node, and
    /// where its value starts.
    #[inline(never)]
    fn member(
        &mut self,
        source: Source<'_>,
        object: usize,
        place: Place,
        from: usize,
    ) -> Option<(usize, usize)> {
        let source = self.within_event(source);
        let at = source.skip_space(from);
        let (key, value) = match source.byte(at) {
            b'}' => {
                self.shapes.learn(place, &source.text[from..=at], CLOSE);
                return Some((CLOSE, at + 1));
            }
            _ if place == Place::first_in(object) => source.key(at)?,
            b',' => source.key(source.skip_space(at + 1))?,
            _ => return None,
        };
        self.scratch.clear();
        source.unescape(key.start, &mut self.scratch)?;
        if let Some(node) = self.nodes[object].members.get(&self.scratch[..]) {
            self.shapes.learn(place, &source.text[from..value], *node);
            return Some((*node, value));
        }

        let parent = Some(object).filter(|object| *object != self.nodes.len() - 1);
        let depth = parent.map_or(1, |parent| self.nodes[parent].ancestors.len() + 2);
        let end = source.skip_value(value, depth as u32)?;
        // A null says nothing of a type, and reads back the same as an absent key.
        if source.byte(value) != b'n' {
            self.has_undeclared = true;
            if self.growth.has_room_for(parent, str::from_utf8(&self.scratch).ok()?) {
                self.check_event(source)?;
                self.growth.add(parent, depth, str::from_utf8(&self.scratch).ok()?, source, value);
            }
            if self.wants_extra {
                self.extras.push(Extra { key: Key::Unknown(object, key), value: value..end });
            }
        }
        Some((UNKNOWN, end))
    }

    /// Stores a value that [`plain_value`] did not, and returns where it ends.
    #[inline(never)]
    fn other_value(&mut self, source: Source<'_>, node: usize, at: usize) -> Option<usize> {
        let source = self.within_event(source);
        let (column, row) = (&mut self.nodes[node], self.row);
        if column.kind == Type::String && column.is_wanted && source.byte(at) == b'"' {
            return column.builder.write_text(row, |out| source.unescape(at, out));
        }
        let end = source.skip_value(at, column.ancestors.len() as u32 + 1)?;
        let fit = match (source.byte(at), column.kind) {
            (b'n', _) => return Some(end),
            (_, Type::Json) => Fit::AsWritten,
            (b'{' | b'[', _) => Fit::WrongType,
            (first, kind) => {
                let text = scalar_text(source, at, &mut self.scratch)?;
                convert::fit(kind, column.is_pinned, text, first == b'"', &self.times.zone)
            }
        };
        match fit {
            Fit::Widen => self.check_event(source).map(|()| self.growth.draft().widen(node))?,
            Fit::Pin => self.check_event(source).map(|()| self.growth.draft().pin(node))?,
            Fit::Word(word) if column.is_wanted => column.builder.put_word(row, word),
            Fit::AsWritten if column.is_wanted => {
                column.builder.write_text(row, |out| source.write_compact(at..end, out))
            }
            Fit::Word(_) | Fit::AsWritten => {}
            Fit::WrongType => {
                self.has_wrong_type = true;
                if column.is_wanted {
                    column.builder.put_wrong_type(row);
                }
                self.extras.push(Extra { key: Key::Of(node), value: at..end });
            }
        }
        Some(end)
    }

    /// A key has come again. Its last value is the column's, and the earlier one moves to `_extra`.
    #[cold]
    fn supersede(&mut self, source: Source<'_>, node: usize) -> Option<()> {
        let at = self.nodes[node].at;
        self.extras.push(Extra { key: Key::Of(node), value: at..source.skip_value(at, 0)? });
        self.nodes[node].builder.undo(self.row);
        self.undo_members(node);
        Some(())
    }

    /// Takes back all that this event has put in the columns inside `object`.
    #[cold]
    fn undo_members(&mut self, object: usize) {
        let is_event = object == self.nodes.len() - 1;
        if self.nodes[object].kind != Type::Struct {
            return;
        }
        for node in &mut self.nodes {
            if node.at > self.event.start && (is_event || node.ancestors.contains(&object)) {
                node.at = self.event.start;
                node.builder.undo(self.row);
            }
        }
    }

    /// Fails if the event turns out to be malformed further on, so that it leaves no column behind.
    fn check_event(&mut self, source: Source<'_>) -> Option<()> {
        if !self.is_checked {
            let end = source.skip_value(source.skip_space(self.event.start), 0)?;
            self.is_checked = source.skip_space(end) == self.event.end;
        }
        self.is_checked.then_some(())
    }

    fn within_event<'a>(&self, source: Source<'a>) -> Source<'a> {
        Source { text: &source.text[..self.event.end], ..source }
    }

    /// The event's time. It is read from the event's text, so the type of its column does not matter.
    #[inline(always)]
    fn time(&mut self, source: Source<'_>, start: impl Fn(&[Node], usize) -> Option<usize>) -> Option<i64> {
        let mut present = self.time_nodes.iter().filter_map(|node| start(&self.nodes, *node));
        present.find_map(|at| self.times.parse(scalar_text(source, at, &mut self.scratch)?))
    }
}

fn is_utf8(text: &[u8]) -> bool {
    simdutf8::basic::from_utf8(text).is_ok()
}

/// Stores a value that is just what its column expects, and returns where it ends.
#[inline(always)]
fn plain_value(column: &mut Node, row: usize, source: Source<'_>, at: usize) -> Option<usize> {
    if column.kind == Type::String {
        let text = source.plain_string(at)?;
        if column.is_wanted {
            column.builder.put_text(row, &source.text[text.start..], text.len());
        }
        return Some(text.end + 1);
    }
    let (word, end) = plain_word(column.kind, column.is_pinned, source.text, at)?;
    if column.is_wanted {
        column.builder.put_word(row, word);
    }
    Some(end)
}

/// The bits of a number or a boolean that is just what a column expects, and where it ends.
#[inline(always)]
fn plain_word(kind: Type, is_pinned: bool, text: &[u8], at: usize) -> Option<(u64, usize)> {
    match kind {
        Type::Int | Type::Float => match (kind, number::parse(text, at)?) {
            (Type::Int, (Number::Int(value), end)) if value.unsigned_abs() <= MAX_EXACT || is_pinned => {
                Some((value as u64, end))
            }
            (Type::Float, (Number::Float(value), end)) => Some((value.to_bits(), end)),
            (Type::Float, (Number::Int(value), end)) if value.unsigned_abs() <= MAX_EXACT => {
                Some(((value as f64).to_bits(), end))
            }
            _ => None,
        },
        Type::Bool => match text.get(at..)? {
            [b't', b'r', b'u', b'e', ..] => Some((1, at + 4)),
            [b'f', b'a', b'l', b's', b'e', ..] => Some((0, at + 5)),
            _ => None,
        },
        Type::String | Type::Timestamp | Type::Json | Type::Struct => None,
    }
}

/// A string's contents, or any other value as it is written.
#[inline(always)]
fn scalar_text<'a>(source: Source<'a>, at: usize, scratch: &'a mut Vec<u8>) -> Option<&'a [u8]> {
    let mark = source.marks.next(at + 1);
    match (source.byte(at), source.byte(mark)) {
        (b'"', b'"') => Some(&source.text[at + 1..mark]),
        (b'"', _) => {
            scratch.clear();
            source.unescape(at, scratch).map(|_| &scratch[..])
        }
        _ => Some(&source.text[at..source.skip_value(at, 0)?]),
    }
}
