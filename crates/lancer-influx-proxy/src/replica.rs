//! One replica's state: its progress through the journal, its health, and whether its continuous queries are complete.

use std::fs::File;
use std::io::{self, Write};
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use lancer_influx::{Backend, Failure, Gauges};
use lancer_model::influx::{BackendState, BackendStatus};
use lancer_model::{now_ms, stored};
use serde::{Deserialize, Serialize};
use tokio::time::sleep;

use crate::ql::Continuous;
use crate::refusals::Refusals;
use crate::{Proxy, lock};

pub(crate) const VERSION: &str = "x-influxdb-version";
const PING_INTERVAL: Duration = Duration::from_millis(500);
const PING_TIMEOUT: Duration = Duration::from_secs(3);
const GAUGE_INTERVAL: Duration = Duration::from_secs(5);
/// A replica that is further behind runs its continuous queries without some of their points.
const MAX_LAG_MS: i64 = 5000;
/// Missed intervals are rerun from this much earlier, to allow for clock skew and for a restart that is noticed late.
const MARGIN_MS: i64 = 15_000;
/// Each replica runs a continuous query at its own moment in the second after an interval. So that all count the same
/// points, an interval is rerun once the replica has the writes that were accepted up to this long after the interval.
const GRACE_MS: i64 = 2000;

pub(crate) struct Replica {
    pub(crate) backend: Backend,
    pub(crate) refusals: Refusals,
    /// Each query under way holds a clone.
    pub(crate) queries: Arc<()>,
    path: PathBuf,
    standing: Mutex<Standing>,
}

#[derive(Default)]
pub(crate) struct Standing {
    pub(crate) saved: Saved,
    /// The replica's progress as last saved. The journal keeps every record that some replica's saved progress lacks.
    pub(crate) released: u64,
    /// When the proxy accepted the first record that the replica lacks.
    pub(crate) waiting_since_ms: Option<i64>,
    pub(crate) status: BackendStatus,
    /// Counts the times that it has fallen behind.
    lapses: u64,
    /// `None` until the first ping.
    is_up: Option<bool>,
    /// Whether its continuous queries have missed nothing.
    is_whole: bool,
    /// An interval that ends in this range may have been run before all its points arrived.
    unsettled_ms: Option<Range<i64>>,
}

#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub(crate) struct Saved {
    /// The number of journal records that the replica has.
    pub(crate) given: u64,
    /// Its continuous queries missed nothing before this.
    whole_ms: i64,
    pub(crate) refused: u64,
}

impl Standing {
    /// Notes that the replica has the first `count` records. The proxy accepted the first new record at `taken_ms`.
    pub(crate) fn reach(&mut self, count: u64, taken_ms: i64) {
        self.saved.given = count;
        let since_ms = taken_ms - GRACE_MS;
        let since_ms = self.unsettled_ms.as_ref().map_or(since_ms, |earlier| earlier.start.min(since_ms));
        self.unsettled_ms = Some(since_ms..now_ms());
    }

    /// Takes the unsettled time whose grace period is over. The replica must have all the records accepted before `mark_ms`.
    fn settle(&mut self, mark_ms: i64) -> Option<Range<i64>> {
        // In whole seconds, so that the replica is asked only once in each.
        let until_ms = (mark_ms - GRACE_MS) / 1000 * 1000;
        let Range { start, end } = self.unsettled_ms.take_if(|unsettled| unsettled.start < until_ms)?;
        self.unsettled_ms = (until_ms < end).then_some(until_ms..end);
        Some(start..end.min(until_ms))
    }

    pub(crate) fn lapse(&mut self) {
        (self.is_whole, self.lapses) = (false, self.lapses + 1);
    }
}

