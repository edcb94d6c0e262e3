//! Seeded traffic of a healthy service, as one summary a minute, and the faults that can be put into it.
//!
//! Rows come from people by day, from machines all day, and from batch jobs. Each of the three has its own mix.

use std::f64::consts::TAU;

use super::dice::Dice;
use crate::stream::{Field, MAX_VALUES, Share, Summary};

pub const DAY: i64 = 1440;
/// The most rows whose fields are counted, and the most whose values are.
const SAMPLES: (f64, f64) = (20_000.0, 1000.0);
const PLATFORMS: [&str; 6] = ["web", "ios", "android", "server", "tv", "watch"];
const CAUSES: [&str; 12] = [
    "cache", "queue", "ledger", "index", "mail", "search", "cart", "stock", "tax", "fraud", "media", "login",
];
const VERBS: [&str; 8] =
    ["refused", "dropped", "expired", "locked", "closed", "stalled", "crashed", "aborted"];

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Fault {
    Halved,
    Silence,
    Nulls,
    Cents,
    Errors,
    NewValue,
    Vanished,
    NewPattern,
    ServerErrors,
}

/// What the rows of one source are like.
#[derive(Debug, Clone, Default)]
struct Mix {
    null_users: f64,
    null_coupons: f64,
    errors: f64,
    platforms: [f64; 6],
    /// The natural logarithms of the typical amount and latency.
    logs: [f64; 2],
}

#[derive(Debug, Clone)]
struct Job {
    period: i64,
    start: i64,
    length: i64,
    /// Its rows in this run, as a multiple of the stream's rate by day.
    size: f64,
    usual_size: f64,
    next: i64,
    mix: Mix,
}

#[derive(Debug, Clone)]
pub struct Traffic {
    dice: Dice,
    /// Minutes since a Monday's midnight.
    pub minute: i64,
    rate: f64,
    night: f64,
    /// For office hours, the minutes in which traffic grows by a factor of e in the morning.
    ramp: Option<f64>,
    weekend: f64,
    weekly_growth: f64,
    /// The mean number of rows that come together and are alike.
    clump: f64,
    /// The deviations of the logarithm of the rate: from minute to minute, and over about a quarter of an hour.
    noise: (f64, f64),
    /// Where the rate has wandered over minutes and over days, and where the error rate has.
    drifts: [f64; 3],
    bursts_a_day: f64,
    /// What a burst adds now, as a multiple of the rate, and how much of it is left a minute later.
    burst: (f64, f64),
    /// The minutes that are left of a blip of errors, its size, and its message.
    blip: (u32, f64, usize),
    jobs: Vec<Job>,
    people: Mix,
    machines: Mix,
    spreads: [f64; 2],
    deploys_a_day: f64,
    deploy: (u32, i64),
    /// The days between marketing campaigns, whose names are plain words, if the stream has them.
    campaign_days: Option<i64>,
    messages: Vec<(u64, String)>,
    /// The rows that were expected in the last minute, without a fault.
    pub expected: f64,
    pub summary: Summary,
}

