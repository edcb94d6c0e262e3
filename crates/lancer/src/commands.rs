//! The client commands that are one call of the API each.

use std::io::{self, Write};
use std::ops::ControlFlow;

use anyhow::Result;
use lancer_model::Period;
use lancer_model::api::{AgentStatus, Audit, ColumnInfo, QueryRequest, Removal, RowsLine};
use lancer_model::cluster::{NodeReport, NodeStatus, Role};
use reqwest::Method;
use serde_json::{Value, json};

use crate::Exit;
use crate::client::Client;
use crate::output::{self, Output, Printer};

pub async fn schema(client: &Client, output: Output, stream: &str) -> Result<()> {
    let columns: Vec<ColumnInfo> = client.json(client.get(&["streams", stream, "schema"])).await?;
    output::list(output, &columns, &["name", "type", "source", "field"])
}

pub async fn remove_columns(client: &Client, stream: &str, columns: Vec<String>) -> Result<()> {
    let request =
        client.request(Method::POST, &["streams", stream, "schema", "remove"]).json(&Removal { columns });
    let Removal { columns } = client.json(request).await?;
    let named = if let [only] = &columns[..] {
        format!("column {only}")
    } else {
        format!("{} columns", columns.len())
    };
    Ok(writeln!(
        io::stdout(),
        "stream {stream}: removed {named}; files that are already written keep their values"
    )?)
}

pub async fn delete(client: &Client, stream: &str, force: bool) -> Result<()> {
    client.send(client.request(Method::DELETE, &["streams", stream]).query(&[("force", force)])).await?;
    Ok(writeln!(io::stdout(), "stream {stream}: deleted; its sinks keep their files")?)
}

pub async fn agents(
    client: &Client,
    output: Output,
    stream: Option<String>,
    forget: Option<String>,
) -> Result<()> {
    if let Some(host) = forget {
        return client.send(client.request(Method::DELETE, &["agents", &host])).await.map(drop);
    }
    let mut agents: Vec<AgentStatus> = client.json(client.get(&["agents"])).await?;
    agents.retain(|agent| stream.as_ref().is_none_or(|stream| *stream == agent.stream));
    output::list(
        output,
        &agents,
        &["host", "stream", "state", "last_seen", "files", "unread_bytes", "spooled", "behind_s", "problems"],
    )
}

pub async fn status(client: &Client, output: Output) -> Result<()> {
    let status: lancer_model::cluster::Status = client.json(client.get(&["status"])).await?;
    status.warnings.iter().for_each(|warning| output::warn(warning));
    match output {
        Output::Json => return output::document(&status),
        Output::Table => {
            output::list(
                output,
                &Vec::from_iter(status.nodes.iter().map(node_row)),
                &["node", "state", "roles", "degradation", "busy_percent", "lag_s", "version"],
            )?;
            writeln!(io::stdout())?;
            if !status.influx.is_empty() {
                let columns = [
                    "backend",
                    "state",
                    "points_per_s",
                    "queries_per_s",
                    "series",
                    "memory_bytes",
                    "backlog",
                    "refused",
                ];
                output::list(output, &status.influx, &columns)?;
                writeln!(io::stdout())?;
            }
        }
        Output::Csv => {}
    }
    let columns = [
        "stream",
        "priority",
        "tier",
        "rate",
        "reserved",
        "collectors",
        "sink_lag",
        "workers",
        "rule_lag",
        "checking",
    ];
    output::list(output, &status.streams, &columns)
}

/// Only a node that is up and runs rules has a load to show.
fn node_row(status: &NodeStatus) -> Value {
    let NodeReport { node, roles, version, .. } = &status.report;
    match status.state == "up" && roles.contains(&Role::Quality) {
        true => json!(status),
        false => json!({"node": node, "state": status.state, "roles": roles, "version": version}),
    }
}

pub async fn flush(client: &Client, stream: Option<String>) -> Result<()> {
    client.send(client.request(Method::POST, &["flush"]).query(&[("stream", stream)])).await.map(drop)
}

pub async fn query(client: &Client, output: Output, sql: String) -> Result<()> {
    let mut printer = None;
    let print = |line| {
        match (line, &mut printer) {
            (RowsLine::Columns(columns), printer) => {
                *printer = Some(Printer::stdout(output, columns)?.fitted())
            }
            (RowsLine::Row(cells), Some(printer)) => printer.row(cells)?,
            _ => {}
        }
        Ok(ControlFlow::Continue(()))
    };
    client.rows(client.request(Method::POST, &["query"]).json(&QueryRequest::of(sql)), print).await?;
    Ok(printer.map_or(Ok(()), Printer::finish)?)
}

