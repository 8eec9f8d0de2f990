//! A session on a thread of its own, steered from any other.
//!
//! The thread outlives its supervisor and takes no signals, so it disturbs no host program.

use std::os::fd::{AsFd, BorrowedFd};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::{Arc, mpsc};
use std::thread::{self, JoinHandle};

use nix::sys::eventfd::{EfdFlags, EventFd};
use nix::sys::signal::SigSet;

use super::dispatch::Dispatcher;
use super::hints::Failures;
use super::saver::Lister;
use super::snapshot::Snapshots;
use super::{Launch, Output, Steer};
use crate::changes::NEVER;
use crate::error::Context;
use crate::policy::{Network, Policy, Publish};
use crate::protocol::{Consumption, FileAnswer, FileRequest, JobId};
use crate::{Error, Result};

/// The job of a sandbox that is made for one command.
pub const MAIN_JOB: JobId = 0;
/// Linux's own limit, less the final NUL.
const MAX_PATH: usize = libc::PATH_MAX as usize - 1;

/// An answer to come. If the sandbox ends first, the sender is dropped.
pub type Promise<T> = mpsc::Receiver<Result<T>>;
pub type Reply<T> = mpsc::Sender<Result<T>>;
/// An open sandbox's thread, whose result is that of closing it.
pub type Closing = JoinHandle<Result<Vec<String>>>;

pub enum Request {
    Start(JobId, Box<Launch>, Reply<Output>),
    Steer(JobId, Steer),
    /// The answer says whether any command is running.
    SignalMain(i32, Reply<bool>),
    File(PathBuf, FileRequest, Reply<FileAnswer>),
    Lister(Reply<Lister>),
    Snapshots(Reply<Arc<Snapshots>>),
    SetRules(Box<Network>, Reply<()>),
    Measure(Reply<Consumption>),
    Failures(JobId, Reply<Failures>),
    Published(Reply<Vec<Publish>>),
    Close,
}

#[derive(Clone, Debug)]
pub struct Remote {
    requests: mpsc::Sender<Request>,
    bell: Arc<EventFd>,
    next_job: Arc<AtomicU32>,
}

/// The session's end of a [`Remote`].
pub struct Inbox {
    requests: mpsc::Receiver<Request>,
    remote: Remote,
}

/// Steers one job.
#[derive(Clone, Debug)]
pub struct JobRemote {
    remote: Remote,
    pub id: JobId,
}

impl Remote {
    /// Opens a sandbox that stays until [`Self::close`].
    pub fn open(policy: &Policy) -> Result<(Self, Closing)> {
        let (policy, (opened, opening)) = (policy.clone(), mpsc::channel());
        let (remote, thread) = Self::spawn(Inbox::new(0)?, move |inbox| {
            let mut dispatcher = Dispatcher::open(&policy, &[], inbox)?;
            dispatcher.session.await_setup()?;
            let _ = opened.send(());
            dispatcher.serve(NEVER)
        })?;
        match opening.recv() {
            Ok(()) => Ok((remote, thread)),
            Err(_) => Err(join(thread).err().unwrap_or_else(Error::closed)),
        }
    }

    /// Runs one command in a sandbox of its own, which is gone when the promise is kept.
    pub fn once(policy: &Policy, launch: Launch) -> Result<(JobRemote, Promise<Output>)> {
        let (policy, (reply, promise)) = (policy.clone(), mpsc::channel());
        let run = move |inbox| drop(reply.send(run_once(&policy, launch, inbox)));
        let (remote, _detached) = Self::spawn(Inbox::for_one_command()?, run)?;
        Ok((JobRemote { remote, id: MAIN_JOB }, promise))
    }

    /// Does the same on the calling thread, which must not die of SIGPIPE. `starting` gets the means to steer it.
    pub fn once_here(policy: &Policy, launch: Launch, starting: impl FnOnce(JobRemote)) -> Result<Output> {
        let inbox = Inbox::for_one_command()?;
        starting(JobRemote { remote: inbox.remote.clone(), id: MAIN_JOB });
        run_once(policy, launch, inbox)
    }

