//! The row writer: every format's values go through it into their columns, or into `_extra`.
//!
//! It has a node for each column. A value is put at a node and a place, and a row is then ended or rolled back.

mod convert;
mod extra;

pub(crate) use convert::{Fit, fit};
pub(crate) use extra::Extras;
use foldhash::{HashMap, HashSet};
pub(crate) use lancer_formats::time::{NO_TIME, Times};
use lancer_formats::{Decimals, Members, Value, time};
use lancer_model::{Schema, TimeSpec, Type};

use crate::column::{Bits, Builder};
use crate::infer::Growth;
use crate::layout::Layout;
use crate::number::places;

pub(crate) struct Node {
    pub(crate) kind: Type,
    pub(crate) is_pinned: bool,
    pub(crate) is_declared: bool,
    pub(crate) is_wanted: bool,
    pub(crate) is_hollow: bool,
    /// Whether it is inside a list or a map.
    pub(crate) is_repeated: bool,
    /// Its rank as a source of the event's time, if times are wanted.
    pub(crate) time_rank: u8,
    pub(crate) parent: usize,
    pub(crate) key: Box<str>,
    /// The nodes inside a struct, and the one inside a list or a map.
    pub(crate) members: HashMap<Box<str>, usize>,
    pub(crate) item: Option<usize>,
    pub(crate) builder: Builder,
    /// A map's keys.
    pub(crate) keys: Builder,
    /// By row, the text of the values that the column does not hold as they were written.
    pub(crate) written: Vec<(usize, String)>,
    /// Whether every value's text is kept in `written`.
    pub(crate) keeps_spelling: bool,
    /// The places below this have been given a value, or passed.
    pub(crate) next: usize,
    /// The position of the last member with its key, in the object that is being put.
    last_member: usize,
    /// How much text each row held last time.
    text_per_row: f64,
}

pub(crate) struct Writer {
    /// Node `n` is column `n`. The last node is the event.
    pub(crate) nodes: Vec<Node>,
    /// The row being filled.
    pub(crate) row: usize,
    pub(crate) times: Times,
    pub(crate) clock: time::Reader,
    /// The members for `_extra`. `None` unless that column is wanted.
    pub(crate) extras: Option<Extras>,
    pub(crate) undeclared: Bits,
    pub(crate) any_wrong_type: Bits,
    pub(crate) growth: Growth,
    /// `Some` once the current list or map has a value with no place in its columns. True if a value has the wrong type.
    pub(crate) spoiled: Option<bool>,
    room: String,
}

impl Writer {
    pub(crate) fn new(layout: &Layout, time: &TimeSpec) -> Self {
        let (schema, root) = (&layout.schema, layout.schema.columns().len());
        let node = |kind, key: &str, parent| {
            let (members, builder, keys) = Default::default();
            Node {
                kind,
                is_pinned: false,
                is_declared: false,
                is_wanted: false,
                is_hollow: false,
                is_repeated: false,
                time_rank: NO_TIME,
                parent,
                key: key.into(),
                members,
                item: None,
                builder,
                keys,
                written: Vec::new(),
                keeps_spelling: false,
                next: 0,
                last_member: 0,
                text_per_row: 0.0,
            }
        };
        let columns = schema.columns().iter().enumerate().map(|(at, column)| Node {
            is_pinned: column.pinned,
            is_declared: column.declared,
            is_wanted: layout.wanted[at],
            is_hollow: layout.hollow[at],
            is_repeated: schema.is_repeated(at),
            ..node(column.kind, &column.key, column.parent.unwrap_or(root))
        });
        let mut nodes: Vec<_> = columns.chain([node(Type::Struct, "", root)]).collect();
        for at in 0..root {
            let (key, parent) = (nodes[at].key.clone(), nodes[at].parent);
            match nodes[parent].kind {
                Type::Struct => _ = nodes[parent].members.insert(key, at),
                _ => nodes[parent].item = Some(at),
            }
        }
        let times = if layout.has("_time") { time::columns(time, schema) } else { Vec::new() };
        times.into_iter().for_each(|(rank, at)| nodes[at].time_rank = rank);
        let (times, undeclared, any_wrong_type, spoiled, room) = Default::default();
        Self {
            nodes,
            row: 0,
            times,
            clock: time::Reader::new(time.zone.0.clone()),
            extras: layout.has("_extra").then(Extras::default),
            undeclared,
            any_wrong_type,
            growth: Growth::new(schema, time),
            spoiled,
            room,
        }
    }

