//! A client of Iceberg's REST catalog protocol, for one table.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use lancer_files::Signer;
use reqwest::header::{AUTHORIZATION, CONTENT_TYPE, HeaderMap, HeaderName, HeaderValue};
use reqwest::{Client, Method, RequestBuilder, StatusCode, Url};
use serde::Deserialize;
use serde_json::value::RawValue;
use serde_json::{Value, json};
use tokio::time::Instant;

use crate::metadata::{Requirement, Update};
use crate::storage::store_properties;
use crate::{Error, Metadata, Result, Schema};

const MAX_ANSWER_BYTES: usize = 256 << 20;
/// The properties that are for the catalog, under the names that Iceberg's own clients use. The rest are for its store.
const OWN_PROPERTIES: [&str; 8] = [
    "token",
    "credential",
    "oauth2-server-uri",
    "scope",
    "warehouse",
    "rest.sigv4-enabled",
    "rest.signing-name",
    "rest.signing-region",
];

/// The settings of a table in a REST catalog. All references are resolved, and any value may be a secret.
#[derive(Clone, Default)]
pub struct RestSettings {
    /// The catalog's URL, without `/v1`.
    pub url: String,
    /// `NAMESPACE.NAME`. A namespace may have several levels.
    pub table: String,
    /// Where the table's files go if it must be created. By default the catalog chooses.
    pub location: Option<String>,
    /// Properties for the catalog and for its store.
    pub properties: BTreeMap<String, String>,
    /// Sent with each request.
    pub headers: BTreeMap<String, String>,
    /// The file of the CA that signed the catalog's certificate.
    pub ca_cert: Option<std::path::PathBuf>,
}

pub(crate) struct Rest {
    settings: RestSettings,
    client: Client,
    /// The base URL, with `/v1` and then the catalog's prefix.
    base: Url,
    signer: Option<Signer>,
    /// The OAuth token, and when to renew it.
    token: Option<(String, Instant)>,
    /// The properties that the catalog has sent for reaching the table's files.
    offered: BTreeMap<String, String>,
}

#[derive(Deserialize)]
struct Loaded {
    metadata: Box<RawValue>,
    #[serde(default)]
    config: BTreeMap<String, String>,
}

fn unusable(problem: impl std::fmt::Display) -> Error {
    Error::Lasting(format!("cannot use the Iceberg catalog: {problem}"))
}

fn client(settings: &RestSettings) -> Result<Client> {
    // Ask the catalog to vend credentials for the table's files, if it can.
    let mut headers = HeaderMap::from_iter([(
        HeaderName::from_static("x-iceberg-access-delegation"),
        HeaderValue::from_static("vended-credentials"),
    )]);
    if store_properties(&settings.properties, &BTreeMap::new())
        .keys()
        .any(|key| key == "access_key_id" || key == "profile")
    {
        headers.clear();
    }
    for (name, value) in &settings.headers {
        let header = HeaderName::try_from(name).ok().zip(HeaderValue::try_from(value).ok());
        let (name, value) =
            header.ok_or_else(|| unusable(format!("the header `{name}` has an invalid name or value")))?;
        headers.insert(name, value);
    }
    _ = lancer_tls::cryptography().install_default();
    let builder =
        Client::builder().default_headers(headers).redirect(reqwest::redirect::Policy::none()).no_proxy();
    let builder = builder.connect_timeout(Duration::from_secs(10)).timeout(Duration::from_secs(60));
    let builder = match [&settings.url]
        .into_iter()
        .chain(settings.properties.get("oauth2-server-uri"))
        .any(|url| url.starts_with("https"))
    {
        true => {
            let lancer_tls::Tls(config) =
                lancer_tls::Tls::from_files(settings.ca_cert.as_deref(), None, None).map_err(unusable)?;
            builder.tls_backend_preconfigured(Arc::unwrap_or_clone(config))
        }
        false => builder.tls_certs_only([]),
    };
    builder.build().map_err(unusable)
}

fn below(url: &Url, parts: impl IntoIterator<Item = impl AsRef<str>>) -> Url {
    let mut url = url.clone();
    if let Ok(mut path) = url.path_segments_mut() {
        path.pop_if_empty().extend(parts);
    }
    url
}

fn parse<T: serde::de::DeserializeOwned>(body: &[u8]) -> Result<T> {
    serde_json::from_slice(body)
        .map_err(|_| unusable("the server at its URL does not answer like a REST catalog"))
}

