//! Changes the network rules of a sandbox that is open.

use super::Session;
use crate::front::relay::Relay;
use crate::policy::Network;
use crate::protocol::ToSupervisor;
use crate::{Error, Result};

impl Session {
    /// The relay, which is what enforces them, has them when this returns. So has the supervisor before any later job.
    pub fn set_rules(&mut self, network: Network) -> Result<()> {
        self.check()?;
        network.validate()?;
        if network.has_gateway() && !self.has_gateway {
            return Err(Error::new(
                "this sandbox's guest does not trust a gateway, so it cannot get HTTP rules",
            )
            .mend("open it with an --allow-http rule or a credential"));
        }
        let has_relay = self.companions.iter_mut().any(|companion| companion.set_rules(&network));
        let mut started =
            if has_relay { None } else { Relay::for_policy(&network, &self.trail, None, None)? };
        let relay = started.as_mut().and_then(|relay| relay.far_ends.take());
        if let Some(started) = started {
            // The log has to stay the last.
            self.companions.insert(0, Box::new(started));
        }
        self.policy.network = network;
        self.send(&ToSupervisor::Network { rules: self.policy.network.rules(), relay })
    }
}