    pub(crate) fn root(&self) -> usize {
        self.nodes.len() - 1
    }

    /// Resets the writer for up to `rows` rows from `text_bytes` of events.
    pub(crate) fn begin(&mut self, rows: usize, text_bytes: usize) {
        (self.row, self.times, self.undeclared, self.any_wrong_type) =
            (0, Times::new(rows), Bits::default(), Bits::default());
        self.extras.iter_mut().for_each(|extras| *extras = Extras::default());
        self.growth.clear();
        for node in &mut self.nodes {
            let text_bytes = text_bytes.min((node.text_per_row * rows as f64) as usize);
            (node.builder, node.keys, node.next) = (Builder::new(rows, text_bytes), Builder::default(), 0);
            node.written.clear();
        }
    }

    /// Takes a column out, and remembers how much room it needed.
    pub(crate) fn take_column(&mut self, node: usize) -> Builder {
        let node = &mut self.nodes[node];
        node.text_per_row = node.builder.text_bytes() as f64 / self.row.max(1) as f64;
        std::mem::take(&mut node.builder)
    }

    /// The schema that the values so far need, if that is larger than this one.
    pub(crate) fn larger_schema(&mut self) -> Option<Schema> {
        self.growth.take(&|column| self.nodes[column].builder.valid.any())
    }

    /// Rolls back everything that has been put in the current row.
    pub(crate) fn abort_row(&mut self) {
        let (row, root) = (self.row, self.root());
        for at in 0..root {
            let outer = self.nodes[at].parent;
            // A container comes before what is in it, and has just been told where its places end.
            let place = match self.nodes[outer].kind {
                _ if !self.nodes[at].is_repeated => row,
                Type::Struct => self.nodes[outer].next,
                _ => self.nodes[outer].builder.items(),
            };
            let node = &mut self.nodes[at];
            node.builder.truncate(place);
            node.keys.truncate(node.builder.items());
            node.next = place;
            while node.written.pop_if(|(own, _)| *own == row).is_some() {}
        }
        self.extras.iter_mut().for_each(|extras| extras.abort(row));
        self.undeclared.truncate(row);
        self.any_wrong_type.truncate(row);
        self.times.clear(row);
        self.spoiled = None;
    }

    /// Claims a node's place for a value. `None` if the place already has a value.
    #[inline(always)]
    pub(crate) fn claim(&mut self, node: usize, place: usize) -> Option<()> {
        (std::mem::replace(&mut self.nodes[node].next, place + 1) <= place).then_some(())
    }

    /// Makes the structs around a node present in the row.
    pub(crate) fn put_ancestors(&mut self, mut node: usize) {
        while self.nodes[node].parent != self.root() {
            node = self.nodes[node].parent;
            self.nodes[node].builder.valid.set(self.row);
        }
    }

    /// Stores a value, converted if that loses nothing. What does not fit goes to `_extra`.
    #[inline(always)]
    pub(crate) fn put(&mut self, node: usize, place: usize, value: &Value<'_>) {
        let column = &mut self.nodes[node];
        if value.is_null() {
            return column.builder.null.set(place);
        } else if !column.is_declared {
            self.undeclared.set(self.row);
        }
        match (column.kind, value) {
            (Type::String, Value::Text(text) | Value::Quoted(text) | Value::Untyped(text))
                if column.time_rank == NO_TIME =>
            {
                column.put_text(place, text.as_bytes())
            }
            (Type::Struct | Type::List | Type::Map, _) => self.put_container(node, place, value),
            _ => self.put_scalar(node, place, value),
        }
    }

