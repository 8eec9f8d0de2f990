//! Threads that stay out of their process's signal handling.

use std::io;
use std::thread::{Builder, JoinHandle};

use nix::sys::signal::{SigSet, SigmaskHow, Signal};

/// The thread is never the one to take a signal that another means to wait for.
pub fn spawn_without_signals(name: &str, body: impl FnOnce() + Send + 'static) -> io::Result<JoinHandle<()>> {
    // SIGSYS stays unblocked, since the supervisor's own filter reports a refused call with it.
    let mut blocked = SigSet::all();
    blocked.remove(Signal::SIGSYS);
    let mask = blocked.thread_swap_mask(SigmaskHow::SIG_BLOCK)?;
    let spawned = Builder::new().name(name.into()).spawn(body);
    mask.thread_set_mask()?;
    spawned
}
