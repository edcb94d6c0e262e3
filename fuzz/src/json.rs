//! Every value that `serde_json` finds in an event can be read back from its column, or from `_extra`.

use arrow::json::writer::{JsonArray, WriterBuilder};
use lancer_decode::{Decoder, Input, Outgrown, Parser, Projection, Provenance, Rows};
use lancer_model::{Schema, TimeSpec, Type};
use serde_json::{Map, Value};

/// Each line is an event. They are decoded twice, so that the second time their shapes are predicted.
pub fn json(input: &[u8]) {
    let (events, mut agreement) = (Vec::from_iter(input.split(|byte| *byte == b'\n')), Agreement::default());
    agreement.check(&events[..events.len() / 2]);
    agreement.check(&events);
}

/// A stream's decoder, which registers whatever columns its events need.
pub(crate) struct Stream {
    pub(crate) schema: Schema,
    projection: Projection,
    decoder: Option<Decoder>,
}

impl Stream {
    pub(crate) fn new(projection: Projection) -> Self {
        Self { schema: Schema::default(), projection, decoder: None }
    }

    pub(crate) fn decode(&mut self, events: &[impl AsRef<[u8]>]) -> Rows {
        self.decode_as(&Parser::JSON, events)
    }

    pub(crate) fn decode_as(&mut self, parser: &Parser, events: &[impl AsRef<[u8]>]) -> Rows {
        let (mut text, mut spans) = (b"junk".to_vec(), Vec::new());
        for event in events.iter().map(AsRef::as_ref) {
            spans.push(text.len() as u32..(text.len() + event.len()) as u32);
            text.extend_from_slice(event);
        }
        // So that a read past the end is one past the allocation.
        text.shrink_to_fit();
        let run = Provenance { events: events.len(), received_ms: crate::NOW_MS, producer: 1, first_seq: 0 };
        let input = Input { text: &text, spans: &spans, provenance: &[run] };
        let new = |schema: &Schema| Decoder::new(schema, &TimeSpec::default(), &self.projection);
        let decoded = self.decoder.get_or_insert_with(|| new(&self.schema)).decode_as(parser, input, &[]);
        decoded.unwrap_or_else(|Outgrown(schema)| {
            self.schema = schema;
            self.decoder
                .insert(new(&self.schema))
                .decode_as(parser, input, &[])
                .expect("the schema that it asked for is enough")
        })
    }
}

/// One stream, as a reader of all its columns sees it, and as one of a few.
pub struct Agreement {
    all: Stream,
    few: Stream,
}

impl Default for Agreement {
    fn default() -> Self {
        let few = Projection::Only(["b".into(), "_seq".into()].into());
        Self { all: Stream::new(Projection::All), few: Stream::new(few) }
    }
}

impl Agreement {
    /// Decodes more of its events, and returns how many were rows.
    pub fn check(&mut self, events: &[impl AsRef<[u8]>]) -> usize {
        let (rows, projected) = (self.all.decode(events), self.few.decode(events));
        let (mut decoded, mut malformed) = (as_json(&rows).into_iter(), rows.malformed.iter());
        for (position, event) in events.iter().map(AsRef::as_ref).enumerate() {
            let shown = String::from_utf8_lossy(event);
            let parsed = serde_json::from_slice(event);
            // What is nearly JSON is mended, and has tests of its own.
            let may_be_mended = parsed.is_err()
                && ["\\ud", "\\uD", "NaN", "Infinity"].iter().any(|text| shown.contains(text));
            if may_be_mended && malformed.clone().next().is_none_or(|bad| bad.event != position) {
                assert_eq!(decoded.next().expect(&shown)["_seq"], position, "{shown}");
            } else if let Ok(Value::Object(expected)) = parsed {
                let row = decoded.next().expect(&shown);
                assert_eq!(row["_seq"], position, "{shown}");
                let extra = row["_extra"].as_str().map(members).unwrap_or_default();
                let extra: Vec<_> = extra.iter().collect();
                assert!(agrees(&self.all.schema, None, &row, &extra, &expected), "{shown}\n{row}");
                assert!(
                    long_numbers(&shown).all(|number| row.to_string().contains(number)),
                    "{shown}\n{row}"
                );
            } else {
                assert_eq!(malformed.next().map(|bad| bad.event), Some(position), "{shown}");
            }
        }
        assert_eq!((&self.few.schema, &projected.malformed), (&self.all.schema, &rows.malformed));
        for (field, column) in projected.batch.schema().fields().iter().zip(projected.batch.columns()) {
            assert_eq!(Some(column), rows.batch.column_by_name(field.name()));
        }
        rows.batch.num_rows()
    }
}

/// Each row as a JSON object, without its nulls.
fn as_json(rows: &Rows) -> Vec<Value> {
    let mut writer = WriterBuilder::new().build::<_, JsonArray>(Vec::new());
    writer.write(&rows.batch).and_then(|()| writer.finish()).unwrap();
    serde_json::from_slice(&writer.into_inner()).unwrap()
}

