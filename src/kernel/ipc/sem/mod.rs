//! System V semaphores.

mod set;

use std::collections::HashSet;
use std::sync::Arc;

use self::set::{Request, Set};
use super::registry::{Lookup, Object, Registry};
use super::{Progress, Wait, now};
use crate::kernel::abi::{Errno, IpcPerm, Permission, Pid, SemInfo, SemOperation, SemStatus, SysResult};
use crate::kernel::counter::Counter;
use crate::kernel::sync::{Mutex, MutexGuard, rank};
use crate::kernel::vfs::{Caller, Credentials};

// Linux's defaults.
pub const SEMMNI: usize = 32_000;
pub const SEMMSL: usize = 32_000;
pub const SEMMNS: usize = SEMMNI * SEMMSL;
pub const SEMOPM: usize = 500;
pub const SEMVMX: u16 = 32_767;

pub struct Semaphores {
    /// Lock it through `Semaphores::lock`.
    registry: Mutex<Table, { rank::IPC }>,
    undoers: Mutex<Undoers>,
    budget: Arc<Counter>,
}

type Table = Registry<Set, SEMMNI>;

/// The processes that have used `SEM_UNDO`.
#[derive(Default)]
struct Undoers {
    living: HashSet<Pid>,
    /// Their operations have yet to be undone.
    ended: Vec<Pid>,
}

/// What `semctl` can ask of one semaphore.
#[derive(Clone, Copy)]
pub enum Question {
    Value,
    LastUser,
    WaitersForMore,
    WaitersForZero,
}

impl Semaphores {
    pub(super) fn new(budget: &Arc<Counter>) -> Self {
        Self { registry: Mutex::default(), undoers: Mutex::default(), budget: Arc::clone(budget) }
    }

    pub fn get(&self, credentials: &Credentials, key: i32, count: i32, flags: i32) -> SysResult<i32> {
        let count = usize::try_from(count).ok().filter(|&count| count <= SEMMSL).ok_or(Errno::EINVAL)?;
        let create = |_| if count == 0 { Err(Errno::EINVAL.into()) } else { Set::new(count, &self.budget) };
        self.lock().get(credentials, (key, flags), |set| count <= set.semaphores.len(), create)
    }

    /// `wait` is called if the operations block.
    pub fn operate(
        &self,
        caller: &Caller,
        id: i32,
        operations: Vec<SemOperation>,
        wait: impl FnOnce() -> SysResult<Wait>,
    ) -> SysResult<Progress<()>> {
        let (request, mut registry) = (Request { operations, pid: caller.pid }, self.lock());
        let set = registry.find(id)?;
        if request.operations.iter().any(|it| usize::from(it.index) >= set.body.semaphores.len()) {
            return Err(Errno::EFBIG.into());
        }
        if request.is_undone() {
            self.undoers.lock().living.insert(caller.pid);
        }
        set.check(&caller.credentials, if request.alters() { Permission::WRITE } else { Permission::READ })?;
        set.body.operate(request, wait, &self.budget)
    }

    pub fn ask(&self, credentials: &Credentials, id: i32, index: i32, question: Question) -> SysResult<i64> {
        let (mut registry, index) = (self.lock(), index as usize);
        let set = &registry.access(credentials, id, Permission::READ)?.body;
        let semaphore = set.semaphores.get(index).ok_or(Errno::EINVAL)?;
        Ok(match question {
            Question::Value => semaphore.value.into(),
            Question::LastUser => semaphore.last_user.into(),
            Question::WaitersForMore => set.count_waiters(index, false) as i64,
            Question::WaitersForZero => set.count_waiters(index, true) as i64,
        })
    }

    /// All values of a set on which the caller has `wanted`.
    pub fn values(&self, credentials: &Credentials, id: i32, wanted: Permission) -> SysResult<Vec<u16>> {
        let mut registry = self.lock();
        Ok(registry.access(credentials, id, wanted)?.body.semaphores.iter().map(|it| it.value).collect())
    }

    /// Sets the values from `first` on.
    pub fn assign(&self, caller: &Caller, id: i32, first: i32, values: &[u16]) -> SysResult<()> {
        if values.iter().any(|&value| value > SEMVMX) {
            return Err(Errno::ERANGE.into());
        }
        let (mut registry, first) = (self.lock(), first as usize);
        let set = registry.find(id)?;
        set.body.semaphores.get(first..).filter(|rest| values.len() <= rest.len()).ok_or(Errno::EINVAL)?;
        set.check(&caller.credentials, Permission::WRITE)?;
        set.change_time = now();
        set.body.assign(first, values, caller.pid);
        Ok(())
    }

    pub fn status(&self, credentials: &Credentials, lookup: Lookup) -> SysResult<(i32, SemStatus)> {
        self.lock().look_up(credentials, lookup).map(status)
    }

    pub fn list(&self) -> Vec<(i32, SemStatus)> {
        self.lock().iter().map(status).collect()
    }

    pub fn set(&self, credentials: &Credentials, id: i32, new: &IpcPerm) -> SysResult<()> {
        self.lock().control(credentials, id)?.set(new)
    }

    pub fn remove(&self, credentials: &Credentials, id: i32) -> SysResult<()> {
        let mut registry = self.lock();
        registry.control(credentials, id)?.body.fail_waiters();
        registry.remove(id).map(drop)
    }

    /// `IPC_INFO`, or `SEM_INFO` if it `shows_usage`. Also gives the highest index.
    pub fn info(&self, shows_usage: bool) -> (i32, SemInfo) {
        let mut registry = self.lock();
        let [semmni, semmns, semmsl, semopm] = [SEMMNI, SEMMNS, SEMMSL, SEMOPM].map(|limit| limit as i32);
        let (semmap, semmnu, semume, semvmx) = (semmns, semmns, semopm, SEMVMX.into());
        let counts: Vec<_> = registry.iter().map(|it| it.body.semaphores.len() as i32).collect();
        let (semusz, semaem) =
            if shows_usage { (counts.len() as i32, counts.iter().sum()) } else { (20, semvmx) };
        let info = SemInfo { semmap, semmni, semmns, semmnu, semmsl, semopm, semume, semusz, semvmx, semaem };
        (registry.highest_index(), info)
    }

    /// For the tracer, which must not wait for the sets. Returns whether `undo_exits` has anything to do.
    pub fn note_exit(&self, pid: Pid) -> bool {
        let mut undoers = self.undoers.lock();
        let has_undos = undoers.living.remove(&pid);
        undoers.ended.extend(has_undos.then_some(pid));
        has_undos
    }

    /// Wakes those who wait for what an ended process held.
    pub fn undo_exits(&self) {
        drop(self.lock());
    }

    /// No call sees the sets as they were before an exit that its caller could know of.
    fn lock(&self) -> MutexGuard<'_, Table> {
        let mut registry = self.registry.lock();
        let ended = std::mem::take(&mut self.undoers.lock().ended);
        ended.into_iter().for_each(|pid| registry.iter().for_each(|set| set.body.undo(pid)));
        registry
    }
}

fn status(&mut Object { id, perm, change_time, ref body }: &mut Object<Set>) -> (i32, SemStatus) {
    let (operation_time, count) = (body.operation_time, body.semaphores.len() as u64);
    (id, SemStatus { perm, operation_time, change_time, count, ..SemStatus::default() })
}
