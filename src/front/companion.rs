//! What lives beside a sandbox in the front: the audit sink, the settings in `/etc`, outbound connections.

use std::sync::Arc;

use super::Status;
use super::audit::Auditor;
use super::evidence::Evidence;
use super::gateway::Gateway;
use super::relay::Relay;
use super::settings::SettingsServer;
use crate::audit::Trail;
use crate::policy::{Network, Policy, Publish};
use crate::protocol::{Channel, Job, Setup, ToFront};
use crate::{Error, Result};

/// Follows a sandbox from start to end.
///
/// The methods run on the thread that also keeps the timeouts. So while a job may be running they must not
/// block. An error ends the sandbox.
pub trait Companion: Send {
    /// May add to what the supervisor is told first.
    fn prepare(&mut self, _setup: &mut Setup) -> Result<()> {
        Ok(())
    }

    /// The ports that it has opened for the guest.
    fn published(&self) -> &[Publish] {
        &[]
    }

    /// Takes new rules for the network, and returns whether it is the one that enforces them.
    fn set_rules(&mut self, _network: &Network) -> bool {
        false
    }

    fn job_starting(&mut self, _job: &Job) -> Result<()> {
        Ok(())
    }

    /// Takes a message that is meant for this companion, and hands back any other.
    fn receive(&mut self, message: ToFront, _channel: &Arc<Channel>) -> Result<Option<ToFront>> {
        Ok(Some(message))
    }

    /// May add to the status of a job that has ended. If it was the last, this may block.
    fn job_ended(&mut self, _status: &mut Status, _is_last: bool) {}

    /// No guest process is left, and the store is still there. `ending` is that of the last command, if any.
    fn finish(&mut self, _ending: Option<Result<&Status, &Error>>) -> Result<()> {
        Ok(())
    }
}

pub type Companions = Vec<Box<dyn Companion>>;

/// The companions that `policy` calls for.
pub fn for_policy(
    policy: &Policy,
    trail: &Arc<Trail>,
    gateway: Option<Gateway>,
    evidence: Option<Evidence>,
) -> Result<Companions> {
    let mut companions: Companions = vec![Box::new(SettingsServer::default())];
    let examiner = evidence.as_ref().map(Evidence::examiner);
    if let Some(relay) = Relay::for_policy(&policy.network, trail, gateway, examiner)? {
        companions.push(Box::new(relay));
    }
    // After the relay, which hands it the last of what was sent.
    if let Some(evidence) = evidence {
        companions.push(Box::new(evidence));
    }
    // The log closes last, after whatever the others record as they finish.
    if let Some(auditor) = Auditor::for_policy(policy, trail)? {
        companions.push(Box::new(auditor));
    }
    Ok(companions)
}
