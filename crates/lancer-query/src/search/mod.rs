//! Finding events in many streams, the newest first.
//!
//! Files are read in the order of their latest times. An event is sent once no unread file can have a later one, so a
//! search that has found enough reads no further.

mod context;
mod hits;
mod sources;
mod summary;

use std::collections::BTreeSet;
use std::sync::{Arc, Mutex};

use arrow::array::RecordBatch;
use datafusion::logical_expr::ident;
use hits::Pending;
use lancer_decode::{Projection, arrow_schema};
use lancer_expr::Search;
use lancer_model::access::{Grant, Scope, matches};
use lancer_model::api::{RowsLine, SearchRequest, SearchSummary};
use lancer_model::{Stream, suggest};
use lancer_tasks::{Stop, lock};
use sources::Sources;

use crate::answer::Lines;
use crate::scan::{Filter, Newest, Scan, time_literal, times_us};
use crate::snapshot::{Snapshot, Wants};
use crate::{Answer, Engine, Error, Result, TIMEOUT, within};

const DEFAULT_LIMIT: usize = 1000;
const MAX_LIMIT: usize = 100_000;
const MAX_CONTEXT: u32 = 1000;

/// A search, and its time range.
#[derive(Clone)]
pub(crate) struct Wanted {
    search: Search,
    times_us: std::ops::Range<i64>,
}

impl Wanted {
    /// Returns the answer lines for the matching rows, in row order.
    pub(crate) fn lines(&self, batch: &RecordBatch, stream: &Arc<Stream>) -> Result<Vec<RowsLine>> {
        let (times, chosen) = (times_us(batch), self.search.select(&batch.clone().into()));
        let rows = chosen.set_indices().filter(|row| self.times_us.contains(&times[*row]));
        hits::of(batch, stream, rows)?.into_iter().map(|hit| hit.line(0)).collect()
    }

    fn filter(&self, stream: &Stream) -> Result<Filter> {
        let (table, search) = (arrow_schema(&stream.schema, &Projection::All), self.search.clone());
        let (start, end) = (self.times_us.start, self.times_us.end);
        let since = (start > i64::MIN).then(|| ident("_time").gt_eq(time_literal(start, &table)));
        let until = (end < i64::MAX).then(|| ident("_time").lt(time_literal(end, &table)));
        let during =
            Filter::new(&Vec::from_iter(since.into_iter().chain(until)), &table, &Default::default())?;
        let (columns, needs) = (search.reads(table.fields()), search.needs(table.fields()));
        Ok(during.and(&columns, needs, move |batch| search.select(&batch.clone().into())))
    }
}

impl Engine {
    /// Starts a search of the streams that a grant may read. With `follow`, it runs until it is dropped or `stop` is
    /// requested.
    pub async fn search(&self, request: SearchRequest, grant: Grant, stop: Stop) -> Result<Answer> {
        let SearchRequest { query, streams: patterns, since, until, context, limit, follow, summary } =
            request;
        let limit = limit.unwrap_or(DEFAULT_LIMIT);
        if !(1..=MAX_LIMIT).contains(&limit) || context > MAX_CONTEXT {
            return Err(Error::Refused(format!(
                "`limit` must be from 1 to {MAX_LIMIT} events, and `context` at most {MAX_CONTEXT}"
            )));
        } else if follow && (context > 0 || until.is_some()) {
            return Err(Error::Refused("`follow` cannot be combined with `context` or `until`".into()));
        } else if summary.is_some() && (follow || context > 0) {
            return Err(Error::Refused("a summary cannot be combined with `follow` or `context`".into()));
        }
        let wanted = Wanted {
            search: Search::parse(&query).map_err(Error::Refused)?,
            times_us: since.map_or(i64::MIN, |at| at.as_microsecond())
                ..until.map_or(i64::MAX, |at| at.as_microsecond()),
        };
        let (asked, allowed) = (patterns.clone(), grant.clone());
        let is_searched = move |name: &str| {
            allowed.may(Scope::Read, name)
                && (asked.is_empty() || asked.iter().any(|pattern| matches(pattern, name)))
        };
        let mut streams = Vec::from_iter(self.0.buffer.catalog().streams().values().cloned());
        streams.retain(|stream| grant.may(Scope::Read, stream.name()));
        if let Some(pattern) =
            patterns.iter().find(|pattern| !streams.iter().any(|stream| matches(pattern, stream.name())))
        {
            let hint = suggest(pattern, streams.iter().map(|stream| stream.name()));
            return Err(Error::Refused(format!("no readable stream matches `{pattern}`{hint}")));
        }
        streams.retain(|stream| is_searched(stream.name()));
        if streams.is_empty() {
            return Err(Error::Refused("there is no stream to search".into()));
        } else if follow {
            let (wanted, since_ms) =
                (Wanted { times_us: i64::MIN..i64::MAX, ..wanted }, since.map(|at| at.as_millisecond()));
            return self
                .follow_search((streams, Box::new(is_searched)), wanted, since_ms, hits::columns(), stop)
                .await;
        }
        let (permit, engine) = (self.permit()?, self.clone());
        Answer::start(&self.runtime()?.0, move |lines| {
            Box::pin(async move {
                let _permit = permit;
                let answer = async {
                    match summary {
                        None => engine.find(streams, wanted, (limit, context), lines).await,
                        Some(SearchSummary::Histogram { step_ms }) => {
                            engine.histogram(streams, wanted, step_ms, lines).await
                        }
                        Some(SearchSummary::Patterns { field }) => {
                            engine.patterns(streams, wanted, field, lines).await
                        }
                    }
                };
                within(TIMEOUT, answer).await
            })
        })
        .await
    }

