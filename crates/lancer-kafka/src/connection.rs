//! Connections to brokers. Each carries one call at a time, and one that is abandoned is closed.

use std::collections::HashMap;
use std::fmt;
use std::io;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use bytes::{BufMut, BytesMut};
use kafka_protocol::messages::{ApiKey, ApiVersionsRequest, RequestHeader, ResponseHeader};
use kafka_protocol::protocol::{Decodable, Encodable, HeaderVersion, Request};
use rustls::pki_types::ServerName;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::sync::{Semaphore, SemaphorePermit};
use tokio::time::{Instant, sleep_until, timeout, timeout_at};
use tokio_rustls::TlsConnector;

use crate::{Client, Error, Result, Settings, lock, text};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
/// How long a broker may wait for its replicas or its controller.
pub(crate) const BROKER_TIMEOUT_MS: i32 = 15_000;
/// The longest that a call waits for a quota.
pub(crate) const MAX_THROTTLE: Duration = Duration::from_secs(30);
const CONNECTIONS_OF_A_LANE: usize = 8;
/// A lane that is in use closes the connections that it has not needed for this long.
const LONGEST_REST: Duration = Duration::from_secs(30);
const MAX_ANSWER_BYTES: usize = 128 << 20;

/// Each kind of call has its own connections, so that no append queues behind a read.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) enum Lane {
    Write,
    Read,
    Control,
}

#[derive(Debug, Default)]
pub(crate) struct Pool(Mutex<HashMap<(String, Lane), Arc<Connections>>>);

#[derive(Debug)]
struct Connections {
    room: Semaphore,
    /// The idle connections, each with its last use, the most recent last.
    idle: Mutex<Vec<(Connection, Instant)>>,
    /// A broker tells a client that is over its quota how long to wait, and reads nothing from it meanwhile.
    throttled_until: Mutex<Instant>,
}

impl Connections {
    fn new() -> Arc<Self> {
        Arc::new(Self {
            room: Semaphore::new(CONNECTIONS_OF_A_LANE),
            idle: Mutex::default(),
            throttled_until: Mutex::new(Instant::now()),
        })
    }

    /// Waits until a call may be sent, and returns its deadline. A wait for the quota takes none of its `patience`.
    async fn turn(&self, patience: Duration) -> io::Result<(SemaphorePermit<'_>, Instant)> {
        let latest = Instant::now() + MAX_THROTTLE;
        loop {
            let (until, now) = (*lock(&self.throttled_until), Instant::now());
            if until > latest {
                let seconds = until.saturating_duration_since(now).as_secs() + 1;
                return Err(io::Error::other(format!(
                    "this client is over its quota, and must wait {seconds} s; raise the quota, or send less"
                )));
            } else if until > now {
                sleep_until(until).await;
            }
            let deadline = Instant::now() + patience;
            let room = timeout_at(deadline, self.room.acquire()).await?.map_err(io::Error::other)?;
            // The call that freed this slot may have been throttled.
            if *lock(&self.throttled_until) <= Instant::now() {
                return Ok((room, deadline));
            }
        }
    }

    fn put_back(&self, connection: Connection) {
        let mut idle = lock(&self.idle);
        idle.retain(|(_, used)| used.elapsed() < LONGEST_REST);
        idle.push((connection, Instant::now()));
    }

    fn throttle(&self, wait_ms: i32) {
        if wait_ms > 0 {
            let mut until = lock(&self.throttled_until);
            *until = (Instant::now() + Duration::from_millis(wait_ms as u64)).max(*until);
        }
    }
}

trait Io: AsyncRead + AsyncWrite + Send + Unpin + fmt::Debug {}
impl<T: AsyncRead + AsyncWrite + Send + Unpin + fmt::Debug> Io for T {}

#[derive(Debug)]
pub(crate) struct Connection {
    socket: Box<dyn Io>,
    header: RequestHeader,
    /// The oldest and the newest version of each call that the broker takes.
    versions: HashMap<i16, (i16, i16)>,
}

impl Client {
    /// Sends a request in `version`, or in the nearest version that the broker supports.
    pub(crate) async fn call<R: Request>(
        &self,
        broker: &str,
        lane: Lane,
        version: i16,
        request: &R,
    ) -> Result<R::Response> {
        self.call_with_quota(broker, lane, version, request, |_| 0).await
    }

