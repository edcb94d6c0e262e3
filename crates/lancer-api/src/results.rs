//! Rule results: listing them, recording results from elsewhere, and backtests.

use std::collections::HashSet;

use axum::extract::{Path, Query, State};
use axum::http::StatusCode;
use axum::{Extension, Json};
use lancer_alerts::Alerts;
use lancer_auth::Caller;
use lancer_catalog::{Findings, StoredMemo, WindowResults};
use lancer_model::access::Scope;
use lancer_model::api::{Backtest, BacktestRequest, DailyResult, Days, Recording, RuleResult, Verdict};
use lancer_model::{BUILT_IN_PREFIX, Format, Period, Stream, StreamSpec, Windows, now_ms, suggest, yaml};
use lancer_model::{Templates, api::SourceFile, yaml::Document};
use lancer_rules::{Cut, Rule};
use lancer_tasks::blocking;
use serde::Deserialize;
use utoipa::IntoParams;

use crate::review::check_rules;
use crate::{Api, Error, Named, Result};

const MAX_RESULTS: usize = 100_000;
/// Room for several files that each have the maximum number of rules.
const MAX_RECORDED_RULES: usize = 5000;

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub(crate) struct Options {
    /// Only this rule's results.
    rule: Option<String>,
    /// Only windows that closed this recently. By default an hour or the longest window; for daily results, 30 days.
    #[param(value_type = Option<String>)]
    since: Option<Period>,
    /// Include the results of built-in checks that did not fail.
    #[serde(default)]
    all: bool,
    /// Include the sample rows of failures.
    #[serde(default)]
    samples: bool,
}

impl Options {
    fn shows(&self, rule: &str, mut verdicts: impl Iterator<Item = Verdict>) -> bool {
        self.all
            || self.rule.is_some()
            || !rule.starts_with(BUILT_IN_PREFIX)
            || verdicts.any(|verdict| verdict.is_failing())
    }
}

/// Calls `each` with every window that closed since `since_ms`. `each` returns how many results it holds so far.
async fn read(
    api: &Api,
    stream: &Stream,
    rule: Option<&str>,
    since_ms: i64,
    mut each: impl FnMut(WindowResults) -> usize,
) -> Result<()> {
    let mut after = (since_ms, i64::MIN, i64::MIN);
    loop {
        let page = api.buffer.catalog().results(stream.id, rule, after).await?;
        let Some(last) = page.last() else { return Ok(()) };
        after = last.cursor();
        if page.into_iter().any(|window| each(window) > MAX_RESULTS) {
            return Err(Error::invalid(format!(
                "there are over {MAX_RESULTS} results; ask for one rule, or a shorter time"
            )));
        }
    }
}

/// Fails unless a stream has a rule of this name, or has had one recorded.
pub(crate) async fn require_rule(api: &Api, stream: &Stream, rule: &str) -> Result<()> {
    let alerts = crate::alerts::load(api, stream).await?;
    let names = || {
        stream
            .rules
            .iter()
            .map(|version| &version.spec)
            .chain(alerts.recorded_rules())
            .map(|spec| spec.name())
    };
    if names().any(|name| name == rule) {
        return Ok(());
    }
    Err(Error::invalid(format!("stream {} has no rule `{rule}`{}", stream.name(), suggest(rule, names()))))
}

/// Lists the results of a stream's rules, in the order that their windows closed.
#[utoipa::path(get, path = "/v1/streams/{stream}/results", params(("stream" = String, Path), Options), responses((status = OK, body = Vec<RuleResult>)))]
pub(crate) async fn list(
    State(api): State<Api>,
    Named(stream): Named,
    Query(options): Query<Options>,
) -> Result<Json<Vec<RuleResult>>> {
    let longest = stream.rules.iter().map(|version| version.window).fold(Period::seconds(3600), Period::max);
    let mut results = Vec::new();
    let add = |window: WindowResults| {
        let shown = window
            .results
            .into_iter()
            .filter(|result| options.shows(&result.rule, [result.verdict].into_iter()));
        results.extend(shown.map(|result| {
            if options.samples { result } else { RuleResult { samples: Vec::new(), ..result } }
        }));
        results.len()
    };
    read(&api, &stream, options.rule.as_deref(), now_ms() - options.since.unwrap_or(longest).ms(), add)
        .await?;
    if let Some(rule) = options.rule.as_ref().filter(|_| results.is_empty()) {
        require_rule(&api, &stream, rule).await?;
    }
    Ok(Json(results))
}

