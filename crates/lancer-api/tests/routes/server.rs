//! One node with every role, on a loopback port, with its data in a temporary directory.

use std::path::Path;
use std::time::Duration;

use lancer_api::Api;
use lancer_auth::{Access, WebPolicy};
use lancer_buffer::Buffer;
use lancer_catalog::Catalog;
use lancer_cluster::{Node, Thresholds};
use lancer_collector::Collector;
use lancer_gateway::{Gateway, Listener, Settings};
use lancer_model::Size;
use lancer_model::cluster::Role;
use lancer_quality::Quality;
use lancer_query::Engine;
use lancer_tasks::{Failpoints, Stop};
use lancer_testkit::{Answer, Routes};
use serde_json::{Value, json};
use tempfile::TempDir;
use tokio::runtime::{Builder, Runtime};

pub struct Server {
    address: String,
    token: Option<&'static str>,
    _runtime: Runtime,
    _dir: TempDir,
}

impl Server {
    pub fn new() -> Self {
        Self::start(None)
    }

    /// A server that needs tokens.
    pub fn guarded() -> Self {
        Self::start(Some("the-admin-token-of-this-test"))
    }

    pub fn with(yaml: &str) -> Self {
        let server = Self::new();
        server.apply(yaml).is(200, "");
        server
    }

    fn start(token: Option<&'static str>) -> Self {
        let dir = TempDir::new().unwrap();
        let runtime = Builder::new_multi_thread().thread_stack_size(8 << 20).enable_all().build().unwrap();
        Self { address: runtime.block_on(serve(dir.path(), token)), token, _runtime: runtime, _dir: dir }
    }

    pub fn apply(&self, yaml: &str) -> Answer {
        self.call("POST /v1/apply", &json!({"files": [{"name": "s.yaml", "text": yaml}]}))
    }

    #[track_caller]
    pub fn send(&self, stream: &str, events: impl Into<Vec<u8>>) {
        let (status, answer) = self.post(stream, &[], events);
        assert_eq!(status, 200, "{answer}");
    }

    #[track_caller]
    pub fn flush(&self) {
        self.call("POST /v1/flush", &Value::Null).is(204, "");
    }

    /// The rows of a query, as objects.
    #[track_caller]
    pub fn query(&self, sql: &str) -> Value {
        let lines = self.lines("query", &json!({"sql": sql}));
        let names = lines[0]["columns"].as_array().unwrap().iter().map(|name| name.as_str().unwrap());
        let rows = lines.iter().filter_map(|line| line["row"].as_array());
        rows.map(|values| Value::from_iter(names.clone().zip(values.iter().cloned()))).collect()
    }
}

impl Routes for Server {
    fn address(&self) -> &str {
        &self.address
    }

    fn bearer(&self) -> Option<&str> {
        self.token
    }

    fn results(&self, stream: &str, rule: &str) -> Vec<Value> {
        serde_json::from_value(self.view(&format!("streams/{stream}/results?rule={rule}"))).unwrap()
    }
}

/// Starts the node's tasks, which end with the runtime. Returns the node's HTTP address.
async fn serve(dir: &Path, token: Option<&str>) -> String {
    let (stop, failpoints) = (Stop::new(), Failpoints::default);
    let catalog = Catalog::open_sqlite(&dir.join("catalog.db"), 9).await.unwrap();
    catalog.start_clock().await.unwrap();
    let buffer = Buffer::open(&dir.join("buffer"), catalog.clone(), Size::mib(0)).await.unwrap();
    let collector = Collector::new(buffer.clone(), dir, failpoints());
    let quality =
        Quality::new(buffer.clone(), collector.runs().clone(), Duration::from_secs(30), None, failpoints());
    let node =
        Node::join(catalog.clone(), "node".into(), Role::ALL.into(), Thresholds::default(), quality.strain());
    let node = node.await.unwrap();
    tokio::spawn(node.clone().run(stop.clone()));
    tokio::spawn(buffer.clone().run(stop.clone()));
    tokio::spawn(collector.clone().run(stop.clone()));
    tokio::spawn(quality.run(stop.clone()));

    let access =
        Access::new(catalog.clone(), token, None, WebPolicy { is_loopback: true, ..WebPolicy::default() });
    let settings = Settings {
        takes_events: true,
        creates_streams: true,
        max_connections: 100,
        idle_timeout: None,
        elasticsearch: Default::default(),
        failpoints: failpoints(),
    };
    let gateway = Gateway::new(buffer.clone(), access.clone(), settings);
    let listener = Listener::bind(([127, 0, 0, 1], 0).into(), None).unwrap();
    let (address, locations) = (listener.address().to_string(), collector.locations().clone());
    let api = Api {
        // Queries here do not see quarantined events.
        engine: Engine::new(
            buffer.clone(),
            locations,
            |_, _, _, _| Ok(None),
            &dir.join("scratch"),
            Size::mib(512),
        ),
        notifier: lancer_alerts::Notifier::new(catalog, &format!("http://{address}")),
        gateway: gateway.stats(),
        stop: stop.clone(),
        creates_streams: true,
        influx: None,
        logstream: None,
        made_up_history: None,
        buffer,
        collector,
        node,
        access,
    };
    tokio::spawn(gateway.serve_http(listener, api.router(), stop));
    address
}
