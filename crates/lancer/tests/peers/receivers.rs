//! Alerts reach a real Alertmanager and a real mail server.

use std::net::TcpStream;
use std::process::{Child, Command, Stdio};

use serde_json::{Value, json};

use crate::harness::*;

/// A server of somebody else's, which is killed when this is dropped.
struct Peer(Child);

impl Peer {
    fn start(program: &str, arguments: &[&str], address: &str, package: &str) -> Self {
        let child = Command::new(program).args(arguments).stdout(Stdio::null()).stderr(Stdio::null()).spawn();
        let peer = Self(
            child.unwrap_or_else(|_| panic!("this suite needs {program} on the PATH: apt install {package}")),
        );
        eventually(program, || TcpStream::connect(address).ok());
        peer
    }
}

impl Drop for Peer {
    fn drop(&mut self) {
        _ = self.0.kill().and_then(|()| self.0.wait());
    }
}

/// A server whose one rule fails for one group.
fn failing(receiver: &str) -> Server {
    let rule =
        r#"{name: "users\r\nBcc: evil@example.com", check: missing_percent(user) < 5%, by: device.os}"#;
    let server = Server::with(&format!(
        "stream: s\nowner: video\nwindow: 1s\nnotify: r\nrules: [{rule}]\n---\nreceiver: r\n{receiver}"
    ));
    server.post("s", &[], r#"{"device":{"os":"播放\r\n.\r\n"}}"#);
    server
}

fn mend(server: &Server) {
    server.post("s", &[], r#"{"device":{"os":"播放\r\n.\r\n"},"user":1}"#);
}

#[test]
fn alertmanager_gets_an_alert_and_its_end() {
    let (folder, address) =
        (Folder::with(&[("am.yml", "route: {receiver: none}\nreceivers: [{name: none}]")]), free_address());
    // It is not there yet when the alert fires.
    let server = failing(&format!("alertmanager: http://{address}"));
    eventually("a failed try", || server.json(&["receivers"])[0]["error"].is_string().then_some(()));
    let flags = [
        format!("--config.file={}", folder.path("am.yml")),
        format!("--storage.path={}", folder.path("data")),
        format!("--web.listen-address={address}"),
    ];
    let _peer = Peer::start(
        "prometheus-alertmanager",
        &[&flags[0], &flags[1], &flags[2], "--cluster.listen-address="],
        &address,
        "prometheus-alertmanager",
    );

    let active =
        || serde_json::from_str::<Vec<Value>>(&request(&address, "/api/v2/alerts", &[], None).ok()?.1).ok();
    let alert = eventually("the alert", || active()?.pop());
    assert_eq!(
        alert["labels"],
        json!({"alertname": "users\r\nBcc: evil@example.com", "stream": "s", "owner": "video", "device_os": "播放\r\n.\r\n"})
    );
    assert!(
        alert["annotations"]["summary"].as_str().unwrap().contains("the value is 100.0")
            && alert["generatorURL"].as_str().unwrap().contains(&server.http)
    );
    mend(&server);
    eventually("its end", || active()?.is_empty().then_some(()));
}

#[test]
fn a_mail_server_gets_an_alert_and_its_end() {
    let (folder, address) = (Folder::with(&[]), free_address());
    let _peer = Peer::start(
        "aiosmtpd",
        &["-n", "-l", &address, "-c", "aiosmtpd.handlers.Mailbox", &folder.path("mail")],
        &address,
        "python3-aiosmtpd",
    );
    let server = failing(&format!(
        "email: {{smtp: 'smtp://{address}', from: 'Lancer <lancer@example.com>', to: [a@example.com, b@example.com]}}"
    ));
    let mail_with = |text: &str| {
        let mut mails = files_under(&folder.0.path().join("mail/new"))
            .into_iter()
            .map(|name| std::fs::read_to_string(folder.path(&format!("mail/new/{name}"))).unwrap());
        mails.find(|mail| mail.contains(text))
    };
    let mail = eventually("the mail", || mail_with("Subject: [Lancer] FIRING: s: users"));
    assert!(mail.contains("X-RcptTo: a@example.com, b@example.com\n") && !mail.contains("\nBcc"), "{mail}");
    mend(&server);
    eventually("the recovery", || mail_with("Subject: [Lancer] RESOLVED"));
}

#[test]
fn a_refused_recipient_holds_up_no_other_and_mail_is_greeted_by_name() {
    let handler = "class Picky:
    greylisted = 0

    async def handle_RCPT(self, server, session, envelope, address, options):
        if address.startswith('grey') and self.greylisted < 1:
            self.greylisted += 1
            return '450 try again'
        if address.startswith('gone'):
            return '550 no such user'
        envelope.rcpt_tos.append(address)
        return '250 OK'

    async def handle_DATA(self, server, session, envelope):
        with open(__file__ + '.log', 'a') as log:
            print(session.host_name, *envelope.rcpt_tos, file=log)
        return '250 OK'";
    let (folder, address) = (Folder::with(&[("picky.py", handler)]), free_address());
    let arguments =
        [&format!("PYTHONPATH={}", folder.path("")), "aiosmtpd", "-n", "-l", &address, "-c", "picky.Picky"];
    let _peer = Peer::start("env", &arguments, &address, "python3-aiosmtpd");
    let server = failing(&format!(
        "email: {{smtp: 'smtp://{address}', from: l@example.com, to: [gone@example.com, b@example.com, grey@example.com]}}"
    ));
    let mails = |count| {
        eventually("the mail", || {
            std::fs::read_to_string(folder.path("picky.py.log"))
                .ok()
                .filter(|log| log.lines().count() == count)
        })
    };
    mails(2);
    mend(&server);
    let host = rustix::system::uname().nodename().to_string_lossy().into_owned();
    assert_eq!(mails(4), format!("{host} b@example.com\n{host} grey@example.com\n").repeat(2));
    assert!(server.json(&["receivers"]).to_string().contains("every recipient except gone@example.com"));
}
