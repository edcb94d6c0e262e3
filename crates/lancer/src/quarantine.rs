//! `lancer quarantine`.

use anyhow::Result;
use lancer_model::api::QuarantineReport;
use reqwest::Method;

use crate::client::Client;
use crate::output::{self, Output};

#[derive(clap::Subcommand)]
pub enum Command {
    /// List quarantined events, each with the rule that it failed; in SQL they are the table quarantine.STREAM
    List {
        #[command(flatten)]
        which: Which,
        /// The most events to list
        #[arg(long, short = 'n', default_value_t = 100)]
        limit: u64,
    },
    /// Deliver quarantined events to the sinks
    Release(Which),
    /// Delete quarantined events permanently; the ledger counts them
    Discard(Which),
}

#[derive(clap::Args)]
pub struct Which {
    stream: String,
    /// Only the events that failed this rule
    #[arg(long)]
    rule: Option<String>,
}

pub async fn run(client: &Client, output: Output, command: Command) -> Result<()> {
    let (verb, Which { stream, rule }) = match command {
        Command::List { which: Which { stream, rule }, limit } => {
            let only =
                rule.map_or(String::new(), |rule| format!("where _rule = '{}'", rule.replace('\'', "''")));
            let sql =
                format!("select * from quarantine.\"{}\" {only} limit {limit}", stream.replace('"', "\"\""));
            return crate::commands::query(client, output, sql).await;
        }
        Command::Release(which) => ("release", which),
        Command::Discard(which) => ("discard", which),
    };
    let request =
        client.request(Method::POST, &["streams", &stream, "quarantine", verb]).query(&[("rule", rule)]);
    let reports: Vec<QuarantineReport> = client.json(request).await?;
    output::list(output, &reports, &["sink", "events"])?;
    for (sink, cause) in
        reports.iter().filter_map(|report| Some((&report.sink, report.waiting_for.as_ref()?)))
    {
        output::warn(&format!("sink {sink}: {cause}"));
    }
    Ok(())
}
