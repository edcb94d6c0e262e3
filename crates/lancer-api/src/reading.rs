//! Reviewing how a stream's events will be read: its format, its transform and its types.

use std::path::Path;

use lancer_decode::{Parser, Projection, Transform, arrow_schema};
use lancer_expr::{Expression, Predicate};
use lancer_model::api::SourceFile;
use lancer_model::yaml::{Document, Part};
use lancer_model::{Avro, Format, Schema, Stream, StreamSpec};

use crate::Result;
use crate::review::place;

/// Inlines the files that a document names, and restores from `stored` the secrets that it has only as `***`.
pub(crate) fn fill_in(
    document: &mut Document<'_>,
    attachments: &[SourceFile],
    stored: Option<&StreamSpec>,
) -> Result<()> {
    let mut spec = document.spec.clone();
    let attached = |path: &Path| {
        let found = attachments.iter().find(|file| Path::new(&file.name) == document.beside(path));
        found
            .map(|file| file.text.clone())
            .ok_or_else(|| format!("{} was not sent with the YAML", path.display()))
    };
    spec.format.inline(attached).map_err(|problem| document.blame(Part::Stream, "file:", 0, problem))?;
    stored.into_iter().for_each(|stored| spec.keep_secrets_of(stored));
    if let Some(key) = spec.hidden_secret() {
        let problem = format!(
            "`{key}` has *** in place of a secret, but the stream has no stored secret to restore; write it out in full"
        );
        return Err(document.blame(Part::Stream, "***", 0, problem).into());
    }
    document.spec = spec;
    Ok(())
}

/// Checks a stream's format, transform and types, and returns warnings. References are resolved only with `resolves`.
pub(crate) fn check(
    document: &Document<'_>,
    old: Option<&Stream>,
    stream: &Stream,
    resolves: bool,
) -> Result<Vec<String>> {
    let (spec, blame) =
        (&stream.spec, |key: &str, problem: &str| document.blame(Part::Stream, key, 0, problem));
    Parser::new(&spec.format, false).map_err(|problem| blame("format:", &problem))?;
    let mut warnings = Vec::new();
    for sql in spec.transform.set.values().chain(&spec.transform.filter) {
        let typed = Expression::parse(sql).and_then(|expression| {
            // The schema's type for a hidden or replaced field does not describe the field's original value.
            let is_changed = expression
                .fields()
                .iter()
                .any(|field| spec.transform.hides(field) || spec.transform.set.contains_key(field));
            let schema = arrow_schema(
                &if is_changed { Schema::default() } else { stream.schema.clone() },
                &Projection::All,
            );
            let warnings = match spec.transform.filter.as_ref() == Some(sql) {
                true => Predicate::parse(sql)?.check(&schema)?,
                false => expression.compile(&schema)?.warnings(),
            };
            Ok(if is_changed { Vec::new() } else { warnings })
        });
        warnings.extend(place(document, stream, Part::Transform, typed)?);
    }
    Transform::check(&spec.transform).map_err(|(key, problem)| blame(&format!("{key}:"), &problem))?;

    // A reference that cannot be resolved now may resolve later, so it gives only a warning.
    let (mut lacking, is_tried) = (Vec::new(), |setting: &str| resolves || !setting.contains("${"));
    if let Some(mask) = spec.transform.mask.as_ref().filter(|mask| is_tried(&mask.key)) {
        lacking.extend(
            Transform::new(spec, lancer_tasks::look_up).err().map(|problem| ("mask:", &mask.key, problem)),
        );
    }
    if let Format::Avro(Avro { registry: Some(url), .. }) = &spec.format
        && is_tried(url)
    {
        lacking.extend(lancer_reader::registry_url(url).err().map(|problem| ("registry:", url, problem)));
    }
    for (key, setting, problem) in lacking {
        if !setting.contains("${") {
            return Err(blame(key, &problem).into());
        }
        warnings.push(
            blame(key, &format!("{problem}, so this stream's events will wait in the buffer")).to_string(),
        );
    }
    warnings.extend(old.map(|old| changes(old, stream)).unwrap_or_default());
    Ok(warnings)
}

/// Returns warnings about changes that do not apply to the files already written.
fn changes(old: &Stream, new: &Stream) -> Vec<String> {
    let change = |(at, column): (usize, &lancer_model::Column)| {
        let (name, path) = (new.name(), old.schema.key_path(at));
        if new.spec.transform.hidden().any(|field| field.eq_ignore_ascii_case(&path))
            && !old.spec.transform.hides(&path)
        {
            return Some(format!(
                "stream {name}: files that are already written may hold `{path}`, and queries show what they hold"
            ));
        }
        let kind = new.schema.columns()[new.schema.find(&path)?].kind;
        (kind != column.kind).then(|| format!("stream {name}: `{path}` changes from {} to {kind}; in queries, an older value that does not fit is null", column.kind))
    };
    let is_redacted_anew =
        new.spec.transform.redact.iter().any(|kind| !old.spec.transform.redact.contains(kind));
    let redacted = is_redacted_anew.then(|| {
        format!(
            "stream {}: files that are already written are not redacted, and queries show what they hold",
            new.name()
        )
    });
    old.schema.columns().iter().enumerate().filter_map(change).chain(redacted).collect()
}
