//! Reading a table: which files it has, and their rows.

use std::collections::{BTreeSet, HashMap};
use std::ops::RangeInclusive;
use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, AsArray, BooleanArray, ListArray, MapArray, RecordBatch, RecordBatchOptions,
    StructArray, new_null_array,
};
use arrow::compute::{cast, filter_record_batch};
use arrow::datatypes::{DataType, Field, Fields, Int64Type};
use arrow::error::ArrowError;
use lancer_files::{Batches, ParquetFile, RangedFile, edited, file_name};
use lancer_tasks::blocking;

use crate::commit::MAX_ENTRIES;
use crate::manifest::{DATA, Manifest, POSITION_DELETES};
use crate::partition::DAY_US;
use crate::schema::id_of;
use crate::storage::Storage;
use crate::{DataFile, Error, Result, Schema, Table, unreadable};

/// The most rows that other writers may have deleted by position. Each takes 8 bytes.
const MAX_DELETED_ROWS: usize = 20_000_000;

/// A data file of a snapshot.
#[derive(Debug, Clone)]
pub struct LiveFile {
    /// The file's manifest entry.
    pub file: DataFile,
    pub(crate) manifest: Arc<str>,
}

/// A table's files as of one snapshot.
#[derive(Debug)]
pub struct Scan {
    /// Its data files, sorted by URL.
    pub files: Vec<LiveFile>,
    /// The table's schema at the time of the scan.
    pub schema: Schema,
    /// The URLs of its manifests.
    pub(crate) manifests: BTreeSet<String>,
    /// By a data file's URL: the positions of its deleted rows, in order.
    deleted: HashMap<String, Arc<Vec<i64>>>,
    storage: Storage,
}

impl Table {
    /// Lists the table's files, with statistics for the columns that have these ids.
    pub async fn scan(&mut self, ids: &[i32]) -> Result<Scan> {
        self.scan_some(ids, |_| true).await
    }

    /// Like `scan`, but skips the manifests whose partitions show that the column `time` has no value in a range.
    pub async fn scan_during(
        &mut self,
        ids: &[i32],
        time: i32,
        times_us: &RangeInclusive<i64>,
    ) -> Result<Scan> {
        let days = times_us.start().div_euclid(DAY_US)..=times_us.end().div_euclid(DAY_US);
        let specs = self.metadata.partition_specs.iter();
        let fields =
            HashMap::<_, _>::from_iter(specs.filter_map(|spec| Some((spec.spec_id, spec.day_of(time)?))));
        self.scan_some(ids, |manifest| {
            fields.get(&manifest.spec_id).is_none_or(|at| manifest.may_have(*at, &days))
        })
        .await
    }

    /// Like `scan`, for only the small manifests, which are the latest. This does not get slower as the table grows.
    pub async fn scan_latest(&mut self, ids: &[i32]) -> Result<Scan> {
        self.scan_some(ids, |manifest| manifest.live_files() < MAX_ENTRIES as i64 / 2).await
    }

    /// Lists the files of all its snapshots, to be read with the rows that other writers have deleted. A file that the
    /// current snapshot lacks is listed with no `rows`, and may have been deleted.
    pub async fn scan_history(&mut self) -> Result<Scan> {
        let mut scan = self.scan(&[]).await?;
        let mut older = self.reach(self.metadata.snapshots.iter().collect(), true).await?;
        scan.files.iter().for_each(|live| _ = older.remove(&live.file.path));
        // A file of position deletes has none of the table's columns, and so no rows of any channel.
        let listed = |path| LiveFile { file: DataFile { path, ..DataFile::default() }, manifest: "".into() };
        scan.files.extend(older.into_iter().filter(|url| url.ends_with(".parquet")).map(listed));
        Ok(Scan { deleted: HashMap::new(), ..scan })
    }

