//! One partition's events as points of the full table.
//!
//! InfluxDB keeps one point for a series and a time. So each event has its own nanosecond, within the millisecond
//! that it arrived in, and its partition is a tag. The numbering is a function of the log, and a replay leaves out the
//! points that the table has: it might give them other tags, and so double them.

use std::collections::{BTreeMap, HashSet};
use std::fmt::Write;
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use lancer_decode::Rows;
use lancer_influx::{identifier, push_tag, tag_value};
use lancer_model::influx::RulePath;
use lancer_model::{RuleVersion, Stream, now_ms};
use lancer_rules::{Rule, Sheet};
use tokio::time::Instant;

use super::{FULL, Influx, LINES_AT_ONCE_BYTES, SLOW, UNTAGGED, measurement, streaming, tabulation};
use crate::Job;

/// A `by` with more values than this is not used as a tag. Over `MAX_SERIES`, the tag with the most values is dropped too.
const MAX_TAG_VALUES: usize = 200;
const MAX_SERIES: usize = 5000;
/// A window must be judged before its first points expire.
const MAX_AGE_MS: i64 = FULL.1.ms() - 300_000;
/// A worker that has waited this long for InfluxDB without catching up skips InfluxDB until it has caught up.
const MAX_WAIT: Duration = Duration::from_secs(20);

pub(crate) struct Points {
    influx: Influx,
    stream: Arc<Stream>,
    partition: u32,
    /// For each rule, its tags if it can take the table path.
    tags: Vec<Option<Vec<String>>>,
    guard: Guard,
    /// The time of the table's last point when this writer started. `None` until InfluxDB has been asked.
    stored_ns: Option<i64>,
    /// The lines not yet written, each with its time.
    lines: Vec<(i64, String)>,
    waited: Duration,
}

/// Limits the number of series in one partition.
#[derive(Default)]
struct Guard {
    /// Each tag's values, until they are too many.
    values: BTreeMap<String, Option<HashSet<String>>>,
    series: HashSet<String>,
}

impl Points {
    pub(crate) fn new(job: &Job, partition: u32) -> Option<Self> {
        let tags = |(version, rule): &(_, _)| Some(tabulation(&job.stream, version, rule).ok()?.tags);
        Some(Self {
            influx: job.quality.influx.clone()?,
            stream: job.stream.clone(),
            partition,
            tags: job.rules.iter().map(tags).collect(),
            guard: Guard::default(),
            stored_ns: None,
            lines: Vec::new(),
            waited: Duration::ZERO,
        })
    }

    /// The path of a window that is getting its first events.
    pub(crate) fn choose(&self, (version, rule): &(RuleVersion, Rule), window: &Range<i64>) -> RulePath {
        match self.influx.path(&self.stream, version, rule) {
            RulePath::Table if window.start < now_ms() - MAX_AGE_MS => {
                streaming("its backlog is older than the full table")
            }
            path => path,
        }
    }

    /// Why the rule at a position must leave the table path for the rest of its window, if it must.
    pub(crate) fn obstacle(&self, at: usize) -> Option<RulePath> {
        let is_dropped = |tag: &String| self.guard.values.get(tag).is_some_and(Option::is_none);
        if self.tags[at].iter().flatten().any(is_dropped) {
            Some(streaming(UNTAGGED))
        } else if self.waited > MAX_WAIT {
            Some(streaming(SLOW))
        } else {
            self.influx.is_resting().then(|| self.influx.away())
        }
    }

    /// Makes a point of each row that has a field. `times_ns` has one for each row.
    pub(crate) fn add(&mut self, sheet: &Sheet, times_ns: &[i64]) {
        let tags: Vec<_> = sheet
            .tags
            .iter()
            .map(|(name, (values, ids))| (name, values.iter().map(tag_value).collect::<Vec<_>>(), ids))
            .collect();
        tags.iter().for_each(|(name, values, _)| self.guard.meet(name, values));
        let start = format!("{},_partition={}", measurement(&self.stream), self.partition);
        for (row, time_ns) in times_ns.iter().enumerate() {
            let mut line = loop {
                let mut series = start.clone();
                for (name, values, ids) in tags.iter().filter(|(name, ..)| self.guard.values[*name].is_some())
                {
                    push_tag(&mut series, name, &values[ids[row] as usize]);
                }
                if self.guard.admits(&series) {
                    break series;
                }
            };
            let mut gap = ' ';
            for (name, (numbers, _)) in sheet.fields.iter().filter(|(_, (_, rows))| rows.value(row)) {
                // Line protocol has no infinity. The window's count then falls short, so it takes the streaming path.
                if let Some(number) = Some(numbers.as_ref().map_or(1.0, |numbers| numbers[row]))
                    .filter(|number| number.is_finite())
                {
                    _ = write!(line, "{}{name}={number:?}", std::mem::replace(&mut gap, ','));
                }
            }
            if gap == ',' {
                _ = writeln!(line, " {time_ns}");
                self.lines.push((*time_ns, line));
            }
        }
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.lines.is_empty()
    }