impl Replica {
    pub(crate) fn open(dir: &Path, backend: Backend, held: Range<u64>) -> io::Result<Self> {
        let name = backend
            .name()
            .replace(|character: char| !character.is_ascii_alphanumeric() && !".-".contains(character), "_");
        let path = dir.join("replicas").join(format!("{name}.json"));
        std::fs::create_dir_all(dir.join("replicas"))?;
        let stored: Option<Saved> = match std::fs::read(&path).ok().map(|text| stored::FIRST.decode(text)) {
            Some(Err(why @ stored::Error::Newer(..))) => {
                return Err(io::Error::other(format!("cannot read {}: {why}", path.display())));
            }
            parsed => parsed.and_then(Result::ok),
        };
        if stored.as_ref().is_some_and(|saved| saved.given < held.start) {
            return Err(io::Error::other(format!(
                "{} was left out of --backend, and lacks writes that the spool no longer holds; restore another replica's backup into it, and then remove {}",
                backend.name(),
                path.display()
            )));
        }
        let mut saved = stored.unwrap_or(Saved { whole_ms: now_ms(), ..Saved::default() });
        if saved.given < held.start {
            tracing::warn!(
                "{} is new, and may lack earlier writes; unless it has been restored from another replica, its answers will differ",
                backend.name()
            );
        }
        // The saved progress is past the spool's end only if the spool has been removed.
        saved.given = if (held.start..=held.end).contains(&saved.given) { saved.given } else { held.start };
        let standing = Mutex::new(Standing { saved, released: saved.given, ..Standing::default() });
        Ok(Self {
            backend,
            refusals: Refusals::new(dir.join("refused").join(name)),
            queries: Arc::default(),
            path,
            standing,
        })
    }

    pub(crate) fn standing(&self) -> MutexGuard<'_, Standing> {
        lock(&self.standing)
    }

    /// Whether it has the records below a count, and is not known to be down.
    pub(crate) fn has(&self, count: u64) -> bool {
        let standing = self.standing();
        standing.is_up != Some(false) && standing.saved.given >= count
    }

    /// Whether the replica may answer a query that arrived when the journal had `count` records.
    pub(crate) fn is_ready(&self, count: u64) -> bool {
        self.has(count) && self.standing().is_whole
    }

    pub(crate) fn status(&self, end: u64) -> BackendStatus {
        let standing = self.standing();
        BackendStatus {
            backend: self.backend.name().to_owned(),
            state: match (standing.is_up, standing.is_whole) {
                (Some(true), true) => BackendState::Up,
                (Some(true), false) => BackendState::CatchingUp,
                _ => BackendState::Down,
            },
            backlog: end.saturating_sub(standing.saved.given),
            backlog_s: standing
                .waiting_since_ms
                .map_or(0, |since_ms| (now_ms() - since_ms).max(0) as u64 / 1000),
            refused: standing.saved.refused,
            ..standing.status.clone()
        }
    }

    /// Gives up a call if the replica stops answering pings, as one that hangs does.
    pub(crate) async fn unless_down<T>(
        &self,
        proxy: &Proxy,
        call: impl Future<Output = Result<T, Failure>>,
    ) -> Result<T, Failure> {
        let mut progressed = proxy.progressed.subscribe();
        tokio::select! {
            outcome = call => outcome,
            _ = progressed.wait_for(|()| !self.has(0)) => Err(Failure::Passing("it does not answer".into())),
        }
    }

    pub(crate) async fn save(&self) -> io::Result<()> {
        let (bytes, temporary) = (
            stored::FIRST.encode(self.standing().saved).map_err(io::Error::other)?.into_bytes(),
            self.path.with_extension("new"),
        );
        let path = self.path.clone();
        lancer_tasks::blocking(move || {
            let mut file = File::create(&temporary)?;
            file.write_all(&bytes).and_then(|()| file.sync_data())?;
            std::fs::rename(temporary, &path)?;
            path.parent().map_or(Ok(()), lancer_tasks::sync_dir)
        })
        .await
    }
}

/// Follows a replica's health for ever.
pub(crate) async fn watch(proxy: &Proxy, replica: &Replica) {
    tokio::join!(ping(proxy, replica), gauge(replica), keep_whole(proxy, replica));
}

async fn ping(proxy: &Proxy, replica: &Replica) {
    loop {
        let (answer, name) = (replica.backend.get("/ping", PING_TIMEOUT).await, replica.backend.name());
        let is_up = !matches!(answer, Err(Failure::Passing(_)));
        let was_up = replica.standing().is_up.replace(is_up);
        match answer {
            Ok(response) => *lock(&proxy.version) = response.headers().get(VERSION).cloned(),
            Err(failure) if !is_up && was_up != Some(false) => {
                replica.standing().lapse();
                tracing::warn!("{name} is down, and its writes wait in the spool: {failure}");
            }
            Err(_) => {}
        }
        if was_up != Some(is_up) {
            proxy.progressed.send_replace(());
        }
        sleep(PING_INTERVAL).await;
    }
}

