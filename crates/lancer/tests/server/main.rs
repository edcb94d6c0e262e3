//! The real binary, used as its users would. These tests share one target, because each links again.
#![allow(clippy::unwrap_used, reason = "a test's helpers may fail as its assertions do")]

#[path = "../harness/mod.rs"]
mod harness;

mod agent;
mod agent_limits;
mod alerts;
mod backups;
mod check;
mod crashes;
mod damage;
mod dead_letters;
mod erasing;
mod formats;
mod history;
mod hours;
mod http;
mod iceberg;
mod indexing;
mod influx_proxy;
mod isolation;
mod lifecycle;
mod limits;
mod logs;
mod logstream;
mod losses;
mod manual;
mod overload;
mod queries;
mod recovery;
mod retyping;
mod rule_limits;
mod rules;
mod sdk;
mod search;
mod shippers;
mod sinks;
mod sockets;
mod steering;
mod stored;
mod streams;
mod sync;
mod tailing;
mod times;
mod tls;
mod tokens;
mod tools;
mod transforms;
mod types;
mod verdicts;
mod views;
