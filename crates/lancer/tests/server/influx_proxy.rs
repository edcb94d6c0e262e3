//! The InfluxDB proxy's stored formats and limits, with stand-ins for its replicas. `peers` has it with real ones.

use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use tempfile::TempDir;

use crate::harness::*;
use crate::stored::{self, TOO_NEW};

const MIB: usize = 1 << 20;
/// Less than the proxy waits for a body that has stalled.
const DEADLINE: Duration = Duration::from_secs(20);

/// The writes and the queries that any replica has been sent: each one's path, credentials and text.
type Heard = Mutex<Vec<String>>;

/// Answers one request as a replica would, or as a word in its text asks.
fn stand_in(mut socket: TcpStream, heard: &Heard) -> io::Result<()> {
    let mut reader = BufReader::new(socket.try_clone()?);
    let head: Vec<String> =
        (&mut reader).lines().map_while(Result::ok).take_while(|line| !line.is_empty()).collect();
    let header = |name: &str| head.iter().find_map(|line| line.strip_prefix(name)).map(str::to_owned);
    let path = head.first().and_then(|line| line.split(' ').nth(1)).unwrap_or_default();
    let mut body =
        vec![0_u8; header("content-length: ").map_or(0, |length| length.parse::<usize>().unwrap())];
    reader.read_exact(&mut body)?;
    let text = match header("content-encoding: ") {
        Some(_) => io::read_to_string(flate2::read::MultiGzDecoder::new(&body[..]))?,
        None => String::from_utf8(body).unwrap(),
    };
    let request = format!("{path} {} {text}", header("authorization: ").unwrap_or_default());
    let is_repeat = heard.lock().unwrap().contains(&request);
    if !text.is_empty() && !text.contains("SHOW") {
        heard.lock().unwrap().push(request);
    }

    let mut answer = |status: u16, body: &[u8], length: usize| {
        let head = format!("HTTP/1.1 {status} -\r\nConnection: close\r\nContent-Length: {length}\r\n\r\n");
        socket.write_all(head.as_bytes()).and_then(|()| socket.write_all(body))
    };
    let long = |mib: usize| vec![b' '; mib * MIB];
    if text.contains("refused") {
        let error = br#"{"error":"partial write: field type conflict dropped=1"}"#;
        answer(400, error, error.len())
    } else if path != "/query" {
        answer(204, b"", 0)
    } else if text.contains("stalls") {
        answer(200, &long(if text.contains("late") { 9 } else { 0 }), 10 * MIB)?;
        reader.read_to_end(&mut Vec::new()).map(drop)
    } else if text.contains("breaks") {
        let first = if text.contains("late") { 9 } else { 7 };
        answer(200, &long(if is_repeat { 10 } else { first }), 10 * MIB)
    } else {
        let results = br#"{"results":[{"statement_id":0}]}"#;
        answer(200, results, results.len())
    }
}

struct Proxy {
    dir: TempDir,
    address: String,
    replicas: Vec<String>,
    heard: Arc<Heard>,
    process: Option<Child>,
}

impl Proxy {
    fn stopped(replicas: usize) -> Self {
        let heard = Arc::<Heard>::default();
        let replica = |_: usize| {
            let (listener, heard) = (TcpListener::bind("127.0.0.1:0").unwrap(), heard.clone());
            let address = listener.local_addr().unwrap().to_string();
            std::thread::spawn(move || {
                for socket in listener.incoming().flatten() {
                    let heard = heard.clone();
                    std::thread::spawn(move || stand_in(socket, &heard));
                }
            });
            address
        };
        let replicas = (0..replicas).map(replica).collect();
        Self { dir: TempDir::new().unwrap(), address: free_address(), replicas, heard, process: None }
    }

    fn new(replicas: usize) -> Self {
        let mut proxy = Self::stopped(replicas);
        proxy.start().unwrap();
        proxy
    }

    /// What it says, if it refuses to.
    fn start(&mut self) -> Result<(), String> {
        self.start_by(lancer())
    }

    fn start_by(&mut self, mut command: Command) -> Result<(), String> {
        let said = self.path("stderr");
        command.args(["influx-proxy", "--listen", &self.address, "--data-dir"]).arg(self.dir.path());
        command.arg("--backend").args(&self.replicas);
        command.stdout(Stdio::piped()).stderr(File::create(&said).unwrap());
        let child = self.process.insert(command.spawn().unwrap());
        if BufReader::new(child.stdout.take().unwrap()).lines().next().is_some() {
            return Ok(());
        }
        assert_eq!(child.wait().unwrap().code(), Some(2));
        Err(fs::read_to_string(said).unwrap())
    }

    fn path(&self, relative: &str) -> PathBuf {
        self.dir.path().join(relative)
    }

    /// The first replica's name in the data directory.
    fn name(&self) -> String {
        self.replicas[0].replace(':', "_")
    }

    fn post(&self, path: &str, headers: &[(&str, &str)], body: impl Into<Vec<u8>>) -> Answer {
        exchange("POST", &format!("http://{}{path}", self.address), headers, body.into()).unwrap()
    }