/// The numbers with more digits than a float has, which `serde_json` would take to be equal to others.
fn long_numbers(event: &str) -> impl Iterator<Item = &str> {
    let is_long =
        |number: &&str| number.replace('.', "").trim_matches('0').len() > 19 && number.parse::<f64>().is_ok();
    let outside_strings = Some(event)
        .filter(|event| !event.contains("\\\""))
        .into_iter()
        .flat_map(|event| event.split('"').step_by(2));
    outside_strings
        .flat_map(|text| text.split(|c: char| !c.is_ascii_digit() && !".eE+-".contains(c)))
        .filter(|number| !number.contains(['e', 'E']))
        .filter(is_long)
}

/// Whether a column holds `expected` as `stored`, with nothing lost.
fn is_faithful(schema: &Schema, at: usize, stored: &Value, expected: &Value) -> bool {
    let holds = |stored: &Value, expected: &Value| match schema.children(Some(at)).next() {
        Some(item) if !stored.is_null() => is_faithful(schema, item, stored, expected),
        _ => expected.is_null(),
    };
    let time =
        |value: &Value| lancer_formats::time::parse(value.as_str()?.as_bytes(), &TimeSpec::default().zone.0);
    let parsed = |value: &Value| value.as_str().and_then(|text| serde_json::from_str::<Value>(text).ok());
    match schema.columns()[at].kind {
        Type::Struct => {
            expected.as_object().is_some_and(|members| agrees(schema, Some(at), stored, &[], members))
        }
        Type::List => stored.as_array().zip(expected.as_array()).is_some_and(|(stored, expected)| {
            stored.len() == expected.len()
                && stored.iter().zip(expected).all(|(stored, expected)| holds(stored, expected))
        }),
        Type::Map => stored.as_object().zip(expected.as_object()).is_some_and(|(own, expected)| {
            own.keys().all(|key| expected.contains_key(key))
                && expected.iter().all(|(key, expected)| holds(&stored[key], expected))
        }),
        Type::Timestamp => {
            time(stored) == time(expected)
                && expected.as_str().is_some_and(|text| lancer_formats::time::is_exact(text.as_bytes()))
        }
        Type::String if expected.is_string() => stored == expected,
        Type::String | Type::Json => parsed(stored).as_ref() == Some(expected),
        _ => {
            let expected = parsed(expected).unwrap_or(expected.clone());
            match (expected.as_i64(), expected.as_f64()) {
                (Some(int), _) => stored
                    .as_i64()
                    .map_or(stored.as_f64().is_some_and(|stored| stored as i128 == int.into()), |stored| {
                        stored == int
                    }),
                (_, Some(float)) => stored.as_f64() == Some(float),
                _ => *stored == expected,
            }
        }
    }
}

/// Every member of `expected` is in its column, or else in `extra`; and the row holds nothing more.
/// `extra` is searched as text where repeated keys would hide a member from a parser.
fn agrees(
    schema: &Schema,
    parent: Option<usize>,
    row: &Value,
    extra: &[&Value],
    expected: &Map<String, Value>,
) -> bool {
    let invented = schema
        .children(parent)
        .map(|at| &schema.columns()[at])
        .any(|column| !row[&column.name].is_null() && expected.get(&column.key).is_none_or(Value::is_null));
    !invented
        && expected.iter().all(|(key, value)| {
            let column = schema.child(parent, key);
            let stored = column.map_or(&Value::Null, |at| &row[&schema.columns()[at].name]);
            let extra: Vec<_> = extra.iter().filter_map(|object| object.get(key)).collect();
            match (column.map(|at| schema.columns()[at].kind), value) {
                _ if stored.is_null() => value.is_null() || extra.contains(&value),
                _ if extra.contains(&value) => true,
                (Some(Type::Struct), Value::Object(members)) => {
                    agrees(schema, column, stored, &extra, members)
                }
                _ => is_faithful(schema, column.unwrap(), stored, value),
            }
        })
}

/// The members of a JSON object, each as an object of its own, and likewise those of objects within it.
fn members(json: &str) -> Vec<Value> {
    struct Pairs;
    impl<'de> serde::de::Visitor<'de> for Pairs {
        type Value = Vec<Value>;

        fn expecting(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
            f.write_str("an object")
        }

        fn visit_map<A: serde::de::MapAccess<'de>>(self, mut map: A) -> Result<Vec<Value>, A::Error> {
            let mut all = Vec::new();
            while let Some((key, raw)) = map.next_entry::<String, &serde_json::value::RawValue>()? {
                let inner = if raw.get().starts_with('{') { members(raw.get()) } else { Vec::new() };
                let values = inner.into_iter().chain([serde_json::from_str(raw.get()).unwrap()]);
                all.extend(values.map(|value| Value::from_iter([(key.clone(), value)])));
            }
            Ok(all)
        }
    }
    serde::Deserializer::deserialize_map(&mut serde_json::Deserializer::from_str(json), Pairs).unwrap()
}
