//! Gives one replica the journal's records, in order.

use std::time::Duration;

use axum::http::{Method, StatusCode, header};
use bytes::Bytes;
use lancer_client::Cursor;
use lancer_influx::{BUSY, FORM, Failure, error_of, gzip};
use tokio::time::{Instant, sleep, timeout};

use crate::Proxy;
use crate::ql;
use crate::record::{Kind, Record, Target};
use crate::replica::Replica;

/// A courier that has caught up lets writes gather this long, unless somebody is waiting.
const LINGER: Duration = Duration::from_millis(50);
/// The approximate limit on uncompressed line protocol in one request. The last write may exceed it.
const BATCH_BYTES: usize = 2 << 20;
const BACKOFF: std::ops::Range<Duration> = Duration::from_millis(50)..Duration::from_secs(2);
const WRITE_TIMEOUT: Duration = Duration::from_secs(120);
const SAVE_INTERVAL: Duration = Duration::from_secs(1);

/// Writes to one target that go in one request.
struct Parcel<'a> {
    target: &'a Target,
    records: Vec<&'a Record>,
}

pub(crate) async fn run(proxy: &Proxy, replica: &Replica) {
    loop {
        let Err(error) = deliver(proxy, replica).await;
        tracing::warn!(
            "cannot use the data directory for {}, and will try again: {error}",
            replica.backend.name()
        );
        sleep(5 * BACKOFF.end).await;
    }
}

async fn deliver(proxy: &Proxy, replica: &Replica) -> std::io::Result<std::convert::Infallible> {
    let (mut given, mut hurry, mut saved_at) =
        (replica.standing().saved.given, proxy.hurry.subscribe(), Instant::now());
    let mut cursor = Cursor::after(given);
    loop {
        if saved_at.elapsed() >= SAVE_INTERVAL {
            replica.save().await?;
            replica.standing().released = given;
            let slowest = proxy.replicas.iter().map(|replica| replica.standing().released).min();
            proxy.journal.release(slowest.unwrap_or(0)).await?;
            saved_at = Instant::now();
        }
        let end = proxy.journal.end();
        if end <= given {
            replica.standing().waiting_since_ms = None;
            hurry.mark_unchanged();
            if timeout(SAVE_INTERVAL, proxy.journal.passes(given)).await.is_ok() {
                _ = timeout(LINGER, hurry.changed()).await;
            }
            continue;
        }
        let records;
        (records, cursor) = proxy.journal.read(cursor, BATCH_BYTES).await?;
        // `records` is empty only if the spool is damaged.
        given = records.last().map_or(end, |(_, end)| *end);
        let is_write = |(record, _): &(Record, u64)| matches!(record.kind, Kind::Write { .. });
        for run in records.chunk_by(|a, b| is_write(a) && is_write(b)) {
            let (first, end) = (&run[0].0, run[run.len() - 1].1);
            replica.standing().waiting_since_ms = Some(first.taken_ms);
            if let Kind::Statement { authorization } = &first.kind {
                run_statement(proxy, replica, first, authorization.as_deref(), end).await?;
            }
            for parcel in parcels(run) {
                send(proxy, replica, parcel).await?;
            }
            replica.standing().reach(end, first.taken_ms);
            // Save at once: replaying a write is harmless, but replaying a statement could undo later records.
            if !is_write(&run[0]) {
                replica.save().await?;
            }
            proxy.progressed.send_replace(());
        }
        replica.standing().saved.given = given;
    }
}

/// Groups writes by target. Only writes to different databases are reordered, so a later point still overwrites an earlier.
fn parcels(run: &[(Record, u64)]) -> Vec<Parcel<'_>> {
    let mut parcels = Vec::<Parcel<'_>>::new();
    for (record, _) in run {
        let Kind::Write { target, .. } = &record.kind else { continue };
        match parcels.iter_mut().rfind(|parcel| parcel.target.db == target.db) {
            Some(parcel) if parcel.target == target => parcel.records.push(record),
            _ => parcels.push(Parcel { target, records: vec![record] }),
        }
    }
    parcels
}

