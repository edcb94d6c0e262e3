//! The history of streams' specs and columns.

use std::collections::HashMap;

use lancer_model::api::{ColumnChange, Revision};
use lancer_model::{Schema, Stream, StreamId, Type, now_ms, timestamp, yaml};
use sqlx::AnyConnection;

use crate::{Catalog, Edit, Result};

/// Records a stream's new revision and its column changes. `version` is the streams' version after the change.
pub(crate) async fn store(
    tx: &mut AnyConnection,
    (old, new): (Option<&Stream>, &Stream),
    version: i64,
    edit: &Edit,
) -> Result<()> {
    // A stream that extends a template always has a source, because its whole spec is not what an editor should apply.
    let is_same_layer = new.layer.is_some() && old.is_some_and(|old| old.layer == new.layer);
    let of_layer =
        || new.layer.as_ref().filter(|_| !is_same_layer).map(|layer| yaml::to_string(&layer.masked()));
    let source = edit.sources.get(new.name()).map(|text| text.replace('\0', "")).or_else(of_layer);
    let revision = i64::from(new.revision);
    if old.is_none_or(|old| old.revision != new.revision) {
        let (author, yaml) = (edit.author.as_deref(), yaml::to_string(&new.spec.masked()));
        // A revision that only renews the built-in rules, or follows a template, keeps the text of the one before.
        let insert = sql!(
            "INSERT INTO revisions VALUES ($1, $2, $3, $4, $5,
                 COALESCE($6, (SELECT source FROM revisions WHERE stream = $1 AND revision = $2 - 1 AND (yaml = $5 OR $7 = 1))))",
            new.id.0, revision, now_ms(), author, yaml, source, i64::from(is_same_layer)
        );
        insert.execute(&mut *tx).await?;
    } else if source.is_some() {
        let update = sql!(
            "UPDATE revisions SET source = $3 WHERE stream = $1 AND revision = $2",
            new.id.0,
            revision,
            source
        );
        update.execute(&mut *tx).await?;
    }
    let (before, at): (HashMap<_, _>, _) =
        (old.iter().flat_map(|old| leaves(&old.schema)).collect(), timestamp(now_ms()));
    let changes = leaves(&new.schema).map(|(column, to)| ColumnChange {
        at,
        from: before.get(&column).copied(),
        column,
        to,
    });
    let changes: Vec<_> = changes.filter(|change| change.from != Some(change.to)).collect();
    if !changes.is_empty() {
        sql!(
            "INSERT INTO column_changes VALUES ($1, $2, $3)",
            new.id.0,
            version,
            serde_json::to_string(&changes)?
        )
        .execute(tx)
        .await?;
    }
    Ok(())
}

fn leaves(schema: &Schema) -> impl Iterator<Item = (String, Type)> {
    let columns = schema.columns().iter().enumerate().filter(|(_, column)| column.kind != Type::Struct);
    columns.map(|(at, column)| (schema.path(at), column.kind))
}

impl Catalog {
    /// The newest of a stream's revisions before a number, without their diffs.
    pub async fn revisions(&self, stream: StreamId, before: u32, limit: u32) -> Result<Vec<Revision>> {
        let query = select!(
            "SELECT revision, at_ms, author, yaml, source FROM revisions WHERE stream = $1 AND revision < $2
             ORDER BY revision DESC LIMIT $3",
            stream.0,
            i64::from(before),
            i64::from(limit),
        );
        let revision = |(revision, at_ms, by, yaml, source): (i64, _, _, _, _)| Revision {
            revision: revision as u32,
            at: timestamp(at_ms),
            by,
            yaml,
            source,
            stream_id: stream.to_string(),
            diff: String::new(),
        };
        Ok(query.fetch_all(&self.readers).await?.into_iter().map(revision).collect())
    }

    /// The changes of a stream's columns, the newest first.
    pub async fn column_changes(&self, stream: StreamId) -> Result<Vec<ColumnChange>> {
        let query =
            select!("SELECT body FROM column_changes WHERE stream = $1 ORDER BY changed DESC", stream.0);
        let rows: Vec<(String,)> = query.fetch_all(&self.readers).await?;
        let changes = rows.iter().map(|(body,)| serde_json::from_str::<Vec<ColumnChange>>(body));
        Ok(changes.collect::<serde_json::Result<Vec<_>>>()?.concat())
    }
}
