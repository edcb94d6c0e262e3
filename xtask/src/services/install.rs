//! Where programs come from: Maven Central, conda-forge and Debian.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};

use super::{is_root, run};

/// A directory with these artifacts and all that they need, but for the names in `without`. An artifact is
/// written `group:name:version`, and perhaps `:classifier`.
pub fn maven(name: &str, artifacts: &[&str], without: &[&str]) -> Result<PathBuf> {
    cached(name, "maven", |jars| {
        let id = |artifact: &str| {
            let parts =
                ["groupId", "artifactId", "version", "classifier"].into_iter().zip(artifact.split(':'));
            parts.map(|(tag, value)| format!("<{tag}>{value}</{tag}>")).collect::<Vec<_>>().concat()
        };
        let dependencies: Vec<_> =
            artifacts.iter().map(|artifact| format!("<dependency>{}</dependency>", id(artifact))).collect();
        let (project, dependencies) = (id("lancer:services:1"), dependencies.concat());
        let pom = format!(
            "<project><modelVersion>4.0.0</modelVersion>{project}<dependencies>{dependencies}</dependencies></project>"
        );
        let work = tempfile::tempdir_in(cache()?)?;
        fs::write(work.path().join("pom.xml"), pom)?;
        if find("mvn", []).is_none() {
            debian(&["maven"])?;
        }
        let goal = "org.apache.maven.plugins:maven-dependency-plugin:3.6.1:copy-dependencies";
        run(Command::new("mvn")
            .args(["--batch-mode", "--quiet", goal, "-DoutputDirectory=jars"])
            .arg(format!("-DexcludeArtifactIds={}", without.join(",")))
            .current_dir(&work))?;
        Ok(fs::rename(work.path().join("jars"), jars)?)
    })
}

/// An environment with one package of conda-forge's.
pub(super) fn conda(package: &str, version: &str) -> Result<PathBuf> {
    cached(&format!("{package}-{version}"), "conda", |prefix| {
        run(Command::new("micromamba")
            .args(["create", "--quiet", "--yes", "--override-channels", "--channel=conda-forge", "--prefix"])
            .arg(prefix)
            .arg(format!("{package}=={version}")))
    })
}

pub(super) fn debian(packages: &[&str]) -> Result<()> {
    let _turn = turn("apt")?;
    let install = [&["install", "-qq", "--yes", "--no-install-recommends"], packages].concat();
    for arguments in [&["update", "-qq"], &install[..]] {
        let mut command = Command::new(if is_root() { "env" } else { "sudo" });
        run(command.args(["DEBIAN_FRONTEND=noninteractive", "apt-get"]).args(arguments))?;
    }
    Ok(())
}

/// The first of these directories, or else of the PATH's, that has a program.
pub fn find(program: &str, dirs: impl IntoIterator<Item = PathBuf>) -> Option<PathBuf> {
    let path = std::env::var_os("PATH").unwrap_or_default();
    dirs.into_iter().chain(std::env::split_paths(&path)).find(|dir| dir.join(program).exists())
}

/// Has a tool make a directory of the cache, once. A conda environment cannot be renamed into place, so a
/// file beside it says that it is whole.
pub(super) fn cached(name: &str, tool: &str, make: impl FnOnce(&Path) -> Result<()>) -> Result<PathBuf> {
    let (dir, mark) = (cache()?.join(name), cache()?.join(format!("{name}.whole")));
    let is_whole = || dir.exists() && mark.exists();
    if !is_whole() {
        let _turn = turn(tool)?;
        if !is_whole() {
            _ = fs::remove_file(&mark);
            _ = fs::remove_dir_all(&dir);
            make(&dir).with_context(|| format!("cannot install {name}"))?;
            File::create(&mark)?;
        }
    }
    Ok(dir)
}

/// None of these tools can run beside itself. The turn lasts until the file is dropped.
fn turn(tool: &str) -> Result<File> {
    fs::create_dir_all(cache()?)?;
    let file = File::create(cache()?.join(format!("{tool}.lock")))?;
    file.lock()?;
    Ok(file)
}

fn cache() -> Result<PathBuf> {
    let own = std::env::var_os("XDG_CACHE_HOME")
        .map(PathBuf::from)
        .or_else(|| Some(std::env::home_dir()?.join(".cache")));
    Ok(own.context("there is no home directory for a cache")?.join("lancer-services"))
}
