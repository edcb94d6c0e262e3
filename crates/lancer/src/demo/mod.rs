//! `serve --demo`: made-up streams, sent through the real client, with a fault that a rule soon finds, and one that no rule covers.

mod events;
pub mod history;

use std::io::{self, Write};
use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::Result;
use fastrand::Rng;
use lancer_client::Producer;
use lancer_model::api::{Alert, ApplyRequest, RuleResult, SourceFile, Verdict};
use lancer_model::{LEARNED, now_ms};
use reqwest::Method;
use serde_json::Value;

use crate::client::{Client, DEFAULT_SERVER};
use crate::output::for_people;

const TICK: Duration = Duration::from_millis(100);

/// A stream's name, its rough number of events in each tick, and a function that makes an event from the elapsed time.
type Feed = (&'static str, u32, fn(&mut Rng, Duration) -> Value);
const STREAMS: [Feed; 3] =
    [("playback", 30, events::playback), ("orders", 10, events::order), ("api", 12, events::request)];

/// Runs until it is dropped.
pub async fn run(url: &str, token: Option<String>, data_dir: &Path) -> Result<()> {
    let client = Client::new(crate::client::Flags { server: url.into(), token, ..Default::default() })?;
    let files =
        vec![SourceFile { name: "the demo's streams".into(), text: include_str!("streams.yaml").into() }];
    client
        .send(
            client.request(Method::POST, &["apply"]).json(&ApplyRequest { files, ..ApplyRequest::default() }),
        )
        .await?;
    _ = write!(io::stdout(), "{}", introduction(url, data_dir));

    let address = client.logstream().await?;
    let [playback, orders, api] = STREAMS.map(|stream| produce(&client, &address, stream));
    tokio::try_join!(playback, orders, api, announce_failure(&client), announce_incident(&client)).map(drop)
}

async fn produce(client: &Client, address: &str, (stream, per_tick, event): Feed) -> Result<()> {
    let producer = Producer::start(address, stream, client.producer_options())?;
    let (mut random, started) = (Rng::new(), Instant::now());
    loop {
        for _ in 0..random.u32(per_tick / 2..=per_tick * 3 / 2) {
            producer.send(event(&mut random, started.elapsed()).to_string().as_bytes()).await?;
        }
        tokio::time::sleep(TICK).await;
    }
}

/// Prints the first failure that the server reports of this run.
async fn announce_failure(client: &Client) -> Result<()> {
    let started_ms = now_ms();
    let is_news = |result: &RuleResult| {
        result.verdict == Verdict::Fail
            && result.window_start.is_some_and(|start| start.as_millisecond() > started_ms)
    };
    loop {
        tokio::time::sleep(Duration::from_millis(500)).await;
        let request = client
            .get(&["streams", "playback", "results"])
            .query(&[("rule", "user-id-present"), ("since", "30s")]);
        // The user may have edited the stream and removed the rule.
        let results: Vec<RuleResult> = client.json(request).await.unwrap_or_default();
        if let Some(failure) = results.into_iter().find(is_news) {
            let (group, share) = (
                for_people(&failure.group.into()),
                failure.value.and_then(|value| value.as_f64()).unwrap_or_default(),
            );
            _ = writeln!(
                io::stdout(),
                "\nRule user-id-present is failing for {}: {share:.0}% of {} events have no user_id. Find the cause:\n\n  \
                 {} query \"select platform, app_version, count(*) as n from playback where user_id is null group by 1, 2 order by n desc limit 5\"",
                group.as_str().unwrap_or_default(),
                failure.rows,
                command(),
            );
            return Ok(());
        }
    }
}

/// Prints the first incident that the learned checks find in the orders of this run.
async fn announce_incident(client: &Client) -> Result<()> {
    let started_ms = now_ms();
    let is_news = |alert: &Alert| {
        alert.stream == "orders" && alert.result.rule == LEARNED && alert.since.as_millisecond() > started_ms
    };
    loop {
        tokio::time::sleep(Duration::from_secs(1)).await;
        let alerts: Vec<Alert> = client.json(client.get(&["alerts"])).await.unwrap_or_default();
        if let Some(Alert { result, .. }) = alerts.into_iter().find(is_news) {
            let lines = result.note.into_iter().chain(result.causes.iter().map(ToString::to_string));
            _ = writeln!(
                io::stdout(),
                "\nNo rule covers this, but the learned checks have found a change in orders:\n\n  {}\n\nIf the change is intended, run: {} expected orders",
                Vec::from_iter(lines).join("\n  "),
                command(),
            );
            return Ok(());
        }
    }
}

/// Returns this program's name as it was invoked, so that the suggested commands work when it is not installed.
fn command() -> String {
    std::env::args().next().unwrap_or_else(|| "lancer".into())
}

fn introduction(url: &str, data_dir: &Path) -> String {
    let (lancer, version) = (command(), events::BAD_VERSION);
    let export =
        if url == DEFAULT_SERVER { String::new() } else { format!("  export LANCER_SERVER={url}\n") };
    format!(
        "
The demo is sending the streams playback, orders and api. In a few seconds app version {version} ships, with a bug.
After 75 seconds, the orders go wrong in a way that no rule covers.
Watch it in the console at {url}, where the charts' history is made up. Or try these in another terminal:

{export}  {lancer} get
  {lancer} tail playback --where \"platform = 'ios'\" --limit 5
  {lancer} results playback --rule user-id-present --since 20s
  {lancer} alerts
  {lancer} audit playback --verify
  {lancer} query \"select service, count(*), avg(duration_ms) from api group by 1\"
  curl {url}/v1/streams/mine/events -d '{{\"hello\": \"world\"}}'

To change a rule while it runs: `{lancer} get playback > playback.yaml`, edit it, and `{lancer} apply playback.yaml`.
Parquet files appear in {} every 30 seconds. Ctrl-C stops the server.
",
        data_dir.join("warehouse").display()
    )
}
