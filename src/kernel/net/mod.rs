//! The guest's network: sockets that are private to the sandbox, and a resolver that asks nobody.
//!
//! Every socket is one end of a Unix pair from the start, and the supervisor keeps only the far end, so the
//! guest's `close` stays visible. Connecting hands that end on: to whoever accepts it, to the loopback's
//! thread, or to the front's relay. Addresses exist only here.
//!
//! One lock covers it all. Nothing waits under it, and guest memory is never touched under it.

mod address;
mod binding;
mod datagrams;
pub mod dns;
pub mod interfaces;
mod listing;
mod loopback;
mod multicast;
pub mod netlink;
mod options;
mod outside;
mod resolver;
pub mod rules;
pub mod sentinel;
mod socket;
mod streams;
mod table;
mod watcher;

use std::sync::{Arc, Weak};

pub use self::address::{Address, Family, LONGEST_ADDRESS, is_unspecified};
pub use self::binding::Place;
pub use self::datagrams::{Arrivals, Claim, Datagram, Extras, LONGEST_DATAGRAM, Report};
pub use self::options::LONGEST_OPTION;
pub use self::socket::{Identity, Kind, Shape};
pub use self::streams::{Accepted, Attempt, Progress};
pub use self::table::SocketId;
use self::{binding::Bindings, outside::Outside, resolver::Hosts, table::Table, watcher::Watcher};
use crate::host::proc_dir::ProcDir;
use crate::kernel::abi::Pid;
use crate::kernel::sync::{Mutex, MutexGuard, rank};
use crate::protocol::{Event, NetworkPolicy, RelayEnds};

/// Receives the events that belong to no call, such as a lookup or a refusal that comes late.
pub type EventSink = Box<dyn Fn(Event) + Send>;

pub struct Network(Mutex<Sockets, { rank::NETWORK }>);

pub struct Sockets {
    policy: NetworkPolicy,
    table: Table,
    bindings: Bindings,
    hosts: Hosts,
    outside: Outside,
    watcher: Watcher,
    loopback: Option<loopback::Loopback>,
    report: EventSink,
    /// Who last asked for which name, and for which type of record.
    last_lookup: Option<(Pid, Vec<u8>, u16)>,
    /// Room for the longest datagram, from when it is first needed.
    spare_buffer: Vec<u8>,
    size_probe: Option<datagrams::SizeProbe>,
}

impl Network {
    /// Makes no descriptor and starts no thread.
    pub fn new(policy: &NetworkPolicy, proc: &Arc<ProcDir>, relay: Option<RelayEnds>) -> Arc<Self> {
        Arc::new_cyclic(|network: &Weak<Self>| {
            Self(Mutex::new(Sockets {
                policy: policy.clone(),
                table: Table::new(proc),
                bindings: Bindings::default(),
                hosts: Hosts::new(policy),
                outside: Outside::new(relay),
                watcher: Watcher::new(network),
                loopback: None,
                report: Box::new(drop),
                last_lookup: None,
                spare_buffer: Vec::new(),
                size_probe: None,
            }))
        })
    }

    /// Call before any guest runs.
    pub fn open(&self, report: EventSink) -> std::io::Result<()> {
        let mut sockets = self.lock();
        sockets.report = report;
        if sockets.policy.has_published_ports {
            sockets.listen_to_relay().map_err(|fail| fail.errno)?;
        }
        Ok(())
    }

    pub fn lock(&self) -> MutexGuard<'_, Sockets> {
        self.0.lock()
    }
}
