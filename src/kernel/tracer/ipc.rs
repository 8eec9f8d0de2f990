//! Ends the sleeps of threads that wait for a semaphore or a queue.
//!
//! Another thread may have carried out the sleeper's operation, so the tracer gives the call its result. A restart
//! would let signal handlers run first, and a call of theirs would abandon the restart block.

use super::Tracer;
use super::calls::record;
use crate::host::ptrace::Entry;
use crate::kernel::arch::{ERESTARTNOINTR, Registers};
use crate::kernel::ipc::{Ending, Wait};
use crate::kernel::task::{Activity, Continuation, RestartBlock, Task};

impl Tracer<'_> {
    /// Call when a sleep has ended, with the registers that the thread is about to get.
    pub(super) fn end_ipc_wait(&self, task: &Task, own: &mut Registers) {
        match with_ipc_wait(task, Wait::end) {
            Some(Ending::Returns(result)) => {
                own.set_result(result.map_or_else(|errno| -(errno as i64), |()| 0));
                if let Activity::Restarting(block) = task.set_activity(Activity::Running) {
                    let entry = Entry { is_native: true, number: block.call.0, args: block.call.1 };
                    record(self.engine, task, &entry, Some(Ok(own.result())), Default::default());
                }
            }
            Some(Ending::Fetches) => own.set_result(ERESTARTNOINTR),
            Some(Ending::Withdrawn) | None => {}
        }
    }

    /// A `semtimedop` keeps its deadline over a signal that runs no handler. After any other it fails, and an
    /// equal call that follows must not be taken for its restart.
    pub(super) fn forget_interrupted_wait(&self, task: &Task, signal: i32) {
        let has_relative_timeout = |wait: &Wait| wait.timeout.is_some() && !wait.is_restartable;
        if with_ipc_wait(task, has_relative_timeout) == Some(true)
            && self.is_in_set(task.tid, "SigCgt", signal)
            && let Activity::Restarting(block) = task.set_activity(Activity::Running)
        {
            self.engine.account.abandoned(task, block.call);
        }
    }
}

pub(super) fn with_ipc_wait<T>(task: &Task, ask: impl FnOnce(&Wait) -> T) -> Option<T> {
    match &*task.activity.lock() {
        Activity::Restarting(RestartBlock { continuation: Continuation::Ipc(wait), .. }) => Some(ask(wait)),
        _ => None,
    }
}
