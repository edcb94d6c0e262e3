//! Checking that a `files` sink holds what it committed, byte for byte.

use std::collections::BTreeSet;

use lancer_catalog::DataFile;
use lancer_files::is_data;
use lancer_model::{SinkSpec, StreamId};
use lancer_tasks::blocking;

use super::Location;
use super::inspect::inspect;
use super::names::Namer;
use super::routes::{self, Routes};
use crate::Result;
use crate::audit::Verified;

/// The paths of the data files that a reader of the sink's directory would find.
pub(crate) async fn list(location: &Location, spec: &SinkSpec) -> Result<BTreeSet<String>> {
    let routes = Routes::of(spec).ok().flatten();
    let is_counted = |path: &String| {
        let (route, rest) = routes::split(path);
        (path.ends_with(".parquet") || path.ends_with(".ndjson"))
            && rest.starts_with("dt=")
            && routes.as_ref().map_or(route.is_empty(), |routes| routes.has(route))
            && is_data(path)
    };
    let files = location.store()?.list("").await.map_err(location.failing("list"))?;
    Ok(files.into_iter().map(|file| file.path).filter(is_counted).collect())
}

/// Reads a stream's committed files and any strays, and counts their events that arrived from `since_ms` on.
/// The directory is `listed` before the catalog is asked, so that a file which the catalog lacks is truly a stray.
pub(crate) async fn verify(
    (location, stream): (&Location, StreamId),
    mut files: Vec<DataFile>,
    mut listed: BTreeSet<String>,
    since_ms: i64,
) -> Result<Verified> {
    let is_own = |path: &str| Namer::stream_of(path).is_none_or(|owner| owner == stream);
    files.iter().for_each(|file| _ = listed.remove(&file.path));
    files.retain(|file| file.received_ms >= since_ms && is_own(&file.path));
    let mut verified = Verified::default();
    for path in listed.into_iter().filter(|path| is_own(path)) {
        // It may have been merged or have expired since it was listed.
        if location.store()?.has(&path).await.map_err(location.failing("read"))? {
            verified.damage.push(format!("{path} was not committed by this sink"));
            files.push(DataFile { url: location.url().map(str::to_owned), path, ..DataFile::default() });
        }
    }
    for file in files {
        let opened = match location.open(&file).await {
            Ok(opened) => opened,
            Err(error) => {
                verified.damage.push(error.to_string());
                continue;
            }
        };
        let (held, flaw, is_sealed) = blocking(move || {
            let mut held = 0;
            let flaw = match inspect(opened, &file, |event| held += u64::from(event.received_ms >= since_ms))
            {
                Ok(found) => compare(&file, &found),
                Err(error) => Some(format!("cannot be read: {error}")),
            };
            (held, flaw.map(|flaw| format!("{} {flaw}", file.path)), file.hash.is_some() || file.events == 0)
        })
        .await;
        verified.held += held;
        verified.counted_only += if is_sealed { 0 } else { held };
        verified.damage.extend(flaw);
    }
    Ok(verified)
}

/// Describes how a file differs from its commit. A stray is not compared; a first-release file only by count and times.
fn compare(committed: &DataFile, found: &DataFile) -> Option<String> {
    if committed.events == 0 {
        None
    } else if found.events != committed.events {
        Some(format!("holds {} events, and was committed with {}", found.events, committed.events))
    } else if committed.digest.is_some_and(|_| committed.digest != found.digest)
        || committed.received_ms != found.received_ms
    {
        Some("holds other events than it was committed with".into())
    } else {
        (committed.hash.is_some() && committed.hash != found.hash)
            .then(|| "has changed since it was committed".into())
    }
}
