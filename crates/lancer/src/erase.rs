//! `lancer erase`.

use std::io::{self, IsTerminal, Write};

use anyhow::Result;
use lancer_model::api::{EraseReport, EraseRequest};
use reqwest::Method;

use crate::client::Client;
use crate::output::{self, Output};

#[derive(clap::Args)]
pub struct Flags {
    stream: String,
    /// A SQL predicate that selects the events, such as "user_id = 42"
    #[arg(long = "where", value_name = "SQL")]
    filter: String,
    /// Erase them without asking
    #[arg(long)]
    yes: bool,
}

pub async fn run(client: &Client, output: Output, Flags { stream, filter, yes }: Flags) -> Result<()> {
    let ask = async |confirm| {
        let request = client.request(Method::POST, &["streams", &stream, "erase"]);
        client.json::<EraseReport>(request.json(&EraseRequest { filter: filter.clone(), confirm })).await
    };
    let say = |line: String| {
        if output == Output::Table {
            writeln!(io::stdout(), "{line}")
        } else {
            writeln!(io::stderr(), "{line}")
        }
    };
    let mut report = ask(false).await?;
    say(match report.matched {
        1 => format!("1 event of stream {stream} matches"),
        count => format!("{count} events of stream {stream} match"),
    })?;
    if yes || (report.matched > 0 && is_confirmed()?) {
        report = ask(true).await?;
        say(format!(
            "{} events erased; the buffer hides them until its retention deletes them",
            report.matched
        ))?;
    } else if report.matched > 0 {
        say("Nothing was erased. Add --yes to erase them permanently.".into())?;
    }
    report.unreached.iter().for_each(|place| output::warn(&format!("copies may remain: {place}")));
    match output {
        Output::Table => Ok(()),
        Output::Json => output::document(&report),
        Output::Csv => output::list(output, &[report], &["matched", "erased", "unreached"]),
    }
}

/// Asks for confirmation, if there is a terminal.
fn is_confirmed() -> io::Result<bool> {
    let mut answer = String::new();
    if io::stdin().is_terminal() && io::stderr().is_terminal() {
        eprint!("Erase them permanently? Type yes: ");
        io::stdin().read_line(&mut answer)?;
    }
    Ok(answer.trim().eq_ignore_ascii_case("yes"))
}
