//! The daily report, and sending it.

use std::cmp::Reverse;
use std::collections::HashMap;

use jiff::ToSpan;
use jiff::civil::Date;
use lancer_catalog::{Catalog, DeletedStream, Flow, Letter, Result, Tally};
use lancer_model::api::{Figure, Report, StreamReport};
use lancer_model::{Count, ReceiverSpec, StreamId, now_ms, timestamp};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::message::Notice;
use lancer_model::stored;

/// Distinguishes a report's message id from the ids of alert messages.
pub(crate) const ID_PREFIX: &str = "report-";

/// One day of every stream.
struct Day {
    name: String,
    flows: HashMap<StreamId, Flow>,
    tallies: HashMap<StreamId, Tally>,
}

impl Day {
    async fn load(catalog: &Catalog, date: Date) -> Result<Self> {
        let name = date.to_string();
        Ok(Self { flows: catalog.flows_on(&name).await?, tallies: catalog.tallies(&name).await?, name })
    }

    fn of(&self, stream: StreamId) -> (Flow, Tally) {
        (
            self.flows.get(&stream).copied().unwrap_or_default(),
            self.tallies.get(&stream).cloned().unwrap_or_default(),
        )
    }
}

/// Builds the report for one day, of the streams that existed then and whose names are `visible`.
pub async fn report(catalog: &Catalog, visible: impl Fn(&str) -> bool, date: Date) -> Result<Report> {
    let before = |span| Day::load(catalog, date.saturating_sub(span));
    let (day, a, b, c) =
        tokio::try_join!(before(0.days()), before(1.day()), before(1.week()), before(1.month()))?;
    // `today` is the current date in the stream's zone, unless the stream has been deleted.
    let of_stream =
        |(id, name, owner, first_day, today): (StreamId, String, Option<String>, String, Option<String>)| {
            let own = day.of(id);
            let earlier = [&a, &b, &c].map(|other| (first_day < other.name).then(|| other.of(id)));
            let figure = |count: fn(&(Flow, Tally)) -> u64| {
                Figure::new(count(&own), earlier.each_ref().map(|other| other.as_ref().map(count)))
            };
            (first_day <= day.name && visible(&name)).then(|| StreamReport {
                stream: name,
                owner,
                deleted: today.is_none(),
                complete: today.is_none_or(|today| day.name < today),
                events: figure(|(flow, _)| flow.counts.get(Count::Accepted)),
                bytes: figure(|(flow, _)| flow.counts.get(Count::Bytes)),
                lost: figure(|(flow, _)| flow.lost()),
                loss_percent: own.0.loss_percent(),
                dead_lettered: figure(|(flow, _)| flow.counts.get(Count::DeadLettered)),
                failed_windows: figure(|(_, tally)| tally.failed_rules.values().sum()),
                verdicts: own.1.verdicts.clone(),
                failed_rules: own.1.failed_rules.clone(),
            })
        };
    let (deleted, live) = (catalog.deleted_streams(&day.name).await?, catalog.streams());
    let deleted = deleted
        .into_iter()
        .map(|DeletedStream { id, name, owner, first_day }| (id, name, owner, first_day, None));
    let live = live.values().map(|stream| {
        let [first_day, today] = [stream.created_ms, now_ms()].map(|ms| stream.spec.time.zone.day_of(ms));
        (stream.id, stream.name().to_owned(), stream.spec.owner.clone(), first_day, Some(today))
    });
    let mut streams: Vec<_> = live.chain(deleted).filter_map(of_stream).collect();
    streams.sort_by_key(|day| {
        Reverse([day.lost, day.failed_windows, day.dead_lettered, day.events].map(|figure| figure.value))
    });
    Ok(Report { day: day.name, streams })
}

/// Gives a receiver yesterday's report once its time has come. After days of downtime, only the last is sent.
pub(crate) async fn post_if_due(catalog: &Catalog, spec: &ReceiverSpec) -> Result<()> {
    let now = spec.zone.0.to_datetime(timestamp(now_ms()));
    let date = now.date().saturating_sub(1.day());
    if spec.report.is_none_or(|time| now.time() < time)
        || lancer_model::clock::unsettled_until_ms().is_some()
        || !catalog.awaits_report(&spec.receiver, &date.to_string()).await?
    {
        return Ok(());
    }

    let (receiver, id) = (spec.receiver.clone(), format!("{ID_PREFIX}{date}-{}", spec.receiver));
    let daily =
        Daily { id: id.clone(), receiver: receiver.clone(), report: report(catalog, |_| true, date).await? };
    catalog
        .post_report(
            &date.to_string(),
            Letter { receiver, created_ms: now_ms(), id, body: stored::FIRST.encode(daily)? },
        )
        .await
}

