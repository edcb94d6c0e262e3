//! Flume's Avro RPC, as an Avro sink or a log4j appender speaks it. A call is answered once its events are durable.

mod call;
mod transport;

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use call::{Call, Event};
use lancer_catalog::Streams;
use lancer_framing::FirstRow;
use lancer_model::Format;
use lancer_model::access::Scope;
use lancer_tasks::Stop;
use lancer_wire::{BatchBuilder, json_word};
use serde_json::Value;
use transport::Transport;

use crate::listener::Connection;
use crate::memory::Memory;
use crate::store::Parcel;
use crate::{Gateway, Lease, Listener, Refusal};

/// Flume connects again when it has something to send.
const IDLE_TIMEOUT: Duration = Duration::from_secs(86_400);
const MAX_STREAMS: usize = 1000;
/// These two headers route and authorise an event, and are not stored.
const STREAM_HEADER: &str = "lancer.stream";
const TOKEN_HEADER: &str = "lancer.token";
/// The time headers of Flume's timestamp interceptor and of its log4j appender.
const TIME_HEADERS: [&str; 2] = ["timestamp", "flume.client.log4j.timestamp"];
/// What comes before each event's body.
const PREFIX: &str = "peer,logged,headers:json";

/// What a listener for Flume does with its events.
#[derive(Debug, Clone)]
pub struct FlumeInput {
    /// The stream for events that do not name one.
    pub stream: String,
    /// Whether events for the default stream need a token too, on a server that has tokens.
    pub needs_tokens: bool,
}

impl Gateway {
    /// Serves Flume until asked to stop, and then answers the calls under way.
    pub async fn serve_flume(self, listener: Listener, input: FlumeInput, stop: Stop) {
        let (gateway, input, stopped) = (self.clone(), Arc::new(input), stop.clone());
        // Tokens arrive inside calls, so clients that have not authenticated yet get a separate memory pool.
        let strangers = Memory::new();
        let converse = move |connection| {
            gateway.clone().converse_flume(connection, input.clone(), strangers.clone(), stopped.clone())
        };
        self.accept("flume", listener, &stop, |_| Vec::new(), converse).await;
    }

    async fn converse_flume(
        self,
        Connection { socket, peer, stats }: Connection,
        input: Arc<FlumeInput>,
        mut memory: Memory,
        stop: Stop,
    ) {
        let (mut transport, mut is_first) = (Transport::new(socket), true);
        let idle = self.0.settings.idle_timeout.unwrap_or(IDLE_TIMEOUT);
        while let Some(read) = stop.run_until_cancelled(transport.read(&self, memory.lease(), idle)).await {
            let (serial, body, lease) = match read {
                Ok(Some(request)) => request,
                Ok(None) => return,
                Err(refusal) => return stats.turn_away(peer, &refusal),
            };
            let has_handshake = std::mem::take(&mut is_first);
            let sender = peer.ip().to_canonical().to_string();
            let outcome = Box::pin(self.take_call(body, has_handshake, sender, input.clone(), lease)).await;
            match &outcome {
                Ok(1..) => memory = self.0.memory.clone(),
                Err(refusal) if !refusal.may_pass() => _ = self.0.stats.refused.fetch_add(1, Relaxed),
                _ => {}
            }
            let answer =
                call::answer(has_handshake, outcome.map(drop).map_err(|refusal| refusal.to_string()));
            if transport.write(serial, &answer).await.is_err() {
                return;
            }
        }
    }

