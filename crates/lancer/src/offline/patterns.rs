//! `lancer patterns`.

use std::ops::ControlFlow;
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use jiff::Timestamp;
use lancer_model::api::{QueryRequest, RowsLine};
use lancer_model::timestamp;
use lancer_patterns::{Miner, Pattern, USUAL_FIELDS};
use reqwest::Method;
use serde_json::value::to_raw_value;
use serde_json::{Value, json};

use super::remote::Local;
use super::{InputFlags, stream_named, with_inputs};
use crate::client::Client;
use crate::output::{self, Output, Printer};

#[derive(clap::Args)]
pub struct Flags {
    /// Files, directories, globs, - or URLs; or a stream on the server
    #[arg(required = true, value_name = "INPUT|STREAM")]
    paths: Vec<PathBuf>,
    /// The field that holds the message [default: message, msg, body, log or text]
    #[arg(long)]
    field: Option<String>,
    /// Only events since this time: a period before now, such as 1h, or a timestamp
    #[arg(long, value_name = "WHEN", value_parser = moment_ms)]
    since: Option<i64>,
    /// Only the patterns that first appear at or after this time
    #[arg(long, value_name = "WHEN", value_parser = moment_ms, conflicts_with = "each")]
    new_since: Option<i64>,
    /// Instead, print each event's pattern, in order
    #[arg(long)]
    each: bool,
    #[command(flatten)]
    input: InputFlags,
}

fn moment_ms(text: &str) -> Result<i64, String> {
    crate::search::moment(text).map(Timestamp::as_millisecond)
}

/// The patterns and counts of the messages read so far.
#[derive(Default)]
struct Tally {
    miner: Miner,
    /// With `--each`: the shape of every event, or `None` if it has no message.
    shapes: Vec<Option<u32>>,
    without_message: u64,
    without_time: u64,
}

impl Tally {
    fn add(&mut self, flags: &Flags, message: Option<&str>, time_ms: Option<i64>) {
        self.without_time += u64::from(time_ms.is_none());
        if flags.since.is_none_or(|since_ms| time_ms >= Some(since_ms)) {
            self.without_message += u64::from(message.is_none());
            let shape = message.map(|message| self.miner.add(message, time_ms) as u32);
            self.shapes.extend(flags.each.then_some(shape));
        }
    }
}

pub async fn run(client: &Client, output: Output, flags: Flags) -> Result<()> {
    let (fields, mut tally) =
        (flags.field.as_deref().map_or(USUAL_FIELDS.to_vec(), |field| vec![field]), Tally::default());
    if let Some(stream) = stream_named(&flags.paths) {
        read_stream(client, stream, &fields, &flags, &mut tally).await?;
    } else {
        let local = Local::of(&flags.paths, &flags.input.tables).await?;
        let add = |message: Option<&str>, time_ms| tally.add(&flags, message, time_ms);
        with_inputs(&local.paths, flags.input.options(), |inputs| {
            lancer_check::messages(inputs, &fields, add)
        })?;
    }
    let Tally { miner, shapes, without_message, without_time } = tally;
    if without_time > 0 && flags.since.or(flags.new_since).is_some() {
        output::warn(&format!(
            "{without_time} events have no time, and are treated as the oldest; name the time field with --time"
        ));
    }
    if without_message > 0 {
        output::warn(&format!("{without_message} events have no `{}`, and so no pattern", fields[0]));
    }
    let found = miner.finish();
    if flags.each {
        let mut printer = Printer::stdout(output, vec!["pattern".into()])?;
        for shape in shapes {
            let template = shape.map(|shape| &found.all[found.of_shapes[shape as usize]].template);
            printer.row(vec![to_raw_value(&template)?])?;
        }
        return Ok(printer.finish()?);
    }
    let is_wanted = |pattern: &&Pattern| {
        flags
            .new_since
            .is_none_or(|since_ms| pattern.times_ms.is_some_and(|(first_ms, _)| first_ms >= since_ms))
    };
    let rows = Vec::from_iter(found.all.iter().filter(is_wanted).map(|pattern| row(pattern, output)));
    output::list(output, &rows, &["count", "first", "last", "trend", "pattern", "example"])
}

fn row(Pattern { template, count, times_ms, trend, example }: &Pattern, output: Output) -> Value {
    let most = trend.iter().max().copied().unwrap_or(0).max(1);
    let bar =
        |count: &u64| [' ', '▁', '▂', '▃', '▄', '▅', '▆', '▇', '█'][(8 * count).div_ceil(most) as usize];
    let trend =
        if output == Output::Table { json!(String::from_iter(trend.iter().map(bar))) } else { json!(trend) };
    let (first, last) = times_ms.map(|(first, last)| (timestamp(first), timestamp(last))).unzip();
    json!({"pattern": template, "count": count, "first": first, "last": last, "trend": trend, "example": example})
}

async fn read_stream(
    client: &Client,
    stream: &str,
    fields: &[&str],
    flags: &Flags,
    tally: &mut Tally,
) -> Result<()> {
    let columns: Vec<Value> = client
        .json(client.get(&["streams", stream, "schema"]))
        .await
        .with_context(|| format!("there is no file {stream}, and it is not a stream either"))?;
    let quoted = |name: &str| format!("\"{}\"", name.replace('"', "\"\""));
    let named = |path: &str| {
        columns
            .iter()
            .filter_map(|column| column["name"].as_str())
            .find(|name| name.eq_ignore_ascii_case(path))
    };
    let text_of = |path: &str| {
        // A dot either separates a struct from its member, or is part of one key.
        let is_member = path.split_once('.').is_some_and(|(outer, _)| named(outer).is_some());
        let name =
            if is_member { Vec::from_iter(path.split('.').map(quoted)).join(".") } else { quoted(path) };
        format!("cast({name} as varchar)")
    };
    let texts = Vec::from_iter(fields.iter().filter_map(|field| named(field)).map(text_of));
    ensure!(!texts.is_empty(), "stream {stream} has no column `{}`; name one with --field", fields[0]);
    let filter = flags.since.map_or(String::new(), |ms| format!("where _time >= '{}'", timestamp(ms)));
    let order = if flags.each { "order by _received, _producer, _seq" } else { "" };
    let sql =
        format!("select coalesce({}), _time from {} {filter} {order}", texts.join(", "), quoted(stream));
    let add = |line| {
        if let RowsLine::Row(cells) = line {
            let (message, time): (Option<String>, Timestamp) =
                (serde_json::from_str(cells[0].get())?, serde_json::from_str(cells[1].get())?);
            tally.add(flags, message.as_deref(), Some(time.as_millisecond()));
        }
        Ok(ControlFlow::Continue(()))
    };
    let request = client.request(Method::POST, &["query"]).json(&QueryRequest::of(sql));
    client
        .rows(request, add)
        .await
        .map_err(|error| anyhow::anyhow!(format!("{error:#}").replace("add a LIMIT", "give a later --since")))
}
