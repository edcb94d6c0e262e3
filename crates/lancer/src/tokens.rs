//! `lancer token` and `lancer audit-log`.

use std::io::{self, Write};

use anyhow::Result;
use lancer_model::Period;
use lancer_model::access::{AuditEntry, Grant, NewToken, Permit, Scope, TokenInfo, TokenRequest};
use reqwest::Method;

use crate::client::Client;
use crate::output::{self, Output};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Create a token and print its secret, which is shown only once
    Create {
        /// The token's name, such as the team or the program that uses it
        name: String,
        /// ingest, read, edit or admin; may be repeated
        #[arg(long = "scope", required = true, value_delimiter = ',', value_name = "SCOPE")]
        scopes: Vec<Scope>,
        /// A stream that the token applies to, or a pattern such as 'app-*'; may be repeated
        #[arg(long = "stream", default_value = "*", value_delimiter = ',', value_name = "STREAM")]
        streams: Vec<String>,
        /// How long the token is valid, such as 90d [default: until it is revoked]
        #[arg(long, value_name = "TIME")]
        expires: Option<Period>,
    },
    /// List the valid tokens and sign-ins
    List,
    /// Revoke a token, or every sign-in of a person, immediately
    Revoke { name: String },
}

pub async fn run(client: &Client, output: Output, command: Command) -> Result<()> {
    match command {
        Command::Create { name, scopes, streams, expires } => {
            let grant =
                TokenRequest { name, scopes: scopes.into_iter().collect(), streams, expires_in: expires };
            let made: NewToken = client.json(client.request(Method::POST, &["tokens"]).json(&grant)).await?;
            if output == Output::Json {
                return output::document(&made);
            }
            eprintln!("token {}: created. Its secret is not kept, and cannot be shown again.", grant.name);
            Ok(writeln!(io::stdout(), "{}", made.token)?)
        }
        Command::List => {
            let mut tokens: Vec<TokenInfo> = client.json(client.get(&["tokens"])).await?;
            if output != Output::Json {
                tokens = tokens.into_iter().flat_map(one_for_each_permit).collect();
            }
            output::list(output, &tokens, &["name", "scopes", "streams", "created", "expires"])
        }
        Command::Revoke { name } => {
            client.send(client.request(Method::DELETE, &["tokens", &name])).await?;
            Ok(writeln!(io::stdout(), "token {name}: revoked")?)
        }
    }
}

/// Splits a token into one row for each permit, as a person in several groups has several.
fn one_for_each_permit(token: TokenInfo) -> Vec<TokenInfo> {
    let with =
        |permit: &Permit| TokenInfo { grant: Grant::new(&token.grant.name, permit.clone()), ..token.clone() };
    [token.clone()].into_iter().chain(token.grant.also.iter().map(with)).collect()
}

#[derive(clap::Args)]
pub struct AuditLogFlags {
    /// Only this stream's entries; anyone but an admin must name one
    stream: Option<String>,
    /// Only the entries of this person or token
    #[arg(long, value_name = "NAME")]
    by: Option<String>,
    /// Only entries this recent, such as 7d
    #[arg(long)]
    since: Option<Period>,
    /// Only entries before this time, such as 2026-12-01T08:00:00Z
    #[arg(long, value_name = "TIME")]
    before: Option<jiff::Timestamp>,
    /// The most entries to show, up to 10000
    #[arg(long, short = 'n', default_value_t = 100)]
    limit: u32,
}

/// Prints the audit log. A table has only the first line of each change; the other outputs include its diff.
pub async fn audit_log(client: &Client, output: Output, flags: AuditLogFlags) -> Result<()> {
    let request = client.get(&["audit-log"]).query(&[("stream", flags.stream), ("by", flags.by)]);
    let request = request
        .query(&[("since", flags.since)])
        .query(&[("before", flags.before)])
        .query(&[("limit", flags.limit)]);
    let mut entries: Vec<AuditEntry> = client.json(request).await?;
    for AuditEntry { detail, .. } in entries.iter_mut().filter(|_| output == Output::Table) {
        detail.truncate(detail.find('\n').unwrap_or(detail.len()));
    }
    output::list(output, &entries, &["at", "by", "action", "stream", "detail", "outcome"])
}
