//! The leader's work: measuring streams, and storing the placement that follows.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use lancer_catalog::{Catalog, Load, Member, Placements, Position, Reach, Result};
use lancer_model::cluster::{Reservation, Role};
use lancer_model::{Stream, StreamId, now_ms};

use crate::Thresholds;
use crate::placement::{Demand, place};

const MEASURE_INTERVAL: Duration = Duration::from_secs(5);

#[derive(Default)]
pub(crate) struct Planner {
    loads: HashMap<StreamId, Load>,
    /// How far each partition had been read at the last measurement.
    last: Option<(Instant, HashMap<StreamId, Vec<Position>>)>,
}

impl Planner {
    pub(crate) async fn measure(&mut self, catalog: &Catalog, thresholds: Thresholds) -> Result<()> {
        if self.last.as_ref().is_some_and(|(at, _)| at.elapsed() < MEASURE_INTERVAL) {
            return Ok(());
        }
        let heads: HashMap<_, _> =
            catalog.reaches().await?.iter().map(|(stream, reaches)| (*stream, heads(reaches))).collect();
        self.loads = catalog.loads().await?;
        let mut changed = Vec::new();
        for (stream, now) in &heads {
            let Some((at, before)) = self.last.as_ref().and_then(|(at, all)| Some((at, all.get(stream)?)))
            else {
                continue;
            };
            // A reader that is catching up covers more of the log's time than has passed.
            let rate = |(now, before): (&Position, &Position)| {
                let passed_ms = at.elapsed().as_millis() as i64;
                let ms = if before.clock_ms == 0 {
                    passed_ms
                } else {
                    passed_ms.max(now.clock_ms - before.clock_ms)
                };
                now.events.saturating_sub(before.events) * 1000 / ms as u64
            };
            let load = self.loads.get(stream).copied().unwrap_or_default();
            let next = thresholds.follow(load, now.iter().zip(before).map(rate).sum(), now_ms());
            changed.extend((self.loads.insert(*stream, next) != Some(next)).then_some((*stream, next)));
        }
        self.last = Some((Instant::now(), heads));
        if changed.is_empty() { Ok(()) } else { catalog.store_loads(&changed).await }
    }

    pub(crate) async fn plan(
        &self,
        catalog: &Catalog,
        thresholds: Thresholds,
        live: &[Member],
    ) -> Result<()> {
        let (streams, current, mut new) = (catalog.streams(), catalog.placements(), Placements::new());
        for role in [Role::Collector, Role::Quality] {
            let workers: Vec<_> = live
                .iter()
                .filter(|member| member.report.roles.contains(&role))
                .map(|member| member.id)
                .collect();
            let wanting =
                streams.values().filter(|stream| role == Role::Collector || !stream.rules.is_empty());
            let demands: Vec<_> = wanting.map(|stream| demand(stream, &self.loads, thresholds)).collect();
            new.extend(place(role, &workers, &demands, thresholds.large, &current));
        }
        if new == *current { Ok(()) } else { catalog.place(&current, &new).await }
    }
}

pub(crate) fn demand(stream: &Stream, loads: &HashMap<StreamId, Load>, thresholds: Thresholds) -> Demand {
    let load = loads.get(&stream.id).copied().unwrap_or_default();
    let reserved = Reservation::held(&stream.spec.reserve, now_ms()).min(u32::MAX.into());
    Demand {
        stream: stream.id,
        priority: stream.spec.priority,
        tier: load.tier.max(thresholds.tier_of(reserved)),
        rate: load.rate.max(reserved),
        partitions: stream.partitions(),
    }
}

/// For each partition, the checkpoint of the reader that has come furthest.
pub(crate) fn heads(reaches: &[Reach]) -> Vec<Position> {
    let mut heads = vec![
        Position::default();
        reaches.iter().map(|reach| reach.partition as usize + 1).max().unwrap_or(0)
    ];
    for reach in reaches {
        let head = &mut heads[reach.partition as usize];
        *head = reach.position.max(*head);
    }
    heads
}