/// A report, for one receiver.
#[derive(Serialize, Deserialize)]
pub(crate) struct Daily {
    id: String,
    receiver: String,
    report: Report,
}

impl Notice for Daily {
    fn id(&self) -> &str {
        &self.id
    }

    fn title(&self) -> String {
        let Report { day, streams } = &self.report;
        let troubled = streams.iter().filter(|day| day.lost.value + day.failed_windows.value > 0).count();
        format!("[Lancer] Report of {day}: {troubled} of {} streams had loss or failures", streams.len())
    }

    fn link(&self, public_url: &str) -> String {
        format!("{}/reports?day={}", public_url.trim_end_matches('/'), self.report.day)
    }

    fn items(&self) -> (Vec<Vec<String>>, usize) {
        let describe = |day: &StreamReport| {
            let StreamReport { stream, events, lost, dead_lettered, failed_windows, .. } = day;
            let so_far = if day.complete { "" } else { " so far" };
            let mut lines = vec![format!(
                "{stream}{so_far}: events {events}, lost {lost}, dead letters {dead_lettered}, failed windows {failed_windows}"
            )];
            let mut rules: Vec<_> = day.failed_rules.iter().collect();
            rules.sort_by_key(|(_, windows)| Reverse(**windows));
            lines.extend(
                rules.iter().take(3).map(|(rule, windows)| format!("  {rule}: failed windows {windows}")),
            );
            lines
        };
        (self.report.streams.iter().map(describe).collect(), self.report.streams.len())
    }

    fn details(&self) -> Value {
        json!({"receiver": self.receiver, "status": "report", "report": self.report})
    }
}

#[cfg(test)]
mod tests {
    use lancer_catalog::{Commit, LEDGER};
    use lancer_model::{Format, StreamSpec};

    use super::*;

    #[test]
    fn a_report_that_version_1_left_in_the_outbox_is_sent() {
        let daily =
            stored::FIRST.decode::<Daily>(include_str!("../../lancer/tests/stored/1/report.json")).unwrap();
        assert_eq!(
            daily.text("http://l", 1000, str::to_owned),
            "[Lancer] Report of 2026-12-01: 1 of 1 streams had loss or failures\n\
             orders: events 5000 (+25% d/d), lost 0, dead letters 0, failed windows 2\n  ids: failed windows 2\n\
             http://l/reports?day=2026-12-01"
        );
    }

    #[tokio::test]
    async fn a_day_is_compared_with_the_day_the_week_and_the_end_of_a_shorter_month_before() {
        let dir = tempfile::tempdir().unwrap();
        let catalog = Catalog::open_sqlite(&dir.path().join("catalog.db"), 1).await.unwrap();
        let stream = catalog.create_if_absent(StreamSpec::new("s", Format::Json)).await.unwrap();
        let mut commit = Commit::default();
        for (day, events) in [("03-31", 150), ("03-30", 100), ("03-24", 600), ("02-28", 150)] {
            let noon: jiff::Timestamp = format!("2999-{day}T12:00:00Z").parse().unwrap();
            let counts = commit.counts.at(noon.as_millisecond());
            (counts[Count::Accepted], counts[Count::Missing]) = (events, if day == "03-31" { 50 } else { 0 });
        }
        catalog.commit(&catalog.claim(stream.id, LEDGER, 0).await.unwrap(), commit).await.unwrap();

        let found = report(&catalog, |_| true, Date::constant(2999, 3, 31)).await.unwrap();
        assert_eq!(found.streams[0].loss_percent, Some(25.0));
        assert_eq!(
            Daily { id: String::new(), receiver: String::new(), report: found }.text(
                "http://l",
                1000,
                str::to_owned
            ),
            "[Lancer] Report of 2999-03-31: 1 of 1 streams had loss or failures\n\
             s so far: events 150 (+50% d/d, -75% w/w, +0% m/m), lost 50, dead letters 0, failed windows 0\n\
             http://l/reports?day=2999-03-31"
        );
        assert_eq!(report(&catalog, |_| true, Date::constant(2001, 1, 1)).await.unwrap().streams, []);
    }
}
