//! The start of a connection: TLS, and then a token.

use std::io;
use std::time::Duration;

use futures::SinkExt;
use lancer_auth::Caller;
use lancer_gateway::Tls;
use lancer_model::access::Scope;
use lancer_tasks::lock;
use pgwire::messages::response::{GssEncResponse, SslResponse};
use pgwire::messages::startup::{Authentication, NegotiateProtocolVersion, SecretKey};
use pgwire::messages::{
    PgWireBackendMessage as Out, PgWireFrontendMessage as In, SslNegotiationMetaMessage as Offer,
};
use tokio::net::TcpStream;
use tokio_util::codec::FramedParts;

use crate::Server;
use crate::wire::{Codec, Io, Wire, fatal, receive};

const PATIENCE: Duration = Duration::from_secs(30);

/// Upgrades the connection to TLS if the client asks. Returns the connection, and whether it uses TLS.
async fn secure(socket: TcpStream, tls: Option<&Tls>) -> io::Result<(Wire, bool)> {
    socket.set_nodelay(true)?;
    let mut wire = Wire::new(socket, Codec::default());
    loop {
        match (receive(&mut wire).await?, tls) {
            (Some(In::SslNegotiation(Offer::PostgresSsl(_))), Some(tls)) => {
                wire.send(Out::SslResponse(SslResponse::Accept)).await?;
                // Bytes sent before the handshake are dropped with the buffer, so nobody can inject messages as the client.
                let socket: Box<dyn Io> = Box::new(tls.acceptor().accept(wire.into_inner()).await?);
                return Ok((Wire::new(socket, Codec::default()), true));
            }
            (Some(In::SslNegotiation(Offer::PostgresSsl(_))), None) => {
                wire.send(Out::SslResponse(SslResponse::Refuse)).await?
            }
            (Some(In::SslNegotiation(Offer::PostgresGss(_))), _) => {
                wire.send(Out::GssEncResponse(GssEncResponse::Refuse)).await?
            }
            _ => break,
        }
    }
    let old = wire.into_parts();
    let mut new = FramedParts::new::<Out>(Box::new(old.io) as Box<dyn Io>, old.codec);
    new.read_buf = old.read_buf;
    Ok((Wire::from_parts(new), false))
}

impl Server {
    /// Authenticates a connection. `None` if the caller was refused, or only connected to cancel a query.
    pub(crate) async fn greet(
        &self,
        socket: TcpStream,
        tls: Option<Tls>,
        has_room: bool,
    ) -> io::Result<Option<(Wire, Caller)>> {
        tokio::time::timeout(PATIENCE, self.let_in(socket, tls, has_room)).await?
    }

    async fn let_in(
        &self,
        socket: TcpStream,
        tls: Option<Tls>,
        has_room: bool,
    ) -> io::Result<Option<(Wire, Caller)>> {
        let (mut wire, is_secure) = secure(socket, tls.as_ref()).await?;
        wire.codec_mut().0.awaiting_frontend_ssl = false;
        let startup = match receive(&mut wire).await? {
            Some(In::Startup(startup)) => startup,
            Some(In::CancelRequest(request)) => {
                if let SecretKey::I32(secret) = request.secret_key {
                    lock(&self.cancellers)
                        .get(&(request.pid, secret))
                        .inspect(|canceller| canceller.notify_waiters());
                }
                return Ok(None);
            }
            _ => return Ok(None),
        };
        wire.codec_mut().0.awaiting_frontend_startup = false;
        let refusal = match () {
            () if tls.is_some() && !is_secure => {
                Some(("28000", "this server needs TLS; connect with sslmode=require".into()))
            }
            () if !has_room => Some((
                "53300",
                format!(
                    "the server has reached its limit of {} PostgreSQL connections",
                    self.max_connections
                ),
            )),
            () => None,
        };
        if let Some((state, message)) = refusal {
            return wire.send(fatal(state, &message)).await.map(|()| None);
        }
        let options = Vec::from_iter(startup.parameters.into_keys().filter(|name| name.starts_with("_pq_.")));
        if startup.protocol_number_minor > 0 || !options.is_empty() {
            wire.feed(Out::NegotiateProtocolVersion(NegotiateProtocolVersion::new(3 << 16, options))).await?;
        }
        let mut token = String::new();
        if self.access.needs_tokens() {
            wire.send(Out::Authentication(Authentication::CleartextPassword)).await?;
            let Some(In::PasswordMessageFamily(message)) = receive(&mut wire).await? else { return Ok(None) };
            token = message.into_password().map(|message| message.password).unwrap_or_default();
        }
        let caller = self
            .access
            .identify(&token)
            .map_err(|_| "the password must be a token that has not been revoked".to_owned());
        match caller.and_then(|caller| {
            caller.require_any(Scope::Read).map(|()| caller).map_err(|denial| denial.to_string())
        }) {
            Ok(caller) => Ok(Some((wire, caller))),
            Err(message) => wire.send(fatal("28P01", &message)).await.map(|()| None),
        }
    }
}
