//! One thread's part of a scan.
//!
//! Files are decoded on the thread that then works on their rows, a row group at a time. With a thread of its own for
//! decoding, a quarter of the time went in waking the two.

use std::sync::Arc;
use std::time::{Duration, Instant};

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_plan::stream::{RecordBatchReceiverStream, RecordBatchStreamAdapter};
use datafusion::physical_plan::streaming::PartitionStream;
use futures::{StreamExt, TryStreamExt, stream};

use super::to_engine;
use crate::scan::{Newest, Reading, Scan, Share};
use crate::{Error, Result};

/// A query that finds nothing can be cancelled this often.
const LONGEST_STEP: Duration = Duration::from_millis(20);

#[derive(Clone)]
pub(super) struct Part {
    pub(super) scan: Scan,
    pub(super) shares: Vec<Share>,
    pub(super) newest: Option<usize>,
    pub(super) has_buffer: bool,
}

impl std::fmt::Debug for Part {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.shares.fmt(f)
    }
}

struct Files {
    scan: Scan,
    unread: std::vec::IntoIter<Share>,
    open: Option<Reading>,
}

impl Files {
    /// The next rows, which may be none. `None` once there are no more. It blocks.
    fn step(&mut self) -> Result<Option<Vec<RecordBatch>>> {
        let (started, mut batches, scan) = (Instant::now(), Vec::new(), &self.scan);
        let may_be_newest = |share: &Share| {
            scan.newest
                .as_ref()
                .is_none_or(|newest| scan.snapshot.files[share.file].time_us.1 >= newest.floor_us())
        };
        while batches.is_empty() && started.elapsed() < LONGEST_STEP {
            let Some(reading) = &mut self.open else {
                let Some(share) = self.unread.next().filter(may_be_newest) else { return Ok(None) };
                self.open = Some(scan.open(share)?);
                continue;
            };
            let mut keep = |batch: RecordBatch| {
                batches.extend((batch.num_rows() > 0).then_some(batch));
                Ok(())
            };
            if !scan.step(reading, &mut keep)? {
                self.open = None;
            }
        }
        Ok(Some(batches))
    }
}

fn buffered(scan: Scan) -> SendableRecordBatchStream {
    let mut builder = RecordBatchReceiverStream::builder(scan.columns.clone(), 2);
    let batches = builder.tx();
    let send = move |batch| {
        batches.blocking_send(Ok(batch)).map_err(|_| Error::Failed("the query has ended".into()))
    };
    builder.spawn(async move { scan.read_buffer(send).await.map_err(to_engine) });
    builder.build()
}

impl PartitionStream for Part {
    fn schema(&self) -> &SchemaRef {
        &self.scan.columns
    }

    fn execute(&self, _: Arc<TaskContext>) -> SendableRecordBatchStream {
        let Self { mut scan, shares, newest, has_buffer } = self.clone();
        // Made here, since a recursive query runs the same part again.
        scan.newest = newest.map(|count| Newest::new(count).into());
        let step = |mut files: Files| async move {
            tokio::task::yield_now().await;
            let batches = tokio::task::block_in_place(|| files.step()).map_err(to_engine);
            batches.map(|batches| Some((stream::iter(batches?).map(Ok), files)))
        };
        let files = Files { scan: scan.clone(), unread: shares.into_iter(), open: None };
        let files = stream::try_unfold(files, step).try_flatten().boxed();
        let buffer = stream::iter(has_buffer.then_some(scan)).flat_map(buffered).boxed();
        let all = if newest.is_some() { buffer.chain(files) } else { files.chain(buffer) };
        Box::pin(RecordBatchStreamAdapter::new(self.scan.columns.clone(), all))
    }
}
