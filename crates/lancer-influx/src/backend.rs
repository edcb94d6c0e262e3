//! Calls to one InfluxDB server.

use std::collections::BTreeMap;
use std::error::Error as _;
use std::io::Write;
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use bytes::Bytes;
use reqwest::header::{AUTHORIZATION, CONTENT_ENCODING, CONTENT_TYPE};
use reqwest::{Method, RequestBuilder, Response, StatusCode, Url};
use serde::Deserialize;
use serde_json::Value;

/// The content type of a query.
pub const FORM: &str = "application/x-www-form-urlencoded";
const CONNECT_TIMEOUT: Duration = Duration::from_secs(3);
/// The lowest level at which line protocol shrinks well: the level below has fixed Huffman codes.
const GZIP_LEVEL: u32 = 2;
/// A transient error that InfluxDB reports with a success status.
pub const BUSY: &str = "max-concurrent-queries limit exceeded";
/// Permanent errors that InfluxDB reports with the status of a transient error.
const PERMANENT: [&str; 3] = ["retention policy not found", "database not found", "partial write"];

/// Why a call failed, by what to do next.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum Failure {
    /// The same call may work later.
    #[error("{0}")]
    Passing(String),
    /// The call will never work. Holds InfluxDB's status and error message.
    #[error("{1}")]
    Refused(StatusCode, String),
}

impl From<reqwest::Error> for Failure {
    fn from(error: reqwest::Error) -> Self {
        let error = error.without_url();
        let cause = std::iter::successors(error.source(), |cause| (*cause).source()).last();
        Self::Passing(cause.map_or_else(|| error.to_string(), ToString::to_string))
    }
}

impl Failure {
    /// Classifies an unsuccessful response.
    pub fn of(status: StatusCode, body: &[u8]) -> Self {
        let error = serde_json::from_slice::<Outcome>(body).ok().and_then(|outcome| outcome.error);
        let message = error.unwrap_or_else(|| status.to_string());
        let is_busy = matches!(status, StatusCode::REQUEST_TIMEOUT | StatusCode::TOO_MANY_REQUESTS);
        if (status.is_client_error() && !is_busy) || PERMANENT.iter().any(|words| message.contains(words)) {
            Self::Refused(status, message)
        } else {
            Self::Passing(message)
        }
    }

    /// How many points were left out, if the others were written.
    pub fn dropped(&self) -> Option<u64> {
        let Self::Refused(_, message) = self else { return None };
        // From 1.12 on, the database and the retention policy follow the number.
        message
            .strip_prefix("partial write")?
            .rsplit_once("dropped=")?
            .1
            .split_whitespace()
            .next()?
            .parse()
            .ok()
    }
}

/// One measurement's rows for one set of tags. Many rows may come as several of these.
#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default)]
pub struct Series {
    /// The measurement, or the name that `SHOW` lists the rows under.
    pub name: String,
    /// The tags that the query groups by.
    pub tags: BTreeMap<String, String>,
    /// The names of each row's values.
    pub columns: Vec<String>,
    /// The rows.
    pub values: Vec<Vec<Value>>,
    /// Whether the series has more rows.
    partial: bool,
}

impl Series {
    /// A row's value in a column, or null.
    pub fn get<'a>(&self, row: &'a [Value], column: &str) -> &'a Value {
        self.columns.iter().position(|name| name == column).and_then(|at| row.get(at)).unwrap_or(&Value::Null)
    }
}

/// An answer, or one statement's part of it.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Outcome {
    results: Vec<Outcome>,
    series: Vec<Series>,
    error: Option<String>,
    /// Whether the statement has more series.
    partial: bool,
}

impl Outcome {
    fn error(&self) -> Option<&str> {
        self.error.as_deref().or_else(|| self.results.iter().find_map(Self::error))
    }
}

/// The first error in the body of an answer.
pub fn error_of(answer: &[u8]) -> Option<String> {
    serde_json::from_slice::<Outcome>(answer).ok()?.error().map(str::to_owned)
}

