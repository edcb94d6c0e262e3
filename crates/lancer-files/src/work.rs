//! Where a directory's work files go: staged files, merged parts and state.
//!
//! Some readers take every file under a directory for data, hidden or not. So the work files of the directory `NAME` are
//! next to it, in `.NAME.lancer`. They are inside only where that is impossible: at the top of a bucket or a file system, or
//! without permission.

use std::io::{self, ErrorKind};

use crate::{Place, STAGING, Store, disk};

impl Store {
    fn beside(&self) -> Option<Self> {
        let rename = |name: &str| format!(".{name}.lancer");
        Some(Self(match &self.0 {
            Place::Disk(root, _) => {
                Place::Disk(root.with_file_name(rename(root.file_name()?.to_str()?)), disk::Known::default())
            }
            Place::Remote(remote) => Place::Remote(remote.beside(rename)?),
        }))
    }

    /// Every directory that its hidden files may be in.
    pub fn work_dirs(&self) -> impl Iterator<Item = Self> + use<> {
        self.beside().into_iter().chain([self.clone()])
    }

    /// The directory to put hidden files in. It is the sibling directory, if a file can be moved from there into the store.
    pub async fn choose_work_dir(&self) -> io::Result<Self> {
        let Some(beside) = self.beside() else { return Ok(self.clone()) };
        if !self.is_remote() && self.or_empty(&beside, beside.has(STAGING).await)? {
            return Ok(beside);
        }
        let probe = format!(".probe-{:016x}", fastrand::u64(..));
        let moved = async {
            beside.mark(&probe).await?;
            beside.move_to(&probe, self, &probe).await
        };
        match moved.await {
            Ok(_) => self.delete(&probe).await.map(|()| beside),
            Err(error) if is_out_of_bounds(&error) || error.kind() == ErrorKind::CrossesDevices => {
                _ = beside.delete(&probe).await;
                beside.prune("").await;
                Ok(self.clone())
            }
            Err(error) => Err(error),
        }
    }

    /// Treats a forbidden sibling directory, one of the [`work_dirs`](Self::work_dirs), as empty. Other outcomes pass
    /// through.
    pub fn or_empty<T: Default>(&self, work_dir: &Self, outcome: io::Result<T>) -> io::Result<T> {
        match outcome {
            Err(error) if is_out_of_bounds(&error) && work_dir.uri() != self.uri() => Ok(T::default()),
            outcome => outcome,
        }
    }
}

fn is_out_of_bounds(error: &io::Error) -> bool {
    matches!(
        error.kind(),
        ErrorKind::PermissionDenied | ErrorKind::ReadOnlyFilesystem | ErrorKind::InvalidFilename
    )
}
