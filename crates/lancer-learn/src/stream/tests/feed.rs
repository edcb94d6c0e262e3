//! A small stream whose windows a test shapes by hand.

use super::dice::Dice;
use crate::stream::{Field, Incident, Learner, Share, Summary, Window, magnitude};

pub const SECOND: i64 = 1000;
pub const MINUTE: i64 = 60 * SECOND;
pub const HOUR: i64 = 60 * MINUTE;
pub const DAY: i64 = 24 * HOUR;

/// A window's parameters, before random noise.
#[derive(Debug, Clone)]
pub struct Shape {
    pub rows: f64,
    pub nulls: f64,
    pub errors: f64,
    pub server_errors: f64,
    pub amount: f64,
    /// The name of a field with few values, and their weights.
    pub field: &'static str,
    pub values: Vec<(String, f64)>,
    pub messages: Vec<String>,
}

pub fn values(values: &[(&str, f64)]) -> Vec<(String, f64)> {
    values.iter().map(|(value, weight)| (value.to_string(), *weight)).collect()
}

pub struct Feed {
    pub learner: Learner,
    pub usual: Shape,
    pub start_ms: i64,
    pub length_ms: i64,
    /// The incidents that are open.
    pub open: Vec<Incident>,
    pub dice: Dice,
}

impl Feed {
    pub fn new(length_ms: i64) -> Self {
        let usual = Shape {
            rows: 200.0,
            nulls: 0.01,
            errors: 0.02,
            server_errors: 0.02,
            amount: 25.0,
            field: "platform",
            values: values(&[("web", 0.3), ("ios", 0.5), ("android", 0.2)]),
            messages: vec!["call 17 to the ledger timed out".to_owned()],
        };
        // The epoch began on a Thursday, so this is a Monday.
        Self {
            learner: Learner::default(),
            usual,
            start_ms: 4 * DAY,
            length_ms,
            open: vec![],
            dice: Dice::new(7),
        }
    }

    /// Creates a feed that has had 70 quiet windows.
    pub fn steady(length_ms: i64) -> Self {
        let mut feed = Self::new(length_ms);
        feed.quiet(70);
        feed
    }

    #[track_caller]
    pub fn quiet(&mut self, windows: usize) {
        assert_eq!(self.run(windows, |_| {}), [""; 0], "{:?}", self.open);
    }

    /// Feeds windows that differ from the usual ones, and returns the names of the incidents that they open.
    pub fn run(&mut self, windows: usize, change: impl Fn(&mut Shape)) -> Vec<String> {
        self.run_timed(windows, |shape, _| change(shape))
    }

    /// Like `run`, but `change` is also given the time since the first Monday's midnight.
    pub fn run_timed(&mut self, windows: usize, change: impl Fn(&mut Shape, i64)) -> Vec<String> {
        let mut opened = Vec::new();
        for _ in 0..windows {
            let (mut shape, time) = (self.usual.clone(), self.start_ms - 4 * DAY);
            change(&mut shape, time);
            let summary = self.summarise(&shape);
            let (start_ms, length_ms, week_ms) = (self.start_ms, self.length_ms, time.rem_euclid(7 * DAY));
            let window = Window { start_ms, length_ms, week_ms, rows: summary.rows, summary: &summary };
            let mut incidents = self.learner.observe(&window).unwrap_or_default().incidents;
            for open in &self.open {
                assert!(incidents.iter().any(|incident| incident.name == open.name), "{open:?} did not end");
            }
            incidents.retain(|incident| !incident.changes.is_empty());
            let is_new = |incident: &&Incident| self.open.iter().all(|open| open.name != incident.name);
            opened.extend(incidents.iter().filter(is_new).map(|incident| incident.name.clone()));
            (self.open, self.start_ms) = (incidents, start_ms + length_ms);
        }
        opened
    }

    /// All the texts of the open incidents.
    pub fn text(&self) -> String {
        let changes = self.open.iter().flat_map(|incident| &incident.changes);
        Vec::from_iter(changes.map(|change| change.text.as_str())).join("; ")
    }

    fn summarise(&mut self, shape: &Shape) -> Summary {
        let dice = &mut self.dice;
        let rows = dice.clumped(shape.rows, 1.0);
        let mut share = |chance| Share { hits: dice.share(rows, chance, 1.0), of: rows };
        let (errors, server_errors, nulls) =
            (share(shape.errors), share(shape.server_errors), share(shape.nulls));
        let mut summary = Summary { rows, errors, server_errors, ..Summary::default() };
        let [user, mut few, mut amount] =
            [rows - nulls.hits, rows, rows].map(|present| Field { present, ..Field::default() });
        let weights = Vec::from_iter(shape.values.iter().map(|(value, weight)| (value.as_str(), *weight)));
        dice.values(&mut few.values, rows, &weights, 1.0);
        for (factor, count) in [(0.5, rows / 4), (1.0, rows - rows / 4 * 2), (2.5, rows / 4)] {
            amount.magnitudes.extend(magnitude(factor * shape.amount).map(|magnitude| (magnitude, count)));
        }
        let fields = [("user_id", user), (shape.field, few), ("amount", amount)].into_iter();
        summary.fields = fields
            .filter(|(_, field)| field.present > 0)
            .map(|(name, field)| (name.to_owned(), field))
            .collect();
        shape.messages.iter().filter(|_| rows > 0).for_each(|message| summary.add_message(message));
        summary
    }
}
