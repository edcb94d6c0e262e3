//! Functions that take a part out of text: by a regular expression, or by a path in JSON. Each is null if there is no such part.

use std::sync::Arc;

use arrow::array::{Array, AsArray, StringBuilder};
use arrow::compute::cast;
use arrow::datatypes::DataType;
use datafusion_common::{Result, exec_datafusion_err};
use datafusion_expr::{
    ColumnarValue, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature, TypeSignature, Volatility,
};
use lancer_formats::{Members, Value};
use regex::Regex;
use serde_json::value::RawValue;

const NAMES: [&str; 3] = ["regexp_extract", "json_extract", "json_extract_string"];

pub(super) fn all() -> impl Iterator<Item = Arc<ScalarUDF>> {
    NAMES.into_iter().map(|name| {
        let arities = (2..=2 + usize::from(name == NAMES[0])).map(TypeSignature::Any).collect();
        Arc::new(Extract { name, signature: Signature::one_of(arities, Volatility::Immutable) }.into())
    })
}

#[derive(Debug, PartialEq, Eq, Hash)]
struct Extract {
    name: &'static str,
    signature: Signature,
}

impl ScalarUDFImpl for Extract {
    fn name(&self) -> &str {
        self.name
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn return_type(&self, _: &[DataType]) -> Result<DataType> {
        Ok(DataType::Utf8)
    }

    fn invoke_with_args(&self, call: ScalarFunctionArgs) -> Result<ColumnarValue> {
        let arguments = ColumnarValue::values_to_arrays(&call.args)?;
        let texts =
            arguments.iter().map(|values| cast(values, &DataType::Utf8)).collect::<Result<Vec<_>, _>>()?;
        let (mut parts, mut known, mut room) = (StringBuilder::new(), None, String::new());
        for row in 0..texts[0].len() {
            if texts.iter().any(|values| values.is_null(row)) {
                parts.append_null();
                continue;
            }
            let argument = |at: usize| texts.get(at).map(|values| values.as_string::<i32>().value(row));
            let [text, how] = [0, 1].map(|at| argument(at).unwrap_or_default());
            match self.name {
                "regexp_extract" => {
                    parts.append_option(group_of(text, compiled(&mut known, how)?, argument(2))?)
                }
                name => match at_path(text, how) {
                    Some(json) if name == "json_extract" || json.starts_with(['{', '[']) => {
                        parts.append_value(json)
                    }
                    json => parts.append_option(
                        json.map(Value::Json).as_ref().and_then(|value| Some(value.spell(&mut room)?.0)),
                    ),
                },
            }
        }
        Ok(ColumnarValue::Array(Arc::new(parts.finish())))
    }
}

fn compiled<'a>(known: &'a mut Option<Regex>, pattern: &str) -> Result<&'a Regex> {
    let regex =
        known.take().filter(|regex| regex.as_str() == pattern).map_or_else(|| Regex::new(pattern), Ok);
    Ok(known.insert(regex.map_err(|error| exec_datafusion_err!("regexp_extract: {error}"))?))
}

/// Returns a capture group by number or name. The default is the first group, or the whole match if there are no groups.
fn group_of<'t>(text: &'t str, regex: &Regex, group: Option<&str>) -> Result<Option<&'t str>> {
    let number = |group: &str| {
        group.parse().ok().or_else(|| regex.capture_names().position(|name| name == Some(group)))
    };
    let at = group
        .map_or(Some(usize::from(regex.captures_len() > 1)), number)
        .filter(|at| *at < regex.captures_len());
    let at = at.ok_or_else(|| {
        exec_datafusion_err!("regexp_extract: the pattern has no group {}", group.unwrap_or_default())
    })?;
    Ok(regex.captures(text).and_then(|groups| groups.get(at)).map(|found| found.as_str()))
}

/// The JSON at a path such as `$.items[0].sku` or `$."a.b"`. The `$.` may be left out.
fn at_path<'t>(text: &'t str, path: &str) -> Option<&'t str> {
    let (mut json, mut path) =
        (serde_json::from_str::<&RawValue>(text).ok()?.get(), path.strip_prefix('$').unwrap_or(path));
    // Each step reads its value again, so the depth bounds the time.
    for _ in 0..32 {
        path = path.strip_prefix('.').unwrap_or(path);
        if path.is_empty() {
            return Some(json);
        } else if let Some(rest) = path.strip_prefix('[') {
            let index;
            (index, path) = rest.split_once(']')?;
            json =
                serde_json::from_str::<Vec<&RawValue>>(json).ok()?.get(index.parse::<usize>().ok()?)?.get();
        } else {
            let key;
            (key, path) = match path.strip_prefix('"') {
                Some(quoted) => quoted.split_once('"')?,
                None => path.split_at(path.find(['.', '[']).unwrap_or(path.len())),
            };
            let (_, Value::Json(inner)) = Members::parse(json)?.0.into_iter().rfind(|(own, _)| own == key)?
            else {
                return None;
            };
            json = inner;
        }
    }
    None
}
