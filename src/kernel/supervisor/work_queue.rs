//! Threads that do for the tracer and the monitor whatever can take as long as the guest likes.

use std::collections::VecDeque;
use std::io;
use std::sync::Arc;

use super::engine::Engine;
use crate::kernel::sync::{Condvar, Mutex};

/// Enough that one slow exec does not hold up the others.
const MAX_THREADS: usize = 4;

type Work = Box<dyn FnOnce(&Engine) + Send>;

#[derive(Default)]
pub struct WorkQueue {
    state: Mutex<State>,
    filled: Condvar,
}

#[derive(Default)]
struct State {
    pending: VecDeque<Work>,
    threads: usize,
}

/// Has `work` done on another thread, which is started if none is idle.
pub fn queue_work(engine: &Arc<Engine>, work: impl FnOnce(&Engine) + Send + 'static) -> io::Result<()> {
    let queue = &engine.work_queue;
    queue.state.lock().pending.push_back(Box::new(work));
    if queue.filled.notify_one() {
        return Ok(());
    }
    let mut state = queue.state.lock();
    if state.threads < MAX_THREADS {
        match engine.spawn("work queue", serve) {
            Ok(()) => state.threads += 1,
            Err(error) if state.threads == 0 => return Err(error),
            Err(_) => {}
        }
    }
    Ok(())
}

fn serve(engine: &Arc<Engine>) -> io::Result<()> {
    let queue = &engine.work_queue;
    engine.kernel.tasks.placement.add_tracer(nix::unistd::gettid().as_raw());
    loop {
        let mut state = queue.state.lock();
        state.wait_while(&queue.filled, |state| state.pending.is_empty());
        let work = state.pending.pop_front();
        drop(state);
        work.into_iter().for_each(|work| work(engine));
    }
}
