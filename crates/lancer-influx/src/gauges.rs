//! A server's own figures, from its `/debug/vars`.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use lancer_model::influx::{BackendState, BackendStatus};
use serde::Deserialize;
use serde_json::Value;

use crate::{Backend, Failure};

const PATIENCE: Duration = Duration::from_secs(5);

/// Turns one server's counters into rates.
#[derive(Debug, Default)]
pub struct Gauges {
    last: Option<Counters>,
}

#[derive(Debug)]
struct Counters {
    at: Instant,
    started: Value,
    points: u64,
    queries: u64,
}

#[derive(Deserialize)]
#[serde(untagged)]
enum Variable {
    Module { name: String, values: BTreeMap<String, Value> },
    Other(Value),
}

impl Gauges {
    /// Puts the server's figures in `status`, and returns whether it has restarted since the last time.
    pub async fn read(&mut self, backend: &Backend, status: &mut BackendStatus) -> Result<bool, Failure> {
        (status.points_per_s, status.queries_per_s, status.series, status.memory_bytes) = Default::default();
        let all: BTreeMap<String, Variable> = backend.get("/debug/vars", PATIENCE).await?.json().await?;
        let total = |module: &str, counter: &str| {
            let value = |variable: &Variable| match variable {
                Variable::Module { name, values } if name == module => values.get(counter)?.as_u64(),
                _ => None,
            };
            all.values().filter_map(value).sum()
        };
        let other = |name: &str, key: &str| match all.get(name) {
            Some(Variable::Other(value)) => value[key].clone(),
            _ => Value::Null,
        };
        let now = Counters {
            at: Instant::now(),
            started: other("system", "started"),
            points: total("httpd", "pointsWrittenOK"),
            queries: total("httpd", "queryReq"),
        };
        let has_restarted = self.last.take_if(|last| last.started != now.started).is_some();
        if let Some(last) = &self.last {
            let rate = |now: u64, then| {
                Some(
                    (now.saturating_sub(then) as f64 * 10.0 / last.at.elapsed().as_secs_f64()).round() / 10.0,
                )
            };
            (status.points_per_s, status.queries_per_s) =
                (rate(now.points, last.points), rate(now.queries, last.queries));
        }
        (status.series, status.memory_bytes) =
            (Some(total("database", "numSeries")), other("memstats", "HeapInuse").as_u64());
        self.last = Some(now);
        Ok(has_restarted)
    }

    /// Returns the status of the servers behind a URL: a proxy's backends, or else the single server.
    pub async fn survey(&mut self, backend: &Backend) -> Vec<BackendStatus> {
        let of_proxy = async { Ok::<_, Failure>(backend.get("/backends", PATIENCE).await?.json().await?) };
        let mut status = BackendStatus { backend: backend.name().to_owned(), ..BackendStatus::default() };
        match of_proxy.await {
            Ok(replicas) => return replicas,
            Err(Failure::Passing(_)) => {}
            Err(Failure::Refused(..)) => {
                status.state = BackendState::Up;
                _ = self.read(backend, &mut status).await;
            }
        }
        vec![status]
    }
}