impl Traffic {
    pub fn new(seed: u64, rate: f64) -> Self {
        let mut dice = Dice::new(seed);
        let errors = dice.log_between(0.002, 0.05);
        let people = Mix {
            null_users: 0.01,
            null_coupons: dice.between(0.5, 0.95),
            errors,
            platforms: [dice.between(0.2, 0.5), 0.35, 0.25, 0.0, 1e-3, 1e-6],
            logs: [dice.between(2.0, 5.0), dice.between(3.0, 6.0)],
        };
        let other = |dice: &mut Dice, null_users, platforms| Mix {
            null_users,
            null_coupons: dice.between(0.8, 1.0),
            errors: errors * dice.log_between(0.3, 3.0),
            platforms,
            logs: people.logs.map(|log| log + dice.between(-2.0, 2.0)),
        };
        let null_users = dice.log_between(0.01, 0.3);
        let machines = other(&mut dice, null_users, [0.8, 0.1, 0.1, 0.0, 1e-3, 1e-6]);
        let mut jobs = Vec::new();
        for (chance, period, longest) in [(0.15, 15, 2), (0.3, 60, 6), (0.5, DAY, 90), (0.15, 7 * DAY, 120)] {
            if dice.chance(chance) {
                let null_users = if dice.chance(0.5) { 1.0 } else { 0.01 };
                let mix = other(&mut dice, null_users, [0.0, 0.0, 0.0, 1.0, 0.0, 0.0]);
                let start = dice.between(0.0, period.min(300) as f64) as i64;
                let length = dice.log_between(1.0, longest as f64 + 1.0) as i64;
                let size = dice.log_between(0.2, 10.0);
                jobs.push(Job { period, start, length, size, usual_size: size, next: start, mix });
            }
        }
        let messages = (0..600).map(|number: usize| {
            let (cause, verb, user) = (CAUSES[number % 12], VERBS[number / 12 % 8], VERBS[number / 96]);
            let text = format!("{cause} {verb} the call and {cause}s {user} after 31 ms");
            (lancer_patterns::shape_hash(&text), text)
        });
        Self {
            minute: dice.between(0.0, 7.0 * DAY as f64) as i64,
            rate,
            night: [0.002, 0.02, 0.15, 0.4, 0.9][dice.between(0.0, 5.0) as usize],
            ramp: dice.chance(0.4).then(|| dice.between(15.0, 60.0)),
            weekend: dice.log_between(0.15, 1.4),
            weekly_growth: dice.between(-0.02, 0.1),
            clump: dice.log_between(1.0, 4.0),
            noise: (dice.log_between(0.01, 0.1), dice.log_between(0.02, 0.1)),
            drifts: [0.0; 3],
            bursts_a_day: dice.log_between(0.1, 4.0),
            burst: (0.0, 0.0),
            blip: (0, 0.0, 0),
            jobs,
            machines,
            spreads: [dice.between(0.4, 1.4), dice.between(0.5, 1.5)],
            people,
            deploys_a_day: dice.log_between(0.1, 3.0),
            deploy: (0, -30 * DAY),
            campaign_days: dice.chance(0.1).then(|| dice.between(2.0, 10.0) as i64),
            messages: messages.collect(),
            expected: 0.0,
            summary: Summary::default(),
            dice,
        }
    }

    /// How busy people are, from 0 to about 1.
    fn season(&self) -> f64 {
        let time = (self.minute % DAY) as f64;
        let step = |at: f64, width: f64| 1.0 / (1.0 + ((at - time) / width).exp());
        let day = match self.ramp {
            Some(ramp) => step(510.0, ramp) * (1.0 - step(1080.0, ramp)),
            None => (0.5 - 0.5 * (TAU * (time - 240.0) / DAY as f64).cos()).powf(1.5),
        };
        let lunch = 1.0 - 0.25 * (-((time - 750.0) / 40.0).powi(2)).exp();
        let weight = |day: i64| if day.rem_euclid(7) >= 5 { self.weekend } else { 1.0 };
        let (today, turn) = (self.minute / DAY, step(180.0, 30.0));
        day * lunch * (weight(today - 1) * (1.0 - turn) + weight(today) * turn)
    }

