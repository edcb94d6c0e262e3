//! Connecting to SQLite or PostgreSQL, and migrating the catalog's tables.

use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use lancer_model::StreamDefaults;
use sqlx::any::AnyPoolOptions;
use sqlx::{AnyPool, AssertSqlSafe, Connection};

use crate::nodes::Sharing;
use crate::{Catalog, Descriptors, Error, Result, agents};

/// The catalog's format version is the number of these migrations that have been applied.
const MIGRATIONS: [&str; 5] = [
    include_str!("../migrations/1.sql"),
    include_str!("../migrations/2.sql"),
    include_str!("../migrations/3.sql"),
    include_str!("../migrations/4.sql"),
    include_str!("../migrations/5.sql"),
];

/// `synchronous=FULL`, because files are published on the strength of a commit.
const PRAGMAS: &str =
    "PRAGMA journal_mode=WAL; PRAGMA synchronous=FULL; PRAGMA fullfsync=ON; PRAGMA foreign_keys=ON;";
/// Lets the file give free pages back. This must be set before SQLite writes its first page. Deleted rows are overwritten,
/// because they may be of erased events.
const WRITER_PRAGMAS: &str =
    "PRAGMA auto_vacuum=INCREMENTAL; PRAGMA journal_size_limit=8388608; PRAGMA secure_delete=ON;";
/// A node that is frozen inside a transaction must not keep its locks for longer than its lease.
const WRITING: &str =
    "SET synchronous_commit = on; SET idle_in_transaction_session_timeout = '10s'; SET lock_timeout = '20s';
    SET tcp_user_timeout = '10s';
    SET default_transaction_isolation = 'read committed'";
const READING: &str =
    "SET idle_in_transaction_session_timeout = '60s'; SET default_transaction_isolation = 'repeatable read'";
const CONNECTIONS: u32 = 4;

impl Catalog {
    /// Opens or creates a SQLite catalog that takes up to `max_streams` streams.
    pub async fn open_sqlite(file: &Path, max_streams: usize) -> Result<Self> {
        let url = sqlite_url(file, "rwc")?;

        // SQLite trusts any commit in its write-ahead log, even one whose fsync failed, so sync the log again.
        let mut log = file.as_os_str().to_owned();
        log.push("-wal");
        if let Ok(log) = std::fs::File::options().read(true).write(true).open(log) {
            lancer_tasks::sync_again(&log, 0).map_err(sqlx::Error::Io)?;
        }

        // SQLite has one writer at a time. Queueing here is fairer than its own retries.
        let writers = pool(1, &[WRITER_PRAGMAS, PRAGMAS]).connect(&url).await?;
        migrate(&writers, "", str::to_owned).await?;
        let (can_shrink,): (i64,) = select!("PRAGMA auto_vacuum").fetch_one(&writers).await?;
        // A version 1 file gains auto-vacuum only by being rewritten, which needs its own size in free disk space.
        if can_shrink == 0
            && let Err(error) = sql!("VACUUM").execute(&writers).await
        {
            tracing::warn!("cannot compact the catalog, so its file will not shrink: {error}");
        }
        Self::load(pool(CONNECTIONS, &[PRAGMAS]).connect(&url).await?, writers, None, max_streams).await
    }

    /// Gives the pages that SQLite has freed back to the disk, a few at a time. PostgreSQL needs no such step.
    pub async fn shrink(&self) -> Result<()> {
        let mut before = i64::MAX;
        while self.node().is_none() {
            let (free,): (i64,) = select!("PRAGMA freelist_count").fetch_one(&self.writers).await?;
            if free < 256 || free >= std::mem::replace(&mut before, free) {
                break;
            }
            let shrink = "PRAGMA incremental_vacuum(2048); PRAGMA wal_checkpoint(PASSIVE)";
            sqlx::raw_sql(shrink).execute(&self.writers).await?;
        }
        Ok(())
    }

    /// Prepares a backup of a SQLite catalog to replace a catalog that has changed since.
    ///
    /// Epochs issued after the backup are in file names and database fences. They are unknown, but epochs rise far more
    /// slowly than the clock, so the time in milliseconds exceeds them all.
    pub async fn revive_sqlite(file: &Path) -> Result<()> {
        let Self { readers, writers, .. } = Self::open_sqlite(file, usize::MAX).await?;
        sql!("UPDATE checkpoints SET epoch = max(epoch, $1)", lancer_model::now_ms())
            .execute(&writers)
            .await?;
        readers.close().await;
        writers.close().await;
        Ok(())
    }

    /// Opens a catalog in PostgreSQL as a new node, and creates its tables if they are not there.
    /// Call [`sync`](Self::sync) to learn of what other nodes change.
    pub async fn open_postgres(url: &str, max_streams: usize) -> Result<Self> {
        let connect = |connections, settings| {
            // An idle connection's server may have restarted since its last use.
            let options = pool(connections, settings).before_acquire(|connection, used| {
                Box::pin(async move {
                    Ok(used.idle_for < Duration::from_secs(2) || connection.ping().await.is_ok())
                })
            });
            options.acquire_timeout(Duration::from_secs(10)).connect_lazy(url)
        };
        let writers = connect(CONNECTIONS, &[WRITING])?;
        // Connect directly first, because a pool would report any failure as a timeout.
        sqlx::AnyConnection::connect(url).await?.close().await?;

        migrate(&writers, "SELECT 1 FROM pg_advisory_xact_lock(hashtext('lancer migrations'))", for_postgres)
            .await?;
        let sharing = Sharing::new(connect(1, &[WRITING])?)?;
        Self::load(connect(CONNECTIONS, &[READING])?, writers, Some(sharing), max_streams).await
    }

