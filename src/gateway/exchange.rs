//! One request and its response.

use std::fmt::Write;
use std::future::pending;

use tokio::io::{AsyncBufReadExt, AsyncWriteExt, sink};
use tokio::sync::oneshot;

use super::body::{Transfer, counting};
use super::connection::Connection;
use super::credentials::{Secret, put_into};
use super::head::{Fields, Framing, Request, Response};
use super::judge::{Allowed, NO_RULE, Refusal, method_of, split_target};
use super::peer::{Broken, Peer, Reader, Writer, flush, write};
use super::scrubber::Scrubber;
use super::tap::Tap;
use super::websocket;
use crate::policy::Scheme;
use crate::protocol::{Event, Verdict, now_ns};

/// Fields that are about one hop. The gateway says for itself what it wants of the next.
const HOP_BY_HOP: &[&str] =
    &["connection", "keep-alive", "proxy-connection", "te", "trailer", "upgrade", "http2-settings"];
/// How many of the rules a refusal lists.
const RULES_SHOWN: usize = 20;

/// What becomes of the connection.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Next {
    Request,
    Close,
    Abort,
}

/// Its event is recorded however it ends.
pub struct Exchange<'a, 'b> {
    connection: &'a mut Connection<'b>,
    event: Event,
    is_recorded: bool,
    scrubber: Scrubber,
}

/// Why the guest does not get all of the site's response.
enum Failure {
    Refused(Refusal),
    /// The site's response cannot be passed on.
    BadResponse(String),
    /// The guest sees the connection end, as it would without a gateway.
    Cut(&'static str),
}

const GUEST_LEFT: Failure = Failure::Cut("the guest closed the connection");
const SITE_LEFT: Failure = Failure::Cut("the connection to the site ended");

impl<'a, 'b> Exchange<'a, 'b> {
    pub fn new(connection: &'a mut Connection<'b>, event: &Event) -> Self {
        let event =
            Event { time_ns: now_ns(), bytes_sent: Some(0), bytes_received: Some(0), ..event.clone() };
        Self { connection, event, is_recorded: false, scrubber: Scrubber::default() }
    }

    pub async fn serve(mut self, request: Result<Request, Broken>) -> Next {
        let request = match request {
            Ok(request) => request,
            Err(broken) => return self.fail(guest_failure(broken), None).await,
        };
        let Connection { shared, terms, opening, .. } = &self.connection;
        self.event.method = Some(method_of(&request).into());
        self.event.url = Some(opening.url_of(&terms.target, &request).into());
        // As the guest sent it, so with no credential in it.
        let mut tap = shared.shows_all.then(|| Tap::new(shared, self.event.clone()));
        tap.iter_mut().for_each(|tap| tap.note(&request.to_bytes()));
        let judged = opening.judge(terms, &request);
        match judged.and_then(|allowed| Ok((self.rewrite(&request, &allowed)?, allowed))) {
            Ok((outgoing, Allowed { framing, rule, .. })) => {
                self.event.rule = rule.map(Into::into).or(self.event.rule.take());
                match self.forward(&outgoing, framing, tap).await {
                    Ok(next) => next,
                    Err(failure) => self.fail(failure, None).await,
                }
            }
            Err(refusal) => self.fail(Failure::Refused(refusal), Some(&request)).await,
        }
    }

    /// The request as the site gets it.
    fn rewrite(&mut self, request: &Request, allowed: &Allowed) -> Result<Request, Refusal> {
        let Connection { shared, terms, .. } = &self.connection;
        let target = format!("{}{}", allowed.url.path.as_str(), split_target(&request.target).1);
        let mut outgoing = Request { target, ..request.clone() };
        let fields = &mut outgoing.fields;
        HOP_BY_HOP.iter().for_each(|name| fields.remove(name));
        let own = |secret: &Secret| {
            terms.credentials.iter().filter(|it| it.name == secret.name).collect::<Vec<_>>()
        };
        let mut secrets: Vec<_> = shared.secrets.iter().filter(|secret| !own(secret).is_empty()).collect();
        secrets.iter().for_each(|secret| self.scrubber.add(&secret.value, secret.placeholder.as_bytes()));
        secrets.retain(|secret| own(secret).iter().any(|it| it.destination.matches(&allowed.url.host)));
        let added = put_into(fields, &secrets, &mut self.scrubber);
        if !added.is_empty() && allowed.url.scheme == Scheme::Http && !terms.is_loopback {
            return Err(Refusal::forbidden("--credential needs TLS, or a loopback address"));
        }
        self.event.credentials = added.into_iter().map(Into::into).collect();
        // A value cannot be found in what is compressed.
        if !self.scrubber.is_idle() {
            fields.set("Accept-Encoding", "identity");
            fields.remove("sec-websocket-extensions");
        }
        if request.opens_websocket() {
            fields.set("Connection", "Upgrade");
            fields.set("Upgrade", "websocket");
        } else if request.is_last() {
            fields.set("Connection", "close");
        }
        Ok(outgoing)
    }

