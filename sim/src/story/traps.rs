//! Faults that need several things to coincide, which chance brings about once in thousands of seeds. One seed in eight
//! arranges one of them before its other harms.

use std::thread::sleep;
use std::time::Duration;

use anyhow::Result;
use tracing::info;

use super::Story;
use super::plan::WINDOW_SECONDS;
use crate::world::{self, Aim, Fault, Weather};

const SPOOL: Aim = Aim::Syncs(".spool");
/// Work piles up behind each fsync, and a commit takes long enough for something to come between its steps.
const SLOW: Weather = Weather { longest_sync: Duration::from_secs(1), ..Weather::FAIR };
const PATIENCE: Duration = Duration::from_secs(3);

impl Story {
    pub(super) fn set_trap(&mut self, seed: u64) -> Result<()> {
        if seed % 8 != 4 {
            return Ok(());
        }
        sleep(Duration::from_secs(1));
        if self.plan.has_rules() && !self.plan.is_cramped {
            self.add_a_rule_unheard();
        }
        match seed / 8 % 3 {
            // Only a small quota starts segments often. The other traps take so long that dead letters would fill it.
            _ if self.plan.is_cramped => (0..2).try_for_each(|_| self.lose_a_segments_name())?,
            0 => (0..8).try_for_each(|_| self.tear_spools())?,
            1 => self.lose_pages_of_spools()?,
            _ => (0..3).for_each(|_| self.hold_back_a_clean_up()),
        }
        world::set_weather(Weather::FAIR);
        world::count("traps", 1);
        self.revive()
    }

    /// Power fails while a write of several batches is unsynced, so a later one may outlast an earlier one.
    fn tear_spools(&mut self) -> Result<()> {
        world::set_weather(SLOW);
        for host in Vec::from_iter(self.senders.iter().map(|sender| sender.host)) {
            info!("{host:?} loses power in a write to its spool");
            host.suffer(Fault::PowerCut, SPOOL, self.rng.u32(1..4), PATIENCE);
            self.revive()?;
        }
        Ok(())
    }

    /// A producer dies before it hears that an fsync has failed. The next one can read pages that no disk has.
    fn lose_pages_of_spools(&mut self) -> Result<()> {
        for host in Vec::from_iter(self.senders.iter().map(|sender| sender.host)) {
            info!("{host:?} is killed in a failing fsync of its spool, and later loses power");
            host.set_unplugged(true);
            host.suffer(Fault::FailedSync, SPOOL, 0, PATIENCE);
            host.suffer(Fault::Kill, Aim::Anything, 0, PATIENCE);
            self.revive()?;
            host.suffer(Fault::PowerCut, SPOOL, 1, PATIENCE);
            host.set_unplugged(false);
            host.mend();
            self.revive()?;
        }
        Ok(())
    }

    /// The server dies before it syncs a new segment's name. The next one acknowledges batches in that segment, and loses power.
    fn lose_a_segments_name(&mut self) -> Result<()> {
        let host = self.server.host;
        info!("{host:?} is killed as it syncs the directory of partition 0, and later loses power");
        host.suffer(Fault::Kill, Aim::Syncs("/0"), 0, PATIENCE);
        self.revive()?;
        host.suffer(Fault::PowerCut, Aim::Syncs(".seg"), self.rng.u32(3..10), PATIENCE);
        self.revive()
    }

    /// Another node adds a rule, and this node does not hear of the change until the rule's first window is over.
    fn add_a_rule_unheard(&mut self) {
        self.plan.change(&mut self.rng);
        info!("elsewhere, the stream becomes {}", self.plan.spec());
        _ = self.server.apply_elsewhere(&self.plan);
        sleep(Duration::from_secs(2 * WINDOW_SECONDS + 1));
    }

    /// A new owner looks for its predecessors' hidden files only once it has been replaced itself.
    fn hold_back_a_clean_up(&mut self) {
        let (host, delay) = (self.server.host, Duration::from_millis(self.rng.u64(1000..6000)));
        info!("a second owner's listings take {delay:?}");
        world::set_weather(Weather::FAIR);
        host.delay_listings(Some(delay));
        self.server.start_rival(delay + Duration::from_secs(2));
        sleep(Duration::from_millis(200));
        host.delay_listings(None);
        sleep(delay - Duration::from_millis(800));
        world::set_weather(SLOW);
        sleep(Duration::from_secs(3));
    }
}
