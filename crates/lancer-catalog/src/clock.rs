//! The catalog's record of the time, which lets a starting server detect a wrong clock.

use lancer_model::clock::{self, Known};

use crate::{Catalog, Result, agents};

impl Catalog {
    /// Starts this process's [`clock`] from the last time that was stored.
    pub async fn start_clock(&self) -> Result<()> {
        let wall_ms = jiff::Timestamp::now().as_millisecond();
        let query = select!("SELECT settled_ms, proved_ms FROM clock");
        let (mut settled_ms, proved_ms): (i64, i64) = match query.fetch_optional(&self.readers).await? {
            Some(stored) => stored,
            // A catalog of version 1 has only its readers' arrival times, which may be in the future.
            None => {
                let query = select!("SELECT MAX(clock_ms) FROM checkpoints WHERE clock_ms > 0");
                let (last_ms,): (Option<i64>,) = query.fetch_one(&self.readers).await?;
                let last_ms = last_ms.unwrap_or(wall_ms).min(wall_ms);
                (last_ms, last_ms)
            }
        };
        if self.node().is_some() {
            // Another node with a wrong clock may have stored it.
            let query = select!("SELECT CAST(EXTRACT(EPOCH FROM now()) * 1000 AS BIGINT)");
            let (database_ms,): (i64,) = query.fetch_one(&self.readers).await?;
            settled_ms = settled_ms.min(database_ms);
        }
        clock::start(Known { settled_ms, proved_ms });
        self.store(Known { settled_ms, proved_ms }).await?;
        agents::forget_old(&self.writers).await
    }

    /// Stores the time for the next start, unless it is in doubt.
    pub async fn store_clock(&self) -> Result<()> {
        match clock::known() {
            Some(known) => self.store(known).await,
            None => Ok(()),
        }
    }

    async fn store(&self, Known { settled_ms, proved_ms }: Known) -> Result<()> {
        let upsert = sql!(
            "INSERT INTO clock VALUES (1, $1, $2) ON CONFLICT (one) DO UPDATE SET settled_ms = $1, proved_ms = $2",
            settled_ms,
            proved_ms
        );
        Ok(upsert.execute(&self.writers).await.map(drop)?)
    }
}