    /// Sends the head of a request, and nothing more.
    fn begin(&self, line: &str, headers: &str) -> TcpStream {
        let mut socket = TcpStream::connect(&self.address).unwrap();
        let head = format!("{line} HTTP/1.1\r\nHost: localhost\r\nConnection: close\r\n{headers}\r\n");
        socket.set_read_timeout(Some(DEADLINE)).and_then(|()| socket.write_all(head.as_bytes())).unwrap();
        socket
    }

    /// All that the replicas have been sent, once that is at least so many requests.
    #[track_caller]
    fn heard(&self, count: usize) -> Vec<String> {
        eventually("the replicas", || {
            let heard = self.heard.lock().unwrap().clone();
            (heard.len() >= count).then_some(heard)
        })
    }
}

impl Drop for Proxy {
    fn drop(&mut self) {
        if let Some(child) = &mut self.process {
            _ = child.kill().and_then(|()| child.wait());
        }
    }
}

/// The spool has four records, and the replica's file says that it has the first.
#[test]
fn what_version_1_stored_is_given_to_its_replica() {
    let mut proxy = Proxy::stopped(1);
    stored::copy("influx-proxy", proxy.dir.path());
    let own = proxy.path(&format!("replicas/{}.json", proxy.name()));
    fs::rename(proxy.path("replicas/127.0.0.1_8086.json"), own).unwrap();
    proxy.start().unwrap();
    proxy.post("/write?db=new", &[], "m v=4 4").is(204, "");
    assert_eq!(
        proxy.heard(4),
        [
            "/write?db=d&rp=week&precision=s Basic dXNlcjpwYXNz m v=2 2\n".to_owned(),
            "/query Basic dXNlcjpwYXNz db=d&q=DROP+MEASUREMENT+m".to_owned(),
            format!("/write?db=d&rp=&precision=  {}", "m v=3 3\n".repeat(5000)),
            "/write?db=new&rp=&precision=  m v=4 4\n".to_owned(),
        ]
    );
    let backends = exchange("GET", &format!("http://{}/backends", proxy.address), &[], Vec::new()).unwrap();
    assert_eq!(backends.json()[0]["refused"], 2);
}

#[test]
fn passwords_are_encrypted_in_the_spool_and_need_their_key() {
    let mut proxy = Proxy::new(1);
    proxy.post("/write?db=d&u=user&p=pass", &[], "m v=1 1").is(204, "");
    proxy.post("/query?q=CREATE+USER+u+WITH+PASSWORD+'hunter2'", &[], "");
    assert!(proxy.heard(2)[1].contains("hunter2"));
    for file in files_under(&proxy.path("spool")) {
        let bytes = fs::read(proxy.path("spool").join(file)).unwrap();
        assert!(
            !["dXNlcjpwYXNz", "hunter2"]
                .iter()
                .any(|secret| String::from_utf8_lossy(&bytes).contains(secret))
        );
    }

    proxy = Proxy::stopped(1);
    stored::copy("../2/influx-proxy", proxy.dir.path());
    fs::rename(proxy.path("key"), proxy.path("moved")).unwrap();
    assert!(proxy.start().unwrap_err().contains("encrypted with another key"));
    fs::rename(proxy.path("moved"), proxy.path("key")).unwrap();
    proxy.start().unwrap();
    assert_eq!(proxy.heard(1), ["/write?db=d&rp=&precision= Basic dXNlcjpwYXNz m v=1 1\n"]);
}

