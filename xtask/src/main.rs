//! The project's chores. Run them with `cargo xtask`.

mod bench;
mod chaos;
mod dist;
mod fuzz;
mod influxd;
mod sabotage;
mod services;
mod workload;

use std::io::{BufWriter, Write};

use clap::Parser;

// The server's allocator, so that the decoder is measured as it runs there.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

#[derive(Parser)]
#[command(name = "cargo xtask")]
enum Task {
    /// Print the standard workload
    Workload {
        kind: workload::Kind,
        /// How many events or rules
        count: usize,
    },
    /// Measure the optimised build beside its peers; needs Linux, and `duckdb` and `rsyslogd` on the PATH
    Bench(bench::Flags),
    /// Run real servers through hundreds of faults; needs root on Linux, iproute2, libfaketime, `sqlite3` and `duckdb`
    Chaos(chaos::Flags),
    /// Take each fsync and fence out in turn, and see the simulation notice
    Sabotage(sabotage::Flags),
    /// Fuzz the parsers; needs a nightly Rust, and cargo-fuzz
    Fuzz(fuzz::Flags),
    /// Build a tarball and a Debian package
    Dist(dist::Flags),
    /// Install real servers into a cache, and run them on loopback
    #[command(subcommand)]
    Services(services::task::Task),
}

fn main() -> anyhow::Result<()> {
    match Task::parse() {
        Task::Workload { kind, count } => {
            let mut out = BufWriter::new(std::io::stdout().lock());
            match workload::write(kind, count, &mut out).and_then(|()| out.flush()) {
                Err(error) if error.kind() == std::io::ErrorKind::BrokenPipe => Ok(()),
                written => Ok(written?),
            }
        }
        Task::Bench(flags) => bench::run(&flags),
        Task::Chaos(flags) => chaos::run(flags),
        Task::Sabotage(flags) => sabotage::run(flags),
        Task::Fuzz(flags) => fuzz::run(flags),
        Task::Dist(flags) => dist::run(flags),
        Task::Services(task) => task.run(),
    }
}
