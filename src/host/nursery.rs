//! A fresh process that forks one supervisor after another, which saves an exec for each.
//!
//! It has one thread, and hears only from the front: never a policy, a job or anything of a guest's. So each
//! copy starts as clean as an exec would, except that all share one address space layout.

use std::ffi::{CStr, c_int};
use std::io::{self, PipeWriter, Read, Write};
use std::os::fd::{AsFd, AsRawFd, FromRawFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;

use nix::errno::Errno;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sched::{CloneFlags, unshare};
use nix::sys::prctl;
use nix::unistd::geteuid;
use zerocopy::{FromBytes, FromZeros, Immutable, IntoBytes};

use super::child::Child;
use super::files::errno_of;
use super::mounts::enter_empty_root;
use super::reexec::{self, GAVE_UP, Launch, LaunchError};
use super::{launch, rights};

/// Its `argv[0]`.
pub(super) const NAME: &CStr = c"fumehood-nursery";
/// After this many supervisors, or one that crashes, a new nursery brings a new layout.
const MAX_FORKS: u32 = 64;

/// Killed on drop, and its supervisor with it.
pub struct Nursery {
    process: Child,
    channel: UnixStream,
    forks: u32,
}

/// How a launch went. All zeroes are success.
#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct Report {
    errno: i32,
    blames_namespaces: u32,
}

impl Nursery {
    /// Takes its null streams and its environment from `like`.
    pub fn start(like: &Launch<'_>) -> Result<Self, LaunchError> {
        let (channel, far) = UnixStream::pair().map_err(process_error)?;
        let [null, ..] = like.descriptors;
        let (namespaces, descriptors) = (CloneFlags::empty(), [null, null, null, far.as_fd()]);
        let process = reexec::launch_as(NAME, &Launch { namespaces, descriptors, variable: like.variable })?;
        Ok(Self { process, channel, forks: 0 })
    }

    /// The handle can only kill the child. Call [`wait`](Self::wait) for its status, before any other launch.
    pub fn launch(&mut self, launch: &Launch<'_>) -> Result<Child, LaunchError> {
        let descriptors = launch.descriptors.map(|fd| fd.as_raw_fd());
        rights::send_all(self.channel.as_fd(), launch.namespaces.bits().as_bytes(), &descriptors)
            .map_err(process_error)?;
        let (report, mut pidfd) = receive::<Report>(&self.channel).map_err(process_error)?;
        self.forks += 1;
        pidfd.pop().map(Child::new).ok_or_else(|| report.failure())
    }

    /// Gives the nursery back if it is fit for another launch.
    pub fn wait(self) -> (Option<ExitStatus>, Option<Self>) {
        let status = receive::<i32>(&self.channel).ok().map(|(raw, _)| ExitStatus::from_raw(raw));
        let is_ordinary =
            status.is_some_and(|status| status.success() || status.signal() == Some(libc::SIGKILL));
        (status, (is_ordinary && self.forks < MAX_FORKS).then_some(self))
    }
}

impl Drop for Nursery {
    fn drop(&mut self) {
        self.process.kill();
        self.process.wait();
    }
}

impl Report {
    fn of(failure: LaunchError) -> Self {
        match failure {
            LaunchError::Namespaces(errno) => Self { errno: errno as i32, blames_namespaces: 1 },
            LaunchError::Process(errno) => Self { errno: errno as i32, blames_namespaces: 0 },
        }
    }

    fn failure(&self) -> LaunchError {
        let blame = if self.blames_namespaces == 0 { LaunchError::Process } else { LaunchError::Namespaces };
        blame(Errno::from_raw(self.errno))
    }
}

fn process_error(error: io::Error) -> LaunchError {
    LaunchError::Process(errno_of(&error))
}

/// A message this small is never split.
fn receive<T: FromBytes + IntoBytes>(channel: &UnixStream) -> io::Result<(T, Vec<OwnedFd>)> {
    let (mut message, mut fds) = (T::new_zeroed(), Vec::new());
    let length = rights::receive(channel.as_fd(), message.as_mut_bytes(), &mut fds)?;
    if length == size_of::<T>() { Ok((message, fds)) } else { Err(Errno::EPIPE.into()) }
}

