//! Listing and deleting templates. `apply` creates and changes them.

use std::collections::BTreeSet;
use std::sync::Arc;

use axum::extract::{Path, State};
use axum::http::StatusCode;
use axum::{Extension, Json};
use lancer_auth::Caller;
use lancer_catalog::{Edit, TemplateChange};
use lancer_model::access::Scope;
use lancer_model::api::TemplateSummary;
use lancer_model::{Layer, Templates, suggest, yaml};

use crate::{Api, Error, Result};

/// Lists the templates, without their secrets. Anyone but an admin sees only the templates of their own streams, and the
/// templates that match their patterns.
#[utoipa::path(get, path = "/v1/templates", responses((status = OK, body = Vec<TemplateSummary>)))]
pub(crate) async fn list(
    State(api): State<Api>,
    Extension(caller): Extension<Caller>,
) -> Result<Json<Vec<TemplateSummary>>> {
    let streams = api.streams(&caller);
    let summary = |(name, layer): (&String, &Layer)| {
        let spec = layer.spec().map_err(Error::unavailable)?;
        Ok(TemplateSummary {
            template: name.clone(),
            extends: spec.extends,
            patterns: spec.patterns,
            streams: streams.iter().filter(|stream| stream.spec.extends.as_ref() == Some(name)).count(),
            yaml: yaml::to_string(&layer.masked()),
        })
    };
    let all = api.buffer.catalog().templates();
    let is_meant = |layer: &Layer| layer.patterns().any(|pattern| caller.grant.may(Scope::Read, pattern));
    let meant = all.0.iter().filter(|(_, layer)| caller.grant.may(Scope::Read, "*") || is_meant(layer));
    let used = streams.iter().filter_map(|stream| stream.spec.extends.as_ref());
    let shown =
        BTreeSet::from_iter(meant.map(|(name, _)| name).chain(used).flat_map(|name| all.lineage(name)));
    all.0
        .iter()
        .filter(|(name, _)| shown.contains(name.as_str()))
        .map(summary)
        .collect::<Result<_>>()
        .map(Json)
}

/// Deletes a template that nothing extends.
#[utoipa::path(delete, path = "/v1/templates/{template}", params(("template" = String, Path)), responses((status = NO_CONTENT)))]
pub(crate) async fn delete(State(api): State<Api>, Path(name): Path<String>) -> Result<StatusCode> {
    let (catalog, from) = (api.buffer.catalog(), api.buffer.catalog().templates());
    let mut rest = Templates::clone(&from);
    if rest.0.remove(&name).is_none() {
        let hint = suggest(&name, from.0.keys().map(String::as_str));
        return Err(Error(StatusCode::NOT_FOUND, format!("there is no template `{name}`{hint}")));
    }
    let streams = catalog.streams();
    let of_streams =
        streams.iter().filter_map(|(name, stream)| Some(("stream", name, stream.layer.as_ref()?)));
    let mut all = of_streams.chain(rest.0.iter().map(|(name, layer)| ("template", name, layer)));
    if let Some((kind, user, _)) = all.find(|(.., layer)| rest.expand(layer).is_err()) {
        return Err(Error(
            StatusCode::CONFLICT,
            format!("{kind} {user} extends template {name}; change or delete it first"),
        ));
    }
    let templates = Some(TemplateChange { from: from.clone(), to: Arc::new(rest) });
    catalog.apply(Edit { templates, ..Edit::default() }).await?;
    Ok(StatusCode::NO_CONTENT)
}
