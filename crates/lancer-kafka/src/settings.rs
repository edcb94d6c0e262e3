//! Where a cluster is and how to get in, under the property names that Kafka's own clients use.

use std::collections::BTreeMap;
use std::fmt;
use std::path::Path;
use std::sync::Arc;

use lancer_model::suggest;
use lancer_tls::Tls;
use percent_encoding::percent_decode_str;

use crate::sasl::Sasl;

const PROPERTIES: [&str; 19] = [
    "security.protocol",
    "sasl.mechanism",
    "sasl.mechanisms",
    "sasl.username",
    "sasl.password",
    "sasl.oauthbearer.token.endpoint.url",
    "sasl.oauthbearer.client.id",
    "sasl.oauthbearer.client.secret",
    "sasl.oauthbearer.scope",
    "sasl.oauthbearer.extensions",
    "https.ca.location",
    "aws.region",
    "aws.profile",
    "ssl.ca.location",
    "ssl.certificate.location",
    "ssl.key.location",
    "client.id",
    // These are ignored, and accepted so that a consumer's properties can be pasted.
    "group.id",
    "sasl.oauthbearer.method",
];

/// How to reach a cluster. No message about it repeats a value, which may be a secret.
#[derive(Clone)]
pub struct Settings {
    pub(crate) brokers: Vec<String>,
    /// The name that messages use for every broker, if addresses must not be shown.
    pub(crate) alias: Option<String>,
    pub(crate) client_id: String,
    pub(crate) tls: Option<Tls>,
    pub(crate) sasl: Option<Arc<Sasl>>,
}

impl fmt::Debug for Settings {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Settings").field("brokers", &self.brokers).finish_non_exhaustive()
    }
}

/// Fails if a property has a name that is not known.
pub fn check_properties(properties: &BTreeMap<String, String>) -> Result<(), String> {
    let Some(unknown) = properties.keys().find(|key| !PROPERTIES.contains(&key.as_str())) else {
        return Ok(());
    };
    let hint = Some(suggest(unknown, PROPERTIES)).filter(|hint| !hint.is_empty());
    let hint = hint.unwrap_or_else(|| format!("; the known properties are {}", PROPERTIES.join(", ")));
    Err(format!("unknown Kafka property `{unknown}`{hint}"))
}

impl Settings {
    /// The brokers and the properties of `kafka://[USER:PASSWORD@]HOST:PORT,…[?PROPERTY=VALUE&…]`.
    pub fn split_url(url: &str) -> Result<(String, BTreeMap<String, String>), String> {
        let rest =
            url.strip_prefix("kafka://").ok_or("a Kafka URL must look like kafka://HOST:PORT,HOST:PORT")?;
        let (authority, query) = rest.split_once('?').unwrap_or((rest, ""));
        let (user, brokers) = authority.rsplit_once('@').unwrap_or(("", authority));
        let user = user
            .split_once(':')
            .into_iter()
            .flat_map(|(name, password)| [("sasl.username", name), ("sasl.password", password)]);
        let pairs = query.split('&').filter(|pair| !pair.is_empty()).map(|pair| pair.split_once('='));
        let pairs: Vec<_> = pairs
            .collect::<Option<_>>()
            .ok_or("a Kafka URL's query must be PROPERTY=VALUE pairs, separated by `&`")?;
        let decode = |(key, value): (&str, &str)| {
            (key.to_owned(), percent_decode_str(value).decode_utf8_lossy().into_owned())
        };
        Ok((brokers.trim_end_matches('/').to_owned(), user.chain(pairs).map(decode).collect()))
    }

