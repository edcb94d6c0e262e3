//! What the agent says of settings that it cannot use. The `lancer` crate tests it with a server.

use std::process::Command;

#[test]
fn bad_settings_are_named() {
    let dir = tempfile::tempdir().unwrap();
    let long_label = format!("labels: {{a: {}}}\ninputs: [{{stream: s, files: a}}]", "v".repeat(256));
    for (yaml, message) in [
        ("host: a", "there is nothing to read"),
        ("inputs: [{stream: s, flies: a}]", "flies"),
        ("inputs: [{stream: s}]", "one of `files`, `syslog`, `lines` and `journal`"),
        ("inputs: [{stream: s, files: '[a'}]", "is not a glob"),
        ("inputs: [{stream: s, files: a, multiline: '('}]", "`multiline`"),
        ("inputs: [{stream: ../s, files: a}]", "../s"),
        ("inputs: [{stream: s, lines: 'pipe:x'}]", "the address must be"),
        ("spool: 1KiB\ninputs: [{stream: s, files: a}]", "`spool` must be at least"),
        (
            "labels: {a: v, b: v, c: v, d: v, e: v, f: v, g: v, h: v, i: v, j: v, k: v}\ninputs: [{stream: s, files: a}]",
            "at most 10 labels",
        ),
        (long_label.as_str(), "1 to 255 bytes"),
        ("labels: {a: ''}\ninputs: [{stream: s, files: a}]", "1 to 255 bytes"),
        ("labels: {'': v}\ninputs: [{stream: s, files: a}]", "1 to 255 bytes"),
        ("server: ftp://x\ninputs: [{stream: s, files: a}]", "`server` must be a URL"),
    ] {
        std::fs::write(dir.path().join("agent.yaml"), yaml).unwrap();
        let mut agent = Command::new(env!("CARGO_BIN_EXE_lancer-agent"));
        let output = agent.args(["--config", "agent.yaml"]).env_clear().current_dir(&dir).output().unwrap();
        let said = String::from_utf8_lossy(&output.stderr);
        assert!(output.status.code() == Some(2) && said.contains(message), "{yaml}: {said}");
    }
}
