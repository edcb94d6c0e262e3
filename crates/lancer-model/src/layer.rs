//! Templates, and the streams that extend them. `docs/templates.md` is the reference.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use crate::access::matches;
use crate::{RuleSpec, StreamSpec, suggest};

/// In a template, this stands for the name of each stream that extends it.
const NAME: &str = "${stream}";
const MAX_DEPTH: usize = 8;
/// Settings whose own keys are merged. Any other map, such as one sink, is replaced whole.
const MERGED: [&str; 9] = [
    "schema",
    "sinks",
    "time",
    "buffer",
    "rate_limit",
    "transform",
    "transform.rename",
    "transform.set",
    "transform.mask",
];
/// Lists to which a stream can only add, so that it never undoes its template's masks by accident.
const JOINED: [&str; 4] = ["transform.parse", "transform.drop", "transform.redact", "transform.mask.fields"];

/// The keys that are set explicitly in a template, or in a stream that extends a template.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Layer(Map<String, Value>);

/// Every template, by name.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Templates(pub BTreeMap<String, Layer>);

impl Layer {
    /// Builds a layer from the keys of `spec` that `is_given` accepts: top-level keys, and keys such as `buffer.quota`.
    pub(crate) fn of(spec: &StreamSpec, is_given: impl Fn(&str) -> bool) -> Self {
        // Serialising leaves defaults out, but an explicit default overrides a template.
        let defaults = json!({
            "owner": null, "source": null, "reserve": [], "partitions": null, "search": null, "clock": spec.clock,
            "grace": null, "notify": [], "built_in_checks": null, "learned_checks": null,
        });
        let groups = json!({
            "time": {"field": spec.time.field, "zone": spec.time.zone},
            "rate_limit": {"events": spec.rate_limit.events, "bytes": spec.rate_limit.bytes},
            "buffer": spec.buffer,
        });
        let mut keys = into_map(json!(spec));
        for (key, value) in into_map(defaults) {
            keys.entry(key).or_insert(value);
        }
        for (key, group) in into_map(groups) {
            let given = into_map(group).into_iter().filter(|(inner, _)| is_given(&format!("{key}.{inner}")));
            keys.insert(key.clone(), Value::from_iter(given));
        }
        keys.retain(|key, _| is_given(key));
        Self(keys)
    }

    /// Returns the layer of a stream that sets only its name and its template.
    pub fn bare(stream: &str, template: &str) -> Self {
        Self(into_map(json!({"stream": stream, "extends": template})))
    }

    /// Returns the layer with the word index turned on.
    pub fn searched(mut self) -> Self {
        self.0.insert("search".into(), true.into());
        self
    }

    /// Whether the layer has a top-level key, or a key such as `buffer.quota`.
    pub fn gives(&self, key: &str) -> bool {
        match key.split_once('.') {
            Some((group, inner)) => self.0.get(group).is_some_and(|group| group.get(inner).is_some()),
            None => self.0.contains_key(key),
        }
    }

    /// The layer as a spec, with the default for each key that it does not give.
    pub fn spec(&self) -> Result<StreamSpec, String> {
        StreamSpec::deserialize(&self.0).map_err(|error| error.to_string())
    }

    /// Returns the layer with its secrets masked, for display.
    pub fn masked(&self) -> Self {
        self.spec().map_or(Self(Map::new()), |spec| Self::of(&spec.masked(), |key| self.gives(key)))
    }

    pub(crate) fn keys(&self) -> impl Iterator<Item = &str> {
        self.0.keys().map(String::as_str)
    }

    fn text(&self, key: &str) -> Option<&str> {
        self.0.get(key)?.as_str()
    }

    /// Returns the patterns of its `match`.
    pub fn patterns(&self) -> impl Iterator<Item = &str> {
        self.0.get("match").and_then(Value::as_array).into_iter().flatten().filter_map(Value::as_str)
    }
}

impl Templates {
    /// Picks the template for a stream that its first event creates: the longest matching `match` pattern wins.
    pub fn matching(&self, stream: &str) -> Option<&str> {
        let patterns =
            self.0.iter().flat_map(|(name, layer)| layer.patterns().map(move |pattern| (pattern, name)));
        let fitting = patterns.filter(|(pattern, _)| matches(pattern, stream));
        fitting.min_by_key(|(pattern, _)| std::cmp::Reverse(pattern.len())).map(|(_, name)| name.as_str())
    }

    /// Finds a pattern that this template shares with another, and returns it with the other template's name.
    pub fn rival_of(&self, name: &str) -> Option<(&str, &str)> {
        let own = Vec::from_iter(self.0.get(name)?.patterns());
        let mut others = self.0.iter().filter(|(other, _)| *other != name);
        others.find_map(|(other, layer)| Some((layer.patterns().find(|its| own.contains(its))?, &**other)))
    }

    /// Returns a template's name, followed by the names of the templates that it extends.
    pub fn lineage<'a>(&'a self, name: &'a str) -> impl Iterator<Item = &'a str> {
        std::iter::successors(Some(name), |name| self.0.get(*name)?.text("extends")).take(MAX_DEPTH)
    }

    /// Returns the format that a template would give this stream if its first event created it.
    pub fn format_for(&self, stream: &str) -> Option<crate::Format> {
        let merged = self.expand(&Layer::bare(stream, self.matching(stream)?)).ok()?;
        merged.spec().ok().filter(|_| merged.gives("format")).map(|spec| spec.format)
    }