    async fn scan_some(&mut self, ids: &[i32], is_wanted: impl Fn(&Manifest) -> bool) -> Result<Scan> {
        let (manifests, mut files) = (self.current_manifests().await?, Vec::new());
        let mut deleted = HashMap::<_, Vec<_>>::new();
        for manifest in manifests.iter().filter(|manifest| manifest.content != DATA || is_wanted(manifest)) {
            let url = Arc::<str>::from(manifest.path.as_str());
            for mut entry in self.entries(manifest).await? {
                if !entry.file.format.eq_ignore_ascii_case("parquet") {
                    return Err(Error::Lasting(format!(
                        "the table has {} files, and Lancer reads only Parquet",
                        entry.file.format
                    )));
                }
                match entry.file.content {
                    DATA => {
                        entry.file.keep_only(ids);
                        files.push(LiveFile { file: entry.file, manifest: url.clone() });
                    }
                    POSITION_DELETES => self.read_deletes(&entry.file, &mut deleted).await?,
                    _ => {
                        return Err(Error::Lasting(
                            "the table has equality deletes, which Lancer cannot read; compact it first"
                                .into(),
                        ));
                    }
                }
            }
        }
        files.sort_by(|a, b| a.file.path.cmp(&b.file.path));
        let sorted = |(url, mut rows): (String, Vec<i64>)| {
            rows.sort_unstable();
            (url, rows.into())
        };
        Ok(Scan {
            files,
            schema: self.metadata.schema().clone(),
            manifests: manifests.into_iter().map(|manifest| manifest.path).collect(),
            deleted: deleted.into_iter().map(sorted).collect(),
            storage: self.storage.clone(),
        })
    }

    async fn read_deletes(&self, file: &DataFile, deleted: &mut HashMap<String, Vec<i64>>) -> Result<()> {
        if deleted.values().map(Vec::len).sum::<usize>() + file.rows as usize > MAX_DELETED_ROWS {
            return Err(Error::Lasting(format!(
                "the table has over {MAX_DELETED_ROWS} deleted rows; compact it first"
            )));
        }
        let (opened, mut all, storage) =
            (self.storage.open(&file.path).await?, std::mem::take(deleted), self.storage.clone());
        let read = move || {
            for batch in ParquetFile::open(opened)?.read(|field| field.name() != "row")? {
                let batch = batch?;
                let urls = batch.column_by_name("file_path").and_then(|urls| urls.as_string_opt::<i32>());
                let rows = batch.column_by_name("pos").and_then(|rows| rows.as_primitive_opt::<Int64Type>());
                let (urls, rows) = urls
                    .zip(rows)
                    .ok_or_else(|| unreadable("delete files", "`file_path` or `pos` is absent"))?;
                for (url, row) in urls.iter().flatten().zip(rows.values()) {
                    all.entry(storage.present_url(url)).or_default().push(*row);
                }
            }
            Result::Ok(all)
        };
        *deleted = blocking(read).await?;
        Ok(())
    }
}

impl Scan {
    /// Whether another writer has deleted some of a file's rows.
    pub fn has_deletes(&self, file: &DataFile) -> bool {
        self.deleted.contains_key(&file.path)
    }

    /// Opens a file to read only parts of it. It blocks.
    pub fn open_ranged(&self, file: &DataFile) -> Result<RangedFile> {
        Ok(self.storage.open_ranged(&file.path)?)
    }

    /// Whether a file with these columns can be read by their names, with no row left out. If not, use [`read`](Self::read).
    pub fn is_plain(&self, file: &DataFile, stored: &Fields) -> bool {
        !self.has_deletes(file) && has_same_names(stored, self.schema.to_arrow().fields())
    }

