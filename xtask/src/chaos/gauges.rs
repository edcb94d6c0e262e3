//! Whether the first server's memory, descriptors and buffer level off.

use std::fs;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};

use super::shell;
use super::site::{Shape, Site};

/// Each with what it may gain on top of a tenth. Steady growth from nothing gains four tenths in the last quarter.
const GAUGES: [(&str, f64); 3] = [("MB of memory", 10.0), ("descriptors", 10.0), ("MB of buffer", 2.0)];

/// For each gauge, its median in each quarter of the run. The peaks are those of the faults' backlogs.
pub type Levels = [[f64; 4]; GAUGES.len()];

/// For how long into the run the first server may be killed. A leak shows only in a process that lives for long.
pub fn mortal_for(shape: Shape, length: Duration) -> Duration {
    match shape {
        Shape::Embedded => (length / 2).min(Duration::from_secs(600)),
        // The other two are killed throughout.
        Shape::Cluster => Duration::ZERO,
    }
}

pub fn watch(site: &Site, length: Duration) -> Levels {
    let (started, mut all) = (Instant::now(), <[[Vec<f64>; 4]; GAUGES.len()]>::default());
    while let quarter @ ..4 = (4.0 * started.elapsed().div_duration_f64(length)) as usize {
        // It may be down, or cut off, just now.
        for (readings, reading) in all.iter_mut().zip([memory(site), descriptors(site), buffer(site)]) {
            readings[quarter].extend(reading);
        }
        std::thread::sleep(Duration::from_secs(2));
    }
    let median = |mut readings: Vec<f64>| {
        readings.sort_by(f64::total_cmp);
        readings.get(readings.len() / 2).copied().unwrap_or(0.0)
    };
    all.map(|quarters| quarters.map(median))
}

fn memory(site: &Site) -> Option<f64> {
    let status = fs::read_to_string(format!("/proc/{}/status", site.servers[0].pid()?)).ok()?;
    let kib = status.lines().find_map(|line| line.strip_prefix("RssAnon:")?.split_whitespace().next())?;
    Some(kib.parse::<f64>().ok()? * 1024.0 / 1e6)
}

fn descriptors(site: &Site) -> Option<f64> {
    Some(fs::read_dir(format!("/proc/{}/fd", site.servers[0].pid()?)).ok()?.count() as f64)
}

fn buffer(site: &Site) -> Option<f64> {
    if site.shape == Shape::Embedded {
        let files = walkdir::WalkDir::new(site.disk.join("data/buffer")).into_iter().flatten();
        return Some(files.flat_map(|file| file.metadata()).map(|facts| facts.len() as f64 / 1e6).sum());
    }
    // Kafka's disk would not show it, since that is freed by segments which are larger than all the load.
    let address = &site.servers[0].address;
    let page =
        shell(&format!("curl --silent --noproxy * --max-time 1 http://{address}:7070/metrics")).ok()?;
    let line = page.lines().find(|line| line.starts_with("lancer_buffer_bytes"))?;
    Some(line.rsplit_once(' ')?.1.parse::<f64>().ok()? / 1e6)
}

pub fn judge(shape: Shape, levels: &Levels) -> Result<()> {
    // A cluster's lives throughout, so it has its share of the work by the second quarter, and must be level from there.
    let warming = if shape == Shape::Cluster { 2 } else { 3 };
    let mut rising = Vec::new();
    for ((name, slack), [earlier @ .., last]) in GAUGES.iter().zip(levels) {
        println!("{shape}: {name}, the median of each quarter: {earlier:.1?}, then {last:.1}");
        ensure!(*last > 0.0, "the {name} could not be read");
        if *last > 1.1 * earlier[..warming].iter().copied().fold(0.0, f64::max) + slack {
            rising.push(*name);
        }
    }
    ensure!(rising.is_empty(), "these have not levelled off: {}", rising.join(", "));
    Ok(())
}
