//! Finding the events that match a predicate: in the buffer, in dead letters, in quarantine, and in every sink that has files.
//!
//! The buffer comes first. Whatever leaves it meanwhile has been delivered, and so is in the files that are listed after.

use std::collections::BTreeSet;
use std::io::{self, BufReader};
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use lancer_buffer::{Depth, Entry, Start};
use lancer_catalog::{Pile, Position};
use lancer_decode::{Projection, arrow_schema, conform, find_strays};
use lancer_expr::Predicate;
use lancer_files::{Batches, ParquetFile};
use lancer_model::{Erased, Erasure, MAX_ERASED, Schema, SinkSpec, SinkType, Stream, Zone};
use lancer_reader::RowDecoder;
use lancer_tasks::blocking;

use crate::dead_letters::{self, Index};
use crate::identity::{self, Identity};
use crate::{Collector, Error, Result};

pub(super) struct Search<'a> {
    collector: &'a Collector,
    stream: Arc<Stream>,
    /// `None` only while it is in use on another thread.
    matches: Option<Matches>,
    unreached: Vec<String>,
}

struct Matches {
    predicate: Predicate,
    events: Vec<Erased>,
    is_source: bool,
    /// The columns that stored rows are converted to, and the zone in which to read them.
    columns: (SchemaRef, Zone),
    /// The stream's schema, and the columns that lack a value because it is in `_extra`.
    strays: (Schema, BTreeSet<String>),
    /// Why the search must end.
    refusal: Option<String>,
}

fn at_fault(problem: impl std::fmt::Display) -> Error {
    Error::Refused(format!("in --where: {problem}"))
}

impl Matches {
    /// Adds the rows that match. `offset_of` gives an event's offset, if it is in the buffer.
    fn add(&mut self, batch: &RecordBatch, offset_of: impl Fn(Identity) -> Option<u64>) -> Result<()> {
        let (chosen, identity) = (self.predicate.select(batch).map_err(at_fault)?, Identity::of(batch));
        find_strays(batch, &self.strays.0, &mut self.strays.1);
        let erased = |event @ Identity { received_ms, producer, seq }| Erased {
            producer,
            seq,
            received_ms,
            offset: offset_of(event),
        };
        self.events.extend(chosen.set_indices().map(identity).map(erased));
        if self.events.len() > 2 * MAX_ERASED { self.settle() } else { Ok(()) }
    }

    /// Drops duplicate matches, and fails if too many remain.
    fn settle(&mut self) -> Result<()> {
        self.events = Erasure::new(std::mem::take(&mut self.events), self.is_source).events().to_vec();
        match self.events.len() {
            ..=MAX_ERASED => Ok(()),
            _ => Err(Error::Refused(format!(
                "over {MAX_ERASED} events match, which is the limit of one erasure; erase in parts, for example by `_time`"
            ))),
        }
    }

    fn add_stored(&mut self, batch: RecordBatch) -> io::Result<()> {
        let batch = conform(&batch, &self.columns.0, &self.columns.1).map_err(io::Error::other)?;
        self.refusal =
            self.refusal.take().or_else(|| self.add(&batch, |_| None).err().map(|error| error.to_string()));
        Ok(())
    }
}

impl<'a> Search<'a> {
    pub(super) fn new(collector: &'a Collector, stream: &Arc<Stream>, filter: &str) -> Result<Self> {
        let matches = Matches {
            predicate: Predicate::parse(filter).map_err(at_fault)?,
            events: Vec::new(),
            is_source: stream.spec.source.is_some(),
            columns: (arrow::datatypes::Schema::empty().into(), stream.spec.time.zone.clone()),
            strays: Default::default(),
            refusal: None,
        };
        Ok(Self { collector, stream: stream.clone(), matches: Some(matches), unreached: Vec::new() })
    }

    fn matches(&mut self) -> &mut Matches {
        self.matches.as_mut().expect("the matches are taken only during an await, and put back after it")
    }

