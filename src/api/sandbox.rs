//! Sandboxes that stay open.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::net::SocketAddr;
use std::path::Path;
use std::str::FromStr;

use parking_lot::Mutex;

use super::command::Place;
use crate::changes::NEVER;
use crate::front::remote::{self, Closing, Remote};
use crate::front::snapshot::Draft;
use crate::policy::{Network, Publish};
use crate::{Change, Command, Error, Policy, Result};

/// A sandbox that stays open for many commands, which share its files and its limits.
///
/// Threads may share it and run commands side by side. It ends when it is closed or dropped, or when this
/// process dies.
///
/// ```
/// use fumehood::{Policy, Sandbox};
///
/// let sandbox = Sandbox::new(&Policy::default())?;
/// sandbox.command("sh").args(["-c", "echo kept > note"]).status()?;
/// assert_eq!(sandbox.command("cat").arg("note").output()?.stdout, b"kept\n");
/// sandbox.close()?;
/// # Ok::<(), fumehood::Error>(())
/// ```
#[derive(Debug)]
pub struct Sandbox {
    pub(crate) remote: Remote,
    /// With the present rules for the network.
    pub(super) policy: Mutex<Policy>,
    thread: Mutex<Option<Closing>>,
}

impl Sandbox {
    /// Opens a sandbox. The policy's timeout and limit on output apply to each command, the rest to the whole.
    pub fn new(policy: &Policy) -> Result<Self> {
        let (remote, thread) = Remote::open(policy)?;
        Ok(Self { remote, policy: Mutex::new(policy.clone()), thread: Mutex::new(Some(thread)) })
    }

    /// A command to run in this sandbox. When it exits, its descendants are killed.
    pub fn command(&self, program: impl AsRef<OsStr>) -> Command {
        Command::at(Place::Open(self.remote.clone()), program.as_ref())
    }

    /// Where the host reaches each published port of the guest's.
    ///
    /// ```
    /// let sandbox = fumehood::Sandbox::new(&fumehood::Policy::new().publish("0:8000")?)?;
    /// assert_ne!(sandbox.ports()?[&8000].port(), 0);
    /// # Ok::<(), fumehood::Error>(())
    /// ```
    pub fn ports(&self) -> Result<BTreeMap<u16, SocketAddr>> {
        self.remote.published().map(|published| Publish::by_guest_port(&published))
    }

    /// Replaces all the network's rules with those of [`Policy::allow_net`] and [`Policy::deny_net`], and closes the
    /// connections that the new ones do not allow. If one is malformed, nothing changes.
    ///
    /// A [credential](Policy::credential) is still added, but no longer allows its destination by itself.
    ///
    /// ```
    /// let sandbox = fumehood::Sandbox::new(&fumehood::Policy::new().allow_net("*:443")?)?;
    /// // Install what is needed, and then go offline.
    /// sandbox.set_network(&[], &[])?;
    /// # Ok::<(), fumehood::Error>(())
    /// ```
    pub fn set_network(&self, allow: &[&str], deny: &[&str]) -> Result<()> {
        self.set_network_and_http(allow, deny, &[])
    }

    /// The same, with rules of [`Policy::allow_http`] too. The sandbox must have been opened with such a rule,
    /// or with a credential.
    pub fn set_network_and_http(&self, allow: &[&str], deny: &[&str], allow_http: &[&str]) -> Result<()> {
        fn parse<T: FromStr<Err = Error>>(rules: &[&str]) -> Result<Vec<T>> {
            rules.iter().map(|rule| rule.parse()).collect()
        }
        let (allow, deny, allow_http) = (parse(allow)?, parse(deny)?, parse(allow_http)?);
        let mut policy = self.policy.lock();
        let is_replaced = !policy.network.credentials.is_empty();
        let network = Network { allow, deny, allow_http, is_replaced, ..policy.network.clone() };
        self.remote.set_rules(network.clone())?;
        policy.network = network;
        Ok(())
    }

    /// What differs from the host in the copy-on-write mounts, or from the image or snapshot, parents first.
    ///
    /// This reads every changed file. While a command runs, the list may mix earlier and later states.
    ///
    /// ```
    /// use fumehood::{ChangeKind, Policy, Sandbox};
    ///
    /// let sandbox = Sandbox::new(&Policy::new().copy_on_write("examples", "/work"))?;
    /// sandbox.command("rm").arg("sales.csv").status()?;
    /// assert_eq!(sandbox.changes()?[0].kind, ChangeKind::Deleted);
    /// # Ok::<(), fumehood::Error>(())
    /// ```
    pub fn changes(&self) -> Result<Vec<Change>> {
        self.remote.lister()?.list()
    }

    /// Saves the guest's whole writable filesystem to a new or empty directory, for [`Policy::from_snapshot`].
    ///
    /// It holds files, not processes, and only what has changed since this sandbox's last snapshot, on which it
    /// lies. A file that a command is writing may be saved half written. Returns a line for each thing left out.
    pub fn snapshot(&self, directory: impl AsRef<Path>) -> Result<Vec<String>> {
        self.remote.snapshots()?.save(Draft::named(directory.as_ref())?, NEVER)
    }

    /// Opens another sandbox with the files that this one has now, and none of its processes.
    ///
    /// It has the same policy, but no name, log or place to save to, and its published ports are picked anew.
    ///
    /// ```
    /// let sandbox = fumehood::Sandbox::new(&Default::default())?;
    /// sandbox.write("state", "set up")?;
    /// let fork = sandbox.fork()?;
    /// fork.write("state", "changed")?;
    /// assert_eq!(sandbox.read("state")?, b"set up");
    /// # Ok::<(), fumehood::Error>(())
    /// ```
    pub fn fork(&self) -> Result<Self> {
        let snapshots = self.remote.snapshots()?.temporary()?;
        let policy = self.policy.lock().for_fork(&snapshots[0].path);
        Self::new(&policy)
    }

    /// Kills what still runs, saves what the policy asks for, and removes the sandbox.
    ///
    /// Returns a line for each thing that was left out of what was saved on purpose, and fails if changes were
    /// lost. Dropping closes too, but reports nothing.
    pub fn close(self) -> Result<Vec<String>> {
        self.end()
    }

    /// Whoever calls this returns only when the sandbox is gone.
    pub(crate) fn end(&self) -> Result<Vec<String>> {
        self.remote.close();
        self.thread.lock().take().map_or(Ok(Vec::new()), remote::join)
    }
}

impl Drop for Sandbox {
    fn drop(&mut self) {
        let _ = self.end();
    }
}
