//! What the supervisor keeps for the stub in one address space.

use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU32};
use std::sync::{Arc, OnceLock};
use std::time::Instant;

use super::{Activity, CallBuffer, Deliveries, Layout, Task, Tasks};
use crate::kernel::abi::Pid;
use crate::kernel::sync::Mutex;

#[derive(Default)]
pub struct Stub {
    /// Its trapped calls that the stub could have made.
    pub calls: AtomicU32,
    pub has_made_thread: AtomicBool,
    /// Present from when its thread is sent to install the stub until that asks for a buffer.
    pub invitation: Mutex<Option<Layout>>,
    /// Its call sites may lead to the stub. A child of `fork` inherits that, but no buffer.
    pub is_installed: AtomicBool,
    pub buffer: OnceLock<CallBuffer>,
    pub opened: Mutex<Deliveries>,
    /// The poller has it, or is about to.
    pub is_listed: AtomicBool,
    /// When a call last trapped because nobody polled.
    pub last_miss: Mutex<Option<Instant>>,
    is_off: AtomicBool,
}

impl Stub {
    /// For a new thread in the address space, which has yet to run.
    pub(super) fn share(self: &Arc<Self>) -> Arc<Self> {
        self.buffer.get().into_iter().for_each(|buffer| buffer.set_only_thread(None));
        Arc::clone(self)
    }

    pub(super) fn after_fork(&self) -> Self {
        let opened = Mutex::new(self.opened.lock().after_fork());
        Self { is_installed: self.is_installed.load(SeqCst).into(), opened, ..Self::default() }
    }

    /// From now on each call traps, where a debugger can see it, and no more code is patched.
    pub fn turn_off(&self) {
        self.is_off.store(true, SeqCst);
        self.buffer.get().into_iter().for_each(|buffer| buffer.set_polled(false));
    }

    pub fn is_off(&self) -> bool {
        self.is_off.load(Relaxed)
    }
}

impl Tasks {
    /// Calls `act` with the thread that a request names pinned, if that could have made it.
    ///
    /// Nothing shows which thread wrote a request. But those that share their memory can make each other do
    /// anything, so one of them gains nothing by naming another.
    pub fn with_requester<T>(&self, stub: &Arc<Stub>, tid: Pid, act: impl FnOnce(&Task) -> T) -> Option<T> {
        self.with(tid, |task| {
            let is_own = Arc::ptr_eq(&task.stub, stub) && !task.process.is_executing.load(SeqCst);
            // Any other activity is for a trapped call to end.
            (is_own && task.is_running()).then(|| act(task))
        })?
    }
}

impl Task {
    pub fn is_running(&self) -> bool {
        matches!(*self.activity.lock(), Activity::Running)
    }

    /// Whether no other thread or process shares its memory.
    pub fn is_alone(&self) -> bool {
        Arc::strong_count(&self.address_space) == 1
    }
}
