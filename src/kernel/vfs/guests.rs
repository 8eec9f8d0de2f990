//! The guest's processes, as far as the filesystems need to know them.

use std::sync::Arc;

use super::{Credentials, Dentry, Inode, Setting};
use crate::kernel::abi::Pid;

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
}

/// In bytes, as last measured.
#[derive(Clone, Copy, Default)]
pub struct MemoryUse {
    pub limit: u64,
    pub free: u64,
}

pub struct NoGuests;

impl Guests for NoGuests {}
