//! Where the supervisor says what the guest does.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use crate::abi::{Cause, Fail, GuestMemory};
use crate::audit::Level;
use crate::table::Row;
use crate::task::{Load, Task};
use crate::wire::Channel;

pub struct Account {
    level: Option<Level>,
    denied: AtomicU64,
}

/// A call that has ended, or that the supervisor is done with.
pub struct Finished<'a> {
    pub task: &'a Task,
    pub number: u64,
    /// `None` for a number that Linux does not have.
    pub row: Option<&'static Row>,
    pub args: &'a [u64; 6],
    pub memory: &'a dyn GuestMemory,
    /// `None` if the host kernel runs the call unwatched.
    pub result: Option<Result<i64, &'a Fail>>,
    /// The absolute paths that it resolved, if the account wants them.
    pub paths: Vec<Vec<u8>>,
    pub address: Option<String>,
}

impl Account {
    pub fn new(_front: &Arc<Channel>, level: Option<Level>) -> Self {
        Self { level, denied: AtomicU64::new(0) }
    }

    pub fn wants_paths(&self) -> bool {
        self.level.is_some()
    }

    /// Whether a direct call that reaches the tracer is worth a second stop, for its result.
    pub fn wants_direct_results(&self) -> bool {
        self.level >= Some(Level::Calls)
    }

    pub fn denied(&self) -> u64 {
        self.denied.load(Relaxed)
    }

    /// The caller is still waiting, unless the call returns a descriptor.
    pub fn call(&self, call: Finished) {
        if let Some(Err(Fail { cause: Cause::Denied(_), .. })) = call.result {
            self.denied.fetch_add(1, Relaxed);
        }
        let Finished { task, number, row, args, result, address, .. } = call;
        tracing::trace!(
            tid = task.tid,
            number,
            name = row.map(|row| row.name),
            ?args,
            ?result,
            address,
            "call"
        );
    }

    pub fn cloned(&self, parent: &Task, child: &Task) {
        tracing::debug!(parent = parent.tid, child = child.tid, "cloned");
    }

    pub fn executed(&self, task: &Task, _load: &Load, argv: &[Vec<u8>]) {
        tracing::debug!(pid = task.tid, arguments = argv.len(), "executed");
    }

    pub fn exited(&self, task: &Task, wait_status: i32) {
        tracing::debug!(tid = task.tid, wait_status, "exited");
    }
}