    /// Adds to `sources` the events of some streams that are `wanted`, with the `columns` that a stream is given. If it
    /// `has_context`, the snapshots have the files of all other times too.
    async fn open(
        &self,
        streams: Vec<Arc<Stream>>,
        (wanted, has_context): (&Wanted, bool),
        (columns, newest): (impl Fn(&Stream) -> Projection, Option<Arc<Newest>>),
        sources: &mut Sources,
    ) -> Result<Vec<Arc<Snapshot>>> {
        let (first_us, last_us, mut snapshots) = (wanted.times_us.start, wanted.times_us.end - 1, Vec::new());
        let times_us = if has_context { Wants::ALL.times_us } else { first_us..=last_us };
        let wants = Wants { times_us, held: Some(Projection::All) };
        for stream in streams {
            let snapshot = snapshots.push_mut(Arc::new(Snapshot::take(self, stream, &wants).await?));
            let (filter, scan) = (
                wanted.filter(&snapshot.stream)?.into(),
                Scan::new(snapshot.clone(), &columns(&snapshot.stream)),
            );
            sources.add(Scan { filter, newest: newest.clone(), ..scan }, &(first_us..=last_us)).await?;
        }
        Ok(snapshots)
    }

    async fn find(
        &self,
        streams: Vec<Arc<Stream>>,
        wanted: Wanted,
        (limit, context): (usize, u32),
        lines: &mut Lines,
    ) -> Result<()> {
        // One more than the limit tells whether there are others.
        let (pending, newest) = (Arc::new(Mutex::new(Pending::new(limit + 1))), Newest::new(limit + 1));
        let collector = pending.clone();
        let mut sources = Sources::new(move |batch, stream| {
            hits::of(batch, stream, 0..batch.num_rows())?
                .into_iter()
                .try_for_each(|hit| lock(&collector).add(hit))
        });

        let all = (|_: &Stream| Projection::All, Some(newest.into()));
        let snapshots = self.open(streams, (&wanted, context > 0), all, &mut sources).await?;
        for warning in snapshots.iter().flat_map(|snapshot| &snapshot.warnings) {
            lines.warn(warning.clone()).await;
        }
        lines.line(&hits::columns()).await;

        let (mut held, mut found) = (Vec::new(), 0);
        loop {
            let ready = lock(&pending).take_after(sources.unread_us(), context > 0);
            for hit in ready {
                found += 1;
                match context {
                    _ if found > limit => {}
                    0 => lines.row(hit.line(0)?).await,
                    _ => held.push(hit),
                }
            }
            if found > limit || sources.unread_us().is_none() {
                break;
            }
            sources.read_some().await?;
        }
        context::send(held, &snapshots, context, lines).await?;
        if found > limit {
            lines.warn(format!("these are the newest {limit} events that match; there are more")).await;
        }
        for warning in snapshots.iter().flat_map(|snapshot| snapshot.later_warnings()) {
            lines.warn(warning).await;
        }
        let unknown_to = |snapshot: &Arc<Snapshot>| {
            BTreeSet::from_iter(
                wanted
                    .search
                    .unknown_fields(arrow_schema(&snapshot.stream.schema, &Projection::All).fields()),
            )
        };
        let unknown = snapshots.iter().map(unknown_to).reduce(|a, b| &a & &b);
        for name in unknown.into_iter().flatten().filter(|_| found == 0) {
            lines
                .warn(format!(
                    "no stream that was searched has a field `{name}`, so its term was looked for as text"
                ))
                .await;
        }
        Ok(())
    }
}
