//! One connection of the guest's, from its first byte to its last request.

use std::cell::{Cell, RefCell};
use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use rustls::ServerConfig;
use rustls::pki_types::ServerName;
use rustls::server::Acceptor;
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader, sink};
use tokio::time::timeout;
use tokio_rustls::{LazyConfigAcceptor, StartHandshake, TlsConnector};

use super::exchange::{Exchange, Next};
use super::head::Request;
use super::judge::Opening;
use super::peer::{BUFFER, Broken, Peer, Stream};
use super::{Authority, Report, Secret, Terms, verifier};
use crate::error::Context;
use crate::policy::Scheme;
use crate::protocol::{Event, Target, now_ns};
use crate::{Error, Result};

/// How long a handshake may take, or a request's head once it has begun.
pub const PATIENCE: Duration = Duration::from_secs(30);
/// How long a guest may go on sending after the last response. Closing at once could keep it from reading that.
const LINGER: Duration = Duration::from_secs(2);
/// A wildcard rule allows any number of names.
const MAX_CERTIFICATES: usize = 256;
/// The first byte of a TLS connection.
pub const HANDSHAKE: u8 = 22;

const GUEST_FAILED: &str = "the guest's TLS handshake with the gateway failed";

/// What all connections share.
pub struct Shared {
    pub authority: Authority,
    pub servers: RefCell<HashMap<String, Arc<ServerConfig>>>,
    /// A host that trusts no authority can still use plain HTTP.
    pub client: Result<TlsConnector>,
    pub secrets: Vec<Secret>,
    pub kill_on_deny: bool,
    pub shows_all: bool,
    /// How many bytes all taps hold.
    pub tapped: Cell<usize>,
    pub report: Box<dyn Fn(Report)>,
}

/// A connection whose handshakes are over.
pub struct Connection<'a> {
    pub shared: &'a Shared,
    pub terms: &'a Terms,
    pub opening: Opening,
    pub guest: Peer,
    /// The error is why the site cannot be used.
    pub site: Result<Peer>,
}

impl Shared {
    pub fn new(
        authority: Authority,
        roots: Vec<Vec<u8>>,
        secrets: Vec<Secret>,
        report: impl Fn(Report) + 'static,
    ) -> Self {
        let client = verifier::client(roots).map(|client| Arc::new(client).into());
        let (servers, kill_on_deny, shows_all, tapped) = Default::default();
        Self {
            authority,
            servers,
            client,
            secrets,
            kill_on_deny,
            shows_all,
            tapped,
            report: Box::new(report),
        }
    }

    pub fn record(&self, event: Event) {
        (self.report)(Report::Request(event));
    }

    /// For a connection that gets no further than this.
    pub fn record_failure(&self, event: &Event, failure: &str) {
        self.record(Event { time_ns: now_ns(), failure: Some(failure.into()), ..event.clone() });
    }

    fn server_for(&self, host: String) -> Result<Arc<ServerConfig>> {
        let servers = &mut *self.servers.borrow_mut();
        if let Some(known) = servers.get(&host) {
            return Ok(Arc::clone(known));
        }
        if servers.len() >= MAX_CERTIFICATES {
            servers.clear();
        }
        let server = Arc::new(self.authority.server_for(&host)?);
        servers.insert(host, Arc::clone(&server));
        Ok(server)
    }
}

/// `event` is what the events of all its requests have in common.
pub async fn serve(shared: &Shared, terms: &Terms, event: &Event, guest: impl Stream, site: impl Stream) {
    // TLS would otherwise read a few KiB at a time.
    let (mut guest, mut site) =
        (BufReader::with_capacity(BUFFER, guest), BufReader::with_capacity(BUFFER, site));
    let first = tokio::select! {
        biased;
        bytes = guest.fill_buf() => bytes.ok().and_then(|bytes| bytes.first().copied()),
        _ = site.fill_buf() => None,
    };
    let connection = match first {
        None => return,
        Some(HANDSHAKE) => open_tls(shared, terms, guest, site).await,
        Some(_) => {
            let opening = Opening { scheme: Scheme::Http, tls_name: None };
            Ok(Connection { shared, terms, opening, guest: Peer::new(guest), site: Ok(Peer::new(site)) })
        }
    };
    match connection {
        Ok(connection) => connection.serve(event).await,
        Err(error) => shared.record_failure(event, &error.to_string()),
    }
}

