//! Deleting the hours that are older than a sink's `retention`. It deletes no data file that it did not commit.

use std::collections::BTreeSet;
use std::io;

use lancer_files::{SUCCESS, Store, file_name, is_data};
use lancer_model::clock::proved_ms;
use lancer_model::{Count, DataFile, Minutes};

use super::names::directory_of;
use super::{FilesSink, routes};
use crate::Result;
use crate::journal::Journal;

const FILES_AT_ONCE: usize = 1000;

impl FilesSink {
    /// Deletes expired hours: partitions and markers before the commit, files after it, so a crash leaks nothing.
    pub(super) async fn expire(&mut self, journal: &mut Journal) -> Result<()> {
        let first = self.spec.retention.map(|retention| self.calendar.hour_of(proved_ms() - retention.ms()));
        let Some(first) = first.filter(|first| self.kept_from != Some(*first)) else { return Ok(()) };
        let (location, end) = (self.location.clone(), self.calendar.directory(first));
        let (store, failed) = (location.store()?, location.failing("delete old files in"));
        let mut old = match self.writer.routes {
            Some(_) => self.all_own_files(journal).await?,
            None => self.own_files(journal, "", &end).await?,
        };
        old.retain(|file| routes::split(&file.path).1 < end.as_str());
        for files in old.chunks(FILES_AT_ONCE) {
            let directories: BTreeSet<_> =
                files.iter().map(|file| directory_of(&file.path).to_owned()).collect();
            if let Some(registrar) = &mut self.registrar {
                registrar.forget(&directories).await?;
            }
            let mut counts = Minutes::default();
            files.iter().for_each(|file| counts.at(file.received_ms)[Count::Expired] += file.events as i64);
            let hours = files.iter().map(|file| routes::hour_directory(&file.path));
            let routed = BTreeSet::from_iter(hours.filter(|hour| !routes::split(hour).0.is_empty()));
            for hour in &routed {
                delete_markers_in(store, hour, &end, files).await.map_err(&failed)?;
            }
            self.replace(journal, files.to_vec(), None, counts).await?;
            // Check again, in case another partition deleted its files at the same time.
            for hour in &routed {
                delete_markers_in(store, hour, &end, &[]).await.map_err(&failed)?;
            }
            for directory in &directories {
                prune(store, directory).await;
            }
        }
        delete_markers(store, &end).await.map_err(failed)?;
        self.kept_from = Some(first);
        Ok(())
    }
}

/// Deletes the markers before `end`. Hours with no events have markers too, unless they are in a route.
async fn delete_markers(store: &Store, end: &str) -> io::Result<()> {
    for day in store.directories().await? {
        if day.starts_with("dt=") && day.as_str() < end {
            delete_markers_in(store, &day, end, &[]).await?;
        }
    }
    Ok(())
}

/// Deletes the markers of hours that have no data, from any writer. The sorted `going` files do not count as data.
async fn delete_markers_in(store: &Store, directory: &str, end: &str, going: &[DataFile]) -> io::Result<()> {
    let mut files = store.list(directory).await?;
    files.retain(|file| going.binary_search_by(|other| other.path.cmp(&file.path)).is_err());
    let has_data = |hour: &str| files.iter().any(|file| file.path.starts_with(hour) && is_data(&file.path));
    for marker in files.iter().map(|file| file.path.as_str()).filter(|path| file_name(path) == SUCCESS) {
        if routes::split(marker).1 < end && !has_data(directory_of(marker)) {
            store.delete(marker).await?;
            prune(store, directory_of(marker)).await;
        }
    }
    Ok(())
}

/// Deletes a directory and those above it, as far as they are empty.
pub(super) async fn prune(store: &Store, mut directory: &str) {
    while !directory.is_empty() {
        store.prune(directory).await;
        directory = directory_of(directory);
    }
}
