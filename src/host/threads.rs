//! Threads that stay out of their process's signal handling, and out of its table of descriptors.

use std::io;
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd, RawFd};
use std::sync::mpsc;
use std::thread::{Builder, JoinHandle};

use nix::errno::Errno;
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

/// Moves `kept` to a thread whose table of descriptors is its own, and holds only them and standard error.
///
/// Precondition: `body` neither uses nor drops a descriptor of another thread's, and passes none of its own on
/// except through a socket. The same number means another file there.
pub fn spawn_with_own_descriptors<const N: usize>(
    name: &str,
    kept: [OwnedFd; N],
    body: impl FnOnce([OwnedFd; N]) + Send + 'static,
) -> io::Result<JoinHandle<()>> {
    let (numbers, (report, parted)) = (kept.each_ref().map(AsRawFd::as_raw_fd), mpsc::channel());
    let thread = spawn_without_signals(name, move || {
        let result = keep_only([&numbers[..], &[libc::STDERR_FILENO]].concat());
        _ = report.send(result);
        if result.is_ok() {
            // SAFETY: in this thread's table nothing else owns these. The caller closes those in its own.
            body(numbers.map(|number| unsafe { OwnedFd::from_raw_fd(number) }));
        }
    })?;
    parted.recv().map_err(io::Error::other)??;
    Ok(thread)
}

/// Gives the calling thread a copy of the table, and closes the other descriptors in that copy.
fn keep_only(mut kept: Vec<RawFd>) -> Result<(), Errno> {
    kept.sort_unstable();
    // From the top down, since the kernel does not copy what the first call closes.
    let mut last = RawFd::MAX;
    for number in kept.into_iter().rev().chain([-1]) {
        if number < last {
            // SAFETY: the flag parts the tables first, so no other thread loses a descriptor.
            Errno::result(unsafe {
                libc::syscall(libc::SYS_close_range, number + 1, last, libc::CLOSE_RANGE_UNSHARE)
            })?;
        }
        last = number - 1;
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use std::io::{Read, Write};

    use super::*;

    #[test]
    fn a_thread_holds_only_what_it_was_given_and_takes_it_from_the_others() {
        let ((mut reader, writer), (_other_reader, mut other)) = (io::pipe().unwrap(), io::pipe().unwrap());
        let thread = spawn_with_own_descriptors("test", [writer.into()], |[writer]| {
            // The third is the listing's own.
            let count = std::fs::read_dir("/proc/thread-self/fd").unwrap().count();
            write!(io::PipeWriter::from(writer), "{count}").unwrap();
        });
        let mut text = String::new();
        reader.read_to_string(&mut text).unwrap();
        assert_eq!(text, "3");
        thread.unwrap().join().unwrap();
        other.write_all(b"still open").unwrap();
    }
}
