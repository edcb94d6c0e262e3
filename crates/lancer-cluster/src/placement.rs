//! Which worker has which duty: a pure function of the workers, the loads, and where things are now.
//!
//! It moves as little as it can, since every move reads a few seconds of a stream again.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use lancer_catalog::{Duty, NodeId, Placements};
use lancer_model::cluster::{Role, Tier};
use lancer_model::{Priority, StreamId};

/// What a partition costs with no events, in events a second.
const IDLE_WEIGHT: u64 = 100;

/// What one stream needs.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Demand {
    pub(crate) stream: StreamId,
    pub(crate) priority: Priority,
    pub(crate) tier: Tier,
    /// The measured or the reserved rate, whichever is higher.
    pub(crate) rate: u64,
    pub(crate) partitions: u32,
}

/// Duties that go to one worker together.
struct Piece {
    duties: Vec<Duty>,
    priority: Priority,
    weight: u64,
}

impl Demand {
    fn pieces(&self, role: Role) -> Vec<Piece> {
        let duties: Vec<_> =
            (0..self.partitions).map(|partition| Duty { stream: self.stream, role, partition }).collect();
        let weight = IDLE_WEIGHT + self.rate / u64::from(self.partitions);
        let piece = |duties: &[Duty]| Piece {
            duties: duties.to_vec(),
            priority: self.priority,
            weight: weight * duties.len() as u64,
        };
        duties.chunks(if self.tier == Tier::Small { duties.len() } else { 1 }).map(piece).collect()
    }
}

/// Assigns one role's duties. `capacity` is the rate that a worker is expected to carry.
pub(crate) fn place(
    role: Role,
    workers: &[NodeId],
    demands: &[Demand],
    capacity: u64,
    current: &Placements,
) -> Placements {
    let own =
        if role == Role::Quality { dedicate(workers, demands, capacity, current) } else { BTreeMap::new() };
    let shared: Vec<_> =
        workers.iter().copied().filter(|node| own.values().all(|nodes| !nodes.contains(node))).collect();
    let (apart, together): (Vec<&Demand>, Vec<&Demand>) =
        demands.iter().partition(|demand| own.contains_key(&demand.stream));
    let mut placements =
        spread(together.iter().flat_map(|demand| demand.pieces(role)).collect(), &shared, current);
    for demand in apart {
        placements.extend(spread(demand.pieces(role), &own[&demand.stream], current));
    }
    placements
}

/// Gives large streams workers of their own, by priority, for as long as a worker is left for the rest.
fn dedicate(
    workers: &[NodeId],
    demands: &[Demand],
    capacity: u64,
    current: &Placements,
) -> BTreeMap<StreamId, Vec<NodeId>> {
    let streams_of = |node: NodeId| {
        current
            .iter()
            .filter(move |(duty, at)| duty.role == Role::Quality && **at == node)
            .map(|(duty, _)| duty.stream)
    };
    let held = |demand: &Demand| {
        let is_own = |node: &NodeId| {
            streams_of(*node).next().is_some() && streams_of(*node).all(|stream| stream == demand.stream)
        };
        workers.iter().copied().filter(is_own).collect::<Vec<_>>()
    };
    let mut large: Vec<_> = demands
        .iter()
        .filter(|demand| demand.tier == Tier::Large)
        .map(|demand| (demand, held(demand)))
        .collect();
    large.sort_by_key(|(demand, held)| {
        (demand.priority, held.is_empty(), Reverse(demand.rate), demand.stream)
    });
    let is_all_apart = large.len() == demands.len() && large.len() <= workers.len();
    large.truncate(workers.len().saturating_sub(usize::from(!is_all_apart)));

    // Further workers go to streams that need several, once the shared streams have what they need.
    let shared_rate = demands.iter().map(|demand| demand.rate).sum::<u64>()
        - large.iter().map(|(demand, _)| demand.rate).sum::<u64>();
    let for_shared = if is_all_apart { 0 } else { shared_rate.div_ceil(capacity).max(1) as usize };
    let mut spare = workers.len().saturating_sub(large.len() + for_shared);
    let mut seats = Vec::new();
    for (demand, held) in &mut large {
        let [needed, tolerated] = [demand.rate, 2 * demand.rate]
            .map(|rate| rate.div_ceil(capacity).clamp(1, demand.partitions.into()) as usize);
        let count = held.len().clamp(needed, tolerated).min(1 + spare);
        spare -= count - 1;
        held.truncate(count);
        seats.push(count);
    }

    let mut free: Vec<_> =
        workers.iter().copied().filter(|node| large.iter().all(|(_, held)| !held.contains(node))).collect();
    free.sort_by_cached_key(|node| streams_of(*node).count());
    let mut free = free.into_iter();
    let fill = |((demand, mut held), count): ((&Demand, Vec<NodeId>), usize)| {
        held.extend(free.by_ref().take(count - held.len()));
        (demand.stream, held)
    };
    large.into_iter().zip(seats).map(fill).collect()
}

