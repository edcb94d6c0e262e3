//! The Hive metastore from Maven Central, on Derby. A table may be at a `file:` or an `hdfs:` URL.

use std::net::TcpStream;
use std::path::Path;

use anyhow::Result;
use rustix::process::Signal;

use super::{Variables, hdfs, install, jvm, ports, spawn, stop, wait_for_start};

const NAME: &str = "metastore";
/// The server of 4.1 is not in every mirror of Maven Central.
pub(super) const VERSION: &str = "4.0.1";

pub(super) fn up(dir: &Path) -> Result<Variables> {
    let [port] = ports(dir)?;
    // The scripts that make its schema are in no jar, so DataNucleus makes the tables. That leaves out
    // those for ACID transactions, and the background tasks that would look for them are off.
    let settings = format!(
        "metastore.thrift.bind.host=127.0.0.1
        metastore.thrift.port={port}
        metastore.warehouse.dir=file://{dir}/warehouse
        metastore.warehouse.external.dir=file://{dir}/external
        metastore.expression.proxy=org.apache.hadoop.hive.metastore.DefaultPartitionExpressionProxy
        metastore.server.min.threads=4
        metastore.limit.partition.request=100
        metastore.schema.verification=false
        datanucleus.schema.autoCreateAll=true
        metastore.task.threads.always=org.apache.hadoop.hive.metastore.events.EventCleanerTask
        metastore.housekeeping.threads.on=false
        metastore.compactor.initiator.on=false
        metastore.compactor.cleaner.on=false
        javax.jdo.option.ConnectionURL=jdbc:derby:data;create=true",
        dir = dir.display()
    );
    jvm::configure(dir, "metastore-site.xml", &settings)?;
    start(dir)?;
    Ok(Variables::from([("HIVE_METASTORE", format!("thrift://127.0.0.1:{port}"))]))
}

/// Abruptly: Derby syncs its log at each commit.
pub(super) fn restart(dir: &Path) -> Result<()> {
    stop(dir, NAME, Signal::KILL)?;
    start(dir)
}

fn start(dir: &Path) -> Result<()> {
    let hadoop = |part| format!("org.apache.hadoop:hadoop-{part}:{}", hdfs::VERSION);
    let server = format!("org.apache.hive:hive-standalone-metastore-server:{VERSION}");
    let jars = install::maven(
        &format!("hive-metastore-{VERSION}"),
        &[
            &server,
            &hadoop("common"),
            &hadoop("hdfs"),
            &hadoop("hdfs-client"),
            &hadoop("mapreduce-client-core"),
        ],
        // Second copies of Hadoop's classes, and of the logger's.
        &["hadoop-client-api", "log4j-slf4j-impl", "log4j-1.2-api"],
    )?;
    let [port] = ports(dir)?;
    let mut java = jvm::hadoop(dir, &jars, 512);
    // As in a real cluster, it may not write to its clients' directories in HDFS.
    spawn(
        dir,
        NAME,
        java.arg("org.apache.hadoop.hive.metastore.HiveMetaStore").env("HADOOP_USER_NAME", "hive"),
    )?;
    wait_for_start(dir, &[NAME], || TcpStream::connect(("127.0.0.1", port)).is_ok())
}
