//! A `splice` or `sendfile` without an offset, which the host kernel runs in attempts of bounded length.
//!
//! While one of these waits for a socket or a terminal, it holds the lock of the pipe at its other end. Anyone who
//! then touches that pipe waits as well, past all signals, and the front and the supervisor touch many. So the
//! [watchdog](super::watchdog) ends each attempt after a moment, and the thread makes another.
//!
//! Only the watchdog matters for safety. This file hides its interruptions from the guest.

use std::time::{Duration, Instant};

use crate::host::ptrace::Entry;
use crate::kernel::abi::{Errno, Pid};
use crate::kernel::arch::{ERESTARTSYS, Registers};
use crate::kernel::net::SocketId;
use crate::kernel::syscalls::{Kernel, MOST_BYTES};
use crate::kernel::vfs::FileType;

const EINTR: i64 = -(Errno::EINTR as i64);

/// Which argument is which. The input and the output are descriptors.
struct Layout {
    input: usize,
    output: usize,
    count: usize,
    flags: Option<usize>,
}

const SPLICE: Layout = Layout { input: 0, output: 2, count: 4, flags: Some(5) };
const SENDFILE: Layout = Layout { input: 1, output: 0, count: 3, flags: None };

pub struct Transfer {
    pub entry: Entry,
    layout: &'static Layout,
    /// Those of the thread's own call, with the last attempt's result. `None` during the first attempt.
    own: Option<Registers>,
    moved: i64,
    idle_since: Instant,
}

impl Transfer {
    /// `None` for any other call, and for one with an offset: the kernel takes that only for a file that never
    /// makes a reader or writer wait.
    pub fn begin(entry: Entry) -> Option<Box<Self>> {
        let layout = match (entry.number as i64, entry.args) {
            (libc::SYS_splice, [_, 0, _, 0, ..]) => &SPLICE,
            (libc::SYS_sendfile, [_, _, 0, ..]) => &SENDFILE,
            _ => return None,
        };
        Some(Box::new(Self { entry, layout, own: None, moved: 0, idle_since: Instant::now() }))
    }

    /// The registers for an attempt at the bytes that are left. `None` if the thread's own will do.
    pub fn next_attempt(&self) -> Option<Registers> {
        let (mut registers, mut args) = (self.own.filter(|_| self.moved > 0)?, self.entry.args);
        args[self.layout.count] = self.bytes_left();
        if let Some(flags) = self.layout.flags {
            // A `splice` that has moved something does not wait for its pipe to be filled again.
            args[flags] |= u64::from(libc::SPLICE_F_NONBLOCK);
        }
        registers.set_args(args);
        Some(registers)
    }

    /// Takes the registers with which an attempt has ended. If it may have been cut short, returns those with
    /// which the thread makes its call again.
    pub fn end_attempt(&mut self, after: Registers, was_interrupted: bool) -> Option<Registers> {
        let result = after.result();
        if result > 0 {
            (self.moved, self.idle_since) = (self.moved + result, Instant::now());
        }
        let is_unfinished = result > 0 && self.bytes_left() > 0 || matches!(result, ERESTARTSYS | EINTR);
        let own = self.own.get_or_insert(after);
        own.set_result(result);
        (was_interrupted && is_unfinished).then(|| own.rewound())
    }

    /// The registers of the call if it ends after its last attempt.
    pub fn ending(&self) -> Option<Registers> {
        let mut own = self.own?;
        own.set_result(self.moved_or(own.result()));
        Some(own)
    }

    /// The call's result, if Linux would have returned by now. Precondition: thread `tid` is pinned.
    pub fn due_result(&self, kernel: &Kernel, tid: Pid) -> Option<i64> {
        let inode_of = |arg: usize, kind| {
            let stat = kernel.proc.stat_descriptor(tid, self.entry.args[arg] as i32).ok()?;
            (FileType::of(stat.mode) == kind).then_some(stat.ino)
        };
        let timeout = |arg, option| -> Option<Duration> {
            let socket = SocketId(inode_of(arg, FileType::Socket)?);
            *kernel.network.lock().timeout(socket, option).ok()?
        };
        let Layout { input, output, .. } = *self.layout;
        let is_due = match self.own?.result() {
            // Only a socket with a timeout gives this, and each attempt begins that timeout anew.
            EINTR => timeout(input, libc::SO_RCVTIMEO)
                .or_else(|| timeout(output, libc::SO_SNDTIMEO))
                .is_some_and(|timeout| self.idle_since.elapsed() >= timeout),
            // A pipe is filled once, with what is at hand.
            _ => self.moved > 0 && inode_of(output, FileType::Fifo).is_some(),
        };
        is_due.then(|| self.moved_or(-(Errno::EAGAIN as i64)))
    }

    fn moved_or(&self, failure: i64) -> i64 {
        if self.moved > 0 { self.moved } else { failure }
    }

    fn bytes_left(&self) -> u64 {
        self.entry.args[self.layout.count].min(MOST_BYTES).saturating_sub(self.moved as u64)
    }
}