    /// Moves on a minute, and returns the rates of people, machines and each job.
    fn advance(&mut self) -> Vec<f64> {
        self.minute += 1;
        let (season, dice) = (self.season(), &mut self.dice);
        let wander = [(15.0, self.noise.1), (1440.0, 0.12), (30.0, 0.3)];
        for (drift, (minutes, deviation)) in self.drifts.iter_mut().zip(wander) {
            *drift += -*drift / minutes + deviation * f64::sqrt(2.0 / minutes) * dice.normal();
        }
        self.burst.0 *= self.burst.1;
        if dice.chance(self.bursts_a_day / DAY as f64) {
            let size = 0.5 * dice.between(1e-3, 1.0).powf(-1.0 / 1.5);
            self.burst = (self.burst.0 + size, (-1.0 / dice.log_between(1.0, 30.0)).exp());
        }
        self.blip.0 = self.blip.0.saturating_sub(1);
        if dice.chance(1.0 / DAY as f64) {
            self.blip = (1 + u32::from(dice.chance(0.3)), dice.log_between(2.0, 20.0), dice.zipf(600));
        }
        if dice.chance(self.deploys_a_day / DAY as f64) {
            self.deploy = (self.deploy.0 + 1, self.minute);
        }
        let growth = self.weekly_growth * self.minute as f64 / (7 * DAY) as f64;
        let rate = self.rate * (growth + self.drifts[0] + self.drifts[1]).exp();
        let people = (1.0 - self.night) * season + self.night * 0.5;
        let mut rates = vec![rate * people * (1.0 + self.burst.0), rate * self.night * 0.5];
        for job in &mut self.jobs {
            while self.minute >= job.next + job.length {
                job.start += job.period;
                job.next = job.start + dice.between(0.0, (job.period as f64 / 40.0).min(15.0)) as i64;
                job.size = job.usual_size * (0.2 * dice.normal()).exp();
            }
            rates.push(if self.minute >= job.next { self.rate * growth.exp() * job.size } else { 0.0 });
        }
        rates
    }

    /// Fills the summary of the next minute, and returns its rows.
    pub fn next(&mut self, fault: Option<Fault>) -> u64 {
        let rates = self.advance();
        self.expected = rates.iter().sum();
        let mut mix = Mix::default();
        let sources = [&self.people, &self.machines].into_iter().chain(self.jobs.iter().map(|job| &job.mix));
        let mut numbers = [Vec::new(), Vec::new()];
        for (source, rate) in sources.zip(rates).filter(|(_, rate)| *rate > 0.0) {
            let part = rate / self.expected;
            mix.null_users += part * source.null_users;
            mix.null_coupons += part * source.null_coupons;
            mix.errors += part * source.errors;
            (0..6).for_each(|at| mix.platforms[at] += part * source.platforms[at]);
            (0..2).for_each(|at| numbers[at].push((part, source.logs[at])));
        }
        let kept = match fault {
            Some(Fault::Halved) => 0.5,
            Some(Fault::Silence) => 0.0,
            _ => 1.0,
        };
        let mean = self.expected * kept * (self.noise.0 * self.dice.normal()).exp();
        let rows = self.dice.clumped(mean, self.clump);
        self.summarise(rows, mix, numbers, fault);
        rows
    }

