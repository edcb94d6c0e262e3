//! A relay to a real store, which loses the answers to commits that the store has made, or holds a commit back.

use std::io::{self, Read, Write};
use std::net::{Shutdown, SocketAddr, TcpListener, TcpStream};
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::sync::{Arc, Mutex};

use crate::eventually;

pub struct Relay {
    pub address: SocketAddr,
    store: SocketAddr,
    is_commit: fn(&[u8]) -> bool,
    to_lose: AtomicUsize,
    lost: AtomicUsize,
    held: Mutex<Held>,
}

#[derive(PartialEq)]
enum Held {
    Nothing,
    Next,
    Waiting,
    Released,
    Answered(String),
}

impl Relay {
    /// `is_commit` is shown what a client has sent in one write.
    pub fn to(store: &str, is_commit: fn(&[u8]) -> bool) -> Arc<Self> {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let (address, store) = (listener.local_addr().unwrap(), store.parse().unwrap());
        let relay = Arc::new(Self {
            address,
            store,
            is_commit,
            to_lose: 0.into(),
            lost: 0.into(),
            held: Held::Nothing.into(),
        });
        let serving = relay.clone();
        std::thread::spawn(move || {
            for client in listener.incoming().flatten() {
                let relay = serving.clone();
                std::thread::spawn(move || relay.serve(&client));
            }
        });
        relay
    }

    /// Cuts the connection in place of the answer, for the next so many commits.
    pub fn lose(&self, answers: usize) {
        self.to_lose.store(answers, SeqCst);
    }

    pub fn lost(&self) -> usize {
        self.lost.load(SeqCst)
    }

    /// Keeps the next commit from the store, even if its client goes away.
    pub fn hold_next(&self) {
        *self.held.lock().unwrap() = Held::Next;
    }

    pub fn is_holding(&self) -> bool {
        *self.held.lock().unwrap() == Held::Waiting
    }

    /// Passes that commit on, and returns the store's answer.
    pub fn release(&self) -> String {
        *self.held.lock().unwrap() = Held::Released;
        eventually("the answer", || {
            if let Held::Answered(answer) = &*self.held.lock().unwrap() { Some(answer.clone()) } else { None }
        })
    }

    /// Returns whether it has held this request, and dealt with it. The client must be killed meanwhile.
    fn hold(&self, start: &[u8], mut client: &TcpStream) -> bool {
        let mut held = self.held.lock().unwrap();
        if *held != Held::Next || !(self.is_commit)(start) {
            return false;
        }
        *held = Held::Waiting;
        drop(held);
        let (mut request, mut answer) = (start.to_vec(), [0; 100]);
        _ = client.read_to_end(&mut request);
        eventually("the release", || (*self.held.lock().unwrap() == Held::Released).then_some(()));
        let mut store = TcpStream::connect(self.store).unwrap();
        let len = store.write_all(&request).and_then(|()| store.read(&mut answer)).unwrap();
        *self.held.lock().unwrap() = Held::Answered(String::from_utf8_lossy(&answer[..len]).into());
        true
    }

    fn serve(&self, client: &TcpStream) -> io::Result<()> {
        let (store, is_doomed) = (&TcpStream::connect(self.store)?, AtomicBool::new(false));
        std::thread::scope(|scope| {
            scope.spawn(|| {
                pump(client, store, |request| {
                    let take_one = |left: usize| left.checked_sub(1);
                    if (self.is_commit)(request)
                        && self.to_lose.fetch_update(SeqCst, SeqCst, take_one).is_ok()
                    {
                        is_doomed.store(true, SeqCst);
                    }
                    !self.hold(request, client)
                });
            });
            pump(store, client, |answer| {
                self.take_the_brokers_place(answer);
                let is_lost = is_doomed.load(SeqCst);
                self.lost.fetch_add(is_lost.into(), SeqCst);
                !is_lost
            });
        });
        Ok(())
    }

    /// Kafka tells its clients where to go next, as a host and then a port of four bytes.
    fn take_the_brokers_place(&self, answer: &mut [u8]) {
        let spelled =
            |at: SocketAddr| [at.ip().to_string().as_bytes(), &u32::from(at.port()).to_be_bytes()].concat();
        let (theirs, ours) = (spelled(self.store), spelled(self.address));
        if let Some(at) = answer.windows(theirs.len()).position(|bytes| bytes == theirs) {
            answer[at..][..ours.len()].copy_from_slice(&ours);
        }
    }
}

/// Copies until either end closes or `passes` says no, and then closes both.
fn pump(mut from: &TcpStream, mut to: &TcpStream, passes: impl Fn(&mut [u8]) -> bool) {
    let mut room = vec![0; 1 << 20];
    while let Ok(len @ 1..) = from.read(&mut room)
        && passes(&mut room[..len])
        && to.write_all(&room[..len]).is_ok()
    {}
    _ = (from.shutdown(Shutdown::Both), to.shutdown(Shutdown::Both));
}
