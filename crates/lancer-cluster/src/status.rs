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

        let lacking = [Role::Collector, Role::Quality]
            .into_iter()
            .filter(|role| live.iter().all(|member| !member.report.roles.contains(role)));
        let mut warnings: Vec<_> =
            lacking.map(|role| format!("no node has the {role} role, so its work waits")).collect();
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
            streams.push(StreamStatus {
                stream: name.to_owned(),
                priority,
                tier,
                rate: loads.get(&stream.id).map_or(0, |load| load.rate),
                reserved: Reservation::held(&stream.spec.reserve, now_ms()),
                collectors: names(&nodes_of(stream, Role::Collector)),
                sink_lag: stream.spec.sinks.keys().map(|sink| lag(reaches, sink)).max().unwrap_or(0),
                rule_lag: if stream.is_checked() { lag(reaches, QUALITY) } else { 0 },
                checking: workers
                    .iter()
                    .map(|worker| worker.report.strain.degradation.checking(priority))
                    .max()
                    .unwrap_or_default(),
                workers: names(&workers),
            });
        }
        let status = |member: &Member| NodeStatus {
            report: member.report.clone(),
            state: if is_live(member) { "up" } else { "gone" }.into(),
        };
        Ok(Status { nodes: members.iter().map(status).collect(), streams, influx: Vec::new(), warnings })
    }

    /// The streams that are large now.
    pub async fn large_streams(&self) -> Result<BTreeSet<StreamId>> {
        let (loads, streams) = (self.catalog.loads().await?, self.catalog.streams());
        let demands = streams.values().map(|stream| demand(stream, &loads, self.thresholds));
        Ok(demands.filter(|demand| demand.tier == Tier::Large).map(|demand| demand.stream).collect())
    }
}

/// How many events a reader is behind the furthest one.
pub fn lag(reaches: &[Reach], reader: &str) -> u64 {
    let own: u64 =
        reaches.iter().filter(|reach| reach.reader == reader).map(|reach| reach.position.events).sum();
    heads(reaches).iter().map(|head| head.events).sum::<u64>().saturating_sub(own)
}
