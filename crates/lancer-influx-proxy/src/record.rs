//! What the journal holds: a line of JSON, and then a body. `docs/disk-format.md` specifies it.

use std::io;

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use crate::seal::Key;

/// Where points are written, and with which credentials.
#[derive(Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct Target {
    pub(crate) db: String,
    pub(crate) rp: String,
    pub(crate) precision: String,
    pub(crate) authorization: Option<String>,
}

impl Target {
    pub(crate) fn parameters(&self) -> [(&str, &str); 3] {
        [("db", &self.db), ("rp", &self.rp), ("precision", &self.precision)]
    }
}

#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Kind {
    /// The body is line protocol, in which every point has a time.
    Write { target: Target, points: u64, plain_bytes: usize, is_gzipped: bool },
    /// The body is the form of a `/query`.
    Statement { authorization: Option<String> },
}

#[derive(Clone)]
pub(crate) struct Record {
    pub(crate) taken_ms: i64,
    pub(crate) kind: Kind,
    pub(crate) body: Bytes,
}

/// The tag is the format's version.
#[derive(Serialize, Deserialize)]
enum Head {
    #[serde(rename = "1")]
    V1 { taken_ms: i64, kind: Kind },
    /// The body is a record of version 1, encrypted.
    #[serde(rename = "2")]
    V2 {},
}

impl Record {
    /// Encodes the record. It is encrypted if it has credentials, or is a statement, whose text may hold a password.
    pub(crate) fn encode(self, key: &Key) -> io::Result<Bytes> {
        let is_secret = !matches!(self.kind, Kind::Write { target: Target { authorization: None, .. }, .. });
        let join = |head: &Head, body: &[u8]| {
            serde_json::to_vec(head).map(|head| [&head, &b"\n"[..], body].concat())
        };
        let plain = join(&Head::V1 { taken_ms: self.taken_ms, kind: self.kind }, &self.body)?;
        Ok(if is_secret { join(&Head::V2 {}, &key.seal(plain)?)? } else { plain }.into())
    }

    pub(crate) fn decode(bytes: &Bytes, key: &Key) -> io::Result<Self> {
        let end = memchr::memchr(b'\n', bytes).unwrap_or(0);
        let head = serde_json::from_slice(&bytes[..end]);
        match head
            .map_err(|_| io::Error::other("the spool was written by a newer Lancer: upgrade this one"))?
        {
            Head::V1 { taken_ms, kind } => Ok(Self { taken_ms, kind, body: bytes.slice(end + 1..) }),
            Head::V2 {} => Self::decode(&key.unseal(&bytes[end + 1..])?.into(), key),
        }
    }

    pub(crate) fn plain_bytes(&self) -> usize {
        if let Kind::Write { plain_bytes, .. } = self.kind { plain_bytes } else { self.body.len() }
    }
}