/// Lists the results of a stream's rules, summed up by calendar day. These sums are kept for 400 days.
#[utoipa::path(get, path = "/v1/streams/{stream}/results/daily", params(("stream" = String, Path), Options), responses((status = OK, body = Vec<DailyResult>)))]
pub(crate) async fn daily(
    State(api): State<Api>,
    Named(stream): Named,
    Query(options): Query<Options>,
) -> Result<Json<Vec<DailyResult>>> {
    let (zone, rule, mut days) = (&stream.spec.time.zone, options.rule.as_deref(), Days::default());
    let since_ms = Windows::new(Period::DAY, zone)
        .containing(now_ms() - options.since.map_or(30 * Period::DAY.ms(), Period::ms))
        .start;
    api.buffer
        .catalog()
        .rollups(stream.id, rule, &zone.day_of(since_ms))
        .await?
        .into_iter()
        .for_each(|daily| days.add(daily));
    let add = |window: WindowResults| {
        window.as_daily(zone).for_each(|daily| days.add(daily));
        days.count()
    };
    read(&api, &stream, rule, since_ms, add).await?;
    if let Some(rule) = rule.filter(|_| days.count() == 0) {
        require_rule(&api, &stream, rule).await?;
    }
    let mut days = days.finish();
    days.retain(|daily| options.shows(&daily.rule, daily.verdicts.keys().copied()));
    Ok(Json(days))
}

/// Keeps the results of a check that ran elsewhere, and alerts on them. It creates the stream if it is new.
#[utoipa::path(post, path = "/v1/streams/{stream}/results", params(("stream" = String, Path)), responses((status = NO_CONTENT)))]
pub(crate) async fn record(
    State(api): State<Api>,
    Path(name): Path<String>,
    Json(mut recordings): Json<Vec<Recording>>,
) -> Result<StatusCode> {
    lancer_wire::check_name(&name).map_err(Error::invalid)?;
    // A request that is too large for any stream must not create a stream.
    check_room(&Alerts::default(), &recordings)?;
    let (catalog, now_ms) = (api.buffer.catalog(), now_ms());
    let receivers = catalog.receivers().await?;
    let known = || receivers.iter().map(|spec| spec.receiver.as_str());
    if let Some(name) = recordings
        .iter()
        .flat_map(|recording| recording.rule.notify.iter().flatten())
        .find(|name| !known().any(|known| known == *name))
    {
        return Err(Error::invalid(format!("there is no receiver `{name}`{}", suggest(name, known()))));
    }
    let stream = api.stream_on_first_use(&name, Format::Json).await?;
    let mut findings = Findings::default();
    for Recording { rule, series, keep_ms, windows } in &mut recordings {
        if stream.rules.iter().any(|version| version.until_ms.is_none() && version.spec.name() == rule.name())
        {
            let rule = rule.name();
            return Err(Error::invalid(format!(
                "stream {name} runs a rule called `{rule}` itself; record to a stream of another name, such as {name}-batch"
            )));
        }
        let version = -((xxhash_rust::xxh3::xxh3_64(rule.name().as_bytes()) >> 1) as i64);
        for window in windows {
            if !(0..=window.end_ms).contains(&window.start_ms)
                || lancer_model::timestamp(window.end_ms).as_millisecond() != window.end_ms
            {
                return Err(Error::invalid(
                    "a window must start after 1970, and end no sooner than it starts",
                ));
            }
            window.results.iter_mut().for_each(|result| rule.name().clone_into(&mut result.rule));
            let (expires_ms, window_ms) =
                (now_ms + (*keep_ms).clamp(0, 401 * Period::DAY.ms()), window.start_ms);
            findings.memos.extend(window.memo.take().map(|body| StoredMemo {
                series: *series,
                window_ms: window.step_ms.unwrap_or(window_ms),
                expires_ms,
                body,
            }));
            let mut results = window.results.clone();
            results
                .iter_mut()
                .for_each(|result| _ = result.window_start.get_or_insert(lancer_model::timestamp(window_ms)));
            findings.results.push(WindowResults {
                version,
                rule: rule.name().to_owned(),
                end_ms: window.end_ms,
                closed_ms: now_ms,
                results,
            });
        }
    }
    let mut locked = catalog.lock_alerts(stream.id).await?;
    check_room(&Alerts::decode(&locked.state)?, &recordings)?;
    locked.add(findings, None).await?;
    let observe = |session: &mut lancer_alerts::Session<'_>| {
        for Recording { rule, windows, .. } in &recordings {
            let mut is_told = false;
            for (at, window) in windows.iter().enumerate() {
                session.alerts.record(rule, window.start_ms..window.end_ms, &window.results, now_ms);
                // A failure is notified even if a later window passes, but a long run does not notify for every window.
                if !is_told && at + 1 < windows.len() && session.alerts.is_firing(rule.name()) {
                    session.tell();
                    is_told = true;
                }
            }
        }
        session.alerts.supersede(&recordings.iter().map(|recording| &recording.rule).collect::<Vec<_>>());
    };
    lancer_alerts::update(locked, &stream, observe).await?;
    Ok(StatusCode::NO_CONTENT)
}

