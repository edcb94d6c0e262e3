//! What the ledger says about events that a sink skipped, or had to write again.

use std::fs;

use lancer_testkit::*;

use crate::rig::Rig;

#[test]
fn a_sink_that_may_skip_loses_what_the_ledger_says() {
    let spec = |url: &str| {
        format!(
            "stream: s\nbuffer: {{quota: 1MiB}}\nsinks:\n  warehouse: {{type: files}}\n  lake: {{type: files, url: {url}, on_full: skip}}"
        )
    };
    let rig = Rig::with(&spec("catalog.db/lake"));
    rig.send(numbered(0..60_000));
    let [_, _, _, pending, lost] = rig.ledger("lake");
    assert!(pending > 0 && lost > 0);

    rig.apply(&spec("warehouse/lake"));
    rig.flush();
    let [delivered, _, _, _, lost] = rig.ledger("lake");
    assert!(numbers(&rig.warehouse("lake"), "n").into_iter().eq(lost..60_000) && delivered + lost == 60_000);
    assert_eq!(rig.ledger("warehouse"), [60_000, 0, 0, 0, 0]);
    assert_eq!(rig.audit(false).problems(), [format!("sink lake lost {lost} events")]);
}

#[test]
fn a_hidden_file_that_is_deleted_before_its_commit_is_written_again() {
    let rig = Rig::with("stream: s\nsinks: {warehouse: {type: files, commit_interval: 1h}}");
    rig.send(numbered(0..140_000));
    let staging = rig.path("warehouse/.s.lancer/_staging");
    fs::remove_file(staging.join(eventually("a row group", || files_under(&staging).pop()))).unwrap();
    rig.flush();
    assert_eq!(rig.verified().verified, Some(140_000));
}
