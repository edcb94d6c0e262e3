//! The `lancer` command: the server, and the client of its API.

mod alerts;
mod backup;
mod client;
mod commands;
mod data_dir;
mod demo;
mod erase;
mod help;
mod influx_proxy;
mod login;
mod migrate;
mod offline;
mod output;
mod quarantine;
mod report;
mod results;
mod search;
mod send;
mod serve;
mod sinks;
mod specs;
mod sync;
mod tables;
mod tokens;
mod yaml_files;

use std::io::{self, Write};
use std::path::PathBuf;
use std::process::ExitCode;

use clap::{CommandFactory, FromArgMatches, Parser, Subcommand};
use client::Client;
use lancer_model::Period;
use output::Output;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// A log pipeline that proves it lost nothing, and tells you when the data goes bad.
#[derive(Parser)]
#[command(
    name = "lancer",
    version,
    after_help = "Try it: lancer serve --demo\n`lancer COMMAND --help` shows a command's options and an example.\nExit codes: 0 success; 1 the audit found loss, or a rule failed; 2 anything else."
)]
struct Cli {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    client: client::Flags,
    /// How to print data
    #[arg(
        long,
        short,
        global = true,
        value_enum,
        ignore_case = true,
        default_value_t,
        help_heading = "Client options"
    )]
    output: Output,
}

#[derive(Subcommand)]
enum Command {
    /// Run the server
    Serve(Box<serve::Flags>),
    /// Run a proxy that replicates writes to several InfluxDB 1.x servers
    InfluxProxy(influx_proxy::Flags),
    #[command(flatten)]
    Client(ClientCommand),
    /// Copy a single server's data into a new directory, whether it is running or not
    Backup(backup::Flags),
    /// Check a backup, and copy it into an empty data directory
    Restore(backup::Flags),
    /// Move a stopped server's streams, history and tokens into a cluster's PostgreSQL and Kafka
    Migrate(migrate::Flags),
    /// Print a shell's completions
    Completions { shell: clap_complete::Shell },
    /// Write man pages into a directory
    #[command(hide = true)]
    ManPages { dir: PathBuf },
}

