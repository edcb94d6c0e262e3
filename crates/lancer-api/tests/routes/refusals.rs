//! Specs that `apply` refuses, and what it says about them.

use crate::server::Server;

#[test]
fn a_transform_that_would_not_do_what_it_seems_to_is_refused() {
    let server = Server::new();
    for (yaml, problem) in [
        ("transform: {rename: {mail: email}, drop: [mail]}", "use its new name, `email`"),
        ("transform: {rename: {user: who}, drop: [user.card]}", "renamed before `user.card`"),
        ("transform: {mask: [email]}", "key"),
        ("transform: {mask: {fields: a, key: '***'}}", "write it out in full"),
        ("transform: {mask: {fields: a, key: ''}}", "no key"),
        ("transform: {set: {at: 'now()'}}", "same answer twice"),
        ("transform: {set: {_time: a}}", "Lancer's own"),
        ("transform: {mask: {fields: a, key: k}}\nschema: {a: int}", "cannot be declared int"),
    ] {
        server.apply(&format!("stream: s\n{yaml}")).is(400, problem);
    }
}

#[test]
fn a_tables_settings_that_cannot_work_are_refused() {
    let server = Server::new();
    for (settings, problem) in [
        ("table: a.b", "`table` needs a `catalog`"),
        ("catalog: 'http://127.0.0.1:1'", "NAMESPACE.NAME"),
        ("catalog: 'thrift://127.0.0.1:1', table: a.b", "`catalog` must be a URL such as"),
        ("url: 'lake/{team}'", "takes no `{field}`"),
        ("snapshots: 0", "from 1 to 10000"),
    ] {
        server.apply(&format!("stream: s\nsinks: {{lake: {{type: iceberg, {settings}}}}}")).is(400, problem);
    }
}
