//! A connection in memory between a scripted guest and a scripted site, for tests and the fuzzer.

use std::cell::RefCell;
use std::rc::Rc;
use std::time::Duration;

use tokio::io::{AsyncReadExt, AsyncWriteExt, DuplexStream, duplex};
use tokio::time::timeout;

use super::connection::{Shared, serve};
use super::{Authority, Report, Secret, Terms};
use crate::protocol::Event;

/// After a response that is cut short, each side waits for the other, and the site leaves. The fuzzer makes many such.
const SILENCE: Duration = if cfg!(test) { Duration::from_secs(60) } else { Duration::from_millis(5) };

pub struct Transcript {
    pub to_site: Vec<u8>,
    pub to_guest: Vec<u8>,
    pub events: Vec<Event>,
}

/// The guest sends `requests` and ends its half. The site sends the next of `responses` whenever it has read an
/// empty line, and ends its half after the last. No read or write moves more than `step` bytes.
pub fn run(
    terms: &Terms,
    secrets: &[Secret],
    requests: &[u8],
    responses: &[&[u8]],
    step: usize,
) -> Transcript {
    let events = Rc::new(RefCell::new(Vec::new()));
    let kept = Rc::clone(&events);
    let record = move |report| match report {
        Report::Request(event) => kept.borrow_mut().push(event),
        Report::Sent(..) => {}
    };
    let (authority, _) = Authority::generate().expect("there is randomness");
    let shared = Shared::new(authority, Vec::new(), secrets.into(), record);
    let ((guest, guests_far), (site, sites_far), event) = (duplex(step), duplex(step), Event::default());
    let runtime =
        tokio::runtime::Builder::new_current_thread().enable_time().build().expect("it needs nothing");
    let (to_site, to_guest, ()) = runtime.block_on(async {
        let served = serve(&shared, terms, &event, guests_far, sites_far);
        tokio::join!(play_site(site, responses), play_guest(guest, requests), served)
    });
    Transcript { to_site, to_guest, events: events.take() }
}

async fn play_guest(stream: DuplexStream, requests: &[u8]) -> Vec<u8> {
    let ((mut reader, mut writer), mut received) = (tokio::io::split(stream), Vec::new());
    let send = async { writer.write_all(requests).await.and(writer.shutdown().await) };
    _ = tokio::join!(send, reader.read_to_end(&mut received));
    received
}

async fn play_site(mut stream: DuplexStream, responses: &[&[u8]]) -> Vec<u8> {
    let mut received = Vec::new();
    for response in responses {
        let start = received.len();
        while !received[start..].windows(4).any(|end| end == b"\r\n\r\n") {
            if !matches!(timeout(SILENCE, stream.read_buf(&mut received)).await, Ok(Ok(1..))) {
                return received;
            }
        }
        _ = stream.write_all(response).await;
    }
    _ = stream.shutdown().await;
    _ = stream.read_to_end(&mut received).await;
    received
}
