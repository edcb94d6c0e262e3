//! `/write`: checked, given times, and acknowledged once it is in the journal.

use std::collections::HashMap;
use std::sync::{Arc, LazyLock, Mutex};
use std::time::{Duration, Instant};

use axum::extract::{Request, State};
use axum::http::{StatusCode, header};
use lancer_influx::{Failure, gzip};
use lancer_tasks::Turns;
use tokio::time::timeout;

use crate::line;
use crate::record::{Kind, Record, Target};
use crate::request::{self, MAX_BODY_BYTES, Parameters, Refusal};
use crate::{Proxy, lock};

/// A smaller body is compressed when it is sent, together with its neighbours.
const GZIP_FROM_BYTES: usize = 32 << 10;
/// The size limit for a body once timestamps have been added to its lines.
const MAX_TIMED_BYTES: usize = MAX_BODY_BYTES + MAX_BODY_BYTES / 4;
const ADMITTED_FOR: Duration = Duration::from_secs(10);
const MAX_ADMITTED: usize = 10_000;
const ASK_TIMEOUT: Duration = Duration::from_secs(3);

/// Bounds the bodies that are unpacked at once.
static TURNS: LazyLock<Turns> = LazyLock::new(Turns::per_core);

/// The targets that a replica has lately said can be written to.
#[derive(Default)]
pub(crate) struct Admissions(Mutex<HashMap<Target, Instant>>);

impl Admissions {
    /// Forgets all targets, because a statement may have dropped any of them.
    pub(crate) fn forget(&self) {
        lock(&self.0).clear();
    }
}

pub(crate) async fn write(State(proxy): State<Arc<Proxy>>, request: Request) -> Result<StatusCode, Refusal> {
    let ((request, body), mut parameters) = (request.into_parts(), Parameters::default());
    let (body, _room) = request::read_body(&proxy, &request, body).await?;
    parameters.add(request.uri.query().unwrap_or_default().as_bytes());
    let [db, rp, precision] = ["db", "rp", "precision"].map(|name| parameters.take(name));
    let target = Target { db, rp, precision, authorization: parameters.take_authorization(&request) };
    if target.db.is_empty() {
        return Err(Refusal::invalid("database is required"));
    }
    admit(&proxy, &target).await?;

    let is_gzipped = request::text_of(&request, header::CONTENT_ENCODING) == Some("gzip");
    let (record, complaint) = if is_gzipped || body.len() >= GZIP_FROM_BYTES {
        let _turn = TURNS.take().await;
        lancer_tasks::blocking(move || {
            prepare(target, &if is_gzipped { request::gunzip(&body)? } else { body })
        })
        .await?
    } else {
        prepare(target, &body)?
    };
    let is_partial = record.is_some();
    if let Some(record) = record {
        proxy.journal.append(record).await.map_err(Refusal::unavailable)?;
    }
    match complaint {
        none if none.is_empty() => Ok(StatusCode::NO_CONTENT),
        some if is_partial => Err(Refusal::invalid(format!("partial write: {some} dropped=0"))),
        all => Err(Refusal::invalid(all)),
    }
}

/// The record of a body's good lines, if it has any, and the complaint about the others.
fn prepare(target: Target, body: &[u8]) -> Result<(Option<Record>, String), Refusal> {
    let now = jiff::Timestamp::now();
    let line::Checked { text, points, complaint } =
        line::check(body, &target.precision, now.as_nanosecond() as i64, MAX_TIMED_BYTES).ok_or_else(
            || Refusal::too_large("the body is over 31 MB once timestamps are added to its lines"),
        )?;
    let is_gzipped = text.len() >= GZIP_FROM_BYTES;
    let record = Record {
        taken_ms: now.as_millisecond(),
        kind: Kind::Write { target, points, plain_bytes: text.len(), is_gzipped },
        body: if is_gzipped { gzip(&text) } else { text }.into(),
    };
    Ok(((points > 0).then_some(record), complaint))
}

/// Tries the database, the retention policy and the credentials with an empty write, so that a client hears of its
/// mistake. With no replica to ask, the write is taken.
async fn admit(proxy: &Proxy, target: &Target) -> Result<(), Refusal> {
    if lock(&proxy.admissions.0).get(target).is_some_and(|at| at.elapsed() < ADMITTED_FOR) {
        return Ok(());
    }
    let schema = proxy.statements.last();
    for replica in proxy.replicas.iter().filter(|replica| replica.has(schema)) {
        let parameters = target.parameters();
        let ask = replica.backend.write_as(target.authorization.as_deref(), &parameters, gzip(b"").into());
        match timeout(ASK_TIMEOUT, ask).await {
            Ok(Ok(())) => {
                let mut admitted = lock(&proxy.admissions.0);
                if admitted.len() >= MAX_ADMITTED {
                    admitted.clear();
                }
                admitted.insert(target.clone(), Instant::now());
                break;
            }
            // A replica that is still catching up may not have run the statement that creates the target.
            Ok(Err(Failure::Refused(status, why))) if replica.is_ready(schema) => {
                return Err(Refusal(status, why));
            }
            _ => {}
        }
    }
    Ok(())
}
