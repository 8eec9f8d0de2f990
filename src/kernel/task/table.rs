//! Every thread that the guest may name.
//!
//! The tracer alone reaps, and a thread leaves this table first. So an id that is found here, and
//! pinned, cannot come to mean a process of the host.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use super::{FsContext, Parent, Process, ProcessState, Task};
use crate::host::interrupt_timer::InterruptTimer;
use crate::host::memory::Memory;
use crate::host::proc_dir::ProcDir;
use crate::host::proxy::{self, Plain};
use crate::kernel::abi::{Errno, Fail, Pid, SysResult};
use crate::kernel::counter::{Charge, Counter};
use crate::kernel::placement::Placement;
use crate::kernel::sync::{Mutex, RwLock};
use crate::kernel::vfs::{AddressSpace, Guests, Inode, Inspected, MemoryUse};
use crate::protocol::JobId;

const PARENT_FIELD: usize = 4;
/// How many zombies one fork at the limit looks up in `/proc`.
const ZOMBIE_LOOKUPS: usize = 8;

pub struct Tasks {
    live: RwLock<HashMap<Pid, Arc<Task>>>,
    /// Processes that have ended, and that a guest parent may not have waited for yet.
    zombies: Mutex<HashMap<Pid, Arc<Task>>>,
    pub placement: Placement,
    pub slots: Arc<Counter>,
    /// For the guest to see. The monitor keeps it current.
    pub memory: Mutex<MemoryUse>,
    /// What the policy says to `ptrace`, which also decides on `/proc/PID/mem`.
    pub refusal_of_ptrace: Option<Fail>,
    proc: Arc<ProcDir>,
}

/// One place under the limit on threads.
pub type Slot = Charge;

impl Tasks {
    pub fn new(limit: u32, proc: &Arc<ProcDir>, placement_timer: Option<InterruptTimer>) -> Self {
        let slots = Counter::new(limit.into(), Errno::EAGAIN, "pids limit");
        let ((live, zombies, memory), placement) = (Default::default(), Placement::new(placement_timer));
        Self { live, zombies, placement, slots, memory, refusal_of_ptrace: None, proc: Arc::clone(proc) }
    }

    pub fn take_slot(&self) -> SysResult<Slot> {
        let slot = self.slots.try_charge(1, 0).or_else(|| {
            // That an id is unused is cheap to ask, and shows that its zombie has been waited for.
            self.forget_zombies(0.., |pid| proxy::plain(Plain::GetPgid, [pid, 0, 0]) == Err(Errno::ESRCH));
            self.slots.try_charge(1, 0)
        });
        slot.ok_or(()).or_else(|()| {
            // An id may also have gone to a host process. Each refusal checks the next few for that.
            let first = self.slots.refusals() as usize * ZOMBIE_LOOKUPS;
            self.forget_zombies(first..first + ZOMBIE_LOOKUPS, |pid| !self.is_zombie(pid));
            self.slots.charge(1)
        })
    }

    /// Takes the place of a thread with the same id, if an exec has left one.
    /// Returns false, and changes nothing, if that one stays pinned for longer than `timeout`.
    pub fn insert(&self, task: &Arc<Task>, timeout: Duration) -> bool {
        let replaced = self.live.read().get(&task.tid).cloned();
        let unpinned = replaced.as_ref().map(|replaced| replaced.is_unreaped.try_write_for(timeout));
        if matches!(unpinned, Some(None)) {
            return false;
        }
        let _zombie = self.zombies.lock().remove(&task.tid);
        self.live.write().insert(task.tid, Arc::clone(task));
        unpinned.flatten().into_iter().for_each(|mut is_unreaped| *is_unreaped = false);
        true
    }

    /// Takes the thread out of the table. Its id may be freed once this returns true, which it does
    /// unless the thread stays pinned for longer than `timeout`.
    pub fn retire(&self, task: &Arc<Task>, timeout: Duration) -> bool {
        if task.is_leader() {
            let zombie = Arc::new(task.as_zombie());
            let _earlier = self.zombies.lock().insert(task.tid, zombie);
        }
        let mut live = self.live.write();
        if live.get(&task.tid).is_some_and(|found| Arc::ptr_eq(found, task)) {
            live.remove(&task.tid);
        }
        drop(live);
        let Some(mut is_unreaped) = task.is_unreaped.try_write_for(timeout) else { return false };
        *is_unreaped = false;
        self.placement.forget(task.tid);
        true
    }

    /// Kills the processes of one job, or of all. It waits for no other thread's work.
    pub fn kill(&self, only: Option<JobId>) {
        // None of them can be reaped while the table is locked.
        for task in self.live.read().values() {
            if task.is_leader() && only.is_none_or(|job| job == task.process.job) {
                _ = proxy::plain(Plain::Kill, [task.tid, libc::SIGKILL, 0]);
            }
        }
    }

    /// Calls `act` with the thread pinned, if `tid` is a live guest's.
    pub fn with<T>(&self, tid: Pid, act: impl FnOnce(&Arc<Task>) -> T) -> Option<T> {
        loop {
            let task = self.live.read().get(&tid).cloned()?;
            // A handler may pin its own caller again while the tracer waits.
            let is_unreaped = task.is_unreaped.read_recursive();
            if *is_unreaped {
                return Some(act(&task));
            }
        }
    }

    /// Like `with`, unless `task` has ended. Its id may be another thread's by now.
    pub fn with_same<T>(&self, task: &Arc<Task>, act: impl FnOnce() -> T) -> Option<T> {
        self.with(task.tid, |found| Arc::ptr_eq(found, task).then(act))?
    }

