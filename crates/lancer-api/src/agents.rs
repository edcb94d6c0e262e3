//! Agents: their reports, and their health.

use axum::extract::{Path, State};
use axum::http::StatusCode;
use axum::{Extension, Json};
use lancer_auth::Caller;
use lancer_catalog::Heard;
use lancer_model::access::Scope;
use lancer_model::api::{AgentReport, AgentStatus};
use lancer_model::{now_ms, timestamp};

use crate::{Api, Error, Result};

const LAGGING_S: u64 = 60;
const MAX_REPORT_BYTES: usize = 4 << 10;
pub(crate) const STATES: [&str; 4] = ["silent", "failing", "lagging", "ok"];

fn state_of(Heard { seen_ms, report, .. }: &Heard, now_ms: i64) -> &'static str {
    let holds =
        [now_ms - seen_ms > Heard::SILENT_MS, !report.problems.is_empty(), report.behind_s > LAGGING_S, true];
    STATES[holds.iter().take_while(|holds| !**holds).count()]
}

pub(crate) async fn statuses(api: &Api, caller: &Caller) -> Result<Vec<AgentStatus>> {
    let visible = api
        .buffer
        .catalog()
        .agents()
        .await?
        .into_iter()
        .filter(|(stream, _)| caller.grant.may(Scope::Read, stream));
    let mut all: Vec<_> = visible
        .map(|(stream, heard)| AgentStatus {
            stream,
            state: state_of(&heard, now_ms()).into(),
            last_seen: timestamp(heard.seen_ms),
            report: heard.report,
        })
        .collect();
    all.sort_by_key(|status| STATES.iter().position(|state| *state == status.state));
    Ok(all)
}

/// Lists every agent that has reported in the last week, the worst first.
#[utoipa::path(get, path = "/v1/agents", responses((status = OK, body = Vec<AgentStatus>)))]
pub(crate) async fn list(
    State(api): State<Api>,
    Extension(caller): Extension<Caller>,
) -> Result<Json<Vec<AgentStatus>>> {
    statuses(&api, &caller).await.map(Json)
}

/// Accepts an agent's status report for a stream.
#[utoipa::path(post, path = "/v1/streams/{stream}/agents", params(("stream" = String, Path)), responses((status = NO_CONTENT)))]
pub(crate) async fn report(
    State(api): State<Api>,
    Path(stream): Path<String>,
    Json(report): Json<AgentReport>,
) -> Result<StatusCode> {
    lancer_wire::check_name(&stream).map_err(Error::invalid)?;
    if report.host.is_empty() || serde_json::json!(report).to_string().len() > MAX_REPORT_BYTES {
        return Err(Error::invalid("an agent's report must have a `host`, and be at most 4 KiB"));
    }
    if let Some((stream, lost)) = api.buffer.catalog().stream(&stream).zip(report.lost.as_ref()) {
        api.buffer.catalog().count_agent_loss(&stream, lost).await?;
    }
    api.buffer.catalog().hear_agent(&stream, report).await?;
    Ok(StatusCode::NO_CONTENT)
}

/// Forgets the agent of a host that has been retired.
#[utoipa::path(delete, path = "/v1/agents/{host}", params(("host" = String, Path)), responses((status = NO_CONTENT)))]
pub(crate) async fn forget(State(api): State<Api>, Path(host): Path<String>) -> Result<StatusCode> {
    let was_known = api.buffer.catalog().forget_agent(&host).await?;
    was_known
        .then_some(StatusCode::NO_CONTENT)
        .ok_or_else(|| Error(StatusCode::NOT_FOUND, format!("no agent has reported from {host:?}")))
}
