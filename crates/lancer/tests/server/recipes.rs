//! Runs the recipes in `docs/recipes/`. The Kafka recipe is in the cluster suite.

use serde_json::json;

use crate::harness::*;

const JAVA: &str = include_str!("../../../../docs/recipes/java.md");
const KUBERNETES: &str = include_str!("../../../../docs/recipes/kubernetes.md");
const NGINX: &str = include_str!("../../../../docs/recipes/nginx.md");
const ICEBERG: &str = include_str!("../../../../docs/recipes/iceberg.md");
const INCIDENT: &str = include_str!("../../../../docs/recipes/incident.md");

/// A folder with the page's first YAML block in it. Its window is shortened, so that verdicts come sooner.
fn folder_with_spec(page: &str, file: &str) -> Folder {
    let yaml = blocks(page, "yaml")[0].replace("window: 10s", "window: 1s");
    Folder::with(&[(file, yaml.as_str())])
}

/// Starts an agent with the page's second YAML block, in which `path` is replaced by `actual_path`.
fn start_agent(page: &str, server: &Server, path: &str, actual_path: &str) -> Agent {
    let mut agent = Agent::of(server);
    agent.configure(&blocks(page, "yaml")[1].replace(path, actual_path));
    agent.start();
    agent
}

#[track_caller]
fn assert_prints_what_it_shows(page: &str, printed: &str) {
    for shown in blocks(page, "text") {
        assert!(printed.contains(shown), "{shown} is not in {printed}");
    }
}

#[test]
fn a_java_trace_is_one_row_and_fails_the_rule_for_its_logger() {
    let [_serve, apply, write_log, _agent, rows, causes, verdicts] = blocks(JAVA, "sh")[..] else {
        panic!("the page has other commands now")
    };
    let (server, folder) = (Server::new(), folder_with_spec(JAVA, "checkout.yaml"));
    run_script(&[apply, write_log].concat(), &server, &folder);
    let _agent = start_agent(JAVA, &server, "logs", &folder.path("logs"));
    server.wait_for("checkout", 4);

    let printed = run_script(&[rows, causes, verdicts].concat(), &server, &folder);
    assert_prints_what_it_shows(JAVA, &printed);
    let mut failures = server.results("checkout", "no-errors");
    failures.retain(|result| result["verdict"] == "fail");
    assert_eq!(column(&json!(failures), "group"), [json!({"logger": "shop.Payments"})]);
}

/// The commands that need a Kubernetes cluster are not run.
#[test]
fn pod_logs_create_a_stream_that_extends_the_template() {
    let [_export, apply, _kubectl, write_logs, rows] = blocks(KUBERNETES, "sh")[..] else {
        panic!("the page has other commands now")
    };
    let (server, folder) = (Server::new(), folder_with_spec(KUBERNETES, "pods.yaml"));
    run_script(&[apply, write_logs].concat(), &server, &folder);
    let _agent = start_agent(KUBERNETES, &server, "/var/log/pods", &folder.path("pods"));
    server.wait_for("pods-shop", 2);

    assert_prints_what_it_shows(KUBERNETES, &run_script(rows, &server, &folder));
    let spec = server.run(&["get", "pods-shop", "--expanded"]).ok().stdout;
    assert!(spec.contains("name: few-errors"), "{spec}");
}

#[test]
fn an_access_log_is_masked_and_its_errors_and_latency_reach_slack() {
    let [_serve, apply, write_log, _agent, rows, alerts] = blocks(NGINX, "sh")[..] else {
        panic!("the page has other commands now")
    };
    let (slack, mut server, folder) = (Hook::new(), Server::stopped(), folder_with_spec(NGINX, "web.yaml"));
    server.prelude = Some(format!("export MASK_KEY=only-for-tests SLACK_URL={}", slack.url));
    server.start(&[]);
    run_script(&[apply, write_log].concat(), &server, &folder);
    let _agent = start_agent(NGINX, &server, "access.log", &folder.path("access.log"));
    server.wait_for("web", 200);

    let printed = run_script(&[rows, alerts].concat(), &server, &folder);
    let [table, message] = blocks(NGINX, "text")[..] else { panic!("the page has other examples now") };
    assert!(printed.contains(table), "{printed}");
    let told = json!(slack.wait_for(2)).to_string();
    // The line with the value also has the time of the run.
    for line in message.lines().filter(|line| !line.contains("Failing since")) {
        assert!(told.contains(line), "{line} is not in {told}");
    }
    assert!(told.contains("FIRING: web: latency") && !told.contains("192.0.2."), "{told}");

    server.flush();
    let stored = server.warehouse("web");
    assert_eq!(stored.len(), 200);
    assert!(!json!(stored).to_string().contains("192.0.2."));
}

#[test]
fn erased_orders_are_in_no_file_of_the_iceberg_table() {
    let (server, folder) = (Server::new(), folder_with_spec(ICEBERG, "orders.yaml"));
    let printed = run_script(&blocks(ICEBERG, "sh")[1..].concat(), &server, &folder);
    assert_prints_what_it_shows(ICEBERG, &printed);
    assert_eq!(numbers(&parquet_rows(server.path("sinks/lake/orders")), "order_id"), [2, 4]);
    server.ask("GET /iceberg/v1/namespaces/lancer/tables/orders", &[], "").is(200, "order_id");
}

#[test]
fn an_incident_is_followed_from_its_alert_to_its_cause() {
    let (server, folder) = (Server::new(), folder_with_spec(INCIDENT, "api.yaml"));
    let printed = run_script(&blocks(INCIDENT, "sh")[1..].concat(), &server, &folder);
    assert_prints_what_it_shows(INCIDENT, &printed);
    assert!(!printed.contains("order <*> placed"), "an old pattern is listed as new: {printed}");
    assert_eq!(column(&server.json(&["alerts"]), "state"), ["firing"]);
}
