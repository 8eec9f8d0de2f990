//! Sandboxes that stay open.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::net::SocketAddr;
use std::time::Duration;

use parking_lot::Mutex;

use super::command::Place;
use crate::front::remote::{self, Closing, Remote};
use crate::policy::Publish;
use crate::{Change, Command, Policy, Result};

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
    /// The policy's.
    pub(super) timeout: Option<Duration>,
    thread: Mutex<Option<Closing>>,
}

impl Sandbox {
    /// Opens a sandbox. The policy's timeout and limit on output apply to each command, the rest to the whole.
    pub fn new(policy: &Policy) -> Result<Self> {
        let (remote, thread) = Remote::open(policy)?;
        Ok(Self { remote, timeout: policy.limits.timeout, thread: Mutex::new(Some(thread)) })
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

    /// What differs from the host in the copy-on-write mounts, parents first.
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
