//! `audit --verify` on files that have been changed behind Lancer's back.

use std::fs;
use std::path::PathBuf;

use crate::harness::*;

/// A server with two files of ten events each.
fn with_two_files(format: &str) -> (Server, [PathBuf; 2]) {
    let server = Server::with(&format!(
        "stream: s\nsinks: {{warehouse: {{type: files, format: {format}, grace: 5h}}}}"
    ));
    for numbers in [0..10, 10..20] {
        server.send("s", numbered(numbers));
        server.flush();
    }
    server.run(&["audit", "s", "--verify"]).ok();
    let dir = server.path("warehouse/s");
    let files: Vec<_> = files_under(&dir)
        .into_iter()
        .filter(|file| file.ends_with(format))
        .map(|file| dir.join(file))
        .collect();
    (server, files.try_into().unwrap())
}

#[track_caller]
fn is_found(server: &Server, file: &std::path::Path, flaw: &str) {
    let audit = server.run(&["audit", "s", "--verify"]);
    let named = format!("{} {flaw}", file.file_name().unwrap().display());
    assert!(audit.code == 1 && audit.stderr.contains(&named), "expected {named:?}: {audit:?}");
}

#[test]
fn a_file_that_is_copied_over_another_is_named() {
    let (server, [first, second]) = with_two_files("parquet");
    fs::copy(&first, &second).unwrap();
    is_found(&server, &second, "holds other events than it was committed with");
}

#[test]
fn a_value_that_is_overwritten_is_found() {
    let (server, [first, _]) = with_two_files("ndjson");
    fs::write(&first, fs::read_to_string(&first).unwrap().replace("\"n\":3", "\"n\":4")).unwrap();
    is_found(&server, &first, "has changed since it was committed");
}

#[test]
fn any_flipped_bit_is_found_and_is_not_merged_away() {
    let (server, [first, _]) = with_two_files("parquet");
    let (whole, mut random) = (fs::read(&first).unwrap(), fastrand::Rng::with_seed(16));
    for _ in 0..20 {
        let mut damaged = whole.clone();
        damaged[random.usize(..whole.len())] ^= 1 << random.u8(..8);
        fs::write(&first, damaged).unwrap();
        is_found(&server, &first, "");
    }
    fs::write(&first, whole).unwrap();
    server.run(&["audit", "s", "--verify"]).ok();
}

#[test]
fn a_damaged_file_is_not_merged_and_so_stays_known() {
    let (server, time) = (Server::new(), jiff::Timestamp::now() - jiff::SignedDuration::from_hours(2));
    let spec =
        |grace| format!("stream: s\nsinks: {{warehouse: {{type: files, format: ndjson, grace: {grace}}}}}");
    server.apply(&spec("5h".to_owned())).ok();
    for n in 0..2 {
        server.send("s", serde_json::json!({"n": n, "ts": time}).to_string());
        server.flush();
    }
    let dir = server.path("warehouse/s");
    let first = dir.join(files_under(&dir).into_iter().find(|file| file.ends_with("ndjson")).unwrap());
    fs::write(&first, fs::read_to_string(&first).unwrap().replace("\"n\":0", "\"n\":7")).unwrap();
    // The hour falls due in a moment.
    let ended_s = jiff::Timestamp::now().as_second() - (time.as_second() / 3600 + 1) * 3600;
    server.apply(&spec(format!("{}s", ended_s + 3))).ok();
    server.run(&["wait", "s", "--hour", &time.strftime("%FT%H").to_string()]).ok();
    is_found(&server, &first, "has changed since it was committed");
}
