//! Reading the events that a search wants from several streams: their buffers, and then their files from the newest back.

use std::ops::RangeInclusive;
use std::sync::Arc;

use arrow::array::RecordBatch;
use futures::future::try_join_all;
use lancer_model::Stream;
use lancer_tasks::blocking;

use crate::scan::{Scan, Share};
use crate::table::MAX_REMOTE_THREADS;
use crate::{Error, Result};

type Each = dyn Fn(&RecordBatch, &Arc<Stream>) -> Result<()> + Send + Sync;

pub(super) struct Sources {
    /// Takes the rows, on several threads at once. Once it has been dropped, those threads stop.
    each: Arc<Each>,
    /// By the latest time in their files.
    unread: Vec<(i64, Arc<Scan>, Share)>,
    /// How many it reads next. It starts with one, since the newest file often has all that is wanted.
    at_once: usize,
}

impl Sources {
    pub(super) fn new(
        each: impl Fn(&RecordBatch, &Arc<Stream>) -> Result<()> + Send + Sync + 'static,
    ) -> Self {
        Self { each: Arc::new(each), unread: Vec::new(), at_once: 1 }
    }

    fn taker(&self, scan: &Scan) -> impl Fn(RecordBatch) -> Result<()> + Clone + Send + use<> {
        let (each, stream) = (Arc::downgrade(&self.each), scan.snapshot.stream.clone());
        move |batch| {
            let each = each.upgrade().ok_or_else(|| Error::Failed("the search has ended".into()))?;
            if batch.num_rows() == 0 { Ok(()) } else { each(&batch, &stream) }
        }
    }

    /// Reads a scan's buffer, and notes its files that have some times.
    pub(super) async fn add(&mut self, scan: Scan, times_us: &RangeInclusive<i64>) -> Result<()> {
        let files = scan.snapshot.files_during(times_us);
        self.add_files(scan, files).await
    }

    /// The same, with the files at some positions.
    pub(super) async fn add_files(&mut self, scan: Scan, files: Vec<usize>) -> Result<()> {
        scan.read_buffer(self.taker(&scan)).await?;
        let (snapshot, scan) = (scan.snapshot.clone(), Arc::new(scan));
        snapshot.let_go();
        let shares = files.into_iter().flat_map(|at| snapshot.shares(at, lancer_tasks::cores()));
        self.unread.extend(shares.map(|share| (snapshot.files[share.file].time_us.1, scan.clone(), share)));
        self.unread.sort_by_key(|(last_us, ..)| *last_us);
        Ok(())
    }

    /// No unread event is later than this. `None` once all have been read.
    pub(super) fn unread_us(&self) -> Option<i64> {
        self.unread.last().map(|(last_us, ..)| *last_us)
    }

    /// Reads the next few files, side by side.
    pub(super) async fn read_some(&mut self) -> Result<()> {
        let sharers = self.unread.last().map_or(1, |(.., share)| share.of);
        let some = self.unread.split_off(self.unread.len().saturating_sub(self.at_once.max(sharers)));
        self.at_once = (2 * self.at_once).min(MAX_REMOTE_THREADS.max(lancer_tasks::cores()));
        let read = |(_, scan, share): (i64, Arc<Scan>, Share)| {
            let mut each = self.taker(&scan);
            blocking(move || scan.read_file(share, &mut each))
        };
        try_join_all(some.into_iter().rev().map(read)).await.map(drop)
    }

    pub(super) async fn read_all(mut self) -> Result<()> {
        while self.unread_us().is_some() {
            self.read_some().await?;
        }
        Ok(())
    }
}