async fn open_tls<'a>(
    shared: &'a Shared,
    terms: &'a Terms,
    guest: impl Stream,
    site: impl Stream,
) -> Result<Connection<'a>> {
    let hello = read_hello(guest).await?;
    let tls_name = hello.client_hello().server_name().map(String::from);
    let opening = Opening { scheme: Scheme::Https, tls_name };
    // A name that does not agree gets no certificate. If the guest carries on, its requests are refused.
    let name = opening.site(terms);
    let accepted = accept(shared, hello, name.as_ref().unwrap_or(&terms.target).host());
    let (site, guest) = tokio::try_join!(async { Ok(connect_tls(shared, name, site).await) }, accepted)?;
    Ok(Connection { shared, terms, opening, guest, site })
}

pub async fn read_hello<S: Stream>(guest: S) -> Result<StartHandshake<S>> {
    let hello = LazyConfigAcceptor::new(Acceptor::default(), guest);
    timeout(PATIENCE, hello).await.context(GUEST_FAILED)?.context(GUEST_FAILED)
}

/// Finishes the guest's handshake, as `host`.
pub async fn accept(shared: &Shared, hello: StartHandshake<impl Stream>, host: String) -> Result<Peer> {
    let accepted = timeout(PATIENCE, hello.into_stream(shared.server_for(host)?)).await;
    Ok(Peer::new(accepted.context(GUEST_FAILED)?.context(GUEST_FAILED)?))
}

async fn connect_tls(shared: &Shared, name: Option<Target>, site: impl Stream) -> Result<Peer> {
    let failed = "the gateway's TLS handshake with the site failed";
    let name = name.ok_or_else(|| Error::new(failed))?;
    let connected = shared.client.clone()?.connect(ServerName::try_from(name.host()).context(failed)?, site);
    Ok(Peer::new(timeout(PATIENCE, connected).await.context(failed)?.context(failed)?))
}

impl Connection<'_> {
    async fn serve(mut self, event: &Event) {
        while self.has_request().await {
            let too_slow = Err(Broken::Malformed("the head took over 30 s"));
            let request = timeout(PATIENCE, Request::read(&mut self.guest.reader)).await.unwrap_or(too_slow);
            match Exchange::new(&mut self, event).serve(request).await {
                Next::Request => {}
                Next::Close => break,
                // Without the end of TLS, so that a body that was cut short does not pass for a whole one.
                Next::Abort => return drop(timeout(PATIENCE, self.guest.writer.flush()).await),
            }
        }
        let Self { mut guest, site, .. } = self;
        let leave = async {
            // What is still in its buffer is part of a request that failed.
            let site = async { site.ok()?.writer.into_inner().shutdown().await.ok() };
            _ = tokio::join!(site, guest.writer.shutdown());
            tokio::io::copy_buf(&mut guest.reader, &mut sink()).await
        };
        _ = timeout(LINGER, leave).await;
    }

    /// An idle connection lasts as long as the site keeps its own.
    async fn has_request(&mut self) -> bool {
        let site_is_done = async {
            match &mut self.site {
                Ok(site) => drop(site.reader.fill_buf().await),
                Err(_) => tokio::time::sleep(PATIENCE).await,
            }
        };
        tokio::select! {
            biased;
            // Whatever the site says out of turn must not become the answer to a later request.
            () = site_is_done => false,
            bytes = self.guest.reader.fill_buf() => bytes.is_ok_and(|bytes| !bytes.is_empty()),
        }
    }
}