#[derive(Subcommand)]
enum ClientCommand {
    /// Create or change streams, templates and receivers from YAML, and print the difference
    Apply(specs::ApplyFlags),
    /// Check the YAML of streams, templates and receivers, with no server
    Validate {
        /// Files, directories of them, or - for standard input
        #[arg(required = true, value_name = "FILE|DIR")]
        paths: Vec<PathBuf>,
    },
    /// List streams, or print one as YAML that `apply` accepts
    Get {
        stream: Option<String>,
        /// Include the template's settings, in place of `extends`
        #[arg(long, requires = "stream")]
        expanded: bool,
    },
    /// List the templates that streams can extend
    Templates {
        #[command(subcommand)]
        command: Option<specs::Templates>,
    },
    /// List a stream's columns, or remove some
    Schema {
        stream: String,
        /// Remove these inferred columns; `*` stands for any text
        #[arg(long, value_name = "COLUMN", num_args = 1..)]
        remove: Vec<String>,
    },
    /// Delete a stream; the data in its sinks stays
    Delete {
        stream: String,
        /// Delete the stream even if events are still pending
        #[arg(long)]
        force: bool,
    },
    /// Send files or standard input, and exit once the server has stored every event
    Send(Box<send::Flags>),
    /// Wait until sinks and the ledger have committed every accepted event
    Flush { stream: Option<String> },
    /// Show events as they arrive
    Tail {
        stream: String,
        /// Only events for which this SQL predicate is true
        #[arg(long = "where", value_name = "SQL")]
        filter: Option<String>,
        /// Start this far back, such as 1m
        #[arg(long)]
        since: Option<Period>,
        /// Exit after this many events
        #[arg(long, short = 'n')]
        limit: Option<u64>,
    },
    /// Search all streams by words and fields, newest first
    Search(search::Flags),
    /// Run read-only SQL; each stream is a table of its stored and buffered events
    Query { sql: String },
    /// Account for every event of a stream; exits 1 if any were lost
    Audit {
        stream: String,
        /// Only events that arrived this recently, such as 1h
        #[arg(long)]
        since: Option<Period>,
        /// Also read the sinks, and compare what they hold with what was committed
        #[arg(long)]
        verify: bool,
    },
    /// Show the results of a stream's rules
    Results(results::Flags),
    /// List the alerts that are pending or firing
    Alerts { stream: Option<String> },
    /// Mute a stream's alerts for a while
    Silence(alerts::SilenceFlags),
    /// Mark a change as expected, so that the learned checks take it as normal
    Expected {
        stream: String,
        /// The change, as its alert names it, such as 'nulls in user_id' [default: every open incident]
        change: Option<String>,
    },
    /// Show a day's volume, loss and rule results, compared with a day, a week and a month before
    Report {
        /// Such as 2026-12-01, or today [default: yesterday]
        #[arg(long)]
        day: Option<String>,
    },
    /// List the receivers of alerts, and the state of their messages
    Receivers {
        #[command(subcommand)]
        command: Option<alerts::Receivers>,
    },
    /// Run rules on a stream's past events
    Backtest(results::BacktestFlags),
    /// Check files against rules, with no server; exits 1 if a rule fails
    Check(Box<offline::check::Flags>),
    /// Describe the fields of files or of a stream, and suggest rules
    Profile(Box<offline::profile::Flags>),
    /// Group the messages of files or of a stream into templates, and show which are new
    Patterns(Box<offline::patterns::Flags>),
    /// Preview a stream's format and transform on files
    Transform(Box<offline::transform::Flags>),
    /// Run unit tests of rules; exits 1 if one fails
    Test {
        #[arg(required = true, value_name = "TESTS.yaml")]
        paths: Vec<PathBuf>,
        /// Also write the outcome to this file as JUnit XML
        #[arg(long, value_name = "FILE")]
        junit: Option<PathBuf>,
    },
    /// Convert an Open Data Contract Standard file into streams and rules
    Import {
        #[arg(value_name = "CONTRACT.yaml")]
        contract: PathBuf,
        /// Only this object of the contract
        #[arg(long, value_name = "NAME")]
        object: Option<String>,
        /// Also convert the contract's SQL checks, which only `lancer check` can run
        #[arg(long)]
        queries: bool,
    },
    /// Show the nodes, each stream's lag, and whether its rules are sampled or paused
    Status,
    /// List the agents, with the silent and the lagging ones first
    Agents {
        stream: Option<String>,
        /// Forget a host that has been retired, so that it is no longer reported as silent
        #[arg(long, value_name = "HOST", conflicts_with = "stream")]
        forget: Option<String>,
    },
    /// Sign in through the server's OpenID Connect provider, and keep the token for later commands
    Login(login::Flags),
    /// Sign out, and revoke the saved token
    Logout,
    /// Show who changed, erased or silenced what, the newest first
    AuditLog(tokens::AuditLogFlags),
    /// Create, list and revoke tokens
    #[command(subcommand, alias = "tokens")]
    Token(tokens::Command),
    /// List, replay or discard the events that could not be delivered
    #[command(subcommand)]
    DeadLetters(sinks::DeadLetters),
    /// List the events that rules keep out of the sinks, release them, or discard them
    #[command(subcommand)]
    Quarantine(quarantine::Command),
    /// Pause a stream's sinks; their events wait in the buffer
    Pause(sinks::Which),
    /// Permanently remove the events that match a condition from all of a stream's sinks
    Erase(erase::Flags),
    /// Resume a stream's paused sinks
    Resume(sinks::Which),
    /// Wait until a given hour is complete in all of a stream's sinks
    Wait(sinks::WaitFlags),
    /// Copy a MySQL, PostgreSQL or SQLite table into Parquet, with no server
    Sync(Box<sync::Flags>),
}

/// A command's exit code.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Exit {
    Success = 0,
    /// A rule failed, or the audit found loss.
    Found = 1,
    Trouble = 2,
}

fn program() -> clap::Command {
    help::grouped(Cli::command())
}

fn main() -> ExitCode {
    let cli = Cli::from_arg_matches(&program().get_matches()).unwrap_or_else(|error| error.exit());
    let exit = run(cli).unwrap_or_else(|error| {
        if is_broken_pipe(&error) {
            return Exit::Success;
        }
        eprintln!("error: {error:#}");
        Exit::Trouble
    });
    ExitCode::from(exit as u8)
}

/// Whether the program that reads the output, such as `head`, has closed the pipe.
fn is_broken_pipe(error: &anyhow::Error) -> bool {
    error.downcast_ref::<io::Error>().is_some_and(|error| error.kind() == io::ErrorKind::BrokenPipe)
}

