//! Reading windows' aggregates from the CQ table.

use std::collections::HashMap;
use std::ops::Range;
use std::time::Duration;

use lancer_influx::tag_value;
use lancer_model::influx::RulePath;
use lancer_model::now_ms;
use lancer_rules::Rule;
use tokio::time::{Instant, timeout_at};

use super::schema::Query;
use super::{Influx, SLOW, UNTAGGED, streaming};
use crate::Job;
use crate::judging::Whole;

/// InfluxDB looks for continuous queries to run once a second.
const SETTLE_MS: i64 = 1300;

/// Aggregates by window start and group tags.
type Aggregates = HashMap<(i64, Vec<String>), Vec<Option<f64>>>;

/// Sets the path of each window of the job's rule at this index, and reads the aggregates of windows on the table path.
/// `is_untagged` is whether the rule's last window had too many groups for InfluxDB.
pub(crate) async fn read_windows(
    influx: &Influx,
    job: &Job,
    at: usize,
    windows: &mut [Whole],
    is_untagged: &mut bool,
    deadline: Instant,
) {
    let (version, rule) = &job.rules[at];
    let planned = influx.path(&job.stream, version, rule);
    let mut waiting = Vec::new();
    for window in windows {
        let if_empty =
            || if *is_untagged && planned == RulePath::Table { streaming(UNTAGGED) } else { planned.clone() };
        let path = window.path.get_or_insert_with(if_empty);
        *is_untagged = *path == streaming(UNTAGGED);
        // A continuous query writes nothing for a window with no rows, and such a partial already says that.
        if *path == RulePath::Table && window.partial.rows() > 0 {
            waiting.push(window);
        }
    }
    let Some(query) = Query::of(&job.stream, version, rule) else { return };
    let mut otherwise = streaming("InfluxDB lacks some of its points, or cannot hold its numbers exactly");
    // The continuous query ran too soon if the writes lagged, or not at all; then it is run again.
    for is_rerun in [false, true] {
        let Some(span) =
            waiting.first().zip(waiting.last()).map(|(first, last)| first.arrivals.start..last.arrivals.end)
        else {
            return;
        };
        let early_ms = (span.end + SETTLE_MS - now_ms()).clamp(0, SETTLE_MS);
        tokio::time::sleep(Duration::from_millis(early_ms as u64)).await;
        let fetched = timeout_at(deadline, fetch(influx, &query, &span, is_rerun)).await;
        let Ok(Some(aggregates)) = fetched else {
            otherwise = if fetched.is_ok() { influx.away() } else { streaming(SLOW) };
            break;
        };
        waiting.retain_mut(|window| !adopt(window, rule, &aggregates));
    }
    waiting.into_iter().for_each(|window| window.path = Some(otherwise.clone()));
}

async fn fetch(influx: &Influx, query: &Query, span: &Range<i64>, is_rerun: bool) -> Option<Aggregates> {
    if is_rerun {
        influx.query(&query.select(Some(span))).await?;
    }
    let (tabulation, mut aggregates) = (&query.tabulation, Aggregates::new());
    for series in influx.query(&query.read(span)).await? {
        let tags: Vec<_> =
            tabulation.tags.iter().map(|tag| series.tags.get(tag).cloned().unwrap_or_default()).collect();
        for row in &series.values {
            let numbers =
                (0..tabulation.aggregates.len()).map(|at| series.get(row, &format!("a{at}")).as_f64());
            aggregates
                .insert((series.get(row, "time").as_i64()? / 1_000_000, tags.clone()), numbers.collect());
        }
    }
    Some(aggregates)
}

fn adopt(window: &mut Whole, rule: &Rule, aggregates: &Aggregates) -> bool {
    let look_up = |group: &[_]| {
        aggregates.get(&(window.arrivals.start, group.iter().map(tag_value).collect())).cloned()
    };
    window.partial.tabulated(rule, look_up).map(|partial| window.partial = partial).is_some()
}
