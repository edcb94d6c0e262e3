//! A webhook's own body. Each text in it is a template, so an event's values can never change the shape of the JSON.

use std::cell::RefCell;

use minijinja::value::Serde;
use minijinja::{Environment, context};
use serde_json::Value;

use crate::resolve;

/// How many steps a template may take.
const FUEL: u64 = 200_000;
const MAX_BYTES: usize = 1 << 20;

/// Renders the body from a message's default JSON, and returns it with its content type.
pub(crate) fn render(body: &Value, message: &Value) -> Result<(String, &'static str), String> {
    let mut templates = Environment::new();
    templates.set_fuel(Some(FUEL));
    let names = context! { ..minijinja::Value::from(Serde(message)) };
    let is_json = |text: &str| {
        let member = text.trim_start_matches(|first: char| first == '[' || first.is_whitespace());
        let is_list_of_texts = member.starts_with('"') && text.trim_start().starts_with('[');
        is_list_of_texts || member.strip_prefix('{').is_some_and(|rest| !rest.starts_with(['{', '%']))
    };
    let (text, kind) = match body {
        Value::String(json) if is_json(json) => {
            let advice = "in JSON text, templates must be inside quotes; a YAML mapping is easier";
            let shape = serde_json::from_str(json)
                .map_err(|error| format!("its `body` is not JSON: {error}; {advice}"))?;
            (fill(&shape, &templates, &names)?.to_string(), "application/json")
        }
        Value::String(text) => (render_text(text, &templates, &names)?, "text/plain; charset=utf-8"),
        shape => (fill(shape, &templates, &names)?.to_string(), "application/json"),
    };
    if text.len() > MAX_BYTES { Err("its rendered `body` is over 1 MiB".into()) } else { Ok((text, kind)) }
}

fn fill(shape: &Value, templates: &Environment<'_>, names: &minijinja::Value) -> Result<Value, String> {
    Ok(match shape {
        Value::Array(items) => {
            items.iter().map(|item| fill(item, templates, names)).collect::<Result<_, _>>()?
        }
        Value::Object(members) => {
            let member = |(key, value): (&String, _)| Ok((key.clone(), fill(value, templates, names)?));
            Value::Object(members.iter().map(member).collect::<Result<_, String>>()?)
        }
        Value::String(text) => match text.strip_prefix("{{").and_then(|rest| rest.strip_suffix("}}")) {
            // One expression alone keeps its type.
            Some(alone) if !alone.contains("{{") => {
                let value = templates.compile_expression(alone).and_then(|it| it.eval(names.clone()));
                serde_json::to_value(value.map_err(failed)?).map_err(|error| error.to_string())?
            }
            _ => render_text(text, templates, names)?.into(),
        },
        other => other.clone(),
    })
}

/// Renders one text. The value of a `${…}` is inserted as data, and never parsed as a template.
fn render_text(text: &str, templates: &Environment<'_>, names: &minijinja::Value) -> Result<String, String> {
    let secrets = RefCell::new(Vec::new());
    let template = lancer_model::resolve(text, |name| {
        secrets.borrow_mut().push(resolve(&format!("${{{name}}}"))?);
        Ok(format!("{{{{ _secrets[{}] }}}}", secrets.borrow().len() - 1))
    })?;
    templates
        .render_str(&template, context! { _secrets => secrets.into_inner(), ..names.clone() })
        .map_err(failed)
}

fn failed(error: minijinja::Error) -> String {
    format!(
        "in its `body`: {}{}",
        error.kind(),
        error.detail().map_or(String::new(), |detail| format!(": {detail}"))
    )
}