    fn summarise(
        &mut self,
        rows: u64,
        mut mix: Mix,
        mut numbers: [Vec<(f64, f64)>; 2],
        fault: Option<Fault>,
    ) {
        let (seen, sample) = ((rows as f64).min(SAMPLES.0) as u64, (rows as f64).min(SAMPLES.1) as u64);
        let mut fields = std::mem::take(&mut self.summary.fields);
        self.summary = Summary { rows: seen, ..Summary::default() };
        if rows == 0 {
            return;
        }
        let (dice, clump, is) = (&mut self.dice, self.clump, |other| fault == Some(other));
        let usual_errors = mix.errors * self.drifts[2].exp();
        let errors = usual_errors * if self.blip.0 > 0 { self.blip.1 } else { 1.0 };
        let errors = dice.share(seen, errors * if is(Fault::Errors) { 10.0 } else { 1.0 }, clump);
        let failing = if is(Fault::ServerErrors) { 10.0 } else { 1.0 } * 0.5 * usual_errors;
        let failed = dice.share(seen, failing * if self.blip.0 > 0 { self.blip.1 } else { 1.0 }, clump);
        self.summary.errors = Share { hits: errors, of: seen };
        self.summary.server_errors = Share { hits: failed, of: seen };

        let sampled_errors = (errors * sample).div_ceil(seen).min(60);
        let mut left = sampled_errors;
        while left > 0 {
            let count = dice.clump(clump).min(left);
            let is_blip = self.blip.0 > 0 && dice.chance(1.0 - 1.0 / self.blip.1);
            let (shape, text) = &self.messages[if is_blip { self.blip.2 } else { dice.zipf(600) }];
            self.summary.messages.entry(*shape).or_insert_with(|| (text.clone(), 0)).1 += count;
            left -= count;
        }
        if is(Fault::NewPattern) {
            (0..dice.share(sample, 0.02, clump))
                .for_each(|_| self.summary.add_message("no space left on device"));
        }

        let mut put = |name: &str, present: u64, fill: &mut dyn FnMut(&mut Field)| {
            if !fields.contains_key(name) {
                fields.insert(name.to_owned(), Field::default());
            }
            let field = fields.get_mut(name).unwrap();
            field.present = present;
            fill(field);
        };
        let nulls = if is(Fault::Nulls) { 0.39 + 0.61 * mix.null_users } else { mix.null_users };
        let nulls = nulls * (0.1 * dice.normal()).exp();
        let users = seen - dice.share(seen, nulls, clump);
        put("user_id", users, &mut |field| {
            field.has_many_values = users > MAX_VALUES as u64;
            let ids = if field.has_many_values { 0 } else { users };
            field.values = (0..ids).map(|_| (format!("u{}", dice.zipf(1_000_000)), 1)).collect();
        });
        let coupons = seen - dice.share(seen, mix.null_coupons, clump);
        put("coupon", coupons, &mut |field| field.has_many_values = true);
        let mut choose = |name, values: &[(&str, f64)]| {
            put(name, seen, &mut |field| dice.values(&mut field.values, sample, values, clump));
        };
        mix.platforms[1] *= f64::from(!is(Fault::Vanished));
        choose("platform", &Vec::from_iter(PLATFORMS.into_iter().zip(mix.platforms)));
        let crypto = if is(Fault::NewValue) { 0.2 } else { 0.0 };
        let payments = [("card", 0.7), ("wallet", 0.25), ("bank", 0.05), ("gift", 3e-4), ("cheque", 1e-5)];
        choose("payment", &[&payments[..], &[("crypto", crypto)]].concat());
        let (errors, failed) = (errors as f64 / seen as f64, failed as f64 / seen as f64);
        choose(
            "level",
            &[("info", 0.95 * (1.0 - errors)), ("warn", 0.05), ("error", errors), ("fatal", 1e-6)],
        );
        choose("status", &[("200", 0.9), ("304", 0.06), ("404", 0.03), ("429", 1e-4), ("500", failed)]);
        let (deploy, since) = (self.deploy.0, self.minute - self.deploy.1);
        let rolled_out = ((since + 1) as f64 / 5.0).min(1.0);
        let (old, new) = (format!("2.{deploy}.0"), format!("2.{}.0", deploy + 1));
        choose("app", &[(&old, 1.0 - rolled_out), (&new, rolled_out)]);
        choose("slot", &[(&(self.minute % DAY / 60).to_string(), 1.0)]);
        if let Some(days) = self.campaign_days {
            choose("source", &[("direct", 0.8), (CAUSES[(self.minute / DAY / days) as usize % 12], 0.2)]);
        }
        numbers[0].iter_mut().for_each(|(_, log)| *log += if is(Fault::Cents) { 100_f64.ln() } else { 0.0 });
        numbers[1].iter_mut().for_each(|(_, log)| *log += self.drifts[2] + 0.5 * self.burst.0.ln_1p());
        let served = [(1.0, (self.rate * (since as f64 + 0.5) + 1.0).ln())];
        let all = [("amount", &numbers[0][..], self.spreads[0]), ("latency", &numbers[1], self.spreads[1])];
        for (name, parts, spread) in all.into_iter().chain([("served", &served[..], 0.05)]) {
            put(name, seen, &mut |field| {
                field.has_many_values = true;
                field.magnitudes = dice.magnitudes(sample, parts, spread, clump);
            });
        }
        fields.retain(|_, field| field.present > 0);
        self.summary.fields = fields;
    }
}
