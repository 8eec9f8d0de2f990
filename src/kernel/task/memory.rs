//! One guest's use of another's memory.

use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;

use super::{Process, Task, Tasks};
use crate::host::memory::Memory;
use crate::kernel::abi::{Errno, Fail, GuestMemory, Pid, SMALLEST_PAGE, SysResult};
use crate::kernel::vfs::{AddressSpace, Ids};

/// The other thread is pinned for one of these at a time.
const CHUNK: u64 = 64 << 10;

/// A copy between the caller's memory and another address space.
#[derive(Clone, Copy)]
pub struct Copy {
    pub local: u64,
    pub remote: u64,
    pub length: u64,
    pub is_write: bool,
}

impl Copy {
    /// What is left after `count` bytes.
    pub fn after(self, count: u64) -> Self {
        let (local, remote) = (self.local.wrapping_add(count), self.remote.wrapping_add(count));
        Self { local, remote, length: self.length - count, ..self }
    }
}

impl Process {
    /// Call before an exec. Waits for the copies that are under way.
    pub fn withdraw_memory(&self) {
        self.is_executing.store(true, SeqCst);
        drop(self.copying.write());
    }
}

impl Task {
    /// Linux's `ptrace_may_access`, on virtual ids.
    pub fn may_inspect(&self, other: &Self) -> bool {
        let (own, theirs) = (self.credentials(), other.credentials());
        let are_all = |ids: Ids, id| [ids.real, ids.effective, ids.saved] == [id; 3];
        self.pid() == other.pid()
            || own.user.effective == 0
            || are_all(theirs.user, own.user.real)
                && are_all(theirs.group, own.group.real)
                && other.process.state.lock().is_dumpable
    }

    pub fn address_space(&self) -> AddressSpace {
        AddressSpace { tid: self.tid, identity: Arc::downgrade(&self.address_space) }
    }

    /// Whether another thread may use `space` through this one.
    pub fn exposes(&self, space: &AddressSpace) -> bool {
        Arc::as_ptr(&self.address_space) == space.identity.as_ptr()
            && !self.process.is_executing.load(SeqCst)
            && !self.is_loading.load(SeqCst)
    }
}

impl Tasks {
    /// Returns how many bytes were copied before a page that one side lacks, or that forbids the access.
    pub fn copy(&self, own: &dyn GuestMemory, space: &AddressSpace, whole: Copy) -> u64 {
        let (mut left, mut is_careful) = (whole, false);
        let mut buffer = vec![0; whole.length.min(CHUNK) as usize];
        while left.length > 0 {
            let in_page = SMALLEST_PAGE - (left.local % SMALLEST_PAGE).max(left.remote % SMALLEST_PAGE);
            let count = left.length.min(if is_careful { in_page } else { CHUNK });
            let bytes = &mut buffer[..count as usize];
            let copied = self.with(space.tid, |task| {
                let (_copying, other) = (task.process.copying.read(), Memory(task.tid));
                match (task.exposes(space), left.is_write) {
                    (false, _) => Err(Errno::EFAULT.into()),
                    (true, true) => {
                        own.read(left.local, bytes).and_then(|()| other.write(left.remote, bytes))
                    }
                    (true, false) => {
                        other.read(left.remote, bytes).and_then(|()| own.write(left.local, bytes))
                    }
                }
            });
            match copied {
                Some(Ok(())) => left = left.after(count),
                _ if is_careful => break,
                _ => is_careful = true,
            }
        }
        whole.length - left.length
    }

    /// The same address space, by a thread that still has it.
    pub fn renewed(&self, space: &AddressSpace) -> Option<AddressSpace> {
        let has_it = self.with(space.tid, |task| task.exposes(space)) == Some(true);
        let tid = if has_it { space.tid } else { *self.ids(|task| task.exposes(space)).first()? };
        Some(AddressSpace { tid, ..space.clone() })
    }

    /// A write to this file ignores the protection of pages, as one by ptrace does.
    pub(super) fn open_memory_file(
        &self,
        caller: &Task,
        tid: Pid,
        is_for_writing: bool,
    ) -> SysResult<AddressSpace> {
        let look = |other: &Arc<Task>| match &self.refusal_of_ptrace {
            Some(refusal) if is_for_writing || other.pid() != caller.pid() => Err(refusal.clone()),
            _ if caller.may_inspect(other) => Ok(other.address_space()),
            _ => Err(Errno::EACCES.into()),
        };
        let space = self.with(tid, look).ok_or(Errno::ESRCH)??;
        caller.process.has_memory_files.store(true, SeqCst);
        // The tracer begins to watch when it restarts the call.
        if caller.process.is_watched.load(SeqCst) { Ok(space) } else { Err(Fail::restart()) }
    }
}
