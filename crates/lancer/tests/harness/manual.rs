//! Running the manual's examples.

use std::process::Command;

use super::{Folder, Outcome, Server};

/// The code blocks of a page of the manual that are in one language.
pub fn blocks<'a>(page: &'a str, language: &str) -> Vec<&'a str> {
    page.split("```")
        .skip(1)
        .step_by(2)
        .filter_map(|block| block.strip_prefix(language)?.strip_prefix('\n'))
        .collect()
}

/// Runs commands as a reader would, and returns what they print.
pub fn run_script(commands: &str, server: &Server, folder: &Folder) -> String {
    // No loop must wait for ever.
    let prelude = r#"lancer() { "$BINARY" "$@"; }; sleep() { [ $SECONDS -lt 120 ] && command sleep "$1"; }"#;
    let mut shell = Command::new("bash");
    shell.args(["-ec", &format!("{prelude}\n{commands}")]).current_dir(&folder.0).env("no_proxy", "*");
    shell.env("BINARY", env!("CARGO_BIN_EXE_lancer")).env("LANCER_SERVER", &server.http);
    Outcome::of(&mut shell, b"").ok().stdout
}
