//! What is wrong with a stream, in a few words each, and how much harm that does.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use lancer_catalog::{Flow, LEDGER, Reach, Totals};
use lancer_model::api::{Alert, AlertState, Health, Verdict};
use lancer_model::cluster::Role;
use lancer_model::{BUILT_IN_PREFIX, Count, Counts, LEARNED, Stream};

use crate::overview::Outside;

/// Kinds of harm, the least first. Loss appears twice, since losing a few events matters less than a stopped sink.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Harm {
    Slight,
    FewBadEvents,
    Unseen,
    Unheard,
    BadData,
    SomeLoss,
    Stopped,
    MuchLoss,
}

/// The percentage of a stream's events at which loss counts as `MuchLoss`.
const MUCH_PERCENT: f64 = 1.0;

pub(crate) struct Problem {
    pub(crate) health: Health,
    /// A rank, used only for sorting.
    pub(crate) harm: u32,
    pub(crate) text: String,
}

/// What is known of a stream now.
pub(crate) struct Signs<'a> {
    pub(crate) stream: &'a Stream,
    /// The stream's traffic in the last minutes.
    pub(crate) flow: &'a Flow,
    pub(crate) totals: &'a Totals,
    pub(crate) reaches: &'a [Reach],
    pub(crate) verdicts: &'a BTreeMap<&'a str, Verdict>,
    pub(crate) alerts: &'a [Alert],
    pub(crate) outside: &'a Outside,
}

fn counted(count: u64, one: &str, many: &str) -> Option<String> {
    (count > 0).then(|| format!("{count} {}", if count == 1 { one } else { many }))
}

/// Lists a stream's problems, the worst first.
pub(crate) fn problems(
    &Signs { stream, flow, totals, reaches, verdicts, alerts, outside }: &Signs<'_>,
) -> Vec<Problem> {
    use Health::{Failing, Unknown, Warning};
    let mut all = Vec::new();
    let mut add = |health, harm: Harm, percent: f64, text: Option<String>| {
        all.extend(text.map(|text| Problem { health, harm: 1000 * harm as u32 + percent as u32, text }));
    };
    let lost_percent = flow.loss_percent().unwrap_or(100.0);
    let harm = if lost_percent >= MUCH_PERCENT { Harm::MuchLoss } else { Harm::SomeLoss };
    add(Failing, harm, lost_percent, counted(flow.lost(), "event lost", "events lost"));

    let is_stuck = |reader: &str| reaches.iter().any(|reach| reach.reader == reader && reach.error.is_some());
    add(Failing, Harm::Stopped, 0.0, is_stuck(LEDGER).then(|| "it cannot be read".into()));
    for sink in stream.spec.sinks.keys() {
        match stream.steering(sink).is_paused {
            true => add(Warning, Harm::Stopped, 0.0, Some(format!("sink {sink} is paused"))),
            false => {
                add(Failing, Harm::Stopped, 0.0, is_stuck(sink).then(|| format!("sink {sink} is failing")))
            }
        }
    }
    add(
        Failing,
        Harm::Stopped,
        0.0,
        outside.has_only_silent_agents(stream).then(|| "every agent is silent".into()),
    );
    for (receiver, _) in outside.failing_receivers(stream) {
        add(Failing, Harm::Unheard, 0.0, Some(format!("receiver {receiver} is failing")));
    }
    for role in &outside.missing_roles {
        match role {
            Role::Gateway => add(
                Failing,
                Harm::Stopped,
                0.0,
                stream.spec.source.is_none().then(|| "no gateway takes its events".into()),
            ),
            Role::Collector => {
                add(Unknown, Harm::Stopped, 0.0, Some("no collector counts or delivers it".into()))
            }
            _ => add(Unknown, Harm::Unseen, 0.0, stream.is_checked().then(|| "no worker checks it".into())),
        }
    }

    // The built-in checks of agents and receivers were reported above, with their own messages.
    let is_told = |name: &str| {
        ["agents", "receivers"].contains(&name.trim_start_matches(BUILT_IN_PREFIX))
            && name.starts_with(BUILT_IN_PREFIX)
    };
    let rules = |verdict| {
        verdicts.iter().filter(move |(name, own)| **own == verdict && !is_told(name)).map(|(name, _)| *name)
    };
    let is_own = |name: &&str| !name.starts_with(BUILT_IN_PREFIX);
    let harm_of = |name: &str| match name {
        "lancer.sink-lag" => Harm::Stopped,
        _ if is_own(&name) || name == LEARNED => Harm::BadData,
        _ => Harm::FewBadEvents,
    };
    for (verdict, one, many) in
        [(Verdict::Fail, "rule fails", "rules fail"), (Verdict::Error, "rule in error", "rules in error")]
    {
        let harm = rules(verdict).map(harm_of).max().unwrap_or(Harm::Slight);
        add(Failing, harm, 0.0, counted(rules(verdict).count() as u64, one, many));
    }
    add(
        Warning,
        Harm::Slight,
        0.0,
        counted(rules(Verdict::Warn).filter(is_own).count() as u64, "rule warns", "rules warn"),
    );

    // An alert keeps firing until its group passes, which cannot happen while the group has no events.
    let is_unjudged = |alert: &&Alert| {
        alert.state == AlertState::Firing
            && !is_told(&alert.result.rule)
            && !verdicts.get(alert.result.rule.as_str()).is_some_and(|verdict| verdict.is_failing())
    };
    let waiting = alerts.iter().filter(is_unjudged).count() as u64;
    add(
        Unknown,
        Harm::Slight,
        0.0,
        counted(waiting, "alert fires", "alerts fire").map(|text| text + ", until new events pass the rule"),
    );

    let most = |count: fn(Counts) -> u64| totals.of_sinks(stream).map(count).max().unwrap_or(0);
    let letters = most(|counts| counts.get(Count::DeadLettered).saturating_sub(counts.get(Count::Discarded)));
    add(
        Warning,
        Harm::FewBadEvents,
        0.0,
        counted(letters.min(flow.counts.get(Count::DeadLettered)), "dead letter", "dead letters"),
    );
    add(
        Warning,
        Harm::FewBadEvents,
        0.0,
        counted(most(|counts| counts.in_quarantine()), "event in quarantine", "events in quarantine"),
    );
    all.sort_by_key(|problem| (problem.health, Reverse(problem.harm)));
    all
}
