//! Apache Kafka from Maven Central, in KRaft mode. Each broker is a controller too, and has a second
//! listener with TLS and SASL.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::Result;
use rustix::process::Signal;

use super::{PASSWORD, USER, Variables, free_ports, install, jvm, run, spawn, stop, wait_for_log};

pub const VERSION: &str = "4.1.1";
const CLUSTER_ID: &str = "TGFuY2VyIHRlc3RzIG9ubA";

/// Starts brokers that listen on one of this machine's addresses.
pub fn up_at(dir: &Path, host: &str, brokers: usize) -> Result<Variables> {
    let identity = rcgen::generate_simple_self_signed([host.to_owned()])?;
    fs::write(dir.join("ca.pem"), identity.cert.pem())?;
    fs::write(dir.join("identity.pem"), identity.signing_key.serialize_pem() + &identity.cert.pem())?;
    let ports = free_ports(3 * brokers);
    let ports = ports.as_chunks::<3>().0;
    let addresses = |at: usize| ports.iter().map(move |ports| format!("{host}:{}", ports[at]));
    let voters =
        addresses(2).enumerate().map(|(id, address)| format!("{id}@{address}")).collect::<Vec<_>>().join(",");

    for (id, [plain, secure, controller]) in ports.iter().enumerate() {
        let listeners = format!("PLAINTEXT://{host}:{plain},SASL_SSL://{host}:{secure}");
        let settings = format!(
            "node.id={id}
            process.roles=broker,controller
            controller.quorum.voters={voters}
            controller.listener.names=CONTROLLER
            listeners={listeners},CONTROLLER://{host}:{controller}
            advertised.listeners={listeners}
            listener.security.protocol.map=PLAINTEXT:PLAINTEXT,SASL_SSL:SASL_SSL,CONTROLLER:PLAINTEXT
            log.dirs=data-{id}
            offsets.topic.num.partitions=1
            offsets.topic.replication.factor={brokers}
            transaction.state.log.num.partitions=1
            transaction.state.log.replication.factor={brokers}
            transaction.state.log.min.isr=1
            log.cleaner.backoff.ms=500
            log.cleaner.dedupe.buffer.size=8000000
            ssl.keystore.type=PEM
            ssl.keystore.location=identity.pem
            sasl.enabled.mechanisms=PLAIN,SCRAM-SHA-256,SCRAM-SHA-512
            listener.name.sasl_ssl.plain.sasl.jaas.config={security}.plain.PlainLoginModule required user_{USER}=\"{PASSWORD}\";
            listener.name.sasl_ssl.scram-sha-256.sasl.jaas.config={security}.scram.ScramLoginModule required;
            listener.name.sasl_ssl.scram-sha-512.sasl.jaas.config={security}.scram.ScramLoginModule required;
            ",
            security = "org.apache.kafka.common.security"
        );
        fs::write(settings_file(dir, id), settings)?;
        let users =
            [256, 512].map(|bits| format!("--add-scram=SCRAM-SHA-{bits}=[name={USER},password={PASSWORD}]"));
        run(java()?
            .args(["kafka.tools.StorageTool", "format", "-t", CLUSTER_ID, "-c"])
            .arg(settings_file(dir, id))
            .args(users)
            .current_dir(dir))?;
    }
    start(dir, 0..brokers, &[])?;
    Ok(Variables::from([
        ("KAFKA_BROKERS", addresses(0).collect::<Vec<_>>().join(",")),
        ("KAFKA_SECURE_BROKERS", addresses(1).collect::<Vec<_>>().join(",")),
        ("KAFKA_CA", dir.join("ca.pem").display().to_string()),
        ("KAFKA_USER", USER.into()),
        ("KAFKA_PASSWORD", PASSWORD.into()),
        ("KAFKA_JARS", jars()?.display().to_string()),
    ]))
}

/// Abruptly: what a broker has acknowledged is with the kernel.
pub fn restart(dir: &Path, brokers: usize, variables: &[(&str, String)]) -> Result<()> {
    (0..brokers).try_for_each(|id| stop(dir, &format!("broker-{id}"), Signal::KILL))?;
    start(dir, 0..brokers, variables)
}

/// Starts some brokers on the data that they have. Their processes are named `broker-0` and so on.
pub fn start(dir: &Path, mut ids: std::ops::Range<usize>, variables: &[(&str, String)]) -> Result<()> {
    for id in ids.clone() {
        let mut broker = java()?;
        broker.arg("kafka.Kafka").arg(settings_file(dir, id)).envs(variables.iter().cloned());
        spawn(dir, &format!("broker-{id}"), &mut broker)?;
    }
    ids.try_for_each(|id| wait_for_log(dir, &format!("broker-{id}"), "Kafka Server started"))
}

fn settings_file(dir: &Path, id: usize) -> PathBuf {
    dir.join(format!("broker-{id}.properties"))
}

/// Java with Kafka's classes.
pub fn java() -> Result<Command> {
    Ok(jvm::java(&jars()?, 1024))
}

fn jars() -> Result<PathBuf> {
    let kafka = format!("org.apache.kafka:kafka_2.13:{VERSION}");
    install::maven(&format!("kafka-{VERSION}"), &[&kafka, "org.slf4j:slf4j-simple:1.7.36"], &[])
}
