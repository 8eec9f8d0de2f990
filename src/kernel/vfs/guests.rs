//! The guest's processes, as far as the filesystems need to know them.

use std::sync::atomic::AtomicU64;
use std::sync::{Arc, Weak};

use super::{Credentials, Dentry, Inode, Setting};
use crate::kernel::abi::{Errno, Permission, Pid, SysResult};

/// The defaults describe a sandbox in which nothing runs.
pub trait Guests {
    fn processes(&self) -> Vec<Pid> {
        Vec::new()
    }

    /// Those that have ended, and that a parent has yet to wait for.
    fn zombies(&self) -> Vec<Pid> {
        Vec::new()
    }

    fn threads(&self, _pid: Pid) -> Vec<Pid> {
        Vec::new()
    }

    /// The threads, in groups that share all their memory.
    fn address_spaces(&self) -> Vec<Vec<Pid>> {
        Vec::new()
    }

    /// One live thread for each table of descriptors.
    fn descriptor_holders(&self) -> Vec<Pid> {
        Vec::new()
    }

    fn memory(&self) -> MemoryUse {
        MemoryUse::default()
    }

    /// Whether a process has this as its program.
    fn is_running(&self, _: &Inode) -> bool {
        false
    }

    /// Checks that `caller` may use the memory of thread `tid` as a file, and prepares for that.
    fn open_memory(&self, _caller: Pid, _tid: Pid, _is_for_writing: bool) -> SysResult<AddressSpace> {
        Err(Errno::ENOENT.into())
    }

    /// Calls `visit` if `tid` is a guest's. What that saw counts only if this returns true: then the
    /// id was the guest's throughout.
    fn inspect(&self, _tid: Pid, _visit: &mut dyn FnMut(&Inspected)) -> bool {
        false
    }
}

pub struct Inspected {
    pub tid: Pid,
    pub pid: Pid,
    pub is_zombie: bool,
    pub credentials: Arc<Credentials>,
    pub cwd: Arc<Dentry>,
    pub umask: u32,
    pub program: Arc<Dentry>,
    /// For a script, the terminated words that the loader put in place of `argv[0]`.
    pub script_words: Arc<[u8]>,
    pub name: Arc<Setting>,
    pub oom_score_adj: Arc<Setting>,
    pub tracing: Tracing,
}

/// What a tracer in the guest does with a thread.
#[derive(Clone, Copy, Default)]
pub struct Tracing {
    /// The tracer's thread, or 0.
    pub by: Pid,
    pub is_stopped: bool,
}

/// The memory that some threads share. An exec makes a new one.
#[derive(Clone)]
pub struct AddressSpace {
    /// A thread that had it.
    pub tid: Pid,
    pub identity: Weak<()>,
}

/// An open `/proc/PID/mem`. The guest holds a stand-in, and the tracer carries out its reads and writes.
pub struct MemoryFile {
    pub space: AddressSpace,
    pub rights: Permission,
    pub offset: AtomicU64,
}

/// In bytes, as last measured.
#[derive(Clone, Copy, Default)]
pub struct MemoryUse {
    pub limit: u64,
    pub free: u64,
}

pub struct NoGuests;

impl Guests for NoGuests {}
