//! What a schema registry's serialisers put before each record, or in its Kafka header.

use std::fmt;

/// How a record names its schema.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum SchemaId {
    /// A 0 byte, and then four big-endian bytes.
    Number(u32),
    /// A 1 byte, and then sixteen bytes.
    Guid(u128),
}

impl SchemaId {
    /// The id that an event starts with, and the rest of the event.
    pub fn split(event: &[u8]) -> Option<(Self, &[u8])> {
        match event.split_first()? {
            (0, rest) => {
                rest.split_first_chunk().map(|(id, rest)| (Self::Number(u32::from_be_bytes(*id)), rest))
            }
            (1, rest) => {
                rest.split_first_chunk().map(|(id, rest)| (Self::Guid(u128::from_be_bytes(*id)), rest))
            }
            _ => None,
        }
    }
}

impl fmt::Display for SchemaId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Number(id) => id.fmt(f),
            Self::Guid(id) => apache_avro::Uuid::from_u128(*id).fmt(f),
        }
    }
}

/// Returns the texts of the schemas that this id's schema refers to, followed by its own text. `None` if the registry has no
/// such id, and an error if it cannot answer.
pub type LookUp<'a> = &'a dyn Fn(SchemaId) -> Result<Option<Vec<String>>, String>;

/// For formats that use no schema registry.
pub fn no_registry(_: SchemaId) -> Result<Option<Vec<String>>, String> {
    Err("only a server can use a schema registry".into())
}
