//! What a handler is given, and what it gives back.

use std::cell::{Cell, RefCell};
use std::os::fd::{BorrowedFd, OwnedFd, RawFd};
use std::sync::Arc;

use crate::host::interrupt_timer::InterruptTimer;
use crate::host::proc_dir::ProcDir;
use crate::host::wait_queue::Waker;
use crate::kernel::abi::{
    AtFlags, Errno, GuestMemory, INIT, OpenFlags, PathPtr, Pid, ResolveFlags, SysResult, path,
};
use crate::kernel::fs::Ptys;
use crate::kernel::ipc::Ipc;
use crate::kernel::net::{Network, Sockets};
use crate::kernel::sync::{MutexGuard, RwLock};
use crate::kernel::task::{Continuation, Jump, Restart, Task, Tasks};
use crate::kernel::vfs::{Caller, Handle, Last, MemoryUse, Vfs, Walk};
use crate::protocol::Limits;

/// The two flags that most `*at` calls take.
pub const LOOKUP_FLAGS: AtFlags = AtFlags::SYMLINK_NOFOLLOW.union(AtFlags::EMPTY_PATH);

/// All that the supervisor keeps for one sandbox's guest.
pub struct Kernel {
    pub vfs: Vfs,
    pub ptys: Arc<Ptys>,
    pub tasks: Tasks,
    pub network: Arc<Network>,
    pub ipc: Arc<Ipc>,
    pub proc: Arc<ProcDir>,
    pub limits: Limits,
    pub hostname: String,
    pub tracer_interrupt: Arc<InterruptTimer>,
    /// Read-locked by each worker that still has a copy of a descriptor which a guest may be using.
    pub handing_over: RwLock<()>,
}

impl Kernel {
    pub fn note_memory_use(&self, used: u64) {
        let limit = self.limits.memory;
        *self.tasks.memory.lock() = MemoryUse { limit, free: limit.saturating_sub(used) };
    }
}

/// Gives the caller a copy of a descriptor: in place of the one with this number, if any, and with this `FD_CLOEXEC`.
pub type InstallFd<'a> = dyn Fn(BorrowedFd, Option<RawFd>, bool) -> Result<RawFd, Errno> + 'a;

pub enum Reply {
    Value(i64),
    /// The call returns a new descriptor for this. The supervisor's copy can outlast the guest's `close` by a moment.
    Descriptor {
        fd: OwnedFd,
        cloexec: bool,
    },
    /// The same, but slower and with no such copy. It is for files whose closing the guest can observe.
    OnlyCopy {
        fd: OwnedFd,
        cloexec: bool,
    },
    /// The host kernel runs the call. Only for a decision made on register values alone.
    LetThrough,
    /// The same for a call that may then block, and that a signal may therefore interrupt.
    LetBlock,
    /// The thread makes the call again, and the handler then finds this in `Call::continuation`.
    Restart(Restart, Continuation),
    /// The thread finishes the call by itself, so its result is not seen.
    Jump(Jump),
}

impl Reply {
    pub const DONE: Self = Self::Value(0);

    pub fn done((): ()) -> Self {
        Self::DONE
    }

    pub fn count(count: usize) -> Self {
        Self::Value(count as i64)
    }
}

/// One call by one thread, which is pinned for as long as this lasts.
pub struct Call<'a> {
    pub kernel: &'a Kernel,
    pub vfs: &'a Vfs,
    pub task: &'a Task,
    pub caller: Caller<'a>,
    pub memory: &'a dyn GuestMemory,
    pub install_fd: &'a InstallFd<'a>,
    pub continuation: Cell<Continuation>,
    pub notes: RefCell<Notes>,
    /// Whether a trace or the audit log wants the result, which a call that is let through does not give.
    pub is_result_recorded: bool,
}

/// What a handler acted on, for the audit log, which cannot trust a second look at the guest's memory.
#[derive(Default)]
pub struct Notes {
    /// The absolute paths that the call resolved, in order, if it keeps a trail.
    pub paths: Vec<Vec<u8>>,
    /// A path with `..` in it, as the guest spelt it.
    pub climbing_path: Option<Vec<u8>>,
    pub open_flags: Option<OpenFlags>,
    pub address: Option<String>,
    /// The thread that the call traces, or whose memory it uses.
    pub target: Option<Pid>,
    /// The rule that lets the call leave the sandbox.
    pub rule: Option<String>,
}

impl<'a> Call<'a> {
    pub fn new(
        kernel: &'a Kernel,
        task: &'a Task,
        memory: &'a dyn GuestMemory,
        install_fd: &'a InstallFd<'a>,
        keeps_trail: bool,
    ) -> Self {
        let caller = task.as_caller(&kernel.vfs, &kernel.tasks, keeps_trail);
        let (continuation, notes, is_result_recorded) = Default::default();
        Self {
            kernel,
            vfs: &kernel.vfs,
            task,
            caller,
            memory,
            install_fd,
            continuation,
            notes,
            is_result_recorded,
        }
    }

    pub fn finish_in_loader(&self, number: u8, args: [u64; 2]) -> SysResult<Reply> {
        Ok(Reply::Jump(self.task.process.jump_to_loader(self.memory, number, args).ok_or(Errno::ENOSYS)?))
    }

    pub fn new_waker(&self) -> Arc<Waker> {
        Waker::new(&self.kernel.tracer_interrupt)
    }

