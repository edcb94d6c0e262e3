//! Apicurio's schema registry from Maven Central, which has Confluent's API, and keeps its schemas in memory.

use std::path::Path;
use std::process::Command;

use anyhow::Result;

use super::{LOOPBACK, Variables, install, jvm, ports, run, spawn, wait_for_log};

const VERSION: &str = "2.3.1.Final";

pub(super) fn up(dir: &Path) -> Result<Variables> {
    let installed = install::cached(&format!("apicurio-{VERSION}"), "maven", |into| {
        std::fs::create_dir_all(into)?;
        run(Command::new("mvn")
            .args([
                "--batch-mode",
                "--quiet",
                "org.apache.maven.plugins:maven-dependency-plugin:3.6.1:copy",
                "-DoutputDirectory=.",
            ])
            .arg(format!("-Dartifact=io.apicurio:apicurio-registry-app:{VERSION}:tar.gz:all"))
            .current_dir(into))?;
        run(Command::new("tar")
            .arg("xzf")
            .arg(format!("apicurio-registry-app-{VERSION}-all.tar.gz"))
            .current_dir(into))
    })?;
    let ([port], mut java) = (ports(dir)?, Command::new("java"));
    java.args(jvm::FLAGS).args(["-Xmx384m", "-Dquarkus.oidc.enabled=false"]);
    java.args([format!("-Dquarkus.http.host={LOOPBACK}"), format!("-Dquarkus.http.port={port}")]);
    java.arg(format!("-Djava.io.tmpdir={}", dir.display()));
    spawn(
        dir,
        "registry",
        java.arg("-jar").arg(installed.join(format!("apicurio-registry-app-{VERSION}-runner.jar"))),
    )?;
    wait_for_log(dir, "registry", "started in")?;
    Ok(Variables::from([("REGISTRY_URL", format!("http://{LOOPBACK}:{port}/apis/ccompat/v6"))]))
}