    /// Merges a stream's own keys with the keys of its template, and of every template above that.
    pub fn expand(&self, own: &Layer) -> Result<Layer, String> {
        let (mut merged, mut next, mut depth) = (own.0.clone(), own.text("extends"), 0);
        while let Some(name) = next {
            let template = self.0.get(name).ok_or_else(|| {
                let hint =
                    Some(suggest(name, self.0.keys().map(String::as_str))).filter(|hint| !hint.is_empty());
                let advice = || format!("; describe it in a document that starts with `template: {name}`");
                format!("there is no template `{name}`{}", hint.unwrap_or_else(advice))
            })?;
            depth += 1;
            if depth > MAX_DEPTH {
                return Err(format!("template {name} extends itself, or is over {MAX_DEPTH} templates deep"));
            }
            let mut base = template.0.clone();
            base.retain(|key, _| !["template", "match"].contains(&key.as_str()));
            inherit(&mut merged, base, "");
            next = template.text("extends");
        }
        // A stream's name has no character that JSON escapes.
        let named = Value::Object(merged).to_string().replace(NAME, own.text("stream").unwrap_or_default());
        serde_json::from_str(&named).map_err(|error| error.to_string())
    }
}

fn into_map(value: Value) -> Map<String, Value> {
    if let Value::Object(map) = value { map } else { Map::new() }
}

/// Adds what `base` has and `own` lacks. Own rules come first, so that each keeps its position in its file.
fn inherit(own: &mut Map<String, Value>, base: Map<String, Value>, parent: &str) {
    for (key, inherited) in base {
        let path = if parent.is_empty() { key.clone() } else { format!("{parent}.{key}") };
        match (own.get_mut(&key), inherited) {
            (None, inherited) => _ = own.insert(key, inherited),
            // `sinks: {}` means no sinks, as it does without a template.
            (Some(Value::Object(own)), _) if path == "sinks" && own.is_empty() => {}
            (Some(Value::Object(own)), Value::Object(base)) if MERGED.contains(&&*path) => {
                inherit(own, base, &path)
            }
            (Some(Value::Array(own)), Value::Array(mut base)) if JOINED.contains(&&*path) => {
                own.retain(|item| !base.contains(item));
                base.append(own);
                *own = base;
            }
            (Some(Value::Array(own)), Value::Array(base)) if path == "rules" => {
                let name = |rule: &Value| RuleSpec::deserialize(rule).ok().map(|rule| rule.name().to_owned());
                let replaced = Vec::from_iter(own.iter().map(name));
                own.extend(base.into_iter().filter(|rule| !replaced.contains(&name(rule))));
            }
            _ => {}
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::api::SourceFile;
    use crate::yaml;

    const TEMPLATES: &str = r#"
template: base
match: "*"
clock: event
buffer: {quota: 5GiB, retention: 2h}
transform: {mask: {fields: [ip], key: k}, drop: [password]}
sinks: {lake: {type: files, url: "s3://lake/${stream}"}}
rules: [{name: some, check: count() > 0}]
---
template: web
extends: base
match: [web-*, www]
owner: web-team
rules: [missing_count(url) = 0]
---
"#;

    fn read(text: &str) -> (Templates, Vec<Layer>) {
        let file = SourceFile { name: String::new(), text: text.to_owned() };
        let contents = yaml::read_unexpanded(&file).unwrap();
        let named =
            |document: &yaml::Document<'_>| (document.spec.template.clone().unwrap(), document.layer());
        let templates = Templates(contents.templates.iter().map(named).collect());
        (templates, contents.streams.iter().map(yaml::Document::layer).collect())
    }

    #[track_caller]
    fn expands(own: &str, expected: &str) {
        let (templates, streams) = read(&format!("{TEMPLATES}stream: s\nextends: web\n{own}"));
        let whole = read(&format!("stream: s\nextends: web\n{expected}")).1;
        assert_eq!(templates.expand(&streams[0]).unwrap().spec(), whole[0].spec());
    }

    #[test]
    fn a_stream_takes_what_it_does_not_give_from_each_of_its_templates() {
        expands(
            "",
            "owner: web-team\nclock: event\nbuffer: {quota: 5GiB, retention: 2h}\n\
            transform: {mask: {fields: [ip], key: k}, drop: [password]}\nsinks: {lake: {type: files, url: 's3://lake/s'}}\n\
            rules: [missing_count(url) = 0, {name: some, check: count() > 0}]",
        );
    }

    #[test]
    fn a_default_that_is_given_overrides_and_masks_and_rules_are_added_to() {
        expands(
            "owner: null\nclock: arrival\nbuffer: {retention: 1h}\nsinks: {}\n\
            transform: {mask: email, rename: {a: b}}\nrules: [{name: some, check: count() > 9}]",
            "buffer: {quota: 5GiB}\nsinks: {}\ntransform: {mask: {fields: [ip, email], key: k}, drop: [password], rename: {a: b}}\n\
            rules: [{name: some, check: count() > 9}, missing_count(url) = 0]",
        );
    }

    #[test]
    fn the_longest_pattern_wins_and_a_circle_is_refused() {
        let templates = read(&format!("{TEMPLATES}template: round\nextends: round")).0;
        assert_eq!(
            ["web-a", "www", "api"].map(|name| templates.matching(name).unwrap()),
            ["web", "web", "base"]
        );
        assert!(templates.expand(&Layer::bare("s", "round")).unwrap_err().contains("extends itself"));
        assert!(templates.expand(&Layer::bare("s", "webb")).unwrap_err().contains("did you mean `web`"));
        assert!(!json!(templates.0["base"].masked()).to_string().contains(r#""k""#));
    }
}
