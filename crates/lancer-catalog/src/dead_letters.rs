//! Events that a sink set aside. They are stored with the commit that counts them, and once for all sinks.

use std::collections::HashMap;

use lancer_model::{Minutes, Stream, StreamId};
use sqlx::AnyConnection;

use crate::{Catalog, Claim, Error, Result, ledger};

/// The approximate overhead of a row of `dead_letters` plus a row of `letters`. The second migration has this number too.
const ROW_BYTES: i64 = 300;

/// Dead letters from one record.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct DeadLetters {
    /// The record's offset.
    pub offset: u64,
    /// The first letter's sequence.
    pub first_seq: u64,
    /// The letters, in the collector's own format.
    pub letters: Vec<u8>,
}

/// Why a sink has set events aside.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Pile {
    /// They are malformed, or its store has refused them.
    Dead,
    /// They have failed a rule.
    Quarantined,
    /// They have been released from quarantine, and the sink has yet to deliver them.
    Released,
}

impl Pile {
    /// All piles, in the order in which events move.
    pub const ALL: [Self; 3] = [Self::Quarantined, Self::Released, Self::Dead];

    /// Returns the `sink` value of this pile's rows. No sink has `/` in its name.
    fn of(self, sink: &str) -> String {
        sink.to_owned() + ["", "/quarantined", "/released"][self as usize]
    }
}

/// A stream, a sink and a partition.
type Channel<'a> = (i64, &'a str, i64);

pub(crate) async fn store(
    tx: &mut AnyConnection,
    (claim, pile): (&Claim, Pile),
    removed: Vec<(u64, u64)>,
    added: Vec<DeadLetters>,
) -> Result<()> {
    let (channel, mut bytes) = ((claim.stream.0, claim.reader.as_str(), i64::from(claim.partition)), 0);
    let (stream, sink, part) = channel;
    for key in removed {
        bytes -= match remove(tx, (channel, pile), key).await? {
            None if pile == Pile::Quarantined => return Err(Error::Superseded),
            freed => freed.unwrap_or(0),
        };
    }
    for DeadLetters { offset, first_seq, letters } in added {
        let (id, length) = (blake3::hash(&letters).to_hex()[..32].to_owned(), letters.len() as i64);
        let upsert = select!(
            "INSERT INTO letters VALUES ($1, $2, 1, $3)
             ON CONFLICT (stream, id) DO UPDATE SET sinks = letters.sinks + 1 RETURNING sinks",
            stream,
            &id,
            letters,
        );
        let (sinks,): (i64,) = upsert.fetch_one(&mut *tx).await?;
        bytes += ROW_BYTES + if sinks == 1 { length } else { 0 };
        let insert = sql!(
            "INSERT INTO dead_letters VALUES ($1, $2, $3, $4, $5, $6)",
            stream,
            pile.of(sink),
            part,
            offset as i64,
            first_seq as i64,
            id,
        );
        insert.execute(&mut *tx).await?;
    }
    add_bytes(tx, channel, bytes).await
}

