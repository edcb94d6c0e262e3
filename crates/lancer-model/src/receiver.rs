//! Where alerts go. `docs/alerts.md` is the reference.

use std::collections::BTreeMap;

use serde::{Deserialize, Deserializer, Serialize, Serializer};
use utoipa::ToSchema;

use crate::secrets::masked;
use crate::shorthand::{Shorthand, TextOrMap, one_or_many};
use crate::spec::is_default;
use crate::{Period, Zone};

const PAGERDUTY_URL: &str = "https://events.pagerduty.com/v2/enqueue";

/// A named destination for alerts. It has exactly one of the keys from `webhook` to `email`.
#[derive(Debug, Clone, PartialEq, Default, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields, default)]
pub struct ReceiverSpec {
    /// The receiver's name, as used in `notify`.
    pub receiver: String,
    /// Any URL. Alerts are posted to it as JSON.
    #[serde(skip_serializing_if = "Option::is_none")]
    webhook: Option<Hook>,
    /// A Slack incoming webhook.
    #[serde(skip_serializing_if = "Option::is_none")]
    slack: Option<Hook>,
    /// A Lark custom bot.
    #[serde(skip_serializing_if = "Option::is_none", alias = "feishu")]
    lark: Option<Hook>,
    /// A DingTalk custom bot.
    #[serde(skip_serializing_if = "Option::is_none")]
    dingtalk: Option<Hook>,
    /// A WeCom group bot.
    #[serde(skip_serializing_if = "Option::is_none")]
    wecom: Option<Hook>,
    /// The URL of a Teams workflow that starts with a webhook.
    #[serde(skip_serializing_if = "Option::is_none")]
    teams: Option<Hook>,
    /// A PagerDuty service's integration key, for its Events API v2.
    #[serde(skip_serializing_if = "Option::is_none")]
    pagerduty: Option<PagerDuty>,
    /// Alertmanager's base URL.
    #[serde(skip_serializing_if = "Option::is_none")]
    alertmanager: Option<Hook>,
    /// A mail server.
    #[serde(skip_serializing_if = "Option::is_none")]
    email: Option<Email>,
    /// How often the notification of an alert that keeps firing is repeated. By default 4h, and 1m for Alertmanager.
    #[serde(skip_serializing_if = "Option::is_none")]
    repeat: Option<Period>,
    /// The time of day at which the receiver is sent the previous day's report.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<String>)]
    pub report: Option<jiff::civil::Time>,
    /// The time zone of `report`.
    #[serde(skip_serializing_if = "is_default")]
    pub zone: Zone,
}

