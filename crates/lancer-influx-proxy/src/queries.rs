//! `/query`: reads go to one replica, and changes to all of them through the journal.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

use axum::body::Body;
use axum::extract::{Request, State};
use axum::http::{HeaderMap, Method, StatusCode, header};
use axum::response::{IntoResponse, Response};
use bytes::Bytes;
use futures::{StreamExt, stream};
use lancer_influx::{FORM, Failure, form};
use tokio::sync::{Semaphore, SemaphorePermit};

use crate::ql;
use crate::record::{Kind, Record};
use crate::replica::Replica;
use crate::request::{self, Parameters, Refusal};
use crate::{Proxy, lock};

/// An answer is held back up to this size, so that another replica can take over if it breaks off.
const HELD_BYTES: usize = 8 << 20;
const MAX_QUERY_BYTES: usize = 1 << 20;
const MAX_ANSWERS: usize = 10_000;
const MAX_READS: usize = 256;

static READS: Semaphore = Semaphore::const_new(MAX_READS);

/// The first replica's answer to each recent statement, by the statement's count in the journal.
#[derive(Default)]
pub(crate) struct Statements {
    answers: Mutex<BTreeMap<u64, (StatusCode, Bytes)>>,
    last: AtomicU64,
}

impl Statements {
    /// Returns the journal's count including the last statement.
    pub(crate) fn last(&self) -> u64 {
        self.last.load(Relaxed)
    }

    /// Records a replica's answer, and returns the first replica's answer, which the client gets.
    pub(crate) fn answer(&self, end: u64, answer: (StatusCode, Bytes)) -> Bytes {
        let mut answers = lock(&self.answers);
        if answers.len() >= MAX_ANSWERS {
            answers.pop_first();
        }
        answers.entry(end).or_insert(answer).1.clone()
    }
}

pub(crate) async fn query(State(proxy): State<Arc<Proxy>>, request: Request) -> Result<Response, Refusal> {
    let ((request, body), mut parameters) = (request.into_parts(), Parameters::default());
    let (body, room) = request::read_body(&proxy, &request, body).await?;
    if body.len() > MAX_QUERY_BYTES {
        return Err(Refusal::too_large("a query must be at most 1 MiB"));
    }
    match request::text_of(&request, header::CONTENT_TYPE) {
        Some(kind) if kind.starts_with(FORM) => parameters.add(&body),
        Some(kind) if kind.starts_with("multipart/") => {
            return Err(Refusal::invalid(
                "this proxy does not accept file uploads; send the query as the parameter \"q\"",
            ));
        }
        _ => {}
    }
    parameters.add(request.uri.query().unwrap_or_default().as_bytes());
    drop((body, room));
    let authorization = parameters.take_authorization(&request);
    let query = parameters.0.get("q").map_or("", String::as_str);
    if ql::kills(query) {
        return Err(Refusal::invalid(
            "each replica numbers its own queries; send KILL QUERY to the replica itself",
        ));
    } else if ql::changes_anything(query) {
        return change(&proxy, parameters, authorization).await;
    }
    let passed_on = |(name, _): &(&_, _)| [header::ACCEPT, header::ACCEPT_ENCODING].contains(name);
    let headers = request.headers.iter().filter(passed_on).map(|(name, value)| (name.clone(), value.clone()));
    read(&proxy, form(parameters.0).into(), headers.collect(), authorization.as_deref()).await
}

async fn change(
    proxy: &Proxy,
    mut parameters: Parameters,
    authorization: Option<String>,
) -> Result<Response, Refusal> {
    let (now, end) = (jiff::Timestamp::now(), proxy.journal.end());
    let is_any_ready = || proxy.replicas.iter().any(|replica| replica.has(end)).then_some(());
    proxy
        .wait_for(is_any_ready)
        .await
        .ok_or_else(|| Refusal::unavailable("no replica is up and caught up, so nothing was changed"))?;
    // Each replica must finish the statement before its next record, and the answers must be comparable.
    parameters.0.retain(|name, _| !["async", "chunked"].contains(&name.as_str()));
    parameters.0.entry("q".into()).and_modify(|query| *query = ql::pin_now(query, now));
    let record = Record {
        taken_ms: now.as_millisecond(),
        kind: Kind::Statement { authorization },
        body: form(parameters.0).into(),
    };
    let end = proxy.journal.append(record).await.map_err(Refusal::unavailable)?;
    proxy.statements.last.fetch_max(end, Relaxed);
    let (status, answer) = loop {
        match proxy.wait_for(|| lock(&proxy.statements.answers).get(&end).cloned()).await {
            Some(answer) => break answer,
            None if is_any_ready().is_some() => {}
            None => {
                return Err(Refusal::unavailable(
                    "no replica is up; each will run the statement when it is back",
                ));
            }
        }
    };
    proxy.admissions.forget();
    Ok((status, [(header::CONTENT_TYPE, "application/json")], answer).into_response())
}

async fn read(
    proxy: &Proxy,
    form: Bytes,
    headers: HeaderMap,
    authorization: Option<&str>,
) -> Result<Response, Refusal> {
    let turn = READS
        .try_acquire()
        .map(Arc::new)
        .map_err(|_| Refusal::unavailable(format!("{MAX_READS} queries are under way already")))?;
    let (end, mut untried) = (proxy.journal.end(), proxy.replicas.iter().collect::<Vec<_>>());
    let mut why = "no replica is up and caught up".to_owned();
    while !untried.is_empty() {
        let best = || {
            (0..untried.len())
                .filter(|at| untried[*at].is_ready(end))
                .min_by_key(|at| Arc::strong_count(&untried[*at].queries))
        };
        let Some(at) = proxy.wait_for(best).await else { break };
        let replica = untried.remove(at);
        let request = replica.backend.request(Method::POST, "/query", authorization).headers(headers.clone());
        let relayed =
            relay(replica, request.header(header::CONTENT_TYPE, FORM).body(form.clone()), turn.clone());
        match replica.unless_down(proxy, relayed).await {
            Ok(response) => return Ok(response),
            Err(failure) => {
                why = format!(
                    "{} failed, and no other replica is up and caught up: {failure}",
                    replica.backend.name()
                )
            }
        }
    }
    Err(Refusal::unavailable(why))
}

/// Relays a replica's answer. The query counts as running, and keeps its permit, until the whole answer has been sent.
async fn relay(
    replica: &Replica,
    request: reqwest::RequestBuilder,
    turn: Arc<SemaphorePermit<'static>>,
) -> Result<Response, Failure> {
    let under_way = (replica.queries.clone(), turn);
    let (mut response, mut held) = (request.send().await?, Vec::new());
    while held.len() < HELD_BYTES
        && let Some(chunk) = response.chunk().await?
    {
        held.extend_from_slice(&chunk);
    }
    let (status, mut headers) = (response.status(), response.headers().clone());
    if status.is_server_error() {
        return Err(Failure::of(status, &held));
    }
    [header::TRANSFER_ENCODING, header::CONNECTION].iter().for_each(|name| _ = headers.remove(name));
    let rest = stream::try_unfold((response, under_way), async |(mut response, under_way)| {
        reqwest::Result::Ok(response.chunk().await?.map(|chunk| (chunk, (response, under_way))))
    });
    Ok((status, headers, Body::from_stream(stream::iter([Ok(held.into())]).chain(rest))).into_response())
}
