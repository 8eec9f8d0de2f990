//! A command that has been started.

use std::collections::BTreeMap;
use std::io::{PipeReader, PipeWriter};
use std::net::SocketAddr;
use std::sync::mpsc::TryRecvError;

use crate::front::remote::{self, JobRemote, Promise};
use crate::front::{Steer, WindowSize};
use crate::policy::Publish;
use crate::{Error, Output, Result, Status};

/// A command that has been started. Dropping it kills the command and all its descendants.
///
/// ```
/// use std::io::{Read, Write};
/// use fumehood::{Command, Stdio};
///
/// let mut child = Command::new("sort").stdin(Stdio::piped()).stdout(Stdio::piped()).spawn()?;
/// child.stdin.take().unwrap().write_all(b"b\na\n")?;
/// let mut sorted = String::new();
/// child.stdout.take().unwrap().read_to_string(&mut sorted)?;
/// assert_eq!(sorted, "a\nb\n");
/// assert!(child.wait()?.success());
/// # Ok::<(), fumehood::Error>(())
/// ```
#[derive(Debug)]
pub struct Child {
    /// Its standard input, if that is piped.
    pub stdin: Option<PipeWriter>,
    /// Its standard output, if that is piped.
    pub stdout: Option<PipeReader>,
    /// Its standard error, if that is piped.
    pub stderr: Option<PipeReader>,
    pub(crate) job: JobRemote,
    pub(super) pid: Promise<i32>,
    pub(super) promise: Promise<Output>,
    pub(super) ending: Option<Result<Status>>,
}

impl Child {
    /// Closes a piped standard input, and waits until the command has ended and its output is delivered.
    ///
    /// # Errors
    /// If the command never ran, or the sandbox failed. A command that fails is no error: see its [`Status`].
    pub fn wait(&mut self) -> Result<Status> {
        self.stdin = None;
        self.ending.get_or_insert_with(|| Ok(remote::wait(&self.promise)?.status)).clone()
    }

    /// Like [`wait`](Self::wait), but returns `None` at once while the command runs.
    pub fn try_wait(&mut self) -> Result<Option<Status>> {
        if self.ending.is_none() {
            self.ending = match self.promise.try_recv() {
                Ok(output) => Some(output.map(|output| output.status)),
                Err(TryRecvError::Empty) => None,
                Err(TryRecvError::Disconnected) => Some(Err(Error::closed())),
            };
        }
        self.ending.clone().transpose()
    }

    /// Kills the command and all its descendants, without waiting.
    ///
    /// ```
    /// let mut child = fumehood::Command::new("sleep").arg("60").spawn()?;
    /// child.kill();
    /// assert_eq!(child.wait()?.outcome, fumehood::Outcome::Signaled(9));
    /// # Ok::<(), fumehood::Error>(())
    /// ```
    pub fn kill(&self) {
        self.job.kill();
    }

    /// Sends a signal, by number, to the command's process group, or under [`Policy::service`](crate::Policy::service)
    /// to its main process.
    pub fn signal(&self, signal: i32) {
        self.job.steer(Steer::Signal(signal, None));
    }

    /// Sends SIGTERM in the same way, and kills the command if it outlasts the
    /// [stop timeout](crate::Policy::stop_timeout).
    pub fn stop(&self) {
        self.job.steer(Steer::AskToStop(libc::SIGTERM, None));
    }

    /// Changes the size of the command's [terminal](crate::Command::pty), if it has one.
    pub fn resize(&self, rows: u16, columns: u16) {
        self.job.steer(Steer::Resize(WindowSize { rows, columns }));
    }

    /// The [ports](crate::Sandbox::ports) of its sandbox. Fails once that has ended.
    pub fn ports(&self) -> Result<BTreeMap<u16, SocketAddr>> {
        self.job.sandbox().published().map(|published| Publish::by_guest_port(&published))
    }

    /// Waits until the command runs, and returns its process id. Precondition: its sandbox is an open one, and this
    /// is asked once.
    pub(crate) fn await_start(&mut self) -> Result<i32> {
        self.pid.recv().unwrap_or_else(|_| Err(self.wait().err().unwrap_or_else(Error::closed)))
    }

    /// Precondition: nothing has waited for this child yet, unless it never started.
    pub(crate) fn into_output(mut self) -> Result<Output> {
        self.stdin = None;
        self.ending.replace(Err(Error::closed())).transpose()?;
        remote::wait(&self.promise)
    }
}

impl Drop for Child {
    fn drop(&mut self) {
        if self.ending.is_none() {
            (self.stdout, self.stderr) = (None, None);
            self.kill();
            let _ = self.wait();
        }
    }
}
