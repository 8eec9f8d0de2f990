//! One set of semaphores: its values, the operations that wait for them, and what is to be undone.

use std::collections::BTreeMap;
use std::sync::Arc;

use libc::IPC_NOWAIT;

use super::SEMVMX;
use crate::kernel::abi::{Errno, Pid, SemOperation, SysResult};
use crate::kernel::counter::{Charge, Counter};
use crate::kernel::ipc::waiting::{Progress, Wait, Waiters};
use crate::kernel::ipc::{OBJECT_COST, RECORD_COST, now};

const SEM_UNDO: i16 = 0x1000;
/// Each change of a set looks through these once for every thread that it wakes.
const MAX_WAITING_OPERATIONS: usize = 8192;

#[derive(Clone, Copy, Default)]
pub struct Semaphore {
    pub value: u16,
    pub last_user: Pid,
}

pub struct Set {
    pub semaphores: Box<[Semaphore]>,
    pub operation_time: i64,
    waiters: Waiters<Request>,
    /// For each process, what its end adds to each semaphore.
    undos: BTreeMap<Pid, (Box<[i16]>, Charge)>,
    _charge: Charge,
}

/// One `semop`. Precondition: its indexes are within the set.
pub struct Request {
    pub operations: Vec<SemOperation>,
    pub pid: Pid,
}

/// The first of a request's operations that cannot be carried out.
enum Obstacle {
    Blocks(SemOperation),
    Fails(Errno),
}

fn is_undone(operation: &SemOperation) -> bool {
    operation.flags & SEM_UNDO != 0
}

impl Request {
    pub fn is_undone(&self) -> bool {
        self.operations.iter().any(is_undone)
    }

    pub fn alters(&self) -> bool {
        self.operations.iter().any(|operation| operation.change != 0)
    }
}

impl Set {
    pub fn new(count: usize, budget: &Arc<Counter>) -> SysResult<Self> {
        let _charge = budget.charge(OBJECT_COST + (count * size_of::<Semaphore>()) as u64)?;
        let (semaphores, (waiters, undos)) = (vec![Semaphore::default(); count].into(), Default::default());
        Ok(Self { semaphores, operation_time: 0, waiters, undos, _charge })
    }

    /// Carries out all of a request or none. `wait` is called if it blocks.
    pub fn operate(
        &mut self,
        request: Request,
        wait: impl FnOnce() -> SysResult<Wait>,
        budget: &Arc<Counter>,
    ) -> SysResult<Progress<()>> {
        if request.is_undone() && !self.undos.contains_key(&request.pid) {
            let charge = budget.charge(RECORD_COST + (self.semaphores.len() * size_of::<i16>()) as u64)?;
            self.undos.insert(request.pid, (vec![0; self.semaphores.len()].into(), charge));
        }
        match self.obstacle(&request) {
            Some(Obstacle::Fails(errno)) => Err(errno.into()),
            Some(Obstacle::Blocks(_)) => {
                let (wait, size) = (wait()?, size_of_val(&*request.operations));
                let waiting: usize = self.waiters.iter().map(|it| it.operations.len()).sum();
                if waiting + request.operations.len() > MAX_WAITING_OPERATIONS {
                    return Err(budget.refuse());
                }
                self.waiters.join(&wait, request, size, budget).map(|()| Progress::Waiting(wait))
            }
            None => {
                self.apply(&request);
                self.serve_waiters();
                Ok(Progress::Done(()))
            }
        }
    }

    /// Sets values from `first` on, which cancels their undos. Precondition: they are within the set.
    pub fn assign(&mut self, first: usize, values: &[u16], pid: Pid) {
        for (semaphore, &value) in self.semaphores[first..].iter_mut().zip(values) {
            *semaphore = Semaphore { value, last_user: pid };
        }
        self.undos.values_mut().for_each(|(changes, _)| changes[first..][..values.len()].fill(0));
        self.serve_waiters();
    }

    pub fn undo(&mut self, pid: Pid) {
        let Some((changes, _)) = self.undos.remove(&pid) else { return };
        for (semaphore, change) in self.semaphores.iter_mut().zip(changes).filter(|(_, change)| *change != 0)
        {
            let value = semaphore.value.saturating_add_signed(change).min(SEMVMX);
            *semaphore = Semaphore { value, last_user: pid };
        }
        self.operation_time = now();
        self.serve_waiters();
    }

    /// How many requests are held up by this semaphore: until it is zero, or else until it is larger.
    pub fn count_waiters(&self, index: usize, for_zero: bool) -> usize {
        let is_counted = |it: SemOperation| usize::from(it.index) == index && (it.change == 0) == for_zero;
        let obstacles = self.waiters.iter().filter_map(|request| self.obstacle(request));
        obstacles.filter(|obstacle| matches!(obstacle, Obstacle::Blocks(it) if is_counted(*it))).count()
    }

    pub fn fail_waiters(&mut self) {
        self.waiters.fail_all(Errno::EIDRM);
    }

    /// Those that only wait for zero go first after every change, so that none misses a value that passes through it.
    fn serve_waiters(&mut self) {
        let mut waiters = std::mem::take(&mut self.waiters);
        loop {
            let is_ready = |request: &Request| !matches!(self.obstacle(request), Some(Obstacle::Blocks(_)));
            let next = waiters.take_first(|request| !request.alters() && is_ready(request));
            let Some((waiter, request)) = next.or_else(|| waiters.take_first(is_ready)) else { break };
            match self.obstacle(&request) {
                Some(Obstacle::Fails(errno)) => _ = waiter.finish(Err(errno)),
                _ if waiter.finish(Ok(())) => self.apply(&request),
                _ => {}
            }
        }
        self.waiters = waiters;
    }

    fn obstacle(&self, request: &Request) -> Option<Obstacle> {
        let undos = self.undos.get(&request.pid);
        // The value and the undo of each semaphore that an earlier operation has changed.
        let mut changed = BTreeMap::new();
        for operation in &request.operations {
            let (index, change) = (usize::from(operation.index), i32::from(operation.change));
            let before =
                || (self.semaphores[index].value.into(), undos.map_or(0, |(it, _)| it[index].into()));
            let (value, undo): (i32, i32) = changed.get(&index).copied().unwrap_or_else(before);
            if change == 0 && value != 0 || value + change < 0 {
                return Some(match i32::from(operation.flags) & IPC_NOWAIT {
                    0 => Obstacle::Blocks(*operation),
                    _ => Obstacle::Fails(Errno::EAGAIN),
                });
            }
            let (value, undo) = (value + change, if is_undone(operation) { undo - change } else { undo });
            if value > SEMVMX.into() || i16::try_from(undo).is_err() {
                return Some(Obstacle::Fails(Errno::ERANGE));
            }
            changed.insert(index, (value, undo));
        }
        None
    }

    /// Precondition: the request has no obstacle.
    fn apply(&mut self, request: &Request) {
        let mut undos = self.undos.get_mut(&request.pid);
        for operation in &request.operations {
            let index = usize::from(operation.index);
            let value = self.semaphores[index].value.wrapping_add_signed(operation.change);
            self.semaphores[index] = Semaphore { value, last_user: request.pid };
            if let Some((changes, _)) = undos.as_mut().filter(|_| is_undone(operation)) {
                changes[index] = changes[index].wrapping_sub(operation.change);
            }
        }
        self.operation_time = now();
    }
}
