//! The process that every job starts from.
//!
//! It is forked before the supervisor seals itself, takes on the guest's rights and filter, and then
//! forks once for each job. The last job needs no fork. It runs no code of the guest's, and the
//! guest cannot name it.

use std::ffi::{CString, OsString};
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::ffi::OsStringExt;
use std::os::unix::net::UnixStream;

use nix::sys::signal::SIGCHLD;
use nix::unistd::{dup2_stderr, dup2_stdin, dup2_stdout, setsid};

use super::confine::Confined;
use crate::host::notify::{self, Listener};
use crate::host::{files, launch, ptrace};
use crate::kernel::abi::Pid;
use crate::kernel::filter;
use crate::kernel::placement::is_processor_taken;
use crate::protocol::{Channel, Config, Job, Passed};

pub struct Launcher {
    pub pid: Pid,
    /// The sealed file that every guest process is executed from.
    pub loader: OwnedFd,
    channel: Channel,
}

impl Launcher {
    /// Forks the launcher, traced by the calling thread. Precondition: there is no other thread.
    pub fn start(confined: &Confined, config: &Config) -> io::Result<Self> {
        let loader = files::sealed_program("fumehood-loader", super::loader::IMAGE)?;
        let (ours, theirs) = UnixStream::pair()?;
        let mut ours = Some(ours);
        let pid = launch::fork(|| {
            drop(ours.take());
            exit_status(serve(&Channel::new(theirs), confined, config, &loader))
        })?;
        ptrace::seize(pid).map_err(|errno| {
            io::Error::other(format!("cannot trace a child process: {}; see `fumehood doctor`", errno.desc()))
        })?;
        let channel = Channel::new(ours.ok_or(io::ErrorKind::NotConnected)?);
        channel.send(&())?;
        Ok(Self { pid, loader, channel })
    }

    pub fn receive_listener(&self) -> io::Result<Listener> {
        match self.channel.recv::<Result<Passed, String>>()? {
            Some(handed) => Ok(Listener::new(handed.map_err(io::Error::other)?.0, is_processor_taken)?),
            None => Err(io::Error::other("the launcher ended before it was ready")),
        }
    }

    pub fn launch(&self, job: &Job) -> io::Result<()> {
        self.channel.send(job)
    }
}

/// The tracer reports an errno that comes back this way.
fn exit_status(result: io::Result<()>) -> i32 {
    result.map_or_else(|error| files::errno_of(&error) as i32, |()| 0)
}

fn serve(channel: &Channel, confined: &Confined, config: &Config, loader: &OwnedFd) -> io::Result<()> {
    let filter = filter::compile(&|row| config.watches(row));
    let restricted = confined.restrict_guest();
    // The filter may send calls to the tracer at once, so wait until there is one.
    channel.recv::<()>()?.ok_or(io::ErrorKind::UnexpectedEof)?;
    let listener = restricted.map_err(|error| error.to_string()).and_then(|()| {
        let installed = notify::install_filter(&filter).map(Passed);
        installed.map_err(|errno| {
            format!("cannot install the seccomp filter: {}; see `fumehood doctor`", errno.desc())
        })
    });
    channel.send(&listener)?;
    if listener.is_err() {
        // Exiting now would be reported in place of the message.
        return channel.recv::<()>().map(drop);
    }
    drop(listener);
    // The tracer has each job's status, so no zombie need be kept.
    launch::ignore_signal(SIGCHLD, true)?;
    while let Some(job) = channel.recv::<Job>()? {
        if job.last {
            return become_guest(job, loader);
        }
        launch::fork(|| exit_status(become_guest(job, loader)))?;
    }
    Ok(())
}

/// Returns only on failure.
fn become_guest(job: Job, loader: &OwnedFd) -> io::Result<()> {
    launch::ignore_signal(SIGCHLD, false)?;
    setsid()?;
    let [input, output, errors] = &job.stdio;
    dup2_stdin(&input.0)?;
    dup2_stdout(&output.0)?;
    dup2_stderr(&errors.0)?;
    if job.terminal {
        launch::take_terminal()?;
    }
    let terminated = |strings: Vec<OsString>| {
        strings.into_iter().map(|string| CString::new(string.into_vec())).collect::<Result<Vec<_>, _>>()
    };
    Err(launch::execute(loader.as_fd(), &terminated(job.argv)?, &terminated(job.env)?, job.id.into()).into())
}
