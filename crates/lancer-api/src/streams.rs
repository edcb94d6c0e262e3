//! Looking at streams, and deleting them.

use std::collections::BTreeSet;

use axum::extract::{Path, Query, State};
use axum::http::StatusCode;
use axum::{Extension, Json};
use lancer_auth::Caller;
use lancer_catalog::LEDGER;
use lancer_model::api::{ColumnInfo, Intake, Removal, StreamSummary};
use lancer_model::{Count, Format, META_COLUMNS, Stream, StreamSpec, Type, access, now_ms, suggest};
use serde::Deserialize;
use utoipa::IntoParams;

use crate::audit_log::{Deed, Logged, logged};
use crate::{Api, Error, Named, Result};

/// Lists every stream.
#[utoipa::path(get, path = "/v1/streams", responses((status = OK, body = Vec<StreamSummary>)))]
pub(crate) async fn list(
    State(api): State<Api>,
    Extension(caller): Extension<Caller>,
) -> Result<Json<Vec<StreamSummary>>> {
    let mut summaries = Vec::new();
    for stream in api.streams(&caller) {
        let spec = &stream.spec;
        summaries.push(StreamSummary {
            stream: spec.stream.clone(),
            owner: spec.owner.clone(),
            priority: spec.priority,
            format: spec.format.to_string(),
            accepted: api.buffer.catalog().survey(stream.id).await?.counts(LEDGER).get(Count::Accepted),
            sinks: spec.sinks.keys().cloned().collect(),
            rules: spec.rules.len(),
            extends: spec.extends.clone(),
            is_from_file: stream.is_from_file(),
        });
    }
    Ok(Json(summaries))
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub(crate) struct GetOptions {
    /// For a stream that extends a template, return only the keys that the stream sets itself.
    #[serde(default)]
    own: bool,
}

/// Returns one stream's spec, with the keys of its YAML and without its secrets.
#[utoipa::path(get, path = "/v1/streams/{stream}", params(("stream" = String, Path), GetOptions), responses((status = OK, body = Object)))]
pub(crate) async fn get(Named(stream): Named, Query(options): Query<GetOptions>) -> Json<serde_json::Value> {
    Json(match stream.layer.as_ref().filter(|_| options.own) {
        Some(layer) => serde_json::json!(layer.masked()),
        None => serde_json::json!(stream.spec.masked()),
    })
}

/// Returns a stream's format, for clients that send events to it.
#[utoipa::path(get, path = "/v1/streams/{stream}/format", params(("stream" = String, Path)), responses((status = OK, body = Intake)))]
pub(crate) async fn format(Named(stream): Named) -> Json<Intake> {
    Json(for_senders(&stream))
}

/// Creates a stream with this format, as its first event would. If it exists, nothing changes.
#[utoipa::path(post, path = "/v1/streams/{stream}/format", params(("stream" = String, Path)), request_body = Object, responses((status = OK, body = Intake)))]
pub(crate) async fn offer_format(
    State(api): State<Api>,
    Path(name): Path<String>,
    Json(format): Json<Format>,
) -> Result<Json<Intake>> {
    lancer_wire::check_name(&name).map_err(Error::invalid)?;
    if format.is_binary() || matches!(format, Format::Regex(_)) {
        return Err(Error::invalid(format!("only `lancer apply` can give a stream the format {format}")));
    }
    lancer_decode::Parser::new(&format, false).map_err(Error::invalid)?;
    Ok(Json(for_senders(&*api.stream_on_first_use(&name, format).await?)))
}

fn for_senders(stream: &Stream) -> Intake {
    let StreamSpec { format, schema, transform, .. } = &stream.spec;
    let as_sent = |name: &String| {
        transform.rename.iter().find(|(_, to)| *to == name).map_or(name, |(from, _)| from).clone()
    };
    Intake {
        format: match format {
            Format::Avro(avro) => Format::Avro(lancer_model::Avro { registry: None, ..avro.clone() }),
            format => format.clone(),
        },
        schema: schema
            .iter()
            .map(|(name, kind)| (as_sent(name), *kind))
            .chain(transform.masked().iter().map(|name| (as_sent(name), Type::String)))
            .collect(),
        renamed: transform.rename.keys().cloned().collect(),
        hidden: transform.hidden().map(as_sent).collect(),
    }
}

impl Api {
    pub(crate) async fn stream_on_first_use(
        &self,
        name: &str,
        format: Format,
    ) -> Result<std::sync::Arc<Stream>> {
        match self.buffer.catalog().stream(name) {
            Some(stream) => Ok(stream),
            None if self.creates_streams => {
                Ok(self.buffer.catalog().create_on_first_use(name, &format, false).await?)
            }
            None => Err(lancer_gateway::Refusal::UnknownStream(name.to_owned()).into()),
        }
    }
}

/// Lists a stream's columns.
#[utoipa::path(get, path = "/v1/streams/{stream}/schema", params(("stream" = String, Path)), responses((status = OK, body = Vec<ColumnInfo>)))]
pub(crate) async fn schema(State(api): State<Api>, Named(stream): Named) -> Result<Json<Vec<ColumnInfo>>> {
    let stream = api.engine.describe(stream).await?;
    let columns =
        stream.schema.columns().iter().enumerate().filter(|(_, column)| column.kind != Type::Struct);
    let own = columns.map(|(at, column)| {
        let field = stream.schema.key_path(at);
        let source = match (stream.spec.schema.contains_key(&field), column.declared) {
            (true, _) => "declared",
            (_, true) => "format",
            _ => "inferred",
        };
        ColumnInfo {
            id: column.id,
            name: stream.schema.path(at),
            kind: column.kind,
            field: Some(field),
            source: source.into(),
        }
    });
    let added = META_COLUMNS.into_iter().zip(1..).map(|((name, kind), id)| ColumnInfo {
        id,
        name: name.into(),
        kind,
        field: None,
        source: "lancer".into(),
    });
    Ok(Json(own.chain(added).collect()))
}

/// Removes inferred columns, and returns their names. Files keep their values, and a new event can bring a column back.
#[utoipa::path(post, path = "/v1/streams/{stream}/schema/remove", params(("stream" = String, Path)), request_body = Removal, responses((status = OK, body = Removal)))]
pub(crate) async fn remove_columns(
    State(api): State<Api>,
    Named(stream): Named,
    Json(asked): Json<Removal>,
) -> Result<Logged<Removal>> {
    let mut stream = api.engine.describe(stream).await?;
    loop {
        let (mut schema, mut removed) = (stream.schema.clone(), BTreeSet::new());
        let names = Vec::from_iter((0..schema.columns().len()).map(|at| schema.path(at)));
        for pattern in &asked.columns {
            let found = Vec::from_iter((0..names.len()).filter(|at| access::matches(pattern, &names[*at])));
            let inferred = Vec::from_iter(found.iter().copied().filter(|at| !schema.columns()[*at].declared));
            if inferred.is_empty() {
                return Err(Error::invalid(match found.first() {
                    Some(at) => format!(
                        "column `{}` is declared by the stream's `schema` or its format; change that first",
                        names[*at]
                    ),
                    None => format!(
                        "stream {} has no column `{pattern}`{}",
                        stream.name(),
                        suggest(pattern, names.iter().map(String::as_str))
                    ),
                }));
            }
            removed.extend(inferred);
        }
        schema.remove(&Vec::from_iter(removed.iter().copied()), now_ms());
        schema.succeed(&stream.schema);
        stream = api.buffer.catalog().register_schema(stream, schema.clone()).await?;
        // Otherwise an event has changed the schema meanwhile.
        if stream.schema == schema {
            let columns = Vec::from_iter(removed.into_iter().map(|at| names[at].clone()));
            return Ok(logged([Deed::new(Some(stream.name()), columns.join(", "))], Removal { columns }));
        }
    }
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub(crate) struct DeleteOptions {
    /// Delete it even though events are pending.
    #[serde(default)]
    force: bool,
}

/// Deletes a stream with its buffer, ledger, results and dead letters. What its sinks hold stays.
#[utoipa::path(delete, path = "/v1/streams/{stream}", params(("stream" = String, Path), DeleteOptions), responses((status = NO_CONTENT)))]
pub(crate) async fn delete(
    State(api): State<Api>,
    Named(stream): Named,
    Query(options): Query<DeleteOptions>,
) -> Result<StatusCode> {
    let approve = async {
        if options.force || stream.spec.sinks.is_empty() {
            return Ok(());
        }
        let audit = api.collector.audit(&stream, None, false).await?;
        let Some((sink, counts)) = audit.sinks.iter().find(|(_, counts)| counts.pending > 0) else {
            // All is committed, but the last of it may not be published yet.
            return Ok(api.collector.flush(std::slice::from_ref(&stream), std::time::Duration::ZERO).await?);
        };
        let (name, pending) = (stream.name(), counts.pending);
        let message = format!(
            "{pending} events are pending for sink {sink}; deliver them with `lancer flush {name}`, or lose them with `lancer delete {name} --force`"
        );
        Err(Error(StatusCode::CONFLICT, message))
    };
    let approve = async {
        approve.await?;
        let locked = api.buffer.catalog().lock_alerts(stream.id).await?;
        Result::Ok(lancer_alerts::update(locked, &stream, |session| session.alerts.close_all()).await?)
    };
    api.buffer.delete(&stream, approve).await.map(|()| StatusCode::NO_CONTENT)
}
