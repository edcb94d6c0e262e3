//! Agents' last reports. Reports come too often to be stored, so most stay in memory: the database only records each agent,
//! so that a silent agent is still noticed after a restart. A shared catalog stores every report, because any node may be
//! asked.

use std::collections::BTreeMap;

use lancer_model::api::AgentReport;
use lancer_model::clock::{now_ms, proved_ms};
use sqlx::AnyPool;

use crate::{Catalog, Error, Result};

const STORE_INTERVAL_MS: i64 = 600_000;
const FORGOTTEN_MS: i64 = 7 * 86_400_000;
const MAX_AGENTS_OF_A_STREAM: usize = 20_000;
const MAX_AGENTS: usize = 200_000;

/// By stream and host.
pub(crate) type Agents = BTreeMap<(String, String), Heard>;

/// An agent's last report.
#[derive(Debug, Clone)]
pub struct Heard {
    /// When it came.
    pub seen_ms: i64,
    /// What it said.
    pub report: AgentReport,
    stored_ms: i64,
}

pub(crate) async fn load(pool: &AnyPool) -> Result<Agents> {
    let rows: Vec<(String, String, i64, String)> =
        select!("SELECT stream, host, seen_ms, body FROM agents").fetch_all(pool).await?;
    rows.into_iter()
        .map(|(stream, host, seen_ms, body)| {
            Ok(((stream, host), Heard { seen_ms, report: serde_json::from_str(&body)?, stored_ms: seen_ms }))
        })
        .collect()
}

pub(crate) async fn forget_old(pool: &AnyPool) -> Result<()> {
    Ok(sql!("DELETE FROM agents WHERE seen_ms < $1", proved_ms() - FORGOTTEN_MS)
        .execute(pool)
        .await
        .map(drop)?)
}

impl Heard {
    /// An agent reports every 15 seconds, and at once when its problems change. After this long, it is silent.
    pub const SILENT_MS: i64 = 60_000;
}

impl Catalog {
    /// Each agent that has been heard of in the last week, with its stream.
    pub async fn agents(&self) -> Result<Vec<(String, Heard)>> {
        let stored = if self.node().is_some() { Some(load(&self.writers).await?) } else { None };
        let mut agents = lancer_tasks::lock(&self.agents);
        if let Some(stored) = stored {
            *agents = stored;
        }
        agents.retain(|_, heard| heard.seen_ms > proved_ms() - FORGOTTEN_MS);
        Ok(agents.iter().map(|((stream, _), heard)| (stream.clone(), heard.clone())).collect())
    }

    /// When each of a stream's agents of the last week was last heard.
    pub async fn agents_heard_ms(&self, stream: &str) -> Result<Vec<i64>> {
        let mut all: Vec<i64> = match self.node() {
            Some(_) => {
                let query = select!("SELECT seen_ms FROM agents WHERE stream = $1", stream);
                query.fetch_all(&self.readers).await?.into_iter().map(|(seen_ms,): (i64,)| seen_ms).collect()
            }
            None => {
                let agents = lancer_tasks::lock(&self.agents);
                let own = agents
                    .range((stream.to_owned(), String::new())..)
                    .take_while(|((name, _), _)| name == stream);
                own.map(|(_, heard)| heard.seen_ms).collect()
            }
        };
        all.retain(|seen_ms| *seen_ms > proved_ms() - FORGOTTEN_MS);
        Ok(all)
    }

    /// Takes an agent's report.
    pub async fn hear_agent(&self, stream: &str, report: AgentReport) -> Result<()> {
        let (key, seen_ms, body) =
            ((stream.to_owned(), report.host.clone()), now_ms(), serde_json::to_string(&report)?);
        let stored_ms = {
            let mut agents = lancer_tasks::lock(&self.agents);
            let of_stream = || {
                agents
                    .range((stream.to_owned(), String::new())..)
                    .take_while(|((name, _), _)| name == stream)
                    .count()
            };
            if !agents.contains_key(&key)
                && (agents.len() >= MAX_AGENTS || of_stream() >= MAX_AGENTS_OF_A_STREAM)
            {
                return Err(Error::Refused(format!(
                    "the limit is {MAX_AGENTS_OF_A_STREAM} agents per stream, and {MAX_AGENTS} in total"
                )));
            }
            let stored_ms = agents
                .get(&key)
                .map(|heard| heard.stored_ms)
                .filter(|at_ms| self.node().is_none() && seen_ms - at_ms < STORE_INTERVAL_MS);
            agents.insert(key.clone(), Heard { seen_ms, report, stored_ms: stored_ms.unwrap_or(seen_ms) });
            stored_ms
        };
        if stored_ms.is_none() {
            sql!("INSERT INTO agents VALUES ($1, $2, $3, $4) ON CONFLICT (stream, host) DO UPDATE SET seen_ms = excluded.seen_ms, body = excluded.body", key.0, key.1, seen_ms, body).execute(&self.writers).await?;
        }
        Ok(())
    }

    /// Forgets a host, so that it is no longer reported as silent. False if it was not known.
    pub async fn forget_agent(&self, host: &str) -> Result<bool> {
        let deleted = sql!("DELETE FROM agents WHERE host = $1", host).execute(&self.writers).await?;
        let mut agents = lancer_tasks::lock(&self.agents);
        Ok(agents.extract_if(.., |(_, known), _| known == host).count() > 0 || deleted.rows_affected() > 0)
    }
}
