//! Reviewing a stream's sinks before they are applied, and the routes that control them.

use std::time::Duration;

use axum::Json;
use axum::extract::{Query, State};
use axum::http::StatusCode;
use lancer_collector::Collector;
use lancer_decode::{Projection, arrow_schema};
use lancer_expr::Predicate;
use lancer_files::Location;
use lancer_model::api::{Discard, HourState, Replay};
use lancer_model::yaml::{Document, Part};
use lancer_model::{META_COLUMNS, SinkSpec, Stream, StreamSpec, suggest};
use serde::Deserialize;
use tokio::task::JoinSet;
use utoipa::IntoParams;

use crate::ledger::FLUSH_PATIENCE;
use crate::review::{Present, place};
use crate::{Api, Error, Named, Result};

/// How long one request about an hour waits for sinks that are still working.
const HOUR_PATIENCE: Duration = Duration::from_secs(20);

/// Checks a stream's sinks, and returns the warnings.
pub(crate) fn check(
    present: &Present,
    document: &Document<'_>,
    old: Option<&Stream>,
    stream: &Stream,
) -> Result<Vec<String>> {
    let (schema, mut warnings) = (arrow_schema(&stream.schema, &Projection::All), Vec::new());
    if stream.spec.sinks.is_empty() && stream.spec.source.is_none() && !document.gives("sinks") {
        warnings.push(format!(
            "stream {} has no sink; in a cluster there is none by default, unless the server has --warehouse",
            stream.name()
        ));
    }
    let own = (0..stream.schema.columns().len()).map(|at| stream.schema.path(at));
    let fields: Vec<_> = own.chain(META_COLUMNS.map(|(name, _)| name.to_owned())).collect();
    for (name, sink) in &stream.spec.sinks {
        let part = Part::Sink(name);
        if let Some(filter) = &sink.filter {
            warnings.extend(place(
                document,
                stream,
                part,
                Predicate::parse(filter).and_then(|filter| filter.check(&schema)),
            )?);
        }
        Collector::check_sink(sink).map_err(|problem| document.blame(part, "", 0, problem))?;
        if let Some(was) = old.and_then(|old| old.spec.sinks.get(name)).filter(|was| was.kind != sink.kind) {
            let message = format!(
                "sink {name} is of type {}, and its type cannot change; give the new sink another name",
                was.kind
            );
            return Err(document.blame(part, "type:", 0, message).into());
        }
        let has_events = stream.schema.columns().iter().any(|column| !column.declared);
        for field in sink.fields().iter().filter(|field| has_events && !fields.contains(field)) {
            let message = format!(
                "no event has had the field `{field}`{}",
                suggest(field, fields.iter().map(String::as_str))
            );
            warnings.push(document.blame(part, field, 0, message).to_string());
        }
        if sink.has_directory() {
            check_directory(present, old, stream, name, sink)
                .map_err(|problem| document.blame(part, "", 0, problem))?;
        }
    }
    Ok(warnings)
}

fn check_directory(
    present: &Present,
    old: Option<&Stream>,
    stream: &Stream,
    name: &str,
    sink: &SinkSpec,
) -> std::result::Result<(), String> {
    let is_anywhere = |url: &String| Location::is_shared(url) || url.starts_with("${");
    if present.defaults.is_cluster
        && stream.moved_from.is_none()
        && !sink.url.as_ref().is_some_and(is_anywhere)
    {
        return Err(format!(
            "in a cluster, a `{}` sink needs a `url`: s3://, hdfs://, or the absolute path of a directory that every node shares",
            sink.kind
        ));
    }
    let is_same_place = |other: &str, spec: &SinkSpec| match &present.server {
        Some((_, places)) => places.of(stream, other, spec).is_same_place(&places.of(stream, name, sink)),
        None => spec.root().is_some() && spec.root() == sink.root(),
    };
    let all = stream.spec.sinks.iter().chain(old.iter().flat_map(|old| &old.spec.sinks));
    let mut others = all.filter(|(other, spec)| *other != name && spec.has_directory());
    match others.find(|(other, spec)| is_same_place(other, spec)) {
        Some((other, _)) => Err(format!(
            "sink {other} writes to the same directory, which would then hold events twice; keep that sink's name, or choose another `url`"
        )),
        None => Ok(()),
    }
}

/// Tests the connection of every sink, in parallel.
pub(crate) async fn probe(api: &Api, streams: Vec<Stream>) -> Result<()> {
    let mut probes = JoinSet::new();
    for stream in streams.into_iter().map(std::sync::Arc::new) {
        for sink in stream.spec.sinks.keys() {
            let (collector, stream, sink) = (api.collector.clone(), stream.clone(), sink.clone());
            probes.spawn(async move {
                collector
                    .probe(&stream, &sink)
                    .await
                    .err()
                    .map(|error| format!("sink {sink} of stream {}: {error}", stream.name()))
            });
        }
    }
    let mut failures: Vec<_> = probes.join_all().await.into_iter().flatten().collect();
    failures.sort();
    if failures.is_empty() { Ok(()) } else { Err(Error::invalid(failures.join("\n"))) }
}

