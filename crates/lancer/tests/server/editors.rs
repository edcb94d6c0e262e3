//! The `edit` scope.

use serde_json::json;

use crate::harness::*;

const SINKS: &str = "sinks: {lake: {type: files, url: '${SECRET_PLACE}'}}";
const ACROSS: &str = "{name: paid, every: 1h, query: select * from billing where false}";

#[test]
fn an_editor_changes_rules_and_transforms_and_reaches_no_file_secret_or_address() {
    let server = Server::configured("admin_token_file: DIR/admin");
    let (hook, file) = (Hook::new(), server.path("admin").display().to_string());
    server.apply(&format!("stream: web-a\n{SINKS}\nrules: [{ACROSS}]\n---\nstream: billing")).ok();
    server.apply(&format!("template: web\nmatch: web-*\npriority: P1\n---\ntemplate: lake\n{SINKS}")).ok();
    let token = server.token("team", "edit", "web-*");
    let apply =
        |yaml: &str| Outcome::of(&mut server.client(&["apply", "-", "--token", &token]), yaml.as_bytes());
    let own = |more: &str| format!("stream: web-a\n{SINKS}\n{more}");

    apply(&own(&format!("transform: {{mask: {{fields: [ip], key: ours}}}}\nrules: [{ACROSS}, count() > 0]")))
        .ok();
    apply(&server.run(&["get", "web-a", "--token", &token]).ok().stdout).ok();
    apply("stream: web-b\nextends: web\nrules: [count() > 0]").ok();
    assert_eq!(server.view("streams/web-a/revisions")[0]["by"], "team");

    let mask = format!("transform: {{mask: {{fields: [ip], key: '${{file:{file}}}'}}}}");
    for (yaml, refusal) in [
        ("stream: billing\nrules: [count() > 0]".to_owned(), "no edit scope for stream billing"),
        ("stream: web-a".to_owned(), "change the `sinks`"),
        (
            format!("stream: web-a\nsinks: {{lake: {{type: elasticsearch, url: '{}'}}}}", hook.url),
            "change the `sinks`",
        ),
        ("stream: web-c\nextends: lake\npriority: P1".to_owned(), "change the `sinks`"),
        (
            format!(
                "stream: web-c\nextends: web\nsource: {{kafka: {{brokers: '{}', topic: t}}}}",
                free_address()
            ),
            "only an admin",
        ),
        (own(&mask), "reference in the mask's `key`"),
        (own(&format!("format: {{avro: {{registry: '{}'}}}}", hook.url)), "schema `registry`"),
        (own("priority: P0"), "change the `priority`"),
        (own("partitions: 2"), "change the `partitions`"),
        (own("buffer: {quota: 1000GiB}"), "change the `buffer`"),
        (
            own("rules: [{name: peek, every: 1h, query: select * from billing}]"),
            "no read scope for stream billing",
        ),
        (
            own(&format!("rules: [{}]", ACROSS.replace("1h", "1h, window: 30d"))),
            "no read scope for stream billing",
        ),
        (format!("receiver: ours\nwebhook: {{url: '{}'}}", hook.url), "templates and receivers"),
        ("template: web\nrules: [count() > 0]".to_owned(), "templates and receivers"),
    ] {
        apply(&yaml).fails_with(refusal);
    }
    let draft = json!({"file": {"name": "draft", "text": own(&mask)}}).to_string();
    let headers = [("Authorization", &*format!("Bearer {token}")), ("Content-Type", "application/json")];
    server.ask("POST /v1/streams/web-a/preview", &headers, draft).is(403, "reference in the mask");
    assert_eq!(column(&server.json(&["get"]), "stream"), ["billing", "web-a", "web-b"]);
}

#[test]
fn an_editor_cannot_undo_what_a_template_hides_or_borrow_another_s_key() {
    let server = Server::configured("admin_token_file: DIR/admin");
    let hides = "transform: {rename: {pw: password}, mask: {fields: [user.email], key: k}, drop: password}";
    server.apply(&format!("template: web\nmatch: web-*\n{hides}\n---\nstream: web-a\nextends: web")).ok();
    server.apply("template: pay\nmatch: pay-*\ntransform: {mask: {fields: [card], key: j}}").ok();
    let token = server.token("team", "edit", "web-*,api");
    let apply =
        |yaml: &str| Outcome::of(&mut server.client(&["apply", "-", "--token", &token]), yaml.as_bytes());
    let own = |more: &str| format!("stream: web-a\nextends: web\n{more}");

    for (yaml, refusal) in [
        ("stream: web-a".to_owned(), "hides values; add `extends: web`"),
        ("stream: web-new".to_owned(), "add `extends: web`"),
        (own("format: text"), "change the `format`"),
        (own("transform: {mask: {fields: [phone], key: mine}}"), "change the mask's `key`"),
        (own("transform: {set: {who: 'lower(user.email)'}}"), "in `set`"),
        (own("transform: {set: {seen: PASSWORD}}"), "in `set`"),
        (own("transform: {rename: {pw: seen}}"), "use `pw` in `rename`"),
        (own("transform: {rename: {user: person}, set: {user: '1'}}"), "use `user` in `rename`"),
        (own("transform: {parse: {field: password, as: logfmt}}"), "use `password` in `parse`"),
        (own("transform: {filter: \"password like 'a%'\"}"), "use `password` in `filter`"),
        ("stream: api\nextends: pay".to_owned(), "`match` does not fit"),
    ] {
        apply(&yaml).fails_with(refusal);
    }
    apply(&own("transform: {mask: phone, set: {n: n + 1}}")).ok();
    apply(&server.run(&["get", "web-a", "--token", &token]).ok().stdout).ok();
    assert_eq!(
        server.json(&["get", "web-a", "--expanded"])["transform"]["mask"]["fields"],
        json!(["user.email", "phone"])
    );
    assert_eq!(column(&server.json(&["templates", "--token", &token]), "template"), ["web"]);
    server.apply("template: other\nmatch: [x, web-*]").fails_with("template web also has `match: web-*`");
}
