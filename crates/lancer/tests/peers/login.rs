//! `lancer login` through a real OpenID Connect provider, with curl as the browser.

use std::io::{BufRead, BufReader};
use std::os::unix::fs::MetadataExt;
use std::process::Stdio;

use serde_json::json;

use crate::harness::*;
use crate::run;
use crate::services::{Down, Service};

/// Follows the provider's pages as a user, and returns the address that the browser ends at.
fn browse(url: &str, user: &str) -> String {
    let folder = Folder::with(&[]);
    let jar = folder.path("cookies");
    let open = |url: &str| {
        let flags = [
            "-sS",
            "--noproxy",
            "*",
            "-L",
            "-c",
            &jar,
            "-b",
            &jar,
            "-o",
            "/dev/null",
            "-w",
            "%{url_effective}",
            url,
        ];
        run("curl", &flags, "install curl").stdout
    };
    open(&format!("{}?user={user}", open(url)))
}

fn login(server: &Server, user: &str) -> Outcome {
    let mut command = server.client(&["login", "--no-browser", "--port", "0"]);
    let mut child =
        command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    let mut said = BufReader::new(child.stderr.take().unwrap()).lines().map(Result::unwrap);
    browse(said.find(|line| line.contains("http://")).unwrap().trim(), user);
    let (stderr, output) = (said.collect(), child.wait_with_output().unwrap());
    Outcome { code: output.status.code().unwrap(), stdout: String::from_utf8(output.stdout).unwrap(), stderr }
}

#[test]
fn groups_give_scopes_and_a_code_works_once_and_only_with_its_verifier_and_nonce() {
    let (dir, home) = (tempfile::tempdir().unwrap(), Folder::with(&[]));
    let (issuer, _down) = (Service::Oidc.up(dir.path()).unwrap()["OIDC_ISSUER"].clone(), Down(dir.path()));
    let groups = "{ops: {scopes: [admin]}, web: {scopes: [edit], streams: web-*}, staff: {scopes: [read]}}";
    let mut server =
        Server::configured(&format!("oidc: {{issuer: '{issuer}', client_id: lancer, groups: {groups}}}"));
    server.variables.push(("XDG_CONFIG_HOME", home.path("")));
    server.run(&["get"]).fails_with("lancer login");
    login(&server, "eve.guests").fails_with("eve@example.com is in no group that may use Lancer");
    login(&server, "").fails_with("the provider refuses the sign-in: no user");

    assert!(login(&server, "ole.ops").ok().stdout.starts_with("Signed in as ole@example.com, until"));
    let saved = home.0.path().join("lancer/logins.json");
    assert_eq!(saved.metadata().unwrap().mode() & 0o077, 0);
    server.apply("stream: billing").ok();
    let admin: serde_json::Value = serde_json::from_slice(&std::fs::read(&saved).unwrap()).unwrap();
    let admin = admin[format!("http://{}/", server.http)].as_str().unwrap();

    // A sign-in ends the saved one, and Ole's must go on.
    std::fs::remove_file(&saved).unwrap();
    login(&server, "ana.web.staff").ok();
    server.apply("stream: web-a\nrules: [count() > 0]").ok();
    server.run(&["get", "billing"]).ok();
    server
        .apply("stream: billing\nrules: [count() > 0]")
        .fails_with("ana@example.com has no edit scope for stream billing");
    let log = server.json(&["audit-log", "--by", "ana@example.com", "--token", admin]);
    assert_eq!(column(&log, "action"), ["apply", "sign in"]);
    server.run(&["token", "revoke", "ana@example.com", "--token", admin]).ok();
    server.run(&["get"]).fails_with("sign in again with");
    login(&server, "ana.web").ok();
    login(&server, "ana.web").ok();
    server.run(&["logout"]).ok();
    assert_eq!(column(&server.json(&["token", "list", "--token", admin]), "name"), ["ole@example.com"]);

    let (redirect_uri, headers) =
        (format!("http://{}/login", server.http), [("Content-Type", "application/json")]);
    let attempt = || {
        let start = server
            .ask("POST /v1/login/start", &headers, json!({"redirect_uri": redirect_uri}).to_string())
            .json();
        let back = reqwest::Url::parse(&browse(start["url"].as_str().unwrap(), "ana.web")).unwrap();
        let code = back.query_pairs().find(|(name, _)| name == "code").unwrap().1;
        json!({"code": code, "redirect_uri": redirect_uri, "nonce": start["nonce"], "verifier": start["verifier"]})
    };
    let finish = |proof: &serde_json::Value| server.ask("POST /v1/login/finish", &headers, proof.to_string());
    for (key, refusal) in [("verifier", "invalid_grant"), ("nonce", "ID token is not valid")] {
        let mut proof = attempt();
        proof[key] = "x".repeat(43).into();
        finish(&proof).is(400, refusal);
    }
    let proof = attempt();
    finish(&proof).is(200, "ana@example.com");
    finish(&proof).is(400, "invalid_grant");
    server.ask("GET /v1/login", &[("Origin", "https://elsewhere.example")], "").is(403, "may not use");
}
