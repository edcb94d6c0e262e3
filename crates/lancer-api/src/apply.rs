//! Creating and changing streams, templates and receivers. Everything is checked before anything is stored.

use std::sync::Arc;

use axum::extract::State;
use axum::http::StatusCode;
use axum::{Extension, Json};
use lancer_auth::Caller;
use lancer_catalog::{Edit, TemplateChange};
use lancer_model::access::Scope;
use lancer_model::api::{Applied, ApplyRequest, Change};
use lancer_model::{Stream, suggest};
use lancer_tasks::blocking;

use crate::audit_log::{Deed, Logged, logged};
use crate::review::{Plan, Present};
use crate::{Api, Error, Result, sinks};

/// Creates or changes the streams, templates and receivers in some YAML files: all of them, or none.
#[utoipa::path(post, path = "/v1/apply", responses((status = OK, body = Vec<Applied>), (status = CONFLICT, description = "A stream is not at its revision in `if_revisions`")))]
pub(crate) async fn apply(
    State(api): State<Api>,
    Extension(caller): Extension<Caller>,
    Json(request): Json<ApplyRequest>,
) -> Result<Logged<Vec<Applied>>> {
    let (ApplyRequest { files, attachments, dry_run, skip_probes, if_revisions, if_ids }, catalog) =
        (request, api.buffer.catalog());
    if_revisions.keys().chain(if_ids.keys()).try_for_each(|name| caller.require(Scope::Edit, name))?;
    let mut edit = Edit { author: api.name_of(&caller), if_revisions, if_ids, ..Edit::default() };
    let conflict = |name: &str| {
        Error(
            StatusCode::CONFLICT,
            format!("somebody has changed {name} meanwhile; review that change, and apply again"),
        )
    };
    let present = Arc::new(Present { receivers: catalog.receivers().await?, ..Present::of(&api, &caller) });
    if let Some(name) = edit.conflict(&present.streams) {
        return Err(conflict(&format!("stream {name}")));
    }
    let reviewer = present.clone();
    let mut plan = blocking(move || reviewer.review(&files, &attachments)).await?;
    add_warnings(&api, &caller, &mut plan).await?;
    if dry_run {
        // An editor cannot change sinks, and a probe's error may reveal the server's files.
        let is_probed = !skip_probes && present.editor.is_none();
        sinks::probe(&api, if is_probed { plan.revised } else { Vec::new() }).await?;
        return Ok(logged([], plan.applied));
    }
    for new in &plan.revised {
        let old = present.streams.get(new.name());
        if old.is_some_and(|old| old.partitions() < new.partitions()) {
            let refused = |error| {
                Error::unavailable(format!("cannot add partitions to stream {}: {error}", new.name()))
            };
            api.buffer.prepare_growth(new).await.map_err(refused)?;
        }
        // The editor's permission was checked against this revision of the stream.
        let revision = old.map_or(0, |old| old.revision);
        edit.if_revisions.extend(present.editor.as_ref().map(|_| (new.name().to_owned(), revision)));
    }
    let Plan { streams, receivers, templates, applied, sources, described, followers, .. } = plan;
    edit.if_revisions.extend(followers);
    let templates = Some(TemplateChange { from: present.templates.clone(), to: templates.into() });
    let stored = match catalog.apply(Edit { streams, receivers, templates, described, sources, ..edit }).await
    {
        Err(lancer_catalog::Error::Superseded) => return Err(conflict("a stream or a template")),
        stored => stored?,
    };
    for stream in stored {
        if stream.revision > 1 {
            // An error is ignored: the stream is stored, and its alerts are reviewed within a minute anyway.
            _ = lancer_alerts::review(catalog, &stream).await;
        } else if stream.spec.source.is_some() {
            // This fixes the stream's start in its topic, so that it gets every record from now on.
            api.buffer.partitions(&stream).await?;
        }
    }
    Ok(logged(Vec::from_iter(applied.iter().filter_map(deed_of)), applied))
}

fn deed_of(Applied { kind, name, change, diff, .. }: &Applied) -> Option<Deed> {
    let verb = match change {
        Change::Created => "created",
        Change::Changed => "changed",
        Change::Unchanged | Change::Absent | Change::Deleted => return None,
    };
    Some(Deed::new((kind == "stream").then_some(name), format!("{verb} {kind} {name}\n{diff}")))
}

/// Adds the warnings that need the server's state, and marks for storing a stream whose YAML text alone has changed.
async fn add_warnings(api: &Api, caller: &Caller, plan: &mut Plan) -> Result<()> {
    let catalog = api.buffer.catalog();
    let of_streams = plan.applied.iter_mut().filter(|applied| applied.kind == "stream");
    for (stream, applied) in plan.revised.iter().zip(of_streams) {
        applied.warnings.extend(sinks::stranded_events(api, &stream.spec).await?);
        applied.warnings.extend(check_queries(api, caller, stream, &plan.revised).await?);
        applied.warnings.extend(crate::alerts::stranded(api, stream).await?);
        if let (Some(old), Some(source)) = (catalog.stream(stream.name()), plan.sources.get(stream.name()))
            && old.spec == stream.spec
        {
            let stored = catalog.revisions(old.id, u32::MAX, 1).await?.pop();
            applied.is_rewritten =
                stored.is_some_and(|stored| stored.source.unwrap_or(stored.yaml).trim() != source.trim());
        }
        if applied.is_rewritten && !plan.streams.contains(&stream.spec) {
            plan.streams.push(stream.spec.clone());
        }
    }
    Ok(())
}

/// Checks `query:` rules. A query's rows become samples of its rule's stream, so the caller must be allowed to read its
/// inputs. A query that cannot be planned gives only a warning, since its streams and fields may not exist yet.
async fn check_queries(
    api: &Api,
    caller: &Caller,
    stream: &Stream,
    applied: &[Stream],
) -> Result<Vec<String>> {
    let mut warnings = Vec::new();
    for (spec, sql) in stream.spec.rules.iter().filter_map(|rule| Some((rule, rule.query.as_ref()?))) {
        let (rule, inputs) = (spec.name(), lancer_query::inputs_of(sql)?);
        // An admin may have written the rule over streams that the editor cannot read. The editor may keep it, but
        // only unchanged: even a longer window would reveal other rows.
        let has_rule = |old: Arc<Stream>| {
            old.spec.time.zone == stream.spec.time.zone
                && old.spec.rules.iter().any(|old| old.without_actions() == spec.without_actions())
        };
        match inputs.iter().try_for_each(|input| caller.require(Scope::Read, input)) {
            Err(_) if api.buffer.catalog().stream(stream.name()).is_some_and(has_rule) => continue,
            allowed => allowed?,
        }
        let stored = api.streams(caller);
        let names = || applied.iter().chain(stored.iter().map(|stream| &**stream)).map(Stream::name);
        let doubt = match inputs.iter().find(|input| names().all(|name| name != *input)) {
            Some(input) => Some(format!("there is no stream `{input}`{}", suggest(input, names()))),
            None if inputs.iter().any(|input| api.buffer.catalog().stream(input).is_none()) => None,
            None => {
                api.engine.plan_rule(sql, caller.grant.clone()).await.err().map(|error| error.to_string())
            }
        };
        warnings.extend(doubt.map(|doubt| format!("rule `{rule}` cannot run yet: {doubt}")));
    }
    Ok(warnings)
}
