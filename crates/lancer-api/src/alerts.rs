//! Alerts, silences and receivers.

use axum::extract::{Path, Query, State};
use axum::http::StatusCode;
use axum::{Extension, Json};
use lancer_alerts::Alerts;
use lancer_auth::Caller;
use lancer_model::api::{
    Alert, AlertChange, ExpectedChange, ReceiverStatus, Silence, SilenceRequest, StreamSilence,
};
use lancer_model::{CHANGE, LEARNED, Period, ReceiverSpec, RuleSpec, Stream, now_ms, suggest, timestamp};
use serde::Deserialize;
use utoipa::IntoParams;

use crate::audit_log::{Deed, Logged, logged};
use crate::results::require_rule;
use crate::{Api, Error, Named, Result};

const MAX_CHANGES: usize = 500;
const MAX_SILENCES: usize = 1000;
const MAX_SILENCE_BYTES: usize = 20 << 10;

pub(crate) async fn load(api: &Api, stream: &Stream) -> Result<Alerts> {
    Ok(Alerts::decode(&api.buffer.catalog().alerts(stream.id).await?)?)
}

/// Lists every alert that is pending or firing.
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
    /// Only this stream's alerts.
    stream: Option<String>,
    /// How far back. By default all that is kept, which is 14 days.
    #[param(value_type = Option<String>)]
    since: Option<Period>,
}

/// Lists the last 500 times that an alert began to fire or ended, the newest first.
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

/// Lists every stream's silences.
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

/// Lists a stream's silences.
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
    Json(SilenceRequest { rule, group, period, until, comment, if_absent }): Json<SilenceRequest>,
) -> Result<Logged<Vec<Alert>>> {
    let until = match (period, until) {
        (Some(period), None) => {
            timestamp(if period.ms() == 0 { 0 } else { now_ms().saturating_add(period.ms()) })
        }
        (None, Some(until)) => until,
        _ => return Err(Error::invalid("a silence needs either `for`, such as \"2h\", or `until`")),
    };
    let silence = Silence { rule, group, until, comment };
    let alerts = load(&api, &stream).await?;
    if silence.until.as_millisecond() <= now_ms() {
        if !alerts.silences().iter().any(|old| (&old.rule, &old.group) == (&silence.rule, &silence.group)) {
            return Err(Error::invalid(
                "there is no silence with exactly that rule and group; `lancer silence STREAM --list` lists the silences",
            ));
        }
    } else {
        if let Some(rule) = &silence.rule {
            require_rule(&api, &stream, rule).await?;
        }
        let rules = stream.rules.iter().map(|version| &version.spec).chain(alerts.recorded_rules());
        let keys: Vec<_> = rules
            .filter(|rule| silence.rule.as_deref().is_none_or(|name| name == rule.name()))
            .flat_map(|rule| {
                rule.by.iter().map(String::as_str).chain((rule.name() == LEARNED).then_some(CHANGE))
            })
            .flat_map(|key| [key.to_owned(), key.replace('"', "")])
            .collect();
        if let Some(key) = silence.group.keys().find(|key| !keys.contains(key)) {
            return Err(Error::invalid(format!(
                "no matching rule is grouped by `{key}`{}",
                suggest(key, keys.iter().map(String::as_str))
            )));
        } else if serde_json::json!(silence).to_string().len() > MAX_SILENCE_BYTES {
            return Err(Error::invalid("a silence can be at most 20 KiB; shorten its comment"));
        }
    }
    let locked = api.buffer.catalog().lock_alerts(stream.id).await?;
    check_room(&Alerts::decode(&locked.state)?, &silence, if_absent)?;
    lancer_alerts::update(locked, &stream, |session| session.alerts.silence(silence.clone())).await?;
    let mut alerts = load(&api, &stream).await?.list(stream.name());
    alerts.retain(|alert| silence.covers(&alert.result));
    Ok(logged([Deed::new(Some(stream.name()), describe(&silence))], alerts))
}

/// Describes a silence for the audit log. A group's values come from events, so only its keys are named.
fn describe(Silence { rule, group, until, comment }: &Silence) -> String {
    let mut text = rule.as_ref().map_or("every rule".into(), |rule| format!("rule `{rule}`"));
    if !group.is_empty() {
        text += &format!(", one group by {}", Vec::from_iter(group.keys().cloned()).join(", "));
    }
    text +=
        &if until.as_millisecond() > now_ms() { format!(", until {until:.0}") } else { ": lifted".into() };
    comment.iter().fold(text, |text, comment| format!("{text}: {comment}"))
}