/// Leaves pieces where they are, gives the others to the least loaded workers, and then evens out large differences.
fn spread(mut pieces: Vec<Piece>, workers: &[NodeId], current: &Placements) -> Placements {
    let now_at = |piece: &Piece| workers.iter().position(|node| current.get(&piece.duties[0]) == Some(node));
    pieces.sort_by_key(|piece| (now_at(piece).is_none(), Reverse(piece.weight), piece.duties[0]));
    let (mut loads, mut homes) = (vec![0; workers.len()], Vec::new());
    let lightest = |loads: &[u64]| (0..loads.len()).min_by_key(|at| loads[*at]);
    for piece in &pieces {
        let Some(home) = now_at(piece).or_else(|| lightest(&loads)) else { return Placements::new() };
        loads[home] += piece.weight;
        homes.push(home);
    }
    // Each move lowers the sum of the loads' squares, so this ends.
    while let Some(to) = lightest(&loads) {
        let is_worth_moving = |at: &usize| {
            let gap = loads[homes[*at]] - loads[to];
            gap > loads[homes[*at]] / 4 && gap >= 2 * pieces[*at].weight
        };
        let best = |at: &usize| (loads[homes[*at]], pieces[*at].priority, pieces[*at].weight);
        let Some(at) = (0..pieces.len()).filter(is_worth_moving).max_by_key(best) else { break };
        loads[homes[at]] -= pieces[at].weight;
        loads[to] += pieces[at].weight;
        homes[at] = to;
    }
    pieces
        .iter()
        .zip(homes)
        .flat_map(|(piece, home)| piece.duties.iter().map(move |duty| (*duty, workers[home])))
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Thresholds;

    const TIERS: Thresholds = Thresholds { medium: 1000, large: 10_000 };

    fn demand(id: i64, priority: Priority, rate: u64, partitions: u32) -> Demand {
        Demand { stream: StreamId(id), priority, tier: TIERS.tier_of(rate), rate, partitions }
    }

    fn plan(workers: &[i64], demands: &[Demand], current: &Placements) -> Placements {
        place(
            Role::Quality,
            &Vec::from_iter(workers.iter().copied().map(NodeId)),
            demands,
            TIERS.large,
            current,
        )
    }

    /// The streams of each worker, as sorted text.
    fn shape(placements: &Placements) -> String {
        let mut by_node = BTreeMap::<_, String>::new();
        placements
            .iter()
            .for_each(|(duty, node)| *by_node.entry(node).or_default() += &duty.stream.0.to_string());
        let mut all: Vec<_> = by_node.into_values().collect();
        all.sort();
        all.join(" ")
    }

    #[test]
    fn large_streams_get_workers_of_their_own_by_priority() {
        let demands = [
            demand(1, Priority::P2, 40_000, 4),
            demand(2, Priority::P0, 10_000, 2),
            demand(3, Priority::P1, 5, 2),
        ];
        let mut current = Placements::new();
        for (workers, expected) in [
            (1, "11112233"),
            (2, "111133 22"),
            (3, "1111 22 33"),
            (4, "11 11 22 33"),
            (9, "1 1 1 1 22 33"),
            (2, "111133 22"),
        ] {
            current = plan(&Vec::from_iter(0..workers), &demands, &current);
            assert_eq!(shape(&current), expected, "{workers} workers");
        }
    }

    #[test]
    fn a_new_worker_takes_a_share_and_a_lost_one_moves_only_its_own() {
        let demands: Vec<_> =
            (0..90).map(|id| demand(id, [Priority::P0, Priority::P2][id as usize % 2], 10, 1)).collect();
        let two = plan(&[1, 2], &demands, &Placements::new());
        let three = plan(&[1, 2, 3], &demands, &two);
        let moved: Vec<_> = three.iter().filter(|(duty, node)| two[duty] != **node).collect();
        assert!((24..=30).contains(&moved.len()) && moved.iter().all(|(_, node)| node.0 == 3), "{moved:?}");
        let after = plan(&[2, 3], &demands, &three);
        assert!(three.iter().all(|(duty, node)| node.0 == 1 || after[duty] == *node));
    }

    #[test]
    fn every_duty_has_a_live_worker_and_a_plan_comes_to_rest() {
        let mut current = Placements::new();
        for seed in 0..2000 {
            let mut random = fastrand::Rng::with_seed(seed);
            let workers: Vec<_> = (0..6).filter(|node| *node == seed as i64 % 6 || random.bool()).collect();
            let demands: Vec<_> = (0..random.i64(..8).rem_euclid(8))
                .map(|id| {
                    demand(
                        id,
                        [Priority::P0, Priority::P1, Priority::P2][random.usize(..3)],
                        1 << random.u32(..17),
                        1 + id as u32 % 5,
                    )
                })
                .collect();
            current = plan(&workers, &demands, &current);
            assert_eq!(
                current.len() as u32,
                demands.iter().map(|demand| demand.partitions).sum::<u32>(),
                "seed {seed}"
            );
            assert!(current.values().all(|node| workers.contains(&node.0)), "seed {seed}");
            let next = plan(&workers, &demands, &current);
            assert_eq!(plan(&workers, &demands, &next), next, "seed {seed}");
        }
    }
}
