//! Ptrace between guest threads, on top of the supervisor's own.
//!
//! The guest's tracer is called the debugger here. Each stop that it is told of is a real one, in which the tracer
//! leaves the thread until the debugger resumes it. A thread is left so only with its own registers, and never after
//! its call has met the filter. So whatever the debugger changes, the thread could have changed itself.

mod attach;
mod link;
mod loader;
mod memory;
mod requests;
mod resume;
#[cfg(test)]
mod tests;
mod waits;

use std::sync::atomic::Ordering::SeqCst;

use self::link::Link;
pub use self::link::Next;
pub use self::waits::Exit;
use super::{Tracee, Tracer};
use crate::host::{proxy, ptrace};
use crate::kernel::abi::{Pid, SigInfo};
use crate::kernel::arch::Registers;
use crate::kernel::syscalls::proxied;
use crate::kernel::task::{Process, Task};

/// A thread's part in all this, on either side.
#[derive(Default)]
pub struct Debugging {
    link: Option<Box<Link>>,
    in_loader: Option<Box<loader::Passage>>,
    wait: waits::Phase,
    /// The registers that its call is to end with, if a debugger has had that skipped.
    skipped: Option<Box<Registers>>,
    /// It has been interrupted for a reason that the program must not notice.
    was_nudged: bool,
}

impl Tracee {
    /// If not, none of this module's work is done for it.
    fn is_followed(&self) -> bool {
        self.debug.link.is_some()
            || self.debug.in_loader.is_some()
            || self.debug.skipped.is_some()
            || self.is_watched()
    }

    /// A wait is seen to its end, though the last tracee may have gone meanwhile.
    fn is_watched(&self) -> bool {
        self.debug.wait != waits::Phase::NotWaiting
            || self.task.as_ref().is_some_and(|task| task.process.is_watched.load(SeqCst))
    }

    fn is_in(&self, pid: Pid) -> bool {
        self.task.as_ref().is_some_and(|task| task.pid() == pid)
    }

    /// Makes it stop, so that it is resumed in another way.
    pub(super) fn nudge(&mut self, tid: Pid) {
        self.debug.was_nudged = true;
        ptrace::interrupt(tid);
    }
}

impl Tracer<'_> {
    fn link(&mut self, tid: Pid) -> Option<&mut Link> {
        self.tracees.get_mut(&tid)?.debug.link.as_deref_mut()
    }

    /// Each traced thread, with its link.
    fn links(&self) -> impl Iterator<Item = (&Task, &Link)> {
        self.tracees.values().filter_map(|it| Some((it.task.as_deref()?, it.debug.link.as_deref()?)))
    }

    /// A process's waits and its uses of memory files are direct calls. So while it has need, all its calls stop.
    pub(super) fn update_watch(&mut self, process: &Process) {
        let was_watched = process.is_watched.load(SeqCst);
        let is_needed = process.has_memory_files.load(SeqCst)
            || self.exits.iter().any(|exit| exit.debugger.is_in(process))
            || was_watched && self.links().any(|(_, link)| link.debugger.is_in(process));
        if is_needed { self.watch(process) } else { process.is_watched.store(false, SeqCst) }
    }

    fn watch(&mut self, process: &Process) {
        if !process.is_watched.swap(true, SeqCst) {
            let threads = self.tracees.iter_mut().filter(|(_, tracee)| tracee.is_in(process.pid));
            threads.for_each(|(&tid, tracee)| tracee.nudge(tid));
        }
    }
}

/// Precondition: the thread has not been reaped.
pub(super) fn send_to_thread(task: &Task, info: SigInfo) {
    _ = proxy::queue_signal(task.pid(), Some(task.tid), &proxied(info));
}

/// As `task` would send it to itself.
fn own_signal(task: &Task, signal: i32, code: i32) -> SigInfo {
    SigInfo { signal, code, pid: task.tid, uid: task.credentials().user.real, ..SigInfo::default() }
}
