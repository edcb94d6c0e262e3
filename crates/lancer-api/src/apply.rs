//! Creating and changing streams and receivers. Everything is checked before anything is stored.

use std::collections::{BTreeMap, HashSet};

use axum::extract::State;
use axum::http::StatusCode;
use axum::{Extension, Json};
use lancer_auth::Caller;
use lancer_catalog::{Edit, Revising, check_room_for_receivers};
use lancer_decode::{Projection, arrow_schema};
use lancer_expr::Problem;
use lancer_model::access::Scope;
use lancer_model::api::{Applied, ApplyRequest, Change, SourceFile};
use lancer_model::yaml::{self, Contents, Document, Part};
use lancer_model::{ReceiverSpec, Stream, StreamSpec, now_ms, suggest};
use lancer_rules::Rule;
use lancer_tasks::blocking;
use similar::TextDiff;

use crate::{Api, Error, Result, reading, sinks, sources};

/// What would be stored, and what would happen to each stream and receiver.
#[derive(Default)]
struct Plan {
    streams: Vec<StreamSpec>,
    receivers: Vec<ReceiverSpec>,
    applied: Vec<Applied>,
    /// Each stream as it would be, changed or not.
    revised: Vec<Stream>,
    /// By stream: its YAML as it was written, if that can be kept.
    sources: BTreeMap<String, String>,
}

/// Creates or changes the streams and receivers in some YAML files: all of them, or none.
#[utoipa::path(post, path = "/v1/apply", responses((status = OK, body = Vec<Applied>), (status = CONFLICT, description = "A stream is not at its revision in `if_revisions`")))]
pub(crate) async fn apply(
    State(api): State<Api>,
    Extension(caller): Extension<Caller>,
    Json(request): Json<ApplyRequest>,
) -> Result<Json<Vec<Applied>>> {
    let (ApplyRequest { files, attachments, dry_run, skip_probes, if_revisions, if_ids }, catalog) =
        (request, api.buffer.catalog());
    let edit = Edit { author: api.name_of(&caller), if_revisions, if_ids, ..Edit::default() };
    let conflict = |name: &str| {
        Error(
            StatusCode::CONFLICT,
            format!("somebody has changed {name} meanwhile; look at that change first"),
        )
    };
    if let Some(name) = edit.conflict(&catalog.streams()) {
        return Err(conflict(&format!("stream {name}")));
    }
    let (receivers, reviewer) = (catalog.receivers().await?, api.clone());
    let mut plan = blocking(move || review(&reviewer, &files, &attachments, &receivers)).await?;
    for spec in &plan.streams {
        let stranded = sinks::stranded_events(&api, spec).await?;
        let applied =
            plan.applied.iter_mut().find(|applied| applied.kind == "stream" && applied.name == spec.stream);
        applied.into_iter().for_each(|applied| applied.warnings.extend(stranded.clone()));
    }
    for stream in &plan.revised {
        let mut doubts = check_queries(&api, &caller, stream, &plan.revised).await?;
        doubts.extend(crate::alerts::stranded(&api, stream).await?);
        let is_rewritten = match (catalog.stream(stream.name()), plan.sources.get(stream.name())) {
            (Some(old), Some(source)) if old.spec == stream.spec => {
                let stored = catalog.revisions(old.id, u32::MAX, 1).await?.pop();
                stored.is_some_and(|stored| stored.source.unwrap_or(stored.yaml).trim() != source.trim())
            }
            _ => false,
        };
        let applied =
            plan.applied.iter_mut().find(|applied| applied.kind == "stream" && applied.name == stream.name());
        applied.into_iter().for_each(|applied| {
            applied.warnings.extend(doubts.clone());
            applied.is_rewritten = is_rewritten;
        });
        plan.streams.extend(is_rewritten.then(|| stream.spec.clone()));
    }
    if dry_run {
        sinks::probe(&api, if skip_probes { Vec::new() } else { plan.revised }).await?;
    } else {
        let applied = match catalog
            .apply(Edit { streams: plan.streams, receivers: plan.receivers, sources: plan.sources, ..edit })
            .await
        {
            Err(lancer_catalog::Error::Superseded) => return Err(conflict("a stream")),
            applied => applied?,
        };
        for stream in applied {
            // It is stored, and its alerts are looked at within a minute anyway.
            _ = lancer_alerts::review(catalog, &stream).await;
            if stream.spec.source.is_some() && stream.revision == 1 {
                // This fixes where it starts, so that it has every record from now on.
                api.buffer.partitions(&stream).await?;
            }
        }
    }
    Ok(Json(plan.applied))
}

