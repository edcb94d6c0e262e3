//! A schema registry with Confluent's API, as far as reading Avro needs it.

use std::collections::HashMap;
use std::sync::{LazyLock, Mutex, OnceLock};
use std::time::{Duration, Instant};

use lancer_decode::SchemaId;
use reqwest::{Client, StatusCode, Url};
use serde::Deserialize;

const TIMEOUT: Duration = Duration::from_secs(10);
/// How long it is remembered that a registry failed, or lacks an id.
const RETRY_AFTER: Duration = Duration::from_secs(10);
const MAX_REFERENCES: usize = 64;
const MAX_REMEMBERED: usize = 10_000;

type Answer = Result<Option<Vec<String>>, String>;

/// The cached answers, by registry and id, each with the time that it arrived.
type Answers = HashMap<(String, SchemaId), (Answer, Instant)>;

/// Every reader of a stream meets the same ids, and a schema never changes under its id.
static ANSWERS: LazyLock<Mutex<Answers>> = LazyLock::new(Mutex::default);

#[derive(Deserialize)]
struct Registered {
    schema: String,
    #[serde(default)]
    references: Vec<Reference>,
}

/// Two references to one name are to the same type, even under different subjects or versions.
#[derive(Deserialize)]
struct Reference {
    name: String,
    subject: String,
    version: i64,
}

/// The registry's cached answer for an id. `None` if the registry must be asked.
pub(crate) fn remembered(registry: &str, id: SchemaId) -> Option<Answer> {
    let is_current =
        |(answer, at): &&(Answer, Instant)| matches!(answer, Ok(Some(_))) || at.elapsed() < RETRY_AFTER;
    lancer_tasks::lock(&ANSWERS)
        .get(&(registry.to_owned(), id))
        .filter(is_current)
        .map(|(answer, _)| answer.clone())
}

/// Returns the texts of the schemas that schema `id` refers to, followed by its own text.
pub(crate) async fn look_up(registry: &str, id: SchemaId) -> Answer {
    if let Some(answer) = remembered(registry, id) {
        return answer;
    }
    let answer = fetch(registry, id)
        .await
        .map_err(|cause| format!("cannot get schema {id} from the registry: {cause}"));
    let mut answers = lancer_tasks::lock(&ANSWERS);
    if answers.len() >= MAX_REMEMBERED {
        answers.clear();
    }
    answers.insert((registry.to_owned(), id), (answer.clone(), Instant::now()));
    answer
}

/// Resolves the `${…}` references in a registry's address, and parses it.
pub fn registry_url(registry: &str) -> Result<Url, String> {
    let url = Url::parse(&lancer_model::resolve(registry, lancer_tasks::look_up)?).ok();
    url.filter(|url| url.scheme().starts_with("http"))
        .ok_or_else(|| "a registry is a URL such as http://registry:8081".into())
}

/// One client serves all registries of a scheme. The plain-HTTP client loads no certificates, which a machine may lack.
fn client(base: &Url) -> Result<Client, String> {
    static CLIENTS: [OnceLock<Result<Client, String>>; 2] = [const { OnceLock::new() }; 2];
    let build = || {
        _ = lancer_tls::cryptography().install_default();
        let builder = Client::builder().timeout(TIMEOUT);
        if base.scheme() == "http" { builder.tls_certs_only([]) } else { builder }.build().map_err(cause)
    };
    CLIENTS[usize::from(base.scheme() == "http")].get_or_init(build).clone()
}

async fn fetch(registry: &str, id: SchemaId) -> Answer {
    let base = registry_url(registry)?;
    let (client, kind) = (client(&base)?, if let SchemaId::Guid(_) = id { "guids" } else { "ids" });
    let Some(own) = get(&client, &base, &["schemas", kind, &id.to_string()]).await? else { return Ok(None) };

    // Depth first, so that each text comes after those that it refers to.
    let (mut texts, mut seen, mut path) = (Vec::new(), Vec::new(), vec![own]);
    while let Some(last) = path.last_mut() {
        match last.references.pop() {
            None => texts.extend(path.pop().map(|done| done.schema)),
            Some(reference) if seen.contains(&reference.name) => {}
            Some(_) if seen.len() >= MAX_REFERENCES => {
                return Err(format!("it refers to over {MAX_REFERENCES} other schemas"));
            }
            Some(reference) => {
                let found = get(
                    &client,
                    &base,
                    &["subjects", &reference.subject, "versions", &reference.version.to_string()],
                )
                .await?;
                path.push(found.ok_or_else(|| {
                    format!("it refers to {}, which the registry does not have", reference.subject)
                })?);
                seen.push(reference.name);
            }
        }
    }
    Ok(Some(texts))
}

async fn get(client: &Client, base: &Url, path: &[&str]) -> Result<Option<Registered>, String> {
    #[derive(Deserialize)]
    struct Failure {
        error_code: u32,
    }
    let mut url = base.clone();
    url.path_segments_mut().into_iter().for_each(|mut segments| _ = segments.pop_if_empty().extend(path));
    // Older records still refer to a soft-deleted version.
    let response = client
        .get(url)
        .query(&[("deleted", (path[0] == "subjects").then_some(true))])
        .send()
        .await
        .map_err(cause)?;
    match response.status() {
        StatusCode::OK => response.json().await.map(Some).map_err(cause),
        // A wrong URL is answered 404 too, but without one of the registry's own codes.
        StatusCode::NOT_FOUND
            if response.json::<Failure>().await.is_ok_and(|failure| failure.error_code / 100 == 404) =>
        {
            Ok(None)
        }
        status => Err(format!("it answered {status}")),
    }
}

/// The innermost cause, which does not hold the URL or its password.
fn cause(error: reqwest::Error) -> String {
    let error = error.without_url();
    std::iter::successors(Some(&error as &dyn std::error::Error), |error| error.source())
        .last()
        .map(ToString::to_string)
        .unwrap_or_default()
}
