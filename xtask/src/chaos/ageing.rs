//! Whether the catalog levels off. It keeps two weeks of history, so here a month passes in a few minutes.

use std::fs;
use std::process::Command;

use anyhow::{Result, ensure};
use rustix::process::Signal;

use super::eventually;
use super::site::{MAX_SKEW_SECONDS, STREAM, Shape, Site};
use crate::bench::process::run;
use crate::services::kafka;

const SPEC: &str = "
stream: aged
window: 5m
rules: [{name: events, check: count() >= 0}]
sinks: {lake: {type: files, url: /mnt/disk/aged, retention: 3d}}";

pub fn check(site: &Site) -> Result<()> {
    let (server, events, mut sizes) = (&site.servers[0], site.dir.join("aged.ndjson"), Vec::new());
    site.agent.stop(Signal::TERM)?;
    site.ask(&["delete", STREAM, "--force"])?;
    site.apply(SPEC)?;
    site.servers[1..].iter().try_for_each(|other| other.stop(Signal::TERM))?;
    if site.shape == Shape::Cluster {
        // It is the brokers that say when an event arrived.
        kafka::restart(&site.dir.join("kafka"), 3, &server.clock()?)?;
    }
    fs::write(&events, "{\"n\":1}\n".repeat(1000))?;
    for day in 1..=30 {
        // Old history is deleted at the start, or a minute later in a cluster, and then each real hour.
        if site.shape == Shape::Cluster && day % 10 == 0 {
            std::thread::sleep(std::time::Duration::from_secs(65));
        }
        server.stop(Signal::TERM)?;
        sizes.push(bytes_in_use(site)?);
        server.set_clock(MAX_SKEW_SECONDS + day * 86_400)?;
        pretend_it_ran_until(site, jiff::Timestamp::now().as_second() + MAX_SKEW_SECONDS + day * 86_400)?;
        server.start()?;
        eventually("the server", || site.ask(&["status"]))?;
        site.ask(&["send", "aged", &events.to_string_lossy()])?;
        eventually("the day's results", || {
            let latest = site.ask(&["results", "aged", "--rule", "events", "--since", "10m"])?;
            ensure!(!latest[0].is_null(), "there are none");
            site.ask(&["flush"])
        })?;
    }
    let [tenth, twentieth, last] = [9, 19, 29].map(|day| sizes[day] / 1000);
    println!("{}: kB of catalog after 10, 20 and 30 days: {tenth}, {twentieth}, {last}", site.shape);
    ensure!(last <= twentieth + twentieth / 10, "the catalog has not levelled off");
    Ok(())
}

/// A server deletes nothing because of a mere jump of the clock, so its catalog must say that the day has really passed.
fn pretend_it_ran_until(site: &Site, second: i64) -> Result<()> {
    let sql = format!("UPDATE clock SET settled_ms = {0}, proved_ms = {0}", second * 1000);
    match &site.postgres {
        Some(url) => site.psql(url, &sql).map(drop),
        None => run(Command::new("sqlite3").arg(site.catalog_file()).arg(sql)).map(drop),
    }
}

fn bytes_in_use(site: &Site) -> Result<u64> {
    if let Some(url) = &site.postgres {
        let tables = "FROM pg_stat_user_tables WHERE relname <> 'copy'";
        site.psql(url, "VACUUM FULL")?;
        return Ok(site
            .psql(url, &format!("SELECT sum(pg_total_relation_size(relid)) {tables}"))?
            .parse()?);
    }
    // SQLite's header has the size of a page, and how many there are and how many of those are free.
    let file = fs::read(site.catalog_file())?;
    let number =
        |at: std::ops::Range<usize>| file[at].iter().fold(0, |sum, byte| sum << 8 | u64::from(*byte));
    Ok(number(16..18) * (number(28..32) - number(36..40)))
}
