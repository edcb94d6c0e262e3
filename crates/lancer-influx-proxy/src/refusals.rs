//! The requests that a replica has permanently refused, kept as text that `influx -import` takes.

use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::DirBuilderExt;
use std::path::PathBuf;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use lancer_influx::{Failure, gzip};

use crate::record::Target;

/// At this size the file is rotated, and replaces the previous rotated file.
const MAX_FILE_BYTES: u64 = 256 << 20;
const MAX_REASON_CHARS: usize = 1000;

pub(crate) struct Refusals {
    dir: PathBuf,
    count: AtomicU64,
}

impl Refusals {
    pub(crate) fn new(dir: PathBuf) -> Self {
        Self { dir, count: AtomicU64::new(0) }
    }

    /// InfluxDB does not say which points of a request it dropped, so they are all kept.
    pub(crate) async fn keep_points(
        &self,
        backend: &str,
        target: &Target,
        why: &Failure,
        gzipped: &[u8],
    ) -> io::Result<()> {
        let [db, rp, precision] = [&target.db, &target.rp, &target.precision].map(|text| one_line(text));
        let precision = if precision.is_empty() { "ns" } else { &precision };
        let head = format!(
            "# DML\n# CONTEXT-DATABASE:{db}\n# CONTEXT-RETENTION-POLICY:{rp}\n# precision: {precision}\n"
        );
        self.keep(backend, &why.to_string(), &head, gzipped).await
    }

    pub(crate) async fn keep_statement(&self, backend: &str, why: &str, statement: &str) -> io::Result<()> {
        self.keep(backend, why, &format!("# statement: {}\n", statement.replace(char::is_control, " ")), b"")
            .await
    }

    async fn keep(&self, backend: &str, why: &str, head: &str, gzipped: &[u8]) -> io::Result<()> {
        let (dir, why, count) = (self.dir.clone(), one_line(why), self.count.fetch_add(1, Relaxed) + 1);
        if count <= 10 || count.is_power_of_two() {
            tracing::warn!(
                "{backend} permanently refused a request, which is saved in {}: {why}",
                dir.display()
            );
        }
        let bytes =
            [&gzip(format!("# refused at {}: {why}\n{head}", jiff::Timestamp::now()).as_bytes()), gzipped]
                .concat();
        let append = move || {
            fs::DirBuilder::new().recursive(true).mode(0o700).create(&dir)?;
            let path = dir.join("latest.txt.gz");
            if path.metadata().is_ok_and(|file| file.len() >= MAX_FILE_BYTES) {
                fs::rename(&path, dir.join("earlier.txt.gz"))?;
            }
            let mut file = File::options().create(true).append(true).open(path)?;
            file.write_all(&bytes).and_then(|()| file.sync_data())
        };
        lancer_tasks::blocking(append).await
    }
}

fn one_line(text: &str) -> String {
    text.replace(char::is_control, " ").chars().take(MAX_REASON_CHARS).collect()
}
