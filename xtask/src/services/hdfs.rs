//! HDFS from Maven Central: a NameNode and one DataNode. Whoever starts it owns its root.

use std::fs;
use std::path::Path;
use std::process::Command;

use anyhow::Result;
use rustix::process::Signal;

use super::{Variables, http, install, jvm, ports, run, spawn, stop, wait_for_start};

pub(super) const VERSION: &str = "3.4.2";
const NODES: [&str; 2] = ["NameNode", "DataNode"];

pub(super) fn up(dir: &Path) -> Result<Variables> {
    let [port, web, data, data_ipc, data_web] = ports(dir)?;
    let settings = format!(
        "fs.defaultFS=hdfs://127.0.0.1:{port}
        hadoop.tmp.dir={dir}/data
        dfs.namenode.http-address=127.0.0.1:{web}
        dfs.datanode.hostname=127.0.0.1
        dfs.datanode.address=127.0.0.1:{data}
        dfs.datanode.ipc.address=127.0.0.1:{data_ipc}
        dfs.datanode.http.address=127.0.0.1:{data_web}
        dfs.replication=1
        dfs.heartbeat.interval=1s
        dfs.namenode.safemode.min.datanodes=1
        dfs.namenode.safemode.threshold-pct=1
        dfs.namenode.safemode.extension=0",
        dir = dir.display()
    );
    jvm::configure(dir, "hdfs-site.xml", &settings)?;
    // The nodes' web servers must find their pages' directories, which are in no jar.
    for pages in ["hdfs", "datanode", "static"] {
        fs::create_dir_all(dir.join("webapps").join(pages))?;
    }
    run(node(dir, "NameNode")?.args(["-format", "-nonInteractive"]))?;
    start(dir)?;
    Ok(Variables::from([("HDFS_URL", format!("hdfs://127.0.0.1:{port}"))]))
}

/// Abruptly: the NameNode syncs each edit, and the blocks of a closed file are with the kernel.
pub(super) fn restart(dir: &Path) -> Result<()> {
    NODES.iter().try_for_each(|name| stop(dir, name, Signal::KILL))?;
    start(dir)
}

fn start(dir: &Path) -> Result<()> {
    let [_, web, ..] = ports::<5>(dir)?;
    NODES.iter().try_for_each(|name| spawn(dir, name, &mut node(dir, name)?))?;
    wait_for_start(dir, &NODES, || {
        // A DataNode is given blocks once it has reported its disk.
        http(web, "GET /jmx?qry=Hadoop:service=NameNode,name=FSNamesystemState").is_some_and(|state| {
            state.contains(r#""FSState" : "Operational""#) && !state.contains(r#""CapacityRemaining" : 0,"#)
        })
    })
}

fn node(dir: &Path, name: &str) -> Result<Command> {
    let artifacts =
        ["hdfs", "common", "hdfs-client"].map(|part| format!("org.apache.hadoop:hadoop-{part}:{VERSION}"));
    let jars = install::maven(&format!("hdfs-{VERSION}"), &artifacts.each_ref().map(String::as_str), &[])?;
    let mut java = jvm::hadoop(dir, &jars, 256);
    java.arg(format!("org.apache.hadoop.hdfs.server.{}.{name}", name.to_lowercase()));
    Ok(java)
}
