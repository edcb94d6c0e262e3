mod blocks;
mod cases;
mod refits;
mod routes;
mod types;

use arrow::json::writer::{JsonArray, WriterBuilder};
use serde_json::Value;

use super::*;

pub(crate) const RECEIVED_MS: i64 = 1_796_112_000_000;

/// A stream's decoder, which registers whatever columns its events need.
pub(crate) struct Fixture {
    pub(crate) schema: Schema,
    time: TimeSpec,
    parser: Parser,
    transform: Option<Arc<Transform>>,
    projection: Projection,
    decoder: Option<Decoder>,
}

impl Fixture {
    fn new() -> Self {
        let (schema, time) = Default::default();
        Self {
            schema,
            time,
            parser: Parser::JSON,
            transform: None,
            projection: Projection::All,
            decoder: None,
        }
    }

    /// The fixture for a stream with this spec. Any mask's key is `k`.
    pub(crate) fn of(spec: Value) -> Self {
        let (spec, mut schema) =
            (serde_json::from_value::<lancer_model::StreamSpec>(spec).unwrap(), Schema::default());
        schema.declare(&spec.schema, &spec.format, &spec.transform).unwrap();
        let parser = Parser::new(&spec.format, spec.transform.allows_copies(&spec.format)).unwrap();
        Self {
            schema,
            parser,
            transform: Transform::new(&spec, |_| Ok("k".into())).unwrap(),
            time: spec.time,
            ..Self::new()
        }
    }

    /// The rows of these events, without the columns that say where they came from.
    pub(crate) fn own_columns(&mut self, events: &[impl AsRef<[u8]>]) -> Value {
        let mut rows = as_json(&self.decode(events));
        for row in rows.iter_mut().filter_map(Value::as_object_mut) {
            row.retain(|name, _| !["_time", "_received", "_producer", "_seq"].contains(&name.as_str()));
        }
        rows.into()
    }

    /// Each column's dotted name and type.
    fn types(&self) -> String {
        let each = self
            .schema
            .columns()
            .iter()
            .enumerate()
            .map(|(at, column)| format!("{} {}", self.schema.path(at), column.kind));
        Vec::from_iter(each).join(", ")
    }

    pub(crate) fn decode(&mut self, events: &[impl AsRef<[u8]>]) -> Rows {
        let mut text = b"junk".to_vec();
        let span = |event: &[u8]| {
            text.extend_from_slice(event);
            (text.len() - event.len()) as u32..text.len() as u32
        };
        let spans: Vec<_> = events.iter().map(AsRef::as_ref).map(span).collect();
        let provenance =
            [Provenance { events: events.len(), received_ms: RECEIVED_MS, producer: 0xab, first_seq: 100 }];
        let input = Input { text: &text, spans: &spans, provenance: &provenance };

        let new = |fixture: &Self| {
            Decoder::transforming(
                &fixture.schema,
                &fixture.time,
                &fixture.projection,
                fixture.transform.clone(),
            )
        };
        let mut decoder = self.decoder.take().unwrap_or_else(|| new(self));
        let rows = decoder.decode_as(&self.parser, input, &[]).unwrap_or_else(|Outgrown(schema)| {
            self.schema = schema;
            decoder = new(self);
            decoder.decode_as(&self.parser, input, &[]).expect("the schema that a decoder asks for is enough")
        });
        self.decoder = Some(decoder);
        rows
    }
}

/// Each row as a JSON object, without its nulls.
fn as_json(rows: &Rows) -> Vec<Value> {
    let mut writer = WriterBuilder::new().build::<_, JsonArray>(Vec::new());
    writer.write(&rows.batch).unwrap();
    writer.finish().unwrap();
    serde_json::from_slice(&writer.into_inner()).unwrap()
}