    pub(crate) fn has_caught_up(&mut self) {
        self.waited = Duration::ZERO;
    }

    /// Writes the points that have been made. `None` if InfluxDB may lack some.
    pub(crate) async fn write(&mut self) -> Option<()> {
        let (started, lines, stored_ns) =
            (Instant::now(), std::mem::take(&mut self.lines), self.stored_ns.take());
        let stored_ns = match stored_ns {
            Some(known) => known,
            None => self.last_stored_ns(lines.first()?.0).await?,
        };
        let mut new = lines.into_iter().filter(|(time_ns, _)| *time_ns > stored_ns).peekable();
        while new.peek().is_some() {
            let mut text = String::new();
            while let Some((_, line)) = new.next_if(|_| text.len() < LINES_AT_ONCE_BYTES) {
                text += &line;
            }
            self.influx.write(FULL.0, text).await?;
        }
        (self.stored_ns, self.waited) = (Some(stored_ns), self.waited + started.elapsed());
        Some(())
    }

    async fn last_stored_ns(&self, from_ns: i64) -> Option<i64> {
        let (source, partition) = (identifier(&measurement(&self.stream)), self.partition);
        let query = format!(
            "SELECT * FROM {}.{source} WHERE _partition = '{partition}' AND time >= {from_ns} ORDER BY time DESC LIMIT 1",
            FULL.0
        );
        let found = self.influx.query(&query).await?;
        Some(
            found.first().and_then(|series| series.get(series.values.first()?, "time").as_i64()).unwrap_or(0),
        )
    }

    /// Returns a unique time for each row, each later than the previous row's.
    pub(crate) fn times_ns(rows: &Rows, last_ns: &mut i64) -> Vec<i64> {
        let next = |received_us: &i64| {
            *last_ns = (*last_ns + 1).max(received_us * 1000);
            *last_ns
        };
        rows.micros("_received").iter().map(next).collect()
    }
}

impl Guard {
    fn meet(&mut self, tag: &str, values: &[String]) {
        let known = self.values.entry(tag.to_owned()).or_insert_with(|| Some(HashSet::new()));
        known.iter_mut().for_each(|known| known.extend(values.iter().cloned()));
        known.take_if(|known| known.len() > MAX_TAG_VALUES);
    }

    /// Whether a series fits within the limit. If it does not, a tag is dropped.
    fn admits(&mut self, series: &str) -> bool {
        if self.series.contains(series) {
            return true;
        } else if self.series.len() < MAX_SERIES {
            return self.series.insert(series.to_owned());
        }
        self.series.clear();
        self.values.values_mut().max_by_key(|values| values.as_ref().map(HashSet::len)).map(Option::take);
        false
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn numbers(range: Range<usize>) -> Vec<String> {
        range.map(|n| n.to_string()).collect()
    }

    #[test]
    fn a_by_past_200_values_is_no_tag() {
        let mut guard = Guard::default();
        guard.meet("a", &numbers(0..200));
        assert!(guard.values["a"].is_some());
        guard.meet("a", &numbers(200..201));
        guard.meet("a", &numbers(0..1));
        assert!(guard.values["a"].is_none());
    }

    #[test]
    fn past_5000_series_the_widest_tag_is_given_up() {
        let mut guard = Guard::default();
        guard.meet("narrow", &numbers(0..50));
        guard.meet("wide", &numbers(0..150));
        assert!(numbers(0..5000).iter().all(|series| guard.admits(series)));
        assert!(guard.admits("0") && !guard.admits("5000"));
        assert!(guard.values["narrow"].is_some() && guard.values["wide"].is_none());
        assert!(guard.admits("5000"));
    }
}
