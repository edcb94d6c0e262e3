//! An OpenID Connect provider: npm's `oidc-provider`, set up as the console's tests have it.

use std::fs;
use std::path::Path;
use std::process::Command;

use anyhow::Result;

use super::{LOOPBACK, Variables, install, ports, run, spawn, wait_for_log};

const VERSION: &str = "9.16.1";

pub(super) fn up(dir: &Path) -> Result<Variables> {
    let installed = install::cached(&format!("oidc-provider-{VERSION}"), "npm", |into| {
        fs::create_dir_all(into)?;
        let flags = ["install", "--ignore-scripts", "--no-audit", "--no-fund", "--prefix"];
        run(Command::new("npm").args(flags).arg(into).arg(format!("oidc-provider@{VERSION}")))
    })?;
    std::os::unix::fs::symlink(installed.join("node_modules"), dir.join("node_modules"))?;
    fs::write(dir.join("provider.mjs"), include_str!("../../../console/test/provider.js"))?;
    let [port] = ports(dir)?;
    spawn(dir, "oidc", Command::new("node").arg(dir.join("provider.mjs")).arg(port.to_string()))?;
    wait_for_log(dir, "oidc", "listening as")?;
    Ok(Variables::from([("OIDC_ISSUER", format!("http://{LOOPBACK}:{port}"))]))
}
