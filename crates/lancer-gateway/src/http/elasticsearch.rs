//! Standing in for Elasticsearch: its addresses, its errors, and what shippers ask before they send.
//!
//! A shipper checks the licence, templates, policies and pipelines. None has any effect here, so each is reported to exist
//! already, and every PUT is acknowledged.

use std::collections::BTreeMap;

use axum::Json;
use axum::body::Body;
use axum::extract::State;
use axum::http::request::Parts;
use axum::http::{Method, StatusCode};
use axum::response::{IntoResponse, Response};
use lancer_model::access::{Scope, matches};
use percent_encoding::percent_decode_str;
use serde::Deserialize;
use serde_json::{Value, json};
use utoipa::ToSchema;

use super::bulk::{self, Documents};
use crate::{Door, Gateway, Refusal};

/// How a server stands in for Elasticsearch.
#[derive(Debug, Clone, Deserialize, ToSchema)]
#[serde(deny_unknown_fields, default)]
pub struct Elasticsearch {
    /// A map from index patterns to the streams that receive their documents.
    pub indexes: BTreeMap<String, String>,
    /// The Elasticsearch version that the server reports to clients.
    pub version: String,
}

impl Default for Elasticsearch {
    fn default() -> Self {
        Self { indexes: BTreeMap::new(), version: "8.19.0".into() }
    }
}

impl Elasticsearch {
    /// Returns the stream of the longest pattern that matches an index, or else the index's name without the dates, versions
    /// and rollover numbers at its end.
    pub(super) fn stream_of<'a>(&'a self, index: &'a str) -> &'a str {
        let fitting = self.indexes.iter().filter(|(pattern, _)| matches(pattern, index));
        if let Some((_, stream)) = fitting.max_by_key(|(pattern, _)| pattern.len()) {
            return stream;
        }
        let is_versioned = |at: usize| {
            index[..at].ends_with("beat")
                && index[at..].starts_with('-')
                && index[at + 1..].starts_with(|c: char| c.is_ascii_digit())
        };
        let mut cuts = index.match_indices(['-', '.', '_']).map(|(at, _)| at).take(256);
        cuts.find(|at| *at > 0 && (is_versioned(*at) || is_stamp(&index[at + 1..])))
            .map_or(index, |at| &index[..at])
    }
}

/// Whether the text is a date (a month, week, day or hour), a rollover number, or a date followed by a rollover number.
fn is_stamp(text: &str) -> bool {
    let mut parts: Vec<_> = text.split(['-', '.', '_']).collect();
    let has_rollover = parts
        .pop_if(|last| last.len() == 6 && last.starts_with('0') && last.parse::<u32>().is_ok())
        .is_some();
    if let [compact] = parts[..]
        && [6, 8, 10].contains(&compact.len())
        && compact.is_ascii()
    {
        parts = [&compact[..4]]
            .into_iter()
            .chain((4..compact.len()).step_by(2).map(|at| &compact[at..at + 2]))
            .collect();
    }
    let is = |part: &str, range: std::ops::RangeInclusive<u32>| {
        part.parse().is_ok_and(|number| range.contains(&number))
    };
    let is_year = |part: &str| part.len() == 4 && is(part, 2010..=2099);
    match parts[..] {
        [] => has_rollover,
        [year, week] => is_year(year) && is(week.trim_start_matches(['w', 'W']), 0..=53),
        [first, second, year] if is_year(year) => is(first, 1..=31) && is(second, 1..=31),
        [year, month, day, ref hour @ ..] => {
            is_year(year)
                && is(month, 1..=12)
                && is(day, 1..=31)
                && hour.len() < 2
                && hour.iter().all(|hour| is(hour, 0..=24))
        }
        [_] => false,
    }
}

pub(super) async fn answer(State(gateway): State<Gateway>, request: Parts, body: Body) -> Response {
    let answer = route(gateway, request, body).await;
    let failure = |refusal: Refusal| {
        refusal.answer(Json(json!({"error": error_of(&refusal), "status": refusal.status().as_u16()})))
    };
    // The official clients refuse a server that does not say this.
    ([("X-Elastic-Product", "Elasticsearch")], answer.unwrap_or_else(failure)).into_response()
}

pub(super) fn error_of(refusal: &Refusal) -> Value {
    let kind = match refusal.status() {
        StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN => "security_exception",
        StatusCode::NOT_FOUND => "index_not_found_exception",
        _ if refusal.may_pass() => "es_rejected_execution_exception",
        _ => "illegal_argument_exception",
    };
    json!({"type": kind, "reason": refusal.to_string()})
}