    fn spawn<T: Send + 'static>(
        inbox: Inbox,
        body: impl FnOnce(Inbox) -> T + Send + 'static,
    ) -> Result<(Self, JoinHandle<T>)> {
        let remote = inbox.remote.clone();
        let thread = thread::Builder::new().name("fumehood".into()).spawn(move || {
            // This also turns SIGPIPE into EPIPE, whatever the host program does with it.
            let _ = SigSet::all().thread_block();
            body(inbox)
        });
        Ok((remote, thread.context("cannot start a thread")?))
    }

    pub fn start(&self, launch: Launch) -> (JobRemote, Promise<Output>) {
        let id = self.next_job.fetch_add(1, Ordering::Relaxed);
        (
            JobRemote { remote: self.clone(), id },
            self.promise(|reply| Request::Start(id, launch.into(), reply)),
        )
    }

    pub fn file(&self, path: PathBuf, request: FileRequest) -> Result<FileAnswer> {
        check_length(&path)?;
        self.ask(|reply| Request::File(path, request, reply))
    }

    pub fn lister(&self) -> Result<Lister> {
        self.ask(Request::Lister)
    }

    pub fn snapshots(&self) -> Result<Arc<Snapshots>> {
        self.ask(Request::Snapshots)
    }

    pub fn set_rules(&self, network: Network) -> Result<()> {
        self.ask(|reply| Request::SetRules(network.into(), reply))?;
        // The supervisor answers in order, so commands that run already get the new rules too.
        self.measure().map(drop)
    }

    /// All events so far have been delivered when this returns.
    pub fn measure(&self) -> Result<Consumption> {
        self.ask(Request::Measure)
    }

    pub fn published(&self) -> Result<Vec<Publish>> {
        self.ask(Request::Published)
    }

    /// Returns whether any command is running.
    pub fn signal_main(&self, signal: i32) -> Result<bool> {
        self.ask(|reply| Request::SignalMain(signal, reply))
    }

    pub fn close(&self) {
        self.request(Request::Close);
    }

    fn ask<T>(&self, request: impl FnOnce(Reply<T>) -> Request) -> Result<T> {
        wait(&self.promise(request))
    }

    fn promise<T>(&self, request: impl FnOnce(Reply<T>) -> Request) -> Promise<T> {
        let (reply, promise) = mpsc::channel();
        self.request(request(reply));
        promise
    }

    /// A request to a sandbox that has ended is dropped, and its promise with it.
    fn request(&self, request: Request) {
        if self.requests.send(request).is_ok() {
            let _ = self.bell.write(1);
        }
    }
}

impl JobRemote {
    pub fn sandbox(&self) -> &Remote {
        &self.remote
    }

    pub fn steer(&self, steer: Steer) {
        self.remote.request(Request::Steer(self.id, steer));
    }

    pub fn kill(&self) {
        self.steer(Steer::Kill);
    }

    /// What has gone wrong for the job since this was last asked, as long as it runs.
    #[cfg_attr(not(feature = "mcp"), allow(dead_code))]
    pub fn take_failures(&self) -> Failures {
        let taken = self.remote.measure().and_then(|_| self.remote.ask(|to| Request::Failures(self.id, to)));
        taken.unwrap_or_default()
    }
}

impl Inbox {
    pub fn for_one_command() -> Result<Self> {
        Self::new(MAIN_JOB + 1)
    }

    fn new(next_job: JobId) -> Result<Self> {
        let bell = EventFd::from_flags(EfdFlags::EFD_CLOEXEC | EfdFlags::EFD_NONBLOCK);
        let bell = Arc::new(bell.context("cannot make an eventfd")?);
        let (sender, requests) = mpsc::channel();
        Ok(Self { requests, remote: Remote { requests: sender, bell, next_job: Arc::new(next_job.into()) } })
    }

    pub fn remote(&self) -> &Remote {
        &self.remote
    }

    /// Readable while there may be requests.
    pub fn bell(&self) -> BorrowedFd<'_> {
        self.remote.bell.as_fd()
    }

    pub fn take(&self) -> Vec<Request> {
        let _ = self.remote.bell.read();
        self.requests.try_iter().collect()
    }
}

fn run_once(policy: &Policy, launch: Launch, inbox: Inbox) -> Result<Output> {
    Dispatcher::open(policy, &launch.argv, inbox)?.run_once(launch, None, NEVER, |_| {})
}

fn check_length(path: &Path) -> Result<()> {
    let length = path.as_os_str().len();
    if length <= MAX_PATH {
        return Ok(());
    }
    let start: String = path.to_string_lossy().chars().take(40).collect();
    Err(Error::new(format_args!("the path {start}... has {length} bytes, over the limit of {MAX_PATH}")))
}

pub fn wait<T>(promise: &Promise<T>) -> Result<T> {
    promise.recv().unwrap_or_else(|_| Err(Error::closed()))
}

pub fn join(thread: Closing) -> Result<Vec<String>> {
    thread.join().unwrap_or_else(|_| Err(Error::new("the sandbox's thread panicked")))
}
