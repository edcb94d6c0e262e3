//! Lines that match a regular expression, whose named groups are the fields.
//!
//! Text outside the match is kept. If the last group runs to the end of a line, the event's further lines join it, as a
//! stack trace does its message. Any other such text is the field `_unmatched`, unless that could reveal a hidden field.

use lancer_formats::Members;
use regex::{CaptureLocations, Regex};

#[derive(Debug)]
pub(crate) struct Pattern {
    regex: Regex,
}

impl Pattern {
    pub(crate) fn new(pattern: &str) -> Result<Self, String> {
        let regex = Regex::new(pattern).map_err(|error| error.to_string())?;
        if regex.capture_names().flatten().next().is_none() {
            return Err("the pattern has no named group, such as (?<level>\\w+)".into());
        }
        Ok(Self { regex })
    }

    /// A buffer for capture groups, reused from line to line.
    pub(crate) fn groups(&self) -> CaptureLocations {
        self.regex.capture_locations()
    }

    pub(crate) fn read<'a>(
        &'a self,
        line: &'a str,
        groups: &mut CaptureLocations,
        keeps_rest: bool,
        fields: &mut Members<'a>,
    ) -> Result<(), String> {
        let whole = self.regex.captures_read(groups, line).ok_or("it does not match the stream's pattern")?;
        let (before, mut after) = (&line[..whole.start()], &line[whole.end()..]);
        let named = self.regex.capture_names().enumerate().filter_map(|(at, name)| name.zip(groups.get(at)));
        for (name, (start, end)) in named {
            let goes_on =
                end == whole.end() && after.starts_with(['\n', '\r']) && is_prose(name, &line[start..end]);
            fields.untyped(
                name,
                &line[start..end + if goes_on { std::mem::take(&mut after).len() } else { 0 }],
            );
        }
        if keeps_rest && !(before.trim().is_empty() && after.trim().is_empty()) {
            let joint = if before.is_empty() || after.is_empty() { "" } else { "…" };
            fields.text("_unmatched", Some([before, joint, after].concat()));
        }
        Ok(())
    }
}

/// Whether a field is a message, rather than a level or a number that further lines would spoil.
fn is_prose(name: &str, value: &str) -> bool {
    ["message", "msg", "text", "body", "log", "content"].contains(&name.to_lowercase().as_str())
        || value.contains(' ')
}
