//! Empties the outbox: each receiver's messages in order, and no receiver waiting for another.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use lancer_catalog::{Catalog, Letter, Result};
use lancer_model::api::{Alert, AlertState, RuleResult, Verdict};
use lancer_model::{Destination, Period, ReceiverSpec, now_ms, timestamp};
use lancer_tasks::{Stop, Supervisor, keep_running, pause};
use tokio::time::{Instant, sleep_until};

use crate::hooks::Post;
use crate::message::{Message, Notice};
use crate::report::{self, Daily};
use crate::{Failure, email, resolve, review};
use lancer_model::stored;

/// How often it looks for reminders, and for changes of receivers.
const POLL: Duration = Duration::from_millis(500);
const FIRST_BACKOFF: Duration = Duration::from_millis(500);
const LAST_BACKOFF: Duration = Duration::from_secs(60);
/// A DingTalk bot that is sent over 20 messages in a minute takes none for the next ten.
const DINGTALK_GAP: Duration = Duration::from_millis(3100);
/// A message that has not been delivered within this long is dropped.
const MAX_AGE: Period = Period::DAY;

/// Delivers messages to receivers.
#[derive(Debug, Clone)]
pub struct Notifier {
    catalog: Catalog,
    /// The base URL of links.
    public_url: Arc<str>,
}

/// Fails if a receiver can never work. If it only lacks a variable or a file, that is a warning.
pub fn check_receiver(spec: &ReceiverSpec) -> std::result::Result<Option<String>, String> {
    if spec.repeat() < Period::seconds(1) {
        return Err("`repeat` must be at least 1s".into());
    }
    let (destination, message) = (spec.destination()?, made_up(spec, AlertState::Firing));
    let post = Post { message: &message, public_url: "http://localhost", now_ms: 0, repeat_ms: 0 };
    let hook = destination.into_hook();
    let body = hook.iter().find_map(|hook| Some(hook.body.as_ref()?.to_string()));
    let (settings, outcome): (Vec<_>, _) = match &hook {
        Ok(hook) => (
            [&hook.url].into_iter().chain(&hook.secret).chain(hook.headers.values()).chain(&body).collect(),
            post.request(destination, hook).map(drop),
        ),
        Err(email) => (
            [&email.smtp, &email.from].into_iter().chain(&email.to).collect(),
            email::address(email).map(drop),
        ),
    };
    if settings.iter().any(|text| text.ends_with("***")) {
        return Err(
            "`***` stands for a secret that is never shown; write the real one, or a `${NAME}`".into()
        );
    }
    settings
        .into_iter()
        .find_map(|text| resolve(text).err())
        .map_or(outcome.map(|()| None), |missing| Ok(Some(missing)))
}

impl Notifier {
    /// A notifier whose messages link to pages under `public_url`.
    pub fn new(catalog: Catalog, public_url: &str) -> Self {
        Self { catalog, public_url: public_url.into() }
    }

    /// Runs until asked to stop.
    pub async fn run(self, stop: Stop) {
        let mut supervisor = Supervisor::default();
        loop {
            if let Err(error) = self.poll(&mut supervisor).await {
                tracing::debug!("cannot check for due alerts and reports: {error}");
            }
            if !pause(&stop, POLL).await {
                return supervisor.stop().await;
            }
        }
    }

    async fn poll(&self, supervisor: &mut Supervisor<String, ReceiverSpec>) -> Result<()> {
        let receivers: HashMap<_, _> =
            self.catalog.receivers().await?.into_iter().map(|spec| (spec.receiver.clone(), spec)).collect();
        for spec in receivers.values() {
            report::post_if_due(&self.catalog, spec).await?;
        }
        supervisor.reconcile(receivers, |name, spec, stop| {
            let (notifier, spec) = (self.clone(), spec.clone());
            keep_running(format!("receiver {name}"), stop.clone(), move || {
                notifier.clone().deliver(spec.clone(), stop.clone())
            })
        });
        for id in self.catalog.alerts_due(now_ms()).await? {
            if let Some(stream) = self.catalog.streams().values().find(|stream| stream.id == id) {
                review(&self.catalog, stream).await?;
            }
        }
        Ok(())
    }

