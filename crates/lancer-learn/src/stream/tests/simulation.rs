//! Counts the false alerts on healthy streams, and the faults that are caught in copies of them.
//!
//! `LANCER_TEST_SEEDS=100` runs 100 streams in place of 3, for five weeks each, and `LANCER_TEST_FIRST_SEED` picks other streams.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use super::dice::Dice;
use super::traffic::{DAY, Fault, Traffic};
use crate::stream::{Findings, Learner, Subject, Window};

/// The first five are those that the target is about.
const FAULTS: [Fault; 9] = [
    Fault::Halved,
    Fault::Silence,
    Fault::Nulls,
    Fault::Cents,
    Fault::Errors,
    Fault::NewValue,
    Fault::Vanished,
    Fault::NewPattern,
    Fault::ServerErrors,
];
/// A fault counts for the target if the healthy stream is expected to have so many rows in each of its three windows.
const ENOUGH_ROWS: f64 = 300.0;
/// The figures are given for each of these row minimums. 0 means no minimum.
const CONDITIONS: [f64; 4] = [ENOUGH_ROWS, 100.0, 1.0, 0.0];

#[derive(Default)]
struct Figures {
    false_alerts: BTreeMap<String, u32>,
    most_in_a_stream: u32,
    windows: u64,
    /// For each condition and fault: how many were caught, and how many were put in.
    caught: [[(u32, u32); 9]; CONDITIONS.len()],
    largest_state: usize,
    learning: Duration,
}

fn observe(learner: &mut Learner, traffic: &Traffic, rows: u64) -> Option<Findings> {
    // The epoch began on a Thursday.
    let (start_ms, week_ms) = ((traffic.minute + 4 * DAY) * 60_000, traffic.minute % (7 * DAY) * 60_000);
    learner.observe(&Window { start_ms, length_ms: 60_000, week_ms, rows, summary: &traffic.summary })
}

fn is_about(subject: &Subject, fault: Fault) -> bool {
    match (fault, subject) {
        (Fault::Nulls, Subject::Nulls(field)) => field == "user_id",
        (Fault::Cents, Subject::Scale { field, is_larger, .. }) => field == "amount" && *is_larger,
        (Fault::NewValue, Subject::NewValues(field, _)) => field == "payment",
        (Fault::Vanished, Subject::VanishedValues(field, _)) => field == "platform",
        (Fault::Halved | Fault::Silence, Subject::Volume)
        | (Fault::Errors, Subject::Errors)
        | (Fault::ServerErrors, Subject::ServerErrors)
        | (Fault::NewPattern, Subject::NewPattern(_)) => true,
        _ => false,
    }
}

impl Figures {
    fn run(&mut self, seed: u64, rate: f64, days: i64) {
        let (mut traffic, mut learner, mut dice) =
            (Traffic::new(seed, rate), Learner::default(), Dice::new(!seed));
        let (mut open, mut alerts) = (Vec::new(), 0);
        for _ in 0..days * DAY {
            let rows = traffic.next(None);
            let began = Instant::now();
            let findings = observe(&mut learner, &traffic, rows);
            self.learning += began.elapsed();
            self.windows += 1;
            let Some(findings) = findings else { continue };
            let incidents = findings.incidents.into_iter().filter(|incident| !incident.changes.is_empty());
            let incidents = Vec::from_iter(incidents);
            for incident in incidents.iter().filter(|incident| !open.contains(&incident.name)) {
                *self.false_alerts.entry(incident.name.clone()).or_default() += 1;
                alerts += 1;
            }
            open = incidents.into_iter().map(|incident| incident.name).collect();
            if dice.chance(2.0 / DAY as f64) {
                self.largest_state = self.largest_state.max(serde_json::to_string(&learner).unwrap().len());
                (0..FAULTS.len()).for_each(|fault| self.put_in(fault, traffic.clone(), learner.clone()));
            }
        }
        self.most_in_a_stream = self.most_in_a_stream.max(alerts);
    }

    fn put_in(&mut self, at: usize, mut traffic: Traffic, mut learner: Learner) {
        let (mut is_caught, mut least) = (false, f64::MAX);
        for _ in 0..3 {
            let rows = traffic.next(Some(FAULTS[at]));
            least = least.min(traffic.expected);
            let incidents = observe(&mut learner, &traffic, rows).unwrap().incidents;
            let mut changes = incidents.iter().flat_map(|incident| &incident.changes);
            is_caught |= changes.any(|change| is_about(&change.subject, FAULTS[at]));
        }
        for (caught, _) in self.caught.iter_mut().zip(CONDITIONS).filter(|(_, rows)| least >= *rows) {
            caught[at] = (caught[at].0 + u32::from(is_caught), caught[at].1 + 1);
        }
    }
}

fn percent(counts: &[(u32, u32)]) -> f64 {
    let (caught, all) = counts.iter().fold((0, 0), |sum, counts| (sum.0 + counts.0, sum.1 + counts.1));
    100.0 * f64::from(caught) / f64::from(all)
}

#[test]
fn healthy_streams_are_quiet_and_faults_are_caught() {
    let setting = |name| std::env::var(name).ok().map(|text| text.parse::<u64>().unwrap());
    let (streams, days) = (setting("LANCER_TEST_SEEDS").unwrap_or(3), 35);
    let (first, mut figures) = (setting("LANCER_TEST_FIRST_SEED").unwrap_or(0), Figures::default());
    for stream in 0..streams {
        // From 0.1 to 100,000 rows a window by day, evenly on a logarithmic scale.
        figures.run(first + stream, 0.1 * 1e6_f64.powf((stream as f64 + 0.5) / streams as f64), days);
    }
    let alerts = figures.false_alerts.values().sum::<u32>();
    let monthly = f64::from(alerts) / (figures.windows as f64 / (30 * DAY) as f64);
    println!("{streams} streams, {days} days: {alerts} false alerts, {monthly:.2} a stream a month");
    println!("at most {} in one stream: {:?}", figures.most_in_a_stream, figures.false_alerts);
    for (caught, rows) in figures.caught.iter().zip(CONDITIONS) {
        let (times, share) = (caught[0].1, percent(&caught[..5]));
        println!("with at least {rows} rows, {times} of each fault: {share:.1}% of the first five caught");
        let each =
            FAULTS.iter().zip(caught).map(|(fault, counts)| format!("{fault:?} {:.1}%", percent(&[*counts])));
        println!("  {}", Vec::from_iter(each).join(", "));
    }
    let micros = figures.learning.as_secs_f64() * 1e6 / figures.windows as f64;
    println!("{micros:.1} µs a window, and at most {} bytes of state", figures.largest_state);
    assert!(monthly < 1.0);
    assert!(percent(&figures.caught[0][..5]) >= 95.0);
    assert!(figures.largest_state < 20_000);
}
