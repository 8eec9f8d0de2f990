//! A listener on the host's loopback, which is all that these tests ever reach.

use std::io::{ErrorKind, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::thread;
use std::time::Duration;

use crate::support::eventually;

const PATIENCE: Duration = Duration::from_secs(30);

pub struct Peer {
    listener: TcpListener,
    pub port: u16,
}

impl Peer {
    pub fn new() -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        listener.set_nonblocking(true).unwrap();
        Self { port: listener.local_addr().unwrap().port(), listener }
    }

    /// The option that allows `host` on this port.
    pub fn rule(&self, host: &str) -> String {
        format!("--allow-net={host}:{}", self.port)
    }

    pub fn listener(&self) -> &TcpListener {
        &self.listener
    }

    pub fn accept(&self) -> TcpStream {
        let mut accepted = None;
        eventually("the guest has connected", || {
            accepted = self.listener.accept().ok();
            accepted.is_some()
        });
        with_patience(accepted.unwrap().0)
    }

    #[track_caller]
    pub fn assert_unvisited(&self) {
        assert_eq!(
            self.listener.accept().map(drop).map_err(|error| error.kind()),
            Err(ErrorKind::WouldBlock)
        );
    }
}

pub fn with_patience(stream: TcpStream) -> TcpStream {
    stream.set_read_timeout(Some(PATIENCE)).unwrap();
    stream.set_write_timeout(Some(PATIENCE)).unwrap();
    stream
}

pub fn read_all(mut stream: &TcpStream) -> Vec<u8> {
    let mut bytes = Vec::new();
    stream.read_to_end(&mut bytes).unwrap();
    bytes
}

/// Waits for the end of what the guest sends, and then sends it back in upper case.
pub fn shout(mut stream: TcpStream) {
    let text = read_all(&stream).to_ascii_uppercase();
    stream.write_all(&text).unwrap();
}

/// Writes until the sandbox stops taking any, and returns how much it took.
pub fn flood(mut stream: &TcpStream) -> usize {
    stream.set_nonblocking(true).unwrap();
    let (mut total, mut refusals) = (0, 0);
    while refusals < 20 && total < 1 << 30 {
        match stream.write(&[0; 1 << 16]) {
            Ok(length) => (total, refusals) = (total + length, 0),
            Err(_) => {
                refusals += 1;
                thread::sleep(Duration::from_millis(5));
            }
        }
    }
    total
}
