//! Making a snapshot: its manifests, its list, and the commit that adds it.

use std::collections::{BTreeMap, BTreeSet};

use lancer_model::now_ms;
use lancer_tasks::blocking;
use serde_json::Map;

use crate::manifest::{Context, DATA, Entry, Manifest, Status};
use crate::metadata::{MAIN, Reference, Requirement, Snapshot, Update};
use crate::table::Keeper;
use crate::upkeep::Expiry;
use crate::{DataFile, Error, Layout, LiveFile, Result, Scan, Schema, Spec, Table};

/// This many manifests of about one size are merged into one. With [`MAX_ENTRIES`] that makes two levels, so an entry is
/// written three times, and a commit does not get slower as the table grows.
const FAN_IN: i64 = 20;
/// The most entries of a manifest that is written here.
pub(crate) const MAX_ENTRIES: usize = (FAN_IN * FAN_IN) as usize;
/// In the summary of each snapshot that is made here.
pub(crate) const ENGINE: (&str, &str) = ("engine-name", "lancer");

/// What a snapshot does, as its readers are told.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Default)]
pub enum Operation {
    /// It adds rows.
    #[default]
    Append,
    /// It has the same rows in other files.
    Replace,
    /// It removes rows, and may add others.
    Overwrite,
}

/// One commit.
#[derive(Default)]
pub struct Change<'a> {
    /// What it does.
    pub operation: Operation,
    /// The layout of the added files, unless they have only columns that the table had when it was scanned.
    pub layout: Option<&'a Layout>,
    /// The spec of added files, which the table gets if it lacks it, and whether to make it the table's default.
    pub spec: Option<(&'a Spec, bool)>,
    /// Files to add.
    pub added: &'a [DataFile],
    /// Files to remove, and the scan that found them.
    pub removed: Option<(&'a Scan, Vec<&'a LiveFile>)>,
    /// Properties to set. They go in the snapshot's summary too.
    pub properties: BTreeMap<String, String>,
    /// Whether to drop the manifests' entries for files removed earlier, which still hold their partition values.
    pub forgets: bool,
    /// Which older snapshots to expire.
    pub expiry: Option<Expiry>,
}

/// What became of a commit.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Outcome {
    /// It has taken effect.
    Done,
    /// Another commit came first. Refresh the table, and try the same change again.
    Overtaken,
    /// The change no longer fits: a removed file has gone or has new deletes, or a column has been replaced.
    Outdated,
}

/// A snapshot that is being made.
struct Making {
    id: i64,
    sequence: i64,
    schema: Schema,
    manifests: Vec<Manifest>,
}

impl Table {
    /// Tries a change once, on the table as it was last read.
    pub async fn commit(&mut self, change: &Change<'_>) -> Result<Outcome> {
        let base = &self.metadata;
        let mut requirements = vec![
            Requirement::Uuid { uuid: base.table_uuid.clone() },
            Requirement::Branch {
                r#ref: MAIN,
                snapshot_id: base.snapshot().map(|snapshot| snapshot.snapshot_id),
            },
            Requirement::Schema { current_schema_id: base.current_schema_id },
        ];
        let mut updates = Vec::new();
        let Some(schema) = self.change_schema(change, &mut requirements, &mut updates) else {
            return Ok(Outcome::Outdated);
        };
        if self.change_spec(change, &mut requirements, &mut updates).is_none() {
            return Ok(Outcome::Outdated);
        }
        let (id, sequence) = (fastrand::i64(1..), self.metadata.last_sequence_number + 1);
        let mut making = Making { id, sequence, schema, manifests: Vec::new() };
        if !self.carry_over(change, &mut making).await? {
            return Ok(Outcome::Outdated);
        }
        let added = |file: &DataFile| Entry {
            status: Status::Added,
            snapshot_id: id,
            sequence,
            file_sequence: Some(sequence),
            file: file.clone(),
        };
        for spec_id in BTreeSet::from_iter(change.added.iter().map(|file| file.spec_id)) {
            let files = Vec::from_iter(change.added.iter().filter(|file| file.spec_id == spec_id));
            for some in files.chunks(MAX_ENTRIES) {
                self.add_manifest(change, &mut making, some.iter().copied().map(added).collect()).await?;
            }
        }

        let snapshot = self.write_list(change, &making).await?;
        let (list, expired) = (snapshot.manifest_list.clone(), self.expired(change.expiry));
        let branch = || Map::from_iter([("type".to_owned(), "branch".into())]);
        let rest = self.metadata.refs.get(MAIN).map_or_else(branch, |main| main.rest.clone());
        updates.push(Update::AddSnapshot { snapshot });
        updates
            .push(Update::SetSnapshotRef { ref_name: MAIN, reference: Reference { snapshot_id: id, rest } });
        updates.extend((!expired.is_empty()).then_some(Update::RemoveSnapshots { snapshot_ids: expired }));
        updates.extend(
            (!change.properties.is_empty())
                .then(|| Update::SetProperties { updates: change.properties.clone() }),
        );
        updates.extend(self.storage.moved.clone().map(|(_, location)| Update::SetLocation { location }));
        let outcome = self.update(requirements, updates).await?;
        if outcome == Outcome::Done {
            self.manifests = (list, making.manifests);
        }
        Ok(outcome)
    }

