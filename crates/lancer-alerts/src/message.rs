//! The messages that receivers get, and their text.

use lancer_model::stored;
use std::fmt::Write;

use lancer_catalog::Result;
use lancer_model::api::{Alert, AlertState, describe_group, plain, rounded};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

/// How many alerts a text spells out, and the most bytes of each of their lines.
const MAX_SHOWN: usize = 10;
const MAX_LINE_BYTES: usize = 600;

/// Whatever a receiver can be sent.
pub(crate) trait Notice: Send + Sync {
    /// Returns an id that stays the same across retries.
    fn id(&self) -> &str;

    fn title(&self) -> String;

    /// Its page in the console.
    fn link(&self, public_url: &str) -> String;

    /// Returns the lines of the first few items, and the total number of items.
    fn items(&self) -> (Vec<Vec<String>>, usize);

    /// What a webhook gets beside the text.
    fn details(&self) -> Value;

    fn as_alerts(&self) -> Option<&Message> {
        None
    }

    /// Renders the whole notice in at most `max_bytes`. `escape` keeps users' text from being read as markup.
    fn text(&self, public_url: &str, max_bytes: usize, escape: fn(&str) -> String) -> String {
        let (mut text, link, (items, count)) = (escape(&self.title()), self.link(public_url), self.items());
        let room = max_bytes.saturating_sub(link.len() + 40);
        let mut shown = 0;
        for lines in items {
            let before = text.len();
            for line in lines.iter().map(|line| format!("\n{}", escape(&one_line(line, MAX_LINE_BYTES)))) {
                if text.len() + line.len() > room {
                    break;
                }
                text.push_str(&line);
            }
            shown += usize::from(text.len() > before);
        }
        if shown < count {
            _ = write!(text, "\n… and {} more", count - shown);
        }
        text + "\n" + &link
    }
}

/// The alerts of one rule, for one receiver.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct Message {
    pub(crate) id: String,
    pub(crate) receiver: String,
    pub(crate) owner: Option<String>,
    /// Whether the receiver has already been notified of all these alerts.
    pub(crate) is_reminder: bool,
    /// Never empty.
    pub(crate) alerts: Vec<Alert>,
}

impl Message {
    pub(crate) fn encode(&self) -> Result<String> {
        Ok(stored::FIRST.encode(self)?)
    }

    pub(crate) fn is_firing(&self) -> bool {
        self.alerts.iter().any(|alert| alert.state == AlertState::Firing)
    }
}

impl Notice for Message {
    fn id(&self) -> &str {
        &self.id
    }

    fn title(&self) -> String {
        let Alert { stream, result, state, .. } = &self.alerts[0];
        let status = match state {
            AlertState::Resolved if self.is_firing() => "PARTLY RESOLVED",
            AlertState::Resolved => "RESOLVED",
            AlertState::Gone if !self.is_firing() => "CLOSED",
            _ if self.is_reminder => "STILL FIRING",
            _ => "FIRING",
        };
        one_line(&format!("[Lancer] {status}: {stream}: {}", result.rule), 200)
    }

    fn link(&self, public_url: &str) -> String {
        let Alert { stream, result, since, .. } = &self.alerts[0];
        let page = format!("{}/streams/{stream}", public_url.trim_end_matches('/'));
        let group = (self.alerts.len() == 1 && !result.group.is_empty())
            .then(|| ("group", json!(result.group).to_string()));
        let window = if result.verdict.is_failing() { result.window_start } else { Some(*since) };
        let window = window.map(|start| ("window", start.to_string()));
        let parameters = std::iter::once(("rule", result.rule.clone())).chain(window).chain(group);
        let short = parameters.take_while(|(_, value)| value.len() <= 200);
        reqwest::Url::parse_with_params(&page, short).map_or(page, String::from)
    }

    fn items(&self) -> (Vec<Vec<String>>, usize) {
        let first = self.alerts.iter().take(MAX_SHOWN).enumerate();
        (first.map(|(at, alert)| describe(alert, at < 3)).collect(), self.alerts.len())
    }

    fn details(&self) -> Value {
        let Self { receiver, owner, is_reminder, alerts, .. } = self;
        json!({
            "receiver": receiver,
            "status": if self.is_firing() { "firing" } else { "resolved" },
            "reminder": is_reminder,
            "stream": alerts[0].stream,
            "rule": alerts[0].result.rule,
            "owner": owner,
            "alerts": alerts,
        })
    }

    fn as_alerts(&self) -> Option<&Message> {
        Some(self)
    }
}

/// Describes an alert in one line, followed by what is known of its cause if `in_full`.
pub(crate) fn describe(alert: &Alert, in_full: bool) -> Vec<String> {
    let Alert { check, state, since, result, .. } = alert;
    let group = Some(describe_group(&result.group))
        .filter(|group| !group.is_empty())
        .map(|group| group + ": ")
        .unwrap_or_default();
    let value = result
        .value
        .as_ref()
        .map_or("no value".to_owned(), |value| format!("the value is {}", rounded(value)));
    let (rows, since) = (result.rows, since.strftime("%F %T UTC"));
    let is_incident = result.rule == lancer_model::LEARNED && !result.group.is_empty();
    let told = result.note.as_ref().filter(|_| is_incident && *state == AlertState::Firing);
    let mut lines = vec![match state {
        _ if let Some(changes) = told => format!("{changes}. Since {since}"),
        AlertState::Resolved if is_incident => {
            format!("{group}ended, or has become the new baseline. It started at {since}")
        }
        AlertState::Gone if result.off_hours => {
            format!("{group}closed, because the rule's `during` hours are over. It had failed since {since}")
        }
        AlertState::Resolved => {
            format!("{group}passing again: {value}, against `{check}`. It had failed since {since}")
        }
        AlertState::Gone => {
            format!("{group}closed, because its group or its rule is gone. It had failed since {since}")
        }
        _ => format!("{group}{value}, against `{check}`, in {rows} rows. Failing since {since}"),
    }];
    if in_full && *state == AlertState::Firing {
        lines.extend(result.note.iter().filter(|_| told.is_none()).map(|note| format!("  Note: {note}")));
        lines.extend(result.causes.iter().map(|cause| format!("  {cause}")));
        lines.extend(result.samples.first().map(|sample| format!("  Sample: {sample}")));
        lines.extend(told.map(|_| {
            let name = result.group.values().map(plain).collect::<String>().replace('\'', r"'\''");
            format!("  If this is expected: lancer expected {} '{name}'", alert.stream)
        }));
    }
    lines
}

/// Makes text a single line, so that it cannot inject lines into a chat or a mail's headers.
pub(crate) fn one_line(text: &str, max_bytes: usize) -> String {
    let mut line = text.replace(|c: char| c.is_control() || matches!(c, '\u{2028}' | '\u{2029}'), " ");
    if line.len() > max_bytes {
        line.truncate(line.floor_char_boundary(max_bytes));
        line.push('…');
    }
    line
}
