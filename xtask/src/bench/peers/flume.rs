//! Flume taking a file through a Kafka channel into another file. It parses nothing, and writes text.

use std::fs::{self, File};
use std::process::Command;
use std::time::Instant;

use anyhow::{Result, ensure};

use crate::bench::Bench;
use crate::bench::cost::Cost;
use crate::bench::inputs::wait_until;
use crate::bench::process::Process;
use crate::services::install;

const VERSION: &str = "1.11.0";

/// What it takes for the events, once it has warmed up on as many.
pub(in crate::bench) fn through_kafka(bench: &Bench<'_>, brokers: &str, topic: &str) -> Result<Cost> {
    let artifacts = [
        "org.apache.flume:flume-ng-node",
        "org.apache.flume.flume-ng-sources:flume-taildir-source",
        "org.apache.flume.flume-ng-channels:flume-kafka-channel",
    ]
    .map(|artifact| format!("{artifact}:{VERSION}"));
    // The tests of the Flume listener keep other artifacts under Flume's plain name.
    let name = format!("flume-with-kafka-{VERSION}");
    let jars = install::maven(&name, &artifacts.each_ref().map(String::as_str), &[])?;
    let dir = tempfile::tempdir_in(bench.dir)?;
    let [input, output] = ["in", "out"].map(|name| dir.path().join(name));
    [&input, &output].into_iter().try_for_each(fs::create_dir)?;
    let settings = format!(
        "a.sources=file
        a.channels=kafka
        a.sinks=text
        a.sources.file.type=TAILDIR
        a.sources.file.filegroups=all
        a.sources.file.filegroups.all={}/.*
        a.sources.file.positionFile=./positions.json
        a.sources.file.maxBackoffSleep=100
        a.sources.file.batchSize=10000
        a.sources.file.channels=kafka
        a.channels.kafka.type=org.apache.flume.channel.kafka.KafkaChannel
        a.channels.kafka.parseAsFlumeEvent=false
        a.channels.kafka.kafka.bootstrap.servers={brokers}
        a.channels.kafka.kafka.topic={topic}
        a.channels.kafka.kafka.consumer.group.id={topic}
        a.channels.kafka.kafka.consumer.auto.offset.reset=earliest
        a.channels.kafka.kafka.consumer.max.poll.records=10000
        a.channels.kafka.kafka.producer.batch.size=524288
        a.channels.kafka.kafka.producer.linger.ms=5
        a.sinks.text.type=file_roll
        a.sinks.text.sink.directory=out
        a.sinks.text.sink.rollInterval=0
        a.sinks.text.sink.batchSize=10000
        a.sinks.text.channel=kafka",
        input.display()
    );
    fs::write(dir.path().join("flume.conf"), settings)?;
    let mut java = Command::new("java");
    java.args(["-Xmx1g", "-XX:+UseParallelGC", "-cp"])
        .arg(jars.join("*"))
        .args(["org.apache.flume.node.Application", "--name", "a", "--conf-file", "flume.conf"])
        .stderr(File::create(dir.path().join("flume.log"))?);
    let mut flume = Process(java.current_dir(&dir).spawn()?);

    let mut cost_after = |round: u64| {
        // A copy, since it knows a file by its inode.
        let copy = dir.path().join("copy");
        fs::copy(&bench.events, &copy)?;
        let started = Instant::now();
        fs::rename(copy, input.join(round.to_string()))?;
        wait_until("Flume's file", || {
            let log = || fs::read_to_string(dir.path().join("flume.log")).unwrap_or_default();
            ensure!(flume.0.try_wait()?.is_none(), "Flume has exited: {}", log());
            let sizes = fs::read_dir(&output)?.map(|file| Ok(file?.metadata()?.len()));
            Ok(sizes.sum::<Result<u64>>()? == round * bench.events.metadata()?.len())
        })?;
        flume.cost(started)
    };
    let (warm, all) = (cost_after(1)?, cost_after(2)?);
    Ok(Cost { cpu_seconds: all.cpu_seconds - warm.cpu_seconds, ..all })
}
