//! Releasing and discarding quarantined events. A query of `quarantine.STREAM` lists them.

use axum::Json;
use axum::extract::{Query, State};
use lancer_model::api::QuarantineReport;
use lancer_model::{Stream, suggest};
use serde::Deserialize;
use utoipa::IntoParams;

use crate::ledger::FLUSH_PATIENCE;
use crate::{Api, Error, Named, Result};

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub(crate) struct Which {
    /// Only the events that have failed this rule.
    rule: Option<String>,
}

impl Which {
    fn rule_of(&self, stream: &Stream) -> Result<Option<&str>> {
        let names = || stream.quarantining_rules().map(|rule| rule.name());
        match self.rule.as_deref() {
            Some(rule) if names().all(|name| name != rule) => Err(Error::invalid(format!(
                "stream {} has never had a rule `{rule}` with `quarantine`{}",
                stream.name(),
                suggest(rule, names())
            ))),
            rule => Ok(rule),
        }
    }
}

/// Delivers quarantined events to the sinks without checking them again, and waits until they are delivered.
#[utoipa::path(post, path = "/v1/streams/{stream}/quarantine/release", params(("stream" = String, Path), Which), responses((status = OK, body = Vec<QuarantineReport>)))]
pub(crate) async fn release(
    State(api): State<Api>,
    Named(stream): Named,
    Query(which): Query<Which>,
) -> Result<Json<Vec<QuarantineReport>>> {
    let release = api.collector.release(stream.clone(), which.rule_of(&stream)?, FLUSH_PATIENCE);
    let reports = api.stop.run_until_cancelled(release).await;
    Ok(Json(reports.ok_or_else(|| Error::unavailable("the server is stopping"))??))
}

/// Deletes quarantined events permanently, and counts them as `quarantine_discarded`.
#[utoipa::path(post, path = "/v1/streams/{stream}/quarantine/discard", operation_id = "discard_quarantined", params(("stream" = String, Path), Which), responses((status = OK, body = Vec<QuarantineReport>)))]
pub(crate) async fn discard(
    State(api): State<Api>,
    Named(stream): Named,
    Query(which): Query<Which>,
) -> Result<Json<Vec<QuarantineReport>>> {
    Ok(Json(api.collector.discard_quarantined(&stream, which.rule_of(&stream)?).await?))
}
