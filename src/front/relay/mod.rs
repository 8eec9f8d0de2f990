//! The sandbox's only way to and from the network.
//!
//! The supervisor is not trusted to have checked anything: the rules and the limits are applied here.
//! One thread takes requests, and each connection has a thread of its own, so a stalled peer or a slow
//! resolver holds up nothing else.

mod addresses;
mod connection;
mod dial;
mod meter;
mod pump;
mod resettable;

use std::collections::BTreeSet;
use std::io::{self, ErrorKind, PipeReader, PipeWriter};
use std::net::TcpListener;
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::sync::Arc;
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use nix::errno::Errno;
use nix::sys::signal::{SigSet, SigmaskHow};
use nix::sys::socket::{setsockopt, sockopt};
use parking_lot::{Condvar, Mutex};

use self::connection::Connection;
use self::meter::{Limit, Meter};
use super::companion::Companion;
use super::watch::Watch;
use super::{Outcome, Status};
use crate::audit::Trail;
use crate::error::Context;
use crate::kernel::net::rules;
use crate::policy::{Destination, Network, Publish};
use crate::protocol::{Channel, Dial, FromRelay, MAX_OPEN, Passed, Setup};
use crate::{Error, Result};

/// What the guest wrote just before it exited has this long to leave, and what the rate needs besides.
const LINGER: Duration = Duration::from_secs(2);
const LONGEST_LINGER: Duration = Duration::from_secs(60);
/// About the most that one connection can have waiting in the guest's socket.
const UNSENT: usize = 512 << 10;
/// A thread that has been told to stop needs no time, unless it is in the host's resolver.
const LAST_WORDS: Duration = Duration::from_millis(200);
/// How long published ports go unserved when there is no room for another connection.
const BACK_OFF: Duration = Duration::from_millis(20);

pub struct Relay {
    hub: Arc<Hub>,
    /// The supervisor's end of the channel, until it has been sent.
    far_end: Option<UnixStream>,
    /// Closing it stops every thread.
    running: Option<PipeWriter>,
    dispatcher: Option<JoinHandle<()>>,
}

/// What the relay's threads share.
struct Hub {
    rules: Vec<Destination>,
    channel: Channel,
    trail: Arc<Trail>,
    meter: Mutex<Meter>,
    /// Notified when a connection ends.
    closed: Condvar,
    limits_hit: Mutex<BTreeSet<&'static str>>,
    stop: PipeReader,
}

impl Relay {
    /// `None` if nothing may go out or come in. Published ports are open from here on.
    pub fn for_policy(policy: &Network, trail: &Arc<Trail>) -> Result<Option<Self>> {
        if policy.allow.is_empty() && policy.publish.is_empty() {
            return Ok(None);
        }
        let ports =
            policy.publish.iter().map(|&publish| Ok((listen(publish)?, publish))).collect::<Result<_>>()?;
        Self::start(policy, trail, ports).map(Some).context("cannot start the network relay")
    }

    fn start(policy: &Network, trail: &Arc<Trail>, ports: Vec<(TcpListener, Publish)>) -> io::Result<Self> {
        let ((near_end, far_end), (stop, running)) = (UnixStream::pair()?, io::pipe()?);
        // Room for `MAX_OPEN` requests, so that the supervisor never waits to send one.
        setsockopt(&far_end, sockopt::SndBuf, &(MAX_OPEN * 2048))?;
        let hub = Arc::new(Hub {
            rules: policy.allow.clone(),
            channel: Channel::new(near_end),
            trail: Arc::clone(trail),
            meter: Mutex::new(Meter::new(policy)),
            closed: Condvar::new(),
            limits_hit: Mutex::default(),
            stop,
        });
        let shared = Arc::clone(&hub);
        // These threads must never take a signal that the calling program means to wait for.
        let mask = SigSet::all().thread_swap_mask(SigmaskHow::SIG_BLOCK)?;
        let dispatcher = spawn(move || {
            if let Err(error) = shared.dispatch(&ports) {
                tracing::warn!(%error, "the network relay has stopped");
            }
        });
        mask.thread_set_mask()?;
        Ok(Self { hub, far_end: Some(far_end), running: Some(running), dispatcher: Some(dispatcher?) })
    }

