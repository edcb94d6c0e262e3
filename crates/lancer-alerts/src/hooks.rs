//! The receivers that take an HTTP POST, each in the form that its own documentation gives.

use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, BASE64_URL_SAFE_NO_PAD, Engine};
use lancer_model::api::{Alert, AlertState, plain};
use lancer_model::{Destination, Hook, PagerDuty, timestamp};
use reqwest::header::{CONTENT_TYPE, HeaderMap, HeaderName, HeaderValue, RETRY_AFTER};
use reqwest::{Client, ClientBuilder, Response, StatusCode, Url};
use ring::hmac;
use serde_json::{Map, Value, json};

use crate::message::{Message, Notice, describe, one_line};
use crate::{Failure, resolve, template};

pub(crate) const TIMEOUT: Duration = Duration::from_secs(15);
const MAX_ANSWER_BYTES: usize = 16 << 10;
/// Alertmanager treats an end time that is in the future by its own clock as a reminder, and keeps the later end time that
/// it has.
const CLOCK_SKEW_MS: i64 = 10_000;

/// Returns an HTTP client builder, with the cryptography that Lancer is built with.
pub fn http_client() -> ClientBuilder {
    crate::choose_cryptography();
    Client::builder().user_agent(concat!("lancer/", env!("CARGO_PKG_VERSION")))
}

/// One attempt to send one message.
pub(crate) struct Post<'a> {
    pub(crate) message: &'a dyn Notice,
    pub(crate) public_url: &'a str,
    pub(crate) now_ms: i64,
    /// How soon the receiver will be reminded.
    pub(crate) repeat_ms: i64,
}

/// A hook's URL and headers, resolved.
pub(crate) fn address(hook: &Hook) -> Result<(Url, HeaderMap), String> {
    let url = Url::parse(&resolve(&hook.url)?).ok().filter(|url| ["http", "https"].contains(&url.scheme()));
    let header = |(name, value): (&String, &String)| {
        let parsed = HeaderName::try_from(name).ok().zip(HeaderValue::try_from(resolve(value)?).ok());
        parsed.ok_or_else(|| format!("the header {name:?} has a character that HTTP does not allow"))
    };
    Ok((
        url.ok_or("its URL must start with http:// or https://")?,
        hook.headers.iter().map(header).collect::<Result<_, String>>()?,
    ))
}