#[test]
fn it_does_not_start_on_what_a_newer_one_has_stored() {
    let mut proxy = Proxy::stopped(1);
    stored::copy("influx-proxy", proxy.dir.path());
    let own = proxy.path(&format!("replicas/{}.json", proxy.name()));
    fs::write(&own, r#"{"2":{}}"#).unwrap();
    let said = proxy.start().unwrap_err();
    assert!(said.contains(&format!(".json: it {TOO_NEW}")), "{said}");

    fs::remove_file(own).unwrap();
    let mut spool = lancer_client::SharedSpool::open(&proxy.path("spool"), 1 << 20).unwrap();
    spool.append(&[bytes::Bytes::from_static(b"{\"3\":{}}\n")]).unwrap();
    drop(spool);
    let said = proxy.start().unwrap_err();
    assert!(said.contains("written by a newer Lancer: upgrade this one"), "{said}");
    assert!(proxy.heard(0).is_empty());
}

#[test]
fn it_takes_16_replicas_and_no_more() {
    let mut proxy = Proxy::stopped(17);
    let said = proxy.start().unwrap_err();
    assert!(said.contains("from 1 to 16 backends"), "{said}");
    proxy.replicas.pop();
    proxy.start().unwrap();
    proxy.post("/write?db=d", &[], "m v=1 1").is(204, "");
    assert_eq!(proxy.heard(16), ["/write?db=d&rp=&precision=  m v=1 1\n"; 16]);
}

#[test]
fn idle_clients_leave_it_descriptors_for_its_work() {
    let (mut proxy, mut limited) = (Proxy::stopped(1), Command::new("sh"));
    limited.args(["-c", r#"ulimit -n 150 && exec "$0" "$@""#]).arg(lancer().get_program());
    proxy.start_by(limited).unwrap();
    let mut idle = Vec::from_iter((0..160).map(|_| TcpStream::connect(&proxy.address).unwrap()));
    let answer = io::read_to_string(proxy.begin("GET /ping", "")).unwrap();
    assert!(answer.starts_with("HTTP/1.1 503") && answer.contains("limit of 50 connections"), "{answer}");

    let write = "POST /write?db=d HTTP/1.1\r\nConnection: close\r\nContent-Length: 7\r\n\r\nm v=1 1";
    idle[0].write_all(write.as_bytes()).unwrap();
    assert!(io::read_to_string(&idle[0]).unwrap().starts_with("HTTP/1.1 204"));
    assert_eq!(proxy.heard(1), ["/write?db=d&rp=&precision=  m v=1 1\n"]);
    proxy.post("/write?db=d", &[], "m v=2 2").is(204, "");
}

#[test]
fn a_request_past_a_limit_is_refused_and_reaches_no_replica() {
    let proxy = Proxy::new(1);
    let answer = io::read_to_string(proxy.begin("POST /write?db=d", "Content-Length: 25000001\r\n")).unwrap();
    assert!(answer.starts_with("HTTP/1.1 413") && answer.contains("at most 25 MB"), "{answer}");
    let packed = lancer_influx::gzip("m v=1 1\n".repeat(MIB / 8).as_bytes()).repeat(24);
    proxy.post("/write?db=d", &[("Content-Encoding", "gzip")], packed).is(413, "at most 25 MB");

    let form = [("Content-Type", lancer_influx::FORM)];
    proxy.post("/query", &form, format!("q={}", "+".repeat(MIB - 1))).is(413, "at most 1 MiB");
    proxy
        .post("/query", &[("Content-Type", "multipart/form-data")], "")
        .is(400, "does not accept file uploads");
    proxy.post("/query", &form, "q=KILL+QUERY+1").is(400, "send KILL QUERY to the replica");

    proxy.post("/write?db=d", &[], "m v=2 2").is(204, "");
    assert_eq!(proxy.heard(1), ["/write?db=d&rp=&precision=  m v=2 2\n"]);
}

#[test]
fn a_query_past_256_at_once_is_refused_until_one_has_ended() {
    allow_many_open_files();
    let proxy = Proxy::new(1);
    // One whose answer is too long to be held back counts too.
    let (mut long, mut status) = (proxy.begin("GET /query?q=SELECT+v+FROM+stalls_late", ""), [0_u8; 12]);
    long.read_exact(&mut status).unwrap();
    assert_eq!(&status, b"HTTP/1.1 200");
    let mut others = Vec::new();
    for count in 2..=256 {
        others.push(proxy.begin("GET /query?q=SELECT+v+FROM+stalls", ""));
        // So that the replica's backlog of connections never fills.
        if count % 32 == 0 {
            proxy.heard(count);
        }
    }
    let ask = || proxy.post("/query?q=SELECT+v+FROM+m", &[], "");
    ask().is(503, "256 queries are under way");
    proxy.post("/write?db=d", &[], "m v=1 1").is(204, "");
    drop(others);
    eventually("a turn", || (ask().status == 200).then_some(()));
}

#[test]
fn another_replica_takes_over_an_answer_that_breaks_off_within_8_mib() {
    let proxy = Proxy::new(2);
    let ask = |name: &str| request(&proxy.address, &format!("/query?q=SELECT+v+FROM+{name}"), &[], None);
    let (status, text) = ask("breaks").unwrap();
    assert_eq!((status, text.len()), (200, 10 * MIB));
    assert!(ask("breaks_late").is_err(), "a part of an answer passed for all of it");
    assert_eq!(proxy.heard(3).len(), 3);
}

#[test]
fn at_256_mib_the_refusals_replace_the_earlier_ones() {
    let proxy = Proxy::new(1);
    let dir = proxy.path(&format!("refused/{}", proxy.name()));
    let (latest, earlier) = (dir.join("latest.txt.gz"), dir.join("earlier.txt.gz"));
    fs::create_dir_all(&dir).and_then(|()| fs::write(&earlier, "old")).unwrap();
    File::create(&latest).unwrap().set_len(256 << 20).unwrap();
    proxy.post("/write?db=d", &[], "refused v=1 1").is(204, "");
    proxy.heard(1);
    proxy.post("/write?db=d", &[], "m v=2 2").is(204, "");
    proxy.heard(2);

    assert_eq!(earlier.metadata().unwrap().len(), 256 << 20);
    let kept = io::read_to_string(flate2::read::MultiGzDecoder::new(File::open(latest).unwrap())).unwrap();
    assert!(kept.contains("field type conflict") && kept.ends_with("refused v=1 1\n"), "{kept}");
}
