//! LogStream into the synced buffer, beside the least that a program can do to keep the same bytes.

use std::fs::File;
use std::io::{self, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};

use super::process::{Server, cpu_seconds};
use super::{Bench, median, replay, verdict};

/// The events are sent this many times, so that a run is long enough to time.
const TIMES: usize = 5;
const BARE_SYNC_BYTES: usize = 4 << 20;
const PACED_BATCHES: usize = 2000;

pub(super) fn run(bench: &Bench<'_>) -> Result<bool> {
    println!("\nEncoded batches into the synced buffer, beside a loop that receives, writes and syncs");
    let (frames, events) = (replay::encode(&bench.events, TIMES, &["s"])?, TIMES * bench.flags.events);
    let (mut ours, mut bare) = (Vec::new(), Vec::new());
    for _ in 0..bench.flags.runs {
        ours.push(with_server(bench, |server| {
            let (started, before) = (Instant::now(), server.cpu_seconds()?);
            replay::send(server, &frames)?;
            let seconds = [server.cpu_seconds()? - before, started.elapsed().as_secs_f64()];
            ensure!(server.accepted("s")? == events, "the buffer lacks events");
            Ok(seconds)
        })?);
        bare.push(bare_loop(bench, &frames)?);
    }
    let mut all_met = true;
    for (at, unit) in ["CPU-second", "second"].into_iter().enumerate() {
        let [ours, bare] = [&ours, &bare].map(|runs| events as f64 / 1e6 / median(runs, |run| run[at]));
        let figure = format!("{ours:.1} M events per {unit}, {:.0}% of {bare:.1} M", 100.0 * ours / bare);
        all_met &= verdict(figure, "70%", ours >= 0.7 * bare);
    }
    let half_load = Duration::from_secs_f64(2.0 * median(&ours, |run| run[1]) / frames.len() as f64);
    Ok(all_met & latency(bench, &frames[..PACED_BATCHES.min(frames.len())], half_load)?)
}

fn latency(bench: &Bench<'_>, frames: &[Vec<u8>], interval: Duration) -> Result<bool> {
    let (mut ours, mut disks, mut loops) = (Vec::new(), Vec::new(), Vec::new());
    for _ in 0..bench.flags.runs {
        ours.push(p99_ms(with_server(bench, |server| replay::send_paced(server, frames, interval))?));
        let mut file = scratch_file(bench)?;
        let sync = |frame: &Vec<u8>| {
            let started = Instant::now();
            file.write_all(frame).and_then(|()| file.sync_data()).map(|()| started.elapsed())
        };
        disks.push(p99_ms(frames.iter().map(sync).collect::<io::Result<_>>()?));
        loops.push(p99_ms(paced_loop(bench, frames, interval)?));
    }
    let [ours, disk, bare] = [ours, disks, loops].map(|runs| median(&runs, |ms| *ms));
    println!(
        "  a loop that writes and syncs all that is due takes {bare:.1} ms, {:.1} times the disk's",
        bare / disk
    );
    let figure = format!(
        "at half load, 99% are acknowledged in {ours:.1} ms, {:.1} times the disk's {disk:.1} ms",
        ours / disk
    );
    Ok(verdict(figure, "at most 3", ours <= 3.0 * disk))
}

/// How long each frame waits for a thread that has it in memory. Here, as in a server, all that come during a stall
/// of the disk wait for it.
fn paced_loop(bench: &Bench<'_>, frames: &[Vec<u8>], interval: Duration) -> io::Result<Vec<Duration>> {
    let (mut file, mut waits, started) = (scratch_file(bench)?, Vec::new(), Instant::now());
    let due = |number: usize| started + interval * number as u32;
    while waits.len() < frames.len() {
        std::thread::sleep(due(waits.len()).saturating_duration_since(Instant::now()));
        let group = waits.len()..frames.len().min(1 + started.elapsed().div_duration_f64(interval) as usize);
        frames[group.clone()].iter().try_for_each(|frame| file.write_all(frame))?;
        file.sync_data()?;
        waits.extend(group.map(|number| due(number).elapsed()));
    }
    Ok(waits)
}

fn p99_ms(mut times: Vec<Duration>) -> f64 {
    times.sort();
    times[times.len() * 99 / 100].as_secs_f64() * 1e3
}

/// Runs `work` on a fresh server, whose stream `s` has no sink and no rule.
fn with_server<T>(bench: &Bench<'_>, work: impl FnOnce(&Server) -> Result<T>) -> Result<T> {
    let dir = tempfile::tempdir_in(bench.dir)?;
    let server = Server::start(&bench.lancer, dir.path())?;
    server.apply("stream: s\nbuilt_in_checks: false\nsinks: {}")?;
    // The first sync after the last run's files were deleted pays for that.
    rustix::fs::sync();
    work(&server)
}

fn scratch_file(bench: &Bench<'_>) -> io::Result<File> {
    rustix::fs::sync();
    tempfile::tempfile_in(bench.dir)
}

/// The processor time and the time by the clock of a thread that checks nothing and answers nothing.
fn bare_loop(bench: &Bench<'_>, frames: &[Vec<u8>]) -> Result<[f64; 2]> {
    let (listener, mut file) = (TcpListener::bind("127.0.0.1:0")?, scratch_file(bench)?);
    let mut sender = TcpStream::connect(listener.local_addr()?)?;
    let (mut receiver, mut buffer) = (listener.accept()?.0, Vec::with_capacity(BARE_SYNC_BYTES));
    let (started, before) = (Instant::now(), cpu_seconds("thread-self", false)?);
    std::thread::scope(|scope| {
        scope.spawn(move || frames.iter().try_for_each(|frame| sender.write_all(frame)));
        while (&mut receiver).take(BARE_SYNC_BYTES as u64).read_to_end(&mut buffer)? > 0 {
            file.write_all(&buffer).and_then(|()| file.sync_data())?;
            buffer.clear();
        }
        io::Result::Ok(())
    })?;
    let seconds = [cpu_seconds("thread-self", false)? - before, started.elapsed().as_secs_f64()];
    let bytes = frames.iter().map(Vec::len).sum::<usize>();
    ensure!(file.metadata()?.len() == bytes as u64, "the loop's file lacks bytes");
    Ok(seconds)
}
