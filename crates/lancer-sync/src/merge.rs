//! Merging by key: the old versions of changed rows, and rows that have been deleted, are taken out of the output's files.

use arrow::array::{AsArray, BooleanArray, RecordBatch};
use arrow::compute::{cast, filter_record_batch};
use arrow::datatypes::DataType;
use arrow::error::ArrowError;
use lancer_files::Draft;
use lancer_tasks::blocking;
use xxhash_rust::xxh3::xxh3_64_with_seed;

use crate::files::Files;
use crate::output::Output;
use crate::{Error, Result};

/// The most keys to hold in memory. Each takes 16 bytes.
const MAX_KEYS: usize = 200_000_000;

/// Hashes each row's values in some columns. Values are hashed as text, so that the hash survives a change of integer type.
pub(crate) fn fingerprints(batch: &RecordBatch, columns: &[usize], seed: u64) -> Result<Vec<u64>> {
    let mut all = vec![seed; batch.num_rows()];
    for values in columns.iter().map(|at| batch.column(*at)) {
        let values =
            if values.data_type().is_temporal() { cast(values, &DataType::Int64)? } else { values.clone() };
        let values = match values.data_type() {
            DataType::Binary => values,
            _ => cast(&cast(&values, &DataType::Utf8)?, &DataType::Binary)?,
        };
        for (hash, value) in all.iter_mut().zip(values.as_binary::<i32>()) {
            *hash = xxh3_64_with_seed(value.unwrap_or_default(), *hash ^ u64::from(value.is_none()));
        }
    }
    Ok(all)
}

/// The keys of some rows, as hashes that are too long to collide.
#[derive(Debug, Default)]
pub(crate) struct Keys(Vec<u128>);

fn keys_of(batch: &RecordBatch, key: &[String]) -> Result<Vec<u128>> {
    let position = |name: &String| {
        batch.schema_ref().fields().iter().position(|field| field.name().eq_ignore_ascii_case(name))
    };
    let columns = key.iter().map(position).collect::<Option<Vec<_>>>();
    let columns = columns
        .ok_or_else(|| Error("a file of the output lacks a column of the key; --full replaces it".into()))?;
    let (high, low) = (fingerprints(batch, &columns, 0)?, fingerprints(batch, &columns, u64::MAX / 3)?);
    Ok(high.into_iter().zip(low).map(|(high, low)| u128::from(high) << 64 | u128::from(low)).collect())
}

impl Keys {
    pub(crate) fn add(&mut self, batch: &RecordBatch, key: &[String]) -> Result<()> {
        self.0.extend(keys_of(batch, key)?);
        match self.0.len() {
            ..=MAX_KEYS => Ok(()),
            _ => Err(Error(format!(
                "over {MAX_KEYS} keys would have to be compared; use --full to replace the output instead of merging"
            ))),
        }
    }

    /// Sorts the keys for look-up, and returns whether they are all distinct.
    pub(crate) fn sort(&mut self) -> bool {
        self.0.sort_unstable();
        self.0.array_windows().all(|[a, b]| a != b)
    }

    fn has(&self, key: &u128) -> bool {
        self.0.binary_search(key).is_ok()
    }
}

/// Selects which of an output's rows to remove.
pub(crate) struct Merge {
    /// The names of the key's columns.
    pub(crate) key: Vec<String>,
    /// The keys of the rows that this run adds.
    pub(crate) changed: Keys,
    /// With `--deletes`: the keys of all rows in the database.
    pub(crate) live: Option<Keys>,
}

/// What a merge has made.
#[derive(Default)]
pub(crate) struct Merged {
    /// The files that have rows to remove, and drafts with their remaining rows.
    pub(crate) outdated: Vec<String>,
    pub(crate) drafts: Vec<(String, Draft)>,
    pub(crate) replaced: u64,
    pub(crate) deleted: u64,
}

impl From<ArrowError> for Error {
    fn from(error: ArrowError) -> Self {
        Self(error.to_string())
    }
}

impl Merge {
    fn is_deleted(&self, key: &u128) -> bool {
        self.live.as_ref().is_some_and(|live| !live.has(key))
    }

    /// Reads the key of every row of the output, and rewrites the files that need it.
    pub(crate) async fn run(self, output: &Output, scratch: &std::path::Path) -> Result<Merged> {
        let (merge, mut merged) = (std::sync::Arc::new(self), Merged::default());
        let files = if merge.changed.0.is_empty() && merge.live.is_none() {
            Vec::new()
        } else {
            output.files().await?
        };
        for (number, name) in files.into_iter().enumerate() {
            let keys = output
                .read(&name, |column| merge.key.iter().any(|name| name.eq_ignore_ascii_case(column)))
                .await?;
            let own = merge.clone();
            let count = move || {
                keys.into_iter().try_fold((0, 0), |(replaced, deleted), batch| {
                    let keys = keys_of(&batch?, &own.key)?;
                    let count =
                        |holds: &dyn Fn(&u128) -> bool| keys.iter().filter(|key| holds(key)).count() as u64;
                    Result::Ok((
                        replaced + count(&|key| own.changed.has(key)),
                        deleted + count(&|key| own.is_deleted(key)),
                    ))
                })
            };
            let (replaced, deleted) = blocking(count).await?;
            if replaced + deleted == 0 {
                continue;
            }
            // The new file keeps the old file's sort position, since some readers take their columns from the first file.
            let first_run = name.strip_prefix("part-").and_then(|rest| rest.split('-').next());
            let prefix = format!(
                "part-{}{}-r{number}",
                first_run.map_or(String::new(), |run| format!("{run}-")),
                output.run
            );
            let (rows, own, mut files) = (
                output.read(&name, |_| true).await?,
                merge.clone(),
                Files::new(output.drafts.clone(), scratch, prefix),
            );
            let rewrite = move || {
                for batch in rows {
                    let batch = batch?;
                    let stays = keys_of(&batch, &own.key)?
                        .into_iter()
                        .map(|key| Some(!own.changed.has(&key) && !own.is_deleted(&key)));
                    files.write(&filter_record_batch(&batch, &BooleanArray::from_iter(stays))?)?;
                }
                files.finish()
            };
            merged.drafts.extend(blocking(rewrite).await?);
            (merged.replaced, merged.deleted) = (merged.replaced + replaced, merged.deleted + deleted);
            merged.outdated.push(name);
        }
        Ok(merged)
    }
}
