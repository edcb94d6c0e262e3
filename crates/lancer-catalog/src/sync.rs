//! Keeps the memory equal to a database that other nodes change too.
//!
//! Each thing that is kept in memory has a version in the database, so one small query tells whether
//! there is anything to load.

use std::collections::HashMap;
use std::sync::Arc;

use sqlx::AnyConnection;

use crate::{Catalog, Result, placements, streams, templates, tokens};

pub(crate) const STREAMS: &str = "streams";
pub(crate) const TEMPLATES: &str = "templates";
pub(crate) const TOKENS: &str = "tokens";
pub(crate) const PLACEMENTS: &str = "placements";
pub(crate) const HURRIES: &str = "hurries";

/// The version of each topic, such as [`STREAMS`].
pub(crate) type Versions = HashMap<String, i64>;

/// Raises a topic's version, and returns the new one. Other changes of the topic wait until `tx` ends.
pub(crate) async fn bump(tx: &mut AnyConnection, topic: &str) -> Result<i64> {
    let (version,) = select!("UPDATE versions SET value = value + 1 WHERE topic = $1 RETURNING value", topic)
        .fetch_one(tx)
        .await?;
    Ok(version)
}

impl Catalog {
    /// Loads what other nodes have changed, if there are any.
    pub async fn sync(&self) -> Result<()> {
        let Some(sharing) = &self.sharing else { return Ok(()) };
        self.catch_up().await.map(|()| sharing.note_sync())
    }

    pub(crate) async fn catch_up(&self) -> Result<()> {
        let query =
            select!("SELECT topic, value FROM versions UNION ALL SELECT 'outbox', COUNT(*) FROM outbox");
        let stored: Vec<(String, i64)> = query.fetch_all(&self.readers).await?;
        let mut versions = self.versions.lock().await;
        for (topic, version) in stored {
            let known = versions.get(&topic).copied().unwrap_or(-1);
            if topic == "outbox" {
                self.posted.send_if_modified(|()| version > 0);
            } else if version > known {
                self.reload(&topic, known).await?;
                versions.insert(topic, version);
            }
        }
        Ok(())
    }

    async fn reload(&self, topic: &str, known: i64) -> Result<()> {
        let connection = &mut *self.readers.acquire().await?;
        match topic {
            STREAMS => {
                _ = self
                    .streams
                    .send_replace(Arc::new(streams::load(connection, &self.streams(), known).await?))
            }
            TEMPLATES => _ = self.templates.send_replace(Arc::new(templates::load(connection).await?)),
            TOKENS => _ = self.tokens.send_replace(Arc::new(tokens::load(connection).await?)),
            PLACEMENTS => _ = self.placements.send_replace(Arc::new(placements::load(connection).await?)),
            HURRIES => _ = self.hurries.send_replace(placements::load_hurries(connection).await?),
            _ => {}
        }
        Ok(())
    }
}
