//! Cutting a batch into smaller ones that hold the same events under the same identities.

use crate::{Batch, BatchBuilder, Codec, DROPPED_LABEL, Envelope};

impl Batch {
    /// Splits into batches of at most `max_bytes`. `None` if one event alone is too large, or the batch cannot be unpacked.
    pub fn split(&self, max_bytes: usize) -> Option<Vec<Self>> {
        let (header, mut text, mut spans) = (self.header(), Vec::new(), Vec::new());
        self.unpack(&mut text, 0, &mut spans).ok()?;
        let bare = Envelope::new(self.stream(), header.producer, header.origin, Codec::Lz4).ok()?;
        let mut labels = self.labels().filter(|(key, _)| *key != DROPPED_LABEL);
        let envelope = labels.try_fold(bare, |envelope, (key, value)| envelope.with_label(key, value))?;
        let (mut pieces, mut first, mut events) =
            (Vec::new(), 0, (spans.len() * max_bytes / self.bytes().len()).max(1));
        while first < spans.len() {
            let (some, mut builder) =
                (&spans[first..spans.len().min(first + events)], BatchBuilder::default());
            some.iter()
                .try_for_each(|span| builder.push(&text[span.start as usize..span.end as usize]))
                .ok()?;
            let piece = builder.seal(&envelope, header.first_seq + first as u64, header.lowest_unacked)?;
            let piece = if first == 0 && header.dropped > 0 {
                piece.with_dropped(header.dropped.into())
            } else {
                piece
            };
            if piece.bytes().len() > max_bytes {
                events = Some(some.len() / 2).filter(|half| *half > 0)?;
            } else {
                events *= if piece.bytes().len() < max_bytes / 4 { 2 } else { 1 };
                first += some.len();
                pieces.push(piece);
            }
        }
        Some(pieces)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Origin, ProducerId};

    #[test]
    fn the_pieces_hold_the_same_events_and_tell_of_drops_once() {
        let envelope = Envelope::new("s", ProducerId(7), Origin::Client, Codec::None)
            .unwrap()
            .with_label("host", "a")
            .unwrap();
        let (mut builder, mut random) = (BatchBuilder::default(), fastrand::Rng::with_seed(1));
        let events: Vec<Vec<u8>> =
            (0..500).map(|n| (0..n % 7 * 100).map(|_| random.u8(..)).collect()).collect();
        events.iter().for_each(|event| builder.push(event).unwrap());
        let batch = builder.seal(&envelope, 10, 4).unwrap().with_dropped(3);

        let (pieces, mut found) = (batch.split(2000).unwrap(), Vec::new());
        for piece in &pieces {
            assert!(piece.bytes().len() <= 2000 && piece.label("host") == Some("a"));
            assert_eq!(piece.header().first_seq, 10 + found.len() as u64);
            let (mut text, mut spans) = (Vec::new(), Vec::new());
            piece.unpack(&mut text, 0, &mut spans).unwrap();
            found.extend(spans.iter().map(|span| text[span.start as usize..span.end as usize].to_vec()));
        }
        assert_eq!((found, pieces.iter().map(|piece| piece.header().dropped).sum::<u32>()), (events, 3));
        assert!(batch.split(600).is_none());
    }
}
