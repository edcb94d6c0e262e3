//! The commands that read files and need no server: `check`, `profile`, `patterns`, `transform`, `test` and `import`.

pub mod check;
pub mod patterns;
pub mod profile;
mod remote;
pub mod transform;

use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::mpsc::{RecvTimeoutError, channel};
use std::time::Duration;

use anyhow::{Context, Result};
use lancer_check::{CsvOptions, DateOrder, Decimal, FileFormat, Inputs, Options, Progress, TestCase};
use lancer_framing::{Charset, Quoting};
use lancer_model::api::Verdict;
use lancer_model::{Delimiter, Zone};

use crate::Exit;
use crate::output::{self, Output, printable};
use crate::send::progress_bar;
use crate::yaml_files::read_source;

#[derive(clap::Args)]
#[command(next_help_heading = "Reading the input")]
pub struct InputFlags {
    /// json, log, text, syslog, logfmt, access_log, csv, parquet or avro [default: detected for each file]
    #[arg(long)]
    format: Option<FileFormat>,
    /// A pattern that the first line of each event matches [default: stack traces are detected automatically]
    #[arg(long, value_name = "REGEX")]
    multiline: Option<lancer_framing::FirstLine>,
    /// The field that holds each row's time [default: a common name, such as ts]
    #[arg(long, value_name = "FIELD")]
    time: Option<String>,
    /// The time zone for days, and for times without a zone [default: UTC]
    #[arg(long)]
    zone: Option<Zone>,
    #[command(flatten)]
    csv: CsvFlags,
    #[command(flatten)]
    tables: remote::TableFlags,
}

#[derive(clap::Args)]
pub struct CsvFlags {
    /// CSV: the character between fields, such as ';' or tab
    #[arg(long, value_name = "CHAR")]
    delimiter: Option<Delimiter>,
    /// CSV: how a quote is escaped in a field: double, backslash, or none if quotes are ordinary text
    #[arg(long, value_name = "WAY")]
    quote: Option<Quoting>,
    /// CSV: the first row has the columns' names, even if it looks like values
    #[arg(long)]
    header: bool,
    /// CSV: the first row is values; the columns are called column_1, column_2 and so on
    #[arg(long, conflicts_with = "header")]
    no_header: bool,
    /// CSV: the decimal separator, point or comma
    #[arg(long, value_name = "MARK")]
    decimal: Option<Decimal>,
    /// CSV: whether 01/02/03 has its day first (dmy), its month (mdy) or its year (ymd)
    #[arg(long, value_name = "ORDER")]
    date_order: Option<DateOrder>,
    /// CSV: how many lines are above the header
    #[arg(long, value_name = "N")]
    skip_lines: Option<u64>,
    /// The text encoding, such as gbk or shift_jis [default: detected from the bytes]
    #[arg(long, value_name = "NAME")]
    encoding: Option<Charset>,
}

impl CsvFlags {
    pub fn options(&self) -> CsvOptions {
        let Self { delimiter, decimal, date_order, skip_lines, quote, header, no_header, encoding } = *self;
        CsvOptions {
            delimiter: delimiter.map(|Delimiter(byte)| byte),
            decimal,
            date_order,
            skip_lines,
            quoting: quote,
            has_header: (header || no_header).then_some(header),
            encoding,
        }
    }
}

/// Returns the stream that the arguments name, if they are a single name that is not an existing path.
fn stream_named(paths: &[PathBuf]) -> Option<&str> {
    let [path] = paths else { return None };
    path.to_str().filter(|name| !path.exists() && lancer_wire::check_name(name).is_ok())
}

impl InputFlags {
    /// Returns the options for reading inputs, from the flags alone.
    fn options(&self) -> Options {
        let mut options = Options {
            format: self.format.clone().unwrap_or_default(),
            csv: self.csv.options(),
            multiline: self.multiline.clone(),
            ..Options::default()
        };
        self.overrule(&mut options.time);
        options
    }

    fn overrule(&self, time: &mut lancer_model::TimeSpec) {
        time.field = self.time.clone().or(time.field.take());
        self.zone.iter().for_each(|zone| time.zone = zone.clone());
    }
}

/// Opens inputs and does some work on them, with a progress bar if that takes a while. Then it prints their warnings.
pub fn with_inputs<T: Send>(
    paths: &[PathBuf],
    options: Options,
    work: impl FnOnce(&Arc<Inputs>) -> lancer_check::Result<T> + Send,
) -> Result<T> {
    let (progress, (working, done)) = (Arc::new(Progress::default()), channel::<()>());
    let run = || {
        let inputs = Arc::new(Inputs::open(paths, options, progress.clone())?);
        Ok::<_, lancer_check::Error>((work(&inputs), inputs.take_warnings()))
    };
    let outcome = std::thread::scope(|scope| {
        let worker = std::thread::Builder::new()
            .stack_size(32 << 20)
            .spawn_scoped(scope, || (run(), drop(working)).0)?;
        let mut bar = None;
        while done.recv_timeout(Duration::from_millis(200)) == Err(RecvTimeoutError::Timeout) {
            let bar = bar.get_or_insert_with(|| progress_bar(Some(0)));
            bar.set_length(progress.total.load(Relaxed));
            bar.set_position(progress.done.load(Relaxed));
        }
        bar.iter().for_each(indicatif::ProgressBar::finish_and_clear);
        io::Result::Ok(worker.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)))
    });
    let (outcome, warnings) = outcome??;
    warnings.iter().for_each(|warning| output::warn(warning));
    Ok(outcome?)
}

fn write_junit(path: &Path, suite: &str, cases: &[TestCase]) -> Result<()> {
    let write = || {
        path.parent().map_or(Ok(()), std::fs::create_dir_all)?;
        std::fs::write(path, lancer_check::junit(suite, cases))
    };
    write().with_context(|| format!("cannot write {}", path.display()))
}

pub fn test(output: Output, paths: &[PathBuf], junit: Option<&Path>) -> Result<Exit> {
    let mut cases = Vec::new();
    for path in paths {
        let read = |path: &Path| check::read_rules(path, None).map_err(|error| format!("{error:#}"));
        cases.extend(lancer_check::run_tests(
            &read_source(path)?,
            path.parent().unwrap_or(Path::new("")),
            read,
        )?);
    }
    junit.map_or(Ok(()), |path| write_junit(path, "lancer test", &cases))?;
    let failed = cases.iter().filter(|case| case.verdict == Verdict::Fail).count();
    if output == Output::Table {
        let mut out = io::stdout().lock();
        for TestCase { name, verdict, lines } in &cases {
            writeln!(out, "{verdict}  {}", printable(name))?;
            lines.iter().try_for_each(|line| writeln!(out, "      {}", printable(line)))?;
        }
        writeln!(out, "\n{} pass, {failed} fail", cases.len() - failed)?;
    } else {
        let rows: Vec<_> = cases.iter().map(|case| serde_json::json!({"test": case.name, "verdict": case.verdict, "mismatches": case.lines})).collect();
        output::list(output, &rows, &["test", "verdict", "mismatches"])?;
    }
    Ok(if failed > 0 { Exit::Found } else { Exit::Success })
}

pub fn import(contract: &Path, object: Option<&str>, with_queries: bool) -> Result<()> {
    let (yaml, left_out) = lancer_check::import_contract(&read_source(contract)?, object, with_queries)?;
    left_out.iter().for_each(|what| output::warn(&format!("not imported: {what}")));
    Ok(write!(io::stdout(), "{yaml}")?)
}
