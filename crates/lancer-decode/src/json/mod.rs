//! JSON events: the hot loop of the whole product.
//!
//! [`marks`] finds every string's end at once, and [`shapes`] guesses each next key. [`block`] reads the events
//! that are as guessed, many side by side. [`walk`] reads each of the others a single time, straight into its columns.
//! What is left, such as an event with a key twice, is parsed and transformed whole.

mod block;
mod marks;
mod repair;
mod shapes;
mod syntax;
mod walk;

use std::ops::Range;

use block::{Block, EVENTS};
use lancer_formats::{Labels, Members, Value};
use lancer_model::Type;
use marks::Marks;
pub(crate) use repair::repair;
use shapes::Shapes;
use syntax::Source;
use walk::Walker;

use crate::filler::Filler;
use crate::number::{self, MAX_EXACT, Number};
use crate::transform::{ROOT, Step};
use crate::{Input, formats};

/// A sentinel route that means the end of the object.
const CLOSE: usize = usize::MAX;
/// Fewer events than this are not worth a block.
const MIN_BLOCK: usize = 8;
/// After most of a block's events drop out, the fast path is skipped for this many blocks.
const REST_BLOCKS: u32 = 15;

/// What is kept from one run of events to the next.
#[derive(Default)]
pub(crate) struct Memory {
    shapes: Shapes,

    block: Block,
    resting: u32,
}

/// A fallback that adds the row of an event that is not a JSON object.
pub(crate) type Otherwise<'f, 'a> = &'f mut dyn FnMut(formats::Event<'a>, &mut Filler);

/// One event: where its JSON lies, where its prefix starts, and its batch's labels.
struct Event<'a> {
    received_ms: i64,
    json: Range<usize>,
    start: usize,
    labels: &'a Labels,
}

impl<'a> Event<'a> {
    fn prefix<'t>(&self, text: &'t [u8]) -> &'t [u8] {
        text.get(self.start..self.json.start.saturating_sub(1)).unwrap_or_default()
    }
}

/// Passes each event to a filler. An event that is not an object is malformed, unless there is a fallback for it.
pub(crate) fn fill<'a>(
    input: Input<'a>,
    labels: &'a [&'a Labels],
    filler: &mut Filler,
    memory: &mut Memory,
    mut otherwise: Option<Otherwise<'_, 'a>>,
) {
    // The marks are an eighth of the text, which is too much for each of many decoders to keep.
    let (Memory { shapes, block, resting }, marks) = (memory, &mut Marks::default());
    let first = input.spans.first().map_or(0, |span| span.start as usize);
    let text = &input.text[first..first + input.text_bytes()];
    marks.scan(text);
    shapes.reorder();
    // An object starts and ends with ASCII, so one within valid text is valid by itself.
    let (source, valid) = (Source { text, marks }, simdutf8::basic::from_utf8(text).ok());
    let in_blocks = valid.filter(|_| input.spans.len() >= MIN_BLOCK && !filler.takes_whole());
    let label_nodes = in_blocks.and_then(|_| label_nodes(labels, filler));

    let mut events = input.runs(labels).flat_map(|(spans, run, labels)| {
        spans.iter().map(move |span| {
            let (start, end) = (span.start as usize - first, span.end as usize - first);
            Event {
                json: end - labels.split(&text[start..end]).1.len()..end,
                start,
                labels,
                received_ms: run.received_ms,
            }
        })
    });
    let mut some = Vec::with_capacity(EVENTS);
    for number in 0..input.spans.len().div_ceil(EVENTS) {
        some.clear();
        some.extend(events.by_ref().take(EVENTS));
        let (mut whole, mut at) = (0, 0);
        if let Some(label_nodes) = label_nodes.as_ref().filter(|_| *resting == 0) {
            whole =
                block.read(source, some.iter().map(|event| event.json.clone()), label_nodes, filler, shapes);
            *resting =
                if number > 0 && 2 * (whole.count_ones() as usize) < some.len() { REST_BLOCKS } else { 0 };
        } else {
            *resting = resting.saturating_sub(1);
        }
        while at < some.len() {
            let run = at..at + (whole >> at).trailing_ones() as usize;
            match valid {
                Some(valid) if !run.is_empty() => {
                    block.store(source, valid, run.clone(), filler);
                    add_labels(&some[run.clone()], text, filler);
                }
                _ => {
                    let (event, bytes) = (&some[at], &text[some[at].json.clone()]);
                    let is_added = bytes.trim_ascii_start().starts_with(b"{")
                        && add_event(source, valid, event, filler, shapes).is_some();
                    match &mut otherwise {
                        _ if is_added => {}
                        Some(add) => add(
                            formats::Event {
                                bytes,
                                received_ms: event.received_ms,
                                labels: event.labels,
                                prefix: event.prefix(text),
                            },
                            filler,
                        ),
                        None => filler.reject(syntax::explain(bytes)),
                    }
                }
            }
            at = run.end.max(at + 1);
        }
    }
}