/// Follows a stream. JSON output is one object a line. Table output is the same, without nulls and Lancer's own columns.
pub async fn tail(
    client: &Client,
    output: Output,
    stream: &str,
    filter: Option<String>,
    since: Option<Period>,
    limit: Option<u64>,
) -> Result<()> {
    let (mut columns, mut csv, mut rows) = (Vec::new(), None, 0);
    let print = |line| {
        match (line, output) {
            (RowsLine::Columns(new), _) if new != columns => (columns, csv) = (new, None),
            (RowsLine::Row(cells), output) => {
                rows += 1;
                match output {
                    Output::Json => writeln!(io::stdout(), "{}", output::object(&columns, &cells))?,
                    Output::Table => writeln!(io::stdout(), "{}", own_fields(&columns, &cells))?,
                    Output::Csv => {
                        let printer = match &mut csv {
                            Some(printer) => printer,
                            slot => slot.insert(Printer::stdout(output, columns.clone())?),
                        };
                        printer.row(cells).and_then(|()| printer.flush())?;
                    }
                }
            }
            _ => {}
        }
        Ok(if limit.is_some_and(|limit| rows >= limit) {
            ControlFlow::Break(())
        } else {
            ControlFlow::Continue(())
        })
    };
    let request =
        client.get(&["streams", stream, "tail"]).query(&[("where", filter)]).query(&[("since", since)]);
    client.rows(request, print).await
}

/// An event as a line for a terminal, without its nulls and without the columns that Lancer adds.
fn own_fields(columns: &[String], cells: &[output::Cell]) -> String {
    let is_shown = |(name, cell): &(&String, &output::Cell)| {
        cell.get() != "null" && !["_time", "_received", "_producer", "_seq"].contains(&name.as_str())
    };
    let (names, cells): (Vec<_>, Vec<_>) = columns.iter().zip(cells).filter(is_shown).unzip();
    output::printable(&output::object(names, cells))
}

pub async fn audit(
    client: &Client,
    output: Output,
    stream: &str,
    since: Option<Period>,
    verify: bool,
) -> Result<Exit> {
    let audit: Audit = client
        .json(
            client.get(&["streams", stream, "audit"]).query(&[("since", since)]).query(&[("verify", verify)]),
        )
        .await?;
    let Audit { accepted, duplicates, missing, .. } = audit;
    let row = |(sink, counts)| {
        let mut row = json!({"stream": stream, "accepted": accepted, "duplicates": duplicates, "missing": missing, "sink": sink});
        row.as_object_mut()
            .into_iter()
            .zip(json!(counts).as_object().cloned())
            .for_each(|(row, counts)| row.extend(counts));
        row
    };
    let rows: Vec<Value> = audit.sinks.iter().map(row).collect();
    let mut columns = vec!["sink", "delivered", "dead_lettered", "filtered", "pending", "lost"];
    columns.extend(
        [
            "quarantined",
            "released",
            "quarantine_discarded",
            "verified",
            "counted_only",
            "expired",
            "erased",
            "discarded",
            "inherited",
            "paused",
            "before_start",
            "late",
            "untimed",
            "wrong_type",
            "unparsed",
        ]
        .into_iter()
        .filter(|name| rows.iter().any(|row| !row[name].is_null())),
    );

    match output {
        Output::Json => output::document(&audit)?,
        Output::Csv => output::list(
            output,
            &rows,
            &[&["stream", "accepted", "duplicates", "missing"], &columns[..]].concat(),
        )?,
        Output::Table => {
            writeln!(
                io::stdout(),
                "{stream}: {accepted} accepted, {duplicates} duplicates dropped, {}{missing} missing\n",
                if audit.estimated > 0 { "about " } else { "" }
            )?;
            output::list(output, &rows, &columns)?;
        }
    }
    for (sink, error) in audit.sinks.iter().filter_map(|(sink, counts)| Some((sink, counts.error.as_ref()?)))
    {
        eprintln!("warning: sink {sink}: {}", output::printable(error));
    }
    if audit.unjudged > 0 {
        eprintln!(
            "warning: {} events may be duplicates: the server no longer had their producers' deduplication state",
            audit.unjudged
        );
    }
    let problems = audit.problems();
    problems.iter().for_each(|problem| eprintln!("audit failed: {}", output::printable(problem)));
    if problems.is_empty() && output == Output::Table {
        let is_stuck = audit.sinks.values().any(|counts| counts.error.is_some());
        writeln!(
            io::stdout(),
            "\nEvery event is accounted for{}.",
            if is_stuck { ", but a sink reports an error" } else { "" }
        )?;
    }
    Ok(if problems.is_empty() { Exit::Success } else { Exit::Found })
}
