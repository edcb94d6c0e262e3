//! Backups of the embedded server, taken under load and faults. Each is restored, and checked by a server of its own.

use std::fs;
use std::process::{Command, Stdio};
use std::sync::atomic::Ordering::SeqCst;

use anyhow::{Result, ensure};
use lancer_model::api::Audit;

use super::eventually;
use super::site::{STREAM, Site};
use crate::bench::process::run;

const ADDRESS: &str = "127.0.0.1:7070";

pub fn take_and_check(site: &Site) -> Result<()> {
    let (backup, restored) = (site.dir.join("backup"), site.dir.join("restored"));
    let acknowledged = site.acknowledged.each_ref().map(|events| events.load(SeqCst));
    let lancer = |command: &str, data_dir| {
        run(Command::new(&site.lancer).arg(command).arg(&backup).arg("--data-dir").arg(data_dir))
    };
    // It cannot lock the catalog while the disk is full.
    eventually("a backup", || lancer("backup", site.disk.join("data")))?;
    lancer("restore", restored.clone())?;

    let mut serve = Command::new(&site.lancer);
    serve
        .args(["serve", "--http", ADDRESS, "--logstream", "off", "--syslog", "off", "--data-dir"])
        .arg(&restored);
    let mut server =
        serve.stdout(Stdio::null()).stderr(fs::File::create(site.logs.join("restored.log"))?).spawn()?;
    let check = || {
        eventually("the restored server", || site.ask_at(ADDRESS, &["flush"]))?;
        let mut audit = Command::new(&site.lancer);
        audit.args(["audit", STREAM, "--verify", "--output", "json", "--server", ADDRESS]);
        let audit: Audit = serde_json::from_slice(&audit.output()?.stdout)?;
        // A full disk can refuse one batch and take the next. The sender fills that gap on the running server, but not here.
        // Those events were not acknowledged, and the queries below look for all that were.
        let problems = Audit { missing: 0, ..audit }.problems();
        ensure!(problems.is_empty(), "a restored backup fails its audit: {problems:?}");
        for (sender, least) in acknowledged.into_iter().enumerate() {
            let sql = format!(
                "select count(*) - count(distinct n) as repeats, count(*) filter (where n < {least}) as early from {STREAM} where sender = {sender}"
            );
            let found = site.ask_at(ADDRESS, &["query", &sql])?;
            ensure!(
                found[0]["repeats"] == 0 && found[0]["early"] == least,
                "sender {sender} had {least} events acknowledged before a backup, which has {found}"
            );
        }
        Ok(())
    };
    let outcome = if acknowledged.iter().any(|events| *events > 0) { check() } else { Ok(()) };
    server.kill().and_then(|()| server.wait())?;
    [backup, restored].iter().try_for_each(fs::remove_dir_all)?;
    outcome
}
