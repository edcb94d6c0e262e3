//! Signing in: PLAIN (RFC 4616), SCRAM (RFC 5802) and OAUTHBEARER (RFC 7628). A refusal is `PermissionDenied`.

use std::io;
use std::num::NonZero;

use base64::prelude::{BASE64_STANDARD, Engine};
use bytes::Bytes;
use kafka_protocol::messages::{SaslAuthenticateRequest, SaslHandshakeRequest};
use ring::{digest, hmac, pbkdf2};

use crate::connection::Connection;
use crate::{msk, oauth, text};

/// Kafka allows 16,384.
const MAX_ITERATIONS: u32 = 100_000;

/// How a client signs in.
pub(crate) enum Sasl {
    Password(Credentials),
    /// The provider, and the extensions sent with each token, each followed by the byte 1.
    OAuth(Box<oauth::Provider>, String),
    Msk(Box<msk::Signer>),
}

impl Sasl {
    pub(crate) fn new<'a>(brokers: &str, get: impl Fn(&str) -> Option<&'a str>) -> Result<Self, String> {
        let name = get("sasl.mechanism").or(get("sasl.mechanisms")).unwrap_or("PLAIN");
        if name.eq_ignore_ascii_case("AWS_MSK_IAM") {
            return msk::Signer::new(brokers, get).map(Box::new).map(Self::Msk);
        } else if name.eq_ignore_ascii_case("OAUTHBEARER") {
            let pairs = get("sasl.oauthbearer.extensions").into_iter().flat_map(|pairs| pairs.split(','));
            let extensions = pairs.map(|pair| format!("{}\x01", pair.trim())).collect();
            return Ok(Self::OAuth(Box::new(oauth::Provider::new(get)?), extensions));
        }
        let mechanism = Mechanism::named(name)?;
        let (user, password) = get("sasl.username")
            .zip(get("sasl.password"))
            .ok_or("SASL needs sasl.username and sasl.password")?;
        Ok(Self::Password(Credentials { mechanism, user: user.into(), password: password.into() }))
    }

    pub(crate) async fn present(&self, connection: &mut Connection) -> io::Result<()> {
        match self {
            Self::Password(credentials) => credentials.present(connection).await,
            Self::Msk(signer) => present_token(connection, &signer.token().await?, "").await,
            Self::OAuth(provider, extensions) => {
                let outcome = present_token(connection, &provider.token().await?, extensions).await;
                if outcome.as_ref().is_err_and(|error| error.kind() == io::ErrorKind::PermissionDenied) {
                    provider.forget().await;
                }
                outcome
            }
        }
    }
}

async fn present_token(connection: &mut Connection, token: &str, extensions: &str) -> io::Result<()> {
    choose(connection, "OAUTHBEARER").await?;
    // A broker that refuses a token answers with a challenge that says why.
    match &*exchange(connection, format!("n,,\x01auth=Bearer {token}\x01{extensions}\x01")).await? {
        [] => Ok(()),
        reason => {
            Err(denied(&format!("the broker refused the token: {:.300}", String::from_utf8_lossy(reason))))
        }
    }
}

async fn choose(connection: &mut Connection, mechanism: &str) -> io::Result<()> {
    let offer = connection.call(1, &SaslHandshakeRequest::default().with_mechanism(text(mechanism))).await?;
    if offer.error_code == 0 {
        return Ok(());
    }
    let offered: Vec<_> = offer.mechanisms.iter().map(|mechanism| mechanism.as_str()).collect();
    Err(denied(&format!(
        "the broker does not support SASL {mechanism}; it supports [{}]",
        offered.join(", ")
    )))
}

/// The mechanisms that use a password.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Mechanism {
    Plain,
    ScramSha256,
    ScramSha512,
}