/// One server, or a proxy that stands for several. Clones share its connections.
#[derive(Clone)]
pub struct Backend {
    http: reqwest::Client,
    origin: String,
    name: String,
    authorization: Option<String>,
}

impl std::fmt::Debug for Backend {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.name)
    }
}

impl Backend {
    /// Reads `http://[USER:PASSWORD@]HOST[:PORT][/DATABASE]`, and returns the database too. Nothing is sent.
    pub fn new(url: &str) -> Result<(Self, Option<String>), String> {
        let whole = if url.contains("://") { url.to_owned() } else { format!("http://{url}") };
        let url = Url::parse(&whole)
            .ok()
            .filter(|url| matches!(url.scheme(), "http" | "https") && url.query().is_none() && url.fragment().is_none())
            .ok_or("expected a URL such as http://USER:PASSWORD@HOST:8086, with any /, ? or # in the password escaped")?;
        let decode = |text| percent_encoding::percent_decode_str(text).decode_utf8_lossy().into_owned();
        let name = format!(
            "{}:{}",
            url.host_str().unwrap_or_default(),
            url.port_or_known_default().unwrap_or_default()
        );
        let authorization = Some(url.username())
            .filter(|user| !user.is_empty())
            .map(|user| basic(&decode(user), &decode(url.password().unwrap_or_default())));
        _ = lancer_tls::cryptography().install_default();
        let http = reqwest::Client::builder().no_proxy().redirect(reqwest::redirect::Policy::none());
        let http = if url.scheme() == "http" { http.tls_certs_only([]) } else { http };
        let http = http
            .connect_timeout(CONNECT_TIMEOUT)
            .build()
            .map_err(|error| Failure::from(error).to_string())?;
        let database = Some(decode(url.path().trim_matches('/'))).filter(|name| !name.is_empty());
        Ok((Self { http, origin: url.origin().ascii_serialization(), name, authorization }, database))
    }

    /// Its host and port.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// Builds a request with the given credentials, or none, instead of the backend's.
    pub fn request(&self, method: Method, path: &str, authorization: Option<&str>) -> RequestBuilder {
        let request = self.http.request(method, format!("{}{path}", self.origin));
        authorization.into_iter().fold(request, |request, value| request.header(AUTHORIZATION, value))
    }

    /// Sends a GET with the credentials from the backend's URL, and fails unless the status is a success.
    pub async fn get(&self, path: &str, patience: Duration) -> Result<Response, Failure> {
        send(self.request(Method::GET, path, self.authorization.as_deref()).timeout(patience)).await
    }

    /// Writes gzipped points whose times are in nanoseconds.
    pub async fn write(&self, database: &str, policy: &str, gzipped: Bytes) -> Result<(), Failure> {
        let parameters = [("db", database), ("rp", policy)];
        self.write_as(self.authorization.as_deref(), &parameters, gzipped).await
    }

    /// Writes gzipped points with the given credentials, or none, instead of the backend's.
    pub async fn write_as(
        &self,
        authorization: Option<&str>,
        parameters: &[(&str, &str)],
        gzipped: Bytes,
    ) -> Result<(), Failure> {
        let request = self.request(Method::POST, "/write", authorization).query(parameters);
        send(request.header(CONTENT_ENCODING, "gzip").body(gzipped)).await.map(drop)
    }

    /// Runs statements, and returns all their rows, with times in nanoseconds.
    pub async fn query(&self, database: &str, statements: &str) -> Result<Vec<Series>, Failure> {
        // InfluxDB cuts any other answer at its `max-row-limit`, and does not always mark it as partial.
        let form = form([("db", database), ("epoch", "ns"), ("chunked", "true"), ("q", statements)]);
        let request = self.request(Method::POST, "/query", self.authorization.as_deref());
        let answer = send(request.header(CONTENT_TYPE, FORM).body(form)).await?.bytes().await?;
        series_of(&answer)
    }
}

