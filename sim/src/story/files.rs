//! Reads the sinks as an outsider would: every file that is not hidden, with no help from the catalog.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, File};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use arrow::array::{Array, AsArray};
use arrow::datatypes::{Float64Type, Int64Type};
use lancer_files::{ParquetFile, Store};
use lancer_iceberg::{Address, Table};
use parquet::arrow::ProjectionMask;
use parquet::arrow::arrow_reader::ParquetRecordBatchReaderBuilder;
use walkdir::WalkDir;

use super::block_on;
use super::plan::{Plan, TABLE};
use super::producer::has_rare_column;

pub type Ids = BTreeSet<u64>;

/// What the sinks have been seen to hold.
#[derive(Default)]
pub struct Sightings {
    /// The events of each hour that had its `_SUCCESS`.
    marked: BTreeMap<PathBuf, Ids>,
}

impl Sightings {
    /// The events of each sink. At any moment, each file is whole, no event is there twice, an hour that was ever
    /// marked has not changed but for erasures, and the first file's types round no value of the others.
    pub fn look(&mut self, data_dir: &Path, plan: &Plan) -> Result<BTreeMap<String, Ids>> {
        let mut sinks = BTreeMap::<_, Ids>::new();
        for (name, dir) in plan.sinks(data_dir) {
            if name == TABLE {
                sinks.insert(name, read_table(&dir).context("the table is not whole")?);
                continue;
            }
            let numbers = lists_of_numbers(&dir)?;
            let is_rounded = |name: &String| numbers[0].get(name) == Some(&Numbers::Whole);
            for (name, _) in numbers.iter().flatten().filter(|(_, numbers)| **numbers == Numbers::Fractions) {
                ensure!(
                    !is_rounded(name),
                    "the first file of {} would round the values of {name}",
                    dir.display()
                );
            }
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
                    hours
                        .entry(path.with_file_name(""))
                        .or_default()
                        .extend((!plan.is_erased(id)).then_some(id));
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

/// What a file has in a column.
#[derive(Debug, PartialEq, Eq)]
enum Numbers {
    Whole,
    /// Whole numbers, in a column of floats.
    Widened,
    Fractions,
}

/// The lists of each Parquet file of a directory, in the order of their paths. Those are the columns that widen.
fn lists_of_numbers(dir: &Path) -> Result<Vec<BTreeMap<String, Numbers>>> {
    let mut files = Vec::new();
    for entry in WalkDir::new(dir).sort_by_file_name().into_iter().flatten() {
        if entry.path().extension() == Some("parquet".as_ref()) {
            let columns = files.push_mut(BTreeMap::new());
            for batch in
                ParquetFile::open(File::open(entry.path())?)?.read(|field| field.data_type().is_nested())?
            {
                let batch = batch?;
                for (field, lists) in batch.schema_ref().fields().iter().zip(batch.columns()) {
                    let numbers = match lists.as_list::<i32>().values().as_primitive_opt::<Float64Type>() {
                        None => Numbers::Whole,
                        Some(floats) if floats.iter().flatten().any(|float| float.fract() != 0.0) => {
                            Numbers::Fractions
                        }
                        Some(_) => Numbers::Widened,
                    };
                    columns.insert(field.name().clone(), numbers);
                }
            }
        }
    }
    Ok(files)
}

/// Fails if two files of a sink's directory have different types for a column.
pub fn have_one_type(data_dir: &Path, plan: &Plan) -> Result<()> {
    for (sink, dir) in plan.sinks(data_dir).into_iter().filter(|(sink, _)| sink != TABLE) {
        let mut are_whole = BTreeMap::new();
        for (name, numbers) in lists_of_numbers(&dir)?.into_iter().flatten() {
            let is_whole = numbers == Numbers::Whole;
            ensure!(
                *are_whole.entry(name.clone()).or_insert(is_whole) == is_whole,
                "the files of sink {sink} have two types for {name}"
            );
        }
    }
    Ok(())
}

async fn open_table(dir: &Path) -> Result<Option<Table>> {
    let store = Store::open(&dir.to_string_lossy(), dir, &BTreeMap::new())?;
    Ok(Address::Directory(store, BTreeMap::new()).open(dir).await?)
}

/// The events of a table's current snapshot. Each must have the numbers that it was sent with.
fn read_table(dir: &Path) -> Result<Ids> {
    block_on(async {
        let (mut all, Some(mut table)) = (Ids::new(), open_table(dir).await?) else { return Ok(Ids::new()) };
        let scan = table.scan(&[]).await?;
        for live in &scan.files {
            for batch in scan.read(&live.file, |name| name != "padding").await? {
                let batch = batch?;
                let lists =
                    Vec::from_iter(batch.columns().iter().filter_map(|values| values.as_list_opt::<i32>()));
                for (row, id) in batch["id"].as_primitive::<Int64Type>().values().iter().enumerate() {
                    ensure!(all.insert(*id as u64), "event {id} is there twice");
                    let has_number =
                        lists.iter().any(|lists| lists.is_valid(row) && lists.value(row).is_valid(0));
                    ensure!(has_number == has_rare_column(*id as u64), "event {id} has lost a value");
                }
            }
        }
        Ok(all)
    })
}

/// A table's data files and manifests that no snapshot needs.
pub fn orphans(dir: &Path) -> Result<BTreeSet<String>> {
    let is_own = |name: &str| name.contains(".parquet") || name.contains(".avro");
    block_on(async { Ok(open_table(dir).await?.context("there is no table")?.orphans(is_own).await?) })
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
