//! Finding the files that the arguments name.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};

use lancer_decode::{AvroFile, Transform};
use lancer_framing::{FirstLine, InputError, Wrapper};
use lancer_model::{Format, KnownType, StreamSpec, TimeSpec, TransformSpec, Type};
use tempfile::NamedTempFile;

use crate::format::{Kind, extension};
use crate::{CsvOptions, Error, FileFormat, Result, lock};

const DATA_EXTENSIONS: [&str; 11] =
    ["avro", "json", "ndjson", "jsonl", "csv", "tsv", "psv", "parquet", "pq", "log", "txt"];
const MAX_WARNINGS: usize = 30;

/// How to read inputs.
#[derive(Debug, Clone, Default)]
pub struct Options {
    /// What they hold.
    pub format: FileFormat,
    /// What cannot be told from a CSV file itself.
    pub csv: CsvOptions,
    /// What the first line of each event matches, in place of telling stack traces by their looks.
    pub multiline: Option<FirstLine>,
    /// Where a row's time is.
    pub time: TimeSpec,
    /// Declared types, by dotted path.
    pub schema: BTreeMap<String, Type>,
    /// What is done to each row first.
    pub transform: TransformSpec,
    /// The names that rules use, or `None` if every column matters. A CSV header may spell them otherwise.
    pub used: Option<BTreeSet<String>>,
    /// Whether a CSV column that could be read in two ways is refused even if no rule uses it.
    pub is_strict: bool,
    /// The columns whose spelling a rule checks, so that a value must stay as it was written.
    pub as_written: BTreeSet<String>,
}

impl Options {
    pub(crate) fn transform(&self) -> Result<Option<Arc<Transform>>> {
        let Self { time, schema, transform, .. } = self.clone();
        Transform::new(
            &StreamSpec { time, schema, transform, ..StreamSpec::new("", Format::Json) },
            lancer_tasks::look_up,
        )
        .map_err(Error)
    }
}

/// How far the reading has come, in bytes on disk. The total grows with each pass.
#[derive(Debug, Default)]
pub struct Progress {
    /// Read so far.
    pub done: AtomicU64,
    /// To be read.
    pub total: AtomicU64,
}

/// One file.
#[derive(Debug)]
pub(crate) struct Source {
    /// The name of the input that it is part of.
    pub(crate) input: String,
    /// What messages call it.
    pub(crate) name: String,
    pub(crate) path: PathBuf,
    pub(crate) bytes: u64,
    pub(crate) kind: Kind,
    pub(crate) wrapper: Wrapper,
    /// The types that it is known to have, by their keys from the top down.
    pub(crate) types: Vec<KnownType>,
    /// A pipe can be read only once, so it is copied here.
    _copy: Option<NamedTempFile>,
}

/// Some files, ready to be read any number of times.
#[derive(Debug)]
pub struct Inputs {
    pub(crate) sources: Vec<Source>,
    pub(crate) names: Vec<String>,
    pub(crate) options: Options,
    pub(crate) progress: Arc<Progress>,
    warnings: Mutex<Vec<String>>,
}

impl Inputs {
    /// Opens files, directories, globs and `-`. Each may have a name, as in `orders=orders.csv`.
    pub fn open(arguments: &[impl AsRef<Path>], options: Options, progress: Arc<Progress>) -> Result<Self> {
        let mut inputs =
            Self { sources: Vec::new(), names: Vec::new(), options, progress, warnings: Mutex::default() };
        let mut seen = BTreeSet::new();
        for argument in arguments {
            let (input, path) = named(argument.as_ref());
            for path in inputs
                .expand(path)
                .map_err(|error| Error(format!("cannot read {}: {error}", path.display())))?
            {
                let name = if path == Path::new("-") {
                    "standard input".to_owned()
                } else {
                    path.display().to_string()
                };
                if seen.insert((input.clone(), path.clone())) {
                    let source = inputs
                        .inspect(&input, &name, path)
                        .map_err(|error| Error(format!("cannot read {name}: {error}")))?;
                    inputs.sources.extend(source);
                }
            }
            inputs.names.extend(Some(input).filter(|input| !inputs.names.contains(input)));
        }
        Ok(inputs)
    }

    /// What their reader should know about them, so far.
    pub fn warnings(&self) -> Vec<String> {
        lock(&self.warnings).clone()
    }

    pub(crate) fn warn(&self, warning: String) {
        let mut warnings = lock(&self.warnings);
        let warning = if warnings.len() < MAX_WARNINGS {
            warning
        } else {
            "there are more warnings than these".to_owned()
        };
        if !warnings.contains(&warning) {
            warnings.push(warning);
        }
    }

