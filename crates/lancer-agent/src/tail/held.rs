//! What the agent has seen of its files while the spool is full.
//!
//! Positions reach the spool in order with events, so they wait when events do. Meanwhile they are kept in a file beside the
//! spool. After a restart that file lists the files that were held open and have vanished, so that they are counted.

use std::io::{self, Write};
use std::time::{Duration, Instant};

use lancer_model::stored;
use serde::{Deserialize, Serialize};
use tokio::runtime::Handle;

use super::Tail;
use super::file::Followed;
use super::position::Position;
use crate::lock;

const FILE: &str = "held.json";
const SYNC_PATIENCE: Duration = Duration::from_millis(200);

#[derive(Serialize, Deserialize)]
struct Held {
    lost: [u64; 2],
    files: Vec<(u64, Position)>,
}

impl Tail<'_> {
    /// Loads the positions and losses that an earlier run could not write to its spool.
    pub(super) fn recall_held(&mut self) {
        let Ok(text) = std::fs::read(self.feed.outlet.dir.join(FILE)) else { return };
        let Ok(Held { lost: [spool, events], files }) = stored::FIRST.decode(&text) else {
            return self
                .feed
                .outlet
                .say(&format!("cannot read {FILE}, so files that have gone may not be counted"));
        };
        let mut lost = lock(&self.feed.outlet.lost);
        *lost = if events > lost[1] { [spool, events] } else { *lost };
        for (key, seen) in files {
            let at = self.files.iter().position(|known| known.key == key).unwrap_or_else(|| {
                let (tail_crc, sent, is_done) = Default::default();
                let position = Position { offset: seen.head.at, tail_crc, sent, is_done, ..seen.clone() };
                self.files.push(Followed { key, position, open: None, seen_at: Instant::now() });
                self.files.len() - 1
            });
            let position = &mut self.files[at].position;
            if position.offset <= seen.offset {
                if position.head.bytes.is_empty() {
                    (position.offset, position.head) = (seen.head.at, seen.head);
                }
                position.size = seen.size;
                self.unsaved.insert(at);
            }
        }
        self.held = Some(text);
    }

    /// Writes the positions to their file, if they have changed.
    pub(super) fn write_held(&mut self) -> io::Result<()> {
        let files = self.files.iter().map(|followed| (followed.key, followed.position.clone())).collect();
        let text = stored::FIRST
            .encode(Held { lost: *lock(&self.feed.outlet.lost), files })
            .map_err(io::Error::other)?
            .into_bytes();
        if self.held.as_ref() != Some(&text) {
            let mut draft = tempfile::NamedTempFile::new_in(&self.feed.outlet.dir)?;
            draft.write_all(&text).and_then(|()| draft.as_file().sync_data())?;
            draft.persist(self.feed.outlet.dir.join(FILE))?;
            self.held = Some(text);
        }
        Ok(())
    }

    /// Deletes the file once the spool has every position, and keeps it current until then.
    pub(super) fn settle_held(&mut self) -> io::Result<()> {
        let sync = async { tokio::time::timeout(SYNC_PATIENCE, self.feed.outlet.producer.sync()).await };
        match self.held {
            None => Ok(()),
            Some(_) if Handle::current().block_on(sync).is_err() => self.write_held(),
            Some(_) => std::fs::remove_file(self.feed.outlet.dir.join(FILE)).map(|()| self.held = None),
        }
    }
}

#[test]
fn the_stored_form_is_read() {
    let Held { lost, files } =
        stored::FIRST.decode(include_str!("../../../lancer/tests/stored/2/held.json")).unwrap();
    assert_eq!((lost, files[0].0, files[0].1.size), ([7, 3], 9, 16));
}
