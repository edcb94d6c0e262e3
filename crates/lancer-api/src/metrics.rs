//! Prometheus metrics.

use std::collections::BTreeMap;
use std::sync::atomic::Ordering::Relaxed;

use axum::Extension;
use axum::extract::State;
use axum::http::header;
use axum::response::IntoResponse;
use lancer_auth::Caller;
use lancer_catalog::{LEDGER, RESULTS};
use lancer_model::access::Scope;
use lancer_model::api::{AlertState, StreamOverview, Verdict};
use lancer_model::{Count, MetricsPage, Stream};

use crate::{Api, Result};

/// Metrics in Prometheus's text format. The ledger's counts are as of its last commit.
#[utoipa::path(get, path = "/metrics", responses((status = OK, body = String)))]
pub(crate) async fn metrics(
    State(api): State<Api>,
    Extension(caller): Extension<Caller>,
) -> Result<impl IntoResponse> {
    let mut page = MetricsPage::default();
    for listener in api.gateway.listeners() {
        let labels = [("listener", &*listener.protocol), ("address", &listener.address.to_string())];
        for (name, help, count) in [
            ("connections", "Open connections.", &listener.connections),
            (
                "connections_turned_away_total",
                "Connections that were past the limit, or spoke another protocol.",
                &listener.turned_away,
            ),
            ("messages_cut_total", "Times that an overlong line or message was cut.", &listener.cut),
            ("datagrams_dropped_total", "Datagrams that the kernel had no room for.", &listener.dropped),
        ] {
            page.add(name, help, &labels, count.load(Relaxed));
        }
    }
    page.add(
        "pushed_back_total",
        "Times that a sender was told to wait.",
        &[],
        api.gateway.pushed_back.load(Relaxed),
    );
    page.add(
        "refused_total",
        "Requests and connections that were refused for any reason but back-pressure.",
        &[],
        api.gateway.refused.load(Relaxed),
    );
    let help = "The time from queuing a batch for the buffer until it is durable and can be acknowledged.";
    page.add("acknowledgement_seconds", help, &[], api.gateway.acknowledgements.clone());
    for (kind, commits) in api.collector.commit_times() {
        let help =
            "The time that a sink of this type takes to write and commit the events that it has gathered.";
        page.add("sink_commit_seconds", help, &[("type", &kind)], commits);
    }
    let strain = api.node.report().strain;
    for (name, help, value) in [
        ("kafka_fetched_bytes_total", "Records fetched from Kafka.", api.buffer.fetched_bytes()),
        (
            "rules_degradation",
            "Steps that this node's rules have been cut back by, from 0 to 4.",
            strain.degradation as u64,
        ),
        (
            "rules_lag_seconds",
            "How long the oldest event that this node's rules have not checked has waited.",
            strain.lag_s,
        ),
    ] {
        page.add(name, help, &[], value);
    }
    page.add(
        "rules_busy_ratio",
        "The share of their processor time that this node's rules use.",
        &[],
        f64::from(strain.busy_percent) / 100.0,
    );
    page.add(
        "shared_decodes_total",
        "Times that a reader reused rows that another reader had decoded.",
        &[],
        api.collector.runs().reused(),
    );
    // Receivers belong to no one stream.
    let receivers = api.buffer.catalog().receiver_statuses().await?;
    for status in receivers.into_iter().filter(|_| caller.grant.may(Scope::Read, "*")) {
        let labels = [("receiver", &*status.receiver)];
        page.add(
            "messages_waiting",
            "Alert messages that are waiting to be delivered to a receiver.",
            &labels,
            status.waiting,
        );
        page.add(
            "messages_dropped_total",
            "Alert messages that were dropped without being delivered.",
            &labels,
            status.dropped,
        );
    }
    let mut agents = BTreeMap::new();
    for status in crate::agents::statuses(&api, &caller).await? {
        crate::agents::STATES.into_iter().for_each(|state| {
            *agents.entry((status.stream.clone(), state)).or_insert(0) += u64::from(state == status.state)
        });
    }
    for ((stream, state), count) in agents {
        page.add("agents", "Agents, by stream and state.", &[("stream", &stream), ("state", state)], count);
    }
    let streams = api.streams(&caller);
    for (stream, (overview, _)) in streams.iter().zip(crate::overview::glance(&api, &streams).await?) {
        add_stream(&mut page, &api, stream, overview).await?;
    }
    if let Some(influx) = &api.influx {
        page.add("influx_dropped_total", "This node's points that InfluxDB dropped.", &[], influx.refused());
    }
    api.influx_backends().iter().for_each(|status| page.add_backend(status));
    Ok(([(header::CONTENT_TYPE, MetricsPage::CONTENT_TYPE)], page.into_text()))
}

