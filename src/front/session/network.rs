//! Changes the network rules of a sandbox that is open.

use super::Session;
use crate::Result;
use crate::front::relay::Relay;
use crate::policy::Network;
use crate::protocol::{NetRules, ToSupervisor};

impl Session {
    /// The relay, which is what enforces them, has them when this returns. So has the supervisor before any later job.
    pub fn set_rules(&mut self, rules: NetRules) -> Result<()> {
        self.check()?;
        let network =
            Network { allow: rules.allow.clone(), deny: rules.deny.clone(), ..self.policy.network.clone() };
        network.validate()?;
        let has_relay = self.companions.iter_mut().any(|companion| companion.set_rules(&rules));
        let mut started = if has_relay { None } else { Relay::for_policy(&network, &self.trail)? };
        let relay = started.as_mut().and_then(|relay| relay.far_ends.take());
        if let Some(started) = started {
            // The log has to stay the last.
            self.companions.insert(0, Box::new(started));
        }
        self.policy.network = network;
        self.send(&ToSupervisor::Network { rules, relay })
    }
}
