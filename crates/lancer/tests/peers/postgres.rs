//! PostgreSQL's clients on `--postgres`.

use std::io::{Read, Write};

use crate::*;

const ORDERS: &str = r#"{"n": 1, "ts": "2026-12-01T08:00:00.25Z", "who": "it's \\ 支", "ok": true, "price": "19.99", "day": "2026-12-01", "raw": "AP8=", "took": 1.5, "items": [{"sku": "a"}]}
{"n": 2, "ts": "2026-12-01T09:00:00Z", "who": "bo", "price": "-0.05"}"#;

/// A server with the streams `orders` and `web-1`, the address of its listener, and a token that may read only `orders`.
fn serving(config: &str) -> (Server, String, String) {
    let (address, mut server) = (free_address(), Server::stopped());
    Authority::new(server.dir.path(), "authority").issue(server.dir.path(), "server");
    server.start_with(&format!("postgres: {address}\nadmin_token_file: DIR/admin"));
    server.apply("stream: orders\nschema: {price: 'decimal(8,2)', day: date, raw: binary}").ok();
    server.send("orders", ORDERS);
    server.send("web-1", numbered(0..3));
    server.flush();
    let token = server.token("analyst", "read", "orders");
    if !config.is_empty() {
        server.signal(Signal::TERM);
        server.start_with(&format!("postgres: {address}\n{config}"));
    }
    (server, address, token)
}

fn psql(address: &str, token: &str, options: &str, commands: &[&str]) -> Outcome {
    let mut psql = Command::new("psql");
    psql.args([
        "--no-psqlrc",
        "--no-align",
        "--set=ON_ERROR_STOP=1",
        &format!("postgresql://anyone@{address}/lancer?{options}"),
    ]);
    Outcome::of(
        psql.env("PGPASSWORD", token)
            .env("PGCLIENTENCODING", "UTF8")
            .args(commands.iter().flat_map(|sql| ["--command", sql])),
        b"",
    )
}

#[test]
fn psql_lists_describes_and_queries_only_what_its_token_may_read() {
    let (server, address, token) = serving("");
    let ask = |commands: &[&str]| psql(&address, &token, "", commands);
    let listed = ask(&[r"\dt", r"\dt+", r"\l", r"\dn", r"\di"]).ok().stdout;
    assert!(listed.contains("public|orders|table") && !listed.contains("web-1"), "{listed}");
    let described = ask(&[r"\d orders", r"\d+ public.orders"]).ok().stdout;
    for column in ["n|bigint", "price|numeric(8,2)", "items|json", "_time|timestamp with time zone||not null"]
    {
        assert_eq!(described.matches(column).count(), 2, "{column} in {described}");
    }
    assert_eq!(
        ask(&["begin; select _time, who, ok, price, day, raw, took, items from public.orders order by n; -- a;b\n commit"]).ok().stdout,
        "BEGIN\n_time|who|ok|price|day|raw|took|items\n2026-12-01 08:00:00.25+00|it's \\ 支|t|19.99|2026-12-01|\\x00ff|1.5|[{\"sku\":\"a\"}]\n\
         2026-12-01 09:00:00+00|bo||-0.05||||\n(2 rows)\nCOMMIT\n"
    );
    let told = ask(&["select table_name from information_schema.columns group by 1"]).ok().stdout;
    assert_eq!(told, "table_name\norders\n(1 row)\n");
    for (sql, refusal) in [
        (r#"select * from "web-1""#, "may not read"),
        ("delete from orders", "read-only"),
        ("select 1 / (n - 2) from orders", "zero"),
    ] {
        assert!(ask(&[sql]).stderr.contains(refusal), "{sql}: {:?}", ask(&[sql]));
    }
    for (wrong, refusal) in
        [("guess".into(), "must be a token"), (server.token("shipper", "ingest", "*"), "no read scope")]
    {
        assert!(psql(&address, &wrong, "", &["select 1"]).stderr.contains(refusal));
    }
    let revoke = format!(
        r"\! {} --server {} --token {} token revoke analyst",
        lancer().get_program().display(),
        server.http,
        server.variables[0].1
    );
    let cut_off = ask(&[&revoke, "select n from orders"]);
    assert!(cut_off.stderr.contains("revoked") && !cut_off.stdout.contains("rows"), "{cut_off:?}");
}

#[test]
fn with_a_certificate_no_token_crosses_in_the_clear() {
    let (server, address, token) = serving("tls_cert: DIR/server.pem\ntls_key: DIR/server.key");
    let verified = format!("sslmode=verify-ca&sslrootcert={}", server.path("authority.pem").display());
    assert_eq!(
        psql(&address, &token, &verified, &["select count(*) as n from orders"]).ok().stdout,
        "n\n2\n(1 row)\n"
    );
    assert!(psql(&address, &token, "sslmode=disable", &["select 1"]).stderr.contains("needs TLS"));
}

#[test]
fn a_huge_or_broken_message_ends_only_its_own_connection() {
    let (_server, address, token) = serving("");
    let startup = b"\0\0\0\x10\0\x03\0\0user\0a\0\0";
    for (message, refusal) in [
        ([&b"Q\x10\0\0\0"[..], &[b' '; 1 << 20]].concat(), "limit of 1 MiB"),
        (b"B\0\0\0\x06\0\0".into(), "08P01"),
    ] {
        let (mut socket, mut answer) = (std::net::TcpStream::connect(&address).unwrap(), Vec::new());
        socket.write_all(&[&startup[..], &message].concat()).unwrap();
        _ = socket.read_to_end(&mut answer);
        assert!(String::from_utf8_lossy(&answer).contains(refusal), "{}", String::from_utf8_lossy(&answer));
    }
    psql(&address, &token, "", &["select 1"]).ok();
}

#[test]
fn psycopg_and_pandas_bind_parameters_and_get_typed_values() {
    let (server, address, token) = serving("");
    let script = format!("{}/tests/peers/python/use_postgres.py", env!("CARGO_MANIFEST_DIR"));
    let events = format!("http://{}/v1/streams/orders/events", server.http);
    assert_eq!(
        run("python3", &[&script, &address, &token, &events, &server.variables[0].1], "install Python")
            .stdout,
        "done\n"
    );
}

#[test]
fn the_jdbc_driver_lists_tables_and_columns_and_binds_parameters() {
    let (_server, address, token) = serving("");
    let source = format!("{}/tests/peers/java/UsePostgres.java", env!("CARGO_MANIFEST_DIR"));
    let printed = run(
        "java",
        &["-cp", "/usr/share/java/postgresql.jar", &source, &address, &token],
        "install libpostgresql-jdbc-java",
    )
    .stdout;
    let row = "1 2026-12-01T08:00:00.250Z true 19.99 2026-12-01 [0, -1] 1.5 [{\"sku\":\"a\"}]\n";
    assert_eq!(
        printed,
        format!("public.orders TABLE\nprice numeric 8 2\n_producer text\n{}1\n2\n", row.repeat(8))
    );
}