/// Returns a warning for each sink that a new spec removes while it has events to deliver, or in quarantine.
pub(crate) async fn stranded_events(api: &Api, spec: &StreamSpec) -> Result<Vec<String>> {
    let is_removed = |sink: &String| !spec.sinks.contains_key(sink);
    let Some(old) =
        api.buffer.catalog().stream(&spec.stream).filter(|old| old.spec.sinks.keys().any(is_removed))
    else {
        return Ok(Vec::new());
    };
    let sinks = api.collector.audit(&old, None, false).await?.sinks;
    let mut warnings = Vec::new();
    for (sink, counts) in sinks.into_iter().filter(|(sink, _)| is_removed(sink)) {
        let (name, pending, held) =
            (&spec.stream, counts.pending, counts.quarantined - counts.quarantine_discarded);
        warnings.extend((pending > 0).then(|| format!(
            "sink {sink} of stream {name} has {pending} events pending, which may never be delivered; `lancer flush` delivers them before such a change"
        )));
        warnings.extend((held > 0).then(|| format!(
            "sink {sink} of stream {name} has {held} events in quarantine, which can be released to it only if it is added again"
        )));
    }
    Ok(warnings)
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub(crate) struct Which {
    /// Only this sink.
    sink: Option<String>,
}

/// The sink of this name, or all of them.
pub(crate) fn choose(stream: &Stream, sink: Option<&String>) -> Result<Vec<String>> {
    let all = &stream.spec.sinks;
    match sink {
        Some(sink) if !all.contains_key(sink) => Err(Error::invalid(format!(
            "stream {} has no sink `{sink}`{}",
            stream.name(),
            suggest(sink, all.keys().map(String::as_str))
        ))),
        _ => Ok(all.keys().filter(|name| sink.is_none_or(|sink| sink == *name)).cloned().collect()),
    }
}

async fn set_paused(api: Api, Named(stream): Named, which: Which, is_paused: bool) -> Result<StatusCode> {
    let sinks = choose(&stream, which.sink.as_ref())?;
    api.buffer.catalog().steer(stream, sinks, move |steering| steering.is_paused = is_paused).await?;
    Ok(StatusCode::NO_CONTENT)
}

/// Stops a stream's sinks once they have committed what they had read. Their events wait in the buffer.
#[utoipa::path(post, path = "/v1/streams/{stream}/pause", params(("stream" = String, Path), Which), responses((status = NO_CONTENT)))]
pub(crate) async fn pause(
    State(api): State<Api>,
    stream: Named,
    Query(which): Query<Which>,
) -> Result<StatusCode> {
    set_paused(api, stream, which, true).await
}

/// Resumes paused sinks.
#[utoipa::path(post, path = "/v1/streams/{stream}/resume", params(("stream" = String, Path), Which), responses((status = NO_CONTENT)))]
pub(crate) async fn resume(
    State(api): State<Api>,
    stream: Named,
    Query(which): Query<Which>,
) -> Result<StatusCode> {
    set_paused(api, stream, which, false).await
}

/// Retries each sink's dead letters, and returns once they are delivered or have become dead letters again.
#[utoipa::path(post, path = "/v1/streams/{stream}/dead-letters/replay", params(("stream" = String, Path), Which), responses((status = OK, body = Vec<Replay>)))]
pub(crate) async fn replay(
    State(api): State<Api>,
    Named(stream): Named,
    Query(which): Query<Which>,
) -> Result<Json<Vec<Replay>>> {
    let sinks = choose(&stream, which.sink.as_ref())?;
    let replayed = api.stop.run_until_cancelled(api.collector.replay(stream, sinks, FLUSH_PATIENCE)).await;
    Ok(Json(replayed.ok_or_else(|| Error::unavailable("the server is stopping"))??))
}

/// Deletes dead letters permanently, and counts them as `discarded`. Without `sink`, this includes removed sinks.
#[utoipa::path(post, path = "/v1/streams/{stream}/dead-letters/discard", params(("stream" = String, Path), Which), responses((status = OK, body = Vec<Discard>)))]
pub(crate) async fn discard(
    State(api): State<Api>,
    Named(stream): Named,
    Query(which): Query<Which>,
) -> Result<Json<Vec<Discard>>> {
    choose(&stream, which.sink.as_ref())?;
    Ok(Json(api.collector.discard(&stream, which.sink.as_deref()).await?))
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub(crate) struct HourOptions {
    /// The hour, such as `2026-12-01T08`, in the stream's zone.
    hour: String,
}

/// Returns whether an hour is complete: its grace is over, and every sink has all the events that had arrived by then.
#[utoipa::path(get, path = "/v1/streams/{stream}/hour", params(("stream" = String, Path), HourOptions), responses((status = OK, body = HourState)))]
pub(crate) async fn hour(
    State(api): State<Api>,
    Named(stream): Named,
    Query(HourOptions { hour }): Query<HourOptions>,
) -> Result<Json<HourState>> {
    let instant = match hour.parse::<jiff::Timestamp>() {
        Ok(instant) => Some(instant),
        Err(_) => hour
            .parse()
            .ok()
            .filter(|_| hour.len() > 10)
            .and_then(|clock| stream.spec.time.zone.0.to_timestamp(clock).ok()),
    };
    let instant = instant
        .ok_or_else(|| Error::invalid(format!("`{hour}` is not an hour; write it like 2026-12-01T08")))?;
    if stream.spec.sinks.is_empty() {
        return Err(Error::invalid(format!("stream {} has no sink to wait for", stream.name())));
    }
    let lack =
        tokio::time::timeout(HOUR_PATIENCE, api.collector.lacks_hour(&stream, instant.as_millisecond()));
    let lack = api
        .stop
        .run_until_cancelled(lack)
        .await
        .ok_or_else(|| Error::unavailable("the server is stopping"))?;
    let waiting_for = lack.unwrap_or_else(|_| Ok(Some("its sinks are catching up".to_owned())))?;
    Ok(Json(HourState { complete: waiting_for.is_none(), waiting_for }))
}
