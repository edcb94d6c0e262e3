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

#[test]
fn a_mistake_in_a_parse_filter_or_redact_step_is_refused() {
    let server = Server::new();
    for (transform, problem) in [
        ("{parse: {as: {grok: '%{NOPE:a}'}}}", "NOPE"),
        ("{parse: {as: {grok: '%{WORD}'}}}", "names no field"),
        ("{parse: {as: xml}}", "logfmt"),
        ("{redact: [{pattern: '('}]}", "unclosed group"),
        ("{redact: emails}", "email"),
        ("{filter: '1 + 1'}", "true or false"),
        ("{set: {slow: ms > 1}, filter: slow}", "has not been set yet"),
    ] {
        server.apply(&format!("stream: s\ntransform: {transform}")).is(400, problem);
    }
}

#[test]
fn a_field_that_could_name_any_place_is_refused() {
    let server = Server::new();
    for (sink, problem) in [
        ("type: hbase, url: 'http://db', table: 'logs:{namespace}'", "must start with fixed text"),
        ("type: files, url: '{namespace}'", "below a directory of its own"),
        ("type: files, url: '/{namespace}'", "below a directory of its own"),
        ("type: files, url: 's3://logs-{namespace}/x'", "below a directory of its own"),
        ("type: files, url: 'logs/{namespace}/../..'", "does not start with `.`"),
        (
            "type: files, url: 'logs/{namespace}', hive: {metastore: 'thrift://m', table: a.b}",
            "takes no `{field}`",
        ),
    ] {
        server.apply(&format!("stream: s\nsinks: {{out: {{{sink}}}}}")).is(400, problem);
    }
}