    #[inline(never)]
    fn put_scalar(&mut self, node: usize, place: usize, value: &Value<'_>) {
        let Self { nodes, clock, room, .. } = self;
        let (column, mut spelled) = (&mut nodes[node], None);
        let fit = convert::typed(column.kind, column.is_pinned, value, clock).unwrap_or_else(|| {
            spelled = value.spell(room);
            spelled.map_or(Fit::WrongType, |(text, source)| {
                fit(column.kind, column.is_pinned, text, source, clock)
            })
        });
        match fit {
            _ if column.kind == Type::Json && column.is_wanted => {
                column.builder.write_text(place, |out| value.write_json(Decimals::Text, out))
            }
            _ if column.kind == Type::Json => column.builder.valid.set(place),
            Fit::Word(word) | Fit::Near(word) => column.put_word(place, word),
            Fit::Digits(digits) => column.builder.put_decimal(place, digits),
            Fit::Bytes(ref bytes) => column.put_text(place, bytes),
            Fit::AsWritten => column.put_text(place, spelled.map_or("", |(text, _)| text).as_bytes()),
            Fit::Widen(kind) => self.growth.draft().widen(node, kind),
            Fit::Pin => self.growth.draft().pin(node),
            Fit::WrongType => {}
        }
        let (kind, rank) = (column.kind, column.time_rank);
        match fit {
            Fit::Word(micros) | Fit::Near(micros) if kind == Type::Timestamp => {
                self.times.note(self.row, rank, micros as i64)
            }
            _ => self.times.read(self.row, rank, value, clock),
        }
        // `1.9` may be a version, which `1.90` is not.
        let is_respelled = matches!((kind, value), (Type::Decimal(_, scale), Value::Untyped(text)) if !column.is_pinned && places(text) != Some(scale));
        let is_kept = kind != Type::Json && (is_respelled || matches!(fit, Fit::Near(_) | Fit::WrongType));
        // No float column holds an infinity, because some sinks cannot. Rules find it in the text.
        let is_infinity = kind == Type::Float
            && is_kept
            && spelled.is_some_and(|(text, _)| text.parse().is_ok_and(f64::is_infinite));
        let is_wrong_type = matches!(fit, Fit::WrongType) && !is_infinity;
        if column.keeps_spelling || (is_kept && !is_wrong_type) {
            column.note_written(self.row, value);
        }
        if is_kept {
            self.keep(node, value, is_wrong_type);
        }
    }

    #[inline(never)]
    fn put_container(&mut self, node: usize, place: usize, value: &Value<'_>) {
        let (opened, kind) = (value.opened(), self.nodes[node].kind);
        let kept_before = self.extras.as_ref().map_or(0, Extras::len);
        match (kind, opened.as_ref().unwrap_or(value)) {
            (Type::Struct, Value::Object(members) | Value::Map(members)) => {
                self.nodes[node].builder.valid.set(place);
                self.put_members(node, place, members);
            }
            (Type::List, Value::List(items)) => self.put_items(node, place, items.iter()),
            (Type::Map, Value::Object(Members(entries)) | Value::Map(Members(entries))) => {
                // Parquet's readers refuse a key that comes twice.
                let mut later = HashSet::default();
                let last = Vec::from_iter(entries.iter().rev().filter(|(key, _)| later.insert(key)));
                let column = &mut self.nodes[node];
                for ((key, _), at) in last.iter().rev().zip(column.builder.items()..) {
                    column.keys.put_text(at, key.as_bytes(), key.len());
                }
                self.spoiled = self.spoiled.or((last.len() < entries.len()).then_some(false));
                self.put_items(node, place, last.iter().rev().map(|(_, value)| value));
            }
            _ => {
                self.times.read(self.row, self.nodes[node].time_rank, value, &mut self.clock);
                return self.keep(node, value, true);
            }
        }
        let column = &self.nodes[node];
        let spoiled = self.spoiled.take_if(|_| !column.is_repeated);
        if column.is_hollow {
            self.extras.iter_mut().for_each(|extras| extras.truncate(kept_before));
        }
        if column.is_hollow || spoiled.is_some() {
            self.keep(node, value, spoiled == Some(true));
        }
    }

