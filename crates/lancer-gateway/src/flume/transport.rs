//! Avro's framing for Netty: a serial number, a count of pieces, and each piece after its length, all big-endian.
//!
//! With Flume's `compression-type = deflate`, each direction is one zlib stream. Its first byte tells it from a serial
//! number, which starts low.

use std::io::{self, Write};
use std::time::Duration;

use flate2::write::ZlibEncoder;
use flate2::{Compression, Decompress, FlushDecompress};
use lancer_wire::MAX_BATCH_BYTES;
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::time::timeout;

use crate::listener::Io;
use crate::{Gateway, Lease, Refusal, STALL_TIMEOUT};

const ZLIB: u8 = 0x78;
/// Java writes a piece for each 8 KiB, and another for each larger event.
const MAX_PIECES: u32 = 1 << 16;
/// A large piece is given memory in steps of this much.
const READ_STEP: usize = 256 << 10;

pub(super) struct Transport {
    socket: BufReader<Box<dyn Io>>,
    is_new: bool,
    zlib: Option<Box<(Decompress, ZlibEncoder<Vec<u8>>)>>,
}

impl Transport {
    pub(super) fn new(socket: Box<dyn Io>) -> Self {
        Self { socket: BufReader::new(socket), is_new: true, zlib: None }
    }

    /// The next request's serial number and body. `None` once the client has gone, or been idle for too long.
    pub(super) async fn read(
        &mut self,
        gateway: &Gateway,
        mut lease: Lease,
        idle: Duration,
    ) -> Result<Option<(u32, Vec<u8>, Lease)>, Refusal> {
        let (mut serial, mut body) = ([0; 4], Vec::new());
        if !matches!(timeout(idle, self.fill(&mut serial)).await, Ok(Ok(()))) {
            return Ok(None);
        }
        let (pause, broken) = (gateway.longest_pause(), |error| {
            Refusal::Invalid(format!("a Flume call was cut short: {error}"))
        });
        let pieces = lease.in_time(pause, self.number()).await?.map_err(broken)?;
        if pieces > MAX_PIECES {
            return Err(Refusal::invalid(
                "the client does not speak Flume's Avro RPC; a Thrift sink, or TLS on a plain port, looks like this",
            ));
        }
        for _ in 0..pieces {
            let end = body.len() + lease.in_time(pause, self.number()).await?.map_err(broken)? as usize;
            if end > MAX_BATCH_BYTES {
                return Err(super::too_large());
            }
            while body.len() < end {
                let (start, next) = (body.len(), end.min(body.len() + READ_STEP));
                lease.grow(next, MAX_BATCH_BYTES).await;
                body.resize(next, 0);
                lease.in_time(pause, self.fill(&mut body[start..])).await?.map_err(broken)?;
            }
        }
        Ok(Some((u32::from_be_bytes(serial), body, lease)))
    }

    pub(super) async fn write(&mut self, serial: u32, body: &[u8]) -> io::Result<()> {
        let mut frame = [[serial, 1, body.len() as u32].map(u32::to_be_bytes).as_flattened(), body].concat();
        if let Some((_, encoder)) = self.zlib.as_deref_mut() {
            encoder.write_all(&frame).and_then(|()| encoder.flush())?;
            frame = std::mem::take(encoder.get_mut());
        }
        timeout(STALL_TIMEOUT, async { self.socket.write_all(&frame).await.and(self.socket.flush().await) })
            .await?
    }

    async fn number(&mut self) -> io::Result<u32> {
        let mut bytes = [0; 4];
        self.fill(&mut bytes).await.map(|()| u32::from_be_bytes(bytes))
    }

    async fn fill(&mut self, mut bytes: &mut [u8]) -> io::Result<()> {
        if std::mem::take(&mut self.is_new) && self.socket.fill_buf().await?.first() == Some(&ZLIB) {
            self.zlib =
                Some(Box::new((Decompress::new(true), ZlibEncoder::new(Vec::new(), Compression::fast()))));
        }
        let Some((decoder, _)) = self.zlib.as_deref_mut() else {
            return tokio::io::AsyncReadExt::read_exact(&mut self.socket, bytes).await.map(drop);
        };
        while !bytes.is_empty() {
            // The decoder may still hold output, so it is asked before the socket is waited for.
            let before = (decoder.total_in(), decoder.total_out());
            decoder.decompress(self.socket.buffer(), bytes, FlushDecompress::None)?;
            let (read, written) =
                ((decoder.total_in() - before.0) as usize, (decoder.total_out() - before.1) as usize);
            self.socket.consume(read);
            bytes = &mut bytes[written..];
            if read + written == 0
                && (!self.socket.buffer().is_empty() || self.socket.fill_buf().await?.is_empty())
            {
                return Err(io::ErrorKind::UnexpectedEof.into());
            }
        }
        Ok(())
    }
}
