//! `lancer search`.

use std::io::{self, Write};
use std::ops::ControlFlow;

use anyhow::Result;
use jiff::Timestamp;
use lancer_model::api::{RowsLine, SearchRequest};
use lancer_model::{Period, now_ms, timestamp};
use reqwest::Method;
use serde_json::value::RawValue;

use crate::client::Client;
use crate::output::{Output, Printer, object, printable};

#[derive(clap::Args)]
pub struct Flags {
    /// Words, "phrases", field:value, field>=5, -not and or; put it in single quotes
    #[arg(allow_hyphen_values = true)]
    query: String,
    /// Only these streams; `*` stands for any text; may be repeated
    #[arg(long = "stream", value_name = "PATTERN")]
    streams: Vec<String>,
    /// Only events since this time: a period before now, such as 1h, or a timestamp
    #[arg(long, value_name = "WHEN", value_parser = moment)]
    since: Option<Timestamp>,
    /// Only events before this time
    #[arg(long, value_name = "WHEN", value_parser = moment)]
    until: Option<Timestamp>,
    /// Also show this many events before and after each match
    #[arg(long, short = 'C', value_name = "N", default_value_t = 0)]
    context: u32,
    /// Exit after this many events [default: 1000, except with --follow]
    #[arg(long, short = 'n', value_name = "N")]
    limit: Option<usize>,
    /// Show events as they arrive
    #[arg(long, short, conflicts_with_all = ["until", "context"])]
    follow: bool,
}

/// Parses a period before now, or a time. A time without a zone is in UTC.
pub fn moment(text: &str) -> Result<Timestamp, String> {
    let before_now = text.parse::<Period>().ok().map(|period| timestamp(now_ms() - period.ms()));
    let time = || text.parse().ok().or_else(|| jiff::tz::Offset::UTC.to_timestamp(text.parse().ok()?).ok());
    before_now.or_else(time).ok_or("write a period such as 2h, or a time such as 2026-12-01T08:00:00Z".into())
}

pub async fn run(client: &Client, output: Output, flags: Flags) -> Result<()> {
    let Flags { query, streams, since, until, context, limit, follow } = flags;
    let (mut columns, mut printer, mut last, mut rows) = (Vec::new(), None, None, 0);
    let print = |line| {
        match (line, &mut printer) {
            (RowsLine::Columns(names), printer) => {
                // `--follow` never ends, so its JSON is one object a line.
                let is_whole = output == Output::Csv || (output == Output::Json && !follow);
                *printer = is_whole.then(|| Printer::stdout(output, names.clone())).transpose()?;
                columns = names;
            }
            (RowsLine::Row(cells), printer) => {
                rows += 1;
                match printer {
                    Some(printer) => printer.row(cells).and_then(|()| printer.flush())?,
                    None if output == Output::Json => writeln!(io::stdout(), "{}", object(&columns, &cells))?,
                    None => {
                        let (stream, distance): (String, i64) =
                            (serde_json::from_str(cells[0].get())?, cells[1].get().parse()?);
                        let is_next_group = last
                            .replace(distance)
                            .is_some_and(|last| context > 0 && distance <= 0 && last >= 0);
                        let (gap, mark) = (
                            if is_next_group { "--\n" } else { "" },
                            if context == 0 {
                                ""
                            } else if distance == 0 {
                                "> "
                            } else {
                                "  "
                            },
                        );
                        writeln!(io::stdout(), "{gap}{mark}{}", printable(&describe(&stream, &cells[2])?))?;
                    }
                }
            }
            _ => {}
        }
        Ok(if follow && Some(rows) == limit { ControlFlow::Break(()) } else { ControlFlow::Continue(()) })
    };
    let request = SearchRequest {
        summary: None,
        query,
        streams,
        since,
        until,
        context,
        limit: limit.filter(|_| !follow),
        follow,
    };
    client.rows(client.request(Method::POST, &["search"]).json(&request), print).await?;
    if rows == 0 && output == Output::Table {
        eprintln!("no event matches");
    }
    Ok(printer.map_or(Ok(()), Printer::finish)?)
}

/// Formats an event's time, its stream, its level and message, and then its other fields.
fn describe(stream: &str, event: &RawValue) -> Result<String> {
    let mut fields: std::collections::BTreeMap<String, &RawValue> = serde_json::from_str(event.get())?;
    fields.retain(|name, _| !["_received", "_producer", "_seq"].contains(&name.as_str()));
    let mut take = |name: &str| {
        let text = serde_json::from_str::<String>(fields.get(name)?.get()).ok()?;
        fields.remove(name).map(|_| text)
    };
    let first =
        [take("_time"), Some(stream.to_owned()), take("level"), take("message").or_else(|| take("msg"))];
    let others = fields.iter().map(|(name, value)| format!("{name}={value}"));
    Ok(Vec::from_iter(first.into_iter().flatten().chain(others)).join("  "))
}