impl Post<'_> {
    pub(crate) async fn send(&self, destination: Destination<'_>, hook: &Hook) -> Result<(), Failure> {
        let (url, headers, body) = self.request(destination, hook)?;
        // A redirect would turn the POST into a GET, and look like a success.
        let mut client = http_client().redirect(reqwest::redirect::Policy::none()).timeout(TIMEOUT);
        if url.scheme() == "http" {
            client = client.tls_certs_only([]);
        }
        if matches!(url.host_str(), Some("localhost" | "127.0.0.1" | "[::1]")) {
            client = client.no_proxy();
        }
        let request = client.build().map_err(cause)?.post(url.clone()).headers(headers);
        verdict(request.body(body).send().await.map_err(cause)?, destination, &url).await
    }

    pub(crate) fn request(
        &self,
        destination: Destination<'_>,
        hook: &Hook,
    ) -> Result<(Url, HeaderMap, String), String> {
        let (mut url, mut headers) = address(hook)?;
        let (secret, seconds) = (hook.secret.as_deref().map(resolve).transpose()?, self.now_ms / 1000);
        let text = |max_bytes, escape| self.message.text(self.public_url, max_bytes, escape);
        let body = match destination {
            Destination::Slack(_) => {
                json!({"text": text(4000, escape_for_slack), "mrkdwn": false, "unfurl_links": false})
            }
            Destination::WeCom(_) => json!({"msgtype": "text", "text": {"content": text(2048, defuse)}}),
            Destination::Lark(_) => {
                let mut body = json!({"msg_type": "text", "content": {"text": text(8000, defuse)}});
                if let Some(secret) = &secret {
                    body["timestamp"] = seconds.to_string().into();
                    body["sign"] = sign(format!("{seconds}\n{secret}"), "").into();
                }
                body
            }
            Destination::DingTalk(_) => {
                if let Some(secret) = &secret {
                    let signature = sign(secret, &format!("{}\n{secret}", self.now_ms));
                    url.query_pairs_mut()
                        .append_pair("timestamp", &self.now_ms.to_string())
                        .append_pair("sign", &signature);
                }
                json!({"msgtype": "text", "text": {"content": text(8000, defuse)}})
            }
            Destination::Teams(_) => self.for_teams(&text(8000, defuse)),
            Destination::PagerDuty(service) => self.for_pagerduty(service, secret.as_deref())?,
            Destination::Alertmanager(_) => {
                let base = url.path().trim_end_matches('/').trim_end_matches("/api/v2/alerts").to_owned();
                url.set_path(&format!("{base}/api/v2/alerts"));
                let message = self.message.as_alerts().ok_or("Alertmanager takes only alerts")?;
                message.alerts.iter().map(|alert| self.for_alertmanager(message, alert)).collect()
            }
            Destination::Webhook(_) | Destination::Email(_) => self.for_webhook(),
        };
        let own = hook.body.as_ref().map(|shape| template::render(shape, &body)).transpose()?;
        let (body, kind) = own.unwrap_or_else(|| (body.to_string(), "application/json"));
        headers.entry(CONTENT_TYPE).or_insert(HeaderValue::from_static(kind));
        if let Destination::Webhook(_) = destination {
            // The headers of the Standard Webhooks specification, so that its libraries can verify them.
            let signature = secret
                .map(|secret| sign_webhook(&secret, &format!("{}.{seconds}.{body}", self.message.id())));
            for (name, value) in [
                ("webhook-id", Some(self.message.id().to_owned())),
                ("webhook-timestamp", Some(seconds.to_string())),
                ("webhook-signature", signature),
            ] {
                headers.extend(value.and_then(|value| {
                    Some((HeaderName::from_static(name), HeaderValue::try_from(value).ok()?))
                }));
            }
        }
        Ok((url, headers, body))
    }

    fn for_webhook(&self) -> Value {
        let mut body = self.message.details();
        (body["version"], body["id"]) = (1.into(), self.message.id().into());
        body["title"] = self.message.title().into();
        body["text"] = self.message.text(self.public_url, 16_000, defuse).into();
        body["link"] = self.message.link(self.public_url).into();
        body
    }

    /// An Adaptive Card. Unlike a `TextBlock`, a `TextRun` is not read as Markdown.
    fn for_teams(&self, text: &str) -> Value {
        let line = |(at, line): (usize, &str)| {
            let run = json!({"type": "TextRun", "text": line, "weight": if at == 0 { "Bolder" } else { "Default" }});
            json!({"type": "RichTextBlock", "inlines": [run]})
        };
        let (text, link) = text.rsplit_once('\n').unwrap_or_default();
        let card = json!({
            "$schema": "http://adaptivecards.io/schemas/adaptive-card.json",
            "type": "AdaptiveCard",
            "version": "1.2",
            "msteams": {"width": "Full"},
            "body": Vec::from_iter(text.lines().enumerate().map(line)),
            "actions": [{"type": "Action.OpenUrl", "title": "Open in Lancer", "url": link}],
        });
        json!({"type": "message", "attachments": [{"contentType": "application/vnd.microsoft.card.adaptive", "content": card}]})
    }

    /// Builds a PagerDuty event. A rule's groups share one incident, which is resolved with the last group.
    fn for_pagerduty(&self, service: &PagerDuty, key: Option<&str>) -> Result<Value, String> {
        let message = self.message.as_alerts().ok_or("PagerDuty takes only alerts")?;
        let Alert { stream, result, .. } = &message.alerts[0];
        let identity =
            ring::digest::digest(&ring::digest::SHA256, json!([stream, result.rule]).to_string().as_bytes());
        let mut event = json!({
            "routing_key": key,
            "event_action": if message.is_firing() { "trigger" } else { "resolve" },
            "dedup_key": format!("lancer-{}", BASE64_URL_SAFE_NO_PAD.encode(identity)),
        });
        if let Some(first) = message.alerts.iter().find(|alert| alert.state == AlertState::Firing) {
            event["payload"] = json!({
                "summary": one_line(&format!("{stream}: {}: {}", result.rule, describe(first, false)[0]), 1000),
                "source": stream,
                "severity": service.severity.as_deref().unwrap_or("error"),
                "timestamp": first.since,
                "class": one_line(&result.rule, 200),
                "custom_details": {"text": self.message.text(self.public_url, 16_000, defuse), "owner": message.owner},
            });
            (event["client"], event["client_url"]) =
                ("Lancer".into(), self.message.link(self.public_url).into());
        }
        Ok(event)
    }

    /// Builds an Alertmanager alert. A firing alert expires after four missed reminders, as Prometheus's alerts do.
    fn for_alertmanager(&self, message: &Message, alert: &Alert) -> Value {
        let mut labels = Map::new();
        labels.extend(
            [("alertname", &alert.result.rule), ("stream", &alert.stream)]
                .map(|(name, value)| (name.to_owned(), value.as_str().into())),
        );
        for (key, value) in &alert.result.group {
            let mut name = key.replace(|c: char| !c.is_ascii_alphanumeric(), "_");
            while labels.contains_key(&name)
                || name == "owner"
                || !name.starts_with(|c: char| c.is_ascii_alphabetic())
            {
                name.insert_str(0, "by_");
            }
            labels.insert(name, plain(value).into());
        }
        labels.extend(message.owner.iter().map(|owner| ("owner".to_owned(), owner.as_str().into())));
        let lines: Vec<_> = describe(alert, true).iter().map(|line| one_line(line, 2000)).collect();
        let starts = alert.since.min(timestamp(self.now_ms));
        let ends = match alert.state {
            AlertState::Firing => timestamp(self.now_ms + 4 * self.repeat_ms.max(15_000)),
            _ => timestamp(self.now_ms - CLOCK_SKEW_MS).max(starts),
        };
        json!({
            "labels": labels,
            "annotations": {"summary": lines[0], "description": lines.join("\n")},
            "startsAt": starts,
            "endsAt": ends,
            "generatorURL": self.message.link(self.public_url),
        })
    }
}

