//! System V shared memory, semaphores and message queues, and POSIX message queues.
//!
//! All of them live in the supervisor and end with it. No IPC call ever reaches the host kernel.

pub mod mqueue;
pub mod msg;
mod queue;
mod readiness;
mod registry;
pub mod sem;
pub mod shm;
mod waiting;

use std::sync::Arc;

pub use queue::{Message, Receiver, Selector};
pub use registry::Lookup;
pub use waiting::{Ending, Progress, Wait};

use crate::host::clock;
use crate::kernel::abi::{Errno, Pid};
use crate::kernel::counter::Counter;

/// The share of the memory limit that the supervisor may spend on semaphores and messages, besides that limit.
const BUDGET_DIVISOR: u64 = 16;
const SMALLEST_BUDGET: u64 = 4 << 20;
/// More than an empty queue or set takes.
const OBJECT_COST: u64 = 2048;
/// More than the record of a message, a waiter or an undo takes, apart from its contents.
const RECORD_COST: u64 = 256;
/// The rule that the account names for a refusal.
const LIMIT: &str = "IPC limit";

pub struct Ipc {
    pub segments: shm::Segments,
    pub semaphores: sem::Semaphores,
    pub queues: msg::Queues,
    pub posix_queues: mqueue::PosixQueues,
    pub budget: Arc<Counter>,
}

/// Who last did something, and when. Both are zero until then.
#[derive(Clone, Copy, Default)]
struct Stamp {
    pid: Pid,
    time: i64,
}

impl Ipc {
    pub fn new(memory_limit: u64) -> Arc<Self> {
        let budget = Counter::new((memory_limit / BUDGET_DIVISOR).max(SMALLEST_BUDGET), Errno::ENOMEM, LIMIT);
        Arc::new(Self {
            segments: shm::Segments::default(),
            semaphores: sem::Semaphores::new(&budget),
            queues: msg::Queues::new(&budget),
            posix_queues: mqueue::PosixQueues::new(&budget),
            budget,
        })
    }
}

impl Stamp {
    fn now(pid: Pid) -> Self {
        Self { pid, time: now() }
    }
}

fn now() -> i64 {
    clock::wall_time().seconds
}