    /// Runs the search. Returns the events found, and the places that could not be searched.
    pub(super) async fn run(mut self) -> Result<(Erasure, Vec<String>)> {
        self.search_buffer().await?;
        self.search_dead_letters().await?;

        // The buffer may have brought new columns. A name that is still unknown is a mistake, and would match nothing or all.
        self.stream = self.collector.catalog().refresh(&self.stream)?;
        let (stream, matches) = (self.stream.clone(), self.matches());
        let all = arrow_schema(&stream.schema, &Projection::All);
        if let Some(unknown) = matches.predicate.check(&all).map_err(at_fault)?.first() {
            let hint = "text goes in single quotes; a field that only `_extra` or older files have must first be declared in `schema`";
            return Err(at_fault(format!("{unknown} ({hint})")));
        }
        matches.strays.0 = stream.schema.clone();
        let names = all.fields().iter().map(|field| field.name()).filter(|name| {
            identity::COLUMNS.contains(&name.as_str()) || *name == "_extra" || matches.predicate.reads(name)
        });
        let some = arrow_schema(&stream.schema, &Projection::Only(names.cloned().collect()));
        matches.columns.0 =
            if matches.predicate.check(&some).is_ok_and(|unknown| unknown.is_empty()) { some } else { all };

        for (name, spec) in stream.spec.sinks.iter().filter(|(_, spec)| spec.kind.has_files()) {
            let searched = match spec.kind {
                SinkType::Iceberg => self.search_table(name, spec).await,
                _ => self.search_directory(name, spec).await,
            };
            match searched {
                Err(Error::Sink(cause) | Error::Stopped(cause)) => {
                    self.unreached.push(format!("sink {name} could not be searched: {cause}"))
                }
                searched => searched?,
            }
        }
        let Matches { events, is_source, predicate, strays: (_, mut strays), .. } =
            self.matches().settle().map(|()| self.matches.take())?.expect("the matches were put back");
        strays.retain(|name| {
            predicate.reads(name.split('.').next().unwrap_or(name)) && !predicate.reads("_extra")
        });
        self.unreached.extend(strays.iter().map(|name| {
            format!("some values of `{name}` did not fit their column, and are only in _extra; add `or _extra like '%TEXT%'` to match those too")
        }));
        Ok((Erasure::new(events, is_source), self.unreached))
    }

    /// Returns the decoder, and how many of the events it could not read.
    async fn search_entries(
        &mut self,
        mut decoder: RowDecoder,
        entries: Vec<Entry>,
        is_buffer: bool,
    ) -> Result<(RowDecoder, u64)> {
        let mut matches = self.matches.take();
        let search = move || {
            let (own, index, mut malformed) =
                (matches.as_mut().expect("the matches were just taken"), Index::new(&entries), 0);
            let offset_of =
                |event| index.find(event).ok().filter(|_| is_buffer).map(|(_, entry, ..)| entry.offset);
            let outcome = decoder.decode(entries.clone(), |run| {
                malformed += run.rejected.len() as u64;
                if own.strays.0.version() != run.stream.schema.version() || own.strays.0.columns().is_empty()
                {
                    own.strays.0 = run.stream.schema.clone();
                }
                run.rows.map_or(Ok(()), |rows| own.add(&rows.batch, offset_of))
            });
            (outcome.map(|()| (decoder, malformed)), matches)
        };
        let outcome;
        (outcome, self.matches) = blocking(search).await;
        outcome
    }

    fn decoder(&self) -> RowDecoder {
        RowDecoder::new(self.collector.catalog().clone(), self.stream.clone(), Projection::All).unfiltered()
    }

    async fn search_buffer(&mut self) -> Result<()> {
        let mut decoder = self.decoder();
        for partition in self.collector.buffer.partitions(&self.stream).await?.iter() {
            let end = partition.latest().await?;
            let mut reader = partition.reader(Start::At(Position::default()), Depth::Events).await?;
            while reader.position().offset < end.offset {
                match reader.read_until(end).await {
                    Err(lancer_buffer::Error::Trimmed) => {
                        reader = partition.reader(Start::At(reader.position()), Depth::Events).await?
                    }
                    entries => (decoder, _) = self.search_entries(decoder, entries?, true).await?,
                }
            }
        }
        Ok(())
    }

