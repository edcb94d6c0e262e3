//! Thrift's binary protocol, as trees of values, so that a table keeps the fields that Lancer does not know.
//!
//! The `thrift` crate blocks, and a hung metastore would hold a thread for each channel.

use std::collections::BTreeMap;
use std::io;
use std::time::Duration;

use bytes::BufMut;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWriteExt, BufStream};
use tokio::net::TcpStream;
use tokio::time::timeout;

const BOOL: u8 = 2;
const I16: u8 = 6;
const I32: u8 = 8;
const TEXT: u8 = 11;
const STRUCT: u8 = 12;
const MAP: u8 = 13;
const SET: u8 = 14;
const LIST: u8 = 15;
const CALL: u32 = 0x8001_0001;
const REPLY: u32 = 0x8001_0002;
const EXCEPTION: u32 = 0x8001_0003;
const MAX_DEPTH: usize = 32;
const MAX_TEXT_BYTES: u32 = 16 << 20;
const MAX_ANSWER_BYTES: u64 = 32 << 20;
const CALL_TIMEOUT: Duration = Duration::from_secs(60);

pub(crate) type Fields = BTreeMap<i16, Value>;

#[derive(Debug, Clone, PartialEq)]
pub(crate) enum Value {
    /// A boolean or a number, with its type.
    Fixed(u8, Vec<u8>),
    Text(Vec<u8>),
    Struct(Fields),
    /// A list, set or map: its type, its items' types, and the items. A map's keys and values alternate.
    Items(u8, Vec<u8>, Vec<Value>),
}

impl Value {
    pub(crate) fn bool(value: bool) -> Self {
        Self::Fixed(BOOL, vec![value.into()])
    }

    pub(crate) fn i16(value: i16) -> Self {
        Self::Fixed(I16, value.to_be_bytes().into())
    }

    pub(crate) fn i32(value: i32) -> Self {
        Self::Fixed(I32, value.to_be_bytes().into())
    }

    pub(crate) fn text(text: &str) -> Self {
        Self::Text(text.into())
    }

    pub(crate) fn of(fields: impl Into<Fields>) -> Self {
        Self::Struct(fields.into())
    }

    pub(crate) fn structs(items: impl IntoIterator<Item = Self>) -> Self {
        Self::Items(LIST, vec![STRUCT], items.into_iter().collect())
    }

    pub(crate) fn texts(items: &[String]) -> Self {
        Self::Items(LIST, vec![TEXT], items.iter().map(|item| Self::text(item)).collect())
    }

    pub(crate) fn map(pairs: &[[&str; 2]]) -> Self {
        Self::Items(MAP, vec![TEXT, TEXT], pairs.iter().flatten().map(|text| Self::text(text)).collect())
    }

    /// A struct's field. One that is absent reads as empty.
    pub(crate) fn field(&self, id: i16) -> &Self {
        static ABSENT: Value = Value::Text(Vec::new());
        if let Self::Struct(fields) = self { fields.get(&id) } else { None }.unwrap_or(&ABSENT)
    }

    pub(crate) fn with(mut self, id: i16, value: Self) -> Self {
        if let Self::Struct(fields) = &mut self {
            fields.insert(id, value);
        }
        self
    }

    pub(crate) fn as_text(&self) -> &str {
        if let Self::Text(bytes) = self { str::from_utf8(bytes).unwrap_or_default() } else { "" }
    }

    pub(crate) fn items(&self) -> &[Self] {
        if let Self::Items(.., items) = self { items } else { &[] }
    }

    fn write(&self, out: &mut Vec<u8>) {
        match self {
            Self::Fixed(_, bytes) => out.put_slice(bytes),
            Self::Text(bytes) => {
                out.put_u32(bytes.len() as u32);
                out.put_slice(bytes);
            }
            Self::Struct(fields) => {
                for (id, value) in fields {
                    out.put_u8(match value {
                        Self::Fixed(kind, _) | Self::Items(kind, ..) => *kind,
                        Self::Text(_) => TEXT,
                        Self::Struct(_) => STRUCT,
                    });
                    out.put_i16(*id);
                    value.write(out);
                }
                out.put_u8(0);
            }
            Self::Items(_, kinds, items) => {
                out.put_slice(kinds);
                out.put_u32((items.len() / kinds.len()) as u32);
                items.iter().for_each(|item| item.write(out));
            }
        }
    }
}

#[derive(Debug)]
pub(crate) struct Connection(BufStream<TcpStream>);

fn foreign() -> io::Error {
    io::Error::other(
        "the server does not answer like a metastore; Kerberos, TLS and framed transport are not supported",
    )
}

