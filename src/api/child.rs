//! A command that has been started.

use std::io::{PipeReader, PipeWriter};
use std::sync::mpsc::TryRecvError;

use crate::front::remote::{self, JobRemote, Promise};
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

    /// Sends a signal, by number, to the command's process group.
    pub fn signal(&self, signal: i32) {
        self.job.signal(signal);
    }

    /// Precondition: nothing has waited for this child yet.
    pub(crate) fn into_output(mut self) -> Result<Output> {
        self.stdin = None;
        self.ending = Some(Err(Error::closed()));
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