    /// A file's rows that have not been deleted, with those of the table's top-level columns that `is_wanted` chooses.
    pub async fn read(&self, file: &DataFile, is_wanted: impl Fn(&str) -> bool) -> Result<Batches> {
        let wanted = Vec::from_iter(
            self.schema.fields.iter().filter(|field| is_wanted(&field.name)).map(|field| field.to_arrow()),
        );
        let (opened, schema) =
            (self.storage.open(&file.path).await?, Arc::new(arrow::datatypes::Schema::new(wanted)));
        let damaged = |error| Error::Passing(format!("{} cannot be read: {error}", file_name(&file.path)));
        let stored = blocking(move || ParquetFile::open(opened)).await.map_err(damaged)?;
        let batches = stored.read(|field| schema.fields().iter().any(|wanted| is_column(field, wanted)))?;
        let (deleted, mut next_row) = (self.deleted.get(&file.path).cloned(), 0);
        Ok(edited(batches, move |batch| {
            let rows = batch.num_rows();
            let columns =
                project_members(batch.schema_ref().fields(), batch.columns(), schema.fields(), rows)?;
            let batch = RecordBatch::try_new_with_options(
                schema.clone(),
                columns,
                &RecordBatchOptions::new().with_row_count(Some(rows)),
            )?;
            next_row += rows as i64;
            let Some(deleted) = &deleted else { return Ok(batch) };
            let is_kept =
                (next_row - rows as i64..next_row).map(|row| Some(deleted.binary_search(&row).is_err()));
            filter_record_batch(&batch, &BooleanArray::from_iter(is_kept))
        }))
    }
}

/// Whether a stored field is the wanted column: by id, or by name in an imported file, which has no ids.
fn is_column(stored: &Field, wanted: &Field) -> bool {
    id_of(stored).map_or(stored.name() == wanted.name(), |id| Some(id) == id_of(wanted))
}

/// Whether no column has been renamed, dropped or made again since a file was written.
fn has_same_names(stored: &Fields, wanted: &Fields) -> bool {
    fn members(kind: &DataType) -> Option<&Fields> {
        match kind {
            DataType::Struct(members) => Some(members),
            DataType::List(item) | DataType::Map(item, _) => members(item.data_type()),
            _ => None,
        }
    }
    let wanted = HashMap::<_, _>::from_iter(wanted.iter().map(|field| (field.name(), field)));
    stored.iter().all(|field| {
        wanted.get(field.name()).is_some_and(|wanted| {
            is_column(field, wanted)
                && members(field.data_type())
                    .zip(members(wanted.data_type()))
                    .is_none_or(|(a, b)| has_same_names(a, b))
        })
    })
}

fn project_members(
    stored: &Fields,
    values: &[ArrayRef],
    wanted: &Fields,
    rows: usize,
) -> std::result::Result<Vec<ArrayRef>, ArrowError> {
    let member = |field: &Arc<Field>| match stored.iter().position(|stored| is_column(stored, field)) {
        Some(at) => project(&values[at], field.data_type()),
        None => Ok(new_null_array(field.data_type(), rows)),
    };
    wanted.iter().map(member).collect()
}

/// Stored values as a column of the table: members are matched by id, and numbers are widened.
fn project(values: &ArrayRef, to: &DataType) -> std::result::Result<ArrayRef, ArrowError> {
    let nulls = values.nulls().cloned();
    Ok(match (values.data_type(), to) {
        (DataType::Struct(stored), DataType::Struct(wanted)) => {
            let members = project_members(stored, values.as_struct().columns(), wanted, values.len())?;
            Arc::new(StructArray::try_new_with_length(wanted.clone(), members, nulls, values.len())?)
        }
        (DataType::List(_), DataType::List(item)) => {
            let list = values.as_list::<i32>();
            Arc::new(ListArray::try_new(
                item.clone(),
                list.offsets().clone(),
                project(list.values(), item.data_type())?,
                nulls,
            )?)
        }
        (DataType::Map(..), DataType::Map(entry, _)) => {
            let (map, entries) = (values.as_map(), Arc::new(values.as_map().entries().clone()) as ArrayRef);
            let entries = project(&entries, entry.data_type())?.as_struct().clone();
            Arc::new(MapArray::try_new(entry.clone(), map.offsets().clone(), entries, nulls, false)?)
        }
        _ => cast(values, to)?,
    })
}
