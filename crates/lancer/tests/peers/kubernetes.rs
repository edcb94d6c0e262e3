//! The agent beside a real API server, with just the rights that its DaemonSet has.

use std::fs;
use std::process::{Child, Command, Stdio};

use serde_json::json;

use crate::harness::*;

struct Process(Child);

impl Drop for Process {
    fn drop(&mut self) {
        _ = self.0.kill().and_then(|()| self.0.wait());
    }
}

fn spawn(agent: &Agent, line: &str) -> Process {
    let mut words = line.split_whitespace();
    let child = Command::new(words.next().unwrap())
        .args(words)
        .current_dir(&agent.dir)
        .stdout(Stdio::null())
        .stderr(agent.open("servers.txt"))
        .spawn();
    Process(child.expect(
        "this test needs etcd and kube-apiserver on the PATH: conda-forge's etcd and kubernetes-server",
    ))
}

#[test]
fn pods_get_their_node_workload_and_labels_and_go_on_without_them() {
    let server = Server::new();
    let (mut agent, [etcd, peer, api]) = (Agent::of(&server), [(); 3].map(|()| free_address()));
    Authority::new(agent.dir.path(), "ca").issue(agent.dir.path(), "api");
    fs::copy(agent.path("ca.pem"), agent.path("ca.crt")).unwrap();
    agent.append("tokens.csv", "admin,admin,1,system:masters\n");
    let _etcd = spawn(
        &agent,
        &format!(
            "etcd --data-dir etcd --unsafe-no-fsync --listen-client-urls http://{etcd} --advertise-client-urls http://{etcd} --listen-peer-urls http://{peer}"
        ),
    );
    let api_server = spawn(
        &agent,
        &format!(
            "kube-apiserver --etcd-servers http://{etcd} --bind-address 127.0.0.1 --advertise-address 127.0.0.1 --endpoint-reconciler-type none --secure-port {} \
         --tls-cert-file api.pem --tls-private-key-file api.key --token-auth-file tokens.csv --authorization-mode RBAC --service-cluster-ip-range 10.0.0.0/24 \
         --service-account-issuer https://{api} --service-account-key-file api.pem --service-account-signing-key-file api.key --disable-admission-plugins ServiceAccount",
            api.rsplit(':').next().unwrap()
        ),
    );
    let ca = agent.path("ca.pem").display().to_string();
    let curl = |path: &str, more: &[&str]| {
        let url = format!("https://{api}{path}");
        let flags = [
            "-sS",
            "--fail-with-body",
            "--noproxy",
            "*",
            "--cacert",
            &ca,
            "-H",
            "Authorization: Bearer admin",
            &url,
        ];
        Outcome::of(Command::new("curl").args(flags).args(more), b"")
    };
    let post = |path: &str, body: &str| {
        curl(path, &["-H", "Content-Type: application/yaml", "--data-binary", body]).ok().json()
    };
    eventually("the API server", || (curl("/readyz", &[]).stdout == "ok").then_some(()));

    let paths = [
        "/api/v1/namespaces",
        "/api/v1/namespaces/lancer/serviceaccounts",
        "/apis/rbac.authorization.k8s.io/v1/clusterroles",
        "/apis/rbac.authorization.k8s.io/v1/clusterrolebindings",
        "/api/v1/namespaces/lancer/configmaps",
        "/apis/apps/v1/namespaces/lancer/daemonsets",
    ];
    let documents = Vec::from_iter(include_str!("../../../../deploy/kubernetes-agent.yaml").split("\n---\n"));
    assert_eq!(documents.len(), paths.len());
    paths
        .iter()
        .zip(documents)
        .for_each(|(path, document)| _ = post(&format!("{path}?fieldValidation=Strict"), document));
    let granted = post(
        "/api/v1/namespaces/lancer/serviceaccounts/lancer-agent/token",
        "{apiVersion: authentication.k8s.io/v1, kind: TokenRequest}",
    );
    agent.append("token", granted["status"]["token"].as_str().unwrap());
    for (pod, kind, owner) in [
        ("api-7d9f-x1", "ReplicaSet", "api-7d9f"),
        ("bill-29977000-x2", "Job", "bill-29977000"),
        ("late", "StatefulSet", "db"),
    ] {
        let owner = json!({"apiVersion": "v1", "kind": kind, "name": owner, "uid": "1", "controller": true});
        let metadata = json!({"name": pod, "labels": {"pod-template-hash": "7d9f", "example.com/team": "pay"}, "ownerReferences": [owner]});
        post("/api/v1/namespaces/lancer/pods", &json!({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": {"nodeName": "node-1", "containers": [{"name": "app", "image": "app"}]}}).to_string());
    }

    let log = |agent: &Agent, pod: &str| {
        fs::create_dir_all(agent.path(&format!("pods/lancer_{pod}_1/app"))).unwrap();
        agent.append(&format!("pods/lancer_{pod}_1/app/0.log"), "2026-12-30T08:00:00Z stdout F {}\n");
    };
    agent.configure(&format!("kubernetes: {{api: 'https://{api}', service_account: ., labels: [example.com/team]}}\ninputs: [{{stream: s, files: 'pods/*/*/*.log'}}]"));
    ["api-7d9f-x1", "bill-29977000-x2", "gone"].into_iter().for_each(|pod| log(&agent, pod));
    agent.start();
    server.wait_for("s", 3);
    drop(api_server);
    ["api-7d9f-x1", "late"].into_iter().for_each(|pod| log(&agent, pod));
    server.wait_for("s", 5);
    assert_eq!(
        server.query("select concat_ws(' ', _pod, _node, _workload, _label_example_com_team) as pod, count(*) as n from s group by 1 order by 1"),
        json!([{"pod": "api-7d9f-x1 node-1 api pay", "n": 2}, {"pod": "bill-29977000-x2 node-1 bill pay", "n": 1}, {"pod": "gone", "n": 1}, {"pod": "late", "n": 1}])
    );
    agent.has_said_once("cannot ask Kubernetes");
}
