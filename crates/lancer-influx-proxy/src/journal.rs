//! The spool, for async callers. Records that come during one fsync share the next.

use std::io;
use std::ops::Range;
use std::path::Path;
use std::sync::{Arc, Mutex};

use bytes::Bytes;
use lancer_client::{Cursor, SharedSpool};
use lancer_tasks::blocking;
use tokio::sync::{Notify, oneshot, watch};

use crate::lock;
use crate::record::Record;

use crate::seal::Key;

const FULL: &str =
    "the proxy's spool is full: bring back the replica that is behind, or leave it out of --backend";

type Receipt = oneshot::Sender<Result<u64, String>>;

pub(crate) struct Journal {
    spool: Arc<Mutex<SharedSpool>>,
    key: Arc<Key>,
    queue: Mutex<Vec<(Bytes, Receipt)>>,
    queued: Notify,
    /// The number of durable records ever appended.
    end: watch::Sender<u64>,
}

impl Journal {
    pub(crate) fn open(dir: &Path, key_file: &Path, max_bytes: u64) -> io::Result<Self> {
        let (mut spool, key) = (SharedSpool::open(dir, max_bytes)?, Arc::new(Key::open(key_file)?));
        // Fail now if the last record is from a newer Lancer or has another key, since delivery would stop at it.
        let held = spool.held();
        if !held.is_empty()
            && let Some((last, _)) = spool.read(&mut Cursor::after(held.end - 1))?
        {
            Record::decode(&last, &key)?;
        }
        tell_problems(&mut spool);
        let end = watch::Sender::new(held.end);
        Ok(Self {
            spool: Arc::new(Mutex::new(spool)),
            key,
            queue: Mutex::default(),
            queued: Notify::new(),
            end,
        })
    }

    pub(crate) fn held(&self) -> Range<u64> {
        lock(&self.spool).held()
    }

    pub(crate) fn end(&self) -> u64 {
        *self.end.borrow()
    }

    pub(crate) async fn passes(&self, count: u64) {
        _ = self.end.subscribe().wait_for(|end| *end > count).await;
    }

    /// Appends a record. Once it is durable, returns the number of records up to and including it.
    pub(crate) async fn append(&self, record: Record) -> Result<u64, String> {
        let (receipt, durable) = oneshot::channel();
        let encoded = record.encode(&self.key).map_err(|error| error.to_string())?;
        lock(&self.queue).push((encoded, receipt));
        self.queued.notify_one();
        durable.await.map_err(|_| "the proxy is stopping")?
    }

    pub(crate) async fn run(&self) {
        loop {
            self.queued.notified().await;
            let (mut records, mut receipts): (Vec<_>, Vec<_>) =
                std::mem::take(&mut *lock(&self.queue)).into_iter().unzip();
            while !records.is_empty() {
                let some = records.clone();
                let append = move |spool: &mut SharedSpool| match spool.is_full() {
                    true => Err(FULL.to_owned()),
                    false => spool
                        .append(&some)
                        .map_err(|error| format!("the proxy cannot write its spool: {error}")),
                };
                match self.with(append).await {
                    Ok(numbers) => {
                        self.end.send_replace(numbers.end);
                        let count = records.drain(..numbers.clone().count()).count();
                        receipts
                            .drain(..count)
                            .zip(numbers)
                            .for_each(|(receipt, number)| _ = receipt.send(Ok(number + 1)));
                    }
                    Err(why) => {
                        records.clear();
                        receipts.drain(..).for_each(|receipt| _ = receipt.send(Err(why.clone())));
                    }
                }
            }
        }
    }

    /// Reads about `max_bytes` of uncompressed records after a cursor, each with the journal's count including that record.
    pub(crate) async fn read(
        &self,
        mut cursor: Cursor,
        max_bytes: usize,
    ) -> io::Result<(Vec<(Record, u64)>, Cursor)> {
        let key = self.key.clone();
        let read = move |spool: &mut SharedSpool| {
            let (mut records, mut bytes) = (Vec::new(), 0);
            while bytes < max_bytes
                && let Some((record, end)) = spool.read(&mut cursor)?
            {
                let record = Record::decode(&record, &key)?;
                bytes += record.plain_bytes() + size_of::<Record>();
                records.push((record, end));
            }
            tell_problems(spool);
            Ok((records, cursor))
        };
        self.with(read).await
    }

    pub(crate) async fn release(&self, count: u64) -> io::Result<()> {
        self.with(move |spool| spool.release(count)).await
    }

    async fn with<T: Send + 'static>(&self, work: impl FnOnce(&mut SharedSpool) -> T + Send + 'static) -> T {
        let spool = self.spool.clone();
        blocking(move || work(&mut lock(&spool))).await
    }
}

fn tell_problems(spool: &mut SharedSpool) {
    spool.take_problems().iter().for_each(|problem| tracing::warn!("{problem}"));
}
