//! `_extra`: the members of an event that have no place in a column, as one JSON object of the same shape.

use std::ops::Range;

use arrow::array::ArrayRef;
use lancer_formats::{Decimals, Value};
use lancer_model::Type;

use super::Node;
use crate::column::Builder;

#[derive(Default)]
pub(crate) struct Extras {
    /// Each member's row, the node of its object, and the span of its key and value in `json`.
    members: Vec<(usize, usize, Range<usize>)>,
    json: Vec<u8>,
}

impl Extras {
    pub(super) fn len(&self) -> usize {
        self.members.len()
    }

    pub(super) fn add(&mut self, row: usize, object: usize, key: &str, value: &Value<'_>) {
        let start = self.json.len();
        _ = serde_json::to_writer(&mut self.json, key);
        self.json.push(b':');
        value.write_json(Decimals::Text, &mut self.json);
        self.members.push((row, object, start..self.json.len()));
    }

    pub(super) fn truncate(&mut self, len: usize) {
        self.members.truncate(len);
        self.json.truncate(self.members.last().map_or(0, |(.., json)| json.end));
    }

    /// Discards the members of the last row.
    pub(super) fn abort(&mut self, row: usize) {
        self.truncate(self.members.partition_point(|(own, ..)| *own < row));
    }

    /// Builds the `_extra` column.
    pub(crate) fn finish(mut self, nodes: &[Node], rows: usize) -> ArrayRef {
        let root = nodes.len() - 1;
        let path = |object: usize| {
            let outward = std::iter::successors(Some(object), |node| Some(nodes[*node].parent));
            let mut path = Vec::from_iter(outward.take_while(|node| *node != root));
            path.reverse();
            path
        };
        self.members.sort_by_cached_key(|(row, object, _)| (*row, path(*object)));
        let mut column = Builder::new(rows, self.json.len());
        for members in self.members.chunk_by(|a, b| a.0 == b.0) {
            column.write_text(members[0].0, |out| {
                let mut open: Vec<usize> = Vec::new();
                out.push(b'{');
                for (position, (_, object, json)) in members.iter().enumerate() {
                    let path = path(*object);
                    let shared = open.iter().zip(&path).take_while(|(a, b)| a == b).count();
                    out.extend(open.drain(shared..).map(|_| b'}'));
                    out.extend((position > 0).then_some(b','));
                    for object in &path[shared..] {
                        _ = serde_json::to_writer(&mut *out, &nodes[*object].key);
                        out.extend_from_slice(b":{");
                    }
                    open = path;
                    out.extend_from_slice(&self.json[json.clone()]);
                }
                out.extend(std::iter::repeat_n(b'}', open.len() + 1));
            });
        }
        column.finish(Type::Json, rows)
    }
}
