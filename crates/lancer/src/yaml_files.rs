//! Finds and reads the YAML files that a command is given, and the schemas that they name.

use std::io;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use lancer_model::api::SourceFile;
use lancer_model::{Format, yaml};

/// Reads a YAML file in whatever encoding its byte-order mark names.
pub fn read_source(path: &Path) -> Result<SourceFile> {
    if path != "-" {
        return Ok(SourceFile {
            name: path.display().to_string(),
            text: lancer_framing::read_text(path).map_err(anyhow::Error::msg)?,
        });
    }
    let text = lancer_framing::read_all(io::stdin())
        .map_err(anyhow::Error::msg)
        .context("cannot read standard input")?;
    Ok(SourceFile { name: "standard input".into(), text })
}

/// Reads files, and the YAML files in directories and below them.
pub fn read_all(paths: &[PathBuf]) -> Result<Vec<SourceFile>> {
    let mut found = Vec::new();
    for path in paths {
        find_yaml(path, &mut found).with_context(|| format!("cannot read {}", path.display()))?;
    }
    found.iter().map(|path| read_source(path)).collect()
}

/// Reads the schema files that the files' formats name. Errors are left for the server to report.
pub fn attachments(files: &[SourceFile]) -> Result<Vec<SourceFile>> {
    let mut attached = Vec::new();
    for document in files
        .iter()
        .filter(|file| file.text.contains("file"))
        .filter_map(|file| yaml::read_unexpanded::<Format>(file).ok())
        .flat_map(|contents| contents.streams.into_iter().chain(contents.templates))
    {
        let read = |path: &Path| {
            let path = document.beside(path);
            lancer_framing::read_text(&path).inspect(|text| {
                attached.push(SourceFile { name: path.display().to_string(), text: text.clone() })
            })
        };
        document
            .spec
            .format
            .clone()
            .inline(read)
            .map_err(|problem| document.blame(yaml::Part::Stream, "file:", 0, problem))?;
    }
    Ok(attached)
}

/// Adds to `found` a file, or the YAML files in a directory and below it.
fn find_yaml(path: &Path, found: &mut Vec<PathBuf>) -> io::Result<()> {
    if !path.is_dir() {
        found.push(path.to_owned());
        return Ok(());
    }
    let mut entries = path.read_dir()?.collect::<io::Result<Vec<_>>>()?;
    entries.sort_by_key(std::fs::DirEntry::file_name);
    for entry in entries {
        let name = entry.file_name().to_string_lossy().to_lowercase();
        if !name.starts_with('.')
            && (entry.file_type()?.is_dir() || name.ends_with(".yaml") || name.ends_with(".yml"))
        {
            find_yaml(&entry.path(), found)?;
        }
    }
    Ok(())
}