async fn gauge(replica: &Replica) {
    let (mut gauges, mut status) = (Gauges::default(), BackendStatus::default());
    loop {
        let has_restarted = gauges.read(&replica.backend, &mut status).await == Ok(true);
        {
            let mut standing = replica.standing();
            let BackendStatus { plain_bytes, sent_bytes, .. } = standing.status;
            standing.status = BackendStatus { plain_bytes, sent_bytes, ..status.clone() };
            if has_restarted && standing.is_whole {
                standing.lapse();
            }
        }
        sleep(GAUGE_INTERVAL).await;
    }
}

/// Repeatedly sets a mark at the journal's end. If the replica reaches a mark late or has had a lapse, its continuous
/// queries are rerun from the last mark that it reached in time, and it answers no queries meanwhile. Otherwise
/// it goes on answering while the intervals that ended during a write's delay, or just before it, are run again.
async fn keep_whole(proxy: &Proxy, replica: &Replica) {
    let mut progressed = proxy.progressed.subscribe();
    loop {
        let (mark, mark_ms, lapses) = (proxy.journal.end(), now_ms(), replica.standing().lapses);
        let reached = progressed.wait_for(|()| replica.has(mark) && replica.standing().is_up.is_some());
        if tokio::time::timeout(Duration::from_millis(MAX_LAG_MS as u64), async { drop(reached.await) })
            .await
            .is_err()
        {
            replica.standing().lapse();
            continue;
        }
        let unsettled_ms = replica.standing().settle(mark_ms);
        if !replica.standing().is_whole {
            let whole_ms = replica.standing().saved.whole_ms;
            match replica.unless_down(proxy, make_up(&replica.backend, whole_ms - MARGIN_MS..now_ms())).await
            {
                Ok(()) => tracing::info!("{} has caught up", replica.backend.name()),
                Err(Failure::Refused(_, why)) => tracing::warn!(
                    "cannot fill the missed intervals of {}'s continuous queries; give its --backend an admin's credentials: {why}",
                    replica.backend.name()
                ),
                Err(Failure::Passing(_)) => replica.standing().lapse(),
            }
        } else if let Some(unsettled_ms) = unsettled_ms
            && let Err(Failure::Passing(_)) =
                replica.unless_down(proxy, make_up(&replica.backend, unsettled_ms)).await
        {
            replica.standing().lapse();
        }
        {
            let mut standing = replica.standing();
            if standing.lapses == lapses {
                (standing.is_whole, standing.saved.whole_ms) = (true, mark_ms);
            }
        }
        proxy.progressed.send_replace(());
        sleep(PING_INTERVAL).await;
    }
}

async fn make_up(backend: &Backend, missed_ms: Range<i64>) -> Result<(), Failure> {
    let missed_ns = missed_ms.start * 1_000_000..missed_ms.end * 1_000_000;
    for database in backend.query("", "SHOW CONTINUOUS QUERIES").await? {
        let tell = |name: &str, why: &str| {
            tracing::warn!("cannot fill the missed intervals of {name} on {}: {why}", backend.name())
        };
        let mut queries = Vec::new();
        for row in &database.values {
            let [name, text] =
                ["name", "query"].map(|column| database.get(row, column).as_str().unwrap_or_default());
            match Continuous::parse(text) {
                Some(query) => queries.push((name, query)),
                None if missed_ms.end - missed_ms.start >= MARGIN_MS => {
                    tell(name, "its `GROUP BY time` is not understood")
                }
                None => {}
            }
        }
        // A query with longer intervals may read the output of a query with shorter intervals.
        queries.sort_by_key(|(_, query)| query.interval_ns);
        for (name, query) in queries.into_iter().filter(|(_, query)| query.ends_within(&missed_ns)) {
            for statement in query.make_up(missed_ns.clone()).collect::<Vec<_>>() {
                match backend.query(&database.name, &statement).await {
                    Err(Failure::Refused(_, why)) => tell(name, &why),
                    outcome => drop(outcome?),
                }
            }
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_interval_that_ended_just_before_a_write_is_run_again_once_after_its_grace() {
        let mut standing = Standing::default();
        standing.reach(1, 10_100);
        assert_eq!(standing.settle(10_500), None);
        assert_eq!(standing.settle(11_900), Some(8100..9000));
        assert_eq!(standing.settle(12_000), Some(9000..10_000));
        assert_eq!(standing.settle(12_500), None);
        assert!(standing.settle(now_ms() + 10_000).is_some());
        assert_eq!(standing.unsettled_ms, None);
    }
}