/// The nodes that labels go to. `None` if a label might force its row to be rolled back.
fn label_nodes(all: &[&Labels], filler: &mut Filler) -> Option<Vec<usize>> {
    let mut nodes = Vec::new();
    for labels in all.chunk_by(|a, b| a == b).map(|same| same[0]) {
        if labels.json_words != 0 {
            return None;
        }
        let first = nodes.len();
        for key in labels.constants.iter().map(|(key, _)| key).chain(&labels.prefix) {
            let route = filler.routes.member(ROOT, key, &filler.writer.nodes)?;
            match filler.routes[route].step {
                Step::Skip if !filler.routes[route].is_tapped() => {}
                Step::Store(node) | Step::Mask(node) if !nodes[first..].contains(&node) => nodes.push(node),
                _ => return None,
            }
        }
    }
    nodes.sort_unstable();
    nodes.dedup();
    Some(nodes)
}

/// Adds labels to some events' rows, and ends the rows. A batch's own labels are constant, so each is looked up once.
fn add_labels(events: &[Event<'_>], text: &[u8], filler: &mut Filler) {
    let mut row = filler.writer.row;
    let mut put = |key: &str, value: &str, rows: Range<usize>| {
        let Some(route) = filler.routes.member(ROOT, key, &filler.writer.nodes) else { return };
        for row in rows {
            filler.writer.row = row;
            filler.put(route, row, &Value::Text(value.into()));
        }
    };
    for same in events.chunk_by(|a, b| std::ptr::eq(a.labels, b.labels)) {
        let labels = same[0].labels;
        labels.constants.iter().for_each(|(key, value)| put(key, value, row..row + same.len()));
        for (event, row) in same.iter().zip(row..).filter(|_| !labels.prefix.is_empty()) {
            labels.words(event.prefix(text)).for_each(|(key, word)| put(key, word, row..row + 1));
        }
        row += same.len();
    }
    filler.writer.row = row;
}

/// Adds a row for one event, unless it is malformed.
fn add_event(
    source: Source<'_>,
    valid: Option<&str>,
    event: &Event<'_>,
    filler: &mut Filler,
    shapes: &mut Shapes,
) -> Option<()> {
    let json = valid
        .and_then(|valid| valid.get(event.json.clone()))
        .or_else(|| simdutf8::basic::from_utf8(&source.text[event.json.clone()]).ok())?;
    let mut labels = Members::default();
    if !event.labels.is_empty() {
        event.labels.add_to(event.prefix(source.text), &mut labels);
    }
    if !filler.takes_whole() {
        if Walker::new(source, json, event.json.start, filler, shapes)
            .event()
            .and_then(|()| filler.put_fields(&labels))
            .is_some()
        {
            filler.writer.row += 1;
            return Some(());
        }
        filler.abort_row();
    }
    let mended = (!source.is_object(event.json.clone())).then(|| repair::repair(json));
    let mut fields = mended.as_ref().map_or(Some(json), Option::as_deref).and_then(Members::parse)?;
    fields.0.append(&mut labels.0);
    filler.add_whole(fields);
    Some(())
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
        Type::Decimal(precision, scale) => {
            number::short_decimal(text, at, precision, scale).map(|(digits, end)| (digits as u64, end))
        }
        _ => None,
    }
}

/// Like `plain_word`, for a time in a string.
#[inline(always)]
fn plain_time(
    source: Source<'_>,
    at: usize,
    is_pinned: bool,
    clock: &mut lancer_formats::time::Reader,
) -> Option<(u64, usize)> {
    use lancer_formats::time::{is_exact, is_finer_than_micros};
    let span = source.plain_string(at)?;
    let text = &source.text[span.clone()];
    (is_exact(text) || (is_pinned && !is_finer_than_micros(text))).then_some(())?;
    Some((clock.parse(text)? as u64, span.end + 1))
}
