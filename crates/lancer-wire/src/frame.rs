//! LogStream: frames over TCP, each a `u32` length of what follows the type, a type byte, and a body.
//!
//! The client says `Hello`, the server `Welcome`. The client then sends batches without waiting, and
//! the server acknowledges them in order, once they are durable.

use bytes::{Buf, BufMut, Bytes, BytesMut};

use crate::{Batch, BatchError, IdPrefix, MAX_ENCODED_BYTES};

/// The newest version of LogStream that this crate speaks. Version 1 lacks [`Frame::Spread`].
pub const PROTOCOL_VERSION: u16 = 2;

const MAGIC: &[u8] = b"LNCR";
const PREFIX_LEN: usize = 5;
const MAX_CONTROL_BYTES: usize = 16 << 10;

const HELLO: u8 = 1;
const WELCOME: u8 = 2;
const BATCH: u8 = 3;
const ACK: u8 = 4;
const PAUSED: u8 = 5;
const REFUSED: u8 = 6;
const SPREAD: u8 = 7;

/// One LogStream message.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Frame {
    /// Client: the first frame.
    Hello {
        /// The newest version that the client speaks.
        version: u16,
        /// Empty if the client has none.
        token: String,
    },
    /// Server: the answer to `Hello`.
    Welcome {
        /// The version that both will speak.
        version: u16,
    },
    /// Client: events.
    Batch(Batch),
    /// Server: this many of the connection's batches, counted from its first, are durable.
    Ack(u64),
    /// Server: back-pressure, with its reason. Repeated every second while it lasts.
    Paused(String),
    /// Server: the last frame before it closes the connection.
    Refused(Refusal),
    /// Server: the stream has gained partitions, which only producers whose ids start like this can use.
    Spread(IdPrefix),
}

/// Why a server closes a connection. It concerns the first batch not yet acknowledged.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Refusal {
    /// Whether sending the same batches again can succeed.
    pub retry: bool,
    /// A human-readable explanation.
    pub reason: String,
}

/// Why bytes are not a frame. The connection cannot go on.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum FrameError {
    /// The type byte or the greeting is not LogStream's.
    #[error("the other end does not speak LogStream: check the address and port")]
    NotLogStream,
    /// The stated length is past the limit for its type.
    #[error("a frame of {len} bytes is over the limit of {limit}")]
    TooLong {
        /// What the frame claimed.
        len: usize,
        /// What is allowed.
        limit: usize,
    },
    /// The frame's batch is bad.
    #[error(transparent)]
    Batch(#[from] BatchError),
}

impl Frame {
    /// The frame as two pieces to write in turn, so that a batch is not copied.
    pub fn encode(&self) -> impl Buf + use<> {
        let mut body = Vec::new();
        let (kind, body) = match self {
            Self::Batch(batch) => (BATCH, batch.bytes().clone()),
            Self::Hello { version, token } => {
                body.put_slice(MAGIC);
                body.put_u16_le(*version);
                body.put_slice(token.as_bytes());
                (HELLO, body.into())
            }
            Self::Welcome { version } => (WELCOME, Bytes::copy_from_slice(&version.to_le_bytes())),
            Self::Ack(batches) => (ACK, Bytes::copy_from_slice(&batches.to_le_bytes())),
            Self::Paused(reason) => (PAUSED, Bytes::copy_from_slice(reason.as_bytes())),
            Self::Spread(prefix) => (SPREAD, Bytes::copy_from_slice(prefix)),
            Self::Refused(Refusal { retry, reason }) => {
                body.put_u8(u8::from(*retry));
                body.put_slice(reason.as_bytes());
                (REFUSED, body.into())
            }
        };
        let mut prefix = [kind; PREFIX_LEN];
        prefix[..4].copy_from_slice(&(body.len() as u32).to_le_bytes());
        std::io::Cursor::new(prefix).chain(body)
    }

    /// The size of the frame that starts `bytes`, once enough has arrived to tell.
    pub fn size(bytes: &[u8]) -> Result<Option<usize>, FrameError> {
        let Some(mut prefix) = bytes.get(..PREFIX_LEN) else { return Ok(None) };
        let len = prefix.get_u32_le() as usize;
        let limit = match prefix.get_u8() {
            BATCH => MAX_ENCODED_BYTES,
            HELLO..=SPREAD => MAX_CONTROL_BYTES,
            _ => return Err(FrameError::NotLogStream),
        };
        if len > limit { Err(FrameError::TooLong { len, limit }) } else { Ok(Some(PREFIX_LEN + len)) }
    }

    /// Takes one frame off the front of `buffer`, if a whole one is there.
    pub fn decode(buffer: &mut BytesMut) -> Result<Option<Self>, FrameError> {
        let Some(size) = Self::size(buffer)?.filter(|size| *size <= buffer.len()) else { return Ok(None) };
        let mut body = buffer.split_to(size).freeze();
        let kind = body.split_to(PREFIX_LEN)[4];
        let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
        let short = |_| FrameError::NotLogStream;
        Ok(Some(match kind {
            BATCH => Self::Batch(Batch::parse(body)?),
            HELLO => {
                let mut rest = body.strip_prefix(MAGIC).ok_or(FrameError::NotLogStream)?;
                Self::Hello { version: rest.try_get_u16_le().map_err(short)?, token: text(rest) }
            }
            WELCOME => Self::Welcome { version: body.try_get_u16_le().map_err(short)? },
            ACK => Self::Ack(body.try_get_u64_le().map_err(short)?),
            PAUSED => Self::Paused(text(&body)),
            SPREAD => Self::Spread(*body.first_chunk().ok_or(FrameError::NotLogStream)?),
            _ => {
                Self::Refused(Refusal { retry: body.try_get_u8().map_err(short)? != 0, reason: text(&body) })
            }
        }))
    }
}
