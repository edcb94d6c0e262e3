//! Finds a log file's container from its path, and the pod's metadata from the API server.

use std::collections::{BTreeMap, HashMap};
use std::path::{Path, PathBuf};
use std::sync::Mutex;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use lancer_client::Tls;
use reqwest::{Client, StatusCode, Url};
use serde::Deserialize;
use tokio::runtime::Handle;

use crate::config::http_client;
use crate::{lock, say};

pub const MAX_POD_LABELS: usize = 12;
/// A pod's metadata is fetched again after this long, since its labels may change.
const FRESH_FOR: Duration = Duration::from_secs(300);
/// Lines wait at most this long for an answer. After a failure, no line waits during the next [`REST`].
const PATIENCE: Duration = Duration::from_secs(2);
const REST: Duration = Duration::from_secs(30);

/// How to look up pod metadata for container logs in the Kubernetes API.
#[derive(Clone, PartialEq, Deserialize)]
#[cfg_attr(test, derive(utoipa::ToSchema))]
#[serde(default, deny_unknown_fields)]
pub struct Kubernetes {
    /// The pods' labels that become fields.
    pub labels: Vec<String>,
    /// The API server's URL. By default, the in-cluster address that Kubernetes gives a pod.
    api: Option<String>,
    /// The directory with `token` and `ca.crt`. By default, the pod's service account directory.
    #[cfg_attr(test, schema(value_type = String))]
    service_account: PathBuf,
}

impl Default for Kubernetes {
    fn default() -> Self {
        Self {
            labels: Vec::new(),
            api: None,
            service_account: "/var/run/secrets/kubernetes.io/serviceaccount".into(),
        }
    }
}

pub struct Container<'a> {
    namespace: &'a str,
    pod: &'a str,
    name: &'a str,
}

impl<'a> Container<'a> {
    pub const FIELDS: [&'static str; 3] = ["namespace", "pod", "container"];

    /// Parses `NAMESPACE_POD_UID/CONTAINER/0.log`, or its link `POD_NAMESPACE_CONTAINER-ID.log`.
    pub fn of(path: &'a Path) -> Option<Self> {
        let three = |name: &'a str| {
            <[_; 3]>::try_from(Vec::from_iter(name.split('_')))
                .ok()
                .filter(|parts| parts.iter().all(|part| !part.is_empty() && !part.starts_with('.')))
        };
        let mut parts = path.iter().rev().map(|part| part.to_str());
        let (stem, _) = parts.next()??.rsplit_once(".log")?;
        if stem.parse::<u32>().is_ok() {
            let (name, [namespace, pod, _]) = (parts.next()??, three(parts.next()??)?);
            return Some(Self { namespace, pod, name });
        }
        let [pod, namespace, name] = three(stem.rsplit_once('-').filter(|(_, id)| id.len() == 64)?.0)?;
        Some(Self { namespace, pod, name })
    }

    pub fn fields(&self) -> impl Iterator<Item = (&'static str, &'a str)> + use<'a> {
        Self::FIELDS.into_iter().zip([self.namespace, self.pod, self.name])
    }
}

type Labels = Vec<(String, String)>;

/// A cache of pod metadata.
pub struct Pods {
    settings: Kubernetes,
    /// `None` without a service account.
    api: Option<(Client, Url)>,
    /// Pod labels by namespace and name, with the time of the lookup.
    known: Mutex<HashMap<[String; 2], (Instant, Labels)>>,
    failed_at: Mutex<Option<Instant>>,
}

#[derive(Deserialize)]
struct Pod {
    metadata: Metadata,
    spec: Spec,
}

#[derive(Deserialize, Default)]
#[serde(default, rename_all = "camelCase")]
struct Metadata {
    labels: BTreeMap<String, String>,
    owner_references: Vec<Owner>,
}

#[derive(Deserialize, Default)]
#[serde(default)]
struct Owner {
    kind: String,
    name: String,
    controller: bool,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Spec {
    node_name: Option<String>,
}

impl Metadata {
    /// Returns the workload's name. A ReplicaSet's Deployment and a Job's CronJob are derived from the owner's name.
    fn workload(&self) -> Option<&str> {
        let Owner { kind, name, .. } =
            self.owner_references.iter().find(|owner| owner.controller && owner.kind != "Node")?;
        let is_generated = |(_, end): &(&str, &str)| match kind.as_str() {
            "ReplicaSet" => self.labels.get("pod-template-hash").is_some_and(|hash| hash == end),
            "Job" => {
                end.len() == 8
                    && end.starts_with(['2', '3', '4'])
                    && end.parse::<u32>().is_ok_and(|minutes| minutes >= 26_000_000)
            }
            _ => false,
        };
        Some(name.rsplit_once('-').filter(is_generated).map_or(name, |(start, _)| start))
    }
}

impl Pods {
    pub fn new(settings: &Kubernetes) -> Result<Self> {
        let given = || {
            let [host, port] =
                ["HOST", "PORT"].map(|name| std::env::var(format!("KUBERNETES_SERVICE_{name}")).ok());
            let host = host.map(|host| if host.contains(':') { format!("[{host}]") } else { host });
            Some(format!("https://{}:{}", host?, port?))
                .filter(|_| settings.service_account.join("token").exists())
        };
        let connect = |url: String| {
            let url = Url::parse(&url)
                .ok()
                .filter(|url| url.scheme() == "https")
                .context("`api` must be an https:// URL")?;
            let tls = Tls::from_files(Some(&settings.service_account.join("ca.crt")), None, None)?;
            anyhow::Ok((http_client(Some(tls))?, url))
        };
        let api = settings
            .api
            .clone()
            .or_else(given)
            .map(connect)
            .transpose()
            .context("cannot use Kubernetes' service account")?;
        Ok(Self { settings: settings.clone(), api, known: Mutex::default(), failed_at: Mutex::default() })
    }