fn review(
    api: &Api,
    files: &[SourceFile],
    attachments: &[SourceFile],
    known: &[ReceiverSpec],
) -> Result<Plan> {
    let all: Vec<Contents<'_>> = files.iter().map(yaml::read).collect::<std::result::Result<_, _>>()?;
    check_room_for_receivers(known, all.iter().flat_map(|contents| &contents.receivers))?;
    let (mut plan, mut names) = (Plan::default(), HashSet::new());
    for spec in all.iter().flat_map(|contents| &contents.receivers) {
        let name = &spec.receiver;
        let about = |problem| format!("receiver {name}: {problem}");
        if !names.insert(("receiver", name)) {
            return Err(Error::invalid(format!("receiver {name} is described twice")));
        }
        let warning =
            lancer_alerts::check_receiver(spec).map_err(|problem| Error::invalid(about(problem)))?;
        let old = known.iter().find(|old| old.receiver == *name);
        plan.applied.push(compare(
            "receiver",
            name,
            old,
            spec,
            ReceiverSpec::masked,
            warning.map(about).into_iter().collect(),
        ));
        plan.receivers.push(spec.clone());
    }
    let receivers: Vec<_> = known.iter().chain(&plan.receivers).map(|spec| spec.receiver.as_str()).collect();
    for document in all.iter().flat_map(|contents| &contents.streams) {
        let name = &document.spec.stream;
        if name.is_empty() {
            return Err(document
                .blame(Part::Stream, "", 0, "a stream's YAML starts with `stream: NAME`")
                .into());
        } else if !names.insert(("stream", name)) {
            return Err(document
                .blame(Part::Stream, name, 0, format!("stream {name} is described twice"))
                .into());
        }
        let old = api.buffer.catalog().stream(name).map(|stream| Stream::clone(&stream));
        let mut spec =
            reading::complete(document, attachments, old.as_ref(), api.buffer.catalog().defaults())?;
        sources::count_partitions(api, document, &mut spec, old.as_ref())?;
        let new = revise(document, spec, old.clone())?;
        check_notify(document, &receivers)?;
        let mut warnings = check_rules(document, &new)?;
        warnings.extend(reading::check(document, old.as_ref(), &new)?);
        warnings.extend(sinks::check(api, document, old.as_ref(), &new)?);
        let applied = compare(
            "stream",
            name,
            old.as_ref().map(|old| &old.spec),
            &new.spec,
            StreamSpec::masked,
            warnings,
        );
        plan.streams.extend((applied.change != Change::Unchanged).then(|| new.spec.clone()));
        plan.applied.push(applied);
        plan.sources.extend(document.source().map(|source| (name.clone(), source)));
        plan.revised.push(new);
    }
    if plan.applied.is_empty() {
        return Err(Error::invalid(
            "there is no stream to apply; a stream's YAML starts with `stream: NAME`",
        ));
    }
    Ok(plan)
}

fn compare<T: PartialEq + serde::Serialize>(
    kind: &str,
    name: &str,
    old: Option<&T>,
    new: &T,
    shown: fn(&T) -> T,
    warnings: Vec<String>,
) -> Applied {
    let change =
        old.map_or(Change::Created, |old| if old == new { Change::Unchanged } else { Change::Changed });
    let [before, after] =
        [old, Some(new)].map(|spec| spec.map(|spec| yaml::to_string(&shown(spec))).unwrap_or_default());
    Applied {
        kind: kind.to_owned(),
        name: name.to_owned(),
        change,
        diff: diff(&before, &after),
        is_rewritten: false,
        warnings,
    }
}

pub(crate) fn diff(before: &str, after: &str) -> String {
    TextDiff::from_lines(before, after).unified_diff().context_radius(2).to_string()
}

