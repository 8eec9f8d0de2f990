//! A running [helper](crate::confinement), and the thread that is its parent.

use std::ffi::CStr;
use std::fs::File;
use std::io;
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::sync::{Arc, mpsc};
use std::time::Duration;

use nix::sched::CloneFlags;
use serde::Serialize;

use super::site::Identity;
use crate::confinement::Confinement;
use crate::error::Context;
use crate::host::child::Child;
use crate::host::landlock::Landlock;
use crate::host::reexec::{self, Launch, LaunchError};
use crate::host::threads::spawn_without_signals;
use crate::policy::Walls;
use crate::protocol::Channel;
use crate::{Error, Result};

/// How long a helper may take to start, to take a message or to answer one.
const PATIENCE: Duration = Duration::from_secs(60);
/// How long it has to say what it still has to, and exit.
const LAST_WORDS: Duration = Duration::from_secs(10);

/// Dropping it ends the helper.
pub struct Helper {
    pub channel: Channel,
    child: Arc<Child>,
    /// It is disconnected when the thread ends.
    launched: mpsc::Receiver<io::Result<Arc<Child>>>,
}

impl Helper {
    /// `see_out` runs on the parent thread, and must wait for the helper's end.
    pub fn start(
        name: &'static CStr,
        walls: Walls,
        setup: &impl Serialize,
        see_out: impl FnOnce(&Child) + Send + 'static,
    ) -> Result<Self> {
        let cannot = format!("cannot start {}", name.to_string_lossy());
        let has_landlock = walls != Walls::None && Landlock::probe().is_ok();
        let confinement = Confinement { uid: Identity::choose()?.sandbox_uid, has_landlock };
        let helper = Self::spawn(name, see_out).context(&cannot)?;
        helper.channel.send(&(confinement, setup)).context(&cannot)?;
        let answer: Option<Result<(), String>> = helper.channel.recv().context(&cannot)?;
        answer.ok_or_else(|| Error::new("it ended at once")).context(&cannot)?.context(&cannot)?;
        Ok(helper)
    }

    fn spawn(name: &'static CStr, see_out: impl FnOnce(&Child) + Send + 'static) -> io::Result<Self> {
        let ((near, far), (report, launched)) = (UnixStream::pair()?, mpsc::channel());
        near.set_read_timeout(Some(PATIENCE))?;
        near.set_write_timeout(Some(PATIENCE))?;
        // The kernel kills the helper when the thread that started it ends.
        spawn_without_signals("helper", move || {
            let child = launch(name, far).map(Arc::new);
            let kept = child.as_ref().ok().cloned();
            _ = report.send(child);
            kept.inspect(|child| see_out(child));
        })?;
        let child = launched.recv().map_err(io::Error::other)??;
        Ok(Self { channel: Channel::new(near), child, launched })
    }
}

impl Drop for Helper {
    fn drop(&mut self) {
        self.channel.close();
        _ = self.launched.recv_timeout(LAST_WORDS);
        self.child.kill();
    }
}

fn launch(name: &CStr, channel: UnixStream) -> io::Result<Child> {
    let null = File::options().read(true).write(true).open("/dev/null")?;
    let descriptors = [null.as_fd(), null.as_fd(), null.as_fd(), channel.as_fd()];
    // Its filter leaves it nothing that a namespace would take away.
    let launched =
        reexec::launch_as(name, &Launch { namespaces: CloneFlags::empty(), descriptors, variable: None });
    launched.map_err(|(LaunchError::Process(errno) | LaunchError::Namespaces(errno))| errno.into())
}
