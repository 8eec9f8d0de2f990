//! What the relay's threads share, and the one that takes requests and clients.

use std::collections::BTreeSet;
use std::io::{self, PipeReader};
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::sync::Arc;

use parking_lot::{Mutex, RwLock};

use super::carriers::Carriers;
use super::meter::{Direction, Limit};
use super::port::Port;
use super::traffic::Traffic;
use crate::audit::Trail;
use crate::front::evidence::Examiner;
use crate::front::gateway::Gateway;
use crate::front::watch::Watch;
use crate::policy::Network;
use crate::protocol::{Channel, FromRelay, NetRules};

pub struct Hub {
    /// Read-locked while a connection is handed to a carrier, so that a change of rules misses none.
    pub rules: RwLock<Arc<Rules>>,
    pub gateway: Option<Gateway>,
    /// Read-locked until the gateway has its part of a connection, which may have ended by then.
    pub handing_over: RwLock<()>,
    pub examiner: Option<Arc<Examiner>>,
    pub trail: Arc<Trail>,
    pub traffic: Arc<Traffic>,
    pub carriers: Carriers,
    /// Its other end is closed when the relay stops.
    pub stop: PipeReader,
    channel: Channel,
    limits_hit: Mutex<BTreeSet<&'static str>>,
}

pub struct Rules {
    pub policy: Network,
    /// What follows from it for connections.
    pub net: NetRules,
}

impl Rules {
    pub fn of(policy: &Network) -> Arc<Self> {
        Arc::new(Self { policy: policy.clone(), net: policy.rules() })
    }
}

impl Hub {
    pub fn new(
        policy: &Network,
        trail: &Arc<Trail>,
        gateway: Option<Gateway>,
        examiner: Option<Arc<Examiner>>,
        socket: UnixStream,
        stop: PipeReader,
    ) -> io::Result<Self> {
        let traffic = Arc::new(Traffic::new(policy));
        Ok(Self {
            rules: RwLock::new(Rules::of(policy)),
            gateway,
            handing_over: RwLock::default(),
            examiner,
            trail: Arc::clone(trail),
            carriers: Carriers::new(&traffic)?,
            traffic,
            stop,
            channel: Channel::new(socket),
            limits_hit: Mutex::default(),
        })
    }

    /// Returns when the relay is stopped, and all that was being carried has been recorded.
    pub fn dispatch(self: &Arc<Self>, ports: Vec<Port>) {
        if let Err(error) = self.serve(ports) {
            tracing::warn!(%error, "the network relay has stopped");
        }
        self.carriers.stop();
        self.record_ended();
    }

    fn serve(self: &Arc<Self>, mut ports: Vec<Port>) -> io::Result<()> {
        let mut has_supervisor = true;
        loop {
            let mut watch = Watch::default();
            watch.broken(self.stop.as_fd());
            watch.readable(self.carriers.bell());
            has_supervisor.then(|| watch.readable(self.channel.as_fd()));
            if self.traffic.meter.lock().has_room(Direction::Incoming) {
                ports.iter().for_each(|port| port.watch(&mut watch));
            }
            let ready = watch.wait()?;
            if ready.has(&self.stop) {
                return Ok(());
            }
            if ready.has(self.carriers.bell()) {
                self.record_ended();
            }
            if ready.has(&self.channel) {
                match self.channel.recv()? {
                    Some(request) => self.go_out(request),
                    // What the guest wrote last is still on its way out.
                    None => (has_supervisor, ports) = (false, Vec::new()),
                }
            }
            ports.iter_mut().for_each(|port| port.advance(&ready, self));
        }
    }

    fn record_ended(&self) {
        self.carriers
            .take_ended()
            .into_iter()
            .for_each(|(connection, carried)| self.ended(connection, &carried));
    }

    /// A message can be lost only when the supervisor has gone, and its sockets with it.
    pub fn tell(&self, message: &FromRelay) -> bool {
        self.channel.send(message).is_ok()
    }

    pub fn reached(&self, limit: Limit) {
        self.limits_hit.lock().extend(limit.name());
    }

    pub fn limits_hit(&self) -> BTreeSet<&'static str> {
        self.limits_hit.lock().clone()
    }
}
