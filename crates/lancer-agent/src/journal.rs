//! Reads systemd's journal through `journalctl`, because the journal's file format changes between releases.
//!
//! Entries and the cursor after them go to the spool in one atomic write.

use std::path::PathBuf;
use std::process::Stdio;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use lancer_client::{BatchBuilder, Note};
use lancer_model::{Format, one_or_many, stored};
use lancer_tasks::pause;
use lancer_wire::{FORMAT_LABEL, WRITTEN_LABEL};
use serde::Deserialize;
use serde_json::{Map, Value};
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::process::Command;

use crate::lock;
use crate::outlet::Feed;

const BATCH_BYTES: usize = 256 << 10;
/// A larger entry is counted as missing.
const MAX_ENTRY_BYTES: usize = 8 << 20;
const RETRY: Duration = Duration::from_secs(5);
const LEVELS: [&str; 8] = ["emergency", "alert", "critical", "error", "warning", "notice", "info", "debug"];
/// The fields that get columns of their own.
const RENAMED: [(&str, &str); 4] =
    [("MESSAGE", "message"), ("SYSLOG_IDENTIFIER", "logger"), ("_SYSTEMD_UNIT", "unit"), ("_PID", "pid")];

/// Which entries of systemd's journal to read.
#[derive(Debug, Clone, PartialEq, Default, Deserialize)]
#[cfg_attr(test, derive(utoipa::ToSchema))]
#[serde(default, deny_unknown_fields)]
pub struct Journal {
    /// The directory of the journal's files. By default, this machine's journal is read.
    #[cfg_attr(test, schema(value_type = Option<String>))]
    directory: Option<PathBuf>,
    /// Read only the entries of these systemd units. Globs are allowed.
    #[serde(deserialize_with = "one_or_many")]
    #[cfg_attr(test, schema(value_type = lancer_model::Names))]
    units: Vec<String>,
}

impl Journal {
    /// Returns the key of the saved cursor. Two inputs of a stream with the same key would share a cursor.
    pub fn key(&self) -> String {
        format!(
            "journal of {}",
            self.directory.as_ref().map_or("this machine".into(), |dir| dir.to_string_lossy())
        )
    }

    /// Reads until its feed is asked to stop.
    pub async fn follow(self, feed: Feed) {
        while let Some(Err(error)) = feed.stop.run_until_cancelled(self.read(&feed)).await {
            feed.outlet.set_problem(&self.key(), Some(format!("cannot read the {}: {error:#}", self.key())));
            pause(&feed.stop, RETRY).await;
        }
        feed.outlet.set_problem(&self.key(), None);
    }

    /// Returns only when it fails.
    async fn read(&self, feed: &Feed) -> Result<()> {
        let (key, mut command) = (self.key().into_bytes(), Command::new("journalctl"));
        let cursor = lock(&feed.outlet.notes)
            .get(&key)
            .map(|note| stored::FIRST.decode::<String>(note))
            .transpose()?;
        command.args(["--follow", "--no-tail", "--all", "--output=json"]);
        command.args(cursor.map(|cursor| format!("--after-cursor={cursor}")));
        command.args(self.directory.iter().map(|dir| format!("--directory={}", dir.display())));
        command.args(self.units.iter().map(|unit| format!("--unit={unit}")));
        let mut child = command
            .stdin(Stdio::null())
            .stdout(Stdio::piped())
            .kill_on_drop(true)
            .spawn()
            .context("cannot run journalctl")?;
        let mut output =
            BufReader::with_capacity(BATCH_BYTES, child.stdout.take().context("journalctl has no output")?);
        let (mut line, mut events, [most_events, most_bytes]) =
            (Vec::new(), BatchBuilder::default(), feed.limiter.batch_limits());
        while output.read_until(b'\n', &mut line).await? > 0 && line.ends_with(b"\n") {
            // Skip notices such as `-- No entries --`.
            let Ok(mut entry) = serde_json::from_slice::<Map<String, Value>>(&std::mem::take(&mut line))
            else {
                continue;
            };
            let value = stored::FIRST
                .encode(entry.shift_remove("__CURSOR").context("an entry has no cursor")?)?
                .into_bytes();
            let event = serde_json::to_vec(&event_of(entry))?;
            if event.len() > MAX_ENTRY_BYTES || events.push(&event).is_err() {
                feed.outlet.producer.count_dropped(1);
            }
            if !output.buffer().contains(&b'\n')
                || events.events() >= most_events
                || events.bytes() >= most_bytes.min(BATCH_BYTES)
            {
                let labels = [(FORMAT_LABEL, Format::Log.name()), (WRITTEN_LABEL, "json")];
                feed.send(&mut events, &labels, Some(Note { key: key.clone(), value })).await;
                feed.outlet.set_problem(&self.key(), None);
            }
        }
        bail!("journalctl exited with {}", child.wait().await?)
    }
}

/// Converts an entry to an event. Common fields get the names that other logs use, and the rest go in `journal`.
fn event_of(mut entry: Map<String, Value>) -> Map<String, Value> {
    // Text that has control characters or is not UTF-8 comes as an array of bytes.
    for value in entry.values_mut().filter(|value| value.is_array()) {
        if let Ok(bytes) = Vec::<u8>::deserialize(&*value) {
            *value = String::from_utf8_lossy(&bytes).into();
        }
    }
    let mut number = |name| entry.shift_remove(name)?.as_str()?.parse::<i64>().ok();
    let time = number("__REALTIME_TIMESTAMP").map(|micros| {
        let mut text = String::new();
        lancer_formats::time::write(micros, &mut text);
        text
    });
    let level = number("PRIORITY").and_then(|priority| LEVELS.get(priority as usize).copied());
    let mut event =
        Map::from_iter([("timestamp".to_owned(), time.into()), ("level".to_owned(), level.into())]);
    event.extend(
        RENAMED.into_iter().filter_map(|(from, to)| Some((to.to_owned(), entry.shift_remove(from)?))),
    );
    entry.retain(|name, _| !name.starts_with("__"));
    event.insert("journal".into(), entry.into());
    event
}
