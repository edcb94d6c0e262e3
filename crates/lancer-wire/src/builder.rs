//! Making a batch.

use crate::{
    BadName, Batch, Codec, Header, MAX_BATCH_BYTES, MAX_BATCH_EVENTS, Origin, ProducerId, check_name,
};

/// An event does not fit in a batch.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
#[error("the limit is 32 MiB and 1,000,000 events at a time")]
pub struct TooLarge;

/// What all of one producer's batches have in common.
#[derive(Debug, Clone)]
pub struct Envelope {
    stream: String,
    labels: Vec<u8>,
    producer: ProducerId,
    origin: Origin,
    codec: Codec,
}

impl Envelope {
    /// An envelope with no labels.
    pub fn new(stream: &str, producer: ProducerId, origin: Origin, codec: Codec) -> Result<Self, BadName> {
        check_name(stream)?;
        Ok(Self { stream: stream.to_owned(), labels: Vec::new(), producer, origin, codec })
    }

    /// Who numbers the events.
    pub fn producer(&self) -> ProducerId {
        self.producer
    }

    /// The same envelope for another producer.
    pub fn with_producer(self, producer: ProducerId) -> Self {
        Self { producer, ..self }
    }

    /// Adds a label, or returns `None` if its key or value is over 255 bytes, or all labels over 65,535.
    pub fn with_label(mut self, key: &str, value: &str) -> Option<Self> {
        for text in [key, value] {
            self.labels.push(u8::try_from(text.len()).ok()?);
            self.labels.extend_from_slice(text.as_bytes());
        }
        u16::try_from(self.labels.len()).is_ok().then_some(self)
    }
}

/// Gathers events until they are sealed into a [`Batch`].
#[derive(Debug, Default)]
pub struct BatchBuilder {
    text: Vec<u8>,
    lengths: Vec<u8>,
}

impl BatchBuilder {
    /// Creates a builder with room for about `bytes` bytes of events.
    pub fn with_capacity(bytes: usize) -> Self {
        Self { text: Vec::with_capacity(bytes + bytes / 16), lengths: Vec::new() }
    }

    /// Adds one event.
    pub fn push(&mut self, event: &[u8]) -> Result<(), TooLarge> {
        self.push_after(&[], event)
    }

    /// Adds one event, with some bytes before its own.
    #[inline]
    pub fn push_after(&mut self, prefix: &[u8], event: &[u8]) -> Result<(), TooLarge> {
        let len = prefix.len() + event.len();
        if self.text.len() + len > MAX_BATCH_BYTES || self.events() == MAX_BATCH_EVENTS {
            return Err(TooLarge);
        }
        self.text.extend_from_slice(prefix);
        self.text.extend_from_slice(event);
        self.lengths.extend_from_slice(&(len as u32).to_le_bytes());
        Ok(())
    }

    /// How many events have been pushed.
    pub fn events(&self) -> usize {
        self.lengths.len() / 4
    }

    /// The size of the payload so far, uncompressed.
    pub fn bytes(&self) -> usize {
        self.text.len() + self.lengths.len()
    }

    /// The events so far and their lengths: the two parts of the payload, uncompressed.
    pub fn contents(&self) -> [&[u8]; 2] {
        [&self.text, &self.lengths]
    }

    /// Numbers and compresses the events, and leaves the builder empty. `None` if it already was.
    pub fn seal(&mut self, envelope: &Envelope, first_seq: u64, lowest_unacked: u64) -> Option<Batch> {
        if self.lengths.is_empty() {
            return None;
        }
        let (events, event_bytes) = (self.events() as u32, self.text.len() as u32);
        self.text.append(&mut self.lengths);

        let head = [&[0; Header::LEN], envelope.stream.as_bytes(), &envelope.labels].concat();
        let (codec, bytes) = envelope.codec.compress(&head, &self.text);
        self.text.clear();

        let header = Header {
            producer: envelope.producer,
            origin: envelope.origin,
            first_seq,
            lowest_unacked,
            events,
            event_bytes,
            dropped: 0,
            codec,
            stream_len: envelope.stream.len() as u8,
            labels_len: envelope.labels.len() as u16,
        };
        Some(Batch::seal(header, bytes))
    }
}
