//! A blocking HTTP client for a server under test.

use serde_json::Value;

use crate::eventually;

/// The routes of a server, whether it runs as a process or inside the test.
pub trait Routes {
    /// The server's HTTP address.
    fn address(&self) -> &str;

    /// The token for [`view`](Self::view) and [`call`](Self::call), if the server needs one.
    fn bearer(&self) -> Option<&str>;

    /// A rule's results, in the order that their windows closed.
    fn results(&self, stream: &str, rule: &str) -> Vec<Value>;

    /// Waits for a rule to have judged every window up to now, and returns its results.
    fn settled_results(&self, stream: &str, rule: &str) -> Vec<Value> {
        let now = jiff::Timestamp::now();
        let is_later = |result: &Value| {
            result["window_start"].as_str().unwrap().parse::<jiff::Timestamp>().unwrap() > now
        };
        eventually("a later window", || {
            Some(self.results(stream, rule)).filter(|results| results.iter().any(is_later))
        })
    }

    /// A request such as `GET /v1/streams`.
    fn ask(&self, line: &str, headers: &[(&str, &str)], body: impl Into<Vec<u8>>) -> Answer {
        let (method, path) = line.split_once(' ').unwrap();
        exchange(method, &format!("http://{}{path}", self.address()), headers, body.into()).unwrap()
    }

    /// Posts events to a stream, and returns the status and the JSON of the answer.
    fn post(&self, stream: &str, headers: &[(&str, &str)], body: impl Into<Vec<u8>>) -> (u16, Value) {
        let (status, text) =
            request(self.address(), &format!("/v1/streams/{stream}/events"), headers, Some(body.into()))
                .unwrap();
        (status, serde_json::from_str(&text).unwrap())
    }

    /// The JSON of a route below `/v1`, asked for with the token.
    #[track_caller]
    fn view(&self, path: &str) -> Value {
        self.call(&format!("GET /v1/{path}"), &Value::Null).is(200, "").json()
    }

    /// A request with a JSON body, and with the token.
    fn call(&self, line: &str, body: &Value) -> Answer {
        let token = self.bearer().map(|token| format!("Bearer {token}"));
        let headers = token.as_deref().map(|token| ("Authorization", token));
        let headers = Vec::from_iter(headers.into_iter().chain([("Content-Type", "application/json")]));
        self.ask(line, &headers, if body.is_null() { String::new() } else { body.to_string() })
    }

    /// The lines of a complete answer to a query or a search.
    #[track_caller]
    fn lines(&self, route: &str, request: &Value) -> Vec<Value> {
        let text = self.call(&format!("POST /v1/{route}"), request).text;
        let lines = Vec::from_iter(text.lines().map(|line| serde_json::from_str::<Value>(line).unwrap()));
        assert!(lines.last().unwrap()["done"].is_u64(), "{request}: {text}");
        lines
    }

    /// The rows of a query or a search, as lists of values.
    #[track_caller]
    fn rows(&self, route: &str, request: Value) -> Vec<Value> {
        self.lines(route, &request).iter().filter_map(|line| line.get("row").cloned()).collect()
    }

    /// The status and the text of a GET with no token.
    fn get(&self, path: &str) -> (u16, String) {
        request(self.address(), path, &[], None).unwrap()
    }
}

/// A POST if there is a body, and otherwise a GET.
pub fn request(
    address: &str,
    path: &str,
    headers: &[(&str, &str)],
    body: Option<Vec<u8>>,
) -> reqwest::Result<(u16, String)> {
    let answer = exchange(
        if body.is_some() { "POST" } else { "GET" },
        &format!("http://{address}{path}"),
        headers,
        body.unwrap_or_default(),
    )?;
    Ok((answer.status, answer.text))
}

/// An HTTP response.
#[derive(Debug)]
pub struct Answer {
    /// The status code.
    pub status: u16,
    /// The headers.
    pub headers: reqwest::header::HeaderMap,
    /// The body.
    pub text: String,
}

impl Answer {
    /// The body, which must be JSON.
    #[track_caller]
    pub fn json(&self) -> Value {
        serde_json::from_str(&self.text).unwrap_or_else(|_| panic!("not JSON: {self:?}"))
    }

    /// Asserts the status, and that the body contains a text.
    #[track_caller]
    pub fn is(self, status: u16, text: &str) -> Self {
        assert!(
            self.status == status && self.text.contains(text),
            "expected {status} with {text:?}: {self:?}"
        );
        self
    }
}

/// Sends one request, on a connection of its own.
pub fn exchange(method: &str, url: &str, headers: &[(&str, &str)], body: Vec<u8>) -> reqwest::Result<Answer> {
    _ = lancer_tls::cryptography().install_default();
    let client = reqwest::Client::builder().tls_certs_only([]).no_proxy().build()?;
    let request = client.request(method.parse().unwrap(), url).body(body);
    let request = headers.iter().fold(request, |request, (name, value)| request.header(*name, *value));
    tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap().block_on(async {
        let response = request.send().await?;
        Ok(Answer {
            status: response.status().as_u16(),
            headers: response.headers().clone(),
            text: response.text().await?,
        })
    })
}
