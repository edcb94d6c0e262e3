//! What the `edit` scope may change. It lists what is allowed, so a new setting needs an admin until it is added here.

use std::collections::BTreeSet;

use lancer_auth::Denial;
use lancer_expr::Expression;
use lancer_model::yaml::{Document, Part};
use lancer_model::{Avro, Format, Layer, StreamSpec, Templates, TransformSpec, is_within};
use serde_json::json;

use crate::Result;

/// The keys that an editor may change. None names a place, a file or a secret, except where [`Change`] checks further.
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

/// What an editor asks for.
pub(crate) struct Change<'a> {
    /// The stream's current spec. For a new stream, the spec that its first event would create.
    pub(crate) base: &'a StreamSpec,
    pub(crate) new: &'a StreamSpec,
    pub(crate) is_creation: bool,
    pub(crate) templates: &'a Templates,
}

/// The YAML key that the error points at, and the action that needs an admin.
type Refusal = (String, String);

impl Change<'_> {
    /// Fails if the change needs an admin. Call it before resolving a reference in `new`, or connecting to an address in it.
    pub(crate) fn check(&self, document: &Document<'_>) -> Result<()> {
        let refusal =
            self.undoes_template().or_else(|| self.changes_admin_key()).or_else(|| self.reaches_secret());
        let Some((key, what)) = refusal else { return Ok(()) };
        let advice = match &self.base.extends {
            Some(template) if self.new.extends.is_none() => format!("; add `extends: {template}`"),
            _ if self.is_creation => String::new(),
            _ => "; `lancer get` shows the stream's current settings".to_owned(),
        };
        let message = format!("in stream {}, only an admin can {what}{advice}", self.new.stream);
        Err(Denial::Forbidden(document.blame(Part::Stream, &format!("{key}:"), 0, message).to_string())
            .into())
    }

    fn changes_admin_key(&self) -> Option<Refusal> {
        let Self { base, new, .. } = *self;
        // If `partitions` is left out, the number stays as it is.
        let partitions = new.partitions.filter(|_| new.source.is_none()).or(base.partitions);
        let [before, after] = [json!(base), json!(StreamSpec { partitions, ..new.clone() })];
        let keys =
            [&before, &after].into_iter().filter_map(|spec| spec.as_object()).flat_map(|spec| spec.keys());
        let key =
            keys.filter(|key| !EDITABLE.contains(&key.as_str())).find(|key| before[key] != after[key])?;
        Some((key.clone(), format!("change the `{key}`")))
    }

    fn reaches_secret(&self) -> Option<Refusal> {
        let registry = |spec: &StreamSpec| match &spec.format {
            Format::Avro(Avro { registry, .. }) => registry.clone(),
            _ => None,
        };
        if registry(self.new).is_some() && registry(self.new) != registry(self.base) {
            return Some(("registry".into(), "change the schema `registry`".into()));
        }
        // Whoever can use a key can hash guesses with it, and compare them with another stream's values.
        let key = mask_key(&self.new.transform).filter(|key| Some(*key) != mask_key(&self.base.transform))?;
        let is_key_of = |template: Option<&str>| {
            self.transform_of(template).is_some_and(|its| mask_key(&its) == Some(key))
        };
        if is_key_of(self.templates.matching(&self.new.stream)) {
            None
        } else if is_key_of(self.new.extends.as_deref()) {
            Some(("extends".into(), "use the mask of a template whose `match` does not fit the name".into()))
        } else {
            key.contains("${").then(|| ("key".into(), "put a `${…}` reference in the mask's `key`".into()))
        }
    }

    /// Returns a refusal if the change would reveal values that the stream's template masks, drops or redacts.
    fn undoes_template(&self) -> Option<Refusal> {
        let Self { base, new, .. } = *self;
        let guard = self.transform_of(base.extends.as_deref())?;
        if guard.hidden().next().is_none() && guard.redact.is_empty() {
            return None;
        }
        let refuse = |key: &str, what: &str| {
            let template = base.extends.as_deref().unwrap_or_default();
            Some((key.to_owned(), format!("{what}, since template {template} hides values")))
        };
        if new.extends != base.extends {
            return refuse("extends", "remove or change `extends`");
        } else if new.format != base.format && !self.is_creation {
            return refuse("format", "change the `format`");
        } else if guard.mask.is_some() && mask_key(&new.transform) != mask_key(&base.transform) {
            return refuse("key", "change the mask's `key`");
        }
        let overlap = |one: &str, other: &str| is_within(one, other) || is_within(other, one);
        let is_hidden = |field: &str| guard.hidden().any(|hidden| overlap(field, hidden));
        let renamed =
            Vec::from_iter(guard.rename.iter().filter(|(_, to)| is_hidden(to)).map(|(from, _)| from));
        let (key, field) = self
            .new_reads()
            .into_iter()
            .find(|(_, field)| is_hidden(field) || renamed.iter().any(|from| overlap(field, from)))?;
        refuse(key, &format!("use `{field}` in `{key}`"))
    }

    /// The fields that new steps read before anything is hidden, each with its step.
    fn new_reads(&self) -> BTreeSet<(&'static str, String)> {
        let (before, after) = (&self.base.transform, &self.new.transform);
        let fields = |sql: &String| Expression::parse(sql).map(|sql| sql.fields()).unwrap_or_default();
        let parsed = after.parse.iter().filter(|step| !before.parse.contains(step));
        let renamed = after.rename.iter().filter(|(from, to)| before.rename.get(*from) != Some(to));
        let set = after.set.iter().filter(|(field, sql)| before.set.get(*field) != Some(sql));
        let filter = after.filter.iter().filter(|_| after.filter != before.filter);
        let time = self.new.time.field.iter().filter(|_| self.new.time.field != self.base.time.field);
        (parsed.map(|step| ("parse", step.field.clone())))
            .chain(renamed.map(|(from, _)| ("rename", from.clone())))
            .chain(set.flat_map(|(_, sql)| fields(sql)).map(|field| ("set", field)))
            .chain(filter.flat_map(fields).map(|field| ("filter", field)))
            .chain(time.map(|field| ("time", field.clone())))
            .collect()
    }

    /// The transform that a template, with those it extends, gives this stream.
    fn transform_of(&self, template: Option<&str>) -> Option<TransformSpec> {
        let expanded = self.templates.expand(&Layer::bare(&self.new.stream, template?));
        Some(expanded.ok()?.spec().ok()?.transform)
    }
}

fn mask_key(transform: &TransformSpec) -> Option<&str> {
    transform.mask.as_ref().map(|mask| mask.key.as_str())
}
