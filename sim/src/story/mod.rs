//! What happens under one seed: producers send, faults strike, the stream's spec changes, and then all is mended
//! and the [`promises`] are checked.

mod files;
mod harms;
mod plan;
mod producer;
mod promises;
mod server;
mod traps;

use std::io::PipeWriter;
use std::path::Path;
use std::thread::sleep;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use fastrand::Rng;
use files::Sightings;
use lancer_catalog::Claim;
use plan::Plan;
use producer::Sender;
use server::Server;
use tracing::info;

use crate::seeds::Outcome;
use crate::world::{self, Aim, Fault, Fork, Weather};

/// 2026-12-01T09:00:00Z. Stories start shortly before it, so that an hour is merged and marked in most.
const AN_HOUR_ENDS: Duration = Duration::from_secs(1_796_115_600);
/// Once nothing is wrong any more, nothing may take longer than this.
const PATIENCE: Duration = Duration::from_secs(300);

struct Story {
    rng: Rng,
    plan: Plan,
    server: Server,
    senders: Vec<Sender>,
    sightings: Sightings,
    /// The claims of owners that froze right after claiming.
    frozen: Vec<Claim>,
    /// Whether the server's clock has been behind, so that its correction may look like a long stop.
    was_behind: bool,
    /// Whether it has been hours ahead.
    was_ahead: bool,
}

/// Runs a seed in an empty directory, and reports its [`Outcome`].
pub fn tell(seed: u64, dir: &Path, report: PipeWriter) {
    // A table's metadata has its directory's path, which must be the same in every run of a seed.
    std::env::set_current_dir(dir).expect("the directory has just been made");
    let (dir, mut rng) = (Path::new("/proc/self/cwd"), Rng::with_seed(seed));
    world::begin(rng.u64(..), AN_HOUR_ENDS - Duration::from_secs(rng.u64(1..12)));
    let report = &*Box::leak(Box::new(report));
    let finish = move |failure| {
        let (trace, tally) = world::summary();
        _ = serde_json::to_writer(report, &Outcome { failure, trace, tally });
        Fork::exit()
    };
    std::panic::set_hook(Box::new(move |panic| finish(Some(panic.to_string()))));
    // It is not dropped, because that could wait for a thread of a host that is down.
    let story = Story::begin(rng, dir).map(|story| Box::leak(Box::new(story)));
    finish(story.and_then(|story| story.run(seed)).err().map(|failure| format!("{failure:#}")));
}

impl Story {
    fn begin(mut rng: Rng, dir: &Path) -> Result<Self> {
        let plan = Plan::draw(&mut rng, dir)?;
        info!("the stream is {}", plan.spec());
        let server = Server::new(dir.join("server"))?;
        let senders =
            (0..rng.u64(1..=2)).map(|number| Sender::new(number, dir, &mut rng)).collect::<Result<_>>()?;
        Ok(Self {
            rng,
            plan,
            server,
            senders,
            sightings: Sightings::default(),
            frozen: Vec::new(),
            was_behind: false,
            was_ahead: false,
        })
    }

    fn run(&mut self, seed: u64) -> Result<()> {
        self.server.boot(&self.plan);
        self.senders.iter().for_each(Sender::boot);
        self.set_trap(seed)?;
        self.do_harms(seed)?;

        info!("no more is sent, and the disks are mended");
        world::set_weather(Weather::FAIR);
        self.senders.iter().for_each(|sender| sender.host.mend());
        self.server.host.mend();
        self.senders.iter().for_each(Sender::stop_sending);
        self.wait_for_producers().or_else(|complaint| self.make_room_for_dead_letters(complaint))?;
        if self.rng.bool() {
            info!("the server loses power for the last time");
            let steps = self.rng.u32(..20);
            self.server.host.suffer(Fault::PowerCut, Aim::Anything, steps, Duration::from_secs(2));
        } else {
            // What a producer sent just before it died may still be waiting for a stalled thread.
            sleep(Duration::from_secs(5));
        }
        self.check_promises()?;
        world::count(
            "shared decodes",
            self.server.ask(|parts| async move { Ok(parts.collector.runs().reused()) }).unwrap_or(0),
        );
        Ok(())
    }

    fn wait_for_producers(&mut self) -> Result<()> {
        self.wait_until("the producers have not had all their events acknowledged", |story| {
            Ok(story.senders.iter().all(Sender::is_done))
        })
    }

    /// A stream whose dead letters have filled its quota takes no events until an operator acts. Any other stall is a failure.
    fn make_room_for_dead_letters(&mut self, complaint: anyhow::Error) -> Result<()> {
        let is_full = self.server.ask(|parts| async move {
            let stream = parts.stream()?;
            Ok(parts.buffer.letter_bytes(stream.id) >= stream.spec.buffer.quota.bytes)
        });
        ensure!(is_full.unwrap_or(false), complaint);
        info!("dead letters have filled the quota, which is raised");
        world::count("quotas raised", 1);
        self.plan.raise_quota();
        self.server.apply(&self.plan)?;
        self.wait_for_producers()
    }

    /// Does what an operator would: restarts a server that says it is unwell, and boots what is down.
    fn revive(&mut self) -> Result<()> {
        if !self.server.host.is_down() && self.server.is_unwell() {
            info!("the server is unwell, and is restarted");
            self.server.host.suffer(Fault::Kill, Aim::Anything, 0, Duration::ZERO);
        }
        if self.server.host.is_down() {
            self.sightings.look(&self.server.dir, &self.plan).context("after a crash")?;
            self.server.boot(&self.plan);
        }
        self.senders.iter().filter(|sender| sender.host.is_down()).for_each(Sender::boot);
        Ok(())
    }

    fn wait_until(&mut self, complaint: &str, mut holds: impl FnMut(&Self) -> Result<bool>) -> Result<()> {
        let started = std::time::Instant::now();
        loop {
            self.revive()?;
            match holds(self) {
                Ok(true) => return Ok(()),
                Ok(false) if started.elapsed() > PATIENCE => bail!("{complaint}"),
                Err(error) if started.elapsed() > PATIENCE => bail!("{complaint}: {error}"),
                _ => sleep(Duration::from_millis(100).max(started.elapsed() / 4)),
            }
        }
    }
}

/// Runs a host's process on one thread, and on those that it starts for blocking work.
fn block_on<T>(process: impl Future<Output = T>) -> T {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
    runtime.expect("the real system has descriptors to spare").block_on(process)
}
