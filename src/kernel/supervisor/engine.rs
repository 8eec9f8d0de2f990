//! What the supervisor's threads share.

use std::collections::{HashMap, HashSet};
use std::io;
use std::sync::atomic::AtomicUsize;
use std::sync::{Arc, OnceLock};

use super::account::Account;
use super::confine::Confined;
use super::memory_files::Attempt;
use super::monitor::Monitor;
use super::named_files::named_files;
use super::samples::Samples;
use super::stub::Stubs;
use super::transfer::Transfer;
use super::work_queue::WorkQueue;
use crate::host::interrupt_timer::InterruptTimer;
use crate::host::notify::{Listener, Notification};
use crate::host::proc_dir::ProcDir;
use crate::host::ptrace::{Entry, StopKind, Stopped};
use crate::host::{launch, processors};
use crate::kernel::abi::{Cause, Fail, Pid};
use crate::kernel::fs::{Boot, Filesystems, SavedNumbers};
use crate::kernel::ipc::Ipc;
use crate::kernel::net::Network;
use crate::kernel::rules::Rules;
use crate::kernel::sync::{Mutex, RwLock, rank};
use crate::kernel::syscalls::Kernel;
use crate::kernel::table::{self, Row};
use crate::kernel::task::{Completed, FsContext, Load, Restart, Slot, Task, Tasks};
use crate::kernel::vfs::Credentials;
use crate::protocol::{self, Channel, Event, Globs, JobId, Recipients, Setup, Stop, ToFront, User};

/// The supervisor's exit status when it gives up.
pub const FAILED: i32 = 1;
/// Enough for a walk through the deepest chain of symlinks.
const STACK_SIZE: usize = 1 << 20;

pub struct Engine {
    pub kernel: Kernel,
    pub rules: Rules,
    pub account: Account,
    pub samples: Option<Samples>,
    pub monitor: Monitor,
    pub stubs: Option<Stubs>,
    pub front: Arc<Channel>,
    /// Those that a job starts with.
    pub credentials: Arc<Credentials>,
    /// Held during a capture.
    pub saved_numbers: Mutex<SavedNumbers, { rank::CAPTURE }>,
    pub kill_on_deny: bool,
    /// If so, `refusal` may walk the VFS.
    pub has_path_faults: bool,
    /// Set as soon as the launcher has handed it over, which is before any call is trapped.
    pub listener: OnceLock<Listener>,
    /// Jobs that the launcher has been told to start.
    pub launching: Mutex<HashMap<JobId, Launch>>,
    /// The tracees that are launchers, for the workers, who let their calls through.
    pub launchers: Mutex<HashSet<Pid>>,
    pub workers: AtomicUsize,
    pub work_queue: WorkQueue,
    requests: Mutex<Vec<Request>>,
}

/// What a job's first process starts with.
pub struct Launch {
    pub load: Load,
    pub fs: FsContext,
    pub slot: Slot,
    /// Signals that came before there was a process to send them to.
    pub early_signals: Vec<i32>,
    pub waits_for_all: bool,
    pub is_last: bool,
}

/// What only the tracer can do.
pub enum Request {
    Restart(Notification, Restart),
    /// Goes on with a call that the work queue has checked.
    Checked(Arc<Task>, Stopped, Verdict),
    /// Goes on from a stop after the work queue has run an epilogue, which returned this.
    Complete(Arc<Task>, Stopped, StopKind, Completed),
    /// Goes on from the end of a call that the work queue has tried on a memory file, if it was one.
    Copied(Arc<Task>, Stopped, Option<Attempt>),
    Signal(JobId, i32, Recipients),
    /// Kills every process of a job, or of all jobs, for the reason given.
    Kill(Option<JobId>, Option<Stop>),
    Finish,
}

/// What becomes of a call at its seccomp stop.
pub enum Verdict {
    Run(Entry),
    Exec(Entry, Arc<Load>),
    /// The thread makes an attempt at this.
    Transfer(Box<Transfer>),
    Ptrace(Entry),
    Return(i64),
    KillJob(Stop),
}

