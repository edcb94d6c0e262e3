//! The checks of each field: its nulls, its values and the scale of its numbers.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::pace::Context;
use super::proportion::{Proportion, Test};
use super::scale::Scale;
use super::signal::{Key, Kind, Signal};
use super::values::Values;
use super::words::percent;
use super::{Field, MAX_FIELDS, Share, Subject, Summary};

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub(super) struct Fields(BTreeMap<String, Checks>);

#[derive(Debug, Clone, Serialize, Deserialize)]
struct Checks {
    /// The number of windows since the field first appeared.
    age: u64,
    /// The number of non-empty windows since the field last appeared.
    absent: u64,
    nulls: Proportion,
    values: Values,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    scale: Option<Scale>,
}

impl Fields {
    /// Judges a window and learns from it.
    pub fn observe(&mut self, summary: &Summary, context: &Context, signals: &mut Vec<Signal>) {
        // A full summary has left out the fields after its last.
        let last = summary.fields.keys().next_back().filter(|_| summary.fields.len() >= MAX_FIELDS);
        for name in summary.fields.keys() {
            if self.0.len() < MAX_FIELDS && !self.0.contains_key(name) {
                let (nulls, values) = (Proportion::default(), Values::new(name));
                self.0.insert(name.clone(), Checks { age: 0, absent: 0, nulls, values, scale: None });
            }
        }
        let absent = Field::default();
        self.0.retain(|name, checks| {
            let rows = if last.is_some_and(|last| name > last) { 0 } else { summary.rows };
            let field = summary.fields.get(name).unwrap_or(&absent);
            checks.absent = if field.present > 0 { 0 } else { checks.absent + u64::from(summary.rows > 0) };
            checks.observe(name, field, rows, context, signals);
            // Long enough to keep the fields of a weekly job.
            checks.absent < 8 * context.pace.lasting()
        });
    }

    /// Describes the field value that best explains a change of volume.
    pub fn mover(&self, is_up: bool, clump: f64) -> Option<String> {
        let movers = self.0.iter().filter_map(|(name, checks)| checks.values.mover(name, is_up, clump));
        movers.max_by(|a, b| a.0.total_cmp(&b.0)).map(|(_, text)| text)
    }

    /// Accepts a change of a field as the new baseline.
    pub fn accept(&mut self, key: &Key) {
        let Some(checks) = self.0.get_mut(&key.field) else { return };
        match key.kind {
            Kind::MoreNulls | Kind::FewerNulls => checks.nulls.accept(),
            Kind::Larger | Kind::Smaller => checks.scale.iter_mut().for_each(Scale::accept),
            kind => checks.values.accept(kind),
        }
    }

    pub fn forget_values(&mut self) {
        self.0.values_mut().for_each(|checks| checks.values.forget_values());
    }
}

impl Checks {
    fn observe(
        &mut self,
        name: &str,
        field: &Field,
        rows: u64,
        context: &Context,
        signals: &mut Vec<Signal>,
    ) {
        self.age += 1;
        let may_alert = context.is_established(self.age);
        let shares = context.for_shares();
        let nulls = Share { hits: rows.saturating_sub(field.present), of: rows };
        if let Some(shift) = self.nulls.observe(nulls, Test::Nulls, &shares, may_alert) {
            let kind = if shift.now > shift.usual { Kind::MoreNulls } else { Kind::FewerNulls };
            let (now, usual, odds) = (percent(shift.now), percent(shift.usual), shift.odds());
            let text = format!("{name} is null in {now} of the rows, where about {usual} is usual");
            signals
                .push(Signal::new(kind, name, Subject::Nulls(name.to_owned()), text).sized(odds.0, odds.1));
        }
        self.values.observe(name, field, context, may_alert, signals);
        if self.scale.is_some() || !field.magnitudes.is_empty() {
            signals.extend(self.scale.get_or_insert_default().observe(
                name,
                &field.magnitudes,
                &shares,
                may_alert,
            ));
        }
    }
}