    async fn search_dead_letters(&mut self) -> Result<()> {
        let (catalog, stream, mut decoder) = (self.collector.catalog(), self.stream.clone(), self.decoder());
        let mut unreadable = Vec::new();
        for sink in stream.spec.sinks.keys() {
            let mut unread = 0;
            for (pile, partition) in
                Pile::ALL.into_iter().flat_map(|pile| (0..stream.partitions()).map(move |at| (pile, at)))
            {
                let mut after = None;
                while let Some(stored) =
                    catalog.next_dead_letters(stream.id, (sink, pile), partition, after).await?
                {
                    after = Some((stored.offset, stored.first_seq));
                    let entries = dead_letters::entries(&stream, &stored)?;
                    let (is_unpacked, malformed) =
                        (!entries.is_empty(), self.search_entries(decoder, entries, false).await?);
                    (decoder, unread) = (malformed.0, unread + malformed.1 + u64::from(!is_unpacked));
                }
            }
            unreadable.extend((unread > 0).then(|| format!("{unread} of sink {sink}")));
        }
        self.unreached.extend((!unreadable.is_empty()).then(|| {
            format!("no condition can match a malformed dead letter ({}); see `lancer dead-letters list` and `discard`", unreadable.join(", "))
        }));
        Ok(())
    }

    /// Searches one file. A file that cannot be read is reported in `unreached`, and the search continues.
    async fn search_rows(&mut self, batches: io::Result<Batches>, sink: &str, path: &str) -> Result<()> {
        let mut flaw = None;
        let batches: Batches = batches.unwrap_or_else(|error| Box::new(std::iter::once(Err(error))));
        // An error becomes the last item, so that the matches found before it are kept.
        let until_error = batches.scan(false, |has_failed, batch| {
            (!std::mem::replace(has_failed, batch.is_err())).then_some(Ok(batch))
        });
        let each = |(matches, flaw): &mut (Option<Matches>, Option<io::Error>),
                    batch: io::Result<RecordBatch>| {
            let added =
                batch.and_then(|batch| matches.as_mut().map_or(Ok(()), |matches| matches.add_stored(batch)));
            *flaw = flaw.take().or(added.err());
            Ok(())
        };
        (self.matches, flaw) = self
            .collector
            .fold(Box::new(until_error), (self.matches.take(), flaw), each)
            .await
            .map_err(at_fault)?;
        self.unreached.extend(flaw.map(|flaw| {
            format!("{} of sink {sink} could not be searched: {flaw}", lancer_files::file_name(path))
        }));
        self.matches().refusal.take().map_or(Ok(()), |refusal| Err(Error::Refused(refusal)))
    }

    async fn search_directory(&mut self, sink: &str, spec: &SinkSpec) -> Result<()> {
        let (location, columns) =
            (self.collector.locations.of(&self.stream, sink, spec), self.matches().columns.0.clone());
        let files = self.collector.catalog().view().await?.files(self.stream.id, sink).await?;
        for file in files {
            let Some(opened) = location.open_if_there(&file).await? else {
                self.unreached.push(format!(
                    "{} of sink {sink} has been deleted or moved, and could not be searched",
                    file.path
                ));
                continue;
            };
            let (is_parquet, columns) = (file.path.ends_with(".parquet"), columns.clone());
            let open =
                move || match is_parquet {
                    true => {
                        ParquetFile::open(opened)?.read(|field| columns.fields().find(field.name()).is_some())
                    }
                    false => {
                        let lines = arrow::json::ReaderBuilder::new(columns)
                            .with_coerce_primitive(true)
                            .build(BufReader::new(opened));
                        Ok(Box::new(
                            lines.map_err(io::Error::other)?.map(|batch| batch.map_err(io::Error::other)),
                        ) as Batches)
                    }
                };
            self.search_rows(blocking(open).await, sink, &file.path).await?;
        }
        Ok(())
    }

    async fn search_table(&mut self, sink: &str, spec: &SinkSpec) -> Result<()> {
        let Some(mut table) = self.collector.open_table(&self.stream, sink, spec).await? else {
            return Ok(());
        };
        if !table.pins().is_empty() {
            self.unreached.push(format!(
                "the table of sink {sink} has tags or branches, which keep their rows: {}",
                table.pins().join(", ")
            ));
        }
        let (scan, prefix, columns) =
            (table.scan_history().await?, self.stream.channel_prefix(sink), self.matches().columns.0.clone());
        for live in &scan.files {
            let batches =
                scan.read_channel(&live.file, &prefix, |name| columns.fields().find(name).is_some()).await;
            if batches.is_err()
                && live.file.rows == 0
                && matches!(table.footer(&live.file.path).await, Ok(None))
            {
                continue;
            }
            self.search_rows(batches.map_err(io::Error::other), sink, &live.file.path).await?;
        }
        Ok(())
    }
}