    pub(crate) async fn update(
        &mut self,
        requirements: Vec<Requirement>,
        updates: Vec<Update>,
    ) -> Result<Outcome> {
        let committed = match &mut self.keeper {
            Keeper::Directory(directory) => directory.commit(&self.metadata, updates).await?,
            Keeper::Rest(rest) => {
                let removed = updates.iter().find_map(|update| match update {
                    Update::RemoveSnapshots { snapshot_ids } => Some(snapshot_ids.clone()),
                    _ => None,
                });
                match (rest.commit(requirements, updates).await, removed) {
                    // Apache's catalog may answer 400 if another writer has removed some of the snapshots first.
                    (Err(refusal @ Error::Lasting(_)), Some(removed)) => {
                        let now = rest.load().await?.map(|table| table.snapshots).unwrap_or_default();
                        if removed.iter().all(|id| now.iter().any(|snapshot| snapshot.snapshot_id == *id)) {
                            return Err(refusal);
                        }
                        None
                    }
                    (outcome, _) => outcome?,
                }
            }
        };
        let Some(metadata) = committed else { return Ok(Outcome::Overtaken) };
        self.metadata = metadata;
        self.note_any_move();
        Ok(Outcome::Done)
    }

    /// The schema that the snapshot has. `None` if the change is outdated.
    fn change_schema(
        &self,
        change: &Change<'_>,
        requirements: &mut Vec<Requirement>,
        updates: &mut Vec<Update>,
    ) -> Option<Schema> {
        let (base, current) = (&self.metadata, self.metadata.schema());
        // A layout that replaces columns is the whole of the new schema, and would undo any change since its scan.
        let is_as_scanned =
            change.removed.as_ref().is_none_or(|(scan, _)| scan.schema.fields == current.fields);
        let (mut schema, last_column_id) = match change.layout {
            Some(layout) if layout.replaced.is_empty() => layout.rebase(base)?,
            Some(layout) => is_as_scanned.then(|| (layout.schema.clone(), layout.last_id))?,
            None => (current.clone(), base.last_column_id),
        };
        if schema.fields != current.fields {
            schema.schema_id = base.schemas.iter().map(|schema| schema.schema_id + 1).max().unwrap_or(0);
            requirements.push(Requirement::FieldIds { last_assigned_field_id: base.last_column_id });
            // -1 means the schema that was just added.
            updates.extend([
                Update::AddSchema { schema: schema.clone(), last_column_id },
                Update::SetCurrentSchema { schema_id: -1 },
            ]);
        }
        Some(schema)
    }

