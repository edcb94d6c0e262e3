//! Reads the sinks as an outsider would: every file that is not hidden, with no help from the catalog.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, File};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use arrow::array::AsArray;
use arrow::datatypes::Int64Type;
use parquet::arrow::ProjectionMask;
use parquet::arrow::arrow_reader::ParquetRecordBatchReaderBuilder;
use walkdir::WalkDir;

use super::plan::Plan;

pub type Ids = BTreeSet<u64>;

/// What the sinks have been seen to hold.
#[derive(Default)]
pub struct Sightings {
    /// The events of each hour that had its `_SUCCESS`.
    marked: BTreeMap<PathBuf, Ids>,
}

impl Sightings {
    /// The events of each sink. At any moment, each file is whole, no event is there twice, and an hour that
    /// was ever marked has not changed.
    pub fn look(&mut self, data_dir: &Path, plan: &Plan) -> Result<BTreeMap<String, Ids>> {
        let mut sinks = BTreeMap::<_, Ids>::new();
        for (name, dir) in plan.sinks(data_dir) {
            let (all, mut hours) = (sinks.entry(name).or_default(), BTreeMap::<_, Ids>::new());
            let is_shown =
                |entry: &walkdir::DirEntry| !entry.file_name().to_string_lossy().starts_with(['_', '.']);
            for entry in WalkDir::new(&dir).sort_by_file_name().into_iter().filter_entry(is_shown).flatten() {
                let path = entry.path();
                if entry.file_type().is_dir() {
                    hours.insert(path.to_owned(), Ids::new());
                    continue;
                }
                for id in read(path, plan.has_transform())
                    .with_context(|| format!("{} is not whole", path.display()))?
                {
                    ensure!(all.insert(id), "event {id} is there twice, once in {}", path.display());
                    hours.entry(path.with_file_name("")).or_default().insert(id);
                }
            }
            for (hour, ids) in hours.iter().filter(|(hour, _)| hour.join("_SUCCESS").exists()) {
                self.marked.entry(hour.clone()).or_insert_with(|| ids.clone());
            }
            for (hour, marked) in self.marked.iter().filter(|(hour, _)| hour.starts_with(&dir)) {
                ensure!(
                    hours.get(hour) == Some(marked),
                    "{} has changed since it was marked",
                    hour.display()
                );
            }
        }
        Ok(sinks)
    }
}

fn read(path: &Path, is_transformed: bool) -> Result<Vec<u64>> {
    #[derive(serde::Deserialize)]
    struct Row {
        id: u64,
        next: Option<u64>,
        padding: Option<serde::de::IgnoredAny>,
    }
    let mut rows = Vec::new();
    if path.extension() == Some("ndjson".as_ref()) {
        for line in fs::read_to_string(path)?.lines() {
            rows.push(serde_json::from_str::<Row>(line)?);
        }
    } else {
        let reader = ParquetRecordBatchReaderBuilder::try_new(File::open(path)?)?;
        let padding = reader.schema().column_with_name("padding").map(|_| serde::de::IgnoredAny);
        let numbers = ProjectionMask::columns(reader.parquet_schema(), ["id", "next"]);
        for batch in reader.with_projection(numbers).build()? {
            let batch = batch?;
            let number =
                |name, row| Some(batch.column_by_name(name)?.as_primitive::<Int64Type>().value(row) as u64);
            rows.extend((0..batch.num_rows()).map(|row| Row {
                id: number("id", row).unwrap_or(0),
                next: number("next", row),
                padding,
            }));
        }
    }
    ensure!(!rows.is_empty(), "it is empty");
    let is_right =
        |row: &Row| (row.next == Some(row.id + 1), row.padding.is_none()) == (is_transformed, is_transformed);
    ensure!(rows.iter().all(is_right), "a row is not as its transform should leave it");
    Ok(rows.iter().map(|row| row.id).collect())
}