impl Engine {
    /// Must be called on the thread that is to be the tracer.
    pub fn new(front: &Arc<Channel>, setup: Setup, confined: &Confined) -> io::Result<Self> {
        let Setup { config, view, host, owner: (uid, gid), audit, relay, samples, shown_bytes } = setup;
        let proc = Arc::new(ProcDir::new(confined.proc.try_clone()?));
        let network = Network::new(&config.network, &proc, relay);
        let (monitor, listed) =
            (Monitor::new(&config.limits, host.cgroups.memory, confined)?, Arc::clone(&network));
        let ipc = Ipc::new(config.limits.memory);
        let boot = Boot {
            user: config.user,
            hidden: Globs::new(&config.hide).map_err(io::Error::other)?,
            view,
            front: Some(Arc::clone(front)),
            invoker: User { uid, gid },
            store: confined.store.try_clone()?,
            quota: monitor.quota,
            proc: Arc::clone(&proc),
            sockets: Arc::new(move |table| listed.lock().proc_table(table)),
            ipc: Arc::clone(&ipc),
        };
        let Filesystems { vfs, ptys } = boot.mount_all().map_err(io::Error::other)?;
        // Holding threads in place, like polling, only helps while another processor is idle.
        let may_hold = processors::count() > 1 && !host.is_crowded;
        let placement_timer = may_hold.then(InterruptTimer::for_this_thread).transpose()?;
        let rules = Rules::new(&config).map_err(io::Error::other)?;
        let mut tasks = Tasks::new(config.limits.pids, &proc, placement_timer);
        let attach = [libc::PTRACE_ATTACH.into(), 0, 0, 0, 0, 0];
        tasks.refusal_of_ptrace =
            table::row(libc::SYS_ptrace as u64).and_then(|row| rules.decide(row, &attach));
        let kernel = Kernel {
            vfs,
            ptys,
            tasks,
            network,
            ipc,
            proc,
            limits: config.limits.clone(),
            hostname: config.network.hostname.clone(),
            handing_over: RwLock::default(),
            tracer_interrupt: Arc::new(InterruptTimer::for_this_thread()?),
        };
        kernel.note_memory_use(0);
        Ok(Self {
            kernel,
            rules,
            account: Account::new(front, audit, &config.secrets, shown_bytes)?,
            samples: samples.map(Samples::new),
            monitor,
            stubs: Stubs::new(&config, audit).filter(|_| may_hold && host.may_use_two_processors),
            front: Arc::clone(front),
            credentials: Arc::new(Credentials::of(config.user).with_groups(&config.groups)),
            saved_numbers: Default::default(),
            kill_on_deny: config.kill_on_deny,
            has_path_faults: config.faults.iter().any(|fault| fault.path.is_some()),
            listener: OnceLock::new(),
            launching: Mutex::default(),
            launchers: Mutex::default(),
            workers: 0.into(),
            work_queue: WorkQueue::default(),
            requests: Mutex::default(),
        })
    }

    /// Starts a thread whose failure ends the sandbox.
    pub fn spawn(
        self: &Arc<Self>,
        name: &str,
        body: impl FnOnce(&Arc<Self>) -> io::Result<()> + Send + 'static,
    ) -> io::Result<()> {
        let engine = Arc::clone(self);
        let run = move || body(&engine).unwrap_or_else(|error| fail(&engine.front, error));
        std::thread::Builder::new().name(name.to_owned()).stack_size(STACK_SIZE).spawn(run).map(drop)
    }

    /// A kill begins on the calling thread, so that no limit depends on what the tracer is doing.
    /// The tracer records why, and kills the processes that were still being made.
    pub fn request(&self, request: Request) {
        let killed = if let Request::Kill(job, _) = request { Some(job) } else { None };
        self.requests.lock().push(request);
        self.kernel.tracer_interrupt.fire();
        killed.into_iter().for_each(|job| self.kernel.tasks.kill(job));
    }

    pub fn take_requests(&self) -> Vec<Request> {
        std::mem::take(&mut self.requests.lock())
    }

    /// What the policy makes a call fail with, if anything. It counts the call, so ask once for each.
    pub fn refusal(&self, task: &Task, row: &Row, args: &[u64; 6]) -> Option<Fail> {
        self.rules
            .decide(row, args)
            .or_else(|| self.rules.fault(row, || named_files(&self.kernel, task, row, args)))
    }

    /// Why a failed call ends its job, if it does. The caller must then never get an answer.
    pub fn fatal_denial(&self, row: &Row, fail: &Fail) -> Option<Stop> {
        let Cause::Denied(rule) = &fail.cause else { return None };
        self.kill_on_deny.then(|| Stop::Policy(format!("{} was denied ({rule})", row.name)))
    }

    /// Records what the network did outside any call, and applies `--on-deny` to it.
    pub fn on_network_event(&self, event: Event) {
        let stop = (event.verdict == protocol::Verdict::Deny && self.kill_on_deny).then(|| {
            let other =
                if event.kind == protocol::EventKind::Request { "a request" } else { "a name lookup" };
            let what = event.syscall.as_deref().unwrap_or(other);
            Stop::Policy(format!("{what} was denied ({})", event.rule.clone().unwrap_or_default()))
        });
        let job = event.job;
        self.account.record(event);
        if stop.is_some() {
            self.request(Request::Kill(Some(job), stop));
        }
    }
}

/// Tells the front why, and exits. Every guest process dies with the tracer.
pub fn fail(front: &Channel, error: io::Error) -> ! {
    _ = front.send(&ToFront::Failed { message: error.to_string() });
    launch::exit(FAILED)
}