    async fn deliver(self, spec: ReceiverSpec, stop: Stop) -> Result<()> {
        let (mut posted, mut backoff) = (self.catalog.watch_outbox(), FIRST_BACKOFF);
        let mut next_turn = Instant::now();
        while !stop.is_cancelled() {
            posted.mark_unchanged();
            let Some(letter) = self.catalog.next_letter(&spec.receiver).await? else {
                stop.run_until_cancelled(tokio::time::timeout(LAST_BACKOFF, posted.changed())).await;
                continue;
            };
            let dropped = match self.try_letter(&spec, &letter, &mut next_turn).await {
                Ok(()) => None,
                Err(Failure::Rejected(cause)) => Some(cause),
                Err(Failure::Retry(cause, wait)) => {
                    if backoff == FIRST_BACKOFF {
                        tracing::warn!(
                            "receiver {} did not accept a message, which will be retried: {cause}",
                            spec.receiver
                        );
                    }
                    self.catalog.report_receiver_error(&spec.receiver, &cause).await?;
                    pause(&stop, wait.unwrap_or_default().clamp(backoff, 10 * LAST_BACKOFF)).await;
                    backoff = LAST_BACKOFF.min(2 * backoff);
                    continue;
                }
            };
            dropped.iter().for_each(|cause| {
                tracing::warn!("a message for receiver {} was dropped: {cause}", spec.receiver)
            });
            self.catalog.settle_letter(&letter, dropped.as_deref()).await?;
            backoff = FIRST_BACKOFF;
        }
        Ok(())
    }

    async fn try_letter(
        &self,
        spec: &ReceiverSpec,
        letter: &Letter,
        next_turn: &mut Instant,
    ) -> std::result::Result<(), Failure> {
        let message: std::result::Result<Box<dyn Notice>, _> = match letter.id.starts_with(report::ID_PREFIX)
        {
            true => stored::FIRST.decode::<Daily>(&letter.body).map(|daily| Box::new(daily) as _),
            false => stored::FIRST.decode::<Message>(&letter.body).map(|message| Box::new(message) as _),
        };
        let message = message.map_err(|error| Failure::Rejected(error.to_string()))?;
        let is_reminder = message.as_alerts().is_some_and(|message| message.is_reminder);
        match now_ms() - letter.created_ms {
            // A stale reminder is dropped, since the next reminder is already due.
            age_ms if is_reminder && age_ms > spec.repeat().ms() => Ok(()),
            _ if lancer_model::clock::proved_ms() - letter.created_ms > MAX_AGE.ms() => {
                Err(Failure::Rejected(format!("the receiver did not accept it within {MAX_AGE}")))
            }
            _ => {
                if matches!(spec.destination(), Ok(Destination::DingTalk(_))) {
                    sleep_until(*next_turn).await;
                    *next_turn = Instant::now() + DINGTALK_GAP;
                }
                self.send(spec, &*message).await
            }
        }
    }

    async fn send(&self, spec: &ReceiverSpec, message: &dyn Notice) -> std::result::Result<(), Failure> {
        let destination: Destination<'_> = spec.destination().map_err(str::to_owned)?;
        let post =
            Post { message, public_url: &self.public_url, now_ms: now_ms(), repeat_ms: spec.repeat().ms() };
        match destination.into_hook() {
            Ok(hook) => post.send(destination, &hook).await,
            Err(email) => email::send(email, message, &self.public_url).await,
        }
    }

    /// Sends a receiver a test alert, without retries, and returns the reason if it was refused.
    pub async fn test(&self, spec: &ReceiverSpec) -> std::result::Result<(), String> {
        // Resolves the PagerDuty incident, so that nobody has to close it by hand.
        let end = matches!(spec.destination(), Ok(Destination::PagerDuty(_))).then_some(AlertState::Resolved);
        for state in [AlertState::Firing].into_iter().chain(end) {
            let sent = self.send(spec, &made_up(spec, state)).await;
            sent.map_err(|(Failure::Retry(cause, _) | Failure::Rejected(cause))| cause)?;
        }
        Ok(())
    }
}

fn made_up(spec: &ReceiverSpec, state: AlertState) -> Message {
    let result = RuleResult {
        rule: "this is only a test".into(),
        value: Some(0.into()),
        verdict: Verdict::Fail,
        ..RuleResult::default()
    };
    let (since, check) = (timestamp(now_ms()), "count() > 0".into());
    let alerts = vec![Alert { stream: "test".into(), check, state, since, silenced_until: None, result }];
    Message {
        id: format!("test-{}", now_ms()),
        receiver: spec.receiver.clone(),
        owner: None,
        is_reminder: false,
        alerts,
    }
}
