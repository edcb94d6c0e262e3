//! A made-up past for the demo's charts. None of it is stored, so the ledger and reports show only real events.

use std::f64::consts::TAU;

use fastrand::Rng;
use lancer_model::api::TrafficPoint;
use lancer_model::{Period, Stream};

/// Makes up a chart point: a daily cycle around the demo's send rate, with some growth and noise.
pub fn make_up(stream: &Stream, at_ms: i64) -> Option<TrafficPoint> {
    let (_, per_tick, event) = super::STREAMS.into_iter().find(|(name, ..)| *name == stream.name())?;
    let (mut random, days) = (
        Rng::with_seed((at_ms ^ stream.id.0) as u64),
        (at_ms - stream.created_ms) as f64 / Period::DAY.ms() as f64,
    );
    let mut about = |value: f64| value * (0.97 + 0.06 * random.f64());
    let events = about(
        f64::from(per_tick) / super::TICK.as_secs_f64()
            * (1.0 + 0.35 * (TAU * days).sin())
            * 1.03_f64.powf(days),
    );
    let processing_ms = about(15_000.0);
    Some(TrafficPoint {
        start_ms: at_ms,
        events: Some(events),
        bytes: Some(events * event(&mut Rng::with_seed(0), Default::default()).to_string().len() as f64),
        loss_percent: Some(0.0),
        delay_ms: Some(processing_ms + about(400.0)),
        processing_ms: Some(processing_ms),
        made_up: true,
    })
}