/// Returns the bytes that are freed, or `None` if there are no such letters.
async fn remove(
    tx: &mut AnyConnection,
    ((stream, sink, part), pile): (Channel<'_>, Pile),
    (offset, first_seq): (u64, u64),
) -> Result<Option<i64>> {
    let delete = select!(
        "DELETE FROM dead_letters
         WHERE stream = $1 AND sink = $2 AND part = $3 AND record_offset = $4 AND first_seq = $5 RETURNING id",
        stream,
        pile.of(sink),
        part,
        offset as i64,
        first_seq as i64,
    );
    let Some((id,)): Option<(String,)> = delete.fetch_optional(&mut *tx).await? else { return Ok(None) };
    sql!("UPDATE letters SET sinks = sinks - 1 WHERE stream = $1 AND id = $2", stream, &id)
        .execute(&mut *tx)
        .await?;
    let delete = select!(
        "DELETE FROM letters WHERE stream = $1 AND id = $2 AND sinks = 0 RETURNING CAST(length(body) AS BIGINT)",
        stream,
        id
    );
    let freed: Option<(i64,)> = delete.fetch_optional(tx).await?;
    Ok(Some(ROW_BYTES + freed.map_or(0, |(bytes,)| bytes)))
}

async fn add_bytes(tx: &mut AnyConnection, (stream, sink, part): Channel<'_>, bytes: i64) -> Result<()> {
    if bytes != 0 {
        let update = sql!(
            "UPDATE checkpoints SET letter_bytes = letter_bytes + $4 WHERE stream = $1 AND reader = $2 AND part = $3",
            stream,
            sink,
            part,
            bytes
        );
        update.execute(tx).await?;
    }
    Ok(())
}

impl Catalog {
    /// The events in one of a sink's piles, for a partition, that come next after an offset and a first sequence.
    pub async fn next_dead_letters(
        &self,
        stream: StreamId,
        (sink, pile): (&str, Pile),
        partition: u32,
        after: Option<(u64, u64)>,
    ) -> Result<Option<DeadLetters>> {
        let (offset, seq) = after.map_or((-1, -1), |(offset, seq)| (offset as i64, seq as i64));
        let row: Option<(i64, i64, Vec<u8>)> = select!(
            "SELECT record_offset, first_seq, body FROM dead_letters JOIN letters USING (stream, id)
             WHERE stream = $1 AND sink = $2 AND part = $3 AND (record_offset, first_seq) > ($4, $5)
             ORDER BY record_offset, first_seq LIMIT 1",
            stream.0,
            pile.of(sink),
            i64::from(partition),
            offset,
            seq,
        )
        .fetch_optional(&self.readers)
        .await?;
        Ok(row.map(|(offset, seq, letters)| DeadLetters {
            offset: offset as u64,
            first_seq: seq as u64,
            letters,
        }))
    }

    /// Returns the bytes of dead letters for each stream that has any.
    pub async fn dead_letter_bytes(&self) -> Result<HashMap<StreamId, u64>> {
        let query = select!(
            "SELECT stream, CAST(SUM(letter_bytes) AS BIGINT) FROM checkpoints WHERE letter_bytes <> 0 GROUP BY stream"
        );
        let rows: Vec<(i64, i64)> = query.fetch_all(&self.readers).await?;
        Ok(rows.into_iter().map(|(stream, bytes)| (StreamId(stream), bytes.max(0) as u64)).collect())
    }

    /// Marks some of a channel's quarantined events as released, each set known by its offset and first sequence.
    /// Returns which of them were still there. It needs no claim, so it works while the sink is down.
    pub async fn release(
        &self,
        stream: StreamId,
        (sink, partition): (&str, u32),
        keys: &[(u64, u64)],
    ) -> Result<Vec<bool>> {
        let (mut tx, mut found) = (self.writers.begin().await?, Vec::new());
        for (offset, first_seq) in keys {
            let update = sql!(
                "UPDATE dead_letters SET sink = $6
                 WHERE stream = $1 AND sink = $2 AND part = $3 AND record_offset = $4 AND first_seq = $5",
                stream.0,
                Pile::Quarantined.of(sink),
                i64::from(partition),
                *offset as i64,
                *first_seq as i64,
                Pile::Released.of(sink),
            );
            found.push(update.execute(&mut *tx).await?.rows_affected() > 0);
        }
        tx.commit().await?;
        Ok(found)
    }

    /// Deletes some of the events in one of a channel's piles, each set known by its offset and first sequence, and adds its counts to
    /// the ledger. Returns the counts that were added. It needs no claim, so it works while the sink is down.
    pub async fn discard_dead_letters(
        &self,
        stream: StreamId,
        (sink, pile, partition): (&str, Pile, u32),
        letters: Vec<((u64, u64), Minutes)>,
    ) -> Result<Minutes> {
        let (channel, mut tx) = ((stream.0, sink, i64::from(partition)), self.writers.begin().await?);
        // The lock keeps a replay from being asked for meanwhile, which would count the same letters again.
        let lock = select!("UPDATE streams SET revision = revision WHERE id = $1 RETURNING body", stream.0);
        let (body,): (String,) = lock.fetch_optional(&mut *tx).await?.ok_or(Error::Superseded)?;
        let lock = select!(
            "UPDATE checkpoints SET replays = replays WHERE stream = $1 AND reader = $2 AND part = $3 RETURNING replays",
            stream.0,
            sink,
            channel.2
        );
        let ((replays,), stored): ((i64,), Stream) =
            (lock.fetch_one(&mut *tx).await?, serde_json::from_str(&body)?);
        if pile == Pile::Dead
            && replays < stored.steering(sink).replays.into()
            && stored.spec.sinks.contains_key(sink)
        {
            return Err(Error::Refused(format!(
                "sink {sink} has not finished a replay of its dead letters; discard them when it has"
            )));
        }
        let (mut added, mut freed) = (Minutes::default(), 0);
        for (key, counts) in letters {
            if let Some(bytes) = remove(&mut tx, (channel, pile), key).await? {
                freed += bytes;
                added.add(&counts);
            }
        }
        add_bytes(&mut tx, channel, -freed).await?;
        ledger::add(&mut tx, channel, &added).await?;
        tx.commit().await?;
        Ok(added)
    }
}