    /// `brokers` are `HOST:PORT`, with commas between. This reads the files that the properties name.
    pub fn new(brokers: &str, properties: &BTreeMap<String, String>) -> Result<Self, String> {
        check_properties(properties)?;
        let get = |key: &str| properties.get(key).map(String::as_str);
        let has = |prefix: &str| properties.keys().any(|key| key.starts_with(prefix));
        let (is_tls, is_sasl) = match get("security.protocol").map(str::to_uppercase).as_deref() {
            // A bearer token works for anyone who sees it, so it is sent without TLS only on request.
            None => {
                let is_bearer = |name: &str| ["AWS_MSK_IAM", "OAUTHBEARER"].contains(&&*name.to_uppercase());
                (
                    has("ssl.") || get("sasl.mechanism").or(get("sasl.mechanisms")).is_some_and(is_bearer),
                    has("sasl."),
                )
            }
            Some("PLAINTEXT") => (false, false),
            Some("SSL") => (true, false),
            Some("SASL_PLAINTEXT") => (false, true),
            Some("SASL_SSL") => (true, true),
            Some(_) => {
                return Err("security.protocol must be PLAINTEXT, SSL, SASL_PLAINTEXT or SASL_SSL".into());
            }
        };
        let file = |key| get(key).map(Path::new);
        let tls = || {
            Tls::from_files(
                file("ssl.ca.location"),
                file("ssl.certificate.location"),
                file("ssl.key.location"),
            )
        };
        Ok(Self {
            brokers: brokers
                .split(',')
                .map(address)
                .collect::<Option<_>>()
                .ok_or("Kafka's brokers must be HOST:PORT, separated by commas")?,
            alias: None,
            client_id: get("client.id").unwrap_or("lancer").to_owned(),
            tls: is_tls.then(tls).transpose().map_err(|error| error.to_string())?,
            sasl: is_sasl.then(|| Sasl::new(brokers, get).map(Arc::new)).transpose()?,
        })
    }

    /// If the brokers were written with a `${…}`, makes messages name them only in that form.
    pub fn known_as(self, written: &str) -> Self {
        Self { alias: written.contains("${").then(|| written.to_owned()), ..self }
    }
}

fn address(text: &str) -> Option<String> {
    let text = text.trim().rsplit("://").next()?;
    let (host, port) = text.rsplit_once(':').filter(|_| !text.ends_with(']')).unwrap_or((text, "9092"));
    let is_host = !host.is_empty() && host.chars().all(|c| c.is_ascii_alphanumeric() || "-._[]:".contains(c));
    Some(format!("{host}:{}", port.parse::<u16>().ok().filter(|_| is_host)?))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::sasl::{Credentials, Mechanism};

    fn parse(url: &str) -> Result<Settings, String> {
        Settings::split_url(url).and_then(|(brokers, properties)| Settings::new(&brokers, &properties))
    }

    #[test]
    fn a_url_gives_brokers_and_credentials() {
        let settings = parse("kafka://me:p%40ss@a:1, b,[::1]/?sasl.mechanism=scram-sha-512").unwrap();
        assert_eq!(settings.brokers, ["a:1", "b:9092", "[::1]:9092"]);
        let Some(Sasl::Password(Credentials { mechanism, user, password })) = settings.sasl.as_deref() else {
            panic!("it has no password")
        };
        assert_eq!((*mechanism, &**user, &**password), (Mechanism::ScramSha512, "me", "p@ss"));
    }

    #[test]
    fn mistakes_are_named_and_secrets_are_not() {
        for (url, message) in [
            ("http://me:secret@a", "kafka://HOST"),
            ("kafka://me:secret", "HOST:PORT"),
            ("kafka://a?sasl.pasword=secret", "did you mean `sasl.password`"),
            ("kafka://a?sasl.password=secret", "needs sasl.username"),
            ("kafka://me:secret@a?sasl.mechanism=GSSAPI", "SCRAM-SHA-256"),
            (
                "kafka://a?sasl.mechanism=oauthbearer&sasl.oauthbearer.client.secret=secret",
                "token.endpoint.url",
            ),
            ("kafka://a?secret", "PROPERTY=VALUE"),
        ] {
            let error = parse(url).unwrap_err();
            assert!(error.contains(message) && !error.contains("secret"), "{url}: {error}");
        }
    }
}