/// The one destination of a receiver.
#[derive(Debug, Clone, Copy, PartialEq)]
#[expect(missing_docs, reason = "each is the service of that name")]
pub enum Destination<'a> {
    Webhook(&'a Hook),
    Slack(&'a Hook),
    Lark(&'a Hook),
    DingTalk(&'a Hook),
    WeCom(&'a Hook),
    Teams(&'a Hook),
    PagerDuty(&'a PagerDuty),
    Alertmanager(&'a Hook),
    Email(&'a Email),
}

impl<'a> Destination<'a> {
    /// Returns the hook to post to, or else the email settings.
    pub fn into_hook(self) -> Result<Hook, &'a Email> {
        use Destination::*;
        match self {
            Webhook(hook) | Slack(hook) | Lark(hook) | DingTalk(hook) | WeCom(hook) | Teams(hook)
            | Alertmanager(hook) => Ok(hook.clone()),
            PagerDuty(service) => Ok(Hook {
                secret: Some(service.key.clone()),
                ..Hook::from_text(service.url.as_deref().unwrap_or(PAGERDUTY_URL))
            }),
            Email(email) => Err(email),
        }
    }
}

/// An HTTP destination: a URL alone, or a URL with options.
#[derive(Debug, Clone, PartialEq, Default, Serialize, Deserialize, ToSchema)]
#[serde(remote = "Self", deny_unknown_fields)]
pub struct Hook {
    /// Where to post.
    pub url: String,
    /// The secret that requests are signed with.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub secret: Option<String>,
    /// HTTP headers to send with each request.
    #[serde(default, skip_serializing_if = "is_default")]
    pub headers: BTreeMap<String, String>,
    /// For a `webhook`: a body to send in place of the usual JSON. Each string in it is a Jinja template.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub body: Option<serde_json::Value>,
}

/// A PagerDuty service: its integration key alone, or the key with options.
#[derive(Debug, Clone, PartialEq, Default, Serialize, Deserialize, ToSchema)]
#[serde(remote = "Self", deny_unknown_fields)]
pub struct PagerDuty {
    /// Its integration key.
    #[serde(alias = "routing_key")]
    pub key: String,
    /// Where to post, for an account outside the US.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub url: Option<String>,
    /// `critical`, `warning`, `info`, or by default `error`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub severity: Option<String>,
}

/// A mail server, and who to write to.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Email {
    /// The SMTP server's URL, such as `smtps://user:password@host`.
    pub smtp: String,
    /// The sender's address.
    pub from: String,
    /// The recipients' addresses.
    #[serde(deserialize_with = "one_or_many")]
    #[schema(value_type = crate::Names)]
    pub to: Vec<String>,
}

impl ReceiverSpec {
    /// Its destination, or what is wrong with it.
    pub fn destination(&self) -> Result<Destination<'_>, &'static str> {
        use Destination::*;
        let all = [
            self.webhook.as_ref().map(Webhook),
            self.slack.as_ref().map(Slack),
            self.lark.as_ref().map(Lark),
            self.dingtalk.as_ref().map(DingTalk),
            self.wecom.as_ref().map(WeCom),
            self.teams.as_ref().map(Teams),
            self.pagerduty.as_ref().map(PagerDuty),
            self.alertmanager.as_ref().map(Alertmanager),
            self.email.as_ref().map(Email),
        ];
        match all.into_iter().flatten().collect::<Vec<_>>()[..] {
            [Slack(hook) | WeCom(hook) | Teams(hook) | Alertmanager(hook)] if hook.secret.is_some() => {
                Err("this service takes no `secret`; only webhook, lark and dingtalk sign their messages")
            }
            [Alertmanager(_)] if self.report.is_some() => {
                Err("Alertmanager takes only alerts, and no `report`")
            }
            [PagerDuty(_)] if self.report.is_some() => Err("PagerDuty takes only alerts, and no `report`"),
            [PagerDuty(service)] if service.key.contains("://") => Err(
                "`pagerduty` takes a service's integration key; for another address, write {key: …, url: …}",
            ),
            [PagerDuty(self::PagerDuty { severity: Some(severity), .. })]
                if !["critical", "error", "warning", "info"].contains(&severity.as_str()) =>
            {
                Err("`severity` must be critical, error, warning or info")
            }
            [one] if !matches!(one, Webhook(_)) && one.into_hook().is_ok_and(|hook| hook.body.is_some()) => {
                Err("only a `webhook` takes a `body`")
            }
            [one] => Ok(one),
            _ => Err(
                "a receiver needs exactly one of webhook, slack, lark, dingtalk, wecom, teams, pagerduty, email and alertmanager",
            ),
        }
    }

    /// Returns how often the notification of a firing alert is repeated. Alertmanager has its own repeat interval, and
    /// forgets an alert that it is not reminded of.
    pub fn repeat(&self) -> Period {
        self.repeat.unwrap_or(Period::seconds(if self.alertmanager.is_some() { 60 } else { 4 * 3600 }))
    }

    /// A copy that is safe to show.
    pub fn masked(&self) -> Self {
        let mut shown = self.clone();
        let Self { webhook, slack, lark, dingtalk, wecom, teams, pagerduty, alertmanager, email, .. } =
            &mut shown;
        let services =
            pagerduty.iter_mut().flat_map(|service| service.url.iter_mut().chain([&mut service.key]));
        services.for_each(|text| *text = masked(text));
        webhook.iter_mut().flat_map(|hook| &mut hook.body).for_each(mask_texts);
        let hooks = [webhook, slack, lark, dingtalk, wecom, teams, alertmanager].into_iter().flatten();
        let texts = hooks.flat_map(|hook| {
            [&mut hook.url].into_iter().chain(&mut hook.secret).chain(hook.headers.values_mut())
        });
        texts.chain(email.iter_mut().map(|email| &mut email.smtp)).for_each(|text| *text = masked(text));
        shown
    }
}

/// Masks every string in a body, since any of them may be a secret key.
fn mask_texts(body: &mut serde_json::Value) {
    use serde_json::Value;
    match body {
        Value::String(text) => *text = masked(text),
        Value::Array(items) => items.iter_mut().for_each(mask_texts),
        Value::Object(members) => members.values_mut().for_each(mask_texts),
        _ => {}
    }
}

impl Serialize for Hook {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        if self.secret.is_none() && self.headers.is_empty() && self.body.is_none() {
            self.url.serialize(serializer)
        } else {
            Self::serialize(self, serializer)
        }
    }
}

impl<'de> Deserialize<'de> for Hook {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(TextOrMap::<Self>(std::marker::PhantomData))
    }
}

impl Shorthand for Hook {
    const EXPECTING: &str = "a URL, or a mapping with `url:`";

    fn from_text(url: &str) -> Self {
        Self { url: url.to_owned(), ..Self::default() }
    }

    fn from_map<'de, D: Deserializer<'de>>(map: D) -> Result<Self, D::Error> {
        Self::deserialize(map)
    }
}

impl Serialize for PagerDuty {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        if *self == Self::from_text(&self.key) {
            self.key.serialize(serializer)
        } else {
            Self::serialize(self, serializer)
        }
    }
}

impl<'de> Deserialize<'de> for PagerDuty {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(TextOrMap::<Self>(std::marker::PhantomData))
    }
}

impl Shorthand for PagerDuty {
    const EXPECTING: &str = "an integration key, or a mapping with `key:`";

    fn from_text(key: &str) -> Self {
        Self { key: key.to_owned(), ..Self::default() }
    }

    fn from_map<'de, D: Deserializer<'de>>(map: D) -> Result<Self, D::Error> {
        Self::deserialize(map)
    }
}