/// The series in an answer's chunks. Any but the last may be partial.
fn series_of(answer: &[u8]) -> Result<Vec<Series>, Failure> {
    let mut results = Vec::<Outcome>::new();
    for chunk in serde_json::Deserializer::from_slice(answer).into_iter::<Outcome>() {
        let chunk = chunk
            .map_err(|error| Failure::Passing(format!("InfluxDB's response cannot be read: {error}")))?;
        match chunk.error() {
            Some(error) if error.contains(BUSY) => return Err(Failure::Passing(error.to_owned())),
            Some(error) => return Err(Failure::Refused(StatusCode::BAD_REQUEST, error.to_owned())),
            None => {}
        }
        results.extend(chunk.results);
    }
    let last = results.last().ok_or_else(|| Failure::Passing("InfluxDB's response is empty".into()))?;
    if last.partial || last.series.iter().any(|series| series.partial) {
        let why = "InfluxDB returned only some of the rows; raise its max-row-limit, or set it to 0";
        return Err(Failure::Refused(StatusCode::BAD_REQUEST, why.to_owned()));
    }
    Ok(results.into_iter().flat_map(|result| result.series).collect())
}

async fn send(request: RequestBuilder) -> Result<Response, Failure> {
    let response = request.send().await?;
    match response.status() {
        status if status.is_success() => Ok(response),
        status => Err(Failure::of(status, &response.bytes().await?)),
    }
}

/// The value of an `Authorization` header.
pub fn basic(user: &str, password: &str) -> String {
    format!("Basic {}", BASE64_STANDARD.encode(format!("{user}:{password}")))
}

/// The body of a query.
pub fn form<T: AsRef<str>>(pairs: impl IntoIterator<Item = (T, T)>) -> String {
    form_urlencoded::Serializer::new(String::new()).extend_pairs(pairs).finish()
}

/// One gzip member. InfluxDB reads any number of them, back to back, as one body.
pub fn gzip(text: &[u8]) -> Vec<u8> {
    let mut encoder = flate2::write::GzEncoder::new(
        Vec::with_capacity(text.len() / 4),
        flate2::Compression::new(GZIP_LEVEL),
    );
    encoder.write_all(text).and_then(|()| encoder.finish()).expect("writing to memory cannot fail")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_partial_answer_is_not_taken_for_a_whole_one() {
        let more_rows = r#"{"results":[{"series":[{"values":[[1],[2]],"partial":true}]}]}"#;
        let more_series = r#"{"results":[{"series":[{"values":[[3]]}],"partial":true}]}"#;
        let last = r#"{"results":[{"series":[{"values":[[4]]}]}]}"#;
        let failed = r#"{"results":[{"error":"query interrupted"}]}"#;
        let rows = |chunks: &[&str]| {
            let all = series_of(chunks.join("\n").as_bytes());
            all.map(|all| all.iter().map(|series| series.values.len()).sum::<usize>())
        };
        assert_eq!(rows(&[more_rows, more_series, last, ""]), Ok(4));
        assert_eq!(rows(&[r#"{"results":[{"statement_id":0}]}"#]), Ok(0));
        for (chunks, why) in [
            (vec![more_rows], "max-row-limit"),
            (vec![more_rows, more_series], "max-row-limit"),
            (vec![more_rows, failed], "query interrupted"),
            (vec![more_rows, &last[..20]], "cannot be read"),
            (vec![], "empty"),
        ] {
            let failure = rows(&chunks[..]).unwrap_err().to_string();
            assert!(failure.contains(why), "{chunks:?}: {failure}");
        }
    }

    #[test]
    fn dropped_points_are_counted_in_the_words_of_each_version() {
        let dropped = |words: &str| Failure::Refused(StatusCode::BAD_REQUEST, words.to_owned()).dropped();
        assert_eq!(dropped("partial write: why dropped=2"), Some(2));
        assert_eq!(dropped("partial write: why dropped=3 for database: d for retention policy: p"), Some(3));
        assert_eq!(dropped("unable to parse 'm dropped=4'"), None);
    }
}