fn run(cli: Cli) -> anyhow::Result<Exit> {
    match cli.command {
        Command::Serve(flags) => serve::run(*flags).map(|()| Exit::Success),
        Command::InfluxProxy(flags) => influx_proxy::run(flags).map(|()| Exit::Success),
        Command::Backup(flags) => backup::backup(flags).map(|()| Exit::Success),
        Command::Restore(flags) => backup::restore(flags).map(|()| Exit::Success),
        Command::Migrate(flags) => migrate::run(flags).map(|()| Exit::Success),
        Command::Completions { shell } => {
            // `generate` panics on a closed pipe, so it writes to memory first.
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Cli::command(), "lancer", &mut script);
            Ok(io::stdout().write_all(&script).map(|()| Exit::Success)?)
        }
        Command::ManPages { dir } => Ok(clap_mangen::generate_to(program(), dir).map(|()| Exit::Success)?),
        Command::Client(command) => {
            // A worker thread does the network I/O, so the main thread may block. Only `sync` needs more than one worker.
            let mut runtime = tokio::runtime::Builder::new_multi_thread();
            if !matches!(command, ClientCommand::Sync(_)) {
                runtime.worker_threads(1);
            }
            let runtime = runtime.enable_all().build()?;
            runtime.block_on(dispatch(command, &Client::new(cli.client)?, cli.output))
        }
    }
}

async fn dispatch(command: ClientCommand, client: &Client, output: Output) -> anyhow::Result<Exit> {
    use ClientCommand::*;
    match command {
        Apply(flags) => specs::apply(client, output, flags).await?,
        Validate { paths } => specs::validate(output, &paths)?,
        Get { stream: None, .. } => specs::list(client, output).await?,
        Get { stream: Some(stream), expanded } => specs::get(client, output, &stream, expanded).await?,
        Templates { command } => specs::templates(client, output, command).await?,
        Login(flags) => login::login(client, flags).await?,
        Logout => login::logout(client).await?,
        AuditLog(flags) => tokens::audit_log(client, output, flags).await?,
        Schema { stream, remove } if remove.is_empty() => commands::schema(client, output, &stream).await?,
        Schema { stream, remove } => commands::remove_columns(client, &stream, remove).await?,
        Delete { stream, force } => commands::delete(client, &stream, force).await?,
        Send(flags) => send::run(client, output, *flags).await?,
        Agents { stream, forget } => commands::agents(client, output, stream, forget).await?,
        Token(command) => tokens::run(client, output, command).await?,
        Flush { stream } => commands::flush(client, stream).await?,
        Tail { stream, filter, since, limit } => {
            commands::tail(client, output, &stream, filter, since, limit).await?
        }
        Status => commands::status(client, output).await?,
        Search(flags) => search::run(client, output, flags).await?,
        Query { sql } => commands::query(client, output, sql).await?,
        Audit { stream, since, verify } => {
            return commands::audit(client, output, &stream, since, verify).await;
        }
        Results(flags) => return results::results(client, output, flags).await,
        Alerts { stream } => alerts::alerts(client, output, stream).await?,
        Silence(flags) => alerts::silence(client, output, flags).await?,
        Expected { stream, change } => alerts::expected(client, output, &stream, change).await?,
        Report { day } => report::run(client, output, day).await?,
        Receivers { command } => alerts::receivers(client, output, command).await?,
        Backtest(flags) => return results::backtest(client, output, flags).await,
        Check(flags) => return offline::check::run(client, output, *flags).await,
        Transform(flags) => offline::transform::run(output, *flags).await?,
        Patterns(flags) => offline::patterns::run(client, output, *flags).await?,
        Profile(flags) => offline::profile::run(client, output, *flags).await?,
        // A query rule runs on a runtime of its own, which cannot be started from within this one.
        Test { paths, junit } => {
            return lancer_tasks::blocking(move || offline::test(output, &paths, junit.as_deref())).await;
        }
        Import { contract, object, queries } => offline::import(&contract, object.as_deref(), queries)?,
        DeadLetters(command) => sinks::dead_letters(client, output, command).await?,
        Quarantine(command) => quarantine::run(client, output, command).await?,
        Erase(flags) => erase::run(client, output, flags).await?,
        Pause(which) => sinks::steer(client, "pause", which).await?,
        Resume(which) => sinks::steer(client, "resume", which).await?,
        Wait(flags) => sinks::wait(client, flags).await?,
        Sync(flags) => return sync::run(output, *flags).await,
    }
    Ok(Exit::Success)
}

#[test]
fn the_reference_is_current() {
    lancer_reference::check_flags(program());
    let mut yaml = lancer_reference::Yaml::new("server", "The server's config file").of::<serve::Flags>();
    let serve = Cli::command().find_subcommand("serve").cloned().unwrap();
    for flag in serve.get_arguments().filter_map(clap::Arg::get_long).filter(|flag| flag.contains('-')) {
        yaml = yaml.with_aliases("Server", &[(&flag.replace('-', "_"), flag)]);
    }
    lancer_reference::check_yaml(&yaml.with_aliases("Transport", &[("tcp", "TCP"), ("udp", "UDP")]));
}