    /// Whether `pid` is, at this moment, a guest process that its parent has yet to wait for.
    pub fn is_zombie(&self, pid: Pid) -> bool {
        let may_be = self.zombies.lock().contains_key(&pid);
        may_be && self.proc.is_zombie(pid) && self.parent_of(pid).is_some()
    }

    /// A process's parent according to the kernel, if that is a guest.
    pub fn parent_of(&self, pid: Pid) -> Option<Pid> {
        self.proc.stat_field(pid, PARENT_FIELD).filter(|parent| self.live.read().contains_key(parent))
    }

    /// Like `parent_of`, but the kernel is asked again only once that parent has begun to exit.
    pub fn known_parent_of(&self, process: &Process) -> Option<Pid> {
        let known = process.parent.lock().clone();
        let is_alive = |parent: &Arc<Process>| {
            self.with(parent.pid, |leader| {
                Arc::ptr_eq(&leader.process, parent) && Memory(parent.pid).exists()
            }) == Some(true)
        };
        match known {
            Parent::Outside => return None,
            Parent::Guest(parent) => {
                if let Some(parent) = parent.upgrade().filter(is_alive) {
                    return Some(parent.pid);
                }
            }
            Parent::Unknown => {}
        }
        let pid = self.proc.stat_field(process.pid, PARENT_FIELD)?;
        let parent = self.with(pid, |leader| Parent::Guest(Arc::downgrade(&leader.process)));
        // The supervisor adopts orphans.
        let otherwise = if pid == std::process::id() as Pid { Parent::Outside } else { Parent::Unknown };
        *process.parent.lock() = parent.clone().unwrap_or(otherwise);
        parent.map(|_| pid)
    }

    pub fn count(&self) -> usize {
        self.live.read().len()
    }

    /// Asks about each zombie once at most. The positions wrap around.
    fn forget_zombies(&self, positions: impl Iterator<Item = usize>, is_reaped: impl Fn(Pid) -> bool) {
        let known: Vec<_> = self.zombies.lock().keys().copied().collect();
        for pid in positions.take(known.len()).map(|at| known[at % known.len()]).filter(|&pid| is_reaped(pid))
        {
            // Dropped after the lock is released, since it may be the last user of a file.
            let _zombie = self.zombies.lock().remove(&pid);
        }
    }

    pub(super) fn ids(&self, is_wanted: impl Fn(&Task) -> bool) -> Vec<Pid> {
        self.live.read().values().filter(|task| is_wanted(task)).map(|task| task.tid).collect()
    }
}

impl Guests for Tasks {
    fn processes(&self) -> Vec<Pid> {
        self.ids(Task::is_leader)
    }

    fn zombies(&self) -> Vec<Pid> {
        self.forget_zombies(0.., |pid| !self.is_zombie(pid));
        self.zombies.lock().keys().copied().collect()
    }

    fn threads(&self, pid: Pid) -> Vec<Pid> {
        self.ids(|task| task.pid() == pid)
    }

    fn address_spaces(&self) -> Vec<Vec<Pid>> {
        let mut spaces = HashMap::<_, Vec<_>>::new();
        for task in self.live.read().values() {
            spaces.entry(Arc::as_ptr(&task.address_space)).or_default().push(task.tid);
        }
        spaces.into_values().collect()
    }

    fn descriptor_holders(&self) -> Vec<Pid> {
        // A leader may have exited, and then shows no descriptors, so another thread is asked too.
        let mut asked = HashSet::new();
        let live = self.live.read();
        let holders = live
            .values()
            .filter(|task| task.is_leader() || task.has_own_descriptors || asked.insert(task.pid()));
        holders.map(|task| task.tid).collect()
    }

    fn memory(&self) -> MemoryUse {
        *self.memory.lock()
    }

    fn is_running(&self, program: &Inode) -> bool {
        let processes: Vec<_> = self.live.read().values().map(|task| Arc::clone(&task.process)).collect();
        processes.iter().any(|process| process.state.lock().program.inode.key() == program.key())
    }

    fn open_memory(&self, caller: Pid, tid: Pid, is_for_writing: bool) -> SysResult<AddressSpace> {
        self.with(caller, |caller| self.open_memory_file(caller, tid, is_for_writing)).ok_or(Errno::ESRCH)?
    }

    fn inspect(&self, tid: Pid, visit: &mut dyn FnMut(&Inspected)) -> bool {
        self.placement.release();
        if self.with(tid, |task| visit(&inspected(task, false))).is_some() {
            return true;
        }
        // A zombie cannot be pinned, so it must be one both before and after.
        let zombie = self.zombies.lock().get(&tid).cloned();
        zombie.filter(|_| self.is_zombie(tid)).map(|task| visit(&inspected(&task, true))).is_some()
            && self.is_zombie(tid)
    }
}

fn inspected(task: &Task, is_zombie: bool) -> Inspected {
    let FsContext { cwd, umask } = task.fs.lock().clone();
    let ProcessState { program, script_words, .. } = task.process.state.lock().clone();
    let (tid, pid, credentials) = (task.tid, task.pid(), task.credentials());
    let (name, oom_score_adj) = (Arc::clone(&task.name), Arc::clone(&task.process.oom_score_adj));
    let tracing = *task.tracing.lock();
    Inspected {
        tid,
        pid,
        is_zombie,
        credentials,
        cwd,
        umask,
        program,
        script_words,
        name,
        oom_score_adj,
        tracing,
    }
}
