//! Rewriting committed files: for merging, for new types, for erasure and for retention.
//!
//! Rows pass through in batches of about a megabyte, in short turns at the lowest priority, into a draft that no reader
//! sees. The sink then swaps the draft for the old files in one commit under its epoch. Until that commit nothing has
//! changed, so a rewrite that is cut short is simply done again.

use std::fs::File;
use std::io::{self, Write};
use std::time::{Duration, Instant};

use arrow::array::{BooleanArray, RecordBatch};
use arrow::compute::filter_record_batch;
use arrow::datatypes::SchemaRef;
use lancer_decode::Refit;
use lancer_files::{Batches, Draft, Encodings, ParquetWriter, edited};
use lancer_model::Stream;

use crate::Collector;

const TURN: Duration = Duration::from_millis(100);

/// A lazy iterator whose reads block.
pub(crate) type Items<T> = Box<dyn Iterator<Item = io::Result<T>> + Send>;

impl Collector {
    /// Folds each item into `state`, one CPU turn at a time.
    pub(crate) async fn fold<T: 'static, S: Send + 'static>(
        &self,
        mut items: Items<T>,
        mut state: S,
        each: fn(&mut S, T) -> io::Result<()>,
    ) -> io::Result<S> {
        loop {
            let turn = move || {
                let (started, mut is_done) = (Instant::now(), false);
                while !is_done && started.elapsed() < TURN {
                    is_done = items.next().map(|item| each(&mut state, item?)).transpose()?.is_none();
                }
                io::Result::Ok((items, state, is_done))
            };
            let is_done;
            (items, state, is_done) = self.in_turn(turn).await?;
            if is_done {
                return Ok(state);
            }
        }
    }

    /// Whether a rewrite would bring any value of some rows back from `_extra`.
    pub(crate) async fn gains_from_extra(
        &self,
        batches: Batches,
        stream: &Stream,
        columns: SchemaRef,
    ) -> io::Result<bool> {
        let mut refit = Refit::new(&stream.schema, &stream.spec.time, columns);
        let gains = batches.map(move |batch| refit.gains(&batch?).map_err(lancer_files::invalid));
        let note = |any: &mut bool, gains| {
            *any |= gains;
            Ok(())
        };
        self.fold(Box::new(gains), false, note).await
    }
}

/// A new file that is being written from the rows of other files.
pub(crate) struct Rewrite {
    collector: Collector,
    output: Output,
    draft: Draft,
}

enum Output {
    Parquet(Box<ParquetWriter>),
    Lines(io::BufWriter<File>),
}

/// Some of the rows that go into a file.
pub(crate) enum Piece {
    Rows(RecordBatch),
    Line(String),
}

impl Rewrite {
    /// Starts a rewrite: to Parquet if columns are given, otherwise to lines.
    pub(crate) fn new(
        collector: &Collector,
        stream: &Stream,
        (file, draft): (File, Draft),
        parquet: Option<(SchemaRef, Encodings)>,
    ) -> io::Result<Self> {
        let output = match parquet {
            Some((columns, encodings)) => Output::Parquet(
                ParquetWriter::new(file, columns, encodings)?.indexed(stream.spec.is_indexed()).into(),
            ),
            None => Output::Lines(io::BufWriter::new(file)),
        };
        Ok(Self { collector: collector.clone(), output, draft })
    }

    pub(crate) async fn add(self, pieces: Items<Piece>) -> io::Result<Self> {
        let write = |output: &mut Output, piece| match (output, piece) {
            (Output::Parquet(writer), Piece::Rows(batch)) => writer.gather(batch),
            (Output::Lines(file), Piece::Line(line)) => writeln!(file, "{line}"),
            _ => Err(io::Error::other("the files to merge have different formats")),
        };
        Ok(Self { output: self.collector.fold(pieces, self.output, write).await?, ..self })
    }

    /// Ends the file and syncs it. `describe` may then read it, and block.
    pub(crate) async fn finish<T: Send + 'static>(
        self,
        describe: impl FnOnce(File) -> io::Result<T> + Send + 'static,
    ) -> io::Result<(T, Draft)> {
        let Self { collector, output, draft } = self;
        let finish = move || {
            let file = match output {
                Output::Parquet(writer) => writer.end()?,
                Output::Lines(file) => file.into_inner()?,
            };
            file.sync_all()?;
            Ok((describe(File::open(draft.local_path())?)?, draft))
        };
        collector.in_turn(finish).await
    }
}

pub(crate) fn pieces(batches: Batches) -> Items<Piece> {
    Box::new(batches.map(|batch| batch.map(Piece::Rows)))
}

/// Converts rows to `columns`, under the stream's current schema.
pub(crate) fn refitted(batches: Batches, stream: &Stream, columns: SchemaRef) -> Batches {
    let mut refit = Refit::new(&stream.schema, &stream.spec.time, columns);
    edited(batches, move |batch| refit.apply(&batch))
}

/// Removes the rows that `is_dropped` selects.
pub(crate) fn without(
    batches: Batches,
    is_dropped: impl Fn(&RecordBatch) -> Vec<bool> + Send + 'static,
) -> Batches {
    edited(batches, move |batch| {
        filter_record_batch(
            &batch,
            &BooleanArray::from_iter(is_dropped(&batch).into_iter().map(|is_dropped| Some(!is_dropped))),
        )
    })
}