/// Marks an incident of the learned checks as expected, and returns the changes that were marked. The alert ends with the
/// next window, and the same change does not alert again.
#[utoipa::path(post, path = "/v1/streams/{stream}/expected", params(("stream" = String, Path)), responses((status = OK, body = Vec<String>)))]
pub(crate) async fn expected(
    State(api): State<Api>,
    Named(stream): Named,
    Json(ExpectedChange { change }): Json<ExpectedChange>,
) -> Result<Logged<Vec<String>>> {
    let (catalog, name) = (api.buffer.catalog(), stream.name());
    let change_of = |alert: Alert| Some(alert.result.group.get(CHANGE)?.as_str()?.to_owned());
    let mut changes = Vec::from_iter(load(&api, &stream).await?.list(name).into_iter().filter_map(change_of));
    if let Some(change) = change {
        let past = catalog.alert_changes(stream.id, 0, MAX_CHANGES).await?;
        changes.extend(past.into_iter().filter_map(|logged| change_of(logged.alert)));
        if !changes.contains(&change) {
            let hint = suggest(&change, changes.iter().map(String::as_str));
            return Err(Error::invalid(format!(
                "the learned checks of stream {name} have had no incident `{change}`{hint}"
            )));
        }
        changes = vec![change];
    } else if changes.is_empty() {
        return Err(Error::invalid(format!(
            "the learned checks of stream {name} have no open incident; to mark an incident that has ended, name its change"
        )));
    }
    let told = changes.clone();
    catalog
        .annotate(stream.clone(), move |stream| told.iter().for_each(|change| stream.expect(change.clone())))
        .await?;
    Ok(logged([Deed::new(Some(name), changes.join(", "))], changes))
}

/// Returns warnings for the rules that a stream is about to lose, whose silences and history would be orphaned.
pub(crate) async fn stranded(api: &Api, new: &Stream) -> Result<Vec<String>> {
    let Some(old) = api.buffer.catalog().stream(new.name()) else { return Ok(Vec::new()) };
    let is_in =
        |stream: &Stream, rule: &RuleSpec| stream.spec.all_rules().any(|other| other.name() == rule.name());
    let lost = Vec::from_iter(old.spec.rules.iter().filter(|rule| !is_in(new, rule)));
    let (alerts, mut warnings) =
        (if lost.is_empty() { Alerts::default() } else { load(api, &old).await? }, Vec::new());
    for rule in lost {
        let name = rule.name();
        let is_its_own = |silence: &&Silence| {
            silence.rule.as_deref() == Some(name) && silence.until.as_millisecond() > now_ms()
        };
        let silences = alerts.silences().iter().filter(is_its_own).count();
        let heir = new.spec.rules.iter().find(|other| other.measures_as(rule) && !is_in(&old, other));
        warnings.extend(match heir {
            Some(heir) if silences > 0 || rule.name.is_some() => Some(format!(
                "rule `{name}` is now called `{}`, and starts afresh: its results{} stay under the old name",
                heir.name(),
                if silences > 0 { " and its silences" } else { "" }
            )),
            _ => (silences > 0)
                .then(|| format!("rule `{name}` is removed, so its silences no longer match any alert")),
        });
    }
    Ok(warnings)
}

/// Fails if a silence would exceed the limit, or would replace another despite `if_absent`.
fn check_room(alerts: &Alerts, silence: &Silence, if_absent: bool) -> Result<()> {
    let now_ms = now_ms();
    let in_force = || alerts.silences().iter().filter(move |old| old.until.as_millisecond() > now_ms);
    let is_new = !in_force().any(|old| (&old.rule, &old.group) == (&silence.rule, &silence.group));
    if if_absent && !is_new {
        return Err(Error(StatusCode::CONFLICT, "that rule and group have a silence already".into()));
    } else if is_new && silence.until.as_millisecond() > now_ms && in_force().count() >= MAX_SILENCES {
        return Err(Error::invalid(format!(
            "a stream can have at most {MAX_SILENCES} silences; lift one, or silence a whole rule in place of its groups"
        )));
    }
    Ok(())
}

/// Lists every receiver, with the delivery status of its messages.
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

/// Returns one receiver's spec, without its secrets.
#[utoipa::path(get, path = "/v1/receivers/{receiver}", params(("receiver" = String, Path)), responses((status = OK, body = Object)))]
pub(crate) async fn receiver(State(api): State<Api>, Path(name): Path<String>) -> Result<Json<ReceiverSpec>> {
    Ok(Json(find(&api, &name).await?.masked()))
}

/// Deletes a receiver that no stream notifies, with the messages that wait for it.
#[utoipa::path(delete, path = "/v1/receivers/{receiver}", params(("receiver" = String, Path)), responses((status = NO_CONTENT)))]
pub(crate) async fn delete_receiver(State(api): State<Api>, Path(name): Path<String>) -> Result<StatusCode> {
    find(&api, &name).await?;
    if let Some(stream) = api.buffer.catalog().streams().values().find(|stream| stream.spec.notifies(&name)) {
        return Err(Error(
            StatusCode::CONFLICT,
            format!(
                "stream {} notifies receiver {name}; remove it from the stream's `notify` first",
                stream.name()
            ),
        ));
    }
    api.buffer.catalog().delete_receiver(&name).await?;
    Ok(StatusCode::NO_CONTENT)
}

/// Sends a test alert to a receiver.
#[utoipa::path(post, path = "/v1/receivers/{receiver}/test", params(("receiver" = String, Path)), responses((status = NO_CONTENT), (status = BAD_GATEWAY, description = "The receiver did not accept the alert")))]
pub(crate) async fn test_receiver(State(api): State<Api>, Path(name): Path<String>) -> Result<StatusCode> {
    let refused = |cause| {
        Error(StatusCode::BAD_GATEWAY, format!("receiver {name} did not accept the test alert: {cause}"))
    };
    api.notifier.test(&find(&api, &name).await?).await.map(|()| StatusCode::NO_CONTENT).map_err(refused)
}
