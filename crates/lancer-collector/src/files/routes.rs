//! The directories that events choose with a `{field}` in a sink's `url`. Each is a route, and has hours of its own.
//!
//! A file's path is its route, which is empty or ends in `/`, and then `dt=…/hour=…`.

use std::fmt::Write;

use lancer_model::{Piece, SinkSpec, Template};

use crate::cells::{self, Column};

const MAX_ROUTE_BYTES: usize = 200;

fn is_plain(c: char) -> bool {
    c.is_alphanumeric() || "-_.".contains(c)
}

/// The template of a sink's routes, which starts with `/`.
#[derive(Debug, Clone)]
pub(crate) struct Routes(Template);

impl Routes {
    pub(crate) fn of(spec: &SinkSpec) -> Result<Option<Self>, String> {
        let Some(template) = spec.routes() else { return Ok(None) };
        if spec.root() == spec.url.as_deref() {
            return Err("a `{field}` must be below a directory of its own, as in `logs/{namespace}`".into());
        }
        let template = template?;
        for piece in &template.0 {
            let is_hidden = |text: &str| ["/.", "/_", "//", "/dt="].iter().any(|start| text.contains(start));
            match piece {
                Piece::Time(_) => {
                    return Err("`{_time}` is not allowed: files are always divided by dt and hour".into());
                }
                Piece::Text(text)
                    if is_hidden(text) || !text.chars().all(|c| is_plain(c) || "/=".contains(c)) =>
                {
                    return Err(
                        "from the first `{field}` on, a directory's name has only letters, digits and any of `-_.=`, \
                                and does not start with `.`, `_` or `dt=`"
                            .into(),
                    );
                }
                _ => {}
            }
        }
        Ok(Some(Self(template)))
    }

    /// The route of each row. Values are escaped, so none can add a directory level.
    pub(super) fn of_rows<'a>(
        &'a self,
        columns: &'a [Column<'a>],
    ) -> impl Fn(usize) -> Result<String, String> {
        let column_of =
            |piece: &'a Piece| if let Piece::Field(path) = piece { cells::find(columns, path) } else { None };
        let fields = Vec::from_iter(self.0.0.iter().map(column_of));
        move |row| {
            let mut route = String::new();
            for (piece, column) in self.0.0.iter().zip(&fields) {
                match piece {
                    Piece::Text(text) => route.push_str(text),
                    _ => push_value(&mut route, column.and_then(|column| column.text(row)).as_deref()),
                }
            }
            if route.len() > MAX_ROUTE_BYTES || route.contains("/dt=") {
                return Err(format!(
                    "its directory's name is over {MAX_ROUTE_BYTES} bytes, or starts with `dt=`"
                ));
            }
            Ok(format!("{}/", &route[1..]))
        }
    }

    /// Whether a route matches the template.
    pub(super) fn has(&self, route: &str) -> bool {
        let pieces = self.0.0.iter().map(|piece| if let Piece::Text(text) = piece { text } else { "?*" });
        let options = glob::MatchOptions { require_literal_separator: true, ..glob::MatchOptions::new() };
        glob::Pattern::new(&(String::from_iter(pieces) + "/"))
            .is_ok_and(|pattern| pattern.matches_with(&format!("/{route}"), options))
    }
}

/// Appends an escaped value. Readers skip directories that start with `.` or `_`, so those characters are escaped too.
fn push_value(route: &mut String, value: Option<&str>) {
    for c in value.filter(|value| !value.is_empty()).unwrap_or("none").chars().take(MAX_ROUTE_BYTES) {
        match is_plain(c) && !(route.ends_with('/') && "._".contains(c)) {
            true => route.push(c),
            false => c.encode_utf8(&mut [0; 4]).bytes().for_each(|byte| _ = write!(route, "%{byte:02X}")),
        }
    }
}

/// A path's route, and the rest of it.
pub(super) fn split(path: &str) -> (&str, &str) {
    path.split_at(if path.starts_with("dt=") { 0 } else { path.find("/dt=").map_or(0, |at| at + 1) })
}

/// The directory of the hour that a file is in, with its route.
pub(super) fn hour_directory(path: &str) -> &str {
    let (route, rest) = split(path);
    &path[..route.len() + rest.match_indices('/').nth(1).map_or(0, |(at, _)| at)]
}
