//! Which files an input follows, and the names that rotation gives them.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use glob::Pattern;
use lancer_framing::globs::{self, Found, MATCHING};
use lancer_framing::{Charset, FirstLine};
use lancer_model::Format;

use crate::routing::Route;

/// The extensions of compressed files that the agent cannot unpack.
pub(super) const UNREAD_ENDINGS: [&str; 4] = ["zst", "xz", "bz2", "lz4"];

/// The format configured for an input's lines.
#[derive(Debug, Clone, PartialEq, serde::Deserialize)]
#[serde(try_from = "String")]
pub enum Layout {
    Plain(Format),
    /// Rows under a header, which names the columns.
    Csv,
}

impl Layout {
    pub fn plain(self) -> Option<Format> {
        if let Self::Plain(format) = self { Some(format) } else { None }
    }
}

impl std::str::FromStr for Layout {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        if text.eq_ignore_ascii_case("csv") { Ok(Self::Csv) } else { text.parse().map(Self::Plain) }
    }
}

impl TryFrom<String> for Layout {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        text.parse()
    }
}

/// One input of files.
pub struct Files {
    globs: Vec<Pattern>,
    excluded: Vec<Pattern>,
    pub(super) layout: Option<Layout>,
    /// The pattern for an event's first line, if events span several lines.
    pub(super) first_line: Option<FirstLine>,
    /// The files' encoding. `None` to detect it.
    pub(super) encoding: Option<Charset>,
    /// If the files go to several streams: the route, and the stream that this instance reads for.
    share: Option<(Route, String)>,
}

impl Files {
    pub fn new(
        globs: &[String],
        excluded: &[String],
        layout: Option<Layout>,
        first_line: Option<FirstLine>,
        encoding: Option<Charset>,
    ) -> Result<Self> {
        let here = Pattern::escape(&std::env::current_dir()?.to_string_lossy());
        let pattern = |text: &String| Pattern::new(text).with_context(|| format!("`{text}` is not a glob"));
        let absolute = |text: &String| {
            let path: PathBuf = Path::new(&here).join(text).components().collect();
            pattern(
                &if Path::new(text).is_dir() { path.join("*") } else { path }.to_string_lossy().into_owned(),
            )
        };
        Ok(Self {
            globs: globs.iter().map(absolute).collect::<Result<_>>()?,
            excluded: excluded.iter().map(pattern).collect::<Result<_>>()?,
            layout,
            first_line,
            encoding,
            share: None,
        })
    }

    /// Keeps only the files that `route` sends to `stream`.
    pub fn routed_to(self, route: Route, stream: &str) -> Self {
        Self { share: Some((route, stream.to_owned())), ..self }
    }

    fn is_own(&self, path: &Path) -> bool {
        !self.excludes(path)
            && self.share.as_ref().is_none_or(|(route, stream)| route.stream_of(path) == *stream)
    }

    /// Whether a file is excluded, by its whole path or by its name.
    pub(super) fn excludes(&self, path: &Path) -> bool {
        self.excluded.iter().any(|pattern| {
            pattern.matches(&path.to_string_lossy())
                || path.file_name().is_some_and(|name| pattern.matches(&name.to_string_lossy()))
        })
    }

    pub(super) fn matches(&self, path: &Path) -> bool {
        self.globs.iter().any(|glob| glob.matches_path_with(path, MATCHING)) && self.is_own(path)
    }

    /// Returns the paths that match now.
    pub fn find(&self) -> impl Iterator<Item = Found> {
        let found = self.globs.iter().flat_map(globs::find);
        found.filter(|found| !found.as_ref().is_ok_and(|path| !self.is_own(path)))
    }
}

/// Strips the compression extension from a file name.
pub(super) fn unpacked(name: &str) -> &str {
    name.rsplit_once('.')
        .filter(|(_, end)| *end == "gz" || UNREAD_ENDINGS.contains(end))
        .map_or(name, |(plain, _)| plain)
}