    fn put_items<'a>(&mut self, node: usize, place: usize, items: impl Iterator<Item = &'a Value<'a>>) {
        let mut end = self.nodes[node].builder.items();
        for value in items {
            match self.nodes[node].item {
                Some(item) => self.put(item, end, value),
                None => self.growth.see_item(node, value, self.row),
            }
            end += 1;
        }
        self.nodes[node].builder.put_items(place, end);
    }

    /// Stores an object's members. If a key comes twice, the column gets the last value, and `_extra` the others.
    pub(crate) fn put_members(&mut self, object: usize, place: usize, Members(members): &Members<'_>) {
        let nodes =
            Vec::from_iter(members.iter().map(|(key, _)| self.nodes[object].members.get(&**key).copied()));
        for (position, node) in nodes.iter().enumerate() {
            node.iter().for_each(|node| self.nodes[*node].last_member = position);
        }
        for (position, ((key, value), node)) in members.iter().zip(nodes).enumerate() {
            match node {
                Some(node) if self.nodes[node].last_member == position => self.put(node, place, value),
                Some(_) if value.is_null() => {}
                Some(node) => self.keep(node, value, false),
                None => self.put_unknown(object, key, value),
            }
        }
    }

    /// Keeps a member that has no column, and notes that it could use one.
    pub(crate) fn put_unknown(&mut self, object: usize, key: &str, value: &Value<'_>) {
        // A null says nothing of a type, and reads back the same as an absent key.
        if value.is_null() {
            return;
        }
        self.undeclared.set(self.row);
        self.growth.see_member(Some(object).filter(|object| *object != self.root()), key, value, self.row);
        match &mut self.extras {
            _ if self.nodes[object].is_repeated => self.spoiled = self.spoiled.or(Some(false)),
            Some(extras) => extras.add(self.row, object, key, value),
            None => {}
        }
    }

    /// Keeps a value in `_extra`. A value inside a list or a map has no path there, so the whole container is kept at its
    /// end.
    fn keep(&mut self, node: usize, value: &Value<'_>, is_wrong_type: bool) {
        let column = &mut self.nodes[node];
        if column.is_repeated {
            return self.spoiled = self.spoiled.max(Some(is_wrong_type));
        } else if is_wrong_type {
            column.note_written(self.row, value);
            column.builder.wrong_type.set(self.row);
            self.any_wrong_type.set(self.row);
        }
        self.extras.iter_mut().for_each(|extras| extras.add(self.row, column.parent, &column.key, value));
    }
}

impl Node {
    fn note_written(&mut self, row: usize, value: &Value<'_>) {
        if self.is_wanted && !self.is_repeated {
            let text =
                value.spell(&mut String::new()).map(|(text, _)| text.to_owned()).unwrap_or_else(|| {
                    let mut json = Vec::new();
                    value.write_json(Decimals::Number, &mut json);
                    String::from_utf8_lossy(&json).into_owned()
                });
            self.written.push((row, text));
        }
    }

    #[inline(always)]
    pub(crate) fn put_word(&mut self, place: usize, word: u64) {
        match self.kind {
            _ if !self.is_wanted => self.builder.valid.set(place),
            Type::Decimal(..) => self.builder.put_decimal(place, (word as i64).into()),
            _ => self.builder.put_word(place, word),
        }
    }

    #[inline(always)]
    fn put_text(&mut self, place: usize, text: &[u8]) {
        if self.is_wanted { self.builder.put_bytes(place, text) } else { self.builder.valid.set(place) }
    }
}
