//! Which node does what.
//!
//! Nodes never talk to each other. Each renews a lease in the catalog, and does the duties that the registry
//! there gives it. The oldest live node is the [`planner`], which sorts streams into [`tiers`] and stores
//! their [`placement`]. Nothing depends on there being just one planner, or one owner of a duty: the registry
//! changes by compare-and-set, and every commit is fenced by its checkpoint's epoch.

mod placement;
mod planner;
mod status;
mod tiers;

use std::time::Duration;

use lancer_catalog::{Catalog, Member, NodeId, Result};
use lancer_model::cluster::{NodeReport, Role, Strain};
use lancer_tasks::Stop;
use planner::Planner;

pub use tiers::Thresholds;
use tokio::sync::watch;
use tokio::time::{Instant, sleep, timeout};

/// A node that has been silent for this long loses its duties.
const LEASE: Duration = Duration::from_secs(10);
const RENEWAL: Duration = Duration::from_secs(1);
/// How often a node looks for changes that others have made.
const SYNC: Duration = Duration::from_millis(400);
/// After a catalog outage, every lease looks expired until its node has had time to renew it.
const SETTLING: Duration = Duration::from_secs(4);

/// This process, as one of a cluster or by itself. Clones share it.
#[derive(Debug, Clone)]
pub struct Node {
    catalog: Catalog,
    name: String,
    roles: Vec<Role>,
    thresholds: Thresholds,
    strain: watch::Receiver<Strain>,
    /// The live nodes, oldest first. Empty while this node cannot reach the catalog.
    live: watch::Sender<Vec<Member>>,
}

impl Node {
    /// Joins the cluster by taking out a lease.
    pub async fn join(
        catalog: Catalog,
        name: String,
        roles: Vec<Role>,
        thresholds: Thresholds,
        strain: watch::Receiver<Strain>,
    ) -> Result<Self> {
        let node = Self { catalog, name, roles, thresholds, strain, live: watch::Sender::default() };
        node.catalog.succeed(&node.name).await?;
        node.live.send_replace(node.renew().await?);
        Ok(node)
    }

    /// Whether it has a role.
    pub fn is(&self, role: Role) -> bool {
        self.roles.contains(&role)
    }

    /// Returns this node's status report.
    pub fn report(&self) -> NodeReport {
        NodeReport {
            node: self.name.clone(),
            roles: self.roles.clone(),
            version: env!("CARGO_PKG_VERSION").into(),
            strain: *self.strain.borrow(),
            warnings: self.catalog.warnings(),
        }
    }

    /// Keeps its lease, follows the catalog and plans if it is the oldest, until asked to stop.
    pub async fn run(self, stop: Stop) {
        stop.run_until_cancelled(async { tokio::join!(self.keep_lease(), self.follow(), self.plan()) }).await;
    }

    /// Runs `work` whenever it is the oldest live node with a role, until asked to stop. Two nodes may
    /// overlap for a moment, when one has been frozen.
    pub async fn lead<F: Future<Output = ()>>(self, role: Role, stop: Stop, work: impl Fn(Stop) -> F) {
        let mut live = self.live.subscribe();
        let leads = |live: &Vec<Member>| {
            live.iter()
                .find(|member| member.report.roles.contains(&role))
                .is_some_and(|first| first.id == self.id())
        };
        while stop.run_until_cancelled(async { live.wait_for(leads).await.is_ok() }).await == Some(true) {
            let term = stop.child_token();
            let deposed = async {
                term.run_until_cancelled(async { live.wait_for(|live| !leads(live)).await.is_ok() }).await;
                term.cancel();
            };
            tokio::join!(work(term.clone()), deposed);
        }
    }

    fn id(&self) -> NodeId {
        self.catalog.node().unwrap_or_default()
    }

    async fn members(&self) -> Result<Vec<Member>> {
        match self.catalog.node() {
            Some(_) => self.catalog.members().await,
            None => Ok(vec![Member { id: self.id(), report: self.report(), silent_for: Duration::ZERO }]),
        }
    }

    /// Renews this node's lease, and returns the live nodes.
    async fn renew(&self) -> Result<Vec<Member>> {
        self.catalog.renew(&self.report()).await?;
        Ok(self.members().await?.into_iter().filter(is_live).collect())
    }

    async fn keep_lease(&self) {
        let (mut renewed_at, mut settled_at, mut is_told) = (Instant::now(), Instant::now(), false);
        loop {
            sleep(RENEWAL).await;
            let live = match timeout(LEASE, self.renew()).await {
                Ok(Ok(live)) => live,
                failed => {
                    if !std::mem::replace(&mut is_told, true) {
                        let cause = failed.map_or_else(
                            |late| Some(late.to_string()),
                            |renewed| renewed.err().map(|error| error.to_string()),
                        );
                        tracing::warn!("cannot renew this node's lease: {}", cause.unwrap_or_default());
                    }
                    self.live.send_replace(Vec::new());
                    continue;
                }
            };
            if std::mem::replace(&mut renewed_at, Instant::now()).elapsed() > LEASE / 2 {
                settled_at = renewed_at + SETTLING;
            }
            is_told = false;
            self.live.send_replace(if renewed_at >= settled_at { live } else { Vec::new() });
        }
    }

    async fn follow(&self) {
        while self.catalog.node().is_some() {
            sleep(SYNC).await;
            if let Ok(Err(error)) = timeout(LEASE, self.catalog.sync()).await {
                tracing::debug!("cannot load changes from the catalog: {error}");
            }
        }
    }

    async fn plan(&self) {
        let (mut planner, mut streams, mut members) =
            (Planner::default(), self.catalog.watch(), self.live.subscribe());
        loop {
            let live = members.borrow_and_update().clone();
            if live.first().is_some_and(|oldest| oldest.id == self.id()) {
                let step = async {
                    planner.measure(&self.catalog, self.thresholds).await?;
                    if self.catalog.node().is_some() {
                        planner.plan(&self.catalog, self.thresholds, &live).await
                    } else {
                        Ok(())
                    }
                };
                if let Err(error) = step.await {
                    tracing::debug!("cannot place the streams: {error}");
                }
            } else {
                planner = Planner::default();
            }
            tokio::select! {
                _ = members.changed() => {}
                _ = streams.changed() => {}
            }
        }
    }
}

fn is_live(member: &Member) -> bool {
    member.silent_for < LEASE
}
