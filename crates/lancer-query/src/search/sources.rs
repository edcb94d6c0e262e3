//! Reading the events that a search wants from several streams: their buffers, and then their files from the newest back.

use std::collections::VecDeque;
use std::ops::RangeInclusive;
use std::sync::Arc;

use arrow::array::RecordBatch;

use lancer_model::Stream;
use tokio::task::{JoinHandle, spawn_blocking};

use crate::scan::{Scan, Share};
use crate::table::MAX_REMOTE_THREADS;
use crate::{Error, Result};

type Each = dyn Fn(&RecordBatch, &Arc<Stream>) -> Result<()> + Send + Sync;

pub(super) struct Sources {
    /// The callback for rows, called on several threads at once. Those threads stop once it is dropped.
    each: Arc<Each>,
    /// The unread file parts, sorted by the latest time in their files.
    unread: Vec<(i64, Arc<Scan>, Share)>,
    /// The parts being read, with their times, latest first.
    reading: VecDeque<(i64, JoinHandle<Result<()>>)>,
    /// How many parts are read in parallel. It starts at one, since the newest file often has enough hits.
    at_once: usize,
}

impl Sources {
    pub(super) fn new(
        each: impl Fn(&RecordBatch, &Arc<Stream>) -> Result<()> + Send + Sync + 'static,
    ) -> Self {
        Self { each: Arc::new(each), unread: Vec::new(), reading: VecDeque::new(), at_once: 1 }
    }

    fn taker(&self, scan: &Scan) -> impl Fn(RecordBatch) -> Result<()> + Clone + Send + use<> {
        let (each, stream) = (Arc::downgrade(&self.each), scan.snapshot.stream.clone());
        move |batch| {
            let each = each.upgrade().ok_or_else(|| Error::Failed("the search has ended".into()))?;
            if batch.num_rows() == 0 { Ok(()) } else { each(&batch, &stream) }
        }
    }

    /// Reads a scan's buffer, and queues its files that overlap `times_us`.
    pub(super) async fn add(&mut self, scan: Scan, times_us: &RangeInclusive<i64>) -> Result<()> {
        let files = scan.snapshot.files_during(times_us);
        self.add_files(scan, files).await
    }

    /// Like `add`, for the files at the given indexes.
    pub(super) async fn add_files(&mut self, scan: Scan, files: Vec<usize>) -> Result<()> {
        scan.read_buffer(self.taker(&scan)).await?;
        let (snapshot, scan) = (scan.snapshot.clone(), Arc::new(scan));
        snapshot.let_go();
        let shares = files.into_iter().flat_map(|at| snapshot.shares(at, lancer_tasks::cores()));
        self.unread.extend(shares.map(|share| (snapshot.files[share.file].time_us.1, scan.clone(), share)));
        self.unread.sort_by_key(|(last_us, ..)| *last_us);
        Ok(())
    }

    /// Returns an upper bound on the times of unread events. `None` once all have been read.
    pub(super) fn unread_us(&self) -> Option<i64> {
        self.reading.front().map(|(last_us, _)| *last_us).or(self.unread.last().map(|(last_us, ..)| *last_us))
    }

    /// Starts reading a few more file parts, and waits for the newest part in progress.
    pub(super) async fn read_some(&mut self) -> Result<()> {
        while let Some((last_us, scan, share)) =
            self.unread.pop_if(|(.., share)| self.reading.len() < self.at_once.max(share.of))
        {
            let mut each = self.taker(&scan);
            self.reading.push_back((last_us, spawn_blocking(move || scan.read_file(share, &mut each))));
        }
        self.at_once = (self.at_once + 1).min(MAX_REMOTE_THREADS.max(lancer_tasks::cores()));
        let Some((_, reading)) = self.reading.pop_front() else { return Ok(()) };
        reading.await.map_err(|_| Error::Failed("a file could not be read; see the server's log".into()))?
    }

    pub(super) async fn read_all(mut self) -> Result<()> {
        while self.unread_us().is_some() {
            self.read_some().await?;
        }
        Ok(())
    }
}
