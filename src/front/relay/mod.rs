//! The sandbox's only way to and from the network.
//!
//! The supervisor is not trusted to have checked anything: the rules and the limits are applied here.
//! One thread takes requests and clients, and each outgoing connection is made on a thread of its own, so a slow
//! resolver holds up nothing else. A few more threads carry the bytes of all connections, and wait for none.

mod addresses;
mod carrier;
mod carriers;
mod connection;
mod dial;
mod hub;
mod meter;
mod outgoing;
mod port;
mod proxy;
mod pump;
mod requests;
mod resettable;
mod traffic;

use std::io::{self, PipeWriter};
use std::os::unix::net::UnixStream;
use std::sync::Arc;
use std::thread::JoinHandle;
use std::time::Duration;

use nix::sys::socket::{setsockopt, sockopt};

use self::hub::Hub;
pub use self::meter::max_clients;
use self::port::Port;
use super::companion::Companion;
use super::evidence::Examiner;
use super::gateway::Gateway;
use super::{Outcome, Status};
use crate::audit::Trail;
use crate::error::Context;
use crate::host::threads::spawn_without_signals;
use crate::policy::{Network, Publish};
use crate::protocol::{MAX_OUTGOING, Passed, RelayEnds, Setup};
use crate::{Error, Result};

/// What the guest wrote just before it exited has this long to leave, and what the rate needs besides.
const LINGER: Duration = Duration::from_secs(2);
const LONGEST_LINGER: Duration = Duration::from_secs(60);
/// About the most that one connection can have waiting in the guest's socket.
const UNSENT: usize = 512 << 10;
/// A thread that has been told to stop needs no time, unless it is in the host's resolver.
const LAST_WORDS: Duration = Duration::from_millis(200);

pub struct Relay {
    hub: Arc<Hub>,
    published: Vec<Publish>,
    /// The supervisor's, until they have been sent.
    pub far_ends: Option<RelayEnds>,
    /// Closing it stops every thread.
    running: Option<PipeWriter>,
    dispatcher: Option<JoinHandle<()>>,
}

impl Relay {
    /// `None` if nothing may go out or come in. Published ports are open from here on.
    pub fn for_policy(
        policy: &Network,
        trail: &Arc<Trail>,
        gateway: Option<Gateway>,
        examiner: Option<Arc<Examiner>>,
    ) -> Result<Option<Self>> {
        if policy.is_closed() && policy.publish.is_empty() && gateway.is_none() {
            return Ok(None);
        }
        let opened = policy.publish.iter().enumerate().map(|(index, &publish)| Port::open(publish, index));
        let (ports, receipts): (Vec<Port>, _) = opened.collect::<Result<_>>()?;
        let start = || -> io::Result<_> {
            let ((near_end, far_end), (stop, running)) = (UnixStream::pair()?, io::pipe()?);
            // Room for every request, so that the supervisor never waits to send one.
            setsockopt(&far_end, sockopt::SndBuf, &(MAX_OUTGOING * 2048))?;
            let hub = Arc::new(Hub::new(policy, trail, gateway, examiner, near_end, stop)?);
            let (shared, published) = (Arc::clone(&hub), ports.iter().map(|port| port.publish).collect());
            let dispatcher = Some(spawn_without_signals("relay", move || shared.dispatch(ports))?);
            let far_ends = Some(RelayEnds { channel: Passed(far_end.into()), receipts });
            Ok(Self { hub, published, far_ends, running: Some(running), dispatcher })
        };
        start().map(Some).context("cannot start the network relay")
    }

    /// Lets what a guest wrote leave if it exited of its own accord, and then ends every connection.
    fn stop(&mut self, ending: Option<&Status>) {
        let Some(running) = self.running.take() else { return };
        // A program under examination could otherwise hide its last words by killing itself.
        let is_examined = self.hub.examiner.is_some();
        let lingers = |it: &Outcome| {
            matches!((it, is_examined), (Outcome::Exited(_), _) | (Outcome::Signaled(_), true))
        };
        if ending.is_some_and(|status| lingers(&status.outcome)) {
            let needed = LINGER + self.hub.traffic.meter.lock().time_for(UNSENT);
            self.hub.traffic.await_connections(needed.min(LONGEST_LINGER));
        }
        drop(running);
        _ = self.dispatcher.take().map(JoinHandle::join);
        self.hub.traffic.await_connections(LAST_WORDS);
        drop(self.hub.handing_over.write());
        self.hub.gateway.iter().for_each(Gateway::stop);
    }
}

impl Companion for Relay {
    fn prepare(&mut self, setup: &mut Setup) -> Result<()> {
        setup.relay = self.far_ends.take();
        Ok(())
    }

    fn set_rules(&mut self, network: &Network) -> bool {
        self.hub.set_rules(network);
        true
    }

    fn published(&self) -> &[Publish] {
        &self.published
    }

    fn job_ended(&mut self, status: &mut Status, is_last: bool) {
        if is_last {
            self.stop(Some(status));
        }
        status.limits_hit.extend(self.hub.limits_hit().into_iter().map(String::from));
    }

    fn finish(&mut self, ending: Option<Result<&Status, &Error>>) -> Result<()> {
        self.stop(ending.and_then(Result::ok));
        Ok(())
    }
}