/// The body of a nursery, which ends when the front does. Each copy runs `supervise`, and exits with its result.
pub(super) fn serve(channel: &UnixStream, supervise: &dyn Fn() -> c_int) -> io::Result<()> {
    prctl::set_dumpable(false)?;
    // It outlives the thread that started it, and watches its channel instead.
    prctl::set_pdeathsig(None)?;
    let shared = if geteuid().is_root() { prepare_shared_namespaces()? } else { CloneFlags::empty() };
    loop {
        let (flags, fds) = receive::<c_int>(channel)?;
        let fds: [OwnedFd; 4] = fds.try_into().or(Err(Errno::EBADF))?;
        let (namespaces, descriptors) =
            (CloneFlags::from_bits_retain(flags) - shared, fds.each_ref().map(AsFd::as_fd));
        let forked = fork_supervisor(&Launch { namespaces, descriptors, variable: None }, supervise);
        drop(fds);
        match forked {
            Ok(child) => wait_and_report(channel, &child)?,
            Err(failure) => rights::send_all(channel.as_fd(), Report::of(failure).as_bytes(), &[])?,
        }
    }
}

/// Does once what is slow in making namespaces. Returns those that its supervisors can then use in turn.
fn prepare_shared_namespaces() -> nix::Result<CloneFlags> {
    // No sandbox has the capability to change the network or the host name, and sockets go with their holders.
    // Neither guest nor supervisor can make an IPC call that reaches the host kernel.
    let shared = CloneFlags::CLONE_NEWNET | CloneFlags::CLONE_NEWUTS | CloneFlags::CLONE_NEWIPC;
    if unshare(CloneFlags::CLONE_NEWNS | shared).is_err() {
        return Ok(CloneFlags::empty());
    }
    // Else each supervisor copies the host's mounts, and then drops them.
    if reexec::try_namespaces(CloneFlags::CLONE_NEWNS).is_ok() {
        enter_empty_root(|_| Ok(()))?;
    }
    Ok(shared)
}

fn fork_supervisor(launch: &Launch<'_>, supervise: &dyn Fn() -> c_int) -> Result<Child, LaunchError> {
    let (mut error_reader, error_writer) = io::pipe().map_err(process_error)?;
    let flags = libc::CLONE_PIDFD | libc::SIGCHLD | launch.namespaces.bits();
    let mut pidfd: c_int = -1;
    // SAFETY: this is a fork of a process with one thread, so no lock is held. The C library keeps a stale id for
    // that thread, which it reads only for kinds of mutex, and of calls on other threads, that are not used here.
    let pid = unsafe {
        libc::syscall(libc::SYS_clone, flags as libc::c_long, 0usize, &raw mut pidfd, 0usize, 0usize)
    };
    if Errno::result(pid).map_err(launch.blame())? == 0 {
        launch::exit(child_main(launch, &error_writer, supervise));
    }
    // SAFETY: the kernel has just made this descriptor for us.
    let child = Child::new(unsafe { OwnedFd::from_raw_fd(pidfd) });
    drop(error_writer);
    let mut report = Report::new_zeroed();
    if error_reader.read_exact(report.as_mut_bytes()).is_err() {
        return Ok(child);
    }
    child.wait();
    Err(report.failure())
}

/// On success, `error_writer` has been closed with every other descriptor, so it must not be dropped.
fn child_main(launch: &Launch<'_>, mut error_writer: &PipeWriter, supervise: &dyn Fn() -> c_int) -> c_int {
    // As after an exec, the process owns its files in /proc.
    let prepared =
        prctl::set_dumpable(true).map_err(LaunchError::Process).and_then(|()| reexec::prepare(launch));
    match prepared {
        Ok(()) => supervise(),
        Err(failure) => {
            _ = error_writer.write_all(Report::of(failure).as_bytes());
            GAVE_UP
        }
    }
}

/// Hands the child to the front, and then its status. An error ends the nursery, which kills the child.
fn wait_and_report(channel: &UnixStream, child: &Child) -> io::Result<()> {
    rights::send_all(channel.as_fd(), Report::new_zeroed().as_bytes(), &[child.as_fd().as_raw_fd()])?;
    let mut polled =
        [PollFd::new(child.as_fd(), PollFlags::POLLIN), PollFd::new(channel.as_fd(), PollFlags::POLLIN)];
    while poll(&mut polled, PollTimeout::NONE) == Err(Errno::EINTR) {}
    let has_ended = polled[0].any() == Some(true);
    let status = has_ended.then(|| child.wait()).flatten().ok_or(Errno::EPIPE)?;
    rights::send_all(channel.as_fd(), status.into_raw().as_bytes(), &[])
}
