//! The supervisor's side of connections that leave or enter the sandbox. The front makes and carries them.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::sync::Arc;

use nix::poll::PollFlags;
use nix::sys::socket::{setsockopt, sockopt};

use super::sentinel::Sentinel;
use super::socket::{Socket, State};
use super::table::Held;
use super::{Address, Attempt, Kind, Progress, SocketId, Sockets, interfaces, rules};
use crate::host::sockets;
use crate::kernel::abi::{Errno, Fail, SysResult};
use crate::protocol::{
    Channel, Dial, DialFailure, Event, FromRelay, MAX_OUTGOING, NetRules, PADDING, Passed, RelayEnds, Target,
    Verdict,
};

pub struct Outside {
    relay: Option<Channel>,
    receipts: Vec<Arc<Passed>>,
    is_watched: bool,
    /// The requests that have no answer yet. With no more than [`MAX_OUTGOING`], sending one never waits.
    dialing: Vec<SocketId>,
}

/// Tells the relay, when it is dropped, that a client no longer waits for the guest.
pub struct Receipt(Arc<Passed>);

impl Drop for Receipt {
    fn drop(&mut self) {
        // It fails only if the relay has gone.
        _ = nix::unistd::write(&*self.0, &[0]);
    }
}

impl Outside {
    pub fn new(ends: Option<RelayEnds>) -> Self {
        let (channel, receipts) = ends.map(|ends| (ends.channel, ends.receipts)).unzip();
        let relay = channel.map(|end| Channel::new(UnixStream::from(end.0)));
        let receipts = receipts.into_iter().flatten().map(Arc::new).collect();
        Self { relay, receipts, is_watched: false, dialing: Vec::new() }
    }
}

/// Keeps a new socket from polling as writable, which a Unix socket does until a quarter of its buffer is
/// taken. That cannot wait for `connect`, since by then only the guest holds this end.
pub fn pad(near: &OwnedFd) -> Result<(), Errno> {
    // The kernel doubles it.
    setsockopt(near, sockopt::SndBuf, &(2 * PADDING))?;
    let sent = sockets::send(near, &vec![0; PADDING])?;
    if sent == PADDING { Sentinel::place(near) } else { Err(Errno::ENOBUFS) }
}

impl Sockets {
    pub fn set_rules(&mut self, rules: NetRules, relay: Option<RelayEnds>) {
        self.policy.rules = rules;
        if relay.is_some() {
            self.outside = Outside::new(relay);
        }
    }

    /// Whether a rule means the host's own port by this local address.
    pub(super) fn leads_outside(&self, address: SocketAddr) -> bool {
        let targets = [Target::Address(address), Target::Name("localhost".into(), address.port())];
        address.ip().is_loopback() && targets.iter().any(|to| rules::judge(&self.policy.rules, to).is_ok())
    }

    /// Says where an attempt at `address` leads, and under which rule.
    pub(super) fn describe(&self, address: SocketAddr, attempt: &mut Attempt) -> Target {
        let target = self.hosts.target_of(address);
        attempt.destination = Some(target.to_string());
        attempt.rule = self.judge(&target).ok();
        target
    }

    fn judge(&self, target: &Target) -> Result<String, String> {
        rules::or_decoy(&self.policy.rules, rules::judge(&self.policy.rules, target))
    }

    /// The same, for a later `connect` on a socket that has dialed.
    pub(super) fn describe_dial(&self, id: SocketId, attempt: &mut Attempt) {
        attempt.destination = None;
        // A non-blocking attempt has been recorded already, and so has one that was refused.
        if let Some(address) = self.table.get(id).ok().and_then(|socket| socket.dialed)
            && attempt.waker.is_some()
        {
            self.describe(address, attempt);
        }
    }

    pub(super) fn dial(
        &mut self,
        id: SocketId,
        address: SocketAddr,
        attempt: &mut Attempt,
    ) -> SysResult<Progress> {
        let target = self.describe(address, attempt);
        if let Err(rule) = self.judge(&target) {
            let is_inward = rule == rules::NO_RULE && self.is_local(address.ip());
            return Err(Fail::denied(
                rules::REFUSED,
                if is_inward { rules::NOT_PUBLIC.into() } else { rule },
            ));
        }
        if !self.table.get(id)?.is_padded {
            return Err(Fail::denied(rules::REFUSED, "the socket is older than the rule"));
        }
        self.read_relay();
        if self.outside.dialing.len() >= MAX_OUTGOING {
            return Err(Fail::denied(rules::REFUSED, rules::TOO_MANY));
        }
        self.listen_to_relay()?;
        let source = self.source_for(id, address)?;
        self.unbind(id);
        let socket = self.table.get_mut(id)?;
        socket.probe = None;
        let far = Passed(socket.far.take().ok_or(Errno::EINVAL)?.fd);
        let request = Dial { id: id.0, target, pid: attempt.by.pid, job: attempt.by.job, socket: far };
        if self.outside.relay.as_ref().is_none_or(|relay| relay.send(&request).is_err()) {
            socket.state = State::Spent;
            return Err(Errno::ENETDOWN.into());
        }
        self.outside.dialing.push(id);
        (socket.local, socket.peer) = (Some(Address::Ip(source)), Some(Address::Ip(address)));
        (socket.state, socket.owner, socket.dialed) = (State::Dialing, attempt.by, Some(address));
        attempt.wait_for(socket, Errno::EINPROGRESS)
    }

