//! Alerts: from verdicts to messages that arrive.
//!
//! [`Alerts`] is a pure state machine, stored with the results that drive it. The messages that it
//! writes go into an outbox in the same transaction, and the [`Notifier`] delivers them from there.

mod email;
mod hooks;
mod machine;
mod message;
mod notifier;
mod report;
mod template;

pub use hooks::http_client;
use lancer_catalog::{Catalog, Letter, LockedAlerts, Result};
use lancer_model::{Stream, now_ms};
pub use machine::Alerts;
pub use notifier::{Notifier, check_receiver};
pub use report::report;

/// Changes a stream's locked alerts, and commits them with the messages that are then due.
pub async fn update(
    mut locked: LockedAlerts,
    stream: &Stream,
    change: impl FnOnce(&mut Session<'_>),
) -> Result<()> {
    let mut alerts = Alerts::decode(&locked.state)?;
    let now_ms = now_ms();
    let mut session =
        Session { alerts: &mut alerts, stream, receivers: &locked.receivers, now_ms, messages: Vec::new() };
    change(&mut session);
    session.tell();
    let letter = |message: message::Message| {
        Ok(Letter { body: message.encode()?, receiver: message.receiver, created_ms: now_ms, id: message.id })
    };
    let letters = session.messages.into_iter().map(letter).collect::<Result<_>>()?;
    for change in &alerts.changes {
        locked.log(change).await?;
    }
    let due_ms = alerts.due_ms(&locked.receivers, now_ms);
    locked.state = alerts.encode()?;
    locked.commit(due_ms, letters).await
}

/// Sends the messages that have become due through time passing, or through a change of the stream's spec.
pub async fn review(catalog: &Catalog, stream: &Stream) -> Result<()> {
    let locked = catalog.lock_alerts(stream.id).await?;
    update(locked, &*catalog.refresh(stream)?, |_| {}).await
}

/// One change of a stream's alerts.
pub struct Session<'a> {
    /// The alerts.
    pub alerts: &'a mut Alerts,
    stream: &'a Stream,
    receivers: &'a [lancer_model::ReceiverSpec],
    now_ms: i64,
    messages: Vec<message::Message>,
}

impl Session<'_> {
    /// Writes the messages that are due now, so that a later window cannot cancel them before they are sent.
    pub fn tell(&mut self) {
        self.messages.extend(self.alerts.tell(self.stream, self.receivers, self.now_ms));
    }
}

/// Why a receiver did not take a message. It never holds a URL or a password.
#[derive(Debug)]
enum Failure {
    /// The receiver may accept it later, or once fixed. Holds the delay that the receiver asked for, if any.
    Retry(String, Option<std::time::Duration>),
    /// The receiver will never accept this message.
    Rejected(String),
}

impl From<String> for Failure {
    fn from(cause: String) -> Self {
        Self::Retry(cause, None)
    }
}

fn choose_cryptography() {
    _ = lancer_tls::cryptography().install_default();
}

/// A setting with its `${…}` replaced.
fn resolve(text: &str) -> std::result::Result<String, String> {
    lancer_model::resolve(text, lancer_tasks::look_up)
}

#[cfg(test)]
mod tests;
