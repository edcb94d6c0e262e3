//! What `lancer status` shows.

use std::collections::BTreeSet;

use lancer_catalog::{Duty, LEDGER, Member, QUALITY, Reach, Result};
use lancer_model::cluster::{NodeStatus, Reservation, Role, Status, StreamStatus, Tier};
use lancer_model::{Stream, StreamId, now_ms};

use crate::planner::{demand, heads};
use crate::{Node, is_live};

impl Node {
    /// Every node, and the streams that are `visible`.
    pub async fn status(&self, visible: impl Fn(&Stream) -> bool) -> Result<Status> {
        let (catalog, members) = (&self.catalog, self.members().await?);
        let (loads, reaches, placements) =
            (catalog.loads().await?, catalog.reaches().await?, catalog.placements());
        let live: Vec<_> = members.iter().filter(|member| is_live(member)).collect();
        let nodes_of = |stream: &Stream, role| {
            let duties =
                (0..stream.partitions()).map(|partition| Duty { stream: stream.id, role, partition });
            let ids: BTreeSet<_> = duties.filter_map(|duty| placements.get(&duty)).collect();
            let has_duty = |member: &&Member| {
                if catalog.node().is_some() {
                    ids.contains(&member.id)
                } else {
                    member.report.roles.contains(&role)
                }
            };
            live.iter().copied().filter(has_duty).collect::<Vec<_>>()
        };
        let names = |members: &[&Member]| members.iter().map(|member| member.report.node.clone()).collect();

        let (missing_roles, totals) = (self.lacking(&live), catalog.totals().await?);
        let mut warnings = Vec::from_iter(missing_roles.iter().map(|role| match role {
            Role::Gateway => "no node has the gateway role, so no event can come in".to_owned(),
            role => format!("no node has the {role} role, so its work waits"),
        }));
        for Member { report, .. } in &live {
            warnings.extend(report.warnings.iter().map(|warning| format!("node {}: {warning}", report.node)));
        }
        let mut streams = Vec::new();
        for stream in catalog.streams().values().filter(|stream| visible(stream)) {
            let (name, priority, workers) =
                (stream.name(), stream.spec.priority, nodes_of(stream, Role::Quality));
            let (tier, reaches) = (
                demand(stream, &loads, self.thresholds).tier,
                reaches.get(&stream.id).map_or(&[][..], Vec::as_slice),
            );
            let is_neighbour = |(duty, node): (&Duty, _)| {
                duty.role == Role::Quality
                    && duty.stream != stream.id
                    && workers.iter().any(|worker| &worker.id == node)
            };
            if tier == Tier::Large && placements.iter().any(is_neighbour) {
                warnings.push(format!(
                    "stream {name} is large and shares a worker; add a node with the quality role"
                ));
            }
            if catalog.node().is_some() && stream.spec.sinks.is_empty() && stream.spec.source.is_none() {
                warnings.push(format!(
                    "stream {name} has no sink, so its events are gone after {}",
                    stream.spec.buffer.retention
                ));
            }
            let failure = |reach: &Reach| {
                let is_sink = stream.spec.sinks.contains_key(&reach.reader);
                let who = if is_sink {
                    format!("sink {} of stream {name} is failing", reach.reader)
                } else {
                    format!("stream {name} cannot be read")
                };
                reach
                    .error
                    .as_ref()
                    .filter(|_| is_sink || reach.reader == LEDGER)
                    .map(|error| format!("{who}: {error}"))
            };
            warnings.extend(reaches.iter().filter_map(failure).collect::<BTreeSet<_>>().into_iter().take(3));
            let paused = stream.spec.sinks.keys().filter(|sink| stream.steering(sink).is_paused);
            let paused = Vec::from_iter(paused.cloned());
            warnings.extend(paused.iter().map(|sink| format!("sink {sink} of stream {name} is paused")));
            let collectors = nodes_of(stream, Role::Collector);
            let (is_counted, is_checked) =
                (!collectors.is_empty(), stream.is_checked() && !workers.is_empty());
            streams.push(StreamStatus {
                stream: name.to_owned(),
                priority,
                tier,
                rate: loads.get(&stream.id).map(|load| load.rate).filter(|_| is_counted || is_checked),
                reserved: Reservation::held(&stream.spec.reserve, now_ms()),
                collectors: names(&collectors),
                sink_lag: is_counted
                    .then(|| totals.get(&stream.id).map_or(0, |totals| totals.sink_lag(stream))),
                paused,
                rule_lag: if stream.is_checked() {
                    is_checked.then(|| lag(reaches, QUALITY))
                } else {
                    Some(0)
                },
                checking: workers
                    .iter()
                    .map(|worker| worker.report.strain.degradation.checking(priority))
                    .max()
                    .filter(|_| is_checked),
                workers: names(&workers),
            });
        }
        let status = |member: &Member| NodeStatus {
            report: member.report.clone(),
            state: if is_live(member) { "up" } else { "gone" }.into(),
        };
        Ok(Status {
            nodes: members.iter().map(status).collect(),
            streams,
            influx: Vec::new(),
            missing_roles,
            warnings,
        })
    }

    /// The roles that are needed, and that no live node has.
    pub async fn missing_roles(&self) -> Result<Vec<Role>> {
        Ok(self.lacking(&Vec::from_iter(self.members().await?.iter().filter(|member| is_live(member)))))
    }

    fn lacking(&self, live: &[&Member]) -> Vec<Role> {
        let streams = self.catalog.streams();
        let needs_gateway = streams.is_empty() || streams.values().any(|stream| stream.spec.source.is_none());
        let needed =
            [Role::Gateway, Role::Collector, Role::Quality].into_iter().skip(usize::from(!needs_gateway));
        needed.filter(|role| live.iter().all(|member| !member.report.roles.contains(role))).collect()
    }

    /// The streams that are large now.
    pub async fn large_streams(&self) -> Result<BTreeSet<StreamId>> {
        let (loads, streams) = (self.catalog.loads().await?, self.catalog.streams());
        let demands = streams.values().map(|stream| demand(stream, &loads, self.thresholds));
        Ok(demands.filter(|demand| demand.tier == Tier::Large).map(|demand| demand.stream).collect())
    }
}

/// How many events a reader is behind the furthest one.
fn lag(reaches: &[Reach], reader: &str) -> u64 {
    let own: u64 =
        reaches.iter().filter(|reach| reach.reader == reader).map(|reach| reach.position.events).sum();
    heads(reaches).iter().map(|head| head.events).sum::<u64>().saturating_sub(own)
}
