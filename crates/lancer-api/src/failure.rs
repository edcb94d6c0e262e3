//! One failure, as an alert's link identifies it, with SQL that finds its rows.

use axum::Json;
use axum::extract::{Query, State};
use axum::http::StatusCode;
use jiff::Timestamp;
use lancer_catalog::WindowResults;
use lancer_model::api::{RuleFailure, RuleResult};
use lancer_model::{Stream, timestamp};
use lancer_rules::Rule;
use serde::Deserialize;
use utoipa::IntoParams;

use crate::history::{Versions, is_same, parse_group};
use crate::{Api, Error, Named, Result};

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub(crate) struct Options {
    /// The rule's name.
    rule: String,
    /// The start of the window.
    #[param(value_type = String, format = DateTime)]
    window: Timestamp,
    /// The group, as JSON. By default, the first group that failed.
    group: Option<String>,
}

/// Returns a rule's failure in one window and group, with SQL for its rows.
#[utoipa::path(get, path = "/v1/streams/{stream}/rules/failure", params(("stream" = String, Path), Options), responses((status = OK, body = RuleFailure)))]
pub(crate) async fn failure(
    State(api): State<Api>,
    Named(stream): Named,
    Query(Options { rule, window: start, group }): Query<Options>,
) -> Result<Json<RuleFailure>> {
    let (catalog, group, start_ms) =
        (api.buffer.catalog(), parse_group(group.as_deref())?, start.as_millisecond());
    let is_wanted = |result: &RuleResult| {
        result.window_start == Some(start)
            && result.verdict.is_failing()
            && group.as_ref().is_none_or(|group| is_same(group, &result.group))
    };
    let mut versions = Versions::default();
    for (version, first_end_ms) in catalog.next_failures(stream.id, &rule, start_ms).await? {
        let then = versions.of(&api, &stream, version, &rule).await?;
        // Windows that slide overlap, and a day may have an hour more or less.
        let ends_ms = match then.as_ref().map(|then| (then.version.windows(), then.version.window)) {
            Some((steps, length)) => {
                let end_ms = steps.containing(start_ms + length.ms() - steps.length().ms() / 2).end;
                end_ms..=end_ms
            }
            None => {
                first_end_ms
                    ..=catalog
                        .next_failures(stream.id, &rule, first_end_ms + 1)
                        .await?
                        .iter()
                        .map(|(_, end_ms)| *end_ms)
                        .min()
                        .unwrap_or(first_end_ms)
            }
        };
        for WindowResults { end_ms, results, .. } in
            catalog.troubled_results(stream.id, &rule, ends_ms, 10).await?
        {
            let Some(result) = results.into_iter().find(is_wanted) else { continue };
            let check = then
                .as_ref()
                .map(|then| then.version.spec.query.as_ref().unwrap_or(&then.version.spec.check).clone());
            let described = api.engine.describe(stream.clone()).await?;
            let (sql, filter) = match then.as_ref().map(|then| (&then.version, &then.rule)) {
                Some((version, Some(rule))) => {
                    rows_of(&described, rule, version.grace.is_some(), &result, (start, timestamp(end_ms)))
                }
                Some((version, None)) => {
                    let time = |at: Timestamp| format!("timestamp with time zone '{at}'");
                    let sql = version.spec.query.as_ref().map(|sql| {
                        sql.replace("$start", &time(start)).replace("$end", &time(timestamp(end_ms)))
                    });
                    (sql, None)
                }
                None => (None, None),
            };
            return Ok(Json(RuleFailure { result, check, sql, filter }));
        }
    }
    Err(Error(
        StatusCode::NOT_FOUND,
        format!("rule `{rule}` has no such failure in the window from {start}; results are kept for 14 days"),
    ))
}

/// Returns a query for a result's failing rows, and a predicate for such rows at any time.
fn rows_of(
    stream: &Stream,
    rule: &Rule,
    is_by_event: bool,
    result: &RuleResult,
    (start, end): (Timestamp, Timestamp),
) -> (Option<String>, Option<String>) {
    let Some(selector) = rule.selector(result, &stream.schema) else { return (None, None) };
    let (time, name) = (if is_by_event { "_time" } else { "_received" }, stream.name());
    let table = match stream.has_quarantine() {
        true => format!("(select * from \"{name}\" union all by name select * from quarantine.\"{name}\")"),
        false => format!("\"{name}\""),
    };
    let conditions =
        [format!("{time} >= '{start}' and {time} < '{end}'")].into_iter().chain(selector.conditions.clone());
    let from = format!("from {table}\nwhere {}", Vec::from_iter(conditions).join("\n  and "));
    match selector.repeated {
        Some(keys) => {
            let counted = format!("select *, count(*) over (partition by {keys}) as _copies\n{from}");
            (
                Some(format!(
                    "select * from (\n{counted}\n)\nwhere _copies > 1\norder by {keys}\nlimit 1000"
                )),
                None,
            )
        }
        None => {
            let filter = if selector.conditions.is_empty() {
                "true".into()
            } else {
                selector.conditions.join(" and ")
            };
            (Some(format!("select *\n{from}\nlimit 1000")), Some(filter))
        }
    }
}
