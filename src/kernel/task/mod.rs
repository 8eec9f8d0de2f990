//! The guest's threads and processes, as far as the supervisor keeps anything for them.

mod call_buffer;
mod memory;
mod opened;
mod restart;
mod stub;
mod table;
#[cfg(test)]
pub mod tests;

use std::cell::RefCell;
use std::os::fd::OwnedFd;
use std::sync::atomic::{AtomicBool, AtomicI32, Ordering::SeqCst};
use std::sync::{Arc, Weak};

pub use call_buffer::{Answer, CallBuffer, Layout, Request, SavedCall};
pub use memory::Copy;
pub use opened::{CallSite, Deliveries, Delivery, OpenedFile, SharedDelivery};
pub use restart::*;
pub use stub::Stub;
pub use table::{Slot, Tasks};

use crate::kernel::abi::plan::{FINISH_ENTRY, Plan, SELF_PATH, Segment};
use crate::kernel::abi::{Addr, GuestMemory, Pid, Rlimit, Ucred};
use crate::kernel::sync::{Mutex, RwLock};
use crate::kernel::vfs::{Caller, Credentials, Dentry, Setting, Tracing, Vfs};
use crate::protocol::JobId;

/// One thread.
pub struct Task {
    pub tid: Pid,
    pub process: Arc<Process>,
    /// Shared with the threads that were cloned with `CLONE_FS`.
    pub fs: Arc<Mutex<FsContext>>,
    pub credentials: Mutex<Arc<Credentials>>,
    pub activity: Mutex<Activity>,
    /// What was written to its `comm`. The host kernel knows only a name that the thread gave itself.
    pub name: Arc<Setting>,
    pub tracing: Mutex<Tracing>,
    /// The process whose memory it last used. The audit log has only the first of a run of such calls.
    pub last_inspected: AtomicI32,
    /// Until the loader has made its last call, which no policy judges, no other process may use its memory.
    pub is_loading: AtomicBool,
    /// A thread that was cloned without `CLONE_FILES`.
    has_own_descriptors: bool,
    /// Shared with the threads and processes that were cloned with `CLONE_VM`.
    address_space: Arc<()>,
    /// Shared in the same way.
    pub stub: Arc<Stub>,
    /// While this is read-locked and true, the tracer has not reaped the thread, so `tid` is its.
    /// It needs no rank: a reader never waits for a queued writer, and a writer waits only with a timeout.
    is_unreaped: parking_lot::RwLock<bool>,
    slot: Arc<Slot>,
}

pub struct Process {
    pub pid: Pid,
    pub job: JobId,
    pub state: Mutex<ProcessState>,
    /// Only shown. The real one stays at its highest.
    pub oom_score_adj: Arc<Setting>,
    /// It may hold a descriptor of some `/proc/PID/mem`.
    pub has_memory_files: AtomicBool,
    /// The tracer sees where each of its calls begins and ends, since it has such a file or traces a thread.
    pub is_watched: AtomicBool,
    /// From before an exec until the table has the new thread. Meanwhile an id may already name the new memory.
    pub is_executing: AtomicBool,
    parent: Mutex<Parent>,
    /// Read-locked during another process's copy to or from its memory.
    copying: RwLock<()>,
}

/// What the kernel last gave as a process's parent.
#[derive(Clone, Default)]
enum Parent {
    #[default]
    Unknown,
    Guest(Weak<Process>),
    /// No guest can adopt it from there.
    Outside,
}

#[derive(Clone)]
pub struct ProcessState {
    pub program: Arc<Dentry>,
    /// For a script, the terminated words that took the place of `argv[0]`.
    pub script_words: Arc<[u8]>,
    /// Where the loader keeps the path by which it is executed again.
    pub loader_path: u64,
    /// These two are virtual. The real ones stay fixed: no core is ever written, and the supervisor can always look in.
    pub core_limit: Rlimit,
    pub is_dumpable: bool,
}

/// Linux's `fs_struct`.
#[derive(Clone)]
pub struct FsContext {
    pub cwd: Arc<Dentry>,
    pub umask: u32,
}

