//! What transforms, further sinks, other formats and awkward shapes cost, beside the plain workload.

use std::path::Path;
use std::time::Instant;

use anyhow::{Result, ensure};

use super::cost::Cost;
use super::pipeline::expect_delivered;
use super::process::{Server, duckdb, quoted};
use super::{Bench, verdict};
use crate::workload::Kind;

const TRANSFORM: &str =
    "transform:\n  rename: {latency_ms: ms}\n  drop: [app_version]\n  set: {slow: ms > 100}\n";
const MASK: &str = "  mask: {fields: [user_id], key: of the benchmark}\n";
const NARROW_SINKS: &str = "sinks:\n  warehouse: {type: files}\n  errors: {type: files, url: errors, where: level = 'error'}\n  missing: {type: files, url: missing, where: status = 404}\n";

/// One kind of work.
struct Work<'a> {
    name: &'a str,
    events: &'a Bench<'a>,
    spec: &'a str,
    /// Aggregates of Lancer's files, and a query of the events' own file, `FILE`, that must give the same.
    check: [&'a str; 2],
}

impl Work<'_> {
    /// Sends the events, and waits until they are committed.
    fn measure(&self, expected: &str) -> Result<Cost> {
        let (bench, dir) = (self.events, tempfile::tempdir_in(self.events.dir)?);
        let server = Server::start(&bench.lancer, dir.path())?;
        server.apply(&format!("stream: s\n{}", self.spec))?;
        let started = Instant::now();
        server.lancer(&["send", "s", &bench.events.to_string_lossy()])?;
        server.lancer(&["flush"])?;
        let (cost, files) = (server.cost(started)?, dir.path().join("warehouse/s/dt=*/**/*.parquet"));
        let found = duckdb(&format!(
            "select {} from read_parquet({}, union_by_name = true)",
            self.check[0],
            quoted(&files)
        ))?
        .0;
        ensure!(found == expected, "{}: the files give {found}, and the events {expected}", self.name);
        expect_delivered(&files, bench.flags.events).map(|()| cost)
    }

    fn expected(&self) -> Result<String> {
        Ok(duckdb(&self.check[1].replace("FILE", &quoted(Path::new(&self.events.events))))?.0)
    }

    fn median(&self) -> Result<Cost> {
        let expected = self.expected()?;
        Ok(Cost::of(
            (0..self.events.flags.runs).map(|_| self.measure(&expected)).collect::<Result<Vec<_>>>()?,
        ))
    }
}

pub(super) fn shares(bench: &Bench<'_>) -> Result<bool> {
    println!("\nOther work to committed Parquet, as a share of the plain workload's bytes per CPU-second");
    let [access, orders] =
        [Kind::Access, Kind::Orders].map(|kind| bench.with_events(kind, bench.flags.events));
    let (access, orders, masked) = (access?, orders?, [TRANSFORM, MASK].concat());
    let [app, pods] = [Kind::App, Kind::Pods].map(|kind| bench.with_events(kind, bench.flags.events));
    let (app, pods) = (app?, pods?);
    let levels = [
        "count(level), count_if(level = 'error'), count_if(_time <> _received)",
        r#"select count(*), count_if(regexp_matches(line, ' ERROR |"error"')), count(*) from read_csv(FILE, columns = {line: 'text'}, delim = '§', quote = '', header = false, auto_detect = false) where regexp_matches(line, ' shop\.\S+ - |"logger"')"#,
    ];
    let plain = ["sum(bytes)", "select sum(bytes) from FILE"];
    let slow = [
        "count_if(slow), count(distinct user_id)",
        "select count_if(latency_ms > 100), count(distinct user_id) from FILE",
    ];
    let sizes = [
        "sum(bytes)",
        r#"select sum(split_part(line, ' ', 10)::bigint) from read_csv(FILE, columns = {line: 'text'}, delim = '\t', quote = '', header = false)"#,
    ];
    let items = [
        "sum(len(items)), sum(items[1].quantity), sum(cardinality(flags))",
        "select sum(len(items)), sum(items[1].quantity), count(*) from read_ndjson(FILE, columns = {items: 'struct(quantity int)[]'})",
    ];
    let works = [
        (Work { name: "plain", events: bench, spec: "", check: plain }, 100),
        (Work { name: "with `rename`, `drop` and a `set`", events: bench, spec: TRANSFORM, check: slow }, 80),
        (Work { name: "with a `mask` as well", events: bench, spec: &masked, check: slow }, 65),
        (
            Work {
                name: "with two more sinks that have a narrow `where`",
                events: bench,
                spec: NARROW_SINKS,
                check: plain,
            },
            85,
        ),
        (Work { name: "an access log", events: &access, spec: "format: access_log", check: sizes }, 60),
        (Work { name: "orders", events: &orders, spec: "", check: items }, 50),
        (Work { name: "an application's log", events: &app, spec: "format: log", check: levels }, 50),
        (Work { name: "pods' logs", events: &pods, spec: "format: log", check: levels }, 50),
    ];
    let expected = works.iter().map(|(work, _)| work.expected()).collect::<Result<Vec<_>>>()?;
    let in_turn =
        |_| works.iter().zip(&expected).map(|((work, _), expected)| work.measure(expected)).collect();
    let runs: Vec<Vec<Cost>> = (0..bench.flags.runs).map(in_turn).collect::<Result<_>>()?;
    let rate = |at: usize| {
        let cost = Cost::of(runs.iter().map(|run| run[at]));
        anyhow::Ok((
            works[at].0.events.events.metadata()?.len() as f64 / 1e6 / cost.cpu_seconds,
            cost.peak_mb,
        ))
    };
    let (plain, mut all_met) = (rate(0)?.0, true);
    println!("  plain: {plain:.0} MB per CPU-second");
    for (at, (work, target)) in works.iter().enumerate().skip(1) {
        let (rate, peak_mb) = rate(at)?;
        let percent = 100.0 * rate / plain;
        all_met &= verdict(
            format!("{}: {percent:.0}%, in {peak_mb:.0} MB", work.name),
            &format!("{target}%"),
            percent >= f64::from(*target),
        );
    }
    Ok(all_met)
}

pub(super) fn sparse(bench: &Bench<'_>) -> Result<bool> {
    println!("\n200,000 events with 5 of 900 columns each, over 200 `partition_by` directories");
    let (events, spec) = (
        &bench.with_events(Kind::Sparse, 200_000)?,
        "sinks: {warehouse: {type: files, partition_by: [tenant]}}",
    );
    let check = [
        "sum(f0), count(f899)",
        "select sum(f0), count(f899) from read_ndjson(FILE, columns = {f0: 'bigint', f899: 'text'})",
    ];
    let Cost { peak_mb, wall_seconds, .. } = Work { name: "sparse", events, spec, check }.median()?;
    Ok(verdict(
        format!("{peak_mb:.0} MB, and committed in {wall_seconds:.1} s"),
        "at most 300 MB",
        peak_mb <= 300.0,
    ))
}

pub(super) fn years(bench: &Bench<'_>) -> Result<bool> {
    println!("\n3,000 events spread over three years, until `flush` returns");
    let (events, check) = (&bench.with_events(Kind::Years, 3000)?, ["sum(n)", "select sum(n) from FILE"]);
    let seconds = Work { name: "years", events, spec: "", check }.median()?.wall_seconds;
    Ok(verdict(format!("{seconds:.1} s"), "at most 10 s", seconds <= 10.0))
}