async fn add_stream(
    page: &mut MetricsPage,
    api: &Api,
    stream: &Stream,
    overview: StreamOverview,
) -> Result<()> {
    let survey = api.buffer.catalog().survey(stream.id).await?;
    let ledger = survey.counts(LEDGER);
    let labels = [("stream", stream.name())];
    for (name, help, count) in [
        ("events_accepted_total", "Distinct events accepted.", Count::Accepted),
        ("bytes_accepted_total", "The uncompressed size of the accepted events.", Count::Bytes),
        ("events_duplicate_total", "Repeats that were dropped.", Count::Duplicates),
        ("events_missing", "Events that producers numbered and that have not arrived.", Count::Missing),
        (
            "identities_forgotten_total",
            "Producers and keys forgotten early, whose retries would be delivered again.",
            Count::Forgotten,
        ),
    ] {
        page.add(name, help, &labels, ledger.get(count));
    }
    if let Some(bytes) = api.buffer.bytes(stream.id) {
        page.add("buffer_bytes", "The size of the stream's buffer.", &labels, bytes);
        let help = "The size of the stream's dead letters, which also count against its quota.";
        page.add("dead_letter_bytes", help, &labels, api.buffer.letter_bytes(stream.id));
    }
    page.add(
        "buffer_quota_bytes",
        "The quota of the stream's buffer.",
        &labels,
        stream.spec.buffer.quota.bytes,
    );
    let alerts = crate::alerts::load(api, stream).await?.list(stream.name());
    page.add(
        "alerts_firing",
        "Alerts that are firing, silenced or not.",
        &labels,
        alerts.iter().filter(|alert| alert.state == AlertState::Firing).count() as u64,
    );
    if let Some(delay_ms) = overview.delay_ms {
        let help = "The mean time from an event's own time to its commit, at the slowest sink, in the last minute that had one.";
        page.add("delivery_delay_seconds", help, &labels, delay_ms / 1000.0);
    }
    for verdict in Verdict::BY_SEVERITY {
        let labels = [labels[0], ("verdict", &verdict.to_string())];
        let rules = overview.rules.get(&verdict).copied().unwrap_or(0);
        page.add("rules", "Rules, by the verdict of their last window.", &labels, rules);
    }
    if stream.is_checked() {
        let judged = survey.of(RESULTS, 0).position.clock_ms.max(0) as u64 / 1000;
        page.add(
            "rules_judged_timestamp_seconds",
            "The arrival time up to which every window has its results.",
            &labels,
            judged,
        );
    }

    for sink in stream.spec.sinks.keys() {
        let (counts, labels) = (survey.counts(sink), [labels[0], ("sink", sink)]);
        for (name, help, count) in [
            ("sink_delivered_total", "Events delivered.", Count::Delivered),
            ("sink_replayed_total", "Dead letters that a replay has delivered or filtered.", Count::Replayed),
            (
                "sink_filtered_total",
                "Events that the stream's `filter` or the sink's `where` left out.",
                Count::Filtered,
            ),
            ("sink_lost_total", "Events skipped at the quota, or damaged on disk.", Count::Lost),
            ("sink_late_total", "Delivered events that arrived after their hour's grace.", Count::Late),
            ("sink_untimed_total", "Delivered events with no plausible time.", Count::Untimed),
            (
                "sink_unparsed_total",
                "Delivered events with text that a `parse` could not read.",
                Count::Unparsed,
            ),
            ("sink_wrong_type_total", "Delivered values that did not fit their column.", Count::WrongType),
        ] {
            page.add(name, help, &labels, counts.get(count));
        }
        page.add(
            "sink_pending",
            "Accepted events that the sink has not committed.",
            &labels,
            ledger.get(Count::Accepted).saturating_sub(counts.settled()),
        );
        let set_aside = counts.get(Count::DeadLettered) + counts.get(Count::Replayed);
        page.add(
            "sink_dead_lettered_total",
            "Events set aside as dead letters, replayed or not.",
            &labels,
            set_aside,
        );
        page.add(
            "sink_quarantined",
            "Events that wait in the sink's quarantine.",
            &labels,
            counts.in_quarantine(),
        );
        page.add(
            "sink_paused",
            "1 while the sink is paused.",
            &labels,
            u64::from(stream.steering(sink).is_paused),
        );
        let is_failing = (0..stream.partitions()).any(|index| survey.of(sink, index).error.is_some());
        page.add("sink_failing", "1 while the sink reports an error.", &labels, u64::from(is_failing));
    }
    Ok(())
}
