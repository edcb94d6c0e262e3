//! `lancer send`: files or standard input, over LogStream.

mod input;
mod tables;

use std::fs::File;
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, ensure};
use indicatif::{HumanCount, ProgressBar, ProgressStyle};
use input::Input;
use lancer_check::{FileFormat, Partition, Tables};
use lancer_client::{Producer, Progress};
use lancer_model::api::Intake;
use lancer_model::{Format, Period};
use lancer_wire::FORMAT_LABEL;
use reqwest::{Method, StatusCode};
use tokio::sync::watch;

use crate::client::{Client, Refused, Unreachable};
use crate::offline::CsvFlags;
use crate::output::{self, Output};

/// A server that is unreachable before anything has been sent is more likely not started than restarting.
const FIRST_CONTACT: Duration = Duration::from_secs(5);
/// How long a request that is sent just as `--retry-for` runs out may wait for its response.
const LAST_ANSWER: Duration = Duration::from_secs(10);

#[derive(clap::Args)]
pub struct Flags {
    /// The stream; it is created if it is new
    stream: String,
    /// Files to send: plain, gzip or zstd; with none, or with -, standard input
    files: Vec<PathBuf>,
    /// json, log, text, syslog, logfmt, access_log, csv, parquet or avro; a new stream gets this format [default: detected]
    #[arg(long)]
    format: Option<FileFormat>,
    /// A pattern that the first line of each event matches [default: stack traces are detected automatically]
    #[arg(long, value_name = "REGEX")]
    multiline: Option<lancer_framing::FirstLine>,
    /// How long to keep trying when the server is unreachable
    #[arg(long, default_value = "5m", value_name = "TIME")]
    retry_for: Period,
    #[command(flatten)]
    csv: CsvFlags,
}

pub async fn run(client: &Client, output: Output, mut flags: Flags) -> Result<()> {
    lancer_wire::check_name(&flags.stream)?;
    if flags.files.is_empty() {
        flags.files.push("-".into());
    }
    // A mistyped name should stop the command before anything is sent.
    let sizes = flags
        .files
        .iter()
        .map(|path| size_of(path).with_context(|| format!("cannot read {}", path.display())));
    let bar = progress_bar(sizes.collect::<Result<Vec<_>>>()?.into_iter().sum());
    let (address, intake) = first_contact(client, &flags.stream, flags.retry_for.into()).await?;

    let tables = tables::settle(&flags, intake.as_ref()).context("nothing was sent")?;
    let mut sender =
        Sender { client, flags: &flags, address, intake, tables, bar: bar.clone(), producer: None, sent: 0 };
    let mut outcome = Ok(());
    for (path, partition) in
        flags.files.iter().zip(Partition::of_all(flags.files.iter().map(PathBuf::as_path)))
    {
        let name = name_of(path);
        outcome = sender
            .send_file(path, &name, &partition)
            .await
            .with_context(|| format!("cannot send all of {name}"));
        if outcome.is_err() {
            break;
        }
    }
    outcome = outcome.and(sender.finish().await);
    let sent = sender.sent;
    bar.finish_and_clear();
    outcome.map_err(|error| {
        anyhow!("{error:#}\nThe server had acknowledged the first {} events.", HumanCount(sent))
    })?;

    match output {
        Output::Json => output::document(&serde_json::json!({"stream": flags.stream, "accepted": sent})),
        _ => Ok(writeln!(
            io::stdout(),
            "sent {sent} event{} to {}",
            if sent == 1 { "" } else { "s" },
            flags.stream
        )?),
    }
}

/// Returns an input's name for messages.
fn name_of(path: &Path) -> String {
    if path == "-" { "standard input".to_owned() } else { path.display().to_string() }
}

/// Returns an input's size, or `None` for a pipe.
fn size_of(path: &Path) -> Result<Option<u64>> {
    if path == "-" {
        return Ok(None);
    }
    let metadata = path.metadata()?;
    ensure!(!metadata.is_dir(), "it is a directory; name its files, as in {}", path.join("*").display());
    Ok(if metadata.is_file() { File::open(path).map(|_| Some(metadata.len()))? } else { None })
}

/// Fetches the LogStream address, and the stream's intake if the stream exists.
async fn first_contact(
    client: &Client,
    stream: &str,
    retry_for: Duration,
) -> Result<(String, Option<Intake>)> {
    let ask = async || {
        let format = match client.json(client.get(&["streams", stream, "format"])).await {
            Err(error) if matches!(error.downcast_ref(), Some(Refused(StatusCode::NOT_FOUND, ..))) => None,
            format => Some(format?),
        };
        Ok((client.logstream().await?, format))
    };
    within(retry_for, patiently(FIRST_CONTACT.min(retry_for), ask)).await
}

/// Gives up on a server that accepts a connection and never responds.
async fn within<T>(retry_for: Duration, answer: impl Future<Output = Result<T>>) -> Result<T> {
    let limit = retry_for.saturating_add(LAST_ANSWER);
    let silent = |_| anyhow!("the server has not answered in {limit:?}; raise --retry-for to wait longer");
    tokio::time::timeout(limit, answer).await.map_err(silent)?
}