    /// Like `call`, for a request under a byte quota, which can throttle for any length of time. The request-time quota
    /// throttles for only a second or so, which fits in any call's timeout.
    pub(crate) async fn call_with_quota<R: Request>(
        &self,
        broker: &str,
        lane: Lane,
        version: i16,
        request: &R,
        throttle_ms: fn(&R::Response) -> i32,
    ) -> Result<R::Response> {
        let connections =
            lock(&self.0.pool.0).entry((broker.to_owned(), lane)).or_insert_with(Connections::new).clone();
        let call = async {
            loop {
                let idle = lock(&connections.idle).pop();
                let is_fresh = idle.is_none();
                let mut connection = match idle {
                    Some((connection, _)) => connection,
                    None => timeout(CONNECT_TIMEOUT, Connection::open(broker, &self.0.settings)).await??,
                };
                match connection.call(version, request).await {
                    Ok(answer) => {
                        connections.throttle(throttle_ms(&answer));
                        connections.put_back(connection);
                        return Ok(answer);
                    }
                    Err(error) if is_fresh || error.kind() == io::ErrorKind::Unsupported => {
                        return Err(error);
                    }
                    // Brokers close idle connections.
                    Err(_) => lock(&connections.idle).clear(),
                }
            }
        };
        let patience = Duration::from_secs(if lane == Lane::Write { 20 } else { 10 });
        let outcome: io::Result<R::Response> = match connections.turn(patience).await {
            Ok((_room, deadline)) => timeout_at(deadline, call).await.unwrap_or_else(|late| Err(late.into())),
            Err(error) => Err(error),
        };
        outcome.map_err(|error| {
            let broker = self.0.settings.alias.as_deref().unwrap_or(broker);
            match error.kind() {
                io::ErrorKind::PermissionDenied => Error::Refused(format!("{broker}: {error}")),
                io::ErrorKind::Unsupported => Error::Unsupported(format!("{broker} {error}")),
                io::ErrorKind::UnexpectedEof => Error::Unavailable(format!(
                    "{broker} closed the connection; it may be stopping, or want another security.protocol"
                )),
                _ => Error::Unavailable(format!("{broker}: {error}")),
            }
        })
    }
}

impl Connection {
    async fn open(broker: &str, settings: &Settings) -> io::Result<Self> {
        let socket = TcpStream::connect(broker).await?;
        socket.set_nodelay(true)?;
        let socket: Box<dyn Io> = match &settings.tls {
            None => Box::new(socket),
            Some(tls) => {
                let host = broker.rsplit_once(':').map_or(broker, |(host, _)| host).trim_matches(['[', ']']);
                let host = ServerName::try_from(host.to_owned()).map_err(io::Error::other)?;
                Box::new(TlsConnector::from(tls.0.clone()).connect(host, socket).await?)
            }
        };
        let header = RequestHeader::default().with_client_id(Some(text(&settings.client_id)));
        let mut connection =
            Self { socket, header, versions: HashMap::from([(ApiVersionsRequest::KEY, (0, 0))]) };
        let offered = connection.call(0, &ApiVersionsRequest::default()).await?.api_keys;
        connection.versions =
            offered.iter().map(|api| (api.api_key, (api.min_version, api.max_version))).collect();
        if let Some(sasl) = &settings.sasl {
            // Boxed, since it may hold a whole HTTP request, and every call would otherwise reserve that much memory.
            futures::FutureExt::boxed(sasl.present(&mut connection)).await?;
        }
        Ok(connection)
    }

    pub(crate) async fn call<R: Request>(&mut self, wanted: i16, request: &R) -> io::Result<R::Response> {
        let unsupported = || {
            let call = ApiKey::try_from(R::KEY).map(|key| format!("{key:?}")).unwrap_or_default();
            io::Error::new(
                io::ErrorKind::Unsupported,
                format!("has no version of {call} that Lancer can use"),
            )
        };
        let (oldest, newest) = *self.versions.get(&R::KEY).ok_or_else(unsupported)?;
        let version = wanted.min(newest).max(oldest);
        self.header.request_api_key = R::KEY;
        self.header.request_api_version = version;
        self.header.correlation_id = self.header.correlation_id.wrapping_add(1);
        let mut frame = BytesMut::zeroed(4);
        self.header.encode(&mut frame, R::header_version(version)).map_err(io::Error::other)?;
        // Encoding fails for a version that is unknown, or that lacks a field which the request needs.
        request.encode(&mut frame, version).map_err(|_| unsupported())?;
        let len = frame.len() as u32 - 4;
        frame[..4].copy_from_slice(&len.to_be_bytes());
        self.socket.write_all(&frame).await?;
        self.socket.flush().await?;
        drop(frame);

        let foreign = || {
            io::Error::other("the response is not in Kafka's protocol; check the port and security.protocol")
        };
        let len = self.socket.read_u32().await? as usize;
        if len > MAX_ANSWER_BYTES {
            return Err(foreign());
        }
        let mut answer = BytesMut::with_capacity(len).limit(len);
        while answer.has_remaining_mut() {
            if self.socket.read_buf(&mut answer).await? == 0 {
                return Err(io::ErrorKind::UnexpectedEof.into());
            }
        }
        let mut answer = answer.into_inner().freeze();
        match ResponseHeader::decode(&mut answer, R::Response::header_version(version)) {
            Ok(header) if header.correlation_id == self.header.correlation_id => {
                R::Response::decode(&mut answer, version).map_err(io::Error::other)
            }
            _ => Err(foreign()),
        }
    }
}
