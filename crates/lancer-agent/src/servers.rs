//! Calls the servers' API to find their LogStream addresses, and to report each stream's status.

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use lancer_model::api::{Failure, ServerInfo};
use reqwest::{Client, Method, RequestBuilder, Response, Url};
use tokio::sync::watch;
use tokio::time::{Instant, sleep};

use crate::config::Config;
use crate::{Outlets, say};

const REPORT_INTERVAL: Duration = Duration::from_secs(15);
const LOOK_INTERVAL: Duration = Duration::from_secs(1);

pub async fn keep_in_touch(
    client: Client,
    mut settings: watch::Receiver<Config>,
    outlets: watch::Receiver<Outlets>,
) {
    let (mut addresses, mut troubles, mut told, mut due_at) =
        (BTreeMap::<Url, String>::new(), BTreeMap::new(), Vec::new(), Instant::now());
    loop {
        let is_new = settings.has_changed().unwrap_or(false);
        let (config, outlets) = (settings.borrow_and_update().clone(), outlets.borrow().clone());
        let (urls, reports): (_, Vec<_>) = (
            config.urls().unwrap_or_default(),
            outlets.iter().map(|(stream, outlet)| (stream, outlet.report(&config.host))).collect(),
        );
        let problems: Vec<_> =
            reports.iter().map(|(_, report)| (report.problems.clone(), report.files > 0)).collect();
        let is_waiting = addresses.is_empty()
            || outlets.values().any(|outlet| outlet.producer.progress().borrow().waiting.is_some());
        let is_due = is_new || problems != told || Instant::now() >= due_at;

        // A server that has restarted may have another address.
        for url in urls.iter().filter(|_| is_due || is_waiting) {
            match logstream_of(&client, &config, url).await {
                Ok(address) => _ = (addresses.insert(url.clone(), address), troubles.remove(url)),
                Err(error) => {
                    let trouble = error.root_cause().to_string();
                    // A refusal that a producer also received has already been logged.
                    let is_told = outlets
                        .values()
                        .any(|outlet| outlet.producer.progress().borrow().refused.as_ref() == Some(&trouble));
                    if troubles.insert(url.clone(), trouble.clone()).as_ref() != Some(&trouble)
                        && !is_told
                        && !addresses.contains_key(url)
                    {
                        say(&format!(
                            "cannot use {}, so events wait in the spool unless another server takes them: {trouble}",
                            url.origin().ascii_serialization()
                        ));
                    }
                }
            }
        }
        outlets.values().filter(|_| !addresses.is_empty()).for_each(|outlet| outlet.watch_waiting());
        addresses.retain(|url, _| urls.contains(url));
        let all = addresses.values().map(String::as_str).collect::<Vec<_>>().join(",");
        outlets.values().for_each(|outlet| outlet.producer.redirect(&all, config.token.clone()));

        if let Some(url) = urls.iter().find(|url| is_due && !troubles.contains_key(*url)) {
            let is_current = |stream: &str| config.inputs.iter().any(|input| input.may_feed(stream));
            for (stream, report) in
                reports.iter().filter(|(stream, report)| is_current(stream) || report.spooled > 0)
            {
                // A failure is ignored: the next report replaces this one, and the server flags an agent that is silent.
                _ =
                    ask(request(&client, &config, url, Method::POST, &["streams", stream, "agents"])
                        .json(report))
                    .await;
            }
        }
        if is_due && !addresses.is_empty() {
            (told, due_at) = (problems, Instant::now() + REPORT_INTERVAL);
        }
        sleep(LOOK_INTERVAL.mul_f64(0.5 + fastrand::f64())).await;
    }
}

async fn logstream_of(client: &Client, config: &Config, url: &Url) -> Result<String> {
    let info: ServerInfo = ask(request(client, config, url, Method::GET, &["server"]))
        .await?
        .json()
        .await
        .ok()
        .context("it is not Lancer")?;
    info.logstream_for(url.host_str().unwrap_or("localhost"), config.has_tls())
        .context("it has LogStream turned off")
}

fn request(client: &Client, config: &Config, server: &Url, method: Method, path: &[&str]) -> RequestBuilder {
    let mut url = server.clone();
    url.path_segments_mut()
        .into_iter()
        .for_each(|mut segments| _ = segments.pop_if_empty().push("v1").extend(path));
    config.token.iter().fold(client.request(method, url), RequestBuilder::bearer_auth)
}

async fn ask(request: RequestBuilder) -> Result<Response> {
    let response = request.send().await.map_err(reqwest::Error::without_url)?;
    match response.status() {
        status if status.is_success() => Ok(response),
        status => bail!(
            response
                .json::<Failure>()
                .await
                .map_or_else(|_| format!("it answered {status}"), |failure| failure.error)
        ),
    }
}
