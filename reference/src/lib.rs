//! Makes `docs/reference/` and `schemas/` from the code's own types and comments.
//!
//! Each crate that has flags or reads YAML has a test that calls this, and fails if a file is out of date.
//! `LANCER_REWRITE=1 cargo test reference` writes them anew.

mod flags;
mod keys;
mod schema;

use std::fs;
use std::path::Path;

pub use schema::Yaml;

const NOTICE: &str = "This page is made from the code, by `LANCER_REWRITE=1 cargo test reference`.";

/// Checks the page of a program's commands and flags.
pub fn check_flags(program: clap::Command) {
    check(&format!("docs/reference/{}.md", program.get_name()), &flags::page(program));
}

/// Checks the JSON Schema of a kind of YAML file, and the page of its keys.
pub fn check_yaml(yaml: &Yaml) {
    let schema = yaml.schema();
    check(&format!("schemas/{}.json", yaml.name), &format!("{schema:#}\n"));
    check(&format!("docs/reference/{}-yaml.md", yaml.name), &keys::page(yaml.name, &schema));
}

/// Checks a page of the reference whose text the caller makes.
pub fn check_page(name: &str, title: &str, text: &str) {
    check(&format!("docs/reference/{name}.md"), &format!("# {title}\n\n{NOTICE}\n\n{text}"));
}

fn check(name: &str, text: &str) {
    let path = Path::new(env!("CARGO_MANIFEST_DIR")).join("..").join(name);
    if std::env::var_os("LANCER_REWRITE").is_some() {
        fs::write(&path, text).unwrap_or_else(|error| panic!("cannot write {name}: {error}"));
    }
    let is_current = fs::read_to_string(path).is_ok_and(|stored| stored == text);
    assert!(is_current, "{name} is out of date; run `LANCER_REWRITE=1 cargo test reference`");
}

/// Text as it can stand in a table's cell.
fn cell(text: &str) -> String {
    text.replace('\n', " ").replace('|', "\\|")
}