    /// The body goes out while the response comes in, since a site may answer before it has read all.
    async fn forward(
        &mut self,
        request: &Request,
        framing: Framing,
        mut tap: Option<Tap<'_>>,
    ) -> Result<Next, Failure> {
        let Connection { guest, site, .. } = &mut *self.connection;
        let site = site.as_mut().map_err(|error| Failure::BadResponse(error.to_string()))?;
        let Event { status, bytes_sent, bytes_received, .. } = &mut self.event;
        let (sent, scrubber) = (&mut counting(bytes_sent.insert(0), tap.as_mut()), &mut self.scrubber);
        let received = &mut counting(bytes_received.insert(0), None);
        let (report, is_sent) = oneshot::channel();
        let upload = async {
            let uploaded = send(request, framing, &mut guest.reader, &mut site.writer, sent).await;
            _ = report.send(uploaded.is_ok());
            match uploaded {
                Ok(()) => {}
                // What the site said before it left may tell why.
                Err(Broken::Receiver) => return pending().await,
                Err(broken) => return guest_failure(broken),
            }
            // A client may end its half and still read. What that means is for the site to decide.
            match guest.reader.fill_buf().await {
                Ok([]) => _ = site.writer.shutdown().await,
                Ok(_) => {}
                Err(_) => return GUEST_LEFT,
            }
            pending().await
        };
        let mut download =
            Transfer { from: &mut site.reader, to: &mut guest.writer, scrubber, watch: received };
        let next = tokio::select! {
            biased;
            failure = upload => return Err(failure),
            next = receive(request, &mut download, status, is_sent) => next?,
        };
        if *status == Some(101) {
            websocket::carry(guest, site, scrubber, sent, received).await;
            return Ok(Next::Close);
        }
        Ok(next)
    }

    /// `unread` is the request, if none of its body has been read.
    async fn fail(&mut self, failure: Failure, unread: Option<&Request>) -> Next {
        let (status, cause) = match failure {
            Failure::Cut(cause) => {
                self.event.failure = Some(cause.into());
                return Next::Abort;
            }
            Failure::BadResponse(cause) => (502, self.event.failure.insert(cause.into()).clone()),
            Failure::Refused(Refusal { status, rule }) => {
                self.event.verdict = Verdict::Deny;
                (status, self.event.rule.insert(rule.into()).clone())
            }
        };
        if self.event.status.is_some() {
            return Next::Abort;
        }
        self.event.status = Some(status);
        self.record();
        let Connection { shared, terms, guest, .. } = &mut *self.connection;
        if shared.kill_on_deny && self.event.verdict == Verdict::Deny {
            _ = tokio::io::copy_buf(&mut guest.reader, &mut sink()).await;
            return Next::Abort;
        }
        let what =
            self.event.method.iter().zip(&self.event.url).map(|(method, url)| format!("{method} {url}: "));
        let mut text = format!("fumehood: {}{cause}\n", what.collect::<String>());
        for rule in terms.rules.iter().take(RULES_SHOWN).filter(|_| cause.as_str() == NO_RULE) {
            _ = writeln!(text, "allowed here: {}", rule.describe());
        }
        // A client that waits to be asked for its body may or may not send it now.
        let can_go_on =
            |it: &&Request| status == 403 && !it.is_last() && it.fields.all("expect").count() == 0;
        let rest = unread.filter(can_go_on).and_then(|request| request.framing().ok());
        let is_head = self.event.method.as_ref().is_some_and(|method| method.as_str() == "HEAD");
        match (answer(guest, status, &text, is_head, rest).await, rest) {
            (Ok(()), Some(_)) => Next::Request,
            _ => Next::Close,
        }
    }

