//! Messages on a connection, and the errors that a client is told.

use std::io;

use bytes::BytesMut;
use futures::{SinkExt, StreamExt};
use pgwire::messages::response::{ErrorResponse, NoticeResponse};
use pgwire::messages::{
    DecodeContext, PgWireBackendMessage as Out, PgWireFrontendMessage as In, ProtocolVersion,
};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio_util::codec::{Decoder, Encoder, Framed};

/// A query has at most 64 KiB, and its parameters get the rest.
const MAX_MESSAGE_BYTES: usize = 1 << 20;

pub(crate) trait Io: AsyncRead + AsyncWrite + Send + Unpin {}
impl<T: AsyncRead + AsyncWrite + Send + Unpin> Io for T {}

/// Why a message has not been carried out.
#[derive(Debug)]
pub(crate) enum Failure {
    /// An error that is sent to the client with this SQLSTATE. The connection continues.
    Told(&'static str, String),
    /// The connection is of no more use.
    Broken(io::Error),
}

pub(crate) type Result<T> = std::result::Result<T, Failure>;

impl From<io::Error> for Failure {
    fn from(error: io::Error) -> Self {
        Self::Broken(error)
    }
}

impl From<lancer_query::Error> for Failure {
    fn from(error: lancer_query::Error) -> Self {
        let state = match error {
            lancer_query::Error::Refused(_) => "42000",
            lancer_query::Error::Forbidden(_) => "42501",
            lancer_query::Error::Busy(_) => "53000",
            _ => "58000",
        };
        Self::Told(state, error.to_string())
    }
}

pub(crate) struct Codec(pub(crate) DecodeContext);

impl Default for Codec {
    fn default() -> Self {
        Self(DecodeContext::new(ProtocolVersion::PROTOCOL3_0))
    }
}

impl Decoder for Codec {
    type Item = In;
    type Error = io::Error;

    fn decode(&mut self, bytes: &mut BytesMut) -> io::Result<Option<In>> {
        // The crate panics on some messages that are shorter than their fields.
        let decoded = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| In::decode(bytes, &self.0)));
        let invalid = |cause: String| io::Error::new(io::ErrorKind::InvalidData, cause);
        match decoded
            .map_err(|_| invalid("a message is cut short".into()))?
            .map_err(|error| invalid(error.to_string()))?
        {
            None if bytes.len() > MAX_MESSAGE_BYTES => {
                Err(invalid("a message is over the limit of 1 MiB".into()))
            }
            message => Ok(message),
        }
    }
}

impl Encoder<Out> for Codec {
    type Error = io::Error;

    fn encode(&mut self, message: Out, bytes: &mut BytesMut) -> io::Result<()> {
        message.encode(bytes).map_err(io::Error::other)
    }
}

/// A connection. Output is buffered until there is enough of it, or until a flush.
pub(crate) type Wire<S = Box<dyn Io>> = Framed<S, Codec>;

/// Receives the next message, unless the client has left. An unreadable message ends the connection with an error reply.
pub(crate) async fn receive(wire: &mut Wire<impl Io>) -> io::Result<Option<In>> {
    match wire.next().await.transpose() {
        Err(error) if error.kind() == io::ErrorKind::InvalidData => {
            wire.send(fatal("08P01", &error.to_string())).await.and(Err(error))
        }
        message => message,
    }
}

/// Replaces zero bytes, which would end a string in a message.
pub(crate) fn without_zeros(text: &str) -> String {
    text.replace('\0', "\u{fffd}")
}

fn fields(severity: &str, state: &str, message: &str) -> Vec<(u8, String)> {
    let message = without_zeros(&message[..message.floor_char_boundary(8000)]);
    vec![(b'S', severity.into()), (b'V', severity.into()), (b'C', state.into()), (b'M', message)]
}

pub(crate) fn error(state: &str, message: &str) -> Out {
    let mut fields = fields("ERROR", state, message);
    // JDBC prepares a statement again if this routine has found that its columns have changed.
    fields.extend((state == "0A000").then(|| (b'R', "RevalidateCachedQuery".into())));
    Out::ErrorResponse(ErrorResponse::new(fields))
}

/// The last message of a connection.
pub(crate) fn fatal(state: &str, message: &str) -> Out {
    Out::ErrorResponse(ErrorResponse::new(fields("FATAL", state, message)))
}

pub(crate) fn warning(message: &str) -> Out {
    Out::NoticeResponse(NoticeResponse::new(fields("WARNING", "01000", message)))
}