    /// Adds the change's partition spec, if the table lacks it. Returns `None` if the change is outdated.
    fn change_spec(
        &self,
        change: &Change<'_>,
        requirements: &mut Vec<Requirement>,
        updates: &mut Vec<Update>,
    ) -> Option<()> {
        let (base, Some((spec, is_default))) = (&self.metadata, change.spec) else { return Some(()) };
        match base.spec(spec.spec_id) {
            Ok(known) => (known == spec).then_some(())?,
            Err(_) => {
                requirements
                    .push(Requirement::PartitionIds { last_assigned_partition_id: base.last_partition_id });
                requirements.push(Requirement::Spec { default_spec_id: base.default_spec_id });
                updates.push(Update::AddSpec { spec: spec.clone() });
                updates.extend(is_default.then_some(Update::SetDefaultSpec { spec_id: spec.spec_id }));
            }
        }
        Some(())
    }

    /// Gives a snapshot the previous snapshot's manifests, without the removed files, and with small ones merged. Returns
    /// whether the change still fits.
    async fn carry_over(&mut self, change: &Change<'_>, making: &mut Making) -> Result<bool> {
        let mut current = self.current_manifests().await?;
        current.retain(|manifest| manifest.live_files() > 0);
        let (scan, removed) =
            change.removed.as_ref().map_or((None, &[][..]), |(scan, files)| (Some(*scan), &files[..]));
        let mut unfound = BTreeSet::from_iter(removed.iter().map(|live| live.file.path.as_str()));
        let holders = BTreeSet::from_iter(removed.iter().map(|live| &*live.manifest));
        let is_new = |manifest: &Manifest| scan.is_some_and(|scan| !scan.manifests.contains(&manifest.path));
        if current.iter().any(|manifest| manifest.content != DATA && is_new(manifest)) {
            return Ok(false);
        }
        let replaced = change.layout.map_or(&[][..], |layout| &layout.replaced);
        let mut small = BTreeMap::<_, Vec<_>>::new();
        // A file that is no longer in the manifest that the scan found it in is most likely in one of the newest.
        let is_holder = |manifest: &Manifest| holders.contains(manifest.path.as_str());
        current.sort_by_key(|manifest| (!is_holder(manifest), -manifest.sequence));
        for manifest in current {
            let is_outdated = self.has_moved() || (change.forgets && manifest.has_deletions());
            let may_matter = is_new(&manifest) && !(unfound.is_empty() && replaced.is_empty());
            if manifest.content == DATA && (is_holder(&manifest) || may_matter || is_outdated) {
                let (mut entries, before) = (self.entries(&manifest).await?, unfound.len());
                for entry in &mut entries {
                    if unfound.remove(entry.file.path.as_str()) {
                        (entry.status, entry.snapshot_id) = (Status::Deleted, making.id);
                        // Bounds hold column values, which may belong to rows that are being erased.
                        entry.file.keep_only(&[]);
                    } else if replaced.iter().any(|id| entry.file.may_have(*id)) {
                        return Ok(false);
                    }
                }
                if unfound.len() < before || is_outdated {
                    self.add_manifest(change, making, entries).await?;
                    continue;
                }
            }
            match manifest.content == DATA && manifest.live_files() < MAX_ENTRIES as i64 / 2 {
                true => small
                    .entry((manifest.spec_id, manifest.live_files() < FAN_IN))
                    .or_default()
                    .push(manifest),
                false => making.manifests.push(manifest),
            }
        }
        for group in small.into_values() {
            if group.len() < FAN_IN as usize {
                making.manifests.extend(group);
                continue;
            }
            let mut entries = Vec::new();
            for (at, manifest) in group.iter().enumerate() {
                entries.extend(self.entries(manifest).await?);
                if entries.len() >= MAX_ENTRIES || at + 1 == group.len() {
                    self.add_manifest(change, making, std::mem::take(&mut entries)).await?;
                }
            }
        }
        Ok(unfound.is_empty())
    }

    /// A manifest's live entries, as a later snapshot has them.
    pub(crate) async fn entries(&self, manifest: &Manifest) -> Result<Vec<Entry>> {
        let (bytes, manifest) = (self.storage.get(&manifest.path).await?, manifest.clone());
        let mut entries = blocking(move || manifest.read(&bytes)).await?;
        for entry in &mut entries {
            (entry.status, entry.file.path) = (Status::Existing, self.storage.present_url(&entry.file.path));
        }
        Ok(entries)
    }

