//! The senders: two with the Rust SDK, one over HTTP with idempotency keys, and one that writes the agent's file.
//! Each numbers its events from 0, and never gives one up.

use std::fs::{self, File};
use std::io::Write;
use std::ops::Range;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::time::Duration;

use anyhow::{Context, Result};
use lancer_client::{Options, Producer};
use tokio::runtime::Runtime;
use tokio::task::JoinHandle;
use tokio::time::sleep;

use super::site::{STREAM, Site};

const INTERVAL: Duration = Duration::from_millis(100);
const EVENTS_AT_ONCE: u64 = 50;
const ROTATE_EVERY: u64 = 20_000;

pub struct Load {
    runtime: Runtime,
    is_over: Arc<AtomicBool>,
    senders: Vec<JoinHandle<Result<u64>>>,
}

enum Sender {
    Sdk(Producer),
    Http(reqwest::Client, Vec<String>),
    File(PathBuf),
}

impl Load {
    pub fn start(site: &Site) -> Result<Self> {
        let (runtime, is_over) = (Runtime::new()?, Arc::new(AtomicBool::new(false)));
        let _entered = runtime.enter();
        let at =
            |port| Vec::from_iter(site.servers.iter().map(|server| format!("{}:{port}", server.address)));
        let sdk = || Producer::start(&at(7071).join(","), STREAM, Options::default()).map(Sender::Sdk);
        _ = lancer_tls::cryptography().install_default();
        let client = reqwest::Client::builder().no_proxy().timeout(Duration::from_secs(2)).build()?;
        let senders =
            [sdk()?, sdk()?, Sender::Http(client, at(7070)), Sender::File(site.dir.join("app.log"))];
        let senders = senders.into_iter().zip(0..).map(|(sender, number)| {
            runtime.spawn(sender.run(number, is_over.clone(), site.acknowledged.clone()))
        });
        Ok(Self { senders: senders.collect(), runtime, is_over })
    }

    /// How many events each has had acknowledged, or has written.
    pub fn finish(self) -> Result<Vec<u64>> {
        self.is_over.store(true, Relaxed);
        let finish = async |sender| tokio::time::timeout(Duration::from_secs(600), sender).await;
        let count = |sender| {
            self.runtime.block_on(finish(sender)).context("a sender is still not acknowledged")??
        };
        self.senders.into_iter().map(count).collect()
    }
}

impl Sender {
    async fn run(
        self,
        number: u64,
        is_over: Arc<AtomicBool>,
        acknowledged: Arc<[AtomicU64; 3]>,
    ) -> Result<u64> {
        let mut sent = 0;
        while !is_over.load(Relaxed) {
            self.send(number, sent..sent + EVENTS_AT_ONCE).await?;
            sent += EVENTS_AT_ONCE;
            let durable = if let Self::Sdk(producer) = &self {
                producer.progress().borrow().acknowledged
            } else {
                sent
            };
            acknowledged.get(number as usize).into_iter().for_each(|events| events.store(durable, Relaxed));
            sleep(INTERVAL).await;
        }
        if let Self::Sdk(producer) = self {
            producer.flush().await?;
        }
        Ok(sent)
    }

    async fn send(&self, sender: u64, numbers: Range<u64>) -> Result<()> {
        let event =
            |n| format!("{{\"sender\":{sender},\"n\":{n},\"noise\":\"{:032x}\"}}\n", fastrand::u128(..));
        let (first, events) = (numbers.start, Vec::from_iter(numbers.map(event)));
        match self {
            Self::Sdk(producer) => {
                for event in events {
                    producer.send(event.as_bytes()).await?;
                }
            }
            Self::Http(client, gateways) => loop {
                let url = format!(
                    "http://{}/v1/streams/{STREAM}/events",
                    gateways[fastrand::usize(..gateways.len())]
                );
                let request = client.post(url).header("idempotency-key", first).body(events.concat());
                if request.send().await.is_ok_and(|answer| answer.status().is_success()) {
                    break;
                }
                sleep(INTERVAL).await;
            },
            Self::File(path) => {
                if first > 0 && first % ROTATE_EVERY == 0 {
                    fs::rename(path, path.with_extension(format!("log.{first}")))?;
                }
                File::options()
                    .create(true)
                    .append(true)
                    .open(path)?
                    .write_all(events.concat().as_bytes())?;
            }
        }
        Ok(())
    }
}