/// The names that a file may have had before it was rotated, the longest first, and whether each is certain.
/// `app-2026-12-01.log` may be `app.log` rotated, or a name that its writer chose.
pub(super) fn unrotated(name: &str) -> Vec<(String, bool)> {
    /// Returns each way to split a number or a date off the end of `text`.
    fn stamps(text: &str) -> impl Iterator<Item = (&str, &str)> {
        let bare = text.trim_end_matches(|c: char| c.is_ascii_digit() || "-_.:T".contains(c));
        let starts = text
            .rmatch_indices(['-', '_', '.'])
            .map(|(at, _)| at)
            .take_while(move |at| *at >= bare.len().max(1));
        starts
            .map(|at| text.split_at(at))
            .filter(|(_, stamp)| stamp[1..].starts_with(|c: char| c.is_ascii_digit()))
    }
    let plain = unpacked(name);
    let mut names: Vec<_> = stamps(plain).map(|(base, _)| (base.to_owned(), false)).collect();
    names.extend(plain.strip_suffix(".old").map(|base| (base.to_owned(), false)));
    if let Some((shortest, is_certain)) = names.last_mut() {
        *is_certain = shortest.contains('.');
    } else if let Some((stem, extension)) = plain.rsplit_once('.') {
        let inside = stamps(stem).filter(|(_, stamp)| stamp.starts_with('.') || stamp.len() > 6);
        names.extend(inside.map(|(base, _)| (format!("{base}.{extension}"), false)));
    }
    if names.is_empty() && plain != name {
        names.push((plain.to_owned(), true));
    }
    names
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    #[test]
    fn a_glob_finds_what_it_matches() {
        let dir = tempfile::tempdir().unwrap();
        let root = dir.path().to_str().unwrap();
        for name in ["a.log", "b.txt", ".c.log", "x/d.log", "x/y/e.log", ".z/f.log"] {
            let path = dir.path().join(name);
            fs::create_dir_all(path.parent().unwrap()).and_then(|()| fs::write(&path, "")).unwrap();
        }
        std::os::unix::fs::symlink("x/y", dir.path().join("link")).unwrap();
        std::os::unix::fs::symlink(".", dir.path().join("x/again")).unwrap();
        for (glob, expected) in [
            ("x/**", "x/d.log x/y/e.log"),
            ("a.log", "a.log"),
            ("absent/*.log", ""),
            ("*.log", "a.log"),
            ("[ab].???", "a.log b.txt"),
            (".*.log", ".c.log"),
            ("*/*.log", "link/e.log x/d.log"),
            ("*/y/e.log", "x/y/e.log"),
            ("**/*.log", "a.log link/e.log x/d.log x/y/e.log"),
            ("x/y", "x/y/e.log"),
        ] {
            let files = Files::new(&[format!("{root}/{glob}")], &[], None, None, None).unwrap();
            let found: Vec<String> = files
                .find()
                .map(|path| path.unwrap().strip_prefix(root).unwrap().display().to_string())
                .collect();
            assert_eq!(found.join(" "), expected, "{glob}");
        }
    }

    #[test]
    fn rotated_names_lead_back_to_the_live_one() {
        for (name, expected) in [
            ("app.log.1", "app.log"),
            ("app.log.2.gz", "app.log"),
            ("app.log-20261201.gz", "app.log"),
            ("0.log.20261201-080000", "0.log"),
            ("app.log.gz", "app.log"),
            ("app.log.old", "app.log"),
            ("syslog.1", "syslog?"),
            ("app.1.log", "app.log?"),
            ("app2-2026-12-01T08-00-00.000.log.gz", "app2.log?"),
            ("app.log", ""),
            ("shard-1.log", ""),
            ("0.log", ""),
        ] {
            assert_eq!(
                unrotated(name)
                    .pop()
                    .map(|(base, is_certain)| base + if is_certain { "" } else { "?" })
                    .unwrap_or_default(),
                expected,
                "{name}"
            );
        }
    }
}
