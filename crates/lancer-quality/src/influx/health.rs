//! The built-in alerts. The InfluxDB servers' health metrics are events of a stream, whose rules the user can change.

use std::collections::HashMap;
use std::error::Error;

use lancer_buffer::Buffer;
use lancer_model::api::SourceFile;
use lancer_model::{StreamSpec, yaml};
use lancer_wire::{BatchBuilder, Codec, Envelope, Origin, ProducerId};

use super::{Influx, SURVEY_INTERVAL};

pub(super) const STREAM: &str = "lancer-influxdb";

/// Sends the servers' health metrics to the health stream, forever.
pub(super) async fn report(influx: &Influx, buffer: &Buffer) {
    let (producer, mut sent, mut refused, mut told) =
        (ProducerId(fastrand::u128(..)), 0, HashMap::new(), None);
    loop {
        let mut events = Vec::new();
        for status in influx.backends() {
            let before = refused.insert(status.backend.clone(), status.refused + influx.refused());
            let mut event = serde_json::json!(status);
            event["newly_refused"] =
                before.map_or(0, |before| refused[&status.backend].saturating_sub(before)).into();
            event["refusal"] = influx.state().refusal.clone().into();
            events.push(event.to_string());
        }
        let failure = send(buffer, producer, sent, &events).await.err().map(|error| error.to_string());
        if let Some(why) = failure.as_ref().filter(|_| failure != told) {
            tracing::warn!("cannot add InfluxDB's health metrics to the stream {STREAM}: {why}");
        }
        (sent, told) = (sent + events.len() as u64, failure);
        tokio::time::sleep(SURVEY_INTERVAL).await;
    }
}

async fn send(
    buffer: &Buffer,
    producer: ProducerId,
    first_seq: u64,
    events: &[String],
) -> Result<(), Box<dyn Error + Send + Sync>> {
    let stream = match buffer.catalog().stream(STREAM) {
        Some(stream) => stream,
        None => {
            let file = SourceFile { name: STREAM.into(), text: include_str!("health.yaml").into() };
            buffer.catalog().create_if_absent(yaml::parse::<StreamSpec>(&file)?.swap_remove(0)).await?
        }
    };
    let mut builder = BatchBuilder::default();
    events.iter().try_for_each(|event| builder.push(event.as_bytes()))?;
    if let Some(batch) =
        builder.seal(&Envelope::new(STREAM, producer, Origin::Gateway, Codec::None)?, first_seq, first_seq)
    {
        buffer.append(&stream, batch).await?.await?;
    }
    Ok(())
}
