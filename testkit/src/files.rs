//! Reads what Lancer has written, as another program would.

use std::fs::{self, File};
use std::path::Path;

use arrow::json::ArrayWriter;
use parquet::arrow::arrow_reader::ParquetRecordBatchReaderBuilder;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use serde_json::Value;

/// For a test with more connections than the usual soft limit of this process allows.
pub fn allow_many_open_files() {
    let files = getrlimit(Resource::Nofile);
    _ = setrlimit(Resource::Nofile, Rlimit { current: Some(files.maximum.unwrap_or(10_240)), ..files });
}

/// The relative paths of the files below a directory, sorted.
pub fn files_under(dir: &Path) -> Vec<String> {
    let mut files = Vec::new();
    for entry in fs::read_dir(dir).into_iter().flatten().flatten() {
        let name = entry.file_name().into_string().unwrap();
        if entry.path().is_dir() {
            files.extend(files_under(&entry.path()).into_iter().map(|below| format!("{name}/{below}")));
        } else {
            files.push(name);
        }
    }
    files.sort();
    files
}

/// Every row of the Parquet files below a directory, without its nulls.
pub fn parquet_rows(dir: impl AsRef<Path>) -> Vec<Value> {
    let paths = files_under(dir.as_ref()).into_iter().filter(|path| path.ends_with(".parquet"));
    paths.flat_map(|path| rows_of(File::open(dir.as_ref().join(path)).unwrap())).collect()
}

/// Every row of one Parquet file, without its nulls.
pub fn rows_of(file: File) -> Vec<Value> {
    let mut writer = ArrayWriter::new(Vec::new());
    let batches = ParquetRecordBatchReaderBuilder::try_new(file).unwrap().build().unwrap();
    batches.for_each(|batch| writer.write(&batch.unwrap()).unwrap());
    writer.finish().unwrap();
    serde_json::from_slice(&writer.into_inner()).unwrap()
}
