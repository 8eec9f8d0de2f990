//! Plays whatever server the guest has connected to. It says as little as lets a client go on.

use std::time::Duration;

use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader, sink};
use tokio::time::timeout;

use super::body::{Transfer, counting};
use super::connection::{HANDSHAKE, PATIENCE, Shared, accept, read_hello};
use super::head::{Fields, Request, Response, read_head};
use super::judge::{Opening, method_of};
use super::peer::{Broken, Peer, Reader, Stream, fill, flush, write};
use super::scrubber::Scrubber;
use super::tap::Tap;
use crate::policy::Scheme;
use crate::protocol::{Event, Target, host_name, now_ns};

/// After this much silence the connection is closed, so that a client that waits for a word goes on.
const SILENCE: Duration = Duration::from_secs(5);
const METHODS: [&str; 8] = ["GET", "POST", "PUT", "HEAD", "DELETE", "PATCH", "OPTIONS", "CONNECT"];

struct Decoy<'a> {
    shared: &'a Shared,
    target: &'a Target,
    /// What all its events have in common.
    event: &'a Event,
    opening: Opening,
    guest: Peer,
}

pub async fn serve(shared: &Shared, target: &Target, event: &Event, guest: impl Stream) {
    if let Some((target, Peer { reader, writer })) = play(shared, target, event, guest).await {
        // A tunnel within this one is closed.
        play(shared, &target, event, tokio::io::join(reader, writer)).await;
    }
}

/// If the guest takes it for a proxy, returns the tunnel and where that is to lead.
async fn play(shared: &Shared, target: &Target, event: &Event, guest: impl Stream) -> Option<(Target, Peer)> {
    let mut guest = BufReader::new(guest);
    let Ok(Ok(first)) = timeout(SILENCE, guest.fill_buf()).await else { return None };
    let mut opening = Opening { scheme: Scheme::Http, tls_name: None };
    // The second byte tells it from other protocols that may begin so.
    let guest = if matches!(first, [HANDSHAKE, 3, ..]) {
        let accepted = async {
            let hello = read_hello(guest).await?;
            opening = Opening {
                scheme: Scheme::Https,
                tls_name: hello.client_hello().server_name().and_then(host_name),
            };
            accept(shared, hello, opening.tls_name.clone().unwrap_or_else(|| target.host())).await
        };
        accepted.await.map_err(|error| shared.record_failure(event, &error.to_string())).ok()?
    } else {
        Peer::new(guest)
    };
    Decoy { shared, target, event, opening, guest }.serve().await
}

impl Decoy<'_> {
    async fn serve(mut self) -> Option<(Target, Peer)> {
        let mut unparsed = Vec::new();
        while next_bytes(&mut self.guest.reader).await.is_some_and(looks_like_http) {
            let read = timeout(PATIENCE, read_head(&mut self.guest.reader, &mut unparsed)).await;
            let Some(request) = read.ok().and_then(|read| read.and_then(|()| Request::parse(&unparsed)).ok())
            else {
                break;
            };
            let answered = self.answer(&request, std::mem::take(&mut unparsed)).await;
            if let (Ok(_), Some(tunnel)) = (&answered, tunnel_of(&request)) {
                return Some((tunnel, self.guest));
            }
            if answered != Ok(true) {
                _ = self.guest.writer.shutdown().await;
                break;
            }
        }
        self.keep_the_rest(&unparsed).await;
        None
    }

    /// Returns whether another request may follow.
    async fn answer(&mut self, request: &Request, head: Vec<u8>) -> Result<bool, Broken> {
        let url =
            tunnel_of(request).map_or_else(|| self.opening.url_of(self.target, request), |it| it.to_string());
        let (method, url) = (Some(method_of(request).into()), Some(url.into()));
        let mut event = Event { time_ns: now_ns(), method, url, ..self.event.clone() };
        let mut tap = Tap::new(self.shared, event.clone());
        tap.note(&head);
        let (Peer { reader: from, writer }, framing) = (&mut self.guest, request.framing().ok());
        let read = async {
            if request.fields.lists("expect", "100-continue") {
                write(writer, b"HTTP/1.1 100 Continue\r\n\r\n").await.and(flush(writer).await)?;
            }
            let (scrubber, watch) =
                (&mut Scrubber::default(), &mut counting(event.bytes_sent.insert(0), Some(&mut tap)));
            Transfer { from, to: &mut sink(), scrubber, watch }.body(framing.ok_or(Broken::Sender)?).await
        };
        let goes_on = read.await.is_ok() && !request.is_last();

        let wants_json = request.fields.all("accept").any(|it| memchr::memmem::find(it, b"json").is_some());
        let (body, mut fields) = (if wants_json { "{}" } else { "" }, Fields::default());
        fields.set("Content-Type", if wants_json { "application/json" } else { "text/plain" });
        fields.set("Content-Length", body.len().to_string());
        fields.set("Connection", if goes_on { "keep-alive" } else { "close" });
        let body = if request.method == "HEAD" { "" } else { body };
        self.shared.record(Event { status: Some(200), bytes_received: Some(body.len() as u64), ..event });
        drop(tap);
        write(writer, &Response { status: 200, reason: "OK".into(), minor: 1, fields }.to_bytes()).await?;
        write(writer, body.as_bytes()).await?;
        flush(writer).await.map(|()| goes_on)
    }

    /// `first` has been read already.
    async fn keep_the_rest(mut self, first: &[u8]) {
        let (mut tap, reader) = (Tap::new(self.shared, self.event.clone()), &mut self.guest.reader);
        tap.note(first);
        // Unless something is waiting, the silence has been waited out already.
        if !(first.is_empty() && reader.buffer().is_empty()) {
            while let Some(bytes) = next_bytes(reader).await {
                tap.note(bytes);
                let length = bytes.len();
                reader.consume(length);
            }
        }
        drop(tap);
        _ = timeout(SILENCE, self.guest.writer.shutdown()).await;
    }
}

fn tunnel_of(request: &Request) -> Option<Target> {
    (request.method == "CONNECT").then(|| Scheme::Https.destination(&request.target).ok()?.single())?
}

/// `None` at the end, and after a silence.
async fn next_bytes(from: &mut Reader) -> Option<&[u8]> {
    timeout(SILENCE, fill(from, &mut sink())).await.ok()?.ok().filter(|bytes| !bytes.is_empty())
}

/// Many other protocols also begin with a word in capitals.
fn looks_like_http(bytes: &[u8]) -> bool {
    match memchr::memchr(b'\n', bytes) {
        Some(end) => memchr::memmem::find(&bytes[..end], b" HTTP/1.").is_some(),
        None => METHODS.iter().any(|method| bytes.starts_with(format!("{method} ").as_bytes())),
    }
}
