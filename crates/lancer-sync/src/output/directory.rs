//! An output that is a directory of Parquet files. All that is not data is in its [work directory](Store::work_dirs).
//!
//! Writing `_sync.json` is the commit. It names the files to publish and to delete, so a run that is cut short after that is
//! finished by the next, and a run that is cut short before leaves the old output as it was. `_SUCCESS` is removed while the
//! files change.

use std::io;

use lancer_files::{Draft, STAGING, SUCCESS, Store, hidden, is_data};

use super::state::{STATE, State};
use crate::{Error, Result};

pub(super) struct Directory {
    pub(super) store: Store,
    pub(super) work: Store,
}

impl Directory {
    /// Opens the directory, and returns it with its state. First finishes any run that was interrupted while publishing.
    pub(super) async fn open(store: Store) -> Result<(Self, Option<State>)> {
        let directory = Self { work: store.choose_work_dir().await?, store };
        directory.move_state_out().await?;
        let mut last = directory.state().await?;
        if let Some(state) =
            last.as_mut().filter(|state| !state.publish.is_empty() || !state.delete.is_empty())
        {
            directory.finish(state).await?;
        }
        let is_foreign = |path: &str| {
            is_data(path) && (last.is_none() || !path.starts_with("part-") || path.contains('/'))
        };
        match directory.store.list("").await?.iter().find(|file| is_foreign(&file.path)) {
            Some(other) => Err(Error(format!(
                "the output holds {}, which no `lancer sync` wrote; use a directory of its own, or if the output was moved, move its `.NAME.lancer` too",
                other.path
            ))),
            None => Ok((directory, last)),
        }
    }

    /// Moves the state to the work directory. The first release kept it among the data.
    async fn move_state_out(&self) -> Result<()> {
        if let Some(json) = self.store.get(STATE).await?.filter(|_| self.work.uri() != self.store.uri()) {
            let mut state = State::parse(&json)?;
            for window in self.store.list("").await?.iter().filter(|file| file.path.starts_with("_sync-")) {
                self.store.move_to(&window.path, &self.work, &window.path).await?;
            }
            self.finish(&mut state).await?;
            self.store.delete(STATE).await?;
        }
        Ok(())
    }

    /// Reads the last run's state. An output that has been emptied has no state.
    async fn state(&self) -> Result<Option<State>> {
        let Some(state) = self.work.get(STATE).await?.map(|json| State::parse(&json)).transpose()? else {
            return Ok(None);
        };
        let is_emptied =
            state.publish.is_empty() && self.files().await?.is_empty() && !self.store.has(SUCCESS).await?;
        Ok(Some(state).filter(|_| !is_emptied))
    }

    /// The names of its data files.
    pub(super) async fn files(&self) -> io::Result<Vec<String>> {
        let paths = self.store.list("").await?.into_iter().map(|file| file.path);
        Ok(paths.filter(|path| path.starts_with("part-") && !path.contains('/')).collect())
    }

    /// Finds the directory that holds a committed but unpublished file.
    async fn staged(&self, name: &str) -> io::Result<Option<&Store>> {
        for dir in [&self.work, &self.store] {
            if dir.has(&hidden(STAGING, name)).await? {
                return Ok(Some(dir));
            }
        }
        Ok(None)
    }

    /// Does what a committed state says. It can be repeated.
    async fn finish(&self, state: &mut State) -> io::Result<()> {
        let store = &self.store;
        for name in &state.publish {
            if self.staged(name).await?.is_none() && !store.has(name).await? {
                return Err(io::Error::other(format!(
                    "{name} was committed, and has been removed before it was published; delete the output and its `.NAME.lancer`, and run again"
                )));
            }
        }
        if state.publish.iter().chain(&state.delete).any(|name| is_data(name)) {
            store.delete(SUCCESS).await?;
        }
        for name in &state.delete {
            if is_data(name) { store } else { &self.work }.delete(name).await?;
        }
        for name in &state.publish {
            if let Some(dir) = self.staged(name).await? {
                dir.move_to(&hidden(STAGING, name), store, name).await?;
            }
        }
        store.delete(SUCCESS).await?;
        store.mark(SUCCESS).await?;
        (state.publish, state.delete) = Default::default();
        self.work.put(STATE, serde_json::to_vec_pretty(state)?).await
    }

    /// Commits `drafts` in place of the files that `state` says to delete.
    pub(super) async fn commit(
        &self,
        drafts: Vec<(String, Draft)>,
        mut state: State,
        last: Option<&State>,
    ) -> Result<()> {
        for (name, draft) in drafts {
            draft.keep().await?;
            state.publish.push(name);
        }
        let others = self
            .work
            .list("")
            .await?
            .into_iter()
            .map(|file| file.path)
            .filter(|path| !path.contains(&state.run));
        state
            .delete
            .extend(Vec::from_iter(others.filter(|path| path.starts_with("_sync-") && !path.contains('/'))));
        State::require_unchanged(self.state().await?.as_ref(), last)?;
        let mut leftovers = Vec::new();
        for dir in [&self.work, &self.store] {
            leftovers.push((dir, dir.list(STAGING).await?));
        }
        self.work.put(STATE, serde_json::to_vec_pretty(&state).map_err(io::Error::from)?).await?;
        self.finish(&mut state).await?;
        for (dir, files) in leftovers {
            for file in files {
                dir.delete(&file.path).await?;
            }
            dir.prune(STAGING).await;
        }
        Ok(())
    }
}