    fn expand(&self, path: &Path) -> io::Result<Vec<PathBuf>> {
        let (mut files, text) = (Vec::new(), path.to_string_lossy());
        if path == "-" || path.exists() {
            self.find(path, &mut files)?;
        } else if text.contains("://") {
            return Err(io::Error::other(
                "an input is a file, a directory, a glob, or the URL of S3, HDFS, a Hive metastore or a database",
            ));
        } else if text.contains(['*', '?', '[']) {
            for found in lancer_framing::globs::find(&glob::Pattern::new(&text).map_err(io::Error::other)?) {
                let found = found.map_err(|(dir, error)| {
                    io::Error::other(format!("cannot list {}: {error}", dir.display()))
                })?;
                if !found.iter().any(|part| {
                    part.as_encoded_bytes().starts_with(b"_") && !path.iter().any(|named| named == part)
                }) {
                    self.find(&found, &mut files)?;
                }
            }
            if files.is_empty() {
                return Err(io::Error::other("no file matches it"));
            }
        } else {
            path.metadata()?;
        }
        Ok(files)
    }

    /// A file, or the data files in a directory and below it. Names that start with `.` or `_` are not data.
    fn find(&self, path: &Path, files: &mut Vec<PathBuf>) -> io::Result<()> {
        if !path.is_dir() {
            files.push(path.to_owned());
            return Ok(());
        }
        let mut entries = path.read_dir()?.collect::<io::Result<Vec<_>>>()?;
        entries.sort_by_key(std::fs::DirEntry::file_name);
        for entry in
            entries.iter().filter(|entry| !entry.file_name().to_string_lossy().starts_with(['.', '_']))
        {
            let path = entry.path();
            if entry.file_type()?.is_dir()
                || (path.is_file()
                    && extension(&path).is_none_or(|found| DATA_EXTENSIONS.contains(&found.as_str())))
            {
                self.find(&path, files)?;
            } else {
                self.warn(format!("{} is passed over; name it to have it read", path.display()));
            }
        }
        Ok(())
    }

    /// `None` if it is blank.
    pub(crate) fn inspect(
        &self,
        input: &str,
        name: &str,
        mut path: PathBuf,
    ) -> std::result::Result<Option<Source>, InputError> {
        let (format, mut copy) = (self.options.format.or_by_name(&path), None);
        if path == Path::new("-") || !path.is_file() {
            let mut pipe: Box<dyn Read> =
                if path == Path::new("-") { Box::new(io::stdin()) } else { Box::new(File::open(&path)?) };
            let file = copy.insert(NamedTempFile::new()?);
            io::copy(&mut pipe, file)?;
            path = file.path().to_owned();
        }
        let Some((kind, wrapper)) =
            Kind::of(&path, format, &self.options, &|warning| self.warn(format!("{name}: {warning}")))?
        else {
            return Ok(None);
        };
        let types = match &kind {
            Kind::Parquet => crate::parquet::types(&path)?,
            Kind::Csv(dialect) => dialect.types(),
            Kind::Events(format) => {
                let own = format.columns().iter().map(|(name, kind)| (name.to_string(), *kind));
                let as_written = self.options.as_written.iter().map(|name| (name.clone(), Type::String));
                own.chain(as_written).map(|(name, kind)| (vec![name], kind)).collect()
            }
            Kind::Avro => AvroFile::open(Box::new(io::BufReader::new(File::open(&path)?)))
                .and_then(|file| file.types())
                .map_err(io::Error::other)?,
        };
        Ok(Some(Source {
            input: input.to_owned(),
            name: name.to_owned(),
            bytes: path.metadata()?.len(),
            path,
            kind,
            wrapper,
            types,
            _copy: copy,
        }))
    }
}

/// An input's name, which is that of its file or directory unless it is given, and its path.
fn named(argument: &Path) -> (String, &Path) {
    let given = argument
        .to_str()
        .and_then(|text| text.split_once('='))
        .filter(|(name, _)| name.chars().all(|c| c.is_alphanumeric() || c == '_'));
    match given.filter(|(name, _)| !name.is_empty() && !argument.exists() && !["dt", "hour"].contains(name)) {
        Some((name, path)) => (name.to_owned(), Path::new(path)),
        None if argument == "-" => ("stdin".to_owned(), argument),
        None => {
            let mut parts = argument.iter().rev().map(|part| part.to_string_lossy());
            let last = parts.find(|part| !part.contains(['*', '?', '['])).unwrap_or("input".into());
            (last.split('.').next().unwrap_or_default().to_owned(), argument)
        }
    }
}

/// A file that reports what is read from it.
pub(crate) struct Counted(pub(crate) File, pub(crate) Arc<Progress>);

impl Read for Counted {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.0.read(buffer).inspect(|bytes| _ = self.1.done.fetch_add(*bytes as u64, Relaxed))
    }
}
