//! What goes through a stream over time, and who sends it.

use std::cmp::Reverse;

use axum::Json;
use axum::extract::{Query, State};
use lancer_buffer::{Depth, Start};
use lancer_catalog::{HISTORY_MS, LEDGER};
use lancer_model::api::{ProducerStatus, Traffic, TrafficPoint};
use lancer_model::{Count, Period, now_ms};
use serde::Deserialize;
use utoipa::IntoParams;

use crate::{Api, Error, Named, Result};

const MAX_POINTS: i64 = 360;
const STEP_MINUTES: [i64; 7] = [1, 2, 5, 10, 15, 30, 60];
/// The ledger commits every two seconds, so a rate over a shorter time than this is very inaccurate.
const SHORTEST_MS: i64 = 8000;
const MAX_PRODUCERS: usize = 200;

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub(crate) struct Options {
    /// How far back. An hour by default.
    #[param(value_type = Option<String>)]
    since: Option<Period>,
    /// Return the period this much earlier, such as `7d`. Its points get the current period's times, for overlaying.
    #[param(value_type = Option<String>)]
    shift: Option<Period>,
}

/// Returns a stream's volume, loss and delay over time.
#[utoipa::path(get, path = "/v1/streams/{stream}/traffic", params(("stream" = String, Path), Options), responses((status = OK, body = Traffic)))]
pub(crate) async fn traffic(
    State(api): State<Api>,
    Named(stream): Named,
    Query(options): Query<Options>,
) -> Result<Json<Traffic>> {
    let (since_ms, shift_ms) =
        (options.since.map_or(3_600_000, Period::ms), options.shift.map_or(0, Period::ms));
    let step_ms = STEP_MINUTES
        .map(|minutes| minutes * 60_000)
        .into_iter()
        .find(|step_ms| since_ms <= MAX_POINTS * step_ms);
    let step_ms = step_ms.filter(|_| since_ms + shift_ms <= HISTORY_MS && shift_ms % 60_000 == 0);
    let step_ms = step_ms.ok_or_else(|| {
        Error::invalid("`shift` must be whole minutes, and `since` plus `shift` must be at most 14d")
    })?;
    let now_ms = now_ms();
    let times_ms =
        (now_ms - since_ms) / step_ms * step_ms - shift_ms..(now_ms / step_ms + 1) * step_ms - shift_ms;
    let flows = api
        .buffer
        .catalog()
        .flows(Some(stream.id), times_ms.clone(), step_ms)
        .await?
        .remove(&stream.id)
        .unwrap_or_default();
    let point = |(at, start_ms): (usize, i64)| {
        let (flow, lived_ms) = (
            flows.get(at).copied().unwrap_or_default(),
            now_ms.min(start_ms + step_ms) - stream.created_ms.max(start_ms),
        );
        let rate = |count| {
            (lived_ms >= SHORTEST_MS).then(|| flow.counts.get(count) as f64 * 1000.0 / lived_ms as f64)
        };
        let real = TrafficPoint {
            events: rate(Count::Accepted),
            bytes: rate(Count::Bytes),
            loss_percent: flow.loss_percent(),
            delay_ms: flow.delay_ms,
            processing_ms: flow.processing_ms,
            ..TrafficPoint::default()
        };
        let made_up =
            api.made_up_history.filter(|_| lived_ms <= 0).and_then(|make_up| make_up(&stream, start_ms));
        TrafficPoint { start_ms: start_ms + shift_ms, ..made_up.unwrap_or(real) }
    };
    Ok(Json(Traffic { step_ms, points: times_ms.step_by(step_ms as usize).enumerate().map(point).collect() }))
}

/// Lists the newest 200 producers (SDKs, agents and `lancer send`) that sent to a stream in the last day.
#[utoipa::path(get, path = "/v1/streams/{stream}/producers", params(("stream" = String, Path)), responses((status = OK, body = Vec<ProducerStatus>)))]
pub(crate) async fn producers(
    State(api): State<Api>,
    Named(stream): Named,
) -> Result<Json<Vec<ProducerStatus>>> {
    let (survey, mut all) = (api.buffer.catalog().survey(stream.id).await?, Vec::new());
    for partition in api.buffer.partitions(&stream).await?.iter().filter(|_| stream.spec.source.is_none()) {
        let reader = partition
            .reader(Start::At(survey.of(LEDGER, partition.index()).position), Depth::Headers)
            .await?;
        all.extend(reader.producers().take(MAX_PRODUCERS));
    }
    all.sort_by_key(|producer| Reverse(producer.last_seen));
    all.truncate(MAX_PRODUCERS);
    Ok(Json(all))
}