impl Parcel<'_> {
    async fn body(&self) -> Bytes {
        let is_gzipped = |record: &Record| matches!(record.kind, Kind::Write { is_gzipped: true, .. });
        let pieces: Vec<_> =
            self.records.iter().map(|record| (is_gzipped(record), record.body.clone())).collect();
        let pack = move || {
            let member = |run: &[(bool, Bytes)]| {
                let joined = run.iter().map(|(_, body)| &body[..]).collect::<Vec<_>>().concat();
                if run[0].0 { joined } else { gzip(&joined) }
            };
            pieces.chunk_by(|a, b| a.0 == b.0).map(member).collect::<Vec<_>>().concat().into()
        };
        lancer_tasks::blocking(pack).await
    }

    fn points(&self) -> u64 {
        self.records
            .iter()
            .map(|record| if let Kind::Write { points, .. } = record.kind { points } else { 0 })
            .sum()
    }
}

async fn send(proxy: &Proxy, replica: &Replica, parcel: Parcel<'_>) -> std::io::Result<()> {
    let (Parcel { target, records }, body) = (&parcel, parcel.body().await);
    let parameters = target.parameters();
    let write = || {
        let written = replica.backend.write_as(target.authorization.as_deref(), &parameters, body.clone());
        async {
            timeout(WRITE_TIMEOUT, written).await.unwrap_or(Err(Failure::Passing("it is too slow".into())))
        }
    };
    match persist(proxy, replica, write).await {
        // The replica stored nothing. Split the request, so that one client's mistake does not lose other clients' points.
        Err(refusal @ Failure::Refused(StatusCode::PAYLOAD_TOO_LARGE | StatusCode::BAD_REQUEST, _))
            if records.len() > 1 && refusal.dropped().is_none() =>
        {
            for half in records.chunks(records.len().div_ceil(2)) {
                Box::pin(send(proxy, replica, Parcel { target, records: half.to_vec() })).await?;
            }
        }
        Err(refusal) => {
            replica.refusals.keep_points(replica.backend.name(), target, &refusal, &body).await?;
            replica.standing().saved.refused +=
                refusal.dropped().filter(|count| *count > 0).unwrap_or(parcel.points());
        }
        Ok(()) => {
            let status = &mut replica.standing().status;
            status.plain_bytes += records.iter().map(|record| record.plain_bytes() as u64).sum::<u64>();
            status.sent_bytes += body.len() as u64;
        }
    }
    Ok(())
}

async fn run_statement(
    proxy: &Proxy,
    replica: &Replica,
    record: &Record,
    authorization: Option<&str>,
    end: u64,
) -> std::io::Result<()> {
    let ask = || {
        let request = replica.backend.request(Method::POST, "/query", authorization);
        let request = request.header(header::CONTENT_TYPE, FORM).body(record.body.clone());
        async {
            let response = request.send().await?;
            match (response.status(), response.bytes().await?) {
                (status, body) if status.is_server_error() => Err(Failure::of(status, &body)),
                (_, body) if error_of(&body).is_some_and(|error| error.contains(BUSY)) => {
                    Err(Failure::Passing(BUSY.into()))
                }
                answer => Ok(answer),
            }
        }
    };
    let (status, body) = persist(proxy, replica, ask).await.unwrap_or_else(|refusal| {
        (
            StatusCode::INTERNAL_SERVER_ERROR,
            serde_json::json!({"error": refusal.to_string()}).to_string().into(),
        )
    });
    let (own, heard) = (error_of(&body), error_of(&proxy.statements.answer(end, (status, body))));
    // Keep the statement only if this replica's outcome differs from the one that the client got.
    if own != heard {
        let why = own.as_deref().unwrap_or("it ran this statement, which another replica refused");
        let query = form_urlencoded::parse(&record.body)
            .find(|(name, _)| name == "q")
            .map(|(_, query)| ql::redact(&query));
        replica.refusals.keep_statement(replica.backend.name(), why, &query.unwrap_or_default()).await?;
        replica.standing().saved.refused += 1;
    }
    Ok(())
}

/// Retries a call until it succeeds or is permanently refused.
async fn persist<T, F: Future<Output = Result<T, Failure>>>(
    proxy: &Proxy,
    replica: &Replica,
    call: impl Fn() -> F,
) -> Result<T, Failure> {
    let (mut backoff, mut told) = (BACKOFF.start, None);
    loop {
        match replica.unless_down(proxy, call()).await {
            Err(Failure::Passing(why)) => {
                replica.standing().lapse();
                if replica.has(0) && told.replace(why.clone()).as_ref() != Some(&why) {
                    tracing::warn!(
                        "{} did not accept a write, which will be retried: {why}",
                        replica.backend.name()
                    );
                }
            }
            outcome => return outcome,
        }
        sleep(backoff).await;
        backoff = BACKOFF.end.min(2 * backoff);
    }
}