    pub(super) fn listen_to_relay(&mut self) -> SysResult<()> {
        if let Some(relay) = self.outside.relay.as_ref().filter(|_| !self.outside.is_watched) {
            self.watcher.add(relay, None)?;
            self.outside.is_watched = true;
        }
        Ok(())
    }

    /// The relay answers before it lets the guest see a result, so an answer that matters is here by now.
    pub(super) fn up_to_date(&mut self, id: SocketId) -> SysResult<&mut Socket> {
        if matches!(self.table.get(id)?.state, State::Dialing) {
            self.read_relay();
        }
        Ok(self.table.get_mut(id)?)
    }

    /// Deals with the messages that are waiting.
    pub(super) fn read_relay(&mut self) {
        while let Some(relay) = &self.outside.relay
            && sockets::is_ready(relay, PollFlags::POLLIN | PollFlags::POLLHUP)
        {
            match relay.recv() {
                Ok(Some(FromRelay::Dialed { id, failure })) => self.on_dialed(SocketId(id), failure),
                // If nobody takes it, it is closed.
                Ok(Some(FromRelay::Incoming { guest_port, index, peer, socket })) => {
                    let receipt = self.outside.receipts.get(index).cloned().map(Receipt);
                    _ = self.on_incoming(guest_port, peer, self.table.hold(socket.0).with_receipt(receipt));
                }
                Ok(Some(FromRelay::Refused { event, receipt: _receipt })) => (self.report)(*event),
                Ok(None) | Err(_) => {
                    self.outside.relay = None;
                    for id in self.outside.dialing.clone() {
                        self.on_dialed(id, Some(rules::failure(Errno::ENETDOWN)));
                    }
                }
            }
        }
    }

    fn on_dialed(&mut self, id: SocketId, failure: Option<DialFailure>) {
        self.outside.dialing.retain(|other| *other != id);
        let Ok(socket) = self.table.get_mut(id) else { return };
        socket.waiters.wake_all();
        let Some(DialFailure { errno, rule, address }) = failure else {
            (socket.state, socket.owes_success) = (State::Connected, true);
            return;
        };
        let errno = Errno::from_raw(errno);
        (socket.state, socket.peer, socket.error) = (State::Spent, None, Some(errno));
        let (Some(rule), Some(dialed)) = (&rule, socket.dialed.take_if(|_| rule.is_some())) else { return };
        let name = self.hosts.name_of(dialed.ip());
        (self.report)(Event {
            verdict: Verdict::Deny,
            host: name.map(|name| format!("{name}:{}", dialed.port()).into()),
            address: address.or(name.is_none().then_some(dialed)).map(|address| address.to_string().into()),
            rule: Some(rule.as_str().into()),
            ..socket.owner.failed_connect(errno)
        });
    }

    fn on_incoming(&mut self, port: u16, peer: SocketAddr, end: Held) -> SysResult<()> {
        self.make_room(None)?;
        let peer = SocketAddr::new(peer.ip().to_canonical(), peer.port());
        let mut locals: [IpAddr; 2] = [Ipv4Addr::LOCALHOST.into(), Ipv6Addr::LOCALHOST.into()];
        locals.sort_by_key(|local| local.is_ipv4() != peer.is_ipv4());
        for local in locals.map(|ip| SocketAddr::new(ip, port)) {
            let Some(listener) = self.find(Kind::Stream, &Address::Ip(local).into()) else { continue };
            // An IPv4 socket cannot show an IPv6 peer, and must not take a stranger for a local one.
            let shown = match peer.ip() {
                IpAddr::V6(ip) if local.is_ipv4() && ip.is_loopback() => local.ip(),
                IpAddr::V6(_) if local.is_ipv4() => interfaces::OWN_ADDRESS.into(),
                ip => ip,
            };
            let peer = Address::Ip((shown, peer.port()).into());
            return self.enqueue(listener, end, Some(Address::Ip(local)), peer, None).map(drop);
        }
        Ok(())
    }
}
