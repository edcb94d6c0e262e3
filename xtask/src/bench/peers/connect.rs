//! Iceberg's own sink for Kafka Connect, taking JSON from a topic into a table in a directory. The broker's work is not counted.

use std::fs::{self, File};
use std::process::Command;
use std::time::Instant;

use anyhow::Result;

use crate::bench::Bench;
use crate::bench::cost::Cost;
use crate::bench::iceberg::rows_in;
use crate::bench::inputs::wait_until;
use crate::bench::process::{Process, run};
use crate::services::{iceberg, install, kafka};

/// What it takes for the events, once it has warmed up on as many.
pub(in crate::bench) fn to_iceberg(bench: &Bench<'_>, brokers: &str, topic: &str) -> Result<Cost> {
    let own = ["kafka-connect", "core", "api", "data", "parquet", "orc"]
        .map(|part| format!("org.apache.iceberg:iceberg-{part}:{}", iceberg::VERSION));
    let others = [
        format!("org.apache.kafka:kafka-tools:{}", kafka::VERSION),
        "org.apache.hadoop:hadoop-client-runtime:3.4.2".into(),
    ];
    let artifacts = Vec::from_iter(own.iter().chain(&others).map(String::as_str));
    let jars = install::maven(&format!("iceberg-connect-{}", iceberg::VERSION), &artifacts, &[])?;
    let dir = tempfile::tempdir_in(bench.dir)?;
    let worker = format!(
        "bootstrap.servers={brokers}
        listeners=http://127.0.0.1:0
        offset.storage.file.filename=offsets
        plugin.discovery=only_scan
        key.converter=org.apache.kafka.connect.converters.ByteArrayConverter
        value.converter=org.apache.kafka.connect.json.JsonConverter
        value.converter.schemas.enable=false
        consumer.max.poll.records=10000"
    );
    let connector = format!(
        "name={topic}
        connector.class=org.apache.iceberg.connect.IcebergSinkConnector
        topics={topic}
        iceberg.catalog.type=hadoop
        iceberg.catalog.warehouse=file://{}
        iceberg.tables=bench.events
        iceberg.tables.auto-create-enabled=true
        iceberg.tables.auto-create-props.write.parquet.compression-level=1
        iceberg.control.topic={topic}-control
        iceberg.kafka.auto.offset.reset=earliest
        iceberg.control.commit.interval-ms=10000",
        dir.path().display()
    );
    fs::write(dir.path().join("worker.properties"), worker)
        .and_then(|()| fs::write(dir.path().join("sink.properties"), connector))?;
    let java = |class: &str| {
        let mut java = Command::new("java");
        java.args(["-Xmx1g", "-XX:+UseParallelGC", "-cp"]).arg(jars.join("*")).arg(class).current_dir(&dir);
        java
    };
    let produce = || {
        let mut producer = java("org.apache.kafka.tools.ConsoleProducer");
        run(producer
            .args(["--bootstrap-server", brokers, "--topic", topic, "--batch-size", "524288"])
            .stdin(File::open(&bench.events)?))
    };
    produce()?;
    let mut worker = java("org.apache.kafka.connect.cli.ConnectStandalone");
    let worker = Process(
        worker
            .args(["worker.properties", "sink.properties"])
            .stderr(File::create(dir.path().join("connect.log"))?)
            .spawn()?,
    );
    let cost_after = |round: usize, started| {
        wait_until("Kafka Connect's table", || {
            Ok(rows_in(&dir.path().join("bench/events")) == Some(round * bench.flags.events))
        })?;
        worker.cost(started)
    };
    let (warm, started) = (cost_after(1, Instant::now())?, Instant::now());
    let all = produce().and_then(|_| cost_after(2, started))?;
    Ok(Cost { cpu_seconds: all.cpu_seconds - warm.cpu_seconds, ..all })
}
