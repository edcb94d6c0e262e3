//! The oldest Kafka that Lancer supports, with ZooKeeper, and with rules for new topics such as managed services have.

use std::fs;
use std::net::TcpStream;
use std::path::Path;
use std::process::Command;

use anyhow::Result;
use rustix::process::Signal;

use super::{LOOPBACK, Variables, install, jvm, ports, run, spawn, stop, wait_for_log, wait_for_start};

const VERSION: &str = "2.2.2";
/// Kafka's own does not run on Java 17.
const ZOOKEEPER: &str = "org.apache.zookeeper:zookeeper:3.5.9";
const POLICY: &str = r#"
import org.apache.kafka.common.errors.PolicyViolationException;

public class Policy implements org.apache.kafka.server.policy.CreateTopicPolicy {
    public void configure(java.util.Map<String, ?> settings) {}

    public void close() {}

    public void validate(RequestMetadata topic) {
        if (Integer.parseInt(topic.configs().getOrDefault("max.message.bytes", "0")) > 8 << 20) {
            throw new PolicyViolationException("max.message.bytes is at most 8 MiB");
        }
    }
}"#;

pub(super) fn up(dir: &Path) -> Result<Variables> {
    let [port, keeper] = ports(dir)?;
    let settings = format!(
        "broker.id=0
        listeners=PLAINTEXT://{LOOPBACK}:{port}
        zookeeper.connect={LOOPBACK}:{keeper}
        zookeeper.connection.timeout.ms=60000
        log.dirs=data
        offsets.topic.replication.factor=1
        log.cleaner.dedupe.buffer.size=8000000
        create.topic.policy.class.name=Policy
        "
    );
    fs::write(dir.join("broker.properties"), settings)?;
    let settings = format!(
        "dataDir=keeper\nclientPort={keeper}\nclientPortAddress={LOOPBACK}\nadmin.enableServer=false\n"
    );
    fs::write(dir.join("keeper.properties"), settings)?;
    fs::write(dir.join("Policy.java"), POLICY)?;
    run(Command::new("javac").arg("-cp").arg(jars()?.join("*")).arg("Policy.java").current_dir(dir))?;

    let mut java = jvm::java(&jars()?, 128);
    java.args(["-Dzookeeper.jmx.log4j.disable=true", "org.apache.zookeeper.server.ZooKeeperServerMain"]);
    spawn(dir, "keeper", java.arg(dir.join("keeper.properties")))?;
    wait_for_start(dir, &["keeper"], || TcpStream::connect((LOOPBACK, keeper)).is_ok())?;
    start(dir)?;
    Ok(Variables::from([("OLD_KAFKA_BROKERS", format!("{LOOPBACK}:{port}"))]))
}

/// In good order, or ZooKeeper would keep the broker's place.
pub(super) fn restart(dir: &Path) -> Result<()> {
    stop(dir, "broker", Signal::TERM)?;
    start(dir)
}

fn start(dir: &Path) -> Result<()> {
    spawn(dir, "broker", jvm::java(&jars()?, 512).arg("kafka.Kafka").arg(dir.join("broker.properties")))?;
    wait_for_log(dir, "broker", "[KafkaServer id=0] started")
}

fn jars() -> Result<std::path::PathBuf> {
    let kafka = format!("org.apache.kafka:kafka_2.12:{VERSION}");
    install::maven(
        &format!("kafka-{VERSION}"),
        &[ZOOKEEPER, &kafka, "org.slf4j:slf4j-simple:1.7.36"],
        &["slf4j-log4j12", "log4j"],
    )
}