    /// Returns how many events it has stored.
    async fn take_call(
        &self,
        body: Vec<u8>,
        has_handshake: bool,
        sender: String,
        input: Arc<FlumeInput>,
        lease: Lease,
    ) -> Result<u64, Refusal> {
        let (access, streams) = (self.0.access.clone(), self.0.buffer.catalog().streams());
        let unpack = move || {
            let admit = |stream: &str, token: Option<&str>| {
                lancer_wire::check_name(stream).map_err(Refusal::invalid)?;
                if !input.needs_tokens && stream == input.stream {
                    return Ok(());
                }
                let lacking = "this server needs a token; give it in the header `lancer.token`, or give the listener `tokens: false`";
                let token = token
                    .or((!access.needs_tokens()).then_some(""))
                    .ok_or(lancer_auth::Denial::Unknown(lacking))?;
                Ok(access.identify(token)?.require(Scope::Ingest, stream)?)
            };
            Ok((parcels_of(Call::read(&body, has_handshake)?, &sender, &input.stream, &streams, admit)?, ()))
        };
        self.store(lease, true, unpack).await?.0.into_iter().sum()
    }
}

/// The events of a first call's body, for a fuzzer.
pub fn flume_events(body: &[u8]) -> Result<Vec<BatchBuilder>, Refusal> {
    let parcels = parcels_of(Call::read(body, true)?, "-", "s", &Streams::default(), |_, _| Ok(()))?;
    Ok(parcels.into_iter().map(|parcel| parcel.events).collect())
}

/// Sorts a call's events by stream. `admit` is asked about each stream with each token.
fn parcels_of(
    mut call: Call<'_>,
    sender: &str,
    usual_stream: &str,
    streams: &Streams,
    admit: impl Fn(&str, Option<&str>) -> Result<(), Refusal>,
) -> Result<Vec<Parcel>, Refusal> {
    let (mut parcels, mut admitted) = (HashMap::<String, Parcel>::new(), None);
    let mut bytes = 0;
    while let Some(Event { headers, body }) = call.next()? {
        let header = |name: &str| headers.iter().find(|(key, _)| key == name).map(|(_, value)| &**value);
        let (stream, token) = (header(STREAM_HEADER).unwrap_or(usual_stream), header(TOKEN_HEADER));
        let asked = Some((stream.to_owned(), token.map(str::to_owned)));
        if admitted != asked {
            admit(stream, token)?;
            admitted = asked;
        }
        let kept = headers.iter().filter(|(key, _)| ![STREAM_HEADER, TOKEN_HEADER].contains(&&**key));
        let kept =
            serde_json::Map::from_iter(kept.map(|(key, value)| (key.to_string(), Value::from(&**value))));
        let says_more = kept.keys().any(|key| !TIME_HEADERS.contains(&key.as_str()));
        let is_heading = match streams.get(stream).map(|stream| &stream.spec.format) {
            Some(Format::Csv(layout)) => FirstRow::of(body, layout) == FirstRow::Header,
            _ => false,
        };
        // Flume sends every line of a file. Headers and blank lines are skipped, as `lancer send` skips them.
        if is_heading || (body.trim_ascii().is_empty() && !says_more) {
            continue;
        }
        let kept =
            if kept.is_empty() { "- ".to_owned() } else { json_word(&Value::Object(kept).to_string()) };
        let logged = TIME_HEADERS
            .into_iter()
            .find_map(|name| jiff::Timestamp::from_millisecond(header(name)?.parse().ok()?).ok());
        let prefix = format!("{sender} {} {kept}", logged.map_or("-".to_owned(), |time| time.to_string()));

        let new = || Parcel {
            stream: stream.to_owned(),
            format: Some(Format::Log),
            prefix: Some(PREFIX),
            is_indivisible: true,
            ..Parcel::default()
        };
        bytes += prefix.len() + body.len();
        let pushed =
            parcels.entry(stream.to_owned()).or_insert_with(new).events.push_after(prefix.as_bytes(), body);
        if pushed.is_err() || bytes > lancer_wire::MAX_BATCH_BYTES || parcels.len() > MAX_STREAMS {
            return Err(too_large());
        }
    }
    Ok(parcels.into_values().collect())
}

fn too_large() -> Refusal {
    Refusal::TooLarge(format!(
        "the call is over the limit of 32 MiB, 1,000,000 events or {MAX_STREAMS} streams; lower the sink's batch-size"
    ))
}
