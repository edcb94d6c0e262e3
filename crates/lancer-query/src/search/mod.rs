//! Finding events in many streams, the newest first.
//!
//! Files are read in the order of their latest times. An event is sent once no unread file can have a later one, so a
//! search that has found enough reads no further.

mod context;
mod hits;

use std::collections::BTreeSet;
use std::sync::{Arc, Mutex};

use arrow::array::{RecordBatch, StructArray};
use hits::{Hit, Newest};
use lancer_decode::{Projection, Rows, arrow_schema, conform};
use lancer_expr::Search;
use lancer_model::access::{Grant, Scope, matches};
use lancer_model::api::{RowsLine, SearchRequest};
use lancer_model::{Stream, suggest};
use lancer_tasks::{Stop, blocking, lock};

use crate::answer::Lines;
use crate::snapshot::Snapshot;
use crate::{Answer, Engine, Error, Result, TIMEOUT, within};

const DEFAULT_LIMIT: usize = 1000;
const MAX_LIMIT: usize = 100_000;
const MAX_CONTEXT: u32 = 1000;

/// What is looked for, and when its events are.
#[derive(Clone)]
pub(crate) struct Wanted {
    search: Search,
    times_us: std::ops::Range<i64>,
}

impl Wanted {
    fn hits(&self, batch: &RecordBatch, stream: &Arc<Stream>) -> Result<Vec<Hit>> {
        let times = hits::times_us(batch);
        let chosen = self.search.select(&batch.clone().into());
        let rows = chosen.set_indices().filter(|row| self.times_us.contains(&times[*row]));
        hits::of(batch, stream, rows)
    }

    /// The lines for those of some rows that match, in their own order.
    pub(crate) fn lines(&self, batch: &RecordBatch, stream: &Arc<Stream>) -> Result<Vec<RowsLine>> {
        self.hits(batch, stream)?.into_iter().map(|hit| hit.line(0)).collect()
    }
}

impl Engine {
    /// Starts a search of the streams that a grant may read. One that follows goes on until it is dropped, or `stop` is asked.
    pub async fn search(&self, request: SearchRequest, grant: Grant, stop: Stop) -> Result<Answer> {
        let SearchRequest { query, streams: patterns, since, until, context, limit, follow } = request;
        let limit = limit.unwrap_or(DEFAULT_LIMIT);
        if !(1..=MAX_LIMIT).contains(&limit) || context > MAX_CONTEXT {
            return Err(Error::Refused(format!(
                "a search gives 1 to {MAX_LIMIT} events, each with up to {MAX_CONTEXT} on either side"
            )));
        } else if follow && (context > 0 || until.is_some()) {
            return Err(Error::Refused("a search that follows has no context and no end".into()));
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
            return Err(Error::Refused(format!("no stream that can be read is called `{pattern}`{hint}")));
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
                within(TIMEOUT, engine.find(streams, wanted, (limit, context), lines)).await
            })
        })
        .await
    }

    async fn find(
        &self,
        streams: Vec<Arc<Stream>>,
        wanted: Wanted,
        (limit, context): (usize, u32),
        lines: &mut Lines,
    ) -> Result<()> {
        // One more than the limit tells whether there are others.
        let (newest, mut files) = (Arc::new(Mutex::new(Newest::new(limit + 1))), Vec::new());
        let collect = |snapshot: &Arc<Snapshot>| {
            let (wanted, newest, stream) = (wanted.clone(), newest.clone(), snapshot.stream.clone());
            move |batch: &RecordBatch| {
                wanted.hits(batch, &stream)?.into_iter().try_for_each(|hit| lock(&newest).add(hit))
            }
        };
        let (mut snapshots, mut unknown) = (Vec::new(), None::<BTreeSet<&str>>);
        for stream in streams {
            let snapshot = snapshots.push_mut(Arc::new(Snapshot::take_whole(self, stream).await?)).clone();
            read(&snapshot, None, collect(&snapshot)).await?;
            let none = RecordBatch::new_empty(arrow_schema(&snapshot.stream.schema, &Projection::All));
            let own = BTreeSet::from_iter(wanted.search.unknown_fields(&StructArray::from(none)));
            unknown = Some(unknown.map_or(own.clone(), |others| &others & &own));
            let times = snapshot.files.iter().map(|file| file.time_us).enumerate();
            let overlapping = times
                .filter(|(_, (first, last))| *first < wanted.times_us.end && wanted.times_us.start <= *last);
            files.extend(overlapping.map(|(at, (_, last))| (last, snapshot.clone(), at)));
        }
        for warning in snapshots.iter().flat_map(|snapshot| &snapshot.warnings) {
            lines.warn(warning.clone()).await;
        }
        lines.line(&hits::columns()).await;
        files.sort_by_key(|(last_us, ..)| *last_us);
        let (mut held, mut found) = (Vec::new(), 0);
        loop {
            let next = files.pop();
            let ready = lock(&newest).take_after(next.as_ref().map(|(last_us, ..)| *last_us), context > 0);
            for hit in ready {
                found += 1;
                match context {
                    _ if found > limit => {}
                    0 => lines.row(hit.line(0)?).await,
                    _ => held.push(hit),
                }
            }
            let Some((_, snapshot, at)) = next.filter(|_| found <= limit) else { break };
            read(&snapshot, Some(at), collect(&snapshot)).await?;
        }
        context::send(held, &snapshots, context, lines).await?;
        if found > limit {
            lines.warn(format!("these are the newest {limit} events that match; there are more")).await;
        }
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

/// Gives `each` the rows of one of a snapshot's files, or else of its buffer, with all the stream's columns.
async fn read(
    snapshot: &Arc<Snapshot>,
    file: Option<usize>,
    each: impl Fn(&RecordBatch) -> Result<()> + Clone + Send + 'static,
) -> Result<()> {
    let (own, columns) = (snapshot.clone(), arrow_schema(&snapshot.stream.schema, &Projection::All));
    let Some(at) = file else {
        return snapshot.read_buffer(Projection::All, move |rows: Rows| each(&rows.batch)).await;
    };
    blocking(move || {
        let mut outcome = Ok(());
        own.files[at].read(&columns, i64::MIN, |batch| {
            if outcome.is_ok() {
                outcome = each(&conform(&batch, &columns, &own.stream.spec.time.zone)?);
            }
            Ok(())
        })?;
        outcome
    })
    .await
}
