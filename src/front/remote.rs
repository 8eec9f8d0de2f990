//! A session on a thread of its own, steered from any other.
//!
//! The thread outlives its supervisor and takes no signals, so it disturbs no host program.

use std::collections::BTreeMap;
use std::os::fd::AsFd;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::{Arc, mpsc};
use std::thread::{self, JoinHandle};

use nix::sys::eventfd::{EfdFlags, EventFd};
use nix::sys::signal::SigSet;

use super::saver::Lister;
use super::session::{ONLY_JOB, Session, run_once};
use super::{Launch, Output};
use crate::changes::NEVER;
use crate::error::Context;
use crate::policy::Policy;
use crate::protocol::{FileAnswer, FileRequest, JobId};
use crate::{Error, Result};

/// Linux's own limit, less the final NUL.
const MAX_PATH: usize = libc::PATH_MAX as usize - 1;

/// An answer to come. If the sandbox ends first, the sender is dropped.
pub type Promise<T> = mpsc::Receiver<Result<T>>;
pub type Reply<T> = mpsc::Sender<Result<T>>;
/// An open sandbox's thread, whose result is that of closing it.
pub type Closing = JoinHandle<Result<Vec<String>>>;

enum Request {
    Start(JobId, Launch, Reply<Output>),
    Signal(JobId, i32),
    AskToEnd(JobId, i32),
    Kill(JobId),
    File(PathBuf, FileRequest, Reply<FileAnswer>),
    Lister(Reply<Lister>),
    Close,
}

#[derive(Clone, Debug)]
pub struct Remote {
    requests: mpsc::Sender<Request>,
    bell: Arc<EventFd>,
    next_job: Arc<AtomicU32>,
}

struct Inbox {
    requests: mpsc::Receiver<Request>,
    bell: Arc<EventFd>,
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
        let (remote, thread) = Self::spawn(move |inbox| {
            let mut session = Session::open(&policy)?;
            session.await_setup()?;
            let _ = opened.send(());
            let served = serve(&mut session, inbox);
            served.and(session.close(NEVER))
        })?;
        match opening.recv() {
            Ok(()) => Ok((remote, thread)),
            Err(_) => Err(join(thread).err().unwrap_or_else(Error::closed)),
        }
    }

    /// Runs one command in a sandbox of its own, which is gone when the promise is kept.
    pub fn once(policy: &Policy, launch: Launch) -> Result<(JobRemote, Promise<Output>)> {
        let (policy, (reply, promise)) = (policy.clone(), mpsc::channel());
        let (remote, _detached) =
            Self::spawn(move |inbox| drop(reply.send(inbox.run_once(&policy, launch))))?;
        Ok((JobRemote { remote, id: ONLY_JOB }, promise))
    }

    /// Does the same on the calling thread, which must not die of SIGPIPE. `starting` gets the means to steer it.
    pub fn once_here(policy: &Policy, launch: Launch, starting: impl FnOnce(JobRemote)) -> Result<Output> {
        let (remote, inbox) = Self::with_inbox()?;
        starting(JobRemote { remote, id: ONLY_JOB });
        inbox.run_once(policy, launch)
    }

    fn with_inbox() -> Result<(Self, Inbox)> {
        let bell = EventFd::from_flags(EfdFlags::EFD_CLOEXEC | EfdFlags::EFD_NONBLOCK);
        let bell = Arc::new(bell.context("cannot make an eventfd")?);
        let (sender, receiver) = mpsc::channel();
        let inbox = Inbox { requests: receiver, bell: bell.clone() };
        Ok((Self { requests: sender, bell, next_job: Arc::default() }, inbox))
    }

    fn spawn<T: Send + 'static>(
        body: impl FnOnce(Inbox) -> T + Send + 'static,
    ) -> Result<(Self, JoinHandle<T>)> {
        let (remote, inbox) = Self::with_inbox()?;
        let thread = thread::Builder::new().name("fumehood".into()).spawn(move || {
            // This also turns SIGPIPE into EPIPE, whatever the host program does with it.
            let _ = SigSet::all().thread_block();
            body(inbox)
        });
        Ok((remote, thread.context("cannot start a thread")?))
    }

    pub fn start(&self, launch: Launch) -> (JobRemote, Promise<Output>) {
        let (id, (reply, promise)) = (self.next_job.fetch_add(1, Ordering::Relaxed), mpsc::channel());
        self.request(Request::Start(id, launch, reply));
        (JobRemote { remote: self.clone(), id }, promise)
    }

    pub fn file(&self, path: PathBuf, request: FileRequest) -> Promise<FileAnswer> {
        let (reply, promise) = mpsc::channel();
        match check_length(&path) {
            Ok(()) => self.request(Request::File(path, request, reply)),
            Err(error) => drop(reply.send(Err(error))),
        }
        promise
    }

    pub fn lister(&self) -> Promise<Lister> {
        let (reply, promise) = mpsc::channel();
        self.request(Request::Lister(reply));
        promise
    }

    pub fn close(&self) {
        self.request(Request::Close);
    }

    /// A request to a sandbox that has ended is dropped, and its promise with it.
    fn request(&self, request: Request) {
        if self.requests.send(request).is_ok() {
            let _ = self.bell.write(1);
        }
    }
}

impl JobRemote {
    pub fn signal(&self, signal: i32) {
        self.remote.request(Request::Signal(self.id, signal));
    }

    /// Signals the job, and kills it if it has not ended after a grace period.
    pub fn ask_to_end(&self, signal: i32) {
        self.remote.request(Request::AskToEnd(self.id, signal));
    }

    pub fn kill(&self) {
        self.remote.request(Request::Kill(self.id));
    }
}

impl Inbox {
    fn run_once(&self, policy: &Policy, launch: Launch) -> Result<Output> {
        let obey = |session: &mut Session| self.take().for_each(|request| steer(session, &request));
        run_once(policy, launch, self.bell.as_fd(), NEVER, obey)
    }

    fn take(&self) -> impl Iterator<Item = Request> {
        let _ = self.bell.read();
        self.requests.try_iter()
    }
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

fn serve(session: &mut Session, inbox: Inbox) -> Result<()> {
    let mut replies: BTreeMap<JobId, Reply<Output>> = BTreeMap::new();
    loop {
        let turn = session.turn(inbox.bell.as_fd())?;
        for (id, output) in turn.done {
            if let Some(reply) = replies.remove(&id) {
                let _ = reply.send(output);
            }
        }
        for request in turn.woken.then(|| inbox.take()).into_iter().flatten() {
            match request {
                Request::Close => return Ok(()),
                Request::Start(id, launch, reply) => match session.start(id, launch, false) {
                    Ok(()) => drop(replies.insert(id, reply)),
                    Err(error) => drop(reply.send(Err(error))),
                },
                Request::File(path, request, reply) => session.file(&path, request, reply),
                Request::Lister(reply) => drop(reply.send(session.lister())),
                other => steer(session, &other),
            }
        }
    }
}

fn steer(session: &mut Session, request: &Request) {
    match *request {
        Request::Signal(id, signal) => session.signal(id, signal),
        Request::AskToEnd(id, signal) => session.ask_to_end(id, signal),
        Request::Kill(id) => session.kill(id),
        _ => {}
    }
}
