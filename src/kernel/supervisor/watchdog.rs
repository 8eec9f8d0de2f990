//! Interrupts guest threads that stay in a call for too long.
//!
//! Its thread waits for nothing that a guest can hold up, so it works even while the tracer does not. It sends
//! `SIGSTOP`, which no thread can block, and which the tracer then withholds.

use std::collections::HashMap;
use std::io;
use std::sync::Arc;
use std::time::{Duration, Instant};

use crate::host::processors::unheld;
use crate::host::proxy;
use crate::kernel::abi::{Pid, SigInfo};
use crate::kernel::sync::{Condvar, Mutex};
use crate::kernel::task::Task;

/// A call is interrupted after one to two of these.
const PERIOD: Duration = Duration::from_millis(25);
/// Marks the watchdog's signals. A guest that forges it only loses a `SIGSTOP` of its own.
const MARK: u64 = u64::from_ne_bytes(*b"watchdog");

#[derive(Default)]
pub struct Watchdog {
    state: Mutex<State>,
    armed: Condvar,
}

#[derive(Default)]
struct State {
    threads: HashMap<Pid, Watched>,
    is_started: bool,
}

struct Watched {
    pid: Pid,
    since: Instant,
    was_interrupted: bool,
}

/// The watch on one thread. Drop it before the thread is reaped, since its id may then be reused.
pub struct Watch {
    watchdog: Arc<Watchdog>,
    tid: Pid,
}

impl Watchdog {
    pub fn watch(self: &Arc<Self>, task: &Task) -> io::Result<Watch> {
        let mut state = self.state.lock();
        if !state.is_started {
            let watchdog = Arc::clone(self);
            std::thread::Builder::new().name("watchdog".into()).spawn(unheld(move || watchdog.run()))?;
            state.is_started = true;
        }
        let watched = Watched { pid: task.pid(), since: Instant::now(), was_interrupted: false };
        state.threads.insert(task.tid, watched);
        self.armed.notify_one();
        Ok(Watch { watchdog: Arc::clone(self), tid: task.tid })
    }

    pub fn has_sent(info: &SigInfo) -> bool {
        (info.signal, info.code, info.value) == (libc::SIGSTOP, libc::SI_QUEUE, MARK)
    }

    fn run(&self) {
        let info = SigInfo { signal: libc::SIGSTOP, code: libc::SI_QUEUE, value: MARK, ..SigInfo::default() };
        loop {
            std::thread::sleep(PERIOD);
            let mut state = self.state.lock();
            // It is sent again each time, since the guest's `SIGCONT` can take it back.
            for (&tid, watched) in state.threads.iter_mut().filter(|(_, it)| it.since.elapsed() >= PERIOD) {
                watched.was_interrupted = true;
                _ = proxy::queue_signal(watched.pid, Some(tid), &info);
            }
            state.wait_while(&self.armed, |state| state.threads.is_empty());
        }
    }
}

impl Watch {
    /// Returns whether the thread was interrupted.
    pub fn end(self) -> bool {
        self.watchdog.state.lock().threads.remove(&self.tid).is_some_and(|it| it.was_interrupted)
    }
}

impl Drop for Watch {
    fn drop(&mut self) {
        self.watchdog.state.lock().threads.remove(&self.tid);
    }
}
