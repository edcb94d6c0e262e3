//! Taking back streams that the buffer still has, after the catalog was lost.

use lancer_model::Stream;

use crate::sync::STREAMS;
use crate::{Catalog, Edit, Error, Result, Snapshot};

impl Catalog {
    /// Whether it has ever had a stream.
    pub async fn has_had_streams(&self) -> bool {
        self.versions.lock().await[STREAMS] > 0
    }

    /// Stores a stream under its old id, with the place where each of its partitions starts.
    pub async fn recover(&self, stream: Stream, starts: Vec<Snapshot>) -> Result<()> {
        let names = vec![stream.name().to_owned()];
        let edit = Edit { author: Some("recovery".into()), starts, ..Edit::default() };
        let recover = move |_, revising: crate::Revising| match revising.stream {
            None => Ok(stream.clone()),
            Some(_) => {
                Err(Error::Refused(format!("the catalog has another stream called {}", stream.name())))
            }
        };
        self.revise(names, edit, recover).await.map(drop)
    }
}