/// Retries a request while the server is unreachable.
async fn patiently<T>(patience: Duration, ask: impl AsyncFn() -> Result<T>) -> Result<T> {
    let started = Instant::now();
    loop {
        match ask().await {
            Err(error) if error.is::<Unreachable>() && started.elapsed() < patience => {
                tokio::time::sleep(Duration::from_millis(100)).await
            }
            outcome => return outcome,
        }
    }
}

struct Sender<'a> {
    client: &'a Client,
    flags: &'a Flags,
    address: String,
    /// The stream's intake, once the stream exists or the first input has decided it.
    intake: Option<Intake>,
    tables: Tables,
    bar: ProgressBar,
    /// The current producer, with the labels that say how its events are written.
    producer: Option<(Producer, Vec<(String, String)>)>,
    /// The acknowledged events of the producers that have finished.
    sent: u64,
}

impl Sender<'_> {
    async fn send_file(&mut self, path: &Path, name: &str, partition: &Partition) -> Result<()> {
        let input = match self.tables.table(name)? {
            Some(table) => Some(Input::of_table(table, Default::default())),
            None => Input::open(path, name, self.flags, self.intake.as_ref(), &self.bar)?,
        };
        let Some(mut input) = input else { return Ok(()) };
        let intake = match self.intake.take() {
            Some(intake) => intake,
            None => self.offer_format(&input.format).await?,
        };
        let format = self.intake.insert(intake).format.clone();
        if let Some(fate) = input.fate_in(&format) {
            self.bar.suspend(|| {
                output::warn(&format!(
                    "{name} is {}, but stream {} is {format}: {fate}",
                    input.format, self.flags.stream
                ))
            });
        }
        let labels = input.labels(&format);
        if self.producer.as_ref().is_some_and(|(_, own)| *own != labels) {
            self.finish().await?;
        }
        let producer = match self.producer.take() {
            Some(producer) => producer,
            None => (self.start_producer(&format, &labels)?, labels),
        };
        let (producer, _) = self.producer.insert(producer);
        input.cut_for(&format, self.flags, path == "-");
        let outcome = input.send(&format, partition, producer, &self.bar).await;
        self.bar.suspend(|| input.take_warnings(name).iter().for_each(|warning| output::warn(warning)));
        outcome
    }

    /// Creates the stream with this format unless it exists, and returns its intake.
    async fn offer_format(&self, format: &Format) -> Result<Intake> {
        let offer = async || {
            let request =
                self.client.request(Method::POST, &["streams", &self.flags.stream, "format"]).json(format);
            self.client.json(request).await
        };
        let retry_for = self.flags.retry_for.into();
        within(retry_for, patiently(retry_for, offer)).await
    }

    fn start_producer(&self, format: &Format, labels: &[(String, String)]) -> Result<Producer> {
        let mut options = self.client.producer_options();
        options.give_up_after = Some(self.flags.retry_for.into());
        // If the stream is deleted meanwhile, this label recreates it with the same format.
        options.labels.extend(
            format.name().parse::<Format>().is_ok().then(|| (FORMAT_LABEL.into(), format.to_string())),
        );
        options.labels.extend(labels.iter().cloned());
        let producer = Producer::start(&self.address, &self.flags.stream, options)?;
        tokio::spawn(show(producer.progress(), self.bar.clone()));
        Ok(producer)
    }

    /// Waits until all that has been sent is durable.
    async fn finish(&mut self) -> Result<()> {
        let Some((producer, _)) = self.producer.take() else { return Ok(()) };
        let flushed = producer.flush().await;
        self.sent += producer.progress().borrow().acknowledged;
        Ok(flushed?)
    }
}

/// Creates a progress bar, which draws only on a terminal.
pub fn progress_bar(total_bytes: Option<u64>) -> ProgressBar {
    let (bar, template) = match total_bytes {
        Some(total) => {
            (ProgressBar::new(total), "{bar:30} {bytes}/{total_bytes}  {bytes_per_sec}  {eta} left  {msg}")
        }
        None => (ProgressBar::no_length(), "{spinner} {bytes}  {bytes_per_sec}  {msg}"),
    };
    bar.with_style(ProgressStyle::with_template(template).unwrap_or_else(|_| ProgressStyle::default_bar()))
}

async fn show(mut updates: watch::Receiver<Progress>, bar: ProgressBar) {
    let mut was_waiting = false;
    while updates.changed().await.is_ok() {
        let progress = updates.borrow_and_update().clone();
        bar.set_message(format!("{} events acknowledged", HumanCount(progress.acknowledged)));
        if let Some(reason) = progress.waiting.as_ref().filter(|_| !was_waiting) {
            bar.suspend(|| eprintln!("waiting: {reason}"));
        }
        was_waiting = progress.waiting.is_some();
    }
}
