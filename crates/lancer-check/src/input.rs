//! Finding the files that the arguments name.

use std::collections::BTreeSet;
use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};

use lancer_decode::AvroFile;
use lancer_framing::{Decoding, InputError, Wrapper};
use lancer_model::{Format, KnownType};
use tempfile::NamedTempFile;

use crate::format::{Kind, extension};
use crate::{Error, Options, Partition, Result, lock, sheet};

const DATA_EXTENSIONS: [&str; 11] =
    ["avro", "json", "ndjson", "jsonl", "csv", "tsv", "psv", "parquet", "pq", "log", "txt"];
const MAX_WARNINGS: usize = 30;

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
    /// The file's name in messages.
    pub(crate) name: String,
    pub(crate) path: PathBuf,
    pub(crate) bytes: u64,
    pub(crate) kind: Kind,
    pub(crate) wrapper: Wrapper,
    /// The file's known column types, by key path.
    pub(crate) types: Vec<KnownType>,
    pub(crate) partition: Partition,
    pub(crate) decoding: Decoding,
    /// A pipe can be read only once, so it is copied here.
    _copy: Option<NamedTempFile>,
}

impl Source {
    /// The names of the columns that its header or its footer has.
    pub(crate) fn names(&self) -> impl Iterator<Item = &str> {
        let sheet = if let Kind::Csv(sheet) = &self.kind { Some(sheet) } else { None };
        sheet
            .into_iter()
            .flat_map(|sheet| sheet.names())
            .chain(self.types.iter().map(|(keys, _)| keys[0].as_str()))
    }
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
        let (mut inputs, mut seen) = (Self::new(options, progress), BTreeSet::new());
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
                    inputs.add(&input, &name, path)?;
                }
            }
            inputs.names.extend(Some(input).filter(|input| !inputs.names.contains(input)));
        }
        inputs.settle()
    }

    pub(crate) fn new(options: Options, progress: Arc<Progress>) -> Self {
        Self { sources: Vec::new(), names: Vec::new(), options, progress, warnings: Mutex::default() }
    }

    /// Adds a file, unless it is blank. `name` is the file's name in messages.
    pub(crate) fn add(&mut self, input: &str, name: &str, path: PathBuf) -> Result<()> {
        let source =
            self.inspect(input, name, path).map_err(|error| Error(format!("cannot read {name}: {error}")))?;
        self.sources.extend(source);
        Ok(())
    }

    /// Decides what depends on all the files together, once they have been added.
    pub(crate) fn settle(mut self) -> Result<Self> {
        let mut sources = std::mem::take(&mut self.sources);
        let mut sheets = Vec::new();
        for Source { name, kind, .. } in &mut sources {
            if let Kind::Csv(sheet) = kind {
                sheet.notes().for_each(|note| self.warn(format!("{name}: {note}")));
                sheets.push((name.as_str(), &mut **sheet));
            }
        }
        sheet::settle(&mut sheets, &self.options, &|warning| self.warn(warning)).map_err(Error)?;
        let partitions = Partition::of_all(sources.iter().map(|source| source.path.as_path()));
        for (source, mut partition) in sources.iter_mut().zip(partitions) {
            if let Kind::Csv(sheet) = &source.kind {
                source.types = sheet.types(self.options.is_sent);
            }
            let is_wanted = |key: &str| match source.kind {
                // The warehouse's `dt` and `hour` only repeat `_time`.
                Kind::Parquet { is_lancers: true } if ["dt", "hour"].contains(&key) => {
                    !self.options.is_sent && self.options.names(key)
                }
                Kind::Events(Format::Json) | Kind::Csv(_) | Kind::Parquet { .. } | Kind::Avro => true,
                Kind::Events(_) => false,
            };
            partition
                .retain(|key| is_wanted(key) && source.names().all(|own| !own.eq_ignore_ascii_case(key)));
            source.types.extend(partition.types().filter(|_| !self.options.is_sent));
            source.partition = partition;
            self.note_encoding(source);
        }
        Ok(Self { sources, ..self })
    }

    pub(crate) fn note_encoding(&self, source: &Source) {
        source
            .decoding
            .warning(&source.name, "--encoding")
            .into_iter()
            .for_each(|warning| self.warn(warning));
    }

    /// Returns the files of the named input, or of all inputs.
    pub(crate) fn sources_of(&self, input: Option<&str>) -> Vec<&Source> {
        self.sources.iter().filter(|source| input.is_none_or(|input| input == source.input)).collect()
    }

    /// Takes the warnings about the inputs that have not been shown yet.
    pub fn take_warnings(&self) -> Vec<String> {
        std::mem::take(&mut lock(&self.warnings))
    }

    pub(crate) fn warn(&self, warning: String) {
        let mut warnings = lock(&self.warnings);
        let warning =
            if warnings.len() < MAX_WARNINGS { warning } else { "further warnings are not shown".to_owned() };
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
                "an input must be a file, a directory, a glob, or the URL of S3, HDFS, a Hive metastore or a database",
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

    /// Adds a file, or the data files in and below a directory. Names that start with `.` or `_` are not data.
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
                self.warn(format!(
                    "skipping {}, which does not look like a data file; give its path to read it",
                    path.display()
                ));
            }
        }
        Ok(())
    }

    fn inspect(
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
        let (bytes, decoding) = (path.metadata()?.len(), Decoding::new(self.options.csv.encoding));
        let open = || decoding.text_of(Counted(File::open(&path)?, Arc::clone(&self.progress)));
        self.progress.done.store(self.progress.total.fetch_add(bytes, Relaxed), Relaxed);
        let Some((mut kind, wrapper)) = Kind::of(&path, &open, format, &self.options)? else {
            return Ok(None);
        };
        let types = match &mut kind {
            Kind::Parquet { is_lancers } => {
                let types;
                (types, *is_lancers) = crate::parquet::types(&path)?;
                types
            }
            Kind::Csv(_) => Vec::new(),
            Kind::Events(format) => {
                format.columns().iter().map(|(name, kind)| (vec![name.to_string()], *kind)).collect()
            }
            Kind::Avro => AvroFile::open(Box::new(io::BufReader::new(File::open(&path)?)))
                .and_then(|file| file.types())
                .map_err(io::Error::other)?,
        };
        Ok(Some(Source {
            input: input.to_owned(),
            name: name.to_owned(),
            bytes,
            decoding,
            partition: Partition::default(),
            path,
            kind,
            wrapper,
            types,
            _copy: copy,
        }))
    }
}

/// Splits an argument into an input's name and path. The name defaults to the file's or directory's name.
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

/// A file that adds the bytes read from it to the progress.
pub(crate) struct Counted(pub(crate) File, pub(crate) Arc<Progress>);

impl Read for Counted {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.0.read(buffer).inspect(|bytes| _ = self.1.done.fetch_add(*bytes as u64, Relaxed))
    }
}
