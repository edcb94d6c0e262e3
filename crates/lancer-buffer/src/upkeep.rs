//! What the buffer does in the background.

use std::collections::HashMap;
use std::time::Duration;

use futures::{StreamExt, stream};
use lancer_model::clock::{self, distance, is_future, now_ms, proved_ms};
use lancer_tasks::{Stop, lock, pause};

use crate::partition::Log;
use crate::{Buffer, Partition, Result};

/// How often a source is asked whether it has gained partitions.
const GROWTH_INTERVAL: Duration = Duration::from_secs(15);
const STORE_CLOCK_INTERVAL: Duration = Duration::from_secs(10);
const SECOND: Duration = Duration::from_secs(1);

impl Buffer {
    /// Frees what is no longer needed and follows what other nodes, sources and the clock do, until asked to stop.
    pub async fn run(self, stop: Stop) {
        let catalog = &self.0.catalog;
        let free = async {
            while pause(&stop, Duration::from_millis(20)).await {
                self.free_once(proved_ms(), false).await;
                _ = tokio::time::timeout(SECOND, self.0.pressed.notified()).await;
            }
        };
        let pass_on_hurries = async {
            while catalog.node().is_some() && pause(&stop, Duration::from_millis(250)).await {
                for partition in self.open_partitions().iter().flat_map(|all| all.iter()) {
                    partition.hurry_here(catalog.hurried_to(partition.stream.id, partition.index));
                }
            }
        };
        let follow_sources = async {
            while pause(&stop, GROWTH_INTERVAL).await {
                stream::iter(self.open_partitions())
                    .for_each_concurrent(8, |all| self.follow_growth(all[0].clone()))
                    .await;
            }
        };
        let copy_streams = async {
            let (mut changes, mut written) = (catalog.watch(), HashMap::new());
            loop {
                self.copy_streams(&mut written).await;
                _ = tokio::time::timeout(SECOND, changes.changed()).await;
            }
        };
        // A failure here is retried shortly, and is reported elsewhere.
        let watch_room = async {
            while pause(&stop, SECOND).await {
                _ = self.measure_dead_letters().await;
                _ = catalog.shrink().await;
            }
        };
        let watch_clock = async {
            for stream in catalog.streams().values().filter(|stream| stream.has_outdated_rules()) {
                _ = catalog.renew_rules(stream.clone()).await;
            }
            while pause(&stop, SECOND).await {
                _ = self.turn_back().await;
                clock::take_news().into_iter().for_each(|news| tracing::warn!("{news}"));
            }
        };
        let store_clock = async {
            while pause(&stop, STORE_CLOCK_INTERVAL).await {
                _ = catalog.store_clock().await;
            }
        };
        let all = async {
            tokio::join!(
                free,
                pass_on_hurries,
                follow_sources,
                copy_streams,
                watch_room,
                watch_clock,
                store_clock
            )
        };
        stop.run_until_cancelled(all).await;
    }

    /// Reads how much of each stream's quota its dead letters take.
    pub async fn measure_dead_letters(&self) -> Result<HashMap<lancer_model::StreamId, u64>> {
        let bytes = self.0.catalog.dead_letter_bytes().await?;
        lock(&self.0.letter_bytes).clone_from(&bytes);
        Ok(bytes)
    }

    async fn follow_growth(&self, partition: Partition) {
        let Ok(stream) = partition.stream() else { return };
        if let Some(source) = &stream.spec.source
            && let Ok(count) = self.source_partitions(&source.kafka).await
            && count > stream.partitions()
            && let Err(error) = self.0.catalog.grow(stream.clone(), count).await
        {
            tracing::warn!("cannot add the new partitions of stream {}: {error}", stream.name());
        }
    }

    /// Corrects the future times that a wrong clock left in streams and partitions.
    async fn turn_back(&self) -> Result<()> {
        for stream in
            self.0.catalog.streams().values().filter(|stream| stream.turned_back(now_ms()).is_some())
        {
            self.0.catalog.turn_back(stream.clone()).await?;
        }
        for partition in self.open_partitions().iter().flat_map(|all| all.iter()) {
            let end = partition.end();
            if is_future(end.clock_ms) {
                let (name, by) = (partition.stream.name(), distance(end.clock_ms - now_ms()));
                clock::report(format!("arrival time was {by} in stream {name}, and was set back"));
                match &partition.log {
                    Log::Kafka(log) if log.is_source() => log.set_clock(end.offset, now_ms()),
                    _ => partition.append(None, 0).await?,
                }
            }
        }
        Ok(())
    }
}
