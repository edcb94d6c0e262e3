//! Apache Iceberg's own REST catalog, from the tests of `iceberg-core`, on Jetty. It keeps its tables in SQLite and a directory.
//!
//! It has three ports: one is open, one wants a bearer token, and one a signature of AWS.

use std::fs;
use std::path::Path;

use anyhow::Result;
use rustix::process::Signal;

use super::{LOOPBACK, PASSWORD, USER, Variables, install, jvm, ports, spawn, stop, wait_for_log};

pub const VERSION: &str = "1.12.0";
const NAME: &str = "iceberg";

pub(super) fn up(dir: &Path) -> Result<Variables> {
    fs::write(dir.join("Catalog.java"), include_str!("Catalog.java"))?;
    let [open, bearer, signed] = start(dir)?.map(|port| format!("http://{LOOPBACK}:{port}"));
    Ok(Variables::from([
        ("ICEBERG_URL", open),
        ("ICEBERG_BEARER_URL", bearer),
        ("ICEBERG_SIGV4_URL", signed),
        ("ICEBERG_CREDENTIAL", format!("{USER}:{PASSWORD}")),
    ]))
}

pub(super) fn restart(dir: &Path) -> Result<()> {
    stop(dir, NAME, Signal::KILL)?;
    start(dir).map(drop)
}

fn start(dir: &Path) -> Result<[u16; 3]> {
    let core = format!("org.apache.iceberg:iceberg-core:{VERSION}");
    let artifacts = [
        &core,
        &format!("{core}:tests"),
        &format!("org.apache.iceberg:iceberg-api:{VERSION}"),
        "org.apache.hadoop:hadoop-client-runtime:3.4.2",
        "org.eclipse.jetty.ee10:jetty-ee10-servlet:12.1.12",
        "org.xerial:sqlite-jdbc:3.50.3.0",
    ];
    let (jars, ports) = (install::maven(&format!("iceberg-{VERSION}"), &artifacts, &[])?, ports(dir)?);
    let mut java = jvm::hadoop(dir, &jars, 384);
    spawn(
        dir,
        NAME,
        java.arg("Catalog.java").arg(dir).args([USER, PASSWORD]).args(ports.map(|port| port.to_string())),
    )?;
    wait_for_log(dir, NAME, "serving").map(|()| ports)
}