    fn new_url(&self) -> String {
        self.url(&format!("metadata/{}-{:016x}.avro", self.writer, fastrand::u64(..)))
    }

    /// Writes a manifest of entries that all have one spec.
    async fn add_manifest(
        &self,
        change: &Change<'_>,
        making: &mut Making,
        entries: Vec<Entry>,
    ) -> Result<()> {
        let Some(spec_id) = entries.first().map(|entry| entry.file.spec_id) else { return Ok(()) };
        let own = change.spec.map(|(spec, _)| spec).filter(|spec| spec.spec_id == spec_id);
        let spec = own.map_or_else(|| self.metadata.spec(spec_id), Ok)?.clone();
        let types = spec.types([&making.schema].into_iter().chain(self.metadata.schemas.iter().rev()))?;
        let (schema, url, snapshot_id, sequence) =
            (making.schema.clone(), self.new_url(), making.id, making.sequence);
        let write = move || {
            Context { schema: &schema, spec: &spec, types, snapshot_id, sequence }.write(url, &entries)
        };
        let (bytes, manifest) = blocking(write).await?;
        self.storage.put(&making.manifests.push_mut(manifest).path, bytes).await?;
        Ok(())
    }

    async fn write_list(&self, change: &Change<'_>, making: &Making) -> Result<Snapshot> {
        let (parent, manifest_list) = (self.metadata.snapshot(), self.new_url());
        let metadata = [
            ("snapshot-id", making.id.to_string()),
            ("parent-snapshot-id", parent.map_or("null".into(), |parent| parent.snapshot_id.to_string())),
            ("sequence-number", making.sequence.to_string()),
            ("format-version", "2".into()),
        ];
        self.storage.put(&manifest_list, Manifest::write_list(&making.manifests, &metadata)?).await?;
        Ok(Snapshot {
            snapshot_id: making.id,
            parent_snapshot_id: parent.map(|parent| parent.snapshot_id),
            sequence_number: making.sequence,
            // Readers refuse a history that goes back in time.
            timestamp_ms: now_ms().max(self.metadata.last_updated_ms),
            manifest_list,
            summary: summary(change, parent),
            schema_id: Some(making.schema.schema_id),
        })
    }
}

fn summary(change: &Change<'_>, parent: Option<&Snapshot>) -> BTreeMap<String, String> {
    let operation = match change.operation {
        Operation::Overwrite if change.added.is_empty() => "delete".into(),
        other => format!("{other:?}").to_lowercase(),
    };
    let mut summary = change.properties.clone();
    summary.extend([("operation".into(), operation), (ENGINE.0.into(), ENGINE.1.into())]);
    let removed = || change.removed.iter().flat_map(|(_, files)| files).map(|live| &live.file);
    type Measure = fn(&DataFile) -> u64;
    let measures: [(_, _, Measure); 6] = [
        ("data-files", "deleted", |_| 1),
        ("records", "deleted", |file| file.rows),
        ("files-size", "removed", |file| file.bytes),
        ("delete-files", "removed", |_| 0),
        ("position-deletes", "removed", |_| 0),
        ("equality-deletes", "removed", |_| 0),
    ];
    for (name, verb, measure) in measures {
        let (plus, minus): (u64, u64) =
            (change.added.iter().map(measure).sum(), removed().map(measure).sum());
        let changes = [("added", plus), (verb, minus)].into_iter().filter(|(_, count)| *count > 0);
        summary.extend(changes.map(|(verb, count)| (format!("{verb}-{name}"), count.to_string())));
        let total = format!("total-{name}");
        let before = parent.map_or(Some(0), |parent| parent.summary.get(&total)?.parse::<u64>().ok());
        summary.extend(before.map(|before| (total, (before + plus).saturating_sub(minus).to_string())));
    }
    summary
}