/// What a thread is doing, as far as both the workers and the tracer need to know. Its next call replaces it.
#[derive(Default)]
pub enum Activity {
    #[default]
    Running,
    /// The loader runs, and has yet to ask for this. No code of the guest's is in the process.
    Loading(Arc<Load>),
    /// The loader has its plan, and will say when it is done.
    Mapping,
    /// A clone has been let through. Its `flags` are those that the guest gave. If `is_held`, the child inherits a mask of one processor.
    Cloning {
        flags: u64,
        slot: Slot,
        is_held: bool,
    },
    /// This call has been let through to block in the host kernel, so it may fail with `EINTR`.
    Blocking(u64, [u64; 6]),
    Restarting(RestartBlock),
}

/// A program that has been resolved and checked, ready for the loader.
pub struct Load {
    pub plan: Plan,
    pub segments: Vec<Segment>,
    pub program: OwnedFd,
    pub interpreter: Option<OwnedFd>,
    /// The file that was asked for, and then each interpreter that it needs.
    pub files: Vec<Arc<Dentry>>,
    pub dentry: Arc<Dentry>,
    /// As many of the arguments as the account shows, each terminated.
    pub argv: Vec<u8>,
    /// The path of the file that an interpreter is told to run, if the account shows that.
    pub script: Option<Vec<u8>>,
}

impl Process {
    fn new(
        pid: Pid,
        job: JobId,
        state: ProcessState,
        oom_score_adj: Arc<Setting>,
        has_memory_files: bool,
    ) -> Arc<Self> {
        let (has_memory_files, is_watched) = (has_memory_files.into(), has_memory_files.into());
        let (state, (is_executing, parent, copying)) = (Mutex::new(state), Default::default());
        Arc::new(Self {
            pid,
            job,
            state,
            oom_score_adj,
            has_memory_files,
            is_watched,
            is_executing,
            parent,
            copying,
        })
    }

    /// Its `loader_path`, unless the program has unmapped the loader.
    pub fn mapped_loader_path(&self, memory: &dyn GuestMemory) -> Option<u64> {
        let address = self.state.lock().loader_path;
        (Addr::new(address).read_bytes(memory, SELF_PATH.len()).ok()? == SELF_PATH).then_some(address)
    }

    /// The way to `finish` in the loader. The first of `args` must fit 56 bits.
    pub fn jump_to_loader(&self, memory: &dyn GuestMemory, number: u8, args: [u64; 2]) -> Option<Jump> {
        let to = self.mapped_loader_path(memory)? + SELF_PATH.len() as u64 + FINISH_ENTRY;
        Some(Jump { to, extra_args: [args[0] << 8 | u64::from(number), args[1]], stack: 0..u64::MAX })
    }
}

impl Load {
    /// The terminated words that take the place of a script's `argv[0]`. Other programs have none.
    pub fn script_words(&self) -> &[u8] {
        let length = if self.plan.script_words == 0 { 0 } else { self.plan.strings_length };
        &self.plan.strings[..length as usize]
    }

    /// The name by which the program was asked for.
    pub fn path(&self) -> &[u8] {
        &self.plan.strings[self.plan.path_offset as usize..self.plan.strings_length as usize - 1]
    }
}

impl Task {
    /// The first thread of a job.
    pub fn first(
        pid: Pid,
        job: JobId,
        state: ProcessState,
        fs: FsContext,
        credentials: Arc<Credentials>,
        slot: Slot,
    ) -> Self {
        let process = Process::new(pid, job, state, Arc::default(), false);
        *process.parent.lock() = Parent::Outside;
        Self::new(pid, process, Arc::new(Mutex::new(fs)), credentials, Arc::new(slot))
    }