/// The stream as it would be.
pub(crate) fn revise(document: &Document<'_>, spec: StreamSpec, old: Option<Stream>) -> Result<Stream> {
    if let Some(Err((path, problem))) =
        old.as_ref().map(|old| old.schema.clone().declare(&spec.schema, &spec.format, &spec.transform))
    {
        return Err(document.blame(Part::Stream, &format!("{path}:"), 0, problem).into());
    }
    let revised = Revising { stream: old, now_ms: now_ms(), judged_ms: 0 }.apply(spec);
    let key = |problem: &str| if problem.contains("`source`") { "source:" } else { "partitions:" };
    Ok(revised.map_err(|problem| document.blame(Part::Stream, key(&problem.to_string()), 0, problem))?)
}

fn check_notify(document: &Document<'_>, receivers: &[&str]) -> Result<()> {
    let of_rules = document
        .spec
        .rules
        .iter()
        .enumerate()
        .flat_map(|(at, rule)| rule.notify.iter().flatten().map(move |name| (Part::Rule(at), name)));
    let mut all = document.spec.notify.iter().map(|name| (Part::Stream, name)).chain(of_rules);
    let Some((part, name)) = all.find(|(_, name)| !receivers.contains(&name.as_str())) else { return Ok(()) };
    let hint = Some(suggest(name, receivers.iter().copied())).filter(|hint| !hint.is_empty());
    let hint =
        hint.unwrap_or_else(|| format!("; describe it in a document that starts with `receiver: {name}`"));
    Err(document.blame(part, name, 0, format!("there is no receiver `{name}`{hint}")).into())
}

/// A query's rows become samples of its rule's stream, so the caller must be allowed to read its inputs.
/// One that cannot be planned gives only a warning, since its streams and their fields may be yet to come.
async fn check_queries(
    api: &Api,
    caller: &Caller,
    stream: &Stream,
    applied: &[Stream],
) -> Result<Vec<String>> {
    let mut warnings = Vec::new();
    for (rule, sql) in stream.spec.rules.iter().filter_map(|rule| Some((rule.name(), rule.query.as_ref()?))) {
        let inputs = lancer_query::inputs_of(sql)?;
        inputs.iter().try_for_each(|input| caller.require(Scope::Read, input))?;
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

/// Places what typing an expression has found. Until events have come, every field is one that has not been seen.
pub(crate) fn place(
    document: &Document<'_>,
    stream: &Stream,
    part: Part<'_>,
    outcome: std::result::Result<Vec<Problem>, Problem>,
) -> Result<Vec<String>> {
    let has_events = stream.schema.columns().iter().any(|column| !column.declared);
    let place = |problem: Problem| document.blame(part, &problem.text, problem.offset, &problem.message);
    let doubts = outcome
        .map_err(place)?
        .into_iter()
        .filter(|doubt| has_events || doubt.message.contains("did you mean"));
    Ok(doubts.map(|doubt| place(doubt).to_string()).collect())
}

/// Types a document's rules by the columns that a stream is known to have, and returns the warnings.
pub(crate) fn check_rules(document: &Document<'_>, stream: &Stream) -> Result<Vec<String>> {
    let (schema, mut warnings) = (arrow_schema(&stream.schema, &Projection::All), Vec::new());
    for (position, spec) in document.spec.rules.iter().enumerate() {
        let part = Part::Rule(position);
        let refuse = |key, problem: &str| Err(document.blame(part, key, 0, problem).into());
        match &spec.query {
            _ if spec.input.is_some() => {
                return refuse("input:", "`input:` is only for `lancer check`, which reads whole inputs");
            }
            Some(_) if spec.every.is_none() => {
                return refuse("query:", "on a server, a query says how often it runs, as in `every: 1h`");
            }
            Some(sql) => match lancer_query::inputs_of(sql) {
                Err(error) => return refuse("query:", &error.to_string()),
                Ok(_) => continue,
            },
            None => {}
        }
        warnings.extend(place(
            document,
            stream,
            part,
            Rule::parse(spec).and_then(|rule| rule.check(&schema)),
        )?);
        let (window, is_event_time) =
            (spec.window.unwrap_or(document.spec.window), document.spec.grace_of(spec).is_some());
        let doubts = Rule::parse(spec).into_iter().flat_map(|rule| rule.doubts(Some(window), is_event_time));
        warnings.extend(doubts.map(|doubt| document.blame(part, &doubt.text, 0, &doubt).to_string()));
    }
    Ok(warnings)
}