/// The body of an answer that must be a success.
fn require((status, body): (StatusCode, Vec<u8>)) -> Result<Vec<u8>> {
    if status.is_success() {
        return Ok(body);
    }
    let answer: Value = serde_json::from_slice(&body).unwrap_or_default();
    let reason =
        [&answer["error"]["message"], &answer["error_description"], &answer["error"], &answer["message"]];
    let reason: String =
        reason.into_iter().find_map(Value::as_str).unwrap_or("no reason").chars().take(300).collect();
    let message = match status {
        StatusCode::UNAUTHORIZED => format!(
            "the Iceberg catalog answered {status}; check the catalog property `token` or `credential`, or the SigV4 keys"
        ),
        _ => format!("the Iceberg catalog answered {status}: {reason}"),
    };
    Err(if matches!(status.as_u16(), 408 | 429 | 500..) {
        Error::Passing(message)
    } else {
        Error::Lasting(message)
    })
}

impl Rest {
    pub(crate) async fn connect(settings: RestSettings) -> Result<Self> {
        let url = Url::parse(&settings.url).ok().filter(|url| ["http", "https"].contains(&url.scheme()));
        let base =
            below(&url.ok_or_else(|| unusable("its URL must be like https://HOST/api/catalog"))?, ["v1"]);
        if !settings.table.contains('.') {
            return Err(unusable(format!(
                "`{}` is not a table's name; write NAMESPACE.NAME",
                settings.table
            )));
        }
        let mut rest = Self {
            client: client(&settings)?,
            settings,
            base,
            signer: None,
            token: None,
            offered: BTreeMap::new(),
        };
        if rest.property("rest.sigv4-enabled").is_some_and(|is_on| is_on.eq_ignore_ascii_case("true")) {
            let properties = rest.store_properties();
            let region =
                rest.property("rest.signing-region").or(properties.get("region").map(String::as_str));
            let region = region.ok_or_else(|| unusable("SigV4 needs the property `rest.signing-region`"))?;
            let service = rest.property("rest.signing-name").unwrap_or("execute-api");
            rest.signer = Some(Signer::new(&properties, service, region).map_err(unusable)?);
        }
        let mut url = below(&rest.base, ["config"]);
        if let Some(warehouse) = rest.property("warehouse") {
            url.query_pairs_mut().append_pair("warehouse", warehouse);
        }
        let config: Value = parse(&require(rest.ask(Method::GET, url, None).await?)?)?;
        let given =
            ["defaults", "overrides"].into_iter().filter_map(|part| config[part].as_object()).flatten();
        rest.offered =
            given.filter_map(|(key, value)| Some((key.clone(), value.as_str()?.to_owned()))).collect();
        if let Some(prefix) = rest.offered.get("prefix") {
            // The prefix is already URL-encoded, and may have several levels.
            rest.base.set_path(&format!("{}/{}", rest.base.path(), prefix.trim_matches('/')));
        }
        Ok(rest)
    }

    fn property(&self, name: &str) -> Option<&str> {
        self.settings.properties.get(name).map(String::as_str)
    }

    /// The properties of the store that holds the table's files.
    pub(crate) fn store_properties(&self) -> BTreeMap<String, String> {
        let mut own = self.settings.properties.clone();
        own.retain(|key, _| !OWN_PROPERTIES.contains(&key.as_str()));
        store_properties(&own, &self.offered)
    }

    /// The levels of its namespace, and its name.
    fn names(&self) -> (Vec<&str>, &str) {
        let (namespace, name) = self.settings.table.rsplit_once('.').unwrap_or_default();
        (namespace.split('.').collect(), name)
    }

    fn tables_url(&self) -> Url {
        // Some servers refuse the default separator, a control character, and offer their own, percent-encoded.
        let offered = self.offered.get("namespace-separator").map(String::as_bytes);
        let separator = form_urlencoded::parse(offered.unwrap_or(b"%1F")).next().unwrap_or_default().0;
        below(&self.base, ["namespaces", &self.names().0.join(&separator), "tables"])
    }

    async fn send(&self, request: RequestBuilder, is_signed: bool) -> Result<(StatusCode, Vec<u8>)> {
        let unreachable = |error: reqwest::Error| {
            let error = error.without_url();
            let causes =
                std::iter::successors(Some(&error as &dyn std::error::Error), |error| error.source());
            Error::Passing(format!(
                "cannot reach the Iceberg catalog: {}",
                causes.last().map(ToString::to_string).unwrap_or_default()
            ))
        };
        let mut request = request.build().map_err(|_| unusable("its token is not a valid header value"))?;
        if let Some(signer) = self.signer.as_ref().filter(|_| is_signed) {
            if let Some(token) = request.headers_mut().remove(AUTHORIZATION) {
                request.headers_mut().insert("original-authorization", token);
            }
            signer.sign(&mut request).await.map_err(|error| {
                Error::Passing(format!("cannot sign a request to the Iceberg catalog: {error}"))
            })?;
        }
        let (mut response, mut body) = (self.client.execute(request).await.map_err(unreachable)?, Vec::new());
        while let Some(chunk) = response.chunk().await.map_err(unreachable)? {
            body.extend(chunk);
            if body.len() > MAX_ANSWER_BYTES {
                return Err(unusable(format!(
                    "a response is over {} MiB; expire the table's snapshots",
                    MAX_ANSWER_BYTES >> 20
                )));
            }
        }
        Ok((response.status(), body))
    }

