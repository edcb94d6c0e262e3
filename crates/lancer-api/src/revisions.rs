//! The history of a stream's spec and columns, and suggestions from its events.

use std::sync::Arc;

use axum::extract::{Query, State};
use axum::{Extension, Json};
use futures::StreamExt;
use lancer_auth::Caller;
use lancer_check::{Inputs, Options, Sample};
use lancer_model::api::{ColumnChange, QueryRequest, Revision, Suggestion};
use lancer_model::{Type, yaml};
use serde::Deserialize;
use tokio::sync::Semaphore;
use utoipa::IntoParams;

use crate::review::diff;
use crate::{Api, Error, Named, Result};

const MAX_REVISIONS: u32 = 100;
const SAMPLE_EVENTS: u64 = 10_000;
const MAX_SUGGESTED_RULES: usize = 50;

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub(crate) struct Page {
    /// Only revisions before this revision.
    before: Option<u32>,
    /// How many: 20 by default, and at most 100.
    limit: Option<u32>,
}

/// Lists every spec that a stream has had, with who applied it, the newest first.
#[utoipa::path(get, path = "/v1/streams/{stream}/revisions", params(("stream" = String, Path), Page), responses((status = OK, body = Vec<Revision>)))]
pub(crate) async fn list(
    State(api): State<Api>,
    Named(stream): Named,
    Query(page): Query<Page>,
) -> Result<Json<Vec<Revision>>> {
    let limit = page.limit.unwrap_or(20).min(MAX_REVISIONS);
    let found = api.buffer.catalog().revisions(stream.id, page.before.unwrap_or(u32::MAX), limit + 1).await?;
    let compare = move || {
        let earlier = found.iter().skip(1).map(|revision| revision.yaml.as_str()).chain([""]);
        let pairs = found.iter().zip(earlier).take(limit as usize);
        pairs
            .map(|(revision, earlier)| Revision { diff: diff(earlier, &revision.yaml), ..revision.clone() })
            .collect()
    };
    Ok(Json(lancer_tasks::blocking(compare).await))
}

/// Lists when each of a stream's columns was added or changed its type, the newest first.
#[utoipa::path(get, path = "/v1/streams/{stream}/schema/changes", params(("stream" = String, Path)), responses((status = OK, body = Vec<ColumnChange>)))]
pub(crate) async fn columns(State(api): State<Api>, Named(stream): Named) -> Result<Json<Vec<ColumnChange>>> {
    Ok(Json(api.buffer.catalog().column_changes(stream.id).await?))
}

/// Returns a stream's spec with the types and rules that its newest 10,000 events suggest. It changes nothing.
#[utoipa::path(get, path = "/v1/streams/{stream}/suggestion", params(("stream" = String, Path)), responses((status = OK, body = Suggestion)))]
pub(crate) async fn suggestion(
    State(api): State<Api>,
    Extension(caller): Extension<Caller>,
    Named(stream): Named,
) -> Result<Json<Suggestion>> {
    /// Allows one profile at a time, since a profile takes every core.
    static TURN: Semaphore = Semaphore::const_new(1);
    let turn = TURN.acquire().await;
    let (stream, mut sample) =
        (api.engine.describe(stream).await?, Sample::new().map_err(Error::unavailable)?);
    let mut chunks =
        api.engine.query(QueryRequest::of(Sample::sql(stream.name(), SAMPLE_EVENTS)), caller.grant).await?;
    while let Some(chunk) = chunks.next().await {
        let mut lines = serde_json::Deserializer::from_slice(&chunk).into_iter();
        lines.try_for_each(|line| sample.add(line?)).map_err(Error::unavailable)?;
    }

    let (mut spec, schema) = (stream.spec.masked(), &stream.schema);
    for (at, column) in schema.columns().iter().enumerate().filter(|(_, column)| !column.declared) {
        let name = schema.path(at);
        // Integer columns stay undeclared, so that they can still widen if a fraction arrives.
        let may_widen = column.kind == Type::Int;
        if column.kind != Type::Struct && !may_widen && name == schema.key_path(at) && !name.starts_with('_')
        {
            spec.schema.insert(name, column.kind);
        }
    }
    let options = Options { schema: spec.schema.clone(), time: spec.time.clone(), ..Options::default() };
    let path = sample.finish().map_err(Error::unavailable)?;
    let profile = move || (lancer_check::profile(&Inputs::open(&[&path], options, Arc::default())?), turn).0;
    let profile = lancer_tasks::blocking(profile)
        .await
        .map_err(|cause| Error::invalid(format!("stream {}: {cause}", stream.name())))?;
    let events = profile.rows;
    let is_new = |rule: &lancer_model::RuleSpec| {
        stream.spec.rules.iter().all(|old| old.name() != rule.name() && !old.measures_as(rule))
    };
    let rules =
        Vec::from_iter(profile.for_a_stream().rules.into_iter().filter(is_new).take(MAX_SUGGESTED_RULES));
    let mut types = spec.schema.clone();
    types.retain(|name, _| !stream.spec.schema.contains_key(name));
    let written = api
        .buffer
        .catalog()
        .revisions(stream.id, stream.revision + 1, 1)
        .await?
        .pop()
        .and_then(|last| last.source);
    let own = stream.layer.as_ref().map(|layer| yaml::to_string(&layer.masked()));
    let amended = written.iter().chain(&own).find_map(|text| yaml::amended(text, &types, &rules));
    spec.rules.extend(rules);
    Ok(Json(Suggestion {
        events,
        revision: stream.revision,
        yaml: amended.unwrap_or_else(|| yaml::to_string(&spec)),
    }))
}
