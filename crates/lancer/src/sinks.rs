//! The commands about a stream's sinks: dead letters, pausing, and waiting for an hour.

use std::io::{self, Write};
use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use lancer_model::Period;
use lancer_model::api::{DeadLetter, Discard, HourState, Replay};
use reqwest::{Method, StatusCode};

use crate::client::{Client, Refused, Unreachable};
use crate::output::{self, Output};

const POLL: Duration = Duration::from_secs(1);

#[derive(clap::Subcommand)]
pub enum DeadLetters {
    /// List dead letters, oldest first, with their bytes and the reason
    List {
        stream: String,
        /// Only this sink's dead letters
        #[arg(long)]
        sink: Option<String>,
        /// The most dead letters to list
        #[arg(long, short = 'n', default_value_t = 100)]
        limit: usize,
    },
    /// Retry the delivery of dead letters, once the cause has been fixed
    Replay {
        stream: String,
        /// Only this sink's dead letters
        #[arg(long)]
        sink: Option<String>,
    },
    /// Delete dead letters permanently, which frees their part of the quota; the ledger counts them as discarded
    Discard {
        stream: String,
        /// Only this sink's dead letters
        #[arg(long)]
        sink: Option<String>,
    },
}

#[derive(clap::Args)]
pub struct Which {
    stream: String,
    /// Only this sink [default: all of the stream's sinks]
    sink: Option<String>,
}

#[derive(clap::Args)]
pub struct WaitFlags {
    stream: String,
    /// The hour, such as 2026-12-01T08, in the stream's zone
    #[arg(long)]
    hour: String,
    /// Give up after this long, such as 2h
    #[arg(long, value_name = "TIME")]
    timeout: Option<Period>,
}

pub async fn dead_letters(client: &Client, output: Output, command: DeadLetters) -> Result<()> {
    match command {
        DeadLetters::List { stream, sink, limit } => {
            let request = client
                .get(&["streams", &stream, "dead-letters"])
                .query(&[("sink", sink)])
                .query(&[("limit", limit)]);
            let letters: Vec<DeadLetter> = client.json(request).await?;
            output::list(output, &letters, &["sink", "received", "seq", "reason", "event"])?;
            if letters.len() == limit {
                eprintln!("These are the first {limit}; --limit shows more.");
            }
            Ok(())
        }
        DeadLetters::Discard { stream, sink } => {
            let request = client
                .request(Method::POST, &["streams", &stream, "dead-letters", "discard"])
                .query(&[("sink", sink)]);
            output::list(output, &client.json::<Vec<Discard>>(request).await?, &["sink", "discarded"])
        }
        DeadLetters::Replay { stream, sink } => {
            let request = client
                .request(Method::POST, &["streams", &stream, "dead-letters", "replay"])
                .query(&[("sink", sink)]);
            let replays: Vec<Replay> = client.json(request).await?;
            output::list(output, &replays, &["sink", "replayed", "remaining"])?;
            match Vec::from_iter(replays.into_iter().filter_map(|replay| replay.error)).join("\n") {
                errors if errors.is_empty() => Ok(()),
                errors => bail!("{errors}"),
            }
        }
    }
}

/// Pauses or resumes sinks. `verb` is `pause` or `resume`.
pub async fn steer(client: &Client, verb: &str, Which { stream, sink }: Which) -> Result<()> {
    client.send(client.request(Method::POST, &["streams", &stream, verb]).query(&[("sink", &sink)])).await?;
    let which = sink.map_or("every sink".to_owned(), |sink| format!("sink {sink}"));
    Ok(writeln!(io::stdout(), "{which} of stream {stream}: {verb}d")?)
}

/// Waits for an hour to be complete. Once the server has answered, the wait survives its restarts.
pub async fn wait(client: &Client, WaitFlags { stream, hour, timeout }: WaitFlags) -> Result<()> {
    let (deadline, mut last) = (timeout.map(|timeout| Instant::now() + Duration::from(timeout)), None);
    loop {
        let asked =
            client.json::<HourState>(client.get(&["streams", &stream, "hour"]).query(&[("hour", &hour)]));
        let left = deadline.map_or(Duration::from_secs(600), |deadline| {
            deadline.saturating_duration_since(Instant::now()).max(5 * POLL)
        });
        let may_pass = |error: &anyhow::Error| {
            error.is::<Unreachable>()
                || matches!(error.downcast_ref(), Some(Refused(StatusCode::SERVICE_UNAVAILABLE, _)))
        };
        let reason = match tokio::time::timeout(left, asked).await {
            Ok(Ok(HourState { waiting_for: Some(reason), .. })) => reason,
            Ok(Ok(_)) => return Ok(writeln!(io::stdout(), "hour {hour} of stream {stream} is complete")?),
            Ok(Err(error)) if last.is_some() && may_pass(&error) => error.to_string(),
            Ok(Err(error)) => return Err(error),
            Err(_) => "its sinks are catching up, or the server is not answering".to_owned(),
        };
        if deadline.is_some_and(|deadline| deadline <= Instant::now()) {
            bail!("hour {hour} of stream {stream} is not complete: {reason}");
        } else if last.replace(reason.clone()).as_ref() != Some(&reason) {
            eprintln!("waiting: {}", output::printable(&reason));
        }
        tokio::time::sleep(POLL).await;
    }
}
