//! What the `edit` scope may change. It lists what is allowed, so a new setting needs an admin until it is added here.

use lancer_auth::Denial;
use lancer_model::yaml::{Document, Part};
use lancer_model::{Avro, Format, StreamSpec};
use serde_json::json;

use crate::Result;

/// None of these names a place, a file or a secret, except where [`check`] looks closer.
const EDITABLE: [&str; 14] = [
    "extends",
    "owner",
    "format",
    "time",
    "schema",
    "transform",
    "search",
    "window",
    "clock",
    "grace",
    "notify",
    "built_in_checks",
    "learned_checks",
    "rules",
];

/// Fails unless an editor may turn `base` into `new`. For a new stream, `base` is what its first event would create.
/// This must come before anything resolves a reference in `new`, or connects to an address in it.
pub(crate) fn check(document: &Document<'_>, base: &StreamSpec, new: &StreamSpec) -> Result<()> {
    let refuse = |key: &str, what: &str| {
        let message =
            format!("only an admin can {what} of stream {}; `lancer get` shows what it has now", new.stream);
        Err(Denial::Forbidden(document.blame(Part::Stream, &format!("{key}:"), 0, message).to_string())
            .into())
    };
    // Left out, the number of partitions stays as it is.
    let partitions = new.partitions.filter(|_| new.source.is_none()).or(base.partitions);
    let [before, after] = [base.clone(), StreamSpec { partitions, ..new.clone() }].map(|spec| json!(spec));
    let keys = [&before, &after].into_iter().filter_map(|spec| spec.as_object()).flat_map(|spec| spec.keys());
    if let Some(key) =
        keys.filter(|key| !EDITABLE.contains(&key.as_str())).find(|key| before[key] != after[key])
    {
        return refuse(key, &format!("change the `{key}`"));
    }
    let registry = |spec: &StreamSpec| match &spec.format {
        Format::Avro(Avro { registry, .. }) => registry.clone(),
        _ => None,
    };
    let mask_key = |spec: &StreamSpec| spec.transform.mask.as_ref().map(|mask| mask.key.clone());
    if registry(new).is_some() && registry(new) != registry(base) {
        refuse("registry", "change the schema `registry`")
    } else if mask_key(new).is_some_and(|key| key.contains("${")) && mask_key(new) != mask_key(base) {
        refuse("key", "put a `${…}` reference in the mask's `key`")
    } else {
        Ok(())
    }
}