    /// The labels of a container's events. It may block for [`PATIENCE`].
    pub fn labels(&self, container: &Container<'_>) -> Labels {
        let of_path = container.fields().map(|(name, value)| (name.to_owned(), value.to_owned()));
        of_path
            .chain(self.of_pod(container))
            .filter(|(name, value)| name.len() < 256 && (1..256).contains(&value.len()))
            .collect()
    }

    fn of_pod(&self, container: &Container<'_>) -> Labels {
        let Some((client, url)) = &self.api else { return Vec::new() };
        let key = [container.namespace, container.pod].map(str::to_owned);
        let (known, failed_at) = (lock(&self.known).get(&key).cloned(), *lock(&self.failed_at));
        if known.as_ref().is_none_or(|(at, _)| at.elapsed() > FRESH_FOR)
            && failed_at.is_none_or(|at| at.elapsed() > REST)
        {
            match Handle::current().block_on(self.ask(client, url.clone(), container)) {
                Ok(found) => {
                    // The last lines of a pod may be read after it has gone.
                    let labels = found.or(known.map(|(_, labels)| labels)).unwrap_or_default();
                    let mut all = lock(&self.known);
                    all.retain(|_, (at, _)| at.elapsed() < 12 * FRESH_FOR);
                    all.insert(key, (Instant::now(), labels.clone()));
                    *lock(&self.failed_at) = None;
                    return labels;
                }
                Err(_) if lock(&self.failed_at).replace(Instant::now()).is_some() => {}
                Err(error) => say(&format!(
                    "cannot ask Kubernetes about pods, so new pods' events get no node, workload or labels: {}",
                    error.root_cause()
                )),
            }
        }
        known.map(|(_, labels)| labels).unwrap_or_default()
    }

    /// Fetches a pod's labels from the API server. `None` if there is no such pod.
    async fn ask(&self, client: &Client, mut url: Url, container: &Container<'_>) -> Result<Option<Labels>> {
        let path = ["api", "v1", "namespaces", container.namespace, "pods", container.pod];
        url.path_segments_mut().into_iter().for_each(|mut segments| _ = segments.pop_if_empty().extend(path));
        // The kubelet replaces the token every hour or so.
        let token = std::fs::read_to_string(self.settings.service_account.join("token"))?;
        let response = client.get(url).bearer_auth(token.trim()).timeout(PATIENCE).send().await?;
        let Pod { metadata, spec } = match response.status() {
            StatusCode::NOT_FOUND => return Ok(None),
            StatusCode::OK => response.json().await?,
            status => bail!("it answered {status}; the service account must be allowed to `get` pods"),
        };
        let field =
            |label: &String| format!("label_{}", label.replace(|c: char| !c.is_ascii_alphanumeric(), "_"));
        let chosen =
            self.settings.labels.iter().map(|label| (field(label), metadata.labels.get(label).cloned()));
        let own = [
            ("node".to_owned(), spec.node_name),
            ("workload".to_owned(), metadata.workload().map(str::to_owned)),
        ];
        Ok(Some(own.into_iter().chain(chosen).filter_map(|(name, value)| Some((name, value?))).collect()))
    }
}

#[test]
fn a_path_names_its_container() {
    let fields = |path: &str| {
        Some(Vec::from_iter(Container::of(Path::new(path))?.fields().map(|(_, value)| value)).join(" "))
    };
    let link = format!("/var/log/containers/api-7d_shop_app-2-{}.log", "a".repeat(64));
    for path in [
        "/var/log/pods/shop_api-7d_0b1c/app-2/3.log",
        "shop_api-7d_0b1c/app-2/0.log.20261201-080000.gz",
        &link,
    ] {
        assert_eq!(fields(path).as_deref(), Some("shop api-7d app-2"), "{path}");
    }
    for path in ["/var/log/app/0.log", "/a_b_c/d/app.log", "/.._b_c/d/0.log", "a_b_c-1.log"] {
        assert_eq!(fields(path), None, "{path}");
    }
}
