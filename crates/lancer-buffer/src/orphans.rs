//! Logs that the catalog does not know, because it was lost or replaced by an older one.
//!
//! On disk, each stream's directory has a copy of the stream, so that its events can still be read, masked and
//! delivered as they would have been.

use std::collections::HashMap;
use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;
use std::sync::Arc;

use lancer_catalog::{Position, Snapshot};
use lancer_model::stored;
use lancer_model::{Stream, StreamId, now_ms};
use lancer_tasks::{blocking, sync_dir};

use crate::record::Found;
use crate::seen::Seen;
use crate::{Buffer, Depth, Error, Result, Store, dir_of, disk};

const COPY: &str = "stream.json";
/// A marker file, written before a stream leaves the catalog, so that a crash's leftovers are not taken for an orphan.
const DELETED: &str = "deleted";

/// A stream that has a log, and is not in the catalog.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Orphan {
    /// Its name.
    pub name: String,
    id: StreamId,
}

impl Orphan {
    /// Reads `NAME-ID` or `NAME.ID`.
    fn parse(log: &str) -> Option<Self> {
        let (name, id) = log.rsplit_once(['-', '.']).filter(|(_, id)| id.len() == 16)?;
        Some(Self { name: name.to_owned(), id: StreamId(i64::from_str_radix(id, 16).ok()?) })
    }
}

/// Where a log starts, when its first record arrived, and where it ends.
pub(crate) type Extent = (Position, Option<i64>, u64);

/// When the first of some records arrived.
pub(crate) fn first_arrival(found: &[Found]) -> Option<i64> {
    found.first().map(|(Found::Record { after, .. } | Found::Gap { after })| after.clock_ms)
}

impl Buffer {
    /// Lists the streams that have a log but are not in the catalog, so nobody would deliver their events.
    pub async fn orphans(&self) -> Result<Vec<Orphan>> {
        let mut orphans = match &self.0.store {
            Store::Disk(root) => {
                let mut found = Vec::new();
                for entry in fs::read_dir(root)? {
                    let dir = entry?.path();
                    let Some(orphan) = dir.file_name().and_then(|name| Orphan::parse(name.to_str()?)) else {
                        continue;
                    };
                    match (self.knows(&orphan), dir.join(DELETED).exists()) {
                        (true, true) => fs::remove_file(dir.join(DELETED))?,
                        (false, true) => remove(&dir)?,
                        _ => found.extend(dir.join("0").is_dir().then_some(orphan)),
                    }
                }
                found
            }
            Store::Kafka(kafka) => {
                let (topics, prefix) = (kafka.client().topics().await?, format!("{}.", kafka.prefix));
                self.0.catalog.sync().await?;
                // Kafka may have refused to delete a topic, so leftover topics count as orphans only if the whole catalog
                // was lost.
                let is_new = !self.0.catalog.has_had_streams().await
                    || self
                        .0
                        .catalog
                        .streams()
                        .values()
                        .any(|stream| !stream.recovered_to.is_empty() && stream.revision == 1);
                topics
                    .iter()
                    .filter(|_| is_new)
                    .filter_map(|topic| Orphan::parse(topic.strip_prefix(&prefix)?))
                    .collect()
            }
        };
        orphans.retain(|orphan| !self.knows(orphan));
        orphans.sort();
        Ok(orphans)
    }

    fn knows(&self, orphan: &Orphan) -> bool {
        self.0.catalog.stream(&orphan.name).is_some_and(|stream| stream.id == orphan.id)
    }

    /// Renames an orphan if a newer stream has taken its name. The orphan then has no spec.
    pub fn make_way(&self, orphan: Orphan) -> Result<Orphan> {
        let (Store::Disk(root), Some(_)) = (&self.0.store, self.0.catalog.stream(&orphan.name)) else {
            return Ok(orphan);
        };
        let name = format!("{:.40}.{}", orphan.name, orphan.id);
        let dir = |name| Stream::without_spec(orphan.id, name, 1).map(|stream| dir_of(root, &stream));
        let (from, to) = (dir(&orphan.name).map_err(Error::Source)?, dir(&name).map_err(Error::Source)?);
        _ = fs::remove_file(from.join(COPY));
        fs::rename(from, to).and_then(|()| sync_dir(root))?;
        Ok(Orphan { name, ..orphan })
    }

