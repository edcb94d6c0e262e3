//! What goes wrong. Each target has one fault at a time, and the targets' faults overlap.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::Write;
use std::sync::atomic::Ordering::SeqCst;
use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::Result;
use fastrand::Rng;
use rustix::process::Signal;

use super::network::{self, KAFKA, POSTGRES};
use super::node::Node;
use super::site::{MAX_SKEW_SECONDS, Shape, Site};
use super::{backups, eventually, gauges};
use crate::services::{self, kafka, postgres};

/// What an operator does meanwhile. These are counted beside the faults.
pub const CHORES: [&str; 2] = ["growths", "backups restored and checked"];
const MOST_PARTITIONS: u32 = 8;

#[derive(Clone, Copy)]
enum Target<'a> {
    /// A server or the agent.
    Node(&'a Node),
    Disk,
    Kafka,
    Postgres,
    Partitions,
    Backups,
}

/// Inflicts faults for so long, and returns how many there were of each kind.
pub fn inflict(site: &Site, seed: u64, length: Duration) -> Result<BTreeMap<&'static str, usize>> {
    // Each with the longest rest between its faults, in seconds.
    let mut targets = vec![(Target::Node(&site.agent), 8.0), (Target::Disk, 60.0)];
    let rest = if site.shape == Shape::Cluster { 12.0 } else { 3.0 };
    targets.extend(site.servers.iter().map(|server| (Target::Node(server), rest)));
    if site.shape == Shape::Cluster {
        targets.extend([(Target::Kafka, 90.0), (Target::Postgres, 120.0)]);
    } else {
        targets.push((Target::Backups, 40.0));
    }
    // Early, so that memory has time to level off afterwards.
    targets.push((Target::Partitions, length.as_secs_f64() / 12.0));
    let (diary, started, mut rng) =
        (File::create(site.logs.join("faults.log"))?, Instant::now(), Rng::with_seed(seed));
    let torment = |target: Target<'_>, rest: f64, mut rng: Rng| {
        let mut kinds = Vec::new();
        loop {
            sleep(Duration::from_secs_f64(rest * rng.f64()).min(length.saturating_sub(started.elapsed())));
            let is_grown =
                matches!(target, Target::Partitions) && site.partitions.load(SeqCst) == MOST_PARTITIONS;
            if started.elapsed() >= length || is_grown {
                return anyhow::Ok(kinds);
            }
            let began = jiff::Timestamp::now();
            let is_spared = started.elapsed() >= gauges::mortal_for(site.shape, length);
            let kind = target.suffer(site, is_spared, &mut rng)?;
            let name = if let Target::Node(node) = target { &node.name } else { "" };
            (&diary).write_all(
                format!("{began:.3} to {:.3}: {kind} {name}\n", jiff::Timestamp::now()).as_bytes(),
            )?;
            kinds.push(kind);
        }
    };
    std::thread::scope(|scope| {
        let spawn = |(target, rest)| {
            let rng = rng.fork();
            scope.spawn(move || torment(target, rest, rng))
        };
        let mut counts = BTreeMap::new();
        for thread in Vec::from_iter(targets.into_iter().map(spawn)) {
            let kinds = thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))?;
            kinds.into_iter().for_each(|kind| *counts.entry(kind).or_default() += 1);
        }
        Ok(counts)
    })
}

impl Target<'_> {
    /// Has one fault, until it is over, and returns its kind.
    fn suffer(self, site: &Site, spares_first_server: bool, rng: &mut Rng) -> Result<&'static str> {
        // Most are brief, and some outlast a lease.
        let lasting = Duration::from_secs_f64(if rng.u32(..12) == 0 { 14.0 } else { 2.0 } * rng.f64());
        let wait = || sleep(lasting);
        match self {
            Self::Node(node) => {
                node.revive()?;
                let may_die = !(spares_first_server && node.name == site.servers[0].name);
                let has_services = site.shape == Shape::Cluster && node.name != site.agent.name;
                match rng.u32(..if has_services { 12 } else { 8 }) {
                    0..3 if may_die => {
                        node.stop(Signal::KILL)?;
                        wait();
                        node.start().map(|()| "kills")
                    }
                    0..4 => {
                        node.signal(Signal::STOP)?;
                        wait();
                        node.signal(Signal::CONT).map(|()| "pauses")
                    }
                    4..6 => {
                        node.set_clock(rng.i64(-MAX_SKEW_SECONDS..MAX_SKEW_SECONDS)).map(|()| "clock jumps")
                    }
                    6..8 => network::unplugged(&node.name, wait).map(|()| "partitions"),
                    8..10 => network::unanswered(KAFKA, &node.address, wait).map(|()| "one-way partitions"),
                    _ => network::unanswered(POSTGRES, &node.address, wait).map(|()| "one-way partitions"),
                }
            }
            Self::Backups => backups::take_and_check(site).map(|()| CHORES[1]),
            Self::Partitions => {
                site.partitions.fetch_add(1, SeqCst);
                eventually("more partitions", || site.apply(&site.spec())).map(|()| CHORES[0])
            }
            Self::Disk => {
                let path = site.disk.join("ballast");
                let (mut ballast, block) = (File::create(&path)?, vec![0; 1 << 20]);
                while ballast.write(&block).is_ok() {}
                sleep(3 * lasting);
                Ok(fs::remove_file(path).map(|()| "full disks")?)
            }
            Self::Kafka => {
                let (dir, id) = (site.dir.join("kafka"), rng.usize(..3));
                services::stop(&dir, &format!("broker-{id}"), Signal::KILL)?;
                wait();
                kafka::start(&dir, id..id + 1, &[]).map(|()| "brokers killed")
            }
            Self::Postgres => {
                services::stop(&site.dir.join("postgres"), postgres::NAME, Signal::QUIT)?;
                wait();
                postgres::start(&site.dir.join("postgres")).map(|()| "crashes of PostgreSQL")
            }
        }
    }
}
