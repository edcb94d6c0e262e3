//! Templates. They change in the same transaction as the streams that extend them.

use std::sync::Arc;

use lancer_model::{Format, Layer, Stream, Templates};
use sqlx::AnyConnection;

use crate::sync::{TEMPLATES, bump};
use crate::{Catalog, Edit, Error, Result, Revising, Streams};

const MAX_TEMPLATES: usize = 1000;

/// The templates that a change was worked out with, and what they are to become.
#[derive(Debug, Clone)]
pub struct TemplateChange {
    /// The change is [superseded](Error::Superseded) unless these are still the current templates.
    pub from: Arc<Templates>,
    /// The same as `from`, if only streams change.
    pub to: Arc<Templates>,
}

pub(crate) async fn load(connection: &mut AnyConnection) -> Result<Templates> {
    let rows: Vec<(String, String)> =
        select!("SELECT name, body FROM templates").fetch_all(connection).await?;
    let parsed = rows.into_iter().map(|(name, body)| Ok((name, serde_json::from_str(&body)?)));
    parsed.collect::<Result<_>>().map(Templates)
}

/// Stores the change, and returns the templates' new version if they have one. `revised` are the streams that change with them.
pub(crate) async fn store(
    tx: &mut AnyConnection,
    TemplateChange { from, to }: &TemplateChange,
    streams: &Streams,
    revised: &[String],
) -> Result<Option<i64>> {
    if load(tx).await? != **from {
        return Err(Error::Superseded);
    } else if from == to {
        return Ok(None);
    } else if to.0.len() > MAX_TEMPLATES {
        return Err(Error::Refused(format!("the limit is {MAX_TEMPLATES} templates")));
    }
    // A stream that is left behind was created after the change was computed.
    let is_left_behind = |stream: &Arc<Stream>| {
        stream.layer.as_ref().is_some_and(|layer| from.expand(layer) != to.expand(layer))
            && !revised.iter().any(|name| name == stream.name())
    };
    if streams.values().any(is_left_behind) {
        return Err(Error::Superseded);
    }
    for name in from.0.keys().filter(|name| !to.0.contains_key(*name)) {
        sql!("DELETE FROM templates WHERE name = $1", name).execute(&mut *tx).await?;
    }
    for (name, layer) in to.0.iter().filter(|(name, layer)| from.0.get(*name) != Some(layer)) {
        let body = serde_json::to_string(layer)?;
        sql!("INSERT INTO templates VALUES ($1, $2) ON CONFLICT (name) DO UPDATE SET body = $2", name, body)
            .execute(&mut *tx)
            .await?;
    }
    bump(tx, TEMPLATES).await.map(Some)
}

impl Catalog {
    /// Every template, from memory.
    pub fn templates(&self) -> Arc<Templates> {
        self.templates.borrow().clone()
    }

    /// The stream of this name. If there is none, it is created as its first event calls for, with the template that
    /// matches its name. `is_searched` gives it a word index, unless the template says otherwise.
    pub async fn create_on_first_use(
        &self,
        name: &str,
        format: &Format,
        is_searched: bool,
    ) -> Result<Arc<Stream>> {
        loop {
            let from = self.templates();
            let (mut spec, mut layer) =
                self.defaults.first_spec(name, format.clone(), &from).map_err(Error::Refused)?;
            if is_searched && spec.search.is_none() {
                (spec.search, layer) = (Some(true), layer.map(Layer::searched));
            }
            let create = move |_, mut revising: Revising| match revising.stream.take() {
                Some(stream) => Ok(stream),
                None => {
                    let mut stream = revising.apply(spec.clone())?;
                    (stream.is_format_found, stream.layer) = (true, layer.clone());
                    Ok(stream)
                }
            };
            let edit = Edit { templates: Some(TemplateChange { to: from.clone(), from }), ..Edit::default() };
            match self.revise(vec![name.to_owned()], edit, create).await {
                Err(Error::Superseded) => self.catch_up().await?,
                created => return Ok(created?.remove(0)),
            }
        }
    }
}