/// Fails if some recordings bring new rules, and their stream would then have too many.
fn check_room(alerts: &Alerts, recordings: &[Recording]) -> Result<()> {
    let mut names: HashSet<&str> = alerts.recorded_rules().map(|rule| rule.name()).collect();
    let known = names.len();
    names.extend(recordings.iter().map(|recording| recording.rule.name()));
    if names.len() > known.max(MAX_RECORDED_RULES) {
        return Err(Error::invalid(format!(
            "the stream would have {} recorded rules, and the limit is {MAX_RECORDED_RULES}; give each rule a `name:` that stays the same from run to run, or record to another stream",
            names.len()
        )));
    }
    Ok(())
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub(crate) struct MemoOptions {
    /// The series of a recording.
    series: i64,
}

/// Returns the memos that earlier recordings left, each with the start of its window.
#[utoipa::path(get, path = "/v1/streams/{stream}/memos", params(("stream" = String, Path), MemoOptions), responses((status = OK, body = Vec<(i64, String)>)))]
pub(crate) async fn memos(
    State(api): State<Api>,
    Named(stream): Named,
    Query(options): Query<MemoOptions>,
) -> Result<Json<Vec<(i64, String)>>> {
    Ok(Json(api.buffer.catalog().memos(stream.id, options.series, i64::MIN..i64::MAX).await?))
}

/// Runs rules over a stream's past events, and returns their results. It changes nothing.
#[utoipa::path(post, path = "/v1/backtest", responses((status = OK, body = Backtest)))]
pub(crate) async fn backtest(
    State(api): State<Api>,
    Extension(caller): Extension<Caller>,
    Json(request): Json<BacktestRequest>,
) -> Result<Json<Backtest>> {
    let BacktestRequest { file, stream, since } = request;
    let (chosen, read, templates) = (stream.clone(), file.clone(), api.buffer.catalog().templates());
    let known = templates.clone();
    let ([has_window, has_clock], named) = blocking(move || {
        let document = choose(&read, chosen.as_deref(), &known)?;
        Result::Ok((["window", "clock"].map(|key| document.gives(key)), document.spec))
    })
    .await?;
    let name = stream.clone().or(Some(named.stream.clone()).filter(|name| !name.is_empty()));
    let name = name.ok_or_else(|| Error::invalid("the file names no stream; name one with --stream"))?;
    caller.require(Scope::Read, &name)?;
    let target = api.engine.describe(api.stream(&name, &caller)?).await?;
    if named.rules.is_empty() {
        return Err(Error::invalid("the file has no `rules:`"));
    }
    let typed = target.clone();
    let mut warnings =
        blocking(move || check_rules(&choose(&file, stream.as_deref(), &templates)?, &typed)).await?;

    let base = &target.spec;
    if !named.stream.is_empty() && named.masked().transform != base.masked().transform {
        warnings.push(
            "only the rules are backtested: past events keep the `transform` that they were read with".into(),
        );
    }
    // A file with only rules takes the settings that it leaves out from the stream.
    let spec = match named.stream.is_empty() {
        true => StreamSpec {
            window: if has_window { named.window } else { base.window },
            clock: if has_clock { named.clock } else { base.clock },
            time: base.time.clone(),
            ..named
        },
        false => named,
    };
    let prepare = |rule: &lancer_model::RuleSpec| {
        let (window, zone) = (rule.window_or(spec.window), &spec.time.zone);
        yaml::check_step(window, rule).map_err(Error::invalid)?;
        let windows = Windows::new(rule.every.unwrap_or(window), zone);
        Ok((
            Rule::parse(rule).map_err(Error::invalid)?.timed(Some(window), zone),
            if spec.grace_of(rule).is_some() { Cut::Event(windows) } else { Cut::Arrival(windows) },
        ))
    };
    let (queries, checks): (Vec<_>, Vec<_>) = spec.rules.iter().partition(|rule| rule.query.is_some());
    warnings.extend(queries.iter().map(|rule| {
        format!("`{}` is a query rule, which a backtest skips; run its SQL with `lancer query`", rule.name())
    }));
    let rules = checks.into_iter().map(prepare).collect::<Result<_>>()?;
    let (results, more) = api.engine.backtest(target, rules, spec.time.zone, now_ms() - since.ms()).await?;
    warnings.extend(more);
    Ok(Json(Backtest { results, warnings }))
}

/// Picks one stream from a file, and applies its template.
fn choose<'a>(file: &'a SourceFile, stream: Option<&str>, templates: &Templates) -> Result<Document<'a>> {
    let mut document = yaml::read_unexpanded(file)?.choose(stream).map_err(Error::invalid)?;
    document.extend(templates)?;
    Ok(document)
}
