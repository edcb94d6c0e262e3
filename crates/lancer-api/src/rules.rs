//! The current status of each rule.

use std::cmp::Reverse;

use axum::Json;
use axum::extract::State;
use lancer_catalog::WindowResults;
use lancer_model::api::{RuleStatus, Verdict};
use lancer_model::influx::RulePath;
use lancer_model::{BUILT_IN_PREFIX, RuleSpec, RuleVersion};
use lancer_rules::Rule;

use crate::{Api, Named, Result};

const MAX_GROUPS: usize = 50;

/// Lists a stream's rules with their thresholds and last results, the worst first.
#[utoipa::path(get, path = "/v1/streams/{stream}/rules", params(("stream" = String, Path)), responses((status = OK, body = Vec<RuleStatus>)))]
pub(crate) async fn list(State(api): State<Api>, Named(stream): Named) -> Result<Json<Vec<RuleStatus>>> {
    let mut last = api.buffer.catalog().last_results(stream.id).await?;
    let alerts = crate::alerts::load(&api, &stream).await?;
    let (influx, owner) = (api.influx.clone(), stream.clone());
    let status = move |(spec, version): (RuleSpec, Option<RuleVersion>)| {
        let is_current =
            |window: &WindowResults| version.as_ref().is_none_or(|version| version.id == window.version);
        let mut results =
            last.remove(spec.name()).filter(is_current).map(|window| window.results).unwrap_or_default();
        results.sort_by_key(|result| Reverse((result.verdict.severity(), result.rows)));
        results.truncate(MAX_GROUPS);
        results.iter_mut().for_each(|result| result.samples.clear());
        let parsed = version.as_ref().map_or_else(|| Rule::parse(&spec), lancer_quality::rule_of).ok();
        let (thresholds, warn_thresholds) = parsed.as_ref().map(Rule::thresholds).unwrap_or_default();
        let planned = || Some(influx.as_ref()?.path(&owner, version.as_ref()?, parsed.as_ref()?));
        let taken = results.first().and_then(|result| result.path.clone());
        let path = planned().filter(|planned| *planned != RulePath::Table || taken.is_none()).or(taken);
        let (rule, verdict) = (spec.name().to_owned(), Verdict::worst(&results));
        RuleStatus {
            built_in: rule.starts_with(BUILT_IN_PREFIX),
            rule,
            spec,
            window: version.map(|version| version.window),
            path,
            thresholds,
            warn_thresholds,
            verdict,
            results,
        }
    };
    let own = stream
        .rules
        .iter()
        .filter(|rule| rule.until_ms.is_none())
        .map(|rule| (rule.spec.clone(), Some(rule.clone())));
    let specs: Vec<_> = own.chain(alerts.recorded_rules().map(|spec| (spec.clone(), None))).collect();
    let mut rules: Vec<_> = lancer_tasks::blocking(move || specs.into_iter().map(status).collect()).await;
    rules.sort_by_key(|rule| (Reverse(rule.verdict.severity().max(Verdict::Pass.severity())), rule.built_in));
    Ok(Json(rules))
}