fn sign(key: impl AsRef<[u8]>, text: &str) -> String {
    BASE64_STANDARD.encode(hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, key.as_ref()), text.as_bytes()))
}

/// Signs a webhook. As in the reference libraries, the secret is Base64, with or without its prefix. Any other secret is
/// used as is.
fn sign_webhook(secret: &str, text: &str) -> String {
    let encoded = secret.strip_prefix("whsec_").unwrap_or(secret).trim_end_matches('=');
    let lenient = base64::engine::general_purpose::NO_PAD.with_decode_allow_trailing_bits(true);
    let key = base64::engine::GeneralPurpose::new(&base64::alphabet::STANDARD, lenient).decode(encoded).ok();
    format!("v1,{}", sign(key.unwrap_or_else(|| secret.into()), text))
}

fn escape_for_slack(text: &str) -> String {
    defuse(&text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;"))
}

/// Puts a zero-width space after whatever could start a mention or a tag.
fn defuse(text: &str) -> String {
    let mut defused = String::with_capacity(text.len());
    for (at, character) in text.char_indices() {
        defused.push(character);
        if matches!(character, '@' | '<') && !text[at + 1..].starts_with([' ', '=']) {
            defused.push('\u{200b}');
        }
    }
    defused
}

/// Returns an error's root cause, without the URL, which may hold a token.
fn cause(error: reqwest::Error) -> String {
    let error = error.without_url();
    let root = std::iter::successors(Some(&error as &dyn std::error::Error), |error| error.source()).last();
    format!("cannot reach it: {}", root.unwrap_or(&error))
}

/// Classifies a response. The chat services answer most refusals with 200 and a code in the body. A message is dropped only
/// if it is itself at fault: a wrong token or signature can be fixed while it waits.
async fn verdict(mut response: Response, destination: Destination<'_>, url: &Url) -> Result<(), Failure> {
    let status = response.status();
    let wait = response
        .headers()
        .get(RETRY_AFTER)
        .and_then(|value| value.to_str().ok()?.parse().ok())
        .map(Duration::from_secs);
    let mut body = Vec::new();
    while body.len() < MAX_ANSWER_BYTES
        && let Ok(Some(chunk)) = response.chunk().await
    {
        body.extend_from_slice(&chunk);
    }
    let answer: Value = serde_json::from_slice(&body).unwrap_or_default();
    let (code, explanation) = match destination {
        Destination::Lark(_) => (&answer["code"], answer["msg"].as_str()),
        Destination::DingTalk(_) | Destination::WeCom(_) => (&answer["errcode"], answer["errmsg"].as_str()),
        Destination::Slack(_) | Destination::Alertmanager(_) => {
            (&Value::Null, str::from_utf8(&body).ok().filter(|text| !text.contains('<')))
        }
        Destination::PagerDuty(_) => (&Value::Null, answer["message"].as_str()),
        Destination::Teams(_) => (&Value::Null, answer["error"]["code"].as_str()),
        Destination::Webhook(_) | Destination::Email(_) => (&Value::Null, None),
    };
    // An answer may repeat the request, and with it the token.
    let secrets = url
        .path()
        .split('/')
        .chain(url.query().unwrap_or_default().split(['&', '=']))
        .filter(|part| part.len() >= 8);
    let explanation =
        secrets.fold(explanation.unwrap_or_default().to_owned(), |text, secret| text.replace(secret, "***"));
    let failure = |what: String| one_line(format!("it answered {what} {explanation}").trim(), 300);
    match (code.as_i64().filter(|code| *code != 0), status) {
        // DingTalk's filter refuses a link or some words, which an event's sample can hold.
        (Some(code @ 430_101..=430_104), _) if matches!(destination, Destination::DingTalk(_)) => {
            Err(Failure::Rejected(failure(format!("code {code}:"))))
        }
        (Some(code), _) => Err(Failure::Retry(failure(format!("code {code}:")), wait)),
        (None, _) if status.is_success() => Ok(()),
        // PagerDuty answers a wrong key as it does a bad message, but a key can be fixed.
        (None, StatusCode::BAD_REQUEST)
            if matches!(destination, Destination::PagerDuty(_)) && is_about_the_key(&body) =>
        {
            Err(Failure::Retry(failure(format!("{status}, for a wrong key")), wait))
        }
        (
            None,
            StatusCode::BAD_REQUEST | StatusCode::PAYLOAD_TOO_LARGE | StatusCode::UNPROCESSABLE_ENTITY,
        ) => Err(Failure::Rejected(failure(status.to_string()))),
        (None, _) => Err(Failure::Retry(failure(status.to_string()), wait)),
    }
}

fn is_about_the_key(answer: &[u8]) -> bool {
    String::from_utf8_lossy(answer).to_lowercase().replace('_', " ").contains("routing key")
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The signature is the one that Python's `standardwebhooks` gives.
    #[test]
    fn a_webhooks_secret_is_base64_with_or_without_its_prefix_and_padding() {
        for secret in ["whsec_bGFuY2VyIHRlc3Q=", "bGFuY2VyIHRlc3Q=", "bGFuY2VyIHRlc3Q"] {
            assert_eq!(
                sign_webhook(secret, "id.1796112000.{}"),
                "v1,hNjEKsV1ISG9Hk7XPFuyTZzprrQzzp0+REjeahY7M/Y="
            );
        }
    }
}
