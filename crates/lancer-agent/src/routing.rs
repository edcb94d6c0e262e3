//! A `stream` with fields in braces, as in `logs-{namespace}`.

use std::path::Path;

use anyhow::{Result, anyhow, bail};
use lancer_model::{Piece, Template};
use lancer_wire::MAX_NAME_BYTES;

use crate::kubernetes::Container;

/// A name whose fields come from the path of a container's log.
#[derive(Clone)]
pub struct Route(Template);

/// Fills the agent's own labels into a stream name. A field may be written with or without its leading `_`.
pub fn with_labels(stream: &str, labels: &[(String, String)]) -> String {
    labels.iter().fold(stream.to_owned(), |name, (label, value)| {
        name.replace(&format!("{{{label}}}"), &plain(value)).replace(&format!("{{_{label}}}"), &plain(value))
    })
}

fn plain(value: &str) -> String {
    value.replace(|c: char| !c.is_ascii_alphanumeric() && !"-.".contains(c), "_")
}

impl Route {
    /// Parses a stream name. `None` if it has no fields.
    pub fn of(stream: &str) -> Result<Option<Self>> {
        if !stream.contains('{') {
            return Ok(lancer_wire::check_name(stream).map(|()| None)?);
        }
        let template: Template = stream.parse().map_err(|problem: String| anyhow!(problem))?;
        let is_known = |piece: &Piece| match piece {
            Piece::Field(field) => Container::FIELDS.contains(&field.trim_start_matches('_')),
            piece => matches!(piece, Piece::Text(_)),
        };
        if !template.0.iter().all(is_known) {
            bail!(
                "the only fields that a stream's name may have are {{namespace}}, {{pod}}, {{container}}, {{host}} and the agent's `labels`"
            );
        }
        let route = Self(template);
        lancer_wire::check_name(&route.stream_of(Path::new("")))?;
        Ok(Some(route))
    }

    /// Returns a file's stream. If the file is not a container's log, each field is `none`.
    pub fn stream_of(&self, path: &Path) -> String {
        let container = Container::of(path);
        let part = |piece: &Piece| match piece {
            Piece::Field(field) => {
                let mut fields = container.iter().flat_map(Container::fields);
                fields
                    .find(|(name, _)| *name == field.trim_start_matches('_'))
                    .map_or("none".into(), |(_, value)| plain(value))
            }
            Piece::Text(text) | Piece::Time(text) => text.clone(),
        };
        let mut name = String::from_iter(self.0.0.iter().map(part));
        name.truncate(name.floor_char_boundary(MAX_NAME_BYTES));
        name
    }

    /// Whether some file could go to a stream.
    pub fn may_lead_to(&self, stream: &str) -> bool {
        matches!(self.0.0.first(), Some(Piece::Text(start)) if stream.starts_with(start))
    }
}