impl Mechanism {
    fn named(name: &str) -> Result<Self, &'static str> {
        let all = [Self::Plain, Self::ScramSha256, Self::ScramSha512];
        all.into_iter()
            .find(|known| known.name().eq_ignore_ascii_case(name))
            .ok_or("sasl.mechanism must be PLAIN, SCRAM-SHA-256, SCRAM-SHA-512, OAUTHBEARER or AWS_MSK_IAM")
    }

    fn name(self) -> &'static str {
        match self {
            Self::Plain => "PLAIN",
            Self::ScramSha256 => "SCRAM-SHA-256",
            Self::ScramSha512 => "SCRAM-SHA-512",
        }
    }
}

pub(crate) struct Credentials {
    pub(crate) mechanism: Mechanism,
    pub(crate) user: String,
    pub(crate) password: String,
}

impl Credentials {
    async fn present(&self, connection: &mut Connection) -> io::Result<()> {
        choose(connection, self.mechanism.name()).await?;
        if self.mechanism == Mechanism::Plain {
            return exchange(connection, format!("\0{}\0{}", self.user, self.password)).await.map(drop);
        }

        let mut nonce = [0; 24];
        getrandom::fill(&mut nonce).map_err(|error| io::Error::other(error.to_string()))?;
        let nonce = BASE64_STANDARD.encode(nonce);
        let first = format!("n={},r={nonce}", self.user.replace('=', "=3D").replace(',', "=2C"));
        let challenge = exchange(connection, format!("n,,{first}")).await?;
        let proved =
            str::from_utf8(&challenge).ok().and_then(|challenge| self.prove(&first, &nonce, challenge));
        let (proof, expected) = proved.ok_or_else(|| denied("the broker's SCRAM challenge is invalid"))?;
        if exchange(connection, proof).await? == expected {
            Ok(())
        } else {
            Err(denied("the broker did not prove that it knows the password"))
        }
    }

    /// The answer to a challenge, and the reply by which the broker will prove itself.
    fn prove(&self, first: &str, own_nonce: &str, challenge: &str) -> Option<(String, String)> {
        let field = |name| challenge.split(',').find_map(|field| field.strip_prefix(name));
        let nonce = field("r=").filter(|nonce| nonce.starts_with(own_nonce))?;
        let salt = BASE64_STANDARD.decode(field("s=")?).ok()?;
        let iterations =
            field("i=")?.parse().ok().filter(|count| *count <= MAX_ITERATIONS).and_then(NonZero::new)?;
        let (derivation, algorithm) = match self.mechanism {
            Mechanism::ScramSha512 => (pbkdf2::PBKDF2_HMAC_SHA512, hmac::HMAC_SHA512),
            _ => (pbkdf2::PBKDF2_HMAC_SHA256, hmac::HMAC_SHA256),
        };
        let sign =
            |key: &[u8], message: &str| hmac::sign(&hmac::Key::new(algorithm, key), message.as_bytes());
        let mut salted = vec![0; algorithm.digest_algorithm().output_len()];
        pbkdf2::derive(derivation, iterations, &salt, self.password.as_bytes(), &mut salted);

        let last = format!("c=biws,r={nonce}");
        let transcript = format!("{first},{challenge},{last}");
        let key = sign(&salted, "Client Key");
        let signature =
            sign(digest::digest(algorithm.digest_algorithm(), key.as_ref()).as_ref(), &transcript);
        let proof: Vec<_> = key.as_ref().iter().zip(signature.as_ref()).map(|(a, b)| a ^ b).collect();
        let reply = sign(sign(&salted, "Server Key").as_ref(), &transcript);
        Some((
            format!("{last},p={}", BASE64_STANDARD.encode(proof)),
            format!("v={}", BASE64_STANDARD.encode(reply)),
        ))
    }
}

async fn exchange(connection: &mut Connection, message: String) -> io::Result<Bytes> {
    let answer =
        connection.call(1, &SaslAuthenticateRequest::default().with_auth_bytes(message.into())).await?;
    match answer.error_code {
        0 => Ok(answer.auth_bytes),
        _ => Err(denied(answer.error_message.as_deref().unwrap_or("authentication failed"))),
    }
}

pub(crate) fn denied(cause: &str) -> io::Error {
    io::Error::new(io::ErrorKind::PermissionDenied, cause)
}
