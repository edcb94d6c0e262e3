//! The page of a YAML file's keys, from its JSON Schema.

use serde_json::Value;

use crate::{NOTICE, cell};

pub(crate) fn page(name: &str, schema: &Value) -> String {
    let (title, types) = (text(&schema["title"]), &schema["$defs"]);
    let mut page =
        format!("# {title}\n\n{NOTICE} Editors can use its [JSON Schema](../../schemas/{name}.json).\n");
    for (name, kind) in types.as_object().into_iter().flatten() {
        if is_special_case(name, types) {
            page += &format!("\n## {name}\n\n{}\n\n{}\n", text(&kind["description"]), shape(kind, types));
        }
        let Some(keys) = kind["properties"].as_object() else { continue };
        page += &format!(
            "\n## {name}\n\n{}\n\n| key | value | meaning |\n|---|---|---|\n",
            text(&kind["description"])
        );
        for (key, value) in keys.iter().filter(|(_, value)| value["x-alias-of"].is_null()) {
            let aliases =
                keys.iter().filter(|(_, other)| other["x-alias-of"] == **key).map(|(alias, _)| alias);
            let names =
                Vec::from_iter([key].into_iter().chain(aliases).map(|name| format!("`{name}`"))).join(", ");
            let is_required = items(&kind["required"]).any(|required| required == key);
            let shape = shape(value, types) + if is_required { "; required" } else { "" };
            page += &format!("| {names} | {shape} | {} |\n", cell(text(&value["description"])));
        }
    }
    page
}

/// Whether a type is a list of names that is one of another type's choices. Its own section says when the names apply.
fn is_special_case(name: &str, types: &Value) -> bool {
    let mut choices = types.as_object().into_iter().flatten().flat_map(|(_, kind)| items(&kind["oneOf"]));
    types[name]["enum"].is_array() && choices.any(|choice| choice["$ref"] == format!("#/$defs/{name}"))
}

/// What a value may be, in words.
fn shape(value: &Value, types: &Value) -> String {
    let any_of = |choices: &mut dyn Iterator<Item = String>, or| Vec::from_iter(choices).join(or);
    if let Some(name) = value["$ref"].as_str().and_then(|to| to.strip_prefix("#/$defs/")) {
        let has_section = types[name]["properties"].is_object() || is_special_case(name, types);
        return if has_section {
            format!("[{name}](#{})", name.to_lowercase())
        } else {
            shape(&types[name], types)
        };
    }
    match text(&value["type"]) {
        _ if value["enum"].is_array() => {
            any_of(&mut items(&value["enum"]).map(|one| format!("`{}`", text(one))), ", ")
        }
        _ if value["oneOf"].is_array() => {
            any_of(&mut items(&value["oneOf"]).map(|one| shape(one, types)), ", or ")
        }
        _ if value["examples"].is_array() => format!("such as `{}`", text(&value["examples"][0])),
        "array" => format!("a list of {}", shape(&value["items"], types)),
        "object" if value["additionalProperties"].is_object() => {
            format!("names, each with {}", shape(&value["additionalProperties"], types))
        }
        "object" => "a mapping".into(),
        "integer" | "number" => "a number".into(),
        "boolean" => "`true` or `false`".into(),
        _ if value["type"].is_null() => "anything".into(),
        _ => "text".into(),
    }
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

fn items(value: &Value) -> impl Iterator<Item = &Value> {
    value.as_array().into_iter().flatten()
}
