//! Answers as lines of NDJSON, sent as they are made, so that a result of any size takes little memory.

use std::pin::Pin;
use std::task::{Context, Poll};

use arrow::array::RecordBatch;
use arrow::datatypes::Schema;
use arrow::json::writer::make_encoder;
use futures::FutureExt;
use lancer_model::api::RowsLine;
use tokio::runtime::Runtime;
use tokio::sync::{mpsc, oneshot};

use crate::{Error, Result};

const CHUNK_BYTES: usize = 64 << 10;

/// A stream of chunks of [`RowsLine`]s. The last line is `done` or `error`.
pub struct Answer(mpsc::Receiver<Vec<u8>>);

/// The writing end of an [`Answer`].
pub(crate) struct Lines {
    chunks: mpsc::Sender<Vec<u8>>,
    /// Until the first line is written, a failure goes here instead, and can be an HTTP status.
    started: Option<oneshot::Sender<Result<()>>>,
    rows: u64,
}

impl Answer {
    /// Runs `write`, and returns once it has written its first line or has failed.
    pub(crate) async fn start(
        runtime: &Runtime,
        write: impl for<'a> FnOnce(&'a mut Lines) -> futures::future::BoxFuture<'a, Result<()>> + Send + 'static,
    ) -> Result<Self> {
        let ((chunks, answer), (started, outcome)) = (mpsc::channel(4), oneshot::channel());
        runtime.spawn(async move {
            let mut lines = Lines { chunks: chunks.clone(), started: Some(started), rows: 0 };
            let written = tokio::select! {
                written = std::panic::AssertUnwindSafe(write(&mut lines)).catch_unwind() => written,
                () = chunks.closed() => return,
            };
            match written.unwrap_or_else(|_| {
                Err(Error::Failed("the query engine failed; see the server's log".into()))
            }) {
                Ok(()) => lines.line(&RowsLine::Done(lines.rows)).await,
                Err(error) => match lines.started.take() {
                    Some(started) => drop(started.send(Err(error))),
                    None => lines.line(&RowsLine::Error(error.to_string())).await,
                },
            }
        });
        outcome.await.map_err(|_| Error::Failed("the server is stopping".into()))?.map(|()| Self(answer))
    }
}

impl futures::Stream for Answer {
    type Item = Vec<u8>;

    fn poll_next(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<Vec<u8>>> {
        self.0.poll_recv(context)
    }
}

impl Lines {
    pub(crate) fn rows_sent(&self) -> u64 {
        self.rows
    }

    pub(crate) async fn warn(&mut self, warning: String) {
        self.line(&RowsLine::Warning(warning)).await;
    }

    pub(crate) async fn columns(&mut self, schema: &Schema) {
        self.line(&RowsLine::Columns(schema.fields().iter().map(|field| field.name().clone()).collect()))
            .await;
    }

    pub(crate) async fn rows(&mut self, batch: &RecordBatch) -> Result<()> {
        let mut next = 0;
        while next < batch.num_rows() {
            let chunk = encode(batch, &mut next)
                .map_err(|error| Error::Refused(format!("cannot show the result: {error}")))?;
            self.send(chunk).await;
        }
        self.rows += batch.num_rows() as u64;
        Ok(())
    }

    pub(crate) async fn row(&mut self, row: RowsLine) {
        self.rows += 1;
        self.line(&row).await;
    }

    pub(crate) async fn line(&mut self, line: &RowsLine) {
        let mut chunk = serde_json::to_vec(line).unwrap_or_default();
        chunk.push(b'\n');
        self.send(chunk).await;
    }

    async fn send(&mut self, chunk: Vec<u8>) {
        self.started.take().map(|started| started.send(Ok(())));
        // If the reader has gone, the writer is about to be cancelled.
        _ = self.chunks.send(chunk).await;
    }
}

/// About a chunk's worth of `row` lines, from row `next` on.
fn encode(batch: &RecordBatch, next: &mut usize) -> std::result::Result<Vec<u8>, arrow::error::ArrowError> {
    let options = crate::floats::json_options().with_explicit_nulls(true);
    let columns = batch.schema_ref().fields().iter().zip(batch.columns());
    let mut encoders = columns
        .map(|(field, values)| make_encoder(field, values, &options))
        .collect::<std::result::Result<Vec<_>, _>>()?;
    let mut chunk = Vec::new();
    while *next < batch.num_rows() && chunk.len() < CHUNK_BYTES {
        chunk.extend_from_slice(br#"{"row":["#);
        for (position, encoder) in encoders.iter_mut().enumerate() {
            chunk.extend((position > 0).then_some(b','));
            if encoder.is_null(*next) {
                chunk.extend_from_slice(b"null")
            } else {
                encoder.encode(*next, &mut chunk)
            }
        }
        chunk.extend_from_slice(b"]}\n");
        *next += 1;
    }
    Ok(chunk)
}