impl Connection {
    pub(crate) async fn open(address: &str) -> io::Result<Self> {
        let socket = timeout(Duration::from_secs(5), TcpStream::connect(address)).await??;
        socket.set_nodelay(true)?;
        let mut connection = Self(BufStream::new(socket));
        // The metastore then creates directories as this user, who also writes the files to HDFS. A metastore that does not
        // know the call continues as its own user, as it does for Java's client.
        if let Some(user) = std::env::var("HADOOP_USER_NAME").ok().or_else(|| whoami::username().ok()) {
            _ = connection.call("set_ugi", [(1, Value::text(&user)), (2, Value::texts(&[]))]).await?;
        }
        Ok(connection)
    }

    /// The method's result, or else the number and the message of the exception that it declares.
    pub(crate) async fn call(
        &mut self,
        method: &str,
        arguments: impl Into<Fields>,
    ) -> io::Result<Result<Value, (i16, String)>> {
        let mut request = CALL.to_be_bytes().to_vec();
        [Value::text(method), Value::i32(1), Value::of(arguments)]
            .iter()
            .for_each(|part| part.write(&mut request));
        let exchange = async {
            self.0.write_all(&request).await?;
            self.0.flush().await?;
            Answer((&mut self.0).take(MAX_ANSWER_BYTES)).message().await
        };
        let hint = |error: io::Error| match error.kind() {
            io::ErrorKind::UnexpectedEof => io::Error::other(
                "the metastore closed the connection; it may be stopping, or need Kerberos or TLS",
            ),
            _ => error,
        };
        match timeout(CALL_TIMEOUT, exchange).await?.map_err(hint)? {
            (REPLY, Value::Struct(mut fields)) => Ok(match fields.pop_first() {
                Some((id @ 1.., exception)) => Err((id, exception.field(1).as_text().to_owned())),
                result => Ok(result.map_or(Value::of([]), |(_, value)| value)),
            }),
            (_, exception) => Ok(Err((0, exception.field(1).as_text().to_owned()))),
        }
    }
}

/// Parses bytes as a metastore's answer, and encodes the result again. For fuzzing.
pub async fn rewrite_answer(bytes: &[u8]) -> io::Result<Vec<u8>> {
    let mut written = REPLY.to_be_bytes().to_vec();
    [Value::text(""), Value::i32(1), Answer(bytes).message().await?.1]
        .iter()
        .for_each(|part| part.write(&mut written));
    Ok(written)
}

struct Answer<R>(R);

impl<R: AsyncRead + Unpin + Send> Answer<R> {
    /// Reads a message, and returns its kind and its struct.
    async fn message(&mut self) -> io::Result<(u32, Value)> {
        let kind = Some(self.0.read_u32().await?)
            .filter(|kind| [REPLY, EXCEPTION].contains(kind))
            .ok_or_else(foreign)?;
        _ = (self.read(TEXT, 0).await?, self.read(I32, 0).await?);
        Ok((kind, self.read(STRUCT, 0).await?))
    }

    async fn read(&mut self, kind: u8, depth: usize) -> io::Result<Value> {
        Ok(match kind {
            _ if depth > MAX_DEPTH => return Err(foreign()),
            BOOL | 3 => Value::Fixed(kind, self.bytes(1).await?),
            I16 => Value::Fixed(kind, self.bytes(2).await?),
            I32 => Value::Fixed(kind, self.bytes(4).await?),
            4 | 10 => Value::Fixed(kind, self.bytes(8).await?),
            TEXT => {
                let len = Some(self.0.read_u32().await?)
                    .filter(|len| *len <= MAX_TEXT_BYTES)
                    .ok_or_else(foreign)?;
                Value::Text(self.bytes(len as usize).await?)
            }
            STRUCT => {
                let mut fields = Fields::new();
                while let kind @ 1.. = self.0.read_u8().await? {
                    fields.insert(self.0.read_i16().await?, Box::pin(self.read(kind, depth + 1)).await?);
                }
                Value::Struct(fields)
            }
            MAP | SET | LIST => {
                let (kinds, mut items) = (self.bytes(if kind == MAP { 2 } else { 1 }).await?, Vec::new());
                for at in 0..self.0.read_u32().await? as usize * kinds.len() {
                    items.push(Box::pin(self.read(kinds[at % kinds.len()], depth + 1)).await?);
                }
                Value::Items(kind, kinds, items)
            }
            _ => return Err(foreign()),
        })
    }

    async fn bytes(&mut self, len: usize) -> io::Result<Vec<u8>> {
        let mut bytes = vec![0; len];
        self.0.read_exact(&mut bytes).await.map(|_| bytes)
    }
}
