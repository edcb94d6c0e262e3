//! Schema inference: what a run of events needs that the schema lacks.

use foldhash::HashSet;
use lancer_model::{MAX_COLUMNS, Schema, TimeSpec, Type};

use super::number::{self, Number};
use super::syntax::Source;
use crate::time;

/// Objects nested deeper than this are kept as JSON text.
const MAX_STRUCT_DEPTH: usize = 8;
/// A longer key is data, not a name.
const MAX_KEY_BYTES: usize = 255;

pub(super) struct Growth {
    known: Schema,
    time: TimeSpec,
    /// The larger schema, once there is a need for one.
    draft: Option<Schema>,
    added: HashSet<(Option<usize>, String)>,
}

impl Growth {
    pub(super) fn new(known: &Schema, time: &TimeSpec) -> Self {
        Self { known: known.clone(), time: time.clone(), draft: None, added: HashSet::default() }
    }

    pub(super) fn draft(&mut self) -> &mut Schema {
        self.draft.get_or_insert_with(|| self.known.clone())
    }

    pub(super) fn is_needed(&self) -> bool {
        self.draft.is_some()
    }

    pub(super) fn take(&mut self) -> Option<Schema> {
        self.added.clear();
        self.draft.take()
    }

    /// Whether a key that has no column could be given one. The time field always can.
    pub(super) fn has_room_for(&self, parent: Option<usize>, key: &str) -> bool {
        let columns = self.known.columns().len() + self.added.len();
        let is_time =
            || columns < MAX_COLUMNS + 10 && parent.is_none() && time::rank(&self.time, key).is_some();
        key.len() <= MAX_KEY_BYTES && (columns < MAX_COLUMNS || is_time()) && !key.contains(char::is_control)
    }

    /// Adds a column for a key whose first value, which is not null, is at `at`.
    pub(super) fn add(
        &mut self,
        parent: Option<usize>,
        depth: usize,
        key: &str,
        source: Source<'_>,
        at: usize,
    ) {
        if !self.has_room_for(parent, key) || !self.added.insert((parent, key.to_owned())) {
            return;
        }
        let kind = match (source.byte(at), number::parse(source.text, at)) {
            (_, Some((Number::Int(_), _))) => Type::Int,
            (_, Some((Number::Float(_), _))) => Type::Float,
            // Only text can keep every digit of a huge integer.
            (b'"', _) | (_, Some((Number::Huge, _))) => Type::String,
            (b't' | b'f', _) => Type::Bool,
            (b'{', _) if depth <= MAX_STRUCT_DEPTH => Type::Struct,
            _ => Type::Json,
        };
        self.draft().add(parent, key, kind);
    }
}
