//! Previews a draft's transform on a stream's newest events.

use std::collections::VecDeque;
use std::sync::Arc;

use axum::extract::State;
use axum::{Extension, Json};
use lancer_auth::Caller;
use lancer_buffer::{Content, Depth, Entry, Start};
use lancer_catalog::Position;
use lancer_model::api::{Preview, PreviewRequest};
use lancer_model::{Format, Stream, yaml};
use lancer_reader::Trial;
use lancer_rules::sample_rows;
use lancer_tasks::blocking;

use crate::review::{self, Present};
use crate::{Api, Error, Named, Result, reading};

const EVENTS: usize = 20;
/// How far back to look for events. Each is tried in turn.
const LOOKS_MS: [i64; 4] = [200, 10_000, 600_000, i64::MAX / 2];

/// Returns the newest 20 events in a stream's buffer, under its current spec and under a draft. It changes nothing.
#[utoipa::path(post, path = "/v1/streams/{stream}/preview", params(("stream" = String, Path)), responses((status = OK, body = Vec<Preview>)))]
pub(crate) async fn preview(
    State(api): State<Api>,
    Extension(caller): Extension<Caller>,
    Named(stream): Named,
    Json(PreviewRequest { file }): Json<PreviewRequest>,
) -> Result<Json<Vec<Preview>>> {
    let (entries, hidden) = (newest(&api, &stream).await?, api.buffer.catalog().hidden(&stream).await?);
    let compare = move || {
        let present = Present::of(&api, &caller);
        let contents = yaml::read_unexpanded::<Format>(&file)?;
        let mut document = contents.choose(Some(stream.name())).map_err(Error::invalid)?;
        document.spec.stream.clone_from(&stream.spec.stream);
        let (spec, _) = present.draft(&mut document, &[], Some(&stream), &present.templates)?;
        let draft = review::revise(&document, spec, Some(Stream::clone(&stream)))?;
        reading::check(&document, Some(&stream), &draft, true)?;
        let rows = |stream: Arc<Stream>| {
            let row = |trial: Trial| trial.map(|batch| sample_rows(&batch, 0..1).ok()?.pop());
            let trials = lancer_reader::try_out(stream, &entries, &hidden).map_err(Error::invalid)?;
            Result::Ok(Vec::from_iter(trials.into_iter().map(row)))
        };
        let pairs = rows(stream.clone())?.into_iter().zip(rows(draft.into())?);
        let preview = |(before, after): (Trial<_>, Trial<_>)| Preview {
            before: before.ok().flatten(),
            note: after.clone().err(),
            after: after.ok().flatten(),
        };
        Ok(Json(pairs.rev().take(EVENTS).map(preview).collect()))
    };
    blocking(compare).await
}

/// Returns the buffer entries that hold the newest [`EVENTS`] events, the oldest first.
async fn newest(api: &Api, stream: &Stream) -> Result<Vec<Entry>> {
    let mut all = Vec::new();
    for partition in api.buffer.partitions(stream).await?.iter() {
        let (end, mut last) = (partition.latest().await?, VecDeque::new());
        for look_ms in LOOKS_MS {
            let mut reader = partition
                .reader(Start::Since(Position::default(), end.clock_ms - look_ms), Depth::Events)
                .await?;
            last.clear();
            while reader.position().offset < end.offset {
                last.extend(
                    reader
                        .read_until(end)
                        .await?
                        .into_iter()
                        .filter(|entry| matches!(entry.content, Content::Events { .. })),
                );
                last.drain(..last.len().saturating_sub(EVENTS));
            }
            if last.iter().map(Entry::accepted).sum::<u64>() >= EVENTS as u64 {
                break;
            }
        }
        all.extend(last);
    }
    all.sort_by_key(|entry| entry.time_ms);
    let (mut wanted, mut chosen) = (EVENTS as u64, Vec::new());
    while let Some(mut entry) = all.pop().filter(|_| wanted > 0) {
        if let Content::Events { fresh, .. } = &entry.content {
            entry.skip_to(fresh.last().map_or(0, |last| last.end.saturating_sub(wanted)));
        }
        wanted = wanted.saturating_sub(entry.accepted());
        chosen.insert(0, entry);
    }
    Ok(chosen)
}