    /// Lets what a guest wrote leave if it exited of its own accord, and then ends every connection.
    fn stop(&mut self, ending: Option<&Status>) {
        let Some(running) = self.running.take() else { return };
        if let Some(Status { outcome: Outcome::Exited(_), .. }) = ending {
            let needed = LINGER + self.hub.meter.lock().time_for(UNSENT);
            self.await_connections(needed.min(LONGEST_LINGER));
        }
        drop(running);
        _ = self.dispatcher.take().map(JoinHandle::join);
        self.await_connections(LAST_WORDS);
    }

    fn await_connections(&self, patience: Duration) {
        self.hub.closed.wait_while_for(&mut self.hub.meter.lock(), |meter| meter.open > 0, patience);
    }
}

impl Companion for Relay {
    fn prepare(&mut self, setup: &mut Setup) -> Result<()> {
        setup.relay = self.far_end.take().map(|end| Passed(end.into()));
        Ok(())
    }

    fn job_ended(&mut self, status: &mut Status, is_last: bool) {
        if is_last {
            self.stop(Some(status));
        }
        status.limits_hit.extend(self.hub.limits_hit.lock().iter().map(|&name| name.to_owned()));
    }

    fn finish(&mut self, ending: Option<Result<&Status, &Error>>) -> Result<()> {
        self.stop(ending.and_then(Result::ok));
        Ok(())
    }
}

impl Hub {
    /// Returns when the supervisor has gone, or the relay is stopped.
    fn dispatch(self: &Arc<Self>, ports: &[(TcpListener, Publish)]) -> io::Result<()> {
        let mut is_crowded = false;
        loop {
            let mut watch = Watch::default();
            watch.broken(self.stop.as_fd());
            watch.readable(self.channel.as_fd());
            watch.until(is_crowded.then(|| Instant::now() + BACK_OFF));
            ports.iter().filter(|_| !is_crowded).for_each(|(port, _)| watch.readable(port.as_fd()));
            let ready = watch.wait()?;
            if ready.has(&self.stop) {
                return Ok(());
            }
            if ready.has(&self.channel) {
                let Some(request) = self.channel.recv()? else { return Ok(()) };
                self.dial(request);
            }
            let waiting = ports.iter().filter(|(port, _)| ready.has(port));
            is_crowded = waiting.filter(|(port, publish)| !self.accept(port, *publish)).count() > 0;
        }
    }

    fn dial(self: &Arc<Self>, request: Dial) {
        let id = request.id;
        // The guest must not see its socket close before the supervisor can know why.
        let _open = request.socket.0.try_clone();
        let started = Connection::admit(self).map_err(|limit| addresses::refusal(limit.rule())).and_then(
            |connection| {
                spawn(move || connection.go_out(request)).map_err(|_| rules::failure(Errno::ENOBUFS))
            },
        );
        if let Err(failure) = started {
            self.tell(&FromRelay::Dialed { id, failure: Some(failure) });
        }
    }

    /// Returns false if there is no room, in which case the peer waits in the host's backlog.
    fn accept(self: &Arc<Self>, port: &TcpListener, publish: Publish) -> bool {
        if self.meter.lock().open >= MAX_OPEN {
            return false;
        }
        let (stream, peer) = match port.accept() {
            Ok(accepted) => accepted,
            Err(error) => {
                return matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::ConnectionAborted);
            }
        };
        match Connection::admit(self) {
            Ok(connection) => return spawn(move || connection.come_in(stream, peer, publish)).is_ok(),
            Err(limit) => self.trail.record([connection::turned_away(peer, limit)]),
        }
        true
    }

    /// A message can be lost only when the supervisor has gone, and its sockets with it.
    fn tell(&self, message: &FromRelay) {
        _ = self.channel.send(message);
    }

    fn reached(&self, limit: Limit) {
        self.limits_hit.lock().extend(limit.name());
    }
}

fn listen(publish: Publish) -> Result<TcpListener> {
    let bound = TcpListener::bind(publish.host).and_then(|port| port.set_nonblocking(true).map(|()| port));
    bound.map_err(|error| {
        let mend = match error.kind() {
            ErrorKind::PermissionDenied => "choose a port from 1024 up",
            ErrorKind::AddrNotAvailable => "give an address that this machine has",
            _ => "choose another port",
        };
        Error::new(format_args!("cannot publish {}: {}", publish.host, Error::from(error))).mend(mend)
    })
}

fn spawn(body: impl FnOnce() + Send + 'static) -> io::Result<JoinHandle<()>> {
    std::thread::Builder::new().name("relay".into()).spawn(body)
}