    async fn load(
        readers: AnyPool,
        writers: AnyPool,
        sharing: Option<Sharing>,
        max_streams: usize,
    ) -> Result<Self> {
        let catalog = Self {
            agents: Arc::new(agents::load(&writers).await?.into()),
            readers,
            writers,
            streams: Default::default(),
            templates: Default::default(),
            tokens: Default::default(),
            placements: Default::default(),
            hurries: Default::default(),
            versions: Arc::default(),
            sharing: sharing.map(Arc::new),
            posted: Default::default(),
            warnings: Arc::default(),
            hidden: Arc::default(),
            max_streams,
            descriptors: Descriptors(u64::MAX),
            defaults: Arc::default(),
        };
        catalog.catch_up().await.map(|()| catalog)
    }

    /// Sets the defaults for settings that streams leave out.
    pub fn with_defaults(self, defaults: StreamDefaults) -> Self {
        Self { defaults: defaults.into(), ..self }
    }

    /// The same catalog, refusing streams for which the server would have too few descriptors.
    pub fn with_descriptors(self, descriptors: Descriptors) -> Self {
        Self { descriptors, ..self }
    }

    /// Returns the defaults for settings that streams leave out.
    pub fn defaults(&self) -> &StreamDefaults {
        &self.defaults
    }

    /// Fails if its streams have had another kind of buffer, in which its offsets would mean other events.
    /// In a cluster the first node decides, even before there are streams.
    pub async fn require_buffer(&self, kind: &str) -> Result<()> {
        let upsert = select!(
            "INSERT INTO buffer VALUES (1, $1) ON CONFLICT (one) DO UPDATE
             SET kind = CASE WHEN $2 = 1 OR EXISTS (SELECT 1 FROM streams) THEN buffer.kind ELSE excluded.kind END
             RETURNING kind",
            kind,
i64::from(self.defaults.is_cluster),
        );
        let (stored,): (String,) = upsert.fetch_all(&self.writers).await?.remove(0);
        if stored == kind {
            return Ok(());
        }
        Err(Error::Refused(format!(
            "this catalog's streams are buffered in {stored}, not in {kind}; use that buffer, or a new catalog"
        )))
    }

    /// Fails if the database does not answer.
    pub async fn ping(&self) -> Result<()> {
        sql!("SELECT version FROM catalog_format").execute(&self.readers).await?;
        Ok(())
    }

    /// Closes every connection, which leaves SQLite as a single file.
    pub async fn close(&self) {
        self.readers.close().await;
        self.writers.close().await;
    }
}

pub(crate) fn sqlite_url(file: &Path, mode: &str) -> Result<String> {
    let file = std::path::absolute(file).map_err(sqlx::Error::Io)?;
    let escape = |byte: &u8| match byte {
        b'/' => "/".to_owned(),
        _ => format!("%{byte:02X}"),
    };
    let path: String = file.as_os_str().as_bytes().iter().map(escape).collect();
    Ok(format!("sqlite://{path}?mode={mode}"))
}

fn pool(connections: u32, settings: &'static [&'static str]) -> AnyPoolOptions {
    sqlx::any::install_default_drivers();
    let options = AnyPoolOptions::new().max_connections(connections).test_before_acquire(false);
    options.after_connect(move |connection, _| {
        Box::pin(async move {
            sqlx::raw_sql(AssertSqlSafe(settings.concat())).execute(connection).await.map(drop)
        })
    })
}

/// Translates a migration's column types for PostgreSQL.
pub(crate) fn for_postgres(sql: &str) -> String {
    sql.replace(" BLOB", " BYTEA").replace(" TEXT", r#" TEXT COLLATE "C""#)
}

/// Runs the migrations. `lock` keeps nodes that start together from migrating at once.
async fn migrate(pool: &AnyPool, lock: &'static str, dialect: fn(&str) -> String) -> Result<()> {
    let mut tx = pool.begin().await?;
    sqlx::raw_sql(lock).execute(&mut *tx).await?;
    sql!("CREATE TABLE IF NOT EXISTS catalog_format (version BIGINT NOT NULL)").execute(&mut *tx).await?;
    let (version,): (i64,) =
        select!("SELECT COALESCE(MAX(version), 0) FROM catalog_format").fetch_one(&mut *tx).await?;
    let Some(missing) = MIGRATIONS.get(version as usize..) else {
        let known = MIGRATIONS.len();
        return Err(Error::Unreadable(format!(
            "it has format version {version}, and this Lancer reads {known}: upgrade it"
        )));
    };
    for (migration, version) in missing.iter().zip(version + 1..) {
        sqlx::raw_sql(AssertSqlSafe(dialect(migration))).execute(&mut *tx).await?;
        sql!("INSERT INTO catalog_format VALUES ($1)", version).execute(&mut *tx).await?;
    }
    Ok(tx.commit().await?)
}
