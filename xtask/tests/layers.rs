//! Holds the workspace to the table of crates in `docs/architecture.md`.
#![allow(clippy::unwrap_used, reason = "a test's helpers may fail as its assertions do")]

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};

fn root() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("..")
}

fn dependencies(name: &str) -> Vec<String> {
    let manifest = fs::read_to_string(root().join("crates").join(name).join("Cargo.toml")).unwrap();
    let section = manifest
        .lines()
        .skip_while(|line| *line != "[dependencies]")
        .skip(1)
        .take_while(|line| !line.starts_with('['));
    section
        .filter(|line| !line.is_empty())
        .map(|line| line.split(['.', ' ']).next().unwrap().to_owned())
        .collect()
}

/// What a crate depends on, itself or through the workspace's other crates.
fn reach(name: &str) -> BTreeSet<String> {
    let through = |dependency: String| {
        if dependency.starts_with("lancer") { reach(&dependency) } else { BTreeSet::new() }
            .into_iter()
            .chain([dependency])
    };
    dependencies(name).into_iter().flat_map(through).collect()
}

#[test]
fn dependencies_point_down_the_table() {
    let page = fs::read_to_string(root().join("docs/architecture.md")).unwrap();
    let table: Vec<_> = page
        .lines()
        .filter(|line| line.starts_with("| `lancer"))
        .map(|line| line.split('`').nth(1).unwrap())
        .collect();
    let on_disk: BTreeSet<_> = fs::read_dir(root().join("crates"))
        .unwrap()
        .map(|entry| entry.unwrap().file_name().into_string().unwrap())
        .collect();
    assert_eq!(table.iter().map(|name| name.to_string()).collect::<BTreeSet<_>>(), on_disk);

    for (at, name) in table.iter().enumerate() {
        for dependency in dependencies(name) {
            assert!(!table[..=at].contains(&dependency.as_str()), "{name} depends upwards on {dependency}");
            assert!(
                dependency != "datafusion" || *name == "lancer-query",
                "only lancer-query may use the DataFusion facade"
            );
        }
    }
}

#[test]
fn each_crate_knows_nothing_of_what_it_should_not() {
    for (name, unknown) in [
        ("lancer-gateway", &["arrow", "lancer-collector", "lancer-rules"][..]),
        ("lancer-collector", &["axum", "lancer-gateway"]),
        ("lancer-quality", &["axum", "lancer-collector"]),
        ("lancer-rules", &["tokio", "lancer-buffer"]),
        ("lancer-decode", &["tokio"]),
        ("lancer-formats", &["tokio", "arrow"]),
        ("lancer-agent", &["arrow"]),
        ("lancer-query", &["lancer-collector"]),
        ("lancer-buffer", &["arrow"]),
        ("lancer-model", &["tokio", "arrow"]),
        ("lancer-client", &["arrow", "sqlx"]),
        ("lancer-wire", &["tokio"]),
    ] {
        assert!(
            unknown.iter().all(|dependency| !reach(name).contains(*dependency)),
            "{name} reaches one of {unknown:?}"
        );
    }
}