async fn route(gateway: Gateway, request: Parts, body: Body) -> Result<Response, Refusal> {
    let admit = || {
        let caller = gateway.0.access.admit(&request, Door::Ingest)?;
        Ok(caller.require_any(Scope::Ingest).map(|()| caller)?)
    };
    let (caller, upload, lease) = gateway.read_body(&request.headers, body, admit).await?;
    let segments: Vec<_> = request
        .uri
        .path()
        .split('/')
        .filter(|part| !part.is_empty())
        .skip(1)
        .map(|part| percent_decode_str(part).decode_utf8_lossy())
        .collect();
    let (path, is_write): (Vec<&str>, _) =
        (segments.iter().map(AsRef::as_ref).collect(), matches!(request.method, Method::POST | Method::PUT));
    let documents = match path[..] {
        ["_bulk"] if is_write => Documents::Many(None),
        [index, "_bulk"] | [index, _, "_bulk"] if is_write => Documents::Many(Some(index.into())),
        [index, "_doc"] if is_write => Documents::One(index.into(), None),
        [index, "_doc" | "_create", id] if is_write => Documents::One(index.into(), Some(id.into())),
        _ => {
            let refusal = || {
                Refusal::invalid(
                    "Lancer only takes documents here, at _bulk and INDEX/_doc; read them with `lancer query`",
                )
            };
            let answer = probe(&gateway.0.settings.elasticsearch, &path, is_write)
                .filter(|_| request.method != Method::DELETE && !matches!((&request.method, &path[..]), (&Method::POST, [index]) if !index.starts_with('_')));
            return answer.map(|answer| Json(answer).into_response()).ok_or_else(refusal);
        }
    };
    bulk::take(
        gateway,
        caller,
        super::text_of(&request.headers, axum::http::header::USER_AGENT).as_ref(),
        documents,
        upload,
        lease,
    )
    .await
}

fn probe(settings: &Elasticsearch, path: &[&str], is_write: bool) -> Option<Value> {
    let licence = json!({"uid": "lancer", "type": "basic", "mode": "basic", "status": "active"});
    let named = |name: &str, value: Value| Value::from_iter([(name, value)]);
    Some(match *path {
        [] => json!({
            "name": "lancer", "cluster_name": "lancer", "cluster_uuid": "lancer", "tagline": "You Know, for Search",
            "version": {"number": settings.version, "build_flavor": "default"},
        }),
        ["_license"] | ["_xpack", "license"] => json!({"license": licence}),
        ["_xpack"] => json!({"license": licence, "features": {"ilm": {"available": true, "enabled": true}}}),
        ["_cluster", "health", ..] => {
            json!({"cluster_name": "lancer", "status": "green", "timed_out": false})
        }
        ["_nodes", ..] => json!({"nodes": {}}),
        ["_cat", ..] => json!([]),
        [.., "_refresh"] => json!({"_shards": {"total": 1, "successful": 1, "failed": 0}}),
        [
            "_template"
            | "_index_template"
            | "_component_template"
            | "_ilm"
            | "_ingest"
            | "_data_stream"
            | "_alias"
            | "_aliases",
            ..,
        ]
        | [_, "_mapping" | "_settings" | "_alias", ..]
            if is_write =>
        {
            json!({"acknowledged": true})
        }
        ["_index_template", name] => json!({"index_templates": [{"name": name, "index_template": {}}]}),
        ["_component_template", name] => {
            json!({"component_templates": [{"name": name, "component_template": {}}]})
        }
        ["_data_stream", name] => json!({"data_streams": [{"name": name}]}),
        ["_ilm", "status"] => json!({"operation_mode": "RUNNING"}),
        ["_ilm", "policy", name] => named(name, json!({"version": 1, "policy": {"phases": {}}})),
        ["_alias", name] => named(name, json!({"aliases": named(name, json!({"is_write_index": true}))})),
        ["_template", name] | ["_ingest", "pipeline", name] => named(name, json!({})),
        [index] if index.starts_with('_') => return None,
        [index] if is_write => json!({"acknowledged": true, "shards_acknowledged": true, "index": index}),
        [index] | [index, "_mapping" | "_settings"] => {
            named(index, json!({"aliases": {}, "mappings": {}, "settings": {}}))
        }
        _ => return None,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn dated_indexes_are_one_stream_and_numbered_ones_are_not() {
        let indexes = [("app-*", "apps"), ("app-pay-*", "payments")]
            .map(|(pattern, stream)| (pattern.into(), stream.into()))
            .into();
        let settings = Elasticsearch { indexes, ..Elasticsearch::default() };
        for (index, stream) in [
            ("logstash-2026.12.01", "logstash"),
            ("web_20261201", "web"),
            ("web-eu-2026-12-01", "web-eu"),
            ("web.2026.12", "web"),
            ("filebeat-8.19.0", "filebeat"),
            ("filebeat-7.6.2-2026.12.01-000001", "filebeat"),
            ("audit-000042", "audit"),
            ("shard-1-2026.12.01", "shard-1"),
            ("shard-1", "shard-1"),
            ("port-2049", "port-2049"),
            ("fw-10.0.0.1", "fw-10.0.0.1"),
            ("fw-10.9.9.9-2026.12.25", "fw-10.9.9.9"),
            ("tenant-200123", "tenant-200123"),
            ("web-2026.w52", "web"),
            ("web-25-12-2026", "web"),
            ("2026.12.01", "2026.12.01"),
            ("app-web-2026.12.01", "apps"),
            ("app-pay-1", "payments"),
        ] {
            assert_eq!(settings.stream_of(index), stream, "{index}");
        }
    }
}