    /// Puts an orphan back in the catalog. Returns whether its spec was found too.
    pub async fn recover(&self, Orphan { name, id }: &Orphan) -> Result<bool> {
        let unknown = |partitions| Stream::without_spec(*id, name, partitions).map_err(Error::Source);
        let (copy, extents) = match &self.0.store {
            Store::Disk(root) => {
                let dir = dir_of(root, &unknown(1)?);
                blocking(move || Result::Ok((read_copy(&dir)?, extents(&dir)?))).await?
            }
            Store::Kafka(kafka) => (None, kafka.extents(&unknown(1)?).await?),
        };
        let has_spec = copy.is_some();
        let stream = copy.map_or_else(|| unknown(extents.len() as u32), Ok)?;
        let first_ms = extents.iter().filter_map(|(_, first_ms, _)| *first_ms).min().unwrap_or_else(now_ms);
        let start = |(position, ..): &Extent| Snapshot {
            position: *position,
            stored_bytes: 0,
            state: Seen::default().encode(),
        };
        let stream = stream.recovered(first_ms, extents.iter().map(|(.., end)| *end).collect());
        self.0.catalog.recover(stream, extents.iter().map(start).collect()).await?;
        Ok(has_spec)
    }

    /// Writes the copies of the streams that have changed since they were `written`.
    pub(crate) async fn copy_streams(&self, written: &mut HashMap<StreamId, Arc<Stream>>) {
        let (Store::Disk(root), streams) = (&self.0.store, self.0.catalog.streams()) else { return };
        written.retain(|_, old| streams.get(old.name()).is_some_and(|stream| Arc::ptr_eq(stream, old)));
        // A stream that is not open yet has no events, and opening it writes the first copy.
        for stream in
            streams.values().filter(|stream| stream.spec.source.is_none() && self.bytes(stream.id).is_some())
        {
            let (dir, copied) = (dir_of(root, stream), stream.clone());
            if !written.contains_key(&stream.id) && blocking(move || write_copy(&dir, &copied)).await.is_ok()
            {
                written.insert(stream.id, stream.clone());
            }
        }
    }
}

/// Writes a stream's copy into its directory. The copy may hold secrets, as the catalog does.
pub(crate) fn write_copy(dir: &Path, stream: &Stream) -> io::Result<()> {
    let (text, draft) =
        (stored::FIRST.encode(stream).map_err(io::Error::other)?.into_bytes(), dir.join("stream.tmp"));
    if fs::read(dir.join(COPY)).is_ok_and(|old| old == text) {
        return Ok(());
    }
    let mut file = File::options().write(true).create(true).truncate(true).mode(0o600).open(&draft)?;
    file.write_all(&text).and_then(|()| file.sync_all())?;
    fs::rename(draft, dir.join(COPY)).and_then(|()| sync_dir(dir))
}

fn read_copy(dir: &Path) -> Result<Option<Stream>> {
    match fs::read(dir.join(COPY)) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        text => {
            let stream = stored::FIRST.decode(text?).map_err(lancer_catalog::Error::from)?;
            Ok(Some(stream))
        }
    }
}

fn extents(dir: &Path) -> Result<Vec<Extent>> {
    let extent = |dir| {
        let log = disk::Log::open(dir, 0, Position::default())?;
        let (start, end) = (log.start(), log.end().offset);
        Ok((
            start,
            first_arrival(&log.cursor(start.offset).read(end.min(start.offset + 1), Depth::Headers)?),
            end,
        ))
    };
    (0..).map(|index: u32| dir.join(index.to_string())).take_while(|dir| dir.is_dir()).map(extent).collect()
}

pub(crate) fn mark_deleted(dir: &Path) -> io::Result<()> {
    fs::create_dir_all(dir).and_then(|()| File::create(dir.join(DELETED))).and_then(|_| sync_dir(dir))
}

/// Deletes a stream's directory. Its marker file goes only after the last partition.
pub(crate) fn remove(dir: &Path) -> io::Result<()> {
    for entry in fs::read_dir(dir)? {
        let path = entry?.path();
        if path.is_dir() {
            fs::remove_dir_all(path)?;
        }
    }
    fs::remove_dir_all(dir)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_copy_of_version_1_is_read() {
        let stream = read_copy(Path::new("../lancer/tests/stored/2")).unwrap().unwrap();
        assert_eq!((stream.name(), stream.spec.transform.hidden().count()), ("orders", 1));
    }
}
