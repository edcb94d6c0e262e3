//! Erasing events.

use std::sync::Arc;

use axum::Json;
use axum::extract::State;
use lancer_expr::Expression;
use lancer_model::Stream;
use lancer_model::api::{EraseReport, EraseRequest};

use crate::audit_log::{Deed, Logged, logged};
use crate::ledger::FLUSH_PATIENCE;
use crate::{Api, Error, Named, Result};

/// Counts the events that match a predicate. With `confirm`, it removes them from the stream's sinks, dead letters, quarantine and samples, and hides them in its buffer.
#[utoipa::path(post, path = "/v1/streams/{stream}/erase", params(("stream" = String, Path)), request_body = EraseRequest, responses((status = OK, body = EraseReport)))]
pub(crate) async fn erase(
    State(api): State<Api>,
    Named(stream): Named,
    Json(request): Json<EraseRequest>,
) -> Result<Logged<EraseReport>> {
    let erase = async {
        let (erasure, mut report) = api.collector.find(&stream, &request.filter).await?;
        if api.influx.is_some() && stream.is_checked() {
            report.unreached.push(
                "InfluxDB keeps the fields that rules have written there, until its own retention ends"
                    .into(),
            );
        }
        if request.confirm {
            let catalog = api.buffer.catalog();
            let has_any = report.matched > 0;
            report.unreached.extend(api.collector.erase(stream.clone(), erasure, FLUSH_PATIENCE).await?);
            let may_quote =
                |other: &&Arc<Stream>| other.id == stream.id || !other.queries_of(stream.name()).is_empty();
            for other in catalog.streams().values().filter(may_quote).filter(|_| has_any) {
                let locked = catalog.lock_alerts(other.id).await?;
                lancer_alerts::update(locked, other, |session| session.alerts.drop_evidence()).await?;
            }
            catalog.purge_log().await?;
            report.erased = true;
        }
        // The condition's values are what must be forgotten, so only its fields are logged.
        let fields = Expression::parse(&request.filter)
            .map(|filter| Vec::from_iter(filter.fields().iter().cloned()).join(", "));
        let detail = format!("{} events, chosen by {}", report.matched, fields.unwrap_or_default());
        Ok(logged(request.confirm.then(|| Deed::new(Some(stream.name()), detail)), report))
    };
    api.stop.run_until_cancelled(erase).await.ok_or_else(|| Error::unavailable("the server is stopping"))?
}
