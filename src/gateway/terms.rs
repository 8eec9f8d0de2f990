//! The part of a policy that applies to one connection.

use serde::{Deserialize, Serialize};

use crate::policy::{Credential, HttpRule, Network};
use crate::protocol::{Destination, HostPattern, Target, is_localhost};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Terms {
    /// Where the guest connected to.
    pub target: Target,
    /// Whether the connection stays on this machine.
    pub is_loopback: bool,
    /// If there are none, every request is allowed.
    pub rules: Vec<HttpRule>,
    pub credentials: Vec<Credential>,
    /// Names of this address that `--deny-net` refuses.
    pub denied: Vec<Destination>,
}

impl Terms {
    /// `None` if the connection is not for the gateway.
    pub fn of(network: &Network, target: &Target, is_loopback: bool) -> Option<Self> {
        let rules = network.allow_http.iter().filter(|rule| concerns(&rule.destination, target));
        let credentials = network.credentials.iter().filter(|it| concerns(&it.destination, target));
        let (rules, credentials): (Vec<_>, Vec<_>) =
            (rules.cloned().collect(), credentials.cloned().collect());
        let denied = network.deny.iter().filter(|rule| concerns(rule, target)).cloned().collect();
        let is_named = !(rules.is_empty() && credentials.is_empty());
        is_named.then(|| Self { target: target.clone(), is_loopback, rules, credentials, denied })
    }

    /// Whether a request for `host` belongs on this connection.
    pub fn agrees_with(&self, host: &Target) -> bool {
        let is_own_name = matches!((&self.target, host), (Target::Address(_), Target::Name(..)))
            && self.target.is_loopback()
            && host.is_loopback();
        host.port() == self.target.port() && (host.host() == self.target.host() || is_own_name)
    }
}

/// Clients such as curl ask no resolver about a name beneath `localhost`, and connect by address.
fn concerns(destination: &Destination, target: &Target) -> bool {
    let is_local = match &destination.host {
        HostPattern::Name(name) | HostPattern::Subdomains(name) => is_localhost(name),
        HostPattern::Block(_) | HostPattern::Any => false,
    };
    let is_by_address = matches!(target, Target::Address(_)) && target.is_loopback();
    destination.matches(target) || (is_local && is_by_address && destination.matches_port(target.port()))
}
