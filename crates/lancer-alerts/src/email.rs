//! Alerts by mail.

use lancer_model::Email;
use lettre::address::Envelope;
use lettre::message::header::ContentType;
use lettre::message::{Mailbox, MessageBuilder};
use lettre::{AsyncSmtpTransport, AsyncTransport, Tokio1Executor};

use crate::hooks::TIMEOUT;
use crate::message::{Notice, one_line};
use crate::{Failure, resolve};

/// Returns the SMTP transport, and a message builder with the addresses set.
pub(crate) fn address(email: &Email) -> Result<(AsyncSmtpTransport<Tokio1Executor>, MessageBuilder), String> {
    let mailbox = |text: &String| {
        resolve(text)?.parse::<Mailbox>().map_err(|_| format!("`{text}` is not a mail address"))
    };
    let mut mail = lettre::Message::builder().from(mailbox(&email.from)?);
    for to in &email.to {
        mail = mail.to(mailbox(to)?);
    }
    if email.to.is_empty() {
        return Err("`to` needs at least one address".into());
    }
    crate::choose_cryptography();
    let server = AsyncSmtpTransport::<Tokio1Executor>::from_url(&resolve(&email.smtp)?);
    let server = server.map_err(|_| "`smtp` must be a URL such as smtps://user:password@host, smtp://host:587?tls=required or smtp://localhost:25")?;
    Ok((server.timeout(Some(TIMEOUT)).build(), mail))
}

pub(crate) async fn send(email: &Email, message: &dyn Notice, public_url: &str) -> Result<(), Failure> {
    let (server, mail) = address(email)?;
    let mail = mail
        .subject(message.title())
        .message_id(Some(format!("<{}@lancer>", message.id())))
        .header(ContentType::TEXT_PLAIN);
    let mail = mail
        .body(message.text(public_url, 64_000, str::to_owned))
        .map_err(|error| Failure::Rejected(error.to_string()))?;
    let (envelope, text) = (mail.envelope(), mail.formatted());
    let send = async |envelope: &Envelope| {
        let sent = tokio::time::timeout(2 * TIMEOUT, server.send_raw(envelope, &text)).await;
        let sent = sent.map_err(|_| (None, "the mail server did not answer in time".to_owned()))?;
        sent.map(drop).map_err(|error| {
            (error.status().map(u16::from), one_line(&format!("the mail server failed: {error}"), 300))
        })
    };
    let Err((status, cause)) = send(envelope).await else { return Ok(()) };
    if refuses_the_mail_itself(status, &cause) {
        return Err(Failure::Rejected(cause));
    } else if envelope.to().len() == 1 || !matches!(status, Some(450..=453 | 501 | 550..=554)) {
        return Err(cause.into());
    }
    // One refused recipient fails a mail to all, so each recipient gets a separate mail.
    let (mut refusals, mut deferred) = (Vec::new(), Vec::new());
    for to in envelope.to() {
        let own =
            Envelope::new(envelope.from().cloned(), vec![to.clone()]).map_err(|error| error.to_string())?;
        if let Err((status, cause)) = send(&own).await {
            refusals.push(format!("{to}: {cause}"));
            deferred.extend(status.is_none_or(|status| status < 500).then_some(own));
        }
    }
    if refusals.len() < envelope.to().len() {
        deferred.into_iter().for_each(|own| _ = tokio::spawn(send_later(server.clone(), own, text.clone())));
    }
    match refusals.len() {
        0 => Ok(()),
        all if all == envelope.to().len() => Err(cause.into()),
        _ => Err(Failure::Rejected(one_line(
            &format!("the mail reached every recipient except {}", refusals.join("; ")),
            600,
        ))),
    }
}

/// Retries a recipient that was deferred, as by greylisting. This delays no other mail.
async fn send_later(server: AsyncSmtpTransport<Tokio1Executor>, envelope: Envelope, text: Vec<u8>) {
    for seconds in [5, 60, 300, 900, 2400] {
        tokio::time::sleep(std::time::Duration::from_secs(seconds)).await;
        let sent = tokio::time::timeout(2 * TIMEOUT, server.send_raw(&envelope, &text)).await;
        if sent.is_ok_and(|sent| sent.err().is_none_or(|error| error.is_permanent())) {
            return;
        }
    }
}

/// Whether the server refused the message itself. A refused login or address can be fixed while the mail waits, but Postfix
/// and Amazon SES answer 554 to those too.
fn refuses_the_mail_itself(status: Option<u16>, cause: &str) -> bool {
    let cause = cause.to_lowercase();
    let others = ["access denied", "address rejected", "host rejected", "not verified"];
    matches!(status, Some(552 | 554)) && !others.iter().any(|other| cause.contains(other))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_mail_waits_while_its_sender_is_refused() {
        assert!(!refuses_the_mail_itself(Some(554), "5.7.1 <a@example.com>: Relay access denied"));
        assert!(!refuses_the_mail_itself(Some(535), "wrong password"));
        assert!(refuses_the_mail_itself(Some(554), "it looks like spam"));
        assert!(refuses_the_mail_itself(Some(552), "it is too large"));
    }
}
