//! Finds named sandboxes, and asks them things.

use std::io::ErrorKind;
use std::time::Duration;

use nix::errno::Errno;
use nix::sys::socket::{getsockopt, sockopt};
use nix::unistd::geteuid;
use serde::de::DeserializeOwned;

use super::directory::Directory;
use super::messages::{Answer, Description, Request};
use crate::error::Context;
use crate::policy::check_name;
use crate::protocol::Channel;
use crate::{Error, Result};

/// A sandbox whose process has been stopped never answers.
const PATIENCE: Duration = Duration::from_secs(5);

/// A connection, which is good for one request.
pub struct Client {
    pub name: String,
    /// The process that holds the sandbox.
    pub pid: i32,
    pub(super) channel: Channel,
}

/// The names of the user's sandboxes, sorted.
pub fn list() -> Result<Vec<String>> {
    let directory = Directory::open()?;
    directory.sweep().context(format_args!("cannot list {}", directory.path.display()))
}

impl Client {
    pub fn connect(name: &str) -> Result<Self> {
        check_name(name)?;
        let directory = Directory::open()?;
        let stream = match directory.connect(name) {
            Err(Errno::ENOENT | Errno::ECONNREFUSED) => {
                let (names, place) = (directory.sweep().unwrap_or_default(), directory.path.display());
                let missing = Error::new(format_args!("there is no sandbox named {name}"));
                match &names[..] {
                    // It has started meanwhile.
                    _ if names.iter().any(|listed| listed == name) => directory.connect(name),
                    [] => {
                        return Err(missing.mend(format!(
                            "{place} has none, so check the user and XDG_RUNTIME_DIR that it was started with"
                        )));
                    }
                    _ => return Err(missing.mend(format!("you have {}", names.join(", ")))),
                }
            }
            other => other,
        };
        let stream = stream.map_err(Errno::desc).context(format_args!("cannot reach {name}"))?;
        let peer =
            getsockopt(&stream, sockopt::PeerCredentials).context(format_args!("cannot reach {name}"))?;
        if peer.uid() != geteuid().as_raw() {
            return Err(Error::new(format_args!("the sandbox named {name} is another user's")));
        }
        stream.set_nonblocking(false)?;
        stream.set_read_timeout(Some(PATIENCE))?;
        stream.set_write_timeout(Some(PATIENCE))?;
        Ok(Self { name: name.into(), pid: peer.pid(), channel: Channel::new(stream) })
    }

    pub fn describe(&self) -> Result<Description> {
        self.send(&Request::Describe).and_then(|()| self.receive())
    }

    pub fn signal(&self, signal: i32) -> Result<()> {
        self.send(&Request::Signal(signal)).and_then(|()| self.receive())
    }

    pub(super) fn send(&self, request: &Request) -> Result<()> {
        self.channel.send(request).context(format_args!("cannot reach {}", self.name))
    }

    pub(super) fn receive<T: DeserializeOwned>(&self) -> Result<T> {
        let Self { name, pid, .. } = self;
        match self.channel.recv::<Answer<T>>() {
            Ok(Some(answer)) => answer.context(name),
            Ok(None) => Err(Error::closed()).context(name),
            Err(error) if error.kind() == ErrorKind::WouldBlock => {
                Err(Error::new(format_args!("{name} does not answer; process {pid} may be stopped")))
            }
            Err(error) => Err(error).context(format_args!("cannot hear {name}")),
        }
    }
}
