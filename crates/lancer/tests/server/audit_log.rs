//! Who changed, erased or silenced what.

use serde_json::json;

use crate::harness::*;

#[test]
fn each_change_is_logged_with_its_author_and_without_secrets_or_erased_values() {
    let server = Server::configured("admin_token_file: DIR/admin");
    server.apply("stream: s\ntransform: {mask: {fields: [ip], key: s3cr3t}}\nrules: [count() > 0]").ok();
    server.send("s", r#"{"email":"gone@example.com"}"#);
    let editor = server.token("team", "edit", "s");
    server.run(&["silence", "s", "--for", "1h", "--comment", "moving", "--token", &editor]).ok();
    let erase = ["erase", "s", "--where", "email = 'gone@example.com'"];
    server.run(&[&erase[..], &["--yes"]].concat()).ok();
    server.run(&["pause", "s", "warehouse"]).ok();

    // None of these changes anything.
    server.run(&erase).ok();
    server.run(&["query", "select 1"]).ok();
    Outcome::of(&mut server.client(&["apply", "--dry-run", "-"]), b"stream: t").ok();
    server.apply("stream: t\nwindow: 0s").fails_with("window");
    server.run(&["token", "revoke", &editor]).fails_with("no token of that name");
    assert_eq!(server.json(&["audit-log", "s", "--token", &editor]).as_array().unwrap().len(), 4);
    server.run(&["audit-log", "--token", &editor]).fails_with("name one of your streams");
    server.run(&["audit-log", "t", "--token", &editor]).fails_with("no edit scope");
    server.run(&["token", "revoke", "team"]).ok();
    server.run(&["delete", "s", "--force"]).ok();

    let log = server.json(&["audit-log"]);
    let actions = ["delete stream", "revoke token", "pause", "erase", "silence", "create token", "apply"];
    assert_eq!(column(&log, "action"), actions);
    assert!(column(&log, "outcome").iter().all(|outcome| outcome == "done"));
    assert_eq!(
        column(&log, "detail")[..4],
        ["force=true", "team", "sink=warehouse", "1 events, chosen by email"]
    );
    assert!(
        log[6]["detail"].as_str().unwrap().contains("+- count() > 0") && log[6]["by"] == "the first admin",
        "{log}"
    );
    assert!(!["s3cr3t", "gone@", &editor].iter().any(|secret| log.to_string().contains(secret)), "{log}");
    let silences = server.json(&["audit-log", "--by", "team", "--since", "1h"]);
    assert_eq!(column(&silences, "stream"), [json!("s")]);
    assert!(silences[0]["detail"].as_str().unwrap().ends_with(": moving"));
    assert_eq!(server.json(&["audit-log", "--before", log[5]["at"].as_str().unwrap()]), json!([log[6]]));
}
