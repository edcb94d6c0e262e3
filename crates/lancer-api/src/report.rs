//! The daily report.

use axum::extract::{Query, State};
use axum::{Extension, Json};
use jiff::ToSpan;
use lancer_auth::Caller;
use lancer_model::access::Scope;
use lancer_model::api::Report;
use lancer_model::{Zone, now_ms, timestamp};
use serde::Deserialize;
use utoipa::IntoParams;

use crate::{Api, Error, Result};

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub(crate) struct ReportOptions {
    /// Such as `2026-12-01`, or `today`. By default, yesterday in UTC.
    day: Option<String>,
}

/// Returns a day's volume, loss and rule results for each stream, compared with a day, a week and a month before.
#[utoipa::path(get, path = "/v1/report", params(ReportOptions), responses((status = OK, body = Report)))]
pub(crate) async fn report(
    State(api): State<Api>,
    Extension(caller): Extension<Caller>,
    Query(ReportOptions { day }): Query<ReportOptions>,
) -> Result<Json<Report>> {
    let today = Zone::default().0.to_datetime(timestamp(now_ms())).date();
    let date = match day.as_deref() {
        None | Some("yesterday") => today.saturating_sub(1.day()),
        Some("today") => today,
        Some(day) => {
            day.parse().map_err(|_| Error::invalid(format!("`{day}` is not a day; write it like {today}")))?
        }
    };
    if !(today.saturating_sub(366.days())..=today.saturating_add(1.day())).contains(&date) {
        let why = if date > today { "that day is in the future" } else { "reports are kept for a year" };
        return Err(Error::invalid(format!("there is no report of {date}; {why}")));
    }
    Ok(Json(
        lancer_alerts::report(api.buffer.catalog(), |name| caller.grant.may(Scope::Read, name), date).await?,
    ))
}