    /// The thread or process that this one has made with `clone`.
    pub fn child(&self, tid: Pid, flags: u64, slot: Slot) -> Self {
        let has = |flag: i32| flags & flag as u64 != 0;
        let process = if has(libc::CLONE_THREAD) {
            Arc::clone(&self.process)
        } else {
            let Process { job, state, oom_score_adj, has_memory_files, .. } = &*self.process;
            let state = state.lock().clone();
            Process::new(tid, *job, state, oom_score_adj.inherited(), has_memory_files.load(SeqCst))
        };
        let fs = if has(libc::CLONE_FS) {
            Arc::clone(&self.fs)
        } else {
            Arc::new(Mutex::new(self.fs.lock().clone()))
        };
        let mut child = Self::new(tid, process, fs, self.credentials(), Arc::new(slot));
        child.name = self.name.inherited();
        if has(libc::CLONE_VM) {
            (child.address_space, child.stub) = (Arc::clone(&self.address_space), self.stub.share());
        } else {
            child.stub = Arc::new(self.stub.after_fork());
        }
        let has_own_descriptors = has(libc::CLONE_THREAD) && !has(libc::CLONE_FILES);
        Self { has_own_descriptors, is_loading: false.into(), ..child }
    }

    /// This thread after an exec, which leaves it alone in its process and with the process's id.
    pub fn after_exec(&self) -> Self {
        let mut credentials = Credentials::clone(&self.credentials());
        for ids in [&mut credentials.user, &mut credentials.group] {
            (ids.saved, ids.file) = (ids.effective, ids.effective);
        }
        let (process, fs) = (Arc::clone(&self.process), Arc::clone(&self.fs));
        let tracing = Mutex::new(*self.tracing.lock());
        Self { tracing, ..Self::new(process.pid, process, fs, Arc::new(credentials), Arc::clone(&self.slot)) }
    }

    /// What `/proc` still shows of it. It has no part in an address space any more.
    fn as_zombie(&self) -> Self {
        let (process, fs, slot) = (Arc::clone(&self.process), Arc::clone(&self.fs), Arc::clone(&self.slot));
        let (name, tracing) = (Arc::clone(&self.name), Mutex::new(*self.tracing.lock()));
        Self { name, tracing, ..Self::new(self.tid, process, fs, self.credentials(), slot) }
    }

    fn new(
        tid: Pid,
        process: Arc<Process>,
        fs: Arc<Mutex<FsContext>>,
        credentials: Arc<Credentials>,
        slot: Arc<Slot>,
    ) -> Self {
        Self {
            tid,
            process,
            fs,
            credentials: Mutex::new(credentials),
            activity: Mutex::default(),
            name: Arc::default(),
            tracing: Mutex::default(),
            last_inspected: 0.into(),
            is_loading: true.into(),
            has_own_descriptors: false,
            address_space: Arc::new(()),
            stub: Arc::default(),
            is_unreaped: parking_lot::RwLock::new(true),
            slot,
        }
    }

    /// Whether a signal or a stop has ended the wait of the emulated call that it made at `site`.
    pub fn was_interrupted_at(&self, site: [u64; 3]) -> bool {
        matches!(&*self.activity.lock(), Activity::Restarting(block) if block.interrupted_at == Some(site))
    }

    /// Returns the previous one, which is thus dropped outside the lock.
    pub fn set_activity(&self, activity: Activity) -> Activity {
        std::mem::replace(&mut self.activity.lock(), activity)
    }

    pub fn pid(&self) -> Pid {
        self.process.pid
    }

    pub fn is_leader(&self) -> bool {
        self.tid == self.pid()
    }

    pub fn credentials(&self) -> Arc<Credentials> {
        Arc::clone(&self.credentials.lock())
    }

    /// What `SCM_CREDENTIALS` says of it.
    pub fn ucred(&self) -> Ucred {
        let credentials = self.credentials();
        Ucred { pid: self.pid(), uid: credentials.user.real, gid: credentials.group.real }
    }

    pub fn cwd(&self) -> Arc<Dentry> {
        Arc::clone(&self.fs.lock().cwd)
    }

    /// This thread as the VFS sees it. It collects the paths that it resolves if `keeps_trail`.
    pub fn as_caller<'a>(&self, vfs: &'a Vfs, tasks: &'a Tasks, keeps_trail: bool) -> Caller<'a> {
        let (tid, pid, umask) = (self.tid, self.pid(), self.fs.lock().umask);
        let trail = keeps_trail.then(RefCell::default);
        Caller {
            vfs,
            tid,
            pid,
            credentials: self.credentials(),
            umask,
            guests: tasks,
            trail,
            through_stub: None,
        }
    }
}
