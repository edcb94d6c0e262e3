//! Alerts, silences and receivers.

use axum::extract::{Path, Query, State};
use axum::http::StatusCode;
use axum::{Extension, Json};
use lancer_alerts::Alerts;
use lancer_auth::Caller;
use lancer_model::api::{Alert, AlertChange, ReceiverStatus, Silence, StreamSilence};
use lancer_model::{Period, ReceiverSpec, Stream, now_ms, suggest};
use serde::Deserialize;
use utoipa::IntoParams;

use crate::results::require_rule;
use crate::{Api, Error, Named, Result};

const MAX_CHANGES: usize = 500;
const MAX_SILENCES: usize = 1000;
const MAX_SILENCE_BYTES: usize = 20 << 10;

pub(crate) async fn load(api: &Api, stream: &Stream) -> Result<Alerts> {
    Ok(Alerts::decode(&api.buffer.catalog().alerts(stream.id).await?)?)
}

/// Every alert that is pending or firing.
#[utoipa::path(get, path = "/v1/alerts", responses((status = OK, body = Vec<Alert>)))]
pub(crate) async fn list(
    State(api): State<Api>,
    Extension(caller): Extension<Caller>,
) -> Result<Json<Vec<Alert>>> {
    let mut alerts = Vec::new();
    for stream in &api.streams(&caller) {
        alerts.extend(load(&api, stream).await?.list(stream.name()));
    }
    Ok(Json(alerts))
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub(crate) struct HistoryOptions {
    /// Only this stream's.
    stream: Option<String>,
    /// How far back. By default all that is kept, which is 14 days.
    #[param(value_type = Option<String>)]
    since: Option<Period>,
}

/// The last 500 times that an alert began to fire or ended, the newest first.
#[utoipa::path(get, path = "/v1/alerts/history", params(HistoryOptions), responses((status = OK, body = Vec<AlertChange>)))]
pub(crate) async fn history(
    State(api): State<Api>,
    Extension(caller): Extension<Caller>,
    Query(options): Query<HistoryOptions>,
) -> Result<Json<Vec<AlertChange>>> {
    let (mut since_ms, mut all) = (options.since.map_or(0, |since| now_ms() - since.ms()), Vec::new());
    let is_wanted = |name: &str| options.stream.as_ref().is_none_or(|wanted| wanted == name);
    for stream in api.streams(&caller).iter().filter(|stream| is_wanted(stream.name())) {
        all.extend(api.buffer.catalog().alert_changes(stream.id, since_ms, MAX_CHANGES).await?);
        all.sort_by_key(|change| std::cmp::Reverse(change.at));
        all.truncate(MAX_CHANGES);
        since_ms = all.get(MAX_CHANGES - 1).map_or(since_ms, |oldest| oldest.at.as_millisecond());
    }
    Ok(Json(all))
}

/// Every stream's silences.
#[utoipa::path(get, path = "/v1/silences", responses((status = OK, body = Vec<StreamSilence>)))]
pub(crate) async fn all_silences(
    State(api): State<Api>,
    Extension(caller): Extension<Caller>,
) -> Result<Json<Vec<StreamSilence>>> {
    let mut all = Vec::new();
    for stream in api.streams(&caller) {
        let Json(own) = silences(State(api.clone()), Named(stream.clone())).await?;
        all.extend(
            own.into_iter().map(|silence| StreamSilence { stream: stream.name().to_owned(), silence }),
        );
    }
    Ok(Json(all))
}

/// A stream's silences.
#[utoipa::path(get, path = "/v1/streams/{stream}/silences", params(("stream" = String, Path)), responses((status = OK, body = Vec<Silence>)))]
pub(crate) async fn silences(State(api): State<Api>, Named(stream): Named) -> Result<Json<Vec<Silence>>> {
    Ok(Json(
        load(&api, &stream)
            .await?
            .silences()
            .iter()
            .filter(|silence| silence.until.as_millisecond() > now_ms())
            .cloned()
            .collect(),
    ))
}

/// Adds, replaces or lifts a silence, and returns the alerts that it is about.
#[utoipa::path(post, path = "/v1/streams/{stream}/silences", params(("stream" = String, Path)), responses((status = OK, body = Vec<Alert>)))]
pub(crate) async fn silence(
    State(api): State<Api>,
    Named(stream): Named,
    Json(silence): Json<Silence>,
) -> Result<Json<Vec<Alert>>> {
    let alerts = load(&api, &stream).await?;
    if silence.until.as_millisecond() <= now_ms() {
        if !alerts.silences().iter().any(|old| (&old.rule, &old.group) == (&silence.rule, &silence.group)) {
            return Err(Error::invalid(
                "there is no silence of just that rule and group; `lancer silence STREAM --list` shows them",
            ));
        }
    } else {
        if let Some(rule) = &silence.rule {
            require_rule(&api, &stream, rule).await?;
        }
        let rules = stream.rules.iter().map(|version| &version.spec).chain(alerts.recorded_rules());
        let keys: Vec<_> = rules
            .filter(|rule| silence.rule.as_deref().is_none_or(|name| name == rule.name()))
            .flat_map(|rule| &rule.by)
            .flat_map(|key| [key.clone(), key.replace('"', "")])
            .collect();
        if let Some(key) = silence.group.keys().find(|key| !keys.contains(key)) {
            return Err(Error::invalid(format!(
                "no such rule is grouped by `{key}`{}",
                suggest(key, keys.iter().map(String::as_str))
            )));
        } else if serde_json::json!(silence).to_string().len() > MAX_SILENCE_BYTES {
            return Err(Error::invalid("a silence is at most 20 KiB; shorten its comment"));
        }
    }
    let locked = api.buffer.catalog().lock_alerts(stream.id).await?;
    check_room(&Alerts::decode(&locked.state)?, &silence)?;
    lancer_alerts::update(locked, &stream, |session| session.alerts.silence(silence.clone())).await?;
    Ok(Json(
        load(&api, &stream)
            .await?
            .list(stream.name())
            .into_iter()
            .filter(|alert| silence.covers(&alert.result))
            .collect(),
    ))
}

/// Fails if a silence would be one too many. One that replaces or lifts another never is.
fn check_room(alerts: &Alerts, silence: &Silence) -> Result<()> {
    let now_ms = now_ms();
    let in_force = || alerts.silences().iter().filter(move |old| old.until.as_millisecond() > now_ms);
    let is_new = !in_force().any(|old| (&old.rule, &old.group) == (&silence.rule, &silence.group));
    if is_new && silence.until.as_millisecond() > now_ms && in_force().count() >= MAX_SILENCES {
        return Err(Error::invalid(format!(
            "a stream has at most {MAX_SILENCES} silences; lift one, or silence a whole rule in place of its groups"
        )));
    }
    Ok(())
}

/// Every receiver, and how its messages are faring.
#[utoipa::path(get, path = "/v1/receivers", responses((status = OK, body = Vec<ReceiverStatus>)))]
pub(crate) async fn receivers(State(api): State<Api>) -> Result<Json<Vec<ReceiverStatus>>> {
    Ok(Json(api.buffer.catalog().receiver_statuses().await?))
}

async fn find(api: &Api, name: &str) -> Result<ReceiverSpec> {
    let all = api.buffer.catalog().receivers().await?;
    let unknown = || {
        format!(
            "there is no receiver `{name}`{}",
            suggest(name, all.iter().map(|spec| spec.receiver.as_str()))
        )
    };
    all.iter()
        .find(|spec| spec.receiver == name)
        .cloned()
        .ok_or_else(|| Error(StatusCode::NOT_FOUND, unknown()))
}

/// One receiver's spec, without its secrets.
#[utoipa::path(get, path = "/v1/receivers/{receiver}", params(("receiver" = String, Path)), responses((status = OK, body = Object)))]
pub(crate) async fn receiver(State(api): State<Api>, Path(name): Path<String>) -> Result<Json<ReceiverSpec>> {
    Ok(Json(find(&api, &name).await?.masked()))
}

/// Deletes a receiver that no stream notifies, with the messages that wait for it.
#[utoipa::path(delete, path = "/v1/receivers/{receiver}", params(("receiver" = String, Path)), responses((status = NO_CONTENT)))]
pub(crate) async fn delete_receiver(State(api): State<Api>, Path(name): Path<String>) -> Result<StatusCode> {
    find(&api, &name).await?;
    let notifies = |stream: &Stream| {
        stream
            .spec
            .notify
            .iter()
            .chain(stream.spec.rules.iter().flat_map(|rule| rule.notify.iter().flatten()))
            .any(|used| *used == name)
    };
    if let Some(stream) = api.buffer.catalog().streams().values().find(|stream| notifies(stream)) {
        return Err(Error(
            StatusCode::CONFLICT,
            format!("stream {} notifies receiver {name}; change that first", stream.name()),
        ));
    }
    api.buffer.catalog().delete_receiver(&name).await?;
    Ok(StatusCode::NO_CONTENT)
}

/// Sends a receiver a made-up alert.
#[utoipa::path(post, path = "/v1/receivers/{receiver}/test", params(("receiver" = String, Path)), responses((status = NO_CONTENT), (status = BAD_GATEWAY, description = "It was not taken")))]
pub(crate) async fn test_receiver(State(api): State<Api>, Path(name): Path<String>) -> Result<StatusCode> {
    let refused =
        |cause| Error(StatusCode::BAD_GATEWAY, format!("receiver {name} did not take the message: {cause}"));
    api.notifier.test(&find(&api, &name).await?).await.map(|()| StatusCode::NO_CONTENT).map_err(refused)
}
