//! The stream of a story. Each seed leaves most features out, so that they do not hide each other's faults.

use std::path::{Path, PathBuf};

use anyhow::Result;
use fastrand::Rng;
use serde_json::{Value, json};

pub const STREAM: &str = "story";
/// The sink that takes only even ids.
pub const PICKY: &str = "picky";
/// The sink that cannot be written to until the very end.
pub const DEAD: &str = "dead";
/// The sink that is an Iceberg table.
pub const TABLE: &str = "table";
/// The events that a story may erase.
pub const ERASED: &str = "id % 7 = 3";
pub const WINDOW_SECONDS: u64 = 5;

#[derive(Clone)]
pub struct Plan {
    spec: Value,
    /// A file where the dead sink needs a directory.
    pub obstacle: PathBuf,
    /// Whether the quota is so small that producers are held back, and rules may skip.
    pub is_cramped: bool,
    /// Whether the events that [`ERASED`] names are erased, now and then and at the end.
    pub erases: bool,
}

impl Plan {
    pub fn draw(rng: &mut Rng, dir: &Path) -> Result<Self> {
        let is_cramped = rng.u32(..4) == 0;
        let spec = json!({
            "stream": STREAM,
            "priority": "P0",
            "partitions": ([1, 1, 2][rng.usize(..3)]),
            "buffer": {"quota": if is_cramped { "48KiB" } else { "1GiB" }, "retention": (["1s", "1h"][rng.usize(..2)])},
            "window": format!("{WINDOW_SECONDS}s"),
            "built_in_checks": false,
            "rules": [],
            "sinks": {},
        });
        let mut plan = Self { spec, obstacle: dir.join("obstacle"), is_cramped, erases: false };
        std::fs::write(&plan.obstacle, "")?;
        if rng.u32(..3) == 0 {
            plan.spec["transform"] =
                json!({"rename": {"rare0": "moved"}, "set": {"next": "id + 1"}, "drop": ["padding"]});
        }
        plan.add_sink("lake", rng);
        match rng.u32(..8) {
            0 => plan.add_sink(PICKY, rng)["where"] = "id % 2 = 0".into(),
            1 if !is_cramped => {
                let url = plan.obstacle.join(DEAD);
                plan.add_sink(DEAD, rng)["url"] = json!(url);
            }
            2 | 3 => plan.spec["rules"] = json!([rule("events", "count()"), rule("ids", "sum(id)")]),
            _ => {}
        }
        if !plan.has_rules() {
            plan.erases = rng.u32(..3) == 0;
            if rng.u32(..3) == 0 {
                let interval = format!("{}ms", rng.u32(100..600));
                plan.spec["sinks"][TABLE] = json!({"type": "iceberg", "url": TABLE, "commit_interval": interval, "snapshots": rng.u32(1..6)});
            }
        }
        Ok(plan)
    }

    pub fn add_sink(&mut self, name: &str, rng: &mut Rng) -> &mut Value {
        self.spec["sinks"][name] = json!({
            "type": "files",
            "url": name,
            "format": (["ndjson", "parquet"][rng.usize(..2)]),
            "commit_interval": format!("{}ms", rng.u32(100..1500)),
            "grace": "1s",
        });
        &mut self.spec["sinks"][name]
    }

    /// Adds a rule, or else has a channel start again.
    pub fn change(&mut self, rng: &mut Rng) {
        match self.spec["rules"].as_array_mut().filter(|rules| !rules.is_empty()) {
            Some(rules) => rules.push(rule(&format!("events-{}", rules.len()), "count()")),
            None => {
                self.spec["sinks"]["lake"]["commit_interval"] = format!("{}ms", rng.u32(100..1500)).into()
            }
        }
    }

    pub fn grow(&mut self, rng: &mut Rng) {
        self.spec["partitions"] = (self.spec["partitions"].as_u64().unwrap_or(1) + rng.u64(1..=2)).into();
    }

    pub fn raise_quota(&mut self) {
        self.spec["buffer"]["quota"] = "1GiB".into();
    }

    pub fn spec(&self) -> &Value {
        &self.spec
    }

    /// Each sink's name, and its directory.
    pub fn sinks(&self, data_dir: &Path) -> Vec<(String, PathBuf)> {
        let sinks = self.spec["sinks"].as_object().into_iter().flatten();
        sinks
            .map(|(name, sink)| (name.clone(), data_dir.join(sink["url"].as_str().unwrap_or(name))))
            .collect()
    }

    /// The names of the rules that [`change`](Self::change) has added.
    pub fn added_rules(&self) -> impl Iterator<Item = &str> {
        self.spec["rules"].as_array().into_iter().flatten().skip(2).filter_map(|rule| rule["name"].as_str())
    }

    /// Whether its rows have `next`, which follows their `id`, in place of `padding`.
    pub fn has_transform(&self) -> bool {
        self.spec.get("transform").is_some()
    }

    pub fn is_erased(&self, id: u64) -> bool {
        self.erases && id % 7 == 3
    }

    pub fn has_rules(&self) -> bool {
        self.spec["rules"] != json!([])
    }
}

fn rule(name: &str, metric: &str) -> Value {
    json!({"name": name, "check": format!("{metric} >= 0")})
}
