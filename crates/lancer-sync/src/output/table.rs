//! An output that is an Iceberg table. One commit adds a run's files, takes away those that they replace, and sets the state.

use std::fs::File;
use std::path::Path;

use arrow::array::RecordBatch;
use arrow::compute::cast;
use arrow::datatypes::SchemaRef;
use lancer_files::{Draft, Encodings, ParquetFile, ParquetWriter};
use lancer_iceberg::{Address, Change, DataFile, Expiry, Layout, Operation, Outcome, Scan, Spec, Table};
use lancer_tasks::blocking;

use super::state::State;
use crate::{Error, Result};

const PROPERTY: &str = "lancer.sync";
const SIGNATURE: &str = "From lancer sync";
/// Few snapshots are kept, because each may be a whole copy of the source.
const SNAPSHOTS: Expiry = Expiry { kept: 10, since_ms: i64::MIN };
const MAX_ATTEMPTS: usize = 20;

pub(super) struct TableOutput {
    address: Address,
    /// The table and its files when the run began, if it existed.
    pub(super) found: Option<(Table, Scan)>,
}

/// What a run has made.
pub(super) struct Run {
    pub(super) columns: SchemaRef,
    /// Local files, with the database's own types.
    pub(super) drafts: Vec<(String, Draft)>,
    pub(super) window: Vec<u8>,
}

fn state_of(table: &Table) -> Result<Option<State>> {
    table.metadata().properties.get(PROPERTY).map(|json| State::parse(json.as_bytes())).transpose()
}

pub(super) fn window_url(table: &Table, name: &str) -> String {
    table.url(&format!("metadata/{name}"))
}

/// Copies a local file's rows into a file of the table. It blocks.
fn convert(from: &Path, to: File, columns: &SchemaRef) -> std::io::Result<()> {
    let mut writer = ParquetWriter::new(to, columns.clone(), Encodings::Plain)?;
    for batch in ParquetFile::open(File::open(from)?)?.read(|_| true)? {
        let batch = batch?;
        let column =
            |field: &std::sync::Arc<arrow::datatypes::Field>| match batch.column_by_name(field.name()) {
                Some(values) => cast(values, field.data_type()),
                None => Ok(arrow::array::new_null_array(field.data_type(), batch.num_rows())),
            };
        let arrays = columns.fields().iter().map(column).collect::<std::result::Result<_, _>>();
        writer.gather(
            arrays
                .and_then(|arrays| RecordBatch::try_new(columns.clone(), arrays))
                .map_err(std::io::Error::other)?,
        )?;
    }
    writer.finish()
}

impl TableOutput {
    pub(super) async fn open(address: Address, scratch: &Path) -> Result<(Self, Option<State>)> {
        let Some(mut table) = address.open(scratch).await? else {
            return Ok((Self { address, found: None }, None));
        };
        let (scan, last) = (table.scan(&[]).await?, state_of(&table)?);
        if last.is_none() && !scan.files.is_empty() {
            return Err(Error(
                "the table has rows that no `lancer sync` wrote; sync into a new or empty table".into(),
            ));
        }
        Ok((Self { address, found: Some((table, scan)) }, last))
    }

    /// Commits a run's files in place of those that `state` says to delete.
    pub(super) async fn commit(
        self,
        run: Run,
        mut state: State,
        last: Option<&State>,
        scratch: &Path,
    ) -> Result<()> {
        let (wanted, writer) = (run.columns.fields(), format!("part-{}", state.run));
        let mut table =
            self.address.open_to_write((wanted, SIGNATURE), Default::default(), writer, scratch).await?;
        let scan = match self.found {
            Some((_, scan)) => scan,
            None => table.scan(&[]).await?,
        };
        let layout = Layout::new(table.metadata(), wanted, SIGNATURE)?;
        let (spec, mut added) = (Spec::of(table.metadata(), &layout.schema, None, &[]), Vec::new());
        for (name, local) in run.drafts {
            let (path, columns, spec) = (format!("data/{name}"), layout.schema.to_arrow(), spec.clone());
            let (url, drafts) = (table.url(&path), table.drafts());
            let copy = move || {
                let (file, draft) = drafts(&path)?;
                convert(local.local_path(), file, &columns)?;
                Result::Ok((DataFile::new(url, File::open(draft.local_path())?, &spec)?, draft))
            };
            let (file, draft) = blocking(copy).await?;
            if file.rows > 0 {
                draft.keep().await?;
                added.push(file);
            }
        }
        if let Some(cursor) = &state.cursor {
            table.put(&window_url(&table, &cursor.window), run.window).await?;
        }
        let replaced = std::collections::BTreeSet::from_iter(std::mem::take(&mut state.delete));
        let removed = Vec::from_iter(scan.files.iter().filter(|live| replaced.contains(&live.file.path)));
        let change = Change {
            operation: if removed.is_empty() { Operation::Append } else { Operation::Overwrite },
            layout: Some(&layout),
            spec: Some((&spec, false)),
            added: &added,
            removed: Some((&scan, removed)),
            properties: [(PROPERTY.to_owned(), serde_json::json!(state).to_string())].into(),
            expiry: Some(SNAPSHOTS),
            ..Change::default()
        };
        for _ in 0..MAX_ATTEMPTS {
            State::require_unchanged(state_of(&table)?.as_ref(), last)?;
            match table.commit(&change).await? {
                Outcome::Done => return tidy(&mut table, &state.run).await,
                Outcome::Overtaken => table.refresh().await?,
                Outcome::Outdated => break,
            }
        }
        Err(Error(
            "another program has changed the table meanwhile, so nothing was published; run it again".into(),
        ))
    }
}

/// Deletes the files of earlier runs that no snapshot needs.
async fn tidy(table: &mut Table, run: &str) -> Result<()> {
    let window = format!("_sync-{run}.window");
    let is_earlier = |name: &str| {
        let own = name.strip_prefix("part-").or(name.strip_prefix("_sync-"));
        own.is_some_and(|own| own.get(..run.len()).is_some_and(|own| own <= run)) && name != window
    };
    for url in table.orphans(is_earlier).await? {
        table.delete(&url).await?;
    }
    Ok(())
}
