//! `alerts`, `silence`, `expected` and `receivers`.

use std::io::{self, Write};

use anyhow::Result;
use lancer_model::api::{Alert, ExpectedChange, ReceiverStatus, Silence, SilenceRequest};
use lancer_model::{Period, ReceiverSpec, now_ms, timestamp, yaml};
use reqwest::Method;

use crate::client::Client;
use crate::output::{self, Output};

#[derive(clap::Args)]
pub struct SilenceFlags {
    stream: String,
    /// Only this rule's alerts
    #[arg(long)]
    rule: Option<String>,
    /// Only the alerts of groups with this value; may be repeated
    #[arg(long, value_name = "KEY=VALUE", value_parser = key_and_value)]
    group: Vec<(String, String)>,
    /// How long the silence lasts; 0 lifts an earlier silence of the same rule and group
    #[arg(long = "for", value_name = "TIME", required_unless_present = "list")]
    period: Option<Period>,
    /// The reason for the silence
    #[arg(long)]
    comment: Option<String>,
    /// List the stream's silences instead
    #[arg(long, conflicts_with = "period")]
    list: bool,
}

fn key_and_value(text: &str) -> Result<(String, String), &'static str> {
    text.split_once('=')
        .map(|(key, value)| (key.to_owned(), value.to_owned()))
        .ok_or("write it like platform=ios")
}

#[derive(clap::Subcommand)]
pub enum Receivers {
    /// Print a receiver as YAML, without its secrets
    Get { receiver: String },
    /// Send a test alert to a receiver
    Test { receiver: String },
    /// Delete a receiver that no stream notifies
    Delete { receiver: String },
}

pub async fn alerts(client: &Client, output: Output, stream: Option<String>) -> Result<()> {
    let mut alerts: Vec<Alert> = client.json(client.get(&["alerts"])).await?;
    if let Some(stream) = stream {
        client.send(client.get(&["streams", &stream])).await?;
        alerts.retain(|alert| alert.stream == stream);
    }
    if alerts.is_empty() && output == Output::Table {
        return Ok(writeln!(io::stdout(), "No alert is pending or firing.")?);
    }
    output::list(
        output,
        &alerts,
        &["stream", "rule", "group", "state", "since", "value", "check", "silenced_until"],
    )?;
    let incidents =
        alerts.iter().filter(|alert| output == Output::Table && alert.result.rule == lancer_model::LEARNED);
    for Alert { stream, result, .. } in incidents {
        let lines = result.note.iter().cloned().chain(result.causes.iter().map(ToString::to_string));
        writeln!(
            io::stdout(),
            "\n{stream}: {}",
            Vec::from_iter(lines.map(|line| output::printable(&line).to_string())).join("\n  ")
        )?;
    }
    Ok(())
}

pub async fn silence(client: &Client, output: Output, flags: SilenceFlags) -> Result<()> {
    let path = ["streams", &flags.stream, "silences"];
    let Some(period) = flags.period else {
        return output::list(
            output,
            &client.json::<Vec<Silence>>(client.get(&path)).await?,
            &["rule", "group", "until", "comment"],
        );
    };
    let until = timestamp(if period.ms() == 0 { 0 } else { now_ms() + period.ms() });
    let silence =
        Silence { rule: flags.rule, group: flags.group.into_iter().collect(), until, comment: flags.comment };
    let Silence { rule, group, comment, .. } = silence.clone();
    let request = SilenceRequest { rule, group, period: Some(period), comment, ..SilenceRequest::default() };
    let covered: Vec<Alert> = client.json(client.request(Method::POST, &path).json(&request)).await?;
    match (output, period.ms()) {
        (Output::Json, _) => output::document(&silence),
        (_, 0) => Ok(writeln!(io::stdout(), "stream {}: the silence is lifted", flags.stream)?),
        _ => Ok(writeln!(
            io::stdout(),
            "stream {}: silenced until {until:.0}; the silence covers {} current alerts",
            flags.stream,
            covered.len()
        )?),
    }
}

pub async fn expected(client: &Client, output: Output, stream: &str, change: Option<String>) -> Result<()> {
    let request =
        client.request(Method::POST, &["streams", stream, "expected"]).json(&ExpectedChange { change });
    let changes: Vec<String> = client.json(request).await?;
    match output {
        Output::Json => output::document(&changes),
        _ => Ok(writeln!(
            io::stdout(),
            "stream {stream}: from the next window on, these changes count as normal: {}",
            output::printable(&changes.join(", "))
        )?),
    }
}

pub async fn receivers(client: &Client, output: Output, command: Option<Receivers>) -> Result<()> {
    match command {
        None => output::list(
            output,
            &client.json::<Vec<ReceiverStatus>>(client.get(&["receivers"])).await?,
            &["receiver", "waiting", "dropped", "error"],
        ),
        Some(Receivers::Get { receiver }) => {
            let spec: ReceiverSpec = client.json(client.get(&["receivers", &receiver])).await?;
            if output == Output::Json {
                output::document(&spec)
            } else {
                Ok(write!(io::stdout(), "{}", yaml::to_string(&spec))?)
            }
        }
        Some(Receivers::Test { receiver }) => {
            client.send(client.request(Method::POST, &["receivers", &receiver, "test"])).await?;
            Ok(writeln!(io::stdout(), "receiver {receiver}: the test alert was delivered")?)
        }
        Some(Receivers::Delete { receiver }) => {
            client.send(client.request(Method::DELETE, &["receivers", &receiver])).await?;
            Ok(writeln!(io::stdout(), "receiver {receiver}: deleted")?)
        }
    }
}
