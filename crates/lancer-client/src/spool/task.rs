//! Moves sealed batches into the spool, and from there to the connection.

use std::io;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use tokio::sync::watch;

use super::Spool;
use crate::outbox::Outbox;
use crate::queue::Queue;

const RETRY_AFTER: Duration = Duration::from_secs(1);
/// A problem that recurs within this long is not reported again.
const TOLD_FOR: Duration = Duration::from_secs(60);

/// `acked` is how many of the spool's events the server has acknowledged.
pub(crate) async fn run(
    mut spool: Spool,
    outbox: Arc<Outbox>,
    sending: Arc<Queue>,
    mut acked: watch::Receiver<u64>,
) {
    let (start, earlier_end, mut last_trouble) = (spool.taken, spool.sendable, None);
    loop {
        let (pushed, count) = (outbox.sealed.pushed.notified(), *acked.borrow_and_update());
        let (from, to) = (outbox.clone(), sending.clone());
        let Ok((outcome, back)) =
            tokio::task::spawn_blocking(move || (step(&mut spool, &from, &to, count), spool)).await
        else {
            return;
        };
        spool = back;

        let was_troubled = outbox.progress.borrow().spool_trouble.is_some();
        let is_stuck = is_full(&spool, &outbox) && outbox.sealed.bytes() > 0;
        let trouble = outcome
            .as_ref()
            .err()
            .map(|error| format!("cannot use the spool in {}: {error}", spool.dir.display()));
        let trouble = trouble.or_else(|| {
            is_stuck.then(|| {
                format!(
                    "the spool in {} is full, so it accepts no events until the server acknowledges some",
                    spool.dir.display()
                )
            })
        });
        // A spool that stays at its bound is full again after every acknowledgement.
        if let Some(trouble) = &trouble {
            let last = last_trouble.replace((trouble.clone(), Instant::now()));
            let is_told =
                last.is_some_and(|(last, at)| last == *trouble && (was_troubled || at.elapsed() < TOLD_FOR));
            spool.problems.extend((!is_told).then(|| trouble.clone()));
        } else if let Some((_, at)) = last_trouble.as_mut().filter(|_| was_troubled) {
            *at = Instant::now();
        }
        spool.problems.drain(..).for_each(|problem| (outbox.options.on_problem)(&problem));
        outbox.progress.send_modify(|progress| {
            (progress.spooled, progress.acknowledged) =
                (spool.taken - start, spool.acked.saturating_sub(start));
            (progress.earlier, progress.spool_trouble) = (earlier_end.saturating_sub(spool.acked), trouble);
        });
        outbox.resume();
        match outcome {
            Err(_) => tokio::time::sleep(RETRY_AFTER).await,
            Ok(()) if outbox.sealed.bytes() > 0 && !is_stuck => {}
            Ok(()) => tokio::select! {
                () = pushed => {}
                _ = acked.changed() => {}
            },
        }
    }
}

fn is_full(spool: &Spool, outbox: &Outbox) -> bool {
    spool.is_full() && !outbox.is_closing.load(Relaxed)
}

/// Runs each part of a step even if another fails: on a full disk, only sending makes room.
fn step(spool: &mut Spool, outbox: &Outbox, sending: &Queue, acked: u64) -> io::Result<()> {
    let released = spool.release(acked);
    let (first, entries) = if is_full(spool, outbox) { Default::default() } else { outbox.sealed.entries() };
    let written = if entries.is_empty() {
        Ok(())
    } else {
        spool.append(&entries).map(|count| _ = outbox.sealed.release(first + count as u64))
    };
    drop(entries);
    while sending.bytes() <= outbox.options.max_unacked_bytes
        && let Some(entry) = spool.next()?
    {
        sending.push(entry);
    }
    released.and(written)
}
