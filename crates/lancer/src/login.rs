//! `lancer login` and `logout`, and the file that keeps the token of each server's sign-in.

use std::collections::{BTreeMap, HashMap};
use std::fs;
use std::io::{self, BufRead, IsTerminal, Write};
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail};
use axum::extract::RawQuery;
use etcetera::BaseStrategy;
use lancer_model::access::{NewToken, SignInAttempt, SignInProof, SignInRequest};
use reqwest::{Method, Url};
use tokio::net::TcpListener;
use tokio::sync::mpsc;

use crate::client::Client;
use crate::output;

const PATIENCE: Duration = Duration::from_secs(600);

#[derive(clap::Args)]
pub struct Flags {
    /// The port on 127.0.0.1 that the browser is sent back to
    #[arg(long, default_value_t = 7079)]
    port: u16,
    /// Only print the address to open
    #[arg(long)]
    no_browser: bool,
}

/// The token of each server, by its URL.
type Saved = BTreeMap<String, String>;

fn saved_path() -> Result<PathBuf> {
    Ok(etcetera::choose_base_strategy()?.config_dir().join("lancer/logins.json"))
}

fn read_saved() -> Saved {
    saved_path().ok().and_then(|path| serde_json::from_slice(&fs::read(path).ok()?).ok()).unwrap_or_default()
}

/// The token that `lancer login` has kept for a server.
pub fn saved_token(server: &Url) -> Option<String> {
    read_saved().remove(server.as_str())
}

/// Saves or removes a server's token, in a file that only its owner can read.
fn save(server: &Url, token: Option<String>) -> Result<()> {
    let (mut all, path) = (read_saved(), saved_path()?);
    all.remove(server.as_str());
    all.extend(token.map(|token| (server.to_string(), token)));
    let write = || {
        let dir = path.parent().unwrap_or(&path);
        let mut file = fs::create_dir_all(dir).and_then(|()| tempfile::NamedTempFile::new_in(dir))?;
        file.write_all(&serde_json::to_vec_pretty(&all)?)?;
        anyhow::Ok(file.persist(&path).map(drop)?)
    };
    write().with_context(|| format!("cannot write {}", path.display()))
}

pub async fn login(client: &Client, Flags { port, no_browser }: Flags) -> Result<()> {
    let listener = TcpListener::bind(("127.0.0.1", port)).await;
    let listener =
        listener.with_context(|| format!("cannot listen on port {port}; choose another with --port"))?;
    let redirect_uri = format!("http://{}/login", listener.local_addr()?);
    let start = client
        .request(Method::POST, &["login", "start"])
        .json(&SignInRequest { redirect_uri: redirect_uri.clone() });
    let SignInAttempt { url, state, nonce, verifier } = client.json(start).await?;
    let url = Url::parse(&url)
        .ok()
        .filter(|url| url.scheme().starts_with("http"))
        .context("the server did not return a valid sign-in URL")?;
    eprintln!("Sign in at this address:\n\n  {url}\n");
    let (answers, mut queries) = mpsc::channel(16);
    if no_browser || io::stdin().is_terminal() {
        eprintln!("If your browser is on another machine, paste the URL that it is redirected to here.");
        let answers = answers.clone();
        let query_of = |line: String| line.split_once('?').map(|(_, query)| query.trim().to_owned());
        std::thread::spawn(move || {
            io::stdin()
                .lock()
                .lines()
                .map_while(Result::ok)
                .filter_map(query_of)
                .try_for_each(|query| answers.blocking_send(query))
        });
    }
    let back = axum::routing::get(async move |RawQuery(query): RawQuery| {
        _ = answers.send(query.unwrap_or_default()).await;
        "Go back to the terminal to see whether you are signed in. You can close this page.\n"
    });
    tokio::spawn(axum::serve(listener, axum::Router::new().route("/login", back)).into_future());
    if !no_browser {
        std::thread::spawn(move || webbrowser::open(url.as_str()));
    }

    let code = tokio::time::timeout(PATIENCE, code_of(&mut queries, &state)).await;
    let code = code.map_err(|_| anyhow!("the sign-in was not completed within 10 minutes"))??;
    let finish = client.request(Method::POST, &["login", "finish"]).json(&SignInProof {
        code,
        redirect_uri,
        nonce,
        verifier,
    });
    let NewToken { info, token } = client.json(finish).await?;
    if let Some(earlier) = saved_token(client.server()) {
        // An error is ignored, since the earlier token may have expired.
        _ = end(client, earlier).await;
    }
    save(client.server(), Some(token))?;
    if std::env::var_os("LANCER_TOKEN").is_some() {
        output::warn("LANCER_TOKEN is set, and commands use it in place of this sign-in");
    }
    let until = info.expires.map(|at| format!(", until {at:.0}")).unwrap_or_default();
    Ok(writeln!(io::stdout(), "Signed in as {}{until}", output::printable(&info.grant.name))?)
}

/// Waits for the browser to return with this attempt's code. Any page can send it to loopback, so other states are ignored.
async fn code_of(queries: &mut mpsc::Receiver<String>, state: &str) -> Result<String> {
    while let Some(query) = queries.recv().await {
        let mut found: HashMap<_, _> = form_urlencoded::parse(query.as_bytes()).into_owned().collect();
        if found.get("state").is_some_and(|given| given == state) {
            let reason = found.remove("error_description").or(found.remove("error")).unwrap_or_default();
            return found.remove("code").with_context(|| {
                format!("the provider refuses the sign-in: {}", output::printable(&reason))
            });
        }
    }
    bail!("the browser was not redirected back to Lancer")
}

async fn end(client: &Client, token: String) -> Result<()> {
    let client = client.clone().with_token(token);
    client.send(client.request(Method::POST, &["logout"])).await?;
    Ok(())
}

pub async fn logout(client: &Client) -> Result<()> {
    let token = saved_token(client.server()).context("you are not signed in to this server")?;
    save(client.server(), None)?;
    if let Err(error) = end(client, token).await {
        output::warn(&format!(
            "the token was deleted from this machine, but could not be revoked on the server: {error}"
        ));
    }
    Ok(writeln!(io::stdout(), "Signed out")?)
}
