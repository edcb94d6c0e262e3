//! A JSON Schema from the types that a YAML file is read into.

use serde_json::{Map, Value, json};
use utoipa::ToSchema;

/// A kind of YAML file.
pub struct Yaml {
    pub(crate) name: &'static str,
    title: &'static str,
    /// The types that a document may be.
    documents: Vec<String>,
    types: Map<String, Value>,
}

impl Yaml {
    /// One with no kind of document yet.
    pub fn new(name: &'static str, title: &'static str) -> Self {
        Self { name, title, documents: Vec::new(), types: Map::new() }
    }

    /// Lets a document be a `T`.
    pub fn of<T: ToSchema>(mut self) -> Self {
        let mut all = vec![(T::name().into_owned(), T::schema())];
        T::schemas(&mut all);
        self.documents.push(T::name().into_owned());
        self.types.extend(all.into_iter().map(|(name, schema)| (name, simplified(json!(schema)))));
        self
    }

    /// Adds other spellings of a type's keys or values, each after the usual one. Only serde knows of those.
    pub fn with_aliases(mut self, kind: &str, aliases: &[(&str, &str)]) -> Self {
        for (usual, alias) in aliases {
            let kind = &mut self.types[kind];
            match kind.get_mut("enum").and_then(Value::as_array_mut) {
                Some(values) => values.push(json!(alias)),
                None => {
                    kind["properties"][alias] = kind["properties"].get(usual).expect(usual).clone();
                    kind["properties"][alias]["x-alias-of"] = json!(usual);
                }
            }
        }
        self
    }

    /// Lets a mapping be written as its one main value.
    pub fn with_shorthand(mut self, kind: &str) -> Self {
        self.types[kind]["type"] = json!(["string", "object"]);
        self
    }

    pub(crate) fn schema(&self) -> Value {
        let documents = self.documents.iter().map(|name| json!({"$ref": format!("#/$defs/{name}")}));
        json!({
            "$schema": "https://json-schema.org/draft/2020-12/schema",
            "title": self.title,
            "anyOf": Vec::from_iter(documents),
            "$defs": self.types,
        })
    }
}

/// From OpenAPI's ways to those that suit an editor of YAML.
fn simplified(schema: Value) -> Value {
    let Value::Object(mut schema) = schema else { return schema };
    // A key that is left out needs no null to say so.
    if let Some([null, only]) = schema.get("oneOf").and_then(Value::as_array).map(Vec::as_slice)
        && let Some(only) =
            [(null, only), (only, null)].iter().find(|(null, _)| null["type"] == "null").map(|pair| pair.1)
        && let Value::Object(only) = only.clone()
    {
        schema.shift_remove("oneOf");
        schema.extend(only);
    }
    schema.retain(|key, _| !["default", "format", "propertyNames"].contains(&key.as_str()));
    for (key, value) in &mut schema {
        *value = match (key.as_str(), value.take()) {
            ("$ref", Value::String(to)) => to.replace("/components/schemas/", "/$defs/").into(),
            ("type", Value::Array(mut types)) if types.len() == 2 && types[1] == "null" => types.remove(0),
            // YAML's `true` and `3` are taken as text there.
            ("additionalProperties", values) if values["type"] == "string" => {
                json!({"type": ["string", "number", "boolean"]})
            }
            ("properties", Value::Object(keys)) => {
                keys.into_iter().map(|(key, of)| (key, simplified(of))).collect()
            }
            ("oneOf", Value::Array(choices)) => choices.into_iter().map(simplified).collect(),
            (_, other) => simplified(other),
        };
    }
    schema.into()
}