    /// The bearer token, if there is one. A `credential`, written `ID:SECRET`, is traded for one as often as needed.
    async fn token(&mut self) -> Result<Option<String>> {
        let Some(credential) = self.property("credential") else {
            return Ok(self.property("token").map(str::to_owned));
        };
        if self.token.as_ref().is_none_or(|(_, until)| *until <= Instant::now()) {
            let (id, secret) = credential.split_once(':').unwrap_or(("", credential));
            let scope = self.property("scope").unwrap_or("catalog");
            let pairs = [
                ("grant_type", "client_credentials"),
                ("client_id", id),
                ("client_secret", secret),
                ("scope", scope),
            ];
            let form = form_urlencoded::Serializer::new(String::new())
                .extend_pairs(pairs.iter().filter(|(_, value)| !value.is_empty()))
                .finish();
            let own = format!("{}/v1/oauth/tokens", self.settings.url.trim_end_matches('/'));
            let request = self.client.post(self.property("oauth2-server-uri").unwrap_or(&own));
            let request = request.header(CONTENT_TYPE, "application/x-www-form-urlencoded").body(form);
            let answer: Value = parse(&require(self.send(request, false).await?)?)?;
            let token =
                answer["access_token"].as_str().ok_or_else(|| unusable("its OAuth server gave no token"))?;
            let lasts = Duration::from_secs(answer["expires_in"].as_u64().unwrap_or(3600).min(86_400));
            self.token = Some((token.to_owned(), Instant::now() + lasts / 2));
        }
        Ok(self.token.clone().map(|(token, _)| token))
    }

    async fn ask(&mut self, method: Method, url: Url, body: Option<Value>) -> Result<(StatusCode, Vec<u8>)> {
        let mut may_renew = self.token.is_some();
        loop {
            let request = self.client.request(method.clone(), url.clone());
            let request = self.token().await?.into_iter().fold(request, RequestBuilder::bearer_auth);
            let answer = self.send(body.iter().fold(request, RequestBuilder::json), true).await?;
            if !matches!(answer.0.as_u16(), 401 | 419) || !std::mem::take(&mut may_renew) {
                return Ok(answer);
            }
            self.token = None;
        }
    }

    fn take(&mut self, answer: (StatusCode, Vec<u8>)) -> Result<Metadata> {
        let Loaded { metadata, config } = parse(&require(answer)?)?;
        self.offered.extend(config);
        Metadata::parse(metadata.get().as_bytes())
    }

    pub(crate) async fn load(&mut self) -> Result<Option<Metadata>> {
        match self.ask(Method::GET, below(&self.tables_url(), [self.names().1]), None).await? {
            (StatusCode::NOT_FOUND, _) => Ok(None),
            answer => self.take(answer).map(Some),
        }
    }

    /// Creates the table and its namespace, unless another writer has.
    pub(crate) async fn create(
        &mut self,
        schema: &Schema,
        mut properties: BTreeMap<String, String>,
    ) -> Result<()> {
        properties.insert("format-version".into(), "2".into());
        let mut table = json!({"name": self.names().1, "schema": schema, "properties": properties});
        if let Some(location) = &self.settings.location {
            table["location"] = location.as_str().into();
        }
        let mut answer = self.ask(Method::POST, self.tables_url(), Some(table.clone())).await?;
        if answer.0 == StatusCode::NOT_FOUND {
            for levels in 1..=self.names().0.len() {
                let namespace = json!({"namespace": self.names().0[..levels], "properties": {}});
                let created =
                    self.ask(Method::POST, below(&self.base, ["namespaces"]), Some(namespace)).await?;
                if created.0 != StatusCode::CONFLICT {
                    require(created)?;
                }
            }
            answer = self.ask(Method::POST, self.tables_url(), Some(table)).await?;
        }
        if answer.0 == StatusCode::CONFLICT { Ok(()) } else { require(answer).map(drop) }
    }

    /// Commits updates. Returns `None` if a requirement does not hold.
    pub(crate) async fn commit(
        &mut self,
        requirements: Vec<Requirement>,
        updates: Vec<Update>,
    ) -> Result<Option<Metadata>> {
        let (namespace, name) = self.names();
        let body = json!({"identifier": {"namespace": namespace, "name": name}, "requirements": requirements, "updates": updates});
        match self.ask(Method::POST, below(&self.tables_url(), [name]), Some(body)).await? {
            (StatusCode::CONFLICT, _) => Ok(None),
            answer => self.take(answer).map(Some),
        }
    }
}
