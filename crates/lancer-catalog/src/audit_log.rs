//! Who changed what. An entry is written before its change, so that no crash leaves a change without one.

use lancer_model::access::AuditEntry;
use lancer_model::clock::proved_ms;
use lancer_model::timestamp;

use crate::{Catalog, Result};

const RETENTION_MS: i64 = 400 * 86_400_000;

/// Which entries to read.
#[derive(Debug, Default)]
pub struct AuditFilter<'a> {
    /// Only entries from this time on.
    pub since_ms: i64,
    /// Only entries before this time.
    pub until_ms: i64,
    /// Only this stream's entries.
    pub stream: Option<&'a str>,
    /// Only this person's or token's entries.
    pub by: Option<&'a str>,
    /// The maximum number of entries.
    pub limit: u32,
}

impl Catalog {
    /// Stores the entries of one request, in place of any that the request already has. They all have the time `at_ms`.
    pub async fn record_request(&self, (at_ms, request): (i64, i64), entries: &[AuditEntry]) -> Result<()> {
        let mut tx = self.writers.begin().await?;
        let delete = sql!(
            "DELETE FROM audit_log WHERE (at_ms = $1 AND request = $2) OR at_ms < $3",
            at_ms,
            request,
            proved_ms() - RETENTION_MS
        );
        delete.execute(&mut *tx).await?;
        // PostgreSQL's text cannot hold a NUL.
        let text = |text: &str| text.replace('\0', "");
        for (entry, line) in entries.iter().zip(0_i64..) {
            let insert = sql!(
                "INSERT INTO audit_log VALUES ($1, $2, $3, $4, $5, $6, $7, $8)",
                at_ms,
                request,
                line,
                entry.by.as_deref().map(text),
                &entry.action,
                entry.stream.as_deref().map(text),
                text(&entry.detail),
                &entry.outcome,
            );
            insert.execute(&mut *tx).await?;
        }
        Ok(tx.commit().await?)
    }

    /// Entries of the audit log, the newest first.
    pub async fn audit_log(&self, filter: AuditFilter<'_>) -> Result<Vec<AuditEntry>> {
        let query = select!(
            "SELECT at_ms, author, action, stream, detail, outcome FROM audit_log
             WHERE at_ms >= $1 AND at_ms < $2 AND ($3 = '' OR stream = $3) AND ($4 = '' OR author = $4)
             ORDER BY at_ms DESC, request, line LIMIT $5",
            filter.since_ms,
            filter.until_ms,
            filter.stream.unwrap_or_default().replace('\0', " "),
            filter.by.unwrap_or_default().replace('\0', " "),
            i64::from(filter.limit),
        );
        let entry = |(at_ms, by, action, stream, detail, outcome)| AuditEntry {
            at: timestamp(at_ms),
            by,
            action,
            stream,
            detail,
            outcome,
        };
        Ok(query.fetch_all(&self.readers).await?.into_iter().map(entry).collect())
    }
}
