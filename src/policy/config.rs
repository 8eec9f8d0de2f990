//! Picks from a policy what the supervisor needs.

use super::{Limits, Net, OnDeny, Policy, Trap, globs};
use crate::kernel::rules::Rules;
use crate::protocol::{self, Config, NetworkPolicy};
use crate::{Error, Result};

impl Policy {
    pub(crate) fn to_config(&self) -> Result<Config> {
        let Limits { cpu_time, cpus, memory, disk, pids, timeout: _, max_output: _ } = self.limits;
        Ok(Config {
            user: self.user,
            groups: Vec::new(),
            limits: protocol::Limits { cpu_time, cpus, memory, disk, pids },
            network: self.to_network(),
            hide: globs::each(&self.hide, globs::hidden)?,
            allow_exec: globs::each(&self.allow_exec, globs::program)?,
            secrets: self.secrets.clone(),
            syscalls: self.syscalls.clone(),
            faults: self.faults.clone(),
            seed: self.seed,
            kill_on_deny: self.on_deny == OnDeny::Kill,
            trap_all: self.trap == Trap::All,
            fast_calls: !self.no_fast_calls,
        })
    }

    pub(crate) fn to_network(&self) -> NetworkPolicy {
        NetworkPolicy {
            hostname: self.guest_hostname().into(),
            has_ip: self.network.mode != Net::None,
            buffers_loopback: matches!(self.network.mode, Net::Loopback | Net::Decoy),
            rules: self.network.rules(),
            has_published_ports: !self.network.publish.is_empty(),
        }
    }

    /// The rules as the supervisor would apply them.
    pub(crate) fn to_rules(&self) -> Result<Rules> {
        Rules::new(&self.to_config()?).map_err(Error::new)
    }
}