    fn record(&mut self) {
        if !std::mem::replace(&mut self.is_recorded, true) {
            self.connection.shared.record(self.event.clone());
        }
    }
}

impl Drop for Exchange<'_, '_> {
    fn drop(&mut self) {
        self.record();
    }
}

fn guest_failure(broken: Broken) -> Failure {
    match broken {
        Broken::Sender | Broken::Receiver => GUEST_LEFT,
        Broken::TooLong => Failure::Refused(Refusal { status: 431, rule: "the head is too long".into() }),
        Broken::Malformed(why) => Failure::Refused(Refusal::malformed(why)),
    }
}

fn site_failure(broken: Broken) -> Failure {
    match broken {
        Broken::Sender => SITE_LEFT,
        Broken::Receiver => GUEST_LEFT,
        Broken::TooLong => Failure::BadResponse("the response's head is too long".into()),
        Broken::Malformed(why) => Failure::BadResponse(format!("in the response, {why}")),
    }
}

async fn send(
    request: &Request,
    framing: Framing,
    from: &mut Reader,
    to: &mut Writer,
    watch: &mut dyn FnMut(&[u8]),
) -> Result<(), Broken> {
    write(to, &request.to_bytes()).await?;
    Transfer { from, to, scrubber: &mut Scrubber::default(), watch }.body(framing).await
}

/// Passes on the interim responses and the final one, and then waits until the request `is_sent`.
///
/// `status` is set once the guest has been sent a part of the final one.
async fn receive(
    request: &Request,
    transfer: &mut Transfer<'_, Writer>,
    status: &mut Option<u16>,
    is_sent: oneshot::Receiver<bool>,
) -> Result<Next, Failure> {
    let mut awaits_consent = request.fields.all("expect").count() > 0;
    loop {
        let mut response = Response::read(transfer.from).await.map_err(site_failure)?;
        let framing =
            check(request, &response, transfer.scrubber).map_err(|why| Failure::BadResponse(why.into()))?;
        let is_final = !matches!(response.status, 100 | 102..200);
        awaits_consent &= response.status != 100;
        // The site may now take the rest of the body for another request.
        let is_declined = awaits_consent && is_sent.is_empty();
        let is_last =
            request.is_last() || response.is_last() || framing == Framing::UntilClose || is_declined;
        if is_final && is_last {
            response.fields.set("Connection", "close");
        }
        // A reset cannot be passed on, and only with chunks can the guest tell it from the end.
        let is_chunked =
            framing == Framing::Chunked || (framing == Framing::UntilClose && request.minor == 1);
        if is_chunked {
            response.minor = 1;
            response.fields.set("Transfer-Encoding", "chunked");
        }
        let mut head = response.to_bytes();
        transfer.scrubber.scrub(&mut head);
        *status = is_final.then_some(response.status);
        write(transfer.to, &head).await.map_err(site_failure)?;
        transfer.body_as(framing, is_chunked).await.map_err(site_failure)?;
        if is_final {
            let is_whole = tokio::select! {
                biased;
                sent = is_sent, if !is_declined => sent == Ok(true),
                _ = transfer.from.fill_buf(), if !is_declined => false,
                else => false,
            };
            return Ok(if is_whole && !is_last { Next::Request } else { Next::Close });
        }
    }
}

/// The error is why the response cannot be passed on.
fn check(request: &Request, response: &Response, scrubber: &Scrubber) -> Result<Framing, &'static str> {
    let framing = response.framing(request).ok_or("the response's framing is ambiguous")?;
    let is_compressed = |coding: &[u8]| !coding.is_empty() && !coding.eq_ignore_ascii_case(b"identity");
    let has_coded_body =
        framing != Framing::Length(0) && response.fields.all("content-encoding").any(is_compressed);
    if has_coded_body && !scrubber.is_idle() {
        return Err("the response is compressed, so it cannot be searched for a credential");
    }
    if response.status == 101 && !(request.opens_websocket() && response.fields.lists("upgrade", "websocket"))
    {
        return Err("the site switched to another protocol");
    }
    Ok(framing)
}

/// Answers in the site's place. With `rest`, it skips the request's body, so that another can follow.
async fn answer(
    guest: &mut Peer,
    status: u16,
    text: &str,
    is_head: bool,
    rest: Option<Framing>,
) -> Result<(), Broken> {
    let reason = match status {
        403 => "Forbidden",
        502 => "Bad Gateway",
        _ => "Bad Request",
    };
    let mut fields = Fields::default();
    fields.set("Server", "fumehood");
    fields.set("Content-Type", "text/plain; charset=utf-8");
    fields.set("Content-Length", text.len().to_string());
    fields.set("Connection", if rest.is_some() { "keep-alive" } else { "close" });
    write(&mut guest.writer, &Response { status, reason: reason.into(), minor: 1, fields }.to_bytes())
        .await?;
    write(&mut guest.writer, if is_head { b"" } else { text.as_bytes() }).await?;
    flush(&mut guest.writer).await?;
    let (from, scrubber) = (&mut guest.reader, &mut Scrubber::default());
    Transfer { from, to: &mut sink(), scrubber, watch: &mut |_| () }
        .body(rest.unwrap_or(Framing::Length(0)))
        .await
}
