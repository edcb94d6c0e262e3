//! A request's events as batches: one for each stream, which is stored whole or not at all.

use std::sync::Arc;

use lancer_model::{Format, Stream};
use lancer_wire::{Batch, BatchBuilder, Codec, Envelope, Origin, PREFIX_LABEL, ProducerId, WRITTEN_LABEL};

use crate::{Gateway, Lease, Refusal, lock, new_producer};

/// The identities that a gateway gives to one stream's requests that have none of their own.
#[derive(Debug, Default)]
pub(crate) struct Numbering {
    /// A producer for each partition, with its next sequence.
    producers: Vec<(ProducerId, u64)>,
    requests: usize,
}

/// A request's events for one stream.
#[derive(Default)]
pub(crate) struct Parcel {
    pub(crate) stream: String,
    pub(crate) events: BatchBuilder,
    /// The format to use if the stream is new. `None` if the events are JSON whatever the stream's format.
    pub(crate) format: Option<Format>,
    /// The names of the words that come before each event, if any do.
    pub(crate) prefix: Option<&'static str>,
    /// Whether the events are known to be logs, though they are JSON.
    pub(crate) are_logs: bool,
    /// The events' identity, if a retry can be recognised.
    pub(crate) identity: Option<Identity>,
    /// Whether the sender can only drop or repeat the whole request. If so, no part of a refused request is stored.
    pub(crate) is_indivisible: bool,
}

pub(crate) struct Identity {
    pub(crate) origin: Origin,
    pub(crate) producer: ProducerId,
    pub(crate) first_seq: u64,
    /// How many events the producer dropped just before these.
    pub(crate) dropped: u64,
}

impl Gateway {
    /// Runs `unpack` in a CPU turn, and stores its parcels. Returns how many events of each parcel are durable, and
    /// `unpack`'s other result. With `is_all_or_none`, back-pressure on one stream refuses all parcels.
    pub(crate) async fn store<T: Send + 'static>(
        &self,
        mut lease: Lease,
        is_all_or_none: bool,
        unpack: impl FnOnce() -> Result<(Vec<Parcel>, T), Refusal> + Send + 'static,
    ) -> Result<(Vec<Result<u64, Refusal>>, T), Refusal> {
        let turn = self.0.turns.take().await;
        let ((parcels, found), mut sealed) = (self.0.threads.run(unpack).await?, Vec::new());
        let is_indivisible = parcels.iter().any(|parcel| parcel.is_indivisible);
        for parcel in parcels {
            sealed.push(self.seal(parcel).await);
        }
        drop(turn);
        if !lease.cover(sealed.iter().flatten().flatten().map(|(_, batch)| batch.bytes().len()).sum()).await {
            return Err(Refusal::Busy("the server is taking too many large requests at once".into()));
        }
        let (mut admitted, mut outcomes) = (Vec::new(), Vec::new());
        for sealed in sealed {
            let admit = async {
                let Some((stream, batch)) = sealed? else { return Ok(None) };
                if !is_indivisible {
                    crate::rates::check_request(&stream, batch.header())?;
                }
                Result::<_, Refusal>::Ok(Some((
                    self.admit(&stream, &batch, &mut lease).await?,
                    stream,
                    batch,
                )))
            };
            match admit.await {
                Err(refusal) if is_all_or_none && (refusal.may_pass() || is_indivisible) => {
                    admitted.iter().flatten().flatten().for_each(
                        |(_, stream, batch): &(_, Arc<Stream>, Batch)| {
                            self.0.rates.refund(stream, batch.header())
                        },
                    );
                    return Err(refusal);
                }
                outcome => admitted.push(outcome),
            }
        }
        let mut enqueue =
            |(admitted, _, batch): (_, _, Batch)| (self.queue(admitted, &mut lease), batch.header().events);
        let queued: Vec<_> =
            admitted.into_iter().map(|outcome| outcome.map(|some| some.map(&mut enqueue))).collect();
        for queued in queued {
            outcomes.push(match queued {
                Ok(Some((durable, events))) => durable.await.map(|()| events.into()),
                other => other.map(|_| 0),
            });
        }
        Ok((outcomes, found))
    }

    /// [`Self::store`] for a request that is all for one stream.
    pub(crate) async fn store_one(
        &self,
        lease: Lease,
        unpack: impl FnOnce() -> Result<Parcel, Refusal> + Send + 'static,
    ) -> Result<u64, Refusal> {
        self.store(lease, true, move || Ok((vec![unpack()?], ()))).await?.0.into_iter().sum()
    }

    /// Seals a parcel into a batch. `None` if it has no events.
    async fn seal(
        &self,
        Parcel { stream: name, mut events, format, prefix, are_logs, identity, .. }: Parcel,
    ) -> Result<Option<(Arc<Stream>, Batch)>, Refusal> {
        if events.events() == 0 {
            return Ok(None);
        }
        let stream = self.stream_of(&name, format.as_ref().unwrap_or(&Format::Json), are_logs).await?;
        let Identity { origin, producer, first_seq, dropped } =
            match identity {
                Some(identity) => identity,
                None => self.number(&stream, events.events() as u64).map(|(producer, first_seq)| {
                    Identity { origin: Origin::Gateway, producer, first_seq, dropped: 0 }
                })?,
            };
        let envelope = Envelope::new(&name, producer, origin, Codec::Lz4).map_err(Refusal::invalid)?;
        let labels =
            [format.is_none().then_some((WRITTEN_LABEL, "json")), prefix.map(|names| (PREFIX_LABEL, names))];
        let envelope = labels
            .into_iter()
            .flatten()
            .try_fold(envelope, |envelope, (key, value)| envelope.with_label(key, value));
        // Requests may overtake each other, so none says that earlier ones have been acknowledged.
        let seal = move || {
            events
                .seal(&envelope?, first_seq, 0)
                .map(|batch| (stream, if dropped > 0 { batch.with_dropped(dropped) } else { batch }))
        };
        Ok(self.0.threads.run(seal).await)
    }

    /// Numbers a request's events under the producer of the next partition in turn.
    fn number(&self, stream: &Stream, events: u64) -> Result<(ProducerId, u64), Refusal> {
        let mut all = lock(&self.0.numberings);
        let numbering = all.entry(stream.id).or_default();
        while numbering.producers.len() < stream.partitions() as usize {
            let producer = new_producer(stream)?;
            if stream.partition_of(producer) as usize == numbering.producers.len() {
                numbering.producers.push((producer, 0));
            }
        }
        numbering.requests += 1;
        let (producer, next_seq) =
            &mut numbering.producers[numbering.requests % stream.partitions() as usize];
        *next_seq += events;
        Ok((*producer, *next_seq - events))
    }
}