    pub fn sockets(&self) -> MutexGuard<'_, Sockets> {
        self.kernel.network.lock()
    }

    pub fn take_notes(&self) -> Notes {
        let paths = self.caller.trail.as_ref().map(RefCell::take).unwrap_or_default();
        Notes { paths, ..self.notes.take() }
    }

    /// What a descriptor stands for. It may be an `O_PATH` one, or `AT_FDCWD`.
    pub fn descriptor(&self, fd: RawFd) -> SysResult<Handle> {
        let handle = if fd == libc::AT_FDCWD {
            self.task.cwd().into()
        } else {
            Handle::of_callers(&self.caller, fd, Handle::of_descriptor)?
        };
        if let Some(trail) = &self.caller.trail {
            trail.borrow_mut().extend(handle.describe(self.vfs).ok());
        }
        Ok(handle)
    }

    /// What a descriptor stands for, in a call that needs a truly open one.
    pub fn open_file(&self, fd: RawFd) -> SysResult<Handle> {
        let handle = (fd >= 0).then(|| self.descriptor(fd)).transpose()?;
        Ok(handle.filter(|handle| !handle.is_path_only).ok_or(Errno::EBADF)?)
    }

    /// Like `open_file`, for a call that has no use for the file and leaves no trail.
    pub fn check_open(&self, fd: RawFd) -> SysResult<()> {
        let is_path_only = Handle::of_descriptor(self.vfs, self.task.tid, fd)?.is_path_only;
        if is_path_only { Err(Errno::EBADF.into()) } else { Ok(()) }
    }

    /// Begins the walk of `path` from `dirfd`, as the `*at` calls do.
    pub fn walk(&self, dirfd: RawFd, path: &[u8], flags: ResolveFlags) -> SysResult<Walk<'_>> {
        self.walk_as(&self.caller, dirfd, path, flags)
    }

    fn walk_as<'w>(
        &'w self,
        caller: &'w Caller,
        dirfd: RawFd,
        path: &[u8],
        flags: ResolveFlags,
    ) -> SysResult<Walk<'w>> {
        if caller.trail.is_some() && path.split(|&byte| byte == b'/').any(|name| name == b"..") {
            self.notes.borrow_mut().climbing_path = Some(path.to_vec());
        }
        let start = match dirfd {
            _ if path.is_empty() => return Err(Errno::ENOENT.into()),
            _ if path::is_absolute(path) && !flags.contains(ResolveFlags::IN_ROOT) => {
                Arc::clone(self.vfs.root())
            }
            libc::AT_FDCWD => self.task.cwd(),
            _ => Handle::of_callers(caller, dirfd, Handle::of_directory)?.dentry,
        };
        Ok(Walk::new(caller, start, flags))
    }

    /// Finds what a path names, minding `AT_EMPTY_PATH` and `AT_SYMLINK_NOFOLLOW`.
    pub fn find(&self, dirfd: RawFd, path: PathPtr, flags: AtFlags) -> SysResult<Handle> {
        self.find_as(&self.caller, dirfd, &path.read(self.memory)?, flags)
    }

    pub fn find_as(&self, caller: &Caller, dirfd: RawFd, path: &[u8], flags: AtFlags) -> SysResult<Handle> {
        if path.is_empty() && flags.contains(AtFlags::EMPTY_PATH) {
            return self.descriptor(dirfd);
        }
        self.walk_as(caller, dirfd, path, ResolveFlags::empty())?
            .resolve(path, !flags.contains(AtFlags::SYMLINK_NOFOLLOW))
    }

    pub fn parent<'p>(&self, dirfd: RawFd, path: &'p [u8]) -> SysResult<Last<'p>> {
        self.walk(dirfd, path, ResolveFlags::empty())?.parent(path)
    }

    /// Acts on a thread that the guest names, while it is pinned. Zero is the caller.
    pub fn with_thread<T>(&self, tid: Pid, act: impl FnOnce(&Task) -> Result<T, Errno>) -> SysResult<T> {
        let tid = if tid == 0 { self.task.tid } else { tid };
        Ok(self.kernel.tasks.with(tid, |task| act(task)).unwrap_or(Err(not_a_guest(tid)))?)
    }

    /// Asks something that changes nothing, of a thread or of a zombie. A zombie cannot be pinned,
    /// so the answer only counts if it is still one afterwards.
    pub fn ask_about<T>(&self, tid: Pid, ask: impl Fn(Pid) -> Result<T, Errno>) -> SysResult<T> {
        let tasks = &self.kernel.tasks;
        match self.with_thread(tid, |task| ask(task.tid)) {
            Err(fail) if fail.errno == Errno::ESRCH && tasks.is_zombie(tid) => {
                let answer = ask(tid);
                Ok(if tasks.is_zombie(tid) { answer } else { Err(Errno::ESRCH) }?)
            }
            answer => answer,
        }
    }
}

/// The error for an id that is no live guest's.
pub fn not_a_guest(pid: Pid) -> Errno {
    if pid == INIT { Errno::EPERM } else { Errno::ESRCH }
}

/// Refuses any flag that the call does not know.
pub fn at_flags(bits: i32, known: AtFlags) -> SysResult<AtFlags> {
    Ok(AtFlags::from_bits(bits).filter(|flags| known.contains(*flags)).ok_or(Errno::EINVAL)?)
}
