//! A stream's YAML as its author wrote it: kept without its secrets, and added to without losing its comments.

use std::collections::BTreeMap;

use super::{Document, parse, text_of, to_string};
use crate::api::SourceFile;
use crate::secrets::{masked, masked_in_comment};
use crate::{RuleSpec, StreamSpec, Type};

const MAX_SOURCE_BYTES: usize = 1 << 20;

impl Document<'_> {
    /// The document's text with its comments, and with its secrets masked. `None` if that text would not give the
    /// same stream, or names other files.
    pub fn source(&self) -> Option<String> {
        let lines = text_of(self.file)[self.lines.clone()].trim_end();
        let mut text =
            lines.strip_suffix("\n---").unwrap_or(lines).trim_start_matches(['\r', '\n']).to_owned() + "\n";
        let mut spec = self.spec.clone();
        let mut secrets =
            Vec::from_iter(spec.secrets().into_values().filter(|secret| **secret != masked(secret)));
        secrets.sort_by_key(|secret| std::cmp::Reverse(secret.len()));
        for secret in secrets {
            let shown = masked(secret);
            text = without_block(&text, secret, &shown);
            // Without quotes, YAML would take `***` for an alias.
            for (written, shown) in [
                (format!("\"{secret}\""), format!("\"{shown}\"")),
                (format!("'{secret}'"), format!("'{shown}'")),
                (secret.clone(), format!("'{shown}'")),
            ] {
                text = text.replace(&written, &shown);
            }
        }
        let text: String = text.split_inclusive('\n').map(masked_in_comment).collect();
        let is_whole = self.spec.format.clone().inline(|_| Err(String::new())).is_ok();
        (is_whole && spec_of(&text) == Some(self.spec.masked()) && text.len() <= MAX_SOURCE_BYTES)
            .then_some(text)
    }
}

fn spec_of(text: &str) -> Option<StreamSpec> {
    let specs = parse(&SourceFile { name: String::new(), text: text.to_owned() }).ok()?;
    <[StreamSpec; 1]>::try_from(specs).ok().map(|[spec]| spec)
}

fn indent_of(line: &str) -> usize {
    line.len() - line.trim_start_matches(' ').len()
}

/// Replaces each `>` or `|` block that holds `secret` with `shown` in quotes.
fn without_block(text: &str, secret: &str, shown: &str) -> String {
    let (mut lines, mut kept) = (text.split_inclusive('\n').peekable(), String::new());
    while let Some(line) = lines.next() {
        let Some(key) = line.trim_end().trim_end_matches(['-', '+']).strip_suffix(['>', '|']) else {
            kept += line;
            continue;
        };
        let block =
            String::from_iter(std::iter::from_fn(|| lines.next_if(|next| indent_of(next) > indent_of(line))));
        kept += &match block.split_whitespace().eq(secret.split_whitespace()) {
            true => format!("{key}'{shown}'\n"),
            false => format!("{line}{block}"),
        };
    }
    kept
}

/// Adds declared types and rules to a stream's YAML. Its comments stay, except inside a `schema` or `rules` that is written
/// in braces or brackets. `None` if the text is not one stream.
pub fn amended(text: &str, schema: &BTreeMap<String, Type>, rules: &[RuleSpec]) -> Option<String> {
    let mut spec = spec_of(text)?;
    spec.schema.extend(schema.clone());
    spec.rules.extend_from_slice(rules);
    let mut text = text.trim_end().to_owned() + "\n";
    if !schema.is_empty() {
        text = with_items(&text, "schema", &to_string(schema), &to_string(&spec.schema));
    }
    if !rules.is_empty() {
        text = with_items(&text, "rules", &to_string(&rules), &to_string(&spec.rules));
    }
    (spec_of(&text)? == spec).then_some(text)
}

/// Adds the lines of `more` at the end of a top-level key's block. If the key has no block, it gets one with `all`.
fn with_items(text: &str, key: &str, more: &str, all: &str) -> String {
    let indented =
        |items: &str, by| String::from_iter(items.lines().map(|line| format!("{:by$}{line}\n", "")));
    let (lines, heading) = (Vec::from_iter(text.split_inclusive('\n')), format!("{key}:"));
    let Some(at) = lines.iter().position(|line| line.starts_with(&heading)) else {
        return format!("{text}{heading}\n{}", indented(all, 2));
    };
    let is_content = |line: &str| !line.trim().is_empty() && !line.trim_start().starts_with('#');
    let is_inside = |line: &&&str| !is_content(line) || line.starts_with([' ', '-', ']', '}']);
    let block = &lines[at + 1..][..lines[at + 1..].iter().take_while(is_inside).count()];
    let end = at + 1 + block.iter().rposition(|line| is_content(line)).map_or(0, |last| last + 1);
    let first =
        block.iter().find(|line| is_content(line)).filter(|_| !is_content(&lines[at][heading.len()..]));
    let middle = match first.filter(|line| !line.trim_start().starts_with(['[', '{'])) {
        Some(first) => lines[at..end].concat() + &indented(more, indent_of(first)),
        None => format!("{heading}\n{}", indented(all, 2)),
    };
    [lines[..at].concat(), middle, lines[end..].concat()].concat()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_secret_in_a_block_is_masked_and_the_comments_stay() {
        for block in [">-\n      hunter2", "|\n      hunter2", ">-\n      hunter\n      two"] {
            let text =
                format!("# Ours.\nstream: s\ntransform:\n  mask:\n    key: {block}\n    fields: [ip]\n");
            let file = SourceFile { name: String::new(), text };
            let source = crate::yaml::read(&file).unwrap().streams[0].source();
            let expected = "# Ours.\nstream: s\ntransform:\n  mask:\n    key: '***'\n    fields: [ip]\n";
            assert_eq!(source.as_deref(), Some(expected), "{block}");
        }
    }

    #[test]
    fn types_and_rules_are_added_in_any_layout_and_the_comments_stay() {
        let more = spec_of("schema: {b: bool}\nrules: [{name: new, check: count() > 1}]").unwrap();
        for text in [
            "stream: s # One.\n# Two.",
            "stream: s # One.\nrules:\n- count() > 0\n\n# Two.\nschema:\n    a: int\nwindow: 5m\n",
            "# One.\nschema: {a: int}\nrules: [\n  count() > 0\n]\n# Two.\nstream: s\n",
            "stream: s\nrules: # One.\n  # Two.\n  - check: count() > 0\n    for: 2\n",
        ] {
            let amended = amended(text, &more.schema, &more.rules).expect(text);
            let spec = spec_of(&amended).unwrap();
            assert!(amended.contains("# One.") && amended.contains("# Two."), "{amended}");
            assert_eq!((spec.schema["b"], spec.rules.last().unwrap().name()), (Type::Bool, "new"));
        }
    }
}
