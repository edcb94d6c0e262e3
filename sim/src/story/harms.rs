//! What goes wrong in a story. Each seed has only a few kinds of harm, so that it meets those often and close together.

use std::thread::sleep;
use std::time::Duration;

use anyhow::Result;
use tracing::info;

use super::Story;
use crate::world::{self, Aim, Fault, Host, Weather};

const SERVERS_AIMS: [Aim; 8] = {
    use Aim::*;
    [Anything, Anything, Anything, Directories, Files(".seg"), Files("-wal"), Files(".tmp"), Files("/0")]
};
const PRODUCERS_AIMS: [Aim; 4] = [Aim::Anything, Aim::Anything, Aim::Directories, Aim::Files("acked")];

#[derive(Debug, Clone, Copy)]
enum Harm {
    ServersDisk,
    ProducersDisk,
    CutConnection,
    ClockJump,
    /// The clock is hours or weeks out for some seconds.
    WrongClock,
    /// The spec changes, and the server may hear of that only later.
    Change,
    /// The stream gains partitions while producers are waiting for acknowledgements that never come.
    Growth,
    SecondOwner,
    /// A node takes over a channel, and freezes until the story's end.
    FrozenOwner,
}

impl Story {
    pub(super) fn do_harms(&mut self, seed: u64) -> Result<()> {
        use Harm::*;
        let all = [
            ServersDisk,
            ServersDisk,
            ServersDisk,
            ProducersDisk,
            ProducersDisk,
            CutConnection,
            ClockJump,
            WrongClock,
            Change,
            SecondOwner,
            FrozenOwner,
        ];
        let mut harms = [(); 3].map(|()| self.pick(all));
        // By the seed alone, so that the seeds which tests name keep their stories.
        if seed % 5 < 2 {
            harms[0] = Growth;
        }
        let weather = Weather {
            stall_odds: self.pick([0, 0, 500, 50]),
            longest_sync: Duration::from_millis(self.pick([10, 10, 100, 1000])),
        };
        info!("{weather:?}");
        world::set_weather(weather);
        for _ in 0..self.rng.u32(1..6) {
            sleep(Duration::from_millis(self.pick([0, 30, 300, 1500])));
            if self.plan.erases && self.rng.bool() {
                info!("an erasure begins");
                self.server.start_erasure();
            }
            let harm = self.pick(harms);
            info!("{harm:?}");
            self.do_harm(harm, weather)?;
            self.revive()?;
        }
        Ok(())
    }

    fn pick<T: Copy, const COUNT: usize>(&mut self, choices: [T; COUNT]) -> T {
        choices[self.rng.usize(..COUNT)]
    }

    fn do_harm(&mut self, harm: Harm, weather: Weather) -> Result<()> {
        let sender = self.senders[self.rng.usize(..self.senders.len())].host;
        match harm {
            Harm::ServersDisk => {
                // A steady flow of events would soon sync what recovery has left unsynced.
                let is_quiet = self.rng.u32(..4) == 0;
                let aim = self.pick(SERVERS_AIMS);
                self.harm_disk(self.server.host, aim, 160, is_quiet)?;
            }
            Harm::ProducersDisk => {
                // Its spool matters most while nothing gets through.
                let (aim, is_quiet) = (self.pick(PRODUCERS_AIMS), self.rng.bool());
                self.harm_disk(sender, aim, 60, is_quiet)?;
            }
            Harm::CutConnection => sender.disconnect(),
            Harm::ClockJump => {
                let seconds = self.rng.i64(-10..30);
                self.was_behind |= seconds < 0;
                self.server.host.shift_clock(seconds);
            }
            Harm::WrongClock => {
                let seconds = self.pick([8 * 3600, 40 * 86_400, -8 * 3600]);
                self.was_ahead |= seconds > 0;
                self.was_behind |= seconds < 0;
                self.server.host.shift_clock(seconds);
                sleep(Duration::from_millis(self.rng.u64(..8000)));
                self.server.host.shift_clock(-seconds);
            }
            Harm::Change => {
                self.plan.change(&mut self.rng);
                info!("the stream becomes {}", self.plan.spec());
                _ = if self.rng.bool() {
                    self.server.apply(&self.plan)
                } else {
                    self.server.apply_elsewhere(&self.plan)
                };
            }
            Harm::Growth => self.grow(weather),
            Harm::SecondOwner => {
                world::set_weather(Weather { stall_odds: self.pick([0, 100, 20]), ..weather });
                self.server.start_rival(Duration::from_millis(self.rng.u64(200..6000)));
                sleep(Duration::from_millis(self.rng.u64(..6000)));
                world::set_weather(weather);
            }
            Harm::FrozenOwner => self.frozen.extend(self.server.claim("lake")),
        }
        Ok(())
    }

    /// Slow fsyncs keep batches unacknowledged. They are cut off after they are stored, and sent again after the growth.
    fn grow(&mut self, weather: Weather) {
        world::set_weather(Weather { longest_sync: Duration::from_secs(1), ..weather });
        sleep(Duration::from_millis(self.rng.u64(..1000)));
        for sender in &self.senders {
            sender.host.set_unplugged(true);
            sender.host.disconnect();
        }
        self.plan.grow(&mut self.rng);
        info!("the stream becomes {}", self.plan.spec());
        world::count("growths", self.server.apply(&self.plan).is_ok().into());
        self.senders.iter().for_each(|sender| sender.host.set_unplugged(false));
        world::set_weather(weather);
    }

    /// What a failed fsync or a kill has left undone shows only at a power cut, and so one often follows.
    /// If it `is_quiet`, no producer gets through after the first fault.
    fn harm_disk(&mut self, host: Host, aim: Aim, most_steps: u32, is_quiet: bool) -> Result<()> {
        use Fault::*;
        let full = Full(self.rng.u64(..20_000));
        let faults = self
            .pick::<&[Fault], 8>([
                &[PowerCut],
                &[Kill],
                &[FailedSync],
                &[full],
                &[Kill, PowerCut],
                &[Kill, PowerCut],
                &[FailedSync, Kill, PowerCut],
                &[full, PowerCut],
            ])
            .to_vec();
        for (at, fault) in faults.into_iter().enumerate() {
            let (aim, most_steps) = match (at, fault, aim) {
                (0, _, Aim::Anything) => (aim, most_steps),
                (0, ..) => (aim, 8),
                (_, Kill, _) => (Aim::Anything, 4),
                _ => (Aim::Anything, most_steps / 2),
            };
            host.suffer(fault, aim, self.rng.u32(..most_steps), Duration::from_secs(3));
            info!("{host:?}: {fault:?} at {aim:?}");
            self.senders.iter().for_each(|sender| sender.host.set_unplugged(is_quiet));
            self.revive()?;
        }
        self.senders.iter().for_each(|sender| sender.host.set_unplugged(false));
        if self.rng.bool() {
            sleep(Duration::from_millis(self.pick([0, 1000])));
            host.mend();
        }
        Ok(())
    }
}
